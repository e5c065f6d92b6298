"""Keep ready-made labels that look ahead from reaching across a split by time."""

import re

import numpy as np

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding
from rareselect.panel.periods import TimeFormat, period_of
from rareselect.panel.summary import DataSummary

_FEWEST_RUNS = 10
_IN_MONTHS = re.compile(r"(?i)(?:_|next|within)(\d+)_?m(?:o|ths?|onths?)?(?:_|$)")
_IN_ANY_UNIT = re.compile(r"(?i)(?:next|within)_?(\d+)")


def needed_gap(
    summary: DataSummary, pipeline: Pipeline, form: TimeFormat | None
) -> tuple[int | None, list[Finding]]:
    """Return `split.gap`: the one that is written, or else what the labels need, with a finding."""
    split, data = pipeline.split, pipeline.data
    if split.by != "time" or split.gap is not None or data.periods_ahead:
        return split.gap, []
    if not (ahead := periods_looked_ahead(summary, data.event)):
        return None, []
    assert split.validation_from is not None
    start = period_of(split.validation_from, data.period, "split.validation_from", form)
    is_counted = _run_length(summary) or (data.period == "month" and _IN_MONTHS.search(data.event))
    if is_counted and start - ahead > max(summary.first_period, summary.wanted[0]):
        message = (
            f'The label "{data.event}" looks about {ahead} periods ahead, by its name or because '
            f"it is true in so many rows running. So the {ahead} periods before validation, whose "
            "labels depend on its events, are left out. To choose another number, set split.gap."
        )
        fix = "split.gap", str(ahead)
        return ahead, [Finding("overlapping_labels", message, fix)]
    why = (
        f"A gap of {ahead} periods would leave nothing to train on"
        if is_counted
        else "The data does not show by how many periods"
    )
    message = (
        f'The label "{data.event}" seems to look ahead, so the last training labels depend on the '
        f"events of the validation periods. {why}. Set split.gap to the periods that a label looks "
        "ahead, or to 0 if it tells only of its own period."
    )
    return None, [Finding("unknown_gap", message)]


def periods_looked_ahead(summary: DataSummary, event: str) -> int:
    """Guess how far a ready-made label looks ahead, or return 0 if nothing says that it does."""
    named = _IN_MONTHS.search(event) or _IN_ANY_UNIT.search(event)
    return _run_length(summary) or (int(named[1]) if named else 0)


def _run_length(summary: DataSummary) -> int:
    """One event marks so many periods running, unless the entity's rows cut the run short."""
    runs = summary.counts.runs
    lengths = np.repeat(list(runs), list(runs.values()))
    if len(lengths) >= _FEWEST_RUNS and np.mean(lengths > 1) > 0.5:
        return int(np.quantile(lengths, 0.9, method="higher")) * summary.spacing
    return 0
