"""Digests of the running code and of a stage's arguments, which say what may be reused."""

import dataclasses
import datetime as dt
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

_LIBRARIES = ("numpy", "scipy", "polars", "pyarrow", "sqlglot", "cvxpy", "pyscipopt")


@cache
def code_digest() -> str:
    digest = hashlib.sha256(" ".join(map(version, _LIBRARIES)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def digest_of(value: Any) -> str:
    """Return a digest of plain data: records, containers, arrays and small tables.

    A record with a `version` property, such as a file or a frame, stands for its name and version.
    """
    seen: dict[int, tuple[Any, str]] = {}  # many partitions share one table of columns

    def text(value: Any) -> str:
        if value is None or isinstance(value, str | int | float | dt.date | pl.DataType):
            return repr(value)
        if id(value) not in seen:
            kind, parts = type(value).__name__, [*map(text, _parts(value))]
            parts = sorted(parts) if isinstance(value, Set | Counter) else parts
            seen[id(value)] = value, hashlib.sha256(repr((kind, parts)).encode()).hexdigest()
        return seen[id(value)][1]

    return text([value])[:20]


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(getattr(type(value), "version", None), property | cached_property):
        return value.name, value.version
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, BaseModel):
        return [getattr(value, name) for name in type(value).model_fields]
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, pl.DataFrame):
        return value.columns, value.rows()
    if isinstance(value, pl.Series):
        return value.to_list()
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if isinstance(value, list | tuple | range | Set):
        return value
    raise TypeError(f"A stage cannot take {type(value).__name__}, which is not plain data.")
