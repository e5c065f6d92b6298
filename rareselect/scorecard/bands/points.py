"""Choose whole points for a draft's bands, by an integer program with their order as constraints.

The points times a unit stand for log-odds. The objective is the logistic loss's quadratic model
around the real-valued fit, plus SLIM's price for each point. A small further square keeps each
characteristic centred, so that 0 points stand for an average row. With the Hessian factored, the
model is half a sum of squares. Each square lies above its tangents, which gives a linear program
whose size does not depend on the rows.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy import linalg, sparse

from rareselect.scorecard.bands.banding import Banding
from rareselect.scorecard.bands.search import CardDraft
from rareselect.scorecard.problem import Deadline, PointSet
from rareselect.scorecard.result import Status
from rareselect.stats.arrays import Floats, Ints

# The units that are tried, as multiples of the one that gives the largest band the most points.
_UNITS = np.geomspace(0.8, 1.6, 15)
_CENTRING = 0.02  # the weight of a characteristic's mean, as a share of the total curvature
_TOUCH = np.array([0.25, 0.6, 1.2, 2.2])  # where tangents touch, in standard errors from the start
_FEWEST_NODES, _WORK = 25, 500  # the node limit is the work divided by the number of free bands


class PointsProblem:
    """The choice of whole points for every band of a draft, one characteristic after another.

    `given` has each band's points, or NaN where they are to be fitted. `price` is that of a point.
    """

    def __init__(self, draft: CardDraft, given: Floats, allowed: PointSet, price: float) -> None:
        self.allowed, self.price, bandings = allowed, price, draft.bandings
        ends = accumulate((each.terms + 1 for each in bandings), initial=0)
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self.given, self.free = given, np.isnan(given)
        pairs = zip(draft.coefficients, bandings, strict=True)
        self.ideal = np.concatenate([values @ each.by_band for values, each in pairs])
        to_terms = linalg.block_diag(*map(_coefficients_of_points, bandings))
        self.hessian = to_terms.T @ draft.fit.profile_hessian() @ to_terms
        for span, each in zip(self.spans, bandings, strict=True):
            if self.free[span].all():
                weight = _CENTRING * draft.fit.hessian[0, 0]
                self.hessian[span, span] += weight * np.outer(each.mass, each.mass)
        self.hessian += 1e-9 * np.eye(len(given))
        is_cut = np.array(
            [k < len(each.cuts) for each in bandings for k in range(each.terms)], bool
        )
        steps = to_terms[is_cut]
        self.order = steps[(steps != 0) @ self.free]  # `order @ points` may not be negative
        self.unit, self.start = self._rounded()

    def split(self, points: Ints) -> list[Ints]:
        return [points[span] for span in self.spans]

    def value(self, points: Ints, unit: float) -> float:
        """Return the objective: what rounding adds to the loss, and the points' price."""
        error = unit * points - self.ideal
        return float(error @ self.hessian @ error / 2 + self.price * np.abs(points).sum())

    def solve(self, deadline: Deadline) -> tuple[Ints, Status, float]:
        """Let SCIP move each band by up to one step from the rounded points.

        Return the best points, how the search ended, and by how much others might be better.
        """
        from rareselect.scorecard.scip import Program  # the solver loads only if it is needed

        free, unit, start = self.free, self.unit, self.start[self.free]
        factor = np.linalg.cholesky(self.hessian[free][:, free])
        slope = (self.hessian @ (unit * self.start - self.ideal))[free]
        at_start = linalg.solve_triangular(factor, slope, lower=True)
        down, up = (self.allowed.step(start, way) - start for way in (-1, 1))
        program, zeros = Program(), np.zeros(len(start))
        lowered, raised = (program.variable(zeros, boolean=True) for _ in range(2))
        change = sparse.diags_array(down * 1.0) @ lowered + sparse.diags_array(up * 1.0) @ raised
        error, square = program.variable(at_start), program.variable(at_start**2 / 2)
        offsets = np.r_[-_TOUCH, 0, _TOUCH]
        owner = np.repeat(np.arange(len(start)), len(offsets))
        touch = at_start[owner] + np.tile(offsets, len(start))
        program.constraints += [
            lowered + raised <= 1,
            error == at_start + unit * factor.T @ change,
            square >= 0,
            square[owner] >= sparse.diags_array(touch) @ error[owner] - touch**2 / 2,
        ]
        if len(self.order):
            program.constraints.append(self.order[:, free] @ change >= -self.order @ self.start)
        growth = [np.abs(start + way) - np.abs(start) for way in (down, up)]
        priced = self.price * (growth[0] @ lowered + growth[1] @ raised)
        nodes = max(_FEWEST_NODES, _WORK // len(start))
        status, bound = program.solve(np.ones(len(start)) @ square + priced, nodes, deadline)
        found = self.start.copy()
        found[free] += np.rint(change.value).astype(np.int64)
        best = min(self.start, self._improved(found, unit), key=lambda p: self.value(p, unit))
        floor = self.value(self.start, unit) - at_start @ at_start / 2 + bound
        return best, status, max(0.0, self.value(best, unit) - float(floor))

    def _rounded(self) -> tuple[float, Ints]:
        """Return the unit at which rounding loses least, and the points after a local search."""
        starts = [(unit, self._nearest(unit)) for unit in self._units()]
        starts.sort(key=lambda each: self.value(each[1], each[0]))
        improved = [(unit, self._improved(points, unit)) for unit, points in starts[:3]]
        return min(improved, key=lambda each: self.value(each[1], each[0]))

    def _units(self) -> Sequence[float]:
        """Return the log-odds that a point might stand for. Given points settle it, if they can."""
        free, fixed, hessian = self.free, ~self.free, self.hessian
        cross = hessian[fixed][:, free]
        profile = hessian[fixed][:, fixed] - cross @ np.linalg.solve(
            hessian[free][:, free], cross.T
        )
        weighted = profile @ self.given[fixed]
        slope, curvature = weighted @ self.ideal[fixed], weighted @ self.given[fixed]
        if slope > 1e-3 and curvature > 0:
            return [float(slope / curvature)]
        largest = max(float(np.abs(self.ideal).max()), 1e-6)
        return [float(each) for each in _UNITS * largest / self.allowed.largest]

    def _nearest(self, unit: float) -> Ints:
        """Round the real-valued points, which keeps their order."""
        real = self.ideal / unit
        for span in self.spans:
            if not (free := self.free[span]).all():  # fitted bands go on the given ones' level
                real[span] += np.mean((self.given[span] - real[span])[~free])
        return np.where(self.free, self.allowed.nearest(real), self.given).astype(np.int64)

    def _improved(self, points: Ints, unit: float) -> Ints:
        """Move one band a step at a time, keeping the order, while that lowers the objective."""
        points, curvature = points.copy(), unit**2 * np.diag(self.hessian)
        while True:
            slope = unit * self.hessian @ (unit * points - self.ideal)
            moves = np.array([self.allowed.step(points, way) - points for way in (-1, 1)])
            costs = moves * slope + moves**2 * curvature / 2
            costs += self.price * (np.abs(points + moves) - np.abs(points))
            slack = (self.order @ points)[:, None] + self.order * moves[:, None]
            costs[~(self.free & (slack >= 0).all(axis=1))] = 0
            way, band = np.unravel_index(costs.argmin(), costs.shape)
            if costs[way, band] > -1e-9:
                return points
            points[band] += moves[way, band]


def _coefficients_of_points(banding: Banding) -> Floats:
    """Return the matrix that turns a characteristic's points into the coefficients of its fit."""
    cuts, bands = len(banding.cuts), np.eye(banding.terms + 1)
    steps = np.diff(bands[: cuts + 1], axis=0) * np.array(banding.directions)[:, None]
    ordered = np.where(np.arange(len(bands)) <= cuts, banding.mass, 0)
    return np.vstack([steps, bands[cuts + 1 :] - ordered / (ordered.sum() + 1e-300)])
