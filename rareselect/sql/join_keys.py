"""What the two sides of a join are matched by, in SQL, as panel/joins/keys.py reads it."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import stripped
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys
from rareselect.panel.periods import TimeFormat
from rareselect.panel.zones import has_named_zone
from rareselect.source.values import Column
from rareselect.sql.periods import instant, moment, period_number, row_period
from rareselect.sql.raw_columns import clean, stored


def join_key(steps: Steps, column: Column) -> Node:
    """Return a key that equals the other side's wherever match.py finds them equal."""
    if column.spelt or column.missing_codes:
        cleaned = clean(steps, column).node
        if column.spelt:
            return n.cast(cleaned, "bigint")
        return n.null_where(n.is_null(cleaned), join_key(steps, replace(column, missing_codes=())))
    if column.kind == "text":
        text = stripped(steps, stored(steps, column.name, "text"))
        return n.call("NULLIF", text, n.text(""))
    if column.kind in ("integer", "boolean"):
        return stored(steps, column.name)
    if column.kind == "number":
        return n.cast(steps.target.finite(stored(steps, column.name, "double")), "bigint")
    if column.zone and column.zone[0] not in "+-":
        column = replace(column, zone="UTC")
    return n.cast(clean(steps, column).node, "bigint")


def key_names(join: Join) -> list[str]:
    return [f"key{k}" for k in range(len(join.on))]


def table_period(steps: Steps, time: Column, form: TimeFormat, keys: Keys, weekend: int) -> Node:
    """Return the period of a table's time. A `weekend` is 4 to count as Friday, or 5 as Monday."""
    if keys.period != "business_day" or form == "integer":
        return period_number(steps, time, form, keys.period, keys.time_zone)
    day = period_number(steps, time, form, "day", keys.time_zone)
    days = steps.named(n.add(day, n.whole(3)), "day")
    weekday = steps.named(steps.target.remainder(days, 7), "weekday")
    weeks = n.multiply(steps.target.quotient(days, 7), n.whole(5))
    within = n.case((n.below(weekday, n.whole(5)), weekday), default=n.whole(weekend))
    return n.cast(n.add(weeks, within), "bigint")


def join_moment(steps: Steps, time: Column, form: TimeFormat, join: Join, keys: Keys) -> Node:
    """Return a time of a join by date: in UTC if both sides have a zone, and otherwise locally."""
    assert join.time is not None
    in_utc = keys.period == "hour" or all(map(has_named_zone, (keys.columns[-1], join.time)))
    if in_utc and (has_named_zone(time) or form == "iso_text"):
        return n.cast(instant(steps, time, form), "bigint")
    zone = None if keys.period == "hour" else keys.time_zone
    return n.cast(moment(steps, time, form, zone), "bigint")


def panel_side(steps: Steps, join: Join, keys: Keys, carried: Sequence[str]) -> exp.Select:
    """Select the panel's keys and values. `now` is the time at which an as-of table is read."""
    outputs = {f"key{k}": join_key(steps, column) for k, column in enumerate(join.on)}
    if join.time:
        assert keys.time_format is not None, "an as-of join has a time column"
        outputs["now"] = outputs["period"] = steps.named(row_period(steps, keys), "period")
        if join.by_date:
            outputs["now"] = join_moment(steps, keys.columns[-1], keys.time_format, join, keys)
    return steps.query(outputs | {f"value{k}": stored(steps, c) for k, c in enumerate(carried)})
