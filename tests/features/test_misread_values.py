"""Values that a warehouse stores oddly are read for what they mean, or warned of by name."""

import tomllib

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.commands.init.starter import starter_pipeline
from rareselect.errors import DataError, PipelineError
from tests.support import check_pipeline

BLANKS = ["{}", "{}  ", " {}", "\t{}\u00a0", "{}\u3000\r\n"]


def padded(frame, *names):
    def pad(name):
        texts = enumerate(frame[name])
        return pl.Series(name, [text and BLANKS[k % 5].format(text) for k, text in texts])

    return frame.with_columns(map(pad, names))


def assert_sql_agrees(run, rows):
    found = duckdb.sql(run.sql("duckdb", "rows", "stepwise")).pl()["score"]
    np.testing.assert_allclose(found.sort(), run.score(rows)["score"].sort(), atol=1e-9)


def warnings(run):
    return "\n".join(run.manifest["warnings"])


@pytest.fixture(scope="module")
def texts(panel):
    return panel.with_columns(
        id=pl.format("A{}", "id"),
        t=pl.format("2024-{}", pl.col("t").cast(pl.String).str.zfill(2)),
        status=pl.when(event=1).then(pl.lit("CO")).otherwise(pl.lit("OK")),
        side=pl.when(pl.col("id") % 3 == 0).then(pl.lit("validation")).otherwise(pl.lit("train")),
    ).drop("event")


@pytest.fixture
def check(tmp_path):
    def checked(frame, *overrides):
        frame.write_parquet(tmp_path / "data.parquet")
        keys = 'path = "data.parquet"\nentity = "id"\ntime = "t"\nevent = "event"'
        (tmp_path / "pipeline.toml").write_text(f"[data]\n{keys}\n[output]\npath = 'run'")
        return check_pipeline(tmp_path / "pipeline.toml", overrides)

    return checked


@pytest.mark.parametrize("is_panel", [True, False])
def test_padding_in_the_data_or_in_a_literal_changes_nothing(fit_all, texts, is_panel):
    def run(frame, blank):
        data = {"event": f"status = 'CO{blank}'", "period": "month"}
        derived = {"k": "upper(kind)", "ab": f"k IN ('{blank}A', upper('b{blank}')) AND x > 0"}
        derived["c"] = f"CASE IF(y > 4, kind, 'z') WHEN 'c{blank}' THEN x ELSE 0 END"
        return fit_all(
            frame,
            {"derived": derived, "lags": [1] * is_panel},
            data=data if is_panel else data | {"entity": None, "exclude": ["id"]},
            split={"by": "column", "column": "side"} if is_panel else {"by": "entity"},
            files=3,
        )

    texts = pl.concat([texts, texts.head(7)])
    messy = padded(texts, "id", "t", "kind", "status", "side")
    clean, dirty = run(texts, ""), run(messy, " ")
    assert_frame_equal(dirty.terms, clean.terms)
    assert_frame_equal(dirty.metrics, clean.metrics)
    assert warnings(dirty) == warnings(clean)
    scores = dirty.score(messy)
    assert scores["score"].to_list() == pytest.approx(clean.score(texts)["score"].to_list())
    assert scores["t"].equals(messy["t"])
    assert_sql_agrees(dirty, messy)


def test_padded_hive_keys_are_one_level(tmp_path, panel):
    for (kind, is_late), rows in panel.group_by("kind", pl.col("t") > 5):
        folder = tmp_path / "data" / f"kind={kind}{'%20' * is_late}"
        rows.drop("kind").write_parquet(folder / "0.parquet", mkdir=True)
    data = {"path": str(tmp_path / "data"), "entity": "id", "time": "t", "event": "event"}
    pipeline = {"data": data, "scorecard": {"enabled": False}, "selection": {"threshold": 0.0}}
    pipeline["features"] = {"interactions": 1}
    terms = "".join(rareselect.run(pipeline, output=tmp_path / "run").terms["term"])
    assert "kind = '" in terms and " '" not in terms.replace("= '", "")


