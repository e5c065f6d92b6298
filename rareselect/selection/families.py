"""What differs between models at the level of a row."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from rareselect.selection.design import ChunkRows
from rareselect.stats.arrays import Floats

ModelKind = Literal["linear", "logistic"]


class Derivatives(NamedTuple):
    """A fit's loss, and for each row half its slope and curvature in the linear predictor."""

    loss: float
    score: Floats
    curvature: Floats


class Family(Protocol):
    kind: ClassVar[ModelKind]

    def derivatives(self, predictor: Floats, rows: ChunkRows) -> Derivatives: ...


@dataclass(frozen=True)
class Linear:
    """Least squares with the sampling weights, as in Foster and Stine."""

    kind: ClassVar[ModelKind] = "linear"

    def derivatives(self, predictor: Floats, rows: ChunkRows) -> Derivatives:
        residual = rows.label - predictor
        score = rows.weight * residual
        return Derivatives(float(score @ residual), score, rows.weight)


@dataclass(frozen=True)
class Logistic:
    """The predictor is the population's log-odds. Keeping one in w of the non-events multiplies
    the sample's odds by w, so ln w is an exact offset and every row counts once."""

    kind: ClassVar[ModelKind] = "logistic"

    def derivatives(self, predictor: Floats, rows: ChunkRows) -> Derivatives:
        sign = 2 * rows.label - 1
        margin = sign * (predictor + np.log(rows.non_event_weight))
        small = np.exp(-np.minimum(np.abs(margin), 300))
        wrong = np.where(margin > 0, small, 1.0) / (1 + small)
        deviance = 2 * (np.log1p(small).sum() - np.minimum(margin, 0).sum())
        return Derivatives(float(deviance), sign * wrong, small / (1 + small) ** 2)


FAMILIES: dict[str, Family] = {"linear": Linear(), "logistic": Logistic()}
