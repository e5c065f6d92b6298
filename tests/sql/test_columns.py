"""The query equals `score` on every score column, and `--columns` chooses among them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import sqlglot
from polars.testing import assert_frame_equal
from sqlglot import exp
from typer.testing import CliRunner

from rareselect.cli import app
from rareselect.errors import PipelineError
from rareselect.evaluation.results import model_of as saved_model
from rareselect.features.catalog import Catalog, merged
from rareselect.model.card import Card, Condition, Rule
from rareselect.model.domain import Domain, KnownValues, level_digest
from rareselect.model.gaps import Lookback
from rareselect.model.grades import Grades
from rareselect.model.model import TrainingPast
from rareselect.model.predictors import RuleCount, Scorecard, uncounted
from rareselect.model.scaling import Scaling
from rareselect.model.schema import DataSchema
from rareselect.model.scoring import SCORE_COLUMNS
from rareselect.panel.labels import Exit, Outcome, Population
from rareselect.source.values import Column
from rareselect.sql.query import scoring_query
from rareselect.stats.isotonic import StepFunction
from tests.sql.databases import query_once, scored_once
from tests.sql.features import over_time
from tests.support import folder_of, scores_of

WORDS = ["it's", 'say "hi"', "back\\slash\\", "50% %s", "é\n日本", "'); --", "\\n\t{x}"]
INTERCEPT = RuleCount(rows=3, events=1, mean=1)
RISK = StepFunction(tuple(np.nextafter([-3.0, 0.0, 4.0], np.inf).tolist()), (0.01, 0.1, 0.3, 0.7))


def agrees(database, model, frame):
    """Compare every column exactly, and return the scores."""
    database.load(database.connection, frame, "accounts")
    scores = scored_once(model, frame)
    scores = scores.select(column for column in scores if column.null_count() < len(column))
    query = query_once(model, database.dialect, "accounts", columns="all")
    found = pl.DataFrame(database.connection.execute(query).fetchall(), scores.schema, orient="row")
    assert sorted(found.rows(), key=repr) == sorted(scores.rows(), key=repr)
    return scores


@pytest.fixture(scope="module")
def wide(model_of):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({f"c{k}": rng.integers(0, 4, 150) * 0.5 for k in range(40)})
    frame = frame.with_columns(
        id=pl.int_range(150), t=pl.lit(1, pl.Int64), event=pl.lit(0, pl.Int64)
    )

    def build(rules, intercept=-2, counted=True):
        rules = tuple(rules)
        # Thirds, so that reasons which tie on paper would not in floating point.
        counts = [RuleCount(rows=k % 2 + 1, events=0, mean=0.7) for k in range(len(rules))]
        scaled = (*(-7 * rule.points + k % 2 for k, rule in enumerate(rules)), 600)
        is_whole = all(rule.value_of is None for rule in rules)
        model = model_of(frame, *frame.columns[: max(len(rules), 1)])
        card, counts = Card(intercept=intercept, rules=rules), [*counts, INTERCEPT]
        reasons = {f"c{k}": WORDS[k % 7] for k in range(10)}
        scorecard = Scorecard(
            card=card,
            calibration=RISK,
            counts=counts if counted else uncounted(card, model.catalog, reasons),
            scaling=Scaling(score=600, odds=50, pdo=20, points=scaled) if is_whole else None,
            reasons=reasons,
        )
        return model.model_copy(update={"predictors": {"scorecard": scorecard}})

    return frame, build


def cuts(count):
    tests = (Condition(feature=f"c{k}", op=">=", cut=1.0) for k in range(count))
    return [Rule(conditions=(c,), points=(1, 2, -1, 3, -2)[k % 5]) for k, c in enumerate(tests)]


def values(count):
    return [Rule(value_of=f"c{k}", fill=0.5, points=(3, -1)[k % 2]) for k in range(count)]


@pytest.mark.parametrize(
    ("rules", "intercept", "counted"),
    [
        (cuts(12), -2, True),
        (cuts(3), 4, True),
        (cuts(5), 0, False),
        (values(3), 2, True),
        ([], 1, True),
    ],
)
def test_cards_of_every_kind(database, wide, rules, intercept, counted):
    frame, build = wide
    scores = agrees(database, build(rules, intercept, counted), frame)
    assert scores.filter(pl.col("points") > 0)["reason_codes"].list.len().min() > 0


@pytest.mark.parametrize("dialect", ["spark", "bigquery", "snowflake"])
def test_wording_stays_text(wide, dialect):
    (tree,) = sqlglot.parse(scoring_query(wide[1](cuts(7)), dialect, "accounts"), dialect)
    assert set(WORDS) <= {each.name for each in tree.find_all(exp.Literal) if each.is_string}


def test_the_query_grows_in_step_with_the_card(wide):
    short, long = (len(scoring_query(wide[1](cuts(k)), "duckdb", "accounts")) for k in (20, 40))
    assert long < 2.3 * short


@pytest.fixture(scope="module")
def rows(ragged):
    """With null keys, null events, gaps and copies."""
    frame, row = ragged(1, entities=60), pl.int_range(pl.len())
    for name, every in (("id", 23), ("t", 29), ("event", 7)):
        frame = frame.with_columns(pl.when(row % every != 1).then(name).alias(name))
    return pl.concat([frame, frame.head(20)])


@pytest.mark.parametrize("event", ["event", "word", "x > 1 AND y < 7"])
def test_every_status(database, model_of, rows, event):
    frame = rows.with_columns(word=pl.col("event").replace_strict({0: "no", 1: " Yes"}))
    x, y = Column("x", "number"), Column("y", "number")
    read = {"event": (Column("event", "integer"),), "word": (Column("word", "text"),)}
    model = model_of(frame, over_time("lag", "x", 1))
    data = DataSchema(
        keys=model.data.keys,
        outcome=Outcome(event, read.get(event, (x, y)), 1, False),
        population=Population("y > 0", (y,)),
    )
    past = TrainingPast(first_period=int(event == "word"), usual=3, longest=3)
    model = model.model_copy(update={"data": data, "past": past})
    assert agrees(database, model, frame)["status"].n_unique() == 4


@pytest.mark.parametrize("recurring", [False, True])
def test_exits_grades_and_horizons(database, model_of, rows, recurring):
    """Scores fall exactly on the cuts, and events come before, with and after exits."""
    frame = rows.with_columns(pl.col("x").round())
    model = model_of(frame, "x")
    outcome = Outcome("event", (Column("event", "integer"),), 1, recurring)
    leaves = Exit("y > 7", (Column("y", "number"),))
    data = DataSchema(keys=model.data.keys, outcome=outcome, exit=leaves)
    grades = Grades(cuts=(-1.0, 0.0, 0.0, 1.0)).with_horizons([0.0], {3: np.array([0.6, 0.7])})
    scores = database.agrees(model.model_copy(update={"data": data}).with_grades(grades), frame)
    assert set(scores["grade"]) == {1, 2, 4, 5}
    assert scores["status"].n_unique() == 3 - recurring


def test_the_statuses_of_the_domain(database, model_of, rows):
    frame = rows.filter(pl.col("t").ne_missing(6)).with_columns(pl.col("kind").replace("a", "é"))
    features = [over_time("lag", "x", 1), over_time("max", "x", 3), ("last", "y")]
    model = model_of(frame, *features, ("max_ever", "x"), ("share_seen", "y"))
    catalog = merged([model.catalog.with_reach(4), Catalog.of([Column("kind", "text")])])
    level = Condition(feature=catalog.add("level", "kind", text="b"), op="yes")
    card = Card(intercept=0, rules=(Rule(conditions=(level,), points=1),))
    scorecard = Scorecard(card=card, calibration=RISK, counts=uncounted(card, catalog, {}))
    domain = Domain(
        values={
            "x": KnownValues(has_nulls=False, bounds=(-2.5, 2.5)),
            "y": KnownValues(bounds=(0, 9), codes=(8,)),
            "kind": KnownValues(levels=(level_digest("b"), level_digest("é"))),
        },
        lookbacks=(Lookback(newest=1, oldest=1), Lookback(newest=1, oldest=2, usually_absent=1)),
        oldest_values={"y": 0},
    )
    model = model.model_copy(update={"catalog": catalog, "domain": domain})
    database.load(database.connection, frame, "accounts")
    model = model.with_predictors(scorecard)
    scores = scores_of(model, frame).select("id", "t", pl.col("score").round(9), "status")
    query = scoring_query(model, database.dialect, "accounts", columns="score,status")
    found = pl.DataFrame(database.connection.execute(query).fetchall(), scores.schema, orient="row")
    assert_frame_equal(found.with_columns(pl.col("score").round(9)), scores, check_row_order=False)
    assert {"short_history", "stale_value", "unseen_value", "scored"} <= set(scores["status"])
    assert set(scores.drop_nulls().filter(t=7)["status"]) <= {"short_history", "after_event"}


@pytest.fixture(scope="module")
def fitted(fit, panel):
    card = {"enabled": True, "max_terms": 3, "time_limit": 1, "scaling": {"pdo": 40}}
    return fit(panel, features={"lags": [1]}, selection={"model": "logistic"}, scorecard=card)


def test_a_fitted_run_on_its_own_rows(database, fitted, panel):
    """The calibration's cuts are the scores of these very rows."""
    assert agrees(database, saved_model(fitted), panel).columns[2:] == list(SCORE_COLUMNS)


