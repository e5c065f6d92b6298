"""A log's features equal a row-by-row reference, whatever the layout."""

import datetime as dt
import math
from collections import defaultdict
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from rareselect.errors import DataError
from rareselect.panel.joins.logs import files
from tests.logs.harness import START, book, reference, summarised

_PERIODS = {
    "month": lambda t: 12 * t.year + t.month - 1,
    "week": lambda t: (t.toordinal() - 1) // 7,
    "day": lambda t: t.toordinal(),
    "business_day": lambda t: 5 * ((t.toordinal() - 1) // 7) + min(t.weekday(), 5),
}
_CASES = {
    "dates": {},
    "timestamps": {"hours": True},
    "a delay": {"delay": 1, "max_age": 5},
    "whole periods": {"delay": 0, "hours": True, "period": "week"},
    "two zones": {"hours": True, "zones": ("Asia/Tokyo", "America/New_York"), "period": "day"},
    "the pipeline's zone": {"hours": True, "zones": ("UTC", "UTC"), "local": "Europe/Berlin"},
    "business days": {"period": "business_day"},
    "text": {"hours": True, "text": True, "on": ["id", "branch"]},
    "many times": {"hours": True, "cuts": 3, "rows": 2500, "keys": 2},
}


def _random_tables(rng, case):
    """Return applications and a log with ties, null keys, null times and null values."""
    days = {"month": 300, "week": 70}.get(case.get("period", "month"), 14)
    keys = case.get("keys", 12)

    def table(rows, time, zone):
        hours = rng.integers(0, 24, rows) * case.get("hours", False)
        moments = (
            np.datetime64(START, "us") + (24 * rng.integers(0, days, rows) + hours) * 3600_000_000
        )
        frame = pl.DataFrame({"id": rng.integers(0, keys, rows), time: moments})
        frame = frame.with_columns(branch=rng.choice(["north", "south"], rows))
        if zone:
            frame = frame.with_columns(pl.col(time).dt.convert_time_zone(zone))
        return frame.with_columns(
            pl.when(pl.Series(rng.random(rows) > 0.03)).then(name) for name in ("id", time)
        )

    ours, theirs = case.get("zones", (None, None))
    panel, log = table(80, "t", ours), table(case.get("rows", 500), "at", theirs)
    if case.get("period") == "business_day":
        panel = panel.filter(pl.col("t").dt.weekday() < 6)
    amounts = rng.choice([0.1, 0.2, -0.3, 19.99, 1234.5678912, np.nan, np.inf], log.height)
    log = log.with_columns(
        channel=pl.Series(rng.choice(["cash", "CASH ", "card", ""], log.height)),
        amount=pl.when(pl.Series(rng.random(log.height) > 0.2)).then(pl.Series(amounts)),
        late=pl.Series(rng.random(log.height) < 0.3),
    )
    return panel.with_columns(event=False), log


@pytest.mark.parametrize("name", _CASES)
def test_the_features_equal_a_row_by_row_reference(name, monkeypatch):
    case, rng = _CASES[name], np.random.default_rng(list(_CASES).index(name))
    monkeypatch.setattr(files, "_MOST_CUTS", case.get("cuts", 1000))
    monkeypatch.setattr(files, "_FEWEST_SET_ASIDE", 0)
    panel, log = _random_tables(rng, case)
    period, on, delay = case.get("period", "month"), case.get("on", ["id"]), case.get("delay")
    data = {"entity": None, "period": period, "time_zone": case.get("local")}
    keys = {key: case[key] for key in ("delay", "max_age") if key in case}
    stored = log.with_columns(pl.col("at").cast(pl.String)) if case.get("text") else log
    features, join, _ = summarised(
        panel, stored, data, limit="1MB", on=on, by="channel", windows=[1, 2, 5], **keys
    )

    def number(time):
        return _PERIODS[period](time.astimezone(ZoneInfo(z)) if (z := case.get("local")) else time)

    levels, rows = {each.lower(): each for each in join.log.levels}, defaultdict(list)
    assert sorted(levels) == ["card", "cash"]
    for row in log.drop_nulls(["id", "at"]).iter_rows(named=True):
        level = levels.get(row["channel"].strip().lower())
        rows[tuple(row[k] for k in on)].append(
            (number(row["at"]) + (delay or 0), row["at"], level, row)
        )
    first = min(map(number, log["at"].drop_nulls())) + (delay or 0)
    first += period == "week"  # the log starts on a Sunday, so its first week is not whole
    reach = case.get("max_age", math.inf) - (delay or 0) + 1
    for row, found in zip(panel.iter_rows(named=True), features.iter_rows(named=True), strict=True):
        expected = dict.fromkeys(found)
        if row["id"] is not None and row["t"] is not None:
            now, own = number(row["t"]), rows[tuple(row[k] for k in on)]
            seen = [r for r in own if r[0] <= now and (delay is not None or r[1] <= row["t"])]
            expected = {a.name: reference(a, seen, now, first, 6, reach) for a in join.aggregates}
        assert found == expected
    assert features["pay_sum_amount_5"].n_unique() > 10


def test_no_feature_depends_on_the_layout_or_the_order(tmp_path):
    panel, log = book(rate=16)
    log = log.with_columns(amount=pl.col("amount").sin() * 10.0 ** (pl.col("id") % 15))
    for number in range(5):
        part = log.sample(fraction=1, shuffle=True, seed=1).gather_every(5, number)
        part.write_parquet(tmp_path / f"{number}.parquet", row_group_size=100)
    whole, scattered = (
        summarised(panel, log, by="channel"),
        summarised(panel, tmp_path, by="channel", limit="1MB"),
    )
    assert whole[0].equals(scattered[0])
    assert whole[1] == scattered[1]
    last = log.filter(pl.col("id") == 14)["amount"]
    exact = sum(math.floor(each * 1e6 + 0.5) for each in last)
    assert abs(exact) > 2**63
    assert whole[0]["pay_sum_amount_12"][14 * 12 + 11] == float(exact) / 1e6


def test_a_sum_is_the_decimal_that_a_person_would_get():
    panel = pl.DataFrame({"id": [1, 1], "t": [1, 2], "event": [0, 1]})
    log = pl.DataFrame({"id": 1, "at": [1, 1, 2, 2, 2], "big": [0.1, 0.2, 1.1, 1.1, 1.1]})
    log = log.with_columns(tiny=pl.col("big") * 1e-9)
    features, *_ = summarised(panel, log, {"period": None}, windows=[1])
    assert features["pay_sum_big_1"].to_list() == [0.3, 3.3]
    assert features["pay_mean_big_1"].to_list() == [0.15, 1.1]
    assert features["pay_sum_tiny_1"].to_list() == [0.3e-9, 3.3e-9]
    with pytest.raises(DataError, match=r'1e\+300 in "big", which is too large.*missing_codes'):
        summarised(panel, log.with_columns(big=1e300), {"period": None})


def test_an_application_sees_its_own_month_only_up_to_its_date():
    _, log = book()
    panel = pl.DataFrame({"id": [3], "t": [dt.date(2023, 6, 14)], "event": [0]})
    features, *_ = summarised(panel, log, {"entity": None}, windows=[3])
    seen = log.filter(
        pl.col("id") == 3, pl.col("at").is_between(dt.date(2023, 4, 1), panel["t"][0])
    )
    assert features["pay_count_3"][0] == seen.height
    assert (
        seen.height < log.filter(pl.col("id") == 3, pl.col("at").dt.month().is_in([4, 5, 6])).height
    )