def test_a_padded_literal_that_cannot_be_trimmed_is_a_warning(check, panel):
    text = check(panel, "features.derived.k=\"left(kind, 2) = 'a ' OR x > 0\"")
    assert "features.derived.k compares with 'a '" in text


@pytest.mark.parametrize(
    ("event", "is_refused"),
    [
        ("status = 'CO'", True),
        ("status LIKE 'C%'", True),
        ("upper(status) = 'CO'", False),
        ("status IN ('CO', 'co')", False),
    ],
)
def test_case_that_decides_the_event_is_refused(check, texts, event, is_refused):
    lower = pl.when(pl.col("t") > "2024-05").then(pl.col("status", "kind").str.to_titlecase())
    frame = texts.with_columns(lower.otherwise(pl.col("status", "kind")))
    frame = frame.with_columns(pl.col("status").replace("Co", "co"))
    keys = f'data.event="{event}"', "data.period=month", "data.exclude=status"
    rows = frame.filter(status="co").height
    expected = f'from "co" in column "status", which decides the event of {rows} rows'
    if is_refused:
        with pytest.raises(DataError, match=expected):
            check(frame, *keys)
    else:
        assert 'Column "kind" has levels that differ only by case' in check(frame, *keys)


def test_numeric_text_gives_the_model_of_the_numbers(fit_all, panel, tmp_path):
    text = panel.with_columns(pl.col("x", "y", "event").cast(pl.String).fill_null("N/A"))
    text, features = padded(text, "x", "y"), {"lags": [1], "derived": {"sum": "x + y"}}
    data = {"event": "event >= 1", "exclude": ["event"]}
    spelt = data | {"numeric": ["x", "y", "event"], "missing_codes": {"y": ["N/A"]}}
    expected, run = fit_all(panel, features, data=data), fit_all(text, features, data=spelt)
    assert_frame_equal(run.terms, expected.terms)
    assert warnings(run) == warnings(expected)
    for rows in (text, panel):
        assert_frame_equal(run.score(rows).drop("model_id"), expected.score(panel).drop("model_id"))
        assert_sql_agrees(run, rows)
    panel.head(900).write_parquet(tmp_path / "mixed" / "0.parquet", mkdir=True)
    padded(panel.slice(900).cast({"x": pl.String, "y": pl.String}), "y").write_parquet(
        tmp_path / "mixed" / "1.parquet"
    )
    mixed = fit_all(panel, features, data=spelt | {"path": str(tmp_path / "mixed")})
    assert_frame_equal(mixed.terms, expected.terms)
    measured = mixed.evaluate(str(tmp_path / "mixed"))
    assert measured.metrics["auc"].to_list() == pytest.approx(expected.metrics["auc"].to_list())
    drafted = tomllib.loads(starter_pipeline([str(tmp_path / "mixed")]))["data"]
    assert "numeric" not in drafted and not drafted["exclude"]


def test_what_data_numeric_cannot_read_is_refused(check, panel):
    frame = panel.with_columns(pl.col("y").cast(pl.String))
    with pytest.raises(PipelineError, match=r'"y" spells numbers, list it in data\.numeric'):
        check(frame, "data.event=y > 7", "data.categorical=y")
    with pytest.raises(PipelineError, match='cannot name "id": it is the entity'):
        check(frame, "data.numeric=id")
    frame[frame["t"].arg_max(), "y"] = "?"  # in a row that no sample holds
    with pytest.raises(DataError, match=r'"y" must hold numbers, but it holds "\?"'):
        check(frame, "data.numeric=y")


