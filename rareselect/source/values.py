"""What raw values mean: as numbers, categories, events, splits and entities.

Every function decides value by value, so that the layout of the files cannot change a result.
Results keep the name of the series.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.source.schema import Case, Kind, Unit

Codes = Sequence[float | str]

FLAG_WORDS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n"), False
)
_SPLITS = {"train": False, "validation": True}
_OPAQUE = (pl.Binary, pl.Object)
_SHOWN = 5
_FEW_LEVELS = 128
_TIME_FORMATS = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")
_MOST_DAYS = 100_000  # A larger plain number, where a duration was, counts something else.
_VALUE = pl.first()


@dataclass(frozen=True)
class Column:
    """A raw column, and how a model reads it.

    A `spelt` column holds numbers or dates that may be stored as text. A column with a `unit` is
    a duration, which is read in days, or a time of day, which is read in hours.

    Text that means one of the `spellings` is read as that spelling, so "NORTH" becomes "North".
    A column with too many levels to list has a `case` instead, if training had only one.
    Blank text is missing, but a column that an expression reads `keeps_blank`, so that
    `'' = 'CO'` is false, as it is in SQL.
    """

    name: str
    kind: Kind
    missing_codes: tuple[float | str, ...] = ()
    float32: bool = False
    zone: str | None = None  # of a timestamp: a name, or a fixed offset such as +05:30
    spelt: bool = False
    unit: Unit | None = None
    spellings: tuple[str, ...] = ()
    case: Case | None = None
    keeps_blank: bool = False

    def clean(self, values: pl.Series) -> pl.Series:
        """Return numbers as Float64 and text as String, with null for whatever means missing."""
        if values.dtype == pl.Categorical and len(values):
            return _by_level(self.clean, values)
        if self.kind == "text":
            return self._clean_text(values)
        if self.kind in ("integer", "number"):
            numbers = as_number(self._counted(values), self.missing_codes)
            return _as_printed(numbers) if self.float32 else numbers
        if self.kind == "boolean":
            return as_flag(values, self.missing_codes)
        return as_moment(values, self.missing_codes)

    def category(self, values: pl.Series) -> pl.Series:
        """Return the values as the text of levels, with null for whatever means missing."""
        if values.dtype == pl.Categorical and len(values):
            return _by_level(self.category, values)
        if self.kind == "text" and not self.keeps_blank:
            return self.clean(values)
        is_narrow = self.float32 and values.dtype.is_float()
        if self.kind in ("text", "boolean") or is_narrow or self.spelt or self.unit:
            values = self.clean(values)
        elif self.kind in ("integer", "number") and unnamed(values).dtype == pl.String:
            values = _as_numerals(as_text(values, self.missing_codes))
        return as_text(values, self.missing_codes)

    @property
    def synonyms(self) -> dict[str, str]:
        """Map each text, in lower case, that can only mean one of the `spellings` to that one.

        Besides another case, these are "7" and "7.0" for "007", and "true" or "1" for "Y" in a
        column that holds nothing but a yes and a no.
        """
        meanings: dict[str, set[str]] = {}
        flags = [FLAG_WORDS.get(each.lower()) for each in self.spellings]
        for spelling, flag in zip(self.spellings, flags, strict=True):
            texts = []
            if len(flags) == 2 and set(flags) == {True, False}:
                texts = [word for word in FLAG_WORDS if FLAG_WORDS[word] is flag]
            elif whole := re.fullmatch(r"0*([0-9]+)(\.0)?", spelling):
                texts = [whole[1], f"{whole[1]}.0"]
            for text in texts:
                meanings.setdefault(text, set()).add(spelling)
        certain = {text: min(found) for text, found in meanings.items() if len(found) == 1}
        return certain | {spelling.lower(): spelling for spelling in self.spellings}

    def _clean_text(self, values: pl.Series) -> pl.Series:
        """Clean a column of text, unless it has only a few levels and they are clean already."""
        plain = unnamed(values)
        if plain.dtype == pl.String and plain.head(4 * _FEW_LEVELS).n_unique() <= _FEW_LEVELS:
            levels = plain.unique()
            if len(levels) <= _FEW_LEVELS and _are_clean(self, frozenset(levels.to_list())):
                return plain.alias(values.name)
        return self._cleaned(values)

    def _cleaned(self, text: pl.Series) -> pl.Series:
        return self._respelt(as_text(text, self.missing_codes, blank=self.keeps_blank))

    def _respelt(self, text: pl.Series) -> pl.Series:
        if not self.spellings and not self.case:
            return text
        values = unnamed(text)
        distinct = values.unique().drop_nulls()
        meant = distinct.str.to_uppercase() if self.case == "upper" else distinct.str.to_lowercase()
        if self.spellings:
            known = self.synonyms
            pairs = zip(meant, distinct, strict=True)
            meant = pl.Series([known.get(folded, own) for folded, own in pairs], dtype=pl.String)
        if not (differs := meant != distinct).any():
            return text
        return values.replace(distinct.filter(differs), meant.filter(differs)).alias(text.name)

    def _counted(self, values: pl.Series) -> pl.Series:
        """Return a duration in days and a time of day in hours. Plain numbers are that already."""
        if self.unit is None:
            return values
        plain, is_clock = unnamed(values), self.unit == "clock"
        if is_clock and plain.dtype == pl.String:
            text = unnamed(as_text(plain))
            times = text.str.to_time("%H:%M:%S%.f", strict=False)
            plain = times if times.count() == text.count() else plain
        if is_clock and plain.dtype == pl.Time:
            counts = (plain.to_physical() // 1000).to_numpy() / 3_600e6
        elif not is_clock and plain.dtype == pl.Duration:
            counts = plain.dt.total_microseconds().to_numpy() / 86_400e6
        else:
            numbers = unnamed(as_number(values, self.missing_codes))
            if len(wrong := numbers.filter(numbers.abs() > (24 if is_clock else _MOST_DAYS))):
                was, unit = ("a time of day", "hours") if is_clock else ("a duration", "days")
                raise DataError(
                    f'Column "{self.name}" was {was} in training, but now holds plain numbers '
                    f"that cannot be {unit}: {examples(wrong)}. Export it as {was}, or in {unit}."
                )
            return values
        return pl.Series(values.name, counts, nan_to_null=True)

    def key(self, values: pl.Series) -> pl.Series:
        """Return the values as identifiers of a group or a joined row. A missing code is null."""
        named = values.alias(self.name)
        if self.spelt and unnamed(values).dtype == pl.String:
            named = as_number(named, self.missing_codes)
        elif self.missing_codes:
            named = _null_where(
                unnamed(values), unnamed(as_text(named, self.missing_codes)).is_null()
            )
        return unnamed(as_entity(named, self.name))

    @property
    def codes(self) -> list[str]:
        """Return the missing codes that can be told apart, each as the text of a level."""
        if self.kind not in ("integer", "number", "text"):
            return []
        texts = (str(code).strip() for code in self.missing_codes)
        known = (
            text if (n := code_number(text)) is None else repr(n + 0.0).removesuffix(".0")
            for text in texts
        )
        return list(dict.fromkeys(filter(None, known)))

    def has_code(self, values: pl.Series, code: str) -> pl.Series:
        """Return whether each value is missing because it is this one of `codes`."""
        plain = unnamed(values)
        if code_number(code) is None:
            if plain.dtype != pl.String:
                return pl.repeat(False, len(plain), eager=True)
            return plain.str.strip_chars().eq_missing(code)
        if plain.dtype == pl.String:
            plain = plain.str.strip_chars().cast(pl.Float64, strict=False)
        is_equal = as_number(plain).is_in(numeric_codes([code], plain.dtype)).fill_null(False)
        return is_equal & self.clean(values).is_null()


def code_number(code: str) -> float | None:
    """Return the finite number that a missing code spells, or None if it is a word."""
    return next(filter(math.isfinite, numeric_codes([code], pl.Float64())), None)


def trimmed(series: pl.Series) -> pl.Series:
    """Return text without the white space at its ends, and any other type as it is."""
    values = unnamed(series)
    return values.str.strip_chars().alias(series.name) if values.dtype == pl.String else series


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the name, which Polars would take for a pattern if it were `*` or `^...$`."""
    plain = series.alias("")
    is_coded = isinstance(series.dtype, pl.Categorical | pl.Enum)
    return plain.cast(pl.String) if is_coded else plain


