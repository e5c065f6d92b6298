"""What each column is for: a key, the event, a number, a category, or nothing."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import polars as pl

from rareselect.config.sections import DataConfig
from rareselect.errors import PipelineError, Problems, suggest
from rareselect.expressions.parse import Expression, parse_expression
from rareselect.expressions.typing import kind_of
from rareselect.source.dataset import Source
from rareselect.source.values import Column, numeric_codes


@dataclass(frozen=True)
class Roles:
    """`columns` has every column that features may read. Of those, `numbers` and `categories`
    are features themselves; dates and the time column serve only `derived` expressions."""

    columns: dict[str, Column]
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    barred: dict[str, str]  # the other columns, each with a phrase that follows "it is"
    condition: Expression | None  # if the event is not a column
    event_columns: tuple[Column, ...]
    key_columns: tuple[Column, ...]  # the entity and the time
    warnings: tuple[str, ...]


def output_names(keys: Iterable[str | None], ours: Collection[str]) -> dict[str, str]:
    """What the key columns are called in a table of `ours`: a `_` is added to avoid a clash."""
    names = {key: key for key in keys if key is not None}
    for key in names:
        while names[key] in ours or list(names.values()).count(names[key]) > 1:
            names[key] += "_"
    return names


def assign_roles(
    source: Source, config: DataConfig, split_column: str | None, problems: Problems
) -> Roles:
    """Check the pipeline's column names against the files, and note all that are wrong."""
    problems.add(*_unknown_names(source, config, split_column))
    condition = None
    with problems.noted():
        condition = _event_condition(source, config.event)

    def column(name: str) -> Column:
        stored, codes = source.columns[name], config.missing_codes.get(name, ())
        zone = stored.offset or getattr(stored.dtype, "time_zone", None)
        return Column(name, stored.kind or "text", codes, stored.dtype == pl.Float32, zone)

    def present(*names: str | None) -> list[str]:
        return [name for name in names if name is not None and name in source.columns]

    read_by_event = condition.columns if condition else present(config.event)
    barred = dict.fromkeys(_excluded(source, config.exclude), "in data.exclude")
    if condition is None or config.periods_ahead == 0:
        barred |= dict.fromkeys(read_by_event, "the event")
    for name, role in ((config.entity, "the entity"), (split_column, "the split")):
        if name is not None:
            barred[name] = role
    unusable = {name: why for name, why in source.unusable.items() if name not in barred}
    # Sorted, so that the order of the columns in the files cannot change the model.
    columns = {name: column(name) for name in sorted(source.kinds) if name not in barred}
    for name in present(*columns, *read_by_event, config.entity, split_column):
        with problems.noted():
            source.require([name])

    plain = {name: known.kind for name, known in columns.items() if name != config.time}
    dates = [name for name, kind in plain.items() if kind in ("date", "timestamp")]
    categories = [name for name in plain if plain[name] == "text" or name in config.categorical]
    warnings = [f'Column "{name}" is left out: it is {why}.' for name, why in unusable.items()]
    warnings += [
        f'Column "{name}" holds dates, so it is used only through features.derived.'
        for name in dates
        if name not in categories
    ]
    warnings += [
        f'data.exclude: "{pattern}" matches no column.'
        for pattern in config.exclude
        if not _excluded(source, [pattern])
    ]
    warnings += [
        f'data.missing_codes: "{name}" holds numbers, so "{code}" matches nothing. '
        "List numbers as in [-999, -998]."
        for name, known in columns.items()
        for code in known.missing_codes
        if known.kind in ("integer", "number") and not numeric_codes([code], pl.Float64())
    ]
    if source.skipped:
        warnings.append(
            f"{len(source.skipped):,} files beside the data are not Parquet and were not read, "
            f'such as "{source.skipped[0]}".'
        )
    return Roles(
        columns=columns,
        numbers=tuple(name for name in plain if name not in {*categories, *dates}),
        categories=tuple(categories),
        barred=barred | unusable,
        condition=condition,
        event_columns=tuple(map(column, read_by_event)),
        key_columns=tuple(map(column, present(config.entity, config.time))),
        warnings=tuple(warnings),
    )


def _unknown_names(source: Source, config: DataConfig, split_column: str | None) -> Iterator[str]:
    named: dict[str, Iterable[str | None]] = {
        "data.entity": [config.entity],
        "data.time": [config.time],
        "split.column": [split_column],
        "data.exclude": [name for name in config.exclude if not set(name) & set("*?[")],
        "data.categorical": config.categorical,
        "data.missing_codes": config.missing_codes,
    }
    for key, names in named.items():
        for name in names:
            if name is not None and name not in source.columns:
                yield f'{key}: the data has no column "{name}".{suggest(name, source.columns)}'


def _event_condition(source: Source, event: str) -> Expression | None:
    if event in source.columns:
        return None
    if not set(event) & set("<>=(\"'") and (hint := suggest(event, source.columns)):
        is_sql = {"is", "in", "or", "and", "not", "between"} & set(event.lower().split())
        if not is_sql:
            raise PipelineError(f'data.event: the data has no column "{event}".{hint}')
    condition = parse_expression(event, "data.event")
    if kind_of(condition, source.kinds) not in ("boolean", "number"):
        raise PipelineError(f"data.event: {event!r} must be a condition, true for an event.")
    if not condition.columns:
        raise PipelineError(f"data.event: {event!r} reads no column.")
    return condition


def _excluded(source: Source, patterns: Iterable[str]) -> list[str]:
    """A pattern that is a column's exact name means that column alone."""
    return [
        name
        for pattern in patterns
        for name in source.columns
        if name == pattern or (pattern not in source.columns and fnmatchcase(name, pattern))
    ]
