"""Recognise leaks: values that mark the rows of an event too cleanly to be known before it.

Strength is no evidence of a leak, because days past due predict a default very well. Certainty
is. An honest warning sign has exceptions, since some entities recover and others are still waiting
for their event when the data ends. So the search is for a *mark*, such as a level, a null or a
range of values, that has next to no exceptions.

A sample cannot show that exceptions are absent, since it lacks most non-events. It only nominates
`suspects`. Their `LeakEvidence` is then counted on all the rows, and `judge` decides.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, log, sqrt
from typing import Self

import numpy as np
import polars as pl

from rareselect.source.values import as_number, as_text
from rareselect.stats.arrays import Flags, Floats, Ints

_FEWEST_EVENTS = 10
_FEWEST_NON_EVENTS = 100
_LEAST_SHARE = 0.1  # of the events, that a mark must cover to matter
_NEARLY_ALL = 0.95
_SUSPECT_PURITY = 0.8  # the share of a mark's sampled rows that lead to an event
_FEWEST_IN_LEVEL = 5  # events, for a level to be part of a mark
# Of 30 honest signs that come true four times in five, all come true once in 800 times.
_FEWEST_CERTAIN = 30
_MANY_CERTAIN = 100
_CROWDING = 5  # the event rate of the rows beside a mark, over that of the rows further away
_LEAST_LIFT = 4  # the event rate of the marked rows, over that of the others


@dataclass(frozen=True)
class Fates:
    """Rows in order of entity and time, and what becomes of each.

    `wait` has the periods from each row to its entity's next event, or -1 if the data shows none.
    """

    label: Flags
    wait: Ints
    weight: Floats
    entity: Ints

    @property
    def doomed(self) -> Flags:
        return self.wait >= 0


def waits(first: Flags, period: Ints, event: Flags, ahead: Ints) -> Ints:
    """Return `Fates.wait`, given the rows that have an `event` so many periods `ahead` of them."""
    rows, entity = np.arange(len(first)), np.cumsum(first)
    upcoming = np.minimum.accumulate(np.where(event, rows, len(rows) - 1)[::-1])[::-1]
    in_sight = event[upcoming] & (entity[upcoming] == entity)
    return np.where(in_sight, period[upcoming] + ahead[upcoming] - period, -1)


@dataclass(frozen=True)
class Mark:
    """The rows in which the sum of some features is in a range. A range of None means null."""

    features: tuple[str, ...]
    within: tuple[float, float] | None = (1, inf)
    is_negated: bool = False

    def holds(self, values: Mapping[str, Floats]) -> Flags:
        total = np.sum([values[name] for name in self.features], axis=0)
        low, high = self.within or (0, 0)
        inside = (total >= low) & (total <= high) if self.within else np.isnan(total)
        return np.asarray(inside != self.is_negated)


@dataclass(frozen=True)
class Suspect:
    """A mark that may be a leak, with the rows that come `nearest` to having it."""

    subject: str  # the column or feature
    wording: str  # follows "the rows where it"
    mark: Mark
    nearest: Mark | None = None
    is_ordered: bool = False  # whether the mark is a range of a number


def number_suspects(name: str, values: Floats, fates: Fates) -> Iterator[Suspect]:
    """Nominate a number's nulls, its values, either end of its range, and its commonest value."""
    absent, doomed = np.isnan(values), fates.doomed
    if absent.any():
        for wording, is_negated in (("is missing", False), ("is not missing", True)):
            if _is_suspect(absent != is_negated, fates):
                yield Suspect(name, wording, Mark((name,), None, is_negated))
    events = np.sort(values[fates.label & ~absent])
    fewest = max(_FEWEST_EVENTS, int(np.ceil(_LEAST_SHARE * fates.label.sum())))
    if len(events) < fewest:
        return
    for sign, edge in ((1, events[-fewest]), (-1, events[fewest - 1])):
        if _is_suspect(sign * values >= sign * edge, fates):
            ends = (_pure_end(name, values, sign, fates.weight, y) for y in (doomed, fates.label))
            yield from dict.fromkeys(ends)
    distinct, counts = np.unique(events, return_counts=True)
    mode = float(distinct[counts.argmax()])
    if _is_suspect(values == mode, fates) and np.nanmin(values) < mode < np.nanmax(values):
        beside = float(values[values < mode].max()), float(values[values > mode].min())
        mark, nearest = Mark((name,), (mode, mode)), Mark((name,), beside)
        yield Suspect(name, f"is {mode:.6g}", mark, nearest, is_ordered=True)


