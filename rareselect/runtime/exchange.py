"""Frames that pass between tasks, through Arrow files in the work folder.

If every receiver read from every sender, the reads would grow with the square of the rows. So a
sender writes one file with a batch for each of a fixed number of lanes. The senders are divided
into teams, and a relay task sorts one team's rows of one lane by receiver, into one file. A
receiver then reads one file for each team.

A sender whose rows go to only a few receivers writes a batch for each of those instead. If all do,
no row is relayed: a file of routes tells each receiver which batches to read.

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

from rareselect.runtime import batches, store
from rareselect.runtime.batches import COMPRESSED, ONE_THREAD
from rareselect.runtime.engine import Engine

LANES = 16
_ADDRESS = "receiver"
_ADDRESSEES = b"receivers"  # a note in a sender's file, which lists the receiver of each batch
_FEW = 4  # reads of a sender's file for each lane, which cost less than a relay does
_WORTH_A_READ = 1024  # rows
_SMALLEST_RUN = 2**20  # bytes
# A relay's file opens with one of these for each receiver: the number of teams, and the start and
# the size of that receiver's rows.
_ENTRY = struct.Struct("<3Q")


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
            batches.write(self._sent(sender), *_grouped(frame, receiver, self.receivers))
            return
        addressees = np.flatnonzero(np.bincount(receiver))
        if len(addressees) <= max(_FEW * LANES, len(receiver) // _WORTH_A_READ):
            rows, counts = _grouped(frame, receiver, self.receivers)
            notes = {_ADDRESSEES: " ".join(map(str, addressees)).encode()}
            batches.write(self._sent(sender), rows, [count for count in counts if count], notes)
            return
        address = pl.Series(_ADDRESS, receiver.astype(self._address_type))
        lane = receiver.astype(np.int64) * LANES // self.receivers
        batches.write(self._sent(sender), *_grouped(frame.hstack([address]), lane, LANES))

    def receive(self, receiver: int) -> pl.DataFrame:
        """Return a receiver's rows by sender, and each sender's in the order that it gave them."""
        if self.is_direct:
            return receive(map(self._sent, range(self.senders)), receiver)
        if store.exists(self._routes):
            return batches.as_frame(self._routed_to(receiver))
        teams, tables = self._relayed_to(receiver, 0)
        for team in range(1, teams):
            tables += self._relayed_to(receiver, team)[1]
        return batches.as_frame(tables)

    def sent_by(self, sender: int) -> pl.DataFrame:
        """Return a sender's own rows, in no order. This is possible only before `deliver`."""
        with batches.opened(self._sent(sender)) as reader:
            table, is_laned = reader.read_all(), _addressees(reader) is None and not self.is_direct
        return batches.as_frame([table.drop_columns(_ADDRESS) if is_laned else table])

    def discard(self) -> None:
        """Free the files, once every receiver has finished."""
        store.remove(self.folder)

    def addressees(self, senders: range) -> list[list[int]] | None:
        """List the receivers of each sender's batches, or return None if one has used the lanes."""
        found = []
        for sender in senders:
            with batches.opened(self._sent(sender)) as reader:
                if (own := _addressees(reader)) is None:
                    return None
            found.append(own)
        return found

    def route(self, addressees: Sequence[Sequence[int]]) -> None:
        """Save where each receiver's batches are, as a sender and a position in its file.

        The file holds where each receiver's pairs start, where the last ends, and then the pairs.
        """
        receiver = np.fromiter(chain(*addressees), np.int64)
        pairs = [(sender, k) for sender, own in enumerate(addressees) for k in range(len(own))]
        order, counts = group(receiver, self.receivers)
        starts = self.receivers + 1 + 2 * np.cumsum([0, *counts])
        numbers = np.append(starts, np.array(pairs, np.int64).reshape(-1, 2)[order])
        store.write_bytes(self._routes, numbers.astype("<i8").tobytes())

    def relay(self, lane: int, team: int, teams: int, run_bytes: int) -> None:
        """Write what one of `teams` equal teams of senders sent to a lane, in order of receiver.

        The rows need not fit in memory. Runs of them are sorted by receiver into a temporary file,
        from which each receiver's pieces are then copied.
        """
        receivers, senders = _share(self.receivers, lane, LANES), _share(self.senders, team, teams)
        pieces: list[list[tuple[int, int]]] = [[] for _ in receivers]
        if near := self.folder if store.is_local(self.folder) else None:
            os.makedirs(near, exist_ok=True)
        with tempfile.SpooledTemporaryFile(run_bytes, dir=near) as spool:
            for run in self._runs(lane, senders, run_bytes):
                order, counts = group(run[_ADDRESS].to_numpy() - receivers.start, len(pieces))
                rows = run.drop_columns(_ADDRESS).take(order)
                for places, count, end in zip(pieces, counts, accumulate(counts), strict=True):
                    start = spool.tell()
                    with pa.ipc.new_stream(spool, rows.schema, options=COMPRESSED) as writer:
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
            tables.append(self._in_lane(sender, lane))
            held += tables[-1].get_total_buffer_size()
            if held >= run_bytes or sender == senders[-1]:
                run, tables, held = batches.stacked(tables), [], 0
                yield run

    def _in_lane(self, sender: int, lane: int) -> pa.Table:
        """Return a sender's rows for the receivers of a lane, each with its address."""
        with batches.opened(self._sent(sender)) as reader:
            if (addressees := _addressees(reader)) is None:
                return pa.Table.from_batches([reader.get_batch(lane)])
            receivers = _share(self.receivers, lane, LANES)
            own = {to: reader.get_batch(k) for k, to in enumerate(addressees) if to in receivers}
            table = pa.Table.from_batches(own.values(), reader.schema)
        address = np.repeat(np.array(list(own), self._address_type), list(map(len, own.values())))
        return table.append_column(_ADDRESS, pa.array(address))

    def _routed_to(self, receiver: int) -> list[pa.Table]:
        with store.reading(self._routes) as file:
            file.seek(8 * receiver)
            start, stop = np.frombuffer(file.read(16), "<i8").tolist()
            file.seek(8 * start)
            pairs = np.frombuffer(file.read(8 * (stop - start)), "<i8").reshape(-1, 2).tolist()
        if pairs:
            return [batches.read(self._sent(sender), number) for sender, number in pairs]
        with batches.opened(self._sent(0)) as reader:
            return [reader.schema.empty_table()]

    def _relayed_to(self, receiver: int, team: int) -> tuple[int, list[pa.Table]]:
        """Return the number of teams, and the rows that one of them sent to a receiver."""
        lane = receiver * LANES // self.receivers
        with store.reading(self._relayed(lane, team)) as file:
            file.seek(_ENTRY.size * _share(self.receivers, lane, LANES).index(receiver))
            teams, start, size = _ENTRY.unpack(file.read(_ENTRY.size))
            file.seek(start)
            runs, tables = pa.BufferReader(getattr(file, "read_buffer", file.read)(size)), []
        while runs.tell() < runs.size():
            tables.append(pa.ipc.open_stream(runs, options=ONE_THREAD).read_all())
        return teams, tables

    @property
    def _address_type(self) -> np.dtype[np.integer]:
        return np.min_scalar_type(self.receivers)

    @property
    def _routes(self) -> str:
        return f"{self.folder}/routes"

    def _sent(self, sender: int) -> str:
        return f"{self.folder}/sent/{sender}.arrow"

    def _relayed(self, lane: int, team: int) -> str:
        return f"{self.folder}/delivered/{lane}-{team}.arrows"


