"""Decide which periods' outcomes can be believed, from a summary of the data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from rareselect.panel.exits import follows_leavers
from rareselect.panel.loads import Loads, eventless
from rareselect.panel.periods import time_format
from rareselect.panel.rows import NO_PERIOD, PanelSpec
from rareselect.panel.sight import Sight
from rareselect.panel.summary import Counts, strays


@dataclass(frozen=True)
class FollowUp:
    """The periods to use, and how far the entities are followed for their outcomes.

    `last_known` is the last period whose events are known. The `part_loaded` periods come after
    it. In the `unrecorded` periods, the absence of an event means nothing. `sight` is None if every
    outcome up to `last_known` is known.
    """

    wanted: tuple[int, int]
    last_known: int
    part_loaded: tuple[int, ...] = ()
    unrecorded: tuple[int, ...] = ()
    sight: Sight | None = None

    @classmethod
    def at_face_value(cls, periods: pl.DataFrame, spec: PanelSpec) -> Self:
        """Take every period for whole. Stray late times are ignored, and the checks report them."""
        keys, bounds = spec.keys, spec.bounds
        horizon = spec.outcome.horizon if spec.outcome else 0
        if horizon or not bounds.in_pipeline:
            periods = periods[: periods.height - strays(periods)[1]]
        latest = int(periods["period"].to_numpy().max(initial=NO_PERIOD))
        last_known = int(periods.filter("known")["period"].to_numpy().max(initial=NO_PERIOD))
        if keys.time is not None and periods.height and (bounds.start, bounds.end) != (None, None):
            keys = replace(keys, time_format=time_format(periods["time"][:1], keys.period))
        latest = min(last_known - horizon if bounds.latest_is_labelled else latest, spec.last_whole)
        first, last = bounds.periods(keys, latest)
        return cls((first, min(last, spec.last_whole)), last_known if horizon else -NO_PERIOD)

    def reconsidered(
        self, periods: pl.DataFrame, counts: Counts, spec: PanelSpec, *, is_dated: bool
    ) -> Self:
        """Allow for what the rows showed once they had been labelled at face value.

        The events are `is_dated` if a table of outcomes says when they happen. An end that the user
        gave says that the periods up to it are whole.
        """
        outcome, keys, bounds = spec.outcome, spec.keys, spec.bounds
        if outcome is None or spec.for_scoring or not keys.is_panel or periods.is_empty():
            return self
        periods = periods[: periods.height - strays(periods)[1]]
        number = periods["period"].to_numpy()
        vouched = self.wanted[1] if bounds.end not in (None, "latest") else NO_PERIOD
        loads = None if spec.trusts_calendar else Loads.of(periods, keys)
        thin = number[list(loads.last)] if loads and outcome.horizon else number[:0]
        thin = thin[thin > vouched]
        whole = periods[: periods.height - len(thin)]
        empty = number[eventless(whole)] if loads else number[:0]
        recorded = whole.filter("known", ~pl.col("period").is_in(empty.tolist()))["period"]
        empty = empty[(empty < recorded.to_numpy().max(initial=NO_PERIOD)) | (empty > vouched)]
        whole = whole.with_columns(pl.col("known") & ~pl.col("period").is_in(empty.tolist()))
        limits = self.at_face_value(whole, spec) if len(thin) or len(empty) else self
        wanted = limits.wanted if bounds.latest_is_labelled else self.wanted
        if len(thin) and bounds.in_pipeline:
            wanted = wanted[0], min(int(whole["period"][-1]), spec.last_whole)
        sight = None
        if outcome.horizon:
            sight = Sight.of(periods, counts.steps, counts.events["repeat"], keys, loads)
            sight = replace(sight, gaps_hide=False, blind=()) if is_dated else sight
            has_nulls = periods.filter(pl.col("period") <= limits.last_known)["null_events"].sum()
            has_gaps = sight.gaps_hide and np.any(np.array(list(counts.steps)) >= 1.5 * sight.step)
            leavers = counts.leavers
            if has_lost := spec.exit and leavers["vanished"] and not follows_leavers(leavers):
                sight = replace(sight, lost_until=limits.last_known - sight.step)
            is_partial = has_nulls or has_gaps or sight.blind or has_lost or len(empty)
            sight = sight if is_partial else None
        return type(self)(
            wanted, limits.last_known, tuple(thin.tolist()), tuple(empty.tolist()), sight
        )
