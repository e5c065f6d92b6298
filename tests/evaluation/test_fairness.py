"""fairness.parquet equals a row-by-row reference, and its intervals cover a known truth."""

import numpy as np
import polars as pl
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

from rareselect import InputError
from rareselect.stats.ratios import ratio_limits, share_sums

KEYS = {"protected": ["sex", "age"], "predictions": True}


@pytest.fixture(scope="module")
def book():
    """Sex acts only through `debt`. The three people of group "x" have no debt at all."""
    rng, people, months = np.random.default_rng(1), 2500, 5
    sex = np.where(rng.random(people) < 0.5, "f", "<m>")
    sex[:3] = "x"
    debt = np.where(sex == "x", -9, rng.normal(size=people) + (sex == "<m>")).repeat(months)
    late = rng.normal(size=people * months)
    return pl.DataFrame(
        {
            "id": np.arange(people).repeat(months),
            "t": np.tile(np.arange(months), people),
            "sex": sex.repeat(months),
            "age": rng.integers(18, 80, people).repeat(months),
            "debt": debt,
            "late": late,
            "w": rng.choice([1.0, 3.0], people).repeat(months),
            "event": rng.logistic(size=len(debt)) < debt + np.roll(late, 1) - 4,
        }
    ).with_columns(sex=pl.when(pl.col("id") % 50 != 49).then("sex"))


@pytest.fixture(scope="module")
def run(fit_default, book):
    return fit_default(book, data={"weight": "w"}, features={"lags": []}, evaluation=KEYS)


def test_the_figures_equal_those_of_the_scored_rows(run, book):
    rows = run.predictions.filter(split="validation").join(book, on=["id", "t"])
    card = run.characteristics.filter("in_card", split="train")

    def points(name):
        bands = card.filter(pl.col("lower").is_not_null(), characteristic=name)
        assert not any(">" in text and ">=" not in text for text in run.scorecard["rule"])
        return bands["points"].gather(np.searchsorted(bands["lower"], rows[name], "right") - 1)

    def mean(values):
        return (values * pl.col("w")).sum() / pl.col("w").sum()

    expected = (
        rows.with_columns(debt_points=points("debt"))
        .group_by(value=pl.col("sex").fill_null("(missing)"))
        .agg(
            rows=pl.col("w").sum(),
            flagged=mean(pl.col("points") > 0),
            predicted=mean(pl.col("points_probability")),
            observed=mean(pl.col("label")),
            points=mean(pl.col("points")),
            debt=mean(pl.col("debt_points")),
        )
        .sort("value")
    )
    found = run.fairness.filter(model="scorecard", split="validation", column="sex").sort("value")
    assert found["value"].to_list() == expected["value"].to_list()
    for name in ("rows", "flagged", "predicted", "observed"):
        assert found[name].to_list() == pytest.approx(expected[name].to_list())
    assert set(found["reference"]) == {"f"}
    (men, women), line = (
        (expected.row(by_predicate=pl.col("value") == each, named=True) for each in ("<m>", "f")),
        found.row(by_predicate=pl.col("value") == "<m>", named=True),
    )
    assert line["ratio"] == pytest.approx(men["flagged"] / women["flagged"])
    assert 1 < line["ratio_lower"] < line["ratio"] < line["ratio_upper"]
    assert line["points_gap"] == pytest.approx(men["points"] - women["points"])
    assert line["characteristics"] == ["debt"]
    assert line["characteristic_gaps"] == pytest.approx([men["debt"] - women["debt"]])


def test_a_tiny_group_is_not_the_reference_and_an_unrelated_column_shows_no_gap(run):
    lines = run.fairness.filter(split="train")
    assert lines.filter(value="x")["flagged"].to_list() == [0, 0]
    assert set(lines.filter(column="sex")["reference"]) == {"f"}
    assert lines.filter(column="age")["ratio_lower"].max() <= 1
    assert lines.filter(model="stepwise")["points_gap"].is_null().all()


def test_a_protected_column_is_no_feature_and_scoring_does_not_need_it(run, book, fit_default):
    assert not {"sex", "age"} & set(run.characteristics["characteristic"])
    assert run.score(book.drop("sex", "age")).equals(run.score(book))
    for sections in (
        {"features": {"derived": {"years": "age - 18"}}},
        {"scorecard": {"bands": {"age": {}}}},
        {"scorecard": {"rules": ["age > 30"]}},
    ):
        with pytest.raises(InputError, match=r"it is in evaluation\.protected"):
            fit_default(book, evaluation=KEYS, **sections)
    with pytest.raises(InputError, match=r'no column "sexx".*"sex"'):
        fit_default(book, evaluation={"protected": ["sexx"]})


def test_evaluate_compares_the_groups_of_the_run_and_reports_them(run, book, tmp_path):
    later = book.with_columns(pl.col("id") + 10**6, pl.col("age") + 1)
    measured = run.evaluate(later.drop("sex"), output=tmp_path / "one")
    assert set(measured.fairness["value"]) == set(run.fairness.filter(column="age")["value"])
    assert any('no protected column "sex"' in each for each in measured.manifest["warnings"])
    run.evaluate(
        later, output=tmp_path / "two", overrides={"evaluation.protected": ["sex", "debt"]}
    )
    page = (tmp_path / "two" / "report.html").read_text()
    assert "The model reads debt." in page
    assert "&lt;m&gt;" in page
    assert "<m>" not in page


def test_the_gaps_of_a_card_of_rules_are_those_of_its_characteristics(fit, book):
    rules = [
        {"rule": r, "points": p} for r, p in (("debt > 0", 2), ("debt > 1", 1), ("late > 1", 5))
    ]
    card = {"enabled": True, "rules": rules, "search": False, "intercept": -2}
    run = fit(book, features={"lags": []}, scorecard=card, evaluation=KEYS)
    rows = run.predictions.join(book, on=["id", "t"])
    means = [rows.filter(sex=each)["debt"] for each in ("<m>", "f")]
    men, women = (2 * (debt > 0).mean() + (debt > 1).mean() for debt in means)
    line = run.fairness.filter(model="scorecard", value="<m>").row(0, named=True)
    assert line["characteristics"] == ["debt"]
    assert line["characteristic_gaps"] == pytest.approx([men - women])


def test_independent_rows_get_nearly_the_score_interval_of_statsmodels():
    line = np.repeat([0, 1], [4000, 2500])
    hit = np.r_[np.arange(4000) < 200, np.arange(2500) < 260] * 1.0
    limits = ratio_limits(share_sums(line, 2, hit, np.arange(len(line))), np.arange(2), 0)
    expected = confint_proportions_2indep(260, 2500, 200, 4000, "score", "ratio")
    assert [each[1] for each in limits] == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("shared", [False, True])
def test_the_interval_covers_the_true_ratio_of_clustered_weighted_rows(shared):
    """A cluster's rows share one chance. It is in one group, or has rows in both."""
    rng, cluster, covered = np.random.default_rng(0), np.arange(400).repeat(8), 0
    line = (np.arange(len(cluster)) if shared else cluster) % 2
    for _ in range(400):
        chance = rng.beta(0.3, 2.7, 400)[cluster] * np.where(line, 1, 0.5)
        hit, weight = (rng.random(len(line)) < chance) * 1.0, rng.choice([1, 4], 400)[cluster]
        lower, upper = ratio_limits(share_sums(line, 2, hit, cluster, weight), np.arange(2), 0)
        covered += lower[1] <= 2 <= upper[1]
    assert 0.925 <= covered / 400 <= 0.995
