"""The features of a log: what each one summarises, its identifier and its plain name."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from rareselect.source.values import Column

Statistic = Literal["count", "sum", "mean", "min", "max", "latest", "periods_since"]

DECIMALS = 6  # to which a value is rounded before it is added up, unless all its values are small
_OF_EACH_VALUE: tuple[Statistic, ...] = ("sum", "mean", "min", "max")
_WORDS = {
    "count": "number of rows in {log}",
    "sum": "sum of {value}",
    "mean": "average {value}",
    "min": "lowest {value}",
    "max": "highest {value}",
    "latest": "latest {value}",
    "periods_since": "{period}s since the latest row in {log}",
}


@dataclass(frozen=True)
class Aggregate:
    """A statistic of a key's rows in a log, over the last `window` periods.

    It reads the column `value`, unless it counts rows or periods. With a `level`, it reads only the
    rows that have it. `latest` and `periods_since` have no window.
    """

    name: str
    statistic: Statistic
    value: str | None = None
    level: str | None = None
    window: int = 0

    @property
    def describes_period(self) -> bool:
        """Whether a panel that was made by hand would have it as a plain column."""
        return self.level is None and (self.window == 1 or self.statistic == "latest")

    def words(self, log: str, period: str, *, names_log: bool = False) -> str:
        """Return the plain name, such as "sum of amount, cash, last 3 months"."""
        value = f"{self.value} in {log}" if names_log else self.value
        what = _WORDS[self.statistic].format(log=log, value=value, period=period)
        span = f"last {self.window:,} {period}s" if self.window > 1 else f"last {period}"
        return ", ".join(filter(None, [what, self.level, span if self.window else None]))


@dataclass(frozen=True)
class Log:
    """The features of a table that has many rows for a key and period, and the columns they read.

    The run sets `first_period`, in which its log began. If a few stray rows were dated long before
    that, it also sets `earliest`, and rows before that period are then always ignored. A log that
    `is_trusted` is not checked for periods that are missing, thin or loaded twice.

    A log's first period is whole if its first row comes at most `grace` days into it. `active` is
    the share of training's rows whose key had a recent row, and `level_shares` has each level's
    lowest share of a period's rows. `value_shares` has the lowest share that had each value. New
    data is compared with those three.

    A period that has under `ordinary_dip` times the rows of those around it was only partly loaded,
    unless it is one of the `low_seasons`, which count from 0 in each year.
    """

    aggregates: tuple[Aggregate, ...]
    values: tuple[Column, ...] = ()
    by: Column | None = None
    first_period: int | None = None
    earliest: int | None = None
    is_trusted: bool = False
    is_data: bool = False  # whether `data.log` names it, and not a join
    decimals: dict[str, int] = field(default_factory=dict)
    grace: int | None = None
    active: float | None = None
    level_shares: dict[str, float] = field(default_factory=dict)
    value_shares: dict[str, float] = field(default_factory=dict)
    ordinary_dip: float = 0.0
    low_seasons: tuple[int, ...] = ()

    def decimals_of(self, value: str | None) -> int:
        """Return the decimal places to which a value is rounded before it is added up."""
        return self.decimals.get(str(value), DECIMALS)

    @property
    def longest(self) -> int:
        """The periods in the longest window, or 0 if no feature has one."""
        return max((each.window for each in self.aggregates), default=0)

    def value(self, name: str | None) -> Column:
        return next(column for column in self.values if column.name == name)

    @property
    def levels(self) -> list[str]:
        return sorted({each.level for each in self.aggregates if each.level is not None})

    @property
    def columns(self) -> list[Column]:
        """The log's columns that the features read, besides its key and its time."""
        return [*self.values, *([self.by] if self.by else [])]

    def only(self, names: Collection[str]) -> Self:
        """Return the log with only these features, and only the columns that they read."""
        kept = tuple(each for each in self.aggregates if each.name in names)
        read = {each.value for each in kept}
        return replace(
            self,
            aggregates=kept,
            values=tuple(column for column in self.values if column.name in read),
            decimals={name: places for name, places in self.decimals.items() if name in read},
            by=self.by if any(each.level is not None for each in kept) else None,
        )


def count_aggregates(values: int, levels: int, windows: int) -> int:
    """Count the features of a log without naming them, since they may be too many."""
    return windows * (1 + levels) * (1 + len(_OF_EACH_VALUE) * values) + values + 1


def name_aggregates(
    log: str, values: Sequence[str], levels: Sequence[str], windows: Sequence[int]
) -> tuple[Aggregate, ...]:
    """Return every feature of a log, under an identifier such as `payments_sum_amount_cash_3`."""

    def unnamed() -> Iterator[Aggregate]:
        for level in (None, *levels):
            for window in windows:
                yield Aggregate("", "count", None, level, window)
                for value in values:
                    yield from (Aggregate("", s, value, level, window) for s in _OF_EACH_VALUE)
        yield from (Aggregate("", "latest", value) for value in values)
        yield Aggregate("", "periods_since")

    named: dict[str, Aggregate] = {}
    for each in unnamed():
        parts = log, each.statistic, each.value, each.level, each.window
        name = re.sub(r"\W", "_", "_".join(map(str, filter(None, parts))))
        while name in named:  # the levels "a b" and "a-b", for example
            name += "_"
        named[name] = replace(each, name=name)
    return tuple(named.values())
