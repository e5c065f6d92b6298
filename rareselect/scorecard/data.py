"""The training rows that a scorecard is fitted to."""

from dataclasses import dataclass
from typing import Literal

from rareselect.stats.arrays import Flags, Floats


@dataclass(frozen=True)
class CardInput:
    """One feature, in the data's own units.

    Attributes:
        name: The feature as it is printed on the card.
        values: Shape (rows,), with NaN for null.
        is_flag: Whether the feature is a 0/1 indicator with no nulls.
        sign: "+" if a higher value may only add risk, "-" if it may only lower it.
    """

    name: str
    values: Floats
    is_flag: bool = False
    sign: Literal["+", "-"] | None = None


@dataclass(frozen=True)
class CardData:
    """The sampled rows.

    Attributes:
        inputs: The features that rules may be cut from. Their names are distinct.
        products: Selected pairs or triples, as positions in `inputs`. Each gives "and" rules.
        label: Shape (rows,), true for an event.
        weight: Shape (rows,), the sampling weights.
        repeated_entities: Whether one entity can give several rows.
        preselected: Whether the inputs were chosen by their fit to these rows.
    """

    inputs: tuple[CardInput, ...]
    products: tuple[tuple[int, ...], ...]
    label: Flags
    weight: Floats
    repeated_entities: bool = False
    preselected: bool = False

    @property
    def columns(self) -> dict[str, Floats]:
        """The inputs by name, as `Card.total` takes them."""
        return {feature.name: feature.values for feature in self.inputs}
