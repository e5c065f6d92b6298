"""Pool neighbouring periods that are too thin to be read on their own."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from rareselect.report.view import Row, View, support
from rareselect.stats.intervals import clopper_pearson, share_interval
from rareselect.stats.weights import population_rate

_LIMITS = ("observed_lower", "observed_upper", "auc_lower", "auc_upper")
_Z = 1.96
_FEWEST_EVENTS = 20
_MOST_PERIODS, _MOST_POOLS = 48, 20  # a longer calendar than the first is cut down to the second


def pools(
    sizes: Sequence[float], least: float, most: int, sides: Sequence[object] = ()
) -> list[int]:
    """Number the pools of neighbours that each reach the size `least`, and never cross `sides`.

    A short remainder joins the pool before it. `least` grows until there are at `most` so many.
    """
    while True:
        numbers: list[int] = []
        first = current = start = 0  # the side's first pool; the open pool, and where it starts
        held = 0.0
        for place, size in enumerate(sizes):
            numbers.append(current)
            held += size
            is_last = place + 1 == len(sizes) or (bool(sides) and sides[place + 1] != sides[place])
            if is_last and held < least and current > first:
                current -= 1
                numbers[start:] = [current] * (place + 1 - start)
            if is_last or held >= least:
                current, start, held = current + 1, place + 1, 0
                first = current if is_last else first
        if current <= most:
            return numbers
        least *= 1.25


def pooled_results(view: View, model: str) -> pl.DataFrame:
    """Return a model's results by period, with every row and event in exactly one line.

    A period is thin if it has few events and few were predicted, so a period whose events went
    missing stays in sight. Within a pool, rows are still ranked only against their own period.
    """
    if model not in view.pooled:
        view.pooled[model] = _pooled(view, model)
    return view.pooled[model]


def _pooled(view: View, model: str) -> pl.DataFrame:
    lead, rows, events = view.periods(view.models[0]), pl.col("rows"), pl.col("events")
    typical = pl.Series(
        [view.typical_weights(split).event for split in lead["split"]], dtype=pl.Float64
    )
    sizes = lead.select(pl.max_horizontal(events, rows * pl.col("predicted"))).to_series() / typical
    most = lead.height if lead.height <= _MOST_PERIODS else _MOST_POOLS
    pool = pools(sizes.to_list(), _FEWEST_EVENTS, most, lead["split"].to_list())

    def mean(name: str, weight: pl.Expr) -> pl.Expr:
        known = weight.cast(pl.Float64) * pl.col(name).is_not_null()
        return ((pl.col(name) * known).sum() / known.sum()).fill_nan(None).alias(name)

    table = view.periods(model).with_columns(pool=pl.Series(pool, dtype=pl.Int64))
    pooled = table.group_by("pool", maintain_order=True).agg(
        pl.col("period", "split").first(),
        rows.sum(),
        events.sum(),
        pl.col("effective_events").sum(),
        mean("predicted", rows),
        mean("observed", rows),
        mean("auc", events),
        *(mean(f"lift_top_{top}", events) for top in (1, 5, 10)),
        pl.col(_LIMITS).first().cast(pl.Float64),
        last=pl.col("period").last(),
        periods=pl.len(),
    )
    if table["observed_upper"].is_null().all():  # older folders have no intervals
        return pooled
    limits = [
        _pool_limits(view, model, line) if line["periods"] > 1 else [line[n] for n in _LIMITS]
        for line in pooled.iter_rows(named=True)
    ]
    schema = dict.fromkeys(_LIMITS, pl.Float64)
    return pooled.with_columns(pl.DataFrame(limits, schema, orient="row").fill_nan(None))


def _pool_limits(view: View, model: str, line: Row) -> list[float]:
    """Return approximate limits for several periods, which the periods' own limits cannot give.

    An entity's events in neighbouring periods count as one. The variance of the AUC is that of the
    whole split, times the ratio of the split's independent events to the pool's.
    """
    whole, typical = view.metrics(model, line["split"]), view.typical_weights(line["split"])
    in_split = max(support(whole), 1)
    run = np.clip(whole["events"] / typical.event / in_split, 1, line["periods"])
    hits = line["events"] / typical.event / run
    misses = max(line["rows"] - line["events"], 0) / typical.non_event / run
    rates = population_rate(np.array(clopper_pearson(hits, misses)), typical.ratio).tolist()
    if hits < 2 or line["auc"] is None or whole["auc_lower"] is None:
        return [*rates, math.nan, math.nan]
    variance = ((whole["auc_upper"] - whole["auc_lower"]) / (2 * _Z)) ** 2 * in_split / hits
    aucs = share_interval(np.array(line["auc"]), np.array(variance), round(hits) - 1, hits)
    return [*rates, *map(float, aucs)]
