"""Look at the values of a table's text columns, and sort them by what they spell."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import polars as pl

from rareselect.panel.preview import Preview
from rareselect.source.dataset import Partition, Source
from rareselect.source.reader import long_texts, read_partition
from rareselect.source.values import Codes, as_text, parse_times, unnamed

MOST_SPELLINGS = 50  # A model lists a column's levels only if it has no more than this.
_FEWEST_OWNERS = 10  # A level that fewer entities hold could name a person, so it is not listed.
_KEPT = 4 * MOST_SPELLINGS
_COLUMNS_AT_ONCE = 8
_SIGNS = r"[-+−(\s]*"  # noqa: RUF001
_CURRENCY = r"([A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?)?"
_DIGITS = r"([0-9]{1,3}([,.'’\s][0-9]{3})+|[0-9]{1,2}(,[0-9]{2})+,[0-9]{3}|[0-9]+)([.,][0-9]+)?"  # noqa: RUF001
_UNIT = r"%|(?i:(day|week|month|year|yr|point|pt)s?|bps|km|kg)"
_FORMATTED = rf"^{_SIGNS}{_CURRENCY}{_SIGNS}{_DIGITS}\s*({_UNIT}|{_CURRENCY})[-)]?$"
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
    "007", and `absent` are words such as "N/A". `rows` counts each level while there are few,
    and `owners` has some of the entities that hold it.
    """

    numbers: list[str] = field(default_factory=list)
    formatted: list[str] = field(default_factory=list)
    padded: list[str] = field(default_factory=list)
    times: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    rows: dict[str, int] | None = field(default_factory=dict)
    owners: dict[str, set[object]] = field(default_factory=dict)
    has_upper: bool = False
    has_lower: bool = False

    def is_common(self, level: str) -> bool:
        """Say whether so many entities hold a level that a model may list it."""
        return len(self.owners.get(level, ())) >= _FEWEST_OWNERS

    def add(self, values: pl.Series, codes: Codes, entities: Callable[[], pl.Series]) -> None:
        """Take in more of the column's values, without those that are missing."""
        values = unnamed(values).alias("raw")
        if self.rows is not None:
            counts = values.value_counts(name="rows")
            counts = counts.with_columns(text=as_text(counts["raw"], codes)).drop_nulls()
            if counts.height <= _KEPT:
                self._sort(counts["text"].filter([t not in self.rows for t in counts["text"]]))
                for _, rows, text in counts.iter_rows():
                    self.rows[text] = self.rows.get(text, 0) + rows
                self._count_owners(values, dict(counts["raw", "text"].iter_rows()), entities)
                self.rows = self.rows if len(self.rows) <= _KEPT else None
                return
        self.rows = None
        self._sort(as_text(values, codes).drop_nulls())

    def _count_owners(
        self, values: pl.Series, levels: dict[str, str], entities: Callable[[], pl.Series]
    ) -> None:
        if rare := [raw for raw, level in levels.items() if not self.is_common(level)]:
            held = pl.DataFrame({"raw": values, "owner": entities()}).filter(values.is_in(rare))
            some = held.group_by("raw").agg(pl.col("owner").unique().head(_FEWEST_OWNERS))
            for raw, owners in some.iter_rows():
                self.owners.setdefault(levels[raw], set()).update(owners)

    def _sort(self, rest: pl.Series) -> None:
        self.has_upper = self.has_upper or rest.str.contains(r"\p{Lu}").any()
        self.has_lower = self.has_lower or rest.str.contains(r"\p{Ll}").any()
        if len(self.words) == _KEPT:  # It is plainly text, whatever else it holds.
            return
        for kept, test in (
            (self.padded, lambda text: text.str.contains(r"^0[0-9]+$")),
            (self.numbers, lambda text: text.cast(pl.Float64, strict=False).is_finite()),
            (self.formatted, lambda text: text.str.contains(_FORMATTED)),
            (self.absent, lambda text: text.str.to_lowercase().is_in(_MISSING_WORDS)),
            (self.times, lambda text: parse_times(text).is_not_null()),
            (self.words, lambda text: text.is_not_null()),
        ):
            if len(rest) and (is_of_sort := test(rest).fill_null(False)).any():
                seen, known = rest.filter(is_of_sort), pl.Series(kept, dtype=pl.String)
                if len(kept) == _KEPT:
                    seen = seen.filter(seen.hash() < known.hash().max())
                seen = pl.concat([seen, known]).unique()
                kept[:] = sorted(seen.gather(seen.hash().arg_sort().head(_KEPT)))
                rest = rest.filter(~is_of_sort)


def survey_texts(
    source: Source, names: Collection[str], codes: Mapping[str, Codes], entity: str | None
) -> dict[str, Texts]:
    """Survey those of the named columns that hold short texts, in all of the table's `Preview`."""
    texts = [name for name in names if source.columns[name].dtype == pl.String]
    if not texts or not source.rows:
        return {}
    short = sorted(set(texts) - long_texts(source, texts).keys())
    found, first_row = {name: Texts() for name in short}, 0
    for partition in Preview.of(source).partitions:
        entities = cache(partial(_entities, partition, entity, first_row))
        first_row += partition.rows
        for start in range(0, len(short), _COLUMNS_AT_ONCE):
            for values in read_partition(partition, short[start:][:_COLUMNS_AT_ONCE]):
                found[values.name].add(values, codes.get(values.name, ()), entities)
    return found


def _entities(partition: Partition, entity: str | None, first_row: int) -> pl.Series:
    """Return each row's entity. In a table that has none, each row is its own."""
    if entity and entity in partition.columns and partition.columns[entity].dtype is not None:
        return unnamed(read_partition(partition, [entity]).to_series())
    return pl.int_range(first_row, first_row + partition.rows, eager=True)
