"""Count how often each term, feature, characteristic and rule is chosen without each fold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding, InputError
from rareselect.features.catalog import Catalog, merged
from rareselect.features.scales import balance
from rareselect.fit import FitSpec, Fitted, fit
from rareselect.model.bands import Characteristic
from rareselect.model.card import Rule
from rareselect.model.characteristics import subjects
from rareselect.runtime.checkpoints import Stages
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample
from rareselect.stats.arrays import Floats

_SAME_RULE = 0.8  # the least correlation between two rules that count as one
_MOST_ROWS = 50_000  # on which rules are compared
_FEW_EVENTS = 5  # in a fold
_SCHEMA = {
    "kind": pl.String,
    "name": pl.String,
    "in_model": pl.Boolean,
    "folds": pl.Int64,
    "same_sign": pl.Int64,
    "forced": pl.Boolean,
}


class _Line(NamedTuple):
    kind: str
    name: str
    in_model: bool
    folds: int
    same_sign: int
    forced: bool


def fold_findings(pipeline: Pipeline, sample: Sample, rests: Sequence[Sample]) -> Iterator[Finding]:
    """Refuse folds that leave nothing to learn from, and warn of those with hardly any events."""
    key, group = f"selection.folds = {len(rests)}", pipeline.split.group
    clusters = f'values of "{group}"' if group else "entities" if pipeline.data.entity else "rows"
    for what, counts in (
        ("event", [rest.events for rest in rests]),
        ("non-event", [rest.rows - rest.events for rest in rests]),
    ):
        if not all(counts):
            message = (
                f"{key}: every sampled training {what} is in one fold, so nothing can be fitted "
                f"without it. Too few {clusters} have one. Remove selection.folds."
            )
            yield Finding("empty_fold", message)
            return
    if (fewest := min(sample.events - rest.events for rest in rests)) < _FEW_EVENTS:
        yield Finding(
            "few_events",
            f"{key}: one fold holds only {fewest} of the {sample.events:,} training events. "
            "Leaving it out changes little, so folds.parquet makes the choices look steadier than "
            f"they are. It needs fewer folds, or more {clusters} with an event.",
        )


def fit_folds(
    rests: Sequence[Sample], spec: FitSpec, final: Fitted, stages: Stages
) -> tuple[list[Fitted], list[Finding]]:
    """Repeat the fit on the sample without each fold, and return the fits that succeed.

    Fewer rows may not support what the pipeline asks for. That is only a warning, since the model
    itself is sound.
    """
    spec, fits, findings = replace(spec, full_sample=final.requests), [], []
    no_card = spec.pipeline.scorecard.model_copy(update={"enabled": False})
    terms_alone = replace(spec, pipeline=spec.pipeline.model_copy(update={"scorecard": no_card}))
    for number, rest in enumerate(rests, 1):
        own = stages.prefixed(f"fold_{number}_")
        try:
            fits.append(fit(rest, spec, own))
        except InputError as error:
            has_terms = f"{own.prefix}selection" in own.seconds
            fits += [fit(rest, terms_alone, own)] if has_terms else []
            lost = "no card could be fitted" if has_terms else "nothing could be fitted"
            message = (
                f"selection.folds: without fold {number}, {lost}, so folds.parquet counts one "
                f"fold fewer{' for the card' * has_terms}. {error}"
            )
            findings.append(Finding("failed_fold", message))
    return fits, findings


def folds_table(
    engine: Engine, sample: Sample, final: Fitted, folds: Sequence[Fitted]
) -> pl.DataFrame:
    """Return folds.parquet. Of each kind, the model's own come first, and then the commonest."""
    kinds = (
        _tally("term", _terms(final), [_terms(fold) for fold in folds]),
        _tally("feature", _features(final), [_features(fold) for fold in folds]),
        _characteristics(final, folds),
        _rules(engine, sample, final, folds),
    )
    lines = [
        line
        for kind in kinds
        for line in sorted(kind, key=lambda line: (not line.in_model, -line.folds, line.name))
    ]
    return pl.DataFrame(list(map(tuple, lines)), _SCHEMA, orient="row")


