"""Decide what each text column plainly is: numbers, dates or a category. Refuse where in doubt."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from rareselect.config.data import DataConfig
from rareselect.errors import Finding, PipelineError
from rareselect.expressions.parse import Expression, parse_expression
from rareselect.expressions.to_polars import evaluate
from rareselect.expressions.typing import kind_of
from rareselect.panel.casing import miscased_comparisons
from rareselect.panel.roles import configured, excluded_columns
from rareselect.panel.texts import MOST_SPELLINGS, Texts, survey_texts
from rareselect.source.dataset import Source
from rareselect.source.schema import Kind, Reading
from rareselect.source.values import examples

_CODE_NAME = re.compile(
    r"(?:^|[^A-Za-z]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:id|key|ssn|code|type|category|class|group|segment|region|zip|zipcode|postcode)[^A-Za-z]*$"
)
_AMOUNT_NAME = re.compile(
    r"(?:^|[^A-Za-z]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:score|fico|amount|amt|balance|bal|income|salary|limit|age|days|dpd|months|count|ltv|dti)"
    r"(?:$|[^a-z])"
)
_NUMBERING_NAME = re.compile(r"(?i)(?:^|[^a-z])(?:no|nr|num|number|ref|cd|band|bucket)[^a-z]*$")
_DATE_PART = re.compile(
    r"(?i)(?:(?:post|posted|posting|txn|transaction|event|payment|load|year)_?)?"
    r"(?:year|quarter|month|week|day|period|yyyymm(?:dd)?)"
)
_MOST_WORDS = 5  # With more, a column is a category, some of whose levels are digits.
_FEW_LEVELS = 20  # So few levels lose little as a category, so a doubt about them is no refusal.
_SHORTEST_IDENTIFIER, _MOST_DIGITS = 8, 15


def read_texts(
    source: Source,
    tables: Sequence[Source],
    config: DataConfig,
    derived: Mapping[str, str],
    keys: Collection[str | None] = (),
) -> tuple[Source, list[Finding]]:
    """Return the source with a `Reading` for each text column, and what was decided or refused.

    `source` lists the columns of all the `tables`, of which the first is the panel's own. The
    columns in `keys` only tell rows apart, and are left as they are stored.
    """
    uses = _Uses.of(source, config, derived)
    joined_by = (name for join in config.joins.values() for name in (*join.on, join.time))
    settled = {
        *keys,
        *joined_by,
        *config.numeric,
        config.entity,
        config.time,
        config.event,
        config.exit,
    }
    settled |= set(excluded_columns(source, config.exclude)) - uses.columns
    columns, findings = dict(source.columns), list[Finding]()
    for table in tables:
        names = [name for name in table.kinds if name in columns and name not in settled]
        settled.update(table.columns)
        spelt = table.spelling(names) if table is tables[0] else table
        for name, texts in survey_texts(spelt, names, config.missing_codes, config.entity).items():
            reading, found = _decide(name, texts, uses, is_listed=name in config.categorical)
            if spelt.columns[name] == table.columns[name] or reading.kind == "number":
                columns[name] = replace(spelt.columns[name], reading=reading)
                findings += found
    return replace(source, columns=columns), findings


@dataclass(frozen=True)
class _Uses:
    """The pipeline's expressions, each with the name of its result, and the columns' own kinds."""

    expressions: tuple[tuple[str, Expression], ...]
    kinds: dict[str, Kind]

    @classmethod
    def of(cls, source: Source, config: DataConfig, derived: Mapping[str, str]) -> "_Uses":
        conditions = {
            "data.event": config.event,
            "data.exit": config.exit,
            "data.population": config.population,
        }
        texts = [("", key, sql) for key, sql in conditions.items() if sql not in source.columns]
        texts += [(name, f"features.derived.{name}", sql) for name, sql in derived.items()]
        parsed = []
        for name, key, sql in texts:
            with suppress(PipelineError):  # The roles and the plan refuse it, with other faults.
                parsed += [(name, parse_expression(sql, key))] if sql else []
        return cls(tuple(parsed), {n: configured(source, config, n).kind for n in source.kinds})

    @property
    def columns(self) -> set[str]:
        return {name for _, expression in self.expressions for name in expression.columns}

    def needs_text(self, name: str, kind: Kind) -> bool:
        """Say whether an expression, such as `status = '90'`, is sound only if this is text."""
        return name in self.columns and bool(self._sound({}) - self._sound({name: kind}))

    def _sound(self, changed: dict[str, Kind]) -> set[str]:
        kinds, sound = self.kinds | changed, set()
        for name, expression in self.expressions:
            with suppress(PipelineError):
                kinds[name] = kind_of(expression, kinds)
                sound.add(expression.key)
        return sound


def _decide(
    name: str, texts: Texts, uses: _Uses, *, is_listed: bool
) -> tuple[Reading, list[Finding]]:
    """`is_listed` says that the column is in data.categorical."""
    amounts = [*texts.numbers, *texts.formatted, *texts.padded]
    # Leading zeros and several words are signs of codes, unless the name says otherwise.
    seems_coded = bool(texts.padded) or len(texts.words) > _MOST_WORDS
    is_amount = _names_an_amount(name) and len(amounts) > max(_FEW_LEVELS, 4 * len(texts.words))
    if is_listed or (seems_coded and not is_amount):
        return _category(name, texts, uses, is_listed=is_listed)
    if texts.times and not amounts and not texts.words:
        kind: Kind = "date" if max(map(len, texts.times)) <= len("2024-12-31") else "timestamp"
        if not uses.needs_text(name, kind):
            return Reading(kind, tuple(texts.absent)), []
    elif amounts and not texts.times and (is_amount or not _are_codes(name, amounts)):
        odd = texts.formatted or _grouped_by_points(texts.numbers)
        is_text = uses.needs_text(name, "number")
        if not odd and not texts.words and not is_text:
            return Reading("number", tuple(texts.absent)), [_read_as_numbers(name, texts)]
        if len(amounts) > _FEW_LEVELS:
            if not is_text:
                refusal = _formatted(name, odd, amounts) if odd else _among_words(name, texts)
                return Reading(), [refusal]
            if odd:
                return Reading(is_feature=False), []
    return _category(name, texts, uses, is_listed=False)


def _names_an_amount(name: str) -> bool:
    """Recognise a name such as bureau_score, but not score_code or limit_no."""
    return bool(_AMOUNT_NAME.search(name)) and not names_a_code(name)


def names_a_code(name: str) -> bool:
    """Recognise a name such as payment_id or merchant_code."""
    return bool(_CODE_NAME.search(name) or _NUMBERING_NAME.search(name))


def names_a_date_part(name: str) -> bool:
    """Recognise a name such as year or posted_month, but not days or amount_last_month."""
    return bool(_DATE_PART.fullmatch(name))


def _are_codes(name: str, numbers: list[str]) -> bool:
    """Recognise a name such as zip_code, and account numbers, which have one length or are long."""
    lengths = set(map(len, numbers))
    is_long = max(lengths) > _MOST_DIGITS or (
        len(lengths) == 1 and min(lengths) >= _SHORTEST_IDENTIFIER
    )
    return all(map(str.isdigit, numbers)) and (is_long or bool(_CODE_NAME.search(name)))


def _grouped_by_points(numbers: list[str]) -> list[str]:
    """Return such as "1.250" if the rest are such as "950", since a point may mark thousands."""
    pointed = [each for each in numbers if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", each)]
    whole = [each for each in numbers if re.fullmatch(r"-?\d{1,3}", each)]
    is_doubtful = len(pointed) + len(whole) == len(numbers) and any(len(n) > 2 for n in whole)
    return pointed if is_doubtful else []


def _read_as_numbers(name: str, texts: Texts) -> Finding:
    absent = f", with {examples(pl.Series(texts.absent))} as missing" if texts.absent else ""
    message = (
        f'Column "{name}" is text that spells numbers, so it is read as numbers{absent}. If its '
        "values are codes, list it in data.categorical."
    )
    return Finding("numbers_as_text", message)


def _among_words(name: str, texts: Texts) -> Finding:
    codes = json.dumps(texts.words, ensure_ascii=False)
    message = (
        f'Column "{name}" is text that spells numbers, but it also holds '
        f"{examples(pl.Series(texts.words))}. To read it as numbers, add {json.dumps(name)} = "
        f"{codes} to data.missing_codes: each common one then becomes a feature of its own. If "
        "all its values are codes, list it in data.categorical."
    )
    fix = (f"data.missing_codes.{json.dumps(name)}", codes)
    return Finding("words_among_numbers", message, fix)


def _formatted(name: str, odd: list[str], amounts: list[str]) -> Finding:
    """Refuse numbers such as "1,200", and offer SQL that reads them, if any is found to."""
    has_decimal_comma = not any("," in each for each in odd) and all(
        re.search(r"\.\d{3}(\D|$)", each) for each in amounts if "." in each
    )
    has_decimal_comma |= any(re.search(r",(\d\d?|\d{4,})\D*$|\..*,|^\D*0,", e) for e in odd)
    marks = {mark for each in odd for mark in re.findall(r"[A-Za-z]+\.?|[^-+.,\d]", each)}
    signs = {"(": "-", "\N{MINUS SIGN}": "-"}
    changes = {mark: signs.get(mark, "") for mark in sorted(marks, key=lambda m: (-len(m), m))}
    separators = {".": "", ",": "."} if has_decimal_comma else {",": ""}
    changes |= {old: new for old, new in separators.items() if any(old in each for each in odd)}
    sql = exp.column(name, quoted=True).sql("duckdb")
    for change in changes.items():
        old, new = (exp.Literal.string(text).sql("duckdb") for text in change)
        sql = f"REPLACE({sql}, {old}, {new})"
    sql, remedy, fix = f"CAST({sql} AS DOUBLE)", "Export it as plain numbers, such as 1234.5.", None
    read = evaluate(parse_expression(sql, name), {name: pl.Series([odd[-1], *amounts])})
    if not read.has_nulls():
        key, value = (json.dumps(text, ensure_ascii=False) for text in (f"{name}_number", sql))
        fix = (f"features.derived.{key}", value)
        remedy += f' Or, if "{odd[-1]}" means {read[0]:.15g}, add {key} = {value}'
        remedy += " under [features.derived]."
    plain = " If the point is a decimal point, list it in data.numeric." * all(
        re.fullmatch(r"-?\d+\.\d+", each) for each in odd
    )
    message = (
        f'Column "{name}" holds numbers that are written with separators or signs, such as '
        f'"{odd[-1]}", which are not read by guesswork. {remedy}{plain} If its values are codes, '
        "list it in data.categorical."
    )
    return Finding("formatted_numbers", message, fix)


def _category(
    name: str, texts: Texts, uses: _Uses, *, is_listed: bool
) -> tuple[Reading, list[Finding]]:
    """Note how the levels are spelt, so that new data in another case is read as the same.

    Levels that differ only by case become the commonest of them, unless the pipeline lists the
    column or compares it: then they stay apart. Rare levels are not noted, since they could name
    people.
    """
    rows = texts.rows or {}
    alike: dict[str, list[str]] = {}
    for level in sorted(rows, key=lambda level: (-rows[level], level)):
        alike.setdefault(level.lower(), []).append(level)
    findings = list(_miscased(name, list(rows) or texts.words, uses))
    if texts.rows is None or len(alike) > MOST_SPELLINGS:
        if texts.has_upper == texts.has_lower:
            return Reading(), findings
        return Reading(case="upper" if texts.has_upper else "lower"), findings
    alike = {key: levels for key, levels in alike.items() if any(map(texts.is_common, levels))}
    if is_listed or name in uses.columns:
        alike = {key: levels for key, levels in alike.items() if len(levels) == 1}
    if merged := [level for levels in alike.values() for level in levels[1:]]:
        example = min(merged)
        message = (
            f'Column "{name}" has levels that differ only by case, so each is read as the '
            f'commonest: "{example}" as "{alike[example.lower()][0]}". To keep them apart, list '
            "it in data.categorical."
        )
        findings.append(Finding("merged_case", message))
    return Reading(spellings=tuple(sorted(levels[0] for levels in alike.values()))), findings


def _miscased(name: str, levels: list[str], uses: _Uses) -> Iterator[Finding]:
    """The event is left to `count_miscased`, which sees every row."""
    for _, expression in uses.expressions:
        if expression.key != "data.event" and name in expression.columns:
            yield from miscased_comparisons(expression, name, pl.Series(levels, dtype=pl.String))
