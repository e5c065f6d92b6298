"""What a run knew of the columns that its model need not read, so that `evaluate` can use them."""

import numpy as np
import polars as pl

from rareselect.model.records import Frozen
from rareselect.source.values import Column, unnamed
from rareselect.stats.arrays import Floats, Ints

OTHER, MISSING = "(other)", "(missing)"


class Segmentation(Frozen):
    """A division of the rows by one column. `values` names the segments, but for the last two.

    With `cuts`, segment k holds the numbers or dates from `cuts[k - 1]` up to, but not at,
    `cuts[k]`. Without, it holds the text `values[k]`.
    """

    column: str
    values: tuple[str, ...]
    cuts: tuple[float, ...] | None = None
    is_pooled: bool = False  # whether the column had too many values for each to be a segment

    @property
    def names(self) -> list[str]:
        return [*self.values, OTHER, MISSING]

    def segment_of(self, column: Column, raw: pl.Series) -> Ints:
        """Return each row's position in `names`."""
        other = len(self.values)
        if self.cuts is not None:
            numbers = ordered_values(column, raw)
            return np.where(
                np.isnan(numbers), other + 1, np.searchsorted(self.cuts, numbers, "right")
            )
        texts = text_values(column, raw).fill_null(MISSING)
        places = texts.replace_strict(
            self.names, range(other + 2), default=other, return_dtype=pl.Int64
        )
        return places.to_numpy()


class OtherColumns(Frozen):
    """The pipeline's missing codes, types and protected columns, and its run's segments.

    None of it changes a score.
    """

    columns: tuple[Column, ...] = ()
    categorical: tuple[str, ...] = ()
    segments: tuple[Segmentation, ...] = ()
    protected: tuple[str, ...] = ()


def ordered_values(column: Column, raw: pl.Series) -> Floats:
    """Return numbers, or the days since 1970 of dates and timestamps, with NaN for a null."""
    values = unnamed(column.clean(raw.alias(column.name)))
    if values.dtype.is_temporal():
        values = values.dt.date().to_physical()
    return values.cast(pl.Float64).to_numpy() + 0.0


def text_values(column: Column, raw: pl.Series) -> pl.Series:
    return unnamed(column.category(raw.alias(column.name)))
