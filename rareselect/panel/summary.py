"""A summary of the data: what it holds in each period, and what becomes of its rows and events.

It is made in the passes that read the rows anyway. Every command has it, and so
diagnostics/periods.py gives all commands the same findings.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rareselect.panel.calendar import Calendar
from rareselect.panel.exits import count_leavers, left_early
from rareselect.panel.keys import Keys
from rareselect.panel.labels import EVENT_FATES, EXCLUSIONS, Outcome
from rareselect.panel.sight import median_step
from rareselect.panel.timeline import changes
from rareselect.panel.zones import CLOCK_TOTALS, clock_columns
from rareselect.stats.arrays import Flags, Ints

_LEAD = 3  # periods before the start whose steps count, so that one gap is not taken for the rule
_MOST_STEPS = 100  # distinct ones, of a block
_FEWEST_ROWS = 20  # of a period, for a few rows after it to be strays
_STRAY_SHARE = 0.02
_FAR = 12  # periods
WEIGHTED = ("entities", "inside", "at_risk", "at_risk_inside")


@dataclass(frozen=True)
class Counts:
    """The counts that add up over blocks."""

    excluded: Counter[str] = field(default_factory=Counter)  # rows, by EXCLUSIONS
    excluded_events: Counter[str] = field(default_factory=Counter)  # of those, the would-be 1s
    events: Counter[str] = field(default_factory=Counter)  # by EVENT_FATES
    steps: Counter[int] = field(default_factory=Counter)  # to an entity's next row, in the bounds
    runs: Counter[int] = field(default_factory=Counter)  # of events in consecutive rows, by length
    weighted: Counter[str] = field(default_factory=Counter)  # "rows" whose horizon is partly seen
    leavers: Counter[str] = field(default_factory=Counter)  # as `count_leavers` names them

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class DataSummary:
    """`periods` has a line for each period that has a row, in order, with these columns:

    period, time     its number, and its earliest time; null without a time column
    rows, events     the rows read, and those in which the event happens
    known            whether any row's event is known
    null_events      the rows whose event is not known
    entities         the rows without their copies
    continuing       of those, the ones whose entity has an earlier row
    returning        of those, the ones that come back after a gap
    first_events     the events that do not repeat an earlier one
    reaching_events  of those, the ones whose horizon goes back to a period that is labelled
    entering_events  of those, the ones in an entity's first row
    lapsed           the rows after an entity's first event in which the event is not true
    inside           the rows, without their copies, that are in the population
    at_risk          those before their entity's first event; `at_risk_inside` is both
    midnights        this and the other columns of `zones.clock_columns` describe the UTC clock

    These are counts. Weighted data also has the sum of the weights of each of `WEIGHTED`, as in
    `weighted_inside`, and in `squared_weights` the sum of their squares over the rows at risk.
    """

    periods: pl.DataFrame
    counts: Counts
    wanted: tuple[int, int]  # the first and the last period to use
    part_loaded: tuple[int, ...] = ()  # the last periods, if their outcomes were left out for that
    unrecorded: tuple[int, ...] = ()  # the periods whose lack of events was not believed

    @property
    def excluded(self) -> dict[str, int]:
        """The rows that have no label, by their reason. Some are listed only if they apply."""
        rows = self.counts.excluded
        applies = {reason: rows[reason] > 0 for reason in ("after_exit", "unknown_outcome")}
        applies["zero_weight"] = self.is_weighted
        return {reason: rows[reason] for reason in EXCLUSIONS if applies.get(reason, True)}

    @property
    def is_weighted(self) -> bool:
        return "weighted_at_risk" in self.periods

    @property
    def event_flag_resets(self) -> bool:
        """Whether the event flag returns to false in some entity's rows after its first event."""
        return bool(self.periods["lapsed"].sum())

    @property
    def first_period(self) -> int:
        """The first period that is no stray."""
        return self.periods["period"][strays(self.periods)[0]] if self.periods.height else 0

    @property
    def calendar(self) -> Calendar:
        return Calendar.of(self.periods)

    @property
    def spacing(self) -> int:
        """The median step between an entity's rows, or else between the data's periods."""
        steps = self.counts.steps or Counter(np.diff(self.periods["period"].to_numpy()).tolist())
        return median_step(steps)

    def manifest_entries(self) -> dict[str, Any]:
        """Return the manifest's entries on the events, the exits and the spacing of the times."""
        events = self.counts.events
        fates = {fate: events[fate] for fate in EVENT_FATES if events[fate] or fate != "after_exit"}
        return {"event_rows": fates, "left_early": self.left_early, "spacing": self.spacing}

    @property
    def left_early(self) -> dict[str, int] | None:
        """The non-events, and those that left within their horizon. None at a horizon of 0."""
        return left_early(self.counts.leavers)

    def table(self) -> pl.DataFrame:
        """Return data_periods.parquet. Where a line covers several periods, it has their sums."""
        calendar = self.calendar
        lines = self.periods.group_by(
            line=pl.Series(calendar.place(self.periods["period"].to_numpy()))
        )
        sums = lines.agg(pl.col("rows", "events", "first_events").sum(), pl.col("entities").max())
        columns = sums.sort("line").select("rows", "entities", "events", "first_events")
        return calendar.times.to_frame().hstack(columns.cast(pl.Int64))


