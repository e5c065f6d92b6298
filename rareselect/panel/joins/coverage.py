"""How well a joined table covers the panel in the periods in use, and the warnings of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.errors import Finding
from rareselect.panel.joins.spec import Join, quoted
from rareselect.panel.periods import period_text

# An as-of table has no row yet for an entity's first periods, so it is expected to match fewer.
_LOW_STATIC_SHARE, _LOW_AS_OF_SHARE = 0.8, 0.5
_LOW_SHARE_OF_USUAL = 0.8
_FEWEST_ROWS = 100  # in a period that is judged alone
_RECENT_GAPS = 12  # between a table's periods, which show how often it is delivered


Line = tuple[int | None, int, int]  # a period, its rows, and those of them that matched


def lines_of(tallies: Sequence[pl.DataFrame]) -> tuple[Line, ...]:
    """Add up tallies, as `Coverage` holds them. Rows whose period is not known count under None."""
    totals = pl.col("rows", "matched").cast(pl.Int64).sum()
    return tuple(pl.concat(tallies).group_by("period").agg(totals).sort("period").rows())


@dataclass(frozen=True)
class Coverage:
    """What a join met in each period, and the periods in which an as-of table has rows."""

    join: Join
    lines: tuple[Line, ...]
    period: Period | None
    table_periods: tuple[int, ...] = ()

    def within(self, first: int, last: int) -> list[Line]:
        return [line for line in self.lines if line[0] is None or first <= line[0] <= last]

    def count(self, first: int, last: int) -> tuple[int, int]:
        """Return the rows that matched and all the rows, in these periods."""
        lines = self.within(first, last)
        return sum(line[2] for line in lines), sum(line[1] for line in lines)

    def share(self, first: int, last: int) -> float:
        matched, rows = self.count(first, last)
        return matched / max(rows, 1)

    def learned(self, first: int, last: int) -> Join:
        """Return the join as a model keeps it."""
        share, cadence = self.share(first, last), _cadence(self.table_periods)
        return replace(self.join, matched=share, cadence=cadence)

    def last_whole(self, first: int, last: int) -> int:
        """Return the last of these periods that the table covers. Only a log can end early."""
        return last

    def findings(
        self, first: int, last: int, *, is_scheduled: bool, is_cut: bool = False
    ) -> Iterator[Finding]:
        """Report that few rows match: few outright in a run, and later few beside the run's share.

        A job that `is_scheduled` to score the latest period must not replace good scores with
        those of a table that is only partly loaded, so it is refused.
        """
        join, (matched, rows) = self.join, self.count(first, last)
        if join.expires:
            return
        latest = max((at for at, *_ in self.within(first, last) if at is not None), default=None)
        if join.matched is None:
            usual, least = self.share(first, last), (_LOW_STATIC_SHARE, _LOW_AS_OF_SHARE)
            enough, against = least[bool(join.time)], ""
        else:
            usual, against = join.matched, f", against {join.matched:.1%} in training"
            enough = _LOW_SHARE_OF_USUAL * usual
        if matched < enough * rows:
            message = self._few(matched, rows, "", against)
            is_beyond_chance = usual * rows - matched > 4 * (usual * rows) ** 0.5
            if is_scheduled and usual >= _LOW_STATIC_SHARE and is_beyond_chance:
                message += " To score the period as it is, name it in --start."
                yield Finding("part_loaded_table", message)
            else:
                yield Finding("low_match", message)
        elif latest is not None and usual >= _LOW_STATIC_SHARE:
            matched, rows = self.count(latest, latest)
            if rows >= _FEWEST_ROWS and matched < _LOW_SHARE_OF_USUAL * usual * rows:
                against = against or f", against {usual:.1%} in all periods"
                message = self._few(matched, rows, " of the last period", against)
                yield Finding("low_match", message)
        if latest is not None:  # a row that is matched by date need not see its own period
            yield from self._stale(latest - join.delay - join.by_date)

    def _few(self, matched: int, rows: int, which: str, against: str) -> str:
        join = self.join
        times = f', and that its "{join.time.name}" starts early enough' if join.time else ""
        return (
            f"Only {matched:,} of {rows:,} rows{which} ({matched / rows:.1%}{against}) match a row "
            f'of the table "{join.name}", and the others get nulls from it. Unless it is meant to '
            f"list only some, check that it is complete, that {quoted(c.name for c in join.on)} "
            f"({join.key}.on) is written alike in both{times}."
        )

    def _stale(self, due: int) -> Iterator[Finding]:
        """Warn if the table has been silent, up to period `due`, for longer than is usual."""
        known, form = (
            [period for period in self.table_periods if period <= due],
            self.join.time_format,
        )
        cadence = self.join.cadence or _cadence(known)
        if form and known and cadence and due - known[-1] > cadence:
            last, wanted = (period_text(each, self.period, form) for each in (known[-1], due))
            yield Finding(
                "stale_table",
                f'The table "{self.join.name}" has no row after {last} and up to {wanted}, which '
                "the data could use. The latest rows get old values from it. Load what is "
                f"missing, set {self.join.key}.max_age, or end earlier with data.end or --end.",
            )


def _cadence(periods: Sequence[int]) -> int | None:
    """Return the longest of the latest gaps between a table's periods, if it has several."""
    gaps = np.diff(periods)[-_RECENT_GAPS:]
    return int(gaps.max()) if len(gaps) > 1 else None
