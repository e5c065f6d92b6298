"""Segments, comparisons and the counts of entities equal brute force on the predictions."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import rareselect
from rareselect.cli import app
from rareselect.errors import InputError
from tests.support import check_pipeline, folder_of

SCORES = {"stepwise": "score", "scorecard": "points"}
PROBABILITIES = {"stepwise": "probability", "scorecard": "points_probability"}
SEGMENTS = ["region", "income", "arrears", "opened", "vip", "shop", "band", "^.*$"]
COMPARE = {"bureau": "-", "old": "+"}
SETTINGS = [
    f"evaluation.segments={json.dumps(SEGMENTS)}",
    'evaluation.compare={bureau="-", old="+"}',
]


def simulated_book(accounts=700, months=9):
    """A panel, and a table of accounts whose bureau score is text with a missing code."""
    rng, rows = np.random.default_rng(0), accounts * months
    risk, owner = rng.normal(size=accounts), np.repeat(np.arange(accounts), months)
    x = (risk[owner] + rng.normal(size=rows) / 2).round(2)
    panel = pl.DataFrame(
        {
            "id": owner,
            "t": np.tile(np.arange(months), accounts),
            "event": rng.logistic(size=rows) < 1.6 * np.roll(x, 1) - 4.2,
            "x": x,
            "z": rng.normal(size=rows).astype(np.float32),
            "old": (-x + rng.normal(size=rows)).round(),
            "income": np.where(rng.random(rows) < 0.1, -1, rng.lognormal(10, 1, rows)),
            "arrears": rng.exponential(50, rows) * (rng.random(rows) < 0.08),
            "shop": [f"s{k}" for k in rng.zipf(1.3, rows)],
            "band": rng.integers(0, 15, rows),
            "vip": rng.random(rows) < 0.3,
            "part": np.where(owner % 3, "train", "validation"),
        }
    )
    bureau = (600 - 40 * (risk + rng.normal(size=accounts))).round(-1).astype(int).astype(str)
    table = {
        "id": np.arange(accounts),
        "bureau": np.where(rng.random(accounts) < 0.3, "none", bureau),
        "region": pl.Series(rng.choice(["north", " south ", ""], accounts)),
        "opened": [
            dt.date(2015, 1, 1) + dt.timedelta(int(k)) for k in rng.integers(0, 2000, accounts)
        ],
    }
    odd = pl.Series("^.*$", rng.integers(1, 4, rows))
    return pl.DataFrame(panel.to_dict() | {odd.name: odd}), pl.DataFrame(table)


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    folder, (panel, accounts) = tmp_path_factory.mktemp("book"), simulated_book()
    panel.write_parquet(folder / "panel.parquet")
    accounts.write_parquet(folder / "accounts.parquet")
    return folder, panel, accounts


def pipeline(folder, **evaluation):
    return {
        "data": {
            "path": str(folder / "panel.parquet"),
            "entity": "id",
            "time": "t",
            "event": "event",
            "horizon": 3,
            "exclude": [*SEGMENTS, *COMPARE],
            "numeric": ["bureau"],
            "categorical": ["band"],
            "missing_codes": {"bureau": ["none"], "income": [-1]},
            "joins": {"accounts": {"path": str(folder / "accounts.parquet"), "on": "id"}},
        },
        "features": {"interactions": 1},
        "split": {"by": "column", "column": "part"},
        "scorecard": {"max_terms": 2, "guide": "none"},
        "evaluation": evaluation,
        "compute": {"memory_limit": "6MB"},
    }


@pytest.fixture(scope="module")
def run(book):
    keys = pipeline(book[0], predictions=True, segments=SEGMENTS, compare=COMPARE)
    return rareselect.run(keys, output=book[0] / "run")


@pytest.fixture(scope="module")
def rows(book, run):
    panel = pl.DataFrame([c.alias("odd") if c.name == "^.*$" else c for c in book[1]])
    joined = run.predictions.join(panel, ["id", "t"]).join(book[2], "id")
    return joined.with_columns(
        old=-pl.col("old"),  # it ranks backwards, so it is compared with the other sign
        bureau=-pl.col("bureau").cast(pl.Float64, strict=False),
        income=pl.col("income").replace(-1, None),
        region=pl.col("region").str.strip_chars().replace("", None),
    )


def in_top(score, fraction=0.05):
    """Each row's chance of being reviewed, when ties are broken at random."""
    score = np.asarray(score)
    above, tied = (
        (compare(score, score[:, None])).sum(axis=1) for compare in (np.greater, np.equal)
    )
    return np.clip((fraction * len(score) - above) / tied, 0, 1)


