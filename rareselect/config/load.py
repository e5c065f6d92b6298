"""Read a pipeline file, apply overrides to it, and resolve its paths."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rareselect.config.compute import ComputeConfig
from rareselect.config.draft import STAND_INS, Draft, draft_pipeline
from rareselect.config.evaluation import EvaluationConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError

Overrides = str | Sequence[str] | Mapping[str, Any]
"""Keys that replace a pipeline's own: `section.key=VALUE` texts, or a mapping to Python values."""

_PATH_KEYS = (("data", "path"), ("output", "path"), ("compute", "scheduler_file"))

# A line that is not TOML gets the advice of the first pattern that it holds.
_ADVICE = {
    r"[\u2018\u2019\u201c-\u201e]": 'Replace the curly quotes with straight "quotes".',
    r"[^\S \t]|[\u200b\ufeff]": "Retype its spaces: one is a non-breaking or invisible one.",
    r"\\": "Write a Windows path with / or in 'single quotes'.",
    r"^\s*```": "Remove the lines of backticks.",
    r"=\s*[\d.]+\s*%": "Write a share as a fraction: 0.2 for 20%.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*\d+\s*,\s*\d": "Write a list as [1, 2], a thousand as 1000 and a half as 0.5.",
    "": 'Write key = value, with text in straight "quotes", true or false, and 0.5 for a half.',
}


def load_pipeline(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    output: str | os.PathLike[str] | None = None,
) -> Pipeline:
    """Return the checked pipeline, or refuse it with every key that is at fault."""
    draft = load_draft(source, overrides, output)
    if draft.problems:
        raise PipelineError("\n".join(draft.problems))
    return draft.pipeline


def load_draft(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    output: str | os.PathLike[str] | None = None,
) -> Draft:
    """Return the pipeline's sound keys, with absolute paths, and the faults of the others.

    Paths in a file are relative to that file. Those in a mapping, in `overrides` and in `output`
    are relative to the working directory.
    """
    if isinstance(source, Mapping):
        base, table = Path.cwd(), _plain(source)
    elif isinstance(source, str | os.PathLike):
        base = Path(source).parent
        table = _anchored(_read(Path(source)), base)
    else:
        raise PipelineError(
            "The pipeline must be the path of a TOML file or a mapping of its keys, not "
            f"{type(source).__name__}. Pass a frame as data=, as in "
            'run({"data": {"event": "default"}}, data=frame).'
        )
    for keys, value in _assignments(overrides):
        table = _assigned(table, keys, value)
    if output is not None:
        table = _assigned(table, ["output", "path"], os.fspath(output))
    return draft_pipeline(_anchored(table, Path.cwd()), partial(_anchored, base=base))


def load_compute(overrides: Overrides) -> ComputeConfig:
    """Return the [compute] section that overrides give a command without a pipeline file."""
    return _from_overrides(overrides, "compute.").compute


def load_settings(overrides: Overrides) -> tuple[EvaluationConfig, ComputeConfig]:
    """Return the [evaluation] and [compute] sections that overrides give."""
    pipeline = _from_overrides(overrides, "evaluation.", "compute.")
    return pipeline.evaluation, pipeline.compute


def load_joins(options: Sequence[str] | None) -> dict[str, list[str]]:
    """Return the places that `--join NAME=PLACE` options give each name."""
    places: dict[str, list[str]] = {}
    for option in options or ():
        name, _, place = option.partition("=")
        if not name.strip() or not place:
            raise PipelineError(
                f'--join takes NAME=PATH, or NAME=TABLE for sql, and got "{option}".'
            )
        places.setdefault(name.strip(), []).append(place)
    return places


def absolute(location: str | os.PathLike[str], base: Path | None = None) -> str:
    """Return a URL as it is, and a path as an absolute one."""
    text = os.fspath(location).removeprefix("file://")
    if "://" in text:
        return text.rstrip("/")
    return os.path.abspath(os.path.join(base or "", os.path.expanduser(text)))


