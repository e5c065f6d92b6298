"""Rewrite the model.json of each released format as the next format.

runs/migrations.py does the same for a folder's tables. No other code knows the earlier formats.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from rareselect.expressions.literals import gives_unpadded_text, without_padding
from rareselect.expressions.parse import parse_expression
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import KINDS
from rareselect.features.kinds.base import Feature
from rareselect.model.card import Card
from rareselect.model.model import MODEL_FORMAT
from rareselect.model.predictors import uncounted
from rareselect.model.references import digests

Fields = dict[str, Any]
_ASSUMED_ROWS = 1_000  # behind the deciles of format 1, which did not record their number


def migrated(fields: Fields) -> Fields:
    """Return the fields of a model.json as the current format has them."""
    for version in range(fields["format_version"], MODEL_FORMAT):
        fields = _MIGRATIONS[version](fields) | {"format_version": version + 1}
    return fields


def _from_format_1(old: Fields) -> Fields:
    """Format 1 spelt each feature out as a tree, kept the padding of text, and counted no rules."""
    old = _without_padding(old)
    keys, stepwise, scorecard = old.pop("keys"), old["stepwise"], old["scorecard"]
    inputs = stepwise["inputs"] if stepwise else []
    trees = [each["feature"] for each in inputs]
    trees += scorecard.pop("features") if scorecard else ()
    features = _flattened(trees, old["columns"])
    catalog = {
        "columns": old.pop("columns"),
        "features": {n: asdict(f) for n, f in features.items()},
    }
    for each in inputs:
        each["feature"] = each["feature"]["name"]
    if scorecard:
        for rule in scorecard["card"]["rules"]:
            for condition in rule["conditions"]:
                del condition["text"]
        card, known = Card(**scorecard["card"]), TypeAdapter(Catalog).validate_python(catalog)
        scorecard["counts"] = uncounted(card, known, {})
    outcome = {name: keys.pop(name) for name in ("event", "horizon", "recurring")}
    outcome["columns"], keys["columns"] = keys.pop("event_columns"), keys.pop("key_columns")
    for name, levels in old["levels"].items():
        old["levels"][name] = digests(pl.Series(levels, dtype=pl.String).str.strip_chars()).tolist()
    old["references"] = [
        line | {"by_stratum": [{"shares": line["shares"], "rows": _ASSUMED_ROWS}]}
        for each in old["references"]
        for line in _references(each, features)
    ]
    return old | {"keys": keys, "outcome": outcome, "catalog": catalog}


def _without_padding(old: Fields) -> Fields:
    """Trim the levels and the SQL literals that are compared with text, which is now trimmed.

    If levels differ only in padding, one of them matches all their rows, and the others match none.
    """
    trees = [each for each in _tables(old) if "sources" in each]
    unpadded, names = set(old["columns"]), {tree["name"] for tree in trees}
    for tree in (tree for tree in reversed(trees) if tree["kind"] == "derived"):  # sources first
        expression = without_padding(parse_expression(tree["text"], tree["name"]), unpadded)
        tree["text"] = expression.text
        if gives_unpadded_text(expression, unpadded):
            unpadded.add(tree["name"])
    keys = old["keys"]
    if (read := [column["name"] for column in keys["event_columns"]]) != [keys["event"]]:
        keys["event"] = without_padding(parse_expression(keys["event"], "data.event"), read).text
    renamed: dict[str, str] = {}
    for tree in (tree for tree in trees if tree["kind"] == "level"):
        source, text = tree["sources"][0]["name"], tree["text"].strip()
        name = KINDS["level"].name(Feature("level", "", (source,), text=text))
        if source in unpadded and text != tree["text"] and name not in names:
            renamed[tree["name"]] = name
            names.add(name)
        if tree["name"] in renamed:
            tree["text"] = text
    return dict(_renamed(old, renamed))


def _flattened(trees: list[Fields], columns: Iterable[str]) -> dict[str, Feature]:
    """Return the features of some trees by name, each after its sources."""
    features: dict[str, Feature] = {}
    taken = {*columns, *(tree["name"] for tree in trees)}

    def flatten(tree: Fields) -> str:
        kind, name, sources = tree["kind"], tree["name"], tuple(map(flatten, tree["sources"]))
        is_own_name = tree in trees or kind in ("column", "derived")
        while True:  # a source did not get the primes that keep it apart from a column
            feature = Feature(kind, name, sources, tree["periods"], tree["text"])
            if features.get(name) == feature or is_own_name or name not in {*taken, *features}:
                break
            name += "'"
        if features.setdefault(name, feature) != feature:
            raise ValueError(f'"{name}" is defined twice')
        return name

    for tree in trees:
        flatten(tree)
    return features


def _references(old: Fields, features: dict[str, Feature]) -> Iterator[Fields]:
    """Yield a reference of format 1, and the rates that its shares imply."""
    name, shares = old["name"], old["shares"]
    if old["kind"] != "input":
        yield old | {"variable": {"reads": "score", "name": old["kind"]}}
        return
    line = {"variable": {"reads": "number", "name": name}}
    yield old | line
    kind = features[name].kind if name in features else None
    if kind == "column" and shares:
        nulls, title = (1 - shares[-1], shares[-1]), Feature("missing", "", (name,))
        yield line | {"kind": "nulls", "name": KINDS["missing"].name(title), "shares": nulls}
    if kind in ("column", "derived", "level") and old["edges"] == [0] and shares:
        # The first bin may hold negative values too, so the line keeps the same edge.
        rate = {"kind": "share", "name": f"share of {name} above 0", "edges": [0]}
        yield line | rate | {"shares": (1 - shares[1], shares[1])}


def _from_format_2(old: Fields) -> Fields:
    """Format 2 had a field of the model for each part of the schema, baseline and predictors."""

    def taken(*names: str) -> Fields:
        return {name: value for name in names if (value := old.pop(name, None)) is not None}

    for column in (each for each in _tables(old) if isinstance(each.get("verbatim"), bool)):
        del column["verbatim"]
    data = taken("keys", "outcome", "population", "group", "other_columns")
    data["joins"] = data.get("other_columns", {}).pop("joins", ())
    data["event_flag_resets"] = old.pop("event_lapses", True)
    taken("joins", "unused_joins")  # which follow from the pipeline's joins
    predictors = taken("stepwise", "scorecard")
    if scorecard := predictors.get("scorecard"):
        scorecard["calibration"] = scorecard.pop("risk")
    baseline = taken("references", "population_share", "cutoffs")
    # These gave warnings and no status, and they still do, so that the model_id stays true.
    levels, complete = old.pop("levels", {}), old.pop("complete", ())
    values = {
        name: {"has_nulls": name not in complete, "levels": levels.get(name)}
        for name in (*complete, *levels)
    }
    domain = {"values": values, "is_advisory": True}
    return old | {"data": data, "predictors": predictors, "baseline": baseline, "domain": domain}


_MIGRATIONS: dict[int, Callable[[Fields], Fields]] = {1: _from_format_1, 2: _from_format_2}


def _tables(value: Any) -> Iterator[Fields]:
    """Yield every JSON object within a value, each before those that it holds."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _tables(each)


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, names) for each in value]
    return names.get(value, value) if isinstance(value, str) else value
