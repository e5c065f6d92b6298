"""Joined tables in each command, and what a user is told when they are wrong."""

import datetime as dt
import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import rareselect
from rareselect import InputError
from rareselect.cli import app

BOTH = "--join accounts=accounts.parquet --join bureau=bureau"


@pytest.fixture(autouse=True)
def _in_a_copy_of_the_book(book, tmp_path, monkeypatch):
    shutil.copytree(book.folder, tmp_path / "book", ignore=shutil.ignore_patterns("run"))
    monkeypatch.chdir(tmp_path / "book")


def call(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def check_with(name, table, settings=""):
    table.write_parquet("other.parquet")
    return call(f"check pipeline.toml --set data.joins.{name}.path=other.parquet {settings}")


def test_score_evaluate_and_monitor_give_what_joined_data_gives(book):
    book.joined.write_parquet("joined.parquet")
    for command, name in (("score", "*"), ("evaluate", "metrics"), ("monitor", "stability")):
        call(f"{command} {book.run.path} panel --output {command}-1 {BOTH}")
        call(f"{command} {book.run.path} joined.parquet --output {command}-2")
        found, expected = (pl.read_parquet(f"{command}-{k}/{name}.parquet") for k in (1, 2))
        if command == "monitor":  # data that is joined already does not tell how old a report is
            assert found.filter(variable="stale_value").height == 8
            found = found.remove(variable="stale_value")
        assert_frame_equal(found, expected)
    tables = {"accounts": book.tables["accounts"], "bureau": Path("bureau")}
    measured = book.run.evaluate(book.panel, joins=tables)
    assert_frame_equal(measured.metrics, pl.read_parquet("evaluate-2/metrics.parquet"))
    assert measured.manifest["joins"] == book.run.manifest["joins"]
    assert (
        call(f"sql {book.run.path} --dialect duckdb --table p --join bureau=b").count("JOIN") == 1
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "(?s)--join accounts=PATH.*--join bureau=PATH"),
        ("--join bureau=bureau", '"customer".*--join accounts=PATH'),
        (f"{BOTH} --join buro=bureau", 'Did you mean "bureau"'),
        ("--join bureau", "NAME=PATH"),
        ("--join accounts=bureau --join bureau=bureau", 'table "accounts" has no column "id"'),
        ("--join accounts=absent --join bureau=bureau", 'table "accounts".*no Parquet file'),
        ("accounts.parquet", "different table.*data.joins"),
    ],
)
def test_new_data_without_its_tables_is_refused(book, flags, words):
    with pytest.raises(InputError, match=words):
        call(f"score {book.run.path} panel {flags} --output out")


def test_a_model_needs_only_the_joins_that_it_reads(book):
    run = rareselect.run("pipeline.toml", output="run", overrides=['data.exclude=["*c*r*"]'])
    expected = run.score(book.joined)
    assert_frame_equal(run.score(book.panel, joins={"accounts": book.tables["accounts"]}), expected)
    call("score run panel --output out --join accounts=accounts.parquet --join bureau=absent")
    assert_frame_equal(pl.read_parquet("out/*.parquet"), expected)


def test_the_event_may_come_from_a_table(book):
    settings = ["data.event=score < 400", 'data.exclude=["customer", "event"]']
    run = rareselect.run("pipeline.toml", output="run", overrides=settings)
    accounts = {"accounts": book.tables["accounts"]}
    assert run.score(book.panel, joins=accounts).height == book.panel.height
    with pytest.raises(InputError, match="--join bureau=PATH"):
        run.evaluate(book.panel, joins=accounts)
    events = book.joined.drop_nulls(["id", "t"]).unique().filter(pl.col("score") < 400).height
    measured = run.evaluate(
        book.panel, joins=book.tables, overrides="evaluation.include_fitted=true"
    )
    assert measured.manifest["events"] == {"evaluation": events}


def test_the_population_and_the_group_may_come_from_a_table(book):
    settings = ["data.population=region = 'north'", "split.group=customer"]
    settings.append('data.exclude=["customer", "region", "income", "score"]')
    run = rareselect.run("pipeline.toml", output="run", overrides=settings)
    joins = {"accounts": book.tables["accounts"]}
    status = run.score(book.panel, joins=joins)["status"]
    assert (status != "outside_population").equals(book.joined["region"].eq_missing("north"))
    assert_frame_equal(
        run.evaluate(book.panel, joins=joins).metrics, run.evaluate(book.joined).metrics
    )
    call("score run panel --output out --start latest --join accounts=accounts.parquet")
    latest = run.score(book.joined).filter(t=book.panel["t"].max()).unique(maintain_order=True)
    assert_frame_equal(pl.read_parquet("out/*.parquet").drop_nulls("id"), latest.drop_nulls("id"))


