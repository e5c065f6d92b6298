"""Fit a card to a guide's risks, and measure it and its smaller cards on the real labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding
from rareselect.model.card import Card, Rule
from rareselect.scorecard.candidates import CandidateRule
from rareselect.scorecard.data import CardData
from rareselect.scorecard.diagnostics import card_warnings
from rareselect.scorecard.fit import out_of_time, reads_better_turned, solver_report, why_stopped
from rareselect.scorecard.given import (
    given_terms,
    unmet_cap,
    unsupported_points,
    widened,
    with_best_intercept,
)
from rareselect.scorecard.guided.bins import BinnedRows, holds
from rareselect.scorecard.guided.growth import DraftCard, grow
from rareselect.scorecard.guided.points import whole_points
from rareselect.scorecard.guided.target import Guidance, SoftFit, SoftLabels
from rareselect.scorecard.loss import LogisticLoss, ZeroOneLoss, likelihood_weights, mistake_costs
from rareselect.scorecard.mip import solve_tangents
from rareselect.scorecard.problem import Deadline, PointSet, Problem, Solution, price_of_point
from rareselect.scorecard.result import CardFit, FrontierCard


@dataclass(frozen=True)
class _Rounded:
    """A draft's rules with whole points."""

    rules: list[Rule]
    solution: Solution
    draft: DraftCard


def fit_guided_card(config: ScorecardConfig, binned: BinnedRows, guidance: Guidance) -> CardFit:
    """Fit a card to the guide's risks, and return it with the smaller cards found on the way.

    The objective is that of `fit_card` under the logistic loss, with the guide's risks as labels.
    A search on histograms chooses the rules, their points are rounded, and SCIP improves those of
    the best card. The intercept, and every loss that is reported, come from the real labels.
    """
    data, config = binned.data, widened(config)
    deadline, costs = Deadline(config.time_limit), mistake_costs(config, data)
    # With a free intercept, the card meets the cap afterwards, by its cut-off.
    cap = None if None in (data.intercept, costs.alarm_cap) else costs
    target = SoftLabels.of(data, guidance.log_odds, thin=cap is None)
    loss, given = LogisticLoss(target.event, target.non_event), given_terms(config, data)
    c0, c1 = max(config.c0, guidance.least_gain / loss.null), price_of_point(config, costs)

    def problem_of(terms: Sequence[CandidateRule]) -> Problem[LogisticLoss]:
        columns = np.array([term.values[target.rows] for term in terms], np.float64)
        return Problem(
            columns=columns.reshape(len(terms), len(target.rows)),
            signs=np.array([term.sign for term in terms], np.int64),
            event=target.event,
            non_event=target.non_event,
            loss=loss,
            allowed=PointSet.parse(config.points),
            max_terms=config.max_terms,
            c0=c0,
            c1=c1,
            given=tuple(rule.points for rule in data.given),
            intercept=data.intercept,
            cap=cap,
        )

    found: dict[int, _Rounded] = {}
    most = config.max_terms if config.search else len(given)
    for draft in grow(binned, target, guidance.importance, given, most, c0 * loss.null, deadline):
        terms, fit = _terms(binned, given, draft)
        if solution := whole_points(problem_of(terms), fit):
            rival = found.get(solution.size)
            if rival is None or solution.beats(rival.solution):
                found[solution.size] = _Rounded([term.rule for term in terms], solution, draft)
    if not found:
        raise unmet_cap(config, data, "every card that was found flags too many non-events")
    start = min(found.values(), key=lambda each: (each.solution.objective, each.solution.size))
    if deadline.exceeded and not start.solution.size:
        raise out_of_time(config)
    problem = problem_of(_terms(binned, given, start.draft)[0])
    result = solve_tangents(problem, {start.solution.size: start.solution}, deadline)
    size = result.solution.size
    found[size] = _Rounded(start.rules, result.solution, start.draft)

    real = LogisticLoss(*likelihood_weights(data))
    cards = {n: _measured(config, data, found[n], real, costs) for n in sorted(found) if n <= size}
    best, frontier = cards[size], tuple(each for n, each in cards.items() if n)
    solver = solver_report(result, False, result.solution.objective, deadline)
    forced = tuple(term.rule.text for term in given)
    stopped, warnings = why_stopped(config, size, deadline), list[Finding]()
    if stopped == "no_gain" and cap is not None and len(given) + len(draft.rules) > size:
        stopped, warnings = "cap", [_held_back(config, data, size)]
    return CardFit(
        card=best.card,
        objective=best.objective,
        loss=best.loss,
        c0=config.c0,
        c1=c1,
        solver=solver,
        frontier=frontier,
        stopped=stopped,
        bound=None,
        forced=forced,
        warnings=(
            *warnings,
            *card_warnings(config, data, best.card, frontier, solver),
            *unsupported_points(data, best.card, forced, real),
        ),
    )


def _held_back(config: ScorecardConfig, data: CardData, size: int) -> Finding:
    return Finding(
        "card_capped",
        f"The scorecard has only {size} of the rules that the guide supports. With (intercept) at "
        f"{data.intercept} points, longer cards do no better within "
        f"scorecard.max_false_positive_rate = {config.max_false_positive_rate:g}. Remove "
        "(intercept) from scorecard.rules, so that the cut-off can meet the cap.",
    )


def _terms(
    binned: BinnedRows, given: Sequence[CandidateRule], draft: DraftCard
) -> tuple[list[CandidateRule], SoftFit]:
    """Write out a draft's rules. One-condition rules add risk, unless they would mostly hold."""
    terms, weight = list(given), binned.data.weight
    turns = np.ones(len(given) + len(draft.rules))
    for codes, sign in zip(draft.rules, draft.signs.tolist(), strict=True):
        values = reduce(np.logical_and, (holds(binned.bins, code) for code in codes))
        if len(codes) == 1 and reads_better_turned(values, weight, sign):
            codes, values, sign, turns[len(terms)] = (codes[0] ^ 1,), ~values, -sign, -1
        rule = Rule(conditions=tuple(map(binned.condition, codes)), points=0)
        terms.append(CandidateRule(rule, values, sign))
    return terms, draft.fit.turned(turns)


def _measured(
    config: ScorecardConfig, data: CardData, found: _Rounded, loss: LogisticLoss, costs: ZeroOneLoss
) -> FrontierCard:
    """Write a solution as a card, and measure it on the real labels of every row."""
    points = found.solution.points.tolist()
    rules = [
        r.model_copy(update={"points": p}) for r, p in zip(found.rules, points, strict=True) if p
    ]
    if config.search:
        rules.sort(key=lambda rule: (-rule.points, rule.text))
    if data.intercept is None:
        card = with_best_intercept(tuple(rules), data, costs)
    else:
        card = Card(intercept=data.intercept, rules=tuple(rules))
    value = loss.value(card.total(data.columns, len(data.label)).astype(np.float64))
    penalty = config.c0 * len(rules) + price_of_point(config, costs) * sum(map(abs, points))
    return FrontierCard(card=card, loss=value, objective=value + penalty)
