"""Fit a scorecard, from the training rows to a checked card and the record of its fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import DataError, PipelineError
from rareselect.model.card import Card, Rule
from rareselect.scorecard.beam import beam_search
from rareselect.scorecard.candidates import CandidateRule, RuleSet, conjunction_sets, value_sets
from rareselect.scorecard.data import CardData
from rareselect.scorecard.diagnostics import card_warnings, generalisation_bound
from rareselect.scorecard.given import (
    clear_signs,
    given_terms,
    is_whole,
    measure_whole,
    unmet_cap,
    unsupported_points,
    widened,
    with_best_intercept,
)
from rareselect.scorecard.loss import (
    TIE,
    ClassWeights,
    LogisticLoss,
    Loss,
    ZeroOneLoss,
    cost_weights,
    likelihood_weights,
    mistake_costs,
)
from rareselect.scorecard.mip import choose_box, solve_mip, solve_tangents
from rareselect.scorecard.problem import (
    Deadline,
    PointSet,
    Problem,
    Solution,
    best_of,
    merge_rows,
    price_of_point,
)
from rareselect.scorecard.result import CardFit, FrontierCard, Scope, SolverReport, Stopped
from rareselect.scorecard.scip import MipResult
from rareselect.scorecard.screen import capped_weights, choose_pool, refilled_pool, rule_within_cap
from rareselect.scorecard.search import search
from rareselect.stats.arrays import Floats

# A rule that would hold on more of the rows than this is printed as its rarer opposite.
NEARLY_ALWAYS = 0.8
# How often a screened pool of values may be refilled from the best card's mistakes.
_REFILLS = 4


@dataclass(frozen=True)
class _Solved:
    """The best points at each size, and whether SCIP's region held every candidate card."""

    terms: Sequence[CandidateRule]
    problem: Problem[Loss]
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

    Raises `DataError` if the rows hold one class only, and `PipelineError` if time runs out before
    any card with a rule is found, or if a given intercept leaves none within the cap.
    """
    if data.label.all() or not data.label.any():
        raise DataError("A scorecard needs both events and non-events among the training rows.")
    if is_whole(config, data):
        return measure_whole(config, data)
    config, deadline = widened(config), Deadline(config.time_limit)
    costs = mistake_costs(config, data)
    rule_sets = _rule_sets(config, data) if config.search else []
    loss: Loss = costs
    if config.loss == "logistic":
        weights = likelihood_weights(data)
        loss = LogisticLoss(*weights)
        solved = _solve_logistic(config, data, rule_sets, costs, weights, deadline)
    else:
        solve = partial(_solve_zero_one, config, data, rule_sets, costs, seed, deadline)
        solved = _with_true_signs(config, data, solve)
    chosen = solved.result.solution
    if deadline.exceeded and not chosen.size:
        raise out_of_time(config)
    cards = {
        size: _checked(config, data, solved, solution, loss, costs)
        for size, solution in sorted({**solved.frontier, chosen.size: chosen}.items())
    }
    best = cards[chosen.size]
    frontier = tuple(found for size, found in cards.items() if size)
    solver = solver_report(solved.result, solved.whole, best.objective, deadline)
    forced = tuple(term.rule.text for term in solved.terms[: len(data.given)])
    # The bound counts cards that were fixed before the data was seen, as an edited one was not.
    bound = None
    if not data.given and data.intercept is None:
        bound = generalisation_bound(config, data, best.card, costs, sum(map(len, rule_sets)))
    return CardFit(
        card=best.card,
        objective=best.objective,
        loss=best.loss,
        c0=solved.problem.c0,
        c1=solved.problem.c1,
        solver=solver,
        frontier=frontier,
        stopped=why_stopped(config, max(cards), deadline),
        bound=bound,
        forced=forced,
        warnings=(
            *card_warnings(config, data, best.card, frontier, solver),
            *unsupported_points(data, best.card, forced, loss),
        ),
    )


def _rule_sets(config: ScorecardConfig, data: CardData) -> list[RuleSet]:
    if config.inputs == "values":
        return value_sets(data, PointSet.parse(config.points).largest)
    # Ranking needs graded risk, and a cap needs a stricter cut than the one that separates best.
    cap = config.max_false_positive_rate
    return conjunction_sets(data, cap, stepped=config.loss == "logistic" or cap is not None)


def _with_true_signs(
    config: ScorecardConfig, data: CardData, solve: Callable[[list[CandidateRule]], _Solved]
) -> _Solved:
    """Solve, and break a tie between the signs of a given rule by the direction of its risk.

    The 0-1 loss cannot see the points of a rule that changes no decision, but a ranking can.
    """
    given = given_terms(config, data)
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
        each.result.solution.objective - each.problem.c1 * np.abs(each.result.solution.points).sum()
        for each in (first, second)
    )
    return second if after <= before + TIE else first


def _solve_zero_one(
    config: ScorecardConfig,
    data: CardData,
    rule_sets: Sequence[RuleSet],
    costs: ZeroOneLoss,
    seed: int,
    deadline: Deadline,
    given: list[CandidateRule],
) -> _Solved:
    """Choose a pool, search it locally, and solve the MIP from the best card found."""
    weights = cost_weights(costs)
    terms, unscreened = choose_pool(rule_sets, weights, config.max_terms, deadline, given=given)
    if capped := capped_weights(costs, [term.values for term in terms]):
        weights, first = capped, rule_within_cap(rule_sets, costs)
        terms, unscreened = choose_pool(
            rule_sets, weights, config.max_terms, deadline, first, given
        )
    problem: Problem[ZeroOneLoss] = _problem(config, data, terms, costs, weights)
    frontier = _feasible(config, data, search(problem, seed, deadline))
    for _ in range(_REFILLS if config.inputs == "values" and not unscreened else 0):
        best = best_of(frontier)
        pool = refilled_pool(rule_sets, terms, best, costs, config.max_terms, given)
        if len(pool) == best.size or deadline.out_of_time():
            break
        wider = _problem(config, data, pool, costs, weights)
        found = search(wider, seed, deadline)
        if not found or not best_of(found).beats(best):
            break
        terms, problem, frontier = pool, wider, found
    start = best_of(frontier)
    box = choose_box(problem, start)
    result = solve_mip(problem, box, start, deadline)
    return _Solved(terms, problem, frontier, result, unscreened and box.whole)


def _solve_logistic(
    config: ScorecardConfig,
    data: CardData,
    rule_sets: Sequence[RuleSet],
    costs: ZeroOneLoss,
    weights: ClassWeights,
    deadline: Deadline,
) -> _Solved:
    """Choose a pool, run the beam search, and solve the tangent program near its best card."""
    given = given_terms(config, data)
    terms, _ = choose_pool(rule_sets, weights, config.max_terms, deadline, given=given)
    problem: Problem[LogisticLoss] = _problem(config, data, terms, costs, weights)
    frontier = _feasible(config, data, beam_search(problem, deadline))
    result = solve_tangents(problem, frontier, deadline)
    return _Solved(terms, problem, frontier, result, whole=False)


def _feasible(
    config: ScorecardConfig, data: CardData, frontier: dict[int, Solution]
) -> dict[int, Solution]:
    if not frontier:
        raise unmet_cap(config, data, "every card that was found flags too many non-events")
    return frontier


def _problem(
    config: ScorecardConfig,
    data: CardData,
    terms: Sequence[CandidateRule],
    costs: ZeroOneLoss,
    weights: ClassWeights,
) -> Problem[Any]:
    """Merge the rows that are equal on all of a pool's terms, so that searches read fewer."""
    first, merged = merge_rows([term.values for term in terms], len(costs.miss))
    event, non_event, miss, alarm = (
        np.bincount(merged, each).astype(np.float64) for each in (*weights, costs.miss, costs.alarm)
    )
    columns = np.array([term.values[first] for term in terms], dtype=np.float64)
    mistakes = replace(costs, miss=miss, alarm=alarm)
    # With a free intercept, any card can meet the cap by its cut-off.
    is_capped = None not in (data.intercept, costs.alarm_cap)
    return Problem(
        columns=columns.reshape(len(terms), len(first)),
        signs=np.array([term.sign for term in terms], dtype=np.int64),
        event=event,
        non_event=non_event,
        loss=LogisticLoss(event, non_event) if config.loss == "logistic" else mistakes,
        allowed=PointSet.parse(config.points),
        max_terms=config.max_terms,
        c0=config.c0,
        c1=price_of_point(config, costs),
        given=tuple(rule.points for rule in data.given),
        intercept=data.intercept,
        cap=mistakes if is_capped else None,
    )