def returned(query):
    return sqlglot.parse_one(query, "duckdb").named_selects


def test_the_default_keeps_the_released_columns_first_and_reads_no_event(fitted):
    card = ["points", "points_probability", "reasons", "scaled_score", "reason_codes"]
    assert returned(query := fitted.sql("duckdb", "t")) == ["id", "t", *card, "model_id"]
    assert '"event"' not in query
    stepwise = returned(fitted.sql("duckdb", "t", "stepwise"))
    assert stepwise == ["id", "t", "score", "probability", "model_id"]
    model = saved_model(fitted)
    unscaled = [name for name in card if name != "scaled_score"]
    plain = model.with_predictors(model.scorecard.model_copy(update={"scaling": None}))
    assert returned(scoring_query(plain, "duckdb", "t")) == ["id", "t", *unscaled, "model_id"]
    arguments = [
        "sql",
        folder_of(fitted),
        "--dialect=duckdb",
        "--table=t",
        "--columns=status, points",
    ]
    assert returned(CliRunner().invoke(app, arguments).stdout) == ["id", "t", "status", "points"]


@pytest.mark.parametrize(
    ("which", "columns", "message"),
    [
        (None, ["reason_code"], 'Did you mean "reason_codes"'),
        ("scorecard", "probability", "which --model leaves out"),
        (None, [], "is not a score column"),
    ],
)
def test_a_wrong_column_is_refused(fitted, which, columns, message):
    with pytest.raises(PipelineError, match=message):
        fitted.sql("duckdb", "t", which, columns=columns)


