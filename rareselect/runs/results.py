"""Turn what the stages of a run found into its tables and its manifest."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from rareselect.errors import Finding, listed_findings
from rareselect.evaluation.challenger import compare_with_guide
from rareselect.evaluation.results import RunResults, table_names
from rareselect.fit import Fitted
from rareselect.panel.keys import Keys
from rareselect.runs.folder import manifest_of
from rareselect.runs.publish import visible
from rareselect.runs.search_tables import frontier_table, steps_table, terms_table
from rareselect.runs.stages import Labelled
from rareselect.runtime import store
from rareselect.runtime.checkpoints import Stages
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample
from rareselect.scorecard.given import widened
from rareselect.selection.findings import selection_summary

_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?[^/]*=.*$")


def run_tables(
    engine: Engine, rows: Labelled, sample: Sample, fitted: Fitted, measured: str, staged: str
) -> dict[str, pl.DataFrame]:
    """Return the run's small tables by name, and write its large ones to the folder `staged`.

    `measured` is the folder of the evaluation stage's tables.
    """
    learned, selection, card = fitted.learned, fitted.selection, fitted.card
    tables = {
        "data_periods": rows.data.summary.table(),
        "data_nulls": store.read_parquet(sample.nulls),
        "terms": terms_table(learned, selection),
        "steps": steps_table(learned, selection),
        "frontier": frontier_table(learned, card.fit if card else None),
    }
    small = table_names(RunResults)
    for file in visible(measured):
        if (name := file.removesuffix(".parquet")) not in small:
            store.copy(f"{measured}/{file}", f"{staged}/{file}")
        elif name in tables:  # the evaluation has the figures that go beside each line
            tables[name] = tables[name].hstack(store.read_parquet(f"{measured}/{file}"))
        else:
            tables[name] = store.read_parquet(f"{measured}/{file}")
    if card and card.guide_scores:
        lines = compare_with_guide(
            engine, sample, fitted.model, card.guide_scores, tables["metrics"]
        )
        others = [tables["comparisons"]] if "comparisons" in tables else []
        tables["comparisons"] = pl.concat([*others, lines])
    _write_sample(sample, fitted.model.data.keys, f"{staged}/sample.parquet")
    return tables


def run_manifest(
    rows: Labelled, sample: Sample, fitted: Fitted, findings: Sequence[Finding], stages: Stages
) -> dict[str, Any]:
    """Return manifest.json. The pipeline has its defaults filled in, and no credentials."""
    job, splits, learned = rows.job, rows.splits, fitted.learned
    config, selection, card = (
        job.pipeline,
        fitted.selection,
        fitted.card.fit if fitted.card else None,
    )
    resolved = config.model_dump(mode="json")
    resolved["data"]["horizon"] = config.data.periods_ahead
    resolved["features"]["tails"] = config.resolved_features.tails
    resolved["sample"]["non_event_rate"] = sample.rate
    resolved["scorecard"] = widened(config.scorecard).model_dump(mode="json")
    figures = {"objective", "loss", "c0", "c1", "bound", "stopped"}
    compared = sample.validation().rows if fitted.card and fitted.card.guide_scores else 0
    guide = card and card.guide and card.guide.model_dump(mode="json") | {"compared_rows": compared}
    return manifest_of(
        model_id=fitted.model.model_id,
        rows={
            "read": job.source.rows,
            "train": splits.rows[0],
            "validation": splits.rows[1],
            "sample": sample.rows,
        },
        events={"train": splits.events[0], "validation": splits.events[1]},
        excluded=splits.excluded,
        **rows.data.summary.manifest_entries(),
        features=len(learned.inputs),
        candidates=selection.candidates if selection else len(learned.inputs),
        ignored_features=learned.ignored,
        selection=selection and selection_summary(learned, selection),
        standard_errors=selection and ("clustered" if selection.clustered else "HC0"),
        solver=card and card.solver and card.solver.model_dump(mode="json"),
        scorecard=card and card.model_dump(mode="json", include=figures),
        guide=guide,
        **listed_findings(findings),
        seconds=stages.seconds,
        resumed=stages.resumed,
        inputs=job.inputs,
        joins=job.joined.shares(job.wanted),
        pipeline=_without_secrets(resolved),
    )


def _write_sample(sample: Sample, keys: Keys, location: str) -> None:
    frames = (store.portable(frame).to_arrow() for frame in sample.frames(keys))
    first = next(frames)
    with (
        store.writing(location) as file,
        pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
    ):
        writer.write_table(first)
        for frame in frames:
            writer.write_table(frame)


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_without_secrets(entry) for entry in value]
    is_url = isinstance(value, str) and re.match(r"[\w:+.-]+://", value)  # not SQL that holds one
    return _URL_SECRETS.sub("", value) if is_url else value
