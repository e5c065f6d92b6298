"""Who counts: the population, groups of entities, each scored row's status and the monthly job."""

import re

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import rareselect
from rareselect import InputError
from tests.support import score_files

T = pl.col("t")
WHO = {"population": "y < 6 AND kind <> 'c'", "exclude": ["kind"]}
INSIDE = ((pl.col("y") < 6) & (pl.col("kind") != "c")).fill_null(False)


@pytest.fixture(scope="module")
def run(fit_all, panel):
    return fit_all(panel, {"lags": [2]}, data=WHO)


def test_only_the_population_is_fitted_but_every_row_is_history(
    run, panel, naive_labels, feature_values
):
    labels, _ = naive_labels(panel)
    inside = set(panel.filter(INSIDE).select("id", "t").rows())
    expected = {key: label for key, label in labels.items() if key in inside}
    assert {(i, t): label for i, t, label, _ in run.sample.rows()} == expected
    assert run.manifest["excluded"]["outside_population"] == panel.height - len(inside)
    scores = dict(zip(panel.select("id", "t").rows(), run.score(panel)["score"], strict=True))
    auc = roc_auc_score(list(expected.values()), [scores[key] for key in expected])
    assert run.metrics["auc"][0] == pytest.approx(auc, rel=1e-12)
    earlier = panel.join(
        panel.select("id", T + 2, was="y"), ["id", "t"], "left", maintain_order="left"
    )
    assert feature_values(run, "lag(y, 2)", panel) == earlier["was"].to_list()
    assert (earlier.filter(INSIDE)["was"] >= 6).any()


def test_every_scored_row_has_a_status(run, panel):
    ended = (pl.col("event").cum_max().over("id", order_by="t")) == 1
    expected = (
        pl.when(~INSIDE).then(pl.lit("outside_population"))
        .when(ended).then(pl.lit("after_event"))
        .when(T - T.min().over("id") < 2).then(pl.lit("short_history"))
        .otherwise(pl.lit("scored"))
    )  # fmt: skip
    statuses = run.score(panel)["status"]
    assert statuses.to_list() == panel.select(expected).to_series().to_list()
    assert statuses.n_unique() == 4
    assert "after_event" not in run.score(panel.drop("event"))["status"]
    with pytest.raises(InputError, match='needs the column "kind"'):
        run.score(panel.drop("kind"))


def test_what_a_score_does_not_depend_on_is_never_refused(default_run, panel, caplog):
    expected = default_run.score(panel)["score"].to_list()
    for odd in (panel.with_columns(event=pl.lit("open")), panel.with_columns(t=pl.lit("soon"))):
        assert default_run.score(odd)["score"].to_list() == expected
    assert caplog.text.count("The scores do not depend on it") == 2
    assert default_run.score(panel.with_columns(t=1))["score"].to_list() == expected


def test_the_monitor_watches_the_population(run, panel, tmp_path):
    panel.write_parquet(file := str(tmp_path / "new.parquet"))
    tables = run.monitor(file, output=tmp_path / "out")
    assert_frame_equal(tables.performance, run.periods.drop("split"))
    at_risk = run.score(panel).filter(pl.col("status").is_in(["scored", "short_history"]))
    assert tables.stability.filter(variable="score")["rows"].sum() == at_risk.height


def test_check_prints_a_waterfall_that_adds_up(run, panel):
    text = str(rareselect.check(run.manifest["pipeline"], data=panel, overrides="data.start=3"))
    steps = [
        [int(n.replace(",", "")) for n in found]
        for found in re.findall(
            r"Dropped +([\d,]+) rows.*leaving ([\d,]+) rows, ([\d,]+) events", text
        )
    ]
    assert re.findall(r"\((\w+)\), leaving", text) == [
        "before_start",
        "outside_population",
        "after_event",
        "censored",
        "unknown_outcome",
    ]
    assert panel.height - np.cumsum([step[0] for step in steps])[-1] == steps[-1][1]
    fitted = run.sample.filter(T >= 3)
    assert steps[-1][1:] == [fitted.height, fitted["label"].sum()]
    upcoming = panel.join(panel.filter(event=1).group_by("id").agg(T.min() - 1), ["id", "t"])
    assert steps[1][2] == upcoming.filter(INSIDE, T >= 3).height


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + 1", "must be a condition"),
        ("knd = 'a'", 'Did you mean "kind"'),
        ("x > 99", "outside_population: "),
    ],
)
def test_a_wrong_population_is_refused(fit, panel, text, message):
    with pytest.raises(InputError, match=message):
        fit(panel, data={"population": text})


