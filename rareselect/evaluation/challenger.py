"""Compare the predictors with the boosted guide, on the validation rows sampled for that."""

from functools import partial

import polars as pl

from rareselect.features.compute import Calculator
from rareselect.model.model import Model
from rareselect.model.values import FeatureValues
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.sample.split import SPLITS, VALIDATION
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.stats.placements import compare_scores


def compare_with_guide(
    engine: Engine, sample: Sample, model: Model, guide_scores: str, metrics: pl.DataFrame
) -> pl.DataFrame:
    """Return the guide's lines of comparisons.parquet. `guide_scores` is the file of its log-odds.

    A sample gives a paired difference far more precisely than an AUC. So each predictor's own
    figures are those of all the rows, from `metrics`, and the guide's AUC follows from the
    difference.
    """
    chunks = sample.validation().chunks(engine.budget.chunk_rows(len(model.features)))
    rows = pl.concat(engine.map(partial(_score, model), chunks, "Comparing with the guide"))
    label, weight, cluster = (rows.drop_in_place(n).to_numpy() for n in ("label", "weight", "key"))
    weight = weight * sample.weights.typical.event  # back to the data's own scale
    against = exchange.load(guide_scores).to_series().to_numpy()
    lines = pl.DataFrame(
        {"model": scores.name, "against": "guide", "split": SPLITS[VALIDATION]}
        | compare_scores(label == 1, scores.to_numpy(), against, cluster, weight)
        for scores in rows
    ).fill_nan(None)
    exact = metrics.select("model", "split", "rows", "events", "auc")
    table = lines.drop("rows", "events", "auc").join(
        exact, ["model", "split"], maintain_order="left"
    )
    against_auc = (pl.col("auc") - pl.col("difference")).clip(0, 1)
    return table.with_columns(against_auc=against_auc).select(lines.columns)


def _score(model: Model, chunk: SampleChunk) -> pl.DataFrame:
    block = chunk.load()
    values = FeatureValues.of(Calculator(block, model.catalog), model.numbers)
    return block.index.filter("chosen").select("label", "weight", "key", **model.scores(values))
