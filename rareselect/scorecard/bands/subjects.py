"""Read the numbers and categories that could be banded, for the card's training rows."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.scorecard import ScorecardConfig
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.spelling import level_test, matches, squeezed
from rareselect.panel.timeline import WHOLE_HISTORY
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.stored import Sample, SampleChunk, Thinning
from rareselect.scorecard.data import Subject
from rareselect.stats.arrays import Floats, Ints


def subject_names(config: ScorecardConfig, learned: LearnedInputs) -> list[str]:
    """Return the features that the inputs ask about, and those that the pipeline gives bands."""
    asked = (learned.catalog.subject(each.feature) for each in learned.inputs)
    return list(dict.fromkeys([*asked, *config.bands]))


def read_levels(
    engine: Engine, sample: Sample, catalog: Catalog, names: Sequence[str], thinning: Thinning
) -> dict[str, pl.Series]:
    """Return these categories' levels in the rows that the thinning keeps."""
    if not names:
        return {}
    work = partial(_levels, catalog.only(names), names, thinning)
    tables = engine.map(work, sample.chunks(engine.budget.chunk_rows(len(names))))
    return {name: pl.concat([each[k] for each in tables]) for k, name in enumerate(names)}


def _levels(
    catalog: Catalog, names: Sequence[str], thinning: Thinning, chunk: SampleChunk
) -> list[pl.Series]:
    block = chunk.load()
    calculator = Calculator(block, catalog, np.flatnonzero(thinning.weights(block.index)))
    return [calculator.category(name).cast(pl.String) for name in names]


def read_periods(engine: Engine, sample: Sample, thinning: Thinning) -> Ints:
    """Return how many periods after the first one each row that the thinning keeps is."""
    chunks = sample.chunks(engine.budget.chunk_rows(1))
    periods = np.concatenate(engine.map(partial(_periods, thinning), chunks)).astype(np.int64)
    return np.asarray(periods - periods.min())


def _periods(thinning: Thinning, chunk: SampleChunk) -> Ints:
    index = chunk.load().index
    return np.asarray(index["period"].to_numpy()[thinning.weights(index) > 0])


def subjects_of(
    config: ScorecardConfig,
    learned: LearnedInputs,
    numbers: Mapping[str, Floats],
    categories: Mapping[str, pl.Series],
    periods: Ints | None,
    survivors: Collection[str],
    excluded: Sequence[str],
) -> tuple[Subject, ...]:
    """Describe each feature that could be banded. `excluded` has `features.exclude`'s patterns.

    The rows' `periods` are needed if any feature looks back. Nulls that mostly mark the start of
    the data say nothing of an entity, so they get no points. But if a feature repeats the time,
    then the time is each entity's age, and the data has no one start.
    """
    catalog, found, histories = learned.catalog, [], learned.catalog.histories()
    sizes, kept = catalog.sizes(), {catalog.subject(name) for name in survivors}
    flags = [catalog.features[name] for name in numbers if catalog.features[name].kind == "code"]
    if periods is not None and any(np.ptp(each - periods) == 0 for each in numbers.values()):
        periods = None
    for name in subject_names(config, learned):
        levels, is_flag = None, False
        if name in categories:
            levels = tuple(categories[name].drop_nulls().unique().sort())
            values = (categories[name].rank("dense").cast(pl.Float64) - 1).to_numpy()
        else:
            values = numbers[name]
            is_own = catalog.features[name].kind in ("column", "derived", "unmatched")
            is_flag = is_own and bool(((values == 0) | (values == 1) | np.isnan(values)).all())
        nulls, back = np.isnan(values), histories[name] % WHOLE_HISTORY
        marks_start = periods is not None and 2 * (periods[nulls] < back).sum() > nulls.sum()
        subject = Subject(
            name,
            values,
            levels,
            codes={flag.text: numbers[flag.name] > 0 for flag in flags if flag.source == name},
            is_flag=is_flag,
            sign={"+": 1, "-": -1, None: 0}[catalog.sign(name, config.signs)],
            size=sizes[name],
            asks_missing=name not in learned.barred_null_tests and not marks_start,
            barred_levels=frozenset(
                k for k in levels or () if _fits(level_test(name, k), excluded)
            ),
            level_signs=_level_signs(config, name, levels or ()),
            is_survivor=name in kept,
        )
        found.append(subject)
    return tuple(found)


def _level_signs(config: ScorecardConfig, name: str, levels: Sequence[str]) -> dict[str, int]:
    signs = {level: config.signs.get(level_test(name, level)) for level in levels if config.signs}
    return {level: 1 if sign == "+" else -1 for level, sign in signs.items() if sign}


def _fits(name: str, patterns: Sequence[str]) -> bool:
    return any(matches(each, name) or matches(squeezed(each), squeezed(name)) for each in patterns)
