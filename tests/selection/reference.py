"""Naive statistics to compare with. Nothing here uses the package."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import polars as pl
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Sampled:
    """The rows of sample.parquet, with their raw columns."""

    rows: pl.DataFrame

    @property
    def y(self):
        return self.rows["label"].to_numpy().astype(float)

    @property
    def w(self):
        return self.rows["weight"].to_numpy()

    @property
    def offset(self):
        """Under uniform sampling."""
        return np.full(self.rows.height, np.log(self.w.max()))

    @property
    def entity(self):
        return np.unique(self.rows["id"].to_numpy(), return_inverse=True)[1]

    @property
    def events_repeat(self):
        return np.bincount(self.entity, self.y).max() > 1

    def by_entity(self, scores, binomial):
        """The clustered sandwich, with the events that did not happen counted in runs too."""
        events = np.bincount(self.entity, self.y)
        unseen = np.average(events, weights=events) * max(binomial - scores @ scores, 0)
        return np.sum(np.bincount(self.entity, scores) ** 2) + unseen

    def matrix(self, terms):
        return product_matrix(self.rows, terms)


@dataclass(frozen=True)
class Entry:
    factors: tuple[str, ...]
    t: float
    threshold: float
    place: int  # among all candidates by drop, from 0
    variance: str  # the form that was largest


def product_matrix(frame, terms):
    """One column for each term; the term () is the intercept."""
    matrix = np.ones((frame.height, len(terms)))
    for k, term in enumerate(terms):
        for name in term:
            matrix[:, k] *= frame[name].to_numpy()
    return matrix


def candidates(names, interactions=2):
    """Simpler terms come first."""
    degrees = range(1, interactions + 1)
    return [term for d in degrees for term in combinations_with_replacement(names, d)]


def least_squares(x, y, w):
    root = np.sqrt(w)
    return np.linalg.lstsq(x * root[:, None], (y.T * root).T, rcond=None)[0]


def calibrated(fit, y, w):
    """The isotonic rate of each row, with fits that differ only by rounding merged."""
    order = np.argsort(fit)
    rank = np.empty(len(fit))
    rank[order] = np.cumsum(np.diff(fit[order], prepend=-np.inf) > 1e-11)
    return IsotonicRegression().fit_transform(rank, y, sample_weight=w)


def variances(sample, fit, z):
    """Each form of the variance of z'We, for a column z that is orthogonal to the model."""
    y, w = sample.y, sample.w
    rate = np.maximum(fit.rate, np.average(y, weights=w) / 5)
    u = w * (rate * (1 - fit.values) ** 2 + (1 - rate) * fit.values**2 * w[y == 0][0])
    scores = w * (y - fit.values) * z
    forms = {"sandwich": scores @ scores, "binomial": u @ z**2}
    if sample.events_repeat:
        forms["clustered"] = sample.by_entity(scores, forms["binomial"])
    return forms


@dataclass(frozen=True)
class _Fit:
    values: np.ndarray
    rate: np.ndarray


