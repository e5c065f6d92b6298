"""Learn the regression's inputs from the sample: which features exist, their scales and fills."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from scipy.special import gammainc

from rareselect.config.sections import Pipeline
from rareselect.diagnostics.contents import is_identifier
from rareselect.diagnostics.values import MOST_LEVELS
from rareselect.errors import DataError, Finding
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.inputs import InputSummary, summarise_inputs
from rareselect.features.kinds import Feature, Traits
from rareselect.features.names import InputNames
from rareselect.features.plan import Plan
from rareselect.features.requests import idle_patterns, read_forced, request_findings
from rareselect.features.scales import Input
from rareselect.features.terms import TermNotation
from rareselect.features.unmatched import add_row_flags, settle_row_flags
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample, SampleChunk, Thinning, require_table_room
from rareselect.source.values import Column
from rareselect.stats.arrays import Ints

_MOST_ROWS = 50_000  # a larger sample is thinned to this many rows to learn the scales
_FEATURES_PER_TASK = 64
# A missing code gets a flag if this many rows have it, and this many are missing in another way.
_FEWEST_CODED = 10
_FEWEST_EVENTFUL = 5  # clusters with an event, for an uncommon level to get a flag
_CHANCE_OF_A_FALSE_LEVEL = 0.01  # that any level of a category seems eventful, and is not


@dataclass(frozen=True)
class LearnedInputs:
    """The columns that the regression may use, and a record of the features that were left out.

    A term is a tuple of positions in `inputs`, counted from 1.

    Attributes:
        catalog: The features that the inputs read.
        inputs: Each feature on its learned scale, and its tails and missing flag.
        means: The mean of each input on its scale.
        deviations: The standard deviation of each input on its scale.
        with_nulls: The features and categories that have nulls in the sample.
        ignored: The reason why each feature that was left out adds nothing.
        findings: Warnings about the features.
        empty: Whether each feature or category with no information is "constant" or "all null".
        lengths: One feature for each kind and number of periods, preferring one that is not empty.
        copies: Inputs that equal another one. They are used only if they are forced.
        barred_null_tests: The features whose missing flag `features.exclude` rules out, or whose
            nulls only say that a joined table has no row.
        forced: The terms of `selection.force`.
        refusals: Why each forced term that the sample cannot give is refused.
        private: Levels of categories with very many levels. These may be personal data, such as a
            surname, so messages do not print them.
    """

    catalog: Catalog
    inputs: tuple[Input, ...]
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    with_nulls: tuple[str, ...]
    ignored: dict[str, str]
    findings: tuple[Finding, ...]
    empty: dict[str, str]
    lengths: tuple[Feature, ...]
    copies: tuple[str, ...] = ()
    barred_null_tests: tuple[str, ...] = ()
    forced: tuple[tuple[int, ...], ...] = ()
    refusals: tuple[str, ...] = ()
    private: tuple[str, ...] = ()

    def warn_of_unused_features(self, pipeline: Pipeline, plan: Plan) -> "LearnedInputs":
        """Add a warning for each feature that the pipeline names, and that can have no effect."""
        unmet = request_findings(pipeline, plan, self.catalog, self.empty, self.lengths)
        return replace(self, findings=(*plan.findings, *self.findings, *unmet))

    def factors(self, term: Sequence[int]) -> list[Input]:
        """Return the inputs that a term multiplies."""
        return [self.inputs[position - 1] for position in term]

    def text(self, term: Sequence[int]) -> str:
        """Print a term in the form that `selection.force` reads, such as `(a / b) * c`."""
        factors, kind = self.factors(term), self.catalog.kind
        bracketed = [f.name for f in factors if kind(f.feature).has_operator and not f.is_tail]
        return self._notation.text([each.name for each in factors], bracketed)

    def discreet_text(self, term: Sequence[int]) -> str:
        """Print a term that is not in the model, and hide any level that is `private`."""
        factors, features = self.factors(term), self.catalog.features
        if not any(each.feature in self.private for each in factors):
            return self.text(term)
        return " * ".join(
            f"(a level of {features[f.feature].source})" if f.feature in self.private else f.name
            for f in factors
        )

    def only_forced(self) -> "LearnedInputs":
        """Return the inputs of the forced terms alone, with those terms renumbered."""
        used = sorted({position - 1 for term in self.forced for position in term})
        return replace(
            self,
            inputs=tuple(self.inputs[at] for at in used),
            means=tuple(self.means[at] for at in used),
            deviations=tuple(self.deviations[at] for at in used),
            forced=tuple(tuple(used.index(at - 1) + 1 for at in term) for term in self.forced),
        )

    @cached_property
    def _notation(self) -> TermNotation:
        return TermNotation([*(each.name for each in self.inputs), *self.copies])


@dataclass
class Survey:
    """The features that the first pass over the sample finds worth computing."""

    catalog: Catalog
    features: list[str] = field(default_factory=list)
    private: set[str] = field(default_factory=set)
    with_nulls: list[str] = field(default_factory=list)
    ignored: dict[str, str] = field(default_factory=dict)
    empty: dict[str, str] = field(default_factory=dict)
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # by category

    def add_category(self, name: str, values: Counter[str], eventful: Collection[str]) -> None:
        """Add a flag for each common or `eventful` level, and for the nulls, which count as ""."""
        if len(values) == 1:
            self.empty[name] = "all null" if "" in values else "constant"
        nulls = values.pop("", 0)
        if not values:
            self.ignored[name] = "all null"
        elif is_identifier(len(values), values.total()):
            self.ignored[name] = "an identifier"
        else:
            common = sorted(values, key=lambda value: (-values[value], value))[:MOST_LEVELS]
            common += [value for value in eventful if value not in common][:MOST_LEVELS]
            self.features += [self.catalog.add("level", name, text=v) for v in sorted(common)]
            self.private.update(self.features[-len(common) :] if len(values) > MOST_LEVELS else ())
            if nulls:
                self.features.append(self.catalog.add("missing", name))
                self.with_nulls.append(name)


def learn_inputs(
    engine: Engine, plan: Plan, sample: Sample, force: Sequence[str] = ()
) -> LearnedInputs:
    """Turn the planned features into the columns that the search may choose from.

    A number that varies within an entity gets its lags and windows, a category gets its levels,
    and each gets a scale and an indicator of its nulls. Constants, copies and what the
    pipeline excludes are left out. Of equal inputs, one that a term of `force` names is kept.
    """
    found = survey(engine, plan, sample)
    catalog, patterns = found.catalog, plan.config.exclude
    offered = InputNames.of(plan, catalog, found.features if patterns else ())
    excluded = offered.excluded(patterns)
    names = [name for name in found.features if name not in excluded]
    require_table_room(len(names), sample.rows, engine.budget)
    table = sample.tabulate(engine, catalog, names, _MOST_ROWS)
    unoffered, repeating = settle_row_flags(catalog, dict(zip(names, table.values, strict=True)))
    nullable = [n for n, values in zip(names, table.values, strict=True) if np.isnan(values).any()]
    indicators = {name: catalog.add("missing", name) for name in nullable}
    repeating += [name for name in plan.windowed if name in indicators]
    unoffered |= {indicators[name] for name in plan.windowed if name in indicators}
    work = partial(summarise_inputs, plan.config, catalog, indicators, table.label, table.weight)
    batches = [
        (names[start:][:_FEATURES_PER_TASK], table.values[start:][:_FEATURES_PER_TASK])
        for start in range(0, len(names), _FEATURES_PER_TASK)
    ]
    summaries = [each for some in engine.map(work, batches, "Learning scales") for each in some]
    allowed = [each for each in summaries if each.input.name not in excluded]
    usable = [each.input.name for each in allowed if each.deviation]
    if not usable:
        which = "Every feature" + " that features.exclude leaves" * bool(excluded)
        raise DataError(f"{which} is constant, null or an identifier in the training rows.")
    forced, refusals = read_forced(force, plan, catalog, usable, found.private)
    wanted = {name for term in forced for name in term}
    allowed = [each for each in allowed if each.input.name not in unoffered - wanted]
    kept, redundant = _without_duplicates(catalog, allowed, found.private, wanted)
    place = {each.input.name: position for position, each in enumerate(kept, 1)}
    rows = len(table.label)
    examined = f", in the {rows:,} rows examined" if rows < sample.rows else ""
    # A constant with nulls is not empty, because its missing flag varies.
    varying = {each.input.feature for each in summaries if each.deviation}
    empty = found.empty | {
        name: redundant[name]
        for name in names
        if name in redundant and varying.isdisjoint((name, indicators.get(name)))
    }
    findings = [f for name, some in found.findings.items() if name not in excluded for f in some]
    # The sample gives the `real` names. It was not asked about the inputs of an excluded feature.
    real = {*found.features, *plan.categories, *(each.input.name for each in summaries)}
    unseen = {name for name, (_, owner) in offered.references.items() if owner in excluded}
    findings += idle_patterns(plan, offered, real | unseen, found.private)
    ignored = {name: why + examined for name, why in (found.ignored | redundant).items()}
    for name, (_, owner) in offered.references.items():
        if name in excluded and name in real and name not in found.private:
            ignored |= {owner if owner in excluded else name: "in features.exclude"}
    barred = (offered.references[name] for name in excluded)
    return LearnedInputs(
        catalog=catalog.only(each.input.feature for each in kept),
        inputs=tuple(each.input for each in kept),
        means=tuple(each.mean for each in kept),
        deviations=tuple(each.deviation for each in kept),
        with_nulls=(*nullable, *found.with_nulls),
        ignored=ignored,
        findings=tuple(findings),
        empty=empty,
        lengths=_one_of_each_length([catalog.features[name] for name in found.features], empty),
        copies=tuple(name for name in usable if name not in place),
        forced=tuple(tuple(sorted(place[name] for name in term)) for term in forced),
        refusals=tuple(refusals),
        private=tuple(sorted(found.private)),
        barred_null_tests=(*(owner for role, owner in barred if role == "missing"), *repeating),
    )


def _one_of_each_length(features: Sequence[Feature], empty: Collection[str]) -> tuple[Feature, ...]:
    """Return one feature for each kind and number of periods, preferring one that has values."""
    empty_first = sorted(features, key=lambda each: each.name not in empty)
    return tuple({(each.kind, each.periods): each for each in empty_first if each.periods}.values())


def count_codes(calculator: Calculator) -> Counter[tuple[str, str]]:
    """Count the rows with each missing code of each column. A blank code counts all its nulls."""
    counts = Counter[tuple[str, str]]()
    for name, column in calculator.catalog.columns.items():
        if codes := column.codes:
            raw = calculator.block.raw[name].gather(calculator.positions).alias(name)
            counts[name, ""] = column.clean(raw).null_count()
            counts.update({(name, code): int(column.has_code(raw, code).sum()) for code in codes})
    return counts


def distinct_codes(column: Column, counts: Counter[tuple[str, str]]) -> list[str]:
    """Return the codes that deserve a flag: those that are common, but are not all the nulls."""
    most = counts[column.name, ""] - _FEWEST_CODED
    return [code for code in column.codes if _FEWEST_CODED <= counts[column.name, code] <= most]


def survey(engine: Engine, plan: Plan, sample: Sample) -> Survey:
    """Read the sample once, to decide which histories, levels and codes become features."""
    chunks = sample.chunks(engine.budget.chunk_rows(plan.expected_features))
    work = partial(_count_values, plan, sample.thinning(_MOST_ROWS))
    counts, codes, *seen = engine.sum(work, chunks)
    found = Survey(plan.copy_catalog())
    for name, (changes, *traits) in zip(plan.numbers, counts, strict=True):
        found.features.append(name)
        if changes and name not in plan.without_history:
            found.features += found.catalog.add_histories(name, plan.config, Traits.of(traits))
    found.features += found.catalog.add_sourceless(plan.config)
    found.features += add_row_flags(plan, found.catalog)
    for name, values, weights, events in zip(
        plan.categories, seen[::3], seen[1::3], seen[2::3], strict=True
    ):
        found.add_category(name, values, _eventful_levels(weights, events))
        found.findings[name] = plan.check_category(name, values)
    for name, column in plan.catalog.columns.items():
        for code in distinct_codes(column, codes):
            found.features.append(found.catalog.add("code", name, text=code))
    return found


def _eventful_levels(weights: Counter[str], events: Counter[str]) -> list[str]:
    """Return the levels whose clusters have clearly more events than their rows account for.

    The events choose these levels, and the entry test does not allow for that. So the choice has a
    Bonferroni test of its own, over all the levels. Those with the most events come first.
    """
    rate, most = events.total() / weights.total(), _CHANCE_OF_A_FALSE_LEVEL / len(weights)
    return [
        level
        for level in sorted(events, key=lambda level: (-events[level], level))
        if level
        and events[level] >= _FEWEST_EVENTFUL
        and gammainc(events[level], rate * weights[level]) < most  # Poisson's upper tail
    ]


def _count_levels(levels: pl.Series, rows: pl.DataFrame) -> list[Counter[Any]]:
    """Count each level's rows, their weight, and their clusters with an event. A null is ""."""
    grouped = rows.with_columns(level=levels.fill_null("")).group_by("level")
    eventful = pl.col("key").filter(pl.col("label") == 1).n_unique()
    names, *counts = grouped.agg(pl.len(), pl.col("weight").sum(), eventful)
    return [+Counter(dict(zip(names, each, strict=True))) for each in counts]


