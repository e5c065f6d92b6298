"""Fit the stepwise model or a scorecard to a flat table, as a scikit-learn classifier.

    card = ScorecardClassifier(max_terms=8).fit(X, y)
    card.predict_proba(X), card.run_.scorecard

An estimator writes a pipeline from its parameters and passes it to `rareselect.run`, so it fits
exactly what that pipeline would. Nothing else in the package imports this module.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import issparse
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rareselect.api import run
from rareselect.errors import InputError
from rareselect.estimators.arguments import (
    as_groups,
    as_labels,
    as_matrix,
    as_seed,
    as_weights,
    dotted_keys,
    two_classes,
    validating,
)
from rareselect.source.frames import Frame, columns_of, from_numpy, is_table
from rareselect.stats.arrays import Floats

__all__ = ["ScorecardClassifier", "StepwiseClassifier"]

# An estimator takes its rows from `fit`, and fits them all as one flat table.
_FIXED_KEYS = (
    *("split", "output", "scorecard.enabled"),
    *("data.path", "data.joins", "data.event", "data.weight", "data.entity", "data.time"),
)
_TIE_BREAK = 1e-6  # the most by which `decision_function` differs from the log-odds
_LEAST_PROBABILITY = 1e-15  # keeps the log-odds finite


class EstimatorError(InputError, ValueError, TypeError):
    """An `InputError` that is also what scikit-learn expects a wrong argument to raise."""


def _key(section: str) -> Any:
    """Declare a parameter that sets the key of the same name in a section of the pipeline."""
    return field(default=None, metadata={"section": section})


@dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The parameters and methods that both estimators have."""

    _HAS_CARD: ClassVar[bool]
    _SCORES: ClassVar[tuple[str, str]]  # the columns of `Run.score` with the score and the risk

    event: Any = None
    exclude: Sequence[str] | None = _key("data")
    categorical: Sequence[str] | None = _key("data")
    numeric: Sequence[str] | None = _key("data")
    missing_codes: Mapping[str, Any] | None = _key("data")
    trust: Sequence[str] | None = _key("data")
    ratios: Sequence[tuple[str, str]] | str | None = _key("features")
    derived: Mapping[str, str] | None = _key("features")
    scale: str | None = _key("features")
    tails: bool | None = _key("features")
    interactions: int | None = _key("features")
    non_event_rate: float | None = _key("sample")
    workers: int | None = _key("compute")
    random_state: int | np.random.RandomState | None = None
    overrides: Mapping[str, Any] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to all the rows of `X`, with none held out for validation.

        `X` is an array, or a pandas, Polars or Arrow table, and may hold text and nulls. An
        array's columns are named x0, x1 and so on. `y` holds any two labels.

        `sample_weight` has sampling weights, as `data.weight` does: a row of weight 10 stands for
        ten rows of the population, but is the evidence of only one. Rows with the same value in
        `groups`, such as one customer's loans, count as one cluster in every test and interval.
        """
        if self.__sklearn_is_fitted__():  # a refused fit must not leave the last model in use
            delattr(self, "run_")
        with _as_estimator_errors():
            rows, columns = self._columns(X, reset=True)
            labels = as_labels(y, rows)
            classes = two_classes(labels)
            event = self._event_among(classes)
            given = {"data.event": ("y", labels == event)}
            if sample_weight is not None:
                given["data.weight"] = "sample_weight", as_weights(sample_weight, labels)
            if groups is not None:
                given["split.group"] = "groups", as_groups(groups, rows)
            keys = self._keys()
            for key, (name, values) in given.items():
                keys[key] = _unused(name, [taken for taken, _ in columns])
                columns.append((keys[key], from_numpy(values)))
            self.run_ = run({}, data=Frame.of("X", rows, columns), overrides=keys)
        self.classes_, self.event_ = classes, event
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the calibrated probability of each class, in the order of `classes_`."""
        _, risk = self._scores(X)
        return np.column_stack([1 - risk, risk] if self._event_is_second else [risk, 1 - risk])

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of `classes_[1]`. `run_.score` gives the points or the raw score.

        Calibration gives many rows the same probability. Their log-odds are moved by less than a
        millionth, so that the rows still rank exactly as the points or the raw score rank them.
        """
        score, risk = self._scores(X)
        if not self._event_is_second:
            score, risk = -score, 1 - risk
        rank = (1 + score / (1 + np.abs(score))) / 2  # between 0 and 1, and rising with the score
        log_odds = logit(np.clip(risk, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        return log_odds + _TIE_BREAK * np.where(risk > 0.5, rank, rank - 1)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likelier class of each row.

        A rare event is seldom the likelier one. To flag rows at a lower risk, wrap the estimator
        in scikit-learn's `FixedThresholdClassifier` or `TunedThresholdClassifierCV`.
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _event_is_second(self) -> bool:
        return bool(self.event_ == self.classes_[1])

    def _event_among(self, classes: NDArray[Any]) -> Any:
        if self.event is None:
            return classes[1]
        if not np.isscalar(self.event) or self.event not in (labels := classes.tolist()):
            raise InputError(
                f"event must be one of y's labels, {classes.tolist()}, and got {self.event!r}."
            )
        return classes[labels.index(self.event)]

    def _keys(self) -> dict[str, Any]:
        """Return the pipeline's keys. A parameter that is None leaves its key at the default."""
        keys = {
            f"{each.metadata['section']}.{each.name}": value
            for each in fields(self)
            if each.metadata and (value := getattr(self, each.name)) is not None
        }
        if self.random_state is not None:
            keys["seed"] = as_seed(self.random_state)
        for key, value in dotted_keys(self.overrides):
            if any(f"{key}.".startswith(f"{fixed}.") for fixed in _FIXED_KEYS):
                raise InputError(
                    f"overrides cannot set {key}: an estimator fits one model to all the rows of "
                    "a flat table. Use rareselect.run(pipeline, data=frame) for anything else."
                )
            if key in keys:
                raise InputError(f"{key} is set both by a parameter and in overrides. Remove one.")
            keys[key] = value
        if keys.get("selection.model") == "none" and not self._HAS_CARD:
            raise InputError('model must be "logistic" or "linear", and got "none".')
        return keys | {"split.by": "none", "scorecard.enabled": self._HAS_CARD}

    def _columns(self, X: Any, *, reset: bool) -> tuple[int, list[tuple[str, Any]]]:
        """Return the number of rows in `X`, and its columns under the names of the fit."""
        if issparse(X):
            raise InputError("X is sparse, and sparse input is not supported. Pass X.toarray().")
        if isinstance(X, pl.LazyFrame):
            raise InputError("X is a LazyFrame. Pass X.collect().")
        if is_table(X):
            if 0 in X.shape and (reset or not X.shape[1]):
                raise InputError(f"X has {X.shape[0]} rows and {X.shape[1]} columns.")
            # The levels of a pandas index come last. To scikit-learn they are not features.
            values = [column for _, column in columns_of(X, "X")[1][: X.shape[1]]]
        else:
            X = as_matrix(X)
            values = [from_numpy(column) for column in X.T]
        with validating("X"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{k}" for k in range(len(values))])
        return X.shape[0], list(zip(map(str, names), values, strict=True))

    def _scores(self, X: Any) -> tuple[Floats, Floats]:
        """Return each row's raw score or points, and its probability of the event."""
        check_is_fitted(self)
        with _as_estimator_errors():
            scores = self.run_.score(Frame.of("X", *self._columns(X, reset=False)))
        score, risk = (scores[name].cast(pl.Float64) for name in self._SCORES)
        return score.to_numpy(), risk.to_numpy()


@dataclass(eq=False, repr=False, kw_only=True)
class StepwiseClassifier(_Classifier):
    """Foster and Stine's stepwise regression, with calibrated probabilities.

    Each parameter sets the pipeline key of the same name, and None leaves that key at its default.
    As in any run, every event is fitted, with a weighted sample of the non-events if they are very
    many. The sample is the same in every fit, and `non_event_rate=1` keeps them all.

    Parameters
    ----------
    model, threshold, fdr_level, max_terms, backward, force
        The keys of [selection].
    ratios, derived, scale, tails, interactions
        The keys of [features].
    exclude, categorical, numeric, missing_codes, trust
        The keys of [data].
    non_event_rate, workers
        `sample.non_event_rate` and `compute.workers`.
    event
        The label in `y` that is the event. The default is `classes_[1]`, the one that sorts last.
    random_state
        The pipeline's `seed`.
    overrides
        Any other keys, such as `{"sample.method": "risk"}`.

    Attributes
    ----------
    run_
        The `Run`, with the terms, the tables, `sql` and `save`.
    classes_, event_
        The two labels in sorted order, and the one that is the event.
    n_features_in_, feature_names_in_
        The number of columns in `X`, and their names if it had any.
    """

    _HAS_CARD, _SCORES = False, ("score", "probability")

    model: str | None = _key("selection")
    threshold: str | float | None = _key("selection")
    fdr_level: float | None = _key("selection")
    max_terms: int | None = _key("selection")
    backward: bool | None = _key("selection")
    force: Sequence[str] | None = _key("selection")


@dataclass(eq=False, repr=False, kw_only=True)
class ScorecardClassifier(_Classifier):
    """A scorecard of whole points, banded by default. The risk at a total is its probability.

    Each parameter sets the pipeline key of the same name, and None leaves that key at its default.
    As in any run, every event is fitted, with a weighted sample of the non-events if they are very
    many. The sample is the same in every fit, and `non_event_rate=1` keeps them all.

    Parameters
    ----------
    max_terms, loss, inputs, points, c0, c1, miss_cost, signs, max_false_positive_rate
        The keys of [scorecard] that shape the card.
    bands, max_bands, min_events, rules, pairs, intercept, search, guide, time_limit, scaling
        The other keys of [scorecard].
    ratios, derived, scale, tails, interactions
        The keys of [features].
    exclude, categorical, numeric, missing_codes, trust
        The keys of [data].
    non_event_rate, workers
        `sample.non_event_rate` and `compute.workers`.
    event
        The label in `y` that is the event, whose risk the points raise. The default is
        `classes_[1]`, the one that sorts last. With "bad" and "good", pass `event="bad"`.
    random_state
        The pipeline's `seed`.
    overrides
        Any other keys, such as `{"selection.threshold": "bic"}`.

    Attributes
    ----------
    run_
        The `Run`, with the card, the tables, `sql` and `save`.
    classes_, event_
        The two labels in sorted order, and the one that is the event.
    n_features_in_, feature_names_in_
        The number of columns in `X`, and their names if it had any.
    """

    _HAS_CARD, _SCORES = True, ("points", "points_probability")

    max_terms: int | None = _key("scorecard")
    loss: str | None = _key("scorecard")
    inputs: str | None = _key("scorecard")
    points: int | Sequence[int] | str | None = _key("scorecard")
    c0: float | None = _key("scorecard")
    c1: float | None = _key("scorecard")
    miss_cost: float | str | None = _key("scorecard")
    signs: Mapping[str, str] | None = _key("scorecard")
    max_false_positive_rate: float | None = _key("scorecard")
    rules: Sequence[Any] | None = _key("scorecard")
    search: bool | None = _key("scorecard")
    guide: str | None = _key("scorecard")
    time_limit: float | None = _key("scorecard")
    scaling: Mapping[str, float] | None = _key("scorecard")
    bands: Mapping[str, Mapping[str, Any]] | None = _key("scorecard")
    max_bands: int | None = _key("scorecard")
    min_events: int | None = _key("scorecard")
    pairs: bool | None = _key("scorecard")
    intercept: int | None = _key("scorecard")


@contextmanager
def _as_estimator_errors() -> Iterator[None]:
    """Raise a refusal of ours as an error that scikit-learn recognises too."""
    try:
        yield
    except InputError as error:
        raise EstimatorError(str(error)) from None


def _unused(name: str, taken: Sequence[str]) -> str:
    """Add underscores to a name until no column has it, in any case."""
    folded = {each.casefold() for each in taken}
    while name in folded:
        name += "_"
    return name
