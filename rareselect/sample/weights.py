"""Measure the data's own sampling weights, so that the fit does not depend on their scale."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from rareselect.panel.blocks import Panel
from rareselect.panel.labels import LabelRule
from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.sample.split import TRAIN, Splitter
from rareselect.stats.arrays import Floats
from rareselect.stats.weights import UNWEIGHTED, TypicalWeights, class_sums


@dataclass(frozen=True)
class DataWeights:
    """The typical, lowest and highest weights of the training non-events and events."""

    typical: TypicalWeights = UNWEIGHTED
    lowest: tuple[float, float] = (1.0, 1.0)
    highest: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def of(cls, engine: Engine, panel: Panel, splitter: Splitter) -> Self:
        """Measure them in one pass over the index. Data that has no weights needs no pass."""
        if not panel.is_weighted:
            return cls()
        assert panel.labels
        parts = engine.map(partial(_measure, panel.labels, splitter), panel.indexes)
        sums, lowest, highest = (np.array(each) for each in zip(*parts, strict=True))
        ends = lowest.min(axis=0).tolist(), highest.max(axis=0).tolist()
        return cls(TypicalWeights.of(sums.sum(axis=0)), *map(tuple, ends))

    @property
    def vary(self) -> bool:
        return min(self.lowest) < max(self.highest)

    @property
    def lightest(self) -> float:
        """The lowest ratio of a row's weight to the typical one of its label."""
        return float(np.divide(self.lowest, self.typical).min())

    def relative(self, block: Block) -> tuple[Floats | float, Floats | float]:
        """Return each chosen row's weight over the typical one of its label, and a counterfactual.

        The entry test asks what a row would have weighed with the other label, which the data
        cannot say. Its relative weight is taken to stay, as far as the other label's weights reach.
        That is right if the weights follow the features alone, and also if all the rows of the
        other label weigh the same, as the events of a case-control extract do.
        """
        if (weight := block.data_weights) is None:
            return 1.0, 1.0
        label = block.chosen("label")
        relative = weight / np.take(self.typical, label)
        low, high = (np.divide(end, self.typical)[1 - label] for end in (self.lowest, self.highest))
        return relative, np.clip(relative, low, high)


def _measure(
    labels: LabelRule, splitter: Splitter, location: str
) -> tuple[Floats, list[float], list[float]]:
    index = labels.labelled(exchange.load(location))
    is_training = splitter.assign(index) == TRAIN
    label, weight = (index[name].to_numpy()[is_training] for name in ("label", "data_weight"))
    by_label = [weight[label == each] for each in (0, 1)]
    return (
        class_sums(label, weight),
        [each.min(initial=np.inf) for each in by_label],
        [each.max(initial=0) for each in by_label],
    )
