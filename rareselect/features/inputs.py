"""Turn each feature into inputs of the regression, and summarise them on the training rows."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rareselect.config.features import FeaturesConfig
from rareselect.features.catalog import Catalog
from rareselect.features.scales import (
    FEWEST_KNOTS_FOR_TAILS,
    Input,
    balance,
    rank_input,
    raw_input,
    tail_inputs,
)
from rareselect.stats.arrays import Flags, Floats


@dataclass(frozen=True)
class InputSummary:
    """An input, with the mean, standard deviation and digest of its scaled values."""

    input: Input
    mean: float
    deviation: float
    digest: bytes


def summarise_inputs(
    config: FeaturesConfig,
    catalog: Catalog,
    indicators: Mapping[str, str],
    label: Flags,
    weight: Floats,
    batch: tuple[Sequence[str], Floats],
) -> list[InputSummary]:
    """Learn the inputs of some features from their values on the sampled rows.

    `indicators` names the missing indicator of each feature that has nulls. A feature that is
    always null gets a NaN for its fill.
    """
    summaries, balanced = [], balance(label, weight)
    for name, values in zip(*batch, strict=True):
        absent = np.isnan(values)
        if absent.all():
            summaries.append(InputSummary(Input(name, name, np.nan), 0, 0, b""))
            continue
        inputs = _inputs(config, catalog, name, values, weight, balanced)
        for scaled in [Input(name, name, 0.0)] if catalog.kind(name).is_flag else inputs:
            summaries.append(_summarise(scaled, values))
        if flag := indicators.get(name):
            summaries.append(_summarise(Input(flag, flag, 0.0), absent * 1.0))
    return summaries


def _inputs(
    config: FeaturesConfig,
    catalog: Catalog,
    name: str,
    values: Floats,
    weight: Floats,
    balanced: Floats,
) -> Iterator[Input]:
    """Yield the feature on the pipeline's scale, and then its tails, which always follow ranks."""
    if config.scale == "raw":
        yield raw_input(name, values, weight)
        if not config.tails:
            return
    ranked = rank_input(name, values, balanced)
    if config.scale == "rank":
        yield ranked
    if config.tails and len(ranked.knots) >= FEWEST_KNOTS_FOR_TAILS:
        yield from tail_inputs(ranked, catalog.features)


def _summarise(scaled: Input, values: Floats) -> InputSummary:
    column = scaled.scale(values) + 0.0  # so that -0.0 has the digest of 0.0
    varies = np.nanmin(values) < np.nanmax(values)
    digest = hashlib.sha256(column.data).digest()
    return InputSummary(scaled, column.mean(), column.std() * varies, digest)
