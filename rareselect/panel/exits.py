"""Entities that leave: the rows that follow an exit, and the non-events that left early."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from rareselect.panel.labels import Ending
from rareselect.stats.arrays import Flags, Ints


def with_exits(rows: pl.DataFrame, *, recurring: bool) -> pl.DataFrame:
    """Replace the arranged rows' `exit` with `exited`, which marks the rows at or after an exit.

    An event in the exit's own period counts, so that "closed" may cover a write-off too. A later
    one does not, and is marked as a `late_event`. An entity whose event has ended its risk has
    nothing left to exit from.
    """
    if "exit" not in rows:
        return rows
    first, event = rows["first"].to_numpy(), rows["event"].fill_null(False).to_numpy()
    has_left = _so_far(first, (rows["exit"].fill_null(False) & rows["placed"]).to_numpy())
    counted = event & ~(np.roll(has_left, 1) & ~first)
    exited = has_left if recurring else has_left & ~_so_far(first, counted)
    rows = rows.drop("exit").with_columns(exited=exited, late_event=exited & event & ~counted)
    return rows.with_columns(event=pl.when("exited").then(counted).otherwise("event"))


def _so_far(first: Flags, flag: Flags) -> Flags:
    """Mark each entity's rows from its first that has the flag."""
    seen = np.cumsum(flag)
    return np.asarray(seen > (seen - flag)[first][np.cumsum(first) - 1])


def count_leavers(rows: pl.DataFrame, is_unknown: Flags, horizon: int) -> Counter[str]:
    """Count the non-events, and those whose entity left within the horizon, in a labelled block.

    `is_unknown` marks the rows that have no label only because none of their horizon was seen.
    The other counts are of entities, for the checks of `data.exit`.
    """
    if not horizon:
        return Counter()
    ending, first, real = (rows[name].to_numpy() for name in ("outcome", "first", "real"))
    is_non_event = rows["label"].to_numpy() == 0
    is_early = rows["periods_to_outcome"].to_numpy() <= horizon
    is_lost = is_early & (ending == Ending.LOST)
    marks = {
        "non_events": is_non_event,
        "exited": is_non_event & is_early & (ending == Ending.EXIT),
        "lost": is_non_event
        & is_lost
        & ((rows["seen"] < 1).to_numpy() if "seen" in rows else False),
        "never_seen": is_unknown & is_lost,
    }
    if "exited" in rows:
        exited, period = rows["exited"].to_numpy(), rows["period"].to_numpy()
        marks |= {
            "first_row_exits": exited & first,
            "later_exits": exited & ~first & ~np.roll(exited, 1),
            "vanished": np.roll(first, -1) & np.isin(ending, (Ending.EXIT, Ending.LOST)),
            "followed": ~real & ~exited & np.roll(first, -1) & _is_long_after(first, period),
        }
    return Counter({name: int(np.count_nonzero(marked)) for name, marked in marks.items()})


def _is_long_after(first: Flags, period: Ints) -> Flags:
    """Mark the rows that come more than twice as long after the last as that did after its own."""
    step = np.diff(period, prepend=0)
    return np.asarray(~np.roll(first, 1) & (step > 2 * np.roll(step, 1)))


def left_early_text(counts: Mapping[str, int], *, has_exit: bool) -> str:
    """Say how many non-events left within their horizon, and how they were counted."""
    total, exited, lost, unseen = (
        counts[n] for n in ("non_events", "exited", "lost", "never_seen")
    )

    def some(rows: int) -> str:
        return f"{rows:,} ({rows / total:.1%})" if rows else "none"

    how = "had an exit" if has_exit else "vanished from the data"
    parts = [f"Of the {total:,} non-events, {some(exited)} {how} within their horizon."]
    if exited and has_exit:
        parts.append("They count in full, since they can no longer have the event.")
    elif exited:
        parts.append(
            "They count in full, as if they could no longer have the event. If some were only "
            "lost from sight, the risk is understated: data.exit tells the two apart."
        )
    if lost:
        parts.append(
            f"Another {some(lost)} were lost from sight, and each has the share of its horizon "
            "that was seen as its weight."
        )
    if unseen:
        parts.append(f"{unseen:,} rows were lost before any of it was seen, and have no label.")
    return " ".join(parts)
