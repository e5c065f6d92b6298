"""Apply a saved model to new data. `score`, `monitor` and `evaluate` all start here."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.config.data import OWN_LOG
from rareselect.config.load import absolute
from rareselect.diagnostics.loads import check_latest
from rareselect.diagnostics.nulls import empty_columns, null_findings
from rareselect.diagnostics.periods import check_periods
from rareselect.errors import DataError, Finding, accepted, suggest
from rareselect.features.plan import lags_of
from rareselect.model.model import Model
from rareselect.panel.blocks import Panel
from rareselect.panel.grid.build import build_grid, carried_columns
from rareselect.panel.grid.calendar import with_unrecorded
from rareselect.panel.grid.spec import LogGrid
from rareselect.panel.index import Index, build_index, divide
from rareselect.panel.joins.files import join_files
from rareselect.panel.joins.spec import where_to_get
from rareselect.panel.joins.tables import (
    JoinedTable,
    fingerprints,
    open_table,
    require_one_table,
    with_columns_of,
)
from rareselect.panel.periods import period_text
from rareselect.panel.rows import Bounds, PanelSpec
from rareselect.runs.output import Layout, Output, start_job
from rareselect.runtime.engine import Engine
from rareselect.runtime.progress import log_findings
from rareselect.source.dataset import Source


@dataclass(frozen=True)
class NewData:
    """Data that has the columns which a model reads, and the model as it reads them."""

    model: Model
    source: Source
    findings: list[Finding]
    bounds: Bounds
    tables: tuple[JoinedTable, ...] = ()
    also: Sequence[str] = ()  # columns that are read, though the model needs none of them
    shares: dict[str, Any] = field(default_factory=dict)  # that matched, once the rows are indexed
    began: dict[str, int] = field(default_factory=dict)  # each log's first whole period, likewise
    recent: pl.DataFrame | None = None  # the rows of the last periods, if some files are left out
    log: Source | None = None  # if the data is a log, whose `grid` is what `source` describes
    grid: LogGrid | None = None
    history: int | None = None  # if set, the grid has only so many periods before the bounds

    @classmethod
    def of(
        cls,
        model: Model,
        source: Source,
        bounds: Bounds,
        places: Mapping[str, Any],
        also: Sequence[str] = (),
    ) -> "NewData":
        """Open the joined tables that give the model's columns, or those in `also`.

        `places` has a frame or paths for each table, by its name.
        """
        require_one_table(source, model.data.keys.names, model.data.outcome.names)
        read = [*model.catalog.columns.values(), *model.data.outcome.columns]
        read += model.data.exit.columns if model.data.exit else ()
        grid, log = model.data.grid, None
        read += [column for flag in grid.flags for column in flag.columns] if grid else ()
        read += model.data.population.columns if model.data.population else ()
        read += [
            key
            for key in (
                model.data.group,
                model.data.weight,
                *(c for j in model.joins() for c in j.on),
            )
            if key and key.spelt
        ]
        read += [c for c in model.data.other_columns.columns if c.name in also] if also else []
        read += [c for join in model.joins(also) if join.log for c in join.log.values]
        numbers = [c.name for c in read if c.kind in ("integer", "number")]
        source = source.spelling(numbers)
        if grid:
            log, grid = source, grid.over(source, model.data.keys)
            source, places = grid.described(log, model.data.keys.period), {**places, OWN_LOG: log}
        # The join to a grid's own log also checks that log, so it is made though no score needs it.
        checked = model.data.joins[0].columns[:1] if grid else ()
        chosen, doubts = model.joins_for(source.columns, places, [*also, *checked])
        tables = tuple(
            JoinedTable(join, open_table(join.name, places[join.name], numbers)) for join in chosen
        )
        for table in tables:
            source = with_columns_of(source, table, model.data.keys.time)
        source.require(model.needed_columns(source.columns))
        model = model.with_float32(source.float32)
        return cls(model, source, doubts, bounds, tables, also, log=log, grid=grid)

    @property
    def inputs(self) -> list[dict[str, Any]]:
        return fingerprints(self.source, self.tables)

    @property
    def unlabelled(self) -> PanelSpec:
        """Places the rows by whichever of the model's keys the data has."""
        data, known = self.model.data, self.source.columns
        keys = data.keys.among(known)
        can_exit = keys.is_panel and all(name in known for name in data.exit_names)
        return PanelSpec(
            keys,
            tuple(self.model.catalog.columns),
            bounds=self.bounds,
            population=self.model.data.population,
            exit=data.exit if can_exit else None,
            trusts_calendar=self.model.data.trusts_calendar,
        )

    def labelled(self) -> PanelSpec:
        """Label the rows as the model's own were, or refuse data that lacks a column for it."""
        keys, outcome, known = self.model.data.keys, self.model.data.outcome, self.source.columns
        exits, grid = self.model.data.exit_names, self.model.data.grid
        shown_by = grid.event.names if grid and grid.event else ()
        for name in [*shown_by, *outcome.names, *(keys.names if outcome.horizon else ()), *exits]:
            if name not in known:
                advice = [f" {where_to_get(j)}" for j in self.model.joins() if name in j.columns]
                what = "exits that data.exit names" if name in exits else f'event "{outcome.event}"'
                raise DataError(
                    f"The data cannot give the {what}: it has no column "
                    f'"{name}".{"".join(advice) or suggest(name, known)}'
                )
        return replace(self.unlabelled, outcome=outcome)

    def weighted(self, spec: PanelSpec) -> PanelSpec:
        """Weigh the rows as the model's own were, or warn that the data has no weights."""
        if (weight := self.model.data.weight) is None:
            return spec
        if weight.name in self.source.columns:
            self.source.require([weight.name])
            return replace(spec, weight=weight)
        message = (
            f'The model was fitted with the weights in "{weight.name}", and the data has no such '
            "column, so every row counts once. That is right for a whole population, or for a "
            "plain random sample of one. If the data was sampled in another way, add its weights."
        )
        self.findings.append(Finding("no_weight", message))
        return spec

    def clustered(self, spec: PanelSpec) -> PanelSpec:
        """Cluster the rows by the model's group, or warn that the data does not have it."""
        group, source = self.model.data.group, self.source
        if group and group.name in source.columns:
            spec = replace(spec, group=group)
        elif group:
            message = (
                f'The data has no "{group.name}", so the intervals take entities as independent.'
            )
            self.findings.append(Finding("no_group", message))
        if spec.keys.entity is None:  # the jackknife's groups must not depend on the files' layout
            readable = (n for n in sorted(source.kinds) if source.columns[n].problem is None)
            weight = spec.weight and spec.weight.name  # nor on the scale of the weights
            spec = replace(spec, content=tuple(source.column(n) for n in readable if n != weight))
        return spec

    def check_nulls(
        self, index: Index, panel: Panel, *, is_scheduled: bool = False
    ) -> pl.DataFrame:
        """Once the model's columns have been read, warn of their gaps and return their nulls.

        A job that `is_scheduled` to score the latest period is refused if a column is empty there.
        """
        assert panel.nulls, "the panel comes from `indexed`"
        catalog, table = self.model.catalog, panel.nulls.table(index.summary())
        # A window of 3 reads 2 earlier periods, and the files before those may be unread.
        since = index.first_line([min(lag, catalog.history) for lag in lags_of(catalog)])
        logs = [each.name for known in self.tables for each in known.join.aggregates]
        judged = table.filter(~pl.col("column").is_in(logs))  # a log has checks of its own
        if is_scheduled:
            filled = self.model.baseline.filled_columns
            accepted(empty_columns(judged, self.model.data.keys.time, since, filled))
        self.findings.extend(null_findings(judged, self.model.data.keys.time, since))
        return table

    def index(self, engine: Engine, spec: PanelSpec, scratch: str) -> tuple[Index, Panel]:
        """Join the tables, and index and check the rows."""
        keyed = replace(spec, keys=self.model.data.keys.among(self.source.columns))
        source, tables = self._panel(engine, keyed, f"{scratch}/grid")
        joined = join_files(engine, source, tables, keyed, f"{scratch}/joins")
        is_cut = self.bounds.latest_is_labelled  # outcomes are judged only where the logs are whole
        spec = joined.cutting(spec) if is_cut else spec
        spec = with_unrecorded(spec, self.grid, joined)
        source = joined.onto(source)
        partitions, blocks = divide(source, engine.budget, spec, [*keyed.keys.names, *self.also])
        index = build_index(engine, partitions, spec, blocks, f"{scratch}/index")
        judged = spec.bounds.periods(keyed.keys) if spec.last_whole == index.wanted[1] else None
        met = joined.findings(spec, judged if is_cut and judged else index.wanted, is_cut=is_cut)
        self.findings.extend(accepted(met))
        self.shares.update(joined.shares(index.wanted))
        self.began.update(joined.began)
        checked = check_periods(index.summary(), spec, lags_of(self.model.catalog))
        checked += check_latest(index.summary(), spec, self.recent)
        self.findings.extend(accepted([*index.findings, *checked]))
        nulls = index.null_counter(partitions, self.model.watched_columns, f"{scratch}/nulls")
        return index, replace(index.over(partitions), nulls=nulls)

    def _panel(
        self, engine: Engine, spec: PanelSpec, folder: str
    ) -> tuple[Source, list[JoinedTable]]:
        """Return the data's rows, or the grid of a log, and the tables to join to them."""
        if self.log is None or self.grid is None:
            return self.source, self._needed(self.source, spec)
        carried = carried_columns(self.log, spec, self.tables, [*spec.inputs, *self.also])
        built = build_grid(engine, self.log, self.grid, spec, carried, folder, self.history)
        self.findings.extend(accepted(built.findings))
        if self.history is not None and spec.bounds.start == "latest":
            latest = period_text(built.last, spec.keys.period, self.grid.time_format)
            spec = replace(spec, bounds=replace(spec.bounds, start=latest))
        source = built.onto(self.source)
        return source, self._needed(source, spec)

    def _needed(self, panel: Source, spec: PanelSpec) -> list[JoinedTable]:
        """Return the tables without the files of a log that no score depends on.

        A log that says who has had the event, or that gives another join its key, is read whole.
        """
        always = {name for each in (spec.outcome, spec.exit) if each for name in each.names}
        always.update(name for table in self.tables for name in table.join.panel_keys(None))
        return [
            table.within(panel, spec.keys, spec.bounds, self.model.history)
            if spec.for_scoring and always.isdisjoint(table.join.columns)
            else table
            for table in self.tables
        ]

    @contextmanager
    def indexed(
        self, spec: PanelSpec, output: str | None, layout: Layout, compute: ComputeConfig
    ) -> Iterator[tuple[Engine, Output, Index, Panel]]:
        """Claim the output, and index and check the rows. Afterwards, log the warnings."""
        if not self.source.rows:
            raise DataError("The data has no rows.")
        with start_job(output and absolute(output), layout, compute) as (engine, folder):
            yield engine, folder, *self.index(engine, spec, folder.scratch)
        log_findings(self.findings)
