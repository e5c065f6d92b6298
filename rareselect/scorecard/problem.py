"""The choice of whole points for a pool of terms, and the real-valued fits that start it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from rareselect.config.scorecard import ScorecardConfig
from rareselect.scorecard.logistic import LogisticFit, spread, standardised
from rareselect.scorecard.loss import TIE, Likelihood, Loss, ZeroOneLoss
from rareselect.stats.arrays import Flags, Floats, Ints

_ONE_DIGIT = (*range(1, 10), *range(10, 101, 10))
_TRIAL_SIZES = 10
LossT = TypeVar("LossT", bound=Loss, covariant=True)


@dataclass(frozen=True)
class PointSet:
    """The whole numbers that a rule may be worth: zero, and plus or minus each allowed size."""

    largest: int
    listed: Ints | None  # every allowed value, ascending; None if all up to `largest` are

    @classmethod
    def parse(cls, points: int | tuple[int, ...] | Literal["one_digit"]) -> Self:
        """Read the `scorecard.points` key."""
        if isinstance(points, int):
            return cls(points, None)
        sizes = np.array(_ONE_DIGIT if points == "one_digit" else points, dtype=np.int64)
        return cls(int(sizes.max()), np.unique(np.r_[-sizes, 0, sizes]))

    def nearest(self, values: NDArray[Any]) -> Ints:
        """Round to allowed values."""
        if self.listed is None:
            return np.rint(values).clip(-self.largest, self.largest).astype(np.int64)
        return self.listed[np.searchsorted((self.listed[1:] + self.listed[:-1]) / 2, values)]

    def step(self, values: Ints, steps: Ints | int) -> Ints:
        """Move allowed values up or down the set, stopping at its ends."""
        if self.listed is None:
            return (values + steps).clip(-self.largest, self.largest)
        return self.listed.take(np.searchsorted(self.listed, values) + steps, mode="clip")

    def trial_values(self) -> Ints:
        """Return non-zero values of both signs that span the set: all of them, if it is small."""
        if self.largest <= _TRIAL_SIZES:
            sizes = self.nearest(np.arange(1, self.largest + 1))
        else:
            sizes = self.nearest(np.geomspace(1, self.largest, _TRIAL_SIZES))
        return np.setdiff1d(np.r_[-sizes, sizes], [0])


@dataclass(frozen=True)
class Solution:
    """Points for each term of the pool, and an intercept. Infeasible if `objective` is infinite."""

    points: Ints
    intercept: int
    objective: float

    @property
    def size(self) -> int:
        """The number of terms that have points."""
        return int(np.count_nonzero(self.points))

    def beats(self, other: "Solution") -> bool:
        """Return whether this is the better card: by objective, then by having fewer terms."""
        if abs(self.objective - other.objective) <= TIE:
            return self.size < other.size
        return self.objective < other.objective


@dataclass(frozen=True)
class Problem(Generic[LossT]):
    """The terms, the loss and the constraints, on rows whose duplicates are merged.

    The first `len(given)` terms must be on the card. Each has its points in `given`, or 0 there
    if they are to be fitted.
    """

    columns: Floats  # (terms, rows), what each term's points multiply
    signs: Ints  # (terms,), the sign that the points must have, or 0 for either
    weights: Likelihood  # for the logistic fits that start a search
    loss: LossT
    allowed: PointSet
    max_terms: int
    c0: float
    c1: float
    given: tuple[int, ...] = ()
    intercept: int | None = None  # if it is given
    cap: ZeroOneLoss | None = None  # bounds the false alarms at a given intercept, for any loss

    @cached_property
    def required(self) -> Flags:
        """Shape (terms,), whether a term must have points."""
        return np.arange(len(self.columns)) < len(self.given)

    @cached_property
    def fixed(self) -> Ints:
        """Shape (terms,), the points that a term must have, or 0 if they are free."""
        return np.array([*self.given, *[0] * (len(self.columns) - len(self.given))], np.int64)

    @cached_property
    def limits(self) -> tuple[Ints, Ints]:
        """The lowest and the highest points of each term."""
        lowest = np.where(self.signs > 0, 0, -self.allowed.largest)
        highest = np.where(self.signs < 0, 0, self.allowed.largest)
        low, high = (np.where(self.fixed != 0, self.fixed, each) for each in (lowest, highest))
        return low, high

    @cached_property
    def trends(self) -> Ints:
        """Shape (terms,), the sign that a term must have, or else the one that it has alone."""
        contrast = np.subtract(*(each / each.sum() for each in self.weights))
        return np.where(self.signs != 0, self.signs, np.where(self.columns @ contrast < 0, -1, 1))

    @cached_property
    def smallest_card(self) -> Ints:
        """The points of the smallest card: the given rules alone, as given or at one step."""
        step = self.allowed.step(np.zeros_like(self.fixed), self.trends * self.required)
        return np.where(self.fixed != 0, self.fixed, step)

    def with_given(self, points: Ints) -> Ints:
        """Restore the given points in cards of shape (..., terms), and keep given rules off 0."""
        if not self.given:
            return points
        return np.where((self.fixed != 0) | (points == 0), self.smallest_card, points)

    def first_cards(self) -> list[Ints]:
        """Return the smallest card, and then the cards that `toward_cap` makes from it."""
        return self.toward_cap(self.smallest_card)

    def toward_cap(self, start: Ints) -> list[Ints]:
        """Return `start`, then cards with ever fewer false alarms until one meets `cap`.

        Each step moves to one of its limits the term that clears the most false alarms.
        """
        cards = [start]
        if self.cap is None or self.intercept is None:
            return cards
        ends = np.array([self.with_given(limit) for limit in self.limits])
        while np.isinf(self.cap.value(total := self.total(points := cards[-1], self.intercept))):
            moves = ends - points
            if np.count_nonzero(points) >= self.max_terms:
                moves[:, points == 0] = 0
            alarms = [(total + move[:, None] * self.columns > 0) @ self.cap.alarm for move in moves]
            if np.min(alarms, initial=np.inf) >= (total > 0) @ self.cap.alarm - TIE:
                break
            side, term = np.unravel_index(np.argmin(alarms), moves.shape)
            cards.append(np.where(np.arange(len(points)) == term, ends[side], points))
            if len(cards) > 2 * self.max_terms:
                break
        return cards

    def given_scale(self, direction: Floats) -> float | None:
        """Return the factor that brings real coefficients nearest to the given points, or None."""
        agreement = float(self.fixed @ direction)
        return float(self.fixed @ self.fixed) / agreement if agreement > 1e-12 else None

    @cached_property
    def is_flag(self) -> Flags:
        """Shape (terms,), whether a column holds only 0 and 1."""
        return ((self.columns == 0) | (self.columns == 1)).all(axis=1)

    @cached_property
    def is_whole(self) -> Flags:
        """Shape (terms,), whether a column holds only whole numbers."""
        return (self.columns == np.rint(self.columns)).all(axis=1)

    def total(self, points: Ints, intercept: int = 0) -> Floats:
        """Return the rows' totals, added in the card's order so that they round as its do."""
        if self.is_whole.all():
            return points.astype(np.float64) @ self.columns + intercept
        total = np.full(self.columns.shape[1], float(intercept))
        for term in np.flatnonzero(points):
            total += self.columns[term] * float(points[term])
        return total

    def penalty(self, points: Ints) -> float:
        """Return the price of the terms and of their sizes."""
        return float(self.c0 * np.count_nonzero(points) + self.c1 * np.abs(points).sum())

    def evaluate(self, points: Ints, intercept: int) -> Solution:
        """Return the exact objective of a card, or infinity if it breaks a constraint."""
        if (
            np.count_nonzero(points) > self.max_terms
            or (points * self.signs < 0).any()
            or (self.allowed.nearest(points) != points).any()
            or (self.with_given(points) != points).any()
            or self.intercept not in (None, intercept)
            or (self.cap is not None and np.isinf(self.cap.value(self.total(points, intercept))))
        ):
            return Solution(points, intercept, np.inf)
        loss = self.loss.value(self.total(points, intercept))
        return Solution(points, intercept, loss + self.penalty(points))

    def complete(self, points: Ints) -> Solution:
        """Evaluate points with the given intercept, or with their best one if none was given."""
        if self.intercept is not None:
            return self.evaluate(points, self.intercept)
        return self.evaluate(points, self.loss.best_intercept(self.total(points)))


def price_of_point(config: ScorecardConfig, costs: ZeroOneLoss) -> float:
    """Return c1, the price of one point.

    The default only breaks ties: all the points of the largest card cost a hundredth as much as
    one rule or the cheapest mistake.
    """
    if config.c1 is not None:
        return config.c1
    prices = np.r_[costs.miss, costs.alarm, config.c0]
    largest = config.max_terms * PointSet.parse(config.points).largest
    return float(0.01 * prices[prices > 0].min() / largest)


def best_of(frontier: dict[int, Solution]) -> Solution:
    """Return the card with the least objective. Among equals, return the smallest."""
    best = frontier[min(frontier)]
    for solution in frontier.values():
        if solution.beats(best):
            best = solution
    return best


def merge_rows(columns: Sequence[NDArray[Any]], rows: int) -> tuple[Ints, Ints]:
    """Merge equal rows. Return a source row for each merged row, and each row's merged row."""
    key = np.zeros(rows, dtype=np.int64)
    codes_used = 1
    for column in columns:
        if column.dtype == np.bool_:
            count, codes = 2, column
        else:
            levels, codes = np.unique(column, return_inverse=True)
            count = len(levels)
        if codes_used * count >= 2**62:
            key, codes_used = np.unique(key, return_inverse=True)[1], rows
        key, codes_used = key * count + codes, codes_used * count
    _, first, merged = np.unique(key, return_index=True, return_inverse=True)
    return first, merged


