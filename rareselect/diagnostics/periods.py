"""Find faults in the data's calendar and its events, from the summary of its periods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rareselect.diagnostics.loads import listed, load_findings
from rareselect.errors import DataError, Finding
from rareselect.panel.exits import follows_leavers
from rareselect.panel.labels import EXCLUSIONS
from rareselect.panel.periods import check_undeclared_period, period_text, time_format, toml_time
from rareselect.panel.rows import PanelSpec
from rareselect.panel.summary import DataSummary, strays
from rareselect.panel.zones import midnight_refusal
from rareselect.source.values import unnamed

_FEWEST_ROWS = 30  # of a period that another is compared with
_LOST_SHARE, _FEWEST_LOST = 0.05, 5
_SHOWN = 5
_SECONDS_A_DAY = 86_400


def check_periods(summary: DataSummary, spec: PanelSpec, lags: Sequence[int] = ()) -> list[Finding]:
    """Return the findings that every command reports. `lags` are how far the features look back."""
    findings = (
        []
        if spec.for_scoring
        else [*_dropped_rows(summary), *_unknown_outcomes(summary, spec), *_exits(summary, spec)]
    )
    if spec.keys.time is None or summary.periods.is_empty():
        return findings
    checks = _Checks(summary, spec, lags)
    findings += [*checks.times(), *checks.strays()]
    if spec.keys.is_panel or spec.for_scoring:
        spacing = list(checks.spacing())
        findings += spacing or [*checks.missing(), *checks.lost_events()]
        findings += load_findings(summary, spec, *checks.concerned, has_lags=bool(lags))
    return findings


def _dropped_rows(summary: DataSummary) -> Iterator[Finding]:
    """List the rows that a fault of the data, and no rule of the method, leaves unlabelled."""
    fates = dict.fromkeys(("null_entity", "null_time", "duplicate"), "were dropped")
    for reason, fate in (fates | {"null_event": "serve only as history"}).items():
        if rows := summary.counts.excluded[reason]:
            yield Finding(reason, f"{rows:,} rows {EXCLUSIONS[reason]}, and {fate}.")


def _unknown_outcomes(summary: DataSummary, spec: PanelSpec) -> Iterator[Finding]:
    never, partly = summary.counts.excluded["unknown_outcome"], summary.counts.weighted["rows"]
    facts = [f"{never:,} rows {EXCLUSIONS['unknown_outcome']}, and were left out."] * bool(never)
    facts += [
        f"{partly:,} non-events are seen for only a part of their horizon, and have that "
        "share as their weight."
    ] * bool(partly)
    if facts:
        reason = "An outcome is unknown where the event is null, or where a row is missing."
        leavers = summary.counts.leavers
        if spec.exit and (vanished := leavers["vanished"]) and not follows_leavers(leavers):
            reason += f" {vanished:,} entities vanish with neither an event nor an exit."
            if not leavers["later_exits"]:
                reason += f' No entity has the exit "{spec.exit.event}".'
        yield Finding("unknown_outcome", " ".join([*facts, reason]))


def _exits(summary: DataSummary, spec: PanelSpec) -> Iterator[Finding]:
    """Refuse an exit that does not say when it happens, and list the events that follow one."""
    if not spec.exit or not spec.outcome:
        return
    at_once, later = (summary.counts.leavers[name] for name in ("first_row_exits", "later_exits"))
    if spec.bounds.in_pipeline and at_once and not later:
        yield Finding(
            "undated_exit",
            f'data.exit: "{spec.exit.event}" is true from the first row of {at_once:,} entities, '
            "and never becomes true later. So it says who leaves, but not when. Make it true from "
            'the period of the exit, as in "month >= closed_on". To leave those entities out, use '
            "data.population.",
        )
    if late := summary.counts.events["after_exit"]:
        yield Finding(
            "event_after_exit",
            f"{late:,} rows have the event after their entity's exit, and label no row. If an "
            "entity can still have the event then, data.exit must not be true for it.",
        )


@dataclass
class _Checks:
    summary: DataSummary
    spec: PanelSpec
    lags: Sequence[int]

    def __post_init__(self) -> None:
        keys, every = self.spec.keys, self.summary.periods
        self.name, self.unit = f'"{keys.time}"', (keys.period or "period").replace("_", " ")
        self.labels = bool(self.spec.outcome and not self.spec.for_scoring)
        self.horizon = self.spec.outcome.horizon if self.spec.outcome and self.labels else 0
        self.early, self.late = strays(every)
        self.first, self.last = self.summary.wanted
        # What happens before the start, or after the last outcome that counts, is no concern.
        inside = every[self.early : every.height - self.late]
        reach = max([1, *self.lags]), self.horizon
        self.concerned = self.first - reach[0], self.last + reach[1]
        self.periods = inside.filter(pl.col("period").is_between(*self.concerned))
        self.number, self.rows = (self.periods[n].to_numpy() for n in ("period", "rows"))
        self.step = self.summary.spacing
        is_weekday = (self.number + 3) % 7 < 5
        self.weekdays_only = (
            keys.period == "day"
            and self.step == 1
            and len(self.number) > 7
            and bool(is_weekday.all())
        )

    def times(self) -> Iterator[Finding]:
        keys = self.spec.keys
        doubt = midnight_refusal(self.periods, keys.period, str(keys.time))
        if doubt and self.spec.needs_times:
            yield Finding("local_midnight", f"data.time: {doubt}")
        try:
            if keys.is_panel and self.spec.needs_times and not self.spec.trusts_calendar:
                check_undeclared_period(self.periods["period"], keys.period, str(keys.time))
        except DataError as error:
            if self.spec.for_scoring:
                yield Finding("uneven_times", str(error))
            else:
                yield Finding("undeclared_period", str(error))

    def strays(self) -> Iterator[Finding]:
        every = self.summary.periods
        if self.late and every["period"][-self.late] <= self.last:
            apart, edge = every[-self.late :], toml_time(every["time"][-self.late - 1])
            message = (
                f"{apart['rows'].sum():,} rows have a {self.name} of {self._list(apart)}, well "
                f"after the last {self.unit} of the others, {edge}. Taken for the end of the data, "
                "that would count outcomes that are not yet known as non-events. Correct those "
                f"rows, or set data.end = {edge} (--end, for a saved model)."
            )
            if self.horizon:
                yield Finding("late_time", message, ("data.end", edge))
            else:
                yield Finding("stray_time", message, ("data.end", edge))
        if self.early and every["period"][self.early - 1] >= self.first:
            apart, edge = every[: self.early], toml_time(every["time"][self.early])
            yield Finding(
                "stray_time",
                f"{apart['rows'].sum():,} rows have a {self.name} of {self._list(apart)}, well "
                f"before the first {self.unit} of the others, {edge}. Correct those rows, or set "
                f"data.start = {edge} (--start, for a saved model).",
                ("data.start", edge),
            )

    def spacing(self) -> Iterator[Finding]:
        """Name a step of the times that the horizon or the lags do not allow for."""
        counts, step = self.summary.counts, self.step
        if self.weekdays_only and (self.lags or counts.events["gap"]):
            lost = f"{counts.events['gap']:,} events label no row, and " * bool(self.horizon)
            yield Finding(
                "business_days",
                f'{self.name} has no Saturday or Sunday, but data.period is "day". So {lost}a lag '
                'across a weekend is null. Set data.period = "business_day".',
                ("data.period", '"business_day"'),
            )
        steps = counts.steps or {step: 1}
        if step == 1 or (not counts.steps and len(self.number) < 3):
            return
        is_even = sum(n for size, n in steps.items() if size % step == 0) > 0.9 * sum(
            steps.values()
        )
        too_short = 0 < self.horizon < step
        odd = sorted(lag for lag in set(self.lags) if lag % step or not is_even)
        if too_short or odd:
            faults = [f"a horizon of {self.horizon} reaches almost no event"] * too_short
            faults += [f"a lag or window of {', '.join(map(str, odd))} finds almost no row"] * bool(
                odd
            )
            message = (
                f"An entity's rows are {'' if is_even else 'about '}{step} apart in {self.name} "
                f"({step:,} {self.unit}s), so {' and '.join(faults)}. {self._respace(is_even)}"
            )
            if too_short and counts.events["labelling"] < counts.events["gap"]:
                yield Finding("short_horizon", message)
            else:
                yield Finding("spacing", message)

    def missing(self) -> Iterator[Finding]:
        """Name the periods in the middle of the data that have no row at all."""
        number, keys = self.number, self.spec.keys
        gaps = np.diff(number) - 2 * (self.weekdays_only & ((number[:-1] + 3) % 7 == 4))
        sizeable = np.minimum(self.rows[:-1], self.rows[1:]) >= _FEWEST_ROWS
        places = np.flatnonzero((gaps >= 2 * self.step) & sizeable)
        if not len(places) or not (self.horizon or self.lags):
            return
        form = time_format(unnamed(self.periods["time"][:1]), keys.period)
        absent = [period_text(int(number[k]) + self.step, keys.period, form) for k in places]
        count = int((gaps[places] // self.step - 1).sum())
        start = f"No row has a {self.name} of {listed(absent, count)}."
        if self.horizon and not self.spec.trusts_calendar:
            message = f"{start} The outcomes there are taken to be unknown."
            yield Finding("missing_period", message)
        elif self.lags:
            message = f"{start} The rows after that lack their lags. Load what is missing."
            yield Finding("missing_history", message)

    def lost_events(self) -> Iterator[Finding]:
        """Warn if many events label no row, so that there is less to learn from."""
        if not self.labels:
            return
        fates = self.summary.counts.events
        entering, reaching = (
            int(self.periods[name][1:].sum()) for name in ("entering_events", "reaching_events")
        )
        # A first row cannot say whether its entity was in the population, so all events count.
        gap, usable = fates["gap"], fates["labelling"] + fates["gap"] + entering
        reasons = (
            (gap, usable, _LOST_SHARE, "the entity has no row within the horizon before them"),
            (entering, reaching, 0.5, "they are in the entity's first row"),
        )
        for lost, total, share, why in reasons:
            if lost >= max(_FEWEST_LOST, share * total):
                yield Finding(
                    "lost_events",
                    f"{lost:,} of {total:,} events label no row, because {why}. Load the missing "
                    "rows, or check data.entity, data.period and data.horizon.",
                )

    def _respace(self, is_even: bool) -> str:
        step, period = self.step, self.spec.keys.period
        if period is None and (step % _SECONDS_A_DAY == 0 or step == 3600):
            return "If those are seconds, export the times as timestamps, and set data.period."
        scaled = f"give data.horizon and the lags and windows in multiples of {step}"
        if period is None:
            return f"Divide the times by {step}, or {scaled}."
        return f"Set data.period to the data's own step{f', or {scaled}' * is_even}."

    def _list(self, periods: pl.DataFrame) -> str:
        return listed([toml_time(time) for time in periods["time"][:_SHOWN]], periods.height)
