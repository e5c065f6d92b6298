"""Runs beyond the paper's size, each beside a smaller run or a peer.

python benchmarks/scale.py rows|sample|unsampled|wide|score
python benchmarks/scale.py tasks [ROWS]    the smaller run's rows; the larger has ten times as many
python benchmarks/scale.py narrow [ROWS [FEWER]]  by default, a billion rows beside 30 million
python benchmarks/scale.py shuffle [ROWS]  the exchange beside Dask's peer-to-peer shuffle
"""

import json
import shutil
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from harness import (
    DEFAULT_MODEL,
    HERE,
    PAPER_ACCOUNTS,
    PAPER_PIPELINE,
    WORK,
    counts_of,
    measure,
    median,
    paper_panel,
    run_pipeline,
    simulated,
    size_of,
    stage_shares,
    verdict,
)

NARROW_PIPELINE = HERE / "pipelines" / "narrow.toml"
MONTHS, ACCOUNTS_A_FILE = 24, 250_000
NARROW_RANGES = (0, 100), (0, 4), (1, 50)  # of the usage, the lateness and the limit
HIGHEST_RISK = 0.0025
TWO_GIGABYTES = 'compute.memory_limit="2GB"'


def run(name, *overrides, pipeline=PAPER_PIPELINE):
    is_narrow = pipeline == NARROW_PIPELINE  # projection.py reads its counts
    measured, manifest = run_pipeline(pipeline, name, *overrides, counted=is_narrow)
    steps = pl.read_parquet(WORK / "runs" / name / "steps.parquet").height
    size = f"{manifest['rows']}, {manifest['features']:,} features"
    print(f"{name}: {size}, {manifest['candidates']:,} candidates, {steps} steps")
    print(f"  {measured}; {stage_shares(measured, manifest)}", flush=True)
    return measured, manifest


def rows():
    paper_panel()
    large = simulated("ten_times", 10 * PAPER_ACCOUNTS)
    base, _ = run("paper_size")
    measured, _ = run("ten_times", f"data.path={large}")
    verdict("Time against 3M rows", measured.seconds / base.seconds, at_most=11)
    verdict("Peak GB", measured.gigabytes, at_most=3)


def unsampled():
    paper_panel()
    every_row = ("split.by=none", "sample.non_event_rate=1.0", "selection.max_terms=20")
    measured, _ = run("unsampled", *every_row, TWO_GIGABYTES)
    verdict("Peak GB", measured.gigabytes, at_most=2)


def sample():
    """The default run with every training row, against the same run with its usual sample."""
    paper_panel()
    base, few = run("default", *DEFAULT_MODEL)
    measured, many = run("large_sample", *DEFAULT_MODEL, "sample.non_event_rate=1.0")
    times = many["rows"]["sample"] / few["rows"]["sample"]
    verdict(f"Time with {times:.0f} times the sample", measured.seconds / base.seconds, at_most=8)


def wide():
    """Both runs take 20 forced steps, so that their times are of the same work."""
    paper_panel()
    forced = ("selection.threshold=0", "selection.max_terms=20", TWO_GIGABYTES)
    periods = list(range(1, 11))
    ratios = [[top, bottom] for top in NUMERATORS for bottom in DENOMINATORS]
    more = (f"features.lags={periods}", f"features.changes={periods}", "features.windows=[2,3,6,9]")
    narrow, few = run("paper_size_forced", *forced)
    measured, many = run("wide", *forced, *more, f"features.ratios={ratios}")
    for what, time in (
        ("Whole run", lambda run, _: run.seconds),
        ("Selection", lambda _, manifest: manifest["seconds"]["selection"]),
    ):
        each = time(measured, many) / many["candidates"] / (time(narrow, few) / few["candidates"])
        verdict(f"{what}, time per candidate against the paper's size", each, at_most=1)
    verdict("Peak GB", measured.gigabytes, at_most=2)


def narrow_panel(rows, accounts_a_file=ACCOUNTS_A_FILE):
    """A simulated panel of three inputs, stored by month. It is written once."""
    folder, accounts = WORK / f"narrow_{rows}_{accounts_a_file}", -(-rows // MONTHS)
    if (done := folder.with_suffix(".done")).exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, accounts, accounts_a_file):
        random, size = np.random.default_rng(first), min(accounts_a_file, accounts - first)
        usage = random.integers(0, 100, size, np.int8)
        for month in range(MONTHS):
            before = usage
            usage, late, limit = (random.integers(*ends, size, np.int8) for ends in NARROW_RANGES)
            # Thinning: draw rows at the highest risk of all, and keep each by its own risk.
            at = random.choice(size, random.binomial(size, HIGHEST_RISK), replace=False)
            risk = np.exp(0.02 * usage[at] + 0.01 * before[at] + 0.5 * late[at] - 10.5)
            default = np.zeros(size, bool)
            default[at] = HIGHEST_RISK * random.random(len(at)) < risk
            columns = {"account": np.arange(first, first + size), "month": np.full(size, month)}
            columns |= {"usage": usage, "late": late, "limit": limit, "default": default}
            pq.write_table(
                pa.table(columns),
                folder / f"{month:02}-{first:010}.parquet",
                use_dictionary=["month", "usage", "late", "limit"],
                column_encoding={"account": "DELTA_BINARY_PACKED"},
            )
    done.touch()
    return folder