@pytest.fixture(scope="module")
def customers(panel):
    customer = pl.when(pl.col("id") % 11 > 0).then(pl.format("c{}", pl.col("id") % 97))
    return panel.with_columns(customer=pl.when(T != 5).then(customer))


@pytest.mark.parametrize("memory", ["4GB", "2MB"])
def test_a_group_stays_on_one_side_and_is_the_cluster(fit_all, customers, memory):
    split = {"by": "entity", "group": "customer"}
    settings = {"data": {"exclude": ["y", "kind"]}, "evaluation": {"predictions": True}}
    run = fit_all(customers, split=split, files=2, compute={"memory_limit": memory}, **settings)
    owners = customers.group_by("id").agg(pl.col("customer").max())
    owners = owners.with_columns(pl.col("customer").fill_null(pl.col("id").cast(pl.String)))
    rows = run.predictions.join(owners, "id").join(customers.select("id", "t", "x"), ["id", "t"])
    assert rows["split"].n_unique() == 2
    assert rows.group_by("customer").agg(pl.col("split").n_unique())["split"].max() == 1
    train = rows.filter(split="train")
    clusters = {"groups": train["customer"].rank("dense").to_numpy(), "use_correction": False}
    design = sm.add_constant(train["x"].to_numpy())
    reference = sm.OLS(train["label"].to_numpy(), design).fit(cov_type="cluster", cov_kwds=clusters)
    assert run.terms["term"].to_list() == ["(intercept)", "x"]
    np.testing.assert_allclose(run.terms["se"], reference.bse, rtol=1e-8)
    held_out = customers.join(rows.filter(split="validation"), "id", "semi")
    expected = run.metrics.filter(split="validation").drop("split")
    assert_frame_equal(run.evaluate(held_out).metrics.drop("split"), expected)
    alone = run.evaluate(held_out.drop("customer"))
    assert alone.metrics["auc_lower"][0] != expected["auc_lower"][0]
    assert any('no "customer"' in warning for warning in alone.manifest["warnings"])


def test_a_group_changes_no_feature(fit_all, customers):
    grouped = fit_all(
        customers,
        {"lags": [1]},
        split={"group": "customer"},
        sample={"non_event_rate": 0.3},
        compute={"memory_limit": "2MB"},
    )
    plain = fit_all(customers.drop("customer"), {"lags": [1]}, sample={"non_event_rate": 0.3})
    assert_frame_equal(
        grouped.terms.select("term", "estimate"), plain.terms.select("term", "estimate")
    )
    assert grouped.metrics["auc"][0] == pytest.approx(plain.metrics["auc"][0])


def test_groups_that_cannot_work_are_named(fit, panel):
    with pytest.raises(InputError, match=r'id \d+ has two values of "customer"'):
        fit(panel.with_columns(customer=pl.col("id") + (T > 5)), split={"group": "customer"})
    side = pl.when(pl.col("id") % 2 == 0).then(pl.lit("train")).otherwise(pl.lit("validation"))
    with pytest.raises(InputError, match=r'3 values of "kind" have rows on both sides'):
        fit(
            panel.with_columns(side=side), split={"by": "column", "column": "side", "group": "kind"}
        )
    run = fit(panel, split={"group": "kind"})
    assert 'only 3 values of "kind"' in " ".join(run.manifest["warnings"])


