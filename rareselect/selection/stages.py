"""The two stages that lead from a sample to a stepwise predictor."""

from collections.abc import Sequence
from functools import partial

from rareselect.config.selection import SelectionConfig
from rareselect.errors import DataError, accepted
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.plan import Plan
from rareselect.model.calibration import EventScores, event_scores, tempered_by
from rareselect.model.predictors import Stepwise, Term
from rareselect.runtime.checkpoints import Workspace
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs, learn_inputs
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.selection.chunks import build_design
from rareselect.selection.design import design_bytes
from rareselect.selection.findings import refuse_collinear
from rareselect.selection.gram import Grid
from rareselect.selection.limits import BYTES_PER_CANDIDATE, require_room
from rareselect.selection.result import Selection, Step
from rareselect.selection.stepwise import collinear_terms, select


def learn_features(
    workspace: Workspace, sample: Sample, plan: Plan, force: tuple[str, ...], *, strict: bool
) -> LearnedInputs:
    """Learn from the sample which features exist, and the scale of each.

    If `strict`, a forced term that the sample cannot give is refused. Otherwise it is left out.
    """
    engine = workspace.engine
    learned = learn_inputs(engine, plan, sample, force)
    if strict:
        accepted(learned.findings)
    if strict and learned.refusals:
        raise DataError("\n".join(learned.refusals))
    if strict and learned.forced:
        few = learned.only_forced()
        design = build_design(engine, sample, few, len(few.forced), workspace.scratch)
        refuse_collinear(few, collinear_terms(engine, design, few.forced))
    return learned


def select_terms(
    workspace: Workspace,
    sample: Sample,
    learned: LearnedInputs,
    config: SelectionConfig,
    degree: int,
    logs: Sequence[Sequence[str]] = (),
) -> Selection:
    """Search the inputs, and their products up to `degree`, for terms that predict the event.

    `logs` names the features of each log.
    """
    features = len(learned.inputs)
    require_room(features, degree, workspace.engine.budget)
    grid = Grid.of(features, degree)
    size = design_bytes(sample.rows, features) + BYTES_PER_CANDIDATE * len(grid)
    with workspace.engine.suited_to(size) as engine:  # each step is a dozen passes
        design = build_design(engine, sample, learned, config.max_terms, workspace.scratch)
        return select(engine, design, grid, config, learned.forced, _columns_of(learned, logs))


def _columns_of(learned: LearnedInputs, logs: Sequence[Sequence[str]]) -> list[list[int]]:
    """Return the columns of the design that read each log, directly or through other features."""
    inputs = learned.inputs if logs else ()
    read = [
        {feature.name for feature in learned.catalog.lineage([each.feature])} for each in inputs
    ]
    return [[k for k, own in enumerate(read, start=1) if own & log] for log in map(set, logs)]


def stepwise_of(
    learned: LearnedInputs, selection: Selection, after: Step | None = None
) -> Stepwise:
    """Return the selected model, or the one after a step on the way to it."""
    fit = after or selection
    terms = [learned.factors(term) for term in fit.terms]
    return Stepwise(
        kind=selection.kind,
        inputs=tuple(dict.fromkeys(each for factors in terms for each in factors)),
        terms=tuple(
            Term(factors=tuple(each.name for each in factors), estimate=estimate)
            for factors, estimate in zip(terms, fit.estimates, strict=True)
        ),
        calibration=selection.calibration,
    )


def calibrated_stepwise(
    engine: Engine, sample: Sample, learned: LearnedInputs, selection: Selection
) -> Stepwise:
    """Return the selected model, with its calibration tempered where events repeat."""
    stepwise = stepwise_of(learned, selection)
    if not any(block.repeated_events for block in sample.blocks):
        return stepwise
    catalog = learned.catalog.only(stepwise.features)
    chunks = sample.chunks(engine.budget.chunk_rows(len(catalog.features)))
    events = engine.map(partial(_event_scores, catalog, stepwise), chunks)  # the sample has all
    return stepwise.with_calibration(tempered_by(stepwise.calibration, events))


def _event_scores(catalog: Catalog, stepwise: Stepwise, chunk: SampleChunk) -> EventScores:
    block = chunk.load()
    return event_scores(block, stepwise.score_rows(Calculator(block, catalog)))
