"""Group the rules of a card by characteristic, which is what a rule asks about an entity."""

from rareselect.features.catalog import Catalog
from rareselect.model.card import Rule


def subjects(rule: Rule, catalog: Catalog) -> tuple[str, ...]:
    """Return the features that a rule asks about, in alphabetical order.

    A test for a level, a missing code or a missing value asks about the feature that it tests.
    """
    asked = (
        catalog.features[name].source if catalog.kind(name).tests_source else name
        for name in rule.features
    )
    return tuple(sorted(set(asked)))


def characteristic(rule: Rule, catalog: Catalog) -> str:
    """Return the name of a rule's characteristic. A rule on two features makes one of its own."""
    return " and ".join(subjects(rule, catalog))
