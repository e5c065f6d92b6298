"""Read `scorecard.rules` against the planned features, and check the rules on the sampled rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rareselect.config.scorecard import GivenRule, ScorecardConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import Finding, PipelineError, Problems, accepted, suggest
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.names import InputNames, possible_features
from rareselect.features.plan import Plan
from rareselect.model.card import Rule
from rareselect.model.totals import INTERCEPT
from rareselect.panel.roles import Roles
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.stored import Sample, SampleChunk
from rareselect.scorecard.bands.given import read_bands, with_given_bands
from rareselect.scorecard.data import MOST_CARD_ROWS
from rareselect.scorecard.given import is_intercept, signs_asked, widened
from rareselect.scorecard.hints import why_unread
from rareselect.scorecard.parse import RuleParser
from rareselect.scorecard.problem import PointSet

_MOST_POINTS = 10**6  # unless scorecard.points allows more
_LARGEST_INTERCEPT = 10**15


@dataclass(frozen=True)
class GivenCard:
    """The user's rules and intercept. A rule with 0 points is one whose points are to be fitted."""

    rules: tuple[Rule, ...] = ()
    intercept: int | None = None
    categories: tuple[str, ...] = ()  # the features that are banded by their levels
    excluded: tuple[str, ...] = ()  # the patterns of `features.exclude`

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for rule in self.rules for name in rule.features))


def read_rules(
    pipeline: Pipeline, plan: Plan, roles: Roles, learned: Catalog | None = None
) -> tuple[GivenCard, Catalog]:
    """Parse the given rules, and return them with a catalog of all that they could read.

    Features keep the names that they have in `learned`. One `PipelineError` lists every rule that
    cannot be read or that contradicts another key. No row is read.
    """
    config, problems = pipeline.scorecard, Problems()
    bare = GivenCard((), config.intercept, tuple(plan.categories), pipeline.features.exclude)
    if not config.enabled or (config.search and not config.rules and not config.bands):
        return bare, plan.catalog
    if config.inputs == "bands":
        return bare, read_bands(pipeline, plan, roles, learned)
    if not config.rules:
        raise PipelineError(
            "scorecard.search = false leaves a card with no rules. List some in scorecard.rules."
        )
    parser, rules = RuleParser(*possible_features(plan, learned), plan.categories), list[Rule]()
    dates = roles.columns.keys() - {*roles.numbers, *roles.categories}
    barred = dict.fromkeys(dates, "a time, which only features.derived can read") | roles.barred
    intercepts = [each.points for each in config.rules if is_intercept(each.rule)]
    for each in (each for each in config.rules if not is_intercept(each.rule)):
        with problems.noted():
            rule = parser.parse(each.rule, values=config.inputs == "values")
            if rule is None:
                why = why_unread(each.rule, parser, barred)
                raise PipelineError(f'scorecard.rules: cannot read "{each.rule}". {why}')
            faults = [*_barred(pipeline, plan, rule, parser.catalog)]
            faults += _contradictions(config, each, rule, parser.catalog)
            if any(_identity(rule) == _identity(other) for other in rules):
                faults.append("is listed twice. Remove one.")
            problems.add(*(f'scorecard.rules: "{each.rule}" {fault}' for fault in faults))
            rules.append(rule.model_copy(update={"points": each.points or 0}))
    if intercepts and config.intercept is not None:
        problems.add(f'scorecard.intercept repeats "{INTERCEPT}" in scorecard.rules. Remove one.')
    if len(intercepts) > 1:
        problems.add(f'scorecard.rules: "{INTERCEPT}" is listed twice. Remove one.')
    if any(abs(points or 0) > _LARGEST_INTERCEPT for points in intercepts):
        problems.add(
            f"scorecard.rules: {INTERCEPT} may have at most {_LARGEST_INTERCEPT:,} points."
        )
    if (count := len(config.rules) - len(intercepts)) > widened(config).max_terms:
        problems.add(
            f"scorecard.rules lists {count} rules, but scorecard.max_terms = {config.max_terms}. "
            f"Raise it to {count}, or remove it."
        )
    if problems.errors:
        raise problems.refusal()
    intercept = intercepts[0] if intercepts else config.intercept
    return replace(bare, rules=tuple(rules), intercept=intercept), parser.catalog


def _identity(rule: Rule) -> object:
    """Return what makes two rules the same, whatever their points and order of conditions."""
    return rule.value_of, frozenset(rule.conditions)


def _barred(pipeline: Pipeline, plan: Plan, rule: Rule, catalog: Catalog) -> Iterator[str]:
    """Yield the reasons why the pipeline lets no card hold this rule."""
    if rule.value_of is not None and pipeline.scorecard.inputs != "values":
        yield 'gives points per unit, which needs scorecard.inputs = "values".'
    names = list(rule.features)
    names += [catalog.add("missing", each.feature) for each in rule.conditions if each.tests_null]
    patterns = pipeline.features.exclude
    excluded = InputNames.of(plan, catalog, catalog.features).excluded(patterns) if patterns else {}
    for name in names:
        if pattern := excluded.get(name):
            yield f'reads "{name}", which "{pattern}" in features.exclude bars. Remove one of them.'
            break


