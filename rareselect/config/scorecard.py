"""Define the [scorecard] section."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from rareselect.config.base import (
    Count,
    KeyRuleError,
    NonNegative,
    Positive,
    Section,
    Wording,
    listed,
)


class GivenRule(Section):
    """A rule that must be on the card. Its points are fitted unless they are given."""

    rule: str
    points: StrictInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"rule": value} if isinstance(value, str) else value


def _level_text(level: Any) -> Any:
    """Let a level that is a whole number or a truth value be written without quotes."""
    return str(level).lower() if isinstance(level, int) else level


Level = Annotated[str, BeforeValidator(_level_text)]
MOST_GIVEN_BANDS = 30


class GivenBands(Section):
    """A characteristic that must be on a banded card. What is left out is fitted."""

    cuts: tuple[StrictFloat | str, ...] | None = None
    """Where a number's bands meet, in rising order. A value on a cut is in the band above it,
    unless the cut is written as a text such as `"> 0"`."""
    groups: tuple[Annotated[tuple[Level, ...], BeforeValidator(listed)], ...] | None = None
    """The levels in each of a category's bands. All other levels share one more band."""
    points: tuple[StrictInt, ...] | None = None
    """The points of each band, in that order. A category may have one more, for its other levels.
    A yes/no feature needs no `cuts`, and has the points for no and then for yes."""
    missing: Literal["own", "neutral", "worst"] | StrictInt | None = None
    """What a missing value gets: its `"own"` fitted points, those of an average row (`"neutral"`),
    those of the `"worst"` band, or this number of points."""
    codes: dict[str, StrictInt] = {}
    """The points of any of the column's `data.missing_codes` that has a band of its own."""

    @property
    def edges(self) -> list[tuple[Literal[">=", ">"], float]] | None:
        """Each cut with its comparison, or None if the cuts are to be fitted."""
        if self.cuts is not None:
            return [_edge(cut) for cut in self.cuts]
        if self.points is None or self.groups is not None:
            return None
        return [(">=", 1.0)] if len(self.points) == 2 else []

    @property
    def all_points(self) -> list[int]:
        """Every number of points that is given."""
        missing = [self.missing] if isinstance(self.missing, int) else []
        return [*(self.points or ()), *self.codes.values(), *missing]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cuts is not None and self.groups is not None:
            raise ValueError("it has both cuts and groups. Give a number cuts, or a category groups")
        edges = [(cut, op == ">") for op, cut in self.edges or ()]
        if any(low >= high for low, high in pairwise(edges)):
            raise ValueError("its cuts must rise, with none repeated")
        if self.groups is not None and not (self.groups and all(self.groups)):
            raise ValueError("it has an empty group. List some levels in each, or remove groups")
        levels = Counter(level for group in self.groups or () for level in group)
        if repeated := [level for level, count in levels.items() if count > 1]:
            raise ValueError(f'its groups list "{repeated[0]}" twice. A level is in only one band')
        bands = len(self.groups) if self.groups else len(edges) + 1
        if bands > MOST_GIVEN_BANDS:
            raise ValueError(f"it has {bands} bands, and the most is {MOST_GIVEN_BANDS}")
        if self.points is None:
            if self.all_points:
                raise ValueError("points for missing values or codes need the other bands' points")
        elif len(self.points) not in (bands, bands + bool(self.groups)):
            if self.cuts is None and self.groups is None:
                raise ValueError("its points need the cuts or the groups that they belong to")
            which = "groups" if self.groups else "cuts"
            raise ValueError(f"its {which} make {bands} bands, but it has {len(self.points)} points")
        return self


def _edge(cut: float | str) -> tuple[Literal[">=", ">"], float]:
    if not isinstance(cut, str):
        return ">=", float(cut)
    found = re.fullmatch(r"\s*>(=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", cut)
    if not found or not math.isfinite(float(found[2])):
        raise ValueError(f'its cut "{cut}" is neither a number nor a text such as "> 0"')
    return (">=" if found[1] else ">"), float(found[2])


