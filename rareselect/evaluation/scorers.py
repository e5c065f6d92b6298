"""All that is scored on every row: the two models, and the ones on the way to them."""

from dataclasses import dataclass
from typing import Self

from rareselect.features.definitions import Feature
from rareselect.features.learn import Learned
from rareselect.features.scales import Input
from rareselect.model.assemble import card_features, stepwise_of
from rareselect.model.spec import Stepwise
from rareselect.panel.roles import Column
from rareselect.scorecard.card import Card
from rareselect.scorecard.result import CardFit, FrontierCard
from rareselect.selection.result import Selection


@dataclass(frozen=True)
class Scorers:
    columns: dict[str, Column]
    stepwise: Stepwise | None
    card: Card | None
    card_features: tuple[Feature, ...]
    path: tuple[Stepwise, ...] = ()  # the stepwise model after each step
    frontier: tuple[FrontierCard, ...] = ()

    @classmethod
    def of(
        cls,
        columns: dict[str, Column],
        learned: Learned,
        selection: Selection | None,
        fit: CardFit | None,
    ) -> Self:
        frontier = fit.frontier if fit else ()
        return cls(
            columns=columns,
            stepwise=stepwise_of(learned, selection) if selection else None,
            card=fit.card if fit else None,
            card_features=card_features(learned, [entry.card for entry in frontier]),
            path=tuple(stepwise_of(learned, selection, s) for s in selection.steps)
            if selection
            else (),
            frontier=frontier,
        )

    @property
    def inputs(self) -> list[Input]:
        models = [*self.path, *filter(None, [self.stepwise])]
        return list({each.name: each for model in models for each in model.inputs}.values())

    @property
    def features(self) -> list[Feature]:
        """In an order that keeps those of one column together."""
        wanted = dict.fromkeys([*(each.feature for each in self.inputs), *self.card_features])
        return sorted(wanted, key=lambda feature: next(feature.lineage()).name)