def _pure_end(name: str, values: Floats, sign: int, weight: Floats, outcome: Flags) -> Suspect:
    """Extend a range from one end for as long as 19 in 20 of the added rows have the outcome."""
    present = ~np.isnan(values)
    inward, place = np.unique(-sign * values[present], return_inverse=True)
    mass = np.cumsum(np.bincount(place, weight[present]))
    last = int(np.cumsum(np.bincount(place, (weight * (outcome - 0.95))[present])).argmax())
    near = min(max(int(np.searchsorted(mass, 1.5 * mass[last])), last + 1), len(mass) - 1)
    # A code such as 999 lies far from the measurements, so their trend does not lead up to it.
    middle = inward[min(np.searchsorted(mass, (mass[last] + mass[-1]) / 2), len(mass) - 1)]
    steps = inward[: last + 2]
    is_apart = (np.diff(steps) > 1.5 * (middle - steps[1:])) & (
        2 * mass[: len(steps) - 1] > mass[last]
    )
    if is_apart.any():
        last = near = int(is_apart.argmax())
    cut, wider = (float(-sign * inward[each]) + 0.0 for each in (last, near))
    mark, nearest = (Mark((name,), (c, inf) if sign > 0 else (-inf, c)) for c in (cut, wider))
    wording = f"is {cut:.6g} or {'more' if sign > 0 else 'less'}"
    return Suspect(name, wording, mark, nearest, is_ordered=True)


def level_suspects(name: str, flags: Mapping[str, Floats], fates: Fates) -> Iterator[Suspect]:
    """Nominate the levels of a column that lead to an event, and all but its commonest level.

    `flags` has an indicator for each level, for the nulls, or for each missing code.
    """
    rows = {level: float(fates.weight @ values) for level, values in flags.items()}
    doomed = fates.weight * fates.doomed
    purity = {level: doomed @ flags[level] / rows[level] for level in flags if rows[level]}
    common = [level for level in purity if flags[level] @ fates.label >= _FEWEST_IN_LEVEL]
    pure = tuple(level for level in common if purity[level] >= _SUSPECT_PURITY)
    # A risky level among them must not hide a certain one, so the purest are also tried alone.
    purest = tuple(level for level in pure if purity[level] > 0.99)
    for levels in dict.fromkeys(filter(None, (pure, purest))):
        if _is_suspect(Mark(levels).holds(flags), fates):
            others = (level for level in purity if level not in levels)
            riskiest = max(others, key=purity.__getitem__, default=None)
            nearest = None if riskiest is None else Mark((riskiest,))
            yield Suspect(name, "has certain values", Mark(levels), nearest)
    unusual = Mark((max(rows, key=rows.__getitem__),), is_negated=True)
    if not pure and _is_suspect(unusual.holds(flags), fates):
        yield Suspect(name, "does not have its usual value", unusual)


def _is_suspect(marked: Flags, fates: Fates) -> bool:
    events = np.count_nonzero(marked & fates.label)
    if events < max(_FEWEST_EVENTS, _LEAST_SHARE * np.count_nonzero(fates.label)):
        return False
    weight, rows = fates.weight[marked], fates.weight.sum()
    is_pure = weight @ fates.doomed[marked] >= _SUSPECT_PURITY * weight.sum()
    return bool(is_pure and weight.sum() < 0.9 * rows)