def _by_level(convert: Callable[[pl.Series], pl.Series], coded: pl.Series) -> pl.Series:
    """Convert each distinct text of a Categorical once, and give every row the result."""
    table = coded.rechunk().to_arrow()
    levels = pl.Series(table.dictionary).append(pl.Series([None], dtype=pl.String))
    codes = table.indices.fill_null(len(levels) - 1) if table.null_count else table.indices
    try:
        return convert(levels.alias(coded.name)).gather(pl.Series(codes))
    except DataError:  # only a level that some row has may be refused
        return convert(unnamed(coded).alias(coded.name))


@lru_cache(maxsize=256)
def _are_clean(column: Column, levels: frozenset[str | None]) -> bool:
    """Say whether cleaning leaves these levels unchanged. It is cached, since every block asks."""
    texts = pl.Series(list(levels), dtype=pl.String)
    return column._cleaned(texts).equals(texts)


def examples(values: pl.Series) -> str:
    """List the first few distinct values for a message."""
    distinct = values.unique().sort()
    shown = ", ".join(
        "null" if value is None else f'"{value}"' if isinstance(value, str) else str(value)
        for value in distinct.head(_SHOWN)
    )
    return shown + (f" and {len(distinct) - _SHOWN:,} more" if len(distinct) > _SHOWN else "")