def test_a_table_may_spell_its_numbers_in_some_files(book):
    pl.read_parquet("bureau/0.parquet").cast({"score": pl.String}).write_parquet("bureau/0.parquet")
    with pytest.raises(InputError, match='"score" is'):
        call("check pipeline.toml")
    run = rareselect.run("pipeline.toml", output="run", overrides=["data.numeric=score"])
    assert_frame_equal(run.terms, book.run.terms)


def test_a_changed_table_is_joined_again(book):
    first = rareselect.run("pipeline.toml", output="run")
    assert "joins" in rareselect.run("pipeline.toml", output="run").manifest["resumed"]
    book.tables["accounts"].with_columns(-pl.col("income")).write_parquet("accounts.parquet")
    changed = rareselect.run("pipeline.toml", output="run")
    assert not changed.manifest["resumed"] and not changed.terms.equals(first.terms)


def test_two_different_rows_are_refused_only_for_a_key_in_use(book):
    accounts, bureau = book.tables.values()
    unused = accounts.filter(pl.col("id") >= 300).with_columns(income=9.0)
    assert "ready to run" in check_with("accounts", pl.concat([accounts, unused]))
    rival = pl.concat([accounts, accounts.filter(id=7).with_columns(income=9.0)])
    with pytest.raises(InputError, match=r'rows for id 7: "income" is .* and 9.0.*accounts.on'):
        check_with("accounts", rival)
    with pytest.raises(InputError, match="rows for id 7"):
        book.run.score(book.panel, joins=book.tables | {"accounts": rival})
    with pytest.raises(InputError, match=r'rows for customer c\d+ and reported 202.*"score" is'):
        check_with("bureau", pl.concat([bureau, bureau.with_columns(pl.col("score") + 1)]))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("accounts", pl.col("id").cast(str), r'accounts.on: "id" holds numbers.*but text'),
        ("accounts", pl.col("id") + 0.5, "accounts.on: .*fractional"),
        ("accounts", pl.lit(1).alias("x"), 'both have "x".*data.exclude'),
        ("bureau", pl.col("reported").dt.month(), "bureau.time: .*plain count"),
        ("bureau", pl.col("reported").dt.strftime("%d/%m/%Y"), "bureau.time: .*ambiguous"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused(book, name, change, words):
    with pytest.raises(InputError, match=words):
        check_with(name, book.tables[name].with_columns(change))


def test_excluding_a_shared_name_mends_it(book):
    table = book.tables["accounts"].with_columns(x=1, t=dt.date(2020, 1, 1))
    assert "ready" in check_with("accounts", table, '--set data.exclude=["customer","x","t"]')


def test_a_low_match_rate_is_a_warning(book, caplog):
    share = book.joined["income"].is_not_null().mean()
    printed = call("check pipeline.toml")
    assert f"{share:.1%} of the rows in use match" in printed and "Only" not in printed
    few = book.tables["accounts"].head(100)
    assert 'match a row of the table "accounts"' in check_with("accounts", few)
    assert "Only 0 of" in check_with("bureau", book.tables["bureau"].clear())
    book.run.score(book.panel, joins=book.tables)
    assert "Only" not in caplog.text
    book.run.score(book.panel, joins=book.tables | {"accounts": few})
    assert f"against {share:.1%} in training" in caplog.text


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("joins.bureau.dealy=1", 'Unknown key data.joins.bureau.dealy. Did you mean "delay"'),
        ("joins.bureau.delay=-1", "data.joins.bureau.delay cannot take -1"),
        ("joins.accounts.delay=1", "needs data.joins.accounts.time"),
        ("joins.more.path=bureau", "needs data.joins.more.on"),
        ("joins.bureau.on=costumer", 'data.joins.bureau: the data has no column "costumer"'),
        ('path=["panel","accounts.parquet"]', "different table.*data.joins"),
        ('path=["panel","bureau"]', "different table.*data.joins"),
    ],
)
def test_a_wrong_key_is_named(setting, words):
    with pytest.raises(InputError, match=words):
        call(f"check pipeline.toml --set data.{setting}")


@pytest.mark.parametrize("paths", ["bureau accounts.parquet panel", "."])
def test_init_drafts_joins_that_run(paths):
    Path("draft.toml").write_text(call(f"init {paths}"))
    data = tomllib.loads(Path("draft.toml").read_text())["data"]
    assert (data["path"], data["exclude"]) == ("panel", ["customer"])
    assert list(data["joins"].values()) == [
        {"path": "accounts.parquet", "on": "id"},
        {"path": "bureau", "on": "customer", "time": "reported", "delay": 1},
    ]
    assert "ready to run" in call("check draft.toml")


def test_init_finds_a_label_in_a_table_of_its_own(book):
    book.panel.drop("event").write_parquet("rows.parquet")
    pl.select(id=pl.int_range(300), target=pl.int_range(300) % 15 == 0).write_parquet("y.parquet")
    data = tomllib.loads(call("init y.parquet rows.parquet"))["data"]
    assert (data["path"], data["event"], data["horizon"]) == ("rows.parquet", "target", 0)
    assert data["joins"] == {"y": {"path": "y.parquet", "on": "id"}}
