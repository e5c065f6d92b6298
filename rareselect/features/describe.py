"""The inputs that each feature offers the regression, and what the training rows show of them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rareselect.features.definitions import Feature, missing
from rareselect.features.leakage import giveaway
from rareselect.features.plan import Plan
from rareselect.features.scales import (
    FEWEST_KNOTS_FOR_TAILS,
    Input,
    balance,
    flag_input,
    rank_input,
    raw_input,
    tail_inputs,
)
from rareselect.fitting.survey import apart, renamed
from rareselect.runtime.engine import Engine
from rareselect.sample.features import Table
from rareselect.stats.arrays import Flags, Floats

_BAND = 64  # features in one task


@dataclass(frozen=True)
class Described:
    input: Input
    mean: float
    deviation: float
    digest: bytes  # of the scaled values
    giveaway: float = 0.0


def describe(
    engine: Engine, plan: Plan, features: Sequence[Feature], table: Table
) -> list[Described]:
    """`table` has the values of `features`. One that is always null gets a NaN for its fill."""
    bands = [
        (features[start : start + _BAND], table.values[start : start + _BAND])
        for start in range(0, len(features), _BAND)
    ]
    taken = {*plan.columns, *plan.config.derived, *(feature.name for feature in features)}
    work = partial(_describe_band, plan, taken, table.label, table.weight)
    return [item for band in engine.map(work, bands, "Learning scales") for item in band]


def _describe_band(
    plan: Plan,
    taken: set[str],
    label: Flags,
    weight: Floats,
    band: tuple[Sequence[Feature], Floats],
) -> list[Described]:
    described, balanced = [], balance(label, weight)
    for feature, values in zip(*band, strict=True):
        absent = np.isnan(values)
        if absent.all():
            described.append(Described(Input(feature.name, feature, np.nan), 0, 0, b""))
            continue
        for scaled in _inputs(plan, feature, values, weight, balanced):
            named = replace(scaled, name=apart(scaled.name, taken)) if scaled.is_tail else scaled
            described.append(_measure(named, values, label, weight))
        if absent.any():
            flag = renamed(missing(feature), set(taken))
            described.append(_measure(flag_input(flag), absent * 1.0, label, weight))
    return described


def _inputs(
    plan: Plan, feature: Feature, values: Floats, weight: Floats, balanced: Floats
) -> Iterator[Input]:
    """Yield the feature on the pipeline's scale, and then its tails, which always follow ranks."""
    if feature.flag_text:
        yield flag_input(feature)
        return
    config = plan.config
    if config.scale == "raw":
        yield raw_input(feature, values, weight)
        if not config.tails:
            return
    ranked = rank_input(feature, values, balanced)
    if config.scale == "rank":
        yield ranked
    if config.tails and len(ranked.knots) >= FEWEST_KNOTS_FOR_TAILS:
        yield from tail_inputs(ranked)


def _measure(scaled: Input, values: Floats, label: Flags, weight: Floats) -> Described:
    column = scaled.scale(values) + 0.0  # so that -0.0 has the digest of 0.0
    varies = np.nanmin(values) < np.nanmax(values)
    return Described(
        input=scaled,
        mean=column.mean(),
        deviation=column.std() * varies,
        digest=hashlib.sha256(column.data).digest(),
        giveaway=0.0 if scaled.is_tail else giveaway(column, label, weight),
    )
