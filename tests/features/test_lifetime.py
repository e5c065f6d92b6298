"""Which summaries a run offers, their signs, and what scoring says of a short past."""

import duckdb
import numpy as np
import polars as pl
import pytest

from rareselect import InputError
from rareselect.config.features import FeaturesConfig
from rareselect.evaluation.results import model_of
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import Traits
from rareselect.source.values import Column
from tests.support import score_files

EVERY = {"windows": [3], "summaries": ["count", "sd", "min", "max", "mean"], "lifetime": True}
MONTHS = 20


@pytest.fixture(scope="module")
def frame():
    """An account is riskier for having ever been late."""
    rng, shape = np.random.default_rng(0), (300, MONTHS)
    late = rng.random(shape) < 0.06
    event = rng.random(shape) < 0.02 + 0.2 * np.maximum.accumulate(late, axis=1)
    entity, t = np.indices(shape)
    columns = {"id": entity, "t": t, "event": event, "days_late": 30 * late}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


@pytest.fixture(scope="module")
def run(fit_all, frame):
    return fit_all(frame, {"lifetime": True}, data={"recurring": True})


def test_a_kind_is_offered_only_where_it_can_say_something(fit_all, panel):
    frame = panel.select("id", "t", "event", "y", size=pl.col("x") + 9, fixed=pl.col("id") % 7)
    run = fit_all(frame, EVERY | {"derived": {"big": "size >= 10"}})
    names = {*run.terms["term"][1:], *run.manifest["ignored_features"]}
    always = {"mean", "max", "min", "max_ever", "min_ever", "less_own_mean"}
    counts, seen = {"count", "periods_since_positive"}, {"periods_since_seen", "share_seen"}
    expected = {"size": {"sd"}, "big": counts, "y": {"sd"} | counts | seen}
    for source in (*expected, "fixed"):
        kinds = {name.split("(")[0] for name in names if f"({source}" in name}
        assert kinds == (always | expected[source] if source in expected else set())
    assert {"entity_age()", "count(big, 3)", "periods_since_positive(big)"} <= names


def test_the_default_summaries_keep_their_order():
    config = FeaturesConfig(lags=(2,), changes=(1,), windows=(6, 3), carry_forward=True)
    names = Catalog.of([Column("x", "number")]).add_histories("x", config, Traits())
    windows = ["mean(x, 3)", "max(x, 3)", "mean(x, 6)", "max(x, 6)"]
    assert names == ["last(x)", "lag(last(x), 2)", "change(last(x), 1)", *windows]


@pytest.mark.parametrize(("given", "opposite"), ["+-", "-+"])
def test_a_sign_is_kept_reversed_or_dropped(given, opposite):
    catalog = Catalog.of([Column("x", "number")])
    names = catalog.add_histories("x", FeaturesConfig(**EVERY), Traits())
    expected = dict.fromkeys(names, given) | {"periods_since_positive(x)": opposite}
    expected |= dict.fromkeys(["sd(x, 3)", "periods_since_seen(x)", "share_seen(x)"])
    assert {name: catalog.sign(name, {"x": given}) for name in names} == expected


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"features": {"summaries": ["sd"]}}, "no effect without features.windows"),
        ({"features": {"windows": [3], "summaries": ["median"]}}, "features.summaries"),
        ({"features": {"windows": [3], "summaries": []}}, "features.summaries"),
        ({"features": {"lifetime": True}, "data": {"time": None}}, "lifetime needs data.entity"),
    ],
)
def test_summaries_that_cannot_be_built_are_refused(fit, panel, sections, message):
    with pytest.raises(InputError, match=message):
        fit(panel, **sections)


def test_a_model_may_read_the_age_and_no_column(fit, frame, tmp_path):
    rng = np.random.default_rng(1)
    event = rng.random(frame.height) < 0.01 * frame["t"].to_numpy()
    rows = frame.with_columns(event=event, days_late=pl.col("id") % 2)
    card = {"enabled": True, "loss": "zero_one", "max_terms": 1, "signs": {"entity_age()": "+"}}
    run = fit(rows, data={"horizon": 0}, features={"lifetime": True}, scorecard=card)
    assert model_of(run).features == ["entity_age()"]
    rows.select("id", "t").write_parquet(data := str(tmp_path / "keys.parquet"))
    score_files(run, data, tmp_path / "scores")
    points = pl.read_parquet(tmp_path / "scores" / "*.parquet")["points"].to_list()
    assert len(set(points)) == 2
    assert duckdb.sql(run.sql("duckdb", "rows")).pl().sort("id", "t")["points"].to_list() == points


def test_the_model_records_the_past_that_training_had(run, fit_all, frame):
    model = model_of(run)  # its rows have 0 to 18 periods behind them
    assert (model.past.usual, model.past.longest, model.periods_needed) == (9, 18, 9)
    model = model_of(fit_all(frame, {"lags": [2]}))
    assert (model.past, model.periods_needed) == (None, 2)


@pytest.mark.parametrize(("first", "warns"), [(0, False), (4, True)])
@pytest.mark.parametrize("command", ["frame", "score", "evaluate", "monitor"])
def test_a_shorter_past_than_training_had_is_a_warning(
    run, frame, tmp_path, caplog, command, first, warns
):
    # One account with its whole past does not make up for the others.
    rows = frame.filter((pl.col("t") >= first) | (pl.col("id") == 0))
    rows.write_parquet(data := str(tmp_path / "new.parquet"))
    output = str(tmp_path / "out")
    match command:
        case "frame":
            run.score(rows)
        case "score":
            score_files(run, data, output)
        case "evaluate":
            run.evaluate(data)
        case "monitor":
            stability = run.monitor(data, output=output).stability
            assert warns or not stability.filter(kind="input")["drifted"].any()
    assert ("In training that went back 18 periods" in caplog.text) == warns
    assert ("too little history" in caplog.text) == warns


@pytest.mark.parametrize(("first", "last_short"), [(0, None), (4, 12)])
def test_status_marks_the_rows_that_lack_the_past_that_training_gave(run, frame, first, last_short):
    scores = run.score(frame.filter(pl.col("t") >= first))
    late = scores.filter(status="short_history").filter(
        pl.col("t") >= first + model_of(run).warm_up
    )
    assert late["t"].max() == last_short
