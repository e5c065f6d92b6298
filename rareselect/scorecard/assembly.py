"""What every search for a card shares: its costs, its integer problem and the record of its fit.

A search chooses terms and their points. `CardTask.card` makes a card of them, `CardTask.measure`
measures it on the real labels, and `CardTask.assemble` gathers the measured cards into a `CardFit`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding, PipelineError
from rareselect.model.card import Card, Rule
from rareselect.model.totals import INTERCEPT
from rareselect.scorecard.candidates import CandidateRule
from rareselect.scorecard.data import CardData
from rareselect.scorecard.diagnostics import card_warnings, intercept_key
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.given import given_terms, unsupported_points, widened
from rareselect.scorecard.loss import (
    Likelihood,
    LogisticLoss,
    Loss,
    ZeroOneLoss,
    likelihood_weights,
    mistake_costs,
)
from rareselect.scorecard.problem import Deadline, PointSet, Problem, price_of_point
from rareselect.scorecard.result import Bound, CardFit, FrontierCard, SolverReport, Stopped
from rareselect.stats.arrays import Floats, Ints

# A rule that would hold on more of the rows than this is printed as its rarer opposite.
_NEARLY_ALWAYS = 0.8


class CardTask:
    """One fit of a card: its settings and rows, and all that follows from them before a search.

    Attributes:
        costs: What each row costs if the card gets it wrong. These choose the cut-off.
        loss: The loss on the real labels, which every reported figure uses.
        c1: The price of a point.
        evidence: What tells whether a rule has support.
        given: The terms that must be on the card. They come first in every pool of terms.
    """

    def __init__(self, config: ScorecardConfig, data: CardData) -> None:
        self.config, self.data = widened(config), data
        self.deadline = Deadline(config.time_limit)
        self.costs = mistake_costs(config, data)
        is_logistic = config.loss == "logistic"
        self.loss: Loss = LogisticLoss(*likelihood_weights(data)) if is_logistic else self.costs
        self.c1 = price_of_point(self.config, self.costs)
        self.evidence = Evidence(data, config.min_events)
        self.given = given_terms(self.config, data)

    @property
    def cap_binds_points(self) -> bool:
        """Whether the points must meet the cap. With a free intercept, the cut-off meets it."""
        return self.data.intercept is not None and self.costs.alarm_cap is not None

    def problem(
        self, terms: Sequence[CandidateRule], rows: Ints, weights: Likelihood, costs: ZeroOneLoss
    ) -> Problem[Any]:
        """State the choice of whole points for `terms`, on the training rows at positions `rows`.

        `weights` and `costs` have one entry for each of those rows.
        """
        columns = np.array([term.values[rows] for term in terms], dtype=np.float64)
        return Problem(
            columns=columns.reshape(len(terms), len(rows)),
            signs=np.array([term.sign for term in terms], dtype=np.int64),
            weights=weights,
            loss=LogisticLoss(*weights) if self.config.loss == "logistic" else costs,
            allowed=PointSet.parse(self.config.points),
            max_terms=self.config.max_terms,
            c0=self.config.c0,
            c1=self.c1,
            given=tuple(rule.points for rule in self.data.given),
            intercept=self.data.intercept,
            cap=costs if self.cap_binds_points else None,
        )

    def total(self, card: Card) -> Floats:
        """Return the card's total on each training row."""
        return self.data.total(card).astype(np.float64)

    def card(self, rules: Iterable[Rule], intercept: int | None) -> Card:
        """Make a card of the rules that have points.

        Without an `intercept`, the card gets the cheapest cut-off that meets the cap.
        """
        kept = tuple(rule for rule in rules if rule.points)
        # Fractional totals depend on the order of their sum, so only yes/no rules are sorted.
        if self.config.search and self.config.inputs == "rules":
            kept = tuple(sorted(kept, key=lambda rule: (-rule.points, rule.text)))
        if intercept is None:
            intercept = self.costs.best_intercept(self.total(Card(intercept=0, rules=kept)))
            if np.isinf(self.costs.value(self.total(Card(intercept=intercept, rules=kept)))):
                intercept -= 1  # adding the intercept first rounded a fractional total of 0 upwards
        return Card(intercept=intercept, rules=kept)

    def measure(self, card: Card) -> FrontierCard:
        """Return a card with its loss and its objective, on the real labels of every row."""
        loss, points = self.loss.value(self.total(card)), [abs(line.points) for line in card.lines]
        penalty = self.config.c0 * card.size + self.c1 * sum(points)
        return FrontierCard(card=card, loss=loss, objective=loss + penalty)

    def assemble(
        self,
        cards: Mapping[int, FrontierCard],
        size: int,
        solver: SolverReport | None,
        *,
        bound: Bound | None = None,
        capped: bool = False,
    ) -> CardFit:
        """Return the record of a fit, given its best card of each size and the size that won.

        `capped` says that the search found more rules than the cap let the card use. Raises
        `PipelineError` if time ran out before any card with a rule was found.
        """
        config, data, best = self.config, self.data, cards[size]
        if self.deadline.exceeded and not size:
            raise PipelineError(
                f"scorecard.time_limit = {config.time_limit:g} s passed before any card was found. "
                "Raise it."
            )
        frontier = tuple(cards[each] for each in sorted(cards) if each)
        forced = tuple(term.rule.text for term in self.given)
        stopped = self._why_stopped(max(cards), capped)
        is_lowered = config.search and size > 0 and self.evidence.min_events < config.min_events
        return CardFit(
            card=best.card,
            objective=best.objective,
            loss=best.loss,
            c0=config.c0,
            c1=self.c1,
            solver=solver,
            frontier=frontier,
            stopped=stopped,
            bound=bound,
            forced=forced,
            warnings=(
                *([self._capped_warning(size)] if stopped == "cap" else []),
                *([self._lowered_support()] if is_lowered else []),
                *card_warnings(config, data, best.card, frontier, solver),
                *unsupported_points(data, best.card, forced, self.loss),
            ),
        )

    def unmet_cap(
        self, why: str = "every card that was found flags too many non-events"
    ) -> PipelineError:
        """Return the error for a cap that cannot be met. A free intercept could always meet it."""
        return PipelineError(
            f"scorecard.max_false_positive_rate = {self.config.max_false_positive_rate:g} is not "
            f"met: with {INTERCEPT} at {self.data.intercept} points, {why} in training. Raise the "
            f"cap, or remove {intercept_key(self.config)} so that it is fitted."
        )

    def _why_stopped(self, largest: int, capped: bool) -> Stopped:
        """Say why the frontier ends at a card of `largest` rules."""
        if not self.config.search:
            return "given"
        if largest == self.config.max_terms:
            return "max_terms"
        if self.deadline.exceeded:
            return "time_limit"
        return "cap" if capped else "no_gain"

    def _capped_warning(self, size: int) -> Finding:
        return Finding(
            "card_capped",
            f"The scorecard has only {size} of the rules that the guide supports. With (intercept) "
            f"at {self.data.intercept} points, longer cards do no better within "
            f"scorecard.max_false_positive_rate = {self.config.max_false_positive_rate:g}. Remove "
            f"{intercept_key(self.config)}, so that the cut-off can meet the cap.",
        )

    def _lowered_support(self) -> Finding:
        return Finding(
            "card_support_lowered",
            f"Only {self.evidence.entities} entities have an event in training, so no cut could "
            f"leave scorecard.min_events = {self.config.min_events} on each side. Each line of "
            f"the card has the support of {self.evidence.min_events} instead.",
        )


def measure_whole(config: ScorecardConfig, data: CardData) -> CardFit:
    """Return the record of a card that was given whole. Only its intercept may be chosen here."""
    task = CardTask(config, data)
    card = task.card((term.rule for term in task.given), data.intercept)
    total = task.total(card)
    if np.isinf(task.costs.value(total)):
        rate = np.average(total[~data.label] > 0, weights=data.weight[~data.label])
        raise task.unmet_cap(f"the given card flags {100 * rate:.4g}% of the non-events")
    return task.assemble({len(card.rules): task.measure(card)}, len(card.rules), solver=None)


def reads_better_negated(holds: NDArray[Any], weight: Floats, points: int) -> bool:
    """Return whether a card should print a rule's negation in its place.

    A rule reads best if it adds points, unless it would then hold on nearly every row.
    """
    share = float(weight @ holds / weight.sum())
    return share > _NEARLY_ALWAYS or (points < 0 and share >= 1 - _NEARLY_ALWAYS)
