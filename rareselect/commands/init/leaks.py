"""Look for leaks among the rows that `init` has read, with the test that a run applies."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rareselect.commands.init.events import EventGuess
from rareselect.commands.init.joins import JoinGuess
from rareselect.diagnostics.leaks import leaking_columns
from rareselect.expressions.parse import parse_expression
from rareselect.expressions.to_polars import evaluate
from rareselect.panel.preview import Preview, Rows
from rareselect.runtime.exchange import positional
from rareselect.source.reader import read_partition
from rareselect.source.values import as_event, as_text, unnamed
from rareselect.stats.arrays import Flags


def guess_leaks(
    rows: Rows,
    features: Rows,
    first: Flags | None,
    event: EventGuess,
    joins: Sequence[JoinGuess],
) -> dict[str, str]:
    """Return the leaks among `features` and the static tables' columns, each with its evidence.

    `rows` has all of the panel's columns, for the same rows as `features`.
    """
    joined: Rows = {}
    for join in (join for join in joins if join.on and join.time is None):
        if all(key in rows or key in joined for key in join.on):
            joined |= _looked_up(join, rows | joined)
    known = rows | joined
    if event.column not in known:
        return {}
    values = known[event.column]
    if event.event != event.column:
        values = evaluate(parse_expression(event.event, "data.event"), {event.column: values})
    flags = as_event(values, event.column).fill_null(False).to_numpy()
    brought = {name: joined[name] for join in joins for name in join.rows if name in joined}
    suspects = {name: each for name, each in (features | brought).items() if name != event.column}
    return leaking_columns(suspects, flags, first, 0 if first is None else event.horizon)


def _looked_up(join: JoinGuess, rows: Rows) -> Rows:
    """Return a static table's columns, with the value that each of the rows would be given."""
    table = join.table
    names = [name for name in table.readable if name not in rows]
    wanted = positional(as_text(rows[key]) for key in join.on)
    keys, parts = wanted.columns, []
    for partition in Preview.of(table.source).partitions:
        own = positional(map(as_text, read_partition(partition, join.on)))
        found = own.with_row_index("row").join(wanted, on=keys, how="semi")["row"]
        chosen = np.sort(found.to_numpy())
        values = map(unnamed, read_partition(partition, names, chosen))
        parts.append(positional([*own[chosen], *values]))
    matches = pl.concat(parts).unique(keys, keep="first")
    aligned = wanted.join(matches, on=keys, how="left", maintain_order="left").drop(keys)
    return dict(zip(names, aligned, strict=True))
