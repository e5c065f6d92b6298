"""Runs beyond the paper's size, each beside the run at the paper's size.

python benchmarks/scale.py rows|unsampled|wide
"""

import sys

import polars as pl
from harness import (
    PAPER_ACCOUNTS,
    PAPER_PIPELINE,
    WORK,
    paper_panel,
    run_pipeline,
    simulated,
    stage_shares,
    verdict,
)

TWO_GIGABYTES = 'compute.memory_limit="2GB"'


def run(name, *overrides):
    measured, manifest = run_pipeline(PAPER_PIPELINE, name, *overrides)
    steps = pl.read_parquet(WORK / "runs" / name / "steps.parquet").height
    size = f"{manifest['rows']}, {manifest['features']:,} features"
    print(f"{name}: {size}, {manifest['candidates']:,} candidates, {steps} steps")
    print(f"  {measured}; {stage_shares(measured, manifest)}", flush=True)
    return measured, manifest


def rows():
    large = simulated("ten_times", 10 * PAPER_ACCOUNTS)
    base, _ = run("paper_size")
    measured, _ = run("ten_times", f"data.path={large}")
    verdict("Time against 3M rows", measured.seconds / base.seconds, at_most=11)
    verdict("Peak GB", measured.gigabytes, at_most=3)


def unsampled():
    every_row = ("split.by=none", "sample.non_event_rate=1.0", "selection.max_terms=20")
    measured, _ = run("unsampled", *every_row, TWO_GIGABYTES)
    verdict("Peak GB", measured.gigabytes, at_most=2)


def wide():
    """Both runs take 20 forced steps, so that their times are of the same work."""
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


NUMERATORS = ("balance", "cash_advance", "payment", "purchases", "minimum_due", "fees", "interest")
DENOMINATORS = ("limit", "income", "bureau_score", "headroom", "age_at_opening")

paper_panel()
{"rows": rows, "unsampled": unsampled, "wide": wide}[sys.argv[1]]()
