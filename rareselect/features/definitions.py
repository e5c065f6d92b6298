"""What a feature is. One definition serves fitting, scoring and SQL."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from rareselect.panel.timeline import WHOLE_HISTORY

FeatureKind = Literal[
    "column", "derived", "ratio", "level", "missing", "last", "lag", "change", "mean", "max"
]


@dataclass(frozen=True)
class Feature:
    """A value for each row in the data's own units, which may be null.

    | kind      | value at period t                                                  |
    |-----------|--------------------------------------------------------------------|
    | column    | the raw column `name`                                              |
    | derived   | the SQL in `text`, over the sources                                |
    | ratio     | the first source over the second                                   |
    | level     | 1 if the source, as text, is `text`; else 0                        |
    | missing   | 1 if the source is null; else 0                                    |
    | last      | the source's latest value at or before t                           |
    | lag       | the source at t - periods                                          |
    | change    | the source, less its lag                                           |
    | mean, max | of the source's values in the `periods` periods that end with t    |
    """

    kind: FeatureKind
    name: str
    sources: tuple["Feature", ...] = ()
    periods: int = 0
    text: str = ""

    def lineage(self) -> Iterator["Feature"]:
        """Yield all that the feature is built from, sources first, and then the feature."""
        for source in self.sources:
            yield from source.lineage()
        yield self

    @property
    def history(self) -> int:
        """How many periods back the feature looks."""
        own = self.periods - (self.kind in ("mean", "max"))
        if self.kind == "last":
            return WHOLE_HISTORY
        return own + max((source.history for source in self.sources), default=0)

    @property
    def flag_text(self) -> tuple[str, str] | None:
        """How a card words an indicator's 1 and its 0."""
        if self.kind == "level":
            return self.name, f"not ({self.name})"
        if self.kind == "missing":
            return self.name, f"{self.sources[0].name} is not missing"
        return None


def columns_of(features: Iterable[Feature]) -> list[str]:
    """The raw columns behind the features, each once."""
    parts = (part for feature in features for part in feature.lineage())
    return list(dict.fromkeys(part.name for part in parts if part.kind == "column"))


def ratio(top: Feature, bottom: Feature) -> Feature:
    return Feature("ratio", f"{top.name} / {bottom.name}", (top, bottom))


def level(source: Feature, value: str) -> Feature:
    quoted = value.replace("'", "''")
    return Feature("level", f"{source.name} = '{quoted}'", (source,), text=value)


def missing(source: Feature) -> Feature:
    return Feature("missing", f"{source.name} is missing", (source,))


def last(source: Feature) -> Feature:
    return Feature("last", f"last({source.name})", (source,))


def over_time(kind: FeatureKind, source: Feature, periods: int) -> Feature:
    return Feature(kind, f"{kind}({source.name}, {periods})", (source,), periods)
