"""Apply a saved model to new files. `score`, `monitor` and `evaluate` all start here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from rareselect.config.load import absolute
from rareselect.config.sections import ComputeConfig
from rareselect.errors import DataError, Finding, accepted, suggest
from rareselect.features.plan import lags_of
from rareselect.model.model import Model
from rareselect.panel.blocks import Panel
from rareselect.panel.checks import check_account
from rareselect.panel.index import Index, build_index, divide
from rareselect.panel.nulls import null_findings
from rareselect.panel.rows import Bounds, PanelSpec
from rareselect.runs.output import Layout, Output, claim
from rareselect.runtime.engine import Engine
from rareselect.runtime.progress import log
from rareselect.runtime.start import start_engine
from rareselect.source.dataset import Source, open_source


@dataclass(frozen=True)
class NewData:
    """Files that have the columns which a model reads, and the model as it reads them."""

    model: Model
    source: Source
    findings: list[Finding]
    bounds: Bounds

    @classmethod
    def open(cls, model: Model, paths: Sequence[str], bounds: Bounds) -> "NewData":
        source = open_source([absolute(path) for path in paths])
        read = (*model.catalog.columns.values(), *model.outcome.columns)
        source = source.spelling(c.name for c in read if c.kind in ("integer", "number"))
        source.require(model.needed_columns(source.columns))
        model, findings = model.reading(source.float32)
        return cls(model, source, findings, bounds)

    @property
    def unlabelled(self) -> PanelSpec:
        """Places the rows by whichever of the model's keys the data has."""
        keys = self.model.keys.among(self.source.columns)
        return PanelSpec(
            keys,
            tuple(self.model.catalog.columns),
            bounds=self.bounds,
            population=self.model.population,
        )

    def labelled(self) -> PanelSpec:
        """Label the rows as the model's own were, or refuse data that lacks a column for it."""
        keys, outcome, known = self.model.keys, self.model.outcome, self.source.columns
        for name in [*outcome.names, *(keys.names if outcome.horizon else ())]:
            if name not in known:
                raise DataError(
                    f'The data cannot give the event "{outcome.event}": it has no column '
                    f'"{name}".{suggest(name, known)}'
                )
        return replace(self.unlabelled, outcome=outcome)

    def check_nulls(self, index: Index, panel: Panel) -> pl.DataFrame:
        """Once the model's columns have been read, warn of their gaps and return their nulls."""
        assert panel.nulls, "the panel comes from `indexed`"
        table, since = (
            panel.nulls.table(index.account()),
            index.first_line(lags_of(self.model.catalog)),
        )
        self.findings.extend(null_findings(table, self.model.keys.time, since))
        return table

    @contextmanager
    def indexed(
        self, spec: PanelSpec, output: str, layout: Layout, compute: ComputeConfig
    ) -> Iterator[tuple[Engine, Output, Index, Panel]]:
        """Claim the output, and index and check the rows. Afterwards, publish and warn."""
        if not self.source.rows:
            raise DataError("The data has no rows.")
        with (
            claim(absolute(output), layout) as folder,
            start_engine(compute, folder.lock) as engine,
        ):
            partitions, blocks = divide(self.source, engine.budget, spec)
            index = build_index(engine, partitions, spec, blocks, f"{folder.scratch}/index")
            checked = check_account(index.account(), spec, lags_of(self.model.catalog))
            self.findings.extend(accepted([*index.findings, *checked]))
            nulls = index.null_counter(
                partitions, self.model.catalog.columns, f"{folder.scratch}/nulls"
            )
            yield engine, folder, index, replace(index.over(partitions), nulls=nulls)
            folder.publish_alone()
        for finding in self.findings:
            log.warning(finding.message)
