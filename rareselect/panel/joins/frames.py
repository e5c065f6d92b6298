"""Join tables that are in memory, by the same matching as the files get."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from rareselect.errors import Finding
from rareselect.panel.joins.coverage import Coverage, lines_of, tally
from rareselect.panel.joins.match import (
    distinct_periods,
    match_rows,
    panel_keys,
    settle_times,
    table_columns,
    table_keys,
)
from rareselect.panel.joins.spec import Join, require_joinable
from rareselect.panel.keys import Keys
from rareselect.panel.rows import WHOLE
from rareselect.source.frames import frame_columns


def join_frames(
    joins: Sequence[Join], keys: Keys, raw: Mapping[str, pl.Series], tables: Mapping[str, Any]
) -> tuple[dict[str, pl.Series], list[Finding]]:
    """Return the panel's columns `raw` with those that the joins bring from `tables`, by name."""
    columns, findings = dict(raw), list[Finding]()
    for join in joins:
        table = table_frame(join, tables[join.name])
        require_joinable(join, keys.time, _types(columns), _types(table))
        ours = panel_keys(
            join, keys if join.time else replace(keys, time=None), columns.__getitem__
        )
        theirs = table_keys(join, keys, table.__getitem__)
        form, doubts = settle_times(join, keys, [ours.times], [theirs.times])
        values = {name: table[name] for name in table_columns(join)}
        found = match_rows(join, ours.frame, theirs.frame, values)
        columns |= {name: table[name].gather(found) for name in join.columns}
        lines = lines_of(tally(ours.periods, found.is_not_null()))
        delivered = distinct_periods([theirs.times], keys.period) if join.time else ()
        met = Coverage(join, lines, keys.period, form, delivered)
        findings += [*doubts, *met.findings(*WHOLE.periods(keys))]
    return columns, findings


def table_frame(join: Join, frame: Any) -> dict[str, pl.Series]:
    """Return the columns that a join reads from a frame of any library, or refuse the frame."""

    def choose(names: list[str]) -> list[str]:
        panel = dict.fromkeys(join.panel_keys(None))
        require_joinable(join, None, panel, dict.fromkeys(names))
        return [*join.table_keys, *join.columns]

    return frame_columns(frame, choose)[0]


def _types(columns: Mapping[str, pl.Series]) -> dict[str, pl.DataType | None]:
    """A column that holds only nulls has whichever type its library guessed, so it has none."""
    return {name: values.dtype if values.count() else None for name, values in columns.items()}
