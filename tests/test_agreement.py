"""The model that is reported is the model that is deployed.

On seeded, awkward panels, four things agree: the run's metrics, scikit-learn on the output of
`score`, `evaluate`, and the exported SQL in DuckDB.
"""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics

from rareselect.evaluation.results import model_of
from rareselect.features.kinds import KINDS, Lifetime
from tests.support import score_files

MODELS = {"stepwise": ("score", "probability"), "scorecard": ("points", "points_probability")}
SPLITS = [
    {"by": "entity"},
    {"by": "time", "validation_from": 7},
    {"by": "column", "column": "side"},
    {"by": "none"},
]
OUTCOMES = [{"horizon": 0}, {"horizon": 1}, {"horizon": 3}, {"horizon": 2, "recurring": True}]
FEATURES = {
    "lags": [1],
    "changes": [2],
    "windows": [3],
    "carry_forward": True,
    "ratios": [["x", "y"]],
    "derived": {"gap": "CASE WHEN y > 4 THEN x - y ELSE x END"},
}
# A seed takes one of these, since all the kinds at once would make a slow search.
SUMMARIES = [
    ({}, {"mean", "max"}),
    ({"summaries": ["min", "sd", "count", "sum"]}, {"min", "sd", "count", "sum"}),
    ({"windows": [], "lifetime": True}, {k for k in KINDS if isinstance(KINDS[k], Lifetime)}),
]
CARDS = [{}, {"guide": "none"}, {"inputs": "rules"}]
JOINS = {"owners": {"on": "id"}, "reports": {"on": "customer", "time": "seen", "delay": 1}}
POPULATION = "x > -1.5 AND (z IS NULL OR z < 7)"
SMALL_MEMORY = "compute.memory_limit=2MB"


