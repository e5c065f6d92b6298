"""Decide from the tested spans whether to do nothing, to recalibrate, to refit or to wait."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl

from rareselect.monitoring.outcomes import FALSE_ALARMS, AlarmLimits, JudgedRows

Action = Literal["nothing", "recalibrate", "refit", "wait"]
Measure = Literal["auc", "rate"]
Span = dict[str, Any]  # a line of outcomes.parquet

FEWEST_EVENTS = 30  # independent ones, for a model to be called sound
_MEASURES: tuple[Measure, ...] = ("auc", "rate")


@dataclass(frozen=True)
class Fault:
    """The span that shows most clearly that a predictor is outside a limit.

    It has `failed` if that is beyond chance, and is otherwise only suspect. A suspect span
    `is_likely` if its whole 95% interval is outside. If the latest periods are clearly better and
    inside the limit, `recovered` is their span.
    """

    measure: Measure
    span: Span
    failed: bool
    recovered: Span | None = None
    is_likely: bool = False


@dataclass(frozen=True)
class Advice:
    """What to do, and the evidence. `whole` has each predictor's span of all the judged periods."""

    action: Action
    faults: tuple[Fault, ...]
    whole: dict[str, Span]
    limits: AlarmLimits
    judged: JudgedRows
    failed_grades: tuple[Span, ...] = ()  # lines of grades.parquet

    @property
    def alarms(self) -> list[Fault]:
        """The failures of the limits that the user set."""
        given = {"auc": self.limits.min_auc, "rate": self.limits.max_rate_ratio}
        return [each for each in self.faults if each.failed and given[each.measure] is not None]

    def standing(self, measure: Measure) -> list[Fault]:
        """Return the failures of a measure from which the model has not recovered."""
        return [f for f in self.faults if f.measure == measure and f.failed and not f.recovered]

    @property
    def has_enough(self) -> bool:
        return any(span["effective_events"] >= FEWEST_EVENTS for span in self.whole.values())


def advise(
    outcomes: pl.DataFrame, grades: pl.DataFrame | None, limits: AlarmLimits, judged: JudgedRows
) -> Advice:
    """A failed ranking calls for a refit, and a wrong level alone for a recalibration.

    The model is called sound only on enough new events, and if no figure is suspect.
    """
    by_model = {
        name: lines.to_dicts() for (name,), lines in outcomes.group_by("model", maintain_order=True)
    }
    found = (_fault(spans, m, limits) for m in _MEASURES for spans in by_model.values())
    faults, whole = tuple(filter(None, found)), {n: spans[-1] for n, spans in by_model.items()}
    # The back-test pools all the periods, so it would go on showing a fault that has passed.
    has_passed = any(each.recovered for each in faults)
    failed = _failed_grades(grades, limits) if grades is not None and not has_passed else ()
    evidence = Advice("wait", faults, whole, limits, judged, failed)
    action: Action = "wait"
    if evidence.standing("auc"):
        action = "refit"
    elif evidence.standing("rate") or failed:
        action = "recalibrate"
    elif evidence.has_enough and not judged.in_sample and all(each.recovered for each in faults):
        action = "nothing"
    return replace(evidence, action=action)


def _failed_grades(grades: pl.DataFrame, limits: AlarmLimits) -> tuple[Span, ...]:
    """Return the grades whose rates are clearly over the limit, which a right mean can hide."""
    is_over = pl.col("observed_lower") > limits.rate_ratio * pl.col("predicted")
    is_sure = pl.col("p_value") * pl.col("p_value").count() < FALSE_ALARMS
    return tuple(grades.filter(is_over, is_sure).to_dicts())


def _fault(spans: list[Span], measure: Measure, limits: AlarmLimits) -> Fault | None:
    """Judge one measure of one predictor, whose spans come in order of length."""
    figure, ratio = "auc" if measure == "auc" else "rate_ratio", limits.rate_ratio
    low, high = (spans[0]["min_auc"], 1.0) if measure == "auc" else (1 / ratio, ratio)
    spans = [span for span in spans if span[f"{figure}_lower"] is not None]
    if low is None or not spans:
        return None
    latest = [span for span in spans if span["last"] == spans[-1]["last"]]
    failed = [span for span in spans if span[f"{measure}_fails"]]
    if not failed:
        likely = [s for s in latest if s[f"{figure}_upper"] < low or s[f"{figure}_lower"] > high]
        suspect = likely or [span for span in latest[-1:] if not low <= span[figure] <= high]
        return Fault(measure, suspect[-1], False, is_likely=bool(likely)) if suspect else None
    worst = min(failed, key=lambda span: (span[f"{measure}_p_value"], -span["periods"]))
    recent = next((s for s in latest[:-1] if s["effective_events"] >= FEWEST_EVENTS), None)
    is_over = (
        recent is not None
        and low <= recent[figure] <= high
        and not recent[f"{figure}_lower"] <= worst[figure] <= recent[f"{figure}_upper"]
        and all(span["first"] < recent["first"] for span in failed)
    )
    if not is_over:  # what matters is the fault that still stands
        current = [span for span in failed if span in latest] or failed
        worst = min(current, key=lambda span: (span[f"{measure}_p_value"], -span["periods"]))
    return Fault(measure, worst, failed=True, recovered=recent if is_over else None)
