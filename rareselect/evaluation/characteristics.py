"""Count the rows and events in each band of each characteristic, for characteristics.parquet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from rareselect.errors import DataError, Finding
from rareselect.features.catalog import Catalog, merged
from rareselect.features.compute import Calculator
from rareselect.model.bands import Characteristic
from rareselect.model.model import Model
from rareselect.model.profiles import card_subjects, described
from rareselect.model.schema import narrowed
from rareselect.model.values import FeatureValues
from rareselect.panel.joins.tables import open_table
from rareselect.source.dataset import Source
from rareselect.source.schema import ColumnType
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.ranking import share
from rareselect.stats.weights import TypicalWeights, weighted_counts

_SCHEMA = {
    "characteristic": pl.String,
    "band": pl.String,
    "split": pl.String,
    "in_card": pl.Boolean,
    "lower": pl.Float64,
    "upper": pl.Float64,
    "rows": pl.Int64,
    "share": pl.Float64,
    "events": pl.Int64,
    "event_entities": pl.Int64,
    "rate": pl.Float64,
    "woe": pl.Float64,
    "iv": pl.Float64,
    "points": pl.Int64,
}


@dataclass(frozen=True)
class Described:
    """The characteristics that some data allows to be measured, and the features behind them."""

    characteristics: tuple[Characteristic, ...] = ()
    catalog: Catalog = field(default_factory=Catalog)
    in_card: frozenset[str] = frozenset()

    @classmethod
    def of(cls, model: Model, columns: Mapping[str, ColumnType]) -> Self:
        """Leave out each feature off the card that needs a column which the data lacks."""
        if not (scorecard := model.scorecard):
            return cls()
        usable = {name for name, column in columns.items() if column.dtype is not None}
        float32 = {name for name, column in columns.items() if column.float32}
        others = scorecard.profile_catalog
        others = replace(
            others, columns={n: narrowed(c, float32) for n, c in others.columns.items()}
        )
        catalog = merged([others, model.catalog])

        def can_be_read(name: str) -> bool:
            own = catalog.only([name])
            return usable.issuperset([*own.columns, *(model.data.keys.names * bool(own.history))])

        kept = tuple(c for c in described(scorecard, model.catalog) if can_be_read(c.feature))
        in_card = frozenset(card_subjects(scorecard.card, model.catalog))
        return cls(kept, catalog.only(each.feature for each in kept), in_card)


def offered_columns(model: Model, source: Source, joins: Mapping[str, Any]) -> list[str]:
    """Return the columns of the features off the card that the data, or a given table, has."""
    wanted = model.scorecard.profile_catalog.columns if model.scorecard else {}
    given = [j.name for j in model.data.joins if j.name in joins and wanted.keys() & j.columns]
    tables = [source, *(open_table(name, joins[name], ()) for name in given)]
    joined = {name for join in model.data.joins if join.name in given for name in join.columns}
    has = [{name for name, c in each.columns.items() if c.dtype is not None} for each in tables]
    offered = (has[0] - joined) | (joined & set().union(*has[1:]))
    return [name for name in wanted if name in offered]


class BandCounts:
    """Adds up each band's non-events, events and event entities, in each of the two splits."""

    def __init__(self, subjects: Described) -> None:
        by_name = {each.feature: each for each in subjects.characteristics}
        self._ordered = {name: by_name[name] for name in subjects.catalog.by_column(by_name)}
        # By band, split, and then non-events, events and event entities.
        self.sums = {each.feature: np.zeros((each.size, 2, 3)) for each in subjects.characteristics}
        self.unreadable: dict[str, str] = {}  # why a feature off the card could not be computed

    def add(self, calculator: Calculator, values: FeatureValues) -> None:
        """Count the calculator's rows, which must be whole entities."""
        block = calculator.block
        cell, weight = 2 * block.chosen("split") + block.chosen("label"), block.data_weights
        events, cell = np.flatnonzero(cell & 1), cell.astype(np.uint8)
        entity = np.cumsum(block.index["first"].to_numpy())[calculator.positions[events]]
        lines = 2 * max((each.size for each in self._ordered.values()), default=0)
        event_lines = np.zeros((len(self._ordered), len(events)), np.int64)  # 2 * band + split
        for position, (name, each) in enumerate(self._ordered.items()):
            if (band := self._band_of(each, calculator, values)) is not None:
                counts = weighted_counts(place := 4 * band + cell, weight, 4 * each.size)
                self.sums[name][..., :2] += counts.reshape(-1, 2, 2)
                event_lines[position] = place[events] >> 1
        pairs = np.sort(entity * lines + event_lines)
        is_new = np.diff(pairs, prepend=-1) > 0
        for name, own, new in zip(self._ordered, pairs % max(lines, 1), is_new, strict=True):
            sums = self.sums[name]
            sums[..., 2] += np.bincount(own[new], minlength=2 * len(sums)).reshape(-1, 2)

    def _band_of(
        self, each: Characteristic, calculator: Calculator, values: FeatureValues
    ) -> Ints | None:
        """Return each row's band, in the narrowest type that holds four times their number."""
        dtype = np.min_scalar_type(4 * each.size)
        if each.points:
            return values.band_of(each).astype(dtype)
        try:
            return each.band_of(calculator, values.get(each.feature), dtype)
        except DataError as error:  # the model's own columns have been read by now
            self.unreadable[each.feature] = str(error)
            return None


