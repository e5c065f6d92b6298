"""Joins in SQL, with the meaning that match.py gives them, in a form that every dialect has.

A table is first cut to one row for each key, or for each key and period, so that no join can add a
row. A row of an as-of table then applies from its own period until that of the key's next row.
Where rows can stop counting, an earlier row may count again, so the rows are ranked instead.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from rareselect.errors import PipelineError
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import DAY
from rareselect.model.model import Model
from rareselect.panel.joins.keys import NEVER
from rareselect.panel.joins.spec import Join, needed_joins, quoted
from rareselect.panel.keys import Keys
from rareselect.runtime.progress import log
from rareselect.sql.chain import Chain, aliased, column_of, named_as, plain_name, same
from rareselect.sql.grid import grid_rows
from rareselect.sql.join_keys import join_key, join_moment, key_names, panel_side, table_period
from rareselect.sql.logs import with_summaries
from rareselect.sql.periods import instant, moment
from rareselect.sql.raw_columns import stored

_PLAIN = re.compile("[a-z_][a-z0-9_]{0,59}")


def with_joins(
    query: exp.Select, target: Target, model: Model, tables: Mapping[str, str]
) -> exp.Select:
    """Put the joins that a query of `Steps` needs between it and the table that it reads.

    `tables` names each join's table. The columns of any other join must be in the query's own. If
    that table is a log, its grid comes first.
    """
    keys, grid = model.data.keys, model.data.grid
    sources = [column for column in query.find_all(exp.Column) if column.table]
    joins = [replace(join, columns=(*join.columns, join.history_column)) for join in model.joins()]
    unknown = {join.columns[-1] for join in joins if join.name not in tables}
    read = [column.name for column in sources if column.name not in unknown]
    given = needed_joins([join for join in joins if join.name in tables], read, keys.time)
    wanted = [*read, *(name for join in given for name in join.panel_keys(keys.time))]
    for join in joins:
        if join.name not in tables and (held := [name for name in join.columns if name in wanted]):
            log.warning(
                f'The query reads {quoted(held)} from --table. Training had that from the table "'
                f'{join.name}": pass --join {join.name}=TABLE if it is not joined already.'
            )
    # A feature of a log is named after the user's levels, and a grid's flag after a condition.
    made = [each.name for join in given for each in join.aggregates]
    made += [flag.event for flag in grid.flags if flag.names != [flag.event]] if grid else []
    plain = {n: plain_name(k, n) for k, n in enumerate(made) if not _PLAIN.fullmatch(n)}
    for column in sources:
        if column.name in unknown:
            column.replace(n.cast(exp.Null(), "bigint"))
        elif column.name in plain:
            column.set("this", target.identifier(plain[column.name]))
    target.require_distinct(plain.get(name, name) for name in wanted)
    if not given and not grid:
        return query
    panel = query.ctes[0].this.args["from_"].this
    others = [_table(target, tables[join.name]) for join in given]
    chain = Chain([panel, *others])
    if grid:
        panel = grid_rows(chain, target, model, panel, wanted, plain)
    for position, (join, table) in enumerate(zip(given, others, strict=True)):
        later = {name for each in given[position:] for name in each.columns}
        carried = [plain.get(name, name) for name in dict.fromkeys(wanted) if name not in later]
        ours = chain.add_steps(panel_side(Steps(target, panel), join, keys, carried))
        if join.log:
            panel = with_summaries(chain, target, join, keys, (ours, table), carried, plain)
            continue
        theirs = chain.add_steps(_table_side(Steps(target, table), join, keys))
        if join.until:
            theirs = _counting_rows(chain, target, join, ours, theirs)
        else:
            theirs = _one_row_each(chain, target, join, theirs)
        panel = chain.add(_left_join(target, join, ours, theirs, carried))
    query.ctes[0].this.set("from_", exp.From(this=aliased(panel, "source")))
    result = chain.flattened(query)
    result.set("with_", exp.With(expressions=chain.common))
    return result


def _table(target: Target, name: str) -> exp.Table:
    try:
        return target.table(name)
    except PipelineError as error:
        raise PipelineError(str(error).replace("--table", "--join", 1)) from None


def _table_side(steps: Steps, join: Join, keys: Keys) -> exp.Select:
    """Select the table's keys and values. An as-of row counts from `start`, and until `stop`."""
    own = [name for name in join.columns if name != join.age_column]
    steps.target.require_distinct([*join.table_keys, *own])
    outputs = {f"key{k}": join_key(steps, each) for k, each in enumerate(join.table_on)}
    if join.time:
        form = join.time_format
        assert form is not None, "the run has read the table's times"
        outputs["period"] = steps.named(table_period(steps, join.time, form, keys, 5), "period")
        outputs["start"] = n.add(outputs["period"], n.whole(join.delay))
        if join.by_date:
            outputs["start"] = join_moment(steps, join.time, form, join, keys)
        outputs["instant"] = instant(steps, join.time, form)
    if join.until:
        outputs["stop"] = _stop(steps, join, keys)
    return steps.query(outputs | {f"value{k}": stored(steps, name) for k, name in enumerate(own)})


