"""Apply a saved model to new files. `score`, `monitor` and `evaluate` all start here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from rareselect.config.load import absolute
from rareselect.config.sections import ComputeConfig
from rareselect.errors import DataError, Finding, suggest
from rareselect.model.model import Model
from rareselect.model.scoring import scoring_spec
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index, build_index, divide
from rareselect.panel.joins.files import join_files
from rareselect.panel.joins.spec import where_to_get
from rareselect.panel.joins.tables import (
    JoinedTable,
    open_table,
    require_one_table,
    with_columns_of,
)
from rareselect.panel.rows import PanelSpec
from rareselect.runs.output import Layout, Output, claim
from rareselect.runtime.engine import Engine
from rareselect.runtime.progress import log
from rareselect.runtime.start import start_engine
from rareselect.source.dataset import Source, open_source

TablePaths = Mapping[str, Sequence[str]]  # where each joined table is now, by its name


@dataclass(frozen=True)
class NewData:
    """Files that have the columns which a model reads, and the model as it reads them."""

    model: Model
    source: Source
    findings: list[Finding]
    tables: tuple[JoinedTable, ...] = ()
    shares: dict[str, Any] = field(default_factory=dict)  # that matched, once the rows are indexed

    @classmethod
    def open(
        cls,
        model: Model,
        paths: Sequence[str],
        joins: TablePaths | None = None,
        also: Iterable[str] = (),
    ) -> "NewData":
        """Open the data, and the tables that give the model's columns or those in `also`."""
        source, places = open_source([absolute(path) for path in paths]), joins or {}
        require_one_table(source, model.keys.names, model.outcome.names)
        chosen, doubts = model.joins_for(source.columns, places, also)
        tables = tuple(
            JoinedTable(join, open_table(join.name, [absolute(path) for path in places[join.name]]))
            for join in chosen
        )
        for table in tables:
            source = with_columns_of(source, table, model.keys.time)
        source.require(model.needed_columns(source.columns))
        model, findings = model.reading(source.float32)
        return cls(model, source, [*doubts, *findings], tables)

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """Return what identifies each file that is read: the data's, then the tables'."""
        sources = self.source, *(table.source for table in self.tables)
        return [file for source in sources for file in source.fingerprints]

    @property
    def unlabelled(self) -> PanelSpec:
        """Places the rows by whichever of the model's keys the data has."""
        return replace(scoring_spec(self.model), keys=self.model.keys.among(self.source.columns))

    def labelled(self) -> PanelSpec:
        """Label the rows as the model's own were, or refuse data that lacks a column for it."""
        keys, outcome, known = self.model.keys, self.model.outcome, self.source.columns
        for name in [*outcome.names, *(keys.names if outcome.horizon else ())]:
            if name not in known:
                advice = [f" {where_to_get(j)}" for j in self.model.joins if name in j.columns]
                raise DataError(
                    f'The data cannot give the event "{outcome.event}": it has no column '
                    f'"{name}".{"".join(advice) or suggest(name, known)}'
                )
        narrow = self.source.float32
        columns = (replace(c, float32=c.float32 or c.name in narrow) for c in outcome.columns)
        return replace(self.unlabelled, outcome=replace(outcome, columns=tuple(columns)))

    @contextmanager
    def indexed(
        self, spec: PanelSpec, output: str, layout: Layout, compute: ComputeConfig
    ) -> Iterator[tuple[Engine, Output, Index, Panel]]:
        """Claim the output and index the rows. Afterwards, publish and log the findings."""
        if not self.source.rows:
            raise DataError("The data has no rows.")
        with (
            claim(absolute(output), layout) as folder,
            start_engine(compute, folder.lock) as engine,
        ):
            keys, scratch = self.model.keys, f"{folder.scratch}/joins"
            joined = join_files(engine, self.source, self.tables, keys, scratch)
            self.findings.extend(joined.findings)
            self.shares.update(joined.shares)
            source = replace(self.source, sides=joined.sides)
            partitions, blocks = divide(source, engine.budget, spec)
            index = build_index(engine, partitions, spec, blocks, f"{folder.scratch}/index")
            self.findings.extend(index.findings)
            yield engine, folder, index, index.over(partitions)
            folder.publish_alone()
        for finding in self.findings:
            log.warning(finding.message)