def exact_below(dtype: pl.DataType) -> float:
    """Return the size from which a float of this type no longer tells whole numbers apart."""
    return 2.0 ** (11 if dtype == pl.Float16 else 24 if dtype == pl.Float32 else 53)


def as_number(series: pl.Series, missing_codes: Codes = ()) -> pl.Series:
    """Return Float64, with null for NaN, infinities, blank text and the missing codes."""
    values = unnamed(series)
    if values.dtype.is_temporal() or values.dtype.is_nested() or values.dtype in _OPAQUE:
        raise _mistyped(series, "numbers")
    codes = numeric_codes(missing_codes, values.dtype) if missing_codes else []
    if values.dtype == pl.String:
        values = _parse_numbers(values, missing_codes, series.name)
    elif values.dtype.is_decimal():
        values = values.cast(pl.String)
    may_be_infinite = values.dtype.is_float()
    values = values.cast(pl.Float64)
    if may_be_infinite and not math.isfinite(values.sum()):  # a quick test, as most are clean
        values = _null_where(values, ~values.is_finite())
    if codes:
        values = _null_where(values, values.is_in(codes))
    return values.alias(series.name)


def as_text(
    series: pl.Series, missing_codes: Codes = (), *, trim: bool = True, blank: bool = False
) -> pl.Series:
    """Return categories as String, with null for NaN, blank text and the missing codes.

    1, 1.0 and "1" all give "1". Text loses its padding, unless `trim` is false. With `blank`,
    blank text is kept, unless it is one of the codes.
    """
    values = unnamed(series)
    if values.dtype.is_nested() or values.dtype == pl.Object:
        raise _mistyped(series, "text")
    if isinstance(values.dtype, pl.Decimal) and values.dtype.scale == 0:
        values = values.cast(pl.Int128)  # as the files' reader does: a float would merge long codes
    if values.dtype.is_float() or values.dtype.is_decimal():
        numbers = as_number(values, missing_codes)
        is_whole = (_VALUE.floor() == _VALUE) & (_VALUE.abs() < 2.0**63)
        fraction = _VALUE.cast(pl.Float32) if values.dtype == pl.Float32 else _VALUE
        text = pl.when(is_whole).then(_VALUE.cast(pl.Int64, strict=False).cast(pl.String))
        return _apply(numbers, text.otherwise(fraction.cast(pl.String))).alias(series.name)
    text_codes = [code.strip() for code in missing_codes if isinstance(code, str)]
    values = values.dt.to_string("iso") if values.dtype == pl.Duration else values.cast(pl.String)
    stripped = values.str.strip_chars()
    missing = stripped.is_in(
        pl.Series(text_codes if blank else ["", *text_codes], dtype=pl.String).implode()
    )
    if codes := [float(code) for code in missing_codes if not isinstance(code, str)]:
        missing |= stripped.cast(pl.Float64, strict=False).is_in(codes)
    return _null_where(stripped if trim else values, missing).alias(series.name)


