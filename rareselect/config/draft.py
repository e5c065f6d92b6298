"""Validate a pipeline and carry on past its bad keys, so that one refusal can list them all."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rareselect.config.base import KeyRuleError, Section
from rareselect.config.data import JoinConfig
from rareselect.config.scorecard import GivenRule, ScalingConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError, suggest

KeyPath = tuple[Any, ...]

STAND_INS = {"path": ".", "event": ""}  # replace faulty keys, so that checking can go on
_JOINS = ("data", "joins")
_INLINE: dict[KeyPath, type[Section]] = {
    ("scorecard", "rules"): GivenRule,
    ("scorecard", "scaling"): ScalingConfig,
}
_SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Pipeline.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}

# Messages name a type in TOML's words, where pydantic uses Python's.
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


@dataclass(frozen=True)
class Draft:
    """`pipeline` may run only if there are no `problems`. Its `unsettled` keys were at fault, and
    hold a default or a stand-in."""

    pipeline: Pipeline
    problems: tuple[str, ...]
    unsettled: frozenset[str]


def draft_pipeline(
    keys: Mapping[str, Any], anchor: Callable[[dict[str, Any]], dict[str, Any]]
) -> Draft:
    """Validate the keys, remove or move one that is at fault, and repeat until the rest is sound.

    `anchor` resolves the paths that turn up under misspelt keys.
    """
    table = {name: dict(v) if isinstance(v, Mapping) else v for name, v in keys.items()}
    problems: list[str] = []
    unsettled: set[str] = set()
    while True:
        try:
            pipeline = Pipeline.model_validate(table)
        except ValidationError as error:
            faults = error.errors()
        else:
            return Draft(pipeline, tuple(dict.fromkeys(problems)), frozenset(unsettled))
        # Unknown keys go first, because a misspelt key may be the one that is missing.
        first = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
        location = first["loc"][:2]
        if isinstance(rule := first.get("ctx", {}).get("error"), KeyRuleError):
            if unsettled.isdisjoint(rule.keys):
                problems.append(str(rule))
            given = [path for key in rule.keys if _holds(table, path := tuple(key.split(".")))]
            if not given:
                raise PipelineError("\n".join(dict.fromkeys([*problems, str(rule)])))
            _take(table, given[0])
            unsettled.add(".".join(given[0]))
        elif location == _JOINS and len(first["loc"]) > 2:
            problems += _explain_joins([f for f in faults if f["loc"][:2] == _JOINS])
            unsettled |= _leave_out(table, location)
        elif len(first["loc"]) > 2 and location in _INLINE:
            problems += [_explain_inline(f) for f in faults if f["loc"][:2] == location]
            unsettled |= _leave_out(table, location)
        elif first["type"] == "extra_forbidden":
            hint, intended = _intended(location)
            problems.append(f"Unknown key {'.'.join(map(str, location))}.{hint}")
            _move(table, location, intended)
            table = anchor(table)
        else:
            problems.append(_explain(location, [f for f in faults if f["loc"][:2] == location]))
            unsettled |= _leave_out(table, location)


def _intended(location: KeyPath) -> tuple[str, KeyPath | None]:
    """Return a hint about an unknown key, and the key that it stands for, if that is clear."""
    name = str(location[-1])
    if homes := [title for title, section in _SECTIONS.items() if name in section.model_fields]:
        hint = f" It belongs under {' or '.join(f'[{home}]' for home in homes)}."
        return hint, (homes[0], name) if len(homes) == 1 else None
    known = (_SECTIONS[location[0]] if len(location) > 1 else Pipeline).model_fields
    hint = suggest(name, known) or f" The keys here are {', '.join(known)}."
    if name in Pipeline.model_fields:
        hint = " It belongs at the top of the file, before any section."
    nearest = get_close_matches(name.casefold(), known, n=1, cutoff=0.75)
    return hint, (*location[:-1], nearest[0]) if nearest else None


def _explain(location: KeyPath, faults: list[ErrorDetails]) -> str:
    """Return one line that names the key, the value that it cannot take, and the fix."""
    key, value = ".".join(map(str, location)), faults[0]["input"]
    if faults[0]["type"] == "missing" and len(faults[0]["loc"]) <= 2:
        return f"The pipeline needs {key if len(location) > 1 else f'a [{key}] section'}. Add it."
    wanted = " or ".join(dict.fromkeys(map(_expectation, faults)))
    hint = _text_hint(value.strip(), faults) if isinstance(value, str) else ""
    shown = json.dumps(value, default=str, ensure_ascii=False)
    return f"{key} cannot take {shown}: it needs {wanted}.{hint}"


def _explain_joins(faults: list[ErrorDetails]) -> list[str]:
    """Return a line for each fault in the tables under [data.joins]."""
    lines, known = [], JoinConfig.model_fields
    for fault in faults:
        location = fault["loc"][:4]
        key = ".".join(map(str, location))
        if len(location) == 3:
            lines.append(f"{key} must be a table with path and on, written as [data.joins.NAME].")
        elif fault["type"] == "extra_forbidden":
            name = str(location[3])
            hint = suggest(name, known) or f" The keys here are {', '.join(known)}."
            if name in _SECTIONS["data"].model_fields:
                hint = " It belongs under [data], above the first join."
            lines.append(f"Unknown key {key}.{hint}")
        elif fault["type"] == "missing":
            lines.append(f"The pipeline needs {key}. Add it.")
        else:
            lines.append(_explain(location, [fault]))
    return lines


def _explain_inline(fault: ErrorDetails) -> str:
    """Return a line for a fault in a table that is a key's value, or an entry of its list."""
    key, name = ".".join(map(str, fault["loc"][:2])), fault["loc"][-1]
    known = _INLINE[fault["loc"][:2]].model_fields
    if fault["type"] == "extra_forbidden":
        hint = suggest(str(name), known) or f" The keys here are {', '.join(known)}."
        return f"Unknown key {key}.{name}.{hint}"
    if fault["type"] == "missing":
        return f"Each entry of {key} needs a {name}. Add it."
    if isinstance(name, int):
        forms = '"x >= 1" or { rule = "x >= 1", points = 2 }'
        return f"{key} cannot take {fault['input']}: write {forms}."
    return _explain((key, name), [fault])


