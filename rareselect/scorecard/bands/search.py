"""Choose a card's characteristics and their bands, with real-valued points.

The search adds the characteristic that gains most, cuts each one on the card again with the others
held still, and refits them all. It stops when no other feature earns its place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from rareselect.scorecard.bands.banding import Banding, Limits, best_banding
from rareselect.scorecard.bands.candidates import Candidate
from rareselect.scorecard.bands.target import LabelledSample
from rareselect.scorecard.bins import NULL_BIN
from rareselect.scorecard.logistic import LogisticFit, Ridge, newton
from rareselect.scorecard.problem import Deadline
from rareselect.stats.arrays import Floats

_RIDGE = 1.0
_TOLERANCE = 0.05
# Each step bands the _TRIED most promising features, or only _COMPARED if one earns a place.
_TRIED, _COMPARED = 24, 6
# Two features say the same thing if their ranks correlate so highly, or their nulls overlap so far.
_ALIKE = 0.9
# What a feature's gain is multiplied by if the selection did not keep it, and for each further
# feature that it is built from. These decide only among features that gain about the same.
_NEWCOMER, _COMPLEXITY = 0.9, 0.97
# The levels of the tests on the real labels. The first is the chance that noise starts a card. The
# second is for a feature that is known to predict, of which the only question is whether it adds to
# the others. Any other feature is held to Bonferroni's rule at the third.
_FIRST_LEVEL, _PROVEN_LEVEL, _LATER_LEVEL = 0.02, 0.2, 0.05
# A feature is known to predict if alone it reaches this z statistic, which no search among features
# and cuts would find in noise. To survive the selection is no proof: noise can be in a product.
_PROVEN_Z = 6.0


@dataclass(frozen=True)
class CardDraft:
    """Some characteristics, and the fit of their bands' real-valued points."""

    bandings: tuple[Banding, ...]
    fit: LogisticFit

    @cached_property
    def spans(self) -> list[slice]:
        """The positions of each characteristic's coefficients in the fit."""
        ends = accumulate((each.terms for each in self.bandings), initial=1)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def coefficients(self) -> list[Floats]:
        return [self.fit.coefficients[span] for span in self.spans]


@dataclass(frozen=True)
class Offer:
    """A characteristic that could be added to a draft."""

    banding: Banding
    coefficients: Floats
    merit: float  # its gain, less its price, and discounted if the feature is not preferred
    is_earned: bool  # whether the real labels support it, and it gains enough


