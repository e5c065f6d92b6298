"""Joins in SQL, with the meaning that match.py gives them, in a form that every dialect has.

A table is first cut to one row for each key, or for each key and period, so that no join can add a
row. A row of an as-of table then applies from its own period until that of the key's next row.
Where rows can stop counting, an earlier row may count again, so the rows are ranked instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from rareselect.errors import PipelineError
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY, stripped
from rareselect.panel.joins.keys import NEVER
from rareselect.panel.joins.spec import Join, needed_joins, quoted
from rareselect.panel.keys import Keys
from rareselect.panel.periods import TimeFormat
from rareselect.panel.zones import has_named_zone
from rareselect.runtime.progress import log
from rareselect.source.values import Column
from rareselect.sql.periods import instant, moment, period_number, row_period
from rareselect.sql.raw_columns import clean, stored


def with_joins(
    query: exp.Select, target: Target, joins: Sequence[Join], keys: Keys, tables: Mapping[str, str]
) -> exp.Select:
    """Put the joins that a query of `Steps` needs between it and the table that it reads.

    `tables` names each join's table. The columns of any other join must be in the query's own.
    """
    read = [column.name for column in query.find_all(exp.Column) if column.table]
    aged = [replace(join, columns=(*join.columns, join.age_column)) for join in joins]
    given = needed_joins([join for join in aged if join.name in tables], read, keys.time)
    unknown = {join.age_column for join in joins if join.name not in tables}
    for column in list(query.find_all(exp.Column)):
        if column.table and column.name in unknown:
            column.replace(n.cast(exp.Null(), "bigint"))
    read = [name for name in read if name not in unknown]
    wanted = [*read, *(name for join in given for name in join.panel_keys(keys.time))]
    for join in joins:
        if join.name not in tables and (held := [name for name in join.columns if name in wanted]):
            log.warning(
                f'The query reads {quoted(held)} from --table. Training had that from the table "'
                f'{join.name}": pass --join {join.name}=TABLE if it is not joined already.'
            )
    if not given:
        return query
    target.require_distinct(wanted)
    panel = query.ctes[0].this.args["from_"].this
    others = [_table(target, tables[join.name]) for join in given]
    chain = _Chain([panel, *others])
    for position, (join, table) in enumerate(zip(given, others, strict=True)):
        later = {name for each in given[position:] for name in each.columns}
        carried = [name for name in dict.fromkeys(wanted) if name not in later]
        ours = chain.add_steps(_panel_side(Steps(target, panel), join, keys, carried))
        theirs = chain.add_steps(_table_side(Steps(target, table), join, keys))
        if join.until:
            theirs = _counting_rows(chain, target, join, ours, theirs)
        else:
            theirs = _one_row_each(chain, target, join, theirs)
        panel = chain.add(_left_join(target, join, ours, theirs, carried))
    query.ctes[0].this.set("from_", exp.From(this=_aliased(panel, "source")))
    result = chain.flattened(query)
    result.set("with_", exp.With(expressions=chain.common))
    return result


class _Chain:
    """Common table expressions in one flat list, under names that hide none of the tables."""

    def __init__(self, tables: Sequence[exp.Table]) -> None:
        self.common: list[exp.CTE] = []
        self._prefix = "step"
        while any(table.name.lower().startswith(self._prefix) for table in tables):
            self._prefix += "_"

    def add(self, select: exp.Select, materialized: bool | None = None) -> exp.Table:
        name = exp.to_identifier(f"{self._prefix}{len(self.common) + 1}")
        alias = exp.TableAlias(this=name)
        self.common.append(exp.CTE(this=select, alias=alias, materialized=materialized))
        return exp.Table(this=name.copy())

    def add_steps(self, query: exp.Select) -> exp.Table:
        return self.add(self.flattened(query))

    def flattened(self, query: exp.Select) -> exp.Select:
        """Move a query's common table expressions into this list, and return its final SELECT."""
        selects = [*(step.this for step in query.ctes), query]
        for step, reader in zip(query.ctes, selects[1:], strict=True):
            reader.set("from_", exp.From(this=self.add(step.this, step.args.get("materialized"))))
        query.set("with_", None)
        return query


def _table(target: Target, name: str) -> exp.Table:
    try:
        return target.table(name)
    except PipelineError as error:
        raise PipelineError(str(error).replace("--table", "--join", 1)) from None


