"""Integer local search for a card under the 0-1 loss."""

from functools import cache, partial

import numpy as np

from rareselect.scorecard.loss import TIE, ZeroOneLoss
from rareselect.scorecard.problem import (
    Deadline,
    PointSet,
    Problem,
    Solution,
    best_of,
    logistic_paths,
)
from rareselect.stats.arrays import Floats, Ints

_SCALES = 12
_PATIENCE = 60
# Work is counted in array cells touched. A call into NumPy costs about as much as this many.
_CALL = 60_000
_LEAST_WORK = 180_000_000
_MOST_WORK = 5_000_000_000
# A move tries this many of the real-valued terms that the card lacks.
_NEWCOMERS = 3


def search(problem: Problem[ZeroOneLoss], seed: int, deadline: Deadline) -> dict[int, Solution]:
    """Minimise the 0-1 objective, and return the best card found at each size, including 0.

    The starts are logistic fits of every size, rounded at many scales. From each, the search adds,
    drops, swaps and re-prices one term at a time, always at the best intercept. It then perturbs
    the best cards and descends again, until its allowance of work is spent or nothing improves.

    Sizes start at the number of given terms. The result is empty if no card met the constraints.
    """
    state = _LocalSearch(problem, np.random.default_rng(seed), deadline)
    if len(problem.columns):
        state.run()
    return dict(sorted(state.frontier.items()))


def _allowance(problem: Problem[ZeroOneLoss]) -> float:
    """Return how much work the search may do. Real-valued terms cost more, so they get more."""
    terms, rows = problem.columns.shape
    size = min(terms, problem.max_terms)
    cells = (rows + 1000) * (terms + 40 * int((~problem.is_flag).sum()))
    return min(_MOST_WORK, max(_LEAST_WORK, 10 * cells * size**2))


def _trial_points(allowed: PointSet, held: int) -> Ints:
    """Return the points to try for a term: some across the allowed set, and those near `held`."""
    nearby = allowed.step(np.full(5, held), np.arange(-2, 3))
    return np.setdiff1d(np.r_[allowed.trial_values(), nearby], [0])


def _objective(solution: Solution) -> float:
    return solution.objective


