"""A fitted card with the record of its fit. Reading one imports no solver."""

from typing import Literal

from rareselect.scorecard.card import Card, Frozen

Status = Literal["optimal", "node_limit", "time_limit"]
Scope = Literal["global", "restricted", "approximate"]


class SolverReport(Frozen):
    """What the MIP proved.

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


class CardFit(Frozen):
    """A card, with `objective = loss + c0 * rules + c1 * sum(|points|)` on the training rows."""

    card: Card
    objective: float
    loss: float
    c0: float
    c1: float
    solver: SolverReport
    warnings: tuple[str, ...] = ()