class _Chosen(NamedTuple):
    name: str
    sign: int
    forced: bool


_ByFactors = dict[tuple[str, ...], _Chosen]


def _terms(fitted: Fitted) -> _ByFactors:
    """Key the terms by their factors' names, since each fold learns and orders its own inputs."""
    learned, selection = fitted.learned, fitted.selection
    terms = zip(selection.terms, selection.estimates, strict=True) if selection else ()
    return {
        tuple(sorted(each.name for each in learned.factors(term))): _Chosen(
            learned.text(term), int(np.sign(estimate)), term in learned.forced
        )
        for term, estimate in terms
        if term
    }


def _features(fitted: Fitted) -> _ByFactors:
    """A feature's sign is that of the score's change from its low end to its high end."""
    learned, selection = fitted.learned, fitted.selection
    if selection is None:
        return {}

    def value(position: int, feature: str, end: int) -> float:
        """Return an input with `feature` at its end 0 or -1, and every other at its mean."""
        each, mean = learned.inputs[position - 1], learned.means[position - 1]
        if each.feature != feature:
            return mean
        spread = learned.deviations[position - 1]
        return (each.levels or (mean - spread, mean + spread))[end]

    def score(feature: str, end: int) -> float:
        terms = zip(selection.terms, selection.estimates, strict=True)
        return sum(b * prod(value(at, feature, end) for at in term) for term, b in terms)

    forced = {each.feature for term in learned.forced for each in learned.factors(term)}
    read = {each.feature for term in selection.terms for each in learned.factors(term)}
    return {
        (name,): _Chosen(name, int(np.sign(score(name, -1) - score(name, 0))), name in forced)
        for name in read
    }


def _tally(kind: str, final: _ByFactors, folds: Sequence[_ByFactors]) -> Iterator[_Line]:
    for key in dict.fromkeys(key for chosen in (final, *folds) for key in chosen):
        found = [fold[key] for fold in folds if key in fold]
        signs = [each.sign for each in found]
        yield _line(kind, final.get(key) or found[0], key in final, signs)


def _line(kind: str, chosen: _Chosen, in_model: bool, signs: list[int]) -> _Line:
    same = signs.count(chosen.sign) if in_model else max(map(signs.count, signs))
    return _Line(kind, chosen.name, in_model, len(signs), same, in_model and chosen.forced)


def _characteristics(final: Fitted, folds: Sequence[Fitted]) -> Iterator[_Line]:
    """Match characteristics by name, whatever their bands, and compare how their points run."""
    cards = [each.card.fit.card.characteristics if each.card else () for each in (final, *folds)]
    first = {each.feature: each for card in reversed(cards) for each in card}
    forced = final.card.fit.forced if final.card else ()
    chosen: list[_ByFactors] = [
        {
            (c.feature,): _Chosen(c.feature, _agreement(c, first[c.feature]), c.feature in forced)
            for c in card
        }
        for card in cards
    ]
    return _tally("characteristic", chosen[0], chosen[1:])


def _agreement(one: Characteristic, other: Characteristic) -> int:
    """Return the sign of the covariance of two bandings' points, over the cases that they part.

    The nulls count as a case only if either banding gives the same points to every value.
    """
    both = one, other
    if one.is_category:
        listed = {level for each in both for group in each.groups or () for level in group}
        levels = pl.Series([*sorted(listed), "", None], dtype=pl.String)  # "" is never listed
        places = [each.band_of_levels(levels) for each in both]
    else:
        cuts = np.unique([*one.cuts, *other.cuts])
        numbers = np.r_[-np.inf, cuts, np.nextafter(cuts, np.inf), np.nan]
        places = [each.band_of_numbers(numbers) for each in both]
    points = np.array([np.take(each.points, at) for each, at in zip(both, places, strict=True)])
    points = points[:, :-1] if np.ptp(points[:, :-1], axis=1).all() else points
    if not np.ptp(points, axis=1).any():  # only their missing codes have points
        return 1
    return int(np.sign(np.cov(points)[0, 1].round(9)))


