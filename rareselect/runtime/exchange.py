"""Frames that pass between tasks, through Arrow files in the work folder.

If every receiver read from every sender, the reads would grow with the square of the rows. So a
sender writes one file with a batch for each of a fixed number of lanes. The senders are divided
into teams, and a relay task sorts one team's rows of one lane by receiver, into one file. A
receiver then reads one file for each team.

There are as many teams as keep every worker busy, and only the relays and their files know how
many. For given workers, tasks, files and reads are in proportion to the senders and the receivers.
See docs/scale.md.
"""

import os
import struct
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rareselect.runtime import store
from rareselect.runtime.engine import Engine

LANES = 16
_ADDRESS = "receiver"
_SMALLEST_RUN = 2**20  # bytes
# A relay's file opens with one of these for each receiver: the number of teams, and the start and
# the size of that receiver's rows.
_ENTRY = struct.Struct("<3Q")
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


@dataclass(frozen=True)
class Exchange:
    """Rows on their way from numbered senders to numbered receivers, through `folder`.

    Every sender must `send`, then `deliver` runs, and then each receiver may `receive`. A task
    never removes a file, so any of them can run again after its worker has died.
    """

    folder: str
    senders: int
    receivers: int

    @property
    def is_direct(self) -> bool:
        """Whether one side is so small that lanes would save no reads."""
        return min(self.senders, self.receivers) <= LANES

    def send(self, sender: int, frame: pl.DataFrame, receiver: NDArray[np.integer]) -> None:
        """Write all of a sender's rows, each for its own receiver."""
        if self.is_direct:
            _route(self._sent(sender), frame, receiver, self.receivers)
            return
        address = pl.Series(_ADDRESS, receiver.astype(np.min_scalar_type(self.receivers)))
        lane = receiver.astype(np.int64) * LANES // self.receivers
        _route(self._sent(sender), frame.hstack([address]), lane, LANES)

    def receive(self, receiver: int) -> pl.DataFrame:
        """Return a receiver's rows by sender, and each sender's in the order that it gave them."""
        if self.is_direct:
            return receive(map(self._sent, range(self.senders)), receiver)
        teams, tables = self._relayed_to(receiver, 0)
        for team in range(1, teams):
            tables += self._relayed_to(receiver, team)[1]
        return _frame(tables)

    def sent_by(self, sender: int) -> pl.DataFrame:
        """Return a sender's own rows, in no order. This is possible only before `deliver`."""
        with store.reading(self._sent(sender)) as file:
            table = pa.ipc.open_file(file, options=_ONE_THREAD).read_all()
        return _frame([table if self.is_direct else table.drop_columns(_ADDRESS)])

    def discard(self) -> None:
        """Free the files, once every receiver has finished."""
        store.remove(self.folder)

    def relay(self, lane: int, team: int, teams: int, run_bytes: int) -> None:
        """Write what one of `teams` equal teams of senders sent to a lane, in order of receiver.

        The rows need not fit in memory. Runs of them are sorted by receiver into a temporary file,
        from which each receiver's pieces are then copied.
        """
        receivers, senders = _share(self.receivers, lane, LANES), _share(self.senders, team, teams)
        pieces: list[list[tuple[int, int]]] = [[] for _ in receivers]
        near = os.path.dirname(self._sent(0)) if store.is_local(self.folder) else None
        with tempfile.SpooledTemporaryFile(run_bytes, dir=near) as spool:
            for run in self._runs(lane, senders, run_bytes):
                order, counts = group(run[_ADDRESS].to_numpy() - receivers.start, len(pieces))
                rows = run.drop_columns(_ADDRESS).take(order)
                for places, count, end in zip(pieces, counts, accumulate(counts), strict=True):
                    start = spool.tell()
                    with pa.ipc.new_stream(spool, rows.schema) as writer:
                        writer.write_table(rows.slice(end - count, count))
                    places.append((start, spool.tell() - start))
            sizes = [sum(size for _, size in places) for places in pieces]
            starts = accumulate(sizes[:-1], initial=_ENTRY.size * len(sizes))
            with store.writing(self._relayed(lane, team)) as file:
                file.write(b"".join(map(partial(_ENTRY.pack, teams), starts, sizes)))
                for start, size in chain(*pieces):
                    spool.seek(start)
                    file.write(spool.read(size))

    def _runs(self, lane: int, senders: range, run_bytes: int) -> Iterator[pa.Table]:
        tables, held = [], 0
        for sender in senders:
            tables.append(_batch(self._sent(sender), lane))
            held += tables[-1].get_total_buffer_size()
            if held >= run_bytes or sender == senders[-1]:
                run, tables, held = _stacked(tables), [], 0
                yield run

    def _relayed_to(self, receiver: int, team: int) -> tuple[int, list[pa.Table]]:
        """Return the number of teams, and the rows that one of them sent to a receiver."""
        lane = receiver * LANES // self.receivers
        with store.reading(self._relayed(lane, team)) as file:
            file.seek(_ENTRY.size * _share(self.receivers, lane, LANES).index(receiver))
            teams, start, size = _ENTRY.unpack(file.read(_ENTRY.size))
            file.seek(start)
            runs, tables = pa.BufferReader(getattr(file, "read_buffer", file.read)(size)), []
        while runs.tell() < runs.size():
            tables.append(pa.ipc.open_stream(runs, options=_ONE_THREAD).read_all())
        return teams, tables

    def _sent(self, sender: int) -> str:
        return f"{self.folder}/sent/{sender}.arrow"

    def _relayed(self, lane: int, team: int) -> str:
        return f"{self.folder}/delivered/{lane}-{team}.arrows"