def _count_values(
    plan: Plan, thinning: Thinning, chunk: SampleChunk
) -> tuple[Ints, Counter[tuple[str, str]], *tuple[Counter[str], ...]]:
    """Return the counts that `survey` needs from one chunk of the sample.

    The first result has a row for each number: how often it changes within an entity, and then the
    counts of its `Traits`. The second counts the missing codes. Then come the three results of
    `_count_levels` for each category.
    """
    block = chunk.load()
    weight = thinning.weights(block.index)
    calculator = Calculator(block, plan.catalog, np.flatnonzero(weight))
    entity = np.cumsum(block.index["first"].to_numpy())
    counts = np.zeros((len(plan.numbers), 1 + len(fields(Traits))), np.int64)
    for position, name in enumerate(plan.numbers if plan.history else ()):
        values = calculator.everywhere(name)
        present = ~np.isnan(values)
        moves = (np.diff(values[present]) != 0) & (np.diff(entity[present]) == 0)
        # A value that comes and goes varies too, even if it is the same whenever it is there.
        gaps = (present[1:] != present[:-1]) & (entity[1:] == entity[:-1])
        counts[position] = moves.sum() + gaps.sum(), *Traits.count(values)
    rows = block.index.select("key", "label", weight=weight).filter(pl.col("weight") > 0)
    seen = (_count_levels(calculator.category(name), rows) for name in plan.categories)
    return counts, count_codes(calculator), *(each for three in seen for each in three)


