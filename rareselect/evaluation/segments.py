"""Decide how each column of `evaluation.segments` divides the labelled rows.

Every choice rests on exact counts over all splits, so it does not depend on the files' layout.
The counts ignore sampling weights, so that the bands rest on about equally many rows.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from rareselect.evaluation.order import RankSearch, Values, order_statistics
from rareselect.model.other_columns import (
    MISSING,
    OTHER,
    Segmentation,
    ordered_values,
    text_values,
)
from rareselect.model.records import number_text
from rareselect.panel.keys import block_of, hash_entities
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.runtime.exchange import Exchange
from rareselect.source.values import Column

_BANDS = 5
_MOST_NUMBERS = 12
_MOST_TEXTS, _COMMONEST = 60, 20
_LEEWAY = 0.01  # the share of the rows that a cut may pass, on its way to a round number


def save_values(way: Exchange, block: int, column: Column, raw: pl.Series, as_text: bool) -> None:
    """Save one block's numbers, or send the counts of its texts, each to the block of its hash."""
    if as_text:
        texts = text_values(column, raw).drop_nulls().alias("value")
        counts = texts.filter(~texts.is_in([OTHER, MISSING])).value_counts(name="rows")
        way.send(block, counts, block_of(hash_entities(counts["value"]), way.receivers))
    else:
        numbers = ordered_values(column, raw)
        exchange.save(
            _numbers_file(way, block), pl.DataFrame({"value": numbers[~np.isnan(numbers)]})
        )


def text_segments(engine: Engine, column: Column, way: Exchange) -> Segmentation:
    """Give each value a segment, or only the commonest if there are very many."""
    exchange.deliver(engine, way)
    leaders = _leading(pl.concat(engine.map(partial(_commonest, way), range(way.receivers))))
    is_pooled = leaders.height > _MOST_TEXTS
    values = leaders["value"].head(_COMMONEST if is_pooled else _MOST_TEXTS).sort()
    if not (numbers := values.cast(pl.Float64, strict=False)).has_nulls():
        values = values.gather(np.argsort(numbers.to_numpy(), kind="stable"))
    return Segmentation(column=column.name, values=tuple(values), is_pooled=is_pooled)


def ordered_segments(engine: Engine, column: Column, way: Exchange) -> Segmentation:
    """Give each number or day a segment, or cut many into bands of about equal rows."""
    is_date = column.kind in ("date", "timestamp")
    text = _day_text if is_date else number_text
    files = [_numbers_file(way, block) for block in range(way.senders)]
    rows, lowest = engine.sum(_lowest, files)
    distinct = sorted(set(lowest))
    if len(distinct) <= _MOST_NUMBERS:
        values = tuple(map(text, distinct))
        return Segmentation(column=column.name, values=values, cuts=tuple(distinct[1:]))
    shares = [k / _BANDS + side for k in range(1, _BANDS) for side in (-_LEEWAY, _LEEWAY)]
    searches = [RankSearch("value", int(share * rows), rows) for share in shares]
    ends = [each.value for each in order_statistics(engine, _numbers, files, searches)]
    cuts = Counter(map(_first_day if is_date else _roundest, ends[::2], ends[1::2]))
    # A value that fills a band by itself, as zero often does, is cut off on both sides.
    marks = [(cut, False) for cut in cuts]
    marks += [(cut, True) for cut, times in cuts.items() if times > 1 or cut == distinct[0]]
    marks.sort()
    return Segmentation(
        column=column.name,
        values=tuple(_band_text(text, *band) for band in pairwise([None, *marks, None])),
        cuts=tuple(math.nextafter(cut, math.inf) if above else cut for cut, above in marks),
        is_pooled=True,
    )


def _numbers_file(way: Exchange, block: int) -> str:
    return f"{way.folder}/numbers-{block}.arrow"


def _commonest(way: Exchange, receiver: int) -> pl.DataFrame:
    counts = way.receive(receiver).cast({"rows": pl.Int64})
    leaders = _leading(counts.group_by("value").sum())
    # A copy, since a slice would keep all the texts in memory.
    return pl.DataFrame(leaders.rows(), leaders.schema, orient="row")


def _leading(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.sort("rows", "value", descending=[True, False]).head(_MOST_TEXTS + 1)


def _numbers(location: str) -> dict[str, Values]:
    return {"value": Values(exchange.load(location)["value"].to_numpy())}


def _lowest(location: str) -> tuple[int, list[float]]:
    values = _numbers(location)["value"].values
    return len(values), np.unique(values)[: _MOST_NUMBERS + 1].tolist()


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits that is above `low` and at most `high`."""
    middle = low / 2 + high / 2
    rounded = (float(f"{each:.{digits}g}") for digits in range(1, 16) for each in (middle, high))
    return next((number for number in (0.0, *rounded) if low < number <= high), high)


def _first_day(low: float, high: float) -> float:
    """Return a day above `low` and at most `high`, which starts a month if one does."""
    first = float(np.datetime64(int(high), "D").astype("M8[M]").astype("M8[D]").astype(int))
    return first if first > low else high


def _day_text(days: float) -> str:
    return str(np.datetime64(int(days), "D"))


def _band_text(
    text: Callable[[float], str], start: tuple[float, bool] | None, end: tuple[float, bool] | None
) -> str:
    """Name a band. Each end is a value, and whether the cut is just above it."""
    if start and end and start[0] == end[0]:
        return text(start[0])
    lower = [f"{'>' if start[1] else '>='} {text(start[0])}"] if start else []
    upper = [f"{'<=' if end[1] else '<'} {text(end[0])}"] if end else []
    return " and ".join(lower + upper)
