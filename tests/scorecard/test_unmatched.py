"""A joined table that has no row for some accounts. The data is simulated."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

FLAG, ROWS = "no row in applicants", 2400
CARDS = {
    "bands": {},
    "rules": {"inputs": "rules"},
    "guided": {"inputs": "rules", "guide": "boosted"},
}


@pytest.fixture(scope="module")
def book(fit, tmp_path_factory):
    """Return a function that fits a book in which accounts with no application are risky."""
    rng = np.random.default_rng(0)
    use, income, has_row = rng.random(ROWS), rng.normal(50, 10, ROWS), rng.random(ROWS) > 0.2
    risk = -3.5 + 2 * use + np.where(has_row, (50 - income) / 10, 2)
    panel = pl.DataFrame(
        {"id": np.arange(ROWS), "t": 1, "use": use, "event": rng.logistic(size=ROWS) < risk}
    )
    table = pl.DataFrame(
        {
            "id": np.arange(ROWS),
            "work_phone": pl.Series(rng.integers(0, 2, ROWS)).scatter([3, 4, 5], None),
            "income": income,
            "age": rng.integers(20, 70, ROWS),
            "home": rng.choice(["own", "rent"], ROWS),
        }
    )

    def run(card, *, whole=False, **sections):
        rows = table if whole else table.filter(has_row)
        rows.write_parquet(path := tmp_path_factory.mktemp("table") / "applicants.parquet")
        data = {"horizon": 0, "joins": {"applicants": {"path": str(path), "on": ["id"]}}}
        sections["output"] = {"path": str(path.with_name("run"))}
        made = fit(panel, data=data, scorecard={"enabled": True} | card, **sections)
        return made, panel, rows

    return run


@pytest.mark.parametrize("kind", CARDS)
def test_a_missing_row_is_named_everywhere_and_can_be_given(book, kind):
    card = CARDS[kind] | {"reasons": {FLAG: "No application", "*": "Other"}}
    run, panel, table = book(card)
    points = dict(run.scorecard.select("rule", "points").rows())
    assert points[FLAG] > points.get(f"not ({FLAG})", 0)
    assert any("income" in text for text in points)
    assert not any("work_phone" in text and "missing" in text for text in run.terms["term"])
    assert not any(text.startswith("work_phone is") for text in points)
    assert "No row in applicants" in Path(run.path, "report.html").read_text()

    scores = run.score(panel, joins={"applicants": table})
    absent = scores.join(table, "id", how="anti")
    assert absent["reason_codes"].list.contains("No application").all()
    assert (scores["status"] == "scored").all()
    joined = panel.join(table, "id", how="left", maintain_order="left")
    assert run.score(joined)["points"].equals(scores["points"])
    database = duckdb.connect()
    database.register("panel", joined.to_arrow())
    queried = database.sql(run.sql("duckdb", "panel")).pl().sort("id")
    assert queried["points"].to_list() == scores["points"].to_list()

    if kind == "bands":
        given = {"bands": {FLAG: {"points": [0, 4]}}}
    else:
        given = {"rules": [{"rule": FLAG, "points": 4}]}
    copy = book(given | {"search": False}, selection={"model": "none"})[0]
    assert (FLAG, 4) in copy.scorecard.select("rule", "points").rows()


def test_a_table_with_a_row_for_everyone_gets_no_flag(book):
    run = book({"inputs": "rules"}, whole=True)[0]
    assert FLAG not in str([run.scorecard["rule"].to_list(), run.manifest["ignored_features"]])


def test_an_excluded_flag_does_not_return_as_a_missing_column(book):
    run = book({"inputs": "rules"}, features={"exclude": [FLAG]})[0]
    texts = [*run.scorecard["rule"], *run.terms["term"]]
    assert not any(FLAG in text or text.endswith("missing") for text in texts)
