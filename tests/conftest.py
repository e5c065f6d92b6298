"""Small panels, a quick way to run them, and row-by-row references to compare with."""

import gc
import json
import os
import shutil
from collections import Counter, defaultdict
from functools import partial

# The tests' tables are so small that waking a library's threads costs more than the work does.
os.environ.setdefault("POLARS_MAX_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.report import svg
from tests.support import folder_of

# The libraries make a million lasting objects, which frequent collections would only revisit.
gc.set_threshold(50_000)

pytest.register_assert_rewrite("tests.runs.harness")


@pytest.fixture(scope="session", autouse=True)
def real_draw():
    """Runs in this process fill in their report but draw no chart. Yields the real function."""
    draw = svg.draw
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(svg, "draw", lambda chart: "<svg></svg>")
        yield draw


_KEYS = {"data": {"entity": "id", "time": "t", "event": "event"}}
_BARE = _KEYS | {
    "split": {"by": "none"},
    "sample": {"non_event_rate": 1.0},
    "selection": {"model": "linear", "backward": False},
    "scorecard": {"enabled": False},
}


def _fit(folders, defaults, frame, *, files=0, **sections):
    """Run a frame keyed by `id` and `t`. Keys of `sections` replace the defaults; None removes.

    With `files`, the frame is dealt into that many Parquet files, and the run gets a folder.
    """
    pipeline = dict(defaults)
    for name, keys in sections.items():
        if isinstance(keys, dict):
            merged = pipeline.get(name, {}) | keys
            keys = {key: value for key, value in merged.items() if value is not None}
        pipeline[name] = keys
    if not files:
        return rareselect.run(pipeline, data=frame)
    folder = folders.mktemp("fit")
    (folder / "data").mkdir()
    for number in range(files):
        frame.gather_every(files, number).write_parquet(folder / "data" / f"{number}.parquet")
    pipeline["data"] = pipeline["data"] | {"path": str(folder / "data")}
    return rareselect.run(pipeline, output=folder / "run")


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    """Fit a linear model to every row, with no split and no card, unless the test asks for them."""
    return partial(_fit, tmp_path_factory, _BARE)


@pytest.fixture(scope="session")
def fit_default(tmp_path_factory):
    """Fit as the shortest pipeline does: with a split, a sample, a stepwise model and a card."""
    return partial(_fit, tmp_path_factory, _KEYS)


def _ragged(seed=0, entities=400, periods=10):
    """Shuffled rows with gaps, late entries, early exits, nulls and repeated events.

    An event is likely after a high `x`, and more so where `kind` is "b".
    """
    rng, rows = np.random.default_rng(seed), []
    for entity in range(entities):
        kind, risk = str(rng.choice(["a", "b", "c"])), -4.0
        for t in range(rng.integers(1, 4), periods + 1 - max(0, rng.integers(-6, 4))):
            x, y = round(rng.normal(), 3), float(rng.integers(0, 9))
            event = int(rng.logistic() < risk)
            risk = -4.5 + 2 * x + 2 * (kind == "b")
            if rng.random() > 0.1:
                rows.append((entity, t, event, x, y if rng.random() > 0.2 else None, kind))
    frame = pl.DataFrame(rows, ["id", "t", "event", "x", "y", "kind"], orient="row")
    return frame[rng.permutation(frame.height)]


@pytest.fixture(scope="session")
def ragged():
    return _ragged


@pytest.fixture(scope="session")
def panel():
    return _ragged()


@pytest.fixture(scope="session")
def default_run(fit_default, panel):
    return fit_default(panel)


@pytest.fixture(scope="session")
def naive_labels():
    def labels(frame, horizon=1, recurring=False, gaps_hide=True):
        """Return the label of each (id, t) that has one, and the other rows' counts by rule."""
        events, last = defaultdict(list), frame["t"].max()
        for entity, t in frame.filter(event=1).select("id", "t").iter_rows():
            events[entity].append(t)
        labelled, dropped = {}, Counter()
        rows = set(frame.select("id", "t").iter_rows())
        ends = dict(frame.group_by("id").agg(pl.col("t").max()).iter_rows())
        for entity, t in frame.select("id", "t").iter_rows():
            if horizon == 0:
                labelled[entity, t] = int(t in events[entity])
            elif not recurring and any(when <= t for when in events[entity]):
                dropped["after_event"] += 1
            elif t + horizon > last:
                dropped["censored"] += 1
            elif gaps_hide and all(
                (entity, when) not in rows and when < ends[entity]
                for when in range(t + 1, t + horizon + 1)
            ):
                dropped["unknown_outcome"] += 1
            else:
                labelled[entity, t] = int(any(t < when <= t + horizon for when in events[entity]))
        return labelled, dropped

    return labels


@pytest.fixture(scope="session")
def feature_values(tmp_path_factory):
    def values(run, name, frame):
        """Score with a copy of the run whose only term is one of its inputs, unscaled."""
        folder, null = (
            shutil.copytree(folder_of(run), tmp_path_factory.mktemp("one") / "run"),
            -12345.5,
        )
        model = json.loads((folder / "model.json").read_bytes())
        (chosen,) = (
            each for each in model["predictors"]["stepwise"]["inputs"] if each["name"] == name
        )
        chosen |= {"fill": null, "knots": [], "levels": []}
        model["predictors"]["stepwise"]["terms"] = [{"factors": [name], "estimate": 1.0}]
        (folder / "model.json").write_text(json.dumps(model))
        return rareselect.load(folder).score(frame)["score"].replace(null, None).to_list()

    return values


@pytest.fixture(scope="session")
def fit_all(fit):
    """Like `fit`, but every feature enters the model, in its own units."""

    def run(frame, features=None, **sections):
        features = {"scale": "raw", "interactions": 1} | (features or {})
        selection = {"threshold": 0.0, "max_terms": 100}
        return fit(frame, features=features, selection=selection, **sections)

    return run