def _key(steps: Steps, column: Column) -> Node:
    """Return a key that equals the other side's wherever match.py finds them equal."""
    if column.spelt or column.missing_codes:
        cleaned = clean(steps, column).node
        if column.spelt:
            return n.cast(cleaned, "bigint")
        return n.null_where(n.is_null(cleaned), _key(steps, replace(column, missing_codes=())))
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


def _table_period(steps: Steps, time: Column, form: TimeFormat, keys: Keys, weekend: int) -> Node:
    """Return the period of a table's time. A `weekend` is 4 to count as Friday, or 5 as Monday."""
    if keys.period != "business_day" or form == "integer":
        return period_number(steps, time, form, keys.period, keys.time_zone)
    day = period_number(steps, time, form, "day", keys.time_zone)
    days = steps.named(n.add(day, n.whole(3)), "day")
    weekday = steps.named(steps.target.remainder(days, 7), "weekday")
    weeks = n.multiply(steps.target.quotient(days, 7), n.whole(5))
    within = n.case((n.below(weekday, n.whole(5)), weekday), default=n.whole(weekend))
    return n.cast(n.add(weeks, within), "bigint")


def _moment(steps: Steps, time: Column, form: TimeFormat, join: Join, keys: Keys) -> Node:
    """Return a time of a join by date: in UTC if both sides have a zone, and otherwise locally."""
    assert join.time is not None
    in_utc = keys.period == "hour" or all(map(has_named_zone, (keys.columns[-1], join.time)))
    if in_utc and (has_named_zone(time) or form == "iso_text"):
        return n.cast(instant(steps, time, form), "bigint")
    zone = None if keys.period == "hour" else keys.time_zone
    return n.cast(moment(steps, time, form, zone), "bigint")


def _panel_side(steps: Steps, join: Join, keys: Keys, carried: Sequence[str]) -> exp.Select:
    """Select the panel's keys and values. `now` is the time at which an as-of table is read."""
    outputs = {f"key{k}": _key(steps, column) for k, column in enumerate(join.on)}
    if join.time:
        assert keys.time_format is not None, "an as-of join has a time column"
        outputs["now"] = outputs["period"] = steps.named(row_period(steps, keys), "period")
        if join.by_date:
            outputs["now"] = _moment(steps, keys.columns[-1], keys.time_format, join, keys)
    return steps.query(outputs | {f"value{k}": stored(steps, c) for k, c in enumerate(carried)})


def _table_side(steps: Steps, join: Join, keys: Keys) -> exp.Select:
    """Select the table's keys and values. An as-of row counts from `start`, and until `stop`."""
    own = [name for name in join.columns if name != join.age_column]
    steps.target.require_distinct([*join.table_keys, *own])
    outputs = {f"key{k}": _key(steps, each) for k, each in enumerate(join.table_on)}
    if join.time:
        form = join.time_format
        assert form is not None, "the run has read the table's times"
        outputs["period"] = steps.named(_table_period(steps, join.time, form, keys, 5), "period")
        outputs["start"] = n.add(outputs["period"], n.whole(join.delay))
        if join.by_date:
            outputs["start"] = _moment(steps, join.time, form, join, keys)
        outputs["instant"] = instant(steps, join.time, form)
    if join.until:
        outputs["stop"] = _stop(steps, join, keys)
    return steps.query(outputs | {f"value{k}": stored(steps, name) for k, name in enumerate(own)})


def _stop(steps: Steps, join: Join, keys: Keys) -> Node:
    target, until, form = steps.target, join.until, join.until_format
    assert until is not None and form is not None, "the run has read the table's times"
    if not join.by_date:
        return n.coalesce(_table_period(steps, until, form, keys, 4), n.whole(NEVER))
    last = _moment(steps, until, form, join, keys)
    if keys.period != "hour":
        clock = target.remainder(
            steps.named(moment(steps, until, form, keys.time_zone), "until"), DAY
        )
        last = n.add(
            last, n.case((n.equal(clock, n.whole(0)), n.whole(int(DAY) - 1)), default=n.whole(0))
        )
    return n.coalesce(last, n.whole(NEVER))


def _column(target: Target, name: str, side: str | None = None) -> Node:
    return exp.Column(this=target.identifier(name), table=side and exp.to_identifier(side))


