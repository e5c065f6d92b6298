import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest

from rareselect.report import charts
from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.view import View

MARKUP = "<script>$x^$&"
CARD = {"enabled": True, "max_terms": 2, "points": 2}
SPLIT = {"by": "entity"}
PLAIN = {"interactions": 1, "tails": False}


def sections(page):
    assert not re.search(r"\b(None|nan|inf)\b", re.sub(r"<style.*?</style>", "", page, flags=re.S))
    found = re.findall(r'<section id="(\w+)"', page)
    assert "settings" in found
    return found


@pytest.fixture(scope="module")
def run(fit, panel):
    frame = panel.rename({"x": MARKUP + "long" * 60})
    return fit(frame, split=SPLIT, features=PLAIN, scorecard=CARD)


@pytest.fixture(scope="module")
def page(run, drawn):
    return drawn(run)


def test_a_run_publishes_every_section_with_the_card_first(run, page):
    published = Path(run.path, "report.html").read_text(encoding="utf-8")
    assert published == re.sub(r"<svg.*?</svg>\n", "<svg></svg>", page, flags=re.S)
    assert [name for name in sections(page) if name != "warnings"] == [
        *("headline", "card", "performance", "bands", "costs", "periods", "search"),
        *("terms", "recurring", "frontier", "solver", "data", "rows", "settings"),
    ]
    assert page.count("<svg") >= 8 and 'id="tree"' in page
    top = run.lift.filter(model="scorecard", split="validation", top_fraction=0.05)
    lift, lower, upper = top.select("lift", "lift_lower", "lift_upper").row(0)
    assert f"{lift:.1f}&times;" in page and f"interval {lower:.1f} to {upper:.1f}" in page


def test_the_page_stands_alone(page):
    ids = re.findall(r'\bid="([^"]*)"', page)
    assert len(ids) == len(set(ids))
    targets = re.findall(r'(?:href="|src="|url\()([^")]*)', page)
    assert targets and set(targets) <= {f"#{name}" for name in ids}
    assert "@import" not in page


def test_names_and_warnings_stay_text(run, drawn):
    page = drawn(replace(run, manifest=run.manifest | {"warnings": [MARKUP]}))
    assert "<script" not in page and "<li>&lt;script&gt;$x^$&amp;</li>" in page
    assert sections(page)[0] == "warnings"


def test_a_chart_keeps_text_and_neither_reads_nor_changes_settings(real_draw):
    line = Series(MARKUP, [0, 1], [None, 1], "black")
    across = ChartAxis(MARKUP, lambda place: "b" if place else MARKUP, "integer", (-0.3, 1.3))
    chart = Chart("a", "", across, ChartAxis(MARKUP), [line])
    image = real_draw(chart)
    assert list(ElementTree.fromstring(image).itertext()).count(MARKUP) == 4
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9}):
        assert real_draw(chart) == image
        assert matplotlib.rcParams["text.usetex"]


def ticks(image):
    return [text.text for text in ElementTree.fromstring(image).findall(".//{*}text")]


def test_ticks_are_round_shares_and_whole_steps(run, real_draw):
    gains = ticks(real_draw(charts.gains(View.of(run))))
    assert gains[:4] == ["0.1%", "1%", "10%", "100%"]
    assert gains[5:11] == ["0%", "20%", "40%", "60%", "80%", "100%"]
    one_step = View.of(replace(run, steps=run.steps.head(1)))
    assert ticks(real_draw(charts.loss(one_step)))[:2] == ["1", "Step"]


def test_a_single_period_is_labelled(run, real_draw):
    view = View.of(replace(run, periods=run.periods.filter(period=3)))
    assert ticks(real_draw(charts.period_auc(view)))[:2] == ["3", "Period"]


@pytest.mark.parametrize(
    ("settings", "said", "absent"),
    [
        ({"selection": {"threshold": 500.0}}, "Nothing was selected", "headline"),
        ({"selection": {"model": "none"}}, "There was no search", "terms"),
        ({"scorecard": {"enabled": False}}, "There is no card", "solver"),
        ({"split": {"by": "none"}}, "There are no validation rows", None),
        ({"split": {"by": "time", "validation_from": 7}}, "after the dotted line", None),
        ({"data": {"time": None}}, "on the same row, for each", "periods"),
        ({"scorecard": CARD | {"inputs": "values"}}, "times that value", None),
    ],
)
def test_each_kind_of_run(fit, panel, drawn, page, settings, said, absent):
    defaults = {"split": SPLIT, "features": PLAIN, "scorecard": CARD | {"max_terms": 1}}
    frame = panel.with_columns(x=pl.col("x").round())
    if "data" in settings:
        frame = frame.drop("t").with_columns(event=pl.col("x") + pl.col("event") > 1)
    other = drawn(fit(frame, **defaults | settings))
    assert said in other and said not in page
    assert absent not in sections(other) and absent in [None, *sections(page)]


def test_without_validation_events_the_figures_are_those_of_training(fit, panel, drawn):
    safe = (pl.col("event").max().over("id") == 0) & (pl.col("id") % 2 == 0)
    part = pl.when(safe).then(pl.lit("validation")).otherwise(pl.lit("train"))
    split = {"by": "column", "column": "part"}
    page = drawn(fit(panel.with_columns(part=part), split=split, features=PLAIN, scorecard=CARD))
    assert sections(page)[0] == "warnings"
    assert "validation rows have no events" in page and "Scorecard, on training rows" in page


def test_a_long_panel_lists_only_its_latest_periods(fit, drawn):
    rng, row = np.random.default_rng(0), np.arange(4000)
    x = rng.normal(size=len(row))
    event = x + rng.normal(size=len(row)) > 2
    frame = pl.DataFrame({"id": row % 10, "t": row // 10, "x": x, "event": event})
    page = drawn(fit(frame, data={"horizon": 0}, features=PLAIN))
    assert "periods" in sections(page) and "the last 24 of 400 periods" in page
    assert len(page) < 400_000
