"""The panel's side of a join: its keys travel to blocks, and their answers come back as side files.

What a block answers is the join's own matter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import polars as pl

from rareselect.panel.joins.keys import JoinKeys, hash_keys, panel_keys
from rareselect.panel.joins.match import first_equal
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys, block_of
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.dataset import Partition, Source
from rareselect.source.reader import read_partition
from rareselect.source.sides import Side, write_side_values


@dataclass(frozen=True)
class Questions:
    """What every task of one join knows. `batches` are the columns that a task holds at once.

    `keys` has no time where the panel's is not to be read. Rows after the period `last` match
    nothing. `in_utc` says that dates are compared as instants.
    """

    join: Join
    keys: Keys
    last: int | None
    batches: tuple[tuple[str, ...], ...]
    blocks: int
    panel_partitions: int
    folder: str
    in_utc: bool

    @property
    def hidden(self) -> tuple[str, ...]:
        """The columns that the join brings besides its own."""
        return (self.join.age_column,)

    @property
    def asked(self) -> Exchange:
        return Exchange(f"{self.folder}/scratch/asked", self.panel_partitions, self.blocks)

    @property
    def answers(self) -> list[Exchange]:
        """The exchanges that return the hidden columns, and then each batch of columns."""
        return self._each("answers", self.blocks, self.panel_partitions)

    def ask(self, number: int, partition: Partition) -> JoinKeys:
        """Send each distinct key once, so that a key which most rows share cannot flood a block.

        Also save, for each row, the position at which its answer will arrive.
        """
        names = [*self.join.panel_keys(None), *filter(None, [self.keys.time])]
        raw = read_partition(partition, list(dict.fromkeys(names)))
        keys = panel_keys(self.join, self.keys, raw.get_column, self.last, self.in_utc)
        exchange.save(self._periods(number), keys.periods.to_frame("period"))
        frame = keys.frame
        leaders = first_equal(frame).to_numpy()
        distinct = np.flatnonzero(leaders == np.arange(frame.height))
        blocks = block_of(hash_keys(self.join, frame[distinct]), self.blocks)
        sender = pl.Series("partition", np.full(len(distinct), number, np.uint32))
        self.asked.send(number, frame[distinct].hstack([sender]), blocks)
        arrival = np.empty(frame.height, np.uint32)
        arrival[distinct] = exchange.arrival(blocks, self.blocks)
        exchange.save(self._places(number), pl.DataFrame({"at": arrival[leaders]}))
        return keys

    def collect(
        self, engine: Engine, partitions: Sequence[Partition], label: str
    ) -> tuple[list[pl.DataFrame], list[Side]]:
        """Once every block has answered, return each partition's `tally` and its side files."""
        exchange.deliver(engine, *self.answers)
        starts = accumulate((partition.rows for partition in partitions[:-1]), initial=0)
        collected = engine.map(partial(_collect, self), list(enumerate(starts)), label)
        return [each for each, _ in collected], [side for _, sides in collected for side in sides]

    def tally(self, periods: pl.Series, hidden: pl.DataFrame) -> pl.DataFrame:
        """Count a run of the panel's rows by period, given their hidden columns by position."""
        rows = pl.DataFrame({"period": periods, "age": hidden.to_series().cast(pl.Int64)})
        return rows.group_by("period").agg(rows=pl.len(), matched=pl.col("age").count())

    def _places(self, partition: int) -> str:
        return f"{self.folder}/places-{partition}.arrow"

    def _periods(self, partition: int) -> str:
        return f"{self.folder}/scratch/periods-{partition}.arrow"

    def _each(self, name: str, senders: int, receivers: int) -> list[Exchange]:
        folders = (f"{self.folder}/scratch/{name}-{k}" for k in range(1 + len(self.batches)))
        return [Exchange(folder, senders, receivers) for folder in folders]


def in_batches(names: Sequence[str], width: int) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(names[at : at + width]) for at in range(0, len(names), width))


def are_instants(keys: Keys, times: Iterable[tuple[Source, str | None]]) -> bool:
    """Say whether these time columns are compared as instants, and not by their own clocks."""
    return keys.period == "hour" or all(
        name is not None and getattr(source.columns[name].dtype, "time_zone", None)
        for source, name in times
    )


def _collect(plan: Questions, order: tuple[int, int]) -> tuple[pl.DataFrame, list[Side]]:
    number, start = order
    location, sides = plan._places(number), []
    places = exchange.load(location).to_series()
    # A table's time comes last, and is left out if the panel has a column of that name.
    own = (tuple(name for name in names if name in plan.join.columns) for names in plan.batches)
    for batch, brought in enumerate([plan.hidden, *own]):
        if brought:
            values = f"{plan.folder}/values-{number}-{batch}.arrow"
            write_side_values(values, plan.answers[batch].receive(number))
            sides.append(Side(values, location, brought, start, len(places)))
    periods = exchange.load(plan._periods(number)).to_series()
    return plan.tally(periods, plan.answers[0].receive(number)[places]), sides
