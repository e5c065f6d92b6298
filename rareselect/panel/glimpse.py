"""A bounded look at a table of any size: some of its rows, or some of its entities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.keys import entity_keys
from rareselect.panel.reader import read_piece
from rareselect.panel.source import Piece, Source, plan_pieces
from rareselect.panel.values import as_entity, unnamed

Rows = dict[str, pl.Series]

_DECODED_ROWS = 2**22
_SHORTEST_PIECE, _LONGEST_PIECE = 2**17, 2**19
_LEADING_PIECES = 3
_FEWEST_ENTITIES = 20


@dataclass(frozen=True)
class Glimpse:
    """Pieces from all over the files. A table of a few million rows is covered whole."""

    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, source: Source) -> Self:
        if not source.rows:
            raise DataError("The data has no rows. Check data.path.")
        size = min(max(source.largest_group, _SHORTEST_PIECE), _LONGEST_PIECE)
        pieces = plan_pieces(source, size)
        # Neighbours show consecutive periods. An even stride could miss an entity's other files.
        rest = np.random.default_rng(0).permutation(np.arange(_LEADING_PIECES, len(pieces)))
        order = np.concatenate([np.arange(min(_LEADING_PIECES, len(pieces))), rest])
        within = np.cumsum([pieces[number].rows for number in order]) <= _DECODED_ROWS
        return cls(tuple(pieces[number] for number in np.sort(order[within])))

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def scattered(self, columns: Sequence[str], most_rows: int) -> Rows:
        """About `most_rows` rows, drawn at random."""
        rng, share = np.random.default_rng(0), most_rows / self.rows
        chosen = [np.flatnonzero(rng.random(piece.rows) < share) for piece in self.pieces]
        return self._read(columns, chosen)

    def entities(self, entity: str, columns: Sequence[str], most_rows: int) -> Rows:
        """About `most_rows` rows: all that the pieces hold of some entities."""
        keys = []
        for piece in self.pieces:
            values = as_entity(unnamed(read_piece(piece, [entity]).get_column(entity)), entity)
            present = values.is_not_null().to_numpy()
            keys.append((np.flatnonzero(present), entity_keys(values.drop_nulls())))
        distinct, counts = np.unique(np.concatenate([key for _, key in keys]), return_counts=True)
        count = max(_FEWEST_ENTITIES, int(np.searchsorted(np.cumsum(counts), most_rows)) + 1)
        largest = distinct[:count].max(initial=0)
        chosen = [rows[key <= largest][:most_rows] for rows, key in keys]
        return self._read(columns, chosen)

    def _read(self, columns: Sequence[str], chosen: Sequence[np.ndarray]) -> Rows:
        names = list(dict.fromkeys(columns))
        parts = [read_piece(p, names, rows) for p, rows in zip(self.pieces, chosen, strict=True)]
        return {
            name: pl.concat([unnamed(part.get_column(name)) for part in parts], rechunk=True)
            for name in names
        }