def _stop(steps: Steps, join: Join, keys: Keys) -> Node:
    target, until, form = steps.target, join.until, join.until_format
    assert until is not None and form is not None, "the run has read the table's times"
    if not join.by_date:
        return n.coalesce(table_period(steps, until, form, keys, 4), n.whole(NEVER))
    last = join_moment(steps, until, form, join, keys)
    if keys.period != "hour":
        clock = target.remainder(
            steps.named(moment(steps, until, form, keys.time_zone), "until"), DAY
        )
        last = n.add(
            last, n.case((n.equal(clock, n.whole(0)), n.whole(int(DAY) - 1)), default=n.whole(0))
        )
    return n.coalesce(last, n.whole(NEVER))


def _first_of(
    chain: Chain, target: Target, rows: exp.Table, peers: list[str], latest: list[str]
) -> exp.Select:
    """Select one row from each group of `peers`: the one with the highest values of `latest`."""
    negated = [n.subtract(n.whole(0), column_of(target, name)) for name in latest]
    orders = map(target.ascending, negated or [column_of(target, peers[0])])
    place = exp.Window(
        this=exp.RowNumber(),
        partition_by=[column_of(target, name) for name in peers],
        order=exp.Order(expressions=[each for order in orders for each in order.expressions]),
    )
    ranked = chain.add(exp.select(exp.Star(), named_as(target, place, "place")).from_(rows))
    return (
        exp.select(exp.Star()).from_(ranked).where(n.equal(column_of(target, "place"), n.whole(1)))
    )


def _one_row_each(chain: Chain, target: Target, join: Join, rows: exp.Table) -> exp.Table:
    """Add the steps that leave one row of a table for each key, or each key and start."""
    on, start = key_names(join), column_of(target, "start")
    if not join.time:
        return chain.add(_first_of(chain, target, rows, on, []))
    select = _first_of(chain, target, rows, [*on, "start"], ["instant"])
    following = exp.Window(
        this=exp.Lead(this=start.copy()),
        partition_by=[column_of(target, name) for name in on],
        order=target.ascending(start.copy()),
    )
    select = select.where(n.negated(n.is_null(start)))
    return chain.add(select.select(named_as(target, following, "replaced")))


def _counting_rows(
    chain: Chain, target: Target, join: Join, panel: exp.Table, rows: exp.Table
) -> exp.Table:
    """Add the steps that leave the latest row that counts, for each key and time of the panel."""
    on, now = key_names(join), column_of(target, "now", "panel")
    asked = exp.select(*(column_of(target, name) for name in (*on, "now"))).from_(panel).distinct()
    start, stop = (column_of(target, name, "other") for name in ("start", "stop"))
    counts = n.both(*same(target, on), n.at_least(now, start), n.at_least(stop, now.copy()))
    pairs = exp.Select(
        expressions=[exp.Column(this=exp.Star(), table=exp.to_identifier("other")), now.copy()],
        from_=exp.From(this=aliased(chain.add(asked), "panel")),
        joins=[exp.Join(this=aliased(rows, "other"), on=counts)],
    )
    latest = ["start", "instant", "stop"]
    return chain.add(_first_of(chain, target, chain.add(pairs), [*on, "now"], latest))


def _left_join(
    target: Target, join: Join, panel: exp.Table, table: exp.Table, carried: Sequence[str]
) -> exp.Select:
    def ours(name: str) -> Node:
        return column_of(target, name, "panel")

    def theirs(name: str) -> Node:
        return column_of(target, name, "other")

    tests = same(target, [*key_names(join), *(["now"] if join.until else [])])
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
        expressions=[named_as(target, value, name) for name, value in outputs.items()],
        from_=exp.From(this=aliased(panel, "panel")),
        joins=[exp.Join(this=aliased(table, "other"), side="LEFT", on=n.both(*tests))],
    )
