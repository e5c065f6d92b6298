"""The first screen names each fault that the tables show, and none that chance could give."""

from dataclasses import replace

import polars as pl
import pytest

from rareselect.report.page import render
from tests.report.reading import section, sections, text

ODD, TRAIN = pl.col("value") == "odd", pl.col("split") == "train"


def worries(run, table=None, where=True, **values):
    if table:
        changed = {n: pl.when(where).then(v).otherwise(pl.col(n)) for n, v in values.items()}
        run = replace(run, **{table: getattr(run, table).with_columns(**changed)})
    page = render(run)
    assert sections(page)  # each worry's link leads somewhere
    return text(section(page, "headline")).split("What to worry about ")[1]


def test_good_data_raises_no_alarm(run):
    assert worries(run).startswith("No stage gave a warning, and the tables show no clear fault.")


@pytest.mark.parametrize(
    ("table", "where", "fault", "noise", "said"),
    [
        (
            "metrics",
            TRAIN,
            {"auc": 0.99, "auc_lower": 0.98},
            {"auc": 0.99, "auc_lower": 0.6},
            "Weaker on new rows. From training to validation rows, the AUC falls from 0.990",
        ),
        (
            "metrics",
            True,
            {"auc_within_periods": 0.55},
            {"auc_within_periods": pl.col("auc") - 0.04},
            "Weaker within a period.",
        ),
        ("metrics", True, {"auc_lower": 0.49}, {"auc_lower": 0.51}, "Not clearly better"),
        ("metrics", TRAIN, {"event_entities": 12}, {"event_entities": 50}, "rests on 12 entities"),
        (
            "calibration",
            True,
            {"predicted": pl.col("predicted") * 2},
            {"predicted": pl.col("predicted") * 1.1},
            "The level of risk is off.",
        ),
        (
            "segments",
            ODD,
            {"auc": 0.52, "auc_upper": 0.6},
            {"auc": 0.52, "auc_upper": 0.6, "event_entities": 2},
            "ranks weakly in side odd (AUC 0.520)",
        ),
        (
            "segments",
            ODD,
            {"predicted": pl.col("observed_lower") / 2},
            {"predicted": pl.col("observed_lower") / 1.05},
            "understates risk in side odd",
        ),
        (
            "segments",
            ODD,
            {"predicted": pl.col("observed_upper") * 2},
            {"predicted": pl.col("observed_upper") * 1.05},
            "overstates risk in side odd",
        ),
        (
            "segment_comparisons",
            ODD,
            {"difference": -0.1, "difference_upper": -0.05},
            {"difference": -0.1, "difference_upper": -0.001},
            "ranks worse than old in side odd (-0.100 of AUC)",
        ),
        ("folds", True, {"folds": 0}, {"folds": 0, "forced": True}, "Unstable rules."),
    ],
)
def test_a_fault_is_named_only_where_it_is_clear(run, table, where, fault, noise, said):
    assert said in worries(run, table, where, **fault)
    assert said not in worries(run, table, where, **noise)
