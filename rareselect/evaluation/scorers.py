"""All that is scored on every row: the two models, and the ones on the way to them."""

from dataclasses import dataclass, replace
from typing import Self

from rareselect.features.definitions import Feature
from rareselect.features.scales import Input
from rareselect.fitting.assemble import card_features, stepwise_of
from rareselect.fitting.inputs import Learned
from rareselect.model.card import Card
from rareselect.model.model import Stepwise
from rareselect.scorecard.result import CardFit, FrontierCard
from rareselect.selection.result import Selection
from rareselect.source.values import Column


@dataclass(frozen=True)
class Scorers:
    columns: dict[str, Column]
    stepwise: Stepwise | None = None
    path: tuple[Stepwise, ...] = ()  # the stepwise model after each step
    card: Card | None = None
    frontier: tuple[FrontierCard, ...] = ()
    card_features: tuple[Feature, ...] = ()

    @classmethod
    def of(
        cls,
        columns: dict[str, Column],
        learned: Learned,
        selection: Selection | None,
        fit: CardFit | None,
    ) -> Self:
        scorers = cls(columns)
        if selection:
            path = tuple(stepwise_of(learned, selection, step) for step in selection.steps)
            scorers = replace(scorers, stepwise=stepwise_of(learned, selection), path=path)
        if fit:
            read = card_features(learned, [*(entry.card for entry in fit.frontier), fit.card])
            scorers = replace(scorers, card=fit.card, frontier=fit.frontier, card_features=read)
        return scorers

    @property
    def inputs(self) -> list[Input]:
        models = [*self.path, *filter(None, [self.stepwise])]
        return list({each.name: each for model in models for each in model.inputs}.values())

    @property
    def features(self) -> list[Feature]:
        """In an order that keeps those of one column together."""
        wanted = dict.fromkeys([*(each.feature for each in self.inputs), *self.card_features])
        return sorted(wanted, key=lambda feature: next(feature.lineage()).name)
