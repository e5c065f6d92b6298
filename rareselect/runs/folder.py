"""The files of a run folder and of an evaluation, and how to write and open them."""

import datetime as dt
import json
import platform
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import chain
from typing import Any, TypeVar

import polars as pl

from rareselect.errors import DataError, PipelineError
from rareselect.evaluation.results import EvaluationResults, RunResults, model_of, table_names
from rareselect.model.card import Card
from rareselect.model.formats import parse_model, require_known_format
from rareselect.model.model import Model
from rareselect.model.totals import card_table
from rareselect.report.page import render
from rareselect.runs.migrations import migrated_model, migrated_tables
from rareselect.runs.output import Layout, Output, claim
from rareselect.runs.publish import EARLIER
from rareselect.runtime import store
from rareselect.source.files import reaching, without_credentials

FOLDER_FORMAT = 3
Results = TypeVar("Results", bound=EvaluationResults)
_PREDICTIONS = r"predictions-\d+\.parquet"
SAMPLE, _MODEL, _MANIFEST = "sample.parquet", "model.json", "manifest.json"


def _layout(kind: type[EvaluationResults], others: str, *signature: bytes) -> Layout:
    tables = rf"({'|'.join(table_names(kind))})\.parquet"
    names = rf"{tables}|{_PREDICTIONS}|report\.html{others}"
    return Layout(names, _MANIFEST, (b'"rareselect"', *signature), keeps_work=kind is RunResults)


RUN_LAYOUT = _layout(RunResults, r"|sample\.parquet|model\.json", b'"pipeline"')
EVALUATION_LAYOUT = _layout(EvaluationResults, "")
_LIBRARIES = ("rareselect", "polars", "pyarrow", "dask", "numpy", "scipy", "cvxpy", "pyscipopt")
_release = cache(version)
_RESTORE = "Restore it, or run the pipeline again."


def finish(
    kind: type[Results],
    output: Output,
    model: Model,
    manifest: Mapping[str, Any],
    tables: Mapping[str, pl.DataFrame],
) -> Results:
    """Add these to the files that a job has staged, and return the results.

    An output that is kept gets a report, and is then published.
    """
    staged = output.staged
    for name, table in tables.items():
        store.write_parquet(f"{staged}/{name}.parquet", table)
    if issubclass(kind, RunResults):
        store.write_bytes(f"{staged}/{_MODEL}", model.model_dump_json(indent=1).encode())
    store.write_bytes(f"{staged}/{_MANIFEST}", json.dumps(manifest, indent=1).encode())
    results = read_folder(kind, staged, model)
    if not output.is_kept:
        predictions = {n: store.read_bytes(f"{staged}/{n}") for n in _prediction_names(staged)}
        return replace(results, _location=None, _files=results._files | predictions)
    store.write_bytes(f"{staged}/report.html", render(results).encode())
    output.publish()
    return replace(results, _location=output.folder)


def save(results: Results, folder: str) -> Results:
    """Publish results in a folder, with their report, and return them as they are there."""
    kind, is_run = type(results), isinstance(results, RunResults)
    tables = {n: table for n in table_names(kind) if (table := getattr(results, n)) is not None}
    manifest = results.manifest | {"format_version": FOLDER_FORMAT}
    if is_run and (record := model_of(results).recalibration):
        require_replaceable(folder, record.ancestors)
    with claim(folder, RUN_LAYOUT if is_run else EVALUATION_LAYOUT) as output:
        for name, content in chain(results._files.items(), _saved_predictions(results)):
            store.write_bytes(f"{output.staged}/{name}", content)
        return finish(kind, output, model_of(results), manifest, tables)


def require_replaceable(folder: str, ancestors: Collection[str]) -> None:
    """Refuse to write a recalibrated run over or into a fitted run, or a run that it came from."""
    for place in (folder, folder.rstrip("/").rpartition("/")[0]):
        with reaching(folder):
            if not store.exists(f"{place}/{_MANIFEST}") or not store.exists(f"{place}/{_MODEL}"):
                continue
        held = _manifest(_read(f"{place}/{_MANIFEST}"), place)
        if place != folder or "parent" not in held or held["model_id"] in ancestors:
            what = "a run that this one comes from" if "parent" in held else "a fitted run"
            raise PipelineError(
                f"{without_credentials(place)} holds {what if place == folder else 'a run'}, which "
                "a recalibration never changes. Choose another output folder."
            )


