"""Naive statistics to compare with. Nothing here uses the package."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import polars as pl
from sklearn.isotonic import IsotonicRegression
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
    def entity(self):
        return np.unique(self.rows["id"].to_numpy(), return_inverse=True)[1]

    @property
    def events_repeat(self):
        return np.bincount(self.entity, self.y).max() > 1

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
        forms["clustered"] = np.sum(np.bincount(sample.entity, scores) ** 2)
    return forms


@dataclass(frozen=True)
class _Fit:
    values: np.ndarray
    rate: np.ndarray


@threadpool_limits.wrap(limits=1)  # threads only slow down fits this small
def stepwise(sample, terms, threshold, max_terms):
    """Build every candidate, refit with each, and add the best of those that pass.

    `threshold` gives the |t| that the q-th term needs.
    """
    y, w = sample.y, sample.w
    columns = sample.matrix(terms)
    varies = np.ptp(columns, axis=0) > 0
    columns -= np.average(columns, axis=0, weights=w)
    columns[:, varies] /= np.sqrt(w @ columns[:, varies] ** 2)
    x, path = np.full((len(y), 1), w.sum() ** -0.5), []
    while len(path) < max_terms:
        values = x @ least_squares(x, y, w)
        fit, bar = _Fit(values, calibrated(values, y, w)), threshold(len(path) + 1)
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
            if abs(t) > bar:
                passed[k] = Entry(terms[k], t, bar, place, largest)
        if not passed:
            break
        best = max(drops[k] for k in passed)
        winner = min(k for k in passed if drops[k] >= best * (1 - 1e-9))
        path.append(passed[winner])
        x = np.column_stack([x, columns[:, winner]])
    return path


def adaptive(count):
    return lambda size: np.sqrt(2 * max(np.log(count / size), 1))
