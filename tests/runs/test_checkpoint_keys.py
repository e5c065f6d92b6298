"""Each key of the pipeline reruns the first stage that reads it, and no earlier one."""

from pathlib import Path

import polars as pl
import pytest

import rareselect
from rareselect.config.sections import Pipeline
from rareselect.runtime import checkpoints

PIPELINE = {
    "data": {"entity": "id", "time": "t", "period": "month", "event": "event"}
    | {"exclude": ["w", "side", "firm", "other"]},
    "features": {"lags": [1], "windows": [2], "interactions": 1},
    "sample": {"non_event_rate": 0.5},
    "selection": {"model": "linear"},
    "scorecard": {"inputs": "rules", "max_terms": 2, "points": 2},
}
BANDS = "scorecard.inputs=bands scorecard.guide=none"
BAND_KEYS = ["max_bands=3", "min_events=5", "pairs=false", "bands={x={cuts=[0.0]}}"]
# For each stage, changes that it is the first to see. A change may take several keys.
CHANGES = {
    "grid": ["data.log=true data.by=kind data.values=x data.windows=[1,2]"],
    "joins": ["data.joins.more.on=id"],
    "panel": [
        "data.time=month",
        "data.numeric=code",
        "data.entity=firm",
        "data.period=day data.horizon=31",
        "data.event=other",
        "data.horizon=2",
        "data.recurring=true",
        "data.population=x>-2",
        "data.weight=w",
        "data.exit=x>3",
        "evaluation.protected=y",
        "data.time_zone=Asia/Tokyo",
        "data.start=2024-03",
        "data.end=2024-08",
        'data.exclude=["w","side","firm","other","y"]',
        "data.categorical=y",
        "data.missing_codes.y=[0]",
        "split.by=column split.column=side",
        "split.group=firm",
    ],
    "split": [
        "seed=1",
        "split.train_fraction=0.6",
        "split.by=time split.validation_from=2024-07 split.gap=1",
    ],
    "pilot": ["sample.method=risk"],
    "sample": [
        "sample.non_event_rate=0.4",
        "features.lags=[2]",
        "features.changes=[2]",
        "features.windows=[3]",
        "features.lifetime=true",
        "features.carry_forward=true",
        "features.tails=true",  # more features make the sample's blocks shorter
        "scorecard.guide=boosted",
    ],
    "features": [
        'features.summaries=["mean","min"]',
        "features.scale=raw",
        'features.ratios=[["x","y"]]',
        "features.derived.z=x+y",
        "features.exclude=y",
        "data.trust=x",
        "features.interactions=2",
        "selection.force=y",
    ],
    "selection": [
        "selection.model=logistic features.tails=false",
        "selection.threshold=3.0",
        "selection.fdr_level=0.1",
        "selection.max_terms=3",
        "selection.backward=false",
    ],
    "scorecard": [
        "scorecard.loss=zero_one",
        "scorecard.inputs=values",
        "scorecard.max_terms=3",
        "scorecard.rules=x>=1 scorecard.search=false scorecard.intercept=-2",
        *(f"{BANDS} scorecard.{key}" for key in BAND_KEYS),
        "scorecard.points=3",
        "scorecard.c0=0.01",
        "scorecard.c1=0.0001",
        "scorecard.miss_cost=5.0",
        "scorecard.signs.x=+",
        "scorecard.max_false_positive_rate=0.1",
        "scorecard.time_limit=20",
        "scorecard.rules=x>=1",
        "scorecard.rules=x>=1 scorecard.search=false",
    ],
    "evaluation": [
        "features.labels.x=Ex",
        "scorecard.scaling.pdo=40",
        "scorecard.reasons.x=R1",
        "scorecard.enabled=false",
        "evaluation.predictions=true",
        "evaluation.segments=side",
        "evaluation.compare.w=+",
        "calibration.grades=3",
        "calibration.grades=3 calibration.horizons=[2]",
    ],
    "fold_1_features": ["selection.folds=2"],
}


class StageStarted(Exception):
    pass


@pytest.fixture(scope="module")
def rerun(panel, tmp_path_factory):
    frame = panel.with_columns(
        t=pl.date(2024, "t", 1),
        w=1.0 + pl.col("id") % 2,
        side=pl.when(pl.col("id") % 3 > 0).then(pl.lit("train")).otherwise(pl.lit("validation")),
        firm=pl.col("id") + 1000,
        other="event",
        code=(pl.col("id") % 5).cast(pl.String),
    ).with_columns(month="t")
    folder, more = (
        tmp_path_factory.mktemp("keys"),
        panel.select("id", more=pl.col("id") % 7).unique(),
    )

    def run(*overrides):
        joins = {"more": more} if any("joins" in each for each in overrides) else None
        return rareselect.run(PIPELINE, data=frame, joins=joins, output=folder, overrides=overrides)

    run()
    return run


@pytest.mark.parametrize(
    ("change", "stage"), [(change, stage) for stage in CHANGES for change in CHANGES[stage]]
)
def test_a_changed_key_reruns_the_first_stage_that_reads_it(rerun, monkeypatch, change, stage):
    def stop(folder):
        """A stage first discards its old checkpoint. Stop before that, so that all are kept."""
        raise StageStarted(Path(folder).name)

    monkeypatch.setattr(checkpoints, "_discard", stop)
    with pytest.raises(StageStarted) as started:
        rerun(*change.split())
    assert str(started.value) == stage


def test_the_same_keys_rerun_nothing(rerun):
    manifest = rerun("compute.workers=1").manifest
    assert manifest["resumed"] == list(manifest["seconds"])


def test_every_key_is_among_the_changes():
    keys = {"seed"}
    for section in Pipeline.model_fields.keys() - {"seed", "compute", "output"}:
        fields = Pipeline.model_fields[section].annotation.model_fields
        keys |= {f"{section}.{key}" for key in fields}
    settings = [each for changes in CHANGES.values() for c in changes for each in c.split()]
    changed = {".".join(each.partition("=")[0].split(".")[:2]) for each in settings}
    # test_jobs.py changes the files themselves, and only `evaluate` reads the other key.
    assert keys - changed == {"data.path", "evaluation.include_fitted"}
