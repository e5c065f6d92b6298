"""Find the terms and rules that mark a stretch of the calendar, and not a risk."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rareselect.errors import Finding
from rareselect.panel.calendar import Calendar
from rareselect.panel.periods import toml_time
from rareselect.panel.summary import DataSummary
from rareselect.stats.arrays import Flags, Floats, Ints

_FEWEST_ROWS = 30
_INSIDE_RATE = 0.8
# The share of its rows that a test has inside the stretch: one for nulls, and any other.
_NULLS_INSIDE, _OTHERS_INSIDE = 0.6, 0.9
_EXPLAINED = 0.95  # of a number's variance, by the period alone


@dataclass(frozen=True)
class TermReading:
    """How a term or a rule reads one of its features, on the sampled rows."""

    what: str  # names the term or the rule, to begin a sentence
    feature: str
    values: Floats
    holds: Flags | None  # where its test of the feature holds, if it is a test
    tests_null: bool
    columns: tuple[str, ...]  # that the feature is built from
    warm_up: int  # the periods of history that the feature needs

    @property
    def exclusion(self) -> str:
        """Say how to leave the feature out. An entity's age, for one, reads no column."""
        if not self.columns:
            return f'add "{self.feature}" to features.exclude'
        columns = " or ".join(f'"{column}"' for column in self.columns)
        return f"add {columns} to data.exclude"


def has_late_entries(summary: DataSummary) -> bool:
    """Return whether more than a few entities have their first row after the data's start."""
    entering = (summary.periods["entities"] - summary.periods["continuing"]).to_numpy()
    return bool(len(entering) and entering.max() < 0.95 * entering.sum())


def stretch_findings(
    readings: Iterable[TermReading], time: str, calendar: Calendar, period: Ints, weight: Floats
) -> list[Finding]:
    """Warn of each term and rule whose value mostly says which period a row is from.

    Such a one absorbs what was special about those periods, which keeps it out of the other terms.
    It is constant in later periods, so it does not disturb their ranking.

    What is built from the `time` column is left alone,
    since the user has asked for it.
    """
    periods, findings = _Periods(calendar.place(period), weight), dict[str, Finding]()
    for each in readings:
        what, name, test = each.what, each.feature, each.holds
        least = _NULLS_INSIDE if each.tests_null else _OTHERS_INSIDE
        if time in each.columns or what in findings:
            continue
        if test is None:
            if periods.explains(each.values):
                message = (
                    f'{what} reads "{name}", which is the same for nearly every row of a period, '
                    "so it marks the calendar. If it is a batch number or the like, "
                    f"{each.exclusion}."
                )
                findings[what] = Finding("calendar_term", message)
        elif stretch := periods.stretch(test, least) or periods.stretch(~test, least):
            start, stop = periods.as_opening(stretch, each.warm_up)
            first, last = (toml_time(calendar.times[line]) for line in (start, stop))
            when = first if first == last else f"{first} to {last}"
            fix, advice = None, f"Use data.start or data.end, or {each.exclusion}."
            if start == periods.line.min():
                fix = "data.start", toml_time(calendar.times[stop + 1])
                advice = f"Set data.start = {fix[1]}, so that the earlier rows give only history."
            message = (
                f'{what} marks a stretch of the calendar, and may be no risk: its test of "{name}" '
                f'mostly tells whether "{time}" is {when}. {advice}'
            )
            findings[what] = Finding("calendar_term", message, fix)
    return list(findings.values())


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
