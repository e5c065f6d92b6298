"""Intervals, costs, results by period, the frontier and reasons, against brute force."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from rareselect.evaluation import tables
from rareselect.stats.ranking import cell_edges, cell_of

MODELS = {"stepwise": ("score", "probability"), "scorecard": ("points", "points_probability")}


@pytest.fixture(scope="module")
def case(fit, ragged, naive_labels):
    frame = ragged(1, 900).with_columns(
        split=pl.when(pl.col("id") % 3 == 0).then(pl.lit("validation")).otherwise(pl.lit("train"))
    )
    run = fit(
        frame,
        split={"by": "column", "column": "split"},
        sample={"non_event_rate": 0.5},
        scorecard={"enabled": True, "inputs": "rules", "max_terms": 6, "c0": 0.0005},
    )
    labels, _ = naive_labels(frame)
    label = pl.Series([labels.get(key) for key in frame.select("id", "t").iter_rows()])
    scored = run.score(frame).with_columns(*frame.select("split", "x", "y", "kind"), label=label)
    return run, scored.drop_nulls("label")


@pytest.mark.parametrize("model", MODELS)
def test_each_cutoff_is_the_cheapest_in_training(case, model):
    run, scored = case

    def cost(split, cutoff, ratio):
        score, label = scored.filter(split=split).select(MODELS[model][0], "label").to_numpy().T
        flagged = score >= (np.inf if cutoff is None else cutoff)
        return (flagged & (label == 0)).sum() + ratio * (~flagged & (label == 1)).sum()

    choices = [None, *scored.filter(split="train", label=1)[MODELS[model][0]].unique()]
    rows = run.costs.filter(model=model).gather_every(3)
    assert rows.height == 4
    for row in rows.iter_rows(named=True):
        ratio = row["miss_cost"]
        assert row["train_cost"] == cost("train", row["cutoff"], ratio)
        assert row["train_cost"] == min(cost("train", choice, ratio) for choice in choices)
        assert row["validation_cost"] == cost("validation", row["cutoff"], ratio)
        trivial = min(cost("validation", cutoff, ratio) for cutoff in (None, -np.inf))
        assert row["validation_cost_without_model"] == trivial


@pytest.mark.parametrize("model", MODELS)
def test_results_by_period(case, model):
    run, scored = case
    score, probability = MODELS[model]
    table = run.periods.filter(model=model)
    assert table["rows"].sum() == scored.height
    for row in table.iter_rows(named=True):
        rows = scored.filter(split=row["split"], t=row["period"])
        assert (row["rows"], row["events"]) == (rows.height, rows["label"].sum())
        assert row["predicted"] == pytest.approx(rows[probability].mean())
        assert row["auc"] == pytest.approx(roc_auc_score(rows["label"], rows[score]))


def test_the_frontiers_chosen_card_has_the_cards_figures(case):
    run, scored = case
    (chosen,) = run.frontier.filter("chosen").iter_rows(named=True)
    assert run.frontier["size"].is_sorted() and run.frontier.height > 1
    assert chosen["rules"] == run.scorecard["rule"].to_list()[:-1]
    for split in ("train", "validation"):
        points, label = scored.filter(split=split).select("points", "label").to_numpy().T
        assert chosen[f"{split}_auc"] == pytest.approx(roc_auc_score(label, points))
        assert chosen[f"{split}_captured"] == pytest.approx((points[label == 1] > 0).mean())
        alarms = (points[label == 0] > 0).mean()
        assert chosen[f"{split}_false_positive_rate"] == pytest.approx(alarms)
        assert chosen[f"{split}_error"] == pytest.approx(((points > 0) != label).mean())


def test_reasons_are_the_rules_that_added_the_most_points(case):
    run, scored = case
    adding = run.scorecard.head(-1).filter(pl.col("points") > 0)
    adding = adding.sort("points", descending=True, maintain_order=True)["rule"].to_list()
    conditions = (
        rule.replace("not missing", "not null").replace("missing", "null") for rule in adding
    )
    holds = scored.select(pl.sql_expr(text).alias(str(k)) for k, text in enumerate(conditions))
    expected = [
        [r for r, held in zip(adding, row, strict=True) if held][:4] for row in holds.rows()
    ]
    assert scored["reasons"].to_list() == expected
    assert max(map(len, expected)) > 1


@pytest.mark.parametrize("copies", [1, 8])
def test_intervals_cover_the_truth_however_often_an_entity_repeats(copies):
    rng, shift, covered = np.random.default_rng(copies), 1.5, []
    label = np.arange(3000) < 100
    cut = np.quantile(rng.normal(size=1_500_000) + shift * np.tile(label, 500), 0.9)
    for _ in range(200):
        score = rng.normal(size=len(label)) + shift * label
        edges = cell_edges(score[label])
        counts = np.zeros((2, 40, len(edges) + 1), np.int64)
        place = (label * 1, rng.integers(40, size=len(label)), cell_of(score, edges))
        np.add.at(counts, place, copies)
        total = counts.sum(axis=1)
        top = tables.lift(total, counts).filter(top_fraction=0.1).row(0, named=True)
        whole = total.sum(axis=1, keepdims=True)
        ranked = tables.metrics(total, counts, whole, np.array([0.03])).row(0, named=True)
        covered.append(
            [
                top["captured_lower"] <= norm.sf(cut - shift) <= top["captured_upper"],
                ranked["auc_lower"] <= norm.cdf(shift / np.sqrt(2)) <= ranked["auc_upper"],
            ]
        )
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.04)


def test_a_runs_intervals_do_not_narrow_when_entities_repeat(fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    once = pl.DataFrame({"id": np.arange(3000), "x": x, "event": rng.logistic(size=3000) < x - 3})
    frames = (once, pl.concat([once] * 6))
    metrics = [
        fit(frame, data={"time": None}, features={"interactions": 1}).metrics for frame in frames
    ]
    widths = [(table["auc_upper"] - table["auc_lower"]).item() for table in metrics]
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_a_top_of_two_events_claims_no_more_than_two_rows_can():
    score = np.arange(2000.0)
    label = (score % 10 == 0) | (score > 1990)
    by_group = np.zeros((2, 40, 2 * label.sum() + 1), np.int64)
    np.add.at(
        by_group, (label * 1, np.arange(2000) % 37, cell_of(score, cell_edges(score[label]))), 1
    )
    top = tables.lift(by_group.sum(axis=1), by_group).row(0, named=True)
    assert top["rows"] == top["events"] == pytest.approx(top["events_upper"]) == 2
    assert top["events_lower"] == pytest.approx(2 * 0.025**0.5)