def characteristics_table(
    subjects: Described,
    blocks: Sequence[BandCounts],
    splits: Mapping[str, TypicalWeights],
    is_weighted: bool,
) -> tuple[pl.DataFrame, list[Finding]]:
    """Return characteristics.parquet, with a line for every band in each split that has rows."""
    unreadable = {name: why for block in blocks for name, why in block.unreadable.items()}
    kept = [each for each in subjects.characteristics if each.feature not in unreadable]
    totals = [np.sum([block.sums[each.feature] for block in blocks], axis=0) for each in kept]
    lines = []
    for position, (split, typical) in enumerate(splits.items()):
        for each, sums in zip(kept, totals, strict=True):
            others, events, entities = sums[:, position].T
            rows, in_card = others + events, each.feature in subjects.in_card
            counts = rows, share(rows, rows.sum()), events, entities, share(events, rows)
            figures = np.column_stack([*counts, *weight_of_evidence(others, events, typical)])
            for band, own in zip(each.bands, figures.tolist(), strict=True) if rows.any() else ():
                place = each.feature, band.label, split, in_card, band.lower, band.upper
                lines.append((*place, *own, band.points if each.points else None))
    counted = dict.fromkeys(("rows", "events", "event_entities"), pl.Float64)
    table = pl.DataFrame(lines, _SCHEMA | counted, orient="row").fill_nan(None)
    whole = ["event_entities"] if is_weighted else counted
    findings = [
        Finding(
            "unread_characteristic",
            f"characteristics.parquet leaves out some features that are not on the card. {why}",
        )
        for why in dict.fromkeys(unreadable.values())
    ]
    return table.cast(dict.fromkeys(whole, pl.Int64)), findings


def weight_of_evidence(
    others: Floats, events: Floats, typical: TypicalWeights
) -> tuple[Floats, Floats]:
    """Return each band's weight of evidence, and its part of the information value.

    With p a band's share of the non-events and q its share of the events, they are ln(p / q), which
    is positive for a safe band, and (p - q) ln(p / q). A band that lacks one of the two labels gets
    half a typical row more of each inside the logarithm, which would otherwise be infinite. An
    empty band has no weight of evidence, and adds nothing to the information value.
    """
    counts = np.array([others, events])
    wholes = counts.sum(axis=1, keepdims=True)
    halves = np.outer(typical, (counts == 0).any(axis=0)) / 2
    (p, q), (padded_p, padded_q) = share(counts, wholes), share(counts + halves, wholes)
    is_empty = ~counts.any(axis=0)
    woe = np.log(padded_p / padded_q)
    # The halves must not make a few rows with no event look riskier than the rest, or the reverse.
    woe = np.where(woe * (p - q) < 0, 0, woe)
    return np.where(is_empty, np.nan, woe), (p - q) * woe + 0.0