def auc(part, score):
    return roc_auc_score(part["label"], part[score]) if part["label"].n_unique() == 2 else None


def event_entities(part):
    return part.filter(label=1)["id"].n_unique()


def within(line, rows, listed):
    """Select a segment's rows by reading its name, as a person would."""
    name, value = line["column"].replace("^.*$", "odd"), line["value"]
    column, text = pl.col(name), pl.col(name).cast(pl.String)
    read = dt.date.fromisoformat if name == "opened" else float
    tests = {">=": column.ge, ">": column.gt, "<": column.lt, "<=": column.le}
    if value == "(missing)":
        return rows.filter(column.is_null())
    if value == "(other)":
        return rows.filter(~text.is_in(listed.filter(column=name)["value"].to_list()))
    if value[0] in "<>":
        return rows.filter(tests[op](read(cut)) for op, cut in map(str.split, value.split(" and ")))
    return rows.filter(column == read(value) if rows[name].dtype.is_numeric() else text == value)


def assert_line(line, **expected):
    assert {name: line[name] for name in expected} == pytest.approx(expected, abs=1e-9), line


def test_the_new_metrics_are_scipys_and_count_entities(run, rows):
    for line in run.metrics.iter_rows(named=True):
        part, score = rows.filter(split=line["split"]), SCORES[line["model"]]
        periods = part.partition_by("t")
        events = [each["label"].sum() for each in periods]
        assert_line(
            line,
            gini=2 * auc(part, score) - 1,
            ks=ks_2samp(*(part.filter(label=k)[score] for k in (0, 1)), method="asymp").statistic,
            entities=part["id"].n_unique(),
            event_entities=event_entities(part),
            auc_within_periods=np.average([auc(each, score) for each in periods], weights=events),
        )
        assert line["event_entities"] < line["events"] / 2


def test_tied_rows_are_those_that_share_the_score_at_the_cut(run, rows):
    for line in run.lift.iter_rows(named=True):
        scores = rows.filter(split=line["split"])[SCORES[line["model"]]].sort(descending=True)
        wanted = round(line["rows"], 6)
        last = scores[int(np.ceil(wanted)) - 1]
        tied = (scores == last).sum()
        assert line["tied_rows"] == (tied if tied > 1 and (scores >= last).sum() > wanted else 0)
        assert line["events_lower"] <= line["events"] <= line["events_upper"]
    assert run.lift["tied_rows"].max() > 100


def test_calibration_and_risk_count_the_entities_behind_each_line(run, rows):
    for line in run.calibration.iter_rows(named=True):
        band = pl.col(PROBABILITIES[line["model"]]).is_between(line["lower"], line["upper"], "left")
        assert line["event_entities"] == event_entities(rows.filter(band, split=line["split"]))
        assert line["observed_lower"] <= line["observed"] <= line["observed_upper"] > 0
    for line in run.risk.iter_rows(named=True):
        part = rows.filter(split="train", points=line["points"])
        counts = {"entities": part["id"].n_unique(), "event_entities": event_entities(part)}
        assert_line(line, rows=part.height, events=part["label"].sum(), **counts)


def test_each_segment_is_measured_on_the_rows_that_its_name_describes(run, rows):
    parts = {
        split: part.with_columns(stepwise=in_top(part["score"]), scorecard=pl.col("points") > 0)
        for (split,), part in rows.group_by("split")
    }
    for line in run.segments.filter(pl.int_range(pl.len()) % 3 == 0).iter_rows(named=True):
        part, score = within(line, parts[line["split"]], run.segments), SCORES[line["model"]]
        label = part["label"].to_numpy()
        assert_line(
            line,
            rows=part.height,
            events=label.sum(),
            event_entities=event_entities(part),
            predicted=part[PROBABILITIES[line["model"]]].mean(),
            observed=label.mean(),
            auc=auc(part, score),
            lift=in_top(part[score]) @ label / label.sum() / 0.05 if label.any() else None,
            flagged=part[line["model"]].mean(),
        )
    totals = run.segments.group_by("model", "column").agg(pl.col("rows").sum())
    assert totals["rows"].to_list() == [rows.height] * 2 * len(SEGMENTS)


