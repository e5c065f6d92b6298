"""The default card against LightGBM and optbinning, on the public data sets.

python benchmarks/banded.py DATA_FOLDER [NAME ...] [--optbinning PYTHON] [--rules]

Each pipeline runs with no [scorecard] keys. Every peer gets the run's own sampled rows and
features, and optbinning gets as many characteristics as the card has. PYTHON is an interpreter that
has optbinning. --rules also fits a guided card of up to 40 rules, to compare accuracy and time.
"""

import argparse
import time
from pathlib import Path
from unittest import mock

import cvxpy  # noqa: F401  # so that no card's time includes these imports
import numpy as np
import sklearn.ensemble  # noqa: F401
from card_sets import REAL, run_peer
from harness import HERE, WORK, verdict
from same_sample import Arrays, boosted, report, validation_scores

import rareselect
from rareselect.scorecard import find

RULES = ("scorecard.inputs=rules", "scorecard.guide=boosted", "scorecard.max_terms=40")


def scored_card(name, peers, *settings):
    """Fit a card. Return its size, its CPU seconds, and the validation rows' scores."""
    pipeline, fit_card, seconds = HERE / "pipelines" / f"{name}.toml", find._fit_card, []
    overrides = [f"data.path={options.data.resolve() / f'{name}.parquet'}", *settings]

    def timed(*arguments):
        started = time.process_time()
        fitted = fit_card(*arguments)
        seconds.append(time.process_time() - started)
        return fitted

    with mock.patch.object(find, "_fit_card", timed):
        output = WORK / "runs" / f"{name}_{'rules' if settings else 'banded'}"
        run = rareselect.run(pipeline, output=output, overrides=overrides, fresh=True)
    card = run._model.scorecard.card
    what = "rules" if settings else f"characteristics in {len(card.lines)} bands"
    print(f"  {card.size} {what}, fitted in {seconds[0]:.1f} s of CPU", flush=True)
    scored = validation_scores(run, pipeline, overrides, peers)
    return card.size, seconds[0], scored.sort("^(key|time)$")


def compare(name):
    """Return each model's AUC on one set, and the seconds that each of our cards took."""
    print(f"\n{name}")
    arrays, seconds = Arrays(), {}
    size, seconds["bands"], scored = scored_card(name, {"lightgbm": boosted, "row": arrays})
    scores = {"bands": scored["scorecard"], "lightgbm": scored["lightgbm"]}
    if options.optbinning:
        peer = run_peer(options.optbinning, "optbinning_card.py", **arrays.all(), top=size)
        print(f"  optbinning: {peer['lines']} lines")
        scores["optbinning"] = peer["score"][scored["row"]]
    if options.rules:
        _, seconds["rules"], other = scored_card(name, {}, *RULES)
        assert scored["key"].equals(other["key"])
        scores["rules"] = other["scorecard"]
    pairs = [("bands", peer) for peer in scores if peer != "bands"]
    found = report(scored.with_columns(**scores), list(scores), pairs)
    return {model: figures[0] for model, figures in found.items()}, seconds


parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("names", nargs="*", default=REAL)
parser.add_argument("--optbinning")
parser.add_argument("--rules", action="store_true")
options = parser.parse_args()
aucs, times = zip(*map(compare, options.names), strict=True)
auc = {model: np.array([each[model] for each in aucs]) for model in aucs[0]}
print("\nMean AUC:", ", ".join(f"{model} {each.mean():.4f}" for model, each in auc.items()))
verdict("The card's mean AUC", auc["bands"].mean(), at_least=0.9)
verdict("Short of LightGBM's", (auc["lightgbm"] - auc["bands"]).mean(), at_most=0.012)
if options.optbinning:
    verdict("Less optbinning's, worst set", (auc["bands"] - auc["optbinning"]).min(), at_least=0)
if options.rules:
    ours, theirs = (sum(each[card] for each in times) for card in ("bands", "rules"))
    verdict("Time over the guided card of rules'", ours / theirs, at_most=1)
