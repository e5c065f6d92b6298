"""A simulated log of payments beside a panel of 3M rows, under a memory limit of 2GB.

python benchmarks/logs.py features [ROWS]  the features, against DuckDB and a tenth of the log
python benchmarks/logs.py run [ROWS]       a whole run
python benchmarks/logs.py one_key [ROWS]   one key with most rows, and a time for each panel row

ROWS is 100 million, or 10 million for `one_key`.
"""

import json
import shutil
import sys
import time

import numpy as np
import polars as pl
from harness import WORK, measure, run_pipeline, stage_shares, verdict

ACCOUNTS, MONTHS, LIMIT = 125_000, 24, "2GB"
CHANNELS, WINDOWS = ("card", "cash", "transfer"), (1, 3, 12)
FOLDER = WORK / "logs"
STARTS = np.arange("2023-01", "2026", dtype="datetime64[M]").astype("datetime64[us]")


def written(name, frames):
    """Write a file for each of the frames, once."""
    if not (done := FOLDER / f"{name}.done").exists():
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        for number, frame in enumerate(frames):
            frame.write_parquet(FOLDER / name / f"{number:03}.parquet")
        done.touch()
    return FOLDER / name


def strain(month):
    """Return which accounts are in trouble. They pay in cash more often, and fail more often."""
    return np.random.default_rng(month // 4).random(ACCOUNTS) < 0.05


def times(rng, month, rows):
    return STARTS[month] + np.sort(rng.integers(0, np.diff(STARTS).astype(int)[month], rows))


def statements(*, timed=False):
    for month in range(MONTHS):
        rng, accounts = np.random.default_rng([1, month]), np.arange(ACCOUNTS)
        end = (STARTS[month + 1 : month + 2] - 1).astype("datetime64[D]").repeat(ACCOUNTS)
        columns = {"account": accounts, "month": times(rng, month, ACCOUNTS) if timed else end}
        failed = rng.random(ACCOUNTS) < np.where(strain(month), 0.01, 0.0003)
        yield pl.DataFrame(columns | {"failed": failed, "balance": rng.lognormal(7, 1, ACCOUNTS)})


def payments(rows, share_of_one_key=0):
    for month in range(MONTHS):
        rng, count = np.random.default_rng([2, month]), rows // MONTHS
        account = rng.integers(0, ACCOUNTS, count) * (rng.random(count) >= share_of_one_key)
        is_cash = rng.random(count) < np.where(strain(month)[account], 0.4, 0.1)
        channel = pl.Series(CHANNELS).gather(np.where(is_cash, 1, 2 * rng.integers(0, 2, count)))
        columns = {"account": account, "posted": times(rng, month, count), "channel": channel}
        yield pl.DataFrame(columns | {"amount": rng.lognormal(4, 1, count).round(2)})


def pipeline_file(panel, log, *, by_date=False):
    (path := FOLDER / "pipeline.toml").write_text(
        f"""
        data.path = "{panel}"
        data.entity = "account"
        data.time = "month"
        data.period = "month"
        data.event = "failed"
        data.recurring = true
        compute.memory_limit = "{LIMIT}"
        [data.joins.payments]
        path = "{log}"
        on = "account"
        time = "posted"
        log = true
        by = "channel"
        {"" if by_date else "delay = 0"}
        """
    )
    return path


def ours(pipeline):
    """Do what a run does up to the features: survey the log, check it, and write them."""
    from rareselect.panel.joins.files import join_files
    from rareselect.runs.job import prepare
    from rareselect.runtime.engine import local_engine
    from rareselect.source.reader import read_partition

    started, scratch = _clocks(), FOLDER / "scratch"
    job = prepare(pipeline)
    with local_engine(job.pipeline.compute) as engine:
        joined = join_files(engine, job.source, job.tables, job.spec, str(scratch))
    print(json.dumps(list(_clocks() - started)))
    last = job.with_joined(joined).partitions[-1]
    rows = read_partition(last, ["account", "month", *job.tables[0].join.columns])
    rows.tail(10_000).write_parquet(FOLDER / "ours.parquet")
    shutil.rmtree(scratch)


def peer(panel, log):
    """Roll up by month and then take windows, which needs the panel to have every month."""
    import duckdb

    cells, features = ["arg_max(amount, posted) AS latest"], []
    for level in ("", *CHANNELS):
        only, tag = (f" FILTER (channel = '{level}')", f"_{level}") if level else ("", "")
        cells += [f"{f}(amount){only} AS {f}{tag}" for f in ("count", "sum", "min", "max")]
        for w in WINDOWS:
            count, total, low, high = (
                f"{merge}({f}{tag}) OVER w{w}" if w > 1 else f"{f}{tag}"
                for merge, f in (("sum", "count"), ("sum", "sum"), ("min", "min"), ("max", "max"))
            )
            features.append(f"coalesce({count}, 0)::BIGINT AS payments_count{tag}_{w}")
            values = {"sum": f"coalesce({total}, 0)", "mean": f"{total} / nullif({count}, 0)"}
            for name, sql in (values | {"min": low, "max": high}).items():
                features.append(f"{sql} AS payments_{name}_amount{tag}_{w}")
    frame = "AS (PARTITION BY account ORDER BY period ROWS {} PRECEDING)"
    frames = ", ".join(f"w{w} {frame.format(w - 1)}" for w in WINDOWS)
    query = f"""
        WITH cells AS (
            SELECT account, 12 * year(posted) + month(posted) AS period, {", ".join(cells)}
            FROM '{log}/*.parquet' GROUP BY ALL
        ), panel AS (
            SELECT account, month, 12 * year(month) + month(month) AS period
            FROM '{panel}/*.parquet'
        )
        SELECT account, month, {", ".join(features)},
            last_value(latest IGNORE NULLS) OVER past AS payments_latest_amount,
            period - max(cells.period) OVER past AS payments_periods_since
        FROM panel LEFT JOIN cells USING (account, period)
        WINDOW {frames}, past {frame.format("UNBOUNDED")}
    """
    config = {"memory_limit": LIMIT, "preserve_insertion_order": False}
    connection = duckdb.connect(config=config | {"temp_directory": str(FOLDER / "spill")})
    connection.execute("SET enable_progress_bar = false")
    started = _clocks()
    connection.execute(f"COPY ({query}) TO '{FOLDER}/peer.parquet' (COMPRESSION uncompressed)")
    print(json.dumps(list(_clocks() - started)))


def _clocks():
    return np.array([time.perf_counter(), time.process_time()])


def timed(what, *arguments):
    measured = measure(__file__, *arguments)
    seconds, cpu = json.loads(measured.output)
    print(f"{what}: {seconds:.1f} s, {cpu:.1f} CPU s, {measured.gigabytes:.2f} GB", flush=True)
    return seconds, cpu, measured.gigabytes


def features(rows=100_000_000):
    from polars.testing import assert_frame_equal

    panel = written("panel", statements())
    tenth, log = (written(f"log_{n}", payments(n)) for n in (rows // 10, rows))
    small = timed(f"{rows // 10:,} rows", "ours", pipeline_file(panel, tenth))
    large = timed(f"{rows:,} rows", "ours", pipeline_file(panel, log))
    theirs = timed("DuckDB", "peer", panel, log)
    found, keys = pl.read_parquet(FOLDER / "ours.parquet"), ["account", "month"]
    expected = pl.scan_parquet(FOLDER / "peer.parquet").join(found.lazy(), keys, "semi")
    assert_frame_equal(found, expected.select(found.columns).sort(keys).collect(), rel_tol=1e-12)
    (FOLDER / "peer.parquet").unlink()
    print(f"The {found.width - 2} features are the same in the {found.height:,} rows compared.")
    verdict("Time against DuckDB", large[0] / theirs[0], at_most=1)
    verdict("CPU time against DuckDB", large[1] / theirs[1], at_most=1)
    verdict("Time against a tenth of the log", large[0] / small[0], at_most=11)
    verdict("Peak GB", large[2], at_most=2)


def run(rows=100_000_000):
    path = pipeline_file(written("panel", statements()), written(f"log_{rows}", payments(rows)))
    measured, manifest = run_pipeline(path, "logs")
    print(f"{measured}\n  {stage_shares(measured, manifest)}")
    verdict("Peak GB", measured.gigabytes, at_most=2)


def one_key(rows=10_000_000):
    panel = written("timed_panel", statements(timed=True))
    log = written(f"one_key_{rows}", payments(rows * 11 // 10, share_of_one_key=1 / 1.1))
    *_, gigabytes = timed("One key", "ours", pipeline_file(panel, log, by_date=True))
    verdict("Peak GB", gigabytes, at_most=2)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    if name in ("ours", "peer"):
        {"ours": ours, "peer": peer}[name](*arguments)
    else:
        {"features": features, "run": run, "one_key": one_key}[name](*map(int, arguments))
