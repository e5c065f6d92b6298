"""Seeded tables with a known risk, and the one place that sets up a run on them."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import rareselect
from tests.selection.reference import Sampled

LINEAR = {
    "features": {"scale": "raw", "tails": False, "interactions": 2},
    "split": {"by": "none"},
    "sample": {"non_event_rate": 0.1},
    "selection": {"model": "linear", "backward": False},
    "scorecard": {"enabled": False},
    "compute": {"workers": 1},
}
_NOT_FEATURES = ("id", "month", "y", "part")


def run_linear(folder, frame, *, saved=False, **sections):
    """Run the paper's method on a frame with `id` and `y`; `sections` add or replace keys.

    A run that is `saved`, or that has `compute` keys, reads a file and writes under `folder`. The
    others stay in memory, which is quicker.
    """
    data = {"entity": "id", "event": "y"}
    base = LINEAR | {"data": data | ({"time": "month"} if "month" in frame.columns else {})}
    pipeline = {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
    if not saved and "compute" not in sections:
        return rareselect.run(pipeline, data=frame)
    home = Path(tempfile.mkdtemp(dir=folder))
    frame.write_parquet(home / "data.parquet")
    pipeline["data"]["path"] = str(home / "data.parquet")
    return rareselect.run(pipeline, output=home / "run")


def run_logistic(folder, frame, **sections):
    """Like `run_linear`: forward steps on raw values, unless `sections` say otherwise."""
    selection = {"model": "logistic"} | sections.pop("selection", {})
    return run_linear(folder, frame, selection=selection, **sections)


def run_pinned(folder, frame, **sections):
    """Like `run_linear`, with a sample that stays the same when the features change.

    A panel's rows are drawn by entity and time alone.
    """
    return run_linear(folder, frame.with_columns(month=1), data={"horizon": 0}, **sections)


def sampled(run, frame):
    keys = [name for name in ("id", "month") if name in frame.columns]
    return Sampled(run.sample.join(frame, on=keys, validate="1:1").sort(keys))


def feature_names(frame):
    return [name for name in frame.columns if name not in _NOT_FEATURES]


def factors(table):
    return [tuple(sorted(names)) for names in table["factors"].to_list()]


def table(rng, columns, log_odds):
    y = rng.random(len(log_odds)) < expit(log_odds)
    return pl.DataFrame({"id": np.arange(len(y)), "y": y.astype(np.int8)} | columns)


def normals(rng, names, rows):
    return {name: rng.normal(size=rows) for name in names}


def gaussian(seed, rows=12_000):
    rng = np.random.default_rng(seed)
    x = normals(rng, "abcdefg", rows)
    return table(rng, x, -4.5 + x["a"] - 0.8 * x["b"] + 0.7 * x["c"] * x["d"])


def heavy_tails(seed, rows=12_000):
    rng = np.random.default_rng(seed)
    x = {name: rng.standard_t(1.5, rows) for name in "abc"}
    x |= {name: 1e3 * rng.lognormal(0, 2, rows) for name in "de"} | normals(rng, "fg", rows)
    return table(rng, x, -4.5 + np.arcsinh(x["a"]) + 0.5 * np.log(x["d"] / 1e3) + x["f"])


def sparse_flags(seed, rows=12_000):
    rng = np.random.default_rng(seed)
    shares = (0.3, 0.1, 0.05, 0.02, 0.01, 0.01, 0.005, 0.005, 0.005)
    x = {name: (rng.random(rows) < s) * 1.0 for name, s in zip("abcdefghi", shares, strict=True)}
    return table(rng, x, -4.5 + x["a"] + 2.5 * x["a"] * x["b"] + 2 * x["c"] + 2 * x["d"])


def large_offset(seed, rows=12_000):
    """Float32 keeps almost nothing of `a`. `b` has a milder offset."""
    frame = gaussian(seed, rows)
    return frame.with_columns(a=pl.col("a") + 1e6, b=700 + 50 * pl.col("b"))


def proxy(seed, rows=12_000):
    """`p` is the best single guide to the risk, and says nothing once `a` and `b` are known."""
    rng = np.random.default_rng(seed)
    x = normals(rng, "abcde", rows)
    x["p"] = x["a"] + x["b"] + 0.7 * rng.normal(size=rows)
    return table(rng, x, -3.6 + 0.8 * (x["a"] + x["b"]) + 0.25 * x["c"] + 0.2 * x["d"] * x["e"])


def clustered(seed, entities=900, months=14):
    """A panel with lasting traits. With `HORIZON`, one event labels several rows."""
    rng = np.random.default_rng(seed)
    rows = entities * months
    x = {name: np.repeat(rng.normal(size=entities), months) for name in "abcde"}
    x |= normals(rng, "fg", rows)
    frame = table(rng, x, -5.2 + x["a"] + 0.8 * x["b"] * x["c"] - 0.6 * x["d"])
    return frame.with_columns(id=pl.col("id") // months, month=pl.col("id") % months + 1)


HORIZON = {"data": {"horizon": 4}, "sample": {"non_event_rate": 0.2}}

# Each table, with the settings that it needs.
CASES = {
    "gaussian": (gaussian, {}),
    "heavy_tails": (heavy_tails, {}),
    "sparse_flags": (sparse_flags, {}),
    "large_offset": (large_offset, {}),
    "clustered": (clustered, HORIZON),
}
