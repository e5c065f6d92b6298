"""Rank the reasons for a row's points, by the two methods of US Regulation B.

A reason counts by how far the row's points on it lie above the training average. A flagged row
that is nowhere above the average is measured from the best attainable points instead.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rareselect.features.catalog import Catalog
from rareselect.model.card import Card, Columns, Rule
from rareselect.model.characteristics import characteristic, subjects
from rareselect.model.wording import rule_wording
from rareselect.stats.arrays import Floats, Ints

MOST_REASONS = 4
BASE_REASON = "(intercept)"  # of a row that is flagged even with the best points on every line
# Averages are multiples of this, so that subtracting one from whole points is exact. Two reasons
# that tie on paper then tie in every database.
RESOLUTION = 2.0**-36
_MOST_BITS = 32
_CACHED_ROWS = 1024  # so few that their amounts stay in the processor's cache


@dataclass(frozen=True)
class ReasonCode:
    """The rules, by position, that share a wording, and the points that they are measured from.

    Points per unit of a number have no best, so such a code `is_unbounded`. Its `best` is that of
    the training median, and it can always be improved on.
    """

    text: str
    rules: tuple[int, ...]
    average: float
    best: float
    is_unbounded: bool


def wording(card: Card, catalog: Catalog, given: Mapping[str, str]) -> dict[str, str]:
    """Return the reason code of each characteristic. Where its lines have several, list them."""
    texts: dict[str, dict[str, None]] = defaultdict(dict)
    for line, text in zip(card.lines, rule_wording(card, catalog, given), strict=True):
        texts[characteristic(line, catalog)][text] = None
    return {name: "; ".join(each) for name, each in texts.items()}


def reason_codes(
    card: Card, means: Sequence[float], catalog: Catalog, given: Mapping[str, str]
) -> list[ReasonCode]:
    """Return a card's reason codes in the order of their first rules, which settles ties.

    `means` has each rule's mean value in training, and `given` has the user's wording.
    """
    rules, best, codes = card.rules, best_values(card, catalog, given), []
    for text, positions in _by_wording(card, catalog, given).items():
        average = average_points((means[k], rules[k].points) for k in positions)
        fewest = sum(best[k] * rules[k].points for k in positions)
        is_unbounded = any(_is_unbounded(rules[k], catalog) for k in positions)
        codes.append(ReasonCode(text, tuple(positions), average, fewest, is_unbounded))
    return codes


def average_points(lines: Iterable[tuple[float, int]]) -> float:
    """Return the training average of some lines' points, from each line's mean and its points."""
    exact = sum(Fraction(mean) * points for mean, points in lines)
    return round(exact / Fraction(RESOLUTION)) * RESOLUTION


def best_values(card: Card, catalog: Catalog, given: Mapping[str, str]) -> list[float]:
    """Return each line's value in a row that has the fewest points on the line's reason code."""
    if card.characteristics:
        fewest = [(each.size, np.argmin(each.points)) for each in card.characteristics]
        return [float(k == lowest) for size, lowest in fewest for k in range(size)]
    best = [rule.fill or 0.0 for rule in card.rules]
    groups = defaultdict(list)
    for text, positions in _by_wording(card, catalog, given).items():
        for k in (k for k in positions if not _is_unbounded(card.rules[k], catalog)):
            groups[text, subjects(card.rules[k], catalog)].append(k)
    for (_, asked), positions in groups.items():
        own = [card.rules[k] for k in positions]
        answers = product(*(_answers(subject, own, catalog) for subject in asked))
        rows = [
            {name: value for part in parts for name, value in part.items()} for parts in answers
        ]
        columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        lowest = Card(intercept=0, rules=tuple(own)).total(columns, len(rows)).argmin()
        for k, rule in zip(positions, own, strict=True):
            best[k] = float(rule.values(columns)[lowest])
    return best


def _by_wording(card: Card, catalog: Catalog, given: Mapping[str, str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for position, text in enumerate(rule_wording(card, catalog, given)):
        groups[text].append(position)
    return groups


def points_added(card: Card, values: Columns, rows: int) -> Floats:
    """Return the points that each rule adds to each row: (rules, rows)."""
    added = np.empty((len(card.rules), rows))
    for line, rule in zip(added, card.rules, strict=True):
        np.multiply(rule.values(values), float(rule.points), out=line)
    return added


def distinct_patterns(card: Card, added: Floats) -> tuple[Ints, Ints]:
    """Return one row for each set of rules that hold together, and each row's place among those.

    A short card has few such sets, and a row's reasons follow from its set.
    """
    if len(card.rules) > _MOST_BITS or any(rule.value_of is not None for rule in card.rules):
        return (np.arange(added.shape[1]),) * 2
    codes = np.zeros(added.shape[1], np.min_scalar_type(2 ** len(card.rules) - 1))
    for bit, line in enumerate(added):
        codes |= (line != 0).astype(codes.dtype) << bit
    return np.unique(codes, return_index=True, return_inverse=True)[1:]


def leading_rules(card: Card, added: Floats) -> pl.Series:
    """List the rules that added points, largest first, and in the card's order where equal."""
    rules = [k for k, rule in enumerate(card.rules) if rule.points > 0 or rule.value_of is not None]
    return leading_texts(added[rules], [card.rules[k].text for k in rules])


