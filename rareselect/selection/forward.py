"""The forward step: the thresholds on |t|, and the search for the best candidate that passes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rareselect.config.selection import SelectionConfig
from rareselect.selection.design import Factors, as_term
from rareselect.selection.entry import EntryTest, Projection
from rareselect.selection.result import LeftOut
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.thresholds import bonferroni, step_up, threshold

_TIE = 1e-9  # drops this close are equal, and the simpler term wins
_ROUNDING = 1e-5  # of a drop that is computed by subtraction
_LOG_LEVEL = 0.05  # the chance that a log of noise gives a main effect or a product
_FIRST_BATCH = 16
_LARGEST_BATCH = 4096
_RUNNERS_UP = 256  # of the main effects, and of the products


@dataclass(frozen=True)
class Shortlist:
    """Candidates worth an exact test, with bounds on their score and norm outside the model."""

    terms: NDArray[Any]
    squared_score: Floats  # at most this
    norm: Floats  # at least this
    collinear: Callable[[Ints], None] = lambda _: None  # is told which lie in the model
    projection: Projection | None = None  # of every term, where the bounds come from it

    @classmethod
    def exact(cls, test: EntryTest, terms: Ints) -> Self:
        """Compute the bounds of a few thousand candidates, and leave out the collinear ones."""
        starts = range(0, len(terms), _LARGEST_BATCH)
        sums = [test.project(terms[start : start + _LARGEST_BATCH]) for start in starts]
        if not sums:
            return cls(terms, np.empty(0), np.empty(0))
        projection = Projection(*map(np.concatenate, zip(*sums, strict=True)))
        free = np.flatnonzero(~np.isnan(projection.outside))
        projection = projection.take(free)
        squared_score = projection.score**2 * (1 + _ROUNDING)
        return cls(terms[free], squared_score, projection.outside, projection=projection)

    def project(self, test: EntryTest, places: Ints) -> Projection:
        """Return the projection of some of the terms, with a pass only if it is not known."""
        if self.projection is None:
            return test.project(self.terms[places])
        return self.projection.take(places)


@dataclass(frozen=True)
class Thresholds:
    """The thresholds on |t| of main effects and of products.

    `raised` may have the least that each of the two needs, by the columns that it reads.
    """

    main: float
    product: float
    raised: Floats | None = None

    def of(self, terms: NDArray[Any]) -> Floats:
        is_product = terms[:, :-1].any(axis=1)
        usual = np.where(is_product, self.product, self.main)
        if self.raised is None:
            return usual
        return np.maximum(
            usual, self.raised[np.reshape(is_product, (-1, 1)) * 1, terms].max(axis=1)
        )


@dataclass(frozen=True)
class PassedTerm:
    """A candidate that passed the entry test. `merit` ranks it, as `best_candidate` explains."""

    term: Factors
    t: float
    threshold: float
    merit: float
    loadings: Floats
    norm: float


def best_candidate(
    test: EntryTest,
    shortlists: list[Shortlist],
    thresholds: Thresholds,
    excluded: Collection[Factors],
) -> PassedTerm | None:
    """Return the passing candidate with the most merit that is not `excluded`, or None.

    Merit is the drop in the loss, less the squared threshold where thresholds differ. The best by
    merit often fails the test, so candidates are tested in growing batches, in order of a bound on
    their merit, until no later one could win.
    """
    passed: list[PassedTerm] = []

    def to_beat() -> float:
        return max((each.merit - _TIE * abs(each.merit) for each in passed), default=-np.inf)

    for shortlist in shortlists:
        for each in passing(test, shortlist, thresholds, to_beat):
            if each.term not in excluded:
                passed.append(each)
    least = to_beat()
    tied = [each for each in passed if each.merit >= least]
    return min(tied, key=lambda each: (len(each.term), each.term), default=None)


def passing(
    test: EntryTest,
    shortlist: Shortlist,
    thresholds: Thresholds,
    to_beat: Callable[[], float] = lambda: -np.inf,
) -> Iterator[PassedTerm]:
    """Yield the candidates that pass, skipping those whose merit cannot reach `to_beat()`."""
    least_t = thresholds.of(shortlist.terms)
    penalty = least_t**2 - min(thresholds.main, thresholds.product) ** 2
    bound, least_drop = shortlist.squared_score / shortlist.norm, least_t**2 * test.guard.least
    for batch in _batches(np.flatnonzero(bound >= least_drop), penalty - bound):
        batch = batch[bound[batch] - penalty[batch] >= to_beat()]
        if not len(batch):
            return
        if len(batch) > _FIRST_BATCH and test.guard.rate and least_t[batch].any():
            variance = test.excess_variance(shortlist.terms[batch])
            variance += test.guard.least * shortlist.norm[batch]
            batch = batch[shortlist.squared_score[batch] >= least_t[batch] ** 2 * variance]
        if not len(batch):
            continue
        projection = shortlist.project(test, batch)
        drop = projection.score**2 / projection.outside * (1 + _ROUNDING)
        shortlist.collinear(batch[np.isnan(drop)])
        hopeful = (drop >= least_drop[batch]) & (drop - penalty[batch] >= to_beat())
        if not hopeful.any():
            continue
        batch, loadings = batch[hopeful], projection.loadings[hopeful]
        exact = test.residualise(shortlist.terms[batch], loadings)
        t, merit, norm = exact.t, exact.drop - penalty[batch], np.sqrt(exact.norm)
        for k, at in enumerate(batch):
            if abs(t[k]) > least_t[at]:
                term = as_term(shortlist.terms[at])
                yield PassedTerm(term, t[k], least_t[at], merit[k], loadings[k], norm[k])


def nearest_miss(
    test: EntryTest,
    shortlists: list[Shortlist],
    thresholds: Thresholds,
    excluded: Collection[Factors],
) -> LeftOut | None:
    """Return the candidate whose |t| is nearest its threshold, among those with the largest drops.

    Return None if every candidate is collinear with the model, or is `excluded`.
    """
    found: list[LeftOut] = []
    for shortlist in shortlists:
        bound = shortlist.squared_score / shortlist.norm
        is_product = shortlist.terms[:, :-1].any(axis=1)
        for waiting in (np.flatnonzero(~is_product), np.flatnonzero(is_product)):
            tested = 0
            for batch in _batches(waiting, -bound, first=_RUNNERS_UP):
                terms = shortlist.terms[batch]
                projection = shortlist.project(test, batch)
                free = ~np.isnan(projection.outside)
                if free.any():
                    terms = terms[free]
                    t = test.residualise(terms, projection.loadings[free]).t.tolist()
                    found += map(LeftOut, map(as_term, terms), t, thresholds.of(terms).tolist())
                if (tested := tested + int(free.sum())) >= _RUNNERS_UP // 2:
                    break

    def shortfall(each: LeftOut) -> tuple[float, int, Factors]:
        return round(each.threshold - abs(each.t), 9), len(each.term), each.term

    return min((each for each in found if each.term not in excluded), key=shortfall, default=None)


def _batches(waiting: Ints, rank: Floats, first: int = _FIRST_BATCH) -> Iterator[Ints]:
    """Yield `waiting` in growing batches, lowest rank first.

    Most searches end within the first few batches, so the rest is sorted only if it is reached.
    """
    size = first
    while size < min(len(waiting), _LARGEST_BATCH):
        batch, waiting = np.split(waiting[np.argpartition(rank[waiting], size)], [size])
        yield batch
        size *= 8
    waiting = waiting[np.argsort(rank[waiting])]
    for start in range(0, len(waiting), _LARGEST_BATCH):
        yield waiting[start : start + _LARGEST_BATCH]


@dataclass
class ThresholdRule:
    """Computes the configured thresholds. The linear model has the paper's single one. In the
    logistic model, the few main effects are a search of their own, and need less evidence.
    """

    config: SelectionConfig
    rows: int
    features: int
    candidates: int  # all that have been searched so far
    forced: int = 0  # these terms are no discoveries, so they lower no threshold
    logs: Sequence[Sequence[int]] = ()  # the columns that each log gives

    def for_entry(self, terms: Sequence[Factors]) -> Thresholds:
        """Return the thresholds for one more term, in a model that has these and an intercept.

        The adaptive threshold falls with each term, and one of a log's many features would then
        pass by chance. So a log's first term must pass Bonferroni's test of the log as a whole.
        """
        usual, held = self.thresholds(len(terms) + 1), {column for t in terms for column in t}
        unproven = [columns for columns in self.logs if columns and held.isdisjoint(columns)]
        if not unproven or self.config.threshold != "adaptive":
            return usual
        raised = np.zeros((2, self.features + 1))
        for columns in unproven:
            others = 1 - len(columns) / self.features
            products = (self.candidates - self.features) * (1 - others**2)
            least = [[bonferroni(_LOG_LEVEL / 2, count)] for count in (len(columns), products)]
            raised[:, columns] = np.maximum(raised[:, columns], least)
        return replace(usual, raised=raised)

    def thresholds(self, size: int) -> Thresholds:
        """Return the thresholds that the `size`-th term must clear."""
        return Thresholds(self._threshold(size, main=True), self._threshold(size, main=False))

    def stepped_up(self, size: int, found: Sequence[PassedTerm]) -> Thresholds:
        """Apply Simes' rule, by which several weak candidates can together lower a threshold."""

        def lowered(main: bool) -> float:
            peers = [w for w in found if not self._two_searches or (len(w.term) == 1) == main]
            ranks = range(size + 1, self.config.max_terms + 1)
            needed = [self._threshold(rank, main=main) for rank in ranks]
            return step_up([w.t for w in peers], needed)

        return Thresholds(lowered(True), lowered(False))

    @property
    def _two_searches(self) -> bool:
        return self.config.model == "logistic" and self.candidates > self.features

    def _threshold(self, size: int, *, main: bool) -> float:
        return threshold(
            self.config.threshold,
            candidates=self.features if main and self._two_searches else self.candidates,
            rows=self.rows,
            size=size - self.forced,
            level=self.config.fdr_level / (1 + self._two_searches),
        )
