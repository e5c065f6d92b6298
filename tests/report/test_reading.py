"""Tables and charts that a reader could once misread."""

import datetime as dt
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.report import charts
from rareselect.report.page import render
from rareselect.report.periods import pooled_results
from rareselect.report.view import View
from tests.report.conftest import PLAIN
from tests.report.reading import in_range, number, section, sections, tables, text

JUDGED = {"model": "scorecard", "split": "validation"}


def headline(run, **entries):
    return section(render(replace(run, manifest=run.manifest | entries)), "headline")


def with_bands(run, *bands):
    """Give the card these bands: rows, events, the predicted rate, and the two limits."""
    names = ["rows", "events", "predicted", "observed_lower", "observed_upper"]
    given = pl.DataFrame(bands, names, orient="row").with_columns(
        observed=pl.col("events") / pl.col("rows"), event_entities="events"
    )
    lines = run.calibration.filter(**JUDGED).head(1).drop(given.columns).join(given, how="cross")
    others = run.calibration.remove(**JUDGED)
    return replace(run, calibration=pl.concat([others, lines], how="diagonal_relaxed"))


def test_bands_are_marked_from_their_exact_figures(run):
    bands = (60, 5, 0.23, 0.028, 0.19), (12, 3, 0.3, 0.055, 0.57), (99, 30, 0.2101, 0.2104, 0.4)
    lines = tables(section(render(with_bands(run, *bands)), "bands"))[0]
    assert (lines[0]["Predicted"], lines[0]["95% interval"]) == ("23%", "2.8% to 19%")
    assert lines[1]["Observed"] == "25%"
    assert [line["Note"] for line in lines] == ["overstates risk", "", "understates risk"]


def test_errors_that_cancel_are_a_worry_and_one_unlucky_band_is_not(run):
    low, high = (4000, 80, 0.0145, 0.016, 0.025), (3600, 180, 0.06, 0.043, 0.058)
    said = text(headline(with_bands(run, low, high, (2400, 240, 0.1, 0.09, 0.11))))
    assert "The risk is off for many rows." in said and "76% for the scorecard" in said
    unlucky = with_bands(run, low, (2400, 240, 0.1, 0.09, 0.11))
    assert "off for many rows" not in text(headline(unlucky))


def test_a_warning_does_not_hide_that_later_periods_were_not_tested(run):
    assert "not been tested on later periods" in text(headline(run, warnings=["Odd."]))


def test_adjustments_are_listed_apart_from_warnings(run):
    page = headline(run, adjustments=["Left out <a>."], warnings=["Odd."])
    adjusted, warned = (
        text(re.search(rf'<dd id="{name}".*?</dd>', page, re.S)[0])
        for name in ("adjustments", "warnings")
    )
    assert adjusted == "Left out <a>." and "Odd." in warned and "Left out" not in warned
    assert "adjusted" not in headline(run, adjustments=[])


def test_an_evaluation_says_only_what_was_checked(run, frame):
    measured = run.evaluate(frame)
    for fitted, said in (
        (None, "Whether the model was fitted to any of them was not checked."),
        ({"checked": False, "measured": 0}, "was not checked."),
        ({"checked": True, "measured": 0}, "none is among the rows that the model was fitted to"),
        ({"checked": True, "measured": 1200}, "1,200 of these rows may have been used to fit"),
    ):
        shown = text(headline(measured, fitted_rows=fitted))
        assert (
            said in shown and len(re.findall("not checked|none is among|used to fit", shown)) == 1
        )


def test_each_top_has_the_total_to_review_from(run, frame):
    measured = run.evaluate(frame, overrides=["evaluation.predictions=true"])
    for model, column in (("scorecard", "points"), ("stepwise", "score")):
        ranked = measured.predictions.sort(column, descending=True)
        reached = ranked["weight"].cum_sum()
        for rows, cutoff in measured.lift.filter(model=model).select("rows", "cutoff").rows():
            assert cutoff == ranked.filter(reached >= rows - 1e-6)[column][0]
    page, tops = render(run), run.lift.filter(**JUDGED, top_fraction=0.05)
    (line,) = (n for n in tables(section(page, "performance"))[2] if n["Riskiest"] == "5%")
    assert number(line["Review from"]) == tops["cutoff"].item()
    assert f"Review from a total of {line['Review from']} upwards" in text(page)


def test_the_frontier_compares_cards_at_one_share_and_says_what_one_more_buys(run):
    shorter = replace(run, frontier=run.frontier.with_columns(chosen=pl.col("size") == 1))
    page, caught = section(render(shorter), "frontier"), run.frontier["validation_captured_top_5"]
    shown = [number(line["Events in top 5%"]) for line in tables(page)[0]]
    assert shown == pytest.approx(caught.to_list(), abs=0.0006)
    assert f"riskiest 5% from {caught[0]:.1%} to {caught[1]:.1%}" in text(page)
    assert "kept no card" not in page
    gapped = run.frontier.with_columns(size=3 * pl.col("size") - 2)
    assert "kept no card of size 2 or 3" in render(replace(run, frontier=gapped))


