"""Moments of an entity's values that come out the same, to the last bit, in NumPy and in SQL.

A database may add a window's values in any order, and the rounding of the last bit can decide a
rule such as `sd >= 0.1`. So each value is written as six digits in base 100,000, from 1e-15 up to
1e15. Sums of digits and of their products are whole numbers below 2^53, which are exact in any
order. The formulas are written once against the `Sums` protocol, so NumPy and SQL take the same
steps.

A value beyond 1e15 has a larger top digit. Its sums are then rounded like any float's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Protocol, TypeVar

import numpy as np

from rareselect.panel.timeline import sum_windows
from rareselect.stats.arrays import Floats, Ints

_BASE = 1e5
_PLACES = range(-2, 4)  # the digit at place k counts units of BASE ** (k - 1)
_COARSE = 1e10  # a float of this size has no significant digits below place 0
_LARGEST = 1e100  # larger values count as this, so that their squares are finite

_T = TypeVar("_T")


class Sums(Protocol[_T]):
    """Arithmetic on columns of float64, and their sums over each row's window.

    Arithmetic with a null gives null.
    """

    def number(self, value: float) -> _T: ...
    def add(self, left: _T, right: _T) -> _T: ...
    def subtract(self, left: _T, right: _T) -> _T: ...
    def multiply(self, left: _T, right: _T) -> _T: ...
    def divide(self, top: _T, bottom: _T) -> _T: ...
    def floor(self, value: _T) -> _T: ...
    def root(self, value: _T) -> _T: ...

    def if_below(self, left: _T, right: _T, then: _T, otherwise: _T) -> _T:
        """Return `then` where `left` is below `right`. A comparison with null is false."""

    def kept(self, value: _T, hint: str) -> _T:
        """Return the value in a form that costs nothing to use again."""

    def is_zero(self, value: _T) -> bool:
        """Return whether the column is known to hold nothing but zeros and nulls."""

    def count(self, value: _T) -> _T:
        """Return how many values each window has."""

    def total(self, whole: _T) -> _T:
        """Return each window's sum of whole numbers. It may be 0 or null if there are none."""


def standard_deviation(sums: Sums[_T], value: _T, lowest: _T, highest: _T) -> _T:
    """Return each window's sample standard deviation, given its lowest and its highest value.

    The sums are moved to the lowest value while they are still exact, so a large mean costs no
    accuracy: with d = x - lowest, the variance is (n sum(d^2) - sum(d)^2) / (n (n - 1)).
    """
    digits, centre, count = _digits(sums, value), _digits(sums, lowest), sums.count(value)
    totals = {place: sums.total(digit) for place, digit in digits.items()}
    moved = _moved(sums, totals, count, centre)
    squares = {place: sums.total(each) for place, each in _product(sums, digits, digits).items()}
    # sum(d^2) = sum(x^2) - lowest (sum(x) + sum(d))
    both = {place: sums.kept(sums.add(totals[place], moved[place]), "both") for place in totals}
    for place, each in _product(sums, centre, both).items():
        squares[place] = sums.subtract(squares[place], each)
    first, zero = _joined(sums, moved), sums.number(0)
    top = sums.subtract(sums.multiply(count, _joined(sums, squares)), sums.multiply(first, first))
    top = sums.kept(sums.if_below(lowest, highest, top, zero), "spread")
    pairs = sums.multiply(count, sums.subtract(count, sums.number(1)))
    variance = sums.divide(sums.if_below(zero, top, top, zero), pairs)
    return sums.divide(sums.root(variance), sums.number(_BASE))


def summed(sums: Sums[_T], value: _T) -> _T:
    """Return the sum of each window's values. That of 0.1, 0.2 and 0.6 is exactly 0.9."""
    totals = {place: sums.total(digit) for place, digit in _digits(sums, value).items()}
    count = sums.count(value)
    one_or_null = sums.divide(count, count)
    return sums.multiply(sums.divide(_joined(sums, totals), sums.number(_BASE)), one_or_null)


def less_mean(sums: Sums[_T], value: _T, latest: _T) -> _T:
    """Return `latest`, which is one of each window's values, less the mean of them all."""
    totals = {place: sums.total(digit) for place, digit in _digits(sums, value).items()}
    count = sums.count(value)
    moved = _joined(sums, _moved(sums, totals, count, _digits(sums, latest)))
    excess = sums.subtract(sums.number(0), moved)
    return sums.divide(excess, sums.multiply(count, sums.number(_BASE)))