def summarise_periods(rows: pl.DataFrame, keys: Keys) -> pl.DataFrame:
    """Summarise some placed rows by period, in the columns that do not need them sorted."""
    if keys.time is None:
        rows = rows.with_columns(time=pl.lit(None, pl.Int64))
    event, times = pl.col("event"), ["period", "time"]
    totals = {"rows": pl.len(), "events": event.sum(), "null_events": event.null_count()}
    if rows.height and not any(changes(rows[name])[1:].any() for name in times):  # as in one load
        lines = rows.select(pl.col(times).first(), **totals)
    else:
        lines = rows.group_by(times).agg(**totals)
    lines = lines.cast(dict.fromkeys(totals, pl.Int64))
    lines = lines.hstack(clock_columns(lines["time"], keys)).with_columns(
        pl.col("evenings", "midnights") * pl.col("rows"),
        known=pl.col("null_events") < pl.col("rows"),
    )
    return merge_periods([lines])


def merge_periods(summaries: Iterable[pl.DataFrame]) -> pl.DataFrame:
    totals = (
        pl.col("rows", "events", "null_events").sum(),
        pl.col("time").min(),
        pl.col("known").any(),
    )
    return pl.concat(summaries).group_by("period").agg(*totals, *CLOCK_TOTALS).sort("period")


