"""The names that Python programs use: fit a model, open a saved one, and apply it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import polars as pl

from rareselect.config.base import Time
from rareselect.config.load import Overrides, absolute, load_compute
from rareselect.errors import PipelineError
from rareselect.evaluation.results import EvaluationResults, RunResults
from rareselect.monitoring.outcomes import AlarmLimits
from rareselect.panel.joins.tables import given_tables
from rareselect.panel.rows import Bounds
from rareselect.report.page import render_summary
from rareselect.runs.against import OtherRun
from rareselect.runs.evaluate import evaluate_data
from rareselect.runs.folder import read_folder, read_predictions, read_sample, save
from rareselect.runs.monitor import USUAL_PSI, Monitoring, monitor_data
from rareselect.runs.score import score_to_frame
from rareselect.sql.query import scoring_query

if TYPE_CHECKING:
    from rareselect.runs.check import Check

PathLike = str | os.PathLike[str]


class _Results(EvaluationResults):
    """What a run and an evaluation have in common."""

    @property
    def predictions(self) -> pl.DataFrame | None:
        """Every labelled row's scores, or None if they were not asked for.

        They can be large, so once they are saved each use reads them from the folder.
        """
        return read_predictions(self)

    def save(self, folder: PathLike) -> Self:
        """Write the tables and the report to a folder or a URL, and return the saved copy."""
        return save(self, _location(folder, "folder"))

    def __repr__(self) -> str:
        place = "unsaved" if self._location is None else f"path={self._location!r}"
        return f"{type(self).__name__}(model_id={self._model.model_id!r}, {place})"

    def _repr_html_(self) -> str:
        return render_summary(self)


class Evaluation(_Results):
    """A saved model measured on labelled data: the tables as Polars frames, and a manifest."""

    @cached_property
    def path(self) -> str:
        """The folder of the tables and the report.

        An unsaved evaluation writes a temporary one, which lasts as long as the evaluation does.
        """
        if self._location is not None:
            return self._location
        temporary = tempfile.mkdtemp(prefix="rareselect-")
        weakref.finalize(self, shutil.rmtree, temporary, ignore_errors=True)
        return self.save(f"{temporary}/evaluation").path


class Run(_Results, RunResults):
    """A finished run: its tables as Polars frames, its manifest, and its model.

    All but the predictions is read at once, so a later run into the same folder does not change it.
    Wherever a method takes data, that is a Polars, pandas or Arrow frame, or Parquet paths. `joins`
    has the same for each joined table whose columns the data does not already hold.
    """

    @property
    def path(self) -> str | None:
        """The run's folder, or None if it has not been saved."""
        return self._location

    @property
    def sample(self) -> pl.DataFrame:
        """The keys, labels and weights of the sampled training rows."""
        return read_sample(self)

    def score(self, frame: Any, joins: Mapping[str, Any] | None = None) -> pl.DataFrame:
        """Score raw rows, and return one row for each, in their order.

        Lags and windows look at the other rows of the frame, so pass each entity's history too.
        """
        return score_to_frame(self._model, frame, given_tables(joins))

    def evaluate(
        self,
        data: Any,
        *,
        output: PathLike | None = None,
        overrides: Overrides = (),
        start: Time | None = None,
        end: Time | None = None,
        joins: Mapping[str, Any] | None = None,
        against: "PathLike | Run | None" = None,
    ) -> Evaluation:
        """Measure the model on labelled rows, as `rareselect evaluate` does, and fit nothing.

        `against` is a run to compare with: a `Run`, a folder or a model.json.
        """
        other = None
        if isinstance(against, Run):
            other = OtherRun(against._model, against._name)
        elif against is not None:
            other = OtherRun.load(_location(against, "against"))
        folder = None if output is None else _location(output, "output")
        bounds, tables = _bounds(start, end), given_tables(joins)
        return evaluate_data(
            Evaluation, self._model, self._name, data, folder, overrides, bounds, tables, other
        )

    def monitor(
        self,
        data: Any,
        *,
        output: PathLike | None = None,
        overrides: Overrides = (),
        start: Time | None = None,
        end: Time | None = None,
        joins: Mapping[str, Any] | None = None,
        max_psi: float = USUAL_PSI,
        min_auc: float | None = None,
        max_rate_ratio: float | None = None,
    ) -> Monitoring:
        """Measure drift, and test the outcomes that have matured, as `rareselect monitor` does."""
        if not isinstance(max_psi, int | float) or not max_psi >= 0:
            raise PipelineError(f"max_psi takes a number of 0 or more, and got {max_psi!r}.")
        folder = None if output is None else _location(output, "output")
        compute, bounds, tables = load_compute(overrides), _bounds(start, end), given_tables(joins)
        limits = AlarmLimits(min_auc, max_rate_ratio)
        return monitor_data(self._model, data, folder, max_psi, limits, compute, bounds, tables)

    def recalibrate(
        self,
        data: Any = None,
        *,
        rate: float | None = None,
        output: PathLike | None = None,
        overrides: Overrides = (),
        start: Time | None = None,
        end: Time | None = None,
        joins: Mapping[str, Any] | None = None,
    ) -> Self:
        """Return a run with these scores and new probabilities, as `rareselect recalibrate` does.

        They are refitted to the labelled rows of `data`. With a `rate`, they are then moved to
        that mean, over the rows of `data` or else over the run's own rows.
        """
        from rareselect.runs.recalibrate import Request, recalibrate_run

        folder = None if output is None else _location(output, "output")
        request = Request(data, rate, folder, overrides, _bounds(start, end), given_tables(joins))
        return recalibrate_run(self, request)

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
        tables = given_tables(joins)
        _require_texts("dialect", dialect)
        _require_texts("table", table)
        _require_texts("joins", *tables.values())
        if model is not None:
            _require_texts("model", model)
        if columns is not None:
            given: Any = columns
            columns = list(given) if _is_several(given) else [given]
            _require_texts("columns", *columns)
        return scoring_query(self._model, dialect, table, model, tables, columns)

    @property
    def _name(self) -> str:
        return self._location or f"run {self._model.model_id}"


