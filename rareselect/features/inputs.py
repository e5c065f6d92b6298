"""The inputs that each feature offers the regression, and what the training rows show of them."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rareselect.config.features import FeaturesConfig
from rareselect.errors import Finding
from rareselect.features.catalog import Catalog
from rareselect.features.names import unused_name
from rareselect.features.scales import (
    FEWEST_KNOTS_FOR_TAILS,
    Input,
    balance,
    rank_input,
    raw_input,
    tail_inputs,
)
from rareselect.stats.arrays import Flags, Floats

_FEWEST_EVENTS = 10
_FEWEST_NON_EVENTS = 100
# A cut suggests leakage if it has this share of the events and at most that share of the others.
_LEAKY_CUTS = ((0.5, 0.001), (0.95, 0.01))


@dataclass(frozen=True)
class InputSummary:
    """An input, with the mean, standard deviation and digest of its scaled values."""

    input: Input
    mean: float
    deviation: float
    digest: bytes
    leaked: float = 0.0  # the share of the events that a suspiciously clean cut catches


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
        inputs = _inputs(config, name, values, weight, balanced)
        for scaled in [Input(name, name, 0.0)] if catalog.kind(name).is_flag else inputs:
            summaries.append(_summarise(_apart(scaled, catalog.features), values, label, weight))
        if flag := indicators.get(name):
            summaries.append(_summarise(Input(flag, flag, 0.0), absent * 1.0, label, weight))
    return summaries


def leakage_findings(catalog: Catalog, summaries: Sequence[InputSummary]) -> Iterator[Finding]:
    """Name each column that predicts too well once, by its first feature in `summaries`."""
    named: set[str] = set()
    for summary in (each for each in summaries if each.leaked):
        columns = catalog.only([summary.input.feature]).columns
        if named.isdisjoint(columns):
            named.update(columns)
            listed = " or ".join(f'"{name}"' for name in columns)
            cure = f"add {listed} to data.exclude" if columns else ""
            cure = cure or f'add "{summary.input.feature}" to features.exclude'
            yield Finding(
                "leakage",
                f'Likely leakage: "{summary.input.feature}" alone picks out at least '
                f"{summary.leaked:.0%} of the events with almost no false alarm. If it is not "
                f"known before the event, {cure}.",
            )


def _inputs(
    config: FeaturesConfig, name: str, values: Floats, weight: Floats, balanced: Floats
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
        yield from tail_inputs(ranked)


def _apart(scaled: Input, taken: Collection[str]) -> Input:
    return replace(scaled, name=unused_name(scaled.name, taken)) if scaled.is_tail else scaled


def _summarise(scaled: Input, values: Floats, label: Flags, weight: Floats) -> InputSummary:
    column = scaled.scale(values) + 0.0  # so that -0.0 has the digest of 0.0
    varies = np.nanmin(values) < np.nanmax(values)
    leaked = 0.0 if scaled.is_tail else _leaked(column, label, weight)
    digest = hashlib.sha256(column.data).digest()
    return InputSummary(scaled, column.mean(), column.std() * varies, digest, leaked)


def _leaked(values: Floats, label: Flags, weight: Floats) -> float:
    events, others, share = np.sort(values[label]), values[~label], weight[~label]
    if len(events) < _FEWEST_EVENTS or len(others) < _FEWEST_NON_EVENTS:
        return 0.0
    for caught, false_alarms in reversed(_LEAKY_CUTS):
        spared = int((1 - caught) * len(events))
        for flagged in (others >= events[spared], others <= events[-1 - spared]):
            if share @ flagged <= false_alarms * share.sum():
                return caught
    return 0.0
