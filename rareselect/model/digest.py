"""Digests of a model's parts, which depend on their meaning and not on how they were saved."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter

_DIGITS = 12


def plain(record: BaseModel, include: set[str] | None = None) -> dict[str, Any]:
    """Return a record as JSON data, without the fields that are at their defaults.

    A later release can therefore add a field without changing any digest.
    """
    text = record.model_dump_json(include=include, exclude_defaults=True, warnings=False)
    return dict(json.loads(text))


def plain_dataclass(record: Any) -> dict[str, Any]:
    """Do as `plain` does, for a dataclass."""
    text = _adapter(type(record)).dump_json(record, exclude_defaults=True, warnings=False)
    return dict(json.loads(text))


def digest(parts: dict[str, Any]) -> str:
    def number(text: str) -> float:  # 3 and 3.0 are one number
        return int(value) if (value := float(text)).is_integer() else value

    text = json.dumps(json.loads(json.dumps(parts), parse_float=number), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
