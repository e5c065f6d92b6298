"""A feature as the search sees it: bins in order, and special bins that stand apart from them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from rareselect.config.scorecard import GivenBands
from rareselect.scorecard.bands.steps import span_sums
from rareselect.scorecard.bins import NULL_BIN, Bins, Cuts, bins_of
from rareselect.scorecard.data import Subject
from rareselect.scorecard.evidence import Evidence
from rareselect.stats.arrays import Flags, Floats, Ints

# The special bins are NULL_BIN, then this one for the levels of no group, then the missing codes.
OTHER_BIN = NULL_BIN + 1
FIRST_CODE_BIN = OTHER_BIN + 1
_FEWEST_EXPECTED = 2  # events, for a level to count among those that a grouping chose from


@dataclass(frozen=True, eq=False)
class Candidate:
    """A feature with its training rows in bins.

    A number's ordered bins lie between its `cuts`. A category's are its `groups`, from the safest.
    """

    subject: Subject
    evidence: Evidence
    bins: Bins  # (rows,)
    fine: Bins  # the same before any cuts were given, to tell how two features are related
    cuts: Cuts = ()
    groups: tuple[tuple[str, ...], ...] = ()
    given: GivenBands | None = None
    levels: int = field(default=0, kw_only=True)  # how many the groups were chosen from

    @classmethod
    def of_number(
        cls, subject: Subject, evidence: Evidence, cuts: Cuts, fine: Bins, given: GivenBands | None
    ) -> Self:
        """Take the shared binner's `cuts` and its `fine` bins, unless other cuts are given."""
        bins = fine.copy() if subject.codes else fine
        if given and given.edges is not None:
            cuts, bins = given.edges, bins_of(subject.values, given.edges)
        elif subject.is_flag and cuts:
            cuts = [(">=", 1.0)]
        return cls(subject, evidence, _with_codes(subject, bins), fine, cuts, given=given)

    @classmethod
    def of_category(cls, subject: Subject, evidence: Evidence, given: GivenBands | None) -> Self:
        """Order the given groups by risk, or else the levels that have support."""
        levels, known = subject.levels or (), ~np.isnan(subject.values)
        level_of = np.where(known, subject.values, len(levels)).astype(np.int64)
        if given and given.groups is not None:
            groups = list(given.groups)
        else:
            has_support = evidence.supported_places(level_of, len(levels) + 1)
            groups = [(each,) for each, kept in zip(levels, has_support, strict=False) if kept]
            barred = subject.barred_levels | _against_signs(subject, evidence, level_of)
            groups = [group for group in groups if group[0] not in barred]
        place = {level: k for k, group in enumerate(groups) for level in group}
        places = np.array([*(place.get(each, len(groups)) for each in levels), len(groups) + 1])
        group_of, count = places[level_of], len(groups) + 2
        events, others, mass = (
            np.bincount(group_of, w, count)[:-2]
            for w in (evidence.event, evidence.non_event, evidence.mass)
        )
        rates = events / (events + others + 1e-12)
        order = np.argsort(rates, kind="stable")
        rank = np.argsort(order)
        if len(groups) > NULL_BIN:  # neighbours share a bin, so that the bins weigh about the same
            below = (mass[order].cumsum() - mass[order]) / mass.sum()
            rank = np.unique((below * NULL_BIN).astype(np.int64), return_inverse=True)[1][rank]
        merged = tuple(
            tuple(level for k in np.flatnonzero(rank == at) for level in groups[k])
            for at in range(rank.max(initial=-1) + 1)
        )
        bins = _with_codes(subject, np.r_[rank, OTHER_BIN, NULL_BIN].astype(np.uint8)[group_of])
        expected = np.bincount(level_of, evidence.share, len(levels))[: len(levels)]
        common = int((expected * evidence.entities >= _FEWEST_EXPECTED).sum())
        return cls(
            subject, evidence, bins, bins, (), merged, given, levels=max(common, len(groups))
        )

    @property
    def is_category(self) -> bool:
        return self.subject.levels is not None

    @property
    def ordered(self) -> int:
        """The number of ordered bins."""
        return len(self.groups) if self.is_category else len(self.cuts) + 1

    @property
    def width(self) -> int:
        """The number of bins of every sort, of which some may be empty."""
        return FIRST_CODE_BIN + len(self.subject.codes)

    @property
    def is_cut(self) -> bool:
        """Whether the pipeline gives the bands, so that each ordered bin is one of them."""
        return bool(self.given and (self.given.edges is not None or self.given.groups is not None))

    @property
    def has_points(self) -> bool:
        """Whether the pipeline gives the bands' points too."""
        return bool(self.given and self.given.points is not None)

    def sums(self, weight: Floats) -> Floats:
        """Return the sum of the rows' weights in each bin."""
        return np.bincount(self.bins, weight, self.width).astype(np.float64)

    @cached_property
    def events(self) -> Floats:
        return self.sums(self.evidence.event)

    @cached_property
    def rows(self) -> Floats:
        return self.events + self.sums(self.evidence.non_event)

    @cached_property
    def mass(self) -> Floats:
        return self.sums(self.evidence.mass)

    @cached_property
    def rates(self) -> Floats:
        """The event rate of the ordered bins from i to j - 1, at [i, j]."""
        events, rows = (span_sums(each[: self.ordered]) for each in (self.events, self.rows))
        return np.asarray(events / (rows + 1e-12))

    @cached_property
    def _cells(self) -> tuple[Ints, Ints]:
        return self.evidence.event_cells(self.bins.astype(np.int64))

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        return self.sums(self.evidence.share), self.sums(self.evidence.share**2)

    @cached_property
    def supported(self) -> Flags:
        """Whether the ordered bins from i to j - 1 have the support of a band, at [i, j]."""
        (entity, place), size = self._cells, self.ordered + 1
        entity, place = entity[place < self.ordered], place[place < self.ordered]
        # An entity counts in the first bin of a span that it is in, which is one whose previous
        # bin of that entity lies before the span.
        previous = np.where(np.diff(entity, prepend=-1) == 0, np.roll(place, 1), -1)
        pairs = np.bincount((previous + 1) * size + place + 1, minlength=size**2)
        entities = np.triu(pairs.reshape(size, size).cumsum(axis=0), 1).cumsum(axis=1)
        share, squares = (span_sums(each[: self.ordered]) for each in self._shares)
        return np.triu(self.evidence.is_enough(entities * 1.0, share, squares), 1)

    def has_support(self, bins: list[int]) -> bool:
        """Return whether these bins together have the support of a band."""
        entity, place = self._cells
        entities = np.float64(len(np.unique(entity[np.isin(place, bins)])))
        share, squares = (each[bins].sum() for each in self._shares)
        return bool(self.evidence.is_enough(np.asarray(entities), share, squares))

    def contrast(self, these: list[int], those: list[int]) -> float:
        """Return the z statistic by which the rows of `these` bins are riskier than `those`."""
        sums = ([each[these].sum(), each[those].sum()] for each in (self.events, self.rows))
        return float(self.evidence.contrast(*map(np.array, sums)))

    @cached_property
    def cut_evidence(self) -> Floats:
        """The z statistic by which the rows above each cut are riskier, or 0 without support."""
        spans = (span_sums(each[: self.ordered]) for each in (self.events, self.rows))
        z = self.evidence.contrast(*(np.array([each[:, -1], each[0]]) for each in spans))
        return np.asarray(z * (self.supported[0] & self.supported[:, -1]))

    @cached_property
    def own_evidence(self) -> float:
        """The largest z statistic of any cut or special bin, with no other feature considered.

        A category's bins were ordered by the labels, so it sets each level against the rest.
        """
        if self.is_category:
            evidence, count = self.evidence, len(self.subject.levels or ())
            level = np.nan_to_num(self.subject.values, nan=count).astype(np.int64)
            weights = evidence.event, evidence.event + evidence.non_event
            sums = (np.bincount(level, each, count + 1) for each in weights)
            z = evidence.contrast(*(np.array([each, each.sum() - each]) for each in sums))
            return float(np.abs(z * evidence.supported_places(level, count + 1)).max())
        ordered = [*range(self.ordered)]
        special = [k for k in range(NULL_BIN, self.width) if self.rows[k] and self.has_support([k])]
        return float(
            np.abs([*self.cut_evidence, *(self.contrast([k], ordered) for k in special)]).max()
        )

    @cached_property
    def turn_evidence(self) -> dict[int, float]:
        """The most by which a middle band is riskier (1) or safer (-1) than both sides, as a z."""
        spans = [span_sums(each[: self.ordered]) for each in (self.events, self.rows)]
        three = self.supported[0][:, None] & self.supported & self.supported[:, -1]
        z = []
        for end in (np.s_[0, :, None], np.s_[:, -1]):
            events, rows = (np.array(np.broadcast_arrays(each, each[end])) for each in spans)
            z.append(self.evidence.contrast(events, rows) * three)
        return {way: float(np.minimum(way * z[0], way * z[1]).max()) for way in (1, -1)}

    @property
    def strength(self) -> float:
        """The information value of its bins, smoothed, less about what chance alone would give."""
        rate, held = self.events.sum() / self.rows.sum(), self.rows > 0
        events, others = self.events[held] + 0.5, (self.rows - self.events)[held] + 0.5 / rate
        events, others = events / events.sum(), others / others.sum()
        chance = (max(held.sum(), self.levels) - 1) / self.evidence.entities
        return float((events - others) @ np.log(events / others) - chance)


def _against_signs(subject: Subject, evidence: Evidence, level_of: Ints) -> set[str]:
    """Return the levels whose event rates go against their signs. They are left neutral."""
    levels, weight = subject.levels or (), evidence.event + evidence.non_event
    excess = np.bincount(level_of, evidence.event - weight * evidence.event.sum() / weight.sum())
    return {k for k, sign in subject.level_signs.items() if sign * excess[levels.index(k)] < 0}


def _with_codes(subject: Subject, bins: Bins) -> Bins:
    for place, holds in enumerate(subject.codes.values(), FIRST_CODE_BIN):
        bins[holds] = place
    return bins
