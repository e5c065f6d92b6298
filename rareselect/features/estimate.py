"""About how many features a plan will give, from a bounded look at the data."""

import numpy as np
import polars as pl

from rareselect.config.sections import DataConfig
from rareselect.features.compute import Calculator
from rareselect.features.definitions import Feature, columns_of
from rareselect.features.plan import Plan
from rareselect.features.scales import FEWEST_KNOTS_FOR_TAILS, rank_input
from rareselect.fitting.survey import is_identifier, level_count
from rareselect.panel.glimpse import Glimpse
from rareselect.panel.periods import period_index
from rareselect.panel.timeline import Block, changes
from rareselect.source.dataset import Source
from rareselect.source.values import as_entity

_ROWS = 10_000
_MOST_NUMBERS = 300  # of more, this many stand for the rest


def estimate_features(source: Source, data: DataConfig, plan: Plan) -> int:
    """Count as learning does: no constants or copies, and histories and tails where they exist.

    The rows are not the run's sample, so a very rare flag may be missed.
    """
    order = np.random.default_rng(0).permutation(len(plan.numbers))[:_MOST_NUMBERS]
    numbers = [plan.numbers[position] for position in order]
    block = _block(source, data, plan, sorted(columns_of([*numbers, *plan.categories])))
    calculator = Calculator(block, plan.columns, np.arange(block.index.height))
    continues = ~block.index["first"].to_numpy()[1:]
    seen: set[int] = set()
    count = 0
    for number in numbers:
        values = calculator.values(number)
        absent = np.isnan(values)
        moves = (continues & (values[1:] != values[:-1]) & ~(absent[1:] & absent[:-1])).any()
        histories = plan.histories(number, has_nulls=bool(absent.any())) if moves else []
        count += sum(_inputs(plan, calculator, feature, seen) for feature in (number, *histories))
    count = count * len(plan.numbers) // max(len(numbers), 1)
    for category in plan.categories:
        text = calculator.text(category)
        levels = text.drop_nulls().n_unique()
        if levels + text.has_nulls() > 1 and not is_identifier(levels, text.count()):
            count += level_count(levels) + text.has_nulls()
    return count


def _inputs(plan: Plan, calculator: Calculator, feature: Feature, seen: set[int]) -> int:
    """The inputs that a feature adds to those `seen`: itself, its tails and its indicator."""
    values = calculator.values(feature)
    absent = np.isnan(values)
    if absent.all():
        return 0
    count = int(absent.any() and _is_new(absent * 1.0, seen))
    if np.nanmin(values) < np.nanmax(values) and _is_new(values, seen):
        count += 1
        if plan.config.tails:
            knots = rank_input(feature, values, np.ones(len(values))).knots
            count += 2 * (len(knots) >= FEWEST_KNOTS_FOR_TAILS)
    return count


def _is_new(values: np.ndarray, seen: set[int]) -> bool:
    before = len(seen)
    seen.add(hash(values.tobytes()))
    return len(seen) > before


def _block(source: Source, data: DataConfig, plan: Plan, columns: list[str]) -> Block:
    """Some entities in the order of time, or else some rows that each stand alone."""
    glimpse, entity, time = Glimpse.of(source), data.entity or "", data.time or ""
    if plan.history and entity in source.columns and time in source.columns:
        raw = glimpse.entities(entity, [entity, time, *columns], _ROWS)
        period = period_index(raw[time], data.period, time)
        index = pl.DataFrame({"entity": as_entity(raw[entity], entity), "period": period})
    else:
        raw = glimpse.scattered(columns, _ROWS)
        rows = max(map(len, raw.values()), default=0)
        index = pl.DataFrame({"entity": np.arange(rows), "period": np.zeros(rows, np.int64)})
    index = index.with_row_index("row").drop_nulls().unique(["entity", "period"], keep="first")
    index = index.sort("entity", "period")
    index = index.with_columns(first=changes(index["entity"]))
    return Block(index, {name: raw[name].gather(index["row"]) for name in columns})
