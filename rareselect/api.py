"""A saved run as Python users hold it, with all that can be done with its model."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import polars as pl

from rareselect.config.base import Time
from rareselect.config.evaluation import EvaluationConfig
from rareselect.config.load import absolute, load_settings
from rareselect.errors import DataError, Finding, PipelineError
from rareselect.evaluation.challenge import plan_challenge
from rareselect.evaluation.evaluate import LabelledData, evaluate_model
from rareselect.evaluation.tally import require_event_room
from rareselect.model.model import Model
from rareselect.model.scoring import score_frame
from rareselect.panel.joins.frames import join_frames, table_frame
from rareselect.panel.joins.spec import Join, require_known, where_to_get
from rareselect.panel.roles import evaluation_faults
from rareselect.panel.rows import Bounds
from rareselect.report.page import render, render_summary
from rareselect.runs.against import OtherRun, blaming_other_run, with_other_scores
from rareselect.runs.folder import (
    EVALUATION_LAYOUT,
    EVALUATION_TABLES,
    SavedEvaluation,
    SavedRun,
    load_model,
    manifest_of,
    read_folder,
)
from rareselect.runs.new_data import NewData, TablePaths, with_joins_for
from rareselect.runtime import store
from rareselect.runtime.progress import log
from rareselect.sample.split import Splitter, dropped
from rareselect.source.dataset import open_source
from rareselect.source.files import without_credentials
from rareselect.source.frames import frame_columns
from rareselect.sql.query import scoring_query

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Evaluation(SavedEvaluation):
    """A saved model measured on labelled data: the tables as Polars frames, and a manifest."""

    def _repr_html_(self) -> str:
        return render_summary(self)


@dataclass(frozen=True)
class Run(SavedRun):
    """A finished run: its tables as Polars frames, its manifest, and its models.

    All but the predictions is read at once, so a later run into the same folder does not change it.
    """

    def score(
        self, frame: pl.DataFrame | pl.LazyFrame, joins: Mapping[str, Any] | None = None
    ) -> pl.DataFrame:
        """Score raw rows, and return one row for each, in their order.

        Lags and windows look at the other rows of the frame, so pass each entity's history too.
        A pandas frame or an Arrow table serves as well. `joins` has a frame for each joined table
        whose columns `frame` does not already hold.
        """
        model, tables = self._model, joins or {}
        raw, rows = frame_columns(
            frame, lambda names: model.own_columns(names, model.joins_for(names, tables)[0])
        )
        chosen, doubts = model.joins_for(raw, tables)
        raw, matches = join_frames(chosen, model.keys, raw, tables)
        scores, findings = score_frame(model, raw, rows)
        for finding in (*doubts, *matches, *findings):
            log.warning(finding.message)
        return scores

    def evaluate(
        self,
        data: Any,
        *,
        output: Path | None = None,
        overrides: Sequence[str] = (),
        start: Time | None = None,
        end: Time | None = None,
        joins: Mapping[str, Any] | None = None,
        against: "Path | Run | None" = None,
    ) -> Evaluation:
        """Measure the models on labelled rows, as `rareselect evaluate` does, and fit nothing.

        `data` is a frame, or Parquet paths, which are read out of core. Without `output`, the
        tables and the report go to a temporary folder that lasts as long as the result. `joins`
        has a frame or paths for each joined table whose columns `data` does not already hold.
        `against` is a run to compare with: a `Run`, a folder or a model.json.
        """
        model, also, other = self._model, load_settings(overrides)[0].columns, other_run(against)
        readers = [with_joins_for(model, also), *([other.model] if other else [])]
        given = _joins_of_each(readers, joins or {})
        temporary = tempfile.mkdtemp(prefix="rareselect-")

        def needed(names: list[str]) -> list[str]:
            read = {*also, *(near for name in also for near in get_close_matches(name, names))}
            for each, own in zip(readers, given, strict=True):
                with nullcontext() if each is readers[0] else blaming_other_run():
                    read.update(each.own_columns(names, each.joins_for(names, own, also)[0]))
            return [name for name in names if name in read or model.keys.entity not in names]

        try:
            paths = _paths(data)
            if paths is None:
                paths = _written(frame_columns(data, needed)[0], f"{temporary}/frames/frame")
            tables = _table_paths(
                [j for each in readers for j in each.joins], joins or {}, f"{temporary}/frames"
            )
            folder = output or f"{temporary}/evaluation"
            result = evaluate_files(
                model, self.path, paths, os.fspath(folder), overrides, start, end, tables, other
            )
        except BaseException:
            shutil.rmtree(temporary)
            raise
        store.remove(f"{temporary}/frames")
        weakref.finalize(result, shutil.rmtree, temporary, ignore_errors=True)
        return result

    def sql(
        self,
        dialect: str,
        table: str,
        model: str | None = None,
        joins: Mapping[str, str] | None = None,
        columns: str | Sequence[str] | None = None,
    ) -> str:
        """Return the query that `rareselect sql` prints. `model` is "scorecard" or "stepwise".

        `joins` names the table of each join whose columns `table` does not already hold.
        `columns` lists the score columns to return, or is "all".
        """
        return scoring_query(self._model, dialect, table, model, joins, columns)

    def _repr_html_(self) -> str:
        return render_summary(self)


def load(run_folder: Path) -> Run:
    """Open a run folder, at a path or an fsspec URL."""
    return Run(**read_folder(absolute(run_folder)))


def other_run(against: Path | Run | None) -> OtherRun | None:
    """Open the run that `evaluate` compares with, if there is one."""
    if against is None:
        return None
    if isinstance(against, Run):
        return OtherRun(against._model, against.path)
    with blaming_other_run():
        return OtherRun(load_model(absolute(against)), absolute(against))


def _joins_of_each(models: Sequence[Model], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Give each model the tables that its pipeline had, and refuse a name that none had."""
    known = [[*(join.name for join in model.joins), *model.unused_joins] for model in models]
    require_known(given, dict.fromkeys(name for names in known for name in names))
    return [{name: table for name, table in given.items() if name in names} for names in known]


