"""The files of a run folder and of an evaluation, and how to open them."""

import datetime as dt
import json
import platform
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import polars as pl

from rareselect.errors import DataError
from rareselect.model.formats import parse_model, require_known_format
from rareselect.model.model import Cutoff, Model
from rareselect.model.totals import card_table
from rareselect.runs.output import Layout
from rareselect.runs.publish import EARLIER
from rareselect.runtime import store
from rareselect.runtime.progress import log
from rareselect.source.files import reaching

FOLDER_FORMAT = 2
EVALUATION_TABLES = ("lift", "calibration", "metrics", "costs", "periods", "scorecard", "risk")
RUN_TABLES = (*EVALUATION_TABLES, "terms", "steps", "frontier", "sample")
# A folder may lack these, as one of format 1 does.
_OPTIONAL_TABLES = (
    "data_periods",
    "data_nulls",
    "segments",
    "comparisons",
    "segment_comparisons",
    "folds",
)
_PREDICTIONS = r"predictions-\d+\.parquet"
_REPORTED = rf"({'|'.join(_OPTIONAL_TABLES)})\.parquet|{_PREDICTIONS}|report\.html"
RUN_LAYOUT = Layout(
    rf"({'|'.join(RUN_TABLES)})\.parquet|model\.json|{_REPORTED}",
    "manifest.json",
    (b'"rareselect"', b'"pipeline"'),
)
EVALUATION_LAYOUT = Layout(
    rf"({'|'.join(EVALUATION_TABLES)})\.parquet|{_REPORTED}", "manifest.json", (b'"rareselect"',)
)
_LIBRARIES = ("rareselect", "polars", "pyarrow", "dask", "numpy", "scipy", "cvxpy", "pyscipopt")
_RESTORE = "Restore it, or run the pipeline again."


@dataclass(frozen=True)
class SavedEvaluation:
    """The tables that measure a model, as Polars frames, with their manifest."""

    path: str
    manifest: dict[str, Any] = field(repr=False)
    lift: pl.DataFrame = field(repr=False)
    calibration: pl.DataFrame = field(repr=False)
    metrics: pl.DataFrame = field(repr=False)
    costs: pl.DataFrame = field(repr=False)
    periods: pl.DataFrame = field(repr=False)
    scorecard: pl.DataFrame = field(repr=False)
    risk: pl.DataFrame = field(repr=False)
    data_periods: pl.DataFrame | None = field(repr=False)
    data_nulls: pl.DataFrame | None = field(repr=False)
    segments: pl.DataFrame | None = field(repr=False)
    comparisons: pl.DataFrame | None = field(repr=False)
    segment_comparisons: pl.DataFrame | None = field(repr=False)
    folds: pl.DataFrame | None = field(repr=False)
    _model: Model = field(repr=False)

    @property
    def predictions(self) -> pl.DataFrame | None:
        """Every labelled row's scores, or None if they were not asked for.

        They can be large, so they are not kept: each use reads them from the folder.
        """
        folder = _complete(self.path)
        names = [name for name in store.names(folder) if re.fullmatch(_PREDICTIONS, name)]
        frames = [store.read_parquet(f"{folder}/{name}") for name in names]
        if json.loads(_read(f"{folder}/manifest.json"))["finished"] != self.manifest["finished"]:
            raise DataError(f"A later job has replaced the files in {self.path}. Load it again.")
        return pl.concat(frames) if frames else None


@dataclass(frozen=True)
class SavedRun(SavedEvaluation):
    """An evaluation, and the tables that describe how its model was fitted."""

    terms: pl.DataFrame = field(repr=False)
    steps: pl.DataFrame = field(repr=False)
    frontier: pl.DataFrame = field(repr=False)
    _sample: bytes = field(repr=False)

    @property
    def sample(self) -> pl.DataFrame:
        return pl.read_parquet(self._sample)


def model_of(saved: SavedEvaluation) -> Model:
    """Return the model, which is no attribute because all of those are public."""
    return saved._model


def read_folder(
    location: str, tables: Sequence[str] = RUN_TABLES, model: Model | None = None
) -> dict[str, Any]:
    """Return the fields of a `SavedRun`, or with `model` those of an evaluation of that model."""
    folder = _complete(location)
    while True:
        sealed = store.read_bytes(f"{folder}/manifest.json")
        manifest = _decoded(json.loads, sealed, f"{folder}/manifest.json")
        require_known_format(manifest.get("format_version", 1), FOLDER_FORMAT, folder)
        fields = {"path": location, "manifest": manifest, "_model": model or load_model(folder)}
        present = (name for name in _OPTIONAL_TABLES if store.exists(f"{folder}/{name}.parquet"))
        files = {name: _read(f"{folder}/{name}.parquet") for name in (*tables, *present)}
        if store.read_bytes(f"{folder}/manifest.json") == sealed:  # else a run published meanwhile
            break
    fields |= dict.fromkeys(_OPTIONAL_TABLES)
    fields |= {"_sample": files.pop("sample")} if "sample" in files else {}
    return fields | {
        name: _decoded(pl.read_parquet, content, f"{folder}/{name}.parquet")
        for name, content in files.items()
    }


def load_model(location: str) -> Model:
    """Open the model of a run folder, or a model.json on its own."""
    if location.endswith(".json"):
        return parse_model(_read(location), location)
    folder = _complete(location)
    model = load_model(f"{folder}/model.json")
    card, costs = (f"{folder}/{name}.parquet" for name in ("scorecard", "costs"))
    if (
        model.scorecard
        and store.exists(card)
        and not card_table(model.scorecard.card).equals(_table(card)[:, :2])
    ):
        log.warning(
            f"The card in {folder}/model.json was edited after the run. Scores follow the edit, "
            "but the run's tables and the card's probabilities do not."
        )
    if not model.cutoffs and store.exists(costs):  # format 1 kept them only in that table
        return with_cutoffs(model, _table(costs))
    return model


def with_cutoffs(model: Model, costs: pl.DataFrame) -> Model:
    """Record the cut-offs that the training rows chose, so that later data can price them."""
    lines = costs.select(*Cutoff.model_fields).iter_rows(named=True)
    return model.model_copy(update={"cutoffs": tuple(Cutoff(**line) for line in lines)})


def manifest_of(**entries: Any) -> dict[str, Any]:
    """Return a manifest with these entries, the time and the libraries' versions."""
    libraries = (*_LIBRARIES, "lightgbm") if entries.get("guide") else _LIBRARIES
    return {
        "status": "complete",
        "format_version": FOLDER_FORMAT,
        "finished": dt.datetime.now(dt.UTC).isoformat(timespec="milliseconds"),
        **entries,
        "versions": {"python": platform.python_version()} | {n: version(n) for n in libraries},
    }


def _complete(folder: str) -> str:
    """On a store without links, the last complete run waits aside while another is published."""
    for place in (folder, f"{folder}/{EARLIER}"):
        with reaching(folder):
            if store.exists(f"{place}/manifest.json"):
                return place
    raise DataError(f"{folder} holds no complete run: it has no manifest.json.")


def _read(location: str) -> bytes:
    with reaching(location):
        try:
            return store.read_bytes(location)
        except FileNotFoundError:
            raise DataError(f"{location} is missing. {_RESTORE}") from None


def _table(location: str) -> pl.DataFrame:
    return _decoded(pl.read_parquet, _read(location), location)


def _decoded(decode: Callable[[bytes], Any], content: bytes, location: str) -> Any:
    try:
        return decode(content)
    except (ValueError, pl.exceptions.PolarsError):
        raise DataError(f"{location} is damaged. {_RESTORE}") from None
