"""The warnings about a fitted card, and the SLIM paper's bound on its true loss."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding
from rareselect.model.card import Card
from rareselect.scorecard.data import CardData
from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.scorecard.problem import PointSet
from rareselect.scorecard.result import Bound, FrontierCard, SolverReport
from rareselect.stats.ranking import auc

_CONFIDENCE = 0.95
_BACKWARDS = 0.45  # an AUC on the sample
_THEOREM = (
    "The bound holds if the training rows are independent, equally weighted draws from the "
    "population that will be scored, and the set of possible cards was fixed before they were seen."
)


def card_warnings(
    config: ScorecardConfig,
    data: CardData,
    card: Card,
    frontier: tuple[FrontierCard, ...],
    solver: SolverReport | None,
) -> tuple[Finding, ...]:
    """Warn of a search cut short, of a card with no rules, and of a useless cut-off."""
    findings = []
    total, is_banded = data.total(card), config.inputs == "bands"
    has_points = any(k.points for k in data.given) or any(k.points for k in config.bands.values())
    flagged, key = total > 0, "bands" if is_banded else "rules"
    if solver and solver.status == "time_limit":
        message = (
            f"The scorecard search stopped at scorecard.time_limit = {config.time_limit:g} s. "
            "The card meets every constraint, but a rerun may give another. Raise the limit."
        )
        findings.append(Finding("card_time_limit", message))
    if is_banded and not card.size:
        price = f" and is worth scorecard.c0 = {config.c0:g}" * bool(config.c0)
        message = (
            f"The scorecard is empty: no feature tells events from non-events beyond chance"
            f"{price}, in bands that have the support of scorecard.min_events = {config.min_events}"
            f"{' and that follow scorecard.signs' * bool(config.signs)}."
        )
        findings.append(Finding("card_no_rules", message))
    elif not config.search and not card.size:
        message = (
            "The scorecard has no rules: scorecard.rules gives none, and scorecard.search = false."
        )
        findings.append(Finding("card_no_rules", message))
    elif data.inputs and not card.size:
        message = f"The scorecard has no rules: {_why_empty(config, frontier, data)}"
        findings.append(Finding("card_no_rules", message))
    elif has_points and _auc(total, data) < _BACKWARDS:
        message = (
            "The scorecard ranks backwards: events get fewer points than non-events. More points "
            f"must mean more risk, so negate those in scorecard.{key}. "
            "For a score on which higher is safer, set scorecard.scaling."
        )
        findings.append(Finding("card_backwards", message))
    elif card.size and data.intercept is not None and flagged.all() == flagged.any():
        which = "all" if flagged.any() else "none"
        message = (
            f"With (intercept) at {data.intercept} points, the scorecard flags {which} of the "
            f"sampled training rows. Remove {intercept_key(config)} to have it fitted."
        )
        findings.append(Finding("card_flags_all" if flagged.any() else "card_flags_none", message))
    elif card.size and not flagged.any():
        capped = config.max_false_positive_rate is not None
        remedy = "raise scorecard.max_false_positive_rate or " if capped else ""
        message = (
            "The scorecard ranks rows but flags none: no cut-off that is allowed does better than "
            f"flagging nothing. To flag some, {remedy}raise scorecard.miss_cost."
        )
        findings.append(Finding("card_flags_none", message))
    return tuple(findings)


def intercept_key(config: ScorecardConfig) -> str:
    """Say where the pipeline gives the intercept."""
    is_listed = config.intercept is None
    return "(intercept) from scorecard.rules" if is_listed else "scorecard.intercept"


def _auc(total: NDArray[Any], data: CardData) -> float:
    place = np.unique(total, return_inverse=True)[1]
    return float(auc(*(np.bincount(place, data.weight * (data.label == k)) for k in (0, 1))))


def _why_empty(config: ScorecardConfig, frontier: tuple[FrontierCard, ...], data: CardData) -> str:
    rows = len(data.label)
    if config.is_guided:
        if config.c0:
            return f"none was found to be worth scorecard.c0 = {config.c0:g}. Lower it."
        return "the guide is too weak for any rule to stand out from its noise."
    if any(len(set(found.card.total(data.columns, rows) > 0)) > 1 for found in frontier) or (
        config.loss == "logistic" and any(found.loss < 1 - 1e-9 for found in frontier)
    ):
        return f"none was found to be worth scorecard.c0 = {config.c0:g}. Lower it."
    binding = [] if data.intercept is None else ["the given intercept"]
    if config.loss == "zero_one" and config.max_false_positive_rate is not None:
        binding.append(f"scorecard.max_false_positive_rate = {config.max_false_positive_rate:g}")
    if config.loss == "zero_one" and config.miss_cost != "balanced":
        binding.append(f"scorecard.miss_cost = {config.miss_cost:g}")
    if any(feature.sign for feature in data.inputs):
        binding.append("scorecard.signs")
    if not binding:
        return (
            "none was found that tells events from non-events, and that has the support of "
            f"scorecard.min_events = {config.min_events}."
        )
    return (
        f"under {' and '.join(binding)}, no card was found that does better than treating all "
        f"rows alike. Change {'it' if len(binding) == 1 else 'one of them'}, or raise "
        "scorecard.max_terms."
    )


def generalisation_bound(
    config: ScorecardConfig, data: CardData, card: Card, mistakes: ZeroOneLoss, candidates: int
) -> Bound:
    """Bound the card's true 0-1 loss by Hoeffding's inequality and a union over all cards."""
    allowed = PointSet.parse(config.points)
    choices = 2 * allowed.largest if allowed.listed is None else len(allowed.listed) - 1
    size = min(config.max_terms, candidates)
    cards = sum(math.comb(candidates, terms) * choices**terms for terms in range(size + 1))
    # With yes/no rules, an intercept beyond this flags every row or none.
    reach = size * allowed.largest + 1
    log_hypotheses = math.log(cards * (2 * reach + 1))
    costs = mistakes.miss + mistakes.alarm
    rows = 1 / float(costs @ costs)
    training_loss = mistakes.value(card.total(data.columns, len(data.label)))
    broken = _broken(config, data, not np.allclose(costs, costs[0], rtol=1e-9, atol=0))
    if abs(card.intercept) > reach:
        broken.append(f"the intercept lies outside the range that is counted, -{reach} to {reach}")
    verdict = (
        f"It is only indicative here, because {'; '.join(broken)}."
        if broken
        else "Nothing in this fit breaks those conditions."
    )
    return Bound(
        value=training_loss + math.sqrt((log_hypotheses - math.log(1 - _CONFIDENCE)) / (2 * rows)),
        confidence=_CONFIDENCE,
        training_loss=training_loss,
        log_hypotheses=log_hypotheses,
        rows=rows,
        holds=not broken,
        conditions=f"{_THEOREM} {verdict}",
    )


def _broken(config: ScorecardConfig, data: CardData, weighted: bool) -> list[str]:
    numbers = [feature.values for feature in data.inputs if not feature.is_flag]
    checks = {
        "sampling or miss_cost weights the rows, so their effective number is used": weighted,
        "an entity can give several rows": data.repeated_entities,
        "the inputs were selected on the same rows": data.preselected,
        "the rules' cuts were chosen on the same rows": config.inputs == "rules"
        and any(not np.isin(values, (0, 1)).all() for values in numbers),
        "the values that replace nulls come from the same rows": config.inputs == "values"
        and any(np.isnan(values).any() for values in numbers),
    }
    return [reason for reason, applies in checks.items() if applies]
