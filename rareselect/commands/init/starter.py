"""Write a commented pipeline from the files' schemas and a bounded sample of their rows."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from rareselect.commands.init import draft
from rareselect.commands.init.calendar import calendar_findings
from rareselect.commands.init.columns import (
    is_identifying,
)
from rareselect.commands.init.events import guess_events
from rareselect.commands.init.joins import find_tables, guess_dated, guess_joins, guess_labels
from rareselect.commands.init.keys import (
    PanelGuess,
    guess_flat_entity,
    guess_spells,
)
from rareselect.commands.init.leaks import guess_leaks
from rareselect.commands.init.logs import guess_log, guess_panels
from rareselect.commands.init.zones import local_dates, midnight_zone
from rareselect.config.data import DataConfig
from rareselect.config.load import absolute
from rareselect.errors import DataError, Finding
from rareselect.panel.keys import hash_entities
from rareselect.panel.periods import period_index
from rareselect.panel.preview import Preview, Rows
from rareselect.panel.readings import read_texts
from rareselect.panel.roles import configured
from rareselect.panel.timeline import changes
from rareselect.source.dataset import Source
from rareselect.source.values import as_entity, as_number, as_validation
from rareselect.stats.arrays import Flags
from rareselect.verdicts import Verdict

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 100_000, 5_000, 5_000_000
_REGULAR = 0.8  # With this share of equal steps, rows are periods and not spells.
_UNSET = DataConfig(event="")


def starter_pipeline(paths: Sequence[str]) -> str:
    """Return a pipeline file that runs when it is saved in the working directory."""
    panel, *tables = find_tables(paths)
    source, _ = read_texts(panel.source, [panel.source], _UNSET, {})
    preview = Preview.of(source)
    names = [name for name, column in source.columns.items() if column.dtype is not None]
    if not names:
        raise DataError("The data has no column of numbers, text or dates. Flatten it first.")
    size = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // len(names)))
    rows, first = preview.scattered(names, size), None
    panels = guess_panels(preview, rows)
    spells = None if panels and panels[0].consecutive >= _REGULAR else guess_spells(preview, rows)
    keys = panels[0] if panels and not spells else None
    log = None if spells else guess_log(preview, rows, keys)
    keys = None if log else keys
    owner = keys or spells or (log and log.keys)
    entity = owner.entity if owner else guess_flat_entity(rows)
    dated = guess_dated(source, rows, tables) if tables and not owner else None
    entity, clock = None if dated else entity, keys or (log and log.keys) or dated
    joins = guess_joins(source, tables, entity, clock) if tables else []
    zones = [midnight_zone(rows[clock.time]), *(join.zone for join in joins)] if clock else []
    zone = next(filter(None, zones), None) if clock and clock.period != "hour" else None
    if keys:
        rows, first = _in_order(preview.entities(keys.entity, names, size), keys)
    split = next((name for name in names if _is_split(rows[name])), None)
    taken = {entity, split, clock and clock.time, spells and spells.stop}
    others = {name: rows[name] for name in names if name in source.kinds and name not in taken}
    events = guess_events(others, first)
    if log:  # whose own columns are no features
        why = "predict the event one period before the period of its row."
        events, others = [replace(each, horizon_evidence=why) for each in log.events], {}
    findings = calendar_findings(source, keys, events[0] if events else None, zone) if keys else []
    events = events or guess_labels(joins)
    unwanted = list(dict.fromkeys(name for join in joins for name in join.unwanted))
    taken |= {*unwanted, *(event.column for event in events[:1])}
    others, doubts = _as_read(panel.source, {n: others[n] for n in others if n not in taken})
    identifiers = _identifiers(others, rows, first, entity, keys)
    others = {name: values for name, values in others.items() if name not in identifiers}
    leaks = guess_leaks(rows, others, first, events[0], joins) if events and not log else {}
    brought: Rows = {}
    for join in (join for join in joins if join.on):
        values, more = _as_read(join.table.source, join.rows)
        brought, doubts = brought | values, doubts | more
    conflicts = [name for name in source.kinds if name not in names]
    exclusions = {
        "GUESS: identifiers or sequences, which could predict by accident": identifiers,
        "Of different types in two files": conflicts,
        "GUESS: keys of joins, or names in two tables": unwanted,
        "GUESS: known only when the spell is over": [spells.stop] if spells else [],
    }
    for name, why in leaks.items():
        reason = f"GUESS: a leak ({why.rstrip('.')}). If it is known in time, move it to trust"
        exclusions.setdefault(reason, []).append(name)
    dropped = {name for listed in exclusions.values() for name in listed}
    others, brought = ({n: each[n] for n in each if n not in dropped} for each in (others, brought))
    doubts = {name: doubt for name, doubt in doubts.items() if name not in dropped}
    looks_ahead = bool((keys or log) and (not events or events[0].horizon))
    lines = [
        *draft.comment(
            f"A starter pipeline, from a look at {len(rows[names[0]]):,} of {source.rows:,} rows. "
            "Read each GUESS, save this as pipeline.toml in the folder where init ran, and then:"
        ),
        "#   rareselect check pipeline.toml",
        "#   rareselect run pipeline.toml",
        "\n[data]",
        f"path = {draft.one_or_more(panel.paths)}\n",
        *(
            draft.panel_lines(panels)
            if keys
            else draft.spell_lines(spells)
            if spells
            else draft.log_lines(log)
            if log
            else draft.flat_lines(entity, dated)
        ),
        *draft.zone_lines(zone),
        "",
        *draft.event_lines(events, None if dated else clock),
        *(draft.ending_lines(log) if log else ()),
        '# population = "..."  # a SQL condition, if the model is meant for only some rows',
        *draft.proposal_lines(findings, "data"),
        *draft.column_lines(others, first, exclusions, doubts, brought),
        *(line for join in joins for line in draft.join_lines(join, looks_ahead=looks_ahead)),
        "\n[features]",
        *draft.feature_lines(others | brought, keys),
        *draft.proposal_lines([each for each in doubts.values() if each.fix], "features"),
        "\n[split]",
        *draft.split_lines(split, clock),
        *draft.group_lines(joins, entity),
        draft.MODELS,
        "[output]",
        f"path = {draft.quoted(_output(paths))}",
    ]
    return "\n".join(lines) + "\n"


def _as_read(source: Source, rows: Rows) -> tuple[Rows, dict[str, Finding]]:
    """Return the columns as a run would read them, and the refusal of each that it would not."""
    read, findings = read_texts(source, [source], _UNSET, {}, source.columns.keys() - rows.keys())
    refusals = [each for each in findings if each.verdict is Verdict.REFUSE]
    cleaned, doubts = dict(rows), {}
    for name in rows:
        column = configured(read, _UNSET, name)
        if column.spelt or column.unit:
            cleaned[name] = column.clean(rows[name])
        for refusal in refusals:
            if refusal.message.startswith(f'Column "{name}" '):
                doubts[name] = refusal
                cleaned[name] = as_number(rows[name].cast(pl.Float64, strict=False))
    return cleaned, doubts


def _in_order(rows: Rows, keys: PanelGuess) -> tuple[Rows, Flags]:
    """Sort by entity and time, and mark each entity's first row."""
    entity = as_entity(rows[keys.entity], keys.entity)
    period = period_index(local_dates(rows[keys.time]), keys.period, keys.time)
    index = pl.DataFrame({"entity": entity, "period": period}).with_row_index("row")
    index = index.drop_nulls().sort("entity", "period")
    return {name: rows[name].gather(index["row"]) for name in rows}, changes(index["entity"])


def _is_split(values: pl.Series) -> bool:
    if values.dtype != pl.String:
        return False
    try:
        return as_validation(values, "").n_unique() == 2
    except DataError:
        return False


def _identifiers(
    columns: Rows, rows: Rows, first: Flags | None, entity: str | None, keys: PanelGuess | None
) -> list[str]:
    owners = np.arange(max(map(len, rows.values())))
    if entity is not None:
        owners = hash_entities(as_entity(rows[entity], entity)).view(np.int64)
    periods = np.zeros_like(owners)
    if keys:
        periods = period_index(local_dates(rows[keys.time]), keys.period, keys.time).to_numpy()
    return [n for n, values in columns.items() if is_identifying(n, values, first, owners, periods)]


def _output(paths: Sequence[str]) -> str:
    """Name a folder after the data, and keep it outside, so results are not read as data."""
    stem = re.sub(r"[^\w-]+", "", Path(absolute(paths[0]).partition("?")[0]).stem) or "first"
    output = Path("runs", stem)
    for folder in (Path(absolute(path)) for path in paths):
        if Path(absolute(output)).is_relative_to(folder):
            output = Path(os.path.relpath(folder.parent), f"{stem}-run")
    return output.as_posix()
