"""Boost shallow trees on the binned training rows, for a card to be fitted to their risks."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from rareselect.scorecard.bins import BINS, NULL_BIN, BinnedRows, Bins, Cuts
from rareselect.scorecard.guided.target import Guidance
from rareselect.scorecard.loss import likelihood_weights
from rareselect.scorecard.result import GuideRecord
from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.hashing import Draw, uniform

GUIDE_BYTES_PER_FEATURE = 80_000  # the folds' copies of the bins, and their histograms
_FOLDS = 4
# A model learns from at most this many rows of the rarer class. Of the other class it takes so
# many for each of those, or _FEWEST_ROWS if that is more.
_MOST_RARE_ROWS, _ROWS_PER_RARE_ROW, _FEWEST_ROWS = 4_000, 5, 2_000
_FEATURES_A_SPLIT, _FEWEST_FEATURES = 0.3, 8
_MOST_FEATURES, _LISTED_A_ROUND = 80, 4
# The log-likelihood that a guide must gain out of fold, counted as if rows were independent.
_LEAST_SKILL = 3.0
# A rule must gain at least _LEAST_GAIN, and at least _DOUBT divided by the guide's evidence.
_LEAST_GAIN, _DOUBT = 0.1, 6.0
_VALUES_AT_ONCE = 2**20
_SETTINGS = {
    "learning_rate": 0.2,
    "max_iter": 200,
    "max_depth": 3,
    "l2_regularization": 10.0,
    "max_bins": NULL_BIN,
    "early_stopping": True,
    "n_iter_no_change": 6,
}
_AS_NUMBER = np.r_[np.arange(NULL_BIN), np.nan]


@dataclass(frozen=True)
class _FoldModel:
    """Boosted trees that were fitted without one fold."""

    trees: Any
    features: Ints  # the positions of the inputs that it was offered
    offset: float  # what undoes the thinning of its rows, in log-odds
    gains: Floats  # the held-out log-likelihood that it gains, after 0, 1, 2, ... rounds

    def log_odds(self, bins: Bins) -> Floats:
        """Score rows, given every input's bins with shape (features, rows)."""
        step = max(1, _VALUES_AT_ONCE // len(self.features))
        parts = (bins[self.features, at : at + step] for at in range(0, bins.shape[1], step))
        scores = [self.trees.decision_function(_matrix(part)) for part in parts]
        return np.asarray(np.concatenate(scores) + self.offset, np.float64)

    def importance(self, inputs: int) -> Floats:
        """Return what the splits on each input gained. scikit-learn has no public name for it."""
        nodes = np.concatenate([tree.nodes for (tree,) in self.trees._predictors])
        splits = nodes[nodes["is_leaf"] == 0]
        return np.bincount(self.features[splits["feature_idx"]], splits["gain"], inputs).astype(
            float
        )


@dataclass(frozen=True)
class Guide:
    """The mean log-odds of the models of some folds. Without skill, it has no models."""

    models: Sequence[_FoldModel]
    cuts: Mapping[str, Cuts]  # of the features that its trees read, in the order of the inputs
    guidance: Guidance
    record: GuideRecord

    def log_odds(self, bins: Bins) -> Floats:
        """Score rows, given the bins of the features in `cuts`, with shape (features, rows)."""
        used = self.guidance.importance > 0
        every = np.zeros((len(used), bins.shape[1]), np.uint8)
        every[used] = bins
        with _one_thread():
            return np.asarray(np.mean([model.log_odds(every) for model in self.models], axis=0))


def fit_guide(binned: BinnedRows, seed: int) -> Guide:
    """Hold out each fold in turn, and boost a model until its held-out loss stops falling.

    The guide is the models' mean. It is dropped if it does not clearly beat a constant out of fold.
    """
    data, features = binned.data, len(binned.cuts)
    likelihood = likelihood_weights(data)
    weight, fold = np.add(*likelihood), _assign_folds(data.clusters, data.label, seed)
    folds = int(fold.max()) + 1
    log_odds, importance = np.zeros(len(fold)), np.zeros(features)
    evidence, design_effect, skill = 0.0, 1.0, 0.0
    with _one_thread():
        fitted = (_boost(binned, weight, fold, seed, k) for k in range(folds) if folds > 1)
        models = [model for model in fitted if model is not None]
        scores = np.array([model.log_odds(binned.bins) for model in models])
    if len(models) == folds:
        null = weight * _log_loss(np.full(len(fold), likelihood.log_odds), data.label)
        gains = null - weight * _log_loss(scores[fold, np.arange(len(fold))], data.label)
        design_effect, gain = _design_effect(gains, data.clusters), _common_gain(models)
        log_odds, skill = scores.mean(axis=0), gain / float(null.sum())
        evidence = gain / design_effect
    if evidence < _LEAST_SKILL:
        models = []
    for model in models:
        importance += model.importance(features)
    least_gain = design_effect * max(_LEAST_GAIN, _DOUBT / max(evidence, _LEAST_SKILL))
    record = GuideRecord(
        trees=sum(model.trees.n_iter_ for model in models),
        folds=folds,
        rows=len(fold),
        features=features,
        skill=round(skill, 9),
    )
    cuts = {data.inputs[k].name: binned.cuts[k] for k in np.flatnonzero(importance).tolist()}
    return Guide(models, cuts, Guidance(log_odds, importance, least_gain), record)


def library() -> str:
    """Return the name and the version of the library that boosts, without importing it."""
    return f"scikit-learn {version('scikit-learn')}"


def _one_thread() -> AbstractContextManager[Any]:
    """Give the trees one thread, so that no sum depends on the machine.

    The folds are not fitted in threads of our own either: scikit-learn swaps the process's warning
    filters as it works, and two fits at once would corrupt them.
    """
    import sklearn.ensemble  # noqa: F401  # its OpenMP must be loaded before it can be limited

    limit: AbstractContextManager[Any] = threadpool_limits(1, "openmp")
    return limit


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
    binned: BinnedRows, weight: Floats, fold: Ints, seed: int, number: int
) -> _FoldModel | None:
    """Fit a model without one fold. Return None if the other folds have nothing to learn from."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    label, random = binned.data.label, np.random.default_rng([seed, number])
    counts = np.bincount(label[fold != number], minlength=2)
    rare = min(counts.min(), _MOST_RARE_ROWS)
    wanted = np.where(counts > counts.min(), max(_FEWEST_ROWS, _ROWS_PER_RARE_ROW * rare), rare)
    shares = np.minimum(1, wanted / np.maximum(counts, 1))
    # Heavy rows are the likeliest to be kept, and those that are kept weigh more nearly the same.
    relative = weight * (np.bincount(label) / np.bincount(label, weight))[label.astype(np.intp)]
    share = shares[label.astype(np.intp)]
    chance = np.where(share < 1, np.minimum(1, share * relative), 1.0)
    kept, kept_weight = random.random(len(label)) < chance, weight * share / chance
    rows, held_out = (
        np.flatnonzero(kept & (fold != number)),
        np.flatnonzero(kept & (fold == number)),
    )
    bins = binned.bins[:, rows]
    features = np.flatnonzero(bins.min(axis=1, initial=NULL_BIN) < bins.max(axis=1, initial=0))
    if not len(features) or not len(held_out) or len(np.unique(label[rows])) < 2:
        return None
    if len(features) > _MOST_FEATURES:
        signs = binned.signs[features]
        features = features[_shortlist(bins[features], label[rows], kept_weight[rows], signs)]
    trees = HistGradientBoostingClassifier(
        **_SETTINGS,
        max_features=min(1.0, max(_FEATURES_A_SPLIT, _FEWEST_FEATURES / len(features))),
        min_samples_leaf=binned.min_support,
        monotonic_cst=binned.signs[features],
        random_state=int(random.integers(2**31)),
    ).fit(
        _matrix(bins[features]),
        label[rows],
        kept_weight[rows],
        X_val=_matrix(binned.bins[features][:, held_out]),
        y_val=label[held_out],
        sample_weight_val=kept_weight[held_out],
    )
    gains = (trees.validation_score_ - trees.validation_score_[0]) * kept_weight[held_out].sum()
    return _FoldModel(trees, features, float(np.log(shares[0] / shares[1])), gains)


def _shortlist(bins: Bins, label: Flags, weight: Floats, signs: Ints) -> Ints:
    """Return the positions of the features that a model is offered, if there are too many.

    Each round lists the few whose best single split gains most, and then takes a Newton step on the
    best one's bins. So later rounds find what the earlier features left, not more of their kind.
    """
    count, rows = bins.shape
    places = bins.T + np.arange(count, dtype=np.int32) * BINS
    cells = np.ones(places.size, np.float32), places.ravel(), np.arange(rows + 1) * count
    indicators = sparse.csc_array(cells, (count * BINS, rows))
    log_odds = np.full(rows, np.log(weight[label].sum() / weight[~label].sum()))
    is_listed, ridge = np.zeros(count, bool), _SETTINGS["l2_regularization"]
    for _ in range(_MOST_FEATURES // _LISTED_A_ROUND):
        risk = expit(log_odds)
        derivatives = weight * (label - risk), weight * risk * (1 - risk)
        sums = np.array([indicators @ k.astype(np.float32) for k in derivatives], np.float64)
        sums = sums.reshape(2, count, BINS)
        below = sums[..., :NULL_BIN].cumsum(axis=2)
        below = np.concatenate([below, below + sums[..., NULL_BIN:]], axis=2)  # nulls go either way
        above = sums.sum(axis=2, keepdims=True) - below
        low, high = (side[0] / (side[1] + ridge) for side in (below, above))
        gains = ((low * below[0] + high * above[0]) * ((high - low) * signs[:, None] >= 0)).max(1)
        is_listed[np.argsort(np.where(is_listed, 1, -gains), kind="stable")[:_LISTED_A_ROUND]] = (
            True
        )
        best = gains.argmax()
        log_odds += (sums[0, best] / (sums[1, best] + ridge)).clip(-2, 2)[bins[best]]
    return np.flatnonzero(is_listed)


def _common_gain(models: Sequence[_FoldModel]) -> float:
    """Return the held-out gain at the best number of rounds for all the models together.

    Each model's own best round would flatter it, because its own fold chose that round.
    """
    rounds = max(len(model.gains) for model in models)
    padded = [np.pad(model.gains, (0, rounds - len(model.gains)), "edge") for model in models]
    return float(np.sum(padded, axis=0).max())


def _matrix(bins: Bins) -> Floats:
    """Return bins of shape (features, rows) as numbers of shape (rows, features)."""
    return np.asarray(_AS_NUMBER[bins].T)


def _log_loss(log_odds: Floats, label: Flags) -> Floats:
    return np.asarray(np.logaddexp(0, np.where(label, -log_odds, log_odds)))


def _design_effect(values: Floats, clusters: Ints) -> float:
    """Return how many times the clusters inflate the variance of the values' sum, at least 1."""
    centred = values - values.mean()
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], centred)
    return max(1.0, float(sums @ sums / (centred @ centred + 1e-300)))