def _paths(data: Any) -> list[str] | None:
    """Return the paths that `data` gives, or None if it is a frame."""
    given = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(given, list | tuple) and not any(isinstance(row, dict) for row in given):
        return [os.fspath(path) for path in given]
    return None


def _written(columns: Mapping[str, pl.Series], stem: str) -> list[str]:
    store.write_parquet(f"{stem}.parquet", pl.DataFrame(columns))
    return [f"{stem}.parquet"]


def _table_paths(joins: Sequence[Join], given: Mapping[str, Any], folder: str) -> TablePaths:
    """Return the paths of each table. Those that are frames are written to `folder` if needed."""
    paths = {name: _paths(table) or [] for name, table in given.items()}
    for number, name in enumerate(given):
        frames = [table_frame(j, given[name]) for j in joins if j.name == name and not paths[name]]
        if columns := {column: values for each in frames for column, values in each.items()}:
            paths[name] = _written(columns, f"{folder}/{number}")
    return paths


def evaluate_files(
    model: Model,
    run: str,
    paths: Sequence[str],
    output: str,
    overrides: Sequence[str],
    start: Time | None = None,
    end: Time | None = None,
    joins: TablePaths | None = None,
    against: OtherRun | None = None,
) -> Evaluation:
    """Measure the model of `run` on every labelled row, and publish the tables and a report."""
    config, compute = load_settings(overrides)
    files = open_source(list(map(absolute, paths)))
    bounds = Bounds(start, end, latest_is_labelled=True)
    places = _joins_of_each([model, *([against.model] if against else [])], joins or {})
    data = NewData.of(model, files, bounds, places[0], config.columns)
    _require_evaluation_columns(data, config)
    other = against.open(model, files, bounds, places[1]) if against else None
    spec, source = replace(data.labelled(), looks_back=bool(model.catalog.history)), data.source
    if model.group and model.group.name in source.columns:
        spec = replace(spec, group=model.group)
    elif model.group is not None:
        name = model.group.name
        message = f'The data has no "{name}", so the intervals take entities as independent.'
        data.findings.append(Finding("no_group", message))
    if spec.keys.entity is None:  # the jackknife's groups must not depend on the files' layout
        readable = (name for name in sorted(source.kinds) if source.columns[name].problem is None)
        spec = replace(spec, content=tuple(map(source.column, readable)))
    with data.indexed(spec, output, EVALUATION_LAYOUT, compute) as (engine, folder, index, panel):
        summary = index.summary()
        rows, staged = source.rows - sum(summary.excluded.values()), folder.staged
        if not rows:
            advice = " Include the periods in which the outcomes fall." * bool(
                summary.excluded["censored"]
            )
            raise DataError(
                f"No row of the data has a label ({dropped(summary.excluded)}).{advice}"
            )
        require_event_room(summary.counts.events["labelling"], engine.budget)
        labelled = LabelledData(panel, summary, Splitter())
        if config.columns:
            saved = (
                *model.outcome.columns,
                *model.watched_columns.values(),
                *model.other_columns.columns,
            )
            known = model.other_columns.model_copy(update={"columns": saved})
            mask = labelled.splitter.labelled
            challenge = plan_challenge(
                engine, source, panel, mask, config, known, f"{folder.scratch}/challenge"
            )
            labelled = replace(labelled, challenge=challenge)
        if against and other:
            labelled = with_other_scores(
                engine, other, against.name(run), labelled, f"{folder.scratch}/against"
            )
        predictions = staged if config.predictions else None
        tables, findings = evaluate_model(engine, data.model, labelled, folder.scratch, predictions)
        data.findings.extend(findings)
        tables |= {"data_periods": summary.table(), "data_nulls": data.check_nulls(index, panel)}
        if other:  # what both runs find in the data is said once
            news = [each for each in other.findings if each not in data.findings]
            data.findings.extend(replace(f, message=f"--against: {f.message}") for f in news)
        if (events := tables["metrics"]["events"][0]) in (0, rows):
            held = "only events" if events else "no event"
            message = f"The labelled rows hold {held}, so their AUC is null."
            data.findings.append(Finding("no_events", message))
        for name, table in tables.items():
            store.write_parquet(f"{staged}/{name}.parquet", table)
        manifest = manifest_of(
            run=without_credentials(run),
            model_id=model.model_id,
            against=against and without_credentials(against.location),
            rows={"read": source.rows, "evaluation": rows},
            events={"evaluation": events},
            excluded=summary.excluded,
            **summary.manifest_entries(),
            warnings=[finding.message for finding in data.findings],
            inputs=data.inputs
            + [f for f in (other.inputs if other else ()) if f not in data.inputs],
            joins=data.shares,
        )
        store.write_bytes(f"{staged}/manifest.json", json.dumps(manifest, indent=1).encode())
        result = Evaluation(**read_folder(staged, EVALUATION_TABLES, model))
        store.write_bytes(f"{staged}/report.html", render(result).encode())
    return replace(result, path=folder.folder)


def _require_evaluation_columns(data: NewData, config: EvaluationConfig) -> None:
    """Refuse the columns that cannot be used. Any text may spell a score here."""
    if faults := list(evaluation_faults(data.source, config, config.compare)):
        absent = set(config.columns).difference(data.source.columns)
        joins = with_joins_for(data.model, config.columns).joins
        advice = [where_to_get(join) for join in joins if absent.intersection(join.columns)]
        raise PipelineError("\n".join([*faults, *advice]))
