"""`rareselect score` puts every row of new files through a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.config.load import absolute
from rareselect.errors import DataError
from rareselect.model.scoring import note_findings, population_findings, score_block, scoring_spec
from rareselect.panel.blocks import read_blocks, write_rows
from rareselect.panel.recent import files_needed
from rareselect.panel.rows import WHOLE, Bounds
from rareselect.runs.folder import load_model
from rareselect.runs.new_data import NewData, TablePaths
from rareselect.runs.output import Layout

_LAYOUT = Layout(r"scores-\d+\.parquet", "_SUCCESS")


def score_files(
    run: str,
    paths: Sequence[str],
    output: str,
    compute: ComputeConfig,
    bounds: Bounds = WHOLE,
    joins: TablePaths | None = None,
) -> int:
    """Write a score for each row, in the order of the data, and return their number."""
    data = NewData.open(load_model(absolute(run)), paths, bounds, joins)
    model, keys = data.model, data.unlabelled.keys
    readable = [name for name, column in data.source.columns.items() if column.dtype is not None]
    spec = scoring_spec(model, readable)
    if bounds != WHOLE:
        spec = replace(spec, keys=replace(spec.keys, time=keys.time), bounds=bounds)
        always = []
        if spec.outcome and model.event_lapses:  # only the old files say who has had the event
            always = [*keys.names, *spec.outcome.names]
            always += [name for table in data.tables for name in table.join.panel_keys(keys.time)]
        source = files_needed(data.source, keys, bounds, model.catalog.history, always)
        data = replace(data, source=source)
    with data.indexed(spec, output, _LAYOUT, compute) as (engine, folder, index, panel):
        mask = None if bounds == WHOLE else _wanted
        blocks = read_blocks(
            engine, panel, spec.inputs, folder.scratch, mask, model.catalog.history
        )
        score = partial(score_block, model, index.summary().first_period)
        prefix = f"{folder.staged}/scores"
        rows, notes = write_rows(engine, panel, blocks, score, keys, prefix)
        if not rows:
            raise DataError("No row of the data is between --start and --end.")
        data.findings.extend(note_findings(model, notes))
        data.findings.extend(population_findings(model, index.summary(), spec))
        data.check_nulls(index, panel)
    return rows


def _wanted(_: int, index: pl.DataFrame) -> pl.DataFrame:
    return index.with_columns(chosen="wanted")
