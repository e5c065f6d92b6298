"""What differs between models at the level of a row."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rareselect.selection.design import Rows
from rareselect.stats.arrays import Floats


class Working(NamedTuple):
    """A fit's loss, and for each row its slope and curvature in the linear predictor."""

    loss: float
    score: Floats
    curvature: Floats


class Family(Protocol):
    def working(self, predictor: Floats, rows: Rows) -> Working: ...

    def row_losses(self, predictor: Floats, label: Floats) -> Floats:
        """The loss of each row of the population. May overwrite `predictor`."""
        ...


@dataclass(frozen=True)
class Linear:
    """Least squares with the sampling weights, as in Foster and Stine."""

    def working(self, predictor: Floats, rows: Rows) -> Working:
        residual = rows.label - predictor
        score = rows.weight * residual
        return Working(float(score @ residual), score, rows.weight)

    def row_losses(self, predictor: Floats, label: Floats) -> Floats:
        predictor -= label
        return np.square(predictor, out=predictor)


FAMILIES: dict[str, Family] = {"linear": Linear()}
