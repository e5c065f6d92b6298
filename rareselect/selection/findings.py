"""Say in words what the search found: its terms' texts, why it stopped, and what to worry about."""

from collections.abc import Iterator, Sequence
from typing import Any

from rareselect.errors import DataError, Finding
from rareselect.sample.inputs import LearnedInputs
from rareselect.selection.result import Dependence, Selection


def refuse_collinear(learned: LearnedInputs, found: Sequence[Dependence]) -> None:
    """Refuse the forced terms that could have no estimate of their own."""
    messages = []
    for each in found:
        others = " and ".join(f'"{learned.text(term)}"' for term in each.on)
        fault = f"follows exactly from {others}" if others else "is constant"
        messages.append(
            f'selection.force: "{learned.text(each.term)}" {fault} in the sampled training rows, '
            f"so it can have no estimate of its own. Remove {'one of them' if others else 'it'}."
        )
    if messages:
        raise DataError("\n".join(messages))


def selection_summary(learned: LearnedInputs, selection: Selection) -> dict[str, Any]:
    """Return the manifest's account of why the search stopped."""
    best = selection.best_left_out
    left_out = best and {
        "term": learned.discreet_text(best.term),
        "t": best.t,
        "threshold": best.threshold,
    }
    return {"stopped": selection.stopped, "best_left_out": left_out}


def separation_findings(learned: LearnedInputs, selection: Selection) -> Iterator[Finding]:
    """Warn of each term that separates events. A rare flag that meets no event is no alarm."""
    for each in sorted(selection.separations, key=lambda each: -each.events):
        if each.events:
            rows = f"{each.events:,} sampled rows that are all events"
            yield Finding(
                "separation",
                f'The term "{learned.text(each.term)}" marks '
                f"{rows if each.events > 1 else 'one sampled row, an event'}, so the logistic fit "
                "uses Firth's penalty to stay finite. Check that it is known before the event. If "
                "it is not, add its feature to features.exclude, or its column to data.exclude.",
            )
