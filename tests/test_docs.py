"""The docs' examples run, and the references list what the product really has.

On a task page, `sh` and `python` blocks run in the tutorial's folder. A `bash` block is for
commands that a test cannot run, such as those that start a cluster.
"""

import contextlib
import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import duckdb
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

import rareselect
from rareselect.cli import app
from rareselect.config.base import Section
from rareselect.config.load import load_draft
from rareselect.config.sections import Pipeline
from rareselect.errors import Alarm

ROOT = Path(__file__).parents[1]
PAGES = sorted(path.stem for path in (ROOT / "docs").glob("*.md"))


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def run_command(line):
    command, target = re.fullmatch(r"(.*?)(?: > ([\w.]+))?", line).groups()
    program, *arguments = shlex.split(command, comments=True)
    assert program == "rareselect"
    if command.endswith("# exit status 3"):
        assert isinstance(CliRunner().invoke(app, arguments).exception, Alarm)
        return
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    if target:
        Path(target).write_text(done.stdout, encoding="utf-8")


def walked_through(name, tmp_path_factory, *changes):
    """Run a page's script. Its own commands run in this process, and the rest in a shell."""
    folder = tmp_path_factory.mktemp(name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(blocks(name, "sh")).replace("\\\n", "")
    for old, new in changes:
        assert old in script
        script = script.replace(old, new)
    with contextlib.chdir(folder):
        for found in re.finditer(r"^.*<<'(\w+)'\n(?s:.*?)^\1$|^.+$", script, re.M):
            if found[0].startswith("rareselect "):
                run_command(found[0])
                continue
            shell = ["bash", "-ec", found[0]]
            done = subprocess.run(shell, env=os.environ | {"PATH": path}, capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
    return folder


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    return walked_through("tutorial", tmp_path_factory, ("--accounts 8000", "--accounts 3000"))


@pytest.fixture(scope="module")
def committee(tmp_path_factory):
    return walked_through("committee", tmp_path_factory)


@pytest.fixture(scope="module")
def life(tmp_path_factory):
    return walked_through("life-cycle", tmp_path_factory)


@pytest.fixture(scope="module")
def groups(tutorial):
    with contextlib.chdir(tutorial):
        run_command(blocks("fairness", "sh")[0].replace("\\\n", "").strip())
    return tutorial / "groups"


def test_the_life_cycle_goes_from_an_alarm_to_a_better_model(life):
    for name, advice in (("calm", "Do nothing"), ("alarm", "Recalibrate"), ("after", "Do nothing")):
        assert f'id="advice">{advice}<' in (life / "watch" / name / "report.html").read_text()
    first, second = (rareselect.load(life / "runs" / name) for name in ("first", "recalibrated"))
    assert second.manifest["parent"] == first.manifest["model_id"]
    assert first.manifest["warnings"] == second.manifest["warnings"] == []
    regions = second.segments.with_columns(ratio=pl.col("observed") / pl.col("predicted"))
    assert regions.sort("ratio")["value"][-1] == "west"
    contest = pl.read_parquet(life / "contest" / "comparisons.parquet")
    (line,) = contest.filter(against="scorecard of recalibrated").iter_rows(named=True)
    assert line["difference_lower"] < 0 < line["difference"]
    assert "region" in rareselect.load(life / "runs" / "refitted").scorecard["characteristic"]


def test_the_committee_gets_its_card_and_a_query_that_equals_score(committee):
    fitted, card = (rareselect.load(committee / "runs" / name) for name in ("fitted", "card"))
    for name, shown in tomllib.loads(blocks("committee", "text")[0])["scorecard"]["bands"].items():
        points = fitted.scorecard.filter(characteristic=name)["points"].to_list()
        assert points[: len(shown["points"])] == shown["points"]
        lower = fitted.characteristics.filter(characteristic=name, split="train")["lower"]
        assert lower.drop_nulls().to_list()[1:] == [float(str(c).strip(">")) for c in shown["cuts"]]
    given = tomllib.loads((committee / "edited.toml").read_text())["scorecard"]["bands"]
    assert set(card.scorecard["characteristic"].drop_nulls()) == given.keys()
    assert card.scorecard.filter(rule="fees > 0")["points"].item() == 4
    bureau = card.scorecard.filter(characteristic="bureau_score")["points"]
    assert bureau[-1] == bureau.max()
    assert card.terms.filter("forced")["term"].to_list() == ["days_late"]
    assert {"selection", "scorecard"} <= set(card.manifest["resumed"])
    assert card.manifest["warnings"] == []
    later = pl.read_parquet(committee / "later" / "comparisons.parquet").filter(model="scorecard")
    assert later.filter(against="bureau_score")["difference_lower"].item() > 0
    assert "scorecard of fitted" in later["against"]

    database = duckdb.connect()
    database.read_parquet(str(committee / "cards" / "*.parquet")).to_table("cards")
    queried = database.sql((committee / "card.sql").read_text()).pl()
    latest = queried.filter(pl.col("month") == pl.col("month").max()).sort("account")
    scored = pl.read_parquet(committee / "scores").sort("account")
    assert latest.rows() == scored.select(latest.columns).rows()
    assert set(scored["reason_codes"].explode().drop_nulls().str.head(3)) == {
        "R01",
        "R02",
        "R03",
        "R04",
    }


def test_the_tutorial_ends_in_a_query_that_gives_the_scored_points(tutorial):
    run = rareselect.load(tutorial / "runs" / "first")
    assert "selection" in run.manifest["resumed"]
    assert 1 < run.scorecard["characteristic"].drop_nulls().n_unique() <= 5
    database = duckdb.connect()
    for name in ("panel", "accounts", "bureau"):
        database.read_parquet(str(tutorial / "book" / name / "*.parquet")).to_table(name)
    queried = database.sql((tutorial / "score.sql").read_text()).pl()
    latest = queried.filter(pl.col("month") == pl.col("month").max()).sort("account")
    scored = pl.read_parquet(tutorial / "scores").sort("account")
    assert latest.rows() == scored.select("account", "month", "points").rows()
    assert run.manifest["warnings"] == []


def test_the_tutorials_payments_put_cash_on_the_card(tutorial):
    run = rareselect.load(tutorial / "runs" / "payments")
    assert run.scorecard["characteristic"].str.starts_with("payments_count_cash").any()
    assert run.manifest["warnings"] == []


def pages_with(language):
    own = "tutorial", "committee", "life-cycle", "fairness", "recipes"
    return [name for name in PAGES if blocks(name, language) and name not in own]


@pytest.mark.parametrize("name", pages_with("sh"))
def test_the_commands_of_a_task_page_run(name, tutorial, monkeypatch):
    monkeypatch.chdir(tutorial)
    for command in "".join(blocks(name, "sh")).replace("\\\n", "").splitlines():
        run_command(command)


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("name", ["../README", *pages_with("python")])
def test_the_python_of_a_page_runs(name, tutorial, monkeypatch, capsys):
    if not (link := tutorial / "sample_parquet").exists():
        link.symlink_to(ROOT / "sample_parquet")
    monkeypatch.chdir(tutorial)
    exec("".join(blocks(name, "python")), {})
    assert re.match(r"shape: \([1-9]", capsys.readouterr().out)


@pytest.mark.parametrize("name", pages_with("toml"))
def test_the_keys_of_a_page_are_valid(name, tutorial):
    for keys in blocks(name, "toml"):
        assert load_draft(tutorial / "pipeline.toml", tomllib.loads(keys)).problems == ()


def test_the_recipes_run(tutorial, monkeypatch, capsys):
    monkeypatch.chdir(tutorial)
    for recipe in blocks("recipes", "python"):
        exec(recipe, {})
        assert re.match(r"shape: \([1-9]", capsys.readouterr().out)
    for recipe in blocks("recipes", "sql"):
        assert duckdb.connect().sql(recipe).fetchall()


def test_every_output_file_and_column_is_in_the_reference(tutorial, committee, life, groups):
    listed = {}
    for section in page("outputs").split("\n## ")[1:]:
        name, *lines = section.splitlines()
        cells = (line.split("|")[1] for line in lines if line.startswith("| `"))
        listed[name] = {column for cell in cells for column in re.findall("`(.+?)`", cell)}
    written = {}
    folders = [tutorial / name for name in ("runs/first", "scores", "monitoring")]
    for folder in [*folders, committee / "runs" / "card"]:
        for file in folder.glob("[a-z]*"):
            names = pl.read_parquet_schema(file) if file.suffix == ".parquet" else {}
            names = json.loads(file.read_bytes()) if file.name == "manifest.json" else names
            written[file.name] = set(names) - {"account", "month"}
    for file in [*(tutorial / "evaluation").glob("*.parquet"), groups / "fairness.parquet"]:
        columns = set(pl.read_parquet_schema(file)) - {"account", "month"}
        assert written.setdefault(file.name, columns) == columns
    for file in [*(life / "scores").glob("*.parquet"), *life.glob("runs/recalibrated/*.parquet")]:
        columns = set(pl.read_parquet_schema(file)) - {"account", "month"}
        written[file.name] = written.get(file.name, set()) | columns
    written["predictions-00000.parquet"] |= written["scores-00000.parquet"]
    assert listed == written


def test_the_tables_of_keys_are_up_to_date_and_complete():
    text, generate = page("pipeline"), runpy.run_path(str(ROOT / "docs" / "generate.py"))
    assert generate["refreshed"](text) == text, "Run python docs/generate.py."
    listed = dict(re.findall(r"^\| `(.+?)` \| (.+?) \|", text.split("<!-- keys: -->")[1], re.M))
    for name, field in Pipeline.model_fields.items():
        if not issubclass(field.annotation, Section):
            assert name in listed
            continue
        for key, inner in field.annotation.model_fields.items():
            shown = listed[f"{name}.{key}"]
            assert (shown == "required") == inner.is_required(), key
            if shown.startswith("`") and key != "memory_limit":
                value = tomllib.loads(f"value = {shown.strip('`')}")["value"]
                assert json.loads(json.dumps(inner.default)) == value, key


def test_every_command_flag_and_python_name_is_in_the_reference():
    text = page("pipeline")
    usages = dict(re.findall(r"^\| `rareselect (\w+)(.*?)` \|", text, re.M))
    commands = typer.main.get_command(app).commands
    assert usages.keys() == commands.keys()
    for name, command in commands.items():
        flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
        assert set(re.findall(r"--[a-z-]+", usages[name])) == flags
    assert set(re.findall(r"^\| `rareselect\.(\w+)", text, re.M)) == set(rareselect.__all__)
    for owner, name, arguments in re.findall(r"^\| `(rareselect|Run)\.(\w+)\((.*?)\)`", text, re.M):
        function = getattr(rareselect if owner == "rareselect" else rareselect.Run, name)
        parameters = [each for each in inspect.signature(function).parameters if each != "self"]
        assert re.findall(r"(?:^| )(\w+)", arguments) == parameters, name


def test_the_readme_links_to_every_page():
    assert sorted(set(re.findall(r"\(docs/([\w-]+)\.md", page("../README")))) == PAGES


def test_links_between_pages_lead_somewhere():
    for source in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
        text = source.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = source.parent / name if name else source
            assert target.exists(), f"{source.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.M)
                anchors = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
                assert anchor in anchors, f"{source.name} links to {name}#{anchor}"
