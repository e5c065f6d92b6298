"""The files of a run folder, and how to write and open one."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from rareselect.config.load import absolute
from rareselect.errors import DataError
from rareselect.model.card import Card
from rareselect.model.consistency import inconsistencies
from rareselect.model.model import Model
from rareselect.model.scoring import describe, needed_columns, score_rows
from rareselect.runs.output import Layout
from rareselect.runs.publish import EARLIER
from rareselect.runtime import store
from rareselect.runtime.progress import log
from rareselect.source.files import reaching
from rareselect.source.frames import frame_columns

TABLES = (
    *("lift", "calibration", "metrics", "costs", "periods"),
    *("terms", "steps", "sample"),
    *("scorecard", "risk", "frontier"),
)
RUN_LAYOUT = Layout(
    rf"({'|'.join(TABLES)})\.parquet|model\.json|report\.html", "manifest.json", b'"rareselect"'
)
_RESTORE = "Restore it, or run the pipeline again."


@dataclass(frozen=True)
class Run:
    """A finished run: its tables as Polars frames, its manifest, and its models.

    Everything is read at once, so a later run into the same folder does not change it.
    """

    path: str
    manifest: dict[str, Any] = field(repr=False)
    lift: pl.DataFrame = field(repr=False)
    calibration: pl.DataFrame = field(repr=False)
    metrics: pl.DataFrame = field(repr=False)
    costs: pl.DataFrame = field(repr=False)
    periods: pl.DataFrame = field(repr=False)
    terms: pl.DataFrame = field(repr=False)
    steps: pl.DataFrame = field(repr=False)
    scorecard: pl.DataFrame = field(repr=False)
    risk: pl.DataFrame = field(repr=False)
    frontier: pl.DataFrame = field(repr=False)
    _sample: bytes = field(repr=False)
    _model: Model = field(repr=False)

    @property
    def sample(self) -> pl.DataFrame:
        return pl.read_parquet(self._sample)

    def score(self, frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """Score raw rows, and return one row for each, in their order.

        Lags and windows look at the other rows of the frame, so pass each entity's history too.
        A pandas frame or an Arrow table serves as well.
        """
        raw, rows = frame_columns(frame, partial(needed_columns, self._model))
        scored = score_rows(self._model, raw, rows)
        for warning in describe(self._model, scored.notes):
            log.warning(warning)
        return scored.scores


def card_of(run: Run) -> Card | None:
    """Not an attribute of `Run`, all of whose names are public."""
    return run._model.scorecard.card if run._model.scorecard else None


def load(run_folder: str | os.PathLike[str]) -> Run:
    """Open a run folder, at a path or an fsspec URL."""
    folder = _complete(absolute(run_folder))
    while True:
        sealed = store.read_bytes(f"{folder}/manifest.json")
        model = load_model(folder)
        files = {name: _read(f"{folder}/{name}.parquet") for name in TABLES}
        if store.read_bytes(f"{folder}/manifest.json") == sealed:  # else a run published meanwhile
            break
    sample = files.pop("sample")
    tables = {
        name: _decoded(pl.read_parquet, content, f"{folder}/{name}.parquet")
        for name, content in files.items()
    }
    manifest = _decoded(json.loads, sealed, f"{folder}/manifest.json")
    return Run(absolute(run_folder), manifest, **tables, _sample=sample, _model=model)


def load_model(location: str) -> Model:
    """Open the model of a run folder, or a model.json on its own."""
    if not location.endswith(".json"):
        location = f"{_complete(location)}/model.json"
    model = Model.from_json(_read(location), location)
    if fault := next(inconsistencies(model), None):
        raise DataError(f"{location} is not a model that rareselect wrote ({fault}).")
    return model


def write_run(
    folder: str,
    tables: Mapping[str, pl.DataFrame],
    sample: Iterable[pl.DataFrame],
    model: Model,
    manifest: Mapping[str, Any],
) -> None:
    for name, table in tables.items():
        store.write_parquet(f"{folder}/{name}.parquet", table)
    parts = (frame.to_arrow() for frame in sample)
    first = next(parts)
    with (
        store.writing(f"{folder}/sample.parquet") as file,
        pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
    ):
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)
    store.write_bytes(f"{folder}/model.json", model.model_dump_json(indent=1).encode())
    store.write_bytes(f"{folder}/manifest.json", json.dumps(manifest, indent=1).encode())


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


def _decoded(decode: Callable[[bytes], Any], content: bytes, location: str) -> Any:
    try:
        return decode(content)
    except (ValueError, pl.exceptions.PolarsError):
        raise DataError(f"{location} is damaged. {_RESTORE}") from None
