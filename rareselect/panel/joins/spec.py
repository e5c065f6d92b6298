"""What a join is, which joins some columns need, and what is checked before any row is read."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rareselect.errors import DataError, Finding, PipelineError, suggest
from rareselect.panel.joins.aggregates import Aggregate, Log
from rareselect.panel.periods import TimeFormat
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.source.values import Column


@dataclass(frozen=True)
class Join:
    """A left join that brings `columns`, as of the table's `time` if it has one.

    `on` has the key columns as the panel stored them, and `table_on` as the table did.
    A join `by_date` compares the two sides' dates. Any other counts a row from `delay` periods
    after its own. A row stops counting after its `until`, or `max_age` periods after its own.
    The columns of a `log` are not its own, but summaries of the rows that count.

    The run sets the formats of the times; `matched`, the share of its rows that found a row; and
    `cadence`, the most periods that had lately passed between the table's deliveries.
    """

    name: str
    on: tuple[Column, ...]
    table_on: tuple[Column, ...]
    columns: tuple[str, ...]
    time: Column | None = None
    delay: int = 0
    time_format: TimeFormat | None = None
    matched: float | None = None
    cadence: int | None = None
    by_date: bool = False
    until: Column | None = None
    until_format: TimeFormat | None = None
    max_age: int | None = None
    log: Log | None = None

    def only(self, columns: tuple[str, ...]) -> "Join":
        """Return the join that brings only these of its columns."""
        return replace(self, columns=columns, log=self.log and self.log.only(columns))

    @property
    def aggregates(self) -> tuple[Aggregate, ...]:
        """The features that a log brings, or none for any other table."""
        return self.log.aggregates if self.log else ()

    @property
    def stored_columns(self) -> list[str]:
        """Name the table's columns that give the join's."""
        return [column.name for column in self.log.columns] if self.log else list(self.columns)

    @property
    def age_column(self) -> str:
        """Name the hidden column that says how many periods old each row's match is."""
        return f"age of the row of {self.name}"

    @property
    def known_column(self) -> str:
        """Name the hidden column that says for how many periods, up to a row's, a log is whole."""
        return f"periods known of {self.name}"

    @property
    def history_column(self) -> str:
        """Name the hidden column that a row's status depends on."""
        return self.known_column if self.log else self.age_column

    @property
    def reach(self) -> int:
        """In how many periods a log's latest row is looked for."""
        return WHOLE_HISTORY if self.max_age is None else self.max_age - self.delay + 1

    @property
    def lookback(self) -> int:
        """How many of a log's periods the features of one row read."""
        return max((each.window or self.reach for each in self.aggregates), default=0)

    def bare(self) -> "Join":
        """Return the join without what is kept only to judge new data, and so decides no score."""
        log = self.log and replace(self.log, active=None, level_shares={})
        return replace(self, matched=None, cadence=None, log=log)

    @property
    def key(self) -> str:
        """The join's table in the pipeline file, which messages name."""
        return "data" if self.log and self.log.is_data else f"data.joins.{self.name}"

    def panel_keys(self, time: str | None) -> list[str]:
        """Name the columns that the panel is matched by, given its time column."""
        return [*(column.name for column in self.on), *([time] if self.time and time else [])]

    @property
    def table_keys(self) -> list[str]:
        """Name the columns that the table is matched by."""
        ends = [self.until.name] if self.until else []
        return [*self.panel_keys(self.time.name if self.time else None), *ends]

    @property
    def expires(self) -> bool:
        """Whether the table's rows stop counting, so that a panel row may well match none."""
        return self.until is not None or self.max_age is not None


def needed_joins(joins: Sequence[Join], names: Iterable[str], time: str | None) -> tuple[Join, ...]:
    """Keep the joins and the columns that give `names`, or give the keys of a join that does."""
    wanted, kept = set(names), list[Join]()
    for join in reversed(joins):
        if columns := tuple(name for name in join.columns if name in wanted):
            kept.insert(0, join.only(columns))
            wanted.update(join.panel_keys(time))
    return tuple(kept)


def joins_to_apply(
    joins: Sequence[Join],
    time: str | None,
    given: Collection[str],
    available: Collection[str],
    required: Iterable[str],
    optional: Iterable[str] = (),
) -> tuple[tuple[Join, ...], list[Finding]]:
    """Choose which of a model's joins to apply to new data, whose own columns are `available`.

    A join whose table is not `given` is left out if the data holds its `required` columns, and is
    otherwise refused. A table that is given takes the place of the data's own columns.
    """
    needed, wanted = set(required), set(optional)
    chosen, findings, faults = list[Join](), list[Finding](), list[str]()
    for join in reversed(joins):
        columns = tuple(name for name in join.columns if name in needed | wanted)
        absent = [name for name in columns if name in needed and name not in available]
        if join.name in given and columns:
            chosen.insert(0, join.only(columns))
            needed.update(join.panel_keys(time))
            if held := [name for name in columns if name in available]:
                message = (
                    f'The data and the table "{join.name}" both have {quoted(held)}. The '
                    "table's values were used. Leave that join out to use the data's."
                )
                findings.append(Finding("joined_twice", message))
        elif absent:
            faults.insert(0, f"The model needs {quoted(absent)}. {where_to_get(join)}")
            needed.update(join.panel_keys(time))
    if faults:
        raise DataError("\n".join(faults))
    return tuple(chosen), findings


def where_to_get(join: Join) -> str:
    """Advise a user whose new data lacks some columns of a join."""
    return (
        f'Training had that from the table "{join.name}". Pass --join {join.name}=PATH, or '
        f'joins={{"{join.name}": frame}} in Python, or give data that is already joined.'
    )


def require_known(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a table under a name that the model's pipeline did not have."""
    for name in given:
        if name not in known:
            listed = f" It has {quoted(known)}." if known else " It has none."
            raise PipelineError(
                f'--join: the model has no join "{name}".{suggest(name, known) or listed}'
            )


def require_joinable(
    join: Join,
    time: str | None,
    panel: Mapping[str, pl.DataType | None],
    table: Mapping[str, pl.DataType | None],
) -> None:
    """Refuse a join for which a side lacks a column, or whose keys cannot be equal.

    Each side gives the types of its columns, with None where no type is known.
    """
    sides = (
        ("the data", join.panel_keys(time), panel),
        (f'the table "{join.name}"', [*join.table_keys, *join.stored_columns], table),
    )
    for side, names, known in sides:
        for name in names:
            if name not in known:
                raise DataError(f'{join.key}: {side} has no column "{name}".{suggest(name, known)}')
    for column in join.on:
        types = (panel[column.name], table[column.name])
        held = [key_type(dtype) for dtype in types if dtype is not None]
        can_spell = set(held) == {"numbers", "text"}
        if len(set(held)) > 1 and not (can_spell and column.spelt):
            raise DataError(
                f'{join.key}.on: "{column.name}" holds {held[0]} in the data, but {held[1]} in '
                f'the table "{join.name}". Export it with one type in both'
                f"{', or fit with it in data.numeric' * can_spell}."
            )


def key_type(dtype: pl.DataType) -> str:
    """Name the family of types within which keys are compared."""
    if dtype.is_numeric():
        return "numbers"
    if dtype in (pl.Date, pl.Datetime):
        return "times with a zone" if getattr(dtype, "time_zone", None) else "dates"
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    return "true or false" if dtype == pl.Boolean else str(dtype)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