def narrow(rows=1_000_000_000, fewer=30_000_000):
    """Both runs have a limit of 2GB. Their disk holds the checkpoints and the results too."""
    seconds = []
    for size in (fewer, rows):
        settings = f"data.path={narrow_panel(size)}", TWO_GIGABYTES
        name = f"narrow_{size}"
        measured, manifest = run(name, *settings, pipeline=NARROW_PIPELINE)
        seconds.append(measured.seconds / manifest["rows"]["read"])
        print(f"  {1e6 * seconds[-1]:.2f} s for a million rows; {measured.disk:.2f} GB of disk")
    verdict(f"Time a row, against {fewer:,} rows", seconds[1] / seconds[0], at_most=1.3)
    verdict("Peak GB of memory", measured.gigabytes, at_most=2)
    verdict("Peak GB of disk, for a billion rows", measured.disk * 1e9 / rows, at_most=30)


def tasks(rows=300_000):
    """A memory limit of 16MB makes partitions and blocks of about 5,000 rows."""
    costs = []
    for size in (rows, 10 * rows):
        settings = f"data.path={narrow_panel(size, 2500)}", "compute.memory_limit=16MB"
        settings += ("scorecard.enabled=false", "selection.threshold=0", "selection.max_terms=3")
        run_pipeline(NARROW_PIPELINE, "tasks", *settings, counted=True)
        costs.append(json.loads(counts_of("tasks").read_text())["totals"])
        print(f"{size:,} rows: {costs[-1]}", flush=True)
    for name, cost in costs[1].items():
        verdict(f"{name}, against a tenth of the rows", cost / costs[0][name], at_most=11)


def score():
    """All write Parquet, and include their start-up. One query gives what `score` does."""
    data, folder, ours = paper_panel(), WORK / "runs" / "paper_size", WORK / "scores"
    fitted, _ = run("paper_size")
    queries = {"every column": ["--columns=all"], "the card's points alone": ["--columns=points"]}
    export = ("-m", "rareselect", "sql", folder, "--dialect=duckdb", "--table=panel")
    for number, flags in enumerate(queries.values()):
        (WORK / f"scores-{number}.sql").write_text(measure(*export, *flags).output)
    scored, queried = [], {what: [] for what in queries}
    for _ in range(3):
        shutil.rmtree(ours, ignore_errors=True)
        scored.append(measure("-m", "rareselect", "score", folder, data, "--output", ours))
        for number, times in enumerate(queried.values()):
            files = (WORK / f"scores-{number}.{suffix}" for suffix in ("sql", "parquet"))
            times.append(measure("-c", DUCKDB, data, *files))
    mine, theirs = (ours / "scores-00000.parquet", WORK / "scores-0.parquet")
    absent = pl.read_parquet_schema(mine).keys() - pl.read_parquet_schema(theirs).keys()
    assert absent == {"scaled_score"}  # the card has no scale
    print(f"score: {median(scored)}")
    for what, measured in {"run": fitted, "score": median(scored)}.items():
        verdict(
            f"Bytes that {what} wrote, over the data's", measured.written / size_of(data), at_most=1
        )
    for what, times in queried.items():
        print(f"DuckDB, {what}: {median(times)}")
        ratio = median(scored).seconds / median(times).seconds
        verdict("  Time against it", ratio, at_most=1 if what == "every column" else 1.25)


def shuffle(rows=6_000_000):
    print(measure(HERE / "peers" / "dask_shuffle.py", rows, WORK / "shuffle").output)


DUCKDB = """
import pathlib, sys, duckdb
data, query, output = sys.argv[1:]
duckdb.read_parquet(f"{data}/*.parquet").create_view("panel")
duckdb.sql(pathlib.Path(query).read_text()).write_parquet(output, compression="zstd")
"""
NUMERATORS = ("balance", "cash_advance", "payment", "purchases", "minimum_due", "fees", "interest")
DENOMINATORS = ("limit", "income", "bureau_score", "headroom", "age_at_opening")

if __name__ == "__main__":
    BENCHMARKS = rows, sample, unsampled, wide, narrow, tasks, score, shuffle
    {each.__name__: each for each in BENCHMARKS}[sys.argv[1]](*map(int, sys.argv[2:]))
