"""Fit a model to a sample. Runs, folds, estimators and risk sampling's pilot all do this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding
from rareselect.features.catalog import Catalog, merged
from rareselect.features.plan import Plan
from rareselect.features.terms import quoted
from rareselect.model.gaps import PeriodCounts
from rareselect.model.logs import log_labels
from rareselect.model.measure_domain import measure_domain
from rareselect.model.model import Model, TrainingPast, age_columns, features_of
from rareselect.model.predictors import Alternatives, Predictor
from rareselect.model.schema import DataSchema
from rareselect.model.wording import labels_of
from rareselect.panel.blocks import PendingBlock, read_blocks
from rareselect.panel.roles import Roles
from rareselect.runtime import exchange, store
from rareselect.runtime.checkpoints import Stages
from rareselect.runtime.engine import Engine
from rareselect.runtime.preload import preloading
from rareselect.runtime.progress import log
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.split import TRAIN, TrainingPanel
from rareselect.sample.stored import Sample
from rareselect.scorecard.explain import explained_card
from rareselect.scorecard.find import CardSpec, find_card, libraries_of
from rareselect.scorecard.given_rules import GivenCard, with_given_rules
from rareselect.scorecard.risk import CalibratedCard, calibrate_card
from rareselect.selection.findings import refuse_collinear, separation_findings
from rareselect.selection.result import Selection
from rareselect.selection.stages import (
    calibrated_stepwise,
    learn_features,
    select_terms,
    stepwise_of,
)

_ROWS_FOR_AGES = 100_000


@dataclass(frozen=True)
class Requests:
    """The inputs that a sample offers, and the pipeline's rules as read against it."""

    learned: LearnedInputs
    given: GivenCard
    for_card: LearnedInputs  # the same, with the given rules' features in the catalog


@dataclass(frozen=True)
class FitSpec:
    """What to fit: a pipeline, as it was checked against the data's columns."""

    pipeline: Pipeline
    roles: Roles
    plan: Plan
    schema: DataSchema
    periods: PeriodCounts  # of the data
    # A fold reuses the full sample's forced terms and rules, though it may not support them all.
    full_sample: Requests | None = None


@dataclass(frozen=True)
class Fitted:
    """A model, with the record of how it was found."""

    model: Model
    requests: Requests
    selection: Selection | None
    card: CalibratedCard | None
    alternatives: Alternatives
    findings: tuple[Finding, ...]

    @property
    def learned(self) -> LearnedInputs:
        return self.requests.for_card


def fit(
    sample: Sample, spec: FitSpec, stages: Stages, training: TrainingPanel | None = None
) -> Fitted:
    """Learn the inputs, select terms among them, and compress the survivors into a card.

    The card's risks are those of all the `training` rows if they are given, and else the sample's.
    Only a model that is given those rows learns its domain, which decides each row's status.
    """
    pipeline, requests = spec.pipeline, read_requests(sample, spec, stages)
    engine, predictors = stages.engine, list[Predictor]()
    learned = _with_reach(engine, requests.for_card, training)
    findings, selection, found, card = list(learned.findings), None, None, None
    if pipeline.selection.model != "none":
        # The selection itself needs the first, so the two threads never load it in opposite orders.
        with preloading(["scipy.optimize", *libraries_of(pipeline.scorecard)]):
            selection = _select(sample, spec, stages, requests.learned)
        predictors.append(calibrated_stepwise(engine, sample, learned, selection))
        findings += [*selection.warnings, *separation_findings(learned, selection)]
    if pipeline.scorecard.enabled:
        survivors = _survivors(learned, selection)
        wanted = CardSpec.of(pipeline.scorecard, requests.given, survivors, pipeline.seed)
        found = stages.run("scorecard", find_card, sample, learned, wanted)
    # The training rows are read once, for both the card's risks and the domain.
    read = learned.catalog.only([*features_of(predictors), *(found.features if found else ())])
    scratch = f"{stages.workspace.scratch}/training"
    blocks = _training_blocks(engine, training, spec.schema, read, scratch) if training else []
    if found:
        rows = blocks or sample.chunks(engine.budget.chunk_rows(len(read.features)))
        card = calibrate_card(engine, rows, learned.catalog, found)
        horizon = spec.schema.outcome.horizon
        scorecard, doubts = explained_card(card, pipeline.scorecard, learned.catalog, horizon)
        predictors.append(scorecard)
        findings += [*card.fit.warnings, *doubts]
    model = _model(engine, sample, spec, learned.catalog, predictors)
    if training:
        domain = measure_domain(engine, model, blocks, spec.periods)
        model = model.model_copy(update={"domain": domain})
        store.remove(scratch)
    alternatives = _alternatives(model, learned, selection, card)
    return Fitted(model, requests, selection, card, alternatives, tuple(findings))


