"""Learn the regression's inputs from training rows: scales, fills and missing indicators."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rareselect.errors import DataError
from rareselect.features.compute import Calculator
from rareselect.features.definitions import Feature, missing
from rareselect.features.leakage import giveaway, leakage_warnings
from rareselect.features.plan import Plan
from rareselect.features.scales import Input, balance, rank_input, raw_input, tail_inputs
from rareselect.features.survey import renamed, survey
from rareselect.panel.roles import Column
from rareselect.runtime.engine import Engine
from rareselect.sample.draw import Group, Sample
from rareselect.sample.thinning import Thinning
from rareselect.stats.arrays import Flags, Floats, Ints

# Scales are learned from at most this many rows, and fewer where there are very many features.
_MOST_ROWS = 50_000
_FEWEST_ROWS = 4_000
_MOST_VALUES = 16_000_000
_BAND = 64
FEWEST_KNOTS_FOR_TAILS = 5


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


@dataclass(frozen=True)
class Table:
    """Features in their own units, for rows that are all in one place."""

    values: Floats  # (features, rows)
    label: Flags
    weight: Floats
    period: Ints


@dataclass(frozen=True)
class _Described:
    input: Input
    mean: float
    deviation: float
    digest: bytes
    giveaway: float = 0.0


def learn_features(engine: Engine, plan: Plan, sample: Sample, seed: int) -> Learned:
    groups = sample.groups(engine.budget.chunk_rows(plan.expected_features))
    found = survey(engine, plan, groups, Thinning.to(_MOST_ROWS, sample, seed))
    table = tabulate(engine, plan.columns, found.features, sample, _MOST_ROWS, seed)
    ignored = dict(found.ignored)
    taken = {feature.name for feature in found.features if feature.kind in ("column", "derived")}
    features = [renamed(feature, taken) for feature in found.features]
    bands = [
        (features[start : start + _BAND], table.values[start : start + _BAND])
        for start in range(0, len(features), _BAND)
    ]
    describe = partial(_describe, plan, table.label, table.weight)
    described = [item for band in engine.map(describe, bands, "Learning scales") for item in band]
    # Of two equal features, the one with the plainer definition stays.
    described.sort(key=lambda item: len(list(item.input.feature.lineage())))
    kept: dict[bytes, _Described] = {}
    for item in described:
        feature = item.input.feature
        if item.input.name != feature.name:  # a tail that adds nothing needs no mention
            if item.deviation:
                kept.setdefault(item.digest, item)
        elif np.isnan(item.input.fill):
            ignored[feature.name] = "all null"
        elif item.deviation == 0:
            ignored[feature.name] = "constant"
        elif (twin := kept.setdefault(item.digest, item)) is not item and feature.kind != "missing":
            ignored[feature.name] = f"the same as {twin.input.name}"
    if len(table.label) < sample.rows:
        examined = f", in the {len(table.label):,} rows examined"
        ignored = {name: reason + examined for name, reason in ignored.items()}
    if not kept:
        raise DataError("Every feature is constant, null or an identifier in the training rows.")
    suspects = [(item.input.feature, item.giveaway) for item in kept.values() if item.giveaway]
    return Learned(
        inputs=tuple(item.input for item in kept.values()),
        means=tuple(item.mean for item in kept.values()),
        deviations=tuple(item.deviation for item in kept.values()),
        levels=found.levels,
        with_nulls=tuple(
            feature.name
            for feature, values in zip(features, table.values, strict=True)
            if np.isnan(values).any()
        )
        + tuple(feature.sources[0].name for feature in features if feature.kind == "missing"),
        ignored=ignored,
        warnings=(*found.warnings, *leakage_warnings(suspects)),
    )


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


def _describe(
    plan: Plan, label: Flags, weight: Floats, band: tuple[list[Feature], Floats]
) -> list[_Described]:
    described, balanced = [], balance(label, weight)

    def add(scaled: Input, values: Floats) -> None:
        column = scaled.scale(values) + 0.0
        varies = np.nanmin(values) < np.nanmax(values)
        digest = hashlib.sha256(column.data).digest()
        caught = giveaway(column, label, weight) if scaled.name == scaled.feature.name else 0
        described.append(_Described(scaled, column.mean(), column.std() * varies, digest, caught))

    for feature, values in zip(*band, strict=True):
        absent = np.isnan(values)
        if absent.all():
            described.append(_Described(Input(feature.name, feature, np.nan), 0, 0, b""))
        elif feature.flag_text:
            add(Input(feature.name, feature, 0.0), values)
        else:
            is_raw = plan.config.scale == "raw"
            ranked = (
                None if is_raw and not plan.config.tails else rank_input(feature, values, balanced)
            )
            add(raw_input(feature, values, weight) if is_raw or not ranked else ranked, values)
            if plan.config.tails and ranked and len(ranked.knots) >= FEWEST_KNOTS_FOR_TAILS:
                for tail in tail_inputs(ranked):
                    add(replace(tail, name=tail.name + "'" * (tail.name in plan.columns)), values)
        if absent.any() and not absent.all():
            indicator = renamed(missing(feature), set(plan.columns))
            add(Input(indicator.name, indicator, 0.0), absent * 1.0)
    return described