def _contradictions(
    config: ScorecardConfig, given: GivenRule, rule: Rule, catalog: Catalog
) -> Iterator[str]:
    """Yield the ways in which a rule or its points go against `points` and `signs`."""
    signs = {name: catalog.sign(name, config.signs) for name in rule.features}
    asked = signs_asked(rule, {n: {"+": 1, "-": -1, None: 0}[s] for n, s in signs.items()})
    named = ", ".join(f'"{sign}" for {name}' for name, sign in signs.items() if sign)
    if len(asked) > 1:
        yield (
            f"goes against scorecard.signs ({named}) with points of either sign. Give each "
            "condition a rule of its own, or remove the sign."
        )
    if (points := given.points) is None:
        return
    allowed = PointSet.parse(config.points)
    if not points:
        yield "has 0 points. To strike a rule, remove it; to have its points fitted, give none."
    elif abs(points) > (most := max(_MOST_POINTS, allowed.largest)):
        yield f"has {points:,} points, but a rule may have at most {most:,}."
    elif "points" in config.model_fields_set and points != allowed.nearest(np.array(points)):
        sizes = allowed.listed[allowed.listed != 0] if allowed.listed is not None else None
        nearest = allowed.nearest(np.array(points))
        nearest = nearest if sizes is None else sizes[np.abs(sizes - points).argmin()]
        shown = config.model_dump(mode="json")["points"]
        yield (
            f"has {points} points, which scorecard.points = {shown} does not allow. The nearest "
            f"that it allows is {nearest}. Change one of them."
        )
    if len(asked) == 1 and points * sum(asked) < 0:
        yield f"has {points} points, against scorecard.signs ({named}). Change one of them."


def with_given_rules(
    engine: Engine,
    pipeline: Pipeline,
    plan: Plan,
    roles: Roles,
    sample: Sample,
    learned: LearnedInputs,
) -> tuple[GivenCard, LearnedInputs]:
    """Check the given rules on the sample, and add their features to the catalog that was learned.

    The inputs stay as they are, so the selection does not depend on the rules. A rule that is
    constant, or that repeats another, is refused if its points are to be fitted. If its points are
    given, it gets a warning.
    """
    config = pipeline.scorecard
    if not config.enabled and config.rules:
        message = "scorecard.rules has no effect, because scorecard.enabled = false."
        findings = (*learned.findings, Finding("given_rule_unused", message))
        return GivenCard(), replace(learned, findings=findings)
    given, known = read_rules(pipeline, plan, roles, learned.catalog)
    if config.enabled and config.bands:
        return given, with_given_bands(engine, pipeline, plan, roles, sample, learned)
    if not (names := given.features):
        return given, learned
    table = sample.tabulate(engine, known.only(names), names, MOST_CARD_ROWS)
    columns = dict(zip(names, table.values, strict=True))
    absent = [n for n in names if known.features[n].kind == "level" and not columns[n].any()]
    lacking = dict(_absent_levels(engine, sample, known, absent))
    others = [rule for rule in given.rules if lacking.keys().isdisjoint(rule.features)]
    found = accepted(
        [*lacking.values(), *_uninformative_rules(others, known, columns, len(table.label))]
    )
    added = [name for name in names if name not in learned.catalog.features]
    return given, replace(
        learned,
        catalog=known.only([*learned.catalog.features, *added]),
        with_nulls=(*learned.with_nulls, *(n for n in added if np.isnan(columns[n]).any())),
        findings=(*learned.findings, *found),
    )


def _absent_levels(
    engine: Engine, sample: Sample, catalog: Catalog, names: Sequence[str]
) -> Iterator[tuple[str, Finding]]:
    """Yield the name of each of these levels that no sampled row has, with its refusal."""
    for feature in (catalog.features[name] for name in names):
        work = partial(_count_levels, catalog.only([feature.source]), feature.source)
        (levels,) = engine.sum(work, sample.chunks(engine.budget.chunk_rows(1)))
        if feature.text not in levels:
            common = ", ".join(f"'{level}'" for level in sorted(dict(levels.most_common(5))))
            hint = suggest(feature.text, levels) or f" Its commonest levels are: {common}."
            if sample.rate < 1:
                hint += " If only a few non-events have it, raise sample.non_event_rate."
            message = f'scorecard.rules: "{feature.name}" names a level that "{feature.source}" '
            message += f"has in no sampled training row.{hint}"
            yield feature.name, Finding("given_level_absent", message)


def _count_levels(catalog: Catalog, name: str, chunk: SampleChunk) -> tuple[Counter[str]]:
    levels = Calculator(chunk.load(), catalog).category(name).drop_nulls()
    return (Counter(dict(levels.value_counts().iter_rows())),)


def _uninformative_rules(
    rules: Sequence[Rule], catalog: Catalog, columns: dict[str, NDArray[Any]], rows: int
) -> Iterator[Finding]:
    """Yield a finding for each constant rule, and for each pair of equal or opposite rules."""
    where, varying = f"the {rows:,} sampled training rows", []
    for rule in rules:
        values = rule.values(columns)
        known = values[~np.isnan(values)]
        if len(known) and known.min() < known.max():
            varying.append((rule, values))
            continue
        fault = "is constant in"
        if rule.value_of is None:
            fault = "holds on all of" if values.any() else "holds on none of"
        refuses = not (rule.points and len(known))
        effect = "its points cannot be fitted" if refuses else "nothing there supports its points"
        message = f'scorecard.rules: "{rule.text}" {fault} {where}, so {effect}.'
        for column in catalog.only(rule.features).columns.values():
            if column.codes and not values.any():
                message += (
                    f" data.missing_codes makes {' and '.join(column.codes)} null in "
                    f'"{column.name}" and in all that reads it, which "is missing" tests.'
                )
        yield Finding(
            "given_rule_constant" if refuses else "given_points_constant",
            f"{message} Correct or remove it.",
        )
    for (one, first), (other, second) in combinations(varying, 2):
        is_same = np.array_equal(first, second, equal_nan=True)
        if is_same or np.array_equal(1 - first, second):
            yield Finding(
                "given_points_alike" if one.points and other.points else "given_rules_alike",
                f'scorecard.rules: "{one.text}" and "{other.text}" are '
                f"{'the same' if is_same else 'opposites'} on {where}, so one rule would do for "
                "both. Remove one.",
            )
