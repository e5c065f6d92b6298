"""The sample, as a list of parts on disk.

A part holds whole entities: the index rows, with a `weight` that is 0 for a row kept only as
history, and the raw columns.
"""

from dataclasses import dataclass

import polars as pl

from rareselect.panel.timeline import Block
from rareselect.runtime import exchange
from rareselect.stats.arrays import Flags

_FEWEST_GROUPS = 2
_SMALLEST_GROUP = 2048


@dataclass(frozen=True)
class Part:
    location: str
    rows: int  # sampled ones
    events: int
    held: int  # with their history
    repeated_events: bool


@dataclass(frozen=True)
class Group:
    """Consecutive parts that one task takes together."""

    parts: tuple[Part, ...]
    columns: tuple[str, ...]

    def index(self) -> pl.DataFrame:
        return exchange.receive((f"{part.location}-index.arrow" for part in self.parts), 0)

    def load(self) -> Block:
        raw = exchange.receive((f"{part.location}-raw.arrow" for part in self.parts), 0)
        return Block(self.index(), dict(zip(self.columns, raw, strict=True)))


@dataclass(frozen=True)
class Sample:
    parts: tuple[Part, ...]
    columns: tuple[str, ...]
    rate: float
    most_held: int

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def events(self) -> int:
        return sum(part.events for part in self.parts)

    def groups(self, most_rows: int) -> list[Group]:
        """Join parts into groups of even size, each with about `most_rows` sampled rows or less."""
        count = max(
            -(-self.rows // most_rows), min(_FEWEST_GROUPS, self.rows // _SMALLEST_GROUP), 1
        )
        runs: list[list[Part]] = []
        rows = held = 0
        current = -1
        for part in self.parts:
            place = (2 * rows + part.rows) * count // (2 * self.rows)
            if place != current or held + part.held > self.most_held:
                runs.append([])
                current, held = place, 0
            runs[-1].append(part)
            rows, held = rows + part.rows, held + part.held
        return [Group(tuple(run), self.columns) for run in runs]


def sampled(index: pl.DataFrame) -> Flags:
    return index["weight"].to_numpy() > 0