class Search:
    """The search for one card. `least_gain` is what a characteristic must lower the loss by."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        target: LabelledSample,
        most_bands: int,
        least_gain: float,
    ) -> None:
        self.candidates, self.target, self.least_gain = candidates, target, least_gain
        self.limits = Limits(most_bands, target.price)
        self._bins = {each: each.bins[target.rows] for each in candidates}
        self._alike: dict[tuple[Candidate, Candidate], bool] = {}

    def run(self, most: int, deadline: Deadline) -> tuple[CardDraft, Offer | None]:
        """Return the best draft of at most so many characteristics, and the best one to add."""
        draft = self.start()
        while (offer := self.best_offer(draft)) and offer.is_earned:
            if len(draft.bandings) >= most or deadline.out_of_time():
                break
            longer = self.recut(self.plus(draft, offer))
            if len(longer.bandings) <= len(draft.bandings) and not self._beats(longer, draft):
                break
            draft = longer
        return draft, offer

    def start(self) -> CardDraft:
        """Return the draft of the given characteristics alone."""
        given = [Banding(each) for each in self.candidates if each.given]
        draft = self._fitted(given, [np.zeros(0)] * len(given), self.target.loss.log_odds)
        for count in range(3 * bool(given)):
            draft = self.recut(draft, is_new=not count)
        return draft

    def plus(self, draft: CardDraft, offer: Offer) -> CardDraft:
        start = [*draft.coefficients, offer.coefficients / 2]
        return self._fitted([*draft.bandings, offer.banding], start, draft.fit.coefficients[0])

    def minus(self, draft: CardDraft, place: int) -> CardDraft:
        bandings, start = list(draft.bandings), draft.coefficients
        del bandings[place], start[place]
        return self._fitted(bandings, start, draft.fit.coefficients[0])

    def weakest(self, draft: CardDraft) -> int | None:
        """Return the place of the characteristic with the least Wald statistic, unless given."""
        fit = draft.fit
        costs = {
            place: fit.coefficients[span]
            @ np.linalg.solve(fit.covariance[span, span], fit.coefficients[span])
            for place, span in enumerate(draft.spans)
            if not draft.bandings[place].candidate.given
        }
        return min(costs, key=costs.__getitem__, default=None)

    def recut(self, draft: CardDraft, *, is_new: bool = False) -> CardDraft:
        """Choose each characteristic's bands again in turn, on the loss's quadratic model.

        The old bands stay if they were better, unless the draft `is_new` and has none yet.
        """
        bandings, start = list(draft.bandings), draft.coefficients
        residual, curvature = draft.fit.residual.copy(), draft.fit.curvature
        for place, old in enumerate(draft.bandings):
            candidate, values = old.candidate, start[place] @ old.by_bin
            gradient, weight = self._sums(candidate, residual), self._sums(candidate, curvature)
            gradient += weight * values
            others = bandings[:place] + bandings[place + 1 :]
            new = self._banding(candidate, gradient, weight, others)
            if new != old:
                centred = new.by_bin - (new.by_bin @ weight / weight.sum())[:, None]
                hessian = (centred * weight) @ centred.T + _RIDGE * np.eye(new.terms)
                bandings[place], start[place] = new, np.linalg.solve(hessian, centred @ gradient)
                change = start[place] @ new.by_bin - values
                residual -= (
                    curvature * (change - change @ weight / weight.sum())[self._bins[candidate]]
                )
        if bandings == list(draft.bandings):
            return draft
        changed = self._fitted(bandings, start, draft.fit.coefficients[0])
        return changed if is_new or self._beats(changed, draft) else draft

    def best_offer(self, draft: CardDraft) -> Offer | None:
        """Return the best characteristic to add, preferring one that has earned its place."""
        offers = list[Offer]()
        for candidate in islice(self._promising(draft), _TRIED):
            if offer := self._offer(draft, candidate):
                offers.append(offer)
            if len(offers) >= _COMPARED and any(each.is_earned for each in offers):
                break
        return max(offers, key=lambda offer: (offer.is_earned, offer.merit), default=None)

    def _beats(self, one: CardDraft, other: CardDraft) -> bool:
        first, second = (
            each.fit.objective
            + self.limits.price * (len(each.fit.coefficients) - 1)
            + self.least_gain * len(each.bandings)
            for each in (one, other)
        )
        return first < second - 1e-9

    def _fitted(self, bandings: list[Banding], start: list[Floats], intercept: float) -> CardDraft:
        """Fit the bands. Where a step comes out the wrong way, merge its bands and refit."""
        while True:
            columns = (each.by_bin.take(self._bins[each.candidate], axis=1) for each in bandings)
            design = np.vstack([np.ones(len(self.target.rows)), *columns])
            begin = np.concatenate([[intercept], *start])
            fit = newton(self.target.loss, Ridge(_RIDGE), design, begin, _TOLERANCE)
            draft = CardDraft(tuple(bandings), fit)
            intercept, start, is_sound = fit.coefficients[0], draft.coefficients, True
            for place, each in enumerate(bandings):
                if (term := _wrong_term(each, start[place])) is not None:
                    bandings[place], start[place] = (
                        each.without(term),
                        np.delete(start[place], term),
                    )
                    is_sound = False
            kept = [k for k, each in enumerate(bandings) if each.terms or each.candidate.given]
            if is_sound and len(kept) == len(bandings):
                return draft
            bandings, start = [bandings[k] for k in kept], [start[k] for k in kept]

    def _sums(self, candidate: Candidate, weight: Floats) -> Floats:
        return np.bincount(self._bins[candidate], weight, candidate.width).astype(np.float64)

    def _banding(
        self, candidate: Candidate, gradient: Floats, curvature: Floats, others: Sequence[Banding]
    ) -> Banding:
        taken = candidate.rows[NULL_BIN] > 0 and any(
            self._share_nulls(candidate, each.candidate)
            for each in others
            if NULL_BIN in each.special
        )
        return best_banding(candidate, gradient, curvature, self.limits, nulls_taken=bool(taken))

    def _offer(self, draft: CardDraft, candidate: Candidate) -> Offer | None:
        """Band a feature, and measure what it would gain once the whole card was refitted."""
        fit = draft.fit
        gradient, curvature = (self._sums(candidate, w) for w in (fit.residual, fit.curvature))
        banding = self._banding(candidate, gradient, curvature, draft.bandings)
        if not banding.terms:
            return None
        columns = banding.by_bin.take(self._bins[candidate], axis=1)
        cross = (columns * fit.curvature) @ fit.design.T
        explained = cross @ fit.covariance
        hessian = (banding.by_bin * curvature) @ banding.by_bin.T - explained @ cross.T
        slope = banding.by_bin @ gradient
        coefficients = np.linalg.solve(hessian + _RIDGE * np.eye(banding.terms), slope)
        gain = float(slope @ coefficients / 2) - self.limits.price * banding.terms
        z = self.target.z_statistic(
            fit, coefficients @ columns - coefficients @ explained @ fit.design
        )
        is_earned = gain > self.least_gain and self._is_significant(z, banding, draft)
        return Offer(
            banding, coefficients.astype(np.float64), gain * _preference(candidate), is_earned
        )

    def _is_significant(self, z: float, banding: Banding, draft: CardDraft) -> bool:
        """Test a characteristic on the real labels, allowing for the choice of it and its bands."""
        candidate, features = banding.candidate, len(self.candidates)
        is_guided, is_proven = self.target.is_guided, candidate.own_evidence >= _PROVEN_Z
        if candidate.is_category and is_proven and candidate.subject.is_survivor:
            freedom = banding.terms  # a few risky levels would drown in a test of them all
        elif candidate.is_category:
            freedom = max(1, candidate.levels - 1 + len(banding.special))
        elif is_proven and is_guided:
            freedom = 1
        elif candidate.ordered <= 2:
            freedom = banding.terms
        else:
            # A guide smooths the bands, so they follow the labels' noise less closely.
            freedom = banding.terms + 1 if is_guided else 2 * banding.terms
        if not (draft.bandings or is_guided):
            level = _FIRST_LEVEL / features
        elif is_proven:
            level = _PROVEN_LEVEL
        else:
            level = _LATER_LEVEL / features
        return z > 0 and chdtrc(freedom, z**2) <= level

    def _promising(self, draft: CardDraft) -> Iterator[Candidate]:
        """Yield the features that repeat none on the card, by the gain of their best single cut."""
        held = [each.candidate for each in draft.bandings]
        if len(held) == len(self.candidates):
            return
        indicators, trend, preference = self._screen
        sums = indicators @ np.c_[draft.fit.residual, draft.fit.curvature]
        gradient, curvature = _splits(sums.T.reshape(2, len(self.candidates), -1))
        means = gradient / (curvature + 1.0)
        step = means[0] - means[1]
        gains = step**2 * curvature.prod(axis=0) / (curvature.sum(axis=0) + 1e-12)
        gains *= step * trend > 0
        promise = gains[:, : NULL_BIN - 1].max(axis=1) + gains[:, NULL_BIN - 1 :].sum(axis=1)
        for place in np.argsort(-promise * preference, kind="stable").tolist():
            candidate = self.candidates[place]
            if not promise[place]:
                return
            if candidate not in held and not any(self._are_alike(candidate, k) for k in held):
                yield candidate

    @cached_property
    def _screen(self) -> tuple[sparse.csc_array, Floats, Floats]:
        """Each row's bin of each feature, the sign of each split's trend, and `_preference`.

        A split that lacks support, or whose trend `scorecard.signs` forbids, has the sign 0.
        """
        count, rows = len(self.candidates), len(self.target.rows)
        width = max(each.width for each in self.candidates)
        places = np.array([*self._bins.values()]).T + np.arange(count, dtype=np.int32) * width
        starts = np.arange(rows + 1) * count
        indicators = sparse.csc_array(
            (np.ones(places.size), places.ravel(), starts), (count * width, rows)
        )
        sums = indicators @ self.target.screening_weights
        events, weight, support = _splits(sums.T.reshape(3, count, width))
        rates = events / (weight + 1e-12)
        trend = np.sign(rates[0] - rates[1]) * (support.min(axis=0) >= 1)
        signs = np.array([1 if k.is_category else k.subject.sign for k in self.candidates])
        trend[:, : NULL_BIN - 1] *= trend[:, : NULL_BIN - 1] * signs[:, None] >= 0
        trend[:, NULL_BIN - 1] *= [each.subject.asks_missing for each in self.candidates]
        return indicators, trend, np.array([*map(_preference, self.candidates)])

    def _are_alike(self, one: Candidate, other: Candidate) -> bool:
        """Return whether two features rank the rows that have both in nearly the same order."""
        if (one, other) not in self._alike:
            rows, width = self.target.rows, max(one.width, other.width)
            cells = one.fine[rows].astype(np.intp) * width + other.fine[rows]
            table = np.bincount(cells, self.target.mass, width**2).reshape(width, width)
            table = table[:NULL_BIN, :NULL_BIN]
            first, second = table.sum(axis=1), table.sum(axis=0)
            x, y = (w.cumsum() - w / 2 - w.sum() / 2 for w in (first, second))
            spread = np.sqrt((first @ x**2) * (second @ y**2))
            self._alike[one, other] = bool(abs(x @ table @ y) > _ALIKE * spread + 1e-12)
        return self._alike[one, other]

    def _share_nulls(self, one: Candidate, other: Candidate) -> bool:
        """Return whether two features are missing on nearly the same rows, and present too."""
        first, second = (self._bins[each] == NULL_BIN for each in (one, other))
        rarer = min(np.count_nonzero(first | second), np.count_nonzero(~(first & second)))
        return bool(np.count_nonzero(first != second) <= (1 - _ALIKE) * rarer)


def _splits(by_bin: Floats) -> Floats:
    """Sum bins on the two sides of each split: each cut, and each special bin against the rest.

    The shape (sums, features, bins) becomes (sums, 2, features, splits), with the upper side first.
    """
    below = by_bin[..., :NULL_BIN].cumsum(axis=-1)
    whole, special = below[..., -1:], by_bin[..., NULL_BIN:]
    upper = np.concatenate([whole - below[..., :-1], special], axis=-1)
    lower = np.concatenate([below[..., :-1], np.broadcast_to(whole, special.shape)], axis=-1)
    return np.stack([upper, lower], axis=1)


def _preference(candidate: Candidate) -> float:
    subject = candidate.subject
    return (1.0 if subject.is_survivor else _NEWCOMER) * _COMPLEXITY ** (subject.size - 1)


def _wrong_term(banding: Banding, coefficients: Floats) -> int | None:
    """Return the coefficient that goes furthest against its direction, if any does."""
    candidate = banding.candidate
    signs = np.full(banding.terms, 0.0 if candidate.has_points else 1.0)
    for term, special in enumerate(banding.special, len(banding.cuts)):
        these = np.flatnonzero(banding.band_of_bin == banding.band_of_bin[special]).tolist()
        z = candidate.contrast(these, [*range(candidate.ordered)])
        signs[term] = 0 if candidate.given else np.sign(z)
    signed = coefficients * signs
    return int(signed.argmin()) if signed.min(initial=0) < 0 else None
