"""What a reader should worry about, beyond the run's own warnings, going by its tables.

Each check needs a fault that is both beyond chance and large enough to matter, so that good data
raises none.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from rareselect.report import challenge
from rareselect.report.characteristics import Profile
from rareselect.report.grades import understated
from rareselect.report.performance import band_fault
from rareselect.report.view import Row, View, support
from rareselect.report.wording import MODELS, counted, listed, rate

_FEWEST_EVENTS = 50
_AUC_GAP = 0.03
_WITHIN_GAP = 0.05
_RATE_RATIO = 1.25
_RATE_ERRORS = 3
_BAND_RATIO = 1.1


@dataclass(frozen=True)
class Concern:
    """A worry in a few words, the evidence for it, and the id of the section that has more."""

    title: str
    text: str
    section: str = ""


def concerns(view: View, profiles: Sequence[Profile]) -> list[Concern]:
    found = list(_unusable(view))
    if view.models and view.metrics(view.models[0])["auc"] is not None:
        checks = _chance, _few_events, _gap, _within, _level, _bands, _segments, _limit, _unstable
        found += [concern for check in checks for concern in check(view)]
        found += [*_weakened(view, profiles), *_grades(view)]
    return found


def _grades(view: View) -> Iterator[Concern]:
    if view.run.grades is None or view.split == "train":
        return
    lines = view.run.grades.filter(split=view.split)
    is_large = pl.col("observed") > _BAND_RATIO * pl.col("predicted")
    if failed := list(lines.filter(is_large, pl.col("grade").is_in(understated(lines)))["grade"]):
        names = f"{'grade' if len(failed) == 1 else 'grades'} {listed(map(str, failed))}"
        text = f"The event rate is above the predicted one, beyond chance, in {names}."
        yield Concern("A grade fails its back-test.", text, "grades")


def _name(model: str) -> str:
    return f"the {MODELS[model].lower()}"


def _unusable(view: View) -> Iterator[Concern]:
    if not view.models:
        text = "This model cannot tell one row from another, so do not rank or decide with it."
        yield Concern("Nothing was selected.", text)
    if view.split == "train":
        has_rows = view.run.manifest["rows"]["validation"]
        why = "The validation rows have no events." if has_rows else "There are no validation rows."
        text = "The results come from the rows that the model was fitted on, so they flatter it."
        yield Concern("Not validated.", f"{why} {text}")


def _chance(view: View) -> Iterator[Concern]:
    lines = {model: view.metrics(model) for model in view.models}
    limits = {m: line["auc_lower"] for m, line in lines.items() if line["auc_lower"] is not None}
    if backwards := [model for model in limits if lines[model]["auc_upper"] < 0.5]:
        names = listed([_name(model) for model in backwards])
        text = f"For {names}, the AUC is clearly below 0.5: events look safer than other rows."
        yield Concern("Ranks backwards.", text, "performance")
    if weak := [_name(m) for m, lower in limits.items() if lower <= 0.5 and m not in backwards]:
        text = f"For {listed(weak)}, the interval of the AUC reaches down to 0.5 or below."
        yield Concern("Not clearly better than chance.", text, "performance")


def _few_events(view: View) -> Iterator[Concern]:
    nouns = ("entity with an event", "entities with an event") if view.events_repeat else ("event",)
    few = [
        f"the {'fit' if split == 'train' else 'measurement'} rests on {counted(events, *nouns)}"
        for split, line in view.counts.items()
        if 0 < (events := support(line)) < _FEWEST_EVENTS
    ]
    if few:
        text = f"{listed(few).capitalize()}. Go by the intervals, not by the figures themselves."
        yield Concern("Few events.", text, "rows")


def _gap(view: View) -> Iterator[Concern]:
    """The two splits' intervals are independent, so their half-widths add in quadrature."""
    falls = []
    for model in view.models if view.split == "validation" else ():
        fitted, held = view.metrics(model, "train"), view.metrics(model)
        if fitted["auc_lower"] is not None and held["auc_upper"] is not None:
            noise = math.hypot(fitted["auc"] - fitted["auc_lower"], held["auc_upper"] - held["auc"])
            if fitted["auc"] - held["auc"] > max(_AUC_GAP, noise):
                falls.append(f"from {fitted['auc']:.3f} to {held['auc']:.3f} for {_name(model)}")
    if falls:
        text = (
            f"From training to validation rows, the AUC falls {listed(falls)}, which is more than "
            "chance explains. The fit has learned noise, or the two sets of rows differ."
        )
        yield Concern("Weaker on new rows.", text, "performance")


def _within(view: View) -> Iterator[Concern]:
    lower = []
    for model in view.models:
        line = view.metrics(model)
        within = line["auc_within_periods"]
        if within is not None and within < min(line["auc"] - _WITHIN_GAP, line["auc_lower"] or 1):
            lower.append(f"{within:.3f} for {_name(model)}, not {line['auc']:.3f}")
    if lower:
        text = (
            f"Among rows of the same {view.unit}, the AUC is {'; and '.join(lower)}. The rest "
            f"comes from telling one {view.unit} from another, which does not help to choose "
            "among rows at one time."
        )
        yield Concern(f"Weaker within a {view.unit}.", text, "periods")