def leading_codes(codes: Sequence[ReasonCode], added: Floats, total: NDArray[Any]) -> pl.Series:
    """List each row's reason codes, from the points that each rule added and their total."""
    distances = np.zeros((len(codes) + 1, len(total)))
    for line, code in zip(distances, codes, strict=False):
        np.subtract(_sum(code, added), code.average, out=line)
    bare = np.flatnonzero((total > 0) & (distances.max(axis=0) <= 0))
    theirs = added[:, bare]
    for line, code in zip(distances, codes, strict=False):
        line[bare] = np.maximum(_sum(code, theirs) - code.best, RESOLUTION * code.is_unbounded)
    distances[-1, bare] = distances[:, bare].max(axis=0) <= 0
    return leading_texts(distances, [*(code.text for code in codes), BASE_REASON])


def _sum(code: ReasonCode, added: Floats) -> Floats:
    first, *others = code.rules
    return sum((added[position] for position in others), added[first])


def leading_texts(amounts: Floats, texts: Sequence[str]) -> pl.Series:
    """List the texts of each column's largest amounts above 0. Of equals, the first leads."""
    return listed(largest_places(amounts), texts)


def largest_places(amounts: Floats) -> Ints:
    """Return the places of each column's largest amounts above 0, and then -1: (columns, most)."""
    leading = np.empty((amounts.shape[1], min(MOST_REASONS, len(amounts))), np.intp)
    for start in range(0, len(leading), _CACHED_ROWS):
        left = amounts[:, start : start + _CACHED_ROWS].T.copy()
        flat, firsts = left.reshape(-1), np.arange(len(left)) * len(amounts)
        for place in leading[start : start + _CACHED_ROWS].T:
            largest = left.argmax(axis=1)
            place[:] = np.where(flat[firsts + largest] > 0, largest, -1)
            flat[firsts + largest] = 0
    return leading


def listed(leading: NDArray[np.signedinteger], texts: Sequence[str]) -> pl.Series:
    """Turn each row's places among `texts` into a list, as Categorical. -1 stands for no text."""
    counted, offsets = leading >= 0, np.zeros(len(leading) + 1, np.int64)
    np.cumsum(sum(counted.T.view(np.uint8), np.zeros(len(leading), np.uint8)), out=offsets[1:])
    places = np.compress(counted.ravel(), leading).astype(np.int32)
    chosen = pa.DictionaryArray.from_arrays(places, pa.array(texts, pa.large_string()), safe=False)
    return pl.Series(pa.LargeListArray.from_arrays(offsets, chosen))


def _is_unbounded(rule: Rule, catalog: Catalog) -> bool:
    return rule.value_of is not None and not catalog.kind(rule.value_of).is_flag


def _answers(subject: str, rules: Sequence[Rule], catalog: Catalog) -> Iterator[dict[str, float]]:
    """Yield values of a feature and of its flags, for each case that the rules can tell apart.

    A null is a case only where a rule speaks of one.
    """
    read = (catalog.features[name] for rule in rules for name in rule.features)
    flags = {
        f.name: f.kind for f in read if catalog.kind(f.name).tests_source and f.source == subject
    }
    tests = [each for rule in rules for each in rule.conditions if each.feature == subject]
    cuts = np.array([each.cut for each in tests if each.cut is not None])
    near = np.r_[cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf)]
    none = dict.fromkeys(flags, 0.0)
    null = none | {subject: np.nan} | {name: 1.0 for name in flags if flags[name] == "missing"}
    for value in near if len(cuts) else (0.0, 1.0):
        yield none | {subject: value}
    if any(each.or_missing or each.op in ("missing", "present") for each in tests):
        yield null
    for name, kind in flags.items():
        yield (none | {subject: np.nan} if kind == "level" else null) | {name: 1.0}