def as_flag(series: pl.Series, missing_codes: Codes = ()) -> pl.Series:
    """Return Boolean, from any form that an event may have."""
    if series.dtype == pl.Boolean:
        return series
    flags, unknown = _look_up(unnamed(as_text(series, missing_codes)), FLAG_WORDS)
    if len(unknown):
        raise DataError(
            f'Column "{series.name}" must hold true/false or 0/1, as it did in training, but it '
            f"holds {examples(unknown)}. Correct those values."
        )
    return flags.alias(series.name)


def as_moment(series: pl.Series, missing_codes: Codes = ()) -> pl.Series:
    """Return dates or timestamps as they are, and read text such as 2024-12-31 as them."""
    if series.dtype in (pl.Date, pl.Datetime):
        return series
    text = unnamed(as_text(series, missing_codes))
    if text.count() and unnamed(series).dtype != pl.String:
        raise _mistyped(series, "dates or timestamps")
    times = parse_times(text)
    if len(unread := text.filter(times.is_null() & text.is_not_null())):
        raise DataError(
            f'Column "{series.name}" must hold dates or timestamps, but it holds '
            f"{examples(unread)}. Export it as dates, or as text such as 2024-12-31."
        )
    has_clock = (text.str.len_bytes() > len("2024-12-31")).any()
    return (times if has_clock else times.dt.date()).alias(series.name)


def parse_times(text: pl.Series) -> pl.Series:
    """Return the timestamp that each ISO text without a zone spells, or else null."""
    plain = _VALUE.str.strip_chars().str.replace("T", " ").str.extract(r"^(\d{4}-.*)$")
    parsed = (plain.str.to_datetime(form, time_unit="us", strict=False) for form in _TIME_FORMATS)
    return _apply(text, pl.coalesce(parsed))


def as_event(series: pl.Series, name: str, key: str = "data.event") -> pl.Series:
    """Return Boolean, with null for NaN and blank text. `name` is the column's, for messages."""
    values = unnamed(series)
    if values.dtype == pl.Boolean:
        return series
    if values.dtype.is_numeric():
        numbers = values.cast(pl.Float64).fill_nan(None)
        events, unknown = numbers == 1, values.filter((numbers != 0) & (numbers != 1))
    else:
        events, unknown = _look_up(values, FLAG_WORDS | {"": None, "nan": None})
    if len(unknown):
        raise DataError(
            f'{key}: column "{name}" must hold 0/1, true/false or yes/no, but it holds '
            f"{examples(unknown)}. Recode it, or make {key} a SQL condition that is true "
            f"for an {key.removeprefix('data.')}."
        )
    return events.alias(series.name)


def as_validation(series: pl.Series, name: str) -> pl.Series:
    """Return Boolean: true for "validation" and false for "train"."""
    values = unnamed(series)
    validation, _ = _look_up(values, _SPLITS)
    if validation.has_nulls():
        raise DataError(
            f'split.column: column "{name}" must hold "train" or "validation" in every row, but '
            f"it holds {examples(values.filter(validation.is_null()))}. Recode those rows."
        )
    return validation.alias(series.name)


