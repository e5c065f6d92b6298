"""Find the user's wording for a feature, a band or a rule.

A key is a name or a pattern. It may fit a feature, anything that the feature is built from, or a
test as the card prints it, such as "income is missing". The most specific key wins.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations

from rareselect.features.catalog import Catalog
from rareselect.features.spelling import level_test, matches, null_test
from rareselect.model.bands import Band
from rareselect.model.card import Card, Rule
from rareselect.model.characteristics import characteristic, subjects

_MOST_PARTS = 4  # a key may list up to this many features in any order


def labels_of(names: Iterable[str], catalog: Catalog, given: Mapping[str, str]) -> dict[str, str]:
    """Return the label of each name that has one of its own.

    A pattern that fits the column `pay` does not also label `lag(pay, 1)`, because the report would
    then no longer say that it is a lag.
    """
    labels = {}
    for name in names:
        depths = _depths(name, catalog)
        key = name if name in given else _best_key(depths, given)
        if key is not None and (key == name or _generality(key, depths)[0] == 0):
            labels[name] = given[key]
    return labels


def rule_wording(card: Card, catalog: Catalog, given: Mapping[str, str]) -> list[str]:
    """Return the reason code of each of the card's lines.

    A rule on two features has the wording of its full name, or else that of both its parts. If it
    takes points away, a row loses by failing either part, so they are joined by "or".
    """
    if card.characteristics:
        bands = (band for each in card.characteristics for band in each.bands)
        return [_band_wording(band, catalog, given) or band.feature for band in bands]
    protective = {characteristic(rule, catalog) for rule in card.rules if rule.points < 0}
    texts = []
    for rule in card.rules:
        name, parts = characteristic(rule, catalog), _parts(rule, catalog, given)
        if (key := _whole_key(rule, catalog, given)) is not None:
            texts.append(given[key])
        elif any(parts.values()):
            words = sorted({text or subject for subject, text in parts.items()})
            texts.append((" or " if name in protective else " and ").join(words))
        else:
            texts.append(name)
    return texts


def unworded(card: Card, catalog: Catalog, given: Mapping[str, str]) -> list[str]:
    """Return the features that would appear in a reason code by their own names."""
    rules = (rule for rule in card.rules if _whole_key(rule, catalog, given) is None)
    parts = (part for rule in rules for part in _parts(rule, catalog, given).items())
    bands = (band for each in card.characteristics for band in each.bands)
    banded = ((band.feature, _band_wording(band, catalog, given)) for band in bands)
    return list(dict.fromkeys(subject for subject, text in [*parts, *banded] if text is None))


def miscalled_nulls(card: Card, catalog: Catalog, given: Mapping[str, str]) -> Iterator[str]:
    """Yield a warning for each rule that penalises a null without using the wording for nulls.

    A rule has only one wording. So "(score < 600 or score is missing)" tells someone with no score
    that their score is low, even if "score is missing" has a wording of its own.
    """
    for rule, text in zip(card.rules, rule_wording(card, catalog, given), strict=False):
        for each in rule.conditions:
            null = null_test(each.feature)
            keys = [key for key in given if not matches(key, each.feature)]
            key = _best_key({null: 0}, keys)
            is_against = each.cut is not None and each.or_missing == (rule.points > 0)
            if is_against and key is not None and given[key] not in text:
                yield (
                    f'scorecard.reasons: where {null}, the rule "{rule.text}" gives the reason '
                    f'"{text}", and not "{given[key]}". In scorecard.rules, give "{null}" as a '
                    "rule of its own, and leave the nulls out of a rule that adds points."
                )


def _band_wording(band: Band, catalog: Catalog, given: Mapping[str, str]) -> str | None:
    """Return a band's own wording if it has one, and otherwise that of its feature, if any.

    A group of levels has its own only if every one of its levels has the same.
    """
    name = band.feature

    def wording(tests: dict[str, int]) -> str | None:
        key = _best_key(tests | _depths(name, catalog), given)
        return None if key is None else given[key]

    if band.kind == "missing":
        return wording({null_test(name): -1})
    if band.kind == "code":  # a code counts as missing
        return wording({band.text: -2, null_test(name): -1})
    own = {wording({level_test(name, level): -1}) for level in band.values}
    return own.pop() if len(own) == 1 else wording({})


def _whole_key(rule: Rule, catalog: Catalog, given: Mapping[str, str]) -> str | None:
    """Return the key, such as "age and pay", that names all the features of a rule on several."""
    asked = subjects(rule, catalog)
    if len(asked) == 1:
        return None
    orders = permutations(asked) if len(asked) <= _MOST_PARTS else [asked]
    names = dict.fromkeys(map(" and ".join, orders), 0)
    return _best_key(names, [key for key in given if key.count(" and ") >= len(asked) - 1])


def _parts(rule: Rule, catalog: Catalog, given: Mapping[str, str]) -> dict[str, str | None]:
    """Return the wording of each feature that a rule asks about, or None where it has none."""
    tests_null = {each.feature for each in rule.conditions if each.tests_null}
    parts: dict[str, str | None] = {}
    for name in rule.features:
        depths = _depths(name, catalog)
        if name in tests_null:
            depths = {null_test(name): -1} | depths
        elif (feature := catalog.features[name]).kind == "code":  # a code counts as missing
            depths = {name: 0, null_test(feature.source): 0} | depths
        key = _best_key(depths, given)
        subject = catalog.subject(name)
        parts[subject] = parts.get(subject) or (None if key is None else given[key])
    return parts


def _depths(name: str, catalog: Catalog) -> dict[str, int]:
    """Return a feature and all that it is built from, nearest first, with their distances."""
    depths, waiting = {name: 0}, [name]
    for each in waiting:
        for source in catalog.features[each].sources if each in catalog.features else ():
            if source not in depths:
                depths[source] = depths[each] + 1
                waiting.append(source)
    return depths


def _best_key(depths: Mapping[str, int], keys: Iterable[str]) -> str | None:
    """Return the most specific key that fits any of the names. The first one wins a tie."""
    fitting = (key for key in keys if any(matches(key, name) for name in depths))
    return min(fitting, key=lambda key: _generality(key, depths), default=None)


def _generality(key: str, depths: Mapping[str, int]) -> tuple[int, int, int]:
    """Return a sort key that puts the most specific wording key first.

    Keys are compared by the distance of the furthest name that they fit. Then a name beats a
    pattern, a longer pattern beats a shorter, and a ratio's numerator beats its denominator.
    """
    names = list(depths)
    if key in depths:
        return depths[key], -(2**31), names.index(key)
    fitted = [name for name in names if matches(key, name)]
    spelt = len(key) - key.count("*") - key.count("?")
    return depths[fitted[-1]], -spelt, names.index(fitted[0])
