"""Unknown outcomes and part-loaded periods, against simulated truth and a row-by-row reference."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect import InputError
from rareselect.config.compute import ComputeConfig
from rareselect.diagnostics.periods import check_periods
from rareselect.panel.index import build_index, divide
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Outcome
from rareselect.panel.loads import Loads
from rareselect.panel.rows import PanelSpec
from rareselect.runtime.engine import local_engine
from rareselect.source.dataset import open_data
from rareselect.source.values import Column
from tests.support import indexed, score_files

ID, T, LAST = pl.col("id"), pl.col("t"), 11


def book(entities=1500, hazard=0.01, leaving=0.02, periods=LAST + 1):
    """A simulated book. An entity's rows end with its event, or when it leaves."""
    rng = np.random.default_rng(0)
    entity, t = np.indices((entities, periods)).reshape(2, -1)
    fails, leaves = (rng.geometric(chance, entities)[entity] for chance in (hazard, leaving))
    columns = {"id": entity, "t": t, "event": (t == fails) * 1, "x": rng.normal(size=len(t))}
    return pl.DataFrame(columns).filter((t <= fails) & (t < leaves))


def spec_of(horizon, period=None, recurring=False):
    outcome = Outcome("event", (Column("event", "integer"),), horizon, recurring)
    return PanelSpec(Keys("id", "t", period), (), outcome)


def labelled(frame, horizon, period=None):
    """Return the rows that have a label, with their weights."""
    rows = indexed(frame, spec_of(horizon, period))[0].index.filter(pl.col("label") >= 0)
    return rows if "data_weight" in rows else rows.with_columns(data_weight=1.0)


def rate(frame, horizon):
    rows = labelled(frame, horizon)
    return np.average(rows["label"], weights=rows["data_weight"])


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("fault", ["null", "absent", "half", "unrecorded", "renumbered"])
def test_unknown_outcomes_leave_the_rate_as_it_was(fault, horizon):
    whole = book(12_000, hazard=0.02)
    frame = {
        "null": whole.with_columns(pl.when((T % 2 == 0) | (ID % 3 > 0)).then("event")),
        "absent": whole.filter(~T.is_in([3, 6, 7])),
        "half": whole.filter(~T.is_in([4, 8]) | (ID % 4 == 0)),
        "unrecorded": whole.with_columns(pl.col("event") * ~T.is_in([4, 10, 11])),
        "renumbered": whole.with_columns(ID + 10**6 * (T >= 6)),
    }[fault]
    assert rate(frame, horizon) == pytest.approx(rate(whole, horizon), rel=0.06)


def test_a_non_event_weighs_the_share_of_its_horizon_that_is_known(ragged):
    frame = ragged(entities=150).with_columns(pl.when((ID + T) % 7 > 0).then("event"))
    events = {(entity, t): event for entity, t, event in frame.select("id", "t", "event").rows()}
    ends = dict(frame.group_by("id").agg(T.max()).rows())
    rows = labelled(frame, 3).select("entity", "period", "label", "data_weight").rows()
    for entity, t, label, weight in rows:
        own = [events[key] for key in sorted(events) if key[0] == entity]
        left = ends[entity] if None not in own[-2:] else np.inf
        known = [events.get((entity, t + k)) is not None or t + k > left for k in (1, 2, 3)]
        assert weight == pytest.approx(1 if label else sum(known) / 3)
    assert len({weight for *_, weight in rows}) == 3


