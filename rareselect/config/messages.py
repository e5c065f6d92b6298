"""Turn validation errors into messages that name the key, the value and the fix."""

import json
import re
from collections import defaultdict
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from rareselect.config.sections import Pipeline, Section
from rareselect.errors import suggest

_SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Pipeline.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}

# TOML's words for what pydantic names in Python's.
_EXPECTED = {
    "tuple_type": "a list",
    "dict_type": "a table, such as { name = value }",
    "model_type": "a [section]",
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "byte_size": 'a size such as "2GB"',
    "byte_size_unit": 'a size such as "2GB"',
}


def explain(error: ValidationError) -> dict[tuple[Any, ...], str]:
    """Return one line for each key at fault, by the key's section and name."""
    by_key: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for problem in error.errors():
        by_key[problem["loc"][:2]].append(problem)
    return {key: _line(key, problems) for key, problems in by_key.items()}


def intended(location: tuple[Any, ...]) -> tuple[str, ...] | None:
    """Return the key that an unknown one most likely stands for."""
    name = str(location[-1])
    homes = [title for title, section in _SECTIONS.items() if name in section.model_fields]
    if homes:
        return (homes[0], name) if len(homes) == 1 else None
    known = (_SECTIONS[location[0]] if len(location) > 1 else Pipeline).model_fields
    nearest = get_close_matches(name.casefold(), known, n=1, cutoff=0.75)
    return (*location[:-1], nearest[0]) if nearest else None


def _line(location: tuple[Any, ...], problems: list[Any]) -> str:
    first, key = problems[0], ".".join(map(str, location))
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    if first["type"] == "extra_forbidden":
        return f"Unknown key {key}.{_nearest_key(location)}"
    if first["type"] == "missing" and len(first["loc"]) <= 2:
        return f"The pipeline needs {key if len(location) > 1 else f'a [{key}] section'}. Add it."
    wanted = " or ".join(dict.fromkeys(map(_expectation, problems)))
    value = first["input"]
    choices = wanted.split("'")[1::2]
    hint = (suggest(value, choices) or _retyped(value, wanted)) if isinstance(value, str) else ""
    shown = json.dumps(value, default=str, ensure_ascii=False)
    return f"{key} cannot take {shown}: it needs {wanted}.{hint}"


def _retyped(text: str, wanted: str) -> str:
    """Say how to write a number, a list or a truth value that was given as text."""
    text = text.strip()
    if re.fullmatch(r"[\d.]+ ?%", text):
        return " Write a share as a fraction: 0.2 for 20%."
    if "whole number" in wanted and re.fullmatch(r"\[?\d+([,; ]+\d+)+\]?", text):
        return " Write a list as [1, 2] and a thousand as 1000, without quotes."
    is_number = "number" in wanted and re.fullmatch(r"-?\d+(\.\d+)?", text)
    if is_number or ("true" in wanted and text in ("true", "false")):
        return " Remove the quotes."
    return ""


def _expectation(problem: Any) -> str:
    if problem["type"] in ("missing", "too_long"):
        return 'pairs, such as [["balance", "limit"]]'
    return _EXPECTED.get(problem["type"]) or problem["msg"].replace("Input should be ", "")


def _nearest_key(location: tuple[Any, ...]) -> str:
    name = str(location[-1])
    homes = [f"[{title}]" for title, section in _SECTIONS.items() if name in section.model_fields]
    if homes:
        return f" It belongs under {' or '.join(homes)}."
    if name in Pipeline.model_fields:
        return " It belongs at the top of the file, before any section."
    known = (_SECTIONS[location[0]] if len(location) > 1 else Pipeline).model_fields
    return suggest(name, known) or f" The keys here are {', '.join(known)}."
