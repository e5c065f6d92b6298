"""The page in each of its states. Its figures are read back and compared with the tables."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest

import rareselect
from rareselect.report import charts
from rareselect.report.page import render
from rareselect.report.svg import Chart, ChartAxis, Series
from rareselect.report.view import View
from rareselect.report.wording import rate
from tests.report.conftest import CARD, MARKUP, PLAIN, SPLIT
from tests.report.reading import number, section, sections, tables, text
from tests.support import folder_of


@pytest.fixture(scope="module")
def page(run, drawn):
    return drawn(run)


def first_screen(run):
    return text(section(render(run), "headline"))


def edited(run, **entries):
    return replace(run, manifest=run.manifest | entries)


def test_a_run_publishes_every_section_and_lists_them(run, page):
    published = Path(folder_of(run), "report.html").read_text(encoding="utf-8")
    assert published == re.sub(r"<svg.*?</svg>\n", "<svg></svg>", page, flags=re.S)
    assert sections(page) == [
        *("headline", "card", "characteristics", "performance", "comparisons", "segments", "bands"),
        *("costs", "periods", "method", "search", "terms", "folds", "frontier", "solver", "data"),
        *("rows", "settings"),
    ]
    contents = re.search("<nav.*</nav>", page, re.S)[0]
    assert re.findall(r'href="#(\w+)"', contents) == sections(page)[1:]
    assert page.count("<svg") >= 8 and "@import" not in page and "<script" not in page
    assert f"Model {run.manifest['model_id']}" in text(page)


def test_the_first_screen_has_the_tables_figures(run):
    said, which = first_screen(run), {"model": "scorecard", "split": "validation"}
    line = run.metrics.filter(**which).row(0, named=True)
    line |= {name: run.manifest[name]["validation"] for name in ("rows", "events")}  # not weighted
    top = run.lift.filter(**which, top_fraction=0.05).row(0, named=True)
    paired = run.comparisons.filter(**which, against="old").row(0, named=True)
    for phrase in (
        "Whether event happens for the first time within the next 2 periods, for each id",
        "{rows:,} rows of {entities} entities, with {events} event rows from {event_entities} ",
        "AUC {auc:.3f} (95% interval {auc_lower:.3f} to {auc_upper:.3f}), Gini {gini:.3f}",
        "KS {ks:.3f}",
    ):
        assert phrase.format(**line) in said
    assert f"catches {top['events']:.0f} of the {line['events']} event rows" in said
    assert "range {events_lower:.0f} to {events_upper:.0f}".format(**top) in said
    assert top["tied_rows"] and f"among {top['tied_rows']:,.0f} rows that tie" in said
    assert "ranks better than old" in said
    difference = "{difference:+.3f} ({difference_lower:+.3f} to {difference_upper:+.3f})"
    assert difference.format(**paired) in said


def test_the_tables_on_the_page_are_the_saved_ones(run, page):
    which = {"model": "scorecard", "split": "validation"}
    for name, saved in (("bands", run.calibration), ("segments", run.segments)):
        shown = tables(section(page, name))[0]
        for line, row in zip(shown, saved.filter(**which).to_dicts(), strict=True):
            counts = [number(line[heading]) for heading in ("Rows", "Events", "Event entities")]
            assert counts == [round(row["rows"]), row["events"], row["event_entities"]]
            limits = [number(end) for end in line["95% interval"].split(" to ")]
            assert limits == pytest.approx([row["observed_lower"], row["observed_upper"]], rel=0.05)
    for line in tables(section(page, "costs"))[0]:
        lower, upper = map(number, line["95% interval"].split(" to "))
        assert lower <= number(line["Cost"]) < upper
    frontier = tables(section(page, "frontier"))[0]
    assert frontier[0]["What this size adds"] == run.frontier["rules"][0][0]
    assert run.frontier["rules"][1][1] in " ".join(line["What this size adds"] for line in frontier)
    assert "ends at 2 rules because that is the limit" in text(page)
    rule = run.folds.filter(kind="rule", in_model=True).row(0, named=True)
    assert f"Chosen again in {rule['folds']} of 2 folds" in text(section(page, "card"))


def test_a_cut_off_that_costs_more_than_no_model_has_a_note(run):
    dearer = pl.col("validation_cost_without_model") + (pl.col("miss_cost") == 5)
    page = render(replace(run, costs=run.costs.with_columns(validation_cost=dearer)))
    lines = tables(section(page, "costs"))[0]
    assert [line["Cost of a miss"] for line in lines if line["Note"]] == ["5"]


@pytest.mark.parametrize(
    ("share", "events", "written"),
    [
        (0.0000064, 0, "0.00064%"),
        (0.0349, 3, "3.5%"),
        (0.0349, 80, "3.5%"),
        (0.0349, 5000, "3.49%"),
        (0.0996, 80, "10%"),
        (3 / 12, 3, "25%"),
        (0.996, 3, "over 99%"),
        (0, 0, "0%"),
    ],
)
def test_a_rate_has_two_digits_or_with_many_events_three(share, events, written):
    assert rate(share, events) == written


def test_names_and_warnings_stay_text(run):
    page = render(edited(run, warnings=[MARKUP]))
    assert "<script" not in page and "<li>&lt;script&gt;$x^$&amp;</li>" in section(page, "headline")
    assert MARKUP in text(section(page, "segments"))


@pytest.mark.parametrize("status", ["optimal", "node_limit"])
def test_an_approximate_bound_is_never_called_a_proof(run, status):
    def claims(scope):
        solver = run.manifest["solver"] | {"status": status, "scope": scope}
        return re.findall(r"\bproved|\bproof|No card in", text(render(edited(run, solver=solver))))

    assert claims("restricted") and not claims("approximate")


def test_a_guided_card_shows_its_guide_and_claims_no_test(run):
    lines = run.comparisons.filter(against="old", model="scorecard").with_columns(
        against=pl.lit("guide"), difference=-0.02, difference_lower=-0.03, difference_upper=-0.01
    )
    scorecard = run._model.scorecard.model_copy(update={"guided": True})
    guided = replace(run, comparisons=lines, _model=run._model.with_predictors(scorecard))
    guided = edited(guided, guide={"trees": 90, "rows": 9, "features": 5})
    said, page = first_screen(guided), render(guided)
    assert "worse than the boosted guide" in said and "-0.020 (-0.030 to -0.010)" in said
    assert "on a weighted sample" in said and "passed no significance test" in said
    assert "guide of 90 trees" in text(page) and "significance" not in text(render(run))
    assert tables(section(page, "comparisons"))[0][0]["Verdict"] == "worse"
    assert "significance" not in render(edited(run, guide={"trees": 0, "rows": 9, "features": 5}))


def test_the_method_names_only_the_settings_that_were_used(run, page):
    best = run.manifest["selection"]["best_left_out"]
    said = text(section(page, "method"))
    assert "a chance of 60% of going to training" in said
    assert "a random 50% of the other rows, each of which stands for 2." in said
    assert "no other candidate cleared the threshold" in said
    assert f"{best['term']}, with |t| = {abs(best['t']):.2f}" in said
    assert "train_fraction" in page and "fdr_level" not in page


def test_an_evaluation_and_a_folder_of_format_1(run, frame):
    measured = run.evaluate(frame, overrides=["evaluation.segments=['kind']"])
    page = Path(measured.path, "report.html").read_text(encoding="utf-8")
    assert {"card", "segments"} <= set(sections(page)) and "method" not in sections(page)
    assert "Nothing was fitted to them" not in text(page) and run.manifest["model_id"] in page
    assert f"AUC {measured.metrics['auc'][0]:.3f}" in text(measured._repr_html_())
    old = rareselect.load(Path(__file__).parents[1] / "fixtures" / "format-1" / "run")
    assert all(rule in text(old._repr_html_()) for rule in old.scorecard["rule"][:-1])
    assert "frontier" in sections(render(old))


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
        ({"selection": {"threshold": 500.0}}, "Nothing was selected", "periods"),
        ({"selection": {"max_terms": 1}}, "The search stopped at its limit. It ended", "card"),
        ({"selection": {"force": ["y"]}}, "forced; not tested", "card"),
        ({"split": {"by": "none"}}, "Not validated. There are no validation rows", "card"),
        ({"split": {"by": "time", "validation_from": 7}}, "Rows from 7 on were held out", "card"),
        (
            {"data": {"time": None, "entity": None, "trust": ["x"]}},
            "on the same row, for each row.",
            "periods",
        ),
        ({"scorecard": CARD | {"c0": 0.9}}, "The card has no rules", "card"),
        ({"scorecard": CARD | {"inputs": "values"}}, "for each unit; if missing, take", ""),
        ({"scorecard": CARD, "selection": {"model": "none"}}, "There was no search", "terms"),
    ],
)
def test_each_kind_of_run(fit, panel, page, settings, said, absent):
    frame = panel.with_columns(x=pl.col("x").round())
    if "data" in settings:
        frame = frame.drop("t", "id").with_columns(event=pl.col("x") + pl.col("event") > 1)
    run = fit(frame, **{"split": SPLIT, "features": PLAIN} | settings)
    other = Path(folder_of(run), "report.html").read_text(encoding="utf-8")
    assert said in text(other) and said not in text(page)
    if absent == "card":
        assert "<table" not in section(other, "card") and sections(other)
    else:
        assert absent not in sections(other)
    assert ("train_fraction" in other) == ("split" not in settings)
    assert first_screen(run) in text(run._repr_html_())


def test_without_validation_events_the_figures_are_those_of_training(fit, panel):
    safe = (pl.col("event").max().over("id") == 0) & (pl.col("id") % 2 == 0)
    part = pl.when(safe).then(pl.lit("validation")).otherwise(pl.lit("train"))
    split = {"by": "column", "column": "part"}
    run = fit(panel.with_columns(part=part), split=split, features=PLAIN)
    assert "validation rows have no events" in first_screen(run)
    assert "On training rows, the stepwise model has" in first_screen(run)
    assert "The column part says" in text(render(run)) and "train_fraction" not in render(run)


def test_a_column_that_splits_by_time_is_shown_as_such(run):
    later = (pl.col("period") > 5) == (pl.col("split") == "validation")
    page = render(replace(run, periods=run.periods.filter(later)))
    assert "not been tested on later periods" in first_screen(run)
    assert "not been tested" not in page and "after the dotted line" in page
    splits = [line["Split"] for line in tables(section(page, "periods"))[0]]
    assert (splits[0], splits[-1]) == ("training", "validation")


def test_thin_periods_are_pooled_and_lose_no_event(fit):
    """Risk rises with time and hardly with anything else, as it does for a stay in hospital."""
    rng, row = np.random.default_rng(0), np.arange(4000)
    x = row / 1000 + rng.normal(0, 0.2, len(row))
    frame = pl.DataFrame({"id": row % 10, "t": row // 10, "x": x})
    frame = frame.with_columns(event=x + rng.normal(size=len(row)) > 4)
    run = fit(frame, data={"horizon": 0}, features=PLAIN)
    (lines,) = tables(section(render(run), "periods"))
    events = [number(line["Events"]) for line in lines]
    assert sum(events) == frame["event"].sum() and len(lines) < 25
    for line, count in zip(lines, events, strict=True):
        first, last = map(int, line["Period"].split(" to "))
        pool = frame.filter(pl.col("t").is_between(first, last))
        assert (pool.height, pool["event"].sum()) == (number(line["Rows"]), count)
    scored = pool.with_columns(score=run.score(pool)["score"])
    pairs = scored.filter("event").join(scored.filter(~pl.col("event")), "t")
    by_event = pairs.group_by("id", "t").agg(
        (pl.col("score") - pl.col("score_right")).sign().mean()
    )
    wins = (by_event["score"].mean() + 1) / 2
    assert number(lines[-1]["AUC"]) == pytest.approx(wins, abs=0.006)
    within, auc = run.metrics.select("auc_within_periods", "auc").row(0)
    assert f"the AUC is {within:.3f} for the stepwise model, not {auc:.3f}" in first_screen(run)
