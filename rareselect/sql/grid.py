"""The grid of a log in SQL, with the meaning that panel/grid/build.py gives it.

Each entity's first and last period are joined to a calendar of all the log's periods. The log's
own rows then say which of those periods have the event, and what the other columns last were.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import HOUR, stripped
from rareselect.model.model import Model
from rareselect.panel.grid.spec import LogGrid
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Happening
from rareselect.source.values import Column
from rareselect.sql.chain import Chain, aliased, column_of, grouped, joined, named_as, selecting
from rareselect.sql.join_keys import join_key, table_period
from rareselect.sql.log_span import grid_span, log_periods
from rareselect.sql.periods import first_day, instant
from rareselect.sql.raw_columns import stored
from rareselect.sql.status import happens

_PLACE = ["entity", "period"]


def grid_rows(
    chain: Chain,
    target: Target,
    model: Model,
    log: exp.Table,
    wanted: Collection[str],
    plain: Mapping[str, str],
) -> exp.Table:
    """Add the steps that give the grid's keys and `wanted` columns. `plain` renames its flags."""
    keys, grid, own = model.data.keys, model.data.grid, partial(column_of, target)
    assert grid is not None
    flags: dict[str, Happening] = {"exit": grid.exit} if grid.exit else {}
    flags |= {"event": grid.event} if grid.event and grid.event.event in wanted else {}
    carried = [column for column in _own_columns(model, grid) if column.name in wanted]
    rows = chain.add_steps(
        _log_side(Steps(target, log), grid, keys, flags, carried),
        "the entity and period of each row of the log",
    )
    is_placed = n.both(*(n.negated(n.is_null(own(name))) for name in _PLACE))
    rows = chain.add(exp.select(exp.Star()).from_(rows).where(is_placed))
    totals = {"rows": exp.Count(this=exp.Star())} | {
        role: exp.Max(this=own(role)) for role in flags
    }
    active = chain.add(
        grouped(exp.Select().from_(rows), target, _PLACE, totals),
        "the periods in which each entity has rows",
    )

    span = grid_span(chain, target, log_periods(chain, target, active))
    cells = _cells(chain, target, active, span, has_exit=bool(grid.exit))
    same = [n.equal(own(name, "panel"), own(name, "other")) for name in _PLACE]
    select = (
        joined(cells, active, *same, side="LEFT")
        if flags
        else exp.Select().from_(aliased(cells, "panel"))
    )
    time = _time(target, own("period", "panel"), keys)
    outputs = {str(keys.entity): own("entity", "panel"), str(keys.time): time}
    for role, flag in flags.items():
        is_shown = n.equal(n.coalesce(own(role, "other"), n.whole(0)), n.whole(1))
        outputs[plain.get(flag.event, flag.event)] = is_shown
    for k, column in enumerate(carried):
        side, spells = f"latest{k}", _spells(chain, target, rows, f"value{k}", column)
        now, replaced = own("period", "panel"), own("replaced", side)
        is_current = n.both(
            n.equal(own("entity", "panel"), own("entity", side)),
            n.at_least(now, own("period", side)),
            n.either(n.is_null(replaced), n.below(now, replaced)),
        )
        select = select.join(aliased(spells, side), on=is_current, join_type="LEFT")
        outputs[column.name] = own(f"value{k}", side)
    return chain.add(
        selecting(select, target, outputs), "the panel: a row for each entity and period"
    )


def _own_columns(model: Model, grid: LogGrid) -> list[Column]:
    """Return the columns that the model reads and that the grid must carry from the log."""
    data = model.data
    made = {*data.keys.names, *(each.event for each in grid.flags)}
    made |= {name for join in data.joins for name in join.columns}
    read = [*model.watched_columns.values(), *(key for join in data.joins for key in join.on)]
    return list({column.name: column for column in read if column.name not in made}.values())


def _log_side(
    steps: Steps,
    grid: LogGrid,
    keys: Keys,
    flags: Mapping[str, Happening],
    carried: Sequence[Column],
) -> exp.Select:
    entity = replace(keys.columns[0], spelt=False)
    is_time = entity.kind in ("date", "timestamp")
    outputs = {
        "entity": stored(steps, entity.name) if is_time else join_key(steps, entity),
        "period": table_period(steps, grid.time, grid.time_format, keys, 5),
    }
    outputs |= {role: happens(steps, flag) for role, flag in flags.items()}
    if carried:
        outputs["instant"] = instant(steps, grid.time, grid.time_format)
    return steps.query(outputs | {f"value{k}": _known(steps, c) for k, c in enumerate(carried)})


def _known(steps: Steps, column: Column) -> Node:
    """Return a column as it is stored, with null for NaN, an infinity or blank text."""
    if column.kind == "text" or column.spelt:
        return n.call("NULLIF", stripped(steps, stored(steps, column.name, "text")), n.text(""))
    if column.kind != "number" or column.unit:
        return stored(steps, column.name)
    is_missing = n.is_null(steps.target.finite(stored(steps, column.name, "double")))
    return n.null_where(is_missing, stored(steps, column.name))


def _cells(
    chain: Chain, target: Target, active: exp.Table, span: exp.Table, *, has_exit: bool
) -> exp.Table:
    """Add the steps that give an entity every period from its first, until it or the log ends."""
    own, period = partial(column_of, target), column_of(target, "period", "panel")
    calendar = chain.add(
        target.series(span, own("first"), own("last"), "period"), "every period of the log"
    )
    life = {"first": exp.Min(this=period)}
    tests = [n.at_least(own("period", "other"), own("first", "panel"))]
    if has_exit:
        life["exit"] = exp.Min(this=n.case((n.equal(own("exit", "panel"), n.whole(1)), period)))
        leaves = own("exit", "panel")
        tests.append(n.either(n.is_null(leaves), n.at_least(leaves, own("period", "other"))))
    counted = joined(active, span, n.at_least(period, own("first", "other")))
    lives = chain.add(
        grouped(counted, target, ["entity"], life, "panel"), "when each entity starts, and any exit"
    )
    pairs = joined(lives, calendar, *tests)
    return chain.add(pairs.select(own("entity", "panel"), own("period", "other")))


def _spells(chain: Chain, target: Target, rows: exp.Table, name: str, column: Column) -> exp.Table:
    """Add the steps that give each period's last value, and the period when it is `replaced`."""
    own = partial(column_of, target)
    value = target.by_code_point(own(name)) if column.kind == "text" or column.spelt else own(name)
    order = exp.Order(expressions=[target.descending(own("instant")), target.descending(value)])
    place = exp.Window(this=exp.RowNumber(), partition_by=list(map(own, _PLACE)), order=order)
    kept = [own(each) for each in (*_PLACE, name)]
    ranked = exp.select(*kept, named_as(target, place, "place")).from_(rows)
    following = exp.Window(
        this=exp.Lead(this=own("period")),
        partition_by=[own("entity")],
        order=target.ascending(own("period")),
    )
    latest = exp.select(*kept, named_as(target, following, "replaced"))
    latest = latest.from_(chain.add(ranked.where(n.negated(n.is_null(own(name))))))
    return chain.add(
        latest.where(n.equal(own("place"), n.whole(1))), "the latest value, until it is replaced"
    )


def _time(target: Target, number: Node, keys: Keys) -> Node:
    """Write a period as the grid's time."""
    if keys.period is None or keys.time_format == "integer":
        return number
    if keys.period == "hour":
        start = n.multiply(number, target.number(HOUR))
        return target.timestamp(start, has_zone=keys.columns[-1].zone is not None)
    return target.date(first_day(target, number, keys.period))
