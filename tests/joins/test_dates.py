"""As-of joins by date, rows that stop counting, time zones, and tables that date the events."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rareselect import InputError

T, ID = pl.col("t"), pl.col("id")
MONTHS = pl.DataFrame({"t": [dt.date(2024, month, 5) for month in range(1, 9)]})
PANEL = pl.DataFrame({"id": range(60)}).join(MONTHS, how="cross")
PANEL = PANEL.with_columns(event=(ID * 5 + T.dt.month()) % 7 == 0)


def spells():
    """Overlapping spells that start on any day. Some are open-ended."""
    rng, rows = np.random.default_rng(0), []
    for entity in range(60):
        for day in rng.choice(240, 6, replace=False).tolist():
            start = dt.date(2023, 12, 20) + dt.timedelta(day)
            stop = start + dt.timedelta(int(rng.integers(90))) if rng.random() > 0.1 else None
            rows.append((entity, start, stop, rng.normal()))
    return pl.DataFrame(rows, ["id", "since", "until", "z"], orient="row")


def naive_join(table, delay=None, until=None, max_age=None):
    def month(date):
        return 12 * date.year + date.month

    def counts(now, start, stop):
        clock = (lambda date: date.toordinal()) if delay is None else month
        is_over = until and stop and clock(now) > clock(stop)
        is_old = max_age is not None and month(now) - month(start) > max_age
        return clock(start) + (delay or 0) <= clock(now) and not is_over and not is_old

    rows = table.sort("since", descending=True).rows()
    found = [
        next((z for k, start, stop, z in rows if k == entity and counts(now, start, stop)), None)
        for entity, now, _ in PANEL.rows()
    ]
    return PANEL.with_columns(z=pl.Series(found))


@pytest.fixture(scope="module")
def joining(fit_all, tmp_path_factory):
    def run(panel, table, join, **data):
        table.write_parquet(path := str(tmp_path_factory.mktemp("join") / "table.parquet"))
        joins = {"a": {"path": path, "on": "id"} | join}
        return fit_all(panel, data={"period": "month", "horizon": 0, "joins": joins} | data)

    return run


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"until": "until"},
        {"max_age": 1},
        pytest.param({"delay": 1, "until": "until", "max_age": 2}, marks=pytest.mark.zetasql),
    ],
    ids=str,
)
def with_spells(joining, request):
    keys = request.param
    table = spells() if "until" in keys else spells().drop("until")
    return joining(PANEL, table, {"time": "since"} | keys), table, keys


def test_a_row_gets_the_latest_row_that_counts(with_spells):
    run, table, keys = with_spells
    assert "z" in run.terms["term"]
    expected = run.score(naive_join(spells(), **keys))["score"]
    assert run.score(PANEL, joins={"a": table})["score"].equals(expected)


def test_the_query_gets_the_latest_row_that_counts(with_spells, database):
    run, table, _ = with_spells
    entities = 6 if database.name == "bigquery" else 60  # ZetaSQL joins slowly
    database.agrees(run, PANEL.filter(entities > ID), joins={"a": table.filter(entities > ID)})


def in_utc(name):
    local = pl.col(name).cast(pl.Datetime).dt.replace_time_zone("Europe/Berlin")
    return local.dt.convert_time_zone("UTC")


STORED = {
    "zoned": lambda t: t,
    "naive": lambda t: t.dt.replace_time_zone(None),
    "text": lambda t: t.dt.strftime("%FT%TZ"),
}
DATES = PANEL.with_columns(T.dt.month_start())
DATED = DATES.select("id", since="t", z=np.random.default_rng(0).normal(size=DATES.height))
SINCE = {"time": "since"}


@pytest.fixture(scope="module", params=STORED)
def midnights(joining, request):
    """A run that names the zone of its local midnights, and its panel and table in UTC."""
    panel = DATES.with_columns(STORED[request.param](in_utc("t")))
    utc = DATED.with_columns(STORED[request.param](in_utc("since")))
    return joining(panel, utc, SINCE, time_zone="Europe/Berlin"), panel, utc


def test_local_midnights_are_refused_until_their_zone_is_named(joining, midnights):
    run, panel, utc = midnights
    for pair in ((DATES, utc), (panel, DATED)):
        with pytest.raises(InputError, match=r"data\.time_zone"):
            joining(*pair, SINCE)
    assert_frame_equal(run.terms, joining(DATES, DATED, SINCE).terms)


def test_the_query_reads_local_midnights_in_their_zone(midnights, database):
    run, panel, utc = midnights
    database.agrees(run, panel, joins={"a": utc})


def test_real_utc_times_need_no_zone(joining):
    hours = np.random.default_rng(0).permutation(240 * 24)[: PANEL.height]
    since = pl.datetime(2024, 1, 1, time_zone="UTC") + pl.duration(hours=pl.Series(hours))
    run = joining(PANEL, PANEL.select("id", since=since, z=pl.Series(hours % 5)), {"time": "since"})
    assert run.manifest["joins"]["a"]["matched"] > 0.5


@pytest.mark.parametrize(
    ("join", "event"),
    [({"time": "failed"}, "failed IS NOT NULL"), ({}, "coalesce(t >= failed, false)")],
)
def test_an_event_after_the_last_row_labels_the_rows_whose_horizon_holds_it(joining, join, event):
    # The rows of entities 0 to 39 end in March, and their events fall in April to July.
    panel = PANEL.drop("event").filter((ID >= 40) | (T.dt.month() <= 3)).with_columns(x=ID % 3)
    table = pl.DataFrame({"id": range(40)}).with_columns(failed=pl.date(2024, 4 + ID % 4, 20))
    run = joining(panel, table, join, horizon=2, event=event)
    positive = run.sample.filter(label=1).select(ID, T.dt.month()).rows()
    expected = [(k, month) for k in range(40) for month in (1, 2, 3) if 4 + k % 4 - month <= 2]
    assert sorted(positive) == expected
    assert run.evaluate(panel, joins={"a": table}).metrics["events"][0] == len(expected)
