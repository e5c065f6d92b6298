"""The features that the pipeline asks for, checked against the columns before any row is read."""

from dataclasses import dataclass
from itertools import combinations

from rareselect.config.sections import FeaturesConfig
from rareselect.errors import PipelineError, Problems, suggest
from rareselect.expressions.parse import parse_expression
from rareselect.expressions.typing import kind_of
from rareselect.features.definitions import Feature, columns_of, last, over_time, ratio
from rareselect.panel.roles import Roles
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.source.schema import Kind
from rareselect.source.values import Column


@dataclass(frozen=True)
class Plan:
    """The row-wise features. The data decides their levels, indicators and histories."""

    config: FeaturesConfig
    numbers: tuple[Feature, ...]
    categories: tuple[Feature, ...]
    columns: dict[str, Column]

    @property
    def history(self) -> int:
        """How many periods before a row its features may look."""
        config = self.config
        if config.carry_forward:
            return WHOLE_HISTORY
        return max([0, *config.lags, *config.changes, *(size - 1 for size in config.windows)])

    @property
    def expected_features(self) -> int:
        """A generous count, to size chunks by: as if every number varied and had tails."""
        each = 1 + len(self.histories(Feature("column", ""), has_nulls=True))
        return each * (3 if self.config.tails else 1) * len(self.numbers) + 4 * len(self.categories)

    def histories(self, source: Feature, *, has_nulls: bool) -> list[Feature]:
        """The features over time of a number that varies within an entity."""
        config = self.config
        carried = [last(source)] if config.carry_forward and has_nulls else []
        # The lag of a quarterly value is nearly always null; that of its last value is not.
        steady = carried[0] if carried else source
        return [
            *carried,
            *(over_time("lag", steady, periods) for periods in sorted(set(config.lags))),
            *(over_time("change", steady, periods) for periods in sorted(set(config.changes))),
            *(
                over_time(kind, source, periods)
                for periods in sorted(set(config.windows) - {1})
                for kind in ("mean", "max")
            ),
        ]


def plan_features(config: FeaturesConfig, roles: Roles, problems: Problems) -> Plan:
    """Note every wrong name or expression, and plan the features that do not depend on one."""
    known = {name: Feature("column", name) for name in roles.columns}
    kinds = {name: column.kind for name, column in roles.columns.items()}
    numbers = {name: known[name] for name in roles.numbers}
    categories = [known[name] for name in roles.categories]
    failed: set[str] = set()
    for name, text in config.derived.items():
        with problems.noted():
            if failed.isdisjoint(parse_expression(text, f"features.derived.{name}").columns):
                known[name], kinds[name] = _derived(name, text, known, kinds, roles)
                if kinds[name] == "text":
                    categories.append(known[name])
                else:
                    numbers[name] = known[name]
        if name not in known:
            failed.add(name)
    if config.ratios == "all":
        pairs = list(combinations([n for n in roles.numbers if kinds[n] != "boolean"], 2))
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
    if not numbers and not categories:
        problems.add("No column is left to build features from. Check data.exclude.")
    pairs = [(a, b) for a, b in pairs if a in numbers and b in numbers]
    everything = (*numbers.values(), *(ratio(numbers[a], numbers[b]) for a, b in pairs))
    read = columns_of([*everything, *categories])
    return Plan(config, everything, tuple(categories), {n: roles.columns[n] for n in sorted(read)})


def _derived(
    name: str, text: str, known: dict[str, Feature], kinds: dict[str, Kind], roles: Roles
) -> tuple[Feature, Kind]:
    key = f"features.derived.{name}"
    if not name.strip():
        raise PipelineError(f"features.derived: {text!r} needs a name.")
    if name in known or name in roles.barred:
        raise PipelineError(f'{key}: the data already has a column "{name}". Choose another name.')
    expression = parse_expression(text, key)
    for column in expression.columns:
        if column in roles.barred:
            raise PipelineError(f'{key} cannot read "{column}": it is {roles.barred[column]}.')
    if not expression.columns:
        raise PipelineError(f'{key}: {text!r} reads no column. Put a name in "double quotes".')
    kind = kind_of(expression, kinds)
    if kind in ("date", "timestamp"):
        raise PipelineError(
            f"{key} gives a date. Subtract another date, or take its year or month."
        )
    sources = tuple(known[column] for column in expression.columns)
    return Feature("derived", name, sources, text=text), kind
