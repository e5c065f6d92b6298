"""A banded card gives the same results in `score`, in SQL and when it is added up by hand."""

import datetime as dt
import tomllib
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
import sqlglot
from pydantic import ValidationError

from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.editing import bands_toml
from rareselect.model.formats import parse_model
from rareselect.model.predictors import RuleCount, Scorecard, uncounted
from rareselect.model.scaling import Scaling
from rareselect.sql.query import scoring_query
from tests.sql.test_columns import RISK, agrees
from tests.support import scores_of

PAY, HOME = 'pay "net"', "o'home"
VALUES = {
    PAY: [None, -999.0, -1.0, -5.0, 0.0, 1e-9, 0.69, 0.7, 0.71, 60.0, np.inf, np.nan],
    HOME: [None, "n/a", " ", "it's", " rent ", 'say "hi"', "'); --", "é日本", "never seen"],
    "branch": [None, 1, 2, 3, 77],
    "late": [None, True, False],
    "opened": [None, dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
    "note": [None, "a", "b", "c"],
}
BOXES = (
    Characteristic(
        feature=PAY,
        cuts=(0, 0, 0.7, 60),
        strict=(1,),
        codes=("-999",),
        points=(4, 3, 1, -1, -3, 2, 5),
    ),
    Characteristic(
        feature=HOME,
        groups=(("it's", "rent"), ('say "hi"',), ("'); --", "é日本")),
        codes=("n/a",),
        points=(3, -2, 1, 0, 2, 0),
        neutral=(3, 5),
    ),
    Characteristic(feature="branch", groups=(("1", "3"), ("2",)), points=(2, -1, 0, 1)),
    Characteristic(feature="late", cuts=(1,), is_flag=True, points=(-1, 3, 0)),
    Characteristic(feature="opened", groups=(("2020-01-01",),), points=(1, 0, -1)),
    Characteristic(feature="made", groups=(("b",),), points=(2, 0, 1)),
)
WORDING = {
    PAY: "Low pay",
    f"{PAY} is missing": "No pay's shown",
    "branch": "Place",
    HOME: "Place",
    "branch = '1'": "Only one of its group",
    "made = 'b'": "Made b",
}


def bands_by_hand(row):
    """Return the position of the row's band in each box."""
    pay, home = row[PAY], (row[HOME] or "").strip()
    if pay is None or not np.isfinite(pay) or pay in (-999, -1):
        first = 5 if pay == -999 else 6
    else:
        first = (pay >= 0) + (pay > 0) + (pay >= 0.7) + (pay >= 60)
    homes = {"it's": 0, "rent": 0, 'say "hi"': 1, "'); --": 2, "é日本": 2, "n/a": 4, "": 5}
    return [
        first,
        homes.get(home, 3),
        {1: 0, 3: 0, 2: 1, None: 3}.get(row["branch"], 2),
        {False: 0, True: 1, None: 2}[row["late"]],
        {dt.date(2020, 1, 1): 0, None: 2}.get(row["opened"], 1),
        {"b": 0, "a": 2, None: 2}.get(row["note"], 1),
    ]


def wording_by_hand(box, band):
    if box.feature == PAY:
        return "No pay's shown" if band >= 5 else "Low pay"
    return "Made b" if (box.feature, band) == ("made", 0) else WORDING.get(box.feature, box.feature)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {n: pl.Series(v).gather(rng.integers(0, len(v), 600)) for n, v in VALUES.items()}
    best = dict(zip(VALUES, (60.0, 'say "hi"', 2, False, None, "c"), strict=True))
    rows = pl.concat([pl.DataFrame(columns), pl.DataFrame([best], pl.DataFrame(columns).schema)])
    one = pl.lit(1, pl.Int64)
    return rows.with_columns(id=pl.int_range(pl.len()), t=one, event=one * 0)


@pytest.fixture(scope="module")
def banded(model_of, frame):
    def build(intercept=-4, counted=True, boxes=BOXES):
        made = ("derived", "made", "case when note = 'a' then ' ' else note end")
        codes = {PAY: (-999.0, -1.0), HOME: ("n/a",)}
        model = model_of(frame, *list(VALUES)[:-1], made, codes=codes)
        model.catalog.columns[HOME] = replace(model.catalog.columns[HOME], keeps_blank=counted)
        card = Card(intercept=intercept, characteristics=boxes)
        shares = [1 / box.size for box in boxes for _ in range(box.size)]
        counts = [RuleCount(rows=1, events=0, mean=mean) for mean in [*shares, 1]]
        scaled = (*(k % 2 - 7 * line.points for k, line in enumerate(card.lines)), 600)
        scorecard = Scorecard(
            card=card,
            calibration=RISK,
            counts=counts if counted else uncounted(card, model.catalog, WORDING),
            scaling=Scaling(score=600, odds=50, pdo=20, points=scaled),
            reasons=WORDING,
        )
        return model.model_copy(update={"predictors": {"scorecard": scorecard}})

    return build


@pytest.mark.parametrize("intercept", [-4, 20])
def test_scores_are_those_added_up_by_hand(banded, frame, intercept):
    model = banded(intercept)
    card, scaled = model.scorecard.card, model.scorecard.scaling.points
    order = list(dict.fromkeys(wording_by_hand(box, k) for box in BOXES for k in range(box.size)))
    scores, seen = scores_of(model, frame).sort("id"), set()
    for row, found in zip(frame.iter_rows(named=True), scores.iter_rows(named=True), strict=True):
        held = list(zip(BOXES, bands_by_hand(row), strict=True))
        total = intercept + sum(box.points[k] for box, k in held)
        assert found["points"] == total
        lines = [span.start + k for span, (_, k) in zip(card.spans, held, strict=True)]
        assert found["scaled_score"] == 600 + sum(scaled[line] for line in lines)
        added = sorted((box.bands[k] for box, k in held), key=lambda band: -band.points)
        assert found["reasons"] == [band.text for band in added if band.points > 0][:4]
        average, best = Counter(), Counter()
        for box, k in held:
            average[wording_by_hand(box, k)] += box.points[k] - Fraction(sum(box.points), box.size)
            best[wording_by_hand(box, k)] += box.points[k] - min(box.points)
        method = "average" if +average or total <= 0 else "best" if +best else "none"
        distance = {"average": average, "best": best, "none": {}}[method]
        codes = sorted((c for c in order if distance.get(c, 0) > 0), key=lambda c: -distance[c])
        assert found["reason_codes"] == (["(intercept)"] if method == "none" else codes[:4])
        seen.add(method)
    assert seen == ({"average", "best", "none"} if intercept > 0 else {"average"})


@pytest.mark.parametrize(("intercept", "counted"), [(-4, True), (20, True), (-4, False)])
def test_the_query_equals_score(database, banded, frame, intercept, counted):
    agrees(database, banded(intercept, counted), frame)


@pytest.mark.zetasql
def test_a_short_query_of_numbers_levels_and_codes_equals_score(database, banded, frame):
    assert database.agrees(banded(boxes=BOXES[1:4]), frame.head(40))["points"].n_unique() > 5
    model = banded(boxes=BOXES[:1])
    assert database.agrees(model, frame.head(40), columns="points")["points"].n_unique() == 7


def test_the_points_are_one_case_for_each_characteristic(banded, parses):
    tree = sqlglot.parse_one(scoring_query(banded(), "duckdb", "t", columns="points"), "duckdb")
    named = [each for each in tree.find_all(sqlglot.exp.Alias) if "_points_" in each.alias]
    branches = [len(each.this.args["ifs"]) + 1 for each in named]
    assert sorted(branches) == sorted(box.size for box in BOXES)
    assert parses(banded())


def test_marks_change_no_id_and_the_card_survives_saving(banded):
    model, first = banded(), BOXES[0]
    marked = first.model_copy(update={"against_trend": True, "neutral": (6,)})
    moved = first.model_copy(update={"cuts": (0, 0, 0.7, 61)})
    assert banded(boxes=(marked, *BOXES[1:])).model_id == model.model_id
    assert banded(boxes=(moved, *BOXES[1:])).model_id != model.model_id
    assert parse_model(model.model_dump_json().encode(), "model.json") == model


def test_the_printed_table_is_toml_with_every_band():
    table = tomllib.loads(bands_toml(Card(intercept=-4, characteristics=BOXES)))
    bands = table["scorecard"]["bands"]
    assert list(bands) == [box.feature for box in BOXES]
    assert bands[PAY] == {
        "cuts": [0, "> 0", 0.7, 60],
        "points": [4, 3, 1, -1, -3],
        "codes": {"-999": 2},
        "missing": 5,
    }
    assert bands[HOME]["groups"] == [list(group) for group in BOXES[1].groups]
    assert bands[HOME]["missing"] == "neutral"
    assert bands["late"] == {"points": [-1, 3], "missing": 0}


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"cuts": (2, 1)}, "do not rise"),
        ({"cuts": (1,), "points": (1, 2)}, "has 3 bands"),
        ({"groups": (("a",), ("a", "b"))}, "twice"),
        ({"groups": (("a",),), "cuts": (1,)}, "both cuts and groups"),
    ],
)
def test_bands_that_would_not_hold_each_row_once_are_refused(fields, fault):
    with pytest.raises(ValidationError, match=fault):
        Characteristic(feature="x", **fields)