def _rules(
    engine: Engine, sample: Sample, final: Fitted, folds: Sequence[Fitted]
) -> Iterator[_Line]:
    """Match the folds' rules to the card's, and then the rest to the most typical among them."""
    if final.card is None:
        return
    own = final.card.fit.card.rules
    waiting = [(k, rule) for k, f in enumerate(folds) if f.card for rule in f.card.fit.card.rules]
    if not own and not waiting:
        return
    catalog = merged([final.learned.catalog, *(fold.learned.catalog for fold in folds)])
    alike = _correlations(engine, sample, catalog, [*own, *(rule for _, rule in waiting)])

    def pairs(anchors: Sequence[Rule]) -> dict[tuple[int, str], tuple[Rule, float]]:
        """Give each anchor at most one rule of each fold, taking the most alike pairs first."""
        near = [
            (a, k, rule, alike[a.text].get(rule.text, 0)) for a in anchors for k, rule in waiting
        ]
        near = [pair for pair in near if abs(pair[3]) >= _SAME_RULE]
        near.sort(key=lambda pair: (pair[0].text != pair[2].text, -abs(pair[3])))
        found: dict[tuple[int, str], tuple[Rule, float]] = {}
        taken = set()
        for anchor, k, rule, correlation in near:
            if (k, anchor.text) not in found and (k, rule.text) not in taken:
                found[k, anchor.text] = rule, correlation
                taken.add((k, rule.text))
        return found

    def take(anchors: Sequence[Rule], forced: Sequence[str] | None) -> Iterator[_Line]:
        signs = defaultdict(list)
        for (k, text), (rule, correlation) in pairs(anchors).items():
            signs[text].append(int(np.sign(rule.points * correlation)))
            waiting.remove((k, rule))
        for rule in anchors:
            chosen = _Chosen(rule.text, int(np.sign(rule.points)), rule.text in (forced or ()))
            yield _line("rule", chosen, forced is not None, signs[rule.text])

    def support(rule: Rule) -> float:
        return sum(abs(correlation) for _, correlation in pairs([rule]).values())

    yield from take(own, final.card.fit.forced)
    for k, rule in sorted(waiting, key=lambda each: (-round(support(each[1]), 9), each[1].text)):
        if (k, rule) in waiting:
            yield from take([rule], None)


def _correlations(
    engine: Engine, sample: Sample, catalog: Catalog, rules: Sequence[Rule]
) -> dict[str, dict[str, float]]:
    """Return, by their texts, the correlation of each two rules that ask about the same features.

    Events and non-events weigh equally. A rule and its opposite have a correlation of -1.
    """
    names = list(dict.fromkeys(name for rule in rules for name in rule.features))
    table = sample.tabulate(engine, catalog, names, _MOST_ROWS)
    columns = dict(zip(names, table.values, strict=True))
    weight = balance(table.label, table.weight) / 2
    groups: dict[tuple[str, ...], dict[str, Rule]] = defaultdict(dict)
    for rule in rules:
        groups[subjects(rule, catalog)][rule.text] = rule

    def standardised(rule: Rule) -> Floats:
        values = rule.values(columns).astype(float)
        values[np.isnan(values)] = np.nanmean(values)  # a fold may have left out the only nulls
        centred = (values - weight @ values) * np.sqrt(weight)
        return centred / np.linalg.norm(centred) if np.ptp(values) else 0 * centred

    found = {}
    for group in groups.values():
        vectors = np.array([standardised(rule) for rule in group.values()])
        for text, row in zip(group, (vectors @ vectors.T).round(9).tolist(), strict=True):
            found[text] = dict(zip(group, row, strict=True)) | {text: 1.0}
    return found
