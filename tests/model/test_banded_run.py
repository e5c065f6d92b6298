"""A run's banded card: its tables, its printed form, and pasting that form back."""

import tomllib

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from rareselect.commands.summary import print_summary
from rareselect.evaluation.results import model_of
from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.editing import bands_toml
from rareselect.model.totals import card_table

HOME = 'home "type"'


@pytest.fixture(scope="module")
def book():
    """Simulated applications, whose risk reads a number with a code, a category and a flag."""
    rng, rows = np.random.default_rng(0), 8000
    score, late = rng.normal(650, 60, rows).round(), rng.random(rows) < 0.2
    home = rng.choice(["own", "rent", "parents'", "boat"], rows, p=[0.5, 0.3, 0.199, 0.001])
    debt, gone = rng.exponential(1, rows) * (rng.random(rows) < 0.4), rng.random(rows)
    risk = np.where(gone < 0.1, 2, np.where(gone < 0.2, -1, (650 - score) / 60))
    event = rng.random(rows) < expit(risk + late + (home == "rent") + (debt > 0) - 4)
    score = np.where(gone < 0.1, -999, np.where(gone < 0.2, np.nan, score))
    columns = {"score": score, HOME: home, "late": late, "debt": debt, "event": event}
    return pl.DataFrame(columns).with_columns(id=pl.int_range(rows), noise=rng.random(rows))


@pytest.fixture(scope="module")
def fit_card(fit_default, book):
    def fit(folds=None, **keys):
        return fit_default(
            book,
            data={"time": None, "missing_codes": {"score": [-999]}},
            selection={"folds": folds},
            scorecard={
                "inputs": "bands",
                "guide": "none",
                "scaling": {},
                "reasons": {"score is missing": "None"},
            }
            | keys,
            evaluation={"predictions": True},
        )

    return fit


@pytest.fixture(scope="module")
def run(fit_card):
    return fit_card(folds=2)


@pytest.mark.parametrize("with_intercept", [True, False])
def test_the_printed_table_gives_the_same_card(run, fit_card, book, capsys, with_intercept):
    print_summary(run)
    card = model_of(run).scorecard.card
    assert bands_toml(card) in capsys.readouterr().out
    assert {each.feature for each in card.characteristics} == {"score", HOME, "late", "debt"}
    keys = tomllib.loads(bands_toml(card))["scorecard"]
    keys |= {"intercept": card.intercept} if with_intercept else {}
    again = fit_card(search=False, **keys)
    assert again.scorecard.drop("forced").equals(run.scorecard.drop("forced"))
    assert again.scorecard["forced"].to_list() == [True] * len(card.lines) + [with_intercept]
    assert again.score(book).equals(run.score(book))


def test_bands_that_part_only_the_nulls_can_be_pasted(fit_card):
    card = Card(intercept=-1, characteristics=[Characteristic(feature="score", points=(-1, 3))])
    keys = tomllib.loads(bands_toml(card))["scorecard"]
    assert fit_card(search=False, intercept=-1, **keys).scorecard[:, :2].equals(card_table(card))


def test_the_tables_agree_on_each_band(run):
    lines = run.characteristics.filter("in_card", split="train")
    columns = "characteristic", "points", "rows", "events"
    assert lines.select(columns).equals(run.scorecard.select(columns)[:-1])
    assert set(lines.group_by("characteristic").agg(pl.sum("rows"))["rows"]) == {
        run.manifest["rows"]["train"]
    }


def test_the_frontier_counts_characteristics_and_catches_at_a_fixed_share(run):
    frontier = run.frontier
    assert frontier["size"].to_list() == frontier["characteristics"].list.len().to_list()
    for split, percent in [("train", 1), ("validation", 5), ("validation", 10)]:
        lift = run.lift.filter(model="scorecard", split=split, top_fraction=percent / 100)
        caught = frontier.filter("chosen")[f"{split}_captured_top_{percent}"].item()
        assert caught == pytest.approx(lift["captured"].item())


def test_folds_count_characteristics(run):
    lines = run.folds.filter("in_model", kind="characteristic")
    assert set(lines["name"]) == {"score", HOME, "late", "debt"}
    assert lines["folds"].to_list() == lines["same_sign"].to_list() == [2] * 4
