"""Measure a saved model on labelled data, and fit nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from rareselect.config.data import OWN_LOG
from rareselect.config.evaluation import EvaluationConfig
from rareselect.config.load import Overrides, load_settings
from rareselect.errors import DataError, Finding, PipelineError, listed_findings
from rareselect.evaluation.challenge import Challenge, plan_challenge
from rareselect.evaluation.characteristics import offered_columns
from rareselect.evaluation.evaluate import LabelledData, evaluate_model
from rareselect.evaluation.tally import require_event_room
from rareselect.model.model import Model
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index
from rareselect.panel.joins.spec import require_known, where_to_get
from rareselect.panel.roles import evaluation_faults
from rareselect.panel.rows import Bounds, PanelSpec
from rareselect.panel.summary import DataSummary
from rareselect.runs.against import OtherRun, with_other_scores
from rareselect.runs.fitted_rows import find_overlap
from rareselect.runs.folder import EVALUATION_LAYOUT, Results, finish, manifest_of
from rareselect.runs.judged_rows import calibrated_periods
from rareselect.runs.new_data import NewData
from rareselect.runs.output import Output
from rareselect.runtime.engine import Engine
from rareselect.sample.split import Splitter, dropped
from rareselect.source.dataset import Source, open_data
from rareselect.source.files import without_credentials


def evaluate_data(
    kind: type[Results],
    model: Model,
    run: str,
    data: Any,
    output: str | None,
    overrides: Overrides,
    bounds: Bounds,
    joins: Mapping[str, Any],
    against: OtherRun | None,
) -> Results:
    """Measure the model of `run` on the labelled rows that are new to it and to the other run.

    With an `output`, publish the tables.
    """
    config, compute = load_settings(overrides)
    source, bounds = open_data(data), replace(bounds, latest_is_labelled=True)
    places = _joins_of_each([model, *([against.model] if against else [])], joins)
    new, config, spec = open_labelled(model, source, bounds, places[0], config)
    rival = (against.name(run), against.open(model, source, bounds, places[1])) if against else None
    with new.indexed(spec, output, EVALUATION_LAYOUT, compute) as (engine, folder, index, panel):
        if calibrated_periods(engine, model, index):
            message = (
                "The model was recalibrated to some of these periods, which flatters its "
                "probabilities but not its ranking. For a fair test of them, use a later --start."
            )
            new.findings.append(Finding("in_sample", message))
        tables, entries = measure_rows(engine, new, config, index, panel, folder, rival)
        manifest = manifest_of(
            run=without_credentials(run),
            model_id=model.model_id,
            against=against and without_credentials(against.location),
            **entries,
        )
        return finish(kind, folder, model, manifest, tables)


def open_labelled(
    model: Model, source: Source, bounds: Bounds, joins: Mapping[str, Any], config: EvaluationConfig
) -> tuple[NewData, EvaluationConfig, PanelSpec]:
    """Open data to measure a model on. Also return the settings for it, and how to label it."""
    model.data.require_joins(joins)
    protected = model.data.other_columns.protected
    tables = {**joins, OWN_LOG: source} if model.data.grid else joins
    also = [*config.columns, *protected, *offered_columns(model, source, tables)]
    new = NewData.of(model, source, bounds, joins, also)
    config = _with_protected(new, config)
    _require_evaluation_columns(new, config)
    spec = new.clustered(new.weighted(new.labelled()))
    return new, config, replace(spec, looks_back=bool(model.catalog.history))


def measure_rows(
    engine: Engine,
    new: NewData,
    config: EvaluationConfig,
    index: Index,
    panel: Panel,
    folder: Output,
    rival: tuple[str, NewData] | None = None,
) -> tuple[dict[str, pl.DataFrame], dict[str, Any]]:
    """Return an evaluation's tables, and its manifest's entries on the data.

    A `rival` is another run's name, and the data as that run reads it.
    """
    summary, scratch, other = index.summary(), folder.scratch, rival[1] if rival else None
    rows, runs = labelled_rows(panel, summary), [new, *filter(None, [other])]
    overlap = find_overlap(engine, runs, index, panel, config.include_fitted, f"{scratch}/fit")
    splitter, fitted = Splitter(left_out=overlap.left_out), overlap.manifest_entry()
    rows -= fitted["left_out"]
    new.findings.extend(overlap.findings())
    require_event_room(summary.counts.events["labelling"], engine.budget)
    challenge = _challenge(engine, new, panel, splitter, config, f"{scratch}/challenge")
    labelled = LabelledData(panel, summary, splitter, challenge)
    if rival:
        labelled = with_other_scores(engine, rival[1], rival[0], labelled, f"{scratch}/against")
    predictions = folder.staged if config.predictions else None
    tables, findings, _ = evaluate_model(engine, new.model, labelled, scratch, predictions)
    new.findings.extend(findings)
    tables |= {"data_periods": summary.table(), "data_nulls": new.check_nulls(index, panel)}
    if other:  # what both runs find in the data is said once
        news = [each for each in other.findings if each not in new.findings]
        new.findings.extend(replace(f, message=f"--against: {f.message}") for f in news)
    events = tables["metrics"]["events_seen" if panel.is_weighted else "events"][0]
    if events in (0, rows):
        held = "only events" if events else "no event"
        message = f"The labelled rows hold {held}, so their AUC is null."
        new.findings.append(Finding("no_events", message))
    return tables, {
        "rows": {"read": panel.rows, "evaluation": rows},
        "events": {"evaluation": events},
        "excluded": summary.excluded | ({"fitted": overlap.rows} if overlap.left_out else {}),
        "fitted_rows": fitted,
        **summary.manifest_entries(),
        **listed_findings(new.findings),
        "inputs": new.inputs + [f for f in (other.inputs if other else ()) if f not in new.inputs],
        "joins": new.shares,
    }


def _joins_of_each(models: Sequence[Model], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Give each model the tables that its pipeline had, and refuse a name that none had."""
    known = [[join.name for join in model.data.joins] for model in models]
    require_known(given, dict.fromkeys(name for names in known for name in names))
    return [{name: table for name, table in given.items() if name in names} for names in known]