def _level(view: View) -> Iterator[Concern]:
    """Compare the events predicted with those seen, allowing for the noise of both splits."""
    line, off = view.counts[view.split], []
    variance = sum(1 / max(support(each), 1) for each in view.counts.values())
    for model in view.models if view.split != "train" else ():
        bands = view.rows(view.run.calibration, model)
        expected = (bands["rows"] * bands["predicted"]).sum()
        distance = abs(math.log(line["events"] / expected))
        if distance > max(math.log(_RATE_RATIO), _RATE_ERRORS * math.sqrt(variance)):
            off.append(f"{_name(model)} predicts {rate(expected / line['rows'], support(line))}")
    if off:
        seen = rate(line["events"] / line["rows"], support(line))
        text = f"The event rate of the {view.split_name} rows is {seen}, where {listed(off)}."
        yield Concern("The level of risk is off.", text, "bands")


def _bands(view: View) -> Iterator[Concern]:
    """Look at each band of predicted risk, since errors in opposite directions cancel overall.

    One band misses its interval by chance too often to mention. So either several that hold most
    of the rows must miss, or those that hold a quarter must miss by a wide margin.
    """
    off = []
    for model in view.models if view.split != "train" else ():
        bands = view.rows(view.run.calibration, model).to_dicts()
        total = sum(band["rows"] for band in bands)
        missed = [band for band in bands if band_fault(band)]
        clear = [
            band["rows"] / total
            for band in missed
            if not 1 / _BAND_RATIO < band["observed"] / band["predicted"] < _BAND_RATIO
        ]
        wide = [band["rows"] / total for band in missed if band_fault(band, _RATE_RATIO)]
        if (len(clear) > 1 and sum(clear) > 0.5) or sum(wide) > 0.25:
            off.append(f"{sum(band['rows'] for band in missed) / total:.0%} for {_name(model)}")
    if off:
        text = (
            f"Many {view.split_name} rows lie in bands of risk whose predicted rate is outside "
            f"the interval of their observed rate: {listed(off)}."
        )
        yield Concern("The risk is off for many rows.", text, "bands")


def _weakened(view: View, profiles: Sequence[Profile]) -> Iterator[Concern]:
    fallen = [
        f"{each.name} points the other way"
        if each.verdict == "reverses"
        else f"{each.name} keeps {max(each.kept or 0, 0):.0%} of its training strength"
        for each in profiles
        if each.in_card and each.verdict
    ]
    if fallen:
        title = "Characteristics weaken." if len(fallen) > 1 else "A characteristic weakens."
        yield Concern(title, f"On {view.split_name} rows, {listed(fallen, 3)}.", "characteristics")


def _segments(view: View) -> Iterator[Concern]:
    def where(row: Row) -> str:
        return (
            f"{view.model.labels.get(row['column'], row['column'])} {challenge.segment_name(row)}"
        )

    if (table := view.optional("segments")) is not None:
        for model in view.models:
            lines = table.filter(model=model).iter_rows(named=True)
            faults: dict[str, list[str]] = {}
            for row in lines:
                for fault in challenge.segment_faults(view, row):
                    rates = (rate(row[name], support(row)) for name in ("predicted", "observed"))
                    figures = "{} predicted, {} observed".format(*rates)
                    figures = (
                        f"AUC {row['auc']:.3f}" if fault == challenge.RANKS_WEAKLY else figures
                    )
                    faults.setdefault(fault, []).append(f"{where(row)} ({figures})")
            if faults:
                parts = (f"{fault} in {listed(places, 2)}" for fault, places in faults.items())
                text = f"{_name(model).capitalize()} {'; and '.join(parts)}."
                yield Concern("Uneven across segments.", text, "segments")
    if (table := view.optional("segment_comparisons")) is not None:
        beaten = [
            f"{challenge.rival(view, row)} in {where(row)} ({row['difference']:+.3f} of AUC)"
            for row in table.filter(model=view.models[0]).iter_rows(named=True)
            if challenge.is_beaten(row)
        ]
        if beaten:
            text = f"{_name(view.models[0]).capitalize()} ranks worse than {listed(beaten, 2)}."
            yield Concern("Beaten in a segment.", text, "segments")


def _limit(view: View) -> Iterator[Concern]:
    search = view.run.manifest.get("selection") or {}
    best = search.get("best_left_out")
    if search.get("stopped") == "max_terms" and (not best or abs(best["t"]) > best["threshold"]):
        limit = view.run.manifest["pipeline"]["selection"]["max_terms"]
        left = f"though {best['term']} would have passed" if best else "so terms may be missing"
        text = f"It ended at selection.max_terms = {limit}, {left}."
        yield Concern("The search stopped at its limit.", text, "method")


def _unstable(view: View) -> Iterator[Concern]:
    if view.run.folds is None:
        return
    folds = view.run.manifest["pipeline"]["selection"]["folds"]
    for kind, place in ((view.card_unit, "on the card"), ("term", "in the stepwise model")):
        chosen = view.run.folds.filter(~pl.col("forced"), kind=kind, in_model=True)
        if (
            rare := chosen.filter(2 * pl.col("folds") < folds)
            .sort("folds", "name")["name"]
            .to_list()
        ):
            text = (
                f"Of the {counted(chosen.height, kind)} that the search put {place}, {len(rare)} "
                f"came back in under half of {folds} searches on other training rows. "
                f"The least steady is {rare[0]}."
            )
            yield Concern(f"Unstable {kind}s.", text, "folds")
