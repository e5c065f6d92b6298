"""The features of the sampled rows, for the steps that need them in one place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rareselect.features.compute import Calculator
from rareselect.features.definitions import Feature
from rareselect.runtime.engine import Engine
from rareselect.sample.parts import Group, Sample
from rareselect.sample.thinning import Thinning
from rareselect.source.values import Column
from rareselect.stats.arrays import Flags, Floats, Ints

# A table of very many features gets fewer rows than were asked for.
_MOST_VALUES = 16_000_000
_FEWEST_ROWS = 4_000


@dataclass(frozen=True)
class Table:
    """Features in their own units, for rows that are all in one place."""

    values: Floats  # (features, rows)
    label: Flags
    weight: Floats
    period: Ints


def tabulate(
    engine: Engine,
    columns: Mapping[str, Column],
    features: Sequence[Feature],
    sample: Sample,
    most_rows: int,
    seed: int,
) -> Table:
    """Bring the features of the sampled rows together, thinning a sample that is too large."""
    most_rows = min(most_rows, max(_FEWEST_ROWS, _MOST_VALUES // max(len(features), 1)))
    work = partial(_tabulate, columns, features, Thinning.to(most_rows, sample, seed))
    parts = engine.map(work, sample.groups(engine.budget.chunk_rows(len(features))))
    return Table(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def _tabulate(
    columns: Mapping[str, Column], features: Sequence[Feature], thinning: Thinning, group: Group
) -> tuple[Floats, Flags, Floats, Ints]:
    block = group.load()
    weight = thinning.weights(block.index)
    calculator = Calculator(block, columns, np.flatnonzero(weight))
    values = np.empty((len(features), len(calculator.rows)))
    for position, feature in enumerate(features):
        values[position] = calculator.values(feature)
    label, period = (block.index[name].to_numpy()[calculator.rows] for name in ("label", "period"))
    return values, label == 1, weight[calculator.rows], period