def _expectation(fault: ErrorDetails) -> str:
    if fault["type"] in ("missing", "too_long"):
        return 'pairs, such as [["balance", "limit"]]'
    if fault["type"] == "too_short" and not fault["input"]:
        return "at least one item"
    if fault["type"].startswith(("greater_than", "less_than")):
        return fault["msg"].replace("Input should be ", "a number ")
    return _EXPECTED.get(fault["type"]) or fault["msg"].replace("Input should be ", "")


def _text_hint(text: str, faults: list[ErrorDetails]) -> str:
    """Say how to write the choice, number, list or truth value that the text was meant to be."""
    kinds = {fault["type"] for fault in faults}
    choices = "".join(f["ctx"]["expected"] for f in faults if f["type"] == "literal_error")
    if nearest := suggest(text, choices.split("'")[1::2]):
        return nearest
    if re.fullmatch(r"[\d.]+ ?%", text):
        return " Write a share as a fraction: 0.2 for 20%."
    if "int_type" in kinds and re.fullmatch(r"\[?\d+([,; ]+\d+)+\]?", text):
        return " Write a list as [1, 2] and a thousand as 1000, without quotes."
    is_number = kinds & {"int_type", "float_type"} and re.fullmatch(r"-?\d+(\.\d+)?", text)
    if is_number or ("bool_type" in kinds and text in ("true", "false")):
        return " Remove the quotes."
    return ""


def _leave_out(table: dict[str, Any], location: KeyPath) -> set[str]:
    """Remove a key, or put a stand-in where one is needed. Return the keys that this unsettles."""
    if location == ("data",):
        table["data"] = dict(STAND_INS)
        return {f"data.{key}" for key in ("path", "event", "entity", "time", "period")}
    if location[0] == "data" and location[1] in STAND_INS:
        table["data"][location[1]] = STAND_INS[location[1]]
    else:
        _take(table, location)
    return {".".join(map(str, location))}


def _move(table: dict[str, Any], location: KeyPath, target: KeyPath | None) -> None:
    value = _take(table, location)
    if target and not _holds(table, target):
        home = table.setdefault(target[0], {}) if len(target) > 1 else table
        if isinstance(home, dict):
            home[target[-1]] = value


def _holds(table: dict[str, Any], location: KeyPath) -> bool:
    home = table.get(location[0]) if len(location) > 1 else table
    return isinstance(home, dict) and location[-1] in home


def _take(table: dict[str, Any], location: KeyPath) -> Any:
    return (table[location[0]] if len(location) > 1 else table).pop(location[-1])
