"""`data.weight`, checked against statsmodels, scikit-learn and the population behind a sample."""

import re

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import rareselect
from rareselect.commands.summary import print_summary
from rareselect.stats.intervals import ClusterSums, cluster_sums, rate_interval

TABLES = (
    *("terms", "steps", "scorecard", "frontier", "risk", "lift", "calibration", "metrics"),
    *("costs", "periods", "segments", "comparisons", "segment_comparisons", "sample"),
)
SUMS = re.compile(
    r"(cum_|tied_)?rows|events(_lower|_upper|_gained|_lost)?|weight"
    r"|train_cost|validation_(cost.*|misses|false_alarms)"
)
FLAT = {
    "data": {"entity": "id", "event": "y", "weight": "w"},
    "features": {"scale": "raw", "tails": False, "interactions": 1},
    "split": {"by": "none"},
    "scorecard": {"enabled": False},
    "compute": {"workers": 1},
}
PANEL = {
    "data": {"entity": "id", "time": "month", "event": "y", "horizon": 3, "weight": "w"}
    | {"exclude": ["rival"], "population": "b > -1.5"},
    "features": {"lags": [1], "changes": [], "windows": [], "interactions": 1},
    "scorecard": {"max_terms": 3, "guide": "none", "scaling": {}},
    "evaluation": {"segments": ["region"], "compare": {"rival": "+"}, "predictions": True},
    "compute": {"workers": 1},
}