def _without_duplicates(
    catalog: Catalog, summaries: Sequence[InputSummary], private: set[str], wanted: Collection[str]
) -> tuple[list[InputSummary], dict[str, str]]:
    """Drop constant and duplicate inputs. Return the rest, and the reason for each dropped one.

    Among equal inputs the simplest is kept, unless some are `wanted`: then all of those are kept.
    """
    favoured = [each for each in summaries if each.input.name in wanted]
    favourite = {each.digest: each for each in reversed(favoured)}
    kept: dict[bytes, InputSummary] = {}
    redundant, sizes = {}, catalog.sizes()
    for each in sorted(summaries, key=lambda each: sizes[each.input.feature]):
        name = each.input.feature
        first = favourite.get(each.digest, each)
        twin = kept.setdefault(each.digest, first) if each.deviation else None
        if each.input.is_tail or name in private or name in wanted:  # never reported as dropped
            continue
        if twin is None:
            redundant[name] = "all null" if np.isnan(each.input.fill) else "constant"
        elif twin is not each and catalog.features[name].kind != "missing":
            source = catalog.features[twin.input.feature].sources
            other = f"a level of {source[0]}" if twin.input.name in private else twin.input.name
            redundant[name] = f"the same as {other}"
    others = [each for each in favoured if favourite[each.digest] is not each]
    return [*kept.values(), *others], redundant
