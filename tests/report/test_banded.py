"""The banded card as it is printed, and the charts that show whether it holds up."""

import html
import re
import tomllib
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from rareselect.report.page import render
from tests.report.conftest import MARKUP, PLAIN
from tests.report.reading import in_range, number, section, sections, tables, text

BANDS = {
    "score": {"cuts": [600, 700], "points": [5, 0, -4], "missing": 2},
    "fading": {"cuts": [0], "points": [0, 3]},
    "flipping": {"cuts": [0], "points": [0, 3]},
    "age": {"cuts": [30, 60], "points": [2, 0, 1]},
    "region": {"groups": [[MARKUP, "east"], ["south"]], "points": [-2, 2]},
}
KEYS = {
    "data": {"horizon": 0},
    "split": {"by": "time", "validation_from": 4},
    "features": PLAIN | {"labels": {"score": "Bureau score"}},
    "selection": {"model": "none"},
}
CARD = {"enabled": True, "inputs": "bands", "search": False, "bands": BANDS}


@pytest.fixture(scope="module")
def frame():
    """From period 4 on, `fading` stops mattering and `flipping` turns round."""
    rng, row = np.random.default_rng(0), np.arange(12000)
    score, age = rng.integers(50, 80, len(row)) * 10.0, rng.integers(18, 80, len(row))
    fading, flipping, spare, noise = rng.normal(size=(4, len(row))).round(2)
    region, is_early = rng.choice([MARKUP, "east", "south", "west"], len(row)), row % 8 < 4
    risk = -4 + (650 - score) / 80 + 1.5 * (fading >= 0) * is_early + 0.8 * spare
    risk += 1.5 * ((flipping >= 0) == is_early) - 0.6 * (region == "south")
    score[rng.random(len(row)) < 0.1] = np.nan
    columns = {"score": score, "age": age, "region": region, "fading": fading}
    columns |= {"flipping": flipping, "spare": spare, "noise": noise}
    event = rng.logistic(size=len(row)) < risk
    return pl.DataFrame({"id": row // 8, "t": row % 8, "event": event} | columns).fill_nan(None)


@pytest.fixture(scope="module")
def run(fit, frame):
    return fit(frame, **KEYS, scorecard=CARD | {"scaling": {"score": 600, "odds": 50, "pdo": 20}})


@pytest.fixture(scope="module")
def page(run):
    return render(run)


def parts(page, kind):
    """Return the heading, the text and the table of each box or chart."""
    found = re.findall(rf'<div class="{kind}">.*?</table>', page, re.S)
    plain = (re.sub(r"<table [^>]*>", "<table>", each) for each in found)
    return {
        re.sub(r"^\d+ ", "", text(re.search("<h3>.*?</h3>", each)[0])): (text(each), *tables(each))
        for each in plain
    }


def fits(label, x):
    if x is None or label == "missing":
        return x is None and label == "missing"
    if isinstance(x, str):
        return f"'{x}'" in label or label == "any other value"
    return in_range(
        re.sub(r"(\S+) to under", r"at least \1 and below", label).replace("under", "below"), x
    )


def test_the_printed_card_gives_the_models_totals_and_scaled_scores(run, frame, page):
    boxes, some = parts(page, "characteristic"), frame.head(300)
    scores = run.score(some)
    for heading, column in (("Points", "points"), ("Scaled", "scaled_score")):
        start = re.search(rf'characteristic start.*?class="{heading.lower()}">(-?\d+)', page, re.S)
        totals = [
            int(start[1])
            + sum(
                next(
                    int(n[heading])
                    for n in lines
                    if fits(n["Band"].removesuffix(" neutral"), row[name])
                )
                for name, (_, lines) in boxes.items()
            )
            for row in some.rename({"score": "Bureau score"}).to_dicts()
        ]
        assert totals == scores[column].to_list()
    assert "<script" not in page and "rule" not in text(section(page, "card")).lower()
    assert "scorecard of 5 characteristics" in text(run._repr_html_())


def test_each_band_has_its_training_evidence_and_each_box_its_marks(frame, page):
    boxes, train = parts(page, "characteristic"), frame.filter(pl.col("t") < 4)
    line, low = boxes["Bureau score"][1][0], train.filter(pl.col("score") < 600)
    assert number(line["Events"]) == low["event"].sum()
    assert number(line["Share"]) == pytest.approx(low.height / train.height, abs=0.005)
    assert number(line["Rate"]) == pytest.approx(low["event"].mean(), abs=0.005)
    assert all("given" in said for said, _ in boxes.values())
    assert [name for name, (said, _) in boxes.items() if "turns" in said] == ["age"]
    assert "against its own trend" in boxes["region"][0]
    assert "against" not in boxes["Bureau score"][0] and "Approved by" in page


def test_the_text_to_paste_gives_the_same_card(fit, run, frame, page):
    pasted = html.unescape(re.search('<pre id="bands-toml">(.*?)</pre>', page, re.S)[1])
    again = fit(frame, **KEYS, scorecard=CARD | tomllib.loads(pasted)["scorecard"])
    assert again.scorecard.select("rule", "points").equals(run.scorecard.select("rule", "points"))


def test_a_reader_sees_which_characteristics_weaken(run, page):
    charts = parts(page, "profile")
    assert set(charts) == {"Bureau score", "fading weakens", "flipping reverses", "age", "region"}
    said, lines = charts["fading weakens"]
    saved = run.characteristics.filter(pl.col("rows") > 0, characteristic="fading")
    train, held = saved.partition_by("split")
    assert f"IV {train['iv'].sum():.3f} on training, {held['iv'].sum():.3f} on validation" in said
    assert lines[0]["Events"] == f"{train['events'][0]} {held['events'][0]}"
    worries = text(section(page, "headline"))
    assert "flipping points the other way" in worries and "fading keeps" in worries
    assert "score keeps" not in worries


def test_the_strongest_features_left_off_are_listed(run, page):
    first, *_ = tables(section(page, "characteristics"))[-1]
    iv = run.characteristics.filter(characteristic="spare", split="validation")["iv"].sum()
    assert (first["Feature"], first["IV, validation"]) == ("spare", f"{iv:.3f}")


def test_an_evaluation_is_compared_with_the_cards_own_counts(run, frame, page):
    later = render(run.evaluate(frame.filter(pl.col("t") >= 4)))
    assert "characteristics" in sections(later) and "Approved by" not in later
    ours, theirs = parts(page, "profile"), parts(later, "profile")
    assert {n: said.replace("evaluation", "validation") for n, (said, _) in theirs.items()} == {
        name: said for name, (said, _) in ours.items()
    }


def test_a_card_that_was_searched_for_is_described_as_bands(fit, frame):
    keys = KEYS | {"split": {"by": "entity"}, "selection": {"folds": 2}}
    keys["data"] = {"horizon": 0, "weight": "w"}
    run = fit(
        frame.with_columns(w=2.5),
        **keys,
        scorecard={"enabled": True, "inputs": "bands", "max_terms": 2},
    )
    page = render(run)
    said = text(re.sub(r'<section id="settings".*', "", page, flags=re.S))
    assert {"characteristics", "frontier", "folds"} <= set(sections(page))
    assert not re.search(r"\brules?\b", said, re.I) and "weakens" not in said
    assert "by weight" in said and "Chosen again in 2 of 2 folds" in said
    assert "characteristics" not in sections(render(replace(run, characteristics=None)))


def test_an_empty_card_says_why_and_still_lists_the_features(fit, frame):
    card = {"enabled": True, "inputs": "bands", "guide": "none"}
    page = render(
        fit(frame.select("id", "t", "event", "noise"), **KEYS | {"features": PLAIN}, scorecard=card)
    )
    assert "no characteristics: no feature earned a place" in text(section(page, "card"))
    assert "characteristics" in sections(page)
