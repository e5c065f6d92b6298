"""The meaning of raw values."""

import datetime as dt
from decimal import Decimal
from math import inf, nan

import polars as pl
import pytest

from rareselect.errors import DataError
from rareselect.source.values import Column, as_entity, as_event, as_number, as_text, as_validation


def column(values, dtype=None):
    return pl.Series(values, dtype=dtype).alias("^a.*$")


@pytest.mark.parametrize(
    ("series", "codes", "expected"),
    [
        (column([1.5, nan, inf, -inf, -999.0, None]), [-999], [1.5] + [None] * 5),
        (column([-999.9, 99999999, 2], pl.Float32), [-999.9, 99999999], [None, None, 2]),
        (column([1e8]), [99999999], [1e8]),
        (column([127, -1], pl.Int8), ["-1", "n/a"], [127, None]),
        (column([True, False, None]), [], [1, 0, None]),
        (column([" 007", "1e3", "", "n/a", "NaN"]), ["n/a"], [7, 1000, None, None, None]),
        (column([Decimal("0.30")]), [], [0.3]),
        (column([None]), [1], [None]),
    ],
)
def test_numbers(series, codes, expected):
    result = as_number(series, codes)
    assert (result.name, result.dtype, result.to_list()) == (series.name, pl.Float64, expected)


@pytest.mark.parametrize(
    ("values", "message"), [(["1", "1,5"], '"1,5"'), ([dt.date(2024, 1, 1)], "Date")]
)
def test_other_values_are_not_numbers(values, message):
    with pytest.raises(DataError, match=message):
        as_number(column(values), [])


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (column([1, -9, None]), ["1", None, None]),
        (column([1.0, -9.0, nan, 2.5, -0.0]), ["1", None, None, "2.5", "0"]),
        (column([0.1], pl.Float32), ["0.1"]),
        (column(["1", "-9", "?", " ", "007"], pl.Categorical), ["1", None, None, None, "007"]),
        (column([True, False]), ["true", "false"]),
    ],
)
def test_categories(series, expected):
    assert as_text(series, [-9.0, "?"]).to_list() == expected


@pytest.mark.parametrize(
    "values",
    [[1, 0, None], [1.0, 0.0, nan], [True, False, None], [" Yes", "no", ""], ["T", "0", None]],
)
def test_events(values):
    assert as_event(column(values), "bad").to_list() == [True, False, None]


@pytest.mark.parametrize(("values", "shown"), [([0, 2, -1], "-1, 2"), (["y", "maybe"], '"maybe"')])
def test_other_events_are_listed(values, shown):
    with pytest.raises(DataError, match=f'"bad".*{shown}'):
        as_event(column(values), "bad")


def test_splits():
    assert as_validation(column([" Train", "VALIDATION"]), "s").to_list() == [False, True]
    with pytest.raises(DataError, match='null, "test"'):
        as_validation(column(["train", "test", None]), "s")


def test_entities():
    assert as_entity(column([7.0, nan]), "id").equals(pl.Series([7, None]), check_dtypes=True)
    assert as_entity(column(["007", " ", "7"]), "id").to_list() == ["007", None, "7"]
    assert as_entity(column([2**64 - 1], pl.UInt64), "id").to_list() == [str(2**64 - 1)]
    for inexact in (column([1.5]), column([1e17]), column([2e7], pl.Float32), column([inf])):
        with pytest.raises(DataError, match=r"data\.entity"):
            as_entity(inexact, "id")


@pytest.mark.parametrize("dtype", [pl.Null, pl.String, pl.Float64, pl.Int64])
@pytest.mark.parametrize("values", [[], [None]])
def test_columns_with_no_values(values, dtype):
    series = column(values, dtype)
    results = as_number(series), as_text(series), as_event(series, "x"), as_entity(series, "x")
    assert [result.to_list() for result in results] == [values] * 4


@pytest.mark.parametrize("kind", ["text", "number", "boolean"])
def test_coded_texts_are_cleaned_as_plain_ones_are(kind):
    """The slice leaves out a word, which is then still a level but must not be refused."""
    column, texts = Column("x", kind, ("NA",)), pl.Series("x", [" 1", None, "0", "NA", "", "word"])
    coded = texts.cast(pl.Categorical)
    assert column.clean(coded[:5]).equals(column.clean(texts[:5]))
    assert column.category(coded[:5]).equals(column.category(texts[:5]))
    if kind != "text":
        with pytest.raises(DataError, match="word"):
            column.clean(coded)
