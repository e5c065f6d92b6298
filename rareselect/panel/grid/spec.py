"""Describe the grid of a log that is itself the data, before any of its rows exist.

The grid has the entity, the first moment of each period, and a flag each for the event and the
exit. A flag's column is named after the pipeline's own text, such as `kind = 'default'`, so later
stages take it for a plain column. The log's other columns keep their latest known values. Its
features come from an ordinary join of the grid to the log, under the name `OWN_LOG`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import polars as pl

from rareselect.config.data import OWN_LOG, DataConfig, Period
from rareselect.config.sample import SplitConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import DataError, PipelineError, Problems, suggest
from rareselect.expressions.parse import parse_expression
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Exit, Happening, Outcome
from rareselect.panel.periods import TimeFormat, time_format
from rareselect.panel.roles import assign_roles, configured
from rareselect.source.dataset import Source, plan_partitions
from rareselect.source.reader import read_partition
from rareselect.source.schema import ColumnType
from rareselect.source.values import Column

_Flag = TypeVar("_Flag", bound=Happening)


@dataclass(frozen=True)
class LogGrid:
    """How a log gives a panel. `time` is the log's own column, with its `time_format`.

    The `event` and the `exit` are set if the log's rows show them, and not a joined table.
    """

    time: Column
    time_format: TimeFormat
    event: Outcome | None = None
    exit: Exit | None = None

    @property
    def flags(self) -> list[Happening]:
        return [each for each in (self.event, self.exit) if each]

    def over(self, log: Source, keys: Keys) -> "LogGrid":
        """Return the grid as new data can give it. That may lack the event, but not the exit."""
        for name in [*keys.names, *(self.exit.names if self.exit else ())]:
            if name not in log.columns:
                hint = suggest(name, [each for each in log.columns if each not in keys.names])
                raise DataError(
                    f'The model was fitted to a log, and needs its column "{name}" to tell which '
                    f"entities there are in each period.{hint}"
                )
        log.require(keys.names)
        has_event = self.event and all(name in log.columns for name in self.event.names)
        grid = replace(
            self,
            time_format=_format_of(log, self.time.name, keys) or self.time_format,
            event=self.event if has_event else None,
        )
        log.require(name for flag in grid.flags for name in flag.names)
        return grid

    def described(self, source: Source, period: Period | None) -> Source:
        """Return a log's source with the columns of its grid. It still has the log's own rows."""
        stored = source.columns[self.time.name]
        if self.time_format == "integer":
            time = ColumnType("integer", pl.Int64())
        elif period == "hour":
            zone = getattr(stored.dtype, "time_zone", None)
            time = ColumnType("timestamp", pl.Datetime("us", zone))
        else:
            time = ColumnType("date", pl.Date())
        flags = {each.event: ColumnType("boolean", pl.Boolean()) for each in self.flags}
        return replace(source, columns={**source.columns, self.time.name: time, **flags})


def with_own_log(pipeline: Pipeline, log: Source) -> DataConfig:
    """Return `[data]` with the log among its joins, as `open_joins` takes it.

    A row of the grid stands for a whole period, so every join compares periods and not dates. A
    column that has another role is not summarised, and one that gives the outcome away cannot be.
    """
    data, split = pipeline.data, pipeline.split
    barred = dict.fromkeys(pipeline.evaluation.protected, "in evaluation.protected")
    if data.event in log.columns or not data.periods_ahead:  # as in a panel
        barred |= dict.fromkeys(_read_by(data.event, log), "the event")
    barred |= {data.exit: "the exit"} if data.exit else {}
    named = {"entity": [data.entity], "time": [data.time], "by": [data.by], "values": data.values}
    for key, names in named.items():
        for name in filter(None, names or ()):
            if name not in log.columns:
                hint = suggest(name, log.columns)
                raise DataError(f'data.{key}: the data has no column "{name}".{hint}')
            if name in barred and key in ("by", "values"):
                raise PipelineError(
                    f'data.{key} names "{name}", which is {barred[name]}, so no feature may read '
                    "it. Remove it."
                )
    joins = {
        name: join.model_copy(update={"delay": join.delay or 0}) if join.time else join
        for name, join in data.joins.items()
    }
    others = [*barred, *data.categorical, data.weight, split.group, split.column]
    others += [key for join in joins.values() for key in join.on]
    others += [
        n
        for n in _conditions_read(pipeline, log)
        if log.kinds.get(n) == "text" and n not in data.numeric
    ]
    asked = {data.entity, data.time, data.by, *(data.values or ())}
    changes = {
        "joins": {OWN_LOG: data.own_log, **joins},
        "exclude": (*data.exclude, *(n for n in others if n in log.columns and n not in asked)),
        "trust": (*data.trust, *[OWN_LOG] * (data.time in data.trust)),
    }
    return data.model_copy(update=changes)


def unread_columns(pipeline: Pipeline, log: Source) -> set[str]:
    """Name the log's columns that its grid never reads, so that their text is not judged."""
    read = {*_conditions_read(pipeline, log), *pipeline.data.categorical, pipeline.data.weight}
    return set(log.columns) - read


