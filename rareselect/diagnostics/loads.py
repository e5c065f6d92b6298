"""Report the periods that are not all there, and refuse to take one of them for the latest."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rareselect.errors import Finding
from rareselect.panel.loads import Loads
from rareselect.panel.periods import toml_time
from rareselect.panel.rows import PanelSpec
from rareselect.panel.summary import DataSummary, strays

_SHOWN = 5
_TWICE = 1.7  # times the rows of the periods on either side, in a period that was loaded twice


def check_latest(
    summary: DataSummary, spec: PanelSpec, recent: pl.DataFrame | None
) -> list[Finding]:
    """Refuse `--start latest` if the latest period is only partly loaded.

    `recent` has the `rows` of the last periods, if the summary lacks some of their files.
    """
    if not spec.bounds.is_latest or spec.bounds.latest_is_labelled:
        return []
    periods = judged = summary.periods[: summary.periods.height - strays(summary.periods)[1]]
    if periods.is_empty():
        return []
    latest = periods.row(-1, named=True)
    if recent is not None:
        earlier = recent.filter(pl.col("period") < latest["period"])["rows"].to_numpy()
        # If all the periods have copies, the latest one's must be counted too.
        has_copies = len(earlier) and latest["rows"] < _TWICE * earlier[-1]
        size = np.append(earlier, latest["rows" if has_copies else "entities"])
        around = np.maximum(np.roll(size, 1), np.roll(size, -1))
        is_doubled = (size >= _TWICE * around) & (size <= 2.3 * around)
        is_doubled[[0, -1]] = False
        judged = pl.DataFrame({"entities": np.where(is_doubled, size // 2, size)})
    if not (loads := Loads.of(judged, spec.keys)).last:
        return []
    when = toml_time(latest["time"])
    message = (
        f'"{spec.keys.time}" {when} has {judged["entities"][-1]:,} rows, where the periods before '
        f"it suggest about {loads.expected[loads.last[0]]:,.0f}. So the latest period seems to be "
        f"only partly loaded. Load the rest, or give --start {when} to use it as it is, or "
        "name an earlier period in --start and --end."
    )
    return [Finding("part_loaded_latest", message)]


def load_findings(
    summary: DataSummary, spec: PanelSpec, first: int, last: int, *, has_lags: bool
) -> Iterator[Finding]:
    """Name the periods from `first` to `last` that lack entities or events, and what was done."""
    periods = summary.periods[: summary.periods.height - strays(summary.periods)[1]]
    name, size, number = f'"{spec.keys.time}"', periods["entities"], periods["period"]
    labels = bool(spec.outcome and spec.outcome.horizon and not spec.for_scoring)
    as_it_is = f"If the data is as intended, add {name} to data.trust." * spec.bounds.in_pipeline

    def when(at: int) -> str:
        return toml_time(periods["time"][at])

    def fall(at: int) -> str:
        return (
            f"{name} {when(at)} has {size[at]:,} rows, where {when(at - 1)} has {size[at - 1]:,}."
        )

    def concerning(places: Sequence[int]) -> list[int]:
        return [at for at in places if first < number[at] <= last][:_SHOWN]

    if summary.part_loaded and summary.part_loaded[0] <= last + 1:
        at = periods.height - len(summary.part_loaded)
        key = "set data.end =" if spec.bounds.in_pipeline else "give --end"
        message = (
            f"{fall(at)} It seems to be only partly loaded, so the outcomes end at {when(at - 1)}, "
            f"the last whole period. To use the data as it is, {key} {when(-1)}."
        )
        yield Finding("part_loaded_period", message)
    if empty := [
        int(at)
        for at in np.flatnonzero(number.is_in(summary.unrecorded))
        if number[int(at)] > first
    ]:
        message = (
            f"No event has a {name} of {listed([when(at) for at in empty[:_SHOWN]], len(empty))}, "
            "though the periods before have many. So the events there are taken to be unrecorded, "
            f"and the outcomes to be unknown. {as_it_is}"
        )
        yield Finding("no_events_in_period", message.strip())
    if spec.trusts_calendar:
        return
    loads = Loads.of(periods, spec.keys)
    for at in concerning(loads.dips) if labels else ():
        message = f"{fall(at)} The outcomes of the entities that it lacks are taken to be unknown."
        yield Finding("incomplete_period", message)
    for at in concerning(loads.cliffs) if labels and not spec.exit else ():
        message = (
            f"{fall(at)} The entities that it lacks do not come back, so they count as having left "
            "without an event. If their rows are missing, load them, or set data.end."
        )
        yield Finding("many_exits", message)
    is_judged = labels or (spec.bounds.in_pipeline and spec.bounds.end is not None)
    for at in concerning([*loads.dips, *loads.last]) if not is_judged else ():
        message = f"{fall(at)} If it is only partly loaded, the results cover only the rows it has."
        yield Finding("thin_period", message)
    for at in loads.renumbered:
        if first < number[at] <= last and (has_lags or number[at] > summary.wanted[0]):
            outcomes = ", and the outcomes of the entities that vanish are unknown" * labels
            message = (
                f"Only {periods['continuing'][at]:,} of the {size[at]:,} entities at {name} "
                f'{when(at)} have an earlier row, as if "{spec.keys.entity}" was renumbered. The '
                f"histories of the others start there{outcomes}. {as_it_is}"
            )
            yield Finding("new_entities", message.strip())


def listed(texts: Sequence[str], count: int) -> str:
    """List the first few of `count` things for a message."""
    shown = texts[:_SHOWN]
    return ", ".join(shown) + f" and {count - len(shown):,} more" * (count > len(shown))
