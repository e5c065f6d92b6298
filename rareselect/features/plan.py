"""The features that the pipeline asks for, checked against the columns before any row is read."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import comb

from rareselect.config.features import FeaturesConfig
from rareselect.diagnostics.values import category_findings
from rareselect.errors import Finding, PipelineError, Problems, suggest
from rareselect.expressions.literals import (
    gives_unpadded_text,
    padding_findings,
    with_blanks_as_null,
    without_padding,
)
from rareselect.expressions.parse import Expression, parse_expression
from rareselect.expressions.typing import kind_of
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import Feature, Traits
from rareselect.panel.roles import Roles, as_operand
from rareselect.source.schema import Kind
from rareselect.source.values import Column


@dataclass(frozen=True)
class Plan:
    """The features that read only their own row: columns, derived values and ratios.

    The sample decides later which levels, missing flags and histories each of them gets.
    """

    config: FeaturesConfig
    catalog: Catalog
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    findings: tuple[Finding, ...] = ()
    barred: dict[str, str] = field(default_factory=dict)  # columns that give no feature, and why
    trusted: tuple[str, ...] = ()  # the columns in data.trust
    tables: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each join's columns
    summaries: tuple[str, ...] = ()  # a log's features, which get no lags or windows of their own
    # Those over a window. Their nulls say only that it is empty, as its count does, or too early.
    windowed: tuple[str, ...] = ()
    lagged: tuple[str, ...] = ()  # those that do get them, as the columns of a log's own grid
    summarised: dict[str, str] = field(default_factory=dict)  # the log's column that each one reads
    # The log, its `by` column and the level, for each feature that is kept within one.
    log_levels: dict[str, tuple[str, str, str]] = field(default_factory=dict)

    @cached_property
    def without_history(self) -> frozenset[str]:
        """The numbers that get no lags or windows."""
        return frozenset(self.summaries).difference(self.lagged)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(sorted(self.catalog.columns))

    @property
    def history(self) -> int:
        """How many periods the features may look back from a row."""
        return self._histories_of_one_number().history

    @property
    def lags(self) -> list[int]:
        return lags_of(self._histories_of_one_number())

    @property
    def most_numbers(self) -> int:
        """How many numeric features there would be if every number varied over time."""
        plain = len(set(self.numbers).intersection(self.without_history))
        each = len(self._histories_of_one_number().features)
        numbers = plain + each * (len(self.numbers) - plain)
        return numbers + len(Catalog().add_sourceless(self.config))

    @property
    def expected_features(self) -> int:
        """A high estimate of the number of inputs, which is used to size chunks of rows."""
        return self.most_numbers * (3 if self.config.tails else 1) + 4 * len(self.categories)

    def check_category(self, name: str, values: Counter[str]) -> list[Finding]:
        """Return the warnings about one of the categories, given the rows of each level."""
        readers = [f.text.lower() for f in self.catalog.features.values() if name in f.sources]
        folded = any("upper" in text or "lower" in text for text in readers)
        return list(category_findings(name, values, is_case_folded=folded))

    def copy_catalog(self) -> Catalog:
        """Return a copy of the catalog, to which more features may be added."""
        return self.catalog.only(self.catalog.features)

    def _histories_of_one_number(self) -> Catalog:
        catalog = Catalog.of([Column("x", "number")])
        catalog.add_histories("x", self.config, Traits())
        return catalog


def lags_of(catalog: Catalog) -> list[int]:
    """Return the lengths of the lags, changes and windows among some features."""
    return sorted({feature.periods for feature in catalog.features.values()} - {0})


def count_planned(config: FeaturesConfig, roles: Roles) -> int:
    """Count the row-wise numbers without building them, since all the ratios may be millions."""
    ratios = comb(len(_amounts(roles)), 2) if config.ratios == "all" else len(config.ratios)
    return len(roles.numbers) + ratios


def plan_features(config: FeaturesConfig, roles: Roles, problems: Problems) -> Plan:
    """Plan the features. A wrong name or expression is noted in `problems`, and left out."""
    catalog = Catalog.of(roles.columns.values())
    known, kinds = catalog.features, {name: column.kind for name, column in roles.columns.items()}
    numbers, categories = dict.fromkeys(roles.numbers), list(roles.categories)
    failed: set[str] = set()
    unpadded, findings = set(roles.columns), list[Finding]()
    for name, text in config.derived.items():
        with problems.noted():
            sql = without_padding(parse_expression(text, f"features.derived.{name}"), unpadded)
            sql = with_blanks_as_null(sql, [c for c in sql.columns if kinds.get(c) == "text"])
            for read in catalog.columns.keys() & sql.columns:
                catalog.columns[read] = as_operand(catalog.columns[read])
            if failed.isdisjoint(sql.columns):
                known[name], kinds[name] = _derived(name, sql, kinds, roles)
                findings += padding_findings(sql)
                if gives_unpadded_text(sql, unpadded):
                    unpadded.add(name)
                if kinds[name] == "text":
                    categories.append(name)
                else:
                    numbers[name] = None
        if name not in known:
            failed.add(name)
    if config.ratios == "all":
        pairs = list(combinations(_amounts(roles), 2))
    else:
        pairs = list(dict.fromkeys(config.ratios))
    for name in dict.fromkeys(name for pair in pairs for name in pair):
        if name in known or name in roles.barred:
            if name not in numbers:
                why = roles.barred.get(name, "not a numeric feature")
                problems.add(f'features.ratios cannot use "{name}": it is {why}.')
        elif name not in config.derived:
            hint = suggest(name, numbers)
            problems.add(f'features.ratios: the data has no column "{name}".{hint}')
    names = [*roles.columns, *roles.barred, *config.derived]
    for name in (name for name in roles.trusted if name not in names):
        problems.add(f'data.trust: the data has no column "{name}".{suggest(name, names)}')
    if not numbers and not categories:
        problems.add("No column is left to build features from. Check data.exclude.")
    catalog = catalog.only([*numbers, *categories])
    ratios = [catalog.add("ratio", a, b) for a, b in pairs if a in numbers and b in numbers]
    planned = (*numbers, *ratios), tuple(categories)
    return Plan(config, catalog, *planned, tuple(findings), dict(roles.barred), roles.trusted)


def _amounts(roles: Roles) -> list[str]:
    return [name for name in roles.numbers if roles.columns[name].kind != "boolean"]


def _derived(
    name: str, expression: Expression, kinds: dict[str, Kind], roles: Roles
) -> tuple[Feature, Kind]:
    key, text = expression.key, expression.text
    if not name.strip():
        raise PipelineError(f"features.derived: {text!r} needs a name.")
    if name in kinds or name in roles.barred:
        raise PipelineError(f'{key}: the data already has a column "{name}". Choose another name.')
    for column in expression.columns:
        if column in roles.barred:
            raise PipelineError(f'{key} cannot read "{column}": it is {roles.barred[column]}.')
    kind = kind_of(expression, kinds)
    if kind in ("date", "timestamp"):
        raise PipelineError(
            f"{key} gives a date. Subtract another date, or take its year or month."
        )
    return Feature("derived", name, expression.columns, text=text), kind
