"""characteristics.parquet equals a count of the rows, one by one."""

import json
import math
import shutil
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rareselect
from rareselect.evaluation.characteristics import weight_of_evidence
from rareselect.evaluation.results import model_of
from rareselect.model.profiles import described
from rareselect.stats.weights import UNWEIGHTED
from tests.support import folder_of

COLUMNS = "characteristic band split in_card lower upper rows share events event_entities rate"
GIVEN = {
    "bands": {"bands": {"x": {"cuts": [0, 1]}, "kind": {"groups": [["b"]]}}},
    "rules": {"inputs": "rules", "rules": ["x >= 1", "kind = 'b'"]},
}


@pytest.fixture(scope="module")
def book(ragged):
    rows = ragged(entities=700)
    rare = pl.when(pl.col("id") % 20 == 0).then(pl.format("surname{}", "id"))
    town = rare.when(pl.col("x") > 0.5).then(pl.lit("port")).otherwise(pl.lit("hill"))
    return rows.with_columns(w=1 + pl.col("id") % 3 / 2, z=pl.col("x") + pl.col("y"), town=town)


@pytest.fixture(scope="module", params=["bands", "rules"])
def run(request, fit_default, book):
    """The banded run has weights, and a horizon at which an entity has two event rows."""
    is_banded = request.param == "bands"
    return fit_default(
        book if is_banded else book.drop("w"),
        data={"weight": "w", "horizon": 2} if is_banded else {},
        features={"lags": [1]},
        selection={"model": "none"},
        scorecard=GIVEN[request.param] | {"search": False, "guide": "none"},
        evaluation={"predictions": True},
    )


def fits(band, value, listed):
    if value is None or band.kind == "missing":
        return value is None and band.kind == "missing"
    if band.kind != "range":
        return value in band.values if band.kind == "levels" else value not in listed
    at_end = (value == band.lower and band.holds_lower) or (
        value == band.upper and band.holds_upper
    )
    return band.lower < value < band.upper or at_end


def test_every_line_is_a_count_of_the_rows(run, book):
    model, table = model_of(run), run.characteristics
    assert table.columns == [*COLUMNS.split(), "woe", "iv", "points"]
    earlier = book.select("id", pl.col("t") + 1, pl.col("x").alias("lag(x, 1)"))
    rows = run.predictions.join(book, ["id", "t"]).join(earlier, ["id", "t"], "left")
    rows = rows.with_columns(w="weight" if model.data.weight else 1)
    boxes = [each for each in described(model.scorecard, model.catalog) if each.feature in rows]
    assert {"x", "kind", "z", "town"} <= {each.feature for each in boxes}
    assert set(table.filter("in_card")["characteristic"]) == {"x", "kind"}
    assert table["points"].is_not_null().equals(table["in_card"] & bool(model.data.weight))
    for each in boxes:
        listed, bands = [level for group in each.groups or () for level in group], each.bands
        for (split,), own in rows.group_by("split"):
            sums, entities = defaultdict(float), defaultdict(set)
            for entity, value, label, w in own.select("id", each.feature, "label", "w").rows():
                (band,) = (band.label for band in bands if fits(band, value, listed))
                sums[band, label] += w
                sums[label] += w
                entities[band, label].add(entity)
            lines = table.filter(characteristic=each.feature, split=split)
            assert lines["band"].to_list() == [band.label for band in bands]
            for line in lines.iter_rows(named=True):
                others, events = sums[line["band"], 0], sums[line["band"], 1]
                assert (line["rows"], line["events"]) == pytest.approx((others + events, events))
                assert line["event_entities"] == len(entities[line["band"], 1])
                assert line["share"] == pytest.approx((others + events) / (sums[0] + sums[1]))
                if others and events:
                    p, q = others / sums[0], events / sums[1]
                    expected = (
                        events / (others + events),
                        math.log(p / q),
                        (p - q) * math.log(p / q),
                    )
                    assert (line["rate"], line["woe"], line["iv"]) == pytest.approx(expected)
                elif not others and not events:
                    assert (line["rate"], line["woe"], line["iv"]) == (None, None, 0)


def test_features_off_the_card_are_optional(run, book):
    def names(results):
        return set(results.characteristics["characteristic"])

    shouted = book.with_columns(pl.col("town").str.to_uppercase())
    again = run.evaluate(shouted, overrides=["evaluation.include_fitted=true"]).characteristics
    columns = "characteristic", "band", "rows", "events"
    sums = run.characteristics.select(columns).group_by(columns[:2], maintain_order=True).sum()
    assert_frame_equal(again.select(columns), sums)
    needed = book.drop("y", "z", "town")
    assert names(run.evaluate(needed)) == {
        name for name in names(run) if name in ("x", "kind", "lag(x, 1)", "change(x, 1)")
    }
    assert run.score(needed).equals(run.score(book))
    assert "town" not in run.sql("duckdb", "book")
    spoilt = run.evaluate(book.with_columns(z=pl.lit("unknown")))
    assert "z" not in names(spoilt)
    assert "y" in names(spoilt)
    assert sum('Column "z"' in each for each in spoilt.manifest["warnings"]) == 1


def test_features_off_the_card_change_no_id_and_name_no_rare_level(run, tmp_path):
    file = shutil.copytree(folder_of(run), tmp_path / "run") / "model.json"
    assert "surname" not in file.read_text() + str(run.characteristics["band"].to_list())
    model = json.loads(file.read_bytes())
    assert model["predictors"]["scorecard"].pop("profiles")
    del model["predictors"]["scorecard"]["profile_catalog"]
    file.write_text(json.dumps(model))
    assert model_of(rareselect.load(file.parent)).model_id == run.manifest["model_id"]


def test_a_band_that_lacks_a_label_is_finite_and_never_on_the_wrong_side():
    others, events = np.array([[900.0, 1000, 3, 0, 0], [18, 0, 0, 2, 0]])
    woe, iv = weight_of_evidence(others, events, UNWEIGHTED)
    assert woe[1] == pytest.approx(math.log((1000.5 / 1903) / (0.5 / 20)))
    assert woe[2] == 0
    assert woe[3] == pytest.approx(math.log((0.5 / 1903) / (2.5 / 20)))
    assert np.isnan(woe[4])
    assert iv[4] == 0
    assert (iv >= 0).all()
