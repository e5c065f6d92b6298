"""Choose one feature's bands, given the loss's gradient and curvature in each of its bins."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rareselect.scorecard.bands.candidates import FIRST_CODE_BIN, OTHER_BIN, Candidate
from rareselect.scorecard.bands.steps import (
    FALLING,
    PEAK,
    RISING,
    VALLEY,
    OrderedBands,
    StepSearch,
    goes,
)
from rareselect.scorecard.bins import NULL_BIN
from rareselect.stats.arrays import Floats, Ints

# The z statistics on the real labels that a special band needs, as do the cuts beside one, and that
# each limb of a turn needs.
_SPECIAL_Z, _TURN_Z = 2.0, 3.0
_TURN_PRICES = 6  # a turn must gain as much as this many cuts cost
# Rare levels that hold this share of the rows are no exception, so their points are fitted.
_MANY_OTHERS = 0.25


class Limits(NamedTuple):
    """What a characteristic's bands must meet."""

    most_bands: int
    price: float  # what each cut or special band must gain
    follows_trend: bool = True  # whether every step must go the way that its event rates go


@dataclass(frozen=True)
class Banding:
    """A candidate's bins, merged into bands: the ordered ones first, and then the special ones.

    A bin that is in no band is neutral. It takes the value of the average row that is in one.
    """

    candidate: Candidate
    cuts: tuple[int, ...] = ()  # how many ordered bins lie below each
    directions: tuple[int, ...] = ()  # the sign of the step at each cut
    special: tuple[int, ...] = ()  # the special bins that have a band of their own

    @property
    def terms(self) -> int:
        """The number of bands beyond the first, which is the number of coefficients."""
        return len(self.cuts) + len(self.special)

    @cached_property
    def band_of_bin(self) -> Ints:
        """Each bin's band, or -1 if it is neutral. A code with no band of its own is a null."""
        band, ordered = np.full(self.candidate.width, -1), np.arange(self.candidate.ordered)
        band[ordered] = np.searchsorted(self.cuts, ordered, side="right")
        if not len(ordered):  # a category with no groups has one band for all its levels
            band[OTHER_BIN] = 0
        for place, special in sorted(enumerate(self.special), key=lambda each: each[1]):
            band[special] = len(self.cuts) + 1 + place
            if special == NULL_BIN:
                band[FIRST_CODE_BIN:] = band[special]
        return band

    @cached_property
    def mass(self) -> Floats:
        """Each band's share of the rows that are in a band."""
        band = self.band_of_bin
        mass = np.bincount(band[band >= 0], self.candidate.mass[band >= 0], self.terms + 1)
        return np.asarray(mass / (mass.sum() + 1e-300))

    @cached_property
    def by_band(self) -> Floats:
        """What a unit of each coefficient adds to each band, centred on the average row.

        A cut's coefficient is the size of its step, and so may not be negative. A special band's is
        its distance from the average ordered band. The shape is (terms, bands).
        """
        table, cuts = np.eye(self.terms + 1)[1:], len(self.cuts)
        steps = np.triu(np.ones((cuts, cuts + 1)), 1) * np.array(self.directions)[:, None]
        ordered = self.mass[: cuts + 1] / (self.mass[: cuts + 1].sum() + 1e-300)
        table[:cuts, : cuts + 1] = steps - (steps @ ordered)[:, None]
        return np.asarray(table - (table @ self.mass)[:, None])

    @cached_property
    def by_bin(self) -> Floats:
        """The same for each bin, with shape (terms, bins)."""
        return np.c_[self.by_band, np.zeros(self.terms)][:, self.band_of_bin]

    def without(self, term: int) -> "Banding":
        """Return the bands with one cut or special band fewer."""
        cuts, directions, special = [*self.cuts], [*self.directions], [*self.special]
        if term < len(cuts):
            del cuts[term], directions[term]
        else:
            del special[term - len(cuts)]
        return Banding(self.candidate, tuple(cuts), tuple(directions), tuple(special))


