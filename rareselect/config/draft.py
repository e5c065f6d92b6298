"""What remains of a pipeline without its bad keys, so that checking can carry on past them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from rareselect.config.messages import explain, intended
from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError

Location = tuple[Any, ...]

_STAND_INS = {"path": ".", "event": ""}  # for the keys that have no default
_KEY = re.compile(rf"\b(?:{'|'.join(Pipeline.model_fields)})\.\w+")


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
    """Validate, mend what is at fault and validate again, until the rest is sound.

    `anchor` resolves the paths that turn up under misspelt keys.
    """
    table = {name: dict(v) if isinstance(v, Mapping) else v for name, v in keys.items()}
    problems: list[str] = []
    unsettled: set[str] = set()
    while True:
        try:
            pipeline = Pipeline.model_validate(table)
        except ValidationError as error:
            kinds = {fault["loc"][:2]: fault["type"] for fault in error.errors()}
            lines = explain(error)
        else:
            return Draft(pipeline, tuple(dict.fromkeys(problems)), frozenset(unsettled))
        # One at a time, unknown keys first: a misspelt key may be the one that is missing.
        location = min(lines, key=lambda place: kinds[place] != "extra_forbidden")
        kind, line = kinds[location], lines[location]
        if kind == "value_error" and len(location) < 2:
            named = _KEY.findall(line)
            if unsettled.isdisjoint(named):
                problems.append(line)
            given = [key for key in named if _holds(table, tuple(key.split(".")))]
            if not given:
                raise PipelineError("\n".join(dict.fromkeys([*problems, line])))
            _take(table, tuple(given[0].split(".")))
            unsettled.add(given[0])
            continue
        problems.append(line)
        if kind == "extra_forbidden":
            _move(table, location, intended(location))
            table = anchor(table)
        else:
            unsettled |= _leave_out(table, location)


def _leave_out(table: dict[str, Any], location: Location) -> set[str]:
    """Remove a key, or put a stand-in where one is needed. Return the keys that this unsettles."""
    if location == ("data",):
        table["data"] = dict(_STAND_INS)
        return {f"data.{key}" for key in ("path", "event", "entity", "time", "period")}
    if location[0] == "data" and location[1] in _STAND_INS:
        table["data"][location[1]] = _STAND_INS[location[1]]
    else:
        _take(table, location)
    return {".".join(map(str, location))}


def _move(table: dict[str, Any], location: Location, target: Location | None) -> None:
    value = _take(table, location)
    if target and not _holds(table, target):
        home = table.setdefault(target[0], {}) if len(target) > 1 else table
        if isinstance(home, dict):
            home[target[-1]] = value


def _holds(table: dict[str, Any], location: Location) -> bool:
    home = table.get(location[0]) if len(location) > 1 else table
    return isinstance(home, dict) and location[-1] in home


def _take(table: dict[str, Any], location: Location) -> Any:
    return (table[location[0]] if len(location) > 1 else table).pop(location[-1])
