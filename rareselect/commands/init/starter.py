"""Write a commented pipeline from the files' schemas and a bounded sample of their rows."""

import json
import os
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from rareselect.commands.init.calendar import calendar_findings
from rareselect.commands.init.columns import (
    is_coded,
    is_identifying,
    is_protected,
    sentinels,
    spelt_columns,
)
from rareselect.commands.init.events import EventGuess, guess_events
from rareselect.commands.init.joins import JoinGuess, find_tables, guess_joins, guess_labels
from rareselect.commands.init.keys import PanelGuess, guess_flat_entity, guess_keys
from rareselect.config.load import absolute
from rareselect.errors import DataError, Finding
from rareselect.panel.keys import hash_entities
from rareselect.panel.periods import period_index
from rareselect.panel.preview import Preview, Rows
from rareselect.panel.timeline import changes
from rareselect.source.values import as_entity, as_number, as_validation
from rareselect.stats.arrays import Flags

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 100_000, 5_000, 5_000_000
_RUNNERS_UP = 4
_MOST_NUMBERS_WITH_LAGS = 20
_MOST_NUMBERS_WITH_PAIRS = 200
_MODELS = """
[selection]
model = "logistic"
threshold = "adaptive"
# force = ["..."]  # terms that must be in the model
# folds = 5  # repeat the fitting on other training entities, to see which terms and rules last

[scorecard]
loss = "logistic"
max_terms = 10
# guide = "boosted"  # with max_terms = 40, a longer card that comes near gradient boosting
# rules = ["..."]  # rules that must be on the card, as it prints them
# scaling = { score = 600, odds = 50, pdo = 20 }
# reasons = { a_column = "R01 The words that a declined customer reads" }

[evaluation]
# compare = { a_column = "-" }  # a score that is in use now; "-" if higher is safer, else "+"
# segments = ["..."]  # columns within whose values the model is measured too
"""


def starter_pipeline(paths: Sequence[str]) -> str:
    """Return a pipeline file that runs when it is saved in the working directory."""
    panel, *tables = find_tables(paths)
    source = panel.source
    mixed = [name for name, column in source.columns.items() if column.partly_text]
    looked = Preview.of(source.spelling(mixed)).scattered(mixed, _MOST_ROWS) if mixed else {}
    spelt = spelt_columns(looked)
    source = source.spelling(spelt)
    preview = Preview.of(source)
    unreadable = [name for name, column in source.columns.items() if column.dtype is None]
    names = [name for name in source.columns if name not in unreadable]
    if not names:
        raise DataError("The data has no column of numbers, text or dates. Flatten it first.")
    size = min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // len(names)))
    rows, first = preview.scattered(names, size), None
    panels = guess_keys(preview, rows)
    keys = panels[0] if panels else None
    entity = keys.entity if keys else guess_flat_entity(rows)
    if keys:
        rows, first = _in_order(preview.entities(keys.entity, names, size), keys)
    split = next((name for name in names if _is_split(rows[name])), None)
    taken = {entity, split, keys.time if keys else None}
    others = {name: rows[name] for name in names if name in source.kinds and name not in taken}
    events = guess_events(others, first)
    if events:
        del others[events[0].column]
    spelt = {name: spelt[name] for name in spelt if name in others} | spelt_columns(others)
    for name in spelt:
        others[name] = as_number(others[name].cast(pl.Float64, strict=False))
    identifiers = _identifiers(others, rows, first, entity, keys)
    others = {name: values for name, values in others.items() if name not in identifiers}
    findings = calendar_findings(source, keys, events[0] if events else None) if keys else []
    joins = guess_joins(source, tables, entity, keys) if tables else []
    unwanted = list(dict.fromkeys(name for join in joins for name in join.unwanted))
    events = events or guess_labels(joins)
    others = {name: values for name, values in others.items() if name not in unwanted}
    brought = {name: values for join in joins for name, values in join.rows.items()}
    for name, words in spelt_columns(brought).items():
        spelt[name], brought[name] = words, as_number(brought[name].cast(pl.Float64, strict=False))
    lines = [
        *_comment(
            f"A starter pipeline, from a look at {len(rows[names[0]]):,} of {source.rows:,} rows. "
            "Read each GUESS, save this as pipeline.toml in the folder where init ran, and then:"
        ),
        "#   rareselect check pipeline.toml",
        "#   rareselect run pipeline.toml",
        "\n[data]",
        f"path = {_one_or_more(panel.paths)}\n",
        *(_panel(panels) if panels else _flat(entity)),
        "",
        *_event(events, keys),
        '# population = "..."  # a SQL condition, if the model is meant for only some rows',
        *_proposals(findings, "data"),
        *_columns(others, first, identifiers, unreadable, spelt, unwanted, brought),
        *(line for join in joins for line in _join(join)),
        "\n[features]",
        *_features(others | brought, keys),
        "\n[split]",
        *_split(split, keys),
        *_group(joins, entity),
        *_proposals(findings, "split"),
        _MODELS,
        "[output]",
        f"path = {quoted(_output(paths))}",
    ]
    return "\n".join(lines) + "\n"


