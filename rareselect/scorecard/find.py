"""Compress the selection's survivors into a card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.panel.blocks import PendingBlock
from rareselect.runtime import exchange, progress
from rareselect.runtime.checkpoints import Workspace
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.split import TrainingPanel
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.scorecard.assembly import measure_whole
from rareselect.scorecard.bins import BinnedRows, Bins, Cuts, bins_of
from rareselect.scorecard.data import MOST_CARD_ROWS, CardData, CardInput
from rareselect.scorecard.given import is_whole, widened
from rareselect.scorecard.given_rules import GivenCard
from rareselect.scorecard.guide import Guide, fit_guide, library
from rareselect.scorecard.result import CardFit
from rareselect.scorecard.risk import CalibratedCard, calibrate_card


@dataclass(frozen=True)
class CardSpec:
    """All that decides a card besides its rows."""

    config: ScorecardConfig
    given: GivenCard
    # The features of each selected term. Without a selection, every feature is offered.
    survivors: tuple[tuple[str, ...], ...] | None
    seed: int
    library: str | None  # the name and version of the library that boosts a guide

    @classmethod
    def of(
        cls,
        config: ScorecardConfig,
        given: GivenCard,
        survivors: tuple[tuple[str, ...], ...] | None,
        seed: int,
    ) -> Self:
        """Leave out the scale and the wording, which change no fit. A guide sees every feature."""
        fitted = widened(config).model_copy(update={"scaling": None, "reasons": {}})
        if config.is_guided:
            return cls(fitted, given, None, seed, library())
        return cls(fitted, given, survivors, seed, None)


def find_card(
    workspace: Workspace,
    sample: Sample,
    learned: LearnedInputs,
    spec: CardSpec,
    training: TrainingPanel | None,
) -> CalibratedCard:
    """Fit a card to the sample, and find the risk at each of its totals.

    The risk is that of all the `training` rows, if they are given, and otherwise the sample's.
    """
    engine, config, guide_scores = workspace.engine, spec.config, None
    data = card_data(engine, spec, sample, learned)
    if config.is_guided:
        fit, guide = _guided_card(spec, data, workspace.threads)
        del data
        guide_scores = _score_held_out(workspace, sample, learned.catalog, guide)
    elif is_whole(config, data):
        fit = measure_whole(config, data)
    else:
        from rareselect.scorecard.fit import fit_card  # the solver loads only if it is needed

        with progress.task("Solving the scorecard", None):
            fit = fit_card(config, data, spec.seed)
    catalog = learned.catalog.only(fit.card.features)
    blocks: Sequence[PendingBlock | SampleChunk] = (
        training.blocks(engine, catalog, workspace.scratch)
        if training
        else sample.chunks(engine.budget.chunk_rows(len(catalog.features)))
    )
    return replace(calibrate_card(engine, blocks, catalog, fit), guide_scores=guide_scores)


def _score_held_out(
    workspace: Workspace, sample: Sample, catalog: Catalog, guide: Guide
) -> str | None:
    """Save the guide's log-odds for the sampled validation rows, if it has any, and name the file.

    Tasks send back bins, so the guide itself never leaves this process.
    """
    engine, held_out = workspace.engine, sample.validation()
    if not guide.models or not held_out.rows:
        return None
    chunks = held_out.chunks(engine.budget.chunk_rows(len(guide.cuts)))
    bins = engine.map(partial(_bins, catalog.only(guide.cuts), guide.cuts), chunks)
    location = f"{workspace.folder}/guide.arrow"
    exchange.save(location, pl.DataFrame({"log_odds": guide.log_odds(np.hstack(bins))}))
    return location


def _bins(catalog: Catalog, cuts: Mapping[str, Cuts], chunk: SampleChunk) -> Bins:
    values = Calculator(chunk.load(), catalog).by_name(cuts)
    return np.array([bins_of(values[name], each) for name, each in cuts.items()])


def _guided_card(spec: CardSpec, data: CardData, threads: int) -> tuple[CardFit, Guide]:
    """Fit a guide, and a card to it. A guide without skill leaves the given rules alone."""
    from rareselect.scorecard.fit import fit_card
    from rareselect.scorecard.guided.fit import fit_guided_card

    config = spec.config
    with progress.task("Boosting the guide", None):
        binned = BinnedRows.of(data)
        guide = fit_guide(binned, spec.seed, threads)
    with progress.task("Solving the scorecard", None):
        if guide.models and not is_whole(config, data):
            fit = fit_guided_card(config, binned, guide.guidance)
        else:
            fit = fit_card(config.model_copy(update={"search": False}), data, spec.seed)
    if not guide.models:
        fit = _without_skill(config, fit)
    return fit.model_copy(update={"guide": guide.record}), guide


def _without_skill(config: ScorecardConfig, fit: CardFit) -> CardFit:
    outcome = "it was dropped"
    if config.search:
        outcome = "no rule was added to the given" if fit.forced else "the scorecard has no rules"
    signs = "scorecard.signs are wrong, " * bool(config.signs)
    message = (
        "The boosted guide did not clearly beat a constant on the training rows that it had not "
        f"seen, so {outcome}. The features say little, {signs}or there are too few events. "
        "Without scorecard.guide, a card is fitted to the events themselves."
    )
    others = (each for each in fit.warnings if each.kind != "card_no_rules")
    warnings = (Finding("guide_no_skill", message), *others)
    stopped = "no_gain" if config.search else "given"
    return fit.model_copy(update={"warnings": warnings, "stopped": stopped})


def card_data(engine: Engine, spec: CardSpec, sample: Sample, learned: LearnedInputs) -> CardData:
    """Return the surviving features in their own units. Without a selection, all survive."""
    catalog, config, given, factors = learned.catalog, spec.config, spec.given, spec.survivors
    if factors is None:
        factors = tuple((each.feature,) for each in learned.inputs)
    names = list(dict.fromkeys(name for term in factors for name in term))
    place = {name: position for position, name in enumerate(names)}
    products = (tuple(sorted({place[name] for name in term})) for term in factors)
    names += [name for name in given.features if name not in place]
    table = sample.tabulate(engine, catalog, names, MOST_CARD_ROWS)
    sizes = catalog.sizes()
    inputs = tuple(
        CardInput(
            name,
            values,
            catalog.kind(name).is_flag,
            catalog.sign(name, config.signs),
            size=sizes[name],
            asks_missing=name not in learned.barred_null_tests,
        )
        for name, values in zip(names, table.values, strict=True)
    )
    return CardData(
        inputs=inputs[: len(place)],
        products=tuple(dict.fromkeys(product for product in products if len(product) > 1)),
        label=table.label,
        weight=table.weight,
        repeated_entities=any(block.repeated_rows for block in sample.blocks),
        preselected=spec.survivors is not None,
        given=given.rules,
        given_inputs=inputs[len(place) :],
        intercept=given.intercept,
        clusters=table.entity,
    )
