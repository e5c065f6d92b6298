"""Guess a table's event and its horizon."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from sqlglot import exp

from rareselect.diagnostics.contents import words
from rareselect.errors import DataError
from rareselect.panel.preview import Rows
from rareselect.source.values import as_event
from rareselect.stats.arrays import Flags

_LABEL_WORDS = {"label", "target", "class", "outcome", "y", "event", "bad"}
_EVENT_STEMS = ("default", "bankrupt", "fraud", "churn", "fail", "death", "died", "dead", "delinq")
_EVENT_WORDS = {"late", "dpd", "chargeoff", "charged", "lapse", "lapsed", "claim", "cancelled"}
_AHEAD_WORDS = {"next", "future", "ahead", "will", "within", "fwd", "forward"}
_EXIT_WORDS = {"close", "closed", "closure", "exit", "payoff", "repaid", "settled", "discharged"}
_MOST_STATES = 12
_PLAUSIBLE = 2.0


@dataclass(frozen=True)
class EventGuess:
    """`event` is a value for data.event. The evidence explains it and its horizon."""

    event: str
    column: str
    rate: float
    merit: float
    evidence: str
    horizon: int
    horizon_evidence: str
    flags: Flags = field(compare=False, repr=False)  # of the rows that were examined


def guess_events(rows: Rows, first: Flags | None) -> list[EventGuess]:
    """Return the plausible events, the likeliest first.

    On a panel the rows are sorted by entity and time, and `first` marks each entity's first.
    """
    found = [_judge(*each, first) for each in _flags(rows, _sounds_like_event)]
    return sorted((g for g in found if g.merit >= _PLAUSIBLE), key=lambda g: (-g.merit, g.rate))


def guess_exit(rows: Rows, is_last: Flags, event: str | None) -> tuple[str | None, str | None]:
    """Return a value for data.exit and its column, if one is named so and ends histories."""
    for text, column, flags in _flags(rows, _sounds_like_exit):
        is_final = flags.any() and is_last[flags].mean() >= 0.9
        if text != event and _sounds_like_exit(text) and is_final:
            return text, column
    return None, None


def _flags(rows: Rows, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, str, Flags]]:
    """Yield the yes/no columns, and the wanted states of a text column."""
    for name, values in rows.items():
        if not values.count() or values.dtype.is_temporal() or values.n_unique() > _MOST_STATES:
            continue
        try:
            flags = as_event(values, name)
        except DataError:
            column: exp.Expr = exp.column(name, quoted=True)
            if (
                values.dtype == pl.String
                and values.str.to_uppercase().n_unique() < values.n_unique()
            ):
                column, values = exp.Upper(this=column), values.str.to_uppercase()
            states = values.drop_nulls().unique().cast(pl.String).sort()
            for state in filter(is_wanted, states):
                condition = column.eq(exp.Literal.string(state))
                yield condition.sql(), name, (values == state).fill_null(False).to_numpy()
        else:
            yield name, name, flags.fill_null(False).to_numpy()


def _sounds_like_event(text: str) -> bool:
    named = words(text)
    if "writeoff" in named or ("off" in named and named & {"write", "written", "charge"}):
        return True
    return any(word in _EVENT_WORDS or word.startswith(_EVENT_STEMS) for word in named)


def _sounds_like_exit(text: str) -> bool:
    return bool(words(text) & _EXIT_WORDS) or {"paid", "off"} <= words(text)


def _judge(event: str, column: str, flags: Flags, first: Flags | None) -> EventGuess:
    rate, named = float(flags.mean()), words(event)
    looks_ahead = bool(named & _AHEAD_WORDS)
    merit = 0.0 if not 0 < rate < 0.3 else 2.0 if rate < 0.1 else 1.0
    evidence = [f"it is true in {100 * rate:.2g}% of the rows examined"]
    horizon, why = 1, "predict the event one period before it happens."
    if first is not None and flags.any():
        last = np.append(first[1:], True)
        rises = (flags[1:] & ~flags[:-1] & ~first[1:]).any()
        if not (flags & ~last).any() and rises:
            merit += 3
            evidence.append("only ever in an entity's last row")
            why = (
                "the event marks only an entity's last row. That suggests horizon = 0 if the row "
                "is the last report before the event. 1 is right if the event happens during "
                "that row's period, and it cannot leak."
            )
        elif not (flags[:-1] & ~flags[1:] & ~first[1:]).any():
            merit += 3 if rises else -1.5
            evidence.append("it stays true once it is" if rises else "fixed for each entity")
            if not rises:
                horizon, why = 0, "the event never changes within an entity, so it is a label."
    if looks_ahead or named & _LABEL_WORDS or _sounds_like_event(event):
        merit += 2.5
        evidence.append("its name suggests an outcome")
    if looks_ahead:
        horizon, why = 0, "the event's name looks ahead, so it is already the label."
    return EventGuess(event, column, rate, merit, "; ".join(evidence), horizon, why, flags)
