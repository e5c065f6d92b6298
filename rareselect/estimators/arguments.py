"""Check the arguments of an estimator, and refuse a wrong one with a short `InputError`.

scikit-learn's estimator checks look for certain phrases in these messages, such as "one class" and
"Only binary classification is supported."
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d

from rareselect.errors import InputError
from rareselect.source.frames import Unconverted, from_numpy
from rareselect.stats.arrays import Floats


@contextmanager
def validating(name: str) -> Iterator[None]:
    """Raise scikit-learn's refusal of an argument as one of ours, without its dump of the data."""
    try:
        yield
    except (ValueError, TypeError) as error:
        text = re.sub(r"(?s):\narray=.*\n(?=Reshape)|\n\[.*", ". ", str(error)).strip()
        raise InputError(f"{name}: {text}") from None


def as_matrix(X: Any) -> NDArray[Any]:
    """Return anything like a two-dimensional array as one, with its values unconverted."""
    with validating("X"):
        if isinstance(X, list | tuple):  # or NumPy would turn the numbers beside text into text
            X = np.array(X, dtype=object)
        if np.ma.isMaskedArray(X):
            X = np.array(X.tolist(), dtype=object)  # with None for each masked value
        return check_array(X, dtype=None, ensure_all_finite=False)


def one_for_each_row(values: Any, name: str, rows: int) -> NDArray[Any]:
    with validating(name):
        array = np.asarray(values)
    if array.shape != (rows,):
        raise InputError(
            f"{name} must have one value for each of X's {rows:,} rows, and has the shape "
            f"{array.shape}."
        )
    return array


def as_labels(y: Any, rows: int) -> NDArray[Any]:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    with validating("y"):
        labels = column_or_1d(np.asarray(y), warn=True)
    one_for_each_row(labels, "y", rows)
    column = from_numpy(labels)
    if isinstance(column, Unconverted):
        raise InputError(f"y must hold labels of one type, and holds {column.holds}.")
    if column.null_count or (labels.dtype.kind == "f" and not np.isfinite(labels).all()):
        raise InputError("y holds a null, a NaN or an infinity. Drop the rows that have no label.")
    return labels


def two_classes(labels: NDArray[Any]) -> NDArray[Any]:
    classes = np.unique(labels)
    if len(classes) == 1:
        raise InputError(f"y holds only one class, {classes.tolist()[0]!r}, and a fit needs two.")
    if len(classes) > 2:
        is_continuous = classes.dtype.kind == "f" and (classes % 1).any()
        raise InputError(
            f"Only binary classification is supported. y holds {len(classes):,} "
            f"{'continuous values' if is_continuous else 'classes'}: recode it as two labels."
        )
    return classes


def as_weights(sample_weight: Any, labels: NDArray[Any]) -> Floats:
    with validating("sample_weight"):
        numbers = np.asarray(sample_weight, dtype=np.float64)
    weights = one_for_each_row(numbers, "sample_weight", len(labels))
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight holds a null, negative or infinite weight. Correct it.")
    if len(np.unique(labels[weights > 0])) < 2:
        raise InputError("sample_weight is zero in every row of one class, and a fit needs two.")
    return weights


def as_groups(groups: Any, rows: int) -> NDArray[Any]:
    """Return each row's group. Floats are numbered, as a pipeline refuses fractional ones."""
    values = one_for_each_row(groups, "groups", rows)
    if values.dtype.kind != "f":
        return values
    return np.where(np.isnan(values), np.nan, np.unique(values, return_inverse=True)[1])


def as_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**63:
        raise InputError(
            "random_state must be a whole number from 0, a numpy.random.RandomState or None, and "
            f"got {random_state!r}."
        )
    return int(random_state)


def dotted_keys(overrides: Any) -> Iterator[tuple[str, Any]]:
    """Yield each override as `section.key` and its value, whether it is nested or dotted."""
    if overrides is not None and not isinstance(overrides, Mapping):
        raise InputError('overrides must be a mapping, such as {"selection.threshold": "bic"}.')
    for key, value in (overrides or {}).items():
        if isinstance(value, Mapping) and "." not in str(key):
            yield from ((f"{key}.{name}", each) for name, each in value.items())
        else:
            yield str(key), value
