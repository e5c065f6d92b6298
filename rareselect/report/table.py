"""A table as the page shows it: headings, and cells that are already formatted."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rareselect.report.view import Row, View, support
from rareselect.report.wording import between, rate, rates, show

_LONGEST_WORD = 20
_ROOM = ((10, "double"), (21, "full"))  # for cells of more than so many characters


@dataclass(frozen=True)
class IntervalBar:
    """An estimate, its limits and a line to compare them with, in per cent of a cell's width."""

    estimate: float
    lower: float
    upper: float
    reference: float


Cell = Callable[[Row], str | IntervalBar]


@dataclass(frozen=True)
class HtmlTable:
    """The columns under the headings in `names` hold text that may wrap; the rest hold figures."""

    headings: list[str]
    rows: list[list[str | IntervalBar]]
    names: Collection[str] = ()
    marked: Collection[int] = ()  # the rows that stand out

    @property
    def is_wide(self) -> bool:
        """Say whether a phone needs each row as a block, with every figure under its heading."""
        words = (word for row in self.rows for each in row for word in str(each).split())
        return len(self.headings) > 3 or max(map(len, words), default=0) > _LONGEST_WORD

    @cached_property
    def classes(self) -> list[str]:
        """The style of each column: whether it holds names, and the room it needs on a phone."""
        longest = (
            max(len(str(each)) for each in column) for column in zip(*self.rows, strict=True)
        )
        return [
            " ".join(
                ["name"] * (heading in self.names) + [room for most, room in _ROOM if n > most]
            )
            for heading, n in zip(self.headings, longest, strict=True)
        ]


def tabulate(
    lines: pl.DataFrame | Iterable[Row],
    columns: Mapping[str, Cell],
    names: Collection[str] = (),
    mark: Callable[[Row], object] = lambda _: False,
) -> HtmlTable:
    """Format each line's cells. A column in which every cell is blank is left out."""
    rows = list(lines.iter_rows(named=True) if isinstance(lines, pl.DataFrame) else lines)
    cells = {heading: [cell(row) for row in rows] for heading, cell in columns.items()}
    cells = {heading: column for heading, column in cells.items() if any(column)}
    marked = [place for place, row in enumerate(rows) if mark(row)]
    return HtmlTable(list(cells), list(map(list, zip(*cells.values(), strict=True))), names, marked)


def cell(column: str, layout: str = "") -> Cell:
    return lambda row: show(row[column], layout)


def interval(column: str, layout: str) -> Cell:
    return lambda row: between(row[f"{column}_lower"], row[f"{column}_upper"], layout)


def counts(view: View) -> dict[str, Cell]:
    """Return the columns of rows and events, with the events' entities where the two differ."""
    columns = {"Rows": cell("rows", "amount"), "Events": cell("events", "amount")}
    heading = view.entities_heading
    return columns | ({heading: cell("event_entities", ",")} if heading else {})


OBSERVED: dict[str, Cell] = {
    "Observed": lambda row: rate(row["observed"], support(row)),
    "95% interval": lambda row: rates(row["observed_lower"], row["observed_upper"], support(row)),
}


def bars(table: pl.DataFrame, column: str, reference: float) -> Cell:
    """Draw a column's intervals on one scale, which covers them all and the `reference`."""
    names = column, f"{column}_lower", f"{column}_upper"
    ends = [reference, *(value for name in names for value in table[name].drop_nulls())]
    low, width = min(ends), max(ends) - min(ends) or 1

    def bar(row: Row) -> str | IntervalBar:
        values = [*(row[name] for name in names), reference]
        return "" if None in values else IntervalBar(*(100 * (v - low) / width for v in values))

    return bar