def test_a_flag_that_stays_true_shows_what_a_gap_held():
    rows = [(k, t, int(k < 9 and t > 3)) for k in range(20) for t in range(9) if t != 2 or k % 2]
    found = labelled(pl.DataFrame(rows, ["id", "t", "event"], orient="row"), 2).filter(entity=10)
    assert found["data_weight"].to_list() == [0.5, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("time", "period", "horizon"),
    [
        (T, None, 3),
        (T * 3, None, 6),
        (pl.date(2024, 1, 1) + pl.duration(days=T // 5 * 7 + T % 5), "day", 7),
    ],
)
def test_regular_rows_and_exits_hide_nothing(time, period, horizon):
    _, _, index = indexed(book().with_columns(t=time), spec_of(horizon, period))
    assert not index.labels.weighs and not index.counts.excluded["unknown_outcome"]


def test_a_run_reports_its_weights(fit, panel):
    run = fit(panel, data={"horizon": 2})
    assert any("have that share as their weight" in each for each in run.manifest["adjustments"])
    assert run.metrics["rows"].sum() < run.metrics["rows_seen"].sum()
    assert run.evaluate(panel).metrics["rows"][0] == pytest.approx(run.metrics["rows"][0])


@pytest.fixture(scope="module")
def run(fit_all):
    return fit_all(book())


def part_loaded(percent):
    return book().filter((T < LAST) | (percent > ID % 100))


@pytest.mark.parametrize("percent", [10, 85])
def test_outcomes_end_at_the_last_whole_period(fit, run, percent):
    frame = part_loaded(percent)
    cut, ended = fit(frame), fit(frame, data={"end": LAST - 1})
    assert_frame_equal(cut.metrics, ended.metrics)
    assert any(f"the outcomes end at {LAST - 1}" in each for each in cut.manifest["adjustments"])
    assert fit(frame, data={"end": LAST}).periods["period"].max() == LAST - 1
    assert run.evaluate(frame).periods["period"].max() == LAST - 2
    assert run.monitor(frame).performance["period"].max() == LAST - 2


def monthly_files(frame, folder):
    folder.mkdir()
    for (t,), rows in frame.drop("event").group_by("t"):
        rows.write_parquet(folder / f"{t:02}.parquet")
    return folder


@pytest.mark.parametrize(
    "frame",
    [
        part_loaded(10),
        part_loaded(85),
        pl.concat([book(), book().head(1).with_columns(T + LAST + 1)]),
    ],
    ids=["a tenth", "most", "one early row"],
)
def test_a_part_loaded_latest_period_replaces_no_scores(run, tmp_path, frame):
    output, files = tmp_path / "scores", monthly_files(frame, tmp_path / "new")
    rows = score_files(run, monthly_files(book(), tmp_path / "old"), output, start="latest")
    with pytest.raises(InputError, match="only partly loaded"):
        score_files(run, files, output, start="latest")
    with pytest.raises(InputError, match="only partly loaded"):
        run.monitor(frame, start="latest")
    assert pl.read_parquet(output / "*.parquet").height == rows == book().filter(t=LAST).height
    last = frame["t"].max()
    assert score_files(run, files, output, start=last) == frame.filter(t=last).height


@pytest.mark.parametrize("twice", [T == LAST, T == LAST - 1, T >= 0])
def test_a_period_that_is_loaded_twice_gives_one_score_an_entity(run, tmp_path, twice):
    frame = pl.concat([book(), book().filter(twice)])
    score_files(run, monthly_files(frame, tmp_path / "new"), tmp_path / "s", start="latest")
    assert pl.read_parquet(tmp_path / "s" / "*.parquet")["id"].equals(book().filter(t=LAST)["id"])
    assert run.score(frame).height == frame.height


def test_honest_books_are_seldom_taken_for_part_loaded():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(1000):
        size = [int(10 ** rng.uniform(1.3, 5))]
        leaving, arriving = rng.uniform(0, 0.1), size[0] * rng.choice([0, 0.03, 0.3])
        for _ in range(rng.integers(3, 30)):
            staying = rng.binomial(size[-1], 1 - leaving * rng.uniform(0.7, 1.3))
            size.append(max(1, staying + rng.poisson(arriving)))
        alarms += bool(Loads.of(pl.DataFrame({"entities": size}), Keys("id", "t")).last)
    assert alarms < 5


def test_one_entity_may_have_very_many_periods(tmp_path):
    t = np.arange(300_000)
    frame, spec = (
        pl.DataFrame({"id": 1, "t": t, "event": (t % 50 == 7) * 1}),
        spec_of(1, recurring=True),
    )
    with local_engine(ComputeConfig()) as engine:
        partitions, blocks = divide(open_data(frame), engine.budget, spec)
        index = build_index(engine, partitions, spec, blocks, str(tmp_path))
    assert index.counts.events["labelling"] == 6000 and not check_periods(index.summary(), spec)
