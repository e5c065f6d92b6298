"""Every kind of finding has one verdict, and the table lists no other kind."""

import ast
from pathlib import Path

import rareselect
from rareselect import verdicts

SOURCES = [f for f in Path(rareselect.__file__).parent.rglob("*.py") if f.name != "verdicts.py"]


def texts(node):
    return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}


def test_the_table_has_exactly_the_kinds_that_the_checks_give():
    trees = [ast.parse(file.read_bytes()) for file in SOURCES]
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    given = [call.args[0] for call in calls if getattr(call.func, "id", "") == "Finding"]
    assert len(given) > 50
    assert set().union(*map(texts, given)) <= verdicts.VERDICTS.keys()
    assert verdicts.VERDICTS.keys() <= set().union(*map(texts, trees))


def test_no_kind_has_two_verdicts():
    lists = verdicts._ADJUSTED, verdicts._REFUSED, verdicts._WARNED
    assert sum(map(len, lists)) == len(verdicts.VERDICTS)