def best_banding(
    candidate: Candidate,
    gradient: Floats,
    curvature: Floats,
    limits: Limits,
    *,
    nulls_taken: bool = False,
    must_cut: bool = False,
) -> Banding:
    """Return the bands that gain most within the limits. They may be a single band.

    With `nulls_taken`, another characteristic has a band for the same missing rows already. With
    `must_cut`, and for a given characteristic, the first cut need not pay its price.
    """
    if candidate.given:
        limits = limits._replace(follows_trend=False)
    if not candidate.ordered:
        steps = OrderedBands(0.0)
    elif candidate.has_points:
        steps = OrderedBands(
            0.0, tuple(range(1, candidate.ordered)), (1,) * (candidate.ordered - 1)
        )
    else:
        steps = _best_steps(candidate, gradient, curvature, limits)
        if not steps.cuts and (must_cut or candidate.given):
            steps = _best_steps(candidate, gradient, curvature, Limits(2, 0.0, False))
    special = _special_bands(candidate, gradient, curvature, limits, nulls_taken)
    if special and not (must_cut or candidate.given or _has_trend(candidate, steps)):
        # The special bands may earn the characteristic its place, which says nothing for its cuts.
        steps = OrderedBands(0.0)
    return Banding(candidate, steps.cuts, steps.directions, special)


def _has_trend(candidate: Candidate, steps: OrderedBands) -> bool:
    """Return whether the real event rates clearly differ, as the points would, across some cut."""
    z = candidate.cut_evidence[list(steps.cuts)] * steps.directions
    return len(set(steps.directions)) > 1 or bool((z >= _SPECIAL_Z).any())


def _best_steps(
    candidate: Candidate, gradient: Floats, curvature: Floats, limits: Limits
) -> OrderedBands:
    """Return the best monotone bands, or bands with one turn if the real labels clearly show it."""
    (most, price, follows_trend), size = limits, candidate.ordered
    trends = {way: goes(candidate.rates, way) for way in (1, -1)} if follows_trend else None
    search = StepSearch(gradient[:size], curvature[:size], candidate.supported, trends)
    if candidate.is_cut:
        most, price = size, 0.0
    sign = 1 if candidate.is_category else candidate.subject.sign
    shapes = [(sign,)] if sign else [RISING, FALLING]
    best = max((search.best(shape, most, price) for shape in shapes), key=lambda each: each.gain)
    for shape in (PEAK, VALLEY):
        if sign or candidate.turn_evidence[shape[0]] < _TURN_Z:
            continue
        turned = search.best(shape, most, price)
        if turned.gain > best.gain + _TURN_PRICES * limits.price and _turns(candidate, turned):
            best = turned
    return best


def _turns(candidate: Candidate, steps: OrderedBands) -> bool:
    """Return whether both end bands' event rates clearly differ from the turning band's."""
    bands = [[*range(low, high)] for low, high in pairwise((0, *steps.cuts, candidate.ordered))]
    first = steps.directions[0]
    turning = bands[steps.directions.count(first)]
    return all(first * candidate.contrast(turning, end) >= _TURN_Z for end in (bands[0], bands[-1]))


def _special_bands(
    candidate: Candidate, gradient: Floats, curvature: Floats, limits: Limits, nulls_taken: bool
) -> tuple[int, ...]:
    """Return the special bins that have support and evidence, or that the pipeline asks for."""
    given, ordered = candidate.given, [*range(candidate.ordered)] or [OTHER_BIN]

    def differs(these: list[int], those: list[int]) -> bool:
        if not candidate.rows[these].any():
            return False
        sums = np.array([[w[bins].sum() for bins in (these, those)] for w in (gradient, curvature)])
        means = sums[0] / (sums[1] + 1.0)
        step, z = means[0] - means[1], candidate.contrast(these, those)
        gain = step**2 * sums[1].prod() / (sums[1].sum() + 1e-12) / 2
        agrees = step * z > 0 or not limits.follows_trend
        is_clear = gain > limits.price and abs(z) >= _SPECIAL_Z and agrees
        return bool(is_clear and candidate.has_support(these))

    codes = dict(enumerate(candidate.subject.codes, FIRST_CODE_BIN))
    if given and given.points is not None:
        own = [place for place, code in codes.items() if code in given.codes]
    else:
        apart = bool(codes) and differs([NULL_BIN], ordered)
        own = [k for k in codes if differs([k], ordered) or (apart and differs([k], [NULL_BIN]))]
    nulls = [NULL_BIN, *(place for place in codes if place not in own)]
    if given and given.missing is not None:
        has_band = given.missing != "neutral"
    else:
        has_band = candidate.subject.asks_missing and not nulls_taken and differs(nulls, ordered)
    if not candidate.ordered:
        has_others = False
    elif given and given.groups and len(given.points or ()) > len(given.groups):
        has_others = True
    elif candidate.is_cut:
        has_others = candidate.is_category and candidate.has_support([OTHER_BIN])
    else:
        has_others = candidate.mass[OTHER_BIN] >= _MANY_OTHERS and differs([OTHER_BIN], ordered)
    return (*[NULL_BIN] * has_band, *[OTHER_BIN] * bool(has_others), *own)
