"""Grades of risk on a predictor's score, and the cumulative risks over further horizons."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from rareselect.model.records import Frozen
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.ranking import cell_of
from rareselect.stats.term_structure import cumulative_hazard, without_falls

_BEYOND = float(np.finfo(float).max)  # as a cut, it leaves the grades on its far side empty


def horizon_column(horizon: int) -> str:
    return f"probability_{horizon}"


class Grades(Frozen):
    """The grades of the model's lead predictor. Grade 1 is the safest."""

    cuts: tuple[float, ...]  # the score at which each next grade starts
    scale: tuple[float, ...] | None = None  # a master scale's probabilities, which gave the cuts
    # From the score to the risk of the event within so many periods.
    horizons: dict[int, StepFunction] = Field(default_factory=dict)

    @classmethod
    def on_scale(cls, scale: tuple[float, ...], calibration: StepFunction) -> Self:
        """Start each grade at the first score whose probability reaches the grade's lower limit."""
        starts = np.array([-_BEYOND, *calibration.cuts, _BEYOND])
        cuts = starts[np.searchsorted(calibration.values, scale)]
        return cls(cuts=tuple(cuts.tolist()), scale=scale)

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    @property
    def columns(self) -> dict[str, pl.DataType]:
        """The columns that a scored row gets."""
        return {"grade": pl.Int64()} | {horizon_column(h): pl.Float64() for h in self.horizons}

    @property
    def steps(self) -> StepFunction:
        """The function from a score to its grade, without the grades that no score can reach."""
        cuts = sorted({cut for cut in self.cuts if abs(cut) < _BEYOND})
        grades = np.searchsorted(self.cuts, [-_BEYOND, *cuts], side="right") + 1
        return StepFunction(tuple(cuts), tuple(grades.tolist()))

    def of(self, score: NDArray[Any]) -> Ints:
        """Return each score's grade."""
        steps = self.steps
        return np.array(steps.values, np.int64)[cell_of(score, np.array(steps.cuts))]

    def values(self, score: NDArray[Any]) -> dict[str, pl.Series]:
        """Return the `columns` of the rows with these scores."""
        risks = {horizon_column(h): pl.Series(risk(score)) for h, risk in self.horizons.items()}
        return {"grade": pl.Series(self.of(score))} | risks

    def limits(self, calibration: StepFunction) -> Floats:
        """Return 0, the probability at which each next grade starts, and 1."""
        return np.array([0, *(self.scale or calibration(np.array(self.cuts))), 1], float)

    def moved(self, old: StepFunction, new: StepFunction, horizon: int) -> Self:
        """Return the grades after the calibration at the model's `horizon` has been replaced.

        Fitted grades keep their rows, and a master scale is applied to the new probabilities. At
        each score, every horizon's cumulative hazard is multiplied as the model's own was.
        """
        grades = self.on_scale(self.scale, new) if self.scale else self
        if not self.horizons:
            return grades
        functions = old, new, *self.horizons.values()
        cuts = sorted({cut for function in functions for cut in function.cuts})
        before, after, *risks = (function(np.array([-_BEYOND, *cuts])) for function in functions)
        factor = cumulative_hazard(after) / cumulative_hazard(before)
        scaled = -np.expm1(-cumulative_hazard(np.array(risks)) * factor)
        scaled = np.maximum.accumulate(scaled, axis=1)  # the factor may fall as the score rises
        moved = without_falls(scaled, list(self.horizons), after, horizon)
        return grades.with_horizons(cuts, dict(zip(self.horizons, moved, strict=True)))

    def with_horizons(self, cuts: list[float], risks: dict[int, Floats]) -> Self:
        """Return the grades with these risks, by horizon, in the cells between the `cuts`."""
        functions = {h: StepFunction(tuple(cuts), tuple(v.tolist())) for h, v in risks.items()}
        return self.model_copy(update={"horizons": functions})

    def faults(self, calibration: StepFunction) -> Iterator[str]:
        """Describe each way in which an edit of model.json has left the grades inconsistent."""
        if any(a > b for a, b in pairwise(self.cuts)):
            yield "the cuts between the grades do not rise"
        if self.scale and self.cuts != self.on_scale(self.scale, calibration).cuts:
            yield "the cuts between the grades do not follow from their master scale"
        for horizon, risk in self.horizons.items():
            if len(risk.values) != len(risk.cuts) + 1 or list(risk.cuts) != sorted(risk.cuts):
                yield f"the probabilities at horizon {horizon} do not match their cuts"
