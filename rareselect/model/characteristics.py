"""Group the rules of a card by characteristic, which is what a rule asks about an entity."""

from rareselect.features.catalog import Catalog
from rareselect.model.card import Rule


def subjects(rule: Rule, catalog: Catalog) -> tuple[str, ...]:
    """Return the features that a rule asks about, in alphabetical order.

    A test for a level, a missing code or a missing value asks about the feature that it tests.
    """
    return tuple(sorted({catalog.subject(name) for name in rule.features}))


def characteristic(rule: Rule, catalog: Catalog) -> str:
    """Return the name of a rule's characteristic. Two features make one, as in "age and pay"."""
    return " and ".join(subjects(rule, catalog))