def awkward(ragged, seed):
    """Add null labels that depend on the features, null keys, copies and a float32 column."""
    rng, frame = np.random.default_rng(seed), ragged(seed, entities=350)

    def sometimes(share):
        return pl.Series(rng.random(frame.height) < share)

    frame = frame.with_columns(
        event=pl.when(~(sometimes(0.6) & (pl.col("x") > 1))).then("event"),
        id=pl.when(~sometimes(0.01)).then("id"),
        t=pl.when(~sometimes(0.01)).then("t"),
        x=pl.col("x").round(1).cast(pl.Float32 if seed % 2 else pl.Float64),
        side=pl.when(pl.col("id") // 2 % 3 == 0)
        .then(pl.lit("validation"))
        .otherwise(pl.lit("train")),
    )
    return pl.concat([frame, frame.drop_nulls(["id", "t"]).head(30)])


def take_apart(frame, seed):
    """Move `kind` to a table of owners, and add reports on their customers at random times.

    Return the panel, the two tables, and whether DuckDB's joins put each row in the population.
    """
    rng, panel = np.random.default_rng(seed), frame.drop("kind")
    owners = frame.drop_nulls("id").select("id", "kind", customer=pl.col("id") // 2).unique()
    reports = pl.DataFrame({"customer": rng.integers(0, 175, 500), "seen": rng.integers(0, 9, 500)})
    reports = reports.unique(maintain_order=True)
    reports = reports.with_columns(z=rng.integers(0, 9, reports.height))
    inside = duckdb.sql(
        f"""SELECT DISTINCT id, t, coalesce({POPULATION}, false) AS inside
        FROM (SELECT * FROM panel LEFT JOIN owners USING (id)) AS p
        ASOF LEFT JOIN reports ON p.customer = reports.customer AND t >= seen + 1
        WHERE id IS NOT NULL AND t IS NOT NULL"""
    ).pl()
    return panel, {"owners": owners, "reports": reports}, inside


def naive_rows(frame, horizon, recurring=False):
    """Return the id, t, label and weight of each labelled row, one by one from the definition."""
    known = frame.drop_nulls(["id", "t", "event"]).unique(["id", "t"])
    last, rows = known["t"].max(), []
    times = dict(frame.drop_nulls("t").group_by("id").agg(pl.col("t").unique().sort()).rows())
    histories = known.group_by("id").agg("t", events=pl.col("t").filter(event=1))
    for entity, own, events in histories.rows():
        ending = times[entity][-2:]
        left = ending[-1] if set(ending) <= set(own) else np.inf
        for t in own:
            if horizon == 0:
                rows.append((entity, t, int(t in events), 1.0))
            elif t + horizon <= last and (recurring or all(when > t for when in events)):
                ahead = range(t + 1, t + horizon + 1)
                label = int(any(when in ahead for when in events))
                seen = sum(when in own or when > left for when in ahead)
                rows.append((entity, t, label, 1.0 if label else seen / horizon))
    return pl.DataFrame(rows, ["id", "t", "label", "share"], orient="row").filter(
        pl.col("share") > 0
    )


def assert_metrics(table, split, rows):
    for model, (score, probability) in MODELS.items():
        y, ranked, risk = rows["label"], rows[score], rows[probability]
        weights = {"sample_weight": rows["share"]}
        expected = {
            "rows": rows["share"].sum(),
            "events": y.sum(),
            "auc": metrics.roc_auc_score(y, ranked, **weights),
            "average_precision": metrics.average_precision_score(y, ranked, **weights),
            "brier": metrics.brier_score_loss(y, risk, **weights),
            "log_loss": metrics.log_loss(y, risk, **weights),
        }
        found = table.filter(model=model, split=split).select(*expected).row(0, named=True)
        assert found == pytest.approx(expected, rel=1e-10)


# A seed fixes the split and the outcome. These have each of them with and without joins.
@pytest.mark.parametrize("seed", [1, 3, 4, 6, 10, 11, 12, 13])
def test_the_run_score_evaluate_and_sql_agree(fit, ragged, tmp_path, seed):
    frame, split, outcome = awkward(ragged, seed), SPLITS[seed % 4], OUTCOMES[seed // 4]
    small = seed % 3 == 0  # many partitions and blocks, or else one of each
    summaries, kinds = SUMMARIES[{3: 1, 11: 1, 1: 2, 13: 2}.get(seed, 0)]
    card = CARDS[{4: 0, 11: 0, 1: 1, 3: 1, 12: 1}.get(seed, 2)]
    stated, tables, paths = {"exclude": [] if "column" in split else ["side"]}, {}, {}
    if seed in (1, 6, 11, 12):
        frame, tables, inside = take_apart(frame, seed)
        for name, table in tables.items():
            paths[name] = [str(tmp_path / f"{name}.parquet")]
            table.write_parquet(*paths[name], row_group_size=100)
        stated["joins"] = {name: JOINS[name] | {"path": paths[name]} for name in tables}
        stated["population"] = POPULATION
        split = split | {"group": "customer"}
    run = fit(
        frame,
        files=3,
        seed=seed,
        data=outcome | stated,
        split=split,
        features=FEATURES | summaries | {"interactions": 1, "tails": False},
        sample={"non_event_rate": 0.5, "method": "risk" if seed in (1, 10, 12) else "uniform"},
        selection={"model": "linear", "threshold": 0.0, "max_terms": 100},
        scorecard={"enabled": True, "max_terms": 3, "points": 3, "scaling": {}} | card,
        evaluation={"predictions": True},
        compute={"memory_limit": "3MB"} if small else {},
    )
    used = {feature.kind for feature in model_of(run).catalog.features.values()}
    assert used == set(KINDS).difference({"code", "unmatched"}, *(k for _, k in SUMMARIES)) | kinds
    assert run.scorecard.height > 1

    frame.write_parquet(data := str(tmp_path / "data.parquet"), row_group_size=700)
    settings = [SMALL_MEMORY] * (not small)
    score_files(run, data, tmp_path / "scores", overrides=settings, joins=paths)
    scores = pl.read_parquet(tmp_path / "scores" / "*.parquet")
    assert_frame_equal(scores, run.score(frame, joins=tables), check_exact=True)

    labelled = naive_rows(frame, **outcome).join(scores.unique(["id", "t"]), ["id", "t"])
    if tables:
        assert {"z", "kind"} <= model_of(run).catalog.columns.keys()
        marked = scores.join(inside, ["id", "t"])
        assert (marked["status"] != "outside_population").equals(marked["inside"])
        assert 0.5 < marked["inside"].mean() < 0.9
        labelled = labelled.join(inside.filter("inside"), ["id", "t"], "semi")
    every_row = [*settings, "evaluation.include_fitted=true"]
    evaluated = run.evaluate(data, joins=paths, overrides=every_row)
    assert_metrics(evaluated.metrics, "evaluation", labelled)

    predictions = run.predictions
    sides = labelled.join(predictions.select("id", "t", "split"), ["id", "t"])
    assert sides.height == labelled.height - run.manifest["excluded"]["straddles_split"]
    assert_frame_equal(
        predictions.drop("weight", strict=False),
        sides.drop("share"),
        check_row_order=False,
        check_column_order=False,
        check_dtypes=False,
        check_exact=True,
    )
    assert sides["split"].n_unique() == (1 if split["by"] == "none" else 2)
    for (name,), rows in sides.group_by("split"):
        assert_metrics(run.metrics, name, rows)

    with duckdb.connect() as database:
        database.read_parquet(data).create("raw")
        for name, files in paths.items():
            database.read_parquet(files).create(name)
        query = run.sql("duckdb", "raw", joins={name: name for name in tables}, columns="all")
        queried, expected = database.sql(query).pl().sort(pl.all()), scores.sort(pl.all())
        assert_frame_equal(queried, expected, check_dtypes=False, rel_tol=1e-9, abs_tol=1e-9)
