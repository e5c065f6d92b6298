"""The peer of a whole run: build the same features in Polars, fit LightGBM on the sample, and
score the rest. It reads the keys of pipelines/paper_size.toml, and uses no rareselect code."""

import sys
import tomllib
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

config = tomllib.loads(Path(sys.argv[1]).read_text())
data, wanted = config["data"], config["features"]
account = pl.col("account")

panel = (
    pl.scan_parquet(f"{sys.argv[2]}/*.parquet")
    .drop(data["exclude"])
    .with_columns(
        *(pl.col(name).replace(codes, None) for name, codes in data["missing_codes"].items()),
        period=pl.col("month").dt.year() * 12 + pl.col("month").dt.month(),
    )
    .with_columns(
        *((pl.col(a) / pl.col(b)).alias(f"{a}_over_{b}") for a, b in wanted["ratios"]),
        *(pl.sql_expr(text).alias(name) for name, text in wanted["derived"].items()),
    )
    .sort("account", "period")
    .collect()
)
keys = ["account", "month", "period", "bankrupt"]
categories = [n for n, kind in panel.schema.items() if kind == pl.String] + data["categorical"]
numbers = [name for name in panel.columns if name not in keys + categories]
panel = panel.with_columns(pl.col(numbers).cast(pl.Float32))
head = panel.head(100_000)
moves = head.select(
    ((pl.col(numbers) != pl.col(numbers).shift()) & (account == account.shift())).any()
)
varying = [name for name in numbers if moves[name].item() or head[name].has_nulls()]


def lag(name, periods):
    """The table is sorted, so a guarded shift does the work of a much slower `over`."""
    return pl.when(f"has_{periods}").then(pl.col(name).shift(periods))


furthest = max(*wanted["lags"], *wanted["changes"], *wanted["windows"])
guards = {
    f"has_{k}": (account == account.shift(k)) & (pl.col("period").diff(k) == k)
    for k in range(1, furthest + 1)
}
features = [pl.col(name) for name in numbers]
for name in varying:
    features += [lag(name, k).alias(f"{name}_lag_{k}") for k in wanted["lags"]]
    features += [
        (pl.col(name) - lag(name, k)).alias(f"{name}_change_{k}") for k in wanted["changes"]
    ]
    for size in wanted["windows"]:
        window = [pl.col(name), *(lag(name, k) for k in range(1, size))]
        features += [pl.mean_horizontal(window).alias(f"{name}_mean_{size}")]
        features += [pl.max_horizontal(window).alias(f"{name}_max_{size}")]
for name in categories:
    levels = head[name].drop_nulls().unique().sort()
    features += [
        (pl.col(name) == level).cast(pl.Float32).alias(f"{name}_{level}") for level in levels
    ]

label = (pl.col("bankrupt").shift(-1) == 1) & (account == account.shift(-1))
table = panel.with_columns(**guards).select(*features)
rows = panel.select(
    label=label.fill_null(False),
    usable=(pl.col("bankrupt") == 0) & (pl.col("period") < pl.col("period").max()),
    share=(account.hash(0) % 10_000) / 10_000,
)
label, usable, share = (column.to_numpy() for column in rows)
train = usable & (share < config["split"]["train_fraction"])
chance = np.random.default_rng(0).random(len(label))
sample = train & (label | (chance < config["sample"]["non_event_rate"]))
stopping = share < 0.2 * config["split"]["train_fraction"]


def dataset(chosen):
    return lightgbm.Dataset(table.filter(chosen).to_numpy(), label[chosen])


model = lightgbm.train(
    {"objective": "binary", "learning_rate": 0.05, "num_leaves": 15, "verbose": -1},
    dataset(sample & ~stopping),
    1000,
    valid_sets=[dataset(sample & stopping)],
    callbacks=[lightgbm.early_stopping(50, verbose=False)],
)
rest = usable & ~train
scores = [
    model.predict(
        table[start : start + 2**16].filter(rest[start : start + 2**16]).to_numpy(order="c")
    )
    for start in range(0, len(rest), 2**16)
    if rest[start : start + 2**16].any()
]
auc = roc_auc_score(label[rest], np.concatenate(scores))
print(f"{table.width} features, {model.best_iteration} trees, validation AUC {auc:.3f}")
