"""The data sets of the scorecard benchmarks, and the settings that each is fitted with."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from harness import HERE, WORK
from threadpoolctl import threadpool_limits

import rareselect
from rareselect.config.scorecard import ScorecardConfig
from rareselect.scorecard import fit
from rareselect.scorecard.data import CardData, CardInput

REAL = ("us_bankruptcy", "taiwan_cards", "polish_bankruptcy", "sepsis")
LOGISTIC = ("selection.model=logistic", "selection.backward=true", "scorecard.inputs=rules")


@dataclass(frozen=True)
class Published:
    error: float  # per cent
    size: int
    target: float
    seconds: int = 10


TABLE_1 = {
    "breastcancer": Published(3.7, 3, 4.0),
    "haberman": Published(23.2, 3, 26.5),
    "mammo": Published(17.2, 4, 18.0),
    "tictactoe": Published(3.3, 18, 2.0),
    "spambase": Published(7.4, 18, 7.4),
    "internetad": Published(3.6, 14, 3.6, seconds=60),
}


def card_data(x, label, names):
    inputs = tuple(CardInput(name, x[:, k].astype(float)) for k, name in enumerate(names))
    return CardData(inputs, (), label, np.ones(len(label)))


def slim_set(folder, name):
    """A set of Table 1, with one indicator for each level of a text column."""
    table = pl.read_parquet(Path(folder) / "slim" / f"{name}.parquet")
    x = table.drop("label").to_dummies(pl.selectors.string())
    return card_data(x.cast(pl.Float64).to_numpy(), table["label"].to_numpy() == 1, x.columns)


def rows_of(data, chosen):
    inputs = tuple(replace(each, values=each.values[chosen]) for each in data.inputs)
    return replace(data, inputs=inputs, label=data.label[chosen], weight=data.weight[chosen])


def slim_config(name, rows, points=100):
    """The paper's size and, by default, its bound on points. A term must mend two mistakes."""
    paper = TABLE_1[name]
    return ScorecardConfig(
        inputs="values",
        miss_cost=1.0,
        points=points,
        max_terms=paper.size,
        c0=1.5 / rows,
        time_limit=paper.seconds,
    )


def timed_fit(config, data):
    """Return a card and the CPU seconds that it took on one thread."""
    with threadpool_limits(1):
        started = time.process_time()
        return fit.fit_card(config, data, 0), time.process_time() - started


def real_run(folder, name, *settings):
    """Run a real set's pipeline with a logistic card. Also return the rows given to the card."""
    pipeline = HERE / "pipelines" / f"{name}.toml"
    overrides = [f"data.path={Path(folder).resolve() / f'{name}.parquet'}", *LOGISTIC, *settings]
    with mock.patch.object(fit, "fit_card", wraps=fit.fit_card) as spy:
        output = WORK / "runs" / f"{name}_card"
        run = rareselect.run(pipeline, output=output, overrides=overrides, fresh=True)
    return run, pipeline, overrides, spy.call_args.args[1]


def run_peer(python, script, **arrays):
    """Run a script of peers/ on one thread in another interpreter, and return its arrays."""
    with tempfile.TemporaryDirectory() as folder:
        given, returned = Path(folder, "given.npz"), Path(folder, "returned.npz")
        np.savez(given, **arrays)
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [python, HERE / "peers" / script, given, returned]
        subprocess.run(command, check=True, env=os.environ | threads)
        return dict(np.load(returned))