def fit(base, frame, **sections):
    pipeline = {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
    return rareselect.run(pipeline, data=frame)


def flat_population(seed, rows):
    rng = np.random.default_rng(seed)
    x = {name: rng.normal(size=rows) for name in "abc"}
    y = rng.random(rows) < expit(-4.5 + x["a"] - 0.8 * x["b"])
    return pl.DataFrame({"id": np.arange(rows), "y": y, **x})


def extract(frame, chance, seed=0):
    """Keep each row with its chance, and give it the weight that undoes that."""
    frame = frame.with_columns(w=1 / chance)
    return frame.filter(
        np.random.default_rng(seed).random(frame.height) < 1 / frame["w"].to_numpy()
    )


def stratified(seed=0, rows=40_000):
    """The weights depend on the label and on a feature, and vary among the events too."""
    by_label, by_feature = pl.when("y").then(1).otherwise(0.2), pl.when(pl.col("a") > 0).then(1)
    return extract(flat_population(seed, rows), by_label * by_feature.otherwise(0.4), seed)


def panel_population(seed, entities, months=10):
    rng = np.random.default_rng(seed)
    rows = entities * months
    a = np.repeat(rng.normal(size=entities), months)
    b = rng.normal(size=rows)
    y = rng.random(rows) < expit(-5.6 + 1.3 * a + 0.8 * np.roll(b, 1))
    keys = {"id": np.arange(rows) // months, "month": np.arange(rows) % months + 1}
    region = np.repeat(rng.choice(["north", "south"], entities), months)
    rival = a + rng.normal(size=rows)
    return pl.DataFrame(keys | {"y": y, "a": a, "b": b, "region": region, "rival": rival})


def by_entity(frame, seed=0):
    """Keep whole entities: most of those with an event, and a few of the others."""
    entities = frame.group_by("id", maintain_order=True).agg(pl.col("y").any(), pl.first("region"))
    chance = pl.when("y").then(1).otherwise(0.15) * pl.when(region="north").then(1).otherwise(0.6)
    kept = extract(entities, chance, seed).select("id", "w")
    return frame.join(kept, "id", maintain_order="left")


@pytest.fixture(scope="module")
def population():
    return panel_population(1, 12_000)


@pytest.fixture(scope="module")
def sample(population):
    return by_entity(population)


@pytest.fixture(scope="module")
def run(sample, tmp_path_factory):
    return fit(PANEL, sample).save(tmp_path_factory.mktemp("weights") / "run")


@pytest.fixture(scope="module")
def scored(run, sample):
    rows = pl.read_parquet(f"{run.path}/predictions*.parquet")
    rows = rows.join(sample.select("id", "month", "w", "region", "rival"), ["id", "month"])
    assert rows["weight"].equals(rows["w"])
    return rows


def regression(run, frame, keys):
    """Return the sampled rows, and the columns of the run's terms."""
    rows = run.sample.join(frame.drop("y"), keys)
    columns = [rows[name].to_numpy() for name in run.terms["term"][1:]]
    return rows, sm.add_constant(np.column_stack(columns))


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("is_panel", [False, True])
def test_estimates_and_errors_are_those_of_statsmodels(model, is_panel, sample):
    frame = sample.select("id", "month", "y", "a", "b", "w") if is_panel else stratified()
    keys = ["id", "month"] if is_panel else ["id"]
    # With a horizon of 1 no event repeats, and the errors are clustered for the weights alone.
    data = {"time": "month", "horizon": 1} if is_panel else {}
    features = {"lags": [], "changes": [], "windows": []} if is_panel else {}
    settings = {"selection": {"model": model}, "features": features, "data": data}
    run = fit(FLAT, frame, sample={"non_event_rate": 0.5}, **settings)
    assert {"a", "b"} <= set(run.terms["term"]) and "w" not in run.terms["term"]
    rows, design = regression(run, frame, keys)
    label, own = rows["label"].to_numpy(), rows["w"].to_numpy()
    assert_allclose(rows["weight"], own * np.where(label, 1, 2))
    errors = {"cov_type": "HC0"}
    if is_panel:
        groups = {"groups": rows["id"].to_numpy(), "use_correction": False}
        errors = {"cov_type": "cluster", "cov_kwds": groups}
    if model == "linear":
        expected = sm.WLS(label, design, rows["weight"].to_numpy()).fit(**errors)
    else:
        line = run.metrics.row(0, named=True)
        non_event = (line["rows"] - line["events"]) / line["effective_non_events"]
        event = line["events"] / line["effective_events"]
        assert event == pytest.approx((own**2) @ label / (own @ label))
        relative = own / np.where(label, event, non_event)
        offset = np.full(len(label), np.log(2 * non_event / event))
        glm = sm.GLM(label, design, sm.families.Binomial(), offset, var_weights=relative)
        expected = glm.fit(tol=1e-13, **errors)
    assert run.manifest["standard_errors"] == ("clustered" if is_panel else "HC0")
    assert_allclose(run.terms["estimate"], expected.params, rtol=1e-6)
    assert_allclose(run.terms["se"], expected.bse, rtol=1e-6)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_case_control_extract_gives_the_fit_of_the_same_draw_made_here(model):
    frame, settings = flat_population(2, 30_000), {"selection": {"model": model}}
    unweighted = FLAT | {"data": {"entity": "id", "event": "y"}}
    own = fit(unweighted, frame, sample={"non_event_rate": 0.05}, **settings)
    drawn = frame.join(own.sample.select("id", w=pl.col("weight") * 7), "id")
    given = fit(FLAT, drawn, **settings)
    assert_frame_equal(given.terms, own.terms, rel_tol=1e-6)
    assert_frame_equal(given.steps.drop("train_loss"), own.steps.drop("train_loss"), rel_tol=1e-6)
    assert_allclose(given.score(frame)["probability"], own.score(frame)["probability"])


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_rare_flags_that_mean_nothing_stay_out_though_their_rows_are_light(model):
    """A flag on light non-events that happens to miss every event has a tiny sandwich variance."""
    frame, rng = flat_population(3, 60_000), np.random.default_rng(3)
    is_light = frame["c"].to_numpy() > 1
    flags = {f"f{k}": (rng.random(frame.height) < 0.004) & is_light for k in range(40)}
    chance = pl.when(pl.col("y") | (pl.col("c") > 1)).then(1).otherwise(0.02)
    frame = extract(frame.with_columns(**flags), chance)
    terms = fit(FLAT, frame, selection={"model": model}).terms["term"]
    assert set(terms[1:]) == {"a", "b"}


@pytest.mark.parametrize("scale", [1e-9, 3e7])
def test_the_scale_of_the_weights_changes_nothing_but_the_sums(run, sample, scale):
    scaled = sample.with_columns(pl.col("w") * scale)
    other = fit(PANEL, scaled)
    pairs = [(getattr(run, name), getattr(other, name)) for name in TABLES]
    watched = run.monitor(sample), other.monitor(scaled)
    pairs += [[getattr(each, name) for each in watched] for name in ("stability", "performance")]
    for table, found in pairs:
        assert table.height
        sums = [name for name in table.columns if SUMS.fullmatch(name)]
        assert_frame_equal(found.with_columns(pl.col(sums) / scale), table, rel_tol=1e-6)
    assert other.manifest["warnings"] == run.manifest["warnings"]


def test_equal_weights_give_the_unweighted_run(sample):
    ones = fit(PANEL, sample.with_columns(w=1))
    plain = fit(PANEL, sample.drop("w"), data={"weight": None})
    for name in TABLES:
        table, found = getattr(plain, name), getattr(ones, name)
        assert_frame_equal(found.select(table.columns), table, check_dtypes=False, rel_tol=1e-6)
        for column in {"rows", "events"} & set(table.columns) if name != "lift" else ():
            assert (table[column].dtype, found[column].dtype) == (pl.Int64, pl.Float64)
        for column in {"entities", "event_entities"} & set(table.columns):
            assert found[column].dtype == pl.Int64


@pytest.mark.parametrize(
    ("model", "score", "probability"),
    [("stepwise", "score", "probability"), ("scorecard", "points", "points_probability")],
)
def test_tables_agree_with_scikit_learns_weighted_metrics(run, scored, model, score, probability):
    rows, which = scored.filter(split="validation"), {"model": model, "split": "validation"}
    y, s, p, w = (rows[name].to_numpy() for name in ("label", score, probability, "w"))
    line = run.metrics.filter(**which).row(0, named=True)
    alarms, caught, _ = metrics.roc_curve(y, s, sample_weight=w)
    expected = {
        "rows": w.sum(),
        "events": w @ y,
        "auc": metrics.roc_auc_score(y, s, sample_weight=w),
        "average_precision": metrics.average_precision_score(y, s, sample_weight=w),
        "brier": metrics.brier_score_loss(y, p, sample_weight=w),
        "log_loss": metrics.log_loss(y, p, sample_weight=w),
        "ks": np.abs(caught - alarms).max(),
        "entities": rows["id"].n_unique(),
        "rows_seen": run.manifest["rows"]["validation"],
        "events_seen": run.manifest["events"]["validation"],
    }
    assert {name: line[name] for name in expected} == pytest.approx(expected)
    assert (line["rows_seen"], line["events_seen"]) == (len(y), y.sum())

    lift = run.lift.filter(**which)
    flagged = (caught * (w @ y) + alarms * (w @ (1 - y))) / w.sum()
    assert_allclose(lift["captured"], np.interp(lift["top_fraction"], flagged, caught))
    for top, tied in lift.select("top_fraction", "tied_rows")[:-1].iter_rows():
        at_cut = s == np.quantile(s, 1 - top, weights=w, method="inverted_cdf")
        assert tied == pytest.approx(w[at_cut].sum() if at_cut.sum() > 1 else 0)
    for band in run.calibration.filter(**which).iter_rows(named=True):
        inside = w * (p >= band["lower"]) * (p < band["upper"])
        assert band["observed"] == pytest.approx(np.average(y, weights=inside))
        assert band["predicted"] == pytest.approx(np.average(p, weights=inside))
    for cost in run.costs.filter(model=model).drop_nulls("cutoff").iter_rows(named=True):
        counts = metrics.confusion_matrix(y, s >= cost["cutoff"], sample_weight=w)
        assert cost["validation_cost"] == pytest.approx(
            counts[0, 1] + cost["miss_cost"] * counts[1, 0]
        )
    for name, key, column in (("segments", "value", "region"), ("periods", "period", "month")):
        for part in getattr(run, name).filter(**which).iter_rows(named=True):
            inside = w * (rows[column] == part[key]).to_numpy()
            assert part["auc"] == pytest.approx(metrics.roc_auc_score(y, s, sample_weight=inside))
            assert part["predicted"] == pytest.approx(np.average(p, weights=inside))
    against = run.comparisons.filter(**which)["against_auc"].item()
    assert against == pytest.approx(metrics.roc_auc_score(y, rows["rival"], sample_weight=w))
    if model == "stepwise":
        segments = run.segments.filter(**which)
        assert segments["flagged"].dot(segments["rows"]) == pytest.approx(0.05 * w.sum())
        loss = metrics.log_loss(y, expit(s), sample_weight=w)
        assert run.steps["validation_loss"][-1] == pytest.approx(loss)
    else:
        assert run.frontier.filter("chosen")["validation_auc"].item() == pytest.approx(line["auc"])


def test_the_cards_counts_and_risks_are_weighted(run, scored):
    rows = scored.filter(split="train").with_columns(events=pl.col("w") * pl.col("label"))
    totals = rows.group_by("points").agg(pl.sum("events"), rows=pl.sum("w")).sort("points")
    assert_frame_equal(run.risk.select(totals.columns), totals, check_dtypes=False)
    assert run.scorecard.row(-1, named=True)["events"] == pytest.approx(totals["events"].sum())
    mean_points = run.scorecard["points"].dot(run.scorecard["rows"])
    assert mean_points == pytest.approx(totals["points"].dot(totals["rows"]))


def test_the_sample_speaks_for_its_population(run):
    whole = panel_population(5, 25_000)
    truth, estimate = run.evaluate(whole), run.evaluate(by_entity(whole, 5))
    assert any("every row counts once" in each for each in truth.manifest["adjustments"])
    assert not estimate.manifest["warnings"] and not estimate.manifest["adjustments"]
    assert truth.metrics["rows"].dtype == pl.Int64
    assert estimate.manifest["events"]["evaluation"] == estimate.metrics["events_seen"][0]
    assert estimate.metrics["rows"][0] == pytest.approx(truth.metrics["rows"][0], rel=0.05)
    assert truth.metrics["auc"].is_between(*estimate.metrics["auc_lower", "auc_upper"]).all()
    lift, limits = (each.lift.filter(top_fraction=0.05) for each in (truth, estimate))
    assert lift["lift"].is_between(*limits["lift_lower", "lift_upper"]).all()
    # Unweighted, the sample's event rate is more than four times the population's.
    for (_,), bands in truth.calibration.group_by("model"):
        predicted = bands["rows"].dot(bands["predicted"])
        assert predicted == pytest.approx(bands["events"].sum(), rel=0.15)


def test_monitor_compares_weighted_shares(run):
    whole = panel_population(6, 8_000)
    drawn = by_entity(whole, 6)
    weighted, plain = run.monitor(drawn), run.monitor(whole)
    assert not weighted.drifted and not weighted.warnings and not weighted.adjustments
    assert not plain.drifted and "every row counts once" in plain.adjustments[0]
    rates = (each.performance["predicted"].mean() for each in (weighted, plain))
    assert next(rates) == pytest.approx(next(rates), rel=0.15)
    # Only the weights move: the same rows now stand for a far riskier population.
    assert run.monitor(drawn.with_columns(pl.col("w") * pl.col("a").exp())).drifted


def test_scores_and_sql_need_no_weights(run, sample):
    broken = sample.with_columns(w=pl.lit("unknown"))
    assert_frame_equal(run.score(sample.drop("w")), run.score(broken))
    assert '"w"' not in run.sql("duckdb", "accounts", columns="all")


def test_a_row_of_weight_zero_is_history_only(sample):
    settings = {"scorecard": {"enabled": False}, "selection": {"force": ["lag(b, 1)"]}}
    silent = fit(PANEL, sample.with_columns(pl.col("w") * (pl.col("month") >= 3)), **settings)
    started = fit(PANEL, sample, data={"start": 3}, **settings)
    assert "lag(b, 1)" in silent.terms["term"]
    for name in ("terms", "metrics", "sample"):
        assert_frame_equal(getattr(silent, name), getattr(started, name))
    assert silent.manifest["excluded"]["zero_weight"] > 0
    assert silent.manifest["warnings"] == started.manifest["warnings"]


def test_the_guide_is_compared_on_weighted_rows(sample):
    run = fit(PANEL, sample, scorecard={"guide": "boosted"})
    line = run.comparisons.filter(model="scorecard", against="guide").row(0, named=True)
    assert line["events"] == run.metrics.filter(model="scorecard", split="validation")["events"][0]
    assert line["difference_lower"] < line["difference"] < line["difference_upper"]
    assert 0 < line["events_gained"] < line["events"]


def test_equal_rows_with_other_weights_do_not_depend_on_their_order():
    frame = stratified().select("y", pl.col("a", "b").round(), w=1 + pl.col("c").abs())
    flat = FLAT | {"data": {"event": "y", "weight": "w"}, "split": {}}
    assert_frame_equal(fit(flat, frame).metrics, fit(flat, frame.reverse()).metrics)


def test_the_interval_of_a_case_control_rate_is_the_exact_one():
    label = (np.arange(40) < 30) * 1
    rows = np.arange(40)
    sums = ClusterSums(*cluster_sums(0 * rows, 1, label, rows, rows, np.where(label, 0.01, 0.5)))
    exact = np.array(stats.binomtest(30, 40).proportion_ci())
    odds = exact / (1 - exact) / 50
    limits = rate_interval(sums, sums.event_run, sums.unseen_weights(0))
    assert_allclose(np.ravel(limits), odds / (1 + odds), rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "named"),
    [(None, "null"), (-2.0, "-2"), (np.nan, "(?i:nan)"), (np.inf, "inf"), (1e200, r"1e\+?200")],
)
def test_a_weight_that_cannot_be_one_is_refused(run, sample, value, named):
    frame = sample.with_columns(sample["w"].clone().scatter(17, value))
    for call in (lambda data: fit(PANEL, data), run.evaluate, run.monitor):
        with pytest.raises(rareselect.InputError, match=f'data.weight: column "w".*{named}'):
            call(frame)


def test_weights_that_leave_no_event_are_refused():
    frame = stratified(rows=10_000).with_columns(pl.col("w") * ~pl.col("y"))
    with pytest.raises(rareselect.InputError, match=r"no events.*data\.weight"):
        fit(FLAT, frame)


def test_weights_in_text_are_read_as_numbers():
    frame = stratified(rows=10_000)
    text = frame.with_columns(pl.col("w").cast(pl.String))
    spelt = fit(FLAT, text)
    assert any('"w"' in each for each in spelt.manifest["adjustments"])
    with pytest.raises(rareselect.InputError, match=r'"w" holds text.*data\.numeric'):
        fit(FLAT, text.with_columns(w=pl.lit("heavy")))
    assert_frame_equal(spelt.terms, fit(FLAT, frame).terms)
    assert_frame_equal(spelt.evaluate(text).metrics, spelt.evaluate(frame).metrics)
    with pytest.raises(rareselect.InputError, match=r"data\.weight.*heavy"):
        fit(FLAT, text.with_columns(w=pl.lit("heavy")), data={"numeric": ["w"]})
    with pytest.raises(rareselect.InputError, match="already the entity"):
        fit(FLAT, frame, data={"weight": "id"})


def test_a_weight_that_swamps_the_others_gets_a_warning():
    frame = stratified(rows=10_000)
    frame = frame.with_columns(frame["w"].clone().scatter(frame["y"].arg_max(), 1e6))
    assert any("Check the largest weights" in w for w in fit(FLAT, frame).manifest["warnings"])


def test_the_report_and_the_summary_say_what_is_weighted(run, capsys):
    with open(f"{run.path}/report.html", encoding="utf-8") as file:
        page = re.sub(r"(?s)<(svg|style).*?</\1>", "", file.read())
    assert "weighted by <code>w</code>" in page
    assert f"fitted on {run.manifest['rows']['train']:,} rows" in page
    assert f">{run.metrics['rows'][0]:,.0f}<" in page
    assert not re.search(r"\d\.\d{9}", page)
    print_summary(run)
    printed = capsys.readouterr().out
    assert "sums of the data's weights" in printed and not re.search(r"\d\.\d{9}", printed)