def test_numbers_are_banded_and_many_texts_are_pooled(run, rows):
    lines = run.segments.filter(model="stepwise").group_by("column", "value", maintain_order=True)
    sizes = lines.agg(pl.col("rows").sum())
    values = {name: sizes.filter(column=name)["value"].to_list() for name in SEGMENTS}
    assert values["region"] == ["north", "south", "(missing)"]
    assert values["arrears"] == ["0", "> 0"]
    assert values["vip"] == ["false", "true"]
    assert values["band"] == [str(k) for k in range(15)]
    assert values["^.*$"] == ["1", "2", "3"]
    commonest = rows["shop"].value_counts().sort("count", "shop", descending=[True, False])
    assert set(values["shop"]) == {*commonest["shop"][:20], "(other)"}
    for name in ("income", "opened"):
        bands = sizes.filter(pl.col("value") != "(missing)", column=name)["rows"]
        assert (bands / bands.sum()).to_list() == pytest.approx([0.2] * 5, abs=0.025)


def test_comparisons_are_paired_on_the_rows_that_have_both_scores(run, rows):
    some = run.segment_comparisons.filter(pl.col("column").is_in(["region", "arrears"]))
    assert (run.comparisons.height, some.height) == (8, 40)
    for line in [*run.comparisons.iter_rows(named=True), *some.iter_rows(named=True)]:
        score, other = SCORES[line["model"]], line["against"]
        part = rows.filter(split=line["split"]).drop_nulls(other)
        if "column" in line:
            part = within(line, part, some)
        else:
            change = (in_top(part[score]) - in_top(part[other]))[part["label"].to_numpy() == 1]
            assert_line(
                line, events_gained=change.clip(0).sum(), events_lost=(-change).clip(0).sum()
            )
        ours, theirs = auc(part, score), auc(part, other)
        assert_line(line, rows=part.height, auc=ours, against_auc=theirs, difference=ours - theirs)
        assert line["difference_lower"] < line["difference"] < line["difference_upper"]


def test_a_reversed_score_is_turned_round_and_a_patchy_one_is_warned_of(run):
    (patchy,), (backwards,) = (
        [each for each in run.manifest[name] if each.startswith("evaluation.compare")]
        for name in ("warnings", "adjustments")
    )
    assert (run.comparisons["against_auc"] > 0.55).all()
    assert '"bureau" leaves rows unscored' in patchy
    assert '"old" ranks the rows backwards' in backwards
    assert 'write "-"' in backwards


def test_evaluate_on_the_validation_rows_repeats_the_runs_tables(book, run, tmp_path):
    """The model reads none of these columns, and the rows come in other files and blocks."""
    held = book[1].filter(part="validation").sample(fraction=1, shuffle=True, seed=1)
    for number in range(3):
        held.gather_every(3, number).write_parquet(tmp_path / f"{number}.parquet")
    found = run.evaluate(tmp_path, overrides=SETTINGS, joins={"accounts": book[2]})
    for name in (
        "metrics",
        "lift",
        "calibration",
        "segments",
        "comparisons",
        "segment_comparisons",
    ):
        expected = getattr(run, name).filter(split="validation").drop("split")
        assert_frame_equal(getattr(found, name).drop("split"), expected, rel_tol=1e-9)
    with pytest.raises(InputError, match="--join accounts=PATH"):
        run.evaluate(held, overrides=SETTINGS)


@pytest.fixture(scope="module")
def plain(book, rows):
    """The same pipeline, without [evaluation], in the same folder once `rows` has been read."""
    return rareselect.run(pipeline(book[0]), output=book[0] / "run")


def test_naming_columns_changes_no_model_and_repeats_no_fit(book, run, plain):
    assert {"selection", "scorecard"} <= set(plain.manifest["resumed"])
    assert plain.segments is plain.comparisons is plain.segment_comparisons is None
    assert_frame_equal(plain.score(book[1]), run.score(book[1]))
    found = plain.evaluate(
        book[1].filter(part="validation"), overrides=SETTINGS[1:], joins={"accounts": book[2]}
    )
    expected = run.comparisons.filter(split="validation").drop("split")
    assert_frame_equal(found.comparisons.drop("split"), expected)


def test_a_model_against_itself_differs_by_exactly_nothing(book, run):
    found = run.evaluate(book[1], against=run, start=2).comparisons
    same = found.filter(pl.col("against") == pl.col("model") + " of run")
    assert (found.height, same.height) == (4, 2)
    assert not same.select("^difference.*$", "^events_.*$").to_numpy().any()


