"""Define the [calibration] section."""

from itertools import pairwise
from typing import Any, Self

from pydantic import field_validator, model_validator

from rareselect.config.base import Counts, KeyRuleError, Section

MOST_GRADES = 50
MOST_HORIZONS = 120


class CalibrationConfig(Section):
    """Grades of risk, and risks over further horizons. They belong to the scorecard, or to the
    stepwise model if there is no card."""

    grades: int | tuple[float, ...] | None = None
    """The most grades to fit, such as 7. Or a master scale, such as `[0.001, 0.005, 0.02, 0.1]`:
    the rising probabilities at which each next grade starts. Grade 1 is the safest."""
    horizons: Counts = ()
    """Numbers of periods, such as `[3, 12, 24]`. Each gives a column such as `probability_12`, the
    risk of the event within so many periods. It needs `grades`."""

    @field_validator("grades", mode="before")
    @classmethod
    def _count_or_scale(cls, grades: Any) -> Any:
        if grades is None or (type(grades) is int and 2 <= grades <= MOST_GRADES):
            return grades
        if isinstance(grades, list | tuple) and all(type(p) in (int, float) for p in grades):
            is_rising = all(a < b for a, b in pairwise(grades))
            limits = tuple(p for p in grades if p not in (0, 1))  # a scale may spell out its ends
            if is_rising and 0 < len(limits) < MOST_GRADES and all(0 < p < 1 for p in limits):
                return limits
        message = (
            f"calibration.grades takes a number of grades from 2 to {MOST_GRADES}, or a list of "
            "the rising probabilities between the grades, as fractions such as [0.001, 0.02, 0.1]."
        )
        raise KeyRuleError(message, "calibration.grades")

    @field_validator("horizons")
    @classmethod
    def _in_order(cls, horizons: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(horizons)))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.horizons and self.grades is None:
            message = "calibration.horizons needs calibration.grades. Add it, as in grades = 7."
            raise KeyRuleError(message, "calibration.horizons", "calibration.grades")
        if len(self.horizons) > MOST_HORIZONS:
            message = f"calibration.horizons takes at most {MOST_HORIZONS}, as each is a column."
            raise KeyRuleError(message, "calibration.horizons")
        return self
