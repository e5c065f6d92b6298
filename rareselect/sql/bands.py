"""A banded card in SQL. Each characteristic is one CASE, which reads like its box on the card."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlglot import exp

from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.values import stripped
from rareselect.features.kinds.flags import Level
from rareselect.model.bands import Characteristic
from rareselect.model.predictors import Scorecard
from rareselect.model.reasons import BASE_REASON
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.card import ZERO, greatest, leading, text_array
from rareselect.stats.arrays import Floats


class SqlBands:
    """Builds the results of a banded card, as `SqlCard` does for a card of rules."""

    def __init__(self, features: SqlCalculator, scorecard: Scorecard) -> None:
        self._features, self._steps, self._scorecard = features, features.steps, scorecard
        card = scorecard.card
        self._boxes = list(zip(card.characteristics, card.spans, strict=True))
        self._added = self._by_line([n.whole(line.points) for line in card.lines], "points")
        self.total = self._steps.named(n.add(n.whole(card.intercept), *self._added), "points")

    def scaled_score(self) -> Node:
        assert self._scorecard.scaling, "the column is offered only with a scale"
        *scaled, start = map(n.whole, self._scorecard.scaling.points)
        return n.add(n.cast(start, "bigint"), *self._by_line(scaled, "scaled"))

    def reasons(self) -> Node:
        """List the bands that added points, as `leading_bands` does."""
        texts = self._by_line([n.text(line.text) for line in self._scorecard.card.lines], "band")
        lines = list(zip(self._added, texts, strict=True))
        return leading(self._steps, lines, text_array(self._steps, []))

    def reason_codes(self) -> Node:
        """List the reason codes, as `BandReasons.leading` does."""
        steps, codes = self._steps, self._scorecard.band_reasons(self._features.catalog)
        owned = [codes.code == code for code in range(len(codes.texts))]
        above = [self._sum(codes.above_average * own, "above average") for own in owned]
        short = [self._sum(codes.above_best * own, "above best") for own in owned]
        is_flagged = n.below(ZERO, self.total)
        is_bare = n.both(is_flagged, n.at_least(ZERO, greatest(*above)))
        is_bare = steps.named(is_bare, "flagged but not above average")
        distances = [
            (steps.named(n.case((is_bare, from_best), default=excess), "distance"), n.text(text))
            for excess, from_best, text in zip(above, short, codes.texts, strict=True)
        ]
        base, none = text_array(steps, [n.text(BASE_REASON)]), text_array(steps, [])
        return leading(steps, distances, n.case((is_flagged, base), default=none))

    def _by_line(self, values: Sequence[Node], hint: str) -> list[Node]:
        """Return, for each characteristic, the one of the lines' `values` that a row is on."""
        return [self._case(each, values[span], hint) for each, span in self._boxes]

    def _sum(self, amounts: Floats, hint: str) -> Node:
        """Add up the amounts of the lines that a row is on."""
        number = self._steps.target.number
        cases = [
            self._case(each, [number(amount + 0.0) for amount in amounts[span].tolist()], hint)
            for each, span in self._boxes
            if np.any(amounts[span])
        ]
        return self._steps.named(n.add(*cases), hint) if cases else number(0)

    def _case(self, each: Characteristic, values: Sequence[Node], hint: str) -> Node:
        """Test for the nulls first, so that the last range or "any other value" is the ELSE."""
        *listed, rest = values[: each.value_bands]
        tests = [self._features.has_code(each.feature, code) for code in each.codes]
        tests += self._level_tests(each) if each.is_category else self._range_tests(each)
        branches = zip(tests, [*values[each.value_bands :], *listed], strict=True)
        return self._steps.named(n.case(*branches, default=rest), f"{hint} {each.feature}")

    def _range_tests(self, each: Characteristic) -> Iterator[Node]:
        """Yield the test for a null, and then the test for being below each cut."""
        value = self._features.number(each.feature)
        yield n.is_null(value)
        for cut, is_strict in each.edges:
            yield n.chain(exp.LTE if is_strict else exp.LT, value, self._steps.target.number(cut))

    def _level_tests(self, each: Characteristic) -> Iterator[Node]:
        """Yield the test for a null, and then the test for each group of levels."""
        name, value = each.feature, self._features.typed(each.feature)
        is_null, column = n.is_null(value.node), self._features.columns.get(name)
        if value.kind == "text" and (column is None or column.keeps_blank):
            is_null = n.either(is_null, n.equal(stripped(self._steps, value.node), n.text("")))
        yield is_null
        for group in each.groups or ():
            if value.kind == "text":
                yield n.among(value.node, map(n.text, group))
            else:
                yield n.either(*(Level().test(name, level, self._features) for level in group))
