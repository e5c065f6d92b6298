"""Fit a card to a guide's risks, and measure it and its smaller cards on the real labels."""

from dataclasses import replace
from functools import reduce

import numpy as np

from rareselect.config.scorecard import ScorecardConfig
from rareselect.model.card import Rule
from rareselect.scorecard.assembly import CardTask, reads_better_negated
from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.candidates import CandidateRule
from rareselect.scorecard.conditions import condition_of, holds
from rareselect.scorecard.guided.growth import DraftCard, grow
from rareselect.scorecard.guided.target import Guidance, SoftLabels
from rareselect.scorecard.loss import LogisticLoss
from rareselect.scorecard.mip import solve_tangents
from rareselect.scorecard.problem import Solution
from rareselect.scorecard.result import CardFit
from rareselect.scorecard.rounding import whole_points
from rareselect.stats.arrays import Floats


def fit_guided_card(config: ScorecardConfig, binned: BinnedRows, guidance: Guidance) -> CardFit:
    """Fit a card to the guide's risks, and return it with the smaller cards found on the way.

    The objective is that of `fit_card` under the logistic loss, with the guide's risks as labels.
    A search on histograms chooses the rules, their points are rounded, and SCIP improves those of
    the best card. The intercept, and every loss that is reported, come from the real labels.
    """
    task = CardTask(config, binned.data)
    deadline = task.deadline
    # A cap that binds the points is checked on every row, so none may be thinned away.
    target = SoftLabels.of(task.data, guidance.log_odds, thin=not task.cap_binds_points)
    null = LogisticLoss(*target.loss).null
    c0 = max(config.c0, guidance.least_gain / null)

    rules: dict[int, list[Rule]] = {}
    solutions: dict[int, Solution] = {}
    for draft in grow(task, binned, target, guidance.importance, c0 * null):
        terms, flips = _terms(task, binned, draft)
        problem = replace(task.problem(terms, target.rows, target.loss, task.costs), c0=c0)
        hessian = draft.fit.profile_hessian() * np.outer(flips, flips)
        found = whole_points(problem, draft.fit.coefficients[1:] * flips, hessian)
        if found and (found.size not in solutions or found.beats(solutions[found.size])):
            rules[found.size], solutions[found.size] = [term.rule for term in terms], found
            if found is min(solutions.values(), key=lambda each: (each.objective, each.size)):
                start, best_problem = found, problem
    if not solutions:
        raise task.unmet_cap()
    result = solve_tangents(best_problem, {start.size: start}, deadline)
    size = result.solution.size
    rules[size], solutions[size] = rules[start.size], result.solution

    cards = {
        count: task.measure(task.card(_with_points(rules[count], solution), task.data.intercept))
        for count, solution in solutions.items()
        if count <= size
    }
    solver = result.report(result.solution.objective, deadline)
    return task.assemble(cards, size, solver, capped=task.cap_binds_points and len(terms) > size)


def _terms(
    task: CardTask, binned: BinnedRows, draft: DraftCard
) -> tuple[list[CandidateRule], Floats]:
    """Write out a draft's rules. Also return -1 for each that was negated, and 1 for the others."""
    terms = list(task.given)
    flips = np.ones(len(terms) + len(draft.rules))
    for codes, sign in zip(draft.rules, draft.signs.tolist(), strict=True):
        values = reduce(np.logical_and, (holds(binned.bins, code) for code in codes))
        if len(codes) == 1 and reads_better_negated(values, task.data.weight, sign):
            codes, values, sign, flips[len(terms)] = (codes[0] ^ 1,), ~values, -sign, -1
        rule = Rule(conditions=tuple(condition_of(binned, code) for code in codes), points=0)
        terms.append(CandidateRule(rule, values, sign))
    return terms, flips


def _with_points(rules: list[Rule], solution: Solution) -> list[Rule]:
    pairs = zip(rules, solution.points.tolist(), strict=True)
    return [rule.model_copy(update={"points": points}) for rule, points in pairs]
