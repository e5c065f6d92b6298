"""The table that turns a card's total into a risk."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from rareselect.model.predictors import Scorecard
from rareselect.model.scaling import scaled_total
from rareselect.report.table import Cell, HtmlTable, cell, tabulate
from rareselect.report.view import Row, View
from rareselect.report.wording import rate, rates, show
from rareselect.stats.intervals import clopper_pearson
from rareselect.stats.weights import population_rate

_TIGHTER = 3  # a total starts a line of its own if its upper limit is so many times lower


def risk(view: View, scorecard: Scorecard) -> HtmlTable:
    """Give each step of the model's risk one line, so that every possible total has its own."""
    totals, steps = view.run.risk, scorecard.calibration
    split = "train" if view.is_fitted else view.split
    step = np.searchsorted(steps.cuts, totals["points"].to_numpy(), side="right")
    is_whole, is_own_rate = scorecard.card.is_whole, view.is_fitted and not view.is_recalibration
    tops = [
        math.ceil(cut) - 1 if is_whole else math.nextafter(cut, -math.inf) for cut in steps.cuts
    ]
    lines: list[Row] = []
    for k, (value, floor, top) in enumerate(
        zip(steps.values, [None, *tops], [*tops, None], strict=True)
    ):
        inside = totals.filter(step == k)
        line = _pooled(view, inside, split) | {"risk": value, "floor": floor, "top": top}
        is_empty = is_own_rate and is_whole and line["rows"] and not line["events"]
        lines += _without_events(view, inside, line) if is_empty else [line]

    def span(row: Row) -> str:
        floor, top = row["floor"], row["top"]
        if is_whole:
            return _whole_range(None if floor is None else floor + 1, top)
        ends = (("above", floor), ("at most", top))
        return " and ".join(f"{word} {end:.12g}" for word, end in ends if end is not None) or "any"

    def scaled(row: Row) -> str:
        """Higher is safer, so a line's top total has its lowest scaled score."""
        ends = row["top"], None if row["floor"] is None else row["floor"] + 1
        scores = (
            scaled_total(scorecard.card, scorecard.scaling, [end or 0 for end in ends])
            if is_whole
            else None
        )
        if scores is None:
            return ""
        return _whole_range(*(None if e is None else s for e, s in zip(ends, scores, strict=True)))

    def chance(row: Row) -> str:
        return (
            f"below {rate(row['upper'])}" if "is_limit" in row else rate(row["risk"], row["fewest"])
        )

    def entities(row: Row) -> str:
        return " to ".join(dict.fromkeys(f"{row[end]:,}" for end in ("fewest", "most")))

    def observed(row: Row) -> str:
        return rate(row["events"] / row["rows"] if row["rows"] else None, row["fewest"])

    def before(row: Row) -> str:
        cells = view.run.recalibration.filter(model=scorecard.name)
        reached = cells.filter(pl.col("lower") <= (math.inf if row["top"] is None else row["top"]))
        return rate(reached["probability_before"][-1], row["fewest"])

    columns: dict[str, Cell] = {"Total": span, "Scaled score": scaled}
    columns |= {"Risk before": before} if view.is_recalibration else {}
    columns |= {"Risk": chance, "Rows": cell("rows", "amount"), "Events": cell("events", "amount")}
    columns |= {view.entities_heading: entities} if view.entities_heading else {}
    if not is_own_rate or view.events_repeat:  # otherwise it is the risk itself
        columns |= {"Observed": observed}
    columns |= {"95% interval": lambda row: rates(row["lower"], row["upper"], row["fewest"])}
    return tabulate(lines, columns)


def _whole_range(low: int | None, high: int | None) -> str:
    if low is None or high is None:
        return "any" if low is high else f"{high} or less" if low is None else f"{low} or more"
    return " to ".join(dict.fromkeys((show(low), show(high))))


def _pooled(view: View, totals: pl.DataFrame, split: str) -> Row:
    """Add up the totals of one line, with the fewest and the most entities that have its events.

    An entity can have events at several totals, so those counts only bound the line's. Its limits
    are Clopper and Pearson's for the effective rows, where one entity's events count as one.
    """
    rows, events, counts = totals["rows"].sum(), totals["events"].sum(), totals["event_entities"]
    line: Row = {"rows": rows, "events": events, "lower": None, "upper": None}
    line |= dict.fromkeys(("fewest", "most"), counts.sum() if view.is_weighted else events)
    if not rows:
        return line
    typical, entities = view.typical_weights(split), view.counts[split]["event_entities"]
    hits, misses = float(events) / typical.event, (float(rows) - float(events)) / typical.non_event
    seen = view.run.manifest["events"][split]
    run = seen / (entities or seen or 1) or 1
    if run > 1 and events:
        line |= {"fewest": counts.max(), "most": min(counts.sum(), entities)}
        run = max(np.clip(run, hits / line["most"], hits / line["fewest"]), 1)
    if totals.height == 1 and totals["observed_upper"][0] is not None:
        return line | {end: totals[f"observed_{end}"][0] for end in ("lower", "upper")}
    limits = np.array(clopper_pearson(hits / run, max(misses, 0) / run))
    lower, upper = population_rate(limits, typical.ratio).tolist()
    return line | {"lower": lower, "upper": upper}


def _without_events(view: View, totals: pl.DataFrame, line: Row) -> Iterator[Row]:
    """Divide a step that has no training event into lines whose limits hold for all their totals.

    The limit of a pool is only that of its average, and says nothing of a thin total at its top.
    So each line takes the limit of its highest total, and lower totals are no riskier than that.
    """
    starts: list[tuple[int, float]] = []
    for total in totals.sort("points", descending=True).iter_slices(1):
        upper = _pooled(view, total, "train")["upper"]
        if not starts or upper * _TIGHTER < starts[-1][1]:
            starts.append((int(total["points"][0]), upper))
    floor = line["floor"]
    for place, (highest, upper) in reversed(list(enumerate(starts))):
        inside = pl.col("points").is_between(-math.inf if floor is None else floor + 1, highest)
        ends = {"floor": floor, "top": highest if place else line["top"]}
        yield (
            line
            | _pooled(view, totals.filter(inside), "train")
            | ends
            | {"upper": upper, "is_limit": True}
        )
        floor = highest
