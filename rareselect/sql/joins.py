"""Joins in SQL, with the meaning that match.py gives them, in a form that every dialect has.

A table is first cut to one row for each key, or for each key and period, so that no join can add a
row. A row of an as-of table then applies from its own period until that of the key's next row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from rareselect.config.data import Period
from rareselect.errors import PipelineError
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import stripped
from rareselect.panel.joins.spec import Join, needed_joins, quoted
from rareselect.panel.keys import Keys
from rareselect.panel.periods import TimeFormat
from rareselect.runtime.progress import log
from rareselect.source.values import Column
from rareselect.sql.periods import instant, period_number
from rareselect.sql.raw_columns import clean, stored


def with_joins(
    query: exp.Select, target: Target, joins: Sequence[Join], keys: Keys, tables: Mapping[str, str]
) -> exp.Select:
    """Put the joins that a query of `Steps` needs between it and the table that it reads.

    `tables` names each join's table. The columns of any other join must be in the query's own.
    """
    read = [column.name for column in query.find_all(exp.Column) if column.table]
    given = needed_joins([join for join in joins if join.name in tables], read, keys.time)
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
        theirs = _one_row_each(chain, Steps(target, table), join, keys)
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


def _table_period(steps: Steps, time: Column, form: TimeFormat, period: Period | None) -> Node:
    """Return the period of a table's row. A weekend's rows belong to the next business day."""
    if period != "business_day" or form == "integer":
        return period_number(steps, time, form, period)
    days = steps.named(n.add(period_number(steps, time, form, "day"), n.whole(3)), "day")
    weekday = steps.named(steps.target.remainder(days, 7), "weekday")
    weeks = n.multiply(steps.target.quotient(days, 7), n.whole(5))
    within = n.case((n.below(weekday, n.whole(5)), weekday), default=n.whole(5))
    return n.cast(n.add(weeks, within), "bigint")


def _panel_side(steps: Steps, join: Join, keys: Keys, carried: Sequence[str]) -> exp.Select:
    outputs = {f"key{k}": _key(steps, column) for k, column in enumerate(join.on)}
    if join.time:
        assert keys.time_format is not None, "an as-of join has a time column"
        outputs["period"] = period_number(steps, keys.columns[-1], keys.time_format, keys.period)
    return steps.query(outputs | {f"value{k}": stored(steps, c) for k, c in enumerate(carried)})


def _one_row_each(chain: _Chain, steps: Steps, join: Join, keys: Keys) -> exp.Table:
    """Add the steps that leave one row of a table for each key, or each key and period."""
    target = steps.target
    target.require_distinct([*join.table_keys, *join.columns])

    def column(name: str) -> Node:
        return exp.Column(this=target.identifier(name))

    def named(value: Node, name: str) -> Node:
        return exp.Alias(this=value, alias=target.identifier(name))

    outputs = {f"key{k}": _key(steps, each) for k, each in enumerate(join.table_on)}
    on = list(outputs)
    peers, order, kept = on, target.ascending(column(on[0])), n.equal(column("place"), n.whole(1))
    if join.time:
        assert join.time_format is not None, "the run has read the table's times"
        period = _table_period(steps, join.time, join.time_format, keys.period)
        outputs["period"] = n.add(period, n.whole(join.delay))
        outputs["age"] = n.subtract(n.whole(0), instant(steps, join.time, join.time_format))
        peers, order = [*on, "period"], target.ascending(column("age"))
        kept = n.both(kept, n.negated(n.is_null(column("period"))))
    outputs |= {f"value{k}": stored(steps, name) for k, name in enumerate(join.columns)}
    rows = chain.add_steps(steps.query(outputs))
    place = exp.Window(this=exp.RowNumber(), partition_by=list(map(column, peers)), order=order)
    ranked = chain.add(exp.select(exp.Star(), named(place, "place")).from_(rows))
    select = exp.select(exp.Star()).from_(ranked).where(kept)
    if join.time:
        following = exp.Window(
            this=exp.Lead(this=column("period")),
            partition_by=list(map(column, on)),
            order=target.ascending(column("period")),
        )
        select = select.select(named(following, "replaced"))
    return chain.add(select)


def _left_join(
    target: Target, join: Join, panel: exp.Table, table: exp.Table, carried: Sequence[str]
) -> exp.Select:
    def column(side: str, name: str) -> Node:
        return exp.Column(this=target.identifier(name), table=exp.to_identifier(side))

    tests = [
        n.equal(column("panel", f"key{k}"), column("other", f"key{k}")) for k in range(len(join.on))
    ]
    if join.time:
        now, replaced = column("panel", "period"), column("other", "replaced")
        tests.append(n.at_least(now, column("other", "period")))
        tests.append(n.either(n.is_null(replaced), n.below(now, replaced)))
    return exp.Select(
        expressions=[
            exp.Alias(this=column(side, f"value{k}"), alias=target.identifier(name))
            for side, names in (("panel", carried), ("other", join.columns))
            for k, name in enumerate(names)
        ],
        from_=exp.From(this=_aliased(panel, "panel")),
        joins=[exp.Join(this=_aliased(table, "other"), side="LEFT", on=n.both(*tests))],
    )


def _aliased(table: exp.Table, alias: str) -> exp.Table:
    copy = table.copy()
    copy.set("alias", exp.TableAlias(this=exp.to_identifier(alias)))
    return copy
