"""What a model needs of its logs, and the rows for which a log does not go back far enough."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rareselect.config.data import OWN_LOG
from rareselect.features.catalog import Catalog
from rareselect.model.schema import DataSchema
from rareselect.panel.joins.spec import Join
from rareselect.panel.rows import NO_PERIOD
from rareselect.panel.timeline import Block
from rareselect.stats.arrays import Flags


class LogNeed(NamedTuple):
    """A log, and for how many `periods`, up to a row's own, it must be whole.

    The `unbounded` features have no window, so a null among them may only mean a short extract.
    A log that `makes_rows` is the data itself, so an entity exists only from its first row in it.
    """

    join: Join
    periods: int
    unbounded: tuple[str, ...]
    makes_rows: bool

    def is_short(self, block: Block) -> Flags:
        """Mark a block's chosen rows that lack history. Data that is already joined cannot say."""
        join, rows = self.join, block.rows
        if join.log is None or join.known_column not in block.raw:
            return np.zeros(len(rows), bool)
        known = block.raw[join.known_column].gather(rows).fill_null(0).to_numpy().astype(np.int64)
        is_short = known < self.periods
        began = block.chosen("period") - join.delay - known + 1
        starts_later = (began > (join.log.first_period or 0)) & (known < join.reach)
        for name in self.unbounded:
            is_short |= starts_later & block.raw[name].gather(rows).is_null().to_numpy()
        return is_short


def log_needs(data: DataSchema, catalog: Catalog) -> list[LogNeed]:
    """Return the need of each log that the features or the population read."""
    spans, needs = catalog.spans(catalog.features), []
    backs = dict.fromkeys(data.population.names if data.population else (), 0)
    backs |= {name: spans[name][-1][1] for name in catalog.columns}
    for join in data.joins:
        if read := [each for each in join.aggregates if each.name in backs]:
            periods = max(max(each.window, 1) + backs[each.name] for each in read)
            unbounded = (e.name for e in read if not e.window and e.name in catalog.columns)
            makes_rows = data.grid is not None and join.name == OWN_LOG
            needs.append(LogNeed(join, periods, tuple(unbounded), makes_rows))
    return needs


def first_ready(needs: Iterable[LogNeed], began: Mapping[str, int]) -> int:
    """Return the first period for which the logs go back far enough.

    A log that is not among those that `began` in some period is taken to begin as in training.
    One that makes the rows needs a period more: until then, no entity can have an empty window.
    """
    return max(
        (
            began.get(join.name, join.log.first_period or 0) + join.delay + periods - 1 + makes_rows
            for join, periods, _, makes_rows in needs
            if join.log
        ),
        default=NO_PERIOD,
    )


def log_labels(data: DataSchema) -> dict[str, str]:
    """Return each log feature's plain name, which includes its log's name if there are several."""
    logs, period = [join for join in data.joins if join.log], data.keys.period or "period"
    return {
        each.name: each.words(join.name, period.replace("_", " "), names_log=len(logs) > 1)
        for join in logs
        for each in join.aggregates
    }
