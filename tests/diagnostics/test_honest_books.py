"""Good data of many kinds is never refused, and loses no column."""

import pytest

import rareselect
from tests.diagnostics.books import KINDS, honest


@pytest.mark.parametrize("kind", KINDS)
def test_an_honest_book_raises_no_alarm(kind):
    for seed in range(2):
        adjustments = rareselect.check(**honest(kind, seed)).adjustments
        assert [each for each in adjustments if "get an indicator" not in each] == []
