"""Put every row of new data through a saved model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.errors import DataError
from rareselect.model.gaps import PeriodCounts
from rareselect.model.model import Model
from rareselect.model.scoring import (
    note_findings,
    population_findings,
    score_block,
    score_columns,
    scoring_spec,
)
from rareselect.panel.blocks import read_blocks, write_rows
from rareselect.panel.recent import files_needed, recent_rows
from rareselect.panel.rows import WHOLE, Bounds
from rareselect.runs.new_data import NewData
from rareselect.runs.output import Layout, Output
from rareselect.runtime import store
from rareselect.source.dataset import open_data
from rareselect.source.frames import collected, own_columns

_LAYOUT = Layout(r"scores-\d+\.parquet", "_SUCCESS")


def score_to_folder(
    model: Model,
    data: Any,
    output: str,
    compute: ComputeConfig,
    bounds: Bounds,
    joins: Mapping[str, Any],
) -> int:
    """Write a score for each row, in the order of the data, and return their number.

    Where `bounds` choose the periods, exact copies of a row of a panel get one score between them.
    """
    new = NewData.of(model, open_data(data), bounds, joins)
    with _scored(new, output, compute) as (folder, rows):
        folder.publish()
    return rows


def score_to_frame(model: Model, data: Any, joins: Mapping[str, Any]) -> pl.DataFrame:
    """Return the keys and the scores of each row, in the order of the data."""
    data = collected(data, "the frame")
    new = NewData.of(model, open_data(data), WHOLE, joins)
    keys = new.unlabelled.keys
    columns = score_columns(model)
    headings = keys.headings(columns)
    if new.source.rows:
        with _scored(new, None, ComputeConfig()) as (folder, _):
            parts = (f"{folder.staged}/{name}" for name in store.names(folder.staged))
            scores = pl.concat(map(store.read_parquet, parts))
    else:
        types = {shown: new.source.columns[name].dtype for name, shown in headings.items()}
        own = zip(keys.beside(columns), columns.values(), strict=True)
        scores = pl.DataFrame(schema=types | dict(own))
    if new.grid:  # whose rows are in no order of the user's
        return scores.sort(pl.nth(0, 1))
    if not new.source.is_frame:
        return scores
    # Reading widens the keys, and the caller may want to join the scores back to the frame.
    given = own_columns(data, headings)
    return pl.DataFrame(scores.to_dict() | {headings[name]: given[name] for name in given})


@contextmanager
def _scored(
    new: NewData, output: str | None, compute: ComputeConfig
) -> Iterator[tuple[Output, int]]:
    """Stage the scores in the output, and yield it with the number of rows."""
    model, keys, bounds = new.model, new.unlabelled.keys, new.bounds
    readable = [name for name, column in new.source.columns.items() if column.dtype is not None]
    spec = scoring_spec(model, [*readable, *(table.join.history_column for table in new.tables)])
    if bounds != WHOLE:
        placing = keys if keys.is_panel else replace(spec.keys, time=keys.time)
        spec = replace(spec, keys=placing, bounds=bounds, drops_copies=keys.is_panel)
    if new.grid:
        new = replace(new, history=model.history)
    elif bounds != WHOLE:
        always = []
        # Only the old files say who has had the event, or has left.
        endings = [spec.outcome if model.data.event_flag_resets else None, spec.exit]
        if any(endings):
            always = [*keys.names, *(name for each in endings if each for name in each.names)]
            always += [name for table in new.tables for name in table.join.panel_keys(keys.time)]
        source = files_needed(new.source, keys, bounds, model.history, always)
        is_cut = bounds.is_latest and len(source.files) < len(new.source.files)
        new = replace(new, source=source, recent=recent_rows(new.source, keys) if is_cut else None)
    with new.indexed(spec, output, _LAYOUT, compute) as (engine, folder, index, panel):
        mask, summary = None if bounds == WHOLE else _wanted, index.summary()
        blocks = read_blocks(engine, panel, spec.inputs, folder.scratch, mask, model.history)
        score = partial(score_block, model, PeriodCounts.of(summary))
        panel = replace(panel, repeats=()) if spec.drops_copies else panel
        rows, notes = write_rows(engine, panel, blocks, score, keys, f"{folder.staged}/scores")
        if not rows:
            raise DataError("No row of the data is between --start and --end.")
        new.findings.extend(note_findings(model, notes))
        new.findings.extend(population_findings(model, summary, spec))
        new.check_nulls(index, panel, is_scheduled=bounds.is_latest)
        yield folder, rows


def _wanted(_: int, index: pl.DataFrame) -> pl.DataFrame:
    return index.with_columns(chosen="wanted")
