"""What each column is for: a key, the event, a number, a category, or nothing."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import PurePath

from sqlglot import exp

from rareselect.config.data import DataConfig
from rareselect.config.evaluation import EvaluationConfig
from rareselect.config.sample import SplitConfig
from rareselect.errors import Finding, PipelineError, Problems, suggest
from rareselect.expressions.literals import padding_findings, with_blanks_as_null, without_padding
from rareselect.expressions.parse import Expression, alternatives, parse_expression
from rareselect.expressions.typing import kind_of
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Exit, Outcome, Population
from rareselect.source.dataset import Source
from rareselect.source.schema import Kind
from rareselect.source.values import Column


@dataclass(frozen=True)
class Roles:
    """The use that a pipeline makes of each column of its data.

    `columns` has every column that features may read. Of those, `numbers` and `categories` are
    features themselves, while dates and the time column serve only `derived` expressions.
    """

    columns: dict[str, Column]
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    barred: dict[str, str]  # the other columns, each with a phrase that follows "it is"
    keys: Keys
    outcome: Outcome
    population: Population | None
    group: Column | None
    weight: Column | None
    findings: tuple[Finding, ...]
    trusted: tuple[str, ...] = ()  # the columns in data.trust
    exit: Exit | None = None


def configured(source: Source, config: DataConfig, name: str) -> Column:
    """Return a column as `data.missing_codes` and `data.numeric`, or its values, have it read."""
    known = source.columns[name]
    stored = replace(source.column(name, config.missing_codes.get(name, ())), unit=known.unit)
    if reading := known.reading:
        return replace(
            stored,
            kind=reading.kind,
            missing_codes=(*stored.missing_codes, *reading.missing_codes),
            spelt=reading.kind != "text",
            spellings=reading.spellings,
            case=reading.case,
        )
    if name not in config.numeric or stored.kind not in ("text", "integer", "number"):
        return stored
    return replace(stored, kind="number" if stored.kind == "text" else stored.kind, spelt=True)


def as_operand(column: Column) -> Column:
    """Return a column as an expression reads it, with its blank text."""
    return replace(column, keeps_blank=column.kind == "text")


def as_written(expression: Expression, kinds: Mapping[str, Kind]) -> Expression:
    """Return a condition whose literals and null tests suit the way that columns are read."""
    texts = [name for name in kinds if kinds[name] == "text"]
    return with_blanks_as_null(without_padding(expression, kinds), texts)


def assign_roles(
    source: Source,
    config: DataConfig,
    split: SplitConfig,
    problems: Problems,
    joined_times: Iterable[str] = (),
    protected: Iterable[str] = (),
    withheld: Mapping[str, str] | None = None,
) -> Roles:
    """Check the pipeline's column names against the files, and note all that are wrong.

    `joined_times` are the time columns that as-of tables brought, which are not features. Nor
    are the `withheld` columns, each of which has a phrase that follows "it is".
    """
    split_column = split.column
    problems.add(*_unknown_names(source, config, split))
    problems.add(*_never_numeric(source, config, split_column))
    problems.add(*_weight_faults(source, config, split))

    def column(name: str) -> Column:
        if name == config.entity:  # data.numeric names it only for a join
            return source.column(name, config.missing_codes.get(name, ()))
        return configured(source, config, name)

    condition = None
    with problems.noted("data.event"):
        kinds = {name: column(name).kind for name in source.kinds}
        condition = _condition(source, config.event, kinds, "data.event")
    leaving = None
    with problems.noted("data.exit"):
        leaving = None if config.exit is None else _exit(config.exit, source, column)

    def present(*names: str | None) -> list[str]:
        return [name for name in names if name is not None and name in source.columns]

    read_by_event = condition.columns if condition else present(config.event)
    barred = dict(withheld or {})
    barred |= dict.fromkeys(excluded_columns(source, config.exclude), "in data.exclude")
    barred |= dict.fromkeys(present(*protected), "in evaluation.protected")
    if condition is None or config.periods_ahead == 0:
        barred |= dict.fromkeys(read_by_event, "the event")
    telling, doubted = _telling_of_exit(leaving, config) if leaving else ([], [])
    doubted = [name for name in doubted if name not in barred]
    barred |= dict.fromkeys([*telling, *doubted], "read by data.exit")
    for name, role in (
        (split.group, "the group"),
        (config.entity, "the entity"),
        (split_column, "the split"),
        (config.weight, "the weight"),
    ):
        if name is not None:
            barred[name] = role
    unusable = {name: why for name, why in source.unusable.items() if name not in barred}
    # Sorted, so that the order of the columns in the files cannot change the model.
    columns = {name: column(name) for name in sorted(source.kinds) if name not in barred}
    for name in present(
        *columns, *read_by_event, config.entity, split_column, split.group, config.weight
    ):
        with problems.noted():
            source.require([name])

    population = None
    with problems.noted():
        if config.population is not None:
            population = _population(config.population, source, column)

    times = {config.time, *joined_times}
    plain = {name: known.kind for name, known in columns.items() if name not in times}
    dates = [name for name, kind in plain.items() if kind in ("date", "timestamp")]
    for name in list(plain):
        if (reading := source.columns[name].reading) and not reading.is_feature:
            del plain[name]
    categories = [name for name in plain if plain[name] == "text" or name in config.categorical]
    left_out = [f'Column "{name}" is left out: it is {why}.' for name, why in unusable.items()]
    left_out += [
        f'Column "{name}" is left out: data.exit compares it with another column, and either may '
        "tell of the exit beforehand. If it is known at the time of its row, list it in data.trust."
        for name in doubted
    ]
    left_out += [
        f'Column "{name}" holds dates, so it is used only through features.derived.'
        for name in dates
        if name
        not in (
            *categories,
            *read_by_event,
            *(n for each in (population, leaving) if each for n in each.names),
        )
    ]
    problems.add(*_unmatched(source, config, [columns[name] for name in plain]))
    keys = tuple(map(column, present(config.entity, config.time)))
    event = condition.text if condition else config.event
    events = tuple(as_operand(column(n)) if condition else column(n) for n in read_by_event)
    return Roles(
        columns=columns,
        numbers=tuple(name for name in plain if name not in {*categories, *dates}),
        categories=tuple(categories),
        barred=barred | unusable,
        keys=Keys(config.entity, config.time, config.period, None, keys, config.time_zone),
        outcome=Outcome(event, events, config.periods_ahead, config.recurring),
        population=population,
        group=next(map(column, present(split.group)), None),
        weight=next(map(column, present(config.weight)), None),
        findings=(
            *(Finding("unused_column", message) for message in left_out),
            *_skipped(source),
            *(padding_findings(condition) if condition else ()),
        ),
        trusted=config.trust,
        exit=leaving,
    )


def declared_columns(source: Source, config: DataConfig, also: Iterable[str]) -> tuple[Column, ...]:
    """Return the columns that the pipeline says how to read, and those in `also`."""
    names = {*config.missing_codes, *config.numeric, *also} & source.kinds.keys()
    return tuple(configured(source, config, name) for name in sorted(names))


def evaluation_faults(
    source: Source, config: EvaluationConfig, numeric: Collection[str]
) -> Iterator[str]:
    """Say which columns of [evaluation] cannot be used. Text can be a score if it is `numeric`."""
    for key in ("segments", "protected", "compare"):
        for name in getattr(config, key):
            stored, start = source.columns.get(name), f'evaluation.{key}: column "{name}"'
            if stored is None:
                hint = suggest(name, source.columns)
                yield f'evaluation.{key}: the data has no column "{name}".{hint}'
            elif stored.kind is None:
                yield f"{start} cannot be used: it is {stored.problem}."
            elif stored.dtype is None:
                yield f"evaluation.{key}: {stored.problem}"
            elif key == "compare" and (stored.reading or stored).kind in ("date", "timestamp"):
                yield f"{start} holds dates, and a score must be a number."
            elif (
                key == "compare"
                and (stored.reading or stored).kind == "text"
                and name not in numeric
            ):
                yield f"{start} holds text. If that spells numbers, list it in data.numeric."


def _unmatched(source: Source, config: DataConfig, columns: Iterable[Column]) -> Iterator[str]:
    """Refuse a pattern or a code that can match nothing, since what it was meant for is in use."""
    for pattern in config.exclude:
        if set(pattern) & set("*?[") and not excluded_columns(source, [pattern]):
            hint = suggest(pattern, source.columns)
            yield f'data.exclude: "{pattern}" matches no column. Correct or remove it.{hint}'
    for column in columns:
        for code in () if column.spelt else column.missing_codes:
            start = f'data.missing_codes: "{column.name}" holds'
            if column.kind in ("date", "timestamp"):
                yield f"{start} dates, which have no codes. Use NULLIF in features.derived."
            elif column.kind in ("integer", "number") and re.search(r"\d[,; ]+-?\d", str(code)):
                yield (
                    f'{start} numbers, so "{code}" matches nothing. List numbers as in '
                    "[-999, -998]."
                )


def _skipped(source: Source) -> Iterator[Finding]:
    """List the files that were not read. Refuse one that is named as a part of the table is."""
    if not source.skipped:
        return
    stems = {PurePath(file.name).name.partition(".")[0] for file in source.files}
    shapes = {re.sub(r"\d+", "0", stem) for stem in stems}
    for name in source.skipped:
        stem = PurePath(name).name.partition(".")[0]
        if stem not in stems and re.sub(r"\d+", "0", stem) in shapes:
            message = (
                f'"{name}" is named like the data\'s files, but is not Parquet, so its rows would '
                "be missing. Convert it, or leave it out with a data.path that ends in *.parquet."
            )
            yield Finding("unread_part", message)
            return
    message = (
        f"{len(source.skipped):,} files beside the data were not read, since they are not "
        "Parquet, have hidden names, or were never committed or since replaced, "
        f'such as "{source.skipped[0]}".'
    )
    yield Finding("skipped_files", message)


def _unknown_names(source: Source, config: DataConfig, split: SplitConfig) -> Iterator[str]:
    named: dict[str, Iterable[str | None]] = {
        "data.entity": [config.entity],
        "data.time": [config.time],
        "data.weight": [config.weight],
        "split.column": [split.column],
        "split.group": [split.group],
        "data.exclude": [name for name in config.exclude if not set(name) & set("*?[")],
        "data.categorical": config.categorical,
        "data.numeric": config.numeric,
        "data.missing_codes": config.missing_codes,
    }
    for key, names in named.items():
        for name in names:
            if name is not None and name not in source.columns:
                yield f'{key}: the data has no column "{name}".{suggest(name, source.columns)}'


def _never_numeric(source: Source, config: DataConfig, split_column: str | None) -> Iterator[str]:
    roles = {config.entity: "the entity", config.time: "the time", split_column: "the split"}
    join_keys = {key for join in config.joins.values() for key in join.on}
    for name in config.numeric:
        if name in roles and not (name == config.entity and name in join_keys):
            yield f'data.numeric cannot name "{name}": it is {roles[name]}. Remove it.'
        elif name in source.columns and source.columns[name].kind in ("date", "timestamp"):
            yield f'data.numeric cannot name "{name}": it holds dates. Use features.derived.'


def _weight_faults(source: Source, config: DataConfig, split: SplitConfig) -> Iterator[str]:
    if (name := config.weight) is None or name not in source.kinds:
        return
    start, kind = f'data.weight: column "{name}"', configured(source, config, name).kind
    roles = {
        config.entity: "entity",
        config.time: "time",
        config.event: "event",
        config.exit: "exit",
    }
    if role := (roles | {split.column: "split", split.group: "group"}).get(name):
        yield f"{start} is already the {role}. Name a column of sampling weights."
    elif kind in ("date", "timestamp"):
        yield f"{start} holds dates, and a weight must be a number."
    elif kind == "text":
        yield f"{start} holds text. If that spells numbers, list it in data.numeric."


def _condition(source: Source, event: str, kinds: dict[str, Kind], key: str) -> Expression | None:
    """Read `data.event` or `data.exit`. Return None if it is the name of a column."""
    if event in source.columns:
        return None
    if not set(event) & set("<>=(\"'") and (hint := suggest(event, source.columns)):
        is_sql = {"is", "in", "or", "and", "not", "between"} & set(event.lower().split())
        if not is_sql:
            raise PipelineError(f'{key}: the data has no column "{event}".{hint}')
    condition = as_written(parse_expression(event, key), kinds)
    if kind_of(condition, kinds) not in ("boolean", "number"):
        raise PipelineError(
            f"{key}: {event!r} must be a condition, true for an {key.removeprefix('data.')}."
        )
    return condition


def _exit(text: str, source: Source, column: Callable[[str], Column]) -> Exit:
    kinds = {name: column(name).kind for name in source.kinds}
    condition = _condition(source, text, kinds, "data.exit")
    source.require(condition.columns if condition else [text])
    if condition is None:
        return Exit(text, (column(text),))
    return Exit(condition.text, tuple(as_operand(column(name)) for name in condition.columns))


def _telling_of_exit(leaving: Exit, config: DataConfig) -> tuple[list[str], list[str]]:
    """Name the exit's columns that must give no feature: those that tell of it, and those that may.

    In "month >= closed_on", `closed_on` tells of the exit before it happens. In "age >= age_at_end"
    one of the two does, and nothing says which. In "balance = 0", `balance` is an ordinary feature,
    since the rows in which that holds are left out.
    """
    if leaving.names == [leaving.event]:
        return leaving.names, []
    sides, known = alternatives(leaving.event, leaving.key), {config.time, *config.trust}
    dating = {name for names, _ in sides if config.time in names for name in names}
    compared = {name for names, compares in sides if compares for name in names}
    return sorted(dating - known), sorted(compared - dating - known)


def _population(text: str, source: Source, column: Callable[[str], Column]) -> Population:
    """Any usable column may be read, also one that is excluded from the features."""
    is_name = text in source.kinds
    condition = exp.column(text, quoted=True).sql("duckdb") if is_name else text
    kinds = {name: column(name).kind for name in source.kinds}
    expression = as_written(parse_expression(condition, "data.population"), kinds)
    if kind_of(expression, kinds) not in (("boolean", "number") if is_name else ("boolean",)):
        raise PipelineError(f"data.population: {text!r} must be a condition, such as x < 30.")
    source.require(expression.columns)
    return Population(expression.text, tuple(as_operand(column(n)) for n in expression.columns))


def excluded_columns(source: Source, patterns: Iterable[str]) -> list[str]:
    """A pattern that is a column's exact name means that column alone."""
    return [
        name
        for pattern in patterns
        for name in source.columns
        if name == pattern or (pattern not in source.columns and fnmatchcase(name, pattern))
    ]
