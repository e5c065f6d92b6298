"""Guess a table's entity, time and period from its values. Names only break ties."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import polars as pl

from rareselect.commands.init.columns import is_whole
from rareselect.commands.init.zones import local_dates
from rareselect.config.data import Period
from rareselect.diagnostics.contents import ID_WORDS, words
from rareselect.errors import DataError
from rareselect.panel.periods import period_index, time_format
from rareselect.panel.preview import Preview, Rows
from rareselect.runtime.exchange import positional
from rareselect.source.values import as_entity

ENTITY_WORDS = ID_WORDS | {"account", "customer", "client", "user", "patient", "company", "firm"}
TIME_WORDS = {"t", "time", "date", "period", "hour", "day", "week", "month", "quarter", "year"}
START_WORDS = {"start", "tstart", "from", "begin", "since", "effective", "eff", "entry"}
END_WORDS = {"stop", "tstop", "end", "to", "until", "thru", "through", "till", "expiry", "expires"}
_PERIODS: tuple[Period, ...] = ("month", "quarter", "year", "week", "day", "business_day", "hour")
_MOST_ENTITY_COLUMNS = 8
_MOST_TIME_COLUMNS = 24
_TRIAL_ROWS = 20_000
_FEWEST_STEPS = 10
_MOST_REPEATED = 0.05
_FEWEST_CONSECUTIVE = 0.3
_FEWEST_ADJOINING = 0.8  # the share of an entity's spells that start where the one before stopped
_DAYS_APART: dict[Period, tuple[int, int]] = {
    "month": (28, 31),
    "quarter": (89, 92),
    "year": (365, 366),
}


@dataclass(frozen=True)
class PanelGuess:
    """`entity` and `time` may make a panel. The figures describe the steps between its rows."""

    entity: str
    time: str
    period: Period | None
    rows_each: float
    step: int  # the usual number of periods between them
    consecutive: float  # the share of steps that have that length
    repeated: float  # the share of steps that stay in the same period
    spacing: Period | None = None  # if the times count days, and lie a calendar period apart
    is_reloaded: bool = False  # whether many of its rows were loaded twice

    @property
    def merit(self) -> tuple[float, ...]:
        fit = self.consecutive - 10 * self.repeated + 0.5 * (self.period is not None)
        fit += 0.5 if self.spacing else -(0.6 if self.period else 0.1) * (self.step > 1)
        named = bool(words(self.entity) & ENTITY_WORDS) + bool(words(self.time) & TIME_WORDS)
        return round(fit, 1) + 0.15 * named, fit


@dataclass(frozen=True)
class SpellGuess:
    """Each row is a spell of `entity`, which starts when its last one stopped."""

    entity: str
    start: str
    stop: str


def guess_spells(preview: Preview, rows: Rows) -> SpellGuess | None:
    """Find an entity whose rows follow one another in time, though not at a fixed step."""
    times = [
        name
        for name, values in rows.items()
        if (values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime))
        and values.n_unique() > _FEWEST_STEPS
    ]
    times.sort(key=lambda name: not words(name) & (START_WORDS | END_WORDS | TIME_WORDS))
    pairs = [
        (start, stop)
        for start, stop in permutations(times[:_MOST_TIME_COLUMNS], 2)
        if is_interval(rows[start], rows[stop])
    ]
    for entity in entity_columns(rows) if pairs else ():
        try:
            trial = preview.entities(entity, [entity, *times[:_MOST_TIME_COLUMNS]], _TRIAL_ROWS)
        except DataError:  # further rows hold values that identify nothing, such as fractions
            continue
        for start, stop in (pair for pair in pairs if entity not in pair):
            frame = pl.DataFrame(
                {
                    "entity": trial[entity],
                    "start": _count(trial[start]),
                    "stop": _count(trial[stop]),
                }
            ).sort("entity", "start")
            gap = (pl.col("start") - pl.col("stop").shift()).over("entity")
            gaps = frame.select(gap).to_series().drop_nulls().to_numpy()
            is_fraction = not is_whole(frame["start"])
            adjoins = (gaps == 0) if is_fraction else (gaps == 0) | (gaps == 1)
            if len(gaps) >= _FEWEST_STEPS and adjoins.mean() >= _FEWEST_ADJOINING:
                return SpellGuess(entity, start, stop)
    return None


def is_interval(start: pl.Series, stop: pl.Series) -> bool:
    """Say whether one column never lies before another of its type, and mostly lies after it."""
    if start.dtype != stop.dtype and not (start.dtype.is_numeric() and stop.dtype.is_numeric()):
        return False
    return bool((stop >= start).all() and 2 * (stop > start).sum() > stop.count())


def _count(times: pl.Series) -> pl.Series:
    """Return numbers as they are, and dates or timestamps as days."""
    return times.dt.date().to_physical() if times.dtype.is_temporal() else times


def guess_keys(preview: Preview, rows: Rows, *, once: bool = False) -> list[PanelGuess]:
    """Return every pair of columns under which the rows form histories, the likeliest first.

    With `once`, the rows that have the same entity and the very same time count as one.
    """
    clocks = {name: read for name, values in rows.items() if (read := readable_periods(values))}
    times = sorted(clocks, key=lambda name: (clocks[name] == [None], not words(name) & TIME_WORDS))[
        :_MOST_TIME_COLUMNS
    ]
    found = []
    for entity in entity_columns(rows):
        try:
            trial = preview.entities(entity, [entity, *times], _TRIAL_ROWS)
        except DataError:  # further rows hold values that identify nothing, such as fractions
            continue
        for time in times:
            pair = {entity: trial[entity], time: trial[time]}
            if once:
                pair = dict(zip(pair, positional(pair.values()).unique(), strict=True))
            if fits := list(_fits(pair, entity, time, clocks[time])) if time != entity else []:
                found.append(max(fits, key=lambda guess: guess.merit))
    return sorted(found, key=lambda guess: guess.merit, reverse=True)


def guess_flat_entity(rows: Rows) -> str | None:
    """Return a column that is named like an identifier and whose values repeat, if any is."""
    for name in entity_columns(rows):
        if words(name) & ID_WORDS and 50 <= rows[name].n_unique() < 0.9 * len(rows[name]):
            return name
    return None


def entity_columns(rows: Rows) -> list[str]:
    """Return the columns that could name an entity, the likeliest first."""
    distinct = {
        name: values.n_unique()
        for name, values in rows.items()
        if (values.dtype == pl.String or is_whole(values)) and values.count() >= 0.8 * len(values)
    }
    names = sorted(
        (name for name in distinct if distinct[name] > 2),
        key=lambda name: (
            not words(name) & ENTITY_WORDS,
            rows[name].dtype.is_float(),
            -distinct[name],
        ),
    )
    return names[:_MOST_ENTITY_COLUMNS]


def readable_periods(values: pl.Series) -> list[Period | None]:
    """Return the periods that a column can be read with, where None means a plain counter."""
    distinct = values.drop_nulls().unique()
    if len(distinct) < 2 or values.count() < 0.8 * len(values):
        return []
    if values.dtype in (pl.Date, pl.Datetime):
        return list(_PERIODS)
    if values.dtype != pl.String and not is_whole(values):
        return []
    shown = distinct.sort().gather_every(-(-len(distinct) // 200))
    numbers = shown.cast(pl.Float64, strict=False).drop_nans()
    is_counter = not numbers.has_nulls()
    if is_counter and numbers.is_between(1900, 2100).all():
        return ["year"]
    periods: list[Period | None] = []
    if not is_counter or numbers.cast(pl.String).str.contains(r"^(19|20|21)\d{3}").all():
        periods = [period for period in _PERIODS if _is_calendar(shown, period)]
    # A row number also steps by 1, but entities do not share its values.
    return periods or ([None] if is_counter and 2 * len(distinct) <= len(values) else [])


def _is_calendar(values: pl.Series, period: Period) -> bool:
    try:
        return time_format(values, period) != "integer"
    except DataError:
        return False


def _fits(rows: Rows, entity: str, time: str, periods: list[Period | None]) -> Iterator[PanelGuess]:
    owner, times = as_entity(rows[entity], entity), local_dates(rows[time])
    for period in periods:
        try:
            index = period_index(times, period, time)
        except DataError:  # not a time of this period after all
            continue
        frame = pl.DataFrame({"entity": owner, "period": index}).drop_nulls()
        frame = frame.sort("entity", "period")
        continues = (frame["entity"] == frame["entity"].shift()).fill_null(False).to_numpy()[1:]
        steps = np.diff(frame["period"].to_numpy())[continues]
        if len(steps) >= max(_FEWEST_STEPS, frame.height // 50):
            step = max(1, int(np.quantile(steps, 0.3, method="lower")))
            consecutive, repeated = float(np.mean(steps == step)), float(np.mean(steps == 0))
            spacing = None
            for name, (least, most) in _DAYS_APART.items() if period is None else ():
                share = float(np.mean((least <= steps) & (steps <= most)))
                if least <= step <= most and share > consecutive:
                    spacing, step, consecutive = name, most, share
            if consecutive >= _FEWEST_CONSECUTIVE * min(step, 2) and repeated <= _MOST_REPEATED:
                each = frame.height / (frame.height - len(steps))
                yield PanelGuess(entity, time, period, each, step, consecutive, repeated, spacing)
