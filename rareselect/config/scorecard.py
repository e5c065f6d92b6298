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
            raise ValueError(
                "it has both cuts and groups. Give a number cuts, or a category groups"
            )
        edges = [(cut, op == ">") for op, cut in self.edges or ()]
        if any(low >= high for low, high in pairwise(edges)):
            raise ValueError("its cuts must rise, with none repeated")
        if not all(self.groups or ()):
            raise ValueError("it has an empty group. List some levels in each, or remove groups")
        levels = Counter(level for group in self.groups or () for level in group)
        if repeated := [level for level, count in levels.items() if count > 1]:
            raise ValueError(f'its groups list "{repeated[0]}" twice. A level is in only one band')
        is_grouped = self.groups is not None
        bands = len(edges) + 1 if self.groups is None else len(self.groups)
        if bands > MOST_GIVEN_BANDS:
            raise ValueError(f"it has {bands} bands, and the most is {MOST_GIVEN_BANDS}")
        if self.points is None:
            if self.all_points:
                raise ValueError("points for missing values or codes need the other bands' points")
        elif len(self.points) not in (max(bands, 1), bands + is_grouped):
            if self.cuts is None and self.groups is None:
                raise ValueError("its points need the cuts or the groups that they belong to")
            which = "groups" if is_grouped else "cuts"
            raise ValueError(
                f"its {which} make {bands} bands, but it has {len(self.points)} points"
            )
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
    inputs: Literal["bands", "rules", "values"] = "bands"
    """`"bands"` cuts each characteristic into bands, of which a row is in exactly one. `"rules"`
    gives points to yes/no rules, and is the default if `rules` or `loss = "zero_one"` is given.
    `"values"` gives points for each unit of a feature, as the SLIM paper does."""
    loss: Literal["zero_one", "logistic"] = "logistic"
    """`"logistic"` ranks best, and bands need it. `"zero_one"` is SLIM's loss, which suits one
    yes/no decision. Without a guide, it is the default with `rules` or `inputs = "values"`."""
    max_terms: Annotated[StrictInt, Field(ge=1, le=100)] = 15
    """The most characteristics on a banded card. On any other card it is the most rules, and the
    default is 10."""
    max_bands: Annotated[StrictInt, Field(ge=2, le=MOST_GIVEN_BANDS)] = 5
    """The most bands of a number or groups of a category, besides missing values and codes."""
    min_events: Count = 10
    """The support that a band or a rule needs: the entities with an event that it has, or that it
    would have at the overall rate."""
    pairs: StrictBool = True
    """If this is false, no "and" rule is added to a card of rules."""
    points: Count | Annotated[tuple[Count, ...], Field(min_length=1)] | Literal["one_digit"] = 10
    """The most points that a band or a rule may add or take away. It may also be a list of allowed
    sizes, such as `[1, 5, 10]`, or `"one_digit"`."""
    c0: NonNegative = 0.0
    """The price of a characteristic or a rule: how much it must lower the loss to earn its place.
    For rules or values without a guide, the default is 0.002."""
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
    bands: dict[str, GivenBands] = {}
    """Characteristics that must be on a banded card, by feature, such as `{ ltv = { cuts = [60,
    80] }, income = {} }`. Each may have `cuts` or `groups`, `points`, `missing` and `codes`."""
    intercept: Annotated[StrictInt, Field(ge=-(10**15), le=10**15)] | None = None
    """The points that every row starts with. A total above 0 flags a row. By default it is fitted
    to `miss_cost` and `max_false_positive_rate`."""
    search: StrictBool = True
    """If this is false, nothing is added to `scorecard.bands` or `scorecard.rules`."""
    guide: Literal["none", "boosted"] = "boosted"
    """`"boosted"` fits the card to the risks that boosted trees predict, which have less noise than
    the events. For rules and values, and with `search = false`, the default is `"none"`."""
    scaling: ScalingConfig | None = None
    """Also report the points on a credit-score scale, such as `{ score = 600, odds = 50, pdo = 20
    }`."""
    reasons: dict[str, Wording] = {}
    """The wording of reason codes, by column or feature. Globs are allowed."""

    @property
    def is_guided(self) -> bool:
        return self.enabled and self.guide != "none"

    def _defaults(self) -> dict[str, Any]:
        """Return the defaults that depend on the kind of card, for the keys that are not given."""
        given, inputs = self.model_fields_set, self.inputs
        if "inputs" not in given and (self.rules or self.loss == "zero_one"):
            inputs = "rules"
        if inputs == "bands":
            defaults: dict[str, Any] = {"guide": "boosted" if self.search else "none"}
        else:
            defaults = {"inputs": inputs, "guide": "none", "max_terms": 10}
            if not ("guide" in given and self.guide == "boosted"):
                is_slim = self.rules or inputs == "values"
                defaults |= {"c0": 0.002, "loss": "zero_one" if is_slim else "logistic"}
        return {key: value for key, value in defaults.items() if key not in given}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.__dict__.update(self._defaults())  # so that `model_fields_set` stays what was given
        if not self.enabled:
            return self
        if self.bands and self.rules:
            message = "A card has either scorecard.bands or scorecard.rules. Remove one of them."
            raise KeyRuleError(message, "scorecard.rules", "scorecard.bands")
        is_banded = self.inputs == "bands" or bool(self.bands)
        conflicts = (
            ("loss", is_banded and self.loss != "logistic", "A banded card", "logistic"),
            ("inputs", self.bands and self.inputs != "bands", "scorecard.bands", "bands"),
            ("inputs", self.rules and self.inputs == "bands", "scorecard.rules", "rules"),
        )
        for key, is_broken, what, needed in conflicts:
            if is_broken:
                message = (
                    f'{what} cannot go with scorecard.{key} = "{getattr(self, key)}". '
                    f'Write {key} = "{needed}", or remove it.'
                )
                raise KeyRuleError(message, f"scorecard.{key}")
        for key, barred, needed in (
            ("loss", "zero_one", "logistic"),
            ("inputs", "values", "rules"),
        ):
            if self.is_guided and getattr(self, key) == barred:
                message = (
                    f'scorecard.guide = "{self.guide}" fits a card to risks, so it cannot go '
                    f'with scorecard.{key} = "{barred}". Write {key} = "{needed}", or remove it.'
                )
                raise KeyRuleError(message, f"scorecard.{key}", "scorecard.guide")
        return self