class _LocalSearch:
    """Holds the best card of each size in `frontier`, and counts down the work that is left."""

    def __init__(
        self, problem: Problem[ZeroOneLoss], rng: np.random.Generator, deadline: Deadline
    ) -> None:
        self._problem = problem
        self._rng = rng
        self._deadline = deadline
        self._work = _allowance(problem)
        self._terms, self._rows = problem.columns.shape
        self._flags = np.ascontiguousarray(problem.columns[problem.is_flag].T)
        self._trial_points = cache(partial(_trial_points, problem.allowed))
        self._evaluated: dict[bytes, Solution] = {}
        self._descended: set[bytes] = set()
        self._smallest = min(map(problem.complete, problem.first_cards()), key=_objective)
        self.frontier: dict[int, Solution] = {}
        if np.isfinite(self._smallest.objective):
            self.frontier[self._smallest.size] = self._smallest

    def run(self) -> None:
        starts = [self._rounded(direction) for direction in logistic_paths(self._problem)]
        reserve = self._work / 3
        if self._problem.given or self._problem.intercept is not None:
            starts.append(self._smallest)
        for start in sorted(starts, key=_objective):
            if self._work > reserve:
                self._descend(start)
        if not self.frontier:
            return
        current = best = best_of(self.frontier)
        stale = 0
        while stale < _PATIENCE and not self._spent():
            found = self._descend(self._perturbed(current))
            if found.objective <= current.objective + self._problem.c0 / 2:
                current = found
            stale = 0 if best_of(self.frontier).beats(best) else stale + 1
            best = best_of(self.frontier)
            if stale % 10 == 0:
                current = best
        self._work = reserve / 2
        self._descended.clear()
        self._descend(self._rounded(best.points.astype(np.float64)))
        self._descend(best_of(self.frontier))
        self._work = reserve / 2
        self._fill_sizes()

    def _fill_sizes(self) -> None:
        """Try to improve each size by dropping a larger card's term or adding to a smaller card."""
        sizes = range(1, min(self._terms, self._problem.max_terms) + 1)
        for size in reversed(sizes[1:]):
            if size in self.frontier and not self._deadline.out_of_time():
                points = self.frontier[size].points
                for term in np.flatnonzero(points * ~self._problem.required).tolist():
                    self._try(np.where(np.arange(self._terms) == term, 0, points))
        for size in sizes:
            if size - 1 in self.frontier and not self._deadline.out_of_time():
                self._move(self.frontier[size - 1], None)
            if size in self.frontier:
                for term in np.flatnonzero(self.frontier[size].points).tolist():
                    if not self._spent() and self.frontier[size].points[term]:
                        self._move(self.frontier[size], term)

    def _spent(self) -> bool:
        return self._work <= 0 or self._deadline.out_of_time()

    def _try(self, points: Ints) -> Solution:
        """Evaluate points exactly, and keep them if they are the best of their size."""
        self._work -= 2 * _CALL + self._rows * (20 + self._terms)
        if (key := points.tobytes()) not in self._evaluated:
            self._evaluated[key] = self._problem.complete(self._problem.with_given(points))
        solution = self._evaluated[key]
        holder = self.frontier.get(solution.size)
        if np.isfinite(solution.objective) and (holder is None or solution.beats(holder)):
            self.frontier[solution.size] = solution
        return solution

    def _rounded(self, direction: Floats) -> Solution:
        """Return the best rounding of real coefficients over a range of scales."""
        sizes = np.abs(direction[direction != 0])
        if not len(sizes):
            return self._smallest
        allowed = self._problem.allowed
        scales = np.geomspace(1, 1.5 * allowed.largest, _SCALES) / sizes.max()
        scales = np.r_[scales, np.array([0.51, 1]) / sizes.min(), 1 / np.median(sizes)]
        if (suited := self._problem.given_scale(direction)) is not None:
            scales = np.r_[scales, suited * np.array([0.8, 1, 1.25])]
        options = allowed.nearest(scales[:, None] * direction)
        options[options * self._problem.signs < 0] = 0
        solutions = [self._try(points) for points in np.unique(options, axis=0)]
        return min(solutions, key=_objective)

    def _descend(self, solution: Solution) -> Solution:
        """Apply improving moves until there is none."""
        while not self._spent() and (key := solution.points.tobytes()) not in self._descended:
            self._descended.add(key)
            for term in [*self._rng.permutation(np.flatnonzero(solution.points)), None]:
                if not self._spent() and (moved := self._move(solution, term)).beats(solution):
                    solution = moved
        return solution

    def _move(self, solution: Solution, term: int | None) -> Solution:
        """Take `term` off the card, then put on the best term at its best points, or none.

        A given term can only come back, at other points.
        """
        problem = self._problem
        if term is not None and problem.fixed[term]:
            return solution
        stays = term is not None and bool(problem.required[term])
        rest = solution.points.copy()
        best, held = solution, 0
        if term is not None:
            held, rest[term] = int(rest[term]), 0
            if not stays and (dropped := self._try(rest.copy())).beats(best):
                best = dropped
        if np.count_nonzero(rest) >= problem.max_terms:
            return best
        points = self._trial_points(held)
        objective = self._scan(solution, term, problem.total(rest), points)
        objective += problem.c1 * np.abs(points)[:, None] + problem.c0 + problem.penalty(rest)
        objective[(points[:, None] * problem.signs < 0) | (rest != 0)] = np.inf
        if stays:
            objective[:, np.arange(self._terms) != term] = np.inf
        row, column = np.unravel_index(objective.argmin(), objective.shape)
        if objective[row, column] < solution.objective - TIE or (
            term is None and np.isfinite(objective[row, column])
        ):
            rest[column] = points[row]
            if (added := self._try(rest)).beats(best):
                best = added
        return best

    def _scan(self, solution: Solution, term: int | None, score: Floats, points: Ints) -> Floats:
        """Return the loss of adding each term to `score` at each of `points`, or infinity."""
        problem = self._problem
        if problem.intercept is not None:
            self._work -= len(points) * (_CALL + problem.columns.size)
            return problem.loss.scan_at(score + problem.intercept, problem.columns, points)
        objective = np.full((len(points), self._terms), np.inf)
        if problem.is_flag.any():
            objective[:, problem.is_flag] = problem.loss.scan_flags(score, self._flags, points)
            self._work -= 6 * _CALL + self._flags.size + 20 * self._rows
            levels = min(self._rows, int(np.ptp(score)))
            self._work -= 6 * levels * len(points) * self._flags.shape[1]
        if not problem.is_flag.all():
            absent = np.flatnonzero(~problem.is_flag & (solution.points == 0))
            tried = list(self._rng.permutation(absent)[: _NEWCOMERS * (1 + 2 * (term is None))])
            if term is not None and not problem.is_flag[term]:
                tried.append(term)
            total = score + problem.loss.best_intercept(score)
            for other in tried:
                values = problem.columns[other]
                objective[:, other] = problem.loss.scan_values(total, values, points)
                self._work -= 2 * _CALL + 7 * self._rows * len(points)
        return objective

    def _perturbed(self, solution: Solution) -> Solution:
        """Rescale a card's points with noise, and exchange a term or two at random."""
        problem, rng = self._problem, self._rng
        direction: Floats = solution.points.astype(np.float64) * rng.lognormal(0, 0.15, self._terms)
        used = np.flatnonzero(direction)
        optional = used[~problem.required[used]]
        typical = np.median(np.abs(direction[used])) if len(used) else 1.0
        direction[rng.permutation(optional)[: rng.integers(3)]] = 0
        if unpriced := [term for term, points in enumerate(problem.given) if not points]:
            moved = rng.choice(unpriced)
            direction[moved] = problem.trends[moved] * typical * rng.uniform(0.1, 2)
        room = min(2, problem.max_terms - int(np.count_nonzero(direction)))
        for term in rng.permutation(np.flatnonzero(solution.points == 0))[: rng.integers(room + 1)]:
            direction[term] = problem.trends[term] * typical / 2
        if (suited := problem.given_scale(direction)) is not None:
            direction *= suited * rng.lognormal(0, 0.4)
        elif direction.any():
            direction *= problem.allowed.largest * rng.uniform(0.4, 1) / np.abs(direction).max()
        return self._try(problem.allowed.nearest(direction))
