"""Fit a scorecard, from the training rows to a checked card and the record of its fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import PipelineError
from rareselect.scorecard.assembly import CardTask, measure_whole, reads_better_negated
from rareselect.scorecard.candidates import CandidateRule, RuleSet, conjunction_sets, value_sets
from rareselect.scorecard.data import CardData
from rareselect.scorecard.diagnostics import generalisation_bound
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.frontier import logistic_frontier
from rareselect.scorecard.given import clear_signs, is_whole
from rareselect.scorecard.loss import (
    TIE,
    Likelihood,
    LogisticLoss,
    ZeroOneLoss,
    cost_weights,
    likelihood_weights,
)
from rareselect.scorecard.mip import choose_box, solve_mip, solve_tangents
from rareselect.scorecard.problem import PointSet, Problem, Solution, best_of, merge_rows
from rareselect.scorecard.result import CardFit, FrontierCard
from rareselect.scorecard.scip import MipResult
from rareselect.scorecard.screen import capped_weights, choose_pool, refilled_pool, rule_within_cap
from rareselect.scorecard.search import search

# How often a screened pool of values may be refilled from the best card's mistakes.
_REFILLS = 4


@dataclass(frozen=True)
class _Solved:
    """The best points at each size. `whole` is whether SCIP searched every possible card."""

    terms: Sequence[CandidateRule]
    frontier: dict[int, Solution]
    result: MipResult
    whole: bool


def fit_card(config: ScorecardConfig, data: CardData, seed: int) -> CardFit:
    """Fit a card to `data`, and return it with the best card found at each other size.

    The objective is loss + c0 * (number of rules) + c1 * (sum of |points|), with a free intercept,
    as in Ustun, Tracà and Rudin, "Supersparse Linear Integer Models for Predictive Scoring
    Systems". The fit screens the candidate rules to a pool, searches the pool for integer points,
    and lets SCIP improve and bound the best card. It then measures every card again on the rows.
    Signs and given rules are read from `data`, not from `config`.

    Raises `PipelineError` if time runs out before any card with a rule is found, or if a given
    intercept leaves no card within the false-positive cap.
    """
    if is_whole(config, data):
        return measure_whole(config, data)
    task = CardTask(config, data)
    rule_sets = _rule_sets(task.config, task.evidence) if config.search else []
    if config.loss == "logistic":
        solved = _solve_logistic(task, rule_sets)
    else:
        solved = _solve_with_supported_signs(task, partial(_solve_zero_one, task, rule_sets, seed))
    chosen = solved.result.solution
    solutions = {**solved.frontier, chosen.size: chosen}
    cards = {size: _checked(task, solved.terms, each) for size, each in solutions.items()}
    best = cards[chosen.size]
    solver = solved.result.report(best.objective, task.deadline, whole=solved.whole)
    # The bound counts cards that were fixed before the data was seen, as an edited one was not.
    bound = None
    if not data.given and data.intercept is None:
        candidates = sum(rule_set.possible for rule_set in rule_sets)
        bound = generalisation_bound(task.config, data, best.card, task.costs, candidates)
    return task.assemble(cards, chosen.size, solver, bound=bound)


def _rule_sets(config: ScorecardConfig, evidence: Evidence) -> list[RuleSet]:
    if config.inputs == "values":
        return value_sets(evidence, PointSet.parse(config.points).largest)
    # Ranking needs graded risk, and a cap needs a stricter cut than the one that separates best.
    cap = config.max_false_positive_rate
    stepped = config.loss == "logistic" or cap is not None
    return conjunction_sets(evidence, cap, stepped=stepped, pairs=config.pairs)


def _solve_with_supported_signs(
    task: CardTask, solve: Callable[[list[CandidateRule]], _Solved]
) -> _Solved:
    """Solve, and solve again if a given rule got a sign that a logistic fit contradicts.

    The 0-1 loss cannot see the points of a rule that changes no decision, although they change how
    rows are ranked. The second card is kept if its loss is no higher.
    """
    data, given = task.data, task.given
    first = solve(given)
    points = first.result.solution.points
    if all(rule.points for rule in data.given):
        return first
    signs = clear_signs(data, [t.values for t, p in zip(first.terms, points, strict=True) if p])
    is_free = [not (t.sign or rule.points) for t, rule in zip(given, data.given, strict=True)]
    if not (is_free & (signs[: len(given)] * points[: len(given)] < 0)).any():
        return first
    signed = [replace(t, sign=int(signs[k])) if is_free[k] else t for k, t in enumerate(given)]
    try:
        second = replace(solve(signed), whole=False)
    except PipelineError:  # no card with those signs meets the cap
        return first
    before, after = (
        each.result.solution.objective - task.c1 * np.abs(each.result.solution.points).sum()
        for each in (first, second)
    )
    return second if after <= before + TIE else first


def _solve_zero_one(
    task: CardTask, rule_sets: Sequence[RuleSet], seed: int, given: list[CandidateRule]
) -> _Solved:
    """Choose a pool, search it locally, and solve the MIP from the best card found."""
    config, costs, deadline = task.config, task.costs, task.deadline
    weights = cost_weights(costs)
    terms, unscreened = choose_pool(rule_sets, weights, config.max_terms, deadline, given=given)
    if capped := capped_weights(costs, [term.values for term in terms]):
        weights, first = capped, rule_within_cap(rule_sets, costs)
        terms, unscreened = choose_pool(
            rule_sets, weights, config.max_terms, deadline, first, given
        )
    problem: Problem[ZeroOneLoss] = _merged_problem(task, terms, weights)
    if not (frontier := search(problem, seed, deadline)):
        raise task.unmet_cap()
    for _ in range(_REFILLS if config.inputs == "values" and not unscreened else 0):
        best = best_of(frontier)
        pool = refilled_pool(rule_sets, terms, best, costs, config.max_terms, given)
        if len(pool) == best.size or deadline.out_of_time():
            break
        wider = _merged_problem(task, pool, weights)
        found = search(wider, seed, deadline)
        if not found or not best_of(found).beats(best):
            break
        terms, problem, frontier = pool, wider, found
    start = best_of(frontier)
    box = choose_box(problem, start)
    result = solve_mip(problem, box, start, deadline)
    return _Solved(terms, frontier, result, unscreened and box.whole)


def _solve_logistic(task: CardTask, rule_sets: Sequence[RuleSet]) -> _Solved:
    """Choose a pool, round its logistic fits, and solve the tangent program near the best."""
    weights, deadline = likelihood_weights(task.data), task.deadline
    terms, _ = choose_pool(rule_sets, weights, task.config.max_terms, deadline, given=task.given)
    problem: Problem[LogisticLoss] = _merged_problem(task, terms, weights)
    if not (frontier := logistic_frontier(problem, deadline)):
        raise task.unmet_cap()
    result = solve_tangents(problem, frontier, deadline)
    return _Solved(terms, frontier, result, whole=False)


def _merged_problem(
    task: CardTask, terms: Sequence[CandidateRule], weights: Likelihood
) -> Problem[Any]:
    """Merge the rows that are equal on all of a pool's terms, so that searches read fewer."""
    costs = task.costs
    first, merged = merge_rows([term.values for term in terms], len(costs.miss))
    event, non_event, miss, alarm = (
        np.bincount(merged, each).astype(np.float64) for each in (*weights, costs.miss, costs.alarm)
    )
    merged_costs = replace(costs, miss=miss, alarm=alarm)
    return task.problem(terms, first, Likelihood(event, non_event), merged_costs)


def _checked(task: CardTask, terms: Sequence[CandidateRule], solution: Solution) -> FrontierCard:
    """Write a solution as a card, and check that the unmerged rows give it the same objective."""
    is_free = task.data.intercept is None  # negating a rule moves the intercept
    intercept, rules = solution.intercept, []
    for place in np.flatnonzero(solution.points).tolist():
        term, points = terms[place], int(solution.points[place])
        rule = term.rule
        if (
            is_free
            and term.negation
            and reads_better_negated(term.values, task.data.weight, points)
        ):
            intercept, rule, points = intercept + points, term.negation, -points
        rules.append(rule.model_copy(update={"points": points}))
    # The logistic loss is the same at every intercept, so its search has not chosen one.
    needs_cut_off = is_free and task.config.loss == "logistic"
    found = task.measure(task.card(rules, None if needs_cut_off else intercept))
    if not abs(found.objective - solution.objective) < 1e-8:
        raise RuntimeError(
            f"The card's objective is {found.objective}, but the search had {solution.objective}."
        )
    return found
