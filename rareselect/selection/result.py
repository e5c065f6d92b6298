"""The result of stepwise selection. Terms name features by position, and 1 is the first."""

from dataclasses import dataclass
from typing import Literal

from rareselect.errors import Finding
from rareselect.selection.design import Factors
from rareselect.stats.isotonic import StepFunction

ModelKind = Literal["linear", "logistic"]
Action = Literal["force", "add", "drop"]
Stop = Literal["threshold", "max_terms", "no_candidates"]


@dataclass(frozen=True)
class Step:
    """One change to the model, and the model after it. The intercept, (), is the first term."""

    action: Action
    term: Factors
    t: float | None  # a forced term takes no test
    threshold: float | None
    terms: tuple[Factors, ...]
    estimates: tuple[float, ...]


@dataclass(frozen=True)
class LeftOut:
    """A candidate that is not in the model, with its entry test against the final fit."""

    term: Factors
    t: float
    threshold: float


@dataclass(frozen=True)
class Dependence:
    """A forced term that is a linear combination of the intercept and the earlier terms `on`."""

    term: Factors
    on: tuple[Factors, ...]


@dataclass(frozen=True)
class Separation:
    """A term, and the sampled rows whose outcome it predicts perfectly."""

    term: Factors
    events: int
    non_events: int

    @property
    def rows(self) -> str:
        """Say which kind of rows they are."""
        return "non-events" if not self.events else "both" if self.non_events else "events"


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
    stopped: Stop
    best_left_out: LeftOut | None
    collinear: tuple[Dependence, ...]  # the forced terms that could not enter
    separations: tuple[Separation, ...]
