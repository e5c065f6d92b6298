"""Find the row of a joined table that each panel row gets. This is the only definition of a join.

Keys are frames with a column for each of the join's `on`, named by position. For an as-of join
they also have `period`, from which a table's row counts, and the table's have `instant`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.errors import DataError, Finding
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys, hash_entities
from rareselect.panel.periods import (
    TimeFormat,
    check_undeclared_period,
    instants,
    period_index,
    time_format,
)
from rareselect.panel.zones import midnight_doubt
from rareselect.source.values import unnamed
from rareselect.stats.hashing import Hashes, mix

Read = Callable[[str], pl.Series]


@dataclass(frozen=True)
class JoinKeys:
    """The keys and periods of some rows, and one of their times from each period."""

    frame: pl.DataFrame
    periods: pl.Series
    times: pl.Series

    @classmethod
    def timeless(cls, frame: pl.DataFrame) -> "JoinKeys":
        return cls(frame, pl.repeat(None, frame.height, dtype=pl.Int64, eager=True), pl.Series())


def panel_keys(join: Join, keys: Keys, read: Read, last: int | None = None) -> JoinKeys:
    """Read what the panel's rows are matched by. Rows after the period `last` match nothing."""
    frame = _on(join, read)
    if keys.time is None:
        return JoinKeys.timeless(frame)
    times = unnamed(read(keys.time))
    periods = period_index(times, keys.period, keys.time)
    frame = frame.with_columns(period=periods) if join.time else frame
    if last is not None:
        frame = frame.select(pl.when((periods <= last).fill_null(True)).then(pl.all()))
    return JoinKeys(frame, periods, times.filter(periods.is_first_distinct()))


def table_keys(join: Join, keys: Keys, read: Read) -> JoinKeys:
    """Read what the table's rows are matched by. A row counts from its period plus the delay."""
    frame = _on(join, read)
    if join.time is None:
        return JoinKeys.timeless(frame)
    times = unnamed(read(join.time.name))
    with _blaming(f"{join.key}.time"):
        periods = _table_periods(times.alias(join.time.name), keys.period).alias("")
        frame = frame.with_columns(period=periods + join.delay, instant=instants(times))
    return JoinKeys(frame, periods, times.filter(periods.is_first_distinct()))


def hash_keys(join: Join, frame: pl.DataFrame) -> Hashes:
    """Hash the key columns alone, so that all the periods of a key meet."""
    hashes = np.zeros(frame.height, np.uint64)
    for column in frame.get_columns()[: len(join.on)]:
        hashes = mix(hashes ^ hash_entities(column.to_physical()))
    return hashes


def first_equal(frame: pl.DataFrame) -> pl.Series:
    """Return the position of the first row that equals each row."""
    position = pl.int_range(pl.len(), dtype=pl.get_index_type())
    hashes = np.sort(frame.hash_rows().to_numpy())
    if (hashes[1:] != hashes[:-1]).all():  # the usual case, and far quicker to find than groups
        return frame.select(position).to_series()
    numbered = frame.with_columns(row=position)
    return numbered.select(pl.col("row").first().over(frame.columns)).to_series()


def match_rows(
    join: Join, panel: pl.DataFrame, table: pl.DataFrame, values: Mapping[str, pl.Series]
) -> pl.Series:
    """Return the position in the table of each panel row's match, or null.

    A null key or time matches nothing. `values` has the table's columns. A match that has a rival
    with other values is refused, since either could be meant.
    """
    on = panel.columns[: len(join.on)]
    # Integers that may not fit in 64 bits are text, and so must be those that they meet.
    mixed = {name: pl.String for name in on if panel.schema[name] != table.schema[name]}
    panel, table = panel.cast(mixed), table.cast(mixed)  # type: ignore[arg-type]
    rows = table.with_row_index("row").with_columns(first=first_equal(table)).drop_nulls()
    distinct = rows.filter(pl.col("row") == pl.col("first")).drop("first")
    if join.time is None:
        found = panel.join(distinct, on, "left", maintain_order="left")["row"]
    else:
        asked = panel.with_row_index("asked").drop_nulls().sort("period")
        latest = asked.join_asof(
            distinct.sort("period", "instant"), on="period", by=on, check_sortedness=False
        )
        found = pl.repeat(None, panel.height, dtype=pl.get_index_type(), eager=True)
        found = found.scatter(latest["asked"], latest["row"])
    rivals = rows.filter(pl.col("row") != pl.col("first"))
    if rivals.height:
        _require_copies(join, rivals.filter(pl.col("first").is_in(found.implode())), values)
    return found