def deliver(engine: Engine, *exchanges: Exchange) -> None:
    """Bring what was sent to its receivers, and free the senders' files."""
    relayed = [each for each in exchanges if not each.is_direct]
    if not relayed:
        return
    relays, threads = [], engine.parallelism() // len(relayed)
    for each in relayed:
        teams = relay_teams(each.senders, threads)
        relays += [(each, lane, team, teams) for team in range(teams) for lane in range(LANES)]
    run_bytes = max(engine.budget.task // 8, _SMALLEST_RUN)
    engine.map(partial(_relay, run_bytes), relays, "Exchanging rows")
    for each in relayed:
        store.remove(f"{each.folder}/sent")


def relay_teams(senders: int, threads: int) -> int:
    """Return how many teams of senders give that many threads a relay each."""
    return max(1, min(threads, senders) // LANES)


def group(receiver: NDArray[np.integer], receivers: int) -> tuple[NDArray[np.intp], list[int]]:
    """Return the stable order that groups rows by receiver, and each receiver's row count."""
    narrow = receiver.astype(np.min_scalar_type(receivers))  # NumPy radix-sorts up to 16 bits
    return np.argsort(narrow, kind="stable"), np.bincount(narrow, minlength=receivers).tolist()


def arrival(receiver: NDArray[np.integer], receivers: int) -> NDArray[np.uint32]:
    """Return where each row's answer will be, if every receiver answers its rows in order."""
    places = np.empty(len(receiver), np.uint32)
    places[group(receiver, receivers)[0]] = np.arange(len(receiver), dtype=np.uint32)
    return places


def positional(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Name the columns by position: Polars would read a user's `*` or `^...$` as a pattern."""
    return pl.DataFrame([column.alias(str(k)) for k, column in enumerate(columns)])


def receive(locations: Iterable[str], receiver: int) -> pl.DataFrame:
    """Read one receiver's batch from each of these files, in their order."""
    return _frame([_batch(location, receiver) for location in locations])


def save(location: str, frame: pl.DataFrame) -> None:
    _write(location, frame, [frame.height])


def load(location: str) -> pl.DataFrame:
    return receive([location], 0)


def load_columns(location: str, names: Collection[str]) -> pl.DataFrame:
    """Read only some columns of a saved frame."""
    with store.reading(location) as file:
        stored = pa.ipc.open_file(file, options=_ONE_THREAD).schema.names
        fields = [position for position, name in enumerate(stored) if name in names]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        return _frame([pa.ipc.open_file(file, options=options).read_all()]).select(names)


def _relay(run_bytes: int, order: tuple[Exchange, int, int, int]) -> None:
    Exchange.relay(*order, run_bytes)


def _share(total: int, part: int, parts: int) -> range:
    """Return the numbers below `total` for which `number * parts // total` is `part`."""
    return range(-(-part * total // parts), -(-(part + 1) * total // parts))


def _route(location: str, frame: pl.DataFrame, receiver: NDArray[np.integer], count: int) -> None:
    """Write a frame as one file, with a batch for each of `count` receivers."""
    if (receiver[1:] >= receiver[:-1]).all():
        ends = np.searchsorted(receiver, np.arange(count + 1))
        _write(location, frame, np.diff(ends).tolist())
    else:
        order, counts = group(receiver, count)
        _write(location, frame[order], counts)


def _write(location: str, frame: pl.DataFrame, counts: Sequence[int]) -> None:
    table = store.portable(frame).to_arrow()
    whole = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    rows = pa.record_batch(whole, schema=table.schema)
    with store.writing(location) as file, pa.ipc.new_file(file, rows.schema) as writer:
        for count, end in zip(counts, accumulate(counts), strict=True):
            writer.write_batch(rows.slice(end - count, count))


def _batch(location: str, number: int) -> pa.Table:
    with store.reading(location) as file:
        batch = pa.ipc.open_file(file, options=_ONE_THREAD).get_batch(number)
    return pa.Table.from_batches([batch])


def _stacked(tables: Sequence[pa.Table]) -> pa.Table:
    # Each sender may have narrowed its integers to the width that its own values need.
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks()


def _frame(tables: Sequence[pa.Table]) -> pl.DataFrame:
    frame = pl.DataFrame(_stacked(tables))
    return (
        frame.cast({store.WIDE_INTEGER: pl.Int128}) if store.WIDE_INTEGER in frame.dtypes else frame
    )