def test_periods_have_intervals_and_a_caption_from_them(run):
    lower, upper = (pl.col("auc") + side for side in (-0.007, 0.007))
    tight = run.periods.with_columns(
        pl.col("rows", "events") * 100, auc_lower=lower, auc_upper=upper
    )
    page = section(render(replace(run, periods=tight)), "periods")
    assert "moves its AUC by up to 0.007 either way" in text(page)
    for line, row in zip(tables(page)[0], tight.filter(**JUDGED).to_dicts(), strict=True):
        assert line["AUC's 95% interval"] == "{auc_lower:.3f} to {auc_upper:.3f}".format(**row)
        limits = [number(end) for end in line["95% interval"].split(" to ")]
        assert limits == pytest.approx([row["observed_lower"], row["observed_upper"]], rel=0.05)


def test_a_pool_of_every_period_has_about_the_whole_splits_interval(run, monkeypatch):
    monkeypatch.setattr("rareselect.report.periods._FEWEST_EVENTS", 10**6)
    pool = pooled_results(View.of(run), "scorecard").row(0, named=True)
    whole = run.metrics.filter(**JUDGED).row(0, named=True)
    width = whole["auc_upper"] - whole["auc_lower"]
    assert pool["auc_upper"] - pool["auc_lower"] == pytest.approx(width, rel=0.15)
    independent = 2 * 1.96 * pool["observed"] / np.sqrt(whole["event_entities"])
    assert pool["observed_upper"] - pool["observed_lower"] == pytest.approx(independent, rel=0.15)


@pytest.mark.parametrize("months", [7, 12, 17, 30])
def test_an_axis_of_dates_has_several_labels(run, real_draw, months):
    days = [dt.date(2020 + k // 12, 1 + k % 12, 1) for k in range(months)]
    table = pl.concat([run.data_periods.head(1)] * months).with_columns(period=pl.Series(days))
    image = real_draw(charts.data_counts(View.of(replace(run, data_periods=table))))
    labels = list(ElementTree.fromstring(image).itertext())
    assert sum(label.startswith("202") for label in labels) >= 4
    assert any(label.startswith("First events") for label in labels)


def test_events_that_all_count_are_all_drawn(fit, panel):
    run = fit(panel, data={"recurring": True}, features=PLAIN)
    _, events = charts.data_counts(View.of(run)).series
    counts = run.data_periods["events"]
    assert events.label.startswith("Events") and events.y == (counts / counts.max()).to_list()


def test_one_event_does_not_stretch_the_calibration_chart(run):
    firm = [(1000, n, n / 1000, n / 1500, n / 700) for n in (10, 30, 90)]
    stretched = with_bands(run, (10**6, 1, 1e-7, 2e-8, 6e-6), *firm)
    chart = charts.calibration(View.of(stretched))
    low, high = chart.x.limits
    assert chart.series[0].x == [0.01, 0.03, 0.09] and high / low < 2000 and len(chart.x.ticks) > 1


def test_a_limit_in_the_risk_table_holds_for_the_highest_total_of_its_line(fit):
    x = np.repeat([0.0, 1, 2, 3], [20, 6000, 150, 200])
    frame = pl.DataFrame({"id": np.arange(len(x)), "x": x, "event": np.arange(len(x)) >= 6330})
    rules = [{"rule": f"x >= {cut}", "points": 1} for cut in (1, 2, 3)]
    card = {"enabled": True, "search": False}
    card["rules"] = [*rules, {"rule": "(intercept)", "points": -3}]
    run = fit(frame, data={"time": None}, selection={"model": "none"}, scorecard=card)
    lines = tables(section(render(run), "card"))[-1]
    assert [line["Total"] for line in lines] == ["-2 or less", "-1", "0 or more"]
    for total, upper in run.risk.select("points", "observed_upper").rows()[1:3]:
        (line,) = (line for line in lines if in_range(line["Total"], total))
        assert number(line["Risk"].removeprefix("below ")) == pytest.approx(upper, rel=0.05)
    assert sum(number(line["Rows"]) for line in lines) == frame.height


def test_on_a_phone_each_figure_carries_its_heading(run):
    page = section(render(run), "bands")
    headings = re.findall(r'<td data-heading="([^"]*)"', page)
    assert " wide" in page and headings[: len(first := list(tables(page)[0][0]))] == first


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_folder_claims_nothing_that_it_did_not_keep(version):
    page = render(rareselect.load(Path(__file__).parents[1] / f"fixtures/format-{version}/run"))
    assert "periods" in sections(page) and "characteristics" not in sections(page)
    assert "Review from" not in page and "Events in top" not in page
    assert "95% interval" not in section(page, "periods")
