"""Beam search for integer points under the logistic loss."""

from collections.abc import Iterator

import numpy as np

from rareselect.scorecard.loss import LogisticLoss
from rareselect.scorecard.problem import Deadline, Problem, Solution, logistic_paths
from rareselect.stats.arrays import Floats, Ints

_WIDTH = 2
_LEADERS = 3
_SCALES = 24
_EXPANSIONS_PER_SIZE = 12


def beam_search(problem: Problem[LogisticLoss], deadline: Deadline) -> dict[int, Solution]:
    """Minimise the logistic objective, and return the best card found at each size, including 0.

    The beam holds the best few sets of terms at each size. Around each of its cards, the loss's
    quadratic model ranks the ways to add, drop, swap and re-price terms, and the exact loss judges
    the leaders. The search ends when every card in the beam has been expanded.

    Sizes start at the number of given terms. The result is empty if no card met the constraints.
    """
    beam = _Beam(problem)
    if len(problem.columns):
        for direction in logistic_paths(problem):
            for points in _roundings(problem, direction)[:: _SCALES // 3]:
                beam.offer(points)
                if problem.cap is not None:
                    beam.offer(problem.toward_cap(points)[-1])
            if deadline.out_of_time():
                break
    expanded: set[bytes] = set()
    while len(expanded) < _EXPANSIONS_PER_SIZE * problem.max_terms and not deadline.exceeded:
        waiting = [card for card in beam.leaders() if card.points.tobytes() not in expanded]
        if not waiting or not len(problem.columns):
            break
        for card in waiting:
            if not deadline.out_of_time() and card.objective <= beam.to_beat(card.size):
                expanded.add(card.points.tobytes())
                beam.expand(card)
    return {card.size: card for card in reversed(beam.leaders())}


class _Beam:
    """The best points found for each set of terms."""

    def __init__(self, problem: Problem[LogisticLoss]) -> None:
        self._problem = problem
        self._seen: set[bytes] = set()
        self._stretched: set[bytes] = set()
        values = problem.columns[~problem.is_flag]
        self._from_median = values - np.median(values, axis=1, keepdims=True)
        self._best: dict[int, dict[bytes, Solution]] = {}
        for points in problem.first_cards():
            self.offer(points)

    def offer(self, points: Ints) -> None:
        """Evaluate points exactly, after dividing out a common factor where that is allowed."""
        points = self._problem.with_given(points)
        if points.any() and not self._problem.fixed.any() and self._problem.cap is None:
            lowest = points // np.gcd.reduce(points)
            points = lowest if (self._problem.allowed.nearest(lowest) == lowest).all() else points
        if points.tobytes() in self._seen:
            return
        self._seen.add(points.tobytes())
        card = self._problem.complete(points)
        if np.isfinite(card.objective):
            peers, terms = self._best.setdefault(card.size, {}), (points != 0).tobytes()
            if terms not in peers or card.beats(peers[terms]):
                peers[terms] = card

    def expand(self, card: Solution) -> None:
        """Offer the card's neighbours, except those whose optimistic loss would miss the beam."""
        problem, neighbours = self._problem, _Neighbours(self._problem, card.points)
        for points in neighbours.promising():
            if points.tobytes() not in self._seen:
                hope = problem.loss.optimistic_loss(neighbours.odds(points)) + problem.penalty(
                    points
                )
                if hope < self.to_beat(int(np.count_nonzero(points))):
                    self.offer(points)
                self._seen.add(points.tobytes())
        terms = (card.points != 0).tobytes()
        leads = not any(peer.beats(card) for peer in self._best[card.size].values())
        if leads and (problem.given or problem.cap is not None):
            # The constraints may hold a card far from where the quadratic model is good.
            for points in neighbours.stepped():
                self.offer(points)
        if leads and card.size < problem.max_terms and terms not in self._stretched:
            self._stretched.add(terms)
            for points in neighbours.stretched(self._from_median):
                self.offer(points)

    def to_beat(self, size: int) -> float:
        """Return the objective of the last card of this size in the beam."""
        objectives = sorted(peer.objective for peer in self._best.get(size, {}).values())
        return objectives[_WIDTH - 1] if len(objectives) >= _WIDTH else np.inf

    def leaders(self) -> list[Solution]:
        """Return the beam by ascending size, the best card of each size first."""
        return [
            card
            for _, peers in sorted(self._best.items())
            for card in sorted(peers.values(), key=lambda peer: peer.objective)[:_WIDTH]
        ]


def _roundings(problem: Problem[LogisticLoss], direction: Floats) -> Ints:
    """Round real coefficients at many scales, to shape (scales, terms).

    No term is rounded away: beside a dominant one it keeps the least points, and the larger
    scales hold the dominant one at the limit to leave room for the rest.
    """
    allowed = problem.allowed
    largest = np.abs(direction).max() or 1.0
    scales = np.geomspace(0.5, 2.5, _SCALES) * allowed.largest / largest
    if (suited := problem.given_scale(direction)) is not None:
        scales = np.geomspace(0.5, 2, _SCALES) * suited
    options = allowed.nearest(scales[:, None] * direction)
    least = allowed.step(np.zeros(len(direction), np.int64), np.sign(direction).astype(np.int64))
    options = np.where(options == 0, least, options)
    return problem.with_given(np.where(options * problem.signs < 0, 0, options))


class _Neighbours:
    """The cards near one card, ranked by the quadratic model.

    At their best scale, points q lower that model by (q @ gradient)^2 / (2 * q @ hessian @ q).
    """

    def __init__(self, problem: Problem[LogisticLoss], points: Ints) -> None:
        self._problem, self._points = problem, points
        self._terms = np.arange(len(points))
        self._model = problem.loss.quadratic(problem.columns, problem.total(points))
        self._hessian = self._model.hessian
        self._gradient = self._model.slope + self._model.scale * (self._hessian @ points)

    def odds(self, points: Ints) -> Floats:
        """Return the rows' log-odds under other points, at the model's scale and offset."""
        used = np.flatnonzero(points)
        variance = points @ self._hessian @ points or 1.0
        effects = points[used] * (points @ self._gradient) / variance
        offset = self._model.centre_odds - effects @ self._model.centres[used]
        return np.asarray(effects @ self._problem.columns[used] + offset)

    def promising(self) -> Iterator[Ints]:
        """Yield the most promising cards with one term fewer, as many terms, and one term more."""
        used = np.flatnonzero(self._points)
        optional = used[~self._problem.required[used]].tolist()
        others = [used[used != term] for term in optional]
        if len(used):
            yield from self._best(np.vstack([self._rounded(used), self._repriced(used)]), _LEADERS)
        if optional:
            swaps = [self._exchanged(self._points * (self._terms != t), t) for t in optional]
            yield from self._best(np.vstack(swaps), _LEADERS)
            yield from self._refitted([t for kept in others for t in self._grown(kept)], _LEADERS)
        if len(used) > 1:
            yield from self._refitted([(self._gain(kept), kept) for kept in others], _LEADERS)
        if len(used) < self._problem.max_terms:
            yield from self._refitted(self._grown(used), _LEADERS)
            yield from self._best(self._exchanged(self._points, None), _LEADERS)

    def stepped(self) -> Iterator[Ints]:
        """Yield the cards that move one term's fitted points by one step, skipping over 0."""
        problem, points = self._problem, self._points
        for term in np.flatnonzero((points != 0) & (problem.fixed == 0)):
            for way in (-1, 1):
                steps = way * (self._terms == term)
                moved = problem.allowed.step(points, steps)
                yield moved if moved[term] else problem.allowed.step(moved, steps)

    def stretched(self, from_median: Floats) -> Iterator[Ints]:
        """Yield larger cards with the real-valued terms that the model undervalues.

        `from_median` holds the columns of all real-valued terms, less their medians.
        """
        problem = self._problem
        terms = np.flatnonzero(~problem.is_flag)
        steps, losses = problem.loss.long_steps(from_median, self.odds(self._points))
        usable = np.flatnonzero((self._points[terms] == 0) & (steps * problem.signs[terms] >= 0))
        for place in usable[np.argsort(losses[usable], kind="stable")[:_LEADERS]]:
            direction = self._model.scale * self._points.astype(np.float64)
            direction[terms[place]] = steps[place]
            yield from _roundings(problem, direction)[[_SCALES // 2 - 2, 3 * _SCALES // 4]]

    def _best(self, options: Ints, count: int) -> Ints:
        options = self._problem.with_given(options)
        options = options[(options * self._problem.signs >= 0).all(axis=1)]
        options = options[(options != self._points).any(axis=1)]
        variance = np.einsum("ij,ij->i", options @ self._hessian, options)
        merit = np.maximum(options @ self._gradient, 0) ** 2 / np.maximum(variance, 1e-300)
        _, distinct = np.unique(-merit, return_index=True)
        return options[distinct[:count]]

    def _solve(self, terms: Ints, right: Floats) -> Floats:
        return np.linalg.solve(self._hessian[terms][:, terms], right[terms]).astype(np.float64)

    def _gain(self, terms: Ints) -> float:
        return float(self._gradient[terms] @ self._solve(terms, self._gradient))

    def _rounded(self, terms: Ints) -> Ints:
        direction = np.zeros(len(self._points))
        direction[terms] = self._solve(terms, self._gradient)
        return _roundings(self._problem, direction)

    def _refitted(self, sets: list[tuple[float, Ints]], count: int) -> Iterator[Ints]:
        """Yield the best rounding of each of the sets of terms that gain most."""
        for _, terms in sorted(sets, key=lambda entry: -entry[0])[:count]:
            yield from self._best(self._rounded(terms), 1)

    def _grown(self, kept: Ints) -> list[tuple[float, Ints]]:
        """Return `kept` with each of its best new terms, and the gain with real coefficients."""
        explained = self._solve(kept, self._hessian)
        slope = self._gradient - self._gradient[kept] @ explained
        variance = np.diag(self._hessian) - (self._hessian[kept] * explained).sum(axis=0)
        free = np.flatnonzero((self._points == 0) & (slope * self._problem.signs >= 0))
        gains, base = slope[free] ** 2 / variance[free], self._gain(kept)
        return [(base + gains[i], np.append(kept, free[i])) for i in np.argsort(-gains)[:_LEADERS]]

    def _repriced(self, used: Ints) -> Ints:
        """Return the cards that move one or two terms' points by a step."""
        moves = np.eye(len(self._points), dtype=np.int64)[used]
        moves = np.vstack([moves, -moves])
        first, second = np.triu_indices(len(moves))
        moves = np.vstack([moves, moves[first] + moves[second]])
        options = self._problem.allowed.step(self._points, moves)
        return options[np.count_nonzero(options, axis=1) == len(used)]

    def _exchanged(self, rest: Ints, dropped: int | None) -> Ints:
        """Return `rest` plus each absent term at its best points."""
        values = self._problem.allowed.trial_values()[:, None]
        cross = self._hessian @ rest
        variance = rest @ cross + 2 * values * cross + values**2 * np.diag(self._hessian)
        merit = np.maximum(rest @ self._gradient + values * self._gradient, 0) ** 2
        merit /= np.where(rest == 0, variance, np.inf)
        merit[values * self._problem.signs < 0] = -1
        absent = np.flatnonzero((rest == 0) & (self._terms != dropped))
        options = np.tile(rest, (len(absent), 1))
        options[np.arange(len(absent)), absent] = values[merit.argmax(axis=0)[absent], 0]
        return options
