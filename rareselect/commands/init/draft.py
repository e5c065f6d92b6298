"""The lines of a starter pipeline: each guess as TOML, under a comment that explains it."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from rareselect.commands.init.columns import (
    is_coded,
    is_protected,
    sentinels,
)
from rareselect.commands.init.events import EventGuess
from rareselect.commands.init.joins import JoinGuess
from rareselect.commands.init.keys import (
    PanelGuess,
    SpellGuess,
)
from rareselect.commands.init.logs import LogGuess, Summaries
from rareselect.errors import Finding
from rareselect.panel.preview import Rows
from rareselect.source.values import as_number
from rareselect.stats.arrays import Flags

_RUNNERS_UP = 4
_MOST_NUMBERS_WITH_LAGS = 20
_MOST_NUMBERS_WITH_PAIRS = 200
MODELS = """
[selection]
# force = ["..."]  # terms that must be in the model
# folds = 5  # repeat the fitting on other training entities, to see which terms last

# The scorecard needs no keys. To put a characteristic on it, with cuts of your own:
# [scorecard.bands]
# a_column = { cuts = [600, 660, 720] }

[evaluation]
# compare = { a_column = "-" }  # a score that is in use now; "-" if higher is safer, else "+"
# segments = ["..."]  # columns within whose values the model is measured too
"""


def panel_lines(panels: list[PanelGuess]) -> list[str]:
    keys = panels[0]
    unit = (keys.period or "unit").replace("_", " ") + "s" * (keys.step > 1)
    evidence = (
        f"GUESS: a panel. An entity has about {keys.rows_each:.1f} rows, and "
        f"{keys.consecutive:.0%} of the steps between them are {keys.step:,} {unit} long."
    )
    if keys.period == "business_day":
        evidence += " No row is on a weekend, so Monday follows Friday."
    if keys.spacing:
        evidence = (
            f"GUESS: a panel. An entity has about {keys.rows_each:.1f} rows. The times are day "
            f"numbers, as SAS and Excel write them, and lie a {keys.spacing} apart. So the horizon "
            f"is in days. Lags need an even step: export the times as dates, and set period = "
            f'"{keys.spacing}".'
        )
    elif keys.step > 1:
        evidence += f" So the horizon and the lags count in multiples of {keys.step}."
    if keys.is_reloaded:
        evidence += " Many rows seem to have been loaded twice: only exact copies are allowed."
    elif keys.repeated:
        evidence += " Some rows share an entity and a period: only exact copies are allowed."
    rivals = [f"{quoted(other.entity)} by {quoted(other.time)}" for other in panels[1:]]
    return [
        *comment(evidence + _runners_up(rivals)),
        f"entity = {quoted(keys.entity)}",
        *_time_lines(keys),
    ]


def _time_lines(keys: PanelGuess) -> list[str]:
    return [f"time = {quoted(keys.time)}", *[f'period = "{keys.period}"'] * bool(keys.period)]


def log_lines(log: LogGuess) -> list[str]:
    keys = log.keys
    why = (
        f"GUESS: a log. An entity has about {keys.rows_each:.1f} rows, and no fixed number in a "
        f"{keys.period or 'period'}. The run makes a panel of it, with a row for each entity and "
        "period. If each row is instead a case to predict, remove log, by, values, windows, time, "
        "period and horizon."
    )
    lines = [*comment(why), f"entity = {quoted(keys.entity)}", *_time_lines(keys)]
    return lines + _summary_lines(log.summaries)


def _summary_lines(log: Summaries) -> list[str]:
    lines = ["log = true"]
    if log.kinds:
        rivals = _runners_up(list(map(quoted, log.kinds[1:])))
        lines += comment(f"GUESS: summarise each common level of this column too.{rivals}")
        lines.append(f"by = {quoted(log.kinds[0])}")
    windows = f"windows = {list(log.windows)}  # in periods; null until the log is that long"
    return [*lines, f"values = {_array(log.values)}", windows]


def ending_lines(log: LogGuess) -> list[str]:
    """Say how an entity's rows end in the panel that is made from a log."""
    again = ["# GUESS: many entities have the event in several periods.", "recurring = true"]
    if log.exit:
        lines = ["# GUESS: this marks an entity's last row.", f"exit = {quoted(log.exit)}"]
    else:
        lines = ['# exit = "..."  # without it, a silent entity stays at risk until the log ends']
    return again * log.recurs + lines