def folder_of_run(location: str) -> str:
    """Return the run folder that is named by itself or by its model.json."""
    if not location.endswith(".json"):
        return location
    folder, _, name = location.rpartition("/")
    with reaching(folder):
        if name == _MODEL and store.exists(f"{folder}/{_MANIFEST}"):
            return folder
    raise DataError(
        f"{without_credentials(location)} is a model without its run folder. A recalibrated run "
        "keeps its parent's tables, so give the whole folder."
    )


def read_folder(kind: type[Results], location: str, model: Model | None = None) -> Results:
    """Open the results in a folder of any released format. An evaluation needs its `model`."""
    folder, names = _complete(location), table_names(kind)
    while True:
        sealed = store.read_bytes(f"{folder}/{_MANIFEST}")
        manifest = _manifest(sealed, folder)
        own = model or load_model(folder)
        present = (n for n in names if names[n] or store.exists(f"{folder}/{n}.parquet"))
        contents = {name: _read(f"{folder}/{name}.parquet") for name in present}
        files = {SAMPLE: _read(f"{folder}/{SAMPLE}")} if issubclass(kind, RunResults) else {}
        if store.read_bytes(f"{folder}/{_MANIFEST}") == sealed:  # else a run published meanwhile
            break
    tables = {
        name: _decoded(pl.read_parquet, content, f"{folder}/{name}.parquet")
        for name, content in contents.items()
    }
    fields: dict[str, Any] = dict.fromkeys(names) | migrated_tables(_version(manifest), tables)
    return kind(manifest=manifest, _model=own, _location=location, _files=files, **fields)


def read_sample(results: RunResults) -> pl.DataFrame:
    return pl.read_parquet(results._files[SAMPLE])


def read_predictions(results: EvaluationResults) -> pl.DataFrame | None:
    """Return every labelled row's scores, or None if they were not asked for."""
    held = (each for each in results._files.items() if re.fullmatch(_PREDICTIONS, each[0]))
    frames = [pl.read_parquet(content) for _, content in chain(held, _saved_predictions(results))]
    return pl.concat(frames) if frames else None


def load_model(location: str) -> Model:
    """Open the model of a run folder, or a model.json on its own."""
    if location.endswith(".json"):
        return parse_model(_read(location), location)
    folder = _complete(location)
    model = load_model(f"{folder}/{_MODEL}")
    card = f"{folder}/scorecard.parquet"
    if model.scorecard and store.exists(card) and not _is_printed(model.scorecard.card, card):
        raise DataError(
            f"The card in {folder}/model.json was edited after the run, so its probabilities no "
            "longer hold. Give the card as scorecard.bands or scorecard.rules, and run again."
        )
    manifest = _manifest(_read(f"{folder}/{_MANIFEST}"), folder)
    return migrated_model(_version(manifest), model, lambda n: _table(f"{folder}/{n}.parquet"))


def _is_printed(card: Card, location: str) -> bool:
    """Say whether a scorecard.parquet shows this card, whose levels may have lost their padding."""
    lines = pl.col("rule").str.replace_all(r"\s", ""), "points"
    return card_table(card).select(lines).equals(_table(location).select(lines))


def manifest_of(**entries: Any) -> dict[str, Any]:
    """Return a manifest with these entries, the time and the libraries' versions."""
    libraries = (*_LIBRARIES, "scikit-learn") if entries.get("guide") else _LIBRARIES
    return {
        "status": "complete",
        "format_version": FOLDER_FORMAT,
        "finished": dt.datetime.now(dt.UTC).isoformat(timespec="milliseconds"),
        **entries,
        "versions": {"python": platform.python_version()} | {n: _release(n) for n in libraries},
    }


def _manifest(content: bytes, folder: str) -> dict[str, Any]:
    manifest = _decoded(json.loads, content, f"{folder}/{_MANIFEST}")
    require_known_format(_version(manifest), FOLDER_FORMAT, folder)
    return dict(manifest)


def _version(manifest: Mapping[str, Any]) -> int:
    return int(manifest.get("format_version", 1))


def _prediction_names(folder: str) -> list[str]:
    return [name for name in store.names(folder) if re.fullmatch(_PREDICTIONS, name)]


def _saved_predictions(results: EvaluationResults) -> Iterator[tuple[str, bytes]]:
    """Yield the files of predictions in the results' folder. They are too large to be held."""
    if results._location is None:
        return
    folder = _complete(results._location)
    for name in _prediction_names(folder):
        yield name, store.read_bytes(f"{folder}/{name}")
    if json.loads(_read(f"{folder}/{_MANIFEST}"))["finished"] != results.manifest["finished"]:
        raise DataError(
            f"A later job has replaced the files in {results._location}. Load it again."
        )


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
