"""Labels, censoring and drop counts, against a row-by-row reference and on public data."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Ending, Outcome
from rareselect.panel.rows import PanelSpec
from rareselect.source.values import Column
from tests.support import indexed

PUBLIC = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.mark.parametrize("recurring", [False, True])
@pytest.mark.parametrize("horizon", [0, 1, 2, 5])
def test_tiny_panels_get_the_naive_labels(naive_labels, horizon, recurring):
    rng = np.random.default_rng(horizon)
    for _ in range(30):
        cells = np.sort(rng.choice(32, rng.integers(1, 20), replace=False))
        entity, period, event = cells // 8, cells % 8, rng.random(len(cells)) < rng.random()
        frame = pl.DataFrame({"id": entity, "t": period, "event": event * 1})
        outcome = Outcome("event", (Column("event", "integer"),), horizon, recurring)
        spec = PanelSpec(Keys("id", "t"), (), outcome)
        block, places, index = indexed(frame, spec)
        label, dropped = block.index["label"].to_numpy()[places], +index.counts.excluded
        assert index.counts.events.total() == event.sum()
        expected, counts = naive_labels(frame, horizon, recurring, gaps_hide=False)
        keys = list(zip(entity, period, strict=True))
        if "seen" in block.index or "data_weight" in block.index:  # a gap hides some outcomes
            later = frame.select(pl.col("t").diff().shift(-1).over("id")).to_series()
            for key, step, found in zip(keys, later, label, strict=True):
                if expected.get(key) == 0 and (step or 0) > horizon and found < 0:
                    del expected[key]
                    counts["unknown_outcome"] += 1
        assert label.clip(-1).tolist() == [expected.get(key, -1) for key in keys]
        assert dropped == counts


def test_a_row_off_the_usual_step_is_a_known_outcome():
    """The usual step is 2, and the only row in the horizon of entity 2 comes after 5 periods."""
    frame = pl.DataFrame({"id": [0, 1, 1, 2, 2], "t": [2, 3, 5, 1, 6], "event": 0})
    outcome = Outcome("event", (Column("event", "integer"),), 5, False)
    block, places, _ = indexed(frame, PanelSpec(Keys("id", "t"), (), outcome))
    assert block.index["label"].to_numpy()[places].clip(-1).tolist() == [-1, -1, -1, 0, -1]


@pytest.mark.parametrize("recurring", [False, True])
def test_the_index_holds_each_rows_next_outcome_and_the_periods_to_it(ragged, recurring):
    frame, expected = ragged(seed=4, entities=200), []
    for entity, t in frame.select("id", "t").rows():
        own = frame.filter(id=entity)
        events = sorted(own.filter(event=1)["t"])
        if not recurring and events and events[0] <= t:
            expected.append((Ending.EXCLUDED, None))
        elif later := [when for when in events if when > t]:
            expected.append((Ending.EVENT, later[0] - t))
        elif own["t"].max() < frame["t"].max():
            expected.append((Ending.EXIT, own["t"].max() + 1 - t))
        else:
            expected.append((Ending.CENSORED, frame["t"].max() - t))
    assert len({ending for ending, _ in expected}) == 4 - recurring
    for horizon in (1, 3):  # which changes the labels that are read from them, and nothing else
        outcome = Outcome("event", (Column("event", "integer"),), horizon, recurring)
        block, places, _ = indexed(frame, PanelSpec(Keys("id", "t"), (), outcome))
        found = block.index[places].select("outcome", "periods_to_outcome").rows()
        assert [(o, None if o == Ending.EXCLUDED else n) for o, n in found] == expected


@pytest.mark.parametrize(("horizon", "recurring"), [(0, False), (1, False), (3, False), (2, True)])
def test_histories_spread_over_files_get_the_naive_labels(
    fit, ragged, naive_labels, horizon, recurring
):
    frame = ragged(seed=horizon)
    run = fit(frame, files=3, data={"horizon": horizon, "recurring": recurring})
    expected, dropped = naive_labels(frame, horizon, recurring)
    assert sorted(run.sample.select("id", "t", "label").rows()) == sorted(
        (*key, label) for key, label in expected.items()
    )
    assert {why: count for why, count in run.manifest["excluded"].items() if count} == dropped
    counts = ("rows_seen", "events_seen") if horizon > 1 else ("rows", "events")
    assert run.metrics.select(counts).row(0) == (len(expected), sum(expected.values()))


@pytest.mark.parametrize(("horizon", "is_feature"), [(0, False), (1, True)])
def test_a_conditions_columns_are_features_unless_they_are_the_label(
    fit_all, panel, naive_labels, horizon, is_feature
):
    run = fit_all(panel.drop("event"), data={"event": "x >= 1.5", "horizon": horizon})
    expected, _ = naive_labels(panel.with_columns(event=(pl.col("x") >= 1.5) * 1), horizon)
    assert run.manifest["events"]["train"] == sum(expected.values())
    assert ("x" in run.terms["term"]) == is_feature


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public data is not beside the checkout")
@pytest.mark.parametrize(
    ("name", "entity", "time", "period", "event", "horizon", "train", "validation"),
    [
        ("us_bankruptcy", "company_name", "year", None, "files_next_year", 0,
         (54_979, 388), (22_353, 200)),
        ("taiwan_cards", "account", "month", "month", "late_90", 1, (87_810, 556), (59_111, 324)),
        ("taiwan_cards", "account", "month", "month", "late_90", 3, (53_023, 1035), (35_646, 575)),
        ("sepsis", "patient", "ICULOS", None, "SepsisLabel", 1, (462_984, 930), (310_087, 657)),
        ("polish_bankruptcy", None, None, None, "class", 0, (3_521, 249), (2_389, 161)),
    ],
)  # fmt: skip
def test_public_data_gives_the_known_counts(
    tmp_path, name, entity, time, period, event, horizon, train, validation
):
    keys = {"entity": entity, "time": time, "period": period, "event": event, "horizon": horizon}
    pipeline = {
        "data": {"path": str(PUBLIC / f"{name}.parquet"), **keys},
        "features": {"interactions": 1},
        "split": {"by": "column", "column": "split"},
        "sample": {"non_event_rate": 0.02},
        "selection": {"model": "linear", "max_terms": 1},
        "scorecard": {"enabled": False},
    }
    metrics = rareselect.run(pipeline, output=tmp_path / "run").metrics.sort("split")
    assert metrics.select("rows", "events").rows() == [train, validation]