def _checked(
    config: ScorecardConfig,
    data: CardData,
    solved: _Solved,
    solution: Solution,
    loss: Loss,
    costs: ZeroOneLoss,
) -> FrontierCard:
    """Write a solution as a card, and measure that card again on the unmerged rows."""
    reorder = config.inputs == "rules" and config.search
    card = _card(solved.terms, solution, data.weight, reorder, turn=data.intercept is None)
    columns, rows = data.columns, len(data.label)
    if config.loss == "logistic" and data.intercept is None:
        card = with_best_intercept(card.rules, data, costs)
    value = loss.value(card.total(columns, rows).astype(np.float64))
    objective = value + solved.problem.penalty(solution.points)
    if not abs(objective - solution.objective) < 1e-8:
        raise RuntimeError(
            f"The card's objective is {objective}, but the search had {solution.objective}."
        )
    return FrontierCard(card=card, loss=value, objective=objective)


def _card(
    terms: Sequence[CandidateRule], solution: Solution, weight: Floats, reorder: bool, turn: bool
) -> Card:
    """Write a solution as a card. One-condition rules add risk, unless they would mostly hold.

    Fractional totals depend on the order of their sum, so only yes/no rules may be reordered.
    To `turn` a rule into its negation moves the intercept, which a given one forbids.
    """
    intercept = solution.intercept
    rules: list[Rule] = []
    for place in np.flatnonzero(solution.points).tolist():
        term, points = terms[place], int(solution.points[place])
        rule = term.rule
        if turn and term.negation and reads_better_turned(term.values, weight, points):
            intercept, rule, points = intercept + points, term.negation, -points
        rules.append(rule.model_copy(update={"points": points}))
    if reorder:
        rules.sort(key=lambda rule: (-rule.points, rule.text))
    return Card(intercept=intercept, rules=tuple(rules))


