"""Fit a SLIM scorecard: choose a pool of terms, search it, then let SCIP improve and bound it."""

from collections.abc import Sequence

import numpy as np

from rareselect.config.sections import ScorecardConfig
from rareselect.errors import DataError, PipelineError
from rareselect.scorecard.bound import generalisation_bound
from rareselect.scorecard.budget import Budget
from rareselect.scorecard.card import Card
from rareselect.scorecard.data import CardData
from rareselect.scorecard.logistic import Floats
from rareselect.scorecard.loss import ZeroOneLoss
from rareselect.scorecard.mip import MipResult, solve_mip
from rareselect.scorecard.points import PointSet
from rareselect.scorecard.problem import Problem, Solution, merge_rows
from rareselect.scorecard.region import choose_box
from rareselect.scorecard.result import CardFit, FrontierCard, Scope, SolverReport
from rareselect.scorecard.screen import choose_pool
from rareselect.scorecard.search import best_of, search
from rareselect.scorecard.terms import Term, rule_families, value_families

__all__ = ["CardFit", "SolverReport", "fit_card"]


def fit_card(config: ScorecardConfig, data: CardData, seed: int) -> CardFit:
    """Minimise weighted 0-1 loss + c0 * (number of rules) + c1 * (sum of |points|).

    The intercept is free. Signs are read from `data`, not from `config.signs`.
    """
    if data.label.all() or not data.label.any():
        raise DataError("A scorecard needs both events and non-events among the training rows.")
    budget = Budget(config.time_limit)
    allowed = PointSet.parse(config.points)
    loss = _row_loss(config, data)
    families = (
        rule_families(data) if config.inputs == "rules" else value_families(data, allowed.largest)
    )
    terms, unscreened = choose_pool(families, *_guide_weights(loss), config.max_terms, budget)
    problem = _merged_problem(config, terms, loss, allowed)
    frontier = search(problem, seed, budget)
    start = best_of(frontier)
    if budget.exceeded and not start.size:
        raise PipelineError(
            f"scorecard.time_limit = {config.time_limit:g} s passed before any card was found. "
            "Raise it."
        )
    box = choose_box(problem, start)
    result = solve_mip(problem, box, start, budget)

    card = _card(terms, result.solution, reorder=config.inputs == "rules")
    total = card.total(data.columns, len(data.label))
    points = np.array([rule.points for rule in card.rules], dtype=np.int64)
    card_loss = loss.value(total)
    objective = card_loss + problem.penalty(points)
    if not abs(objective - result.solution.objective) < 1e-9:
        raise RuntimeError(
            f"The card's objective is {objective}, but the search had {result.solution.objective}."
        )
    frontier[result.solution.size] = result.solution
    solver = _report(result, objective, unscreened and box.whole, budget)
    return CardFit(
        card=card,
        objective=objective,
        loss=card_loss,
        c0=problem.c0,
        c1=problem.c1,
        solver=solver,
        frontier=tuple(
            FrontierCard(
                card=_card(terms, found, reorder=config.inputs == "rules"),
                loss=found.objective - problem.penalty(found.points),
                objective=found.objective,
            )
            for size, found in sorted(frontier.items())
            if size
        ),
        bound=generalisation_bound(config, data, card, loss, sum(map(len, families))),
        warnings=_warnings(config, card, solver, has_inputs=bool(data.inputs)),
    )


def _row_loss(config: ScorecardConfig, data: CardData) -> ZeroOneLoss:
    """Price each row's mistake, so that getting every row wrong costs 1."""
    events, others = data.weight * data.label, data.weight * ~data.label
    ratio = others.sum() / events.sum() if config.miss_cost == "balanced" else config.miss_cost
    whole = ratio * events.sum() + others.sum()
    rate = config.max_false_positive_rate
    cap = None if rate is None else float(rate * others.sum() / whole)
    return ZeroOneLoss(ratio * events / whole, others / whole, cap)


def _guide_weights(loss: ZeroOneLoss) -> tuple[Floats, Floats]:
    """Scale the costs so that the class with fewer rows has a mean weight of 1."""
    rarer = min(loss.miss, loss.alarm, key=np.count_nonzero)
    scale = np.count_nonzero(rarer) / rarer.sum()
    return scale * loss.miss, scale * loss.alarm


def _default_c1(config: ScorecardConfig, loss: ZeroOneLoss, allowed: PointSet) -> float:
    """Price the largest card's sizes at a hundredth of one rule or of the cheapest mistake."""
    prices = np.r_[loss.miss, loss.alarm, config.c0]
    return float(0.01 * prices[prices > 0].min() / (config.max_terms * allowed.largest))


def _merged_problem(
    config: ScorecardConfig, terms: Sequence[Term], loss: ZeroOneLoss, allowed: PointSet
) -> Problem[ZeroOneLoss]:
    first, group = merge_rows([term.values for term in terms], len(loss.miss))
    columns = np.array([term.values[first] for term in terms], dtype=np.float64)
    miss, alarm, event, non_event = (
        np.bincount(group, cost).astype(np.float64)
        for cost in (loss.miss, loss.alarm, *_guide_weights(loss))
    )
    return Problem(
        columns=columns.reshape(len(terms), len(first)),
        signs=np.array([term.sign for term in terms], dtype=np.int64),
        event=event,
        non_event=non_event,
        loss=ZeroOneLoss(miss, alarm, loss.alarm_cap),
        allowed=allowed,
        max_terms=config.max_terms,
        c0=config.c0,
        c1=_default_c1(config, loss, allowed) if config.c1 is None else config.c1,
    )


def _card(terms: Sequence[Term], solution: Solution, reorder: bool) -> Card:
    """Write a solution as a card, negating single conditions so that they add risk.

    Fractional totals depend on the order of their sum, so only yes/no rules may be reordered.
    """
    intercept, rules = solution.intercept, []
    for term, points in zip(terms, solution.points.tolist(), strict=True):
        if points < 0 and term.negation is not None:
            intercept += points
            rules.append(term.negation.model_copy(update={"points": -points}))
        elif points:
            rules.append(term.rule.model_copy(update={"points": points}))
    if reorder:
        rules.sort(key=lambda rule: (-rule.points, rule.text))
    return Card(intercept=intercept, rules=tuple(rules))


def _report(result: MipResult, objective: float, whole: bool, budget: Budget) -> SolverReport:
    scope: Scope = "global" if whole else "restricted"
    if not result.exact:
        scope = "approximate"
    shortfall = objective - result.bound
    return SolverReport(
        status="time_limit" if budget.exceeded else result.status,
        gap=shortfall / objective if shortfall > 1e-9 else 0.0,
        scope=scope,
    )


def _warnings(
    config: ScorecardConfig, card: Card, solver: SolverReport, has_inputs: bool
) -> tuple[str, ...]:
    warnings = []
    if solver.status == "time_limit":
        warnings.append(
            f"The scorecard search stopped at scorecard.time_limit = {config.time_limit:g} s. "
            "The card meets every constraint, but a rerun may give another. Raise the limit."
        )
    if has_inputs and not card.rules:
        remedies = ["lower scorecard.c0"]
        if config.miss_cost != "balanced":
            remedies.append('set scorecard.miss_cost = "balanced"')
        if config.max_false_positive_rate is not None:
            remedies.append("raise scorecard.max_false_positive_rate")
        if config.signs:
            remedies.append("check scorecard.signs")
        warnings.append(
            "The scorecard has no rules: none that meets the constraints was found to be worth "
            f"its price. To get some, {' or '.join(remedies)}."
        )
    return tuple(warnings)
