"""The estimate of a run's disk space, beside the measured peak, for simulated data of many shapes.

python benchmarks/scratch.py [SHAPE ...]

The data is small, so a low memory limit cuts it into many blocks, and no work file may stay in
memory. That is how a very large run goes, or one on a cluster.
"""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from harness import PAPER_PIPELINE, simulated, verdict
from joins import three_tables
from scale import NARROW_PIPELINE, narrow_panel

import rareselect
from rareselect.runs.disk import Disk
from rareselect.runtime import store
from rareselect.runtime.budget import MemoryBudget

QUICK = "compute.memory_limit=200MB", "features.interactions=1", "selection.max_terms=10"


def narrow():
    return pl.read_parquet(narrow_panel(1_440_000, 20_000) / "*.parquet")


def wide_files():
    return simulated("small", 20_000, 0.0075)


def wide():
    return pl.read_parquet(wide_files() / "*.parquet")


def shuffled(rows):
    """The worst case: the entities are long random texts, and the rows are in no order."""
    account = pl.col("account")
    name = pl.format("{}-{}", account.hash(1), account.hash(2))
    return rows.with_columns(account=name).sample(fraction=1, shuffle=True, seed=0)


def flags(rows):
    """The best case: one rare flag, with long histories that are stored by entity."""
    number = np.arange(rows.height)
    late = (pl.col("usage") > 97) | (pl.col("default") & (pl.col("usage") > 80))
    return rows.select("default", account=number // 240, month=number % 240, late=late)


def daily(rows):
    """Few entities with long names and fixed values, stored by period, so that values repeat."""
    number = pl.int_range(pl.len())
    fixed = {f"fixed{k}": (number % 300).hash(k) / 2**64 for k in range(8)}
    name = pl.format("{}-{}", (number % 300).hash(1), (number % 300).hash(2))
    return rows.with_columns(account=name, month=number // 300, **fixed).head(480_000)


def noise(rows):
    """Nothing predicts the event, so the model reads no column."""
    return rows.with_columns(bankrupt=np.random.default_rng(0).random(rows.height) < 0.005)


def flat(rows):
    return rows.drop("account", "month")


FLAT = {"data": {"event": "bankrupt", "horizon": 0}, "scorecard": {"loss": "logistic"}}
SHAPES = {
    "narrow": lambda: (NARROW_PIPELINE, narrow()),
    "narrow_shuffled": lambda: (NARROW_PIPELINE, shuffled(narrow())),
    "one_flag": lambda: (NARROW_PIPELINE, flags(narrow())),
    "daily": lambda: (NARROW_PIPELINE, daily(narrow()), "sample.non_event_rate=0.05"),
    "wide": lambda: (PAPER_PIPELINE, wide(), "scorecard.loss=logistic"),
    "wide_by_account": lambda: (PAPER_PIPELINE, wide().sort("account", "month")),
    "wide_shuffled": lambda: (PAPER_PIPELINE, shuffled(wide()), "evaluation.predictions=true"),
    "wide_unsampled": lambda: (PAPER_PIPELINE, wide(), "sample.non_event_rate=1.0"),
    "wide_few_months": lambda: (PAPER_PIPELINE, wide(), "data.horizon=9"),
    "wide_noise": lambda: (PAPER_PIPELINE, noise(wide()), "scorecard.enabled=false"),
    "flat": lambda: (FLAT, flat(wide())),
    "three_tables": lambda: (PAPER_PIPELINE, None, *three_tables(wide_files())),
}


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def peak_of(work, folder):
    """Return the most bytes that a folder held, which is just before a removal, and the result."""
    sizes = []

    def remove(location, original=store.remove):
        sizes.append(size_of(folder))
        original(location)

    with mock.patch.object(store, "remove", remove):
        result = work()
    return max(sizes), result


def compare(name, folder):
    """Return the likely estimate and the sure one, each as a share of the peak."""
    pipeline, rows, *settings = SHAPES[name]()
    if rows is not None:
        (data := folder / "data").mkdir()
        for number, part in enumerate(rows.iter_slices(rows.height // 48)):
            part.write_parquet(data / f"{number:02}.parquet")
        settings.append(f"data.path={data}")
    settings += [*QUICK, f"output.path={folder / 'run'}"]
    with mock.patch.object(Disk, "require_room", autospec=True) as asked:
        peak, run = peak_of(lambda: rareselect.run(pipeline, overrides=settings), folder / "run")
    disk = asked.call_args.args[0]
    disk.features = run.manifest["features"]  # which `check` counts
    sure = disk.peaks(disk.stages)[1].size / peak
    disk.model_columns = ()  # which it cannot know
    likely = disk.peaks(disk.stages)[0].size / peak
    print(
        f"{name}: a peak of {peak / disk.job.source.rows:.0f} bytes a row; the estimate is "
        f"{likely:.2f} of it, and the run is refused with less than {sure:.2f}",
        flush=True,
    )
    return likely, sure


def main(shapes):
    shares = []
    for shape in shapes:
        with mock.patch.object(MemoryBudget, "scratch", 0), tempfile.TemporaryDirectory() as folder:
            shares.append(compare(shape, Path(folder)))
    likely, sure = zip(*shares, strict=True)
    verdict("The lowest estimate, against its peak", min(likely), at_least=0.7)
    verdict("The most room that is refused, against its peak", max(sure), at_most=1)


if __name__ == "__main__":
    main(sys.argv[1:] or SHAPES)
