"""The simulator's files: their contents, their determinism and the folders that it refuses."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect.errors import InputError
from rareselect.simulation import write
from rareselect.simulation.write import Simulated, simulate

SAMPLE = Path(__file__).parents[2] / "sample_parquet"


def read(folder):
    return pl.read_parquet(sorted(folder.glob("*.parquet"))).sort("account", "month")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_sample_is_small_and_is_the_documented_simulation(tmp_path):
    summary = simulate(tmp_path, accounts=12_000)
    assert sum(path.stat().st_size for path in SAMPLE.iterdir()) < 10_000_000
    assert summary.events >= 400
    assert contents(SAMPLE).keys() == contents(tmp_path).keys()
    assert_frame_equal(read(SAMPLE), read(tmp_path))


def test_histories_have_no_gaps_and_end_at_the_event():
    panel = read(SAMPLE)
    same_account = pl.col("account") == pl.col("account").shift(-1)
    followed = panel.with_columns(next=pl.col("month").shift(-1)).filter(same_account)
    assert followed["bankrupt"].sum() == 0
    assert (followed["month"].dt.offset_by("1mo") == followed["next"]).all()

    spans = panel.group_by("account").agg(
        pl.col("bankrupt").max(), first=pl.col("month").min(), last=pl.col("month").max()
    )
    assert spans["first"].n_unique() == 12
    assert spans.filter(bankrupt=0)["last"].n_unique() == 12


def test_the_books_add_up():
    charges = pl.sum_horizontal("purchases", "cash_advance", "interest", "fees")
    residue = pl.col("balance").diff().over("account") - charges + pl.col("payment")
    assert read(SAMPLE).select(residue.abs().max()).item() < 1e-6


def test_a_seed_fixes_the_files(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        simulate(tmp_path / name, 100, months=3, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_blocks_cover_every_account_once(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "BLOCK_ROWS", 300)
    calls = []
    summary = simulate(tmp_path, 250, months=3, progress=lambda *call: calls.append(call))
    panel = read(tmp_path)
    assert calls == [(100, 250), (200, 250), (250, 250)]
    assert summary == Simulated(panel.height, panel["bankrupt"].sum(), files=9)
    assert panel["account"].unique().sort().to_list() == list(range(1, 251))
    assert not panel.select("account", "month").is_duplicated().any()


def test_a_rerun_leaves_no_stale_parts(tmp_path):
    simulate(tmp_path, 50, months=4)
    simulate(tmp_path, 1, months=2)
    assert sorted(contents(tmp_path)) == ["2024-01-part-000.parquet", "2024-02-part-000.parquet"]


def test_an_interrupt_keeps_the_earlier_panel(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    simulate(tmp_path, 50, months=2)
    before = contents(tmp_path)
    assert len(before) == 2
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, 50, months=3, seed=1, progress=interrupt)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["mine.parquet", "2024-01-part-000.parquet"])
@pytest.mark.parametrize("is_parquet", [True, False])
def test_other_files_are_refused_and_kept(tmp_path, name, is_parquet):
    if is_parquet:
        pl.DataFrame({"account": [1]}).write_parquet(tmp_path / name)
    else:
        (tmp_path / name).write_text("some notes of mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=name):
        simulate(tmp_path, 10)
    assert contents(tmp_path) == before


def test_a_file_is_refused_as_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="as a folder"):
        simulate(tmp_path / "file", 10)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("accounts", 0),
        ("accounts", 2.5),
        ("months", 1),
        ("months", 601),
        ("seed", -1),
        ("event_rate", 0.5),
        ("event_rate", float("nan")),
    ],
)
def test_bad_arguments_are_refused_before_any_write(tmp_path, key, value):
    with pytest.raises(InputError, match=key.replace("_", " ")):
        simulate(tmp_path / "out", **{"accounts": 10, key: value})
    assert not (tmp_path / "out").exists()
