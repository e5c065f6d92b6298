"""Record which rows a model was fitted to, and find them again in the data of `evaluate`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.sample import SplitConfig
from rareselect.errors import DataError, Finding
from rareselect.model.fitted_rows import EventSketch, FittedRows, event_hashes
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index
from rareselect.panel.labels import Ending
from rareselect.panel.rows import WHOLE, PanelSpec
from rareselect.runs.new_data import NewData
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.sample.split import TRAIN, RowSet, Splitter
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.stats.arrays import Ints
from rareselect.stats.hashing import Hashes


def record_fitted_rows(
    engine: Engine, sample: Sample, index: Index, spec: PanelSpec, splitter: Splitter
) -> FittedRows:
    """Describe a run's training rows. Its sample holds all their events."""
    config, (first, last) = splitter.config, labelled_periods(index)
    if config.by == "time":
        last = min(last, splitter.first_validation_period - splitter.margin - 1)
    events = engine.map(_sampled_events, sample.chunks(2**16))
    return FittedRows(
        periods=(first, last),
        by="none" if config.by == "time" else config.by,
        seed=splitter.seed,
        train_fraction=config.train_fraction,
        column=spec.split_column,
        content=() if spec.keys.entity else spec.content,
        events=EventSketch.of(np.unique(np.concatenate(events))),
    )


def labelled_periods(index: Index) -> tuple[int, int]:
    """Return the first and the last period whose rows can have a label."""
    periods, labels = index.summary().periods["period"].to_numpy(), index.labels
    first = max(int(periods.min()), index.wanted[0])
    return first, min(int(periods.max()), index.wanted[1], labels.last_known - labels.horizon)


def _sampled_events(chunk: SampleChunk) -> Hashes:
    return event_hashes(chunk.index().filter("chosen", label=1))


@dataclass(frozen=True)
class Overlap:
    """The labelled rows that some model may have been fitted to, and what becomes of them."""

    is_checked: bool  # whether every model could tell its rows
    rows: int
    left_out: RowSet | None

    def manifest_entry(self) -> dict[str, int]:
        left_out = self.rows if self.left_out else 0
        return {"checked": self.is_checked, "left_out": left_out, "measured": self.rows - left_out}

    def findings(self) -> Iterator[Finding]:
        if self.left_out:
            message = (
                f"{self.rows:,} labelled rows are left out, because the split of a run that is "
                "measured here gave them to training. To keep them, set "
                "evaluation.include_fitted = true."
            )
            yield Finding("fitted_rows", message)
        elif self.rows:
            message = (
                f"{self.rows:,} of the rows are ones that a model may have been fitted to, so the "
                "figures describe its fit, and do not say how it will do on new rows."
            )
            yield Finding("in_sample", message)


def find_overlap(
    engine: Engine, runs: Sequence[NewData], index: Index, panel: Panel, keep: bool, scratch: str
) -> Overlap:
    """Find the rows of `index` that any of the runs was fitted to. The first run made the index.

    They are left out, unless the user would `keep` them or no other row is labelled.
    """
    keys, rows = runs[0].model.data.keys, panel.rows
    fitted, is_checked = np.zeros(rows, bool), True
    for data in runs:
        record, own = data.model.baseline.fitted_rows, data.model.data.keys
        same_times = (own.time, own.period) == (keys.time, keys.period)
        start = max(index.wanted[0], index.summary().periods["period"][0])
        if record and same_times and own.time in data.source.columns and start > record.periods[1]:
            continue
        found = _training_rows(engine, data, record, scratch) if record else None
        store.remove(scratch)
        is_checked &= found is not None
        for positions in found or ():
            fitted[positions] = True
    if not fitted.any():
        return Overlap(is_checked, 0, None)
    chosen = RowSet.of(fitted, panel.partitions)
    others, count = engine.sum(partial(_count, index, chosen), index.blocks).tolist()
    if not others and not keep and len(runs) > 1:
        raise DataError(
            "--against: one model or the other was fitted to every labelled row, so these rows "
            "cannot say which is better. Use later data, or set evaluation.include_fitted = true."
        )
    is_left_out = count and others and not keep
    return Overlap(is_checked, count, chosen if is_left_out else None)


def _count(index: Index, chosen: RowSet, block: str) -> Ints:
    """Count the labelled rows that are not chosen, and those that are."""
    rows = index.labels.labelled(exchange.load(block)).filter(pl.col("label") >= 0)
    return np.bincount(chosen.holds(rows), minlength=2)


def _training_rows(
    engine: Engine, data: NewData, record: FittedRows, scratch: str
) -> list[Ints] | None:
    """Label and split the data as the model's run did, and return its training rows' positions.

    Return None if the data lacks a column for that. Without the column that decided the split,
    every row of the training periods may have been fitted.
    """
    schema, columns = data.model.data, data.source.columns
    needed = [*schema.keys.names, *schema.outcome.names, *schema.exit_names]
    needed += [each.name for each in record.content]
    if any(name not in columns for name in needed):
        return None
    group = schema.group if schema.group and schema.group.name in columns else None
    column = record.column if record.column in columns else None
    is_lost = column is None if record.by == "column" else group != schema.group
    config = SplitConfig(
        by="none" if is_lost else record.by, train_fraction=record.train_fraction, column=column
    )
    whole = replace(data, bounds=WHOLE, findings=[], shares={})
    spec = replace(whole.labelled(), content=record.content, group=group, split_column=column)
    try:
        index, panel = whole.index(engine, spec, scratch)
    except DataError:  # the run that made the model accepted its data, so this data differs
        return None
    splitter = Splitter(config, seed=record.seed)
    has_curves = bool(data.model.grades and data.model.grades.horizons)
    starts = RowSet.starts_of(panel.partitions)
    work = partial(_positions, index, splitter, record.periods, has_curves, starts)
    positions, events = zip(*engine.map(work, index.blocks), strict=True)
    return list(positions) if record.events.recognises(np.concatenate(events)) else []


def _positions(
    index: Index,
    splitter: Splitter,
    periods: tuple[int, int],
    has_curves: bool,
    starts: Ints,
    block: str,
) -> tuple[Ints, Hashes]:
    """The curves of further horizons were also fitted to the recent rows, which have no label."""
    rows, period = index.labels.labelled(exchange.load(block)), pl.col("period")
    is_followed = period.is_between(periods[0], periods[1] + index.labels.horizon)
    is_followed &= (pl.col("outcome") != Ending.EXCLUDED) & has_curves
    is_used = pl.when(pl.col("label") >= 0).then(period.is_between(*periods)).otherwise(is_followed)
    rows = rows.filter(splitter.assign(rows.with_columns(label=0)) == TRAIN).filter(is_used)
    return RowSet.positions(rows, starts), event_hashes(rows.filter(label=1))