def _in_order(rows: Rows, keys: PanelGuess) -> tuple[Rows, Flags]:
    """Sort by entity and time, and mark each entity's first row."""
    entity = as_entity(rows[keys.entity], keys.entity)
    period = period_index(rows[keys.time], keys.period, keys.time)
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


def _panel(panels: list[PanelGuess]) -> list[str]:
    keys = panels[0]
    unit = (keys.period or "unit").replace("_", " ") + "s" * (keys.step > 1)
    evidence = (
        f"GUESS: a panel. An entity has about {keys.rows_each:.1f} rows, and "
        f"{keys.consecutive:.0%} of the steps between them are {keys.step:,} {unit} long."
    )
    if keys.period == "business_day":
        evidence += " No row is on a weekend, so Monday follows Friday."
    if keys.step > 1:
        evidence += f" So the horizon and the lags count in multiples of {keys.step}."
    if keys.repeated:
        evidence += " Some rows share an entity and a period: only exact copies are allowed."
    rivals = [f"{quoted(other.entity)} by {quoted(other.time)}" for other in panels[1:]]
    return [
        *_comment(evidence + _runners_up(rivals)),
        f"entity = {quoted(keys.entity)}",
        f"time = {quoted(keys.time)}",
        *([f'period = "{keys.period}"'] if keys.period else []),
    ]


def _flat(entity: str | None) -> list[str]:
    lines = _comment(
        "GUESS: a flat table. No two columns give each entity one row a period. If it is a panel, "
        "name its entity and time; the time must be one column, such as a date or 202412."
    )
    if entity is None:
        return [*lines, '# entity = "..."', '# time = "..."']
    why = "GUESS: named as an identifier, and its values repeat. Its rows stay in one split."
    return [*lines, '# time = "..."', *_comment(why), f"entity = {quoted(entity)}"]


def _event(events: list[EventGuess], keys: PanelGuess | None) -> list[str]:
    if not events:
        advice = (
            "FILL IN: no column looks like a rare event. Name a column of 0/1, true/false or "
            'yes/no, or give a SQL condition such as "days_late >= 90".'
        )
        return [*_comment(advice), '# event = "..."']
    best = events[0]
    rivals = [f"{quoted(other.event)} ({100 * other.rate:.2g}%)" for other in events[1:]]
    lines = [
        *_comment(f"GUESS: {best.evidence}.{_runners_up(rivals)}"),
        f"event = {quoted(best.event)}",
    ]
    if keys:
        lines += [
            *_comment(f"GUESS: {best.horizon_evidence}"),
            f"horizon = {best.horizon * keys.step}",
        ]
    return lines


