"""A model's features and conditions in words, with the definitions that a reader needs for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from rareselect.model.card import Condition
from rareselect.model.model import Model
from rareselect.panel.joins.spec import Join
from rareselect.report.wording import listed, opening, show

_COMPARISONS = {">=": "{} or more", ">": "above {}", "<": "below {}", "<=": "{} or less"}


@dataclass(frozen=True)
class Definition:
    """What one name means. `code` is the user's own expression, or the name in the data."""

    name: str
    text: str
    code: str = ""


class Glossary:
    """Puts the features of a model in words, with the user's labels and the panel's own period."""

    def __init__(self, model: Model, period: str, *, profiled: bool = False) -> None:
        """With `profiled`, the features are those that were banded but that no model reads."""
        card = model.scorecard
        self._catalog = card.profile_catalog if card and profiled else model.catalog
        self._labels, self._period = model.labels, period
        self._logs = {each.name: join for join in model.data.joins for each in join.aggregates}
        self._words: dict[str, str] = {}
        for name in self._catalog.features:  # each comes after its sources
            self._words[name] = self._labels.get(name) or self._spelt(name)

    def __getitem__(self, name: str) -> str:
        return self._words.get(name) or self._labels.get(name, name)

    def _spelt(self, name: str, *, denied: bool = False) -> str:
        feature = self._catalog.features[name]
        sources = [self._words[source] for source in feature.sources]
        return self._catalog.kind(name).words(feature, sources, self._period, denied=denied)

    def conditions(self, conditions: Sequence[Condition]) -> tuple[tuple[str, ...], str]:
        """Say when each of a rule's conditions holds, and when the rule does not.

        Between them, they say what becomes of each missing value.
        """
        is_strict = all(
            not (self._catalog.kind(each.feature).tests_source or each.or_missing)
            and each.op not in ("missing", "present")
            for each in conditions
        )
        tests = tuple(self._condition(each, is_strict) for each in conditions)
        return tests, "otherwise" + ", or if a value is missing" * is_strict

    def _condition(self, condition: Condition, is_strict: bool) -> str:
        name, op = condition.feature, condition.op
        if op in ("yes", "no") and self._catalog.kind(name).denial:
            return self._spelt(name, denied=op == "no")
        if op in ("missing", "present"):
            return f"{self[name]} is {'not ' * (op == 'present')}missing"
        column = self._catalog.columns.get(name)
        if_false, if_true = condition.holds(np.arange(2.0))
        if condition.cut is None or (column and column.kind == "boolean" and if_false != if_true):
            test = "true (1)" if if_true else "false (0)"
        else:
            test = comparison(op, condition.cut)
        missing = (
            ", or is missing" if condition.or_missing else " (and not missing)" * (not is_strict)
        )
        return f"{self[name]} is {test}{missing}"

    def definitions(self, names: Iterable[str]) -> list[Definition]:
        """Explain the derived values, labels and missing codes behind these features."""
        found = []
        for feature in self._catalog.lineage(names):
            name, column = feature.name, self._catalog.columns.get(feature.name)
            if feature.kind == "derived":
                found.append(Definition(self[name], "is derived as", f"{name} = {feature.text}"))
            elif column and name in self._logs:
                text = f"comes from the log {self._logs[name].name}, as"
                found.append(Definition(self[name], text, name))
            elif column and self[name] != name:
                found.append(Definition(self[name], "is the column", name))
            elif self[name] != self._spelt(name):
                found.append(Definition(self[name], f"is {self._spelt(name)}:", name))
            if column and column.codes:
                codes = listed(column.codes, len(column.codes), "or")
                text = f"counts as missing where it holds {codes}, and so in all that reads it."
                found.append(Definition(self[name], text))
            if column and column.kind == "boolean":
                found.append(Definition(self[name], "counts as 1 if true, and as 0 if false."))
        return [Definition(opening(d.name), d.text, d.code) for d in found]

    def notes(self, names: Iterable[str]) -> list[str]:
        """Say how each kind of feature behind these is computed, and when it is missing."""
        read = [feature.name for feature in self._catalog.lineage(names)]
        notes = [
            k.note.format(period=self._period) for k in map(self._catalog.kind, read) if k.note
        ]
        notes += [self._log_note(self._logs[name]) for name in read if name in self._logs]
        return list(dict.fromkeys(notes))

    def _log_note(self, join: Join) -> str:
        end = f"with the row's own {self._period}" + ", at its date" * join.by_date
        if join.delay:
            end = f"{join.delay} {self._period}{'s' * (join.delay > 1)} before the row's own"
        return (
            f"A window of the log {join.name} ends {end}. With no rows, its count and sum are 0, "
            "and its other values are missing. All are missing if it starts before the log does."
        )


def comparison(op: str, cut: float) -> str:
    return _COMPARISONS[op].format(show(cut, "exact"))
