"""Decide which periods a grid spans, and write its periods as times."""

from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from rareselect.config.data import Period
from rareselect.errors import DataError, Finding
from rareselect.panel.grid.spec import LogGrid
from rareselect.panel.joins.files import Joined
from rareselect.panel.joins.logs.calendar import NEVER, LogCalendar
from rareselect.panel.joins.logs.coverage import LogCoverage
from rareselect.panel.periods import period_text
from rareselect.panel.rows import NO_PERIOD, PanelSpec

LONGEST_PAUSE = 12  # periods without a row, after which even a young log may go on
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_HOUR = 3_600_000_000  # microseconds


@dataclass(frozen=True)
class Span:
    """The log's rows count from the period `first` to `last`. The grid starts at `shown_from`.

    In the `unrecorded` periods, the absence of an event means nothing.
    """

    first: int
    last: int
    shown_from: int
    unrecorded: tuple[int, ...]


def span_of(
    counts: pl.DataFrame, grid: LogGrid, spec: PanelSpec, history: int | None
) -> tuple[Span, list[Finding]]:
    """Find the span from each period's `rows`, `events`, and rows whose event is `known`."""
    keys, bounds = replace(spec.keys, time_format=grid.time_format), spec.bounds
    period, end = pl.col("period"), replace(bounds, start=None).periods(keys)[1]
    if bounds.in_pipeline:
        counts = counts.filter((period <= end).fill_null(True))
    if (periods := counts.drop_nulls("period")).is_empty():
        within = " up to data.end" * (bounds.in_pipeline and bounds.end is not None)
        raise DataError(f'No row of the log{within} has both "{keys.entity}" and "{keys.time}".')
    periods = _without_strays(periods, keys.period)
    first, last = periods["period"][0], periods["period"][-1]
    span = Span(first, last, first, _unrecorded(periods, grid, spec))
    findings = _left_out(counts, span, spec, grid)
    if history is not None:
        start, end = bounds.periods(keys, last)
        span = replace(span, last=min(last, end), shown_from=max(first, start - history))
    return span, findings


def _without_strays(periods: pl.DataFrame, unit: Period | None) -> pl.DataFrame:
    """Drop the periods that are far from the rest: a row dated 2099 must not add 75 years.

    The log ends at a pause that is longer than all its past, if most of its rows come before that.
    """
    period, rows = pl.col("period"), pl.col("rows")
    start = LogCalendar(
        unit, False, tuple(periods["period"]), tuple(periods["rows"])
    ).after_strays()
    periods = periods if start is None else periods.filter(period >= start)
    pause, age = period.shift(-1) - period, period - period.min() + 1
    is_end = (pause > age.clip(lower_bound=LONGEST_PAUSE)) & (2 * rows.cum_sum() > rows.sum())
    return periods.filter(period <= period.filter(is_end | pause.is_null()).min())


def _unrecorded(periods: pl.DataFrame, grid: LogGrid, spec: PanelSpec) -> tuple[int, ...]:
    """Return the periods whose events the log cannot be trusted to show.

    These are the last ones, if the event is null in all their rows although it is false elsewhere.
    """
    if grid.event is None or spec.for_scoring or periods["known"].sum() == periods["events"].sum():
        return ()
    latest = periods.filter(pl.col("known") > 0)["period"].to_numpy().max(initial=NO_PERIOD)
    return tuple(range(latest + 1, periods["period"][-1] + 1))


def _left_out(counts: pl.DataFrame, span: Span, spec: PanelSpec, grid: LogGrid) -> list[Finding]:
    """Say which events are lost, and which rows are strays. The log's join names its null keys."""
    findings, period, keys = list[Finding](), pl.col("period"), spec.keys
    if events := counts.filter(period.is_null())["events"].sum():
        message = f"{events:,} events are in rows of the log that have no entity or no time."
        findings.append(Finding("lost_events", message))
    if (stray := counts.filter(~period.is_between(span.first, span.last))).height:
        example, first, last = (
            period_text(number, keys.period, grid.time_format)
            for number in (stray["period"][-1], span.first, span.last)
        )
        message = (
            f'{stray["rows"].sum():,} rows of the log have a stray "{keys.time}", such as '
            f"{example}. They are left out, and the panel runs from {first} to {last}."
        )
        findings.append(Finding("stray_log_rows", message))
    return findings


def with_unrecorded(spec: PanelSpec, grid: LogGrid | None, joined: Joined) -> PanelSpec:
    """Return the spec with the periods in which a grid's own log lacks rows, and so events."""
    if grid is None or grid.event is None or spec.for_scoring:
        return spec
    own, ever = joined.coverage[0], -NO_PERIOD
    assert isinstance(own, LogCoverage), "the log is the first of its grid's joins"
    last = own.last_whole(NO_PERIOD, ever)
    silences = (
        range(each.first, each.resumed) for each in own.whole.outages if each.resumed < NEVER
    )
    return replace(spec, last_recorded=last, unrecorded=tuple(chain(*silences)))


def period_starts(numbers: pl.Series, period: Period | None) -> pl.Series:
    """Return the first day of each period, or the first moment of each hour."""
    if period == "hour":
        return (numbers * _HOUR).cast(pl.Datetime("us"))
    if period in _MONTHS:
        months = pl.lit(numbers) * _MONTHS[period]
        return pl.select(pl.date(months // 12, months % 12 + 1, 1)).to_series()
    if period == "business_day":
        return (numbers // 5 * 2 + numbers - 3).cast(pl.Date)
    return (7 * numbers - 3 if period == "week" else numbers).cast(pl.Date)


def period_ends(numbers: pl.Series, period: Period | None) -> pl.Series:
    """Return the last microsecond of each period. A weekend belongs to the Monday after it."""
    if period == "business_day":
        numbers, period = period_starts(numbers, period).cast(pl.Int64), "day"
    return (period_starts(numbers + 1, period).dt.epoch("us") - 1).cast(pl.Datetime("us"))
