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
    condition = Condition(feature="x", op=op, cut=cut, or_missing=or_missing, text="")
    assert condition.holds(X).tolist() == expected


def test_totals_are_integers_for_rules_and_floats_for_values():
    high = Condition(feature="x", op=">=", cut=2, text="x >= 2")
    rented = Condition(feature="own", op="no", text="rents")
    both = Rule(conditions=(high, rented), points=3)
    columns = {"x": X, "own": np.array([0.0, 0.0, 1.0, 0.0])}
    total = Card(intercept=-1, rules=(both,)).total(columns, 4)
    assert both.text == "x >= 2 and rents"
    assert (total.dtype, total.tolist()) == (np.int64, [-1, 2, -1, -1])

    value = Rule(value_of="x", fill=0.5, points=-1)
    card = Card(intercept=0, rules=(value, both))
    assert value.text == "coalesce(x, 0.5)"
    assert card.features == ("x", "own")
    assert card.total(columns, 4).tolist() == [-1, 1, -3, -0.5]


def test_malformed_lines_are_refused():
    with pytest.raises(ValidationError):
        Condition(feature="x", op=">=", text="x >=")
    with pytest.raises(ValidationError):
        Rule(points=1)


def test_reading_a_fit_imports_no_solver():
    code = (
        "import sys, rareselect.scorecard.result, rareselect.scorecard.data;"
        "sys.exit(bool({'cvxpy', 'pyscipopt'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