class Deadline:
    """A time limit, in case the fixed amounts of work take too long. It records being reached."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self.exceeded = False

    def seconds_left(self) -> float:
        """Return the time to the deadline, or 0 after it."""
        return max(0.0, self._end - time.monotonic())

    def out_of_time(self) -> bool:
        """Return whether the caller must stop now."""
        self.exceeded = self.exceeded or not self.seconds_left()
        return self.exceeded


def logistic_paths(problem: Problem[Loss]) -> Iterator[Floats]:
    """Yield logistic coefficients of each size, by forward selection and backward elimination.

    The given terms are in every fit.
    """
    columns = np.array([standardised(column) for column in problem.columns])
    units = np.array([spread(column) for column in problem.columns])
    empty = LogisticFit.intercept_only(problem.weights)
    seen: set[frozenset[int]] = set()

    def unseen(fit: LogisticFit, terms: list[int]) -> Iterator[Floats]:
        if len(terms) <= problem.max_terms and frozenset(terms) not in seen:
            seen.add(frozenset(terms))
            direction = np.zeros(len(columns))
            direction[terms] = fit.coefficients[1:] / units[terms]
            yield direction

    given = len(problem.given)
    terms, fit = list(range(given)), empty
    if given:
        fit = empty.plus(columns[:given])
        yield from unseen(fit, terms)
    for _ in range(min(len(columns), problem.max_terms) - given):
        gains = fit.entry_gains(columns, problem.signs)
        gains[terms] = -1
        terms.append(int(gains.argmax()))
        fit = fit.plus(columns[terms[-1:]])
        yield from unseen(fit, terms)

    terms, fit = list(range(len(columns))), empty.plus(columns)
    while len(terms) > given:
        yield from unseen(fit, terms)
        # Far above any allowed size, terms leave several at a time.
        leaving = max(1, (len(terms) - problem.max_terms) // 4)
        costs = fit.exit_costs(problem.signs[terms])[given:]
        weakest = given + np.argsort(costs, kind="stable")[:leaving]
        terms = np.delete(terms, weakest).tolist()
        fit = fit.minus(weakest)
