"""Learn the regression's inputs from training rows: scales, fills and missing indicators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rareselect.errors import DataError
from rareselect.features.definitions import Feature
from rareselect.features.describe import Described, describe
from rareselect.features.leakage import leakage_warnings
from rareselect.features.plan import Plan
from rareselect.features.scales import Input
from rareselect.fitting.survey import renamed, survey
from rareselect.runtime.engine import Engine
from rareselect.sample.features import Table, tabulate
from rareselect.sample.parts import Sample
from rareselect.sample.thinning import Thinning

_MOST_ROWS = 50_000  # to learn scales from


@dataclass(frozen=True)
class Learned:
    """The inputs, with the mean and standard deviation of each on its scale."""

    inputs: tuple[Input, ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    levels: dict[str, tuple[str, ...]]
    with_nulls: tuple[str, ...]
    ignored: dict[str, str]  # features that can say nothing new, with the reason
    warnings: tuple[str, ...]

    def factors(self, term: Sequence[int]) -> list[Input]:
        """The inputs that a term multiplies. A term names them by position: 1 is the first."""
        return [self.inputs[position - 1] for position in term]


def learn_features(engine: Engine, plan: Plan, sample: Sample, seed: int) -> Learned:
    groups = sample.groups(engine.budget.chunk_rows(plan.expected_features))
    found = survey(engine, plan, groups, Thinning.to(_MOST_ROWS, sample, seed))
    table = tabulate(engine, plan.columns, found.features, sample, _MOST_ROWS, seed)
    taken = {*plan.columns, *plan.config.derived}
    features = [renamed(feature, taken) for feature in found.features]
    kept, redundant = _distinct(describe(engine, plan, features, table))
    if not kept:
        raise DataError("Every feature is constant, null or an identifier in the training rows.")
    rows = len(table.label)
    examined = f", in the {rows:,} rows examined" if rows < sample.rows else ""
    suspects = [(item.input.feature, item.giveaway) for item in kept if item.giveaway]
    return Learned(
        inputs=tuple(item.input for item in kept),
        means=tuple(item.mean for item in kept),
        deviations=tuple(item.deviation for item in kept),
        levels=found.levels,
        with_nulls=_with_nulls(features, table),
        ignored={name: why + examined for name, why in (found.ignored | redundant).items()},
        warnings=(*found.warnings, *leakage_warnings(suspects)),
    )


def _distinct(described: Sequence[Described]) -> tuple[list[Described], dict[str, str]]:
    """Keep the inputs that vary, and the plainest of equal ones. Say why each other one goes."""
    kept: dict[bytes, Described] = {}
    redundant = {}
    for item in sorted(described, key=lambda item: len(list(item.input.feature.lineage()))):
        feature = item.input.feature
        if item.input.is_tail:  # one that adds nothing needs no mention
            if item.deviation:
                kept.setdefault(item.digest, item)
        elif np.isnan(item.input.fill):
            redundant[feature.name] = "all null"
        elif item.deviation == 0:
            redundant[feature.name] = "constant"
        elif (twin := kept.setdefault(item.digest, item)) is not item and feature.kind != "missing":
            redundant[feature.name] = f"the same as {twin.input.name}"
    return list(kept.values()), redundant


def _with_nulls(features: Sequence[Feature], table: Table) -> tuple[str, ...]:
    """A category has no values in the table, but has an indicator if it has nulls."""
    columns = zip(features, table.values, strict=True)
    numbers = (feature.name for feature, values in columns if np.isnan(values).any())
    categories = (feature.sources[0].name for feature in features if feature.kind == "missing")
    return (*numbers, *categories)