def spell_lines(spells: SpellGuess) -> list[str]:
    why = (
        f"GUESS: one row for each spell, from {quoted(spells.start)} to {quoted(spells.stop)}. An "
        "entity's spells stay in one split, and the model predicts whether a spell ends in the "
        "event. To predict a fixed time ahead, export one row for each period instead."
    )
    return [*comment(why), f"entity = {quoted(spells.entity)}"]


def zone_lines(zone: str | None) -> list[str]:
    why = "GUESS: the times are stored in UTC, and are midnights in this zone or one like it."
    return [*comment(why), f"time_zone = {quoted(zone)}"] if zone else []


def flat_lines(entity: str | None, dated: PanelGuess | None) -> list[str]:
    if dated:
        why = "GUESS: a flat table. Each row sees the rows of a joined log up to this date."
        return [*comment(why), *_time_lines(dated)]
    lines = comment(
        "GUESS: a flat table. No two columns give each entity one row a period. If it is a panel, "
        "name its entity and time; the time must be one column, such as a date or 202412."
    )
    if entity is None:
        return [*lines, '# entity = "..."', '# time = "..."']
    why = "GUESS: named as an identifier, and its values repeat. Its rows stay in one split."
    return [*lines, '# time = "..."', *comment(why), f"entity = {quoted(entity)}"]


def event_lines(events: list[EventGuess], keys: PanelGuess | None) -> list[str]:
    if not events:
        advice = (
            "FILL IN: no column looks like a rare event. Name a column of 0/1, true/false or "
            'yes/no, or give a SQL condition such as "days_late >= 90".'
        )
        return [*comment(advice), '# event = "..."']
    best = events[0]
    rivals = [f"{quoted(other.event)} ({100 * other.rate:.2g}%)" for other in events[1:]]
    lines = [
        *comment(f"GUESS: {best.evidence}.{_runners_up(rivals)}"),
        f"event = {quoted(best.event)}",
    ]
    if keys:
        lines += [
            *comment(f"GUESS: {best.horizon_evidence}"),
            f"horizon = {best.horizon * keys.step}",
        ]
    return lines


def proposal_lines(findings: list[Finding], section: str) -> list[str]:
    """Say what was found, and set the key of this section that mends it."""
    lines = []
    for finding in findings:
        home, _, key = (finding.fix or ("data.",))[0].partition(".")
        if home == section:
            lines += comment(f"{'GUESS' if finding.fix else 'NOTE'}: {finding.message}")
            lines += [f"{key} = {finding.fix[1]}"] if finding.fix else []
    return lines


def column_lines(
    rows: Rows,
    first: Flags | None,
    exclusions: dict[str, list[str]],
    doubts: dict[str, Finding],
    brought: Rows,
) -> list[str]:
    """`exclusions` has the columns to exclude, by reason, and `doubts` what a run would refuse."""
    unread = {doubt.message: [name] for name, doubt in doubts.items() if not doubt.fix}
    lines, exclusions = [""], exclusions | unread
    for reason, names in exclusions.items():
        lines += comment(f"{reason.rstrip('.')}: {_array(names)}.") if names else []
    lines += comment("Exclude also what is known only after the event, or may not be used.")
    coded = [name for name, values in rows.items() if is_coded(name, values, first)]
    coded += [name for name, values in brought.items() if is_coded(name, values, None)]
    rows = rows | brought
    if protected := list(filter(is_protected, rows)):
        lines += comment(
            "CHECK: these names suggest protected attributes, which the law may keep out of a "
            "decision. They are features unless you exclude them, or list them in "
            f"evaluation.protected, which also compares their groups: {_array(protected)}."
        )
    excluded = dict.fromkeys(name for names in exclusions.values() for name in names)
    lines.append(f"exclude = {_array(excluded)}")
    if coded:
        lines += comment("GUESS: these few whole numbers may be categories. If so, uncomment:")
        lines.append(f"# categorical = {_array(coded)}")
    words = {
        name: json.loads(doubt.fix[1])
        for name, doubt in doubts.items()
        if doubt.fix and doubt.kind == "words_among_numbers"
    }
    return lines + _missing_codes(rows, words)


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
        lines += comment(
            f"GUESS: these lie apart from the rest: {shares}. If they mean missing, {action}:"
        )
        both: dict[str, list[str | int]] = {
            n: [*words.get(n, ()), *apart.get(n, ())] for n in (*words, *apart)
        }
        lines.append(f"# {table(both)}")
    return lines


def _share(values: pl.Series, code: int) -> str:
    return f"{100 * as_number(values).eq(float(code)).sum() / len(values):.2g}%"


