"""The characteristics that characteristics.parquet describes, whatever the kind of card."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rareselect.features.catalog import Catalog
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.characteristics import subjects
from rareselect.model.predictors import Scorecard
from rareselect.source.values import FLAG_WORDS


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


def discreet_catalog(profiles: Sequence[Characteristic], known: Catalog) -> Catalog:
    """Return the features of these bands, with no spelling of a level that none of them names.

    The bands list only common levels. A rare one may be personal data, such as a surname.
    """
    catalog = known.only(each.feature for each in profiles)
    named = {level.lower() for each in profiles for group in each.groups or () for level in group}
    named.update(FLAG_WORDS)
    written = " ".join(feature.text for feature in catalog.features.values()).lower()

    def is_named(spelling: str) -> bool:
        return spelling in named or "'{}'".format(spelling.replace("'", "''")) in written

    columns = {
        name: replace(column, spellings=tuple(s for s in column.spellings if is_named(s.lower())))
        for name, column in catalog.columns.items()
    }
    return replace(catalog, columns=columns)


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
