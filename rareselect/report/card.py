"""All that the page says of the card: its boxes, the evidence for each rule, and its risk table."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rareselect.model.predictors import Scorecard
from rareselect.model.reasons import wording
from rareselect.model.scaling import scaled_total
from rareselect.model.totals import INTERCEPT
from rareselect.model.tree import decision_tree
from rareselect.report.bands import BandTable, boxes
from rareselect.report.glossary import Definition, Glossary
from rareselect.report.table import Cell, HtmlTable, cell, tabulate
from rareselect.report.view import Row, View
from rareselect.report.wording import counted, rate, rates, show
from rareselect.stats.intervals import clopper_pearson
from rareselect.stats.weights import population_rate


@dataclass(frozen=True)
class PrintedCard:
    """`points`, `scaled` and `evidence` have an entry for each rule, and then for the intercept."""

    scorecard: Scorecard
    boxes: list[BandTable]
    points: list[int]
    scaled: tuple[int, ...]  # empty without a scale
    evidence: list[str]
    reasons: dict[str, str]  # by characteristic, where the user gave a wording
    definitions: list[Definition]
    notes: list[str]

    @classmethod
    def of(cls, view: View) -> Self | None:
        model = view.model
        if not (model.scorecard and view.has_card):
            return None
        scorecard, words = model.scorecard, Glossary(model, view.unit)
        card = scorecard.card
        return cls(
            scorecard,
            boxes(card.rules, model.catalog, words),
            [*(rule.points for rule in card.rules), card.intercept],
            scorecard.scaling.points if scorecard.scaling else (),
            [_evidence(view, scorecard, place) for place in range(len(card.rules) + 1)],
            {
                name: text
                for name, text in wording(card, model.catalog, scorecard.reasons).items()
                if text != name
            },
            words.definitions(card.features),
            words.notes(card.features),
        )

    @property
    def takes_values(self) -> bool:
        return any(band.per_unit for box in self.boxes for band in box.bands)

    @property
    def forced(self) -> int:
        return sum(rule.text in self.scorecard.forced for rule in self.scorecard.card.rules)

    @property
    def tree(self) -> str | None:
        return decision_tree(self.scorecard.card)


def _evidence(view: View, scorecard: Scorecard, place: int) -> str:
    """Say on how many training rows a rule holds, whether it was forced, and how stable it is."""
    rule = scorecard.card.rules[place] if place < len(scorecard.card.rules) else None
    text, said = rule.text if rule else INTERCEPT, []
    count = scorecard.counts[place]
    unit = view.typical_weights("train").event if view.is_fitted else 1
    if count.rows is not None and count.events is not None:
        lead = "All " if not rule else "Not zero in " if rule.value_of else "Holds in "
        share = (
            f" ({rate(count.events / count.rows, min(count.events / unit, 100))})"
            if count.events
            else ""
        )
        weighted = ", by weight" if view.model.data.weight else ""
        rows, events = counted(count.rows, "training row"), counted(count.events, "event")
        said.append(f"{lead}{rows}, with {events}{share}{weighted}.")
    if text in scorecard.forced:
        said.append("Forced: no test chose it." if rule else "These points were given.")
    elif view.run.folds is not None:
        total = view.run.manifest["pipeline"]["selection"]["folds"]
        lines = view.run.folds.filter(kind="rule", name=text, in_model=True)
        said += [f"Chosen again in {folds} of {total} folds." for folds in lines["folds"]]
    return " ".join(said)


def risk(view: View, scorecard: Scorecard) -> HtmlTable:
    """Give each step of the model's risk one line, so that every possible total has its own."""
    totals, steps = view.run.risk, scorecard.calibration
    split = "train" if view.is_fitted else view.split
    step = np.searchsorted(steps.cuts, totals["points"].to_numpy(), side="right")
    is_whole = all(rule.value_of is None for rule in scorecard.card.rules)
    tops = [
        math.ceil(cut) - 1 if is_whole else math.nextafter(cut, -math.inf) for cut in steps.cuts
    ]
    lines = [
        _pooled(view, totals.filter(step == k), split) | {"risk": value, "floor": floor, "top": top}
        for k, (value, floor, top) in enumerate(
            zip(steps.values, [None, *tops], [*tops, None], strict=True)
        )
    ]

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
        if view.is_fitted and not row["events"] and row["upper"] is not None:
            return f"below {rate(row['upper'], 0)}"
        place = steps.values.index(row["risk"])
        low, high = (0, *steps.values)[place], (*steps.values, 1)[place + 1]
        short = rate(row["risk"], row["fewest"])
        # One digit may round a risk past its neighbour's, as if more points meant less risk.
        is_in_order = row["fewest"] >= 10 or low < float(f"{row['risk']:.1g}") < high
        return short if is_in_order else rate(row["risk"])

    def entities(row: Row) -> str:
        return " to ".join(dict.fromkeys(f"{row[end]:,}" for end in ("fewest", "most")))

    def observed(row: Row) -> str:
        return rate(row["events"] / row["rows"] if row["rows"] else None, row["fewest"])

    columns: dict[str, Cell] = {"Total": span, "Scaled score": scaled, "Risk": chance}
    columns |= {"Rows": cell("rows", "amount"), "Events": cell("events", "amount")}
    columns |= {view.entities_heading: entities} if view.entities_heading else {}
    if not view.is_fitted or view.events_repeat:  # otherwise it is the risk itself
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
