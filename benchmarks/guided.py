"""Guided cards against LightGBM, optbinning and explainable boosting, on the public data sets.

python benchmarks/guided.py DATA_FOLDER [NAME ...] [--optbinning PYTHON] [--interpret PYTHON]

Each PYTHON is an interpreter that has that peer. Every peer gets the run's own sampled rows and
features, and every set has the same settings.
"""

import argparse
import time
import tomllib
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from card_sets import REAL, run_peer
from harness import HERE, WORK, verdict
from same_sample import Arrays, boosted, report, validation_scores

import rareselect
from rareselect.scorecard import find as fitting

GUIDED = ["selection.model=logistic", "selection.backward=true", "scorecard.guide=boosted"]
SUMMARIES = [
    "features.windows=[6]",
    'features.summaries=["mean", "sd"]',
    "features.lifetime=true",
    "features.interactions=1",
]


seconds = []  # of each fit of a guide and its card, from the same arrays that a peer gets


def timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    seconds.append(time.perf_counter() - started)
    return result


def scored_card(name, rules, peers, *settings):
    """Fit a guided card, and return the validation rows' scores."""
    pipeline = HERE / "pipelines" / f"{name}.toml"
    data = options.data.resolve() / f"{name}.parquet"
    overrides = [f"data.path={data}", *GUIDED, f"scorecard.max_terms={rules}", *settings]
    output = WORK / "runs" / f"{name}_guided_{rules}{'_summaries' * bool(settings)}"
    with mock.patch.object(fitting, "_guided_card", partial(timed, fitting._guided_card)):
        run = rareselect.run(pipeline, output=output, overrides=overrides, fresh=True)
    card = run.scorecard.drop_nulls("characteristic")
    print(
        f"  up to {rules} rules{' with summaries' * bool(settings)}: {card.height} rules on "
        f"{card['characteristic'].n_unique()} characteristics, "
        f"fitted in {seconds[-1]:.1f} s of a stage of {run.manifest['seconds']['scorecard']:.1f} s",
        flush=True,
    )
    return validation_scores(run, pipeline, overrides, peers)


def compare(name):
    """Return each model's figures on one set, and our time as a share of explainable boosting's."""
    print(f"\n{name}")
    arrays, share = Arrays(), np.nan
    scored = scored_card(name, 40, {"lightgbm": boosted, "row": arrays})
    ours = seconds[-1]
    shorter = scored_card(name, 20, {})
    richer = scored  # a flat table has no history to summarise
    if "time" in tomllib.loads((HERE / "pipelines" / f"{name}.toml").read_text())["data"]:
        richer = scored_card(name, 40, {"lightgbm": boosted}, *SUMMARIES)
    scored, shorter, richer = (t.sort("^(key|time)$") for t in (scored, shorter, richer))
    assert scored["key"].equals(shorter["key"]) and scored["key"].equals(richer["key"])
    scores = {
        "40 rules": scored["scorecard"],
        "20 rules": shorter["scorecard"],
        "40 with summaries": richer["scorecard"],
        "stepwise": scored["stepwise"],
        "lightgbm": scored["lightgbm"],
        "lightgbm with summaries": richer["lightgbm"],
    }
    pairs = [("40 rules", "lightgbm"), ("40 with summaries", "lightgbm")]
    pairs.append(("40 with summaries", "lightgbm with summaries"))
    if options.optbinning:
        peer = run_peer(options.optbinning, "optbinning_card.py", **arrays.all(), top=40)
        print(f"  optbinning: {peer['lines']} lines")
        scores["optbinning"] = peer["score"][scored["row"]]
        pairs.append(("20 rules", "optbinning"))
    if options.interpret:
        peer = run_peer(options.interpret, "explainable_boosting.py", **arrays.all())
        print(f"  explainable boosting: {peer['lines']} shapes, in {peer['seconds']:.1f} s")
        scores["explainable boosting"] = peer["score"][scored["row"]]
        pairs.append(("40 rules", "explainable boosting"))
        share = ours / peer["seconds"]
    return report(scored.with_columns(**scores), list(scores), pairs), share


def gaps(ours, theirs):
    return np.array([found[ours][0] - found[theirs][0] for found in figures])


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("names", nargs="*", default=REAL)
parser.add_argument("--optbinning")
parser.add_argument("--interpret")
options = parser.parse_args()
figures, shares = zip(*map(compare, options.names), strict=True)
print()
verdict("40 rules less LightGBM, mean AUC", gaps("40 rules", "lightgbm").mean(), at_least=-0.005)
verdict("  on the worst set", gaps("40 rules", "lightgbm").min(), at_least=-0.012)
verdict("  with summaries, mean", gaps("40 with summaries", "lightgbm").mean(), at_least=0)
if options.optbinning:
    verdict("20 rules less optbinning, worst set", gaps("20 rules", "optbinning").min(), at_least=0)
if options.interpret:
    verdict("Largest share of explainable boosting's time", max(shares), at_most=0.2)
