"""Entities that leave: the rows that follow an exit, and the non-events that left early."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from rareselect.panel.labels import Ending
from rareselect.stats.arrays import Flags

_FEWEST_FOLLOWED, _SHARE_FOLLOWED = 5, 0.1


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


def count_leavers(
    rows: pl.DataFrame, is_unknown: Flags, horizon: int, last_known: int
) -> Counter[str]:
    """Count the non-events, and those whose entity left within the horizon, in a labelled block.

    `is_unknown` marks the rows that have no label only because none of their horizon was seen.
    The other counts are of entities, for the checks of `data.exit` and for `follows_leavers`.
    """
    if not horizon or rows.is_empty():
        return Counter()
    ending, first = rows["outcome"].to_numpy(), rows["first"].to_numpy()
    is_early = rows["periods_to_outcome"].to_numpy() <= horizon
    is_non_event = rows["label"].to_numpy() == 0
    exits, is_lost = (is_early & (ending == each) for each in (Ending.EXIT, Ending.LOST))
    marks = {
        "non_events": is_non_event,
        "exited": is_non_event & exits,
        "lost": is_non_event & is_lost & (rows["seen"].to_numpy() < 1 if "seen" in rows else False),
        "never_seen": is_unknown & is_lost,
    }
    marks["followed"] = marks["exited"]
    if "exited" in rows:
        exited = rows["exited"].to_numpy()
        marks |= {
            "followed": is_non_event & is_lost & ~marks["lost"],
            "first_row_exits": exited & first,
            "later_exits": exited & ~first & ~np.roll(exited, 1),
        }
    counts = {name: int(np.count_nonzero(marked)) for name, marked in marks.items()}
    return Counter(counts | _count_histories(rows, last_known))


def _count_histories(rows: pl.DataFrame, last_known: int) -> dict[str, int]:
    """Count the entities that vanish, and the events and periods before and after last rows.

    An event counts as after the last row if a table dates it over two of its entity's steps later.
    """
    names = "first", "placed", "period", "age", "real", "ended"
    first, placed, period, age, real, ended = (rows[name].to_numpy() for name in names)
    event, last = (
        rows["event"].fill_null(False).to_numpy(),
        np.flatnonzero(np.roll(first, -1) & placed),
    )
    step = np.where(age[last] > 0, age[last] - age[last - 1], 1).astype(np.int64)
    earlier_step = age[last - 1] - age.take(last - 2, mode="wrap")
    is_dated_late = ~real[last] & (age[last - 1] > 0) & (step > 2 * earlier_step)
    events_after = int((is_dated_late & event[last]).sum())
    unseen = last_known - period[last]
    vanishes = real[last] & ~ended[last] & (unseen >= step)
    return {
        "vanished": int(vanishes.sum()),
        "events_after": events_after,
        "periods_after": int(np.maximum(unseen - 2 * step, 0)[vanishes].sum()),
        "events_before": int((event & ~first & ~np.roll(ended, 1)).sum()) - events_after,
        "periods_before": int(age[last].sum()),
    }


def follows_leavers(counts: Mapping[str, int]) -> bool:
    """Say whether a table goes on recording the events of entities whose rows have ended.

    A register of bankruptcies does, and a lender's own list of defaults does not. A few stray
    records do not make it so: the events must come at a fair share of the usual rate.
    """
    usual = counts["events_before"] / max(counts["periods_before"], 1) * counts["periods_after"]
    return counts["events_after"] >= max(_FEWEST_FOLLOWED, _SHARE_FOLLOWED * usual)


def left_early(counts: Counter[str]) -> dict[str, int] | None:
    """Return the manifest's counts of the non-events that left within their horizon."""
    if not counts["non_events"]:
        return None
    shown = {name: counts[name] for name in ("non_events", "exited", "lost", "never_seen")}
    return shown | {"followed": counts["followed"] * follows_leavers(counts)}


def left_early_text(counts: Mapping[str, int], *, has_exit: bool) -> str:
    """Say how many non-events left within their horizon, and how they were counted."""
    total, exited, lost, unseen, followed = (
        counts[name] for name in ("non_events", "exited", "lost", "never_seen", "followed")
    )

    def some(rows: int) -> str:
        share = "under 0.1%" if rows < total / 1000 else f"{rows / total:.1%}"
        return f"{rows:,} ({share})" if rows else "none"

    how = "had an exit" if has_exit else "vanished from the data"
    parts = [f"Of the {total:,} non-events, {some(exited)} {how} within their horizon."]
    if exited and has_exit:
        parts.append("They count in full, since they can no longer have the event.")
    if followed:
        parts += [f"Another {some(followed)} vanished with no exit."] * has_exit
        parts.append("They count in full, since a table goes on recording such entities' events.")
    elif exited and not has_exit:
        parts.append(
            "They count in full, as if they could no longer have the event. If some were only "
            "lost from sight, the risk is understated: data.exit tells the two apart."
        )
    if lost:
        parts.append(
            f"Another {some(lost)} were lost from sight, and each is weighted by the share of "
            "its horizon that was seen."
        )
    if unseen:
        parts.append(f"{unseen:,} rows have no label, since none of their horizon was seen.")
    return " ".join(parts)