def deliver(engine: Engine, *exchanges: Exchange) -> None:
    """Bring what was sent to its receivers, and free the senders' files if that has copied them."""
    relayed = [each for each in exchanges if not each.is_direct and not _routed(engine, each)]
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
    """Return into how many teams to divide the senders, so that each thread has a relay."""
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
    return batches.as_frame([batches.read(location, receiver) for location in locations])


def save(location: str, frame: pl.DataFrame) -> None:
    batches.write(location, frame, [frame.height])


def load(location: str) -> pl.DataFrame:
    return receive([location], 0)


def load_columns(location: str, names: Collection[str]) -> pl.DataFrame:
    """Read only some columns of a saved frame."""
    with store.reading(location) as file:
        stored = pa.ipc.open_file(file, options=ONE_THREAD).schema.names
        fields = [position for position, name in enumerate(stored) if name in names]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        table = pa.ipc.open_file(file, options=options).read_all()
    return batches.as_frame([table]).select(names)


def _addressees(reader: pa.ipc.RecordBatchFileReader) -> list[int] | None:
    listed = (reader.schema.metadata or {}).get(_ADDRESSEES)
    return None if listed is None else list(map(int, listed.split()))


def _routed(engine: Engine, way: Exchange) -> bool:
    """Save an exchange's routes if every sender has few receivers, and say whether that was so."""
    parts = LANES * relay_teams(way.senders, engine.parallelism())
    shares = [_share(way.senders, part, parts) for part in range(parts)]
    found = engine.map(partial(Exchange.addressees, way), shares)
    if any(each is None for each in found):
        return False
    way.route(list(chain.from_iterable(filter(None, found))))
    return True


def _relay(run_bytes: int, order: tuple[Exchange, int, int, int]) -> None:
    Exchange.relay(*order, run_bytes)


def _share(total: int, part: int, parts: int) -> range:
    """Return the numbers below `total` for which `number * parts // total` is `part`."""
    return range(-(-part * total // parts), -(-(part + 1) * total // parts))


def _grouped(
    frame: pl.DataFrame, receiver: NDArray[np.integer], count: int
) -> tuple[pl.DataFrame, list[int]]:
    """Return the rows in order of receiver, and how many each of `count` receivers gets."""
    if (receiver[1:] >= receiver[:-1]).all():
        return frame, np.diff(np.searchsorted(receiver, np.arange(count + 1))).tolist()
    order, counts = group(receiver, count)
    return frame.rechunk()[order.astype(np.uint32)], counts