@pytest.mark.parametrize("safe", [-1, "no file"])
def test_each_missing_code_has_its_own_effect(fit, safe):
    rng, rows = np.random.default_rng(0), 4000
    sort = rng.choice(3, rows, p=[0.7, 0.2, 0.1])
    bureau = pl.Series(np.choose(sort, [rng.integers(500, 800, rows), -1, -2]))
    frame = pl.DataFrame(
        {"bureau": bureau, "event": rng.random(rows) < np.choose(sort, [0.08, 0.01, 0.4])}
    )
    if safe != -1:
        frame = frame.with_columns(pl.col("bureau").cast(pl.String).replace("-1", safe))
    data = {"entity": None, "time": None, "numeric": ["bureau"] * (safe != -1)}
    run = fit(
        frame,
        data=data | {"missing_codes": {"bureau": [safe, -2, -3]}},
        scorecard={"enabled": True, "max_terms": 2, "inputs": "rules"},
    )
    scores = run.score(frame)
    for each in range(3):
        observed = frame["event"].filter(sort == each).mean()
        for name in ("score", "points_probability"):
            assert scores[name].filter(sort == each).mean() == pytest.approx(observed, abs=0.002)
    assert any("bureau = -2" in rule for rule in run.scorecard["rule"])
    assert_sql_agrees(run, frame)


def test_one_sort_of_missing_adds_no_feature(fit_all, panel):
    run = fit_all(panel.fill_null(-1), data={"missing_codes": {"y": [-1, -2]}})
    assert [term for term in run.terms["term"] if term.startswith("y ")] == ["y is missing"]


def test_a_feature_asked_for_that_has_no_effect_is_a_warning(check, panel):
    frame = panel.with_columns(zero=0, one=1, unasked=1, blank=pl.lit(""), grade=3)
    text = check(
        frame,
        "features.derived={ never = 'x > 99', same = \"IF(x > 99, kind, 'a')\", flag = 'x > 0' }",
        "features.ratios=[['x', 'zero'], ['x', 'y']]",
        "features.lags=[1, 24]",
        "data.numeric=blank",
        "data.categorical=grade",
        "scorecard.signs={ one = '+', x = '+', \"kind = 'z'\" = '+' }",
    )
    found = [line.removeprefix("Warning: ") for line in text.splitlines() if "Warning" in line]
    assert "events label no row" in found.pop(0)  # the panel has gaps
    assert [line.partition(" in the sampled")[0].partition(" of its")[0] for line in found] == [
        'scorecard.signs: "one" is constant',
        "scorecard.signs: the sampled training rows give no feature \"kind = 'z'\"",
        'data.categorical: "grade" is constant',
        'data.numeric: "blank" is all null',
        'features.derived: "never" is constant',
        'features.derived: "same" is constant',
        'features.ratios: "x / zero" is all null',
        "features.lags: 24 is null or constant for every column",
    ]


def test_init_proposes_the_keys_and_points_out_the_rest(panel, tmp_path, monkeypatch):
    rng, rows = np.random.default_rng(0), panel.height
    monkeypatch.chdir(tmp_path)
    panel.with_columns(
        n=pl.col("id") * 3 + 1000,
        bureau=pl.Series(rng.integers(300, 850, rows)).cast(pl.String).scatter([1, 2], "no file"),
        branch=pl.Series(rng.integers(1, 30, rows)).cast(pl.String).str.zfill(3),
        days_employed=np.where(rng.random(rows) < 1 / 6, 365243, -rng.integers(0, 9000, rows)),
        balance=rng.integers(0, 9000, rows) * (rng.random(rows) < 0.3),
        CODE_GENDER=pl.col("kind"),
        marital_status=pl.col("kind"),
        account_age=pl.col("y"),
    ).write_parquet("data.parquet")
    text = starter_pipeline(["data.parquet"])
    data, prose = tomllib.loads(text)["data"], text.replace("\n# ", " ")
    assert data["exclude"] == ["n"] and "numeric" not in data
    assert data["missing_codes"] == {"bureau": ["no file"]}
    assert '# missing_codes = { "bureau" = ["no file"], "days_employed" = [365243] }' in text
    assert 'their groups: ["CODE_GENDER", "marital_status"]' in prose
    (tmp_path / "pipeline.toml").write_text(text)
    (warning,) = (line for line in check_pipeline("pipeline.toml").splitlines() if "Warn" in line)
    assert "events label no row" in warning  # the panel has gaps
