import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from rareselect.model.card import Card, Condition, Rule

X = np.array([1.0, 2.0, 3.0, np.nan])


@pytest.mark.parametrize(
    ("op", "cut", "or_missing", "expected"),
    [
        (">=", 2, False, [0, 1, 1, 0]),
        (">", 2, False, [0, 0, 1, 0]),
        ("<=", 2, False, [1, 1, 0, 0]),
        ("<", 2, True, [1, 0, 0, 1]),
        ("missing", None, False, [0, 0, 0, 1]),
        ("present", None, False, [1, 1, 1, 0]),
    ],
)
def test_conditions_treat_nulls_as_stated(op, cut, or_missing, expected):
    condition = Condition(feature="x", op=op, cut=cut, or_missing=or_missing)
    assert condition.holds(X).tolist() == expected


@pytest.mark.parametrize(
    ("feature", "op", "cut", "or_missing", "text"),
    [
        ("x", ">=", 30.0, False, "x >= 30"),
        ("x", ">", -0.0, False, "x > 0"),
        ("a / b", "<", 0.85, True, "(a / b < 0.85 or a / b is missing)"),
        ("x", "missing", None, False, "x is missing"),
        ("x", "present", None, False, "x is not missing"),
        ("x is missing", "yes", None, False, "x is missing"),
        ("x is missing", "no", None, False, "x is not missing"),
        ("home = 'rent'", "yes", None, False, "home = 'rent'"),
        ("note = 'id is missing'", "no", None, False, "not (note = 'id is missing')"),
    ],
)
def test_a_conditions_text_follows_from_its_fields(feature, op, cut, or_missing, text):
    condition = Condition(feature=feature, op=op, cut=cut, or_missing=or_missing)
    assert condition.text == text
    assert "text" not in condition.model_dump()


def test_totals_are_integers_for_rules_and_floats_for_values():
    high = Condition(feature="x", op=">=", cut=2)
    rented = Condition(feature="own", op="no")
    both = Rule(conditions=(high, rented), points=3)
    columns = {"x": X, "own": np.array([0.0, 0.0, 1.0, 0.0])}
    total = Card(intercept=-1, rules=(both,)).total(columns, 4)
    assert both.text == "x >= 2 and not (own)"
    assert (total.dtype, total.tolist()) == (np.int64, [-1, 2, -1, -1])

    value = Rule(value_of="x", fill=0.5, points=-1)
    card = Card(intercept=0, rules=(value, both))
    assert value.text == "coalesce(x, 0.5)"
    assert card.features == ("x", "own")
    assert card.total(columns, 4).tolist() == [-1, 1, -3, -0.5]


def test_malformed_lines_are_refused():
    with pytest.raises(ValidationError):
        Condition(feature="x", op=">=")
    with pytest.raises(ValidationError):
        Rule(points=1)


def test_reading_a_fit_imports_no_solver():
    code = (
        "import sys, rareselect.scorecard.result, rareselect.scorecard.data;"
        "sys.exit(bool({'cvxpy', 'pyscipopt'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
