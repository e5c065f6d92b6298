"""Find the periods that are not all there, judging each by the steadiness of those before it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.panel.keys import Keys
from rareselect.stats.arrays import Flags, Floats, Ints

FEWEST_ENTITIES = 10  # of a period that the next is compared with
_RECENT = 14  # periods, so that daily data shows two weekends
_NEARBY = 6  # periods
_CYCLES = {"hour": (24, 168), "day": (7,), "business_day": (5,), "month": (12,), "quarter": (4,)}
# The least shortfall that counts, as a share, with 0, 1, 2 and more earlier periods to judge by.
_LEAST_SHORTFALL = (0.5, 0.12, 0.1, 0.05)
_CHANCE, _SPREADS = 4.5, 6  # in standard deviations: of a count, and of the earlier shares
_FEWEST_EXPECTED_EVENTS = 15


def periods_to_judge_by(keys: Keys) -> int:
    """Return how many earlier periods' counts the judgement of the last period reads."""
    return max([_RECENT, *_CYCLES.get(keys.period or "", ())]) + 3


@dataclass(frozen=True)
class Loads:
    """The periods that lack many entities, each given by its position in the table of periods."""

    expected: Floats  # for every period, the entities that it should have kept
    last: tuple[int, ...] = ()  # the periods at the end that are only partly loaded
    dips: tuple[int, ...] = ()  # the missing entities come back soon after
    renumbered: tuple[int, ...] = ()  # as many new entities take their place
    cliffs: tuple[int, ...] = ()  # over half of the entities leave for good

    @classmethod
    def of(cls, periods: pl.DataFrame, keys: Keys) -> Self:
        """Judge a `DataSummary`'s periods. Without its other counts, `entities` alone will do."""

        def column(name: str, otherwise: Floats) -> Floats:
            is_known = keys.is_panel and name in periods
            return periods[name].to_numpy().astype(float) if is_known else otherwise

        size = periods["entities"].to_numpy().astype(float)
        stayed, back, events = (
            column("continuing", size),
            column("returning", 0 * size),
            column("first_events", 0 * size),
        )
        expected, is_short = _shortfalls(size, stayed, back, events, keys)
        lost, last = expected - stayed, list[int]()
        arrivals = np.append(0, (size - stayed)[:-1])  # those of the period before
        is_replaced = (size - stayed - arrivals > lost / 2) & (stayed < expected / 2)
        is_thin, is_cliff = (
            is_short & ~is_replaced,
            is_short & ~is_replaced & (stayed < expected / 2),
        )
        at = len(size) - 1
        if at > 0 and not is_thin[at] and is_cliff[at - 1] and size[at] < expected[at - 1] / 2:
            last, at = [at], at - 1  # the same few entities were loaded in two periods running
        while at > 0 and is_thin[at]:
            last, at = [at, *last], at - 1
        inner = np.flatnonzero(is_thin[: at + 1]).tolist()
        dips = [
            k
            for k in inner
            if (stayed[k + 1 : k + 1 + _NEARBY] > stayed[k] + lost[k] / 2).any()
            and (
                back[k + 1 : k + 1 + _NEARBY].sum() > lost[k] / 2
                or "returning" not in periods
                or not keys.is_panel
            )
        ]
        cliffs = sorted({k for k in inner if is_cliff[k]}.difference(dips))
        renumbered = np.flatnonzero(is_short & is_replaced).tolist()
        return cls(expected, *map(tuple, (last, dips, renumbered, cliffs)))


def _shortfalls(
    size: Floats, stayed: Floats, back: Floats, events: Floats, keys: Keys
) -> tuple[Floats, Flags]:
    """Return how many entities each period should have kept, and whether it kept far fewer.

    A book that loses 3% a month is expected to keep 97%, and one that loses 100 accounts a month to
    lose 100 more. A shortfall must be beyond the chance of a count, beyond the spread of the
    earlier shares, and more than the period before's extra events explain. A fall that the recent
    periods have had twice, or that comes every week or year, is the book's own.
    """
    expected, is_short = stayed.copy(), np.zeros(len(size), bool)
    before = np.append(np.nan, size[:-1])
    kept = stayed / before
    at = np.flatnonzero((before >= FEWEST_ENTITIES) & (kept < 1 - _LEAST_SHORTFALL[-1]))
    if not len(at):
        return expected, is_short
    earlier, base = at[:, None] - np.arange(1, _RECENT + 1), before[at]

    def recent(values: Floats) -> Floats:
        """Return the earlier periods' values, with NaN before the data and a 0 if none is left."""
        window = np.where(earlier > 0, values[earlier.clip(0)], np.nan)
        window[at == 1, 0] = 0
        return window

    shares = recent(1 - kept)
    usual = np.nanmedian(shares, axis=1)
    spread = 1.48 * np.nanmedian(np.abs(shares - usual[:, None]), axis=1) * (at > 3)
    leaving = np.maximum(usual * base, np.nanmedian(recent(before - stayed), axis=1)).clip(
        0, 0.9 * base
    )
    usual_events = np.nanmedian(recent(np.append(0, (events / size)[:-1])), axis=1) * base
    expected[at] = base - leaving - (events[at - 1] - usual_events).clip(0)
    short = expected[at] - stayed[at]
    if keys.is_panel:  # the square root of a Poisson count has a standard deviation of one half
        moving = np.maximum(leaving + 2 * np.nanmedian(recent(back), axis=1), 0.02 * base)
        z = 2 * (np.sqrt(moving + short.clip(0) + 3 / 8) - np.sqrt(moving + 3 / 8))
    else:
        z = np.sqrt(2) * (np.sqrt(expected[at].clip(0)) - np.sqrt(stayed[at]))
    least = np.take(_LEAST_SHORTFALL, at - 1, mode="clip") * expected[at]
    as_bad = 1 - (stayed[at] + short / 2) / base
    is_own = (shares >= as_bad[:, None]).sum(axis=1) >= 2
    for cycle in _CYCLES.get(keys.period or "", ()):
        for other in (at - cycle, at + cycle):
            is_own |= (other < len(size)) & (1 - kept.take(other, mode="clip") >= as_bad)
    is_short[at] = (z > _CHANCE) & (short > np.maximum(least, _SPREADS * spread * base)) & ~is_own
    return expected, is_short


def eventless(periods: pl.DataFrame) -> Ints:
    """Return the positions of the periods with no event, where those around them promise many."""
    events, size = (periods[name].to_numpy() for name in ("first_events", "entities"))
    rate, is_empty = events / size, events == 0
    edges = np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2)
    found = list[int]()
    for start, stop in edges[size[edges[:, 0]] >= _FEWEST_EXPECTED_EVENTS].tolist():
        before = rate[max(start - _NEARBY, 0) : start]
        if 2 * np.count_nonzero(before) >= len(before) > 0:
            lowest = min(before[before > 0].min(), rate[stop : stop + 1].min(initial=1))
            if lowest * size[start] >= _FEWEST_EXPECTED_EVENTS:
                found += range(start, stop)
    empty = np.array(found, np.int64)
    empty = empty[periods["known"].to_numpy()[empty]]
    return empty if len(empty) <= len(rate) / 3 else empty[:0]
