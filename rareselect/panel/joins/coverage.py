"""How well a joined table covers the panel in the periods in use, and the warnings of that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.errors import Finding
from rareselect.panel.joins.spec import Join, quoted
from rareselect.panel.labels import Outcome
from rareselect.panel.periods import TimeFormat, period_text

# An as-of table has no row yet for an entity's first periods, so it is expected to match fewer.
_LOW_STATIC_SHARE, _LOW_AS_OF_SHARE = 0.8, 0.5
_LOW_SHARE_OF_USUAL = 0.8
_FEWEST_ROWS = 100  # in a period that is judged alone
_RECENT_GAPS = 12  # between a table's periods, which show how often it is delivered

Tally = Counter[tuple[int | None, bool]]  # rows, by their period and whether they matched


def tally(periods: pl.Series, matched: pl.Series) -> Tally:
    """Count a run of the panel's rows. A row whose period is not known counts under None."""
    counted = pl.DataFrame({"period": periods, "matched": matched}).group_by(pl.all()).len()
    return Counter({(period, found): rows for period, found, rows in counted.iter_rows()})


def lines_of(counted: Tally) -> tuple[tuple[int | None, bool, int], ...]:
    """Return a tally in a fixed order, as `Coverage` and its checkpoint hold it."""
    return tuple(sorted(((*key, rows) for key, rows in counted.items()), key=repr))


@dataclass(frozen=True)
class Coverage:
    """What a join met. `lines` has a period, whether its rows matched, and their number.

    An as-of table also has the periods in which it has rows, and the number of keys that are
    `outlived`: the table goes on after the panel's last row for them.
    """

    join: Join
    lines: tuple[tuple[int | None, bool, int], ...]
    period: Period | None
    form: TimeFormat | None = None
    table_periods: tuple[int, ...] = ()
    outlived: int = 0

    def count(self, first: int, last: int) -> tuple[int, int]:
        """Return the rows that matched and all the rows, in these periods."""
        lines = [line for line in self.lines if line[0] is None or first <= line[0] <= last]
        return sum(rows for _, found, rows in lines if found), sum(rows for *_, rows in lines)

    def share(self, first: int, last: int) -> float:
        matched, rows = self.count(first, last)
        return matched / max(rows, 1)

    def learned(self, first: int, last: int) -> Join:
        """Return the join as a model keeps it."""
        share, cadence = self.share(first, last), _cadence(self.table_periods)
        return replace(self.join, time_format=self.form, matched=share, cadence=cadence)

    def findings(self, first: int, last: int) -> Iterator[Finding]:
        """Warn if few rows match: few outright in a run, and later few beside the run's share."""
        join, (matched, rows) = self.join, self.count(first, last)
        used = [each for each, *_ in self.lines if each is not None and first <= each <= last]
        latest = max(used, default=None)
        if join.matched is None:
            usual, least = self.share(first, last), (_LOW_STATIC_SHARE, _LOW_AS_OF_SHARE)
            enough, against = least[bool(join.time)], ""
        else:
            usual, against = join.matched, f", against {join.matched:.1%} in training"
            enough = _LOW_SHARE_OF_USUAL * usual
        if matched < enough * rows:
            yield self._few(matched, rows, "", against)
        elif latest is not None and usual >= _LOW_STATIC_SHARE:
            matched, rows = self.count(latest, latest)
            if rows >= _FEWEST_ROWS and matched < _LOW_SHARE_OF_USUAL * usual * rows:
                against = against or f", against {usual:.1%} in all periods"
                yield self._few(matched, rows, " of the last period", against)
        if latest is not None:
            yield from self._stale(latest - join.delay)

    def event_findings(self, outcome: Outcome, time: str | None) -> Iterator[Finding]:
        """Warn of events that the table may hold, but that have no panel row to happen in."""
        join, read = self.join, [name for name in outcome.names if name in self.join.columns]
        if not read or not outcome.horizon:
            return
        if self.outlived:
            fact = (
                f"{self.outlived:,} of its keys have a row that counts only after their last row "
                "in the data, so an event in it is lost"
            )
        elif join.time is None and time in outcome.names:
            fact = "an event that it dates after an entity's last row in the data is lost"
        else:
            return
        delay = f", and set {join.key}.delay = 0 for a table of outcomes" if join.delay else ""
        yield Finding(
            "joined_event",
            f'data.event reads {quoted(read)} from the table "{join.name}", and {fact}. Check '
            f"that each entity has a row in which its event holds{delay}.",
        )

    def _few(self, matched: int, rows: int, which: str, against: str) -> Finding:
        join = self.join
        times = f', and that its "{join.time.name}" starts early enough' if join.time else ""
        return Finding(
            "low_match",
            f"Only {matched:,} of {rows:,} rows{which} ({matched / rows:.1%}{against}) match a row "
            f'of the table "{join.name}", and the others get nulls from it. Unless it is meant to '
            f"list only some, check that it is complete, that {quoted(c.name for c in join.on)} "
            f"({join.key}.on) is written alike in both{times}.",
        )

    def _stale(self, due: int) -> Iterator[Finding]:
        """Warn if the table has been silent, up to period `due`, for longer than is usual."""
        known = [period for period in self.table_periods if period <= due]
        cadence = self.join.cadence or _cadence(known)
        if self.form and known and cadence and due - known[-1] > cadence:
            last, wanted = (period_text(each, self.period, self.form) for each in (known[-1], due))
            yield Finding(
                "stale_table",
                f'The table "{self.join.name}" has no row after {last} and up to {wanted}, which '
                "the data could use. The latest rows get old values from it. Load what is "
                "missing, or end earlier with data.end or --end.",
            )


def _cadence(periods: Sequence[int]) -> int | None:
    """Return the longest of the latest gaps between a table's periods, if it has several."""
    gaps = np.diff(periods)[-_RECENT_GAPS:]
    return int(gaps.max()) if len(gaps) > 1 else None