def run(
    pipeline: PathLike | Mapping[str, Any],
    *,
    data: Any = None,
    joins: Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    overrides: Overrides = (),
    fresh: bool = False,
) -> Run:
    """Run a pipeline file, or a mapping with the same keys, and return the finished run.

    `data` replaces data.path, `joins` the joins' paths, and `output` output.path. Without an
    output, nothing is written until `Run.save`. With one, the stages whose inputs and settings have
    not changed are resumed, unless `fresh`.
    """
    from rareselect.pipeline import run_job  # loaded here, so that scoring needs none of it
    from rareselect.runs.job import prepare

    folder = None if output is None else _location(output, "output")
    return run_job(prepare(pipeline, overrides, folder, data, joins), Run, fresh=fresh)


def check(
    pipeline: PathLike | Mapping[str, Any],
    *,
    data: Any = None,
    joins: Mapping[str, Any] | None = None,
    overrides: Overrides = (),
) -> "Check":
    """Refuse a pipeline with every problem that it has, or return its size and its warnings."""
    from rareselect.runs.check import check_job
    from rareselect.runs.job import prepare

    return check_job(prepare(pipeline, overrides, None, data, joins))


def load(run_folder: PathLike) -> Run:
    """Open a run folder, at a path or an fsspec URL."""
    return read_folder(Run, _location(run_folder, "run_folder"))


def _location(value: Any, argument: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise PipelineError(f"{argument} takes a path or a URL, and got {type(value).__name__}.")
    if not os.fspath(value):
        raise PipelineError(f"{argument} takes a path or a URL, and got an empty text.")
    return absolute(value)


def _bounds(start: Any, end: Any) -> Bounds:
    for argument, value in (("start", start), ("end", end)):
        if _is_several(value):
            raise PipelineError(
                f'{argument} takes one period, such as "2024-06" or "latest", and got '
                f"{type(value).__name__}."
            )
    return Bounds(start, end)


def _require_texts(argument: str, *values: Any) -> None:
    if wrong := [type(value).__name__ for value in values if not isinstance(value, str)]:
        raise PipelineError(f"{argument} takes text, and got {wrong[0]}.")


def _is_several(value: Any) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, Iterable) and not isinstance(value, str)
