"""Refuse a log in which a file, a period or a day was loaded more than once.

Two identical payments are two payments. But where rows were loaded twice, nearly all of them occur
an even number of times, which chance does not explain. Rows are sampled by their hash, so that a
row's copies are sampled with it, and the sample does not depend on the layout.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import polars as pl

from rareselect.config.data import Period
from rareselect.errors import Finding
from rareselect.panel.joins.logs.rows import NO_DAY, LogRows
from rareselect.panel.joins.spec import Join, quoted
from rareselect.panel.periods import period_text
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition, Source
from rareselect.source.reader import read_partition

SAMPLED_ROWS = 200_000
_MOST_COPIES = 64  # of a row in the sample. With more, it is one of a log's ordinary repeats.
_MULTIPLES = (2, 3, 5)  # one of which divides any likely number of loads
_NEARLY_ALL, _MOST_KINDS, _FEWEST_ROWS = 0.9, 0.8, 5
_EVIDENCE = 16  # nats, so that chance does as much about once in ten million times
_GROUPINGS = ("file", "period", "day", "all")
_FEWEST_KINDS = 20  # of time and values, among a period's repeats, for them to need no more proof
_LOAD_STAMP = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # the start of a word, so that "profile" is no file
    r"(?i:(?:up|re)?load|ingest|batch|extract|export|import(?!an)|etl|(?:source)?file|run_?id)"
)


def sample_rows(rows: LogRows, number: int, partition: Partition, share: float) -> pl.DataFrame:
    """Return about this share of a partition's rows, each with its place and its hash."""
    columns = [*rows.keys, *map(pl.Series, (rows.instant, rows.level, *rows.values))]
    hashes = exchange.positional(columns).hash_rows().to_numpy()
    taken = np.flatnonzero(hashes <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
    positions = rows.positions[taken]
    ends = list(accumulate(extent.rows for extent in partition.extents))
    files = pl.Series([extent.file.name for extent in partition.extents], dtype=pl.String)
    values = [pl.Series(each[taken]) for each in (rows.level, *rows.values)]
    sample = {
        "hash": hashes[taken],
        "values": exchange.positional(values).hash_rows(),
        "instant": rows.instant[taken],
        "partition": np.full(len(taken), number),
        "row": positions,
        "file": files.gather(np.searchsorted(ends, positions, side="right")),
        "period": rows.period[taken],
        "day": rows.day[taken],
    }
    return pl.DataFrame(sample).filter(pl.len().over("hash") <= _MOST_COPIES)


def copy_findings(
    engine: Engine,
    join: Join,
    source: Source,
    partitions: Sequence[Partition],
    sample: pl.DataFrame,
    period: Period | None,
) -> Iterator[Finding]:
    """Report what was loaded twice, given the samples of all the partitions.

    The samples' hashes cover only what the features read. Rows that seem to be copies are compared
    again in their other columns, such as an identifier, but for those that could describe a load.
    A period that stands out from the rest needs no such proof, since a load may number its rows.
    """
    suspects = list(_repeated(sample))
    if not suspects:
        return
    if not (found := [each for each in suspects if _stands_out(each[0], each[2], sample)]):
        hashes = pl.concat(rows["hash"] for *_, rows in suspects)
        sample = _compared_in_full(engine, join, source, partitions, sample, hashes)
        found = list(_repeated(sample))
    for grouping, multiple, rows in found:
        files = sample.filter(pl.col("hash").is_in(rows["hash"].implode()))["file"].unique().sort()
        where = _described(join, grouping, rows, period)
        if where is None or (grouping == "file" and len(files) == 1 and len(source.files) == 1):
            continue
        held = f" The copies are in {quoted(files[:3])}{' and others' * (len(files) > 3)}."
        message = (
            f'In the log "{join.name}", nearly every row{where} occurs '
            f"{'twice' if multiple == 2 else f'{multiple} times'} with the same key, time and "
            f"values, as if it had been loaded more than once.{held * (len(source.files) > 1)} "
            f'Remove the copies. If they are all real, add "{join.name}" to data.trust.'
        )
        yield Finding("log_loaded_twice", message)
        return


def _stands_out(grouping: str, rows: pl.DataFrame, sample: pl.DataFrame) -> bool:
    """Say whether the repeats are varied, and fill under half of the log's periods."""
    if grouping != "period" or 2 * rows["period"].n_unique() >= sample["period"].n_unique():
        return False
    return rows.n_unique(["instant", "values"]) >= _FEWEST_KINDS * rows["period"].n_unique()


def _compared_in_full(
    engine: Engine,
    join: Join,
    source: Source,
    partitions: Sequence[Partition],
    sample: pl.DataFrame,
    hashes: pl.Series,
) -> pl.DataFrame:
    """Return the sample with these hashes replaced by ones that cover the other columns too."""
    is_suspect = pl.col("hash").is_in(hashes.unique().implode())
    read = {*join.table_keys, *join.stored_columns}
    folders = source.folder_keys
    names = [
        name
        for name, column in source.columns.items()
        if column.dtype is not None
        if name in read
        or not (name in folders or column.dtype.is_temporal() or _LOAD_STAMP.search(name))
    ]
    parts = sample.filter(is_suspect).partition_by("partition")
    orders = [(partitions[part["partition"][0]], part) for part in parts]
    rehashed = engine.map(partial(_rehash, names), orders, "Comparing repeated rows")
    return pl.concat([sample.filter(~is_suspect), *rehashed])


def _described(join: Join, grouping: str, rows: pl.DataFrame, period: Period | None) -> str | None:
    """Say which rows these are, in words that follow "every row"."""
    if grouping == "all":
        return ""
    if grouping == "file":
        return f' of "{max(rows["file"])}"'
    first = int(rows[grouping].to_numpy().min())
    if grouping == "day":
        return None if first == NO_DAY else f" dated {period_text(first, 'day', 'date')}"
    start = period_text(first, period, join.time_format or "integer")
    return f" of the {(period or 'period').replace('_', ' ')} {start}"


def _repeated(sample: pl.DataFrame) -> Iterator[tuple[str, int, pl.DataFrame]]:
    """Yield each way of grouping the rows under which some groups are repeated, with their rows.

    The evidence is the likelihood ratio of a group's share of repeated rows, against the share in
    the rest of the log. Chance alone makes at most half of the rows occur an even number of times.
    """
    sample = sample.with_columns(copies=pl.len().over("hash"), all=0)
    if (sample["copies"] > 1).sum() < _FEWEST_ROWS:
        return
    for grouping in _GROUPINGS:
        distinct = sample.unique([grouping, "hash"])
        for multiple in _MULTIPLES:
            is_repeated = pl.col("copies") % multiple == 0
            groups = distinct.group_by(grouping).agg(rows=pl.len(), repeated=is_repeated.sum())
            rows, repeated = (groups[n].to_numpy().astype(float) for n in ("rows", "repeated"))
            share = repeated / rows
            others = share < _NEARLY_ALL
            usual = min(0.5, (repeated[others].sum() + 1) / (rows[others].sum() + 2))
            with np.errstate(divide="ignore", invalid="ignore"):
                parts = (share, usual), (1 - share, 1 - usual)
                evidence = rows * sum(np.nan_to_num(p * np.log(p / q)) for p, q in parts)
            found = groups.filter(~others & (rows >= _FEWEST_ROWS) & (evidence > _EVIDENCE))
            if found.height:  # Two fees on each account may fill a day, but leave the rest single.
                kinds = distinct.group_by(grouping, "values").agg(share=is_repeated.mean())
                kinds = kinds.group_by(grouping).agg((pl.col("share") > 0.5).mean())
                found = found.join(kinds.filter(pl.col("share") >= _MOST_KINDS), grouping)
            if found.height:
                yield grouping, multiple, sample.join(found.select(grouping), grouping)


def _rehash(names: list[str], order: tuple[Partition, pl.DataFrame]) -> pl.DataFrame:
    partition, sample = order
    rows = exchange.positional(read_partition(partition, names, sample["row"].to_numpy()))
    return sample.with_columns(hash=rows.hash_rows())
