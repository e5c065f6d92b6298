"""Count how many of five folds choose true and false terms, on simulated tables.

Three of 30 normal columns set the risk. Five of the other 27 are forced in a second run, which
shows whether forced noise lets more noise in.
"""

import numpy as np
import polars as pl
from scipy.special import expit
from seeds import over_seeds, select

ROWS, COLUMNS, FOLDS = 5000, 30, 5
TRUE = {"x00": 1.0, "x01": -0.7, "x02": 0.5}
FORCED = [f"x{k:02}" for k in range(3, 8)]


def trial(seed, folder):
    rng = np.random.default_rng(seed)
    x = {f"x{k:02}": rng.normal(size=ROWS) for k in range(COLUMNS)}
    event = rng.random(ROWS) < expit(-3.8 + sum(b * x[name] for name, b in TRUE.items()))
    pl.DataFrame(x | {"event": event}).write_parquet(folder / "rows.parquet")
    shared = {
        "data": {"path": str(folder / "rows.parquet"), "event": "event"},
        "features": {"scale": "raw", "interactions": 1},
        "split": {"by": "none"},
    }
    terms = select(folder, seed, selection={"folds": FOLDS}, **shared).folds.filter(kind="term")
    forced = select(folder, seed, selection={"force": FORCED}, **shared).terms[1:]
    admitted = forced.filter(~pl.col("forced") & ~pl.col("term").is_in(TRUE)).height
    return terms.with_columns(true=pl.col("name").is_in(TRUE)), admitted


if __name__ == "__main__":
    tables, admitted = zip(*over_seeds(trial, __doc__, 20), strict=True)
    terms, folds = pl.concat(tables), pl.col("folds")
    figures = {"terms": pl.len(), "mean_folds": folds.mean(), "in_all": (folds == FOLDS).mean()}
    print(terms.group_by("true", "in_model").agg(**figures).sort("true", "in_model"))
    false = terms.filter("in_model", true=False).height / len(tables)
    print(f"False terms a run: {false:.2f}, and {np.mean(admitted):.2f} beside five forced ones")
