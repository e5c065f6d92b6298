"""Where a log begins and ends in SQL, once a few rows that are dated far off are passed over."""

from functools import partial

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.panel.grid.calendar import LONGEST_PAUSE
from rareselect.panel.joins.logs.calendar import FAR, MOST_STRAYS, STRAY_SHARE
from rareselect.sql.chain import Chain, column_of, grouped, selecting

_ONE = n.whole(1)


def log_periods(
    chain: Chain, target: Target, rolled: exp.Table, *, has_day: bool = False
) -> exp.Table:
    """Add the steps that list a log's periods from its real start, as `after_strays` finds it.

    `rolled` counts `rows` by `period` and other columns. It may have their first `day` too.
    """
    own, share = partial(column_of, target), target.number(STRAY_SHARE)
    totals = {"rows": exp.Sum(this=own("rows"))} | (
        {"day": exp.Min(this=own("day"))} if has_day else {}
    )
    periods = chain.add(grouped(exp.Select().from_(rolled), target, ["period"], totals))
    around = {
        "before": n.subtract(_in_order(target, exp.Sum(this=own("rows"))), own("rows")),
        "total": exp.Window(this=exp.Sum(this=own("rows"))),
        "next_rows": _in_order(target, exp.Lead(this=own("rows"))),
        "gap": n.subtract(own("period"), _in_order(target, exp.Lag(this=own("period")))),
        "left": n.subtract(exp.Window(this=exp.Max(this=own("period"))), own("period")),
    }
    periods = chain.add(selecting(exp.select(exp.Star()).from_(periods), target, around))

    def dwarfs(rows: Node) -> Node:
        return n.at_least(n.multiply(share, rows), own("before"))

    following = n.coalesce(own("next_rows"), n.whole(round(MOST_STRAYS / STRAY_SHARE)))
    is_far = n.below(n.multiply(n.whole(FAR), n.add(own("left"), _ONE)), own("gap"))
    is_start = n.either(
        n.both(dwarfs(own("rows")), dwarfs(following)),  # as is true of the very first period
        n.both(is_far, dwarfs(n.subtract(own("total"), own("before")))),
    )
    start = exp.Window(this=exp.Max(this=n.case((is_start, own("period")))))
    periods = chain.add(selecting(exp.select(exp.Star()).from_(periods), target, {"start": start}))
    kept = exp.select(*map(own, ["period", *totals])).from_(periods)
    return chain.add(
        kept.where(n.at_least(own("period"), own("start"))),
        "the periods after any stray early rows",
    )


def grid_span(chain: Chain, target: Target, periods: exp.Table) -> exp.Table:
    """Add the steps that give the `first` and the `last` period of a grid, as `span_of` does."""
    own, period = partial(column_of, target), column_of(target, "period")
    around = {
        "so_far": _in_order(target, exp.Sum(this=own("rows"))),
        "total": exp.Window(this=exp.Sum(this=own("rows"))),
        "age": n.add(n.subtract(period, exp.Window(this=exp.Min(this=period))), _ONE),
        "pause": n.subtract(_in_order(target, exp.Lead(this=period)), period),
    }
    periods = chain.add(selecting(exp.select(period).from_(periods), target, around))
    is_long = n.both(
        *(n.below(each, own("pause")) for each in (own("age"), n.whole(LONGEST_PAUSE)))
    )
    is_most = n.below(own("total"), n.multiply(n.whole(2), own("so_far")))
    is_end = n.either(n.is_null(own("pause")), n.both(is_long, is_most))
    ends = {"first": exp.Min(this=period), "last": exp.Min(this=n.case((is_end, period)))}
    return chain.add(
        selecting(exp.Select().from_(periods), target, ends),
        "the span of the log, before any stray late rows",
    )


def _in_order(target: Target, function: Node) -> Node:
    return exp.Window(this=function, order=target.ascending(column_of(target, "period")))