def _named(target: Target, value: Node, name: str) -> Node:
    return exp.Alias(this=value, alias=target.identifier(name))


def _first_of(
    chain: _Chain, target: Target, rows: exp.Table, peers: list[str], latest: list[str]
) -> exp.Select:
    """Select one row from each group of `peers`: the one with the highest values of `latest`."""
    negated = [n.subtract(n.whole(0), _column(target, name)) for name in latest]
    orders = map(target.ascending, negated or [_column(target, peers[0])])
    place = exp.Window(
        this=exp.RowNumber(),
        partition_by=[_column(target, name) for name in peers],
        order=exp.Order(expressions=[each for order in orders for each in order.expressions]),
    )
    ranked = chain.add(exp.select(exp.Star(), _named(target, place, "place")).from_(rows))
    return exp.select(exp.Star()).from_(ranked).where(n.equal(_column(target, "place"), n.whole(1)))


def _key_names(join: Join) -> list[str]:
    return [f"key{k}" for k in range(len(join.on))]


def _same(target: Target, names: Sequence[str]) -> list[Node]:
    return [
        n.equal(*(_column(target, name, side) for side in ("panel", "other"))) for name in names
    ]


def _one_row_each(chain: _Chain, target: Target, join: Join, rows: exp.Table) -> exp.Table:
    """Add the steps that leave one row of a table for each key, or each key and start."""
    on, start = _key_names(join), _column(target, "start")
    if not join.time:
        return chain.add(_first_of(chain, target, rows, on, []))
    select = _first_of(chain, target, rows, [*on, "start"], ["instant"])
    following = exp.Window(
        this=exp.Lead(this=start.copy()),
        partition_by=[_column(target, name) for name in on],
        order=target.ascending(start.copy()),
    )
    select = select.where(n.negated(n.is_null(start)))
    return chain.add(select.select(_named(target, following, "replaced")))


def _counting_rows(
    chain: _Chain, target: Target, join: Join, panel: exp.Table, rows: exp.Table
) -> exp.Table:
    """Add the steps that leave the latest row that counts, for each key and time of the panel."""
    on, now = _key_names(join), _column(target, "now", "panel")
    asked = exp.select(*(_column(target, name) for name in (*on, "now"))).from_(panel).distinct()
    start, stop = (_column(target, name, "other") for name in ("start", "stop"))
    counts = n.both(*_same(target, on), n.at_least(now, start), n.at_least(stop, now.copy()))
    pairs = exp.Select(
        expressions=[exp.Column(this=exp.Star(), table=exp.to_identifier("other")), now.copy()],
        from_=exp.From(this=_aliased(chain.add(asked), "panel")),
        joins=[exp.Join(this=_aliased(rows, "other"), on=counts)],
    )
    latest = ["start", "instant", "stop"]
    return chain.add(_first_of(chain, target, chain.add(pairs), [*on, "now"], latest))


def _left_join(
    target: Target, join: Join, panel: exp.Table, table: exp.Table, carried: Sequence[str]
) -> exp.Select:
    def ours(name: str) -> Node:
        return _column(target, name, "panel")

    def theirs(name: str) -> Node:
        return _column(target, name, "other")

    tests = _same(target, [*_key_names(join), *(["now"] if join.until else [])])
    if join.time and not join.until:
        tests.append(n.at_least(ours("now"), theirs("start")))
        tests.append(
            n.either(n.is_null(theirs("replaced")), n.below(ours("now"), theirs("replaced")))
        )
    age = n.subtract(ours("period"), theirs("period"))
    if join.max_age is not None:
        tests.append(n.at_least(n.whole(join.max_age), age.copy()))
    outputs = {name: ours(f"value{k}") for k, name in enumerate(carried)}
    outputs |= {
        name: age if name == join.age_column else theirs(f"value{k}")
        for k, name in enumerate(join.columns)
    }
    return exp.Select(
        expressions=[_named(target, value, name) for name, value in outputs.items()],
        from_=exp.From(this=_aliased(panel, "panel")),
        joins=[exp.Join(this=_aliased(table, "other"), side="LEFT", on=n.both(*tests))],
    )


def _aliased(table: exp.Table, alias: str) -> exp.Table:
    copy = table.copy()
    copy.set("alias", exp.TableAlias(this=exp.to_identifier(alias)))
    return copy
