"""The characteristics that characteristics.parquet describes, whatever the kind of card."""

from collections.abc import Iterator

from rareselect.features.catalog import Catalog
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.characteristics import subjects
from rareselect.model.predictors import Scorecard


def card_subjects(card: Card, catalog: Catalog) -> list[str]:
    """Return the features that a card asks about, in order of first use."""
    return list(dict.fromkeys(name for line in card.lines for name in subjects(line, catalog)))


def described(scorecard: Scorecard, catalog: Catalog) -> list[Characteristic]:
    """Return the bands of the card's features, and then those of the others, strongest first.

    A feature of a card of rules that the search did not band is cut where its rules cut it.
    """
    card = scorecard.card
    known = {each.feature: each for each in (*scorecard.profiles, *card.characteristics)}
    own = [
        known.pop(name) if name in known else _as_rules_cut_it(name, card, catalog)
        for name in card_subjects(card, catalog)
    ]
    return [*own, *known.values()]


def _as_rules_cut_it(name: str, card: Card, catalog: Catalog) -> Characteristic:
    flags = [catalog.features[each] for each in card.features if each != name]
    levels, codes = (
        tuple(flag.text for flag in flags if flag.kind == kind and flag.source == name)
        for kind in ("level", "code")
    )
    column = catalog.columns.get(name)
    if levels or (column and column.kind == "text"):
        return Characteristic(feature=name, groups=tuple((each,) for each in levels), codes=codes)
    edges = sorted(set(_edges(name, card)))
    strict = tuple(k for k, (_, is_strict) in enumerate(edges) if is_strict)
    return Characteristic(feature=name, cuts=tuple(c for c, _ in edges), strict=strict, codes=codes)


def _edges(name: str, card: Card) -> Iterator[tuple[float, bool]]:
    """Yield each cut of a number, and whether it is strict. A value is cut at its median."""
    for rule in card.rules:
        if rule.value_of == name and rule.fill is not None:
            yield rule.fill, True
        for test in rule.conditions:
            if test.feature == name and not test.tests_null:
                yield (1.0 if test.cut is None else test.cut), test.op in (">", "<=")
