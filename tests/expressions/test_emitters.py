"""The two emitters give the same values, at a cost that is linear in the text."""

import datetime as dt
import pickle
import random
import re
import sys
import weakref

import duckdb
import polars as pl
import pytest
from pydantic_core import to_json

from rareselect.errors import PipelineError
from rareselect.expressions import to_polars, to_sql
from rareselect.expressions.parse import MAX_DEPTH, MAX_NESTING, parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import DIALECTS, Target
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value
from rareselect.expressions.typing import kind_of, operations_of

KINDS = {"a": "number", "b": "number", "f": "boolean", "s": "text", "d": "date", "t": "timestamp"}
VALUES = {
    "a": [0.0, 1.0, -1.0, 2.5, -3.5, 49.0, 0.1, 1999.0, 1e308],
    "b": [0.0, 1.0, 2.0, -7.0, 0.5],
    "f": [True, False],
    "s": ["a", "B", " a ", "", "5%", "2.5", " 7", "2024-02-29", "2023-02-29", "2021-01-03T10:20"],
    "d": [dt.date(2020, 12, 27) + dt.timedelta(3 * i**2) for i in range(9)],
    "t": [dt.datetime(2021, 1, 1) + dt.timedelta(minutes=1013 * i) for i in range(-4, 5)],
}
FRAME = pl.DataFrame(
    {name: random.Random(name).choices([*values, None], k=60) for name, values in VALUES.items()}
)
# In a form, {N}, {B}, {S} and {T} stand for a number, a boolean, text and a time.
LEAVES = {
    "N": "a; b; a; b; f; 0; 2; -1.5; NULL",
    "B": "f; f; TRUE; FALSE; NULL",
    "S": "s; s; 'a'; ' 7'; NULL",
    "T": "d; t; DATE '2021-01-02'; TIMESTAMP '2021-01-01 12:00:00'",
}
CHOICES = (
    "COALESCE({X}, {X}); NULLIF({X}, {X}); LEAST({X}, {X}, {X}); GREATEST({X}, {X}); "
    "IF({B}, {X}, {X}); CASE WHEN {B} THEN {X} WHEN {B} THEN {X} END; "
    "CASE {N} WHEN {N} THEN {X} WHEN 1 THEN {X} ELSE {X} END"
)
FORMS = {
    "N": "{N} + {N} - {N}; {N} * {N} * {N}; {N} / {N} / {N}; {N} % {N}; -{N}; ABS({N}); SIGN({N}); "
    "SQRT({N}); FLOOR({N}); CEIL({N}); ROUND({N}); ROUND({N}, 1); CAST({N} AS INT); {S}::INT; "
    "{S}::DOUBLE; {N}::DECIMAL(9, 2); LENGTH({S}); {T}::TIMESTAMP - {T}; YEAR({T}); WEEK({T}); "
    "DAYOFWEEK({T}); HOUR({T}); DATE_DIFF('quarter', {T}, {T}); DATE_DIFF('day', {T}, {T})",
    "B": "{N} < {N}; {N} = {N}; {S} >= {S}; {T} <= {T}; {B} <> {B}; {B} AND {B}; {B} OR {B}; "
    "NOT {B}; {N} IS NULL; {B} IS NOT TRUE; {B} IS FALSE; {N} IS DISTINCT FROM {N}; {N}::BOOLEAN; "
    "{N} IN (0, -1, {N}); {S} NOT IN ('a', {S}); {B} IN (TRUE); {N} BETWEEN {N} AND {N}; "
    "{T}::DATE IN ('2020-12-30', {T}); {S} ILIKE 'b%'; {S} NOT LIKE '_#%' ESCAPE '#'",
    "S": "UPPER({S}); LOWER({S}); TRIM({S}); RTRIM({S}, 'a '); {S} || {S}; SUBSTRING({S}, 2, 3); "
    "LEFT({S}, 2); RIGHT({S}, 1); {B}::TEXT; {T}::DATE::TEXT; SIGN({N})::TEXT",
    "T": "{T}::DATE; {T}::TIMESTAMP; ({S} || '')::DATE; ({S} || '')::TIMESTAMP",
}


