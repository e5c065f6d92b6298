"""The printed card is all that a person needs, and gives the model's own totals."""

import datetime as dt
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rareselect.evaluation.results import model_of
from rareselect.features.kinds import KINDS, Feature
from rareselect.model.card import Card, Condition, Rule
from rareselect.model.predictors import uncounted
from tests.report.reading import in_range, number, score_by_hand, section, tables, text
from tests.support import folder_of

RULES = {
    "late >= 30": 3,
    "late >= 60": 2,
    "late > 0": 1,
    "late < 90 and late >= 60": 1,
    "(bureau < 600 or bureau is missing)": 4,
    "bureau <= 650": 2,
    "bureau = -1": -5,
    "home = 'rent'": 2,
    "not (home = 'own')": 1,
    "home is missing": 3,
    "max(balance / limit, 3) >= 0.75": 4,
    "(change(room, 1) < 0 or change(room, 1) is missing)": 1,
    "lag(late, 1) > 0 and not (home = 'own')": 2,
    "bureau is missing and balance / limit > 0.5": 1,
    "bureau > 600 and balance / limit > 0.25": -2,
    "(intercept)": -12,
}
HIGHEST = "the highest ratio of balance to limit in the last 3 months (this one included)"


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), 2400
    late = rng.choice([0.0, 0, 0, 15, 30, 59, 60, 89, 90, np.nan], rows)
    balance = rng.integers(0, 5, rows) * 25.0
    frame = pl.DataFrame(
        {
            "id": np.arange(rows) // 6,
            "t": [dt.date(2024, 1 + row % 6, 1) for row in range(rows)],
            "late": late,
            "bureau": rng.choice([550.0, 600, 650, 651, 700, -1, -2, np.nan], rows),
            "home": pl.Series(rng.choice(["rent", "own", "other", ""], rows)).replace("", None),
            "balance": balance,
            "limit": rng.choice([0.0, 100, 100, 200], rows),
            "event": rng.logistic(size=rows) < np.nan_to_num(late) / 30 + balance / 100 - 4.5,
        }
    )
    return frame.fill_nan(None)


@pytest.fixture(scope="module")
def run(fit, frame):
    return fit(
        frame,
        data={"period": "month", "horizon": 0, "missing_codes": {"bureau": [-1, -2]}},
        features={
            "lags": [1],
            "changes": [1],
            "windows": [3],
            "ratios": [["balance", "limit"]],
            "derived": {"room": '"limit" - balance'},
            "labels": {"late": "Days <late>", "room": "Unused credit"},
        },
        selection={"model": "none"},
        scorecard={
            "enabled": True,
            "search": False,
            "rules": [{"rule": rule, "points": points} for rule, points in RULES.items()],
            "scaling": {"score": 600, "odds": 50, "pdo": 20},
            "reasons": {"late": "R01 Arrears"},
        },
    )