def _digits(sums: Sums[_T], value: _T) -> dict[int, _T]:
    """Return the digits by place. Those that are always 0 change no sum, and may be left out.

    The digits below place 0 come from what the others leave of the value. That is exactly 0 for
    a value that prints with five decimals or fewer, so 0.1 counts as a tenth.
    """
    base, zero = sums.number(_BASE), sums.number(0)

    def nearest(number: _T) -> _T:
        return sums.kept(sums.floor(sums.add(number, sums.number(0.5))), "rounded")

    def split(whole: _T, places: Iterable[int]) -> dict[int, _T]:
        *lower, top = places
        found: dict[int, _T] = {}
        for place in lower:
            if sums.is_zero(whole):
                return found
            higher = nearest(sums.divide(whole, base))
            found[place] = sums.kept(sums.subtract(whole, sums.multiply(higher, base)), "digit")
            whole = higher
        return found | {top: whole}

    most, least = sums.number(_LARGEST), sums.number(-_LARGEST)
    value = sums.if_below(most, value, most, sums.if_below(value, least, least, value))
    value = sums.kept(value, "bounded")
    units = nearest(sums.multiply(value, base))
    rest = sums.subtract(value, sums.divide(units, base))
    rest = sums.if_below(value, sums.number(-_COARSE), zero, rest)
    rest = sums.if_below(value, sums.number(_COARSE), rest, zero)
    fine = nearest(sums.multiply(rest, sums.number(_BASE ** (1 - _PLACES.start))))
    digits = split(fine, range(_PLACES.start, 0)) | split(units, range(_PLACES.stop))
    return {place: digit for place, digit in digits.items() if not sums.is_zero(digit)}


def _moved(
    sums: Sums[_T], totals: dict[int, _T], count: _T, centre: dict[int, _T]
) -> dict[int, _T]:
    """Return the sums of the digits as if `centre` had been taken from every value."""
    return totals | {
        place: sums.kept(sums.subtract(totals[place], sums.multiply(count, digit)), "moved")
        for place, digit in centre.items()
    }


def _product(sums: Sums[_T], left: dict[int, _T], right: dict[int, _T]) -> dict[int, _T]:
    """Multiply two numbers digit by digit, without carrying between places."""
    return {
        place: reduce(
            sums.add, (sums.multiply(left[k], right[place - k]) for k in left if place - k in right)
        )
        for place in sorted({first + second for first in left for second in right})
    }


def _joined(sums: Sums[_T], digits: dict[int, _T]) -> _T:
    """Return the number that the digits spell, in units of place 0."""
    base = sums.number(_BASE)
    whole = fraction = zero = sums.number(0)
    for place in range(max(digits, default=0), -1, -1):
        whole = sums.add(sums.multiply(whole, base), digits.get(place, zero))
    for place in range(min(digits, default=0), 0):
        fraction = sums.divide(sums.add(fraction, digits.get(place, zero)), base)
    return sums.kept(sums.add(whole, fraction), "joined")


@dataclass(frozen=True)
class ArraySums:
    """The `Sums` of a block, over the windows from each row of `oldest` to that of `newest`."""

    oldest: Ints
    newest: Ints

    def number(self, value: float) -> Floats:
        return np.array(value, float)

    def add(self, left: Floats, right: Floats) -> Floats:
        return left + right

    def subtract(self, left: Floats, right: Floats) -> Floats:
        return left - right

    def multiply(self, left: Floats, right: Floats) -> Floats:
        return left * right

    def divide(self, top: Floats, bottom: Floats) -> Floats:
        return top / bottom  # the only division by zero is 0 / 0

    def floor(self, value: Floats) -> Floats:
        return np.floor(value)

    def root(self, value: Floats) -> Floats:
        return np.sqrt(value)

    def if_below(self, left: Floats, right: Floats, then: Floats, otherwise: Floats) -> Floats:
        return np.where(left < right, then, otherwise)

    def kept(self, value: Floats, hint: str) -> Floats:
        return value

    def is_zero(self, value: Floats) -> bool:
        return not (np.abs(value) > 0).any()

    def count(self, value: Floats) -> Floats:
        return sum_windows(~np.isnan(value), self.oldest, self.newest)

    def total(self, whole: Floats) -> Floats:
        return sum_windows(np.where(np.isnan(whole), 0, whole), self.oldest, self.newest)
