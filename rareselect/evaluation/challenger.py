"""Compare the models with the guide, on the validation rows that were sampled for it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import isnan

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.model.card import Card
from rareselect.model.model import FeatureValues, Stepwise
from rareselect.runtime.engine import Engine
from rareselect.sample.split import SPLITS, VALIDATION
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.scorecard.bins import Bins, Cuts, bins_of
from rareselect.scorecard.guide import Guide
from rareselect.scorecard.result import GuideRecord
from rareselect.stats.placements import compare_scores


def challenge_models(
    engine: Engine,
    sample: Sample,
    catalog: Catalog,
    guide: Guide,
    stepwise: Stepwise | None,
    card: Card,
) -> GuideRecord:
    """Return the guide's record with a line of comparisons.parquet for each model.

    Tasks send back bins, so the guide itself never leaves this process.
    """
    held_out = replace(sample, blocks=sample.held_out)
    if not guide.models or not held_out.rows:
        return guide.record
    names = [
        *dict.fromkeys([*guide.cuts, *card.features, *(stepwise.features if stepwise else ())])
    ]
    work = partial(_score, catalog.only(names), names, guide.cuts, stepwise, card)
    chunks = held_out.chunks(engine.budget.chunk_rows(len(names)))
    frames, bins = zip(*engine.map(work, chunks, "Comparing with the guide"), strict=True)
    rows, against = pl.concat(frames), guide.log_odds(np.hstack(bins))
    label, weight, cluster = (rows.drop_in_place(n).to_numpy() for n in ("label", "weight", "key"))
    lines = []
    for scores in rows:
        figures = compare_scores(label == 1, scores.to_numpy(), against, cluster, weight)
        line = {"model": scores.name, "against": "guide", "split": SPLITS[VALIDATION]}
        lines.append(line | {n: None if isnan(v) else v for n, v in figures.items()})
    return guide.record.model_copy(
        update={"compared_rows": len(label), "comparisons": tuple(lines)}
    )


def guide_table(record: GuideRecord, metrics: pl.DataFrame) -> pl.DataFrame:
    """Return the guide's lines of comparisons.parquet.

    A sample gives a paired difference far more precisely than an AUC. So the model's own figures
    are those of all the rows, from `metrics`, and the guide's AUC follows from the difference.
    """
    lines = pl.DataFrame(record.comparisons).with_columns(pl.col(pl.Null).cast(pl.Float64))
    exact = metrics.select("model", "split", "rows", "events", "auc")
    table = lines.drop("rows", "events", "auc").join(
        exact, ["model", "split"], maintain_order="left"
    )
    against = (pl.col("auc") - pl.col("difference")).clip(0, 1)
    return table.with_columns(against_auc=against).select(lines.columns)


def _score(
    catalog: Catalog,
    names: list[str],
    cuts: Mapping[str, Cuts],
    stepwise: Stepwise | None,
    card: Card,
    chunk: SampleChunk,
) -> tuple[pl.DataFrame, Bins]:
    block = chunk.load()
    values = FeatureValues(Calculator(block, catalog).by_name(names), len(block.rows))
    scores = {"stepwise": stepwise.score(values)} if stepwise else {}
    scores["scorecard"] = card.total(values, values.rows)
    rows = block.index.filter("chosen").select("label", "weight", "key", **scores)
    return rows, np.array([bins_of(values[name], each) for name, each in cuts.items()])
