"""Refuse an event that probably does not mean what the pipeline would take it to mean."""

import json
import re
from collections.abc import Iterator

from sqlglot import exp

from rareselect.config.data import DataConfig
from rareselect.errors import Finding
from rareselect.panel.labels import Outcome
from rareselect.panel.summary import DataSummary

_MOSTLY = 0.7  # above the two thirds that are null if an outcome is recorded once a quarter
_LOOKS_AHEAD = re.compile(r"(?i)(?:^|[^a-z])(?:next|ahead|fwd|future)(?:[^a-z]|$)")
_UNUSED = ("null_entity", "null_time", "before_start", "after_end", "outside_population")


def event_findings(summary: DataSummary, outcome: Outcome, data: DataConfig) -> Iterator[Finding]:
    """Refuse nulls that seem to mean "no event", and a label that is taken for an event."""
    is_column = outcome.names == [outcome.event]
    if is_column and outcome.horizon and data.horizon is None and _LOOKS_AHEAD.search(data.event):
        yield Finding(
            "label_as_event",
            f'data.event: by its name, "{data.event}" already says what happens in later periods. '
            "If it is such a ready-made label, set data.horizon = 0. If it says what happens in "
            "the row's own period, set data.horizon = 1.",
        )
    periods, excluded = summary.periods, summary.counts.excluded
    rows, nulls, events = (int(periods[name].sum()) for name in ("rows", "null_events", "events"))
    is_never_false = excluded["null_event"] > 0 and nulls + events == rows
    read = [name for name in outcome.names if name != data.time] or outcome.names
    is_doubted = not is_column and outcome.horizon and set(data.trust).isdisjoint(read)
    if is_never_false or (is_doubted and _is_mostly_null(summary)):
        flag = f"{exp.column(data.event, quoted=True).sql('duckdb')} IS NOT NULL"
        filled = flag if is_column else f"coalesce({data.event}, false)"
        otherwise = (
            "If it means that the outcome is unknown, the data has no non-event to learn from."
            if is_never_false
            else f'If it means that the outcome is unknown, add "{read[0]}" to data.trust.'
        )
        yield Finding(
            "null_for_no_event",
            f'data.event: "{data.event}" is null in {excluded["null_event"]:,} of the {rows:,} '
            "rows, and a row whose outcome is unknown is not fitted. If a null means that nothing "
            f"happened, set data.event = {json.dumps(filled, ensure_ascii=False)}. {otherwise}",
        )


def _is_mostly_null(summary: DataSummary) -> bool:
    """Say whether most rows in use have a null event, even in the periods that record outcomes."""
    recorded, excluded = summary.periods.filter("known"), summary.counts.excluded
    in_use = int(summary.periods["rows"].sum()) - sum(excluded[reason] for reason in _UNUSED)
    nulls, rows = (int(recorded[name].sum()) for name in ("null_events", "rows"))
    return nulls > _MOSTLY * rows and excluded["null_event"] > _MOSTLY * in_use
