"""Foster and Stine's comparison of AIC, BIC, RIC and the adaptive rule, on a simulated card panel.

    python benchmarks/criteria.py [--seeds 3]

A term counts as false if it reads a noise column. That is a lower bound: a useless product of
real columns is not counted. The loss is the squared error for the linear model and the log loss
for the logistic one, on every validation row, as a share of the loss of the training rate alone.
"""

from itertools import product

import numpy as np
import polars as pl
from harness import verdict
from seeds import over_seeds, select

from rareselect.simulation.write import simulate

ACCOUNTS, EVENT_RATE, MAX_TERMS = 20_000, 0.004, 60
MODELS, RULES = ("linear", "logistic"), ("aic", "bic", "ric", "adaptive")
DATA = {
    "entity": "account",
    "time": "month",
    "period": "month",
    "event": "bankrupt",
    "exclude": ["sex"],
    "categorical": ["education"],
    "missing_codes": {"bureau_score": [-999]},
}
FEATURES = {"changes": [3], "ratios": [["balance", "limit"], ["payment", "balance"]]}


def loss_without_terms(run, model):
    rows, events = run.manifest["rows"], run.manifest["events"]
    fitted, rate = (events[split] / rows[split] for split in ("train", "validation"))
    if model == "linear":
        return rate * (1 - fitted) ** 2 + (1 - rate) * fitted**2
    return -rate * np.log(fitted) - (1 - rate) * np.log1p(-fitted)


def trial(seed, folder):
    simulate(folder / "data", ACCOUNTS, seed=seed, event_rate=EVENT_RATE)
    found = []
    for model, rule in product(MODELS, RULES):
        run = select(
            folder,
            seed,
            data=DATA | {"path": str(folder / "data")},
            features=FEATURES,
            split={"train_fraction": 0.5},
            sample={"non_event_rate": 0.05},
            selection={"model": model, "threshold": rule, "max_terms": MAX_TERMS},
        )
        read = run.terms["columns"].to_list()[1:]
        found.append(
            {
                "model": model,
                "rule": rule,
                "events": run.manifest["events"]["train"],
                "candidates": run.manifest["candidates"],
                "terms": len(read),
                "false_terms": sum(any(c.startswith("noise_") for c in each) for each in read),
                "loss": run.steps["validation_loss"][-1] / loss_without_terms(run, model),
                "auc": run.metrics.filter(split="validation")["auc"].item(),
            }
        )
    return pl.DataFrame(found)


def main():
    trials = over_seeds(trial, __doc__, 3)
    means = pl.concat(trials).group_by("model", "rule", maintain_order=True).mean()
    print(f"Means of {len(trials)} seeds, with at most {MAX_TERMS} terms")
    with pl.Config(float_precision=3, tbl_hide_column_data_types=True, tbl_width_chars=100):
        print(means)
    for model in MODELS:
        of = means.filter(model=model).rows_by_key("rule", named=True, unique=True)
        for rule in ("aic", "bic"):
            ratio = of["adaptive"]["loss"] / of[rule]["loss"]
            verdict(f"{model}: validation loss, adaptive over {rule}", ratio, at_most=1)


if __name__ == "__main__":
    main()