@dataclass(frozen=True)
class LeakEvidence:
    """What the rows say of one suspect. It adds up over blocks of whole entities.

    Attributes:
        rows: For the marked rows, the nearest others and the rest: their weight, the weight of
            those that lead to an event, and the weight of those that are labelled 1.
        non_events: The number of rows that are labelled 0.
        reprieved: The weight of the entities that have no event after some marked row.
        failing: For each entity with an event: its weight, the wait from its first row, whether
            any of its rows labelled 1 is marked, and the marked share of its rows up to an event.
    """

    rows: Floats
    non_events: int
    reprieved: float
    failing: Floats

    @classmethod
    def count(cls, suspect: Suspect, values: Mapping[str, Floats], fates: Fates) -> Self:
        marked, doomed, weight = suspect.mark.holds(values), fates.doomed, fates.weight
        near = suspect.nearest.holds(values) if suspect.nearest else marked
        group = np.where(marked, 0, np.where(near, 1, 2))
        rows = [np.bincount(group, weight * each, 3) for each in (1, doomed, fates.label)]
        _, spared = np.unique(fates.entity[marked & ~doomed], return_index=True)
        _, first, entity = np.unique(fates.entity[doomed], return_index=True, return_inverse=True)
        caught = np.bincount(entity, (marked & fates.label)[doomed]) > 0
        share = np.bincount(entity, marked[doomed]) / np.bincount(entity)
        failing = np.array([weight[doomed][first], fates.wait[doomed][first], caught, share])
        reprieved = float(weight[marked & ~doomed][spared].sum())
        return cls(np.transpose(rows), int((~fates.label).sum()), reprieved, failing)

    @property
    def covered(self) -> float:
        """The share of the events that are marked."""
        return float(self.rows[0, 2] / self.rows[:, 2].sum())

    def __add__(self, other: "LeakEvidence") -> "LeakEvidence":
        return LeakEvidence(
            self.rows + other.rows,
            self.non_events + other.non_events,
            self.reprieved + other.reprieved,
            np.hstack([self.failing, other.failing]),
        )


def judge(suspect: Suspect, evidence: LeakEvidence) -> str | None:
    """Return a phrase that says why a suspect looks like a leak, or None if it does not."""
    rows, _, events = evidence.rows[0]
    other_rows, other_doomed, other_events = evidence.rows[1:].sum(axis=0)
    weight, wait, caught, share = evidence.failing
    count, covered = int(caught.sum()), evidence.covered
    is_rare_elsewhere = _LEAST_LIFT * other_events * rows < events * other_rows
    if evidence.non_events < _FEWEST_NON_EVENTS or count < _FEWEST_EVENTS:
        return None
    if covered < _LEAST_SHARE or not is_rare_elsewhere:
        return None
    is_whole = covered >= _NEARLY_ALL
    is_decisive = count >= _MANY_CERTAIN and (is_whole or not suspect.is_ordered)
    is_abrupt = is_decisive or not _is_graded(evidence.rows)
    where = f"the rows where it {suspect.wording} hold {covered:.0%} of the events"
    if events >= 0.99 * rows:
        # The commoner events are, the likelier an honest sign is to be certain of a few of them.
        is_large = covered >= min(0.5, 2 * (events + other_events) / (rows + other_rows))
        is_leak = is_abrupt and (is_whole or (is_large and count >= _FEWEST_CERTAIN))
        exceptions = "no" if np.isclose(events, rows, rtol=1e-12) else "almost no"
        return f"{where}, and {exceptions} non-event" if is_leak else None
    throughout = share >= 0.9
    purity = weight @ (share > 0) / (weight @ (share > 0) + evidence.reprieved)
    if throughout.sum() >= 0.8 * np.count_nonzero(share):
        is_leak = purity >= 0.9 and _are_in_no_hurry(wait, throughout, purity)
    else:
        is_leak = is_abrupt and count >= _MANY_CERTAIN and purity >= 0.995
    if is_leak and 2 * other_doomed < other_rows:
        return f"{where}, and {purity:.0%} of the entities with such a row later have the event"
    return None


