"""The rows that a model was made for. A row outside this domain says so in its `status`."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from rareselect.features.compute import Calculator
from rareselect.model.gaps import Lookback
from rareselect.model.records import Frozen
from rareselect.model.references import digests
from rareselect.stats.arrays import Flags

DIGEST_DIGITS = 5

Surprise = Literal["null", "level", "number"]


def level_digest(level: str) -> int:
    """Return the first 20 bits of a level's MD5, which every database can compute too."""
    digits = hashlib.md5(level.encode(), usedforsecurity=False).hexdigest()
    return int(digits[:DIGEST_DIGITS], 16)


class KnownValues(Frozen):
    """The values of a column, or of a feature of one row, that training makes ordinary.

    A number is ordinary if it is within `bounds` and is none of the `codes`. Those are customary
    ways to write "missing", such as -999, that training never held.
    """

    has_nulls: bool = True
    levels: tuple[int, ...] | None = None  # their digests; None if any level is ordinary
    bounds: tuple[float, float] | None = None
    codes: tuple[int, ...] = ()


class Domain(Frozen):
    """What the training rows had: their values, the ages of those, and the periods before them."""

    values: dict[str, KnownValues] = Field(default_factory=dict)
    lookbacks: tuple[Lookback, ...] = ()
    # The greatest ordinary age, in periods, of a joined table's row and of a carried-forward value.
    oldest_rows: dict[str, int] = Field(default_factory=dict)  # by the column that gives the age
    oldest_values: dict[str, int] = Field(default_factory=dict)  # by the feature that is carried
    # An advisory domain gives warnings but sets no status. Its levels are `references.digests`.
    is_advisory: bool = False

    def unseen(
        self, calculator: Calculator, features: Sequence[str]
    ) -> Iterator[tuple[Surprise, str, Flags]]:
        """Mark the rows whose `features` read a value that is not ordinary, in any period."""
        rows, timeline = calculator.positions, calculator.timeline
        spans, everywhere = calculator.catalog.spans(features), calculator.on_every_row()
        for name, known in self.values.items():
            if spans.get(name) == [(0, 0)] or self.is_advisory:
                for surprise, marked in self._surprises(name, known, calculator):
                    yield surprise, name, marked
                continue
            for surprise, marked in self._surprises(name, known, everywhere):
                if marked.any():
                    before = np.append(0, np.cumsum(marked))
                    windows = (timeline.between(rows, *span) for span in spans.get(name, ()))
                    reads = np.zeros(len(rows), bool)
                    for start, stop in windows:
                        reads |= before[stop] > before[start]
                    yield surprise, name, reads

    def stale(self, calculator: Calculator) -> Iterator[tuple[str, int, Flags]]:
        """Mark the rows that use too old a value. Also yield what is old, and the age allowed."""
        raw, rows = calculator.block.raw, calculator.positions
        for name, oldest in self.oldest_rows.items():
            if name in raw:  # Data that is already joined does not say how old its values are.
                yield name, oldest, raw[name].gather(rows).fill_null(0).to_numpy() > oldest
        for name, oldest in self.oldest_values.items():
            yield f'age of the latest "{name}"', oldest, calculator.value_age(name) > oldest

    def _surprises(
        self, name: str, known: KnownValues, calculator: Calculator
    ) -> Iterator[tuple[Surprise, Flags]]:
        if not known.has_nulls:
            yield "null", calculator.is_null(name)
        if known.levels is not None:
            texts = calculator.category(name)
            distinct = texts.drop_nulls().unique()
            found = digests(distinct) if self.is_advisory else list(map(level_digest, distinct))
            new = distinct.filter(pl.Series(~np.isin(found, known.levels)))
            if len(new):
                yield "level", texts.is_in(new.implode()).fill_null(False).to_numpy()
        if known.bounds:
            numbers, (low, high) = calculator.values(name), known.bounds
            marked = (numbers < low) | (numbers > high)
            present = np.fmin.reduce(numbers, initial=high), np.fmax.reduce(numbers, initial=low)
            for code in known.codes:
                if max(low, present[0]) <= code <= min(high, present[1]):
                    marked |= numbers == code
            yield "number", marked