def _proposals(findings: list[Finding], section: str) -> list[str]:
    """Say what was found, and set the key of this section that mends it. A gap is only offered."""
    lines = []
    for finding in findings:
        home, _, key = (finding.fix or ("data.",))[0].partition(".")
        if home == section:
            lines += _comment(f"{'GUESS' if finding.fix else 'NOTE'}: {finding.message}")
            if finding.fix:
                lines.append(f"{'# ' * (key == 'gap')}{key} = {finding.fix[1]}")
    return lines


def _identifiers(
    columns: Rows, rows: Rows, first: Flags | None, entity: str | None, keys: PanelGuess | None
) -> list[str]:
    owners = np.arange(max(map(len, rows.values())))
    if entity is not None:
        owners = hash_entities(as_entity(rows[entity], entity)).view(np.int64)
    periods = np.zeros_like(owners)
    if keys:
        periods = period_index(rows[keys.time], keys.period, keys.time).to_numpy()
    return [n for n, values in columns.items() if is_identifying(n, values, first, owners, periods)]


def _columns(
    rows: Rows,
    first: Flags | None,
    identifiers: list[str],
    unreadable: list[str],
    spelt: dict[str, list[str]],
    joined: list[str],
    brought: Rows,
) -> list[str]:
    lines = [""]
    if identifiers:
        lines += _comment(
            f"GUESS: identifiers or sequences, by their distinct values or names, which could "
            f"predict by accident: {_array(identifiers)}."
        )
    if unreadable:
        lines += _comment(f"Nested, or of different types in two files: {_array(unreadable)}.")
    if joined:
        lines += _comment(f"GUESS: keys of joins, or names in two tables: {_array(joined)}.")
    lines += _comment("Exclude also what is known only after the event, or may not be used.")
    coded = [name for name, values in rows.items() if is_coded(name, values, first)]
    coded += [name for name, values in brought.items() if is_coded(name, values, None)]
    rows = rows | brought
    if protected := list(filter(is_protected, rows)):
        lines += _comment(
            "CHECK: these names suggest protected attributes, which the law may keep out of a "
            f"decision. They are features unless you exclude them: {_array(protected)}."
        )
    lines.append(f"exclude = {_array(dict.fromkeys([*identifiers, *unreadable, *joined]))}")
    if numeric := [name for name in spelt if name in rows]:
        lines += _comment("GUESS: this text spells numbers. As categories it would have no order.")
        lines.append(f"numeric = {_array(numeric)}")
    if coded:
        lines += _comment("GUESS: these few whole numbers may be categories. If so, uncomment:")
        lines.append(f"# categorical = {_array(coded)}")
    return lines + _missing_codes(rows, {name: spelt[name] for name in numeric if spelt[name]})


def _missing_codes(rows: Rows, words: dict[str, list[str]]) -> list[str]:
    """The words in a column of numbers must be listed. A number that lies apart only may be."""

    def table(codes: Mapping[str, Sequence[str | int]]) -> str:
        def listed(name: str) -> str:
            return ", ".join(quoted(c) if isinstance(c, str) else str(c) for c in codes[name])

        return f"missing_codes = {{ {', '.join(f'{quoted(n)} = [{listed(n)}]' for n in codes)} }}"

    lines = ["# GUESS: these words among the numbers mean missing.", table(words)] if words else []
    if apart := {name: found for name, values in rows.items() if (found := sentinels(values))}:
        shares = ", ".join(
            f"{quoted(name)} is {code} in {_share(rows[name], code)} of rows"
            for name, codes in apart.items()
            for code in codes
        )
        action = "use this line instead" if words else "uncomment"
        lines += _comment(
            f"GUESS: these lie apart from the rest: {shares}. If they mean missing, {action}:"
        )
        both: dict[str, list[str | int]] = {
            n: [*words.get(n, ()), *apart.get(n, ())] for n in (*words, *apart)
        }
        lines.append(f"# {table(both)}")
    return lines


def _share(values: pl.Series, code: int) -> str:
    return f"{100 * as_number(values).eq(float(code)).sum() / len(values):.2g}%"