class ScalingConfig(Section):
    """The scale on which a card's points are reported as a credit score."""

    score: StrictFloat = 600
    """The score that stands for `odds`."""
    odds: Positive = 50
    """How many non-events there are for each event at `score`."""
    pdo: Positive = 20
    """The points that double the odds."""


class ScorecardConfig(Section):
    """The form of the scorecard, and the limits on its search."""

    enabled: StrictBool = True
    """Fit a card. If this is false, the other keys of the section have no effect."""
    loss: Literal["zero_one", "logistic"] = "zero_one"
    """`"zero_one"` is SLIM's loss, which suits one yes/no decision. `"logistic"` ranks better."""
    inputs: Literal["rules", "values"] = "rules"
    """`"rules"` gives points to yes/no rules. `"values"` gives points for each unit of a feature,
    as the paper does."""
    max_terms: Annotated[StrictInt, Field(ge=1, le=100)] = 10
    """The most rules on the card."""
    points: Count | Annotated[tuple[Count, ...], Field(min_length=1)] | Literal["one_digit"] = 10
    """The most points that a rule may add or take away. It may also be a list of allowed sizes,
    such as `[1, 5, 10]`, or `"one_digit"`."""
    c0: NonNegative = 0.002
    """The price of a rule: how much it must lower the loss to earn its place."""
    c1: NonNegative | None = None
    """The price of a point. The default is so small that it only breaks ties."""
    miss_cost: Literal["balanced"] | Positive = "balanced"
    """The cost of a missed event, counted in false alarms. 1 is the plain error rate, and
    `"balanced"` gives both classes the same total weight."""
    signs: dict[str, Literal["+", "-"]] = {}
    """The direction of each effect, such as `{ days_late = "+" }`: more days late may only add
    risk. Most features built from that column's history inherit its sign."""
    max_false_positive_rate: Annotated[StrictFloat, Field(ge=0, le=1)] | None = None
    """The largest share of the population's non-events that the card may flag."""
    time_limit: Positive = 30.0
    """The most seconds that the search may take. By default a limit on its work stops it sooner, so
    that reruns give the same card."""
    rules: Annotated[tuple[GivenRule, ...], BeforeValidator(listed)] = ()
    """Rules that must be on the card, written as scorecard.parquet prints them: `"days_late >=
    30"`, or `{ rule = "days_late >= 30", points = 3 }` to fix the points too."""
    search: StrictBool = True
    """If this is false, no rule is added to those in `scorecard.rules`."""
    guide: Literal["none", "boosted"] = "none"
    """`"boosted"` fits the card to the risks that boosted trees predict. It suits a long card, so
    raise `max_terms` too. `loss` then defaults to `"logistic"`, and `c0` to 0."""
    scaling: ScalingConfig | None = None
    """Also report the points on a credit-score scale, such as `{ score = 600, odds = 50, pdo = 20
    }`."""
    reasons: dict[str, Wording] = {}
    """The wording of reason codes, by column or feature. Globs are allowed."""

    @property
    def is_guided(self) -> bool:
        return self.enabled and self.guide != "none"

    @model_validator(mode="before")
    @classmethod
    def _with_guided_defaults(cls, keys: Any) -> Any:
        is_guided = isinstance(keys, dict) and keys.get("guide") == "boosted"
        return {"loss": "logistic", "c0": 0.0} | keys if is_guided else keys

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, needed in (("loss", "logistic"), ("inputs", "rules")):
            if self.is_guided and (value := getattr(self, key)) != needed:
                message = (
                    f'scorecard.guide = "{self.guide}" fits yes/no rules to risks, so it cannot go '
                    f'with scorecard.{key} = "{value}". Write {key} = "{needed}", or remove it.'
                )
                raise KeyRuleError(message, f"scorecard.{key}", "scorecard.guide")
        return self