def with_entities(periods: pl.DataFrame, by_entity: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Add the columns that `count_block` gives for each block."""
    totals = pl.concat(by_entity).group_by("period").sum()
    return periods.join(totals, "period", how="left", maintain_order="left")


def strays(periods: pl.DataFrame) -> tuple[int, int]:
    """Count the stray periods at the start of the data, and those at its end.

    A gap cuts a stray period off from the rest, and it holds very few rows or is very far away.
    """
    number, rows = periods["period"].to_numpy(), periods["rows"].to_numpy()
    return _last_strays(-number[::-1], rows[::-1]), _last_strays(number, rows)


def _last_strays(number: Ints, rows: Ints) -> int:
    if len(number) < 3:
        return 0
    gaps, before = np.diff(number), np.cumsum(rows)[:-1]
    beyond, usual = rows.sum() - before, np.quantile(gaps, 0.5, method="lower")
    few = (gaps > usual) & (beyond <= _STRAY_SHARE * rows[:-1]) & (rows[:-1] >= _FEWEST_ROWS)
    middle = number[np.searchsorted(before, rows.sum() / 2)]
    span = 2 * (number[:-1] - middle)
    is_small = (beyond <= _STRAY_SHARE * before) | (np.arange(len(gaps)) == len(gaps) - 1)
    far = (gaps > np.maximum(span, _FAR * usual)) & is_small
    found = np.flatnonzero((few | far) & (beyond < before))
    return len(gaps) - int(found[0]) if len(found) else 0


def count_block(
    arranged: pl.DataFrame,
    copies: pl.Series,
    outcome: Outcome | None,
    labels: tuple[NDArray[np.int8], Flags],
    wanted: tuple[int, int],
    last_known: int,
) -> tuple[pl.DataFrame, Counts]:
    """Count a block's index with its events, and the events of the `copies` that were left out.

    `labels` has each row's reason for having no label, and whether an event is within its horizon.
    """
    reason, ahead = labels
    label, inside, ended = (arranged[name].to_numpy() for name in ("label", "inside", "ended"))
    first, period, placed = (arranged[name].to_numpy() for name in ("first", "period", "placed"))
    real = arranged["real"].to_numpy()
    reason = np.where(real, reason, -1)
    raw = arranged["event"].fill_null(False).to_numpy()
    event = raw & placed
    horizon = outcome.horizon if outcome else 0
    # Whether the horizon before the row has a period whose rows are labelled.
    reaches = np.maximum(period - horizon, wanted[0]) <= np.minimum(
        period - 1, min(wanted[1], last_known - horizon)
    )
    is_missed = reaches & np.roll(inside, 1)
    fates = np.array(outcome.fates(first, period, event, label, is_missed) if outcome else [], str)
    events = Counter(fates.tolist()) + Counter(
        unplaced=int((raw & ~placed).sum()), duplicate=int(copies.sum())
    )
    exited = arranged["exited"].to_numpy() if "exited" in arranged else np.zeros(len(raw), bool)
    events["after_exit"] = int(arranged["late_event"].sum()) if "late_event" in arranged else 0
    excluded, lost = (
        Counter(
            dict(
                zip(EXCLUSIONS, np.bincount(codes, minlength=len(EXCLUSIONS)).tolist(), strict=True)
            )
        )
        for codes in (reason[reason >= 0], reason[(reason >= 0) & ahead & ~ended])
    )
    unknown = copies.null_count() if outcome else 0
    excluded += Counter(duplicate=len(copies) - unknown, null_event=unknown)
    lost["duplicate"] += events["duplicate"] if outcome and not outcome.horizon else 0

    rows = np.flatnonzero(event)
    is_new = first[rows] | ~event[rows - 1]
    runs = np.diff(np.append(np.flatnonzero(is_new), len(rows)))
    is_step = ~first[1:] & real[1:] & real[:-1] & (period[1:] >= wanted[0] - _LEAD)
    is_step &= period[:-1] < wanted[1] + max(horizon, 1)
    steps = pl.Series("step", np.diff(period)[is_step]).value_counts(sort=True).head(_MOST_STEPS)
    steps_seen = Counter({size: count for size, count in steps.iter_rows() if size > 0})
    onset = np.zeros(len(event), bool)
    onset[rows] = fates != "repeat"
    flags = {
        "entities": placed & real,
        "continuing": ~first & real,
        "returning": ~first & real & (np.diff(period, prepend=0) > 1),
        "first_events": onset,
        "reaching_events": onset & reaches,
        "entering_events": onset & reaches & first,
        "lapsed": ended & ~event & ~exited & real,
        "inside": placed & inside,
        "at_risk": placed & ~ended,
        "at_risk_inside": placed & ~ended & inside,
    }
    if "data_weight" in arranged:
        weight = arranged["data_weight"].to_numpy()
        flags |= {f"weighted_{name}": flags[name] * weight for name in WEIGHTED}
        flags["squared_weights"] = flags["at_risk"] * weight**2
    by_period = _sums_by_period(period, flags)
    partly = (
        int(((label == 0) & (arranged["seen"].to_numpy() < 1)).sum()) if "seen" in arranged else 0
    )
    is_unknown = reason == list(EXCLUSIONS).index("unknown_outcome")
    leavers = count_leavers(arranged, is_unknown, horizon, last_known)
    return by_period, Counts(
        excluded, lost, events, steps_seen, Counter(runs.tolist()), Counter(rows=partly), leavers
    )


def _sums_by_period(period: Ints, values: Mapping[str, NDArray[Any]]) -> pl.DataFrame:
    """Add up each array by period. A flag is counted where it has its rarer value."""
    if len(period) and int(period.max()) - int(period.min()) < len(period):
        periods, line = np.arange(period.min(), period.max() + 1), period - period.min()
    else:
        periods, line = np.unique(period, return_inverse=True)
    rows = np.bincount(line, minlength=len(periods))

    def total(each: NDArray[Any]) -> NDArray[Any]:
        if each.dtype != bool:
            return np.bincount(line, each, len(periods)).astype(float)
        is_common = 2 * np.count_nonzero(each) > len(each)
        rarer = np.bincount(line[np.flatnonzero(each != is_common)], minlength=len(periods))
        return rows - rarer if is_common else rarer

    sums = {name: total(each) for name, each in values.items()}
    return pl.DataFrame({"period": periods} | sums).filter(rows > 0)
