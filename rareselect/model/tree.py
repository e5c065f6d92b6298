"""A small card of yes/no rules, drawn as the decision tree that it induces."""

from collections.abc import Iterator, Sequence

import numpy as np

from rareselect.model.card import Card, Condition, Rule

_MOST_RULES = 6
_MOST_LEAVES = 16

Answers = tuple[tuple[Rule, bool], ...]
Tree = bool | tuple[Rule, "Tree", "Tree"]


def decision_tree(card: Card) -> str | None:
    """Return the tree as indented text, or None for a card that is large or is not of yes/no rules.

    Rules are asked from the largest points down, and only while the answer can matter.
    """
    if card.characteristics or len(card.rules) > _MOST_RULES or not card.is_whole:
        return None
    tree = _grow(sorted(card.rules, key=lambda rule: -abs(rule.points)), card.intercept, ())
    lines = list(_lines(tree, ""))
    return "\n".join(lines) if len(lines) < 2 * _MOST_LEAVES else None


def _grow(rules: Sequence[Rule], total: int, answers: Answers) -> Tree:
    if not rules:
        return total > 0
    rule, *rest = rules
    branches = [
        _grow(rest, total + rule.points * answer, (*answers, (rule, answer)))
        for answer in (True, False)
        if _possible((*answers, (rule, answer)))
    ]
    return branches[0] if branches[0] == branches[-1] else (rule, branches[0], branches[1])


def _possible(answers: Answers) -> bool:
    """Return whether any row could give these answers.

    All the conditions of a rule answered "yes" must hold, and one of each other rule must fail.
    """
    held = [(c, True) for rule, answer in answers if answer for c in rule.conditions]
    return _can_fail([rule for rule, answer in answers if not answer], held)


def _can_fail(rules: Sequence[Rule], known: list[tuple[Condition, bool]]) -> bool:
    """Return whether a row that gives the `known` answers could fail every one of `rules`."""
    if not all(_satisfiable(known, feature) for feature in {c.feature for c, _ in known}):
        return False
    return not rules or any(_can_fail(rules[1:], [*known, (c, False)]) for c in rules[0].conditions)


def _satisfiable(known: Sequence[tuple[Condition, bool]], feature: str) -> bool:
    """Return whether some value of `feature` gives all of its `known` answers."""
    tests = [(condition, answer) for condition, answer in known if condition.feature == feature]
    values = np.array([0.0, 1.0])
    if tests[0][0].op not in ("yes", "no"):
        cuts = np.array([0.0, *(c.cut for c, _ in tests if c.cut is not None)])
        values = np.r_[np.nan, cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf)]
    return bool(np.all([c.holds(values) == answer for c, answer in tests], axis=0).any())


def _lines(tree: Tree, indent: str, lead: str = "") -> Iterator[str]:
    if isinstance(tree, bool):
        yield f"{indent}{lead}{'event' if tree else 'no event'}"
        return
    rule, yes, no = tree
    yield f"{indent}{lead}{rule.text}?"
    yield from _lines(yes, indent + "  ", "yes: ")
    yield from _lines(no, indent + "  ", "no: ")