def random_text(rng, kind, depth):
    if not depth:
        return rng.choice(LEAVES[kind].split("; "))
    form = rng.choice(f"{FORMS[kind]}; {CHOICES.replace('{X}', f'{{{kind}}}')}".split("; "))
    return re.sub(r"\{(.)\}", lambda m: f"({random_text(rng, m[1], rng.randrange(depth))})", form)


def nested(form, times, start="a"):
    for _ in range(times):
        start = form.format(start)
    return start


def query(text, dialect="duckdb"):
    target = Target.named(dialect)
    steps = Steps(target, target.table("rows"))
    columns = {name: Value(steps.named(steps.source(name)), kind) for name, kind in KINDS.items()}
    value = to_sql.translate(parse_expression(text, "key"), steps, columns)
    assert value.kind == kind_of(parse_expression(text, "key"), KINDS)
    return steps.query({"result": value.node}).sql(dialect, pretty=True)


def as_in_sql(series):
    if series.dtype.is_temporal():
        return series.cast(pl.Datetime("us")).cast(pl.Int64).cast(pl.Float64)
    return series


@pytest.fixture(scope="module")
def agree():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("given", pl.DataFrame(map(as_in_sql, FRAME)).to_arrow())
        connection.execute("CREATE TABLE rows AS FROM given")

        def check(text):
            expected = to_polars.evaluate(parse_expression(text, "key"), FRAME.to_dict())
            found = [row[0] for row in connection.execute(query(text)).fetchall()]
            assert found == as_in_sql(expected).to_list(), text[:500]
            return expected

        yield check


def test_both_emitters_have_every_operation():
    assert {"constant", *to_polars.FUNCTIONS} == set(to_sql.FUNCTIONS)


@pytest.mark.parametrize("kind", FORMS)
def test_random_expressions_agree(agree, kind):
    rng = random.Random(kind)
    for _ in range(40):
        agree(f"IF(b = 0.5, NULL, {random_text(rng, kind, 3)})")


def listed(form, size, separator=" "):
    return separator.join(form.format(i) for i in range(size))


