"""Each class of the package has a name of its own."""

import ast
from collections import Counter
from pathlib import Path

import rareselect


def test_no_two_classes_share_a_name():
    trees = (
        ast.parse(file.read_bytes()) for file in Path(rareselect.__file__).parent.rglob("*.py")
    )
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert names["Model"] == 1
    assert [name for name, count in names.items() if count > 1] == []
