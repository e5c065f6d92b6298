"""Put the advice of `monitor` in words, for its page, its output and its alarms."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from rareselect.model.model import Model
from rareselect.monitoring.advice import FEWEST_EVENTS, Action, Advice, Fault, Measure, Span
from rareselect.report.wording import MODELS, between, counted, listed, period_text, rate

HEADLINES: dict[Action, str] = {
    "nothing": "Do nothing",
    "recalibrate": "Recalibrate",
    "refit": "Refit",
    "wait": "Too early to tell",
}


@dataclass(frozen=True)
class AdviceWords:
    """Sentences about one model's `Advice`."""

    model: Model
    advice: Advice
    no_outcome: str | None = None  # why the data cannot be labelled

    @property
    def whole(self) -> Span | None:
        """The leading predictor's span of all the judged periods, if any outcome has matured."""
        spans = [self.advice.whole[name] for name in MODELS if name in self.advice.whole]
        ranking = (span for span in spans if not self.model.predictors[span["model"]].is_constant)
        return next(ranking, spans[0] if spans else None)

    @property
    def faults(self) -> list[Fault]:
        """The faults that still stand come first, and among equals the card's."""
        order = list(MODELS)
        return sorted(
            self.advice.faults,
            key=lambda f: (
                bool(f.recovered),
                not f.failed,
                f.measure,
                order.index(f.span["model"]),
            ),
        )

    def reasons(self) -> Iterator[str]:
        """Yield the reason in brief, and then the evidence."""
        yield self.gist()
        yield from self.evidence()

    def gist(self) -> str:
        advice, whole = self.advice, self.whole
        if advice.action == "refit":
            return (
                "The model no longer ranks well enough. New probabilities would not mend that, "
                "since they leave the order of the rows as it is."
            )
        if advice.action == "recalibrate":
            if whole and not whole["events"]:
                return (
                    "No event is recorded where the model expects many. Check that the data holds "
                    "the events, since no probabilities can be refitted without them."
                )
            is_sure = advice.has_enough and not any(f.measure == "auc" for f in advice.faults)
            ranks = (
                "The model still ranks well" if is_sure else "The ranking has not clearly failed"
            )
            if not advice.standing("rate"):
                return f"{ranks}, but it understates the risk in a part of its range."
            return f"{ranks}, but its probabilities are at the wrong level."
        if advice.action == "nothing":
            past = " An earlier fault has passed." * bool(advice.faults)
            return f"The outcomes show no fault now in the ranking or in the level of risk.{past}"
        if self.no_outcome:
            return f"{self.no_outcome} So nothing shows whether the model holds."
        if whole is None:
            return "No outcome has matured in these rows, so nothing shows whether the model holds."
        if advice.judged.in_sample:
            return (
                "The model or its probabilities were fitted to every row whose outcome has "
                "matured, so those rows cannot show that it holds."
            )
        if not advice.has_enough:
            events = counted(round(whole["effective_events"]), "independent event")
            return (
                f"Too few outcomes have matured. They are worth {events}, and it takes "
                f"{FEWEST_EVENTS} to say that a model holds."
            )
        return "A figure is outside its limit, but not yet by more than chance could explain."

    def evidence(self) -> Iterator[str]:
        """Yield a sentence for each fault, and for each measure that has none."""
        yield from map(self.fault, self.faults)
        yield from self.grade_faults()
        faulty = {each.measure for each in self.advice.faults}
        if whole := self.whole:
            if "auc" not in faulty and whole["auc_lower"] is not None and whole["min_auc"]:
                yield f"{self._figure('auc', whole)} The limit is {whole['min_auc']:.3f}."
            if "rate" not in faulty:
                yield f"{self._figure('rate', whole)} The limits are {self.rate_limits}."

    def grade_faults(self) -> Iterator[str]:
        if failed := self.advice.failed_grades:
            worst = min(failed, key=lambda line: line["p_value"])
            names = listed([str(line["grade"]) for line in failed])
            yield (
                f"In {'grades' if failed[1:] else 'grade'} {names}, the event rate is over "
                f"{self.advice.limits.rate_ratio:g} times the predicted, beyond chance. Grade "
                f"{worst['grade']} has {rate(worst['observed'])} where "
                f"{rate(worst['predicted'])} is predicted."
            )

    @property
    def warning(self) -> str | None:
        """The advice and its main reason, if a fault stands or the ranking has likely failed.

        The rate's limits are so near that a small book's interval often misses them by chance.
        """
        standing = (self.fault(f) for f in self.faults if f.failed and not f.recovered)
        likely = (self.fault(f) for f in self.faults if f.is_likely and f.measure == "auc")
        reason = next(chain(standing, self.grade_faults(), likely), None)
        return reason and f"{HEADLINES[self.advice.action]}. {reason}"

    def fault(self, fault: Fault) -> str:
        span, most = fault.span, self.advice.limits.rate_ratio
        if fault.measure == "auc":
            side = f"under the limit of {span['min_auc']:.3f}"
        elif span["rate_ratio"] > 1:
            side = f"over the limit of {most:g}"
        else:
            side = f"under the limit of {1 / most:.2f}"
        sure = "beyond chance" if fault.failed else "though it may be chance"
        text = f"{self._figure(fault.measure, span)} That is {side}, {sure}."
        if later := fault.recovered:
            back = f"{later['auc']:.3f}" if fault.measure == "auc" else f"{later['rate_ratio']:.2f}"
            text += f" In {self.span(later)} it is back at {back}."
        return text

    @property
    def rate_limits(self) -> str:
        most = self.advice.limits.rate_ratio
        return f"{1 / most:.2f} and {most:g}"

    def time(self, value: object) -> str:
        return period_text(value, self.model.data.keys.period)

    def span(self, span: Span) -> str:
        if span["first"] is None:
            return "all rows"
        return " to ".join(dict.fromkeys(self.time(span[end]) for end in ("first", "last")))

    def _figure(self, measure: Measure, span: Span) -> str:
        name, when = MODELS[span["model"]].lower(), self.span(span)
        if measure == "auc":
            limits = between(span["auc_lower"], span["auc_upper"], ".3f")
            known = self.model.baseline.aucs.get(span["model"])
            then = f", where its run had {known.auc:.3f}" if known else ""
            return (
                f"In {when}, the {name} has an AUC of {span['auc']:.3f} (95% interval {limits})"
                f"{then}."
            )
        seen, expected = (
            rate(span[n], span["effective_events"]) for n in ("observed", "predicted")
        )
        limits = between(span["rate_ratio_lower"], span["rate_ratio_upper"], ".2f")
        return (
            f"In {when}, the event rate is {seen} where the {name} predicts {expected}, a ratio of "
            f"{span['rate_ratio']:.2f} (95% interval {limits})."
        )