WHEN_TEXT = "WHEN '{0}' THEN {0}"
LARGE = {
    "nullif": (40, lambda k: nested("NULLIF({}, b)", k)),
    "between": (40, lambda k: nested("({}) BETWEEN b AND 1", k)),
    "nested in": (40, lambda k: nested("({}) IN (0, b, a)", k)),
    "simple case": (40, lambda k: nested("CASE {} WHEN 1 THEN b WHEN 2 THEN 1 ELSE a END", k)),
    "least": (40, lambda k: nested("LEAST({}, b, 1)", k)),
    "round": (40, lambda k: nested("ROUND({}, 1)", k)),
    "branches": (2000, lambda k: f"CASE {listed('WHEN a <= {0} THEN {0}', k)} END"),
    "options": (5000, lambda k: f"a IN ({listed('-{}', k, ', ')})"),
    "coalesce": (400, lambda k: f"COALESCE({listed('IF(a < {0}, {0}, NULL)', k, ', ')})"),
    "long text": (400, lambda k: f"CASE s || '{'x' * 50 * k}' {listed(WHEN_TEXT, k)} ELSE a END"),
    "sum": (400, lambda k: listed("a", k, " + ")),
    "quotient": (400, lambda k: listed("b", k, " / ")),
    "or": (400, lambda k: listed("a = {}", k, " OR ")),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_expression_runs_at_a_linear_cost(agree, name):
    size, build = LARGE[name]
    assert agree(build(size)).n_unique() > 1
    short, long = build(size // 8), build(size // 4)
    assert len(operations_of(parse_expression(long, "key"), KINDS)) < len(long)
    for dialect in DIALECTS:
        lengths = [len("".join(query(text, dialect).split())) for text in (short, long)]
        assert lengths[1] < 2.6 * lengths[0]


def test_the_first_true_branch_wins_in_a_long_case(agree):
    found = agree(f"CASE {listed('WHEN a <= {0} THEN {0}', 100)} ELSE -1 END")
    assert set(found) == {0, 1, 3, 49, -1}


def test_an_overflow_inside_a_chain_is_null(agree):
    found = agree("a + a - a - a").filter(FRAME["a"] == 1e308)
    assert set(found) == {None}


def test_intermediate_series_are_freed(monkeypatch):
    made, held, add = [], [], to_polars.FUNCTIONS["add"]

    def watched(*operands):
        result = add(*operands)
        made.append(weakref.ref(result))
        held.append(sum(each() is not None for each in made))
        return result

    monkeypatch.setitem(to_polars.FUNCTIONS, "add", watched)
    text = f"CASE {listed('WHEN a < {0} THEN b + {0}', 500)} END"
    to_polars.evaluate(parse_expression(text, "key"), FRAME.to_dict())
    assert len(held) == 500
    assert max(held) <= 32


@pytest.mark.parametrize("height", [0, 1, 3])
@pytest.mark.parametrize("text", ["IF(f, NULL, NULL)", "LEAST(a, 1)", "IF(f, 1, 2)", "1 IN (1, a)"])
def test_the_result_has_a_value_for_each_row(text, height):
    found = to_polars.evaluate(parse_expression(text, "key"), FRAME.head(height).to_dict())
    assert len(found) == height


def test_many_steps_carry_only_what_is_still_read():
    target = Target.named("duckdb")
    steps = Steps(target, target.table("rows"))
    value = first = steps.named(steps.source("x"))
    for step in range(400):
        value = steps.named(n.add(value, first))
        if step == 9:
            early = value
    select = steps.query({"early": early, "late": value})
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE rows AS SELECT 1 AS x")
        assert connection.execute(select.sql("duckdb")).fetchall() == [(11, 401)]
        last = select.select("*", append=False).sql("duckdb")
        assert len(connection.execute(last).fetchone()) < 40


@pytest.mark.parametrize(
    ("limit", "build"),
    [
        (MAX_NESTING, lambda k: nested("ABS({})", k)),
        (MAX_NESTING, lambda k: nested("CASE WHEN f THEN b ELSE {} END", k)),
        (MAX_DEPTH, lambda k: "b" + " - b" * k),
        (MAX_DEPTH, lambda k: "NOT " * k + "f"),
    ],
    ids=["functions", "cases", "chain", "not"],
)
def test_an_expression_works_up_to_the_limits(agree, limit, build):
    frames = sys.getrecursionlimit()
    agree(build(limit))
    for size in (limit + 1, 10 * limit):
        with pytest.raises(PipelineError, match=r"^key: parentheses and CASE may nest 100 deep"):
            parse_expression(build(size), "key")
    assert sys.getrecursionlimit() == frames


@pytest.mark.parametrize(
    "text",
    [nested("DATE({})", 40), nested("ARRAY[{}]", 40), "a" + " + a - a" * 450 + " + s"],
    ids=["date", "array", "mistyped"],
)
def test_a_large_mistake_gets_a_short_refusal(text):
    with pytest.raises(PipelineError, match=r"^key: ") as raised:
        kind_of(parse_expression(text, "key"), KINDS)
    assert len(str(raised.value)) < 500


def test_too_many_steps_are_refused():
    with pytest.raises(PipelineError, match=r"^key: the query would need more than 800 steps"):
        query("s" + "::DATE::TEXT" * 150)


def test_an_expression_is_plain_data():
    expression = parse_expression(listed("a", 400, " + "), "key")
    assert {pickle.loads(pickle.dumps(expression))} == {expression}
    assert to_json(expression).endswith(b'"key":"key","columns":["a"]}')


def test_postgres_stores_some_of_a_long_run_of_steps():
    assert query(nested("ROUND({}, 1)", 5), "postgres").count("MATERIALIZED") == 0
    assert query(nested("ROUND({}, 1)", 40), "postgres").count("MATERIALIZED") == 3
