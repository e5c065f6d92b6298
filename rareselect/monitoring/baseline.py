"""Record how the training rows were distributed, so that `monitor` can compare new rows with them.

Each `Reference` becomes one line of stability.parquet in each period. docs/monitoring.md says what
each kind of line is for. The levels of a category are stored only as short digests.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import lcm
from typing import Any

import numpy as np
import polars as pl

from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.model.bands import Characteristic
from rareselect.model.baseline import Baseline, cutoffs_of
from rareselect.model.card import Rule
from rareselect.model.logs import first_ready
from rareselect.model.model import Model
from rareselect.model.population import PopulationShare
from rareselect.model.records import number_text
from rareselect.model.references import (
    Reads,
    Reference,
    Strata,
    Stratum,
    Variable,
    digests,
    is_value,
    read_variable,
)
from rareselect.model.values import FeatureValues
from rareselect.panel.summary import DataSummary
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample, SampleChunk, Thinning
from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.stability import effective_rows, find_cycle, mass_edges, usual_range

_MOST_ROWS = 100_000
_MOST_VALUES = 16_000_000
_MOST_NAMED = 20  # values of a category that get a bin
_FEWEST_ENTITIES = 10  # that share such a value
_DOMINANT = 0.25  # the share from which one value hides the others
_MOST_DOMINANT = 3
_FEWEST_IN_PERIOD = 20
_EARLY_LAGS = (1, 2, 3, 4, 6, 12)  # over which a feature of an entity's whole past settles


def measure_baseline(
    engine: Engine,
    model: Model,
    sample: Sample,
    summary: DataSummary,
    costs: pl.DataFrame,
) -> Baseline:
    """Measure on the sample the distributions that new data will be compared with.

    In the data's first periods every lag is null. Those rows are left out if there are others,
    since no later period will look like them. `costs` has the cut-offs that training chose.
    """
    variables = _variables(model)
    thinning = sample.thinning(min(_MOST_ROWS, _MOST_VALUES // len(variables)))
    chunks = sample.chunks(engine.budget.chunk_rows(len(variables)))
    tables = engine.map(partial(_tabulate, model, variables, thinning), chunks)
    values, has_lag, weight, period, key = (
        np.concatenate(each, axis=-1) for each in zip(*tables, strict=True)
    )
    settled = period >= summary.first_period + model.periods_needed
    settled &= period >= first_ready(model.log_needs(), {})
    rows = _TrainingRows(
        model,
        dict(zip(variables, values, strict=True)),
        dict(zip(_lags(model.catalog), has_lag, strict=True)),
        weight,
        period,
        np.cumsum(np.append(True, key[1:] != key[:-1])),
        settled if settled.any() else ~settled,
    )
    return Baseline(
        references=tuple(rows.references()),
        population_share=PopulationShare.of(summary) if model.data.population else None,
        cutoffs=cutoffs_of(costs),
    )


def _variables(model: Model) -> list[Variable | Rule]:
    """List all that is watched: scores, features, columns, steps, characteristics and rules."""
    named: dict[str, Reads] = dict.fromkeys(model.numbers, "number")
    coded = model.categories
    for name, column in model.catalog.columns.items():
        if column.kind in ("date", "timestamp"):  # later rows have later dates
            named[name] = "nulls"
        elif name != model.data.keys.time:
            named.setdefault(
                name, "category" if column.kind == "text" or name in coded else "number"
            )
    rules = model.scorecard.card.rules if model.scorecard else ()
    numbers = [n for n in named if named[n] == "number" and not model.catalog.kind(n).is_flag]
    return [
        *(Variable(reads="score", name=kind) for kind in model.predictors),
        *(Variable(reads=reads, name=name) for name, reads in named.items()),
        *(Variable(reads="step", name=name) for name in numbers if model.data.keys.is_panel),
        *(Variable(reads="band", name=name) for name in characteristics_of(model)),
        *dict.fromkeys(rule for rule in rules if rule.conditions),
    ]


def characteristics_of(model: Model) -> dict[str, Characteristic]:
    """Return the characteristics of a banded card by their features. Other models have none."""
    found = model.scorecard.card.characteristics if model.scorecard else ()
    return {each.feature: each for each in found}


def _lags(catalog: Catalog) -> tuple[int, ...]:
    """Return the lengths of history by which rows are grouped before they are compared.

    A row that lacks the history for a lag has different features from one that has it.
    """
    lags = set(catalog.histories(whole_past=False).values())
    for feature in catalog.whole_past:
        longest = feature.reach - 1
        lags |= {longest, *(lag for lag in _EARLY_LAGS if lag < longest)}
    return tuple(sorted(lag for lag in lags if lag > 0))


def _tabulate(
    model: Model, variables: Sequence[Variable | Rule], thinning: Thinning, chunk: SampleChunk
) -> tuple[Any, ...]:
    block = chunk.load()
    weight = thinning.weights(block.index)
    rows, lags = np.flatnonzero(weight), _lags(model.catalog)
    calculator = Calculator(block, model.catalog, rows)
    values = FeatureValues.of(calculator, model.numbers)
    scores = model.scores(values)
    bands = {name: values.band_of(each) for name, each in characteristics_of(model).items()}
    table = np.array([read_variable(each, calculator, values, scores, bands) for each in variables])
    has_lag = np.array([calculator.timeline.back(rows, lag) >= 0 for lag in lags], bool)
    period, key = (block.index[name].to_numpy()[rows] for name in ("period", "key"))
    return table, has_lag.reshape(len(lags), len(rows)), weight[rows], period, key


@dataclass
class _TrainingRows:
    """The sampled rows, ordered by entity, from which the references are made.

    Shares are measured only on the `settled` rows, which come late enough in the data to have all
    the history that the model needs.
    """

    model: Model
    values: dict[Variable | Rule, Floats]
    has_lag: dict[int, Flags]
    weight: Floats
    period: Ints
    entity: Ints
    settled: Flags
    cycles: dict[str, int] = field(default_factory=dict)  # of each column's nulls; 1 for none
    irregular: set[str] = field(default_factory=set)  # columns that come and go with no cycle
    growing: set[str] = field(default_factory=set)

    def references(self) -> Iterator[Reference]:
        catalog, inputs = self.model.catalog, self.model.features
        variables = [each for each in self.values if isinstance(each, Variable)]
        steps = [each for each in variables if each.reads == "step" and self._grows(each)]
        self.growing |= {each.name for each in steps}
        read = [each for each in variables if each.reads not in ("score", "step", "band")]
        columns = [each for each in read if each.name in catalog.columns]
        for each in columns:
            self._find_schedule(each)
        for each in variables:
            if each.reads == "score":
                yield self._histogram(
                    each.name, self.model.predictors[each.name].score_column, each
                )
        for name, characteristic in characteristics_of(self.model).items():
            edges, band = tuple(range(characteristic.size - 1)), Variable(reads="band", name=name)
            yield self._measured("characteristic", name, band, edges=edges)
        for each in read:
            if each.reads != "nulls":
                yield self._histogram("input" if each.name in inputs else "column", each.name, each)
        for each in read:
            if each in columns:
                yield self._measured("nulls", f"{each.name} is missing", each)
            if each.reads != "nulls" and catalog.features[each.name].kind in ("column", "derived"):
                yield from self._histograms_without_modes(each)
            elif catalog.features[each.name].kind == "level":
                yield self._measured("share", f"share of {each.name}", each, counted=1.0)
        for each in steps:
            yield self._histogram("step", f"step of {each.name}", each, (None,))
        yield from (self._measured("rule", r.text, r) for r in self.values if isinstance(r, Rule))

    def _histograms_without_modes(self, variable: Variable) -> Iterator[Reference]:
        """Yield two lines for each very common value: its share, and a histogram without it.

        In a column that is 99% zeros, an ordinary histogram cannot show a change in the other 1%.
        """
        left, without = self.settled.copy(), tuple[float | None, ...]()
        values, words = self.values[variable], list[str]()
        while len(without) < _MOST_DOMINANT:
            distinct, place = np.unique(values[left], return_inverse=True)
            mass = np.bincount(place, self.weight[left])
            top = float(distinct[mass.argmax()])
            value = None if np.isnan(top) else top
            if len(mass) < 2 or mass.max() < _DOMINANT * mass.sum():
                return
            if value is not None and not self._are_shared([value], values, left)[0]:
                return
            if value is None:
                word = "null"
            elif variable.reads == "category":
                rank = sum(each is not None for each in without) + 1
                word = self._named_levels(variable.name).get(value, f"common value {rank}")
            else:
                word = number_text(value)
            if value is not None:
                among = f", without {', '.join(words)}" if words else ""
                name = f"share of {variable.name} at {word}{among}"
                yield self._measured("share", name, variable, counted=value, without=without)
            without, words = (*without, value), [*words, word]
            left &= ~is_value(values, value)
            name = f"{variable.name} without {', '.join(words)}"
            yield self._histogram("values", name, variable, without)

    def _named_levels(self, source: str) -> dict[float, str]:
        """Return the levels that the model names, in quotes, by their digests."""
        features = self.model.catalog.features.values()
        texts = [each.text for each in features if each.kind == "level" and each.source == source]
        if banded := characteristics_of(self.model).get(source):
            texts += [level for group in banded.groups or () for level in group]
        found = digests(pl.Series(texts, dtype=pl.String))
        return {digest: f"'{text}'" for digest, text in zip(found, texts, strict=True)}

    def _histogram(
        self, kind: str, name: str, variable: Variable, without: tuple[float | None, ...] = ()
    ) -> Reference:
        """Return a line with a bin for each decile of a number, or for each common level."""
        values = self.values[variable]
        rows = self.settled & ~np.isnan(values)
        for value in without:
            rows &= ~is_value(values, value)
        distinct, place = np.unique(values[rows], return_inverse=True)
        mass = np.bincount(place, self.weight[rows]).astype(float)
        if variable.reads == "category":
            common = distinct[np.argsort(-mass, kind="stable")[:_MOST_NAMED]].tolist()
            edges = np.sort(np.compress(self._are_shared(common, values, rows), common))
        else:
            edges = mass_edges(distinct, mass, np.bincount(place))
        return self._measured(kind, name, variable, edges=tuple(edges.tolist()), without=without)

    def _are_shared(self, some: list[float], values: Floats, rows: Flags) -> list[bool]:
        """Say which values so many entities have that storing them would identify nobody."""
        owners = (self.entity[rows & (values == value)] for value in some)
        return [
            int(np.count_nonzero(np.diff(each, prepend=0))) >= _FEWEST_ENTITIES for each in owners
        ]

    def _measured(self, kind: str, name: str, variable: Variable | Rule, **bins: Any) -> Reference:
        """Return a line with these bins, and the share of rows in each, overall and by stratum."""
        line = Reference(kind=kind, name=name, variable=variable, **bins)
        catalog = self.model.catalog.only(line.features or self.model.features)
        strata = self._strata(catalog)
        place = line.bin_of(self.values[variable])
        rows, stratum = self.settled & (place >= 0), strata.of(self.period, self.has_lag)
        found = [self._stratum(line, place, rows & (stratum == k)) for k in range(strata.count)]
        pooled = np.bincount(place[rows], self.weight[rows], line.bins)
        # A line follows time if it reads a growing number, or a column that is null in irregular
        # periods. The second reason does not apply to a line that leaves the nulls out.
        timed = self.growing | (set() if None in line.without else self.irregular)
        is_exempt = not line.features or kind in ("step", "nulls")
        return line.model_copy(
            update={
                "shares": tuple((pooled / (pooled.sum() or 1)).tolist()),
                "strata": strata,
                "by_stratum": tuple(found),
                "usual": self._usual(place, rows) if line.is_rate and strata.count == 1 else None,
                "follows_time": not (is_exempt or timed.isdisjoint(catalog.features)),
            }
        )

    def _stratum(self, line: Reference, place: Ints, rows: Flags) -> Stratum:
        place, weight = place[rows], self.weight[rows]
        mass = np.bincount(place, weight, line.bins)
        # A small stratum may hold only events. Their weights are equal, so the effective number of
        # rows would be too high, and the sample's typical weight sets a limit to it.
        size = min(effective_rows(place, weight, self.entity[rows]), mass.sum() / self._row_weight)
        return Stratum(shares=tuple((mass / (mass.sum() or 1)).tolist()), rows=size)

    @cached_property
    def _row_weight(self) -> float:
        return float(self.weight @ self.weight / self.weight.sum())

    @cached_property
    def _line(self) -> Ints:
        """The place of each row's period among the sample's periods."""
        return np.unique(self.period, return_inverse=True)[1]

    def _by_period(self, holds: Flags, rows: Flags) -> tuple[Floats, Floats]:
        """Return, by period, the share of `rows` for which `holds` is true, and their number.

        The number is the effective one, which allows for the weights.
        """
        mass = np.bincount(self._line, self.weight * rows)
        held = np.bincount(self._line, self.weight * (rows & holds))
        return held / np.where(mass > 0, mass, 1), mass / self._row_weight

    def _usual(self, place: Ints, rows: Flags) -> tuple[float, float]:
        """Return the lowest and the highest rate of training's periods, allowing for chance."""
        return usual_range(*self._by_period(place == 1, rows))

    def _strata(self, catalog: Catalog) -> Strata:
        """Choose the groups within which a line on these features is compared with training."""
        cycle = lcm(*(self.cycles.get(name, 1) for name in catalog.columns))
        lags = _lags(catalog)
        return Strata(cycle=cycle, lags=lags if self._uneven_lags.intersection(lags) else ())

    @cached_property
    def _uneven_lags(self) -> set[int]:
        """The lags for which the share of rows that have the history varies between periods.

        That happens in a new book, whose early rows are all young.
        """
        ranges = {k: self._usual(has * 1, self.settled) for k, has in self.has_lag.items()}
        return {lag for lag, (low, high) in ranges.items() if high - low > 0.05}

    def _find_schedule(self, column: Variable) -> None:
        """Record the cycle in which a column is filled, such as quarterly, or that it has none."""
        filled, size = self._by_period(~np.isnan(self.values[column]), self.weight > 0)
        cycle = find_cycle(np.unique(self.period), filled, size)
        if cycle is None:
            self.irregular.add(column.name)
        else:
            self.cycles[column.name] = cycle

    def _grows(self, step: Variable) -> bool:
        """Say whether a number grows with time, as months on book does.

        It must almost never fall within an entity, and its mean must have risen over the periods.
        """
        moves = self.values[step][~np.isnan(self.values[step])]
        if len(moves) < _FEWEST_IN_PERIOD or (moves < 0).mean() > 0.01 or (moves > 0).mean() < 0.05:
            return False
        values = self.values[Variable(reads="number", name=step.name)]
        known = ~np.isnan(values)
        covariance = np.cov(self.period[known], values[known], aweights=self.weight[known])
        noise = np.sqrt(covariance[0, 0] * covariance[1, 1] * self._row_weight / self.weight.sum())
        return bool(covariance[0, 1] > max(0.1 * moves.mean() * covariance[0, 0], 2 * noise))