def read_requests(sample: Sample, spec: FitSpec, stages: Stages) -> Requests:
    """Learn the inputs, and check the pipeline's forced terms and given rules against them."""
    pipeline, plan, whole = spec.pipeline, spec.plan, spec.full_sample
    force = _forced_texts(whole.learned) if whole else pipeline.selection.force
    learned = stages.run("features", learn_features, sample, plan, force, strict=not whole)
    if whole:  # a given rule may read a feature that these rows alone would not offer
        catalog = merged([whole.for_card.catalog, learned.catalog])
        return Requests(learned, whole.given, replace(learned, catalog=catalog))
    warned = learned.warn_of_unused_features(pipeline, plan)
    return Requests(
        learned, *with_given_rules(stages.engine, pipeline, plan, spec.roles, sample, warned)
    )


def _forced_texts(learned: LearnedInputs) -> tuple[str, ...]:
    return tuple(quoted(each.name for each in learned.factors(term)) for term in learned.forced)


def _select(sample: Sample, spec: FitSpec, stages: Stages, learned: LearnedInputs) -> Selection:
    config = spec.pipeline.selection.model_copy(update={"folds": None})  # which change no term
    degree = spec.pipeline.features.interactions
    logs = tuple(join.columns for join in spec.schema.joins if join.log)
    selection = stages.run("selection", select_terms, sample, learned, config, degree, logs)
    if not spec.full_sample:
        refuse_collinear(learned, selection.collinear)
    if selection.stopped == "max_terms":
        log.info("selection: stopped at selection.max_terms = %s", config.max_terms)
    return selection


def _survivors(
    learned: LearnedInputs, selection: Selection | None
) -> tuple[tuple[str, ...], ...] | None:
    """Return the features of each selected term."""
    if selection is None:
        return None
    return tuple(tuple(each.feature for each in learned.factors(t)) for t in selection.terms)


def _model(
    engine: Engine, sample: Sample, spec: FitSpec, known: Catalog, predictors: Sequence[Predictor]
) -> Model:
    """Build the model, with only the features that its predictors read."""
    catalog, schema, pipeline = known.only(features_of(predictors)), spec.schema, spec.pipeline
    named = [*catalog.features, *(schema.population.names if schema.population else ())]
    named += [*schema.optional_columns, *pipeline.evaluation.columns]
    return Model(
        data=schema,
        catalog=catalog,
        predictors={each.name: each for each in predictors},
        past=_past(engine, sample, spec.periods.first) if catalog.lifetime else None,
        labels=log_labels(schema) | labels_of(named, catalog, pipeline.features.labels),
    )


def _with_reach(
    engine: Engine, learned: LearnedInputs, training: TrainingPanel | None
) -> LearnedInputs:
    """Limit an entity's whole past to training's longest, which changes no training value."""
    if training is None or not learned.catalog.whole_past:
        return learned
    ages = engine.map(partial(_greatest_age, training), training.panel.indexes)
    return replace(learned, catalog=learned.catalog.with_reach(max(*ages, 1) + 1))


def _greatest_age(training: TrainingPanel, location: str) -> int:
    index, labels = exchange.load(location), training.panel.labels
    split = training.splitter.assign(labels.labelled(index) if labels else index)
    return int(index["age"].to_numpy()[split == TRAIN].max(initial=0))


def _training_blocks(
    engine: Engine, training: TrainingPanel, schema: DataSchema, catalog: Catalog, scratch: str
) -> list[PendingBlock]:
    """Bring the training rows the columns, ages and history that the catalog's features need."""
    panel = training.panel
    columns = [*catalog.columns, *age_columns(schema, catalog, panel.partitions[0].columns)]
    return read_blocks(engine, panel, columns, scratch, training.splitter.training, catalog.history)


def _past(engine: Engine, sample: Sample, first_period: int) -> TrainingPast:
    """Measure how much history the training rows had."""
    catalog = Catalog()
    table = sample.tabulate(engine, catalog, [catalog.add("entity_age")], _ROWS_FOR_AGES)
    ages = np.quantile(table.values[0], [0.5, 0.95], weights=table.weight, method="inverted_cdf")
    return TrainingPast(first_period=first_period, usual=int(ages[0]), longest=int(ages[1]))


def _alternatives(
    model: Model, learned: LearnedInputs, selection: Selection | None, card: CalibratedCard | None
) -> Alternatives:
    steps = [stepwise_of(learned, selection, step) for step in selection.steps] if selection else []
    cards = [entry.card for entry in card.fit.frontier] if card else []
    read = [*model.features, *features_of(steps), *(n for each in cards for n in each.features)]
    return Alternatives(learned.catalog.only(read), tuple(steps), tuple(cards))
