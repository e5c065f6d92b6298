"""Read the rows that a card is fitted to, and run the search that the pipeline asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from rareselect.config.scorecard import ScorecardConfig
from rareselect.errors import Finding
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.runtime import exchange, progress
from rareselect.runtime.checkpoints import Workspace
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.scorecard.assembly import CardTask, measure_whole
from rareselect.scorecard.bands.fit import candidates_of, fit_banded_card, profiles
from rareselect.scorecard.bands.subjects import (
    read_levels,
    read_periods,
    subject_names,
    subjects_of,
)
from rareselect.scorecard.bins import FINE, ROUND, BinnedRows, Bins, Cuts, bins_of
from rareselect.scorecard.data import MOST_CARD_ROWS, CardData, CardInput
from rareselect.scorecard.given import is_whole, widened
from rareselect.scorecard.given_rules import GivenCard
from rareselect.scorecard.guide import Guide, fit_guide, library
from rareselect.scorecard.result import CardFit, FoundCard

_PROFILE_ROWS = 30_000  # enough to band the features beside a card that reads its own table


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
        """Leave out the scale and the wording, which change no fit.

        A guided card of rules is offered every feature alike, so it leaves out the survivors too.
        """
        fitted = widened(config).model_copy(update={"scaling": None, "reasons": {}})
        survivors = None if config.is_guided and config.inputs != "bands" else survivors
        return cls(fitted, given, survivors, seed, library() if config.is_guided else None)


def libraries_of(config: ScorecardConfig) -> list[str]:
    """Name the modules that are slow to import, and that the search for such a card will load."""
    search = "rareselect.scorecard.scip" if config.inputs == "bands" else "rareselect.scorecard.fit"
    return ["sklearn.ensemble"] * config.is_guided + [search] if config.enabled else []


def find_card(
    workspace: Workspace, sample: Sample, learned: LearnedInputs, spec: CardSpec
) -> FoundCard:
    """Fit a card to the sample."""
    fit, guide = _fit_card(workspace, sample, learned, spec)
    guide_scores = _score_held_out(workspace, sample, learned.catalog, guide) if guide else None
    return FoundCard(fit, guide_scores)


def _fit_card(
    workspace: Workspace, sample: Sample, learned: LearnedInputs, spec: CardSpec
) -> tuple[CardFit, Guide | None]:
    """Fit the guide, if there is one, and the card. Then band the features that are not on it."""
    engine, config, guide = workspace.engine, spec.config, None
    grid = FINE if config.is_guided and config.inputs == "rules" else ROUND
    binned = BinnedRows.of(every_feature(engine, spec, sample, learned), grid)
    candidates = candidates_of(config, binned)
    if config.is_guided:
        with progress.task("Boosting the guide", None):
            guide = fit_guide(binned, spec.seed)
    with progress.task("Solving the scorecard", None):
        if config.inputs == "bands":
            log_odds = guide.guidance.log_odds if guide and guide.models else None
            fit = fit_banded_card(CardTask(config, binned.data), candidates, log_odds)
        elif guide:
            fit = _guided_card(spec, binned, guide)
        else:
            fit = _plain_card(spec, card_data(engine, spec, sample, learned))
    read = {learned.catalog.subject(name) for name in fit.card.features}
    others = profiles(config, candidates, fit.card, read)
    return fit.model_copy(update={"others": others, "guide": guide and guide.record}), guide


def _plain_card(spec: CardSpec, data: CardData) -> CardFit:
    """Fit a card of rules or values to the labels."""
    if is_whole(spec.config, data):
        return measure_whole(spec.config, data)
    from rareselect.scorecard.fit import fit_card  # the solver loads only if it is needed

    return fit_card(spec.config, data, spec.seed)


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


def _guided_card(spec: CardSpec, binned: BinnedRows, guide: Guide) -> CardFit:
    """Fit a card of rules to a guide. A guide without skill leaves the given rules alone."""
    from rareselect.scorecard.fit import fit_card
    from rareselect.scorecard.guided.fit import fit_guided_card

    config = spec.config
    if guide.models and not is_whole(config, binned.data):
        return fit_guided_card(config, binned, guide.guidance)
    fit = fit_card(config.model_copy(update={"search": False}), binned.data, spec.seed)
    return fit if guide.models else _without_skill(config, fit)


def _without_skill(config: ScorecardConfig, fit: CardFit) -> CardFit:
    outcome = "it was dropped"
    if config.search:
        outcome = "no rule was added to the given" if fit.forced else "the scorecard has no rules"
    signs = "scorecard.signs are wrong, " * bool(config.signs)
    message = (
        "The boosted guide did not clearly beat a constant on the training rows that it had not "
        f"seen, so {outcome}. The features say little, {signs}or there are too few events. "
        'With scorecard.guide = "none", a card is fitted to the events themselves.'
    )
    others = (each for each in fit.warnings if each.kind != "card_no_rules")
    warnings = (Finding("guide_no_skill", message), *others)
    stopped = "no_gain" if config.search else "given"
    return fit.model_copy(update={"warnings": warnings, "stopped": stopped})


def every_feature(
    engine: Engine, spec: CardSpec, sample: Sample, learned: LearnedInputs
) -> CardData:
    """Return every feature in its own units, with the numbers and categories that can be banded."""
    config, catalog, given = spec.config, learned.catalog, spec.given
    asked = subject_names(config, learned)
    codes = [flag for name in config.bands for flag in catalog.built_from(name, "code")]
    names = [each.feature for each in learned.inputs]
    names += [name for name in (*asked, *codes) if name not in given.categories]
    most_rows = MOST_CARD_ROWS if config.is_guided or config.inputs == "bands" else _PROFILE_ROWS
    everything = replace(spec, survivors=tuple((name,) for name in names))
    data = card_data(engine, everything, sample, learned, most_rows)
    thinning = sample.table_thinning(len(data.columns), most_rows)
    categories = [name for name in asked if name in given.categories]
    levels = read_levels(engine, sample, catalog, categories, thinning)
    kept = {name for term in spec.survivors or () for name in term}
    periods = read_periods(engine, sample, thinning) if catalog.warm_up else None
    subjects = subjects_of(config, learned, data.columns, levels, periods, kept, given.excluded)
    return replace(data, subjects=subjects, preselected=False)


def card_data(
    engine: Engine,
    spec: CardSpec,
    sample: Sample,
    learned: LearnedInputs,
    most_rows: int = MOST_CARD_ROWS,
) -> CardData:
    """Return the surviving features in their own units. Without a selection, all survive."""
    catalog, config, given, factors = learned.catalog, spec.config, spec.given, spec.survivors
    if factors is None:
        factors = tuple((each.feature,) for each in learned.inputs)
    names = list(dict.fromkeys(name for term in factors for name in term))
    place = {name: position for position, name in enumerate(names)}
    products = (tuple(sorted({place[name] for name in term})) for term in factors)
    names += [name for name in given.features if name not in place]
    table = sample.tabulate(engine, catalog, names, most_rows)
    sizes = catalog.sizes()
    inputs = tuple(
        CardInput(
            name,
            values,
            catalog.kind(name).is_flag,
            catalog.sign(name, config.signs),
            size=sizes[catalog.subject(name) if catalog.features[name].kind == "missing" else name],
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
