"""How many terms the default settings select from pure noise. Every one of them is false.

python benchmarks/noise.py [--seeds 50] [--mode columns|summaries|groups|guided]

`columns` searches 320 columns as they are. `summaries` searches fewer, some with nulls, with every
window summary and the lifetime ones. `groups` does that for customers whose accounts share their
risk and 40 more columns, with `split.group`. `guided` counts the rules of a guided card of up to
40, on the 320 columns.
"""

import numpy as np
import polars as pl
from harness import verdict
from scipy.special import ndtri
from seeds import over_seeds, select

ENTITIES, MONTHS, EVENTS, SAMPLED_ROWS = 5_000, 12, 450, 15_000
COLUMNS = 320  # with their pairs and squares, 51,680 candidates before any tails
MODELS, HORIZONS = ("logistic", "linear"), (1, 12)
FLAG_SHARES = (0.001, 0.003, 0.01, 0.03, 0.1)
LASTING_SHARES = (0.5, 0.9, 1.0)  # of a column's variance, fixed for an entity
MODES = ("columns", "summaries", "groups", "guided")
SUMMARISED_COLUMNS = 40  # with their summaries, about as many features as `COLUMNS`
SUMMARIES = {"windows": [6], "summaries": ["mean", "max", "min", "sd", "count"], "lifetime": True}
GUIDED = {"guide": "boosted", "max_terms": 40}
ACCOUNTS = 4  # of each customer
SHARED_FATE = 0.75  # the chance that an account fails when its customer does


def noise(rng, count):
    """Half sparse flags, the rest mostly heavy tails, for each month and one closing row."""
    normal = lambda *shape: rng.standard_normal(shape, np.float32)  # noqa: E731
    columns = {}
    for k in range(count):
        lasting = LASTING_SHARES[k % 3]
        z = lasting**0.5 * normal(ENTITIES, 1) + (1 - lasting) ** 0.5 * normal(ENTITIES, MONTHS + 1)
        match k % 8:
            case 0:
                values = z
            case 1:
                values = np.exp(2 * z)
            case 2:
                values = z / np.maximum(np.abs(normal(ENTITIES, 1)), 1e-9)  # Cauchy
            case 3:
                values = np.exp(2 * z) * (z > 1.28)  # an amount that is usually zero
            case _:
                values = (z < ndtri(FLAG_SHARES[k % 5])).astype(np.int8)
        columns[f"x{k}"] = values.ravel()
    return pl.DataFrame(columns)


def with_nulls(rng, columns):
    """Blank half of the values in every fifth column, so that there is something not to see."""
    return columns.with_columns(
        columns[name].scatter(np.flatnonzero(rng.random(columns.height) < 0.5), None)
        for name in columns.columns[::5]
    )


def with_customers(rng, columns):
    """Add `customer`, and as many columns again that are constant within each customer."""
    customer = np.arange(columns.height) // (ACCOUNTS * (MONTHS + 1))
    shared = noise(rng, columns.width)[customer * (MONTHS + 1)]
    return columns.hstack(shared.rename(lambda name: f"shared_{name}")).with_columns(
        customer=customer
    )


def event_months(rng, end, grouped):
    """Return each entity's month of failure, or infinity. No column has a part in it."""
    size, fate = (ACCOUNTS, SHARED_FATE) if grouped else (1, 1)
    when, failures = np.full((ENTITIES // size, 1), np.inf), round(EVENTS / size / fate)
    when[rng.choice(len(when), failures, replace=False), 0] = rng.integers(2, end + 1, failures)
    if grouped:
        when = np.where(rng.random((ENTITIES, 1)) < fate, when.repeat(size, axis=0), np.inf)
    return when


def outcomes(rng, horizon, grouped):
    """Return the keys and events, and the rate that samples about `SAMPLED_ROWS` rows.

    The months past the last labelled one matter only for their events, so each entity has one
    closing row there: in the month of its event, or else at the end.
    """
    end = MONTHS + horizon
    when = event_months(rng, end, grouped)
    months = np.tile(np.arange(1, MONTHS + 1), (ENTITIES, 1))
    at_risk = months < when
    positive = (at_risk & (when <= months + horizon)).sum()
    months = np.hstack([months, np.clip(when, MONTHS + 1, end).astype(int)])
    keys = {
        "id": np.repeat(np.arange(ENTITIES), MONTHS + 1),
        "month": months.ravel(),
        "event": (months == when).ravel(),
    }
    return pl.DataFrame(keys), float((SAMPLED_ROWS - positive) / (at_risk.sum() - positive))


def trial(seed, folder, mode):
    rng, found, grouped = np.random.default_rng(seed), {}, mode == "groups"
    if mode in ("columns", "guided"):
        columns, features = noise(rng, COLUMNS), {}
    else:
        columns, features = with_nulls(rng, noise(rng, SUMMARISED_COLUMNS)), SUMMARIES
    if grouped:
        columns = with_customers(rng, columns)
    for horizon in HORIZONS:
        keys, rate = outcomes(rng, horizon, grouped)
        path = folder / f"horizon-{horizon}.parquet"
        keys.hstack(columns).write_parquet(path, compression="uncompressed", statistics=False)
        data = {"path": str(path), "entity": "id", "time": "month", "event": "event"}
        sections = {
            "data": data | {"horizon": horizon},
            "features": features,
            "split": {"by": "none"} | ({"group": "customer"} if grouped else {}),
            "sample": {"non_event_rate": rate},
        }
        if mode == "guided":
            run = select(folder, seed, **sections, selection={"model": "none"}, scorecard=GUIDED)
            found["guided", horizon] = {"terms": run.scorecard.height - 1}
            continue
        for model in MODELS:
            run = select(folder, seed, **sections, selection={"model": model})
            terms = run.terms.slice(1)
            found[model, horizon] = {
                "terms": terms.height,
                "main effects": (terms["factors"].list.len() == 1).sum(),
                "negative": (terms["estimate"] < 0).sum(),
                "candidates": run.manifest["candidates"],
                "sampled rows": run.manifest["rows"]["sample"],
                "event rows": run.manifest["events"]["train"],
            }
    return found


def main():
    trials = over_seeds(trial, __doc__, 50, MODES)
    for model, horizon in sorted(trials[0]):
        runs = pl.DataFrame([found[model, horizon] for found in trials])
        means = ", ".join(f"{name} {runs[name].mean():,.6g}" for name in runs.columns)
        print(f"\n{model}, horizon {horizon}, means of {runs.height} seeds: {means}")
        print(f"runs with a false term: {(runs['terms'] > 0).sum()}; most: {runs['terms'].max()}")
        if model in MODELS:
            verdict("fewest candidates", runs["candidates"].min(), at_least=50_000)
        verdict("false terms a run", runs["terms"].mean(), at_most=0.3)


if __name__ == "__main__":
    main()
