"""Features by name, with the raw columns that they come from."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

from rareselect.config.features import FeaturesConfig
from rareselect.features.kinds import KINDS, Feature, FeatureKind, Lifetime, Traits, Window
from rareselect.source.values import Column

Sign = Literal["+", "-"]
_OPPOSITE: dict[Sign | None, Sign] = {"+": "-", "-": "+"}


@dataclass(frozen=True)
class Catalog:
    """A set of features, in which each comes after its sources.

    Features refer to one another by name, so one that many others read is stored and computed once.
    """

    columns: dict[str, Column] = field(default_factory=dict)
    features: dict[str, Feature] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Iterable[Column]) -> "Catalog":
        known = {column.name: column for column in columns}
        return cls(known, {name: Feature("column", name) for name in known})

    def add(self, kind: str, *sources: str, periods: int = 0, text: str = "") -> str:
        """Find or add the feature of this kind and these sources, and return its name.

        If a different feature has that name already, primes are appended until it is free.
        """
        feature = Feature(kind, "", sources, periods, text)
        feature = replace(feature, name=KINDS[kind].name(feature))
        while self.features.setdefault(feature.name, feature) != feature:
            feature = replace(feature, name=feature.name + "'")
        return feature.name

    def add_histories(self, source: str, config: FeaturesConfig, traits: Traits) -> list[str]:
        """Add the lags, windows and lifetime summaries of a number that the pipeline asks for.

        Kinds that say nothing of a number with these `traits` are left out. The names are returned
        with lags and changes first, and then by how many periods each one summarises.
        """
        carried = [self.add("last", source)] if config.carry_forward and traits.has_nulls else []
        # The lag of a quarterly value is nearly always null, so lags read the carried value.
        lagged = carried[0] if carried else source
        offers = [
            (inf if isinstance(kind, Lifetime) else count * isinstance(kind, Window), key, count)
            for key, kind in KINDS.items()
            if kind.sources and kind.informs(traits)
            for count in sorted(set(kind.offered(config)))
        ]
        return carried + [
            self.add(key, source if summarised else lagged, periods=periods)
            for summarised, key, periods in sorted(offers, key=lambda offer: offer[0])
        ]

    def add_sourceless(self, config: FeaturesConfig) -> list[str]:
        """Add the features that the pipeline asks for and that read no column, such as the age."""
        return [
            self.add(key, periods=periods)
            for key, kind in KINDS.items()
            if kind.sources == 0
            for periods in kind.offered(config)
        ]

    def kind(self, name: str) -> FeatureKind:
        return KINDS[self.features[name].kind]

    def built_from(self, source: str, *kinds: str) -> list[str]:
        """Return the features of these kinds whose only source is `source`."""
        return [n for n, f in self.features.items() if f.kind in kinds and f.sources == (source,)]

    def subject(self, name: str) -> str:
        """Return the feature that a flag tests, as `home` for `home = 'rent'`, or else `name`."""
        return self.features[name].source if self.kind(name).tests_source else name

    def lineage(self, names: Iterable[str], known: Container[str] = ()) -> list[Feature]:
        """Return the features and all that they are built from, each once and sources first.

        The features in `known` are left out, and their sources are not visited.
        """
        found: dict[str, Feature] = {}
        waiting = [(name, False) for name in reversed(list(names))]
        while waiting:
            name, is_ready = waiting.pop()
            if is_ready:
                found[name] = self.features[name]
            elif name not in found and name not in known:
                sources = reversed(self.features[name].sources)
                waiting += [(name, True), *((source, False) for source in sources)]
        return list(found.values())

    def only(self, names: Iterable[str]) -> "Catalog":
        """Return a new catalog of these features and of what they are built from."""
        features = {feature.name: feature for feature in self.lineage(names)}
        return Catalog({n: self.columns[n] for n in features if n in self.columns}, features)

    def by_column(self, names: Iterable[str]) -> list[str]:
        """Order features so that those of one column follow one another, and share its history."""
        root: dict[str, str] = {}
        for name, feature in self.features.items():
            root[name] = root[feature.source] if feature.sources else name
        return sorted(names, key=root.__getitem__)

    def sizes(self) -> dict[str, int]:
        """Return each feature's complexity: 1 for a column, 2 for its lag, 3 for a ratio."""
        size: dict[str, int] = {}
        for name, feature in self.features.items():
            named = feature.sources if self.kind(name).names_sources else ()
            size[name] = 1 + sum(size[source] for source in named)
        return size

    def histories(self, *, whole_past: bool = True) -> dict[str, int]:
        """Return how many periods each feature looks back, or only its lags and windows do."""
        back: dict[str, int] = {}
        for name, feature in self.features.items():
            inherited = max((back[source] for source in feature.sources), default=0)
            kind = self.kind(name)
            own = kind.history(feature) if whole_past or not kind.reads_whole_past else 0
            back[name] = own + inherited
        return back

    def spans(self, names: Iterable[str]) -> dict[str, list[tuple[int, int]]]:
        """Return the runs of periods in which these features read each feature of their lineage.

        A run is its newest and its oldest period, counted back from the row's own. For example,
        `change(x, 3)` reads `x` in `[(0, 0), (3, 3)]`.
        """
        read = {name: [(0, 0)] for name in names}
        for feature in reversed(self.lineage(list(read))):
            outer = read[feature.name] = _united(read[feature.name])
            inner = KINDS[feature.kind].spans(feature)
            for source in feature.sources:
                read.setdefault(source, []).extend(
                    (a + c, b + d) for a, b in outer for c, d in inner
                )
        return read

    @property
    def whole_past(self) -> list[Feature]:
        """The features that themselves read an entity's whole past."""
        return [each for each in self.features.values() if KINDS[each.kind].reads_whole_past]

    def with_reach(self, reach: int) -> "Catalog":
        """Return a catalog in which an entity's whole past is its last `reach` periods."""
        limited = {each.name: replace(each, reach=reach) for each in self.whole_past}
        return Catalog(dict(self.columns), self.features | limited)

    @property
    def history(self) -> int:
        return max(self.histories().values(), default=0)

    @property
    def warm_up(self) -> int:
        """How many periods of history the longest lag or window needs."""
        return max(self.histories(whole_past=False).values(), default=0)

    @property
    def lifetime(self) -> list[str]:
        """The summaries of an entity's whole past, and the features that are built from them."""
        found: dict[str, None] = {}
        for name, feature in self.features.items():
            if isinstance(self.kind(name), Lifetime) or any(s in found for s in feature.sources):
                found[name] = None
        return list(found)

    def sign(self, name: str, signs: Mapping[str, Sign]) -> Sign | None:
        """Return the sign that a feature was given, or that follows from its source's."""
        kind = self.kind(name)
        if name in signs or not (kind.keeps_sign or kind.reverses_sign):
            return signs.get(name)
        inherited = self.sign(self.features[name].source, signs)
        return _OPPOSITE.get(inherited) if kind.reverses_sign else inherited


def merged(catalogs: Sequence[Catalog]) -> Catalog:
    """Return a catalog with the features of all of these."""
    return Catalog(
        {name: column for each in catalogs for name, column in each.columns.items()},
        {name: feature for each in catalogs for name, feature in each.features.items()},
    )


def _united(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join the runs of periods that overlap or touch."""
    runs: list[tuple[int, int]] = []
    for newest, oldest in sorted(spans):
        if runs and newest <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(oldest, runs[-1][1])
        else:
            runs.append((newest, oldest))
    return runs
