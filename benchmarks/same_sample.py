"""Give a peer the very sample and features of a run, and compare rankings of the same rows."""

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from rareselect.features.compute import Calculator
from rareselect.fit import read_requests
from rareselect.model.values import FeatureValues
from rareselect.panel.blocks import read_blocks
from rareselect.runs.folder import load_model
from rareselect.runs.job import prepare
from rareselect.runs.stages import label_rows, sample_rows
from rareselect.runtime import store
from rareselect.runtime.checkpoints import Stages, Workspace
from rareselect.runtime.engine import local_engine
from rareselect.sample.split import VALIDATION

BOOSTING = {
    "objective": "binary",
    "learning_rate": 0.03,
    "num_leaves": 15,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
    "deterministic": True,
    "verbose": -1,
}


def validation_scores(run, pipeline, overrides, peers):
    """Return the validation rows' keys, labels, and scores by our models and by each peer.

    A peer takes the sample's features (rows by features), labels and entity keys, and returns a
    function that scores such features.
    """
    job = prepare(pipeline, overrides, run.path)
    config, model, scratch = job.pipeline, load_model(run.path), f"{run.path}/.rareselect/peer"
    with local_engine(config.compute) as engine:
        stages = Stages(Workspace(engine, f"{run.path}/.rareselect"), checkpoints=True)
        rows = label_rows(job, stages, f"{scratch}/challenge")
        sample = sample_rows(rows, stages, f"{scratch}/screen", to_fit=True).sample
        learned, splitter = read_requests(sample, rows.spec, stages).learned, rows.data.splitter
        pending = read_blocks(engine, rows.data.panel, job.plan.columns, scratch)
    features = list(dict.fromkeys(each.feature for each in learned.inputs))

    def table(block, chosen):
        calculator = Calculator(block, learned.catalog, np.flatnonzero(chosen))
        return block.index.filter(chosen), {name: calculator.values(name) for name in features}

    def matrix(values):
        return np.array(list(values.values()), np.float32).T

    blocks = (chunk.load() for chunk in sample.chunks(2**16))
    index, values = zip(*(table(b, b.index["weight"].to_numpy() > 0) for b in blocks), strict=True)
    index, x = pl.concat(index), np.vstack([matrix(part) for part in values])
    label, key = index["label"].to_numpy(), index["key"].to_numpy()
    scorers = {name: peer(x, label, key) for name, peer in peers.items()}
    parts = []
    for block in (each.load() for each in pending):
        chosen = splitter.assign(block.index) == VALIDATION
        index, values = table(block, chosen)
        scores = {name: scorer(matrix(values)) for name, scorer in scorers.items()}
        calculator = Calculator(block, model.catalog, np.flatnonzero(chosen))
        scores |= model.scores(FeatureValues.of(calculator, model.numbers))
        parts.append(index.select(pl.col("^(key|entity|time|label)$")).with_columns(**scores))
    store.remove(scratch)
    return pl.concat(parts)


class Arrays:
    """Stands in for a peer in another process: keeps the arrays, and numbers the new rows."""

    def __call__(self, x, label, _):
        self.sample, self.blocks = {"x": x, "label": label}, []
        return self.number_rows

    def number_rows(self, block):
        self.blocks.append(block)
        return sum(map(len, self.blocks[:-1])) + np.arange(len(block))

    def all(self):
        return self.sample | {"new": np.vstack(self.blocks)}


def boosted(x, label, key):
    """LightGBM, stopped early by five-fold cross-validation over entities, then fitted on all."""
    fold, data = key % 5, lightgbm.Dataset(x, label, params=BOOSTING)
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    stop = lightgbm.early_stopping(50, verbose=False)
    losses = lightgbm.cv(BOOSTING, data, 2000, folds=folds, callbacks=[stop])
    return lightgbm.train(BOOSTING, data, len(losses["valid binary_logloss-mean"])).predict


def figures(label, score, weight=None):
    """AUC, average precision and the share of events in the top 1%, with ties pro rata."""
    weight = np.ones(len(label)) if weight is None else weight
    _, place = np.unique(-score, return_inverse=True)
    rows, events = (np.append(0, np.bincount(place, w).cumsum()) for w in (weight, weight * label))
    return np.array(
        [
            roc_auc_score(label, score, sample_weight=weight),
            average_precision_score(label, score, sample_weight=weight),
            np.interp(0.01 * rows[-1], rows, events) / events[-1],
        ]
    )


def bootstrap(scored, names, draws=200):
    """Resample entities. Return figures with the shape (draws, names, 3)."""
    label = scored["label"].to_numpy()
    entities, entity = np.unique(scored["key"].to_numpy(), return_inverse=True)
    # Rows between the same two event scores are interchangeable, which makes each draw quick.
    cells = []
    for name in names:
        score = scored[name].to_numpy()
        events = np.unique(score[label == 1])
        cell = np.searchsorted(events, score, "left") + np.searchsorted(events, score, "right")
        cells.append(np.unique(2 * cell + label, return_inverse=True))
    random, results = np.random.default_rng(0), []
    for _ in range(draws):
        times = np.bincount(random.integers(len(entities), size=len(entities)), None, len(entities))
        weight = times[entity] * 1.0
        results.append([figures(c % 2, c // 2, np.bincount(at, weight)) for c, at in cells])
    return np.array(results)


def report(scored, names, pairs):
    """Print each model's figures and each pair's differences, with 95% intervals."""
    label, draws = scored["label"].to_numpy(), bootstrap(scored, names).swapaxes(0, 1)
    found = {name: figures(label, scored[name].to_numpy()) for name in names}
    resampled = dict(zip(names, draws, strict=True))
    rows = [(name, found[name], resampled[name]) for name in names]
    rows += [(f"{a} less {b}", found[a] - found[b], resampled[a] - resampled[b]) for a, b in pairs]
    for name, values, drawn in rows:
        low, high = np.quantile(drawn, [0.025, 0.975], axis=0)
        parts = zip(("AUC", "AP", "top 1%"), values, low, high, strict=True)
        print(f"  {name:44}", "  ".join(f"{w} {v:.4f} ({a:.3f}, {b:.3f})" for w, v, a, b in parts))
    return found
