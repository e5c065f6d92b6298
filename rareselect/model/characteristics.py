"""Group the lines of a card by characteristic, which is what a line asks about an entity."""

from rareselect.features.catalog import Catalog
from rareselect.model.bands import Band
from rareselect.model.card import Line


def subjects(line: Line, catalog: Catalog) -> tuple[str, ...]:
    """Return the features that a band or a rule asks about, in alphabetical order.

    A rule that tests for a level, a missing code or a null asks about the feature that it tests.
    """
    if isinstance(line, Band):
        return line.features
    return tuple(sorted({catalog.subject(name) for name in line.features}))


def characteristic(line: Line, catalog: Catalog) -> str:
    """Return the name of a line's characteristic. Two features make one, as in "age and pay"."""
    return " and ".join(subjects(line, catalog))