def outlived_keys(join: Join, panel: pl.DataFrame, table: pl.DataFrame, last: int) -> int:
    """Count the keys with a row that counts after the panel's last for them, and by `last`."""
    ours, theirs = (
        each.select("period", key=hash_keys(join, each)).group_by("key").max()
        for each in (panel.drop_nulls(), table.filter(pl.col("period") <= last))
    )
    return ours.join(theirs, "key").filter(pl.col("period_right") > pl.col("period")).height


def distinct_periods(times: Sequence[pl.Series], period: Period | None) -> tuple[int, ...]:
    """Return the periods that the `times` of a table's keys fall in, in order."""
    return tuple(_table_periods(pl.concat(times), period).drop_nulls().unique().sort())


def settle_times(
    join: Join, keys: Keys, panel: Sequence[pl.Series], table: Sequence[pl.Series]
) -> tuple[TimeFormat | None, list[Finding]]:
    """Return the form of an as-of table's times, given the `times` of each side's keys.

    A count of periods is smaller than any date's period, so it would match rows from before it
    was known. Such a pair of clocks is refused.
    """
    if join.time is None or keys.time is None or not table:
        return None, []
    name, period = join.time.name, keys.period
    ours, theirs = (pl.concat(each).drop_nulls().unique().sort() for each in (panel, table))
    panel_form = time_format(ours.alias(keys.time), period)
    with _blaming(f"{join.key}.time"):
        form = time_format(theirs.alias(name), period)
        both = [_table_periods(each.alias(name), period) for each in (ours, theirs)]
        check_undeclared_period(pl.concat(both), period, name)
    is_mixed = (form == "integer") != (panel_form == "integer")
    if is_mixed and period != "year" and all(each.count() for each in both):
        raise DataError(
            f'{join.key}.time: "{name}" holds times such as {theirs[-1]}, but "{keys.time}" holds '
            f"times such as {ours[-1]}. A plain count cannot be compared with a calendar's "
            f"{period}s. Export both as dates."
        )
    doubt = midnight_doubt(theirs, period, name) if theirs.len() else None
    return form, [Finding("local_midnight", f"{join.key}.time: {doubt}")] if doubt else []


def _table_periods(times: pl.Series, period: Period | None) -> pl.Series:
    """Number the periods of a table's times. A weekend's rows belong to the next business day."""
    name, values = times.name, unnamed(times)
    if period != "business_day":
        return period_index(values, period, name)
    days = period_index(values, "day", name)
    if time_format(values.filter(days.is_first_distinct()).alias(name), "day") == "integer":
        return days
    return 5 * ((days + 3) // 7) + ((days + 3) % 7).clip(upper_bound=5)


def _on(join: Join, read: Read) -> pl.DataFrame:
    """Give equal keys equal values, whatever their width or padding."""
    columns = {}
    for position, column in enumerate(join.on):
        values = unnamed(read(column.name))
        if values.dtype in (pl.Date, pl.Datetime):
            values = values.dt.epoch("us").cast(pl.Datetime("us"))
        else:
            with _blaming(f"{join.key}.on"):
                values = column.key(values)
        columns[str(position)] = values
    return pl.DataFrame(columns)


def _require_copies(join: Join, rivals: pl.DataFrame, values: Mapping[str, pl.Series]) -> None:
    for name, column in values.items():
        first, other = (unnamed(column).gather(rivals[which]) for which in ("first", "row"))
        if not (differs := first.ne_missing(other)).any():
            continue
        at = differs.arg_true()[0]
        who = ", ".join(f"{c.name} {rivals[str(k)][at]}" for k, c in enumerate(join.on))
        if join.time is None:
            advice = (
                f"Keep one row for each key, or add a column to {join.key}.on. If the rows are "
                f"of different times, name that column in {join.key}.time."
            )
        else:
            who += f" and {join.time.name} {values[join.time.name][rivals['row'][at]]}"
            advice = f"Keep one row for each key and time, or add a column to {join.key}.on."
        raise DataError(
            f'The table "{join.name}" has two different rows for {who}: "{name}" is {first[at]} '
            f"and {other[at]}. {advice}"
        )


def table_columns(join: Join) -> list[str]:
    """Name the `values` that matching needs: the join's columns, and then the table's time."""
    return list(dict.fromkeys([*join.columns, *([join.time.name] if join.time else [])]))


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    """Name the join's key in a refusal by a reader of entities or times, which names its own."""
    try:
        yield
    except DataError as error:
        text = str(error).removeprefix("data.time: ").removeprefix("data.entity: ")
        raise DataError(f"{key}: {text}") from None
