"""Look at the values of a table's text columns, and sort them by what they spell."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import polars as pl
import pyarrow as pa

from rareselect.panel.preview import Preview
from rareselect.source.dataset import Partition, Source
from rareselect.source.reader import long_texts, read_partition
from rareselect.source.values import Codes, as_text, parse_times, unnamed
from rareselect.stats.arrays import Ints

MOST_SPELLINGS = 50  # A model lists a column's levels only if it has no more than this.
_FEWEST_OWNERS = 10  # A level that fewer entities hold could name a person, so it is not listed.
_KEPT = 4 * MOST_SPELLINGS
_MOST_STORED = 10 * _KEPT  # distinct values, of which some may be blanks or missing codes
_COLUMNS_AT_ONCE = 8
_GLANCE_ROWS = 4096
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
    _cleaned: dict[str, str | None] = field(default_factory=dict, repr=False, compare=False)

    def is_common(self, level: str) -> bool:
        """Say whether so many entities hold a level that a model may list it."""
        return len(self.owners.get(level, ())) >= _FEWEST_OWNERS

    def add(
        self,
        counts: Mapping[str, int] | None,
        read: Callable[[], pl.Series],
        codes: Codes,
        entities: Callable[[], pl.Series],
    ) -> None:
        """Take in more of the column's values, without those that are missing.

        If the `counts` of the stored values are known already, the values seldom need be `read`.
        """
        if self.rows is not None:
            if counts is None:
                table = read().value_counts(name="rows").drop_nulls()
                counts = dict(table.iter_rows()) if table.height <= _MOST_STORED else None
            if counts is not None and len(levels := self._levels(counts, codes)) <= _KEPT:
                if new := [text for text in levels.values() if text not in self.rows]:
                    self._sort(pl.Series(new))
                for raw, text in levels.items():
                    self.rows[text] = self.rows.get(text, 0) + counts[raw]
                self._count_owners(read, levels, entities)
                self.rows = self.rows if len(self.rows) <= _KEPT else None
                return
        self.rows = None
        if not (len(self.words) == _KEPT and self.has_upper and self.has_lower):
            self._sort(as_text(read().unique(), codes).drop_nulls())

    def _levels(self, stored: Collection[str], codes: Codes) -> dict[str, str]:
        """Return the level of each stored value that is not missing."""
        if new := [raw for raw in stored if raw not in self._cleaned]:
            self._cleaned.update(zip(new, as_text(pl.Series(new), codes), strict=True))
        return {raw: text for raw in stored if (text := self._cleaned[raw]) is not None}

    def _count_owners(
        self,
        read: Callable[[], pl.Series],
        levels: dict[str, str],
        entities: Callable[[], pl.Series],
    ) -> None:
        for rows in (_GLANCE_ROWS, None):  # the first rows settle nearly every level
            if rare := [raw for raw, level in levels.items() if not self.is_common(level)]:
                held = pl.DataFrame({"raw": read(), "owner": entities()}).lazy().slice(0, rows)
                owners = pl.col("owner").unique().head(_FEWEST_OWNERS)
                some = held.filter(pl.col("raw").is_in(rare)).group_by("raw").agg(owners)
                for raw, found in some.collect().iter_rows():
                    self.owners.setdefault(levels[raw], set()).update(found)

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
    coded = short
    for partition in Preview.of(source).partitions:
        entities = cache(partial(_entities, partition, entity, first_row))
        first_row += partition.rows
        counts = _count_coded(partition, coded)
        coded = [name for name in counts if found[name].rows is not None]
        plain = [name for name in short if name not in counts]
        groups = [plain[at:][:_COLUMNS_AT_ONCE] for at in range(0, len(plain), _COLUMNS_AT_ONCE)]
        for group in [*groups, *([name] for name in counts)]:
            table = cache(partial(read_partition, partition, group))
            for name in group:
                read = partial(_column, table, name)
                found[name].add(counts.get(name), read, codes.get(name, ()), entities)
    return found


def _column(table: Callable[[], pl.DataFrame], name: str) -> pl.Series:
    return unnamed(table().get_column(name)).alias("raw")


def _count_coded(partition: Partition, names: list[str]) -> dict[str, Counter[str]]:
    """Count the values of those columns that are stored as codes of a few texts, undecoded."""
    found = {name: list[tuple[pa.Array, Ints]]() for name in names}
    rows = Counter[str]()

    def observe(_: int, table: pa.Table) -> None:
        for name in found.keys() & table.column_names:
            for chunk in table.column(name).chunks:
                if _is_coded_text(chunk):
                    rows[name] += len(chunk)
                    places = np.from_dlpack(chunk.indices.drop_null())
                    found[name].append((chunk.dictionary, np.bincount(places)))

    read_partition(partition, names, np.zeros(0, np.int64), observe)
    counts = {name: Counter[str]() for name in names if rows[name] == partition.rows}
    for name, counter in counts.items():
        for texts, numbers in found[name]:
            for text, number in zip(texts.to_pylist(), numbers.tolist(), strict=False):
                if number and text is not None:
                    counter[text] += number
    return counts


def _is_coded_text(values: pa.Array) -> bool:
    return (
        pa.types.is_dictionary(values.type)
        and values.type.value_type in (pa.string(), pa.large_string())
        and len(values.dictionary) <= _KEPT
    )


def _entities(partition: Partition, entity: str | None, first_row: int) -> pl.Series:
    """Return each row's entity. In a table that has none, each row is its own."""
    if entity and entity in partition.columns and partition.columns[entity].dtype is not None:
        return unnamed(read_partition(partition, [entity]).to_series())
    return pl.int_range(first_row, first_row + partition.rows, eager=True)
