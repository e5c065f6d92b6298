"""The loss of each row under a fitted model."""

from typing import Literal

import numpy as np

from rareselect.stats.arrays import Floats


def row_losses(kind: Literal["linear", "logistic"], predictor: Floats, label: Floats) -> Floats:
    """Return each row's squared error or log loss. To save memory, `predictor` is overwritten."""
    if kind == "linear":
        predictor -= label
        return np.square(predictor, out=predictor)
    predictor *= 1 - 2 * label
    excess = np.maximum(predictor - 500, 0) if predictor.max() > 500 else 0
    predictor -= excess
    np.log1p(np.exp(predictor, out=predictor), out=predictor)
    return predictor + excess
