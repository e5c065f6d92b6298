"""Find the terms and rules that mark a stretch of the calendar, and not a risk."""

from collections.abc import Iterator

import numpy as np

from rareselect.errors import Finding
from rareselect.features.catalog import Catalog
from rareselect.model.model import Model
from rareselect.panel.calendar import Calendar
from rareselect.panel.periods import toml_time
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample
from rareselect.stats.arrays import Flags, Floats, Ints

_MOST_ROWS = 20_000
_FEWEST_ROWS = 30
_INSIDE_RATE = 0.8
# The share of its rows that a test has inside the stretch: one for nulls, and any other.
_NULLS_INSIDE, _OTHERS_INSIDE = 0.6, 0.9
_EXPLAINED = 0.95  # of a number's variance, by the period alone


def stretch_findings(
    engine: Engine, model: Model, sample: Sample, calendar: Calendar
) -> list[Finding]:
    """Warn of each term and rule whose value mostly says which period a row is from.

    Such a one cannot work on later periods. What is built from the time column is left alone,
    since the user has asked for it.
    """
    catalog, time = model.catalog, model.keys.time
    if time is None or len(calendar) < 3:
        return []
    table = sample.tabulate(engine, catalog, model.features, _MOST_ROWS)
    values = dict(zip(model.features, table.values, strict=True))
    periods = _Periods(calendar.place(table.period), table.weight)
    findings = {}
    for what, name, test, least in _tests(model, values):
        read = catalog.only([name])
        if time in read.columns or what in findings:
            continue
        exclusion = _exclusion(read, name)
        if test is None:
            if periods.explains(values[name]):
                message = (
                    f'{what} reads "{name}", which is the same for nearly every row of a period, '
                    f"so it marks the calendar. If it is a batch number or the like, {exclusion}."
                )
                findings[what] = Finding("calendar_term", message)
        elif stretch := periods.stretch(test, least) or periods.stretch(~test, least):
            start, stop = periods.as_opening(stretch, read.warm_up)
            first, last = (toml_time(calendar.times[line]) for line in (start, stop))
            when = first if first == last else f"{first} to {last}"
            fix, advice = None, f"Use data.start or data.end, or {exclusion}."
            if start == periods.line.min():
                fix = "data.start", toml_time(calendar.times[stop + 1])
                advice = f"Set data.start = {fix[1]}, so that the earlier rows give only history."
            message = (
                f'{what} marks a stretch of the calendar, and may be no risk: its test of "{name}" '
                f'mostly tells whether "{time}" is {when}. {advice}'
            )
            findings[what] = Finding("calendar_term", message, fix)
    return list(findings.values())


def _exclusion(read: Catalog, name: str) -> str:
    """Say how to leave a feature out. An entity's age, for one, reads no column."""
    if not read.columns:
        return f'add "{name}" to features.exclude'
    columns = " or ".join(f'"{column}"' for column in read.columns)
    return f"add {columns} to data.exclude"


def _tests(
    model: Model, values: dict[str, Floats]
) -> Iterator[tuple[str, str, Flags | None, float]]:
    """Yield each term's or rule's name, a feature of it, and where its test of that one holds."""
    catalog = model.catalog

    def least(name: str, is_null_test: bool = False) -> float:
        return (
            _NULLS_INSIDE
            if is_null_test or catalog.features[name].kind == "missing"
            else _OTHERS_INSIDE
        )

    if model.stepwise:
        features = {each.name: each.feature for each in model.stepwise.inputs}
        for term in model.stepwise.terms:
            for name in map(features.__getitem__, term.factors):
                test = values[name] == 1 if catalog.kind(name).is_flag else None
                yield f'The term "{" * ".join(term.factors)}"', name, test, least(name)
    for rule in model.scorecard.card.rules if model.scorecard else ():
        what = f'The rule "{rule.text}"'
        for condition in rule.conditions:
            name = condition.feature
            yield (
                what,
                name,
                condition.holds(values[name]),
                least(name, condition.op in ("missing", "present")),
            )
        yield from ((what, name, None, 0) for name in rule.features)


class _Periods:
    """The calendar line and the weight of each sampled row."""

    def __init__(self, line: Ints, weight: Floats) -> None:
        self.line, self._weight = line, weight
        self._total = np.bincount(line, weight)

    def stretch(self, holds: Flags, least_inside: float) -> tuple[int, int] | None:
        """Return the first and last line of the lesser stretch to which a test is confined."""
        held = np.bincount(self.line, self._weight * holds)
        sizeable = np.bincount(self.line) >= _FEWEST_ROWS
        lines = np.flatnonzero(sizeable & (held >= _INSIDE_RATE * self._total))
        if not len(lines):
            return None
        inside = slice(lines[0], lines[-1] + 1)
        rows, marked = self._total[inside].sum(), held[inside].sum()
        is_confined = marked >= max(_INSIDE_RATE * rows, least_inside * held.sum())
        is_rare_outside = held.sum() - marked <= 0.2 * (self._total.sum() - rows)
        is_lesser = rows <= 0.6 * self._total.sum()
        return (
            (int(lines[0]), int(lines[-1]))
            if is_confined and is_rare_outside and is_lesser
            else None
        )

    def as_opening(self, stretch: tuple[int, int], history: int) -> tuple[int, int]:
        """Return the lines before a stretch, if it holds all those in which a feature has its
        `history`. The test then marks the first periods, where a lag has nothing to read."""
        first = int(self.line.min())
        is_the_rest = first < stretch[0] <= history and stretch[1] == self.line.max()
        return (first, stretch[0] - 1) if is_the_rest else stretch

    def explains(self, values: Floats) -> bool:
        """Return whether the period alone nearly settles a number that varies."""
        present = ~np.isnan(values)
        line, x = self.line[present], values[present]
        rows = np.bincount(line)
        if np.count_nonzero(rows) < 3 or len(x) < 10 * np.count_nonzero(rows) or not x.var():
            return False
        means = np.bincount(line, x) / np.maximum(rows, 1)
        return bool((x - means[line]).var() < (1 - _EXPLAINED) * x.var())