def why_stopped(config: ScorecardConfig, largest: int, deadline: Deadline) -> Stopped:
    """Say why the frontier ends at a card of `largest` rules."""
    if not config.search:
        return "given"
    if largest == config.max_terms:
        return "max_terms"
    return "time_limit" if deadline.exceeded else "no_gain"


def out_of_time(config: ScorecardConfig) -> PipelineError:
    return PipelineError(
        f"scorecard.time_limit = {config.time_limit:g} s passed before any card was found. "
        "Raise it."
    )


def reads_better_turned(holds: NDArray[Any], weight: Floats, points: int) -> bool:
    """Say whether to print a rule's negation. Rules add risk, unless they would mostly hold."""
    share = float(weight @ holds / weight.sum())
    return share > NEARLY_ALWAYS or (points < 0 and share >= 1 - NEARLY_ALWAYS)


def solver_report(
    result: MipResult, whole: bool, objective: float, deadline: Deadline
) -> SolverReport:
    """Say how the MIP ended. `whole` is whether its region held every candidate card."""
    scope: Scope = "global" if whole else "restricted"
    shortfall = objective - result.bound
    return SolverReport(
        status="time_limit" if deadline.exceeded else result.status,
        gap=shortfall / objective if shortfall > 1e-9 else 0.0,
        scope=scope if result.exact else "approximate",
    )
