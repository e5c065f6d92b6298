"""A model fitted to the chunks, with an orthonormal basis of its columns.

Tasks keep nothing that they cannot rebuild: a fit is a few small arrays, and each task derives
its rows' residuals from them. That is what lets a lost task or worker simply run again.
"""

import uuid
from dataclasses import dataclass, field, replace

import numpy as np

from rareselect.selection.design import Chunk, ChunkRows, Factors, as_batch, products
from rareselect.selection.families import Family
from rareselect.stats.arrays import Floats, Ints


@dataclass(frozen=True)
class Fit:
    """With Z the k terms less their `constants`, the predictor is `coefficients @ Z`, and the k
    rows of `basis @ Z` are orthonormal under the family's curvature. The intercept is first."""

    family: Family
    terms: tuple[Factors, ...]
    constants: Floats
    coefficients: Floats
    basis: Floats
    loss: float = np.inf
    slope: Floats = field(default_factory=lambda: np.zeros(0))  # of the loss, along the basis
    penalised: bool = False  # by Firth's penalty, which leaves a slope at the optimum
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

    def on(self, chunk: Chunk) -> "ChunkFit":
        last = chunk.memo.get("fitted")
        if last is not None and last.fit.token == self.token:
            return last
        if last is not None and last.fit.terms == self.terms:
            columns = last.columns
        else:
            columns = products(chunk.values, self.batch, self.constants)
        fitted = chunk.memo["fitted"] = ChunkFit(self, chunk.rows, columns)
        return fitted

    def extended(self, term: Factors, constant: float, loadings: Floats, norm: float) -> "Fit":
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

    def without(self, term: Factors) -> "Fit":
        """Remove a term, and move the other coefficients as least squares would."""
        position = self.terms.index(term)
        involved = self.basis[:, position]
        shift = involved @ self.basis * self.coefficients[position] / (involved @ involved)
        rotation = np.linalg.qr(involved[:, None], mode="complete").Q
        return Fit(
            self.family,
            self.terms[:position] + self.terms[position + 1 :],
            np.delete(self.constants, position),
            np.delete(self.coefficients - shift * (not self.penalised), position),
            np.delete(rotation[:, 1:].T @ self.basis, position, axis=1),
        )


class ChunkFit:
    """A fit on one chunk's rows."""

    def __init__(self, fit: Fit, rows: ChunkRows, columns: Floats) -> None:
        self.fit, self.rows, self.columns = fit, rows, columns
        self.predictor = fit.coefficients @ columns
        self.loss, self.score, self.curvature = fit.family.derivatives(self.predictor, rows)
        self._directions: Floats | None = None

    @property
    def directions(self) -> Floats:
        """The orthonormal basis, with shape (k, rows)."""
        if self._directions is None:  # cached_property would make all threads share one lock
            self._directions = self.fit.basis @ self.columns
        return self._directions
