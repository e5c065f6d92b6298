"""Fit a banded card: search for its characteristics, choose whole points, and record the fit."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.scorecard.assembly import CardTask
from rareselect.scorecard.bands.banding import Limits, best_banding
from rareselect.scorecard.bands.candidates import Candidate
from rareselect.scorecard.bands.characteristic import characteristic_of, given_points
from rareselect.scorecard.bands.points import PointsProblem
from rareselect.scorecard.bands.search import CardDraft, Search
from rareselect.scorecard.bands.target import LabelledSample
from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.evidence import Evidence
from rareselect.scorecard.problem import PointSet
from rareselect.scorecard.result import CardFit, SolverReport, Stopped
from rareselect.stats.arrays import Floats, Ints

_PROFILES = 50
# A characteristic must save at least this share of the loss, even if `c0` asks for less.
_LEAST_SAVING = 0.0001
_PROFILE_PRICE = 2.0  # what a cut must gain in a feature that is banded alone, in log-likelihood


def candidates_of(config: ScorecardConfig, binned: BinnedRows) -> list[Candidate]:
    """Return every feature in bins. Those that the pipeline gives come first, in its order."""
    data, order = binned.data, {name: place for place, name in enumerate(config.bands)}
    evidence = Evidence(data, config.min_events)
    places = {each.name: place for place, each in enumerate(data.inputs)}
    found = []
    for each in sorted(data.subjects, key=lambda each: order.get(each.name, len(order))):
        given = config.bands.get(each.name)
        if each.levels is None:
            cuts, bins = binned.cuts[places[each.name]], binned.bins[places[each.name]]
            found.append(Candidate.of_number(each, evidence, cuts, bins, given))
        else:
            found.append(Candidate.of_category(each, evidence, given))
    return found


def fit_banded_card(
    task: CardTask, candidates: Sequence[Candidate], guide: Floats | None
) -> CardFit:
    """Fit the card to the `guide`'s log-odds for the training rows, or else to their labels."""
    config = task.config
    offered = [each for each in candidates if each.given or (config.search and each.ordered)]
    empty = {0: task.measure(_card(task, []))}
    if not offered:
        return task.assemble(empty, 0, None)
    target = LabelledSample(offered[0].evidence, offered, guide)
    least_gain = max(config.c0, _LEAST_SAVING) * target.null_loss
    search = Search(offered, target, config.max_bands, least_gain)
    draft, offer = search.run(config.max_terms, task.deadline)

    card, gap, status = _card(task, []), 0.0, None
    if draft.bandings:
        problem = _problem(task, target, draft)
        points = problem.start
        if problem.free.any():
            points, status, gap = problem.solve(task.deadline)
        card = _card(task, _characteristics(draft, problem.split(points)))
    if np.isinf(task.costs.value(task.total(card))):
        raise task.unmet_cap("the card flags too many non-events")
    cards, drafts = empty, [*_shorter(search, draft)]
    if offer:  # what one more characteristic would buy
        drafts.append(search.plus(draft, offer))
    for each in drafts:
        if each.bandings:
            problem = _problem(task, target, each)
            other = _card(task, _characteristics(each, problem.split(problem.start)))
            cards[other.size] = task.measure(other)
    cards[card.size] = best = task.measure(card)

    solver = None
    if status or task.deadline.exceeded:
        status = "time_limit" if task.deadline.exceeded or not status else status
        share = min(1.0, gap / target.null_loss / max(best.objective, 1e-12))
        solver = SolverReport(status=status, gap=round(share, 12), scope="approximate")
    fit = task.assemble(cards, card.size, solver)
    stopped: Stopped = fit.stopped if fit.stopped in ("given", "time_limit") else "no_gain"
    if offer and offer.is_earned and card.size == config.max_terms:
        stopped = "max_terms"
    warnings = (*fit.warnings, *_given_findings(config, offered, card))
    forced = tuple(config.bands)
    return fit.model_copy(update={"stopped": stopped, "forced": forced, "warnings": warnings})


def profiles(
    config: ScorecardConfig, candidates: Sequence[Candidate], card: Card, read: Collection[str]
) -> tuple[Characteristic, ...]:
    """Band the strongest features that are not on the card, each alone and on the real labels.

    The features that a card of rules has `read` come first, since it has no bands of its own.
    """
    banded = {each.feature for each in card.characteristics}
    others = [each for each in candidates if each.ordered and each.subject.name not in banded]
    others.sort(key=lambda each: (each.subject.name not in read, -each.strength))
    found = []
    for each in others[: _PROFILES + sum(each.subject.name in read for each in others)]:
        rate = each.events.sum() / each.rows.sum()
        limits = Limits(config.max_bands, _PROFILE_PRICE * each.evidence.inflation)
        gradient, curvature = each.events - rate * each.rows, rate * (1 - rate) * each.rows
        banding = best_banding(each, gradient, curvature, limits, must_cut=True)
        found.append(characteristic_of(banding, np.arange(banding.terms + 1) + 1).without_points())
    return tuple(found)


def _problem(task: CardTask, target: LabelledSample, draft: CardDraft) -> PointsProblem:
    given = np.concatenate([given_points(each) for each in draft.bandings])
    allowed = PointSet.parse(task.config.points)
    return PointsProblem(draft, given, allowed, task.c1 * target.null_loss)


def _characteristics(draft: CardDraft, points: Sequence[Ints]) -> list[Characteristic]:
    """Return those that were given, and then those that have points, the most telling first."""
    kept = [
        (
            bool(each.candidate.given),
            float(each.mass @ np.abs(values)),
            characteristic_of(each, values),
        )
        for each, values in zip(draft.bandings, points, strict=True)
        if each.candidate.given or values.min() < values.max()
    ]
    kept.sort(key=lambda each: -np.inf if each[0] else -each[1])
    return [each[2] for each in kept]


def _card(task: CardTask, characteristics: Sequence[Characteristic]) -> Card:
    """Make a card with the given intercept, or else the cheapest cut-off that meets the cap."""
    card, intercept = Card(intercept=0, characteristics=tuple(characteristics)), task.data.intercept
    if intercept is None:
        intercept = task.costs.best_intercept(task.total(card))
    return card.model_copy(update={"intercept": intercept})


def _shorter(search: Search, draft: CardDraft) -> Iterator[CardDraft]:
    """Yield the drafts that are left as the weakest characteristic is removed, again and again."""
    while (place := search.weakest(draft)) is not None:
        yield (draft := search.minus(draft, place))


def _given_findings(
    config: ScorecardConfig, candidates: Sequence[Candidate], card: Card
) -> Iterator[Finding]:
    """Say where the fitted points of a given characteristic are not what its entry suggests."""
    for candidate, each in zip(candidates[: len(config.bands)], card.characteristics, strict=False):
        if config.bands[each.feature].points is not None:
            continue
        key = f'scorecard.bands: "{each.feature}"'
        if thin := int((~np.diag(candidate.supported, 1)).sum()) * candidate.is_cut:
            yield Finding(
                "given_band_thin",
                f"{key} has {thin} band{'s' * (thin > 1)} with less support than "
                f"scorecard.min_events = {config.min_events}. Such a band shares the points of a "
                "neighbour. To set them apart, give the points or lower that key.",
            )
        if len(set(each.points)) == 1:
            yield Finding(
                "given_bands_idle",
                f"{key} has the same points in every band, because beside the other "
                "characteristics it adds too little to earn one. Give its points, or remove it.",
            )
