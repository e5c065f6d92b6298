"""A bounded look at a table of any size: some of its rows, or some of its entities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.keys import Keys, hash_entities
from rareselect.panel.rows import PanelSpec, arrange, read_keys
from rareselect.panel.timeline import Block
from rareselect.source.dataset import Partition, Source, plan_partitions
from rareselect.source.reader import read_partition
from rareselect.source.values import as_entity, trimmed, unnamed

Rows = dict[str, pl.Series]

_DECODED_ROWS = 2**22
_SHORTEST_PARTITION, _LONGEST_PARTITION = 2**17, 2**19
_LEADING_PARTITIONS = 3
_FEWEST_ENTITIES = 20


@dataclass(frozen=True)
class Preview:
    """Partitions from all over the files. A table of a few million rows is covered whole."""

    partitions: tuple[Partition, ...]

    @classmethod
    def of(cls, source: Source) -> Self:
        if not source.rows:
            raise DataError("The data has no rows. Check data.path.")
        size = min(max(source.largest_group, _SHORTEST_PARTITION), _LONGEST_PARTITION)
        partitions = plan_partitions(source, size)
        # Neighbours show consecutive periods. An even stride could miss an entity's other files.
        rest = np.random.default_rng(0).permutation(np.arange(_LEADING_PARTITIONS, len(partitions)))
        order = np.concatenate([np.arange(min(_LEADING_PARTITIONS, len(partitions))), rest])
        within = np.cumsum([partitions[number].rows for number in order]) <= _DECODED_ROWS
        return cls(tuple(partitions[number] for number in np.sort(order[within])))

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)

    def scattered(self, columns: Sequence[str], most_rows: int) -> Rows:
        """Return about `most_rows` rows, drawn at random."""
        rng, share = np.random.default_rng(0), most_rows / self.rows
        chosen = [
            np.flatnonzero(rng.random(partition.rows) < share) for partition in self.partitions
        ]
        return self._read(columns, chosen)

    def entities(self, entity: str, columns: Sequence[str], most_rows: int) -> Rows:
        """Return about `most_rows` rows: all that the partitions hold of some entities."""
        keys = []
        for partition in self.partitions:
            values = as_entity(
                unnamed(read_partition(partition, [entity]).get_column(entity)), entity
            )
            present = values.is_not_null().to_numpy()
            keys.append((np.flatnonzero(present), hash_entities(values.drop_nulls())))
        distinct, counts = np.unique(np.concatenate([key for _, key in keys]), return_counts=True)
        count = max(_FEWEST_ENTITIES, int(np.searchsorted(np.cumsum(counts), most_rows)) + 1)
        largest = distinct[:count].max(initial=0)
        chosen = [rows[key <= largest][:most_rows] for rows, key in keys]
        return self._read(columns, chosen)

    def block(self, keys: Keys, columns: Sequence[str], most_rows: int) -> Block:
        """Return about `most_rows` rows as a block: of some entities, or else each on its own."""
        if keys.entity is None:
            raw = self.scattered(columns, most_rows)
        else:
            raw = self.entities(keys.entity, [*keys.names, *columns], most_rows)
        spec, height = PanelSpec(keys, tuple(columns)), max(map(len, raw.values()), default=0)
        rows, _ = read_keys(spec, lambda names: pl.DataFrame({n: raw[n] for n in names}), height)
        index, _ = arrange(rows.filter("placed"), spec)
        ordered = {name: raw[name].gather(index["row"]) for name in columns}
        return Block(index.with_columns(chosen=True), ordered)

    def _read(self, columns: Sequence[str], chosen: Sequence[np.ndarray]) -> Rows:
        names = list(dict.fromkeys(columns))
        parts = [
            read_partition(p, names, rows) for p, rows in zip(self.partitions, chosen, strict=True)
        ]
        return {
            name: trimmed(
                pl.concat([unnamed(part.get_column(name)) for part in parts], rechunk=True)
            )
            for name in names
        }