def as_entity(series: pl.Series, name: str) -> pl.Series:
    """Return identifiers as Int64, or as String if they are text or may not fit in Int64.

    The result's type depends only on the type of `series`. NaN and blank text are null.
    """
    values = unnamed(series)
    dtype = values.dtype
    if dtype.is_float():
        values = values.fill_nan(None)
        inexact = values.filter((values != values.floor()) | (values.abs() >= exact_below(dtype)))
        if len(inexact):
            raise DataError(
                f'data.entity: column "{name}" holds floats that are fractional or too large to be '
                f"exact, such as {examples(inexact)}, so entities could be confused. "
                "Export it as integers or text."
            )
        values = values.cast(pl.Int64)
    elif dtype.is_nested() or dtype == pl.Binary:
        raise DataError(f'data.entity: column "{name}" is {dtype}. Use integers or text.')
    elif _fits_int64(dtype):
        values = values.cast(pl.Int64)
    else:
        values = as_text(values.cast(pl.String))
    return values.alias(series.name)


def _as_numerals(text: pl.Series) -> pl.Series:
    """Spell numbers as `as_text` does, so that "07" and "7.0" are the level "7". Words stay."""
    values = unnamed(text)
    numbers = values.cast(pl.Float64, strict=False)
    is_exact = (numbers.abs() < exact_below(pl.Float64())).fill_null(False)
    return as_text(numbers).zip_with(is_exact, values).alias(text.name)


def _as_printed(numbers: pl.Series) -> pl.Series:
    """Read each value that is a float32 as the decimal that it prints as.

    The float32 0.7 is 0.69999999 in float64, and would fail a card's rule `x >= 0.7`.
    """
    narrow = _VALUE.cast(pl.Float32)
    is_narrow = narrow.cast(pl.Float64) == _VALUE
    printed = pl.when(is_narrow).then(narrow.cast(pl.String).cast(pl.Float64)).otherwise(_VALUE)
    return _apply(numbers, printed).alias(numbers.name)


def _mistyped(series: pl.Series, needed: str) -> DataError:
    return DataError(
        f'Column "{series.name}" is {series.dtype}, but the model reads it as {needed}. '
        f"Export it as {needed}."
    )


def _fits_int64(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Decimal):
        return dtype.scale == 0 and (dtype.precision or 38) <= 18
    return dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128)


def _apply(values: pl.Series, expression: pl.Expr) -> pl.Series:
    return values.to_frame("value").select(expression).to_series().alias("")


def _null_where(values: pl.Series, mask: pl.Series) -> pl.Series:
    return values.set(mask.fill_null(False), None) if mask.any() else values


def numeric_codes(codes: Codes, dtype: pl.DataType) -> list[float]:
    """Return the codes as a column stores them.

    A Float64 column may have been widened from Float32 files, so fractions match at both widths.
    """
    parsed = pl.Series([str(code).strip() for code in codes], dtype=pl.String)
    exact = parsed.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    rounded = exact if dtype == pl.Float32 else exact[exact != np.floor(exact)]
    with np.errstate(over="ignore"):
        return [*exact.tolist(), *rounded.astype(np.float32).tolist()]


def _parse_numbers(values: pl.Series, codes: Codes, name: str) -> pl.Series:
    text = as_text(values, codes)
    numbers = text.cast(pl.Float64, strict=False)
    unparsed = text.filter(numbers.is_null() & text.is_not_null())
    if len(unparsed):
        raise DataError(
            f'Column "{name}" must hold numbers, but it holds {examples(unparsed)}. '
            "Write numbers as 1234.5, with no separator, currency or percent sign. List words "
            "that mean missing in data.missing_codes."
        )
    return numbers


def _look_up(values: pl.Series, words: Mapping[str, bool | None]) -> tuple[pl.Series, pl.Series]:
    """Translate words, whatever their case and padding. Also return the values not recognised."""
    text = values.cast(pl.String)
    distinct = text.unique().drop_nulls()
    folded = distinct.str.strip_chars().str.to_lowercase()

    def spellings(meaning: bool) -> list[str]:
        return distinct.filter(folded.is_in([w for w in words if words[w] is meaning])).to_list()

    is_true, is_false = text.is_in(spellings(True)), text.is_in(spellings(False))
    return _null_where(is_true, ~(is_true | is_false)), distinct.filter(~folded.is_in(list(words)))
