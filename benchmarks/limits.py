"""Simulated inputs of awkward shapes, each under a memory limit of 1GB.

python benchmarks/limits.py [files|window|ratios|ids|expressions|events ...]
"""

import json
import multiprocessing
import shutil
import sys

import duckdb
import numpy as np
import polars as pl
from harness import WORK, measure, verdict

FOLDER = WORK / "limits"
DATA, RUN = FOLDER / "data", FOLDER / "run"
LIMIT = ("--set", "compute.memory_limit=1GB")
PANEL = {"data.entity": "id", "data.time": "t", "data.recurring": True, "data.horizon": 0}


def table(entities, periods=1, columns=2, odds=-4.0, seed=0, first_period=0):
    """Rows by period, whose event follows the first two columns."""
    random, rows = np.random.default_rng(seed), entities * periods
    x = random.normal(size=(columns, rows))
    keys = {"id": np.arange(rows) % entities, "t": first_period + np.arange(rows) // entities}
    event = random.logistic(size=rows) < odds + x[0] - x[1] / 2
    return pl.DataFrame(keys | {"event": event} | {f"x{k}": each for k, each in enumerate(x)})


def write(maker, *arguments):
    """Write data in a process of its own, since a child's peak starts at its parent's size."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    DATA.mkdir(parents=True)
    process = multiprocessing.get_context("spawn").Process(target=maker, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def one_file(*shape):
    table(*shape).write_parquet(DATA / "rows.parquet")


def daily_files():
    for day in range(5000):
        table(40, 1, 297, -3.0, day, day).write_parquet(DATA / f"{day:04}.parquet")


def long_ids():
    for part in range(10):
        rows = table(100_000, seed=part)
        name = (pl.col("id") + part * 100_000).cast(pl.String).str.pad_start(1000, "x")
        rows.with_columns(id=name).write_parquet(DATA / f"{part}.parquet")


def command(what, *arguments, status=0):
    measured = measure("-m", "rareselect", *arguments, *LIMIT, status=status)
    print(f"{what}: {measured}" + f"\n  {measured.output.strip()[-400:]}" * bool(status))
    verdict("  Peak GB", measured.gigabytes, at_most=1)
    return measured


def run(what, settings, status=0):
    lines = {"data.path": str(DATA), "data.event": "event"} | settings
    pipeline = FOLDER / "pipeline.toml"
    pipeline.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in lines.items()))
    return command(what, "run", pipeline, "--fresh", "--output", RUN, status=status)


def score(what):
    return command(what, "score", RUN, DATA, "--output", FOLDER / "scores")


def query(what):
    """The forced features are the stepwise model's, which the default query leaves out."""
    flags = "--dialect=duckdb", "--table=panel", "--columns=all"
    text = measure("-m", "rareselect", "sql", RUN, *flags).output
    database = duckdb.connect()
    database.read_parquet(f"{DATA}/*.parquet").limit(2000).to_table("panel")
    print(f"{what}: {len(text):,} characters of SQL give {database.sql(text).pl().height:,} rows")


def files():
    write(daily_files)
    unused = ["x[2-9]", "x??", "x???"]
    run("5,000 files of 300 columns", PANEL | {"data.exclude": unused, "features.lags": [1]})
    score("  and their scores")


def window():
    write(one_file, 400, 1300)
    for periods in (7, 365, 1200):
        forced = [f"mean(x0, {periods})", f"max(x1, {periods})"]
        run(
            f"A window of {periods}",
            PANEL | {"features.windows": [periods], "selection.force": forced},
        )
        score("  and the scores of its 520,000 rows")
        query("  and its query")


def ratios():
    every = {"features.ratios": "all", "data.exclude": ["id", "t"]}
    for columns in (300, 3000):
        write(one_file, 10_000, 1, columns)
        run(f"Every ratio of {columns:,} columns", every, status=2)
    write(one_file, 10_000, 1, 100)
    run("Every ratio of 100 columns, with no pairs", every | {"features.interactions": 1})


def ids():
    write(long_ids)
    run("A million ids of 1,000 characters", PANEL)
    score("  and their scores")


def expressions():
    write(one_file, 50_000)
    nested = "x0"
    for depth in range(16):
        nested = f"NULLIF({nested}, {depth})"
    branches = " ".join(f"WHEN x0 < {k / 500 - 2} THEN {k}" for k in range(2000))
    pairs = {"d0": "x0", "d1": "x1"} | {f"d{k}": f"d{k - 1} + d{k - 2}" for k in range(2, 30)}
    chain = {"d0": "x0"} | {f"d{k}": f"d{k - 1} * 1.001 + x1 / 99" for k in range(1, 400)}
    for what, derived in (
        ("NULLIF nested 16 deep", {"d": nested}),
        ("30 values that each read the previous two", pairs),
        ("A CASE of 2,000 branches", {"d": f"CASE {branches} END"}),
        ("A chain of 400 values", chain),
    ):
        settings = {f"features.derived.{name}": text for name, text in derived.items()}
        settings |= {"data.exclude": ["id", "t"], "selection.force": [[*derived][-1]]}
        run(what, settings | {"features.interactions": 1})
        query("  and its query")


def events():
    write(one_file, 600_000, 6, 2, 0.0)
    run("1.8 million events", PANEL)
    run("  and a comparison", PANEL | {"evaluation.compare.x1": "-"})


if __name__ == "__main__":  # the writers' processes import this file
    CASES = {each.__name__: each for each in (files, window, ratios, ids, expressions, events)}
    for case in sys.argv[1:] or CASES:
        CASES[case]()
    shutil.rmtree(FOLDER)