@threadpool_limits.wrap(limits=1)  # threads only slow down fits this small
def stepwise(sample, terms, threshold, max_terms, start=()):
    """Build every candidate, refit with each, and add the best of those that pass.

    `threshold` gives the |t| that the q-th term needs. The model begins with `start`.
    """
    y, w = sample.y, sample.w
    columns = sample.matrix(terms)
    varies = np.ptp(columns, axis=0) > 0
    columns -= np.average(columns, axis=0, weights=w)
    columns[:, varies] /= np.sqrt(w @ columns[:, varies] ** 2)
    x, path = np.full((len(y), 1), w.sum() ** -0.5), []
    x = np.column_stack([x, columns[:, [terms.index(term) for term in start]]])
    while len(start) + len(path) < max_terms:
        values = x @ least_squares(x, y, w)
        fit, least_t = _Fit(values, calibrated(values, y, w)), threshold(x.shape[1])
        outside = columns - x @ least_squares(x, columns, w)
        drops = {}
        for k in np.flatnonzero(varies & (w @ outside**2 > 1e-10)):
            larger = np.column_stack([x, columns[:, k]])
            after = y - larger @ least_squares(larger, y, w)
            drops[k] = w @ (y - values) ** 2 - w @ after**2
        passed = {}
        for place, k in enumerate(sorted(drops, key=drops.get, reverse=True)):
            forms = variances(sample, fit, outside[:, k])
            largest = max(forms, key=forms.get)
            t = outside[:, k] @ (w * (y - values)) / np.sqrt(forms[largest])
            if abs(t) > least_t:
                passed[k] = Entry(terms[k], t, least_t, place, largest)
        if not passed:
            break
        best = max(drops[k] for k in passed)
        winner = min(k for k in passed if drops[k] >= best * (1 - 1e-9))
        path.append(passed[winner])
        x = np.column_stack([x, columns[:, winner]])
    return path


def adaptive(count):
    return lambda size: np.sqrt(2 * max(np.log(count / size), 1))


def conditioned(x):
    """Return standardised columns, on which a plain fit is accurate, and the matrix that turns
    their coefficients into those of the columns as they are."""
    centre, spread = np.append(0, x[:, 1:].mean(axis=0)), np.append(1, x[:, 1:].std(axis=0))
    back = np.diag(1 / spread)
    back[0] -= centre / spread
    return (x - centre) / spread, back


@threadpool_limits.wrap(limits=1)
def glm(sample, x, **options):
    model = GLM(sample.y, x, Binomial(), offset=sample.offset)
    # For the logit the observed information is the expected one, which survives a fit of 0 or 1.
    model.hessian = partial(model.hessian, observed=False)
    return model.fit(tol=1e-12, **options)


def score_tests(sample, model, terms):
    """Each term's guarded t and classical score statistic, against the logistic fit of `model`.

    Both are 0 for a term that the model spans.
    """
    x, _ = conditioned(sample.matrix([(), *model]))
    risk = glm(sample, x).fittedvalues
    residual, variance = sample.y - risk, risk * (1 - risk)
    z = sample.matrix(terms)
    z -= z.mean(axis=0)
    whole = variance @ z**2
    z -= x @ least_squares(x, z, variance)
    forms = [variance @ z**2, residual**2 @ z**2]
    if sample.events_repeat:
        forms.append([sample.by_entity(residual * each, variance @ each**2) for each in z.T])
    score = np.where(forms[0] > 1e-10 * whole, residual @ z, 0)
    forms = np.maximum(forms, 1e-300)
    return score / np.sqrt(forms.max(axis=0)), score**2 / forms[0]


@threadpool_limits.wrap(limits=1)
def logistic_stepwise(sample, terms, least_t, max_terms):
    """Test every candidate at every step. Return the (term, t) of each that enters."""
    path = []
    while len(path) < max_terms:
        t, statistic = score_tests(sample, [term for term, _ in path], terms)
        statistic[np.abs(t) <= least_t] = 0
        if not statistic.any():
            break
        winner = np.argmax(statistic >= statistic.max() * (1 - 1e-9))
        path.append((terms[winner], t[winner]))
    return path


@threadpool_limits.wrap(limits=1)
def firth(sample, terms):
    """Maximise the likelihood times Jeffreys' prior, with numerical derivatives."""
    x, back = conditioned(sample.matrix(terms))
    y, offset = sample.y, sample.offset

    def objective(beta):
        odds = x @ beta + offset
        information = (x.T * expit(odds) * expit(-odds)) @ x
        return np.sum(np.logaddexp(0, odds) - y * odds) - np.linalg.slogdet(information)[1] / 2

    start = np.append(-3 - offset[0], np.zeros(len(terms) - 1))
    return back @ minimize(objective, start, jac="3-point", options={"gtol": 1e-7}).x
