"""Compute a log's features as a run does, and row by row for comparison."""

import datetime as dt
import math
import tempfile
from fractions import Fraction

import numpy as np
import polars as pl

from rareselect.config.compute import ComputeConfig
from rareselect.errors import accepted
from rareselect.panel.joins.files import join_files
from rareselect.runs.job import prepare
from rareselect.runtime.engine import local_engine
from rareselect.source.reader import read_partition

START = dt.datetime(2023, 1, 1)


def pipeline(data=None, **join):
    keys = {"entity": "id", "time": "t", "period": "month", "event": "event"} | (data or {})
    keys = {key: value for key, value in keys.items() if value is not None}
    return {"data": keys | {"joins": {"pay": {"on": "id", "time": "at", "log": True} | join}}}


def summarised(panel, log, data=None, /, *, limit="2GB", **join):
    """Return the features of each row, the join as a model keeps it, and the findings."""
    job = prepare(pipeline(data, **join), data=panel, joins={"pay": log})
    config = ComputeConfig(memory_limit=limit)
    with tempfile.TemporaryDirectory() as folder, local_engine(config) as engine:
        job = job.with_joined(join_files(engine, job.source, job.tables, job.spec, folder))
        (kept,) = job.joined.joins(job.wanted)
        features = pl.concat(read_partition(each, kept.columns) for each in job.partitions)
    found = [*job.roles.findings, *job.joined.findings(job.spec, job.wanted, is_cut=True)]
    return features, kept, accepted(found)


def book(seed=0, accounts=60, months=12, rate=4.0):
    """Return a panel of month ends, and a steady log with `rate` rows an account and month."""
    rng = np.random.default_rng(seed)
    starts = pl.datetime_range(START, dt.datetime(2030, 1, 1), "1mo", eager=True)[: months + 1]
    ends = starts[1:].dt.offset_by("-1d").dt.date().alias("t")
    panel = pl.DataFrame({"id": range(accounts)}).join(ends.to_frame(), how="cross")
    panel = panel.with_columns(event=rng.random(panel.height) < 0.05, x=rng.random(panel.height))
    rows = int(accounts * months * rate)
    log = pl.DataFrame(
        {
            "id": rng.integers(0, accounts, rows),
            "at": np.datetime64(START, "D") + rng.integers(0, (starts[-1] - START).days, rows),
            "channel": rng.choice(["cash", "card"], rows),
            "amount": rng.lognormal(3, 1, rows).round(2),
        }
    )
    return panel, log.sort("at", maintain_order=True)


def reference(aggregate, rows, period, first, decimals=6, reach=math.inf):
    """Return one feature from the (period, instant, level, values) of the rows that are visible.

    `first` is the first period for which the log is whole.
    """
    statistic, window = aggregate.statistic, aggregate.window
    if period - max(window, 1) + 1 < first:
        return None
    rows = [row for row in rows if period - row[0] < (window or reach)]
    rows = [row for row in rows if aggregate.level in (None, row[2])]
    if statistic == "count":
        return len(rows)
    if statistic == "periods_since":
        return min((period - row[0] for row in rows), default=None)
    timed = [(row[1], row[3][aggregate.value]) for row in rows]
    timed = [(when, x) for when, x in timed if x is not None and math.isfinite(x)]
    values = [x for _, x in timed]
    total = Fraction(sum(math.floor(x * 10.0**decimals + 0.5) for x in values), 10**decimals)
    if statistic == "sum":
        return float(total)
    if not values:
        return None
    means = {"mean": total / len(values), "min": min(values), "max": max(values)}
    return float(means.get(statistic, max(timed)[1]))
