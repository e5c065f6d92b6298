"""The result of stepwise selection. Terms name features by position, and 1 is the first."""

from dataclasses import dataclass
from typing import Literal

from rareselect.errors import Finding
from rareselect.selection.design import Factors
from rareselect.stats.isotonic import StepFunction

ModelKind = Literal["linear", "logistic"]


@dataclass(frozen=True)
class Step:
    """One change to the model, and the model after it. The intercept, (), is the first term."""

    action: Literal["add", "drop"]
    term: Factors
    t: float
    threshold: float
    terms: tuple[Factors, ...]
    estimates: tuple[float, ...]


@dataclass(frozen=True)
class Selection:
    """The selected model, and the steps that led to it. Estimates and errors follow `terms`."""

    kind: ModelKind
    terms: tuple[Factors, ...]
    estimates: tuple[float, ...]
    se: tuple[float, ...]
    se_homoscedastic: tuple[float, ...]
    steps: tuple[Step, ...]
    calibration: StepFunction
    candidates: int
    clustered: bool
    warnings: tuple[Finding, ...]