def test_another_run_scores_each_row_as_its_own_score_does(book, run, rows, tmp_path):
    keys = pipeline(book[0])
    keys["data"] |= {
        "horizon": 1,
        "population": "income > 15000",
        "exclude": ["x", "shop", "opened"],
    }
    keys["data"]["joins"] = {"file": keys["data"]["joins"]["accounts"]}
    keys["data"]["exclude"] += ["band", "vip", "region", "arrears", "income"]
    keys["features"] |= {"lags": [2], "windows": [3]}
    keys |= {"selection": {"threshold": 0.5, "max_terms": 5}, "scorecard": {"enabled": False}}
    other = rareselect.run(keys, output=tmp_path / "champion")
    assert {"bureau", "old"} <= set(other.terms["columns"].explode())
    assert other.terms["term"].str.contains(r", [23]\)").any()
    scores = other.score(book[1], {"file": book[2]}).filter(
        pl.col("status") != "outside_population"
    )
    part = rows.filter(pl.col("t") >= 3).join(scores.select("id", "t", theirs="score"), ["id", "t"])

    command = [
        "evaluate",
        folder_of(run),
        str(book[0] / "panel.parquet"),
        "--output",
        str(tmp_path / "out"),
    ]
    command += ["--against", f"{folder_of(other)}/model.json", "--start", "3"]
    command += ["--set", "compute.memory_limit=4MB", "--set", "evaluation.include_fitted=true"]
    refused = CliRunner().invoke(app, command).exception
    assert str(refused).startswith("--against: The model needs")
    done = CliRunner().invoke(app, [*command, "--join", f"file={book[0] / 'accounts.parquet'}"])
    assert done.exit_code == 0, done.exception
    for line in pl.read_parquet(tmp_path / "out" / "comparisons.parquet").iter_rows(named=True):
        expected = {"auc": auc(part, SCORES[line["model"]]), "against_auc": auc(part, "theirs")}
        assert_line(line, against="stepwise of champion", rows=part.height, **expected)
    warnings = " ".join(json.loads((tmp_path / "out" / "manifest.json").read_bytes())["warnings"])
    assert "data.horizon is 1 there and 3 here" in warnings
    assert "outside its population" in warnings


@pytest.mark.parametrize(
    ("evaluation", "data", "message"),
    [
        ({"segments": ["regoin"]}, {}, 'evaluation.segments: .* "regoin". Did you mean "region"'),
        ({"compare": {"opened": "+"}}, {}, 'evaluation.compare: column "opened" holds dates'),
        ({"compare": {"bureau": "-"}}, {"numeric": []}, '"bureau" holds text.*data.numeric'),
        ({"compare": {"bureau": "-"}}, {"missing_codes": {}}, 'evaluation.compare: .*"none"'),
    ],
)
def test_an_unusable_column_is_refused_before_any_fit(book, tmp_path, evaluation, data, message):
    keys = pipeline(book[0], **evaluation)
    keys["data"] |= data
    with pytest.raises(InputError, match=message):
        check_pipeline(keys)
    with pytest.raises(InputError, match=message):
        rareselect.run(keys, output=tmp_path / "run")
    assert not list(tmp_path.rglob("selection"))


def test_three_accounts_do_not_make_a_near_certain_risk(fit):
    """Three accounts are marked for the twelve months before their event, and no other is."""
    rng, months = np.random.default_rng(0), 14
    owner, t = np.divmod(np.arange(300 * months), months)
    event = np.where(owner < 3, t == 12, rng.random(len(t)) < 0.004)
    frame = pl.DataFrame({"id": owner, "t": t, "event": event, "x": 1.0 * (owner < 3)})
    frame = pl.concat(
        [frame, frame.filter(pl.col("t") > 2).with_columns(pl.col("t") + 11, event=False)]
    )
    run = fit(
        frame,
        data={"horizon": 12},
        selection={"threshold": 1.0, "max_terms": 1},
        scorecard={"enabled": True, "inputs": "rules", "max_terms": 1, "min_events": 1},
    )
    top = run.risk.row(-1, named=True)
    assert (top["rows"], top["events"], top["entities"], top["event_entities"]) == (36, 36, 3, 3)
    assert top["observed_lower"] == pytest.approx(0.025 ** (1 / 3))
    for name in PROBABILITIES.values():
        assert 0.5 < run.score(frame)[name].max() < 0.8  # Laplace's rule gives 4/5 for 3 of 3


def test_a_folder_of_format_1_takes_either_side_of_a_comparison():
    folder = Path(__file__).parents[1] / "fixtures" / "format-1"
    old = rareselect.load(folder / "run")
    found = old.evaluate(folder / "rows.parquet", against=folder / "run")
    same = found.comparisons.filter(pl.col("against") == pl.col("model") + " of run")
    assert same["against_auc"].to_list() == pytest.approx(found.metrics["auc"].to_list())