def _from_overrides(overrides: Overrides, *prefixes: str) -> Pipeline:
    for keys, _ in _assignments(overrides):
        if not (key := ".".join(keys)).startswith(prefixes):
            allowed = " and ".join(f"{prefix}*" for prefix in prefixes)
            raise PipelineError(f'--set takes only {allowed} keys here, and got "{key}".')
    return load_pipeline({"data": STAND_INS}, overrides)


def _read(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PipelineError(f"Cannot read the pipeline file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise PipelineError(f"The pipeline file {path} is not UTF-8. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise PipelineError(_syntax_message(path, text, str(error))) from None


def _syntax_message(path: Path, text: str, problem: str) -> str:
    message = f"The pipeline file {path} is not valid TOML: {problem}."
    number = problem.rpartition("at line ")[2].partition(",")[0]
    if not number.isdigit():
        return message
    line = text.split("\n")[int(number) - 1]
    advice = next(advice for pattern, advice in _ADVICE.items() if re.search(pattern, line))
    return f"{message}\n  {line.strip()}\n{advice}"


def _assignments(overrides: Overrides) -> list[tuple[list[str], Any]]:
    """Return the path of each key that the overrides set, and its value."""
    if isinstance(overrides, str):
        return [_parse_override(overrides)]
    entries = overrides if isinstance(overrides, Mapping | Sequence) else [overrides]
    if wrong := [type(entry).__name__ for entry in entries if not isinstance(entry, str)]:
        raise PipelineError(
            'overrides takes a mapping, such as {"scorecard.max_terms": 5}, or texts, such as '
            f'["scorecard.max_terms=5"], and got {wrong[0]}.'
        )
    if not isinstance(overrides, Mapping):
        return [_parse_override(override) for override in overrides]
    assignments: list[tuple[list[str], Any]] = []
    for key, value in _plain(overrides).items():
        if "." not in key and isinstance(value, dict):
            assignments += _leaves([key], value)
        else:
            assignments.append((_key_path(key), value))
    return assignments


def _leaves(keys: list[str], table: dict[str, Any]) -> Iterator[tuple[list[str], Any]]:
    """Yield each value of nested tables with its path, so that the keys beside it are kept."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from _leaves([*keys, name], value)
        else:
            yield [*keys, name], value


def _plain(value: Any) -> Any:
    """Replace NumPy's numbers and arrays, as a parameter search gives them, by Python's own."""
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _parse_override(override: str) -> tuple[list[str], Any]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise PipelineError(f'--set takes section.key=VALUE, and got "{override}".')
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    return _key_path(key), value


def _key_path(key: str) -> list[str]:
    """Split a dotted key. The name of a column or a join may hold dots of its own."""
    names = key.split(".", 2)
    if [name.strip() for name in names[:2]] == ["data", "joins"] and names[2:]:
        names[2:] = re.split(r'\.(?=[^."]*$)', names[2])  # a join's name, and then one of its keys
    return [name.strip().strip('"') for name in names]


def _assigned(table: Any, keys: Sequence[str], value: Any) -> dict[str, Any]:
    """Return a copy of the nested tables with one key set."""
    table = dict(table) if isinstance(table, Mapping) else {}
    table[keys[0]] = _assigned(table.get(keys[0]), keys[1:], value) if keys[1:] else value
    return table


def _anchored(table: dict[str, Any], base: Path) -> dict[str, Any]:
    def anchor(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchor(entry) for entry in value]
        return absolute(value, base) if isinstance(value, str | os.PathLike) else value

    for section, key in _PATH_KEYS:
        if isinstance(table.get(section), Mapping) and key in table[section]:
            table = _assigned(table, [section, key], anchor(table[section][key]))
    joins = table["data"].get("joins") if isinstance(table.get("data"), Mapping) else None
    for name, join in joins.items() if isinstance(joins, Mapping) else ():
        if isinstance(join, Mapping) and "path" in join:
            table = _assigned(table, ["data", "joins", name, "path"], anchor(join["path"]))
    return table
