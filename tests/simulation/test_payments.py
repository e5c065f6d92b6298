"""A default run finds the effect that the simulated payments have, and none in a log of noise."""

import numpy as np
import polars as pl
from typer.testing import CliRunner

import rareselect
from rareselect.cli import app


def fitted(folder, seed):
    options = f"--accounts 3000 --months 10 --event-rate 0.015 --tables --seed {seed}"
    assert CliRunner().invoke(app, ["simulate", str(folder), *options.split()]).exit_code == 0
    panel, payments = (pl.read_parquet(folder / name) for name in ("panel", "payments"))
    accounts = np.random.default_rng(seed).choice(panel["account"].unique().sort(), payments.height)
    log = {"on": "account", "time": "posted", "delay": 0, "log": True, "by": "channel"}
    log["windows"] = [3]
    data = {"entity": "account", "time": "month", "period": "month", "event": "bankrupt"}
    return rareselect.run(
        {"data": data | {"joins": {"payments": log, "noise": log}}},
        data=panel.select("account", "month", "bankrupt", "balance", "payment", "days_late"),
        joins={"payments": payments, "noise": payments.with_columns(account=accounts)},
    )


def test_cash_enters_both_models_and_noise_enters_neither(tmp_path):
    run = fitted(tmp_path, seed=1)
    for names in (run.terms["term"], run.scorecard["characteristic"].drop_nulls()):
        assert names.str.contains("payments_count_cash_3").any()
        assert not names.str.contains(r"\bnoise_").any()
