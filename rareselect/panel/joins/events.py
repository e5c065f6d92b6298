"""Find when the events of a table of outcomes happen, whether or not the panel has a row then."""

from collections.abc import Mapping

import polars as pl

from rareselect.panel.dating import are_alike, dated_periods, holds_at
from rareselect.panel.joins.match import with_common_types
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Happening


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
    now = values[join.time.name] if time and are_alike(time.kind, join.time.kind) else None
    events = table.filter(holds_at(outcome, keys, values, now)).select(*on, "period", next="period")
    asked = panel.select(*on, pl.col("period") + 1).with_row_index("asked").drop_nulls()
    pairs = asked.sort("period").join_asof(
        events.sort("period"), on="period", by=on, strategy="forward", check_sortedness=False
    )
    periods = pl.repeat(None, panel.height, dtype=pl.Int64, eager=True)
    return periods.scatter(pairs["asked"], pairs["next"])
