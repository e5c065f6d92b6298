"""The hash behind every split and sample. It never changes with a library's version."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from rareselect.stats.arrays import Floats, Ints

Hashes = NDArray[np.uint64]


class Draw(IntEnum):
    """Independent uses of one seed."""

    SPLIT = 1
    SAMPLE = 2
    THINNING = 3
    RISK_SAMPLE = 4
    FOLDS = 5
    GUIDE_FOLDS = 6
    HELD_OUT = 7
    ALTERNATIVES = 8


def mix(values: Hashes) -> Hashes:
    """Apply one step of SplitMix64 (Steele, Lea and Flood, 2014), a bijection on 64 bits."""
    state = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state ^= state >> np.uint64(31)
    return state


def fnv1a(data: NDArray[np.uint8], offsets: Ints) -> Hashes:
    """Return the FNV-1a hash of each byte string `data[offsets[k]:offsets[k + 1]]`."""
    starts, lengths = offsets[:-1], np.diff(offsets)
    state = np.full(len(starts), 0xCBF29CE484222325, np.uint64)
    shortest = int(lengths.min(initial=2**62))
    for position in range(int(lengths.max(initial=0))):
        rows = slice(None) if position < shortest else np.flatnonzero(lengths > position)
        state[rows] = (state[rows] ^ data[starts[rows] + position]) * np.uint64(0x100000001B3)
    return state


def uniform(keys: Hashes, seed: int, draw: Draw) -> Floats:
    """Map each key to [0, 1): the top 53 bits of mix(key xor mix(mix(seed) xor draw))."""
    salt = mix(mix(np.array([seed], np.uint64)) ^ np.uint64(draw))
    return (mix(keys ^ salt) >> np.uint64(11)) * 2.0**-53
