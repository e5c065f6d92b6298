"""A chart as plain data: its lines, and axes with a few round ticks."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rareselect.report.wording import percent

Values = Sequence[float | None]


@dataclass(frozen=True)
class Axis:
    title: str
    limits: tuple[float, float]
    ticks: dict[float, str]
    log: bool = False


@dataclass(frozen=True)
class Series:
    """Points in the style of a matplotlib format string. `band` has a lower and an upper edge."""

    label: str
    x: Values
    y: Values
    colour: str
    style: str = "o-"
    band: tuple[Values, Values] | None = None


@dataclass(frozen=True)
class Chart:
    """`name` is unique in a page."""

    name: str
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]


def linear(
    title: str, values: Iterable[float | None], label: Callable[[float], str] = "{:.6g}".format
) -> Axis:
    known = _known(values) or [0.0, 1.0]
    low, high = min(known), max(known)
    step = _round_step((high - low if high - low > 1e-5 * abs(high) else abs(high) or 1) / 5)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    ticks = {k * step: label(k * step) for k in range(first, last + 1)}
    return Axis(title, _padded(first * step, last * step), ticks)


def counting(title: str, last: int) -> Axis:
    """Whole numbers from 1."""
    step = max(1, int(_round_step(last / 8)))
    return Axis(title, (0.5, last + 0.5), {k: str(k) for k in range(step, last + 1, step)})


def labelled(title: str, labels: Sequence[str]) -> Axis:
    """One place for each label, of which a few are shown."""
    step = math.ceil(len(labels) / max(2, min(6, 44 // (max(map(len, labels)) + 2))))
    ticks: dict[float, str] = {k: labels[k] for k in range(0, len(labels), step)}
    return Axis(title, _padded(-0.4, len(labels) - 0.6), ticks)


def log_shares(title: str, values: Iterable[float | None]) -> Axis:
    """Whole decades around the positive values."""
    powers = [math.log10(value) for value in _known(values) if value > 0] or [0.0]
    last = math.ceil(max(powers))
    first = min(math.floor(min(powers)), last - 1)
    low, high = _padded(first, last)
    shown = range(last, first - 1, -math.ceil((last - first) / 5))
    return Axis(title, (10**low, 10**high), {10.0**k: percent(10.0**k) for k in shown}, log=True)


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _round_step(least: float) -> float:
    unit = 10.0 ** math.floor(math.log10(least))
    return next((size * unit for size in (1, 2, 5) if size * unit >= least), 10 * unit)


def _padded(low: float, high: float) -> tuple[float, float]:
    return low - 0.03 * (high - low), high + 0.03 * (high - low)
