"""The command line: its output streams, exit statuses and messages."""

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


def test_the_example_recovers_the_simulators_drivers(tmp_path):
    line = [sys.executable, "-m", "rareselect", "run", EXAMPLE, "--output", "run"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    run = rareselect.load(tmp_path / "run")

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


def test_the_guided_example_gives_a_long_card_and_no_warning(tmp_path):
    pipeline = EXAMPLE.with_name("bankruptcy_guided.toml")
    run = rareselect.run(pipeline, output=tmp_path / "run")
    assert run.scorecard.height > 15 and run.manifest["warnings"] == []
    against = run.comparisons.filter(model="scorecard", split="validation")
    differences = dict(against.select("against", "difference").rows())
    assert differences["guide"] > -0.015 and differences["bureau_score"] > 0.1
