"""The command line: its output streams, exit statuses and messages."""

import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pytest

import rareselect
from rareselect.cli import main

EXAMPLE = Path(__file__).parents[1] / "pipelines" / "bankruptcy.toml"
RELEASED_TERMS = {
    "(intercept)": -0.002792269,
    "fees * max(balance / limit, 3)": -0.247707499,
    "over_limit * lag(inquiries, 1)": 0.073827234,
    "returned_payment * lag(balance / limit, 1)": 0.280146814,
    "bureau_score * fees": -0.063208132,
    "fees * lag(inquiries, 1)": 0.070473378,
    "cash_advance * (balance / limit)": 0.385585127,
    "days_late * (balance / limit)": 0.324646182,
    "balance * cash_advance": -0.253060215,
    "(balance / limit) * change(balance / limit, 3)": 0.098848281,
    "bureau_score * (balance / limit)": -0.071981470,
    "change(declines, 3) * change(balance / limit, 3)": -0.025749047,
    "over_limit * lag(bureau_score, 1)": -0.022771755,
    "cash_advance * max(balance, 3)": 0.147102927,
    "bureau_score * bureau_score": 0.013085626,
    "(balance / limit) * change(headroom, 3)": 0.029544629,
}
RELEASED_CARD = {
    "fees > 0 and max(balance / limit, 3) >= 0.53": 8,
    "lag(inquiries, 1) > 0": 6,
    "(bureau_score < 720 or bureau_score is missing) and balance / limit >= 0.35": 4,
    "bureau_score < 690": 4,
    "(change(headroom, 3) < -1500 or change(headroom, 3) is missing)": 3,
    "change(balance / limit, 3) >= 0.05": 2,
    "fees <= 0 and (bureau_score > 620 or bureau_score is missing)": -3,
    "balance / limit < 0.74 and days_late < 50": -6,
    "(intercept)": -5,
}
PIPELINE = """
[data]
path = "panel.parquet"
entity = "id"
time = "t"
event = "event"
[scorecard]
enabled = false
[output]
path = "run"
"""


@pytest.fixture
def command(tmp_path, panel, monkeypatch, capsys):
    """Call the entry point in a folder with a panel. Return the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # keep pytest's own handlers
    panel.write_parquet("panel.parquet")
    Path("p.toml").write_text(PIPELINE)

    def call(line):
        monkeypatch.setattr(sys, "argv", ["rareselect", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.toml", ["absent.toml"]),
        ("run p.toml --set data.horizen=2", ["data.horizen", '"horizon"']),
        ("run p.toml --set data.event=evnt", ["data.event", '"evnt"', '"event"']),
        ("run p.toml --set data.exclude=kinds", ["data.exclude", '"kinds"', '"kind"']),
        ("run p.toml --set data.path=absent", ["absent"]),
        ("run p.toml --set data.path=panel.csv", ["panel.csv", "CSV"]),
        ("run p.toml --set data.path=cut.parquet", ["cut.parquet"]),
        ("run p.toml --no-such-option", ["--no-such-option"]),
        ("score absent panel.parquet --output run", ["absent", "no complete run"]),
        ("simulate run --accounts 0", ["accounts"]),
    ],
)
def test_bad_input_exits_with_2_and_says_what_to_fix(command, panel, line, words):
    panel.write_csv("panel.csv")
    Path("cut.parquet").write_bytes(Path("panel.parquet").read_bytes()[:-100])
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert [word for word in words if word not in err] == []
    assert not Path("run").exists()


def test_run_then_score(command, panel):
    assert command("run p.toml --output elsewhere")[0] == 0
    status, out, _ = command("score elsewhere panel.parquet --output scores")
    assert (status, out) == (0, f"Scored {panel.height:,} rows into scores\n")
    assert pl.read_parquet("scores/*.parquet").equals(rareselect.load("elsewhere").score(panel))


def test_run_then_evaluate(command, panel):
    assert command("run p.toml --set split.by=none")[0] == 0
    status, out, _ = command("evaluate run panel.parquet --output out")
    run = rareselect.load("run")
    assert status == 0 and f"Lift on {run.manifest['rows']['train']:,} evaluation rows" in out
    assert pl.read_parquet("out/metrics.parquet").drop("split").equals(run.metrics.drop("split"))
    status, _, err = command("evaluate run panel.parquet --output out --set split.by=none")
    assert status == 2 and "evaluation.*" in err


def test_the_version_is_the_packages(command):
    assert command("--version")[:2] == (0, f"rareselect {version('rareselect')}\n")


def test_simulate_reports_what_it_wrote(command):
    status, out, _ = command("simulate cards --accounts 50 --months 3")
    assert status == 0
    assert f"Wrote {pl.read_parquet('cards/*.parquet').height} simulated rows" in out


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The shipped pipeline's run, and the process that made it."""
    folder = tmp_path_factory.mktemp("example")
    line = [sys.executable, "-m", "rareselect", "run", EXAMPLE, "--output", "run"]
    threads = os.environ | {"POLARS_MAX_THREADS": "2"}  # the other tests use only one
    done = subprocess.run(
        line, cwd=folder, env=threads, capture_output=True, encoding="utf-8", check=False
    )
    assert done.returncode == 0, done.stderr
    return rareselect.load(folder / "run"), done


def test_the_example_gives_the_released_terms_and_card(example):
    run, _ = example
    assert run.terms["term"].to_list() == list(RELEASED_TERMS)
    assert run.terms["estimate"].to_list() == pytest.approx([*RELEASED_TERMS.values()], abs=1e-8)
    assert run.scorecard.select("rule", "points").rows() == list(RELEASED_CARD.items())


def test_the_example_recovers_the_simulators_drivers(example):
    run, done = example
    columns = {name for names in run.terms["columns"].to_list() for name in names}
    drivers = {"balance", "limit", "cash_advance", "days_late", "bureau_score", "returned_payment"}
    assert columns >= drivers
    factors = {name for names in run.terms["factors"].to_list() for name in names}
    assert factors >= {"lag(inquiries, 1)", "change(balance / limit, 3)"}
    assert not [name for name in columns if name.startswith("noise") or name == "sex"]
    assert run.metrics.filter(split="validation")["auc"].min() > 0.83

    # Results go to stdout. Stderr is not a terminal here, so it gets timestamped lines.
    for text in (*run.terms["term"], *run.scorecard["rule"], "Lift on"):
        assert text in done.stdout
    stamp = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")
    assert done.stderr
    assert all(map(stamp.match, done.stderr.splitlines()))
    assert not stamp.search(done.stdout)


def test_the_example_for_real_work_gives_a_banded_card_and_no_warning(tmp_path):
    pipeline = EXAMPLE.with_name("scorecard.toml")
    run = rareselect.run(pipeline, output=tmp_path / "run")
    assert run.scorecard.height > 15 and run.manifest["warnings"] == []
    against = run.comparisons.filter(model="scorecard", split="validation")
    differences = dict(against.select("against", "difference").rows())
    assert differences["guide"] > -0.015 and differences["bureau_score"] > 0.1
