"""Look at the values of a table's text columns, and sort them by what they spell."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from rareselect.panel.preview import Preview
from rareselect.source.dataset import Source
from rareselect.source.reader import long_texts, read_partition
from rareselect.source.values import Codes, as_text, parse_times, unnamed

MOST_SPELLINGS = 50  # A model lists a column's levels only if it has no more than this.
_KEPT = 4 * MOST_SPELLINGS
_COLUMNS_AT_ONCE = 8
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_SIGNS = r"[-+−(\s]*"  # noqa: RUF001
_CURRENCY = r"([A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?)?"
_DIGITS = r"([0-9]{1,3}([,.'’\s][0-9]{3})+|[0-9]{1,2}(,[0-9]{2})+,[0-9]{3}|[0-9]+)([.,][0-9]+)?"  # noqa: RUF001
_FORMATTED = rf"^{_SIGNS}{_CURRENCY}{_SIGNS}{_DIGITS}\s*(%|{_CURRENCY})[-)]?$"
_MISSING_WORDS = (
    "na",
    "n/a",
    "#n/a",
    "n.a.",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
    ".",
    "-",
    "?",
    "missing",
    "unknown",
    "inf",
    "-inf",
)


@dataclass
class Texts:
    """The distinct values of a text column, by sort.

    Only a sample of each sort is kept. It is chosen by hash, so that it does not depend on the
    order of the rows. `formatted` are numbers such as "1,200" or "5%", `padded` are such as
    "007", and `absent` are words such as "N/A". `rows` counts each level while there are few.
    """

    numbers: list[str] = field(default_factory=list)
    formatted: list[str] = field(default_factory=list)
    padded: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    rows: dict[str, int] | None = field(default_factory=dict)
    has_upper: bool = False
    has_lower: bool = False

    def add(self, values: pl.Series, codes: Codes = ()) -> None:
        """Take in more of the column's values, without those that are missing."""
        counts = unnamed(values).alias("text").value_counts(name="rows")
        counts = counts.with_columns(as_text(counts["text"], codes)).drop_nulls()
        if self.rows is not None:
            for text, rows in counts.head(_KEPT + 1).iter_rows():
                self.rows[text] = self.rows.get(text, 0) + rows
            self.rows = self.rows if max(len(self.rows), counts.height) <= _KEPT else None
        rest = counts["text"]
        self.has_upper |= rest.str.contains(r"\p{Lu}").any()
        self.has_lower |= rest.str.contains(r"\p{Ll}").any()
        if len(self.words) == _KEPT:  # It is plainly text, whatever else it holds.
            return
        for kept, test in (
            (self.padded, lambda text: text.str.contains(r"^0[0-9]+$")),
            (self.numbers, lambda text: text.str.contains(_NUMBER)),
            (self.formatted, lambda text: text.str.contains(_FORMATTED)),
            (self.absent, lambda text: text.str.to_lowercase().is_in(_MISSING_WORDS)),
            (self.times, lambda text: parse_times(text).is_not_null()),
            (self.words, lambda text: text.is_not_null()),
        ):
            is_of_sort = test(rest)
            seen = pl.concat([rest.filter(is_of_sort), pl.Series(kept, dtype=pl.String)]).unique()
            kept[:] = sorted(seen.filter(seen.hash().is_in(seen.hash().bottom_k(_KEPT).implode())))
            rest = rest.filter(~is_of_sort)


def survey_texts(
    source: Source, names: Collection[str], codes: Mapping[str, Codes]
) -> dict[str, Texts]:
    """Survey those of the named columns that hold short texts, in all of the table's `Preview`."""
    texts = [name for name in names if source.columns[name].dtype == pl.String]
    if not texts or not source.rows:
        return {}
    short = sorted(set(texts) - long_texts(source, texts).keys())
    found = {name: Texts() for name in short}
    for partition in Preview.of(source).partitions:
        for start in range(0, len(short), _COLUMNS_AT_ONCE):
            for values in read_partition(partition, short[start:][:_COLUMNS_AT_ONCE]):
                found[values.name].add(values, codes.get(values.name, ()))
    return found
