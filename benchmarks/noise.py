"""How many terms the default settings select from pure noise. Every one of them is false.

python benchmarks/noise.py [--seeds 50]
"""

from itertools import product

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


def noise(rng):
    """Half sparse flags, the rest mostly heavy tails, for each month and one closing row."""
    normal = lambda *shape: rng.standard_normal(shape, np.float32)  # noqa: E731
    columns = {}
    for k in range(COLUMNS):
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


def outcomes(rng, horizon):
    """Return the keys and events, and the rate that samples about `SAMPLED_ROWS` rows.

    The months past the last labelled one matter only for their events, so each entity has one
    closing row there: in the month of its event, or else at the end.
    """
    end, when = MONTHS + horizon, np.full((ENTITIES, 1), np.inf)
    when[rng.choice(ENTITIES, EVENTS, replace=False), 0] = rng.integers(2, end + 1, EVENTS)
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


def trial(seed, folder):
    rng, found = np.random.default_rng(seed), {}
    columns = noise(rng)
    for horizon in HORIZONS:
        keys, rate = outcomes(rng, horizon)
        path = folder / f"horizon-{horizon}.parquet"
        keys.hstack(columns).write_parquet(path, compression="uncompressed", statistics=False)
        data = {"path": str(path), "entity": "id", "time": "month", "event": "event"}
        for model in MODELS:
            run = select(
                folder,
                seed,
                data=data | {"horizon": horizon},
                split={"by": "none"},
                sample={"non_event_rate": rate},
                selection={"model": model},
            )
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
    trials = over_seeds(trial, __doc__, 50)
    for model, horizon in product(MODELS, HORIZONS):
        runs = pl.DataFrame([found[model, horizon] for found in trials])
        means = ", ".join(f"{name} {runs[name].mean():,.6g}" for name in runs.columns)
        print(f"\n{model}, horizon {horizon}, means of {runs.height} seeds: {means}")
        print(f"runs with a false term: {(runs['terms'] > 0).sum()}; most: {runs['terms'].max()}")
        verdict("fewest candidates", runs["candidates"].min(), at_least=50_000)
        verdict("false terms a run", runs["terms"].mean(), at_most=0.3)


if __name__ == "__main__":
    main()
