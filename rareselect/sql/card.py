"""A card of rules in SQL: its points, its scaled score and its two lists of reasons."""

from collections.abc import Sequence

from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.model.card import Condition, Rule
from rareselect.model.predictors import Scorecard
from rareselect.model.reasons import BASE_REASON, MOST_REASONS, RESOLUTION
from rareselect.sql.calculator import SqlCalculator

_COMPARISONS: dict[str, type[exp.Binary]] = {">=": exp.GTE, "<": exp.LT, ">": exp.GT, "<=": exp.LTE}
ZERO = n.whole(0)


class SqlCard:
    """Adds each rule's points to a query once, and builds the card's results from those."""

    def __init__(self, features: SqlCalculator, scorecard: Scorecard) -> None:
        self._features, self._steps, self._scorecard = features, features.steps, scorecard
        card = scorecard.card
        self._added = [self._steps.named(self._points(rule), rule.text) for rule in card.rules]
        self.total = self._steps.named(n.add(n.whole(card.intercept), *self._added), "points")

    def scaled_score(self) -> Node:
        assert self._scorecard.scaling, "the column is offered only with a scale"
        *scaled, start = self._scorecard.scaling.points
        lines = (
            n.case((n.equal(added, ZERO), ZERO), default=n.whole(points))
            for added, points in zip(self._added, scaled, strict=True)
        )
        return n.add(n.cast(n.whole(start), "bigint"), *lines)

    def reasons(self) -> Node:
        """List the rules that added points, as `leading_rules` does."""
        lines = [
            (added, n.text(rule.text))
            for added, rule in zip(self._added, self._scorecard.card.rules, strict=True)
            if rule.points > 0 or rule.value_of is not None
        ]
        return leading(self._steps, lines, text_array(self._steps, []))

    def reason_codes(self) -> Node:
        """List the reason codes, as `leading_codes` does."""
        steps, number = self._steps, self._steps.target.number
        codes = self._scorecard.reason_codes(self._features.catalog)
        sums = [steps.named(n.add(*(self._added[k] for k in code.rules)), "sum") for code in codes]
        above = [n.subtract(own, number(c.average)) for own, c in zip(sums, codes, strict=True)]
        is_flagged = n.below(ZERO, self.total)
        is_bare = n.both(is_flagged, n.at_least(ZERO, greatest(number(0), *above)))
        is_bare = steps.named(is_bare, "flagged but not above average") if codes else is_bare
        distances = []
        for own, code, excess in zip(sums, codes, above, strict=True):
            short = n.subtract(own, number(code.best))
            least = number(RESOLUTION * code.is_unbounded)
            distance = n.case((is_bare, greatest(short, least)), default=excess)
            distances.append((steps.named(distance, "distance"), n.text(code.text)))
        base = text_array(steps, [n.text(BASE_REASON)])
        return leading(steps, distances, n.case((is_flagged, base), default=text_array(steps, [])))

    def _points(self, rule: Rule) -> Node:
        if rule.value_of is None:
            tests = map(self._holds, rule.conditions)
            return n.case((n.both(*tests), n.whole(rule.points)), default=ZERO)
        value = self._features.number(rule.value_of)
        if rule.fill is not None:
            value = n.coalesce(value, self._steps.target.number(rule.fill))
        return n.multiply(value, n.whole(rule.points))

    def _holds(self, condition: Condition) -> Node:
        value = self._features.number(condition.feature)
        if condition.cut is not None:
            cut = self._steps.target.number(condition.cut)
            passed = n.chain(_COMPARISONS[condition.op], value, cut)
            return n.either(passed, n.is_null(value)) if condition.or_missing else passed
        if condition.op in ("missing", "present"):
            return n.is_null(value) if condition.op == "missing" else n.negated(n.is_null(value))
        return n.equal(value, n.whole(int(condition.op == "yes")))


def leading(steps: Steps, lines: Sequence[tuple[Node, Node]], otherwise: Node) -> Node:
    """List the texts of the largest amounts above 0. Of equals, the first leads.

    Each round takes the largest amount that is left and sets it to 0, so the query grows in step
    with the number of lines, and needs no subquery and no function of arrays.
    """
    amounts, places, chosen = [amount for amount, _ in lines], list[Node](), list[Node]()
    for rank in range(1, min(MOST_REASONS, len(lines)) + 1):
        if places:
            left = (
                n.case((n.equal(places[-1], n.whole(k)), ZERO), default=amount)
                for k, amount in enumerate(amounts, start=1)
            )
            amounts = [steps.named(amount, "left") for amount in left]
        most = steps.named(greatest(ZERO, *amounts), f"largest {rank}")
        found = ((n.equal(most, amount), n.whole(k)) for k, amount in enumerate([ZERO, *amounts]))
        places.append(steps.named(n.case(*found), f"place {rank}"))
        texts = ((n.equal(places[-1], n.whole(k)), t) for k, (_, t) in enumerate(lines, 1))
        chosen.append(steps.named(n.case(*texts), f"reason {rank}"))
    lists = [(n.below(ZERO, at), text_array(steps, chosen[:k])) for k, at in enumerate(places, 1)]
    return n.case(*reversed(lists), default=otherwise) if lists else otherwise


def greatest(*values: Node) -> Node:
    return n.call("GREATEST", *values) if len(values) > 1 else values[0]


def text_array(steps: Steps, texts: Sequence[Node]) -> Node:
    """Return an array of text. An empty one must say its type, except in Snowflake."""
    array = exp.Array(expressions=list(texts))
    return array if texts or steps.target.name == "snowflake" else n.cast(array, "array<text>")
