"""A fitted card with the record of its fit. Reading one imports no solver."""

from dataclasses import dataclass
from typing import Literal

from rareselect.errors import Finding
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.records import Frozen

Status = Literal["optimal", "node_limit", "time_limit"]
Scope = Literal["global", "restricted", "approximate"]
Stopped = Literal["max_terms", "no_gain", "time_limit", "cap", "given"]


class SolverReport(Frozen):
    """How the MIP ended. It is a proof only if the scope is not "approximate".

    Attributes:
        status: Why it stopped. Only "time_limit" can differ from run to run.
        gap: (objective - lower bound) / objective, between 0 and 1.
        scope: The cards that the bound covers. "global": all that the candidate rules can make.
            "restricted": a screened pool of rules, or a neighbourhood of the card.
            "approximate": either, but only up to a margin or to SCIP's tolerances.
    """

    name: Literal["SCIP"] = "SCIP"
    status: Status
    gap: float
    scope: Scope


class FrontierCard(Frozen):
    """The best card found with its number of rules, and its figures on the training rows."""

    card: Card
    loss: float
    objective: float


class Bound(Frozen):
    """The SLIM paper's bound on the card's true 0-1 loss.

    Attributes:
        value: training_loss + sqrt((log_hypotheses - ln(1 - confidence)) / (2 * rows)).
            At 1 or more it says nothing.
        training_loss: The 0-1 loss at `miss_cost`, whichever loss was fitted.
        log_hypotheses: The natural logarithm of the number of cards that could have been chosen.
        rows: The number of rows, or their effective number if their mistakes cost differently.
        holds: Whether the fit meets every condition of the theorem that can be checked.
        conditions: Those conditions, and the ones that this fit breaks.
    """

    value: float
    confidence: float
    training_loss: float
    log_hypotheses: float
    rows: float
    holds: bool
    conditions: str


class GuideRecord(Frozen):
    """What is kept of a guide. The trees themselves are not.

    Attributes:
        trees: In all, over the models of the folds. It is 0 if the guide showed no skill.
        rows: The training rows that it saw.
        features: The features that it was offered.
        skill: The share of the log loss that it saves on the folds that it did not see.
    """

    trees: int
    folds: int
    rows: int
    features: int
    skill: float


class CardFit(Frozen):
    """A card, with `objective = loss + c0 * rules + c1 * sum(|points|)` on the training rows.

    `frontier` ascends in size from the given rules, or from 1 rule. It includes `card`, unless that
    has no rules. `stopped` says why it ends: at `max_terms`, because no further rule helped, or
    because the rules were given. A card that was given whole has no `solver`, and one that people
    edited or a guide chose has no `bound`.
    """

    card: Card
    objective: float
    loss: float
    c0: float
    c1: float
    solver: SolverReport | None
    frontier: tuple[FrontierCard, ...]
    stopped: Stopped
    bound: Bound | None
    forced: tuple[str, ...] = ()  # the texts of the card's rules that were given
    warnings: tuple[Finding, ...] = ()
    guide: GuideRecord | None = None
    others: tuple[Characteristic, ...] = ()  # bands without points, for characteristics.parquet


@dataclass(frozen=True)
class FoundCard:
    """The record of a card's fit, and the file of its guide's log-odds for the held-out rows."""

    fit: CardFit
    guide_scores: str | None

    @property
    def features(self) -> tuple[str, ...]:
        return self.fit.card.features
