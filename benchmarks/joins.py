"""A simulated panel in three tables, beside the same rows already joined.

python benchmarks/joins.py paper|ten_times|small
"""

import sys

import polars as pl
from harness import (
    PAPER_ACCOUNTS,
    PAPER_PIPELINE,
    WORK,
    median,
    paper_panel,
    run_pipeline,
    simulated,
    stage_shares,
    verdict,
)
from polars.testing import assert_frame_equal

STATIC = ["income", "age_at_opening", "dependants", "apr", "annual_fee", "education", "sex"]
STATIC += ["region", "housing", "employment", "product", "channel"]
BUREAU = ["bureau_score", "inquiries", "other_cards", "other_debt"]


def three_tables(joined):
    """Split a panel, a file at a time, and return the settings that join it again.

    The bureau is keyed by a customer that only the applicants name. It has a report for every row
    of the panel, dated in the month before, so it is as long as the panel.
    """
    book, customer = WORK / f"{joined.name}_tables", (pl.col("account") * 7 + 1).alias("customer")
    if not (book / "done").exists():
        for name in ("panel", "applicants", "bureau"):
            (book / name).mkdir(parents=True, exist_ok=True)
        for file in sorted(joined.glob("*.parquet")):
            rows = pl.read_parquet(file)
            rows.drop(*STATIC, *BUREAU).write_parquet(book / "panel" / file.name)
            reported = pl.col("month").dt.month_start().dt.offset_by("-10d").alias("reported")
            rows.select(customer, reported, *BUREAU).write_parquet(book / "bureau" / file.name)
        for part in {file.name.partition("part")[2] for file in joined.glob("*.parquet")}:
            rows = pl.read_parquet(joined / f"*part{part}", columns=["account", *STATIC]).unique()
            rows.with_columns(customer).write_parquet(book / "applicants" / f"part{part}")
        (book / "done").touch()
    return (
        f"data.path={book / 'panel'}",
        'data.exclude=["sex", "customer"]',
        f"data.joins.applicants.path={book / 'applicants'}",
        "data.joins.applicants.on=account",
        f"data.joins.bureau.path={book / 'bureau'}",
        "data.joins.bureau.on=customer",
        "data.joins.bureau.time=reported",
        "data.joins.bureau.delay=1",
    )


def run(name, repeats, *overrides):
    runs = [run_pipeline(PAPER_PIPELINE, name, *overrides) for _ in range(repeats)]
    last, manifest = runs[-1]
    measured = median([each for each, _ in runs])
    print(f"{name}: {manifest['rows']['read']:,} rows, {measured}")
    print(f"  {stage_shares(last, manifest)}", flush=True)
    return measured


def compare(joined, repeats):
    copy = run("joined_copy", repeats, f"data.path={joined}")
    tables = run("three_tables", repeats, *three_tables(joined))
    for table in ("terms", "scorecard", "metrics"):
        files = (WORK / "runs" / n / f"{table}.parquet" for n in ("joined_copy", "three_tables"))
        assert_frame_equal(*map(pl.read_parquet, files))
    print("The terms, the card and the metrics are the same.")
    verdict("Time against the joined copy", tables.seconds / copy.seconds, at_most=1.5)


def ten_times():
    settings = three_tables(simulated("ten_times", 10 * PAPER_ACCOUNTS))
    measured = run("three_tables_ten_times", 1, *settings, 'compute.memory_limit="2GB"')
    verdict("Peak GB", measured.gigabytes, at_most=2)


if __name__ == "__main__":
    {
        "paper": lambda: compare(paper_panel(), 3),
        "ten_times": ten_times,
        "small": lambda: compare(simulated("small", 20_000, 0.0075), 1),
    }[sys.argv[1]]()