def join_lines(join: JoinGuess, *, looks_ahead: bool) -> list[str]:
    """`looks_ahead` says that the event to predict comes after the period of the panel's row."""
    head = [f"[data.joins.{join.name}]", f"path = {one_or_more(join.table.paths)}"]
    if not join.on:
        advice = (
            "FILL IN: another table, but no column that it shares with the data, by name and "
            "type, tells its rows apart. Name the key, and the time if a key has several rows. "
            "If it is a log, add log = true, and give the data a time at which to summarise it."
        )
        return ["", *comment(advice), *(f"# {line}" for line in (*head, 'on = "..."'))]
    head.append(f"on = {one_or_more(join.on)}")
    if join.time is None:
        why = "GUESS: one row for each key. Its values must have been known from the first period."
        return ["", *comment(why), *head]
    if join.log:
        why = (
            f"GUESS: a log, with about {join.log.rows_each:.1f} rows for a key in a period that "
            "has any. Each panel row gets summaries of those that were known."
        )
        delay = "delay = 0  # GUESS: a row sees all of its own period; 1 if the log comes late"
        if not looks_ahead:
            delay = "# delay = 1  # periods until a row is known; without it, from its date"
        time = f"time = {quoted(join.time)}"
        return ["", *comment(why), *head, time, delay, *_summary_lines(join.log)]
    if join.until is not None:
        why = "GUESS: each row counts between two times, and for ever if it has no end."
        span = [f"time = {quoted(join.time)}", f"until = {quoted(join.until)}"]
        return ["", *comment(why), *head, *span]
    why = "GUESS: several rows for each key, so each panel row gets the latest that was known."
    return [
        "",
        *comment(why),
        *head,
        f"time = {quoted(join.time)}",
        "delay = 1  # GUESS: periods until a row is known; 0 if it is known within its own",
    ]


def feature_lines(rows: Rows, keys: PanelGuess | None) -> list[str]:
    numbers = {name: values for name, values in rows.items() if values.dtype.is_numeric()}
    lines = ["# Every remaining column is a feature. These keys build more."]
    if keys and not keys.spacing:
        is_narrow = len(numbers) <= _MOST_NUMBERS_WITH_LAGS
        lines += [f"changes = [{keys.step}]", f"{'' if is_narrow else '# '}lags = [{keys.step}]"]
        lines.append(f"# windows = [{3 * keys.step}]")
        lines.append('# summaries = ["mean", "max", "count"]  # of each window; also "sum", "sd"')
        lines.append("# lifetime = true  # such as the periods since a value was last above zero")
        gappy = sum(0 < values.count() < len(values) / 2 for values in numbers.values())
        if 4 * gappy > len(numbers):
            lines += comment(f"GUESS: {gappy} columns are mostly null, so add their last values.")
            lines.append("carry_forward = true")
    lines.append('# ratios = [["numerator", "denominator"]]  # or "all"; amounts often need them')
    if len(numbers) > _MOST_NUMBERS_WITH_PAIRS:
        lines.append("interactions = 1  # a quick start on so many columns; 2 adds every pair")
    return lines


def split_lines(column: str | None, keys: PanelGuess | None) -> list[str]:
    if column is not None:
        why = '# GUESS: this column holds only "train" and "validation".'
        return [why, 'by = "column"', f"column = {quoted(column)}"]
    advice = '# To validate on later periods, use by = "time" and give validation_from.'
    return [
        "# By default, entities are dealt at random to training and validation.",
        *[advice] * bool(keys),
    ]


def group_lines(joins: Sequence[JoinGuess], entity: str | None) -> list[str]:
    """Offer a join's key as the group, since entities that share one share that table's values."""
    shared = [join.on[0] for join in joins if len(join.on) == 1 and join.on[0] != entity]
    if not shared:
        return []
    why = (
        f"CHECK: if a {quoted(shared[0])} owns several entities, as a customer owns accounts, "
        "uncomment this to keep them on one side:"
    )
    return [*comment(why), f"# group = {quoted(shared[0])}"]


def _runners_up(rivals: list[str]) -> str:
    return f" Runners-up: {', '.join(rivals[:_RUNNERS_UP]) or 'none'}."


def quoted(text: str) -> str:
    """Return a TOML string without control characters, which is also safe in a comment."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def one_or_more(texts: Sequence[str]) -> str:
    return quoted(texts[0]) if len(texts) == 1 else _array(texts)


def _array(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, texts))}]"


def comment(text: str) -> list[str]:
    plain = re.sub(r"[\x00-\x1f\x7f]", " ", text)  # TOML allows no control character here
    lines = textwrap.wrap(plain, 96, break_long_words=False, break_on_hyphens=False)
    return [f"# {line}" for line in lines]