def _conditions_read(pipeline: Pipeline, log: Source) -> list[str]:
    """Name the columns that the event, the exit, the population and the evaluation read."""
    conditions = pipeline.data.event, pipeline.data.exit, pipeline.data.population
    return [*(n for each in conditions for n in _read_by(each, log)), *pipeline.evaluation.columns]


def _read_by(condition: str | None, log: Source) -> Sequence[str]:
    if condition is None or condition in log.columns:
        return [condition] if condition else []
    with suppress(PipelineError):  # The roles refuse it, with other faults.
        return parse_expression(condition, "data").columns
    return []


def log_columns(log: Source, grid: LogGrid, config: DataConfig) -> dict[str, str]:
    """Return the log's columns that are no features, each with a phrase that follows "it is"."""
    why = f"a column of the log, whose features have names such as {OWN_LOG}_count_1"
    kept = {config.time, *config.categorical}.difference([config.by])
    barred = {name: why for name in log.columns if name not in kept}
    if grid.event and not grid.event.horizon:
        barred |= dict.fromkeys(set(grid.event.names) - {config.time}, "the event")
    return barred


def plan_grid(source: Source, log: Source, config: DataConfig) -> LogGrid:
    """Find what the log's rows say of the event and the exit. `source` has joined columns too."""
    roles = assign_roles(source, config, SplitConfig(), Problems())
    keys = roles.keys
    log.require(keys.names)
    return LogGrid(
        time=configured(log, config, str(keys.time)),
        time_format=_format_of(log, str(keys.time), keys) or "date",
        event=_in_rows(roles.outcome, log, keys),
        exit=roles.exit and _in_rows(roles.exit, log, keys),
    )


def _in_rows(happening: _Flag, log: Source, keys: Keys) -> _Flag | None:
    """Return the event or the exit if it is judged in each row of the log, and not in the grid."""
    own = [name for name in happening.names if name in log.columns and name not in keys.names]
    joined = [name for name in happening.names if name not in log.columns]
    if own and joined:
        raise PipelineError(
            f'{happening.key} reads "{own[0]}", a column of the log itself, and "{joined[0]}", '
            "which has one value a period. Read either the log's own columns, or those of joins "
            f"and the log's summaries, such as {OWN_LOG}_count_1."
        )
    return happening if own else None


def _format_of(log: Source, time: str, keys: Keys) -> TimeFormat | None:
    """Name the form of the log's first times, or return None if it has none."""
    for partition in plan_partitions(log, 2**16):
        times = read_partition(partition, [time]).to_series().drop_nulls()
        if len(times):
            return time_format(times.unique().head(100).alias(time), keys.period)
    return None
