"""What a model records of the rows that it was fitted to, so that `evaluate` can know them again.

The split's rule says which rows they were. But another book may have the same keys and periods, so
the model also keeps a sketch of its training events, by which the data is recognised.
"""

from typing import Literal, Self

import numpy as np
import polars as pl
from scipy.special import bdtrc

from rareselect.model.records import Frozen
from rareselect.panel.keys import hash_entities, with_number
from rareselect.source.values import Column
from rareselect.stats.arrays import Flags
from rareselect.stats.hashing import Hashes

_MOST_EVENTS = 2_000
_BITS_PER_EVENT = 4
_CHANCE = 0.001  # that another book is taken for the training data, if it has enough events


def event_hashes(index: pl.DataFrame) -> Hashes:
    """Hash the events behind some rows that are labelled 1, each by its entity and period."""
    own = hash_entities(index["entity"]) if "entity" in index else index["row_key"].to_numpy()
    return np.unique(with_number(own, (index["period"] + index["periods_to_outcome"]).to_numpy()))


class EventSketch(Frozen):
    """A Bloom filter with one hash, of a random `share` of some events.

    A fifth of all other events pass it too, so it cannot say that any one entity had an event.
    """

    share: float
    bits: str  # in hexadecimal

    @classmethod
    def of(cls, events: Hashes) -> Self:
        share = min(1.0, _MOST_EVENTS / len(events))
        kept = _some(events, share)
        bits = np.zeros(8 * (1 + _BITS_PER_EVENT * len(kept) // 8), bool)
        bits[kept % np.uint64(len(bits))] = True
        return cls(share=share, bits=np.packbits(bits).tobytes().hex())

    def recognises(self, events: Hashes) -> bool:
        """Return whether all of these events pass, or too many of them for chance."""
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(self.bits), np.uint8))
        passed = bits[_some(events, self.share) % np.uint64(len(bits))] == 1
        return bool(passed.all() or bdtrc(passed.sum() - 1, len(passed), bits.mean()) < _CHANCE)


def _some(events: Hashes, share: float) -> Hashes:
    chosen: Flags = (events >> np.uint64(32)) < share * 2**32
    return events[chosen]


class FittedRows(Frozen):
    """The training rows: the labelled rows of some `periods` that the split gave to training."""

    periods: tuple[int, int]
    by: Literal["entity", "column", "none"]
    seed: int
    train_fraction: float
    column: str | None = None
    content: tuple[Column, ...] = ()  # the columns whose hash stands for a row with no entity
    events: EventSketch
