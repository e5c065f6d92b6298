"""Each period's intervals, against textbook ones, and with clusters and weights."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest, rankdata

LIMITS = ("observed_lower", "observed_upper", "auc_lower", "auc_upper")
DATA = {"horizon": 0, "trust": ["t"]}  # the last period really has no event
PLAIN = {"features": {"interactions": 1, "tails": False}, "data": DATA}


@pytest.fixture(scope="module")
def frame():
    rng, row = np.random.default_rng(0), np.arange(9000)
    x = rng.normal(size=len(row))
    event = (rng.logistic(size=len(row)) < 1.5 * x - 3) & (row % 6 < 5)
    return pl.DataFrame({"id": row // 6, "t": row % 6, "x": x, "event": event})


@pytest.fixture(scope="module")
def run(fit, frame):
    return fit(frame, **PLAIN)


def widths(periods, name):
    return (periods[f"{name}_upper"] - periods[f"{name}_lower"]).to_numpy()[:5]


def delong_error(x, event):
    ranks = rankdata(x)
    placements = [(ranks[k] - rankdata(x[k])) / (~k).sum() for k in (event, ~event)]
    return np.sqrt(sum(each.var(ddof=1) / len(each) for each in placements))


def test_independent_rows_get_the_exact_rate_interval_and_about_delongs(run, frame):
    for line in run.periods.iter_rows(named=True):
        exact = binomtest(line["events"], line["rows"]).proportion_ci()
        assert (line["observed_lower"], line["observed_upper"]) == pytest.approx(exact)
    months = frame.partition_by("t")[:5]
    errors = [delong_error(each["x"].to_numpy(), each["event"].to_numpy()) for each in months]
    ratios = widths(run.periods, "auc") / (2 * 2.02 * np.array(errors))
    assert ratios.mean() == pytest.approx(1, abs=0.1) and np.abs(ratios - 1).max() < 0.3
    assert run.periods.select("auc", "auc_lower", "auc_upper").row(5) == (None, None, None)


def test_copies_within_a_cluster_are_no_further_evidence(fit, run, frame):
    copies = pl.concat(
        frame.with_columns(id=4 * pl.col("id") + k, family=pl.col("id")) for k in range(4)
    )
    periods = fit(copies, split={"group": "family"}, **PLAIN).periods
    for name in ("observed", "auc"):
        assert widths(periods, name) == pytest.approx(widths(run.periods, name), rel=0.05)


def test_the_scale_of_the_weights_does_not_matter(fit, run, frame):
    keys = PLAIN | {"data": DATA | {"weight": "w"}}
    periods = fit(frame.with_columns(w=pl.when("event").then(50.0).otherwise(500)), **keys).periods
    assert widths(periods, "auc") == pytest.approx(widths(run.periods, "auc"))
    plain = run.periods["observed_upper"].to_numpy()
    assert periods["observed_upper"].to_numpy() == pytest.approx(plain / (plain + 10 * (1 - plain)))


def test_monitoring_gives_the_same_intervals(run, frame):
    monitored = run.monitor(frame, end=5).performance.select(LIMITS).to_numpy()
    assert monitored == pytest.approx(run.periods.select(LIMITS).to_numpy(), nan_ok=True)
