"""Logs that are doubled, cut, gapped or oversized, and honest ones that look a little like them."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

from rareselect.errors import InputError
from rareselect.panel.joins.aggregates import Log
from rareselect.panel.joins.logs.calendar import LogCalendar
from rareselect.panel.joins.logs.completeness import Completeness, with_beginning
from tests.logs.harness import book, summarised

PANEL, LOG = book()
_MONTH, _DAY = pl.col("at").dt.month(), pl.col("at").dt.day()
_NUMBERED = LOG.with_row_index("payment_id")
_FEES = PANEL.select("id", at=pl.col("t").dt.month_start(), channel=pl.lit("fee"), amount=5.0)


def _kinds(findings):
    return [each.kind for each in findings]


@pytest.mark.parametrize(
    ("copies", "message"),
    [
        ([LOG], "nearly every row.* occurs twice"),
        ([LOG.filter(_MONTH == 5)], "every row of the month 2023-05-01 occurs twice"),
        ([LOG.filter(_MONTH == 5)] * 2, "occurs 3 times"),
        ([LOG.filter(_MONTH == 5, _DAY < 9)], "every row dated 2023-05-0"),
    ],
)
def test_rows_that_were_loaded_twice_are_refused(copies, message):
    loads = [each.with_columns(batch=pl.lit(f"b{k}")) for k, each in enumerate([LOG, *copies])]
    log = pl.concat(loads).sample(fraction=1, shuffle=True, seed=0)
    with pytest.raises(InputError, match=message):
        summarised(PANEL, log)
    assert summarised(PANEL, log, {"trust": ["pay"]})[0]["pay_count_1"].sum() == log.height


def test_a_copied_file_is_refused_and_named(tmp_path):
    for number in range(10):
        _NUMBERED.gather_every(10, number).write_parquet(tmp_path / f"{number}.parquet")
    _NUMBERED.gather_every(10, 3).reverse().write_parquet(tmp_path / "3 (1).parquet")
    with pytest.raises(InputError, match=r'occurs twice.*3 \(1\).parquet", ".*3.parquet"\.'):
        summarised(PANEL, tmp_path)


@pytest.mark.parametrize(
    "log",
    [
        pl.concat([LOG, LOG[::3]]),
        pl.concat([LOG, LOG]).with_row_index("payment_id"),
        pl.concat([LOG.with_columns(profile=pl.lit(each)) for each in "ab"]),
        pl.concat([LOG, _FEES, _FEES]),
        pl.concat([LOG] * 8)
        .sample(fraction=1, with_replacement=True, seed=0)
        .select("id", pl.col("at").dt.month_start()),
    ],
    ids=[
        "some",
        "with their own ids",
        "of two profiles",
        "two fees a month",
        "nothing but repeats",
    ],
)
def test_identical_payments_all_count(log):
    features, _, findings = summarised(PANEL, log)
    assert features["pay_count_1"].sum() == log.height
    assert set(_kinds(findings)) <= {"identifier", "unused_column"}


@pytest.mark.parametrize("dated", ["at", pl.col("at").dt.month_end(), 202300 + _MONTH.cast(int)])
def test_a_missing_month_is_short_history_and_not_a_quiet_one(dated):
    whole, gapped = (
        summarised(PANEL, log.with_columns(at=dated), windows=[1, 3], by="channel")
        for log in (LOG, LOG.filter(_MONTH != 6))
    )
    month = PANEL["t"].dt.month()
    for name, unknown in (("pay_count_1", [6]), ("pay_sum_amount_cash_3", [6, 7, 8])):
        expected = whole[0][name].set(month.is_in(unknown), None)
        assert gapped[0][name].equals(expected)
    assert (_kinds(whole[2]), _kinds(gapped[2])) == ([], ["log_gap"])


@pytest.mark.parametrize("thin", [[6], [6, 7]])
def test_half_loaded_months_are_a_gap_once_the_log_recovers(thin):
    panel, log = book(accounts=300)
    half, month = log.filter(~_MONTH.is_in(thin) | (pl.col("id") < 150)), panel["t"].dt.month()
    features, _, (finding,) = summarised(panel, half, by="channel", windows=[3])
    assert finding.kind == "log_gap"
    assert "2023-06-01" in finding.message
    assert set(month.filter(features["pay_count_3"].is_null())) == {
        1,
        2,
        thin[-1] + 1,
        thin[-1] + 2,
    }
    earlier = summarised(panel, half.filter(thin[-1] >= _MONTH), by="channel", windows=[3])[0]
    assert earlier.filter(month <= thin[-1]).equals(features.filter(month <= thin[-1]))


@pytest.mark.parametrize("first", [10, 11])
def test_a_log_whose_last_months_are_all_thin_is_cut_before_them(first):
    panel, log = book(accounts=300)
    is_kept = (first > _MONTH) | (pl.col("id") < 150)
    (finding,) = summarised(panel, log.filter(is_kept), by="channel", windows=[1])[2]
    assert f"rows after 2023-{first - 1:02}-01 are left out" in finding.message
    sold = panel.filter((pl.col("t").dt.month() < first) | (pl.col("id") < 150))
    assert not summarised(sold, log.filter(is_kept), by="channel", windows=[1])[2]


def test_a_season_is_no_gap_and_neither_is_a_dip_in_an_erratic_log():
    def outages(training, new):
        fitted, given = (
            LogCalendar("month", False, tuple(range(len(rows))), rows) for rows in (training, new)
        )
        dips = Completeness.of(given, with_beginning(Log(()), fitted)).dips
        return [dip.first for dip in dips if dip.outage]

    year = (1000, 1020, 990, 1000, 1010, 980, 1000, 400, 1000, 1030, 1000, 990)
    assert outages(year, year) == [7]
    assert outages(year * 2, year) == []
    assert outages((1000, 1500, 700, 1400) * 3, year) == []


def test_a_value_that_is_null_throughout_a_month_is_named():
    emptied = LOG.with_columns(pl.when(_MONTH != 6).then("amount"))
    (finding,) = summarised(PANEL, emptied, by="channel")[2]
    assert '"amount" is null in nearly every row of the period of 2023-06-01' in finding.message


def test_a_month_that_was_loaded_again_under_new_numbers_is_refused():
    log = pl.concat([LOG, LOG.filter(_MONTH == 5)]).with_row_index("payment_id")
    with pytest.raises(InputError, match="every row of the month 2023-05-01 occurs twice"):
        summarised(PANEL, log)


def test_rows_after_the_end_choose_no_level():
    log = LOG.with_columns(pl.when(_MONTH < 10).then("channel").otherwise(pl.lit("app")))
    join = summarised(PANEL, log, {"end": "2023-09"}, by="channel", windows=[1])[1]
    assert join.log.levels == ["card", "cash"]


def test_folders_and_parts_of_the_date_are_no_values(tmp_path):
    log = LOG.with_columns(shard=pl.col("id") % 2, year=pl.col("at").dt.year())
    log.write_parquet(tmp_path, partition_by="shard")
    join = summarised(PANEL, tmp_path, windows=[1])[1]
    assert [column.name for column in join.log.values] == ["amount"]


def test_stray_rows_neither_begin_a_log_nor_keep_it_going():
    panel, log = book(accounts=600)
    strays = log[:3].with_columns(
        at=pl.Series(["1970-01-01", "2023-11-20", "2099-01-01"]).str.to_date()
    )
    kept = log.filter(_MONTH.is_between(3, 10))
    features, _, findings = summarised(panel, pl.concat([kept, strays]), by="channel", windows=[3])
    assert features.equals(summarised(panel, kept, by="channel", windows=[3])[0])
    assert set(panel.filter(features["pay_count_3"].is_not_null())["t"].dt.month()) == {
        *range(5, 11)
    }
    assert _kinds(findings) == ["stopped_log", "early_rows"]


_DAYS = np.arange(19_358, 19_358 + 730)
_WEEKDAY, _OF_MONTH = (_DAYS + 3) % 7, pl.Series(_DAYS).cast(pl.Date).dt.day().to_numpy()
_HONEST = {
    "steady": 200 + 0 * _DAYS,
    "sparse": 0.05 + 0 * _DAYS,
    "thin": 1 + 0 * _DAYS,
    "growing": 0.02 * 1.015 ** np.arange(730),
    "running off": 500 * 0.995 ** np.arange(730),
    "weekdays and holidays": 300 * (_WEEKDAY < 5) * ~np.isin(_DAYS % 365, [5, 6, 110]),
    "paydays": 5000 * (_OF_MONTH == 25),
    "quarterly": 5000 * (np.arange(730) % 91 == 0),
    "seasonal": 300 * (1 + 0.3 * np.sin(np.arange(730) / 58)),
}


@pytest.mark.parametrize("shape", _HONEST)
def test_an_honest_log_has_no_outage_and_no_thin_month(shape):
    for seed in range(5):
        rows = np.random.default_rng(seed).poisson(_HONEST[shape])
        calendar = LogCalendar("month", True, tuple(_DAYS[rows > 0]), tuple(rows[rows > 0]))
        whole = Completeness.of(calendar, Log((), grace=calendar.grace()))
        assert calendar.after_strays() is None
        assert all(outage.noticed > _DAYS[-1] for outage in whole.outages)
        months = np.unique(calendar.periods_of(_DAYS))
        for month, tick in zip(months, whole.last_ticks(months, None), strict=True):
            assert calendar.shortfall(month, tick) in (None, (0, 0))


def test_a_column_with_very_many_levels_gives_only_its_common_ones():
    shop = pl.when(pl.col("payment_id") % 10 > 0).then(pl.col("payment_id").cast(pl.String))
    _, join, findings = summarised(
        PANEL, _NUMBERED.with_columns(shop=shop.fill_null("web")), by="shop"
    )
    assert join.log.levels == ["web"]
    assert [column.name for column in join.log.values] == ["amount"]
    assert _kinds(findings) == ["identifier", "unused_column", "many_levels"]


def test_the_pipeline_says_how_a_logs_columns_are_read():
    amount = pl.when(_DAY == 1).then(pl.lit("n/a")).otherwise(pl.col("amount").cast(pl.String))
    data = {"numeric": ["amount"], "missing_codes": {"amount": ["n/a"]}, "exclude": ["fee*"]}
    features = summarised(PANEL, LOG.with_columns(amount=amount, fee=1.5), data)[0]
    nulled = LOG.with_columns(pl.when(_DAY > 1).then("amount"))
    assert features.equals(summarised(PANEL, nulled)[0])


@pytest.mark.parametrize(
    ("log", "keys", "message"),
    [
        (LOG, {"windows": list(range(1, 200)), "by": "channel"}, "would give 2,987 features"),
        (LOG, {"by": "chanel"}, 'by: the log has no column "chanel". Did you mean "channel"'),
        (LOG, {"values": ["channel"]}, 'Column "channel" must hold numbers'),
        (LOG, {"log": False}, r"two different rows.*set data.joins.pay.log = true"),
        (LOG.clear(), {}, "has no rows"),
        (LOG.with_columns(pl.col("id") + 1000), {}, "No row of the data sees a row of the log"),
        (LOG.with_columns(pl.col("at").dt.offset_by("-3y")), {}, "leaves no period to use"),
        (LOG.with_columns(at=None), {}, "No row of the data sees a row of the log"),
    ],
)
def test_a_log_that_cannot_serve_is_refused(log, keys, message):
    with pytest.raises(InputError, match=message):
        summarised(PANEL, log, **keys)


def test_a_log_that_ends_with_the_applications_has_not_stopped():
    today = dt.date(2023, 12, 9)
    panel = PANEL.with_columns(t=pl.min_horizontal("t", today))
    features, _, findings = summarised(panel, LOG.filter(pl.col("at") <= today), by="channel")
    assert features.equals(summarised(panel, LOG, by="channel")[0])
    assert not findings


@pytest.mark.parametrize(
    "today", [dt.date(2024, 12, 5), dt.date(2024, 12, 18), dt.date(2024, 12, 31)]
)
def test_a_log_that_follows_each_key_up_to_its_application_is_whole(today):
    _, log = book(accounts=2000, months=24, rate=2)
    days = np.random.default_rng(0).integers(0, 360, 2000)
    panel = pl.DataFrame({"id": range(2000), "t": np.datetime64(today) - days, "event": 0})
    own = log.join(panel, "id").filter(
        pl.col("at").is_between(pl.col("t").dt.offset_by("-1y"), "t")
    )
    features, _, findings = summarised(panel, own.select(log.columns), by="channel", values=[])
    assert features["pay_count_12"].equals(summarised(panel, log, values=[])[0]["pay_count_12"])
    assert not findings