def _is_graded(rows: Floats) -> bool:
    """Return whether risk rises towards the mark, as from 30 to 60 to 90 days past due.

    A measurement that nearly separates the events leaves few of them outside the mark, so the rate
    beside it is low. Those few then crowd up against it, which the misses of a leak do not.
    """
    (near_rows, near_doomed, _), (far_rows, far_doomed, _) = rows[1:]
    near, far = near_doomed / (near_rows or 1), far_doomed / (far_rows or 1)
    crowds = near > _CROWDING * far and 4 * near_doomed >= far_doomed
    rises = crowds or near >= max(0.1, 2 * far)
    return bool(near >= 0.5 or (far_rows > 0 and rises))


def _are_in_no_hurry(wait: Floats, marked: Flags, purity: float) -> bool:
    """Return whether entities that are marked from their first row fail as late as others do.

    A real risk that makes nearly all of its entities fail makes them fail early. If a share p fails
    under proportional hazards, a marked failure comes after a share 1/H - (1 - p)/p of the other
    failures on average, where H = -ln(1 - p). A mark that was written afterwards gives a half.
    """
    own, others = wait[marked], np.sort(wait[~marked])
    if len(own) < 2 * _FEWEST_EVENTS or np.median(own) < 3:
        return False
    if len(own) >= 0.9 * len(wait):  # it marks nearly every failure, and next to nothing else
        return True
    later = sum(np.searchsorted(others, own, side).mean() for side in ("left", "right"))
    failing = min(purity, (len(own) + 1) / (len(own) + 2))
    honest = 1 / -log(1 - failing) - (1 - failing) / failing
    error = 0.25 * sqrt(1 / len(own) + 1 / len(others))
    return bool(later / (2 * len(others)) > max((honest + 0.5) / 2, honest + 2.5 * error))


def leaking_columns(
    columns: Mapping[str, pl.Series], event: Flags, first: Flags | None, horizon: int
) -> dict[str, str]:
    """Return the columns that look like leaks among rows in memory, each with the evidence.

    The rows are whole entities in order of time, and `first` marks each entity's first. It is None
    for a flat table. The horizon is counted in rows.
    """
    first = np.ones(len(event), bool) if first is None else first
    position, entity = np.arange(len(event)), np.cumsum(first, dtype=np.int64)
    wait = waits(first, position, event, 0 * position)
    seen = np.cumsum(event)
    at_risk = np.equal(seen, (seen - event)[first][entity - 1]) | (horizon == 0)
    wait = wait[at_risk]
    fates = Fates((wait >= 0) & (wait <= horizon), wait, np.ones(len(wait)), entity[at_risk])
    found = {}
    for name, column in columns.items():
        values, suspects = _suspects_of(name, column.filter(at_risk), fates)
        reasons = (judge(each, LeakEvidence.count(each, values, fates)) for each in suspects)
        if reason := next(filter(None, reasons), None):
            found[name] = reason
    return found


def _suspects_of(
    name: str, column: pl.Series, fates: Fates
) -> tuple[dict[str, Floats], Sequence[Suspect]]:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        values = as_number(column).to_numpy()
        return {name: values}, list(number_suspects(name, values, fates))
    if not isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum) or column.is_empty():
        return {}, []
    text = as_text(column).fill_null("").alias("level")
    commonest = (each.value_counts(sort=True)["level"] for each in (text, text.filter(fates.label)))
    levels = {level for each in commonest for level in each.head(50)}
    flags = {level: (text == level).to_numpy() * 1.0 for level in sorted(levels)}
    return flags, list(level_suspects(name, flags, fates))
