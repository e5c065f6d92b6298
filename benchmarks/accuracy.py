"""The default logistic model against LightGBM, on the same sample and features.

python benchmarks/accuracy.py DATA_FOLDER [NAME ...]   # the public data sets
python benchmarks/accuracy.py simulated                # the panel at the paper's size
"""

import sys
from pathlib import Path

import polars as pl
from harness import HERE, PAPER_PIPELINE, PAPER_RATE, WORK, paper_panel, verdict
from same_sample import boosted, report, validation_scores

import rareselect
from rareselect.simulation.hazard import true_hazard

MARGINS = {"us_bankruptcy": 0.01, "taiwan_cards": 0.01, "polish_bankruptcy": 0.01, "sepsis": 0.015}
DEFAULTS = ["selection.model=logistic", "selection.backward=true", "scorecard.enabled=false"]
PAIR = [("stepwise", "lightgbm")]


def compare(name, pipeline, data):
    overrides = [f"data.path={data}", *DEFAULTS]
    run = rareselect.run(pipeline, output=WORK / "runs" / f"{name}_logistic", overrides=overrides)
    print(f"\n{name}: {run.terms.height - 1} terms of {run.manifest['candidates']:,} candidates")
    return validation_scores(run, pipeline, overrides, {"lightgbm": boosted})


if sys.argv[1] == "simulated":
    panel = paper_panel()
    truth = true_hazard(pl.read_parquet(panel / "*.parquet"), event_rate=PAPER_RATE)
    scored = compare("paper_size", PAPER_PIPELINE, panel)
    scored = scored.join(truth, left_on=["entity", "time"], right_on=["account", "month"])
    found = report(scored, ["stepwise", "lightgbm", "hazard"], PAIR)
    verdict("AUC less LightGBM's", found["stepwise"][0] - found["lightgbm"][0], at_least=0)
    verdict("Share of the true capture", found["stepwise"][2] / found["hazard"][2], at_least=0.9)
else:
    for name in sys.argv[2:] or MARGINS:
        data = Path(sys.argv[1]).resolve() / f"{name}.parquet"
        scored = compare(name, HERE / "pipelines" / f"{name}.toml", data)
        found = report(scored, ["stepwise", "lightgbm"], PAIR)
        shortfall = found["lightgbm"][0] - found["stepwise"][0]
        verdict("  AUC short of LightGBM's", shortfall, at_most=MARGINS[name])
