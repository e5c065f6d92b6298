"""The rules that a pipeline gives: as terms of a card, and the checks of their fitted points."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding
from rareselect.model.card import Card, Rule
from rareselect.model.totals import INTERCEPT
from rareselect.scorecard.candidates import CandidateRule, median_fill, require_small
from rareselect.scorecard.conditions import direction
from rareselect.scorecard.data import CardData
from rareselect.scorecard.logistic import LogisticFit, standardised
from rareselect.scorecard.loss import TIE, Loss, likelihood_weights
from rareselect.scorecard.problem import PointSet
from rareselect.stats.arrays import Ints

# A coefficient within this many standard errors of 0 has no clear sign.
_CLEAR = 2.0


def is_intercept(text: str) -> bool:
    """Return whether a given rule's text names the intercept."""
    return "".join(text.split()).lower() == INTERCEPT


def widened(config: ScorecardConfig) -> ScorecardConfig:
    """Raise `max_terms` and `points` to hold what is given, unless the pipeline sets them."""
    sizes = [abs(each.points or 0) for each in config.rules if not is_intercept(each.rule)]
    sizes += [max(map(abs, each.all_points), default=0) for each in config.bands.values()]
    needed = {"max_terms": len(sizes), "points": max(sizes, default=0)}
    unset = needed.keys() - config.model_fields_set
    return config.model_copy(update={key: max(getattr(config, key), needed[key]) for key in unset})


def is_whole(config: ScorecardConfig, data: CardData) -> bool:
    """Return whether the pipeline gives every rule and its points, so that no search is needed."""
    return not config.search and all(rule.points for rule in data.given)


def signs_asked(rule: Rule, signs: Mapping[str, int]) -> set[int]:
    """Return the signs that a rule's points must have, given those of its features."""
    if rule.value_of is not None:
        return {signs[rule.value_of]} - {0}
    return {signs[each.feature] * direction(each) for each in rule.conditions} - {0}


def given_terms(config: ScorecardConfig, data: CardData) -> list[CandidateRule]:
    """Return the given rules as terms. They have no negation, so a card prints them as they are."""
    signs = {each.name: each.required_sign for each in (*data.inputs, *data.given_inputs)}
    terms, columns = [], data.columns
    for rule in data.given:
        filled = rule
        if (name := rule.value_of) is not None:
            require_small(name, columns[name], PointSet.parse(config.points).largest)
            if rule.fill is None:
                filled = rule.model_copy(update={"fill": median_fill(columns[name], data.weight)})
        terms.append(CandidateRule(filled, filled.values(columns), sum(signs_asked(rule, signs))))
    return terms


def clear_signs(data: CardData, values: Sequence[NDArray[Any]]) -> Ints:
    """Return the sign of each rule in a logistic fit of them all, or 0 where it is not clear."""
    fit = LogisticFit.intercept_only(likelihood_weights(data))
    fit = fit.plus(np.array([standardised(each) for each in values]))
    z = (fit.coefficients / np.sqrt(np.diag(fit.covariance)))[1:]
    return np.where(np.abs(z) >= _CLEAR, np.sign(z), 0).astype(np.int64)


def unsupported_points(
    data: CardData, card: Card, forced: tuple[str, ...], loss: Loss
) -> Iterator[Finding]:
    """Warn of each given rule whose fitted points the data would not have given it.

    `forced` has the texts of `data.given`, as the card prints them.
    """
    fitted = {text for text, rule in zip(forced, data.given, strict=True) if not rule.points}
    if not fitted:
        return
    columns, rows = data.columns, len(data.label)
    values = [rule.values(columns) for rule in card.rules]
    signs = clear_signs(data, values)
    total = card.total(columns, rows).astype(np.float64)
    for place, rule in enumerate(card.rules):
        if rule.text not in fitted:
            continue
        rest = total - rule.points * values[place]
        if data.intercept is None:
            rest += loss.best_intercept(rest)
        if not signs[place]:
            why = "beside the other rules, the data cannot tell whether it raises or lowers risk"
        elif signs[place] * rule.points < 0:
            why = f"beside the other rules, it {'raises' if signs[place] > 0 else 'lowers'} risk"
        elif loss.value(rest) <= loss.value(total) + TIE:
            why = "the training loss would be no higher at 0 points"
        else:
            continue
        yield Finding(
            "given_rule_unsupported",
            f'scorecard.rules: "{rule.text}" gets {rule.points:+d} because it must be on the '
            f"card, but {why}. Give its points, or remove it.",
        )
