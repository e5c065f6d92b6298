"""The summaries of a log in SQL, with the meaning that panel/joins/logs gives them.

The log is first rolled up by key, period and level. Each distinct key and time of the panel then
meets the lines that it can see, and adds up those in each window.

A sum must not depend on the order in which a database adds. So each value is rounded to whole
units, and split into a high and a low part, whose sums are exact in float64.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import as_number, period_of_day
from rareselect.features.catalog import Catalog
from rareselect.features.kinds.flags import Level
from rareselect.panel.joins.aggregates import Aggregate, Log
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.chain import (
    Chain,
    aliased,
    column_of,
    grouped,
    joined,
    plain_name,
    same,
    selecting,
)
from rareselect.sql.float32 import read_column
from rareselect.sql.join_keys import join_key, join_moment, key_names, table_period
from rareselect.sql.log_span import log_periods
from rareselect.sql.periods import instant, period_number

_SPLIT = 2.0**26  # units in one of the high part
_ZERO, _ONE = n.whole(0), n.whole(1)
# The totals of a value that each statistic needs, and how the totals of some rows combine.
_TOTALS = {
    "sum": ("high", "low"),
    "mean": ("high", "low", "known"),
    "min": ("lowest",),
    "max": ("highest",),
    "latest": ("newest",),
}
_COMBINED = {"lowest": exp.Min, "highest": exp.Max, "newest": exp.Max}


def with_summaries(
    chain: Chain,
    target: Target,
    join: Join,
    keys: Keys,
    sides: tuple[exp.Table, exp.Table],
    carried: Sequence[str],
    plain: Mapping[str, str],
) -> exp.Table:
    """Add the steps that give the panel its `carried` columns and the features of a log.

    `sides` are the result of `panel_side` and the log. `plain` renames some of the features.
    """
    assert join.log is not None
    summary, own = _Summary(target, join, join.log, keys), partial(column_of, target)
    panel, place = sides[0], [*key_names(join), "period", *["now"] * join.by_date]
    rows = chain.add_steps(
        summary.rows(Steps(target, sides[1])), "what is read of each row of a log"
    )
    earliest = join.log.earliest
    is_used = n.negated(n.is_null(own("period")))
    is_used = is_used if earliest is None else n.at_least(own("period"), n.whole(earliest))
    rows = chain.add(exp.select(exp.Star()).from_(rows).where(is_used))
    rolled = chain.add(summary.rolled(rows), "the log rolled up by key and period")
    asked = chain.add(
        exp.select(*map(own, place)).from_(panel).distinct(), "each key and time to summarise"
    )
    seen = joined(asked, rolled, *summary.visible())
    windows = chain.add(
        grouped(seen, target, place, summary.windows(), "panel"), "the totals of each window"
    )

    select = joined(panel, windows, *same(target, place), side="LEFT")
    if not join.log.is_trusted:
        periods = log_periods(chain, target, rolled, has_day=join.log.grace is not None)
        begins = selecting(exp.Select().from_(periods), target, {"begins": summary.beginning()})
        first = chain.add(begins, "the first period for which the log is whole")
        select = select.join(aliased(first, "whole"), join_type="CROSS")
    for each in (each for each in join.aggregates if each.statistic == "latest"):
        value, side = summary.value(each), f"latest_{summary.value(each)}"
        highest = {value: exp.Max(this=own(value))}
        ties = grouped(exp.Select().from_(rows), target, [*key_names(join), "instant"], highest)
        tests = [n.equal(own(name, "other"), own(name, side)) for name in key_names(join)]
        tests.append(n.equal(own(summary.feature(each), "other"), own("instant", side)))
        latest = chain.add(ties, "of the values at one instant, the highest is the latest")
        select = select.join(aliased(latest, side), on=n.both(*tests), join_type="LEFT")
    outputs = {name: own(f"value{k}", "panel") for k, name in enumerate(carried)}
    outputs |= {plain.get(a.name, a.name): summary.result(a) for a in join.aggregates}
    if join.known_column in join.columns:
        outputs[join.known_column] = summary.known()
    return chain.add(
        selecting(select, target, outputs), "the features, which are null in short history"
    )


@dataclass(frozen=True)
class _Summary:
    """The expressions of each step, for the features that `log` has."""

    target: Target
    join: Join
    log: Log
    keys: Keys

    def value(self, aggregate: Aggregate) -> str:
        """Name the column of the value that a feature reads."""
        column = self.log.value(aggregate.value)
        return plain_name(self.log.values.index(column), column.name)

    def feature(self, aggregate: Aggregate) -> str:
        return plain_name(self.log.aggregates.index(aggregate), aggregate.name)

    def rows(self, steps: Steps) -> exp.Select:
        """Select what the features read of each row of the log."""
        join, log, target, time, form = (
            self.join,
            self.log,
            self.target,
            self.join.time,
            self.join.time_format,
        )
        assert time is not None and form is not None, "the run has read the log's times"
        target.require_distinct([*join.table_keys, *join.stored_columns])
        outputs = {f"key{k}": join_key(steps, each) for k, each in enumerate(join.table_on)}
        outputs["period"] = table_period(steps, time, form, self.keys, 5)
        if join.by_date:
            outputs["start"] = join_moment(steps, time, form, join, self.keys)
        if log.grace is not None:
            outputs["day"] = period_number(steps, time, form, "day", self.keys.time_zone)
        if log.by:
            query = SqlCalculator(steps, Catalog.of([log.by]), self.keys)
            tests = ((Level().test(log.by.name, each, query), n.text(each)) for each in log.levels)
            outputs["level"] = n.case(*tests)
        for each in (each for each in log.aggregates if each.value is not None):
            name, column = self.value(each), log.value(each.value)
            value = outputs[name] = steps.named(as_number(read_column(steps, column)), column.name)
            if each.statistic == "latest":
                outputs["instant"] = instant(steps, time, form)
            if each.statistic in ("sum", "mean"):
                scaled = n.multiply(value, target.number(self._scale(each)))
                units = steps.named(target.floor(n.add(scaled, target.number(0.5))), "units")
                high = steps.named(
                    target.floor(target.divide(units, target.number(_SPLIT))), "high"
                )
                outputs[f"{name}_high"] = high
                outputs[f"{name}_low"] = n.subtract(units, n.multiply(high, target.number(_SPLIT)))
        return steps.query(outputs)

    def rolled(self, rows: exp.Table) -> exp.Select:
        """Total the rows of each key, period and level. A join by date keeps their times apart."""
        own = partial(column_of, self.target)
        totals: dict[str, Node] = {"rows": exp.Count(this=exp.Star())}
        totals |= {} if self.log.grace is None else {"day": exp.Min(this=own("day"))}
        for each in self.log.aggregates:
            for total in _TOTALS.get(each.statistic, ()):
                value, name = own(self.value(each)), f"{self.value(each)}_{total}"
                if total == "known":
                    totals[name] = exp.Count(this=value)
                elif total == "newest":
                    totals[name] = exp.Max(this=n.null_where(n.is_null(value), own("instant")))
                else:
                    totals[name] = (
                        _COMBINED[total](this=value)
                        if total in _COMBINED
                        else exp.Sum(this=own(name))
                    )
        by = [
            *key_names(self.join),
            "period",
            *["start"] * self.join.by_date,
            *["level"] * bool(self.log.by),
        ]
        return grouped(exp.Select().from_(rows), self.target, by, totals)

    def visible(self) -> list[Node]:
        """Test whether a panel row can see a line of the roll-up, and a feature could read it."""
        join, own = self.join, partial(column_of, self.target)
        tests = [*same(self.target, key_names(join)), n.at_least(self._age(), _ZERO)]
        if join.by_date:
            tests.append(n.at_least(own("now", "panel"), own("start", "other")))
        lengths = [self._length(each) for each in self.log.aggregates]
        if None not in lengths:
            tests.append(n.below(self._age(), n.whole(max(filter(None, lengths), default=0))))
        return tests

    def windows(self) -> dict[str, Node]:
        """Return each feature over the visible lines. A `latest` is as yet its row's instant."""
        return {self.feature(each): self._over_window(each) for each in self.log.aggregates}

    def _over_window(self, each: Aggregate) -> Node:
        target, tests = self.target, list[Node]()
        if (length := self._length(each)) is not None:
            tests.append(n.below(self._age(), n.whole(length)))
        if each.level is not None:
            tests.append(n.equal(column_of(target, "level", "other"), n.text(each.level)))

        def within(value: Node) -> Node:
            return n.case((n.both(*tests), value)) if tests else value

        def total(name: str) -> Node:
            value = column_of(target, f"{self.value(each)}_{name}", "other")
            return _COMBINED.get(name, exp.Sum)(this=within(value))

        if each.statistic == "count":
            return exp.Sum(this=within(column_of(target, "rows", "other")))
        if each.statistic == "periods_since":
            return exp.Min(this=within(self._age()))
        if each.statistic not in ("sum", "mean"):
            return total(_TOTALS[each.statistic][0])
        units = n.add(n.multiply(total("high"), target.number(_SPLIT)), total("low"))
        scale = target.number(self._scale(each))
        if each.statistic == "mean":
            scale = n.multiply(n.cast(n.call("NULLIF", total("known"), _ZERO), "double"), scale)
        return target.divide(units, scale)

    def beginning(self) -> Node:
        """Return the log's first period, or the next if it starts over `grace` days into it."""
        own, period = partial(column_of, self.target), self.keys.period
        if self.log.grace is None or period is None:
            return exp.Min(this=own("period"))
        day = n.subtract(exp.Min(this=own("day")), n.whole(self.log.grace + 1))
        return n.cast(n.add(period_of_day(self.target, day, period), _ONE), "bigint")

    def known(self) -> Node:
        """Count the periods of the log that lie behind a panel row. Without a time, none do."""
        period, log = column_of(self.target, "period", "panel"), self.log
        begins = (
            n.whole(log.first_period or 0)
            if log.is_trusted
            else column_of(self.target, "begins", "whole")
        )
        count = n.add(n.subtract(period, begins), n.whole(1 - self.join.delay))
        return n.case((n.below(_ZERO, count), count), default=_ZERO)

    def result(self, each: Aggregate) -> Node:
        """Return a feature, which is null for a row with no key or too little log behind it."""
        own = partial(column_of, self.target)
        value = own(self.feature(each), "other")
        if each.statistic == "latest":
            value = own(self.value(each), f"latest_{self.value(each)}")
        tests = [n.at_least(self.known(), n.whole(max(each.window, 1)))]
        if each.statistic in ("count", "sum"):
            value = n.coalesce(value, _ZERO)
            tests += [n.negated(n.is_null(own(name, "panel"))) for name in key_names(self.join)]
        return n.case((n.both(*tests), value))

    def _age(self) -> Node:
        """Count the periods for which a line has been known to a panel row."""
        age = n.subtract(*(column_of(self.target, "period", side) for side in ("panel", "other")))
        return n.subtract(age, n.whole(self.join.delay)) if self.join.delay else age

    def _length(self, each: Aggregate) -> int | None:
        """Count the periods that a feature reads, or return None if it reads all."""
        return each.window or (None if self.join.max_age is None else self.join.reach)

    def _scale(self, each: Aggregate) -> float:
        return float(10.0 ** self.log.decimals_of(each.value))