@pytest.fixture(scope="module")
def page(run):
    return Path(folder_of(run), "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def accounts(frame):
    """Work out each value as the page defines it. No account has a gap in its months."""
    ratio = pl.when(pl.col("limit") != 0).then(pl.col("balance") / pl.col("limit"))
    values = {
        "days <late>": pl.col("late"),
        "the value of days <late> 1 month ago": pl.col("late").shift().over("id"),
        "the ratio of balance to limit": ratio,
        HIGHEST: pl.max_horizontal(ratio.shift(k).over("id") for k in range(3)),
        "the change in unused credit since 1 month ago": (
            (pl.col("limit") - pl.col("balance")).diff().over("id")
        ),
    }
    rows = frame.select("home", "bureau", **values).to_dicts()
    codes = {-1: ("-1",), -2: ("-2",)}
    return [row | {"bureau": codes.get(row["bureau"], row["bureau"])} for row in rows]


def test_the_printed_card_gives_the_models_totals_scores_and_risks(run, frame, page, accounts):
    scores, some = run.score(frame).head(600), accounts[:600]
    totals = score_by_hand(page, some)
    assert totals == scores["points"].to_list() and len(set(totals)) > 15
    assert score_by_hand(page, some, "Scaled") == scores["scaled_score"].to_list()
    assert score_by_hand(run._repr_html_(), some[:50]) == totals[:50]
    lines = tables(section(page, "card"))[-1]
    for row in scores.unique("points").iter_rows(named=True):
        (line,) = (line for line in lines if in_range(line["Total"], row["points"]))
        if "Scaled score" in line:
            assert in_range(line["Scaled score"], row["scaled_score"])
        if line["Risk"].startswith("below "):
            assert row["points_probability"] < number(line["Risk"][6:]) and line["Events"] == "0"
        else:
            assert number(line["Risk"]) == pytest.approx(row["points_probability"], rel=0.05)
    assert sum(number(line["Events"]) for line in lines) == frame["event"].sum()


def test_rules_on_one_characteristic_are_bands(page):
    boxes = {next(iter(box[0])): box for box in tables(section(page, "card")) if box}
    bands = {title: [(b[title], b.get("Points")) for b in box] for title, box in boxes.items()}
    assert bands["Days <late>"] == [
        ("0 or less", "0"),
        ("above 0 and below 30", "+1"),
        ("at least 30 and below 60", "+4"),
        ("at least 60 and below 90", "+7"),
        ("90 or more", "+6"),
        ("missing", "0"),
    ]
    assert bands["home"] == [
        ('"own"', "0"),
        ('"rent"', "+3"),
        ("any other value", "+1"),
        ("missing", "+4"),
    ]
    assert bands["bureau"][-2:] == [
        ("the code -1", "-1"),
        ("missing in any other way (blank, or -2)", "+4"),
    ]


def test_the_card_explains_what_it_reads_and_what_stands_behind_each_rule(run, frame, page):
    said, late = text(section(page, "card")), frame.filter(pl.col("late") >= 30)
    assert all(rule in said for rule in run.scorecard["rule"][:-1])
    assert f"+3 Holds in {late.height:,} training rows, with {late['event'].sum()} events" in said
    assert said.count("Forced: no test chose it.") == len(RULES) - 1
    for phrase in (
        'Unused credit is derived as room = "limit" - balance',
        "Days <late> is the column late",
        "bureau counts as missing where it holds -1 or -2",
        "or if the second is zero",
        "the entity has no row in that month",
        "Reason code: R01 Arrears",
        "600 stands for odds of 50 non-events to 1",
    ):
        assert phrase in said
    assert "<late>" not in page and "standard deviation" not in said
    assert "gave the whole card" in text(page) and 'id="solver"' not in page


def with_card(run, *rules):
    model = model_of(run)
    card = Card(intercept=-1, rules=rules)
    changes = {"card": card, "scaling": None, "counts": uncounted(card, model.catalog, {})}
    scorecard = model.scorecard.model_copy(update=changes)
    return replace(run, _model=model.with_predictors(scorecard))


def test_any_rules_on_a_number_print_as_bands_that_agree_with_them(run):
    rng, values = np.random.default_rng(1), np.append(np.arange(-2, 2.1, 0.25), np.nan)

    def condition():
        op = str(rng.choice([">=", ">", "<", "<=", "missing", "present", "yes", "no"]))
        cut = {"cut": rng.integers(-2, 3) / 2, "or_missing": rng.random() < 0.3}
        return Condition(feature="balance", op=op, **cut if op[0] in "<>" else {})

    for _ in range(40):
        sizes = rng.integers(1, 3, rng.integers(1, 6))
        rules = [
            Rule(conditions=[condition() for _ in range(size)], points=2**k)
            for k, size in enumerate(sizes)
        ]
        shown = with_card(run, *rules)._repr_html_()
        rows = [{"balance": None if np.isnan(x) else x} for x in values]
        totals = Card(intercept=-1, rules=rules).total({"balance": values}, len(values))
        assert score_by_hand(shown, rows) == totals.tolist()


def test_a_card_on_values_says_what_a_missing_one_counts_as(run, frame, accounts):
    flag = Rule(conditions=[Condition(feature="home = 'rent'", op="yes")], points=3)
    edited = with_card(run, Rule(value_of="bureau", fill=640.0, points=-2), flag)
    totals = edited.score(frame)["points"].to_list()
    assert score_by_hand(edited._repr_html_(), accounts[:100]) == totals[:100]


@pytest.mark.parametrize("key", KINDS)
def test_every_kind_has_words_in_the_panels_own_period(key):
    kind, sources = KINDS[key], ("{a}", "b")[: KINDS[key].sources]
    words = kind.words(Feature(key, "{a} b", sources, 4, "z"), sources, "week")
    named = sources if kind.names_sources else ["z"]
    assert all(name in words for name in named) and "period" not in words
    assert ("4 weeks" in words) == ("4" in kind.name(Feature(key, "", sources, 4)))
    assert (words == "{a} b") == (key in ("column", "derived"))
    assert bool(kind.denial) == kind.is_flag
    assert "{" not in kind.note.format(period="week")
    assert kind.note or kind.tests_source or key == "column"