@pytest.mark.parametrize("layout", ["dates", "hive", "text"])
def test_the_latest_month_needs_only_the_files_of_its_history(fit_all, panel, tmp_path, layout):
    month = pl.date(2024, T, 1) if layout == "dates" else pl.format("2024-{}", T)
    frame = panel.with_columns(t=month)
    run = fit_all(frame, {"lags": [2]}, data={"period": "month"})
    for number in range(1, 11):
        rows = frame.filter(panel["t"] == number).drop("event")
        file = (
            tmp_path
            / "data"
            / (f"t=2024-{number}" if layout == "hive" else "all")
            / f"{number:02}.parquet"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        rows = rows.with_columns(
            x=pl.col("x").cast(pl.String) + "?" * (number < 8)
        )  # refused if read
        (rows.drop("t") if layout == "hive" else rows).write_parquet(file)
    output = str(tmp_path / "scores")
    rows = score_files(run, tmp_path / "data", output, start="latest")
    expected = run.score(frame).filter(panel["t"] == 10).drop("status")
    assert rows == expected.height
    assert_frame_equal(pl.read_parquet(f"{output}/*.parquet").drop("status"), expected)
    with pytest.raises(InputError, match='"x" must hold numbers'):
        score_files(run, tmp_path / "data", output, start="2024-09")


@pytest.mark.parametrize("afterwards", ["lapses", "stays true", "leaves"])
def test_old_files_give_their_events_only_if_the_event_lapses(
    fit_all, panel, tmp_path, caplog, afterwards
):
    seen = pl.col("event").cum_sum().over("id", order_by="t")
    frame = {
        "lapses": panel,
        "stays true": panel.with_columns(event=(seen > 0).cast(pl.Int64)),
        "leaves": panel.filter(seen == pl.col("event")),
    }[afterwards].sort("t", "id")
    run = fit_all(frame, {"windows": [2]}, data=WHO)
    (tmp_path / "data").mkdir()
    for (t,), rows in frame.group_by("t"):
        rows.write_parquet(file := tmp_path / "data" / f"{t:02}.parquet")
        unread = {"x", "y", "kind"} | ({"id", "event"} if afterwards != "lapses" else set())
        content, group = bytearray(file.read_bytes()), pq.read_metadata(file).row_group(0)
        for chunk in map(group.column, range(group.num_columns)):
            if t < 9 and chunk.path_in_schema in unread:  # refused if it is decoded
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                content[start : start + 16] = b"\xff" * 16
        file.write_bytes(content)
    output = str(tmp_path / "scores")
    expected = run.score(frame).filter(t=10)
    caplog.clear()
    score_files(run, tmp_path / "data", output, start="latest")
    scores = pl.read_parquet(f"{output}/*.parquet")
    if afterwards != "lapses":  # an entity with a gap in the first period read counts as short
        scores, expected = (
            each.with_columns(pl.col("status").replace("short_history", "scored"))
            for each in (scores, expected)
        )
    assert_frame_equal(scores, expected)
    assert "after_event" in expected["status"]
    assert "Nearly every row" not in caplog.text and "population" not in caplog.text


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (pl.col("kind"), None),
        (pl.when((T < 10) | (pl.col("id") % 5 == 0)).then("kind"), "at risk in 10 are inside"),
        (pl.when(T < 10).then("kind"), '"t" is 10 has a null "kind"'),
        (pl.lit("c"), "No row at risk is inside the population"),
    ],
    ids=["clean", "mostly null", "null", "none inside"],
)
def test_a_column_that_only_the_population_reads_is_watched(
    run, ragged, tmp_path, caplog, kind, words
):
    frame = ragged(seed=1).with_columns(kind=kind)
    frame.write_parquet(file := str(tmp_path / "new.parquet"))
    score_files(run, file, tmp_path / "scores")
    assert words in caplog.text if words else "population" not in caplog.text
    tables = run.monitor(file, output=tmp_path / "out")
    lines = tables.stability.filter(kind="population")
    at_risk = frame.filter(pl.col("event").cum_max().over("id", order_by="t") == 0)
    expected = at_risk.group_by("t").agg(pl.len(), INSIDE.mean()).sort("t")
    np.testing.assert_allclose(lines.select("period", "rows", "share"), expected)
    assert lines["drifted"].to_list()[-2:] == [bool(words and "No row" in words), bool(words)]
    if words and "null" in words:
        assert any(words in warning for warning in run.evaluate(file).manifest["warnings"])


def test_the_manifest_keeps_a_condition_that_holds_a_url(fit, panel):
    condition = "kind <> 'http://a?b=1' AND x > -3"
    run = fit(panel, data={"population": condition})
    assert run.manifest["pipeline"]["data"]["population"] == condition
