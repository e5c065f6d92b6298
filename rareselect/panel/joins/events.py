"""Find when the events of a table of outcomes happen, whether or not the panel has a row then."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import polars as pl

from rareselect.errors import DataError
from rareselect.panel.joins.keys import table_periods
from rareselect.panel.joins.match import with_common_types
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Happening
from rareselect.panel.zones import local_times
from rareselect.source.values import unnamed

_UNITS = {"hour": "1h", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}
_FAMILIES = {"timestamp": "date", "number": "integer"}


def dates_events(join: Join, outcome: Happening, keys: Keys) -> bool:
    """Say whether a table gives the times of events, or of exits.

    An as-of table does if the event reads it. A static one does if the event compares it with the
    panel's time, as `month >= default_date` would.
    """
    is_read = not set(outcome.names).isdisjoint(join.columns)
    return is_read and (join.time is not None or keys.time in outcome.names)


def next_events(
    join: Join,
    outcome: Happening,
    keys: Keys,
    sides: tuple[pl.DataFrame, pl.DataFrame],
    values: Mapping[str, pl.Series],
    found: pl.Series,
) -> pl.Series:
    """Return the period of the next event that the table holds for each panel row, or null.

    `sides` are the keys of the panel and of the table, and `found` is each panel row's match.
    """
    on = sides[0].columns[: len(join.on)]
    panel, table = with_common_types(on, *sides)
    if join.time is None:
        return dated_periods(outcome, keys, values).gather(found)
    time = next((c for c in outcome.columns if c.name == keys.time), None)
    now = values[join.time.name] if time and _are_alike(time.kind, join.time.kind) else None
    events = table.filter(_holds(outcome, keys, values, now)).select(*on, "period", next="period")
    asked = panel.select(*on, pl.col("period") + 1).with_row_index("asked").drop_nulls()
    pairs = asked.sort("period").join_asof(
        events.sort("period"), on="period", by=on, strategy="forward", check_sortedness=False
    )
    periods = pl.repeat(None, panel.height, dtype=pl.Int64, eager=True)
    return periods.scatter(pairs["asked"], pairs["next"])


def dated_periods(outcome: Happening, keys: Keys, values: Mapping[str, pl.Series]) -> pl.Series:
    """Return the period in which each row's own dates make the event true, or null."""
    never = pl.repeat(None, len(next(iter(values.values()))), dtype=pl.Int64, eager=True)
    tried = {str(k): each for k, each in enumerate([never, *_dated(outcome, keys, values)])}
    return pl.DataFrame(tried).min_horizontal()


def _dated(outcome: Happening, keys: Keys, values: Mapping[str, pl.Series]) -> Iterator[pl.Series]:
    """Try each time of a static table as the panel's. Yield its period where the event holds."""
    time = next(column for column in outcome.columns if column.name == keys.time)
    for column in outcome.columns:
        if column.name not in values or not _are_alike(column.kind, time.kind):
            continue
        dates = unnamed(values[column.name])
        dates = dates.zip_with(unnamed(column.clean(dates)).is_not_null(), dates.clear(1))
        dates = local_times(dates, keys, column)
        with suppress(DataError):  # the column holds numbers or text that are not times
            periods = table_periods(dates, keys.period)
            tried = [(dates, periods)]
            if dates.dtype.is_temporal():
                unit = _UNITS.get(keys.period or "", "1d")
                start = dates.dt.truncate(unit)
                tried += [(start, periods), (start.dt.offset_by(unit), periods + 1)]
            elif dates.dtype.is_numeric():
                tried.append((dates.cast(pl.Int64) + 1, periods + 1))
            for now, then in tried:
                yield then.zip_with(_holds(outcome, keys, values, now), then.clear(1))


def _are_alike(kind: str, other: str) -> bool:
    return _FAMILIES.get(kind, kind) == _FAMILIES.get(other, other)


def _holds(
    outcome: Happening, keys: Keys, values: Mapping[str, pl.Series], now: pl.Series | None
) -> pl.Series:
    """Mark the table's rows that make the event true at the times `now`, with no panel row.

    The panel's own columns are then null. An event that those nulls alone make true is not marked.
    """
    height = len(next(iter(values.values())))
    dtypes = {"text": pl.String, "boolean": pl.Boolean, "date": pl.Date, "timestamp": pl.Datetime}
    nulls = {
        column.name: pl.repeat(None, height, dtype=dtypes.get(column.kind, pl.Float64), eager=True)
        for column in outcome.columns
    }
    times = {} if now is None else {str(keys.time): now}
    alone, joined = (
        unnamed(outcome.events(each.__getitem__)).fill_null(False)
        for each in (nulls | times, nulls | dict(values) | times)
    )
    return joined & ~alone