def test_a_card_with_no_scale_has_no_scaled_score(wide):
    with pytest.raises(PipelineError, match=r"needs scorecard\.scaling"):
        scoring_query(wide[1](values(2)), "duckdb", "t", columns="scaled_score")


def test_a_key_with_the_name_of_a_score_column_stays_apart(fitted, panel):
    model, names = saved_model(fitted), {"id": "model_id", "t": "reason_codes"}
    columns = tuple(replace(column, name=names[column.name]) for column in model.data.keys.columns)
    keys = replace(model.data.keys, entity="model_id", time="reason_codes", columns=columns)
    model = model.model_copy(update={"data": model.data.model_copy(update={"keys": keys})})
    scores = scores_of(model, panel.rename(names))
    assert scores["model_id"].equals(panel["id"]) and scores["model_id_"][0] == model.model_id
    assert returned(scoring_query(model, "duckdb", "t", columns="all")) == scores.columns


@pytest.fixture(scope="module")
def short(fit):
    rows = [
        (k, t, (k + t) % 9 == 0, (k * t) % 11 / 10, "ab"[k % 2])
        for k in range(40)
        for t in range(6)
    ]
    frame = pl.DataFrame(rows, ["id", "t", "event", "x", "kind"], orient="row").cast(
        {"x": pl.Float32}
    )
    run = fit(
        frame,
        data={"recurring": True, "trust": ["x", "kind"]},
        features={"lags": [1], "interactions": 1},
        selection={"force": ["lag(x, 1)", "kind = 'a'"], "max_terms": 2},
    )
    return run, frame


@pytest.mark.zetasql
def test_a_gap_a_level_and_a_float32_in_a_short_query(database, short):
    run, frame = short
    new = frame.filter(pl.col("id") < 4, pl.col("t") != 3).with_columns(
        pl.col("kind").replace("b", "c")
    )
    scores = database.agrees(run, new, columns="score,status")
    assert scores.filter(t=4)["status"].to_list() == ["short_history"] * 4
    assert scores.filter(t=5)["status"].to_list() == ["scored", "unseen_value"] * 2
