"""Apply a saved model to new files. `score`, `monitor` and `evaluate` all start here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rareselect.config.load import absolute
from rareselect.config.sections import ComputeConfig
from rareselect.errors import DataError, Finding, suggest
from rareselect.model.model import Model
from rareselect.model.scoring import scoring_spec
from rareselect.panel.blocks import Panel
from rareselect.panel.index import Index, build_index, divide
from rareselect.panel.rows import PanelSpec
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

    @classmethod
    def open(cls, model: Model, paths: Sequence[str]) -> "NewData":
        source = open_source([absolute(path) for path in paths])
        read = (*model.catalog.columns.values(), *model.outcome.columns)
        source = source.spelling(c.name for c in read if c.kind in ("integer", "number"))
        source.require(model.needed_columns(source.columns))
        model, findings = model.reading(source.float32)
        return cls(model, source, findings)

    @property
    def unlabelled(self) -> PanelSpec:
        """Places the rows by whichever of the model's keys the data has."""
        return replace(scoring_spec(self.model), keys=self.model.keys.among(self.source.columns))

    def labelled(self) -> PanelSpec:
        """Label the rows as the model's own were, or refuse data that lacks a column for it."""
        keys, outcome, known = self.model.keys, self.model.outcome, self.source.columns
        for name in [*outcome.names, *(keys.names if outcome.horizon else ())]:
            if name not in known:
                raise DataError(
                    f'The data cannot give the event "{outcome.event}": it has no column '
                    f'"{name}".{suggest(name, known)}'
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
            partitions, blocks = divide(self.source, engine.budget, spec)
            index = build_index(engine, partitions, spec, blocks, f"{folder.scratch}/index")
            self.findings.extend(index.findings)
            yield engine, folder, index, index.over(partitions)
            folder.publish_alone()
        for finding in self.findings:
            log.warning(finding.message)
