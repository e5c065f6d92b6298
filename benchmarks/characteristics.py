"""Check characteristics.parquet against optbinning on the same cuts, and measure what it costs.

    python benchmarks/characteristics.py [ACCOUNTS]

The data is simulated. The cost is the CPU time that the features off the card add to an evaluation
of every row, as a share of the whole run's.
"""

import json
import shutil
import sys
import time
import tomllib

import numpy as np
import polars as pl
from harness import PAPER_ACCOUNTS, PAPER_PIPELINE, WORK, simulated, verdict
from optbinning import OptimalBinning

import rareselect
from rareselect.evaluation.results import model_of
from rareselect.model.profiles import described

KEYS = ["account", "month"]
EVERY_ROW = ["evaluation.include_fitted=true"]


def optbinning_table(values, label, characteristic):
    """Return optbinning's table of a number's ranges, and then of its nulls."""
    cuts = [np.nextafter(cut, np.inf) if strict else cut for cut, strict in characteristic.edges]
    binning = OptimalBinning(
        user_splits=cuts, user_splits_fixed=[True] * len(cuts), monotonic_trend=None
    )
    table = binning.fit(values, label).binning_table.build(add_totals=False)
    return table[table["Bin"] != "Special"]


def compare(run, folder):
    """optbinning drops a range that lacks a label, so such characteristics are passed over."""
    model, gaps = model_of(run), []
    rows = run.predictions.filter(split="train").select(*KEYS, "label")
    rows = rows.join(pl.read_parquet(f"{folder}/**/*.parquet"), KEYS)
    for each in described(model.scorecard, model.catalog):
        ours = run.characteristics.filter(characteristic=each.feature, split="train")
        has_both = (pl.col("events") > 0) & (pl.col("events") < pl.col("rows"))
        is_mixed = ours.select((has_both | (pl.col("rows") == 0) & pl.col("lower").is_null()).all())
        if each.feature in rows and each.cuts and not each.codes and is_mixed.item():
            column = model.scorecard.profile_catalog.columns | model.catalog.columns
            values = column[each.feature].clean(rows[each.feature]).cast(pl.Float64).to_numpy()
            theirs = optbinning_table(values, rows["label"].to_numpy(), each)
            assert ours["rows"].to_list() == theirs["Count"].tolist(), each.feature
            figures = ours.select("woe", "iv").fill_null(0).to_numpy()
            gaps.append(np.abs(figures - theirs[["WoE", "IV"]].to_numpy(float)).max())
    verdict(f"Largest gap in WoE or IV over {len(gaps)} characteristics", max(gaps), at_most=1e-9)


def cpu_seconds(work):
    started = time.process_time()
    return work(), time.process_time() - started


def main(accounts=PAPER_ACCOUNTS):
    folder, output = simulated(f"accounts_{accounts}", accounts), WORK / "runs" / "characteristics"
    paper = tomllib.loads(PAPER_PIPELINE.read_text())
    pipeline = {
        "data": paper["data"] | {"path": str(folder)},
        "features": paper["features"],
        "scorecard": {"inputs": "bands"},
        "evaluation": {"predictions": True},
    }
    shutil.rmtree(output, ignore_errors=True)
    run, whole = cpu_seconds(lambda: rareselect.run(pipeline, output=output))
    compare(run, folder)
    _, with_others = cpu_seconds(lambda: run.evaluate(folder, overrides=EVERY_ROW))
    saved = json.loads((output / "model.json").read_bytes())
    others = saved["predictors"]["scorecard"].pop("profiles")
    del saved["predictors"]["scorecard"]["profile_catalog"]
    (output / "model.json").write_text(json.dumps(saved))
    _, without = cpu_seconds(lambda: rareselect.load(output).evaluate(folder, overrides=EVERY_ROW))
    print(
        f"{run.manifest['rows']['read']:,} rows. Run: {whole:.1f} s of CPU. Evaluation: "
        f"{with_others:.1f} s with {len(others)} features off the card, and {without:.1f} s without"
    )
    verdict("Their share of the run", (with_others - without) / whole, at_most=0.1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