def _join(join: JoinGuess) -> list[str]:
    head = [f"[data.joins.{join.name}]", f"path = {_one_or_more(join.paths)}"]
    if not join.on:
        advice = (
            "FILL IN: another table, but no column that it shares with the data, by name and "
            "type, tells its rows apart. Name the key, and its time if it has several rows a key."
        )
        return ["", *_comment(advice), *(f"# {line}" for line in (*head, 'on = "..."'))]
    head.append(f"on = {_one_or_more(join.on)}")
    if join.time is None:
        why = "GUESS: one row for each key. Its values must have been known from the first period."
        return ["", *_comment(why), *head]
    why = "GUESS: several rows for each key, so each panel row gets the latest that was known."
    return [
        "",
        *_comment(why),
        *head,
        f"time = {quoted(join.time)}",
        "delay = 1  # GUESS: periods until a row is known; 0 if it is known within its own",
    ]


def _features(rows: Rows, keys: PanelGuess | None) -> list[str]:
    numbers = {name: values for name, values in rows.items() if values.dtype.is_numeric()}
    lines = ["# Every remaining column is a feature. These keys build more."]
    if keys:
        is_narrow = len(numbers) <= _MOST_NUMBERS_WITH_LAGS
        lines += [f"changes = [{keys.step}]", f"{'' if is_narrow else '# '}lags = [{keys.step}]"]
        lines.append(f"# windows = [{3 * keys.step}]")
        lines.append('# summaries = ["mean", "max", "count"]  # of each window; also "min", "sd"')
        lines.append("# lifetime = true  # such as the periods since a value was last above zero")
        gappy = sum(0 < values.count() < len(values) / 2 for values in numbers.values())
        if 4 * gappy > len(numbers):
            lines += _comment(f"GUESS: {gappy} columns are mostly null, so add their last values.")
            lines.append("carry_forward = true")
    lines.append('# ratios = [["numerator", "denominator"]]  # or "all"; amounts often need them')
    if len(numbers) > _MOST_NUMBERS_WITH_PAIRS:
        lines.append("interactions = 1  # a quick start on so many columns; 2 adds every pair")
    else:
        lines.append("interactions = 2  # every pair and square is a candidate; 1 for none")
    return lines


def _split(column: str | None, keys: PanelGuess | None) -> list[str]:
    if column is not None:
        why = '# GUESS: this column holds only "train" and "validation".'
        return [why, 'by = "column"', f"column = {quoted(column)}"]
    advice = '# To validate on later periods, use by = "time" and give validation_from.'
    return [*([advice] if keys else []), 'by = "entity"', "train_fraction = 0.7"]


def _group(joins: Sequence[JoinGuess], entity: str | None) -> list[str]:
    """Offer a join's key as the group, since entities that share one share that table's values."""
    shared = [join.on[0] for join in joins if len(join.on) == 1 and join.on[0] != entity]
    if not shared:
        return []
    why = (
        f"CHECK: if a {quoted(shared[0])} owns several entities, as a customer owns accounts, "
        "uncomment this to keep them on one side:"
    )
    return [*_comment(why), f"# group = {quoted(shared[0])}"]


def _output(paths: Sequence[str]) -> str:
    """Name a folder after the data, and keep it outside, so results are not read as data."""
    stem = re.sub(r"[^\w-]+", "", Path(absolute(paths[0]).partition("?")[0]).stem) or "first"
    output = Path("runs", stem)
    for folder in (Path(absolute(path)) for path in paths):
        if Path(absolute(output)).is_relative_to(folder):
            output = Path(os.path.relpath(folder.parent), f"{stem}-run")
    return output.as_posix()


def _runners_up(rivals: list[str]) -> str:
    return f" Runners-up: {', '.join(rivals[:_RUNNERS_UP]) or 'none'}."


def quoted(text: str) -> str:
    """Return a TOML string without control characters, which is also safe in a comment."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _one_or_more(texts: Sequence[str]) -> str:
    return quoted(texts[0]) if len(texts) == 1 else _array(texts)


def _array(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, texts))}]"


def _comment(text: str) -> list[str]:
    lines = textwrap.wrap(text, 96, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]
