"""Score the data with another run's models, for `evaluate --against`.

That run reads, joins and orders the rows in its own way, as its `score` would. Its scores then lie
beside the data's rows, as a joined table's columns do.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np
import polars as pl

from rareselect.errors import Finding, InputError, PipelineError
from rareselect.evaluation.challenge import Comparator
from rareselect.evaluation.evaluate import LabelledData
from rareselect.model.gaps import PeriodCounts
from rareselect.model.model import Model
from rareselect.model.scoring import Note, note_findings, score_block, scoring_spec
from rareselect.panel.blocks import read_blocks, write_rows
from rareselect.panel.keys import Keys
from rareselect.panel.rows import WHOLE, Bounds
from rareselect.panel.timeline import Block
from rareselect.runs.folder import load_model
from rareselect.runs.new_data import NewData
from rareselect.runtime import exchange, store
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Source
from rareselect.source.files import without_credentials
from rareselect.source.schema import ColumnType
from rareselect.source.sides import Side, sides_within
from rareselect.source.values import Column


@contextmanager
def blaming_other_run() -> Iterator[None]:
    """Say of a refusal that it comes from the run that is compared with."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"--against: {error}") from error


@dataclass(frozen=True)
class OtherRun:
    """A saved model to compare with, and where it was saved."""

    model: Model
    location: str

    @classmethod
    def load(cls, location: str) -> Self:
        with blaming_other_run():
            return cls(load_model(location), location)

    def open(
        self, ours: Model, source: Source, bounds: Bounds, joins: Mapping[str, Any]
    ) -> NewData:
        """Return the data as this model reads it, or refuse data that it cannot score."""
        keys = self.model.data.keys
        is_shared = keys.time in source.columns and (keys.time, keys.period) == (
            ours.data.keys.time,
            ours.data.keys.period,
        )
        start, end = (None if each == "latest" else each for each in (bounds.start, bounds.end))
        with blaming_other_run():
            _require_same_rows(ours, self.model)
            data = NewData.of(self.model, source, Bounds(start, end) if is_shared else WHOLE, joins)
        data.findings.extend(_differences(ours, self.model))
        return data

    def name(self, own_location: str) -> str:
        """Return the last part of the location, or as many as tell it from `own_location`."""
        theirs, ours = (
            re.sub(r"/model\.json$", "", without_credentials(each)).rstrip("/").split("/")
            for each in (self.location, own_location)
        )
        parts = next((n for n in range(1, len(theirs)) if theirs[-n:] != ours[-n:]), 1)
        return "/".join(theirs[-parts:])


def with_other_scores(
    engine: Engine, data: NewData, name: str, labelled: LabelledData, scratch: str
) -> LabelledData:
    """Score every row with the model of `data`, and add those scores to the challenge.

    Any findings are added to `data`.
    """
    model, panel, challenge = data.model, labelled.panel, labelled.challenge
    spec = scoring_spec(model, [n for n, c in data.source.columns.items() if c.dtype is not None])
    if data.bounds != WHOLE:
        spec = replace(spec, keys=replace(spec.keys, time=model.data.keys.time), bounds=data.bounds)
    with blaming_other_run():
        index, own = data.index(engine, spec, scratch)
        blocks = read_blocks(engine, own, spec.inputs, scratch, None, model.history)
        score = partial(_scores, model, PeriodCounts.of(index.summary()))
        _, notes = write_rows(engine, own, blocks, score, Keys(), f"{scratch}/scores")
        data.check_nulls(index, own)
    data.findings.extend(note_findings(model, notes))

    names = [f"{kind} of {name}" for kind in model.predictors]
    while not panel.partitions[0].columns.keys().isdisjoint(names):
        names = [f"{each} (run)" for each in names]
    starts = accumulate((each.rows for each in own.partitions[:-1]), initial=0)
    sides = engine.map(partial(_side, tuple(names), scratch), list(enumerate(starts)))
    types = dict.fromkeys(names, ColumnType("number", pl.Float64()))
    starts = accumulate((each.rows for each in panel.partitions), initial=0)
    partitions = [
        replace(
            each,
            columns={**each.columns, **types},
            sides=(*each.sides, *sides_within(sides, start, each.rows)),
        )
        for each, start in zip(panel.partitions, starts, strict=False)
    ]
    comparators = [Comparator(each, Column(each, "number"), is_model=True) for each in names]
    challenge = replace(challenge, comparators=(*challenge.comparators, *comparators))
    return replace(labelled, panel=replace(panel, partitions=partitions), challenge=challenge)


def _scores(
    model: Model, periods: PeriodCounts, block: Block
) -> tuple[pl.DataFrame, Counter[Note]]:
    scores, notes = score_block(model, periods, block)
    columns = pl.col(*(each.score_column for each in model.predictors.values())).cast(pl.Float64)
    return scores.select(pl.when(pl.col("status") != "outside_population").then(columns)), notes


def _side(names: tuple[str, ...], scratch: str, order: tuple[int, int]) -> Side:
    number, start = order
    stem = f"{scratch}/scores-{number:05}"
    scores = store.read_parquet(f"{stem}.parquet")
    exchange.save(f"{stem}.arrow", exchange.positional(scores))
    exchange.save(f"{stem}-places.arrow", pl.DataFrame(np.arange(scores.height, dtype=np.uint32)))
    return Side(f"{stem}.arrow", f"{stem}-places.arrow", names, start, scores.height)


def _require_same_rows(ours: Model, theirs: Model) -> None:
    """Refuse two models that would not make the same panel of a log."""

    def rows(model: Model) -> object:
        keys, grid = model.data.keys, model.data.grid
        leaving = grid and grid.exit and grid.exit.event
        return grid and (keys.names, keys.period, keys.time_zone, leaving)

    if rows(ours) != rows(theirs):
        raise PipelineError(
            "the two models do not make the same panel of the data, so their scores cannot be "
            "compared row by row. Both need data.log, with the same entity, time, period and exit."
        )


def _differences(ours: Model, theirs: Model) -> Iterator[Finding]:
    def settings(model: Model) -> dict[str, object]:
        keys, outcome = model.data.keys, model.data.outcome
        placed = {"entity": keys.entity, "time": keys.time, "period": keys.period}
        placed["exit"] = model.data.exit.event if model.data.exit else None
        return placed | {name: getattr(outcome, name) for name in ("event", "horizon", "recurring")}

    def shown(value: object) -> str:
        return (
            "not set"
            if value is None
            else f'"{value}"'
            if isinstance(value, str)
            else str(value).lower()
        )

    own = settings(ours)
    changes = [
        f"data.{key} is {shown(value)} there and {shown(own[key])} here"
        for key, value in settings(theirs).items()
        if value != own[key]
    ]
    if changes:
        message = (
            f"That run was fitted to another task: {'; '.join(changes)}. Its scores are judged "
            "on this model's rows and labels, which may not be fair to it."
        )
        yield Finding("other_task", message)
