"""A model fitted to the chunks, with an orthonormal basis of its columns.

Tasks keep nothing that they cannot rebuild: a fit is a few small arrays, and each task derives
its rows' residuals from them. That is what lets a lost task or worker simply run again.
"""

import uuid
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rareselect.runtime.engine import Engine
from rareselect.selection.design import AnyChunk, Chunk, Design, Rows, Term, as_batch, products
from rareselect.selection.families import Family
from rareselect.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Fit:
    """With Z the k terms less their `constants`, the predictor is `coefficients @ Z`, and the k
    rows of `basis @ Z` are orthonormal under the family's curvature. The intercept is first."""

    family: Family
    terms: tuple[Term, ...]
    constants: Floats
    coefficients: Floats
    basis: Floats
    loss: float = np.inf
    token: str = field(default_factory=lambda: uuid.uuid4().hex, init=False)

    @property
    def batch(self) -> Ints:
        return as_batch(self.terms)

    @property
    def size(self) -> int:
        """The number of terms besides the intercept."""
        return len(self.terms) - 1

    @property
    def to_plain(self) -> Floats:
        """The matrix that turns coefficients on Z into coefficients on the plain products."""
        matrix = np.eye(len(self.terms))
        matrix[0] -= self.constants
        return matrix

    def on(self, chunk: Chunk) -> "Fitted":
        last = chunk.memo.get("fitted")
        if last is not None and last.fit.token == self.token:
            return last
        if last is not None and last.fit.terms == self.terms:
            columns = last.columns
        else:
            columns = products(chunk.values, self.batch, self.constants)
        fitted = chunk.memo["fitted"] = Fitted(self, chunk.rows, columns)
        return fitted

    def extended(self, term: Term, constant: float, loadings: Floats, norm: float) -> "Fit":
        """Add a term with these loadings on the basis and this norm outside it."""
        basis = np.pad(self.basis, ((0, 1), (0, 1)))
        basis[-1] = np.append(-loadings @ self.basis, 1.0) / norm
        return replace(
            self,
            terms=(*self.terms, term),
            constants=np.append(self.constants, constant),
            coefficients=np.append(self.coefficients, 0.0),
            basis=basis,
        )


class Fitted:
    """A fit on one chunk's rows."""

    def __init__(self, fit: Fit, rows: Rows, columns: Floats) -> None:
        self.fit, self.rows, self.columns = fit, rows, columns
        self.predictor = fit.coefficients @ columns
        self.loss, self.score, self.curvature = fit.family.working(self.predictor, rows)
        self._directions: Floats | None = None

    @property
    def directions(self) -> Floats:
        """The orthonormal basis, with shape (k, rows)."""
        if self._directions is None:  # cached_property would make all threads share one lock
            self._directions = self.fit.basis @ self.columns
        return self._directions


def intercept_only(engine: Engine, design: Design, family: Family) -> Fit:
    return refit(engine, design, Fit(family, ((),), np.zeros(1), np.zeros(1), np.ones((1, 1))))


def refit(engine: Engine, design: Design, fit: Fit) -> Fit:
    """Solve the normal equations in the nearly orthonormal basis, and make it orthonormal again.

    The matrix that is factored is close to the identity, so no precision is lost by squaring.
    """
    loss, slope, curvature = engine.sum(partial(_derivatives, fit), design.chunks)
    whiten = np.linalg.inv(np.linalg.cholesky(curvature))
    basis, step = whiten @ fit.basis, whiten @ slope
    return replace(
        fit,
        coefficients=fit.coefficients + step @ basis,
        basis=basis,
        loss=float(loss - step @ step),
    )


def _derivatives(fit: Fit, source: AnyChunk) -> tuple[float, Floats, Floats]:
    fitted = fit.on(source.load(fit.batch))
    weighted = fitted.directions * np.sqrt(fitted.curvature)
    return fitted.loss, fitted.directions @ fitted.score, weighted @ weighted.T
