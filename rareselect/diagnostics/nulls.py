"""Find the columns that are empty in some periods and filled in the others."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.panel.periods import toml_time

_FEWEST_ROWS = 30
_NEARLY_ALL, _JUMP = 0.95, 0.4
_MOST_OUTAGES = 2  # a column that is null more often than this follows a schedule
_SHOWN = 5


def null_findings(table: pl.DataFrame, time: str | None, since: int = 0) -> Iterator[Finding]:
    """Name the columns that are empty in some stretch of periods, but not in the others."""
    for times, names in _outages(table, since).items():
        advice = "Load what is missing, or use data.start, data.end or data.exclude."
        message = f"{_described(time, times, names)} {advice}"
        yield Finding("null_period", message)


def empty_columns(
    table: pl.DataFrame, time: str | None, since: int, filled: Collection[str]
) -> Iterator[Finding]:
    """Refuse a latest period that has its rows, but in which a column has just become empty.

    A model with no lags reads no earlier period to compare with. Training then stands in for
    them: `filled` are the columns that it had in every period.
    """
    if table.is_empty():
        return
    last = table["period"][-1]
    if table["period"].n_unique() > since + 1:
        names = _outages(table, since).get((toml_time(last),), [])
    else:
        is_empty = (pl.col("null_share") >= _NEARLY_ALL) & (pl.col("rows") >= _FEWEST_ROWS)
        empty = table.filter(is_empty, pl.col("period") == last)["column"]
        names = [f'"{name}"' for name in empty if name in filled]
    if names:
        when = toml_time(last)
        advice = f"Load what is missing, or give --start {when} to score the period as it is."
        yield Finding("part_loaded_column", f"{_described(time, (when,), names)} {advice}")


def _described(time: str | None, times: tuple[str, ...], names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" * (len(names) > _SHOWN)
    when = (
        ", ".join(times) if len(times) <= _SHOWN else f"{len(times)} of {times[0]} to {times[-1]}"
    )
    return (
        f'Nearly every row whose "{time}" is {when} has a null {", ".join(names[:_SHOWN])}'
        f"{more}, unlike the rows of other periods."
    )


def _outages(table: pl.DataFrame, since: int) -> dict[tuple[str, ...], list[str]]:
    """Return each set of periods in which some columns are empty, with the names of those columns.

    Lines before `since` are no concern. Nor is the first period, in which much is not yet known.
    """
    outages: dict[tuple[str, ...], list[str]] = {}
    for (name,), lines in table.group_by("column", maintain_order=True):
        lines = lines[max(since, 1) :].filter(pl.col("rows") >= _FEWEST_ROWS)
        share = lines["null_share"].to_numpy()
        empty = share >= _NEARLY_ALL
        if not 0 < empty.sum() < len(share) or np.median(share[~empty]) > _NEARLY_ALL - _JUMP:
            continue
        starts = np.count_nonzero(np.diff(empty, prepend=False) & empty)
        returns = np.count_nonzero(np.diff(~empty, prepend=False) & ~empty)
        if starts <= _MOST_OUTAGES and (returns < 2 or (~empty).sum() > returns):
            times = tuple(map(toml_time, lines["period"].filter(empty)))
            outages.setdefault(times, []).append(f'"{name}"')
    return outages