def _with_protected(new: NewData, config: EvaluationConfig) -> EvaluationConfig:
    """Unless others are named, measure the run's own protected columns, where the data has them."""
    if "protected" in config.model_fields_set:
        return config
    protected = new.model.data.other_columns.protected
    present = tuple(name for name in protected if name in new.source.kinds)
    for name in sorted({*protected} - {*present}):
        message = f'The data has no protected column "{name}", so its groups are not compared.'
        new.findings.append(Finding("no_protected", message))
    return config.model_copy(update={"protected": present})


def _require_evaluation_columns(new: NewData, config: EvaluationConfig) -> None:
    """Refuse the columns that cannot be used. Any text may spell a score here."""
    if faults := list(evaluation_faults(new.source, config, config.compare)):
        absent = set(config.columns).difference(new.source.columns)
        joins = new.model.joins(config.columns)
        advice = [where_to_get(join) for join in joins if absent.intersection(join.columns)]
        raise PipelineError("\n".join([*faults, *advice]))


def labelled_rows(panel: Panel, summary: DataSummary) -> int:
    """Count the rows that have a label, and refuse data in which none has."""
    if rows := panel.rows - sum(summary.excluded.values()):
        return rows
    advice = " Include the periods in which the outcomes fall." * bool(summary.excluded["censored"])
    raise DataError(f"No row of the data has a label ({dropped(summary.excluded)}).{advice}")


def _challenge(
    engine: Engine,
    new: NewData,
    panel: Panel,
    splitter: Splitter,
    config: EvaluationConfig,
    scratch: str,
) -> Challenge:
    """Plan the segments and comparisons, with each column read as the model's run read it."""
    model, others = new.model, new.model.data.other_columns
    saved = *model.data.outcome.columns, *model.watched_columns.values(), *others.columns
    saved += model.data.exit.columns if model.data.exit else ()
    known = others.model_copy(update={"columns": saved})
    return plan_challenge(engine, new.source, panel, splitter.labelled, config, known, scratch)
