"""Boost shallow trees on the binned training rows, for a card to be fitted to their risks."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from types import ModuleType
from typing import Any

import numpy as np

from rareselect.errors import PipelineError
from rareselect.scorecard.bins import BINS, NULL_BIN, BinnedRows, Bins, Cuts
from rareselect.scorecard.conditions import usable_conditions
from rareselect.scorecard.guided.target import Guidance
from rareselect.scorecard.loss import likelihood_weights
from rareselect.scorecard.result import GuideRecord
from rareselect.stats.arrays import Flags, Floats, Ints, Singles
from rareselect.stats.hashing import Draw, uniform

GUIDE_BYTES_PER_FEATURE = 80_000  # the folds' copies of the bins, and their histograms
_FOLDS = 4
_MOST_ROUNDS = 600
_BATCH = 5  # rounds between two looks at the held-out loss
_PATIENCE = 3  # looks without a new best
_FEATURES_A_TREE = 0.3
_FEWEST_FEATURES = 8
# The log-likelihood that a guide must gain out of fold, counted as if rows were independent.
_LEAST_SKILL = 2.0
# A rule must gain at least _LEAST_GAIN, and at least _DOUBT divided by the guide's evidence.
_LEAST_GAIN, _DOUBT = 0.1, 6.0
_VALUES_AT_ONCE = 2**20
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 8,
    "max_depth": 3,
    "lambda_l2": 10.0,
    "max_delta_step": 3.0,
    "min_data_in_bin": 1,
    "max_bin": 2 * BINS,
    "feature_pre_filter": False,
    # Each fold's model has one thread, so that no sum depends on how many there are.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_AS_NUMBER = np.r_[np.arange(NULL_BIN), np.nan].astype(np.float32)


@dataclass(frozen=True)
class Guide:
    """The mean log-odds of the models of some folds. Without skill, it has no models."""

    models: Sequence[Any]
    rounds: int
    cuts: Mapping[str, Cuts]  # of the features that its trees read, in the order of the inputs
    guidance: Guidance
    record: GuideRecord
    threads: int

    def log_odds(self, bins: Bins) -> Floats:
        """Score rows, given the bins of the features in `cuts`, with shape (features, rows)."""
        used = self.guidance.importance > 0

        def score(start: int) -> Floats:
            some = bins[:, start : start + step]
            every = np.zeros((len(used), some.shape[1]), np.uint8)
            every[used] = some
            predict = partial(_predict, _matrix(every), self.rounds)
            return np.asarray(np.mean([*map(predict, self.models)], axis=0))

        step = max(1, _VALUES_AT_ONCE // len(used))
        with _quiet_threads(self.threads) as pool:
            return np.concatenate([*pool.map(score, range(0, bins.shape[1], step))])


def fit_guide(binned: BinnedRows, seed: int, threads: int) -> Guide:
    """Hold out each fold in turn, and boost models until their held-out loss stops falling.

    The guide is their mean. It is dropped if it does not clearly beat a constant out of fold.
    """
    data, features = binned.data, len(binned.cuts)
    weight = np.add(*likelihood_weights(data))
    fold = _assign_folds(data.clusters, data.label, seed)
    folds, models, rounds = int(fold.max()) + 1, list[Any](), 0
    log_odds, importance = np.zeros(len(fold)), np.zeros(features)
    gain, design_effect, skill = 0.0, 1.0, 0.0
    if folds > 1 and usable_conditions(binned).any():
        matrix = _matrix(binned.bins)
        with _quiet_threads(threads) as pool:
            models, rounds = _boost(pool, binned, matrix, weight, fold, seed)
            scores = np.array([*pool.map(partial(_predict, matrix, rounds), models)])
        events, rows = (np.bincount(fold, w) for w in (weight * data.label, weight))
        constant = np.log(events.sum() - events) - np.log((rows - events).sum() - (rows - events))
        null = weight * _log_loss(constant[fold], data.label)
        gains = null - weight * _log_loss(scores[fold, np.arange(len(fold))], data.label)
        gain, design_effect = float(gains.sum()), _design_effect(gains, data.clusters)
        log_odds, skill = scores.mean(axis=0), gain / float(null.sum())
    if (evidence := gain / design_effect) < _LEAST_SKILL:
        models = []
    for model in models:
        importance += model.feature_importance("gain", rounds)
    least_gain = design_effect * max(_LEAST_GAIN, _DOUBT / max(evidence, _LEAST_SKILL))
    record = GuideRecord(
        trees=sum(min(rounds, model.num_trees()) for model in models),
        folds=folds,
        rows=len(fold),
        features=features,
        skill=round(skill, 9),
    )
    cuts = {data.inputs[k].name: binned.cuts[k] for k in np.flatnonzero(importance).tolist()}
    return Guide(models, rounds, cuts, Guidance(log_odds, importance, least_gain), record, threads)


def library() -> str:
    """Return the name and the version of the library that boosts, without importing it."""
    try:
        return f"lightgbm {version('lightgbm')}"
    except PackageNotFoundError:
        raise PipelineError('scorecard.guide = "boosted" needs lightgbm. Install it.') from None


def load_library() -> ModuleType:
    """Import LightGBM, or say why that cannot be done."""
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise PipelineError(
            f'scorecard.guide = "boosted" needs lightgbm, which does not load: {error}. Install '
            "it, and the OpenMP library that it needs (libgomp1 on Debian, libomp on macOS)."
        ) from error
    return lightgbm


def _quiet_threads(threads: int) -> ThreadPoolExecutor:
    """Return a pool of threads. Each builds a tiny data set, which silences LightGBM in it."""
    data_set = partial(load_library().Dataset, np.eye(2), params={"verbose": -1, "num_threads": 1})
    return ThreadPoolExecutor(min(threads, _FOLDS), "guide", lambda: data_set().construct())


def _assign_folds(clusters: Ints, label: Flags, seed: int) -> Ints:
    """Deal the clusters into folds, so that every fold has events and non-events to learn from."""
    keys, cluster = np.unique(clusters, return_inverse=True)
    has_event, has_other = (np.bincount(cluster, rows) > 0 for rows in (label, ~label))
    count = int(min(_FOLDS, has_event.sum(), has_other.sum()))
    chance = uniform(keys.view(np.uint64), seed, Draw.GUIDE_FOLDS)
    # Clusters with both classes sort between the others, so each class is spread evenly.
    order = np.lexsort((chance, has_other.astype(np.int8) - has_event))
    return np.asarray((np.argsort(order) % count)[cluster], np.int64)


def _boost(
    pool: ThreadPoolExecutor,
    binned: BinnedRows,
    matrix: Singles,
    weight: Floats,
    fold: Ints,
    seed: int,
) -> tuple[list[Any], int]:
    """Return the folds' models, and the number of rounds at which their held-out loss was least."""
    lightgbm, features = load_library(), matrix.shape[1]
    settings = _SETTINGS | {
        "feature_fraction": min(1.0, max(_FEATURES_A_TREE, _FEWEST_FEATURES / features)),
        "min_data_in_leaf": binned.min_support,
    }
    if binned.signs.any():
        settings["monotone_constraints"] = binned.signs.tolist()
    whole = lightgbm.Dataset(matrix, binned.data.label, weight=weight, params=settings).construct()
    models = []
    for number in range(int(fold.max()) + 1):
        fitted, held_out = (np.flatnonzero((fold == number) == is_out) for is_out in (False, True))
        own = settings | {"seed": (seed * _FOLDS + number) % 2**31}
        models.append(lightgbm.Booster(own, whole.subset(fitted.tolist())))
        models[-1].add_valid(whole.subset(held_out.tolist()), "held_out")
    shares, losses = np.bincount(fold, weight), list[float]()
    for look in range(_MOST_ROUNDS // _BATCH):
        losses.append(float(shares @ [*pool.map(_boost_one_batch, models)]))
        if look - np.argmin(losses) >= _PATIENCE:
            break
    return [model.free_dataset() for model in models], _BATCH * (int(np.argmin(losses)) + 1)


def _boost_one_batch(model: Any) -> float:
    for _ in range(_BATCH):
        model.update()
    return float(model.eval_valid()[0][2])


def _matrix(bins: Bins) -> Singles:
    """Return bins of shape (features, rows) as numbers of shape (rows, features)."""
    return _AS_NUMBER[np.ascontiguousarray(bins.T)]


def _predict(matrix: Singles, rounds: int, model: Any) -> Floats:
    return np.asarray(model.predict(matrix, num_iteration=rounds, raw_score=True, num_threads=1))


def _log_loss(log_odds: Floats, label: Flags) -> Floats:
    return np.asarray(np.logaddexp(0, np.where(label, -log_odds, log_odds)))


def _design_effect(values: Floats, clusters: Ints) -> float:
    """Return how many times the clusters inflate the variance of the values' sum, at least 1."""
    centred = values - values.mean()
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], centred)
    return max(1.0, float(sums @ sums / (centred @ centred + 1e-300)))
