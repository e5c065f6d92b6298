"""Several rows for one entity and period: exact copies are harmless, and others are refused."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from rareselect.config.sections import DataConfig, Period
from rareselect.errors import DataError
from rareselect.panel.gather import Delivery, gather
from rareselect.panel.midnights import midnight_doubt
from rareselect.runtime.engine import Engine
from rareselect.source.dataset import Partition
from rareselect.source.values import unnamed


def check_copies(
    engine: Engine,
    partitions: Sequence[Partition],
    repeats: Sequence[str],
    config: DataConfig,
    folder: str,
) -> None:
    """Compare repeated rows in every readable column."""
    columns = [name for name, known in partitions[0].columns.items() if known.problem is None]
    engine.map(partial(_check, config), gather(engine, partitions, repeats, columns, folder))


def require_copies(
    again: pl.Series, raw: Mapping[str, pl.Series], entity: str, time: str, period: Period | None
) -> None:
    """Refuse the data unless each row marked `again` equals the row before it."""
    for name in dict.fromkeys([time, *raw]):
        values = unnamed(raw[name])
        values = values.fill_nan(None) if values.dtype.is_float() else values
        differing = (again & values.ne_missing(values.shift())).arg_true()
        if not len(differing):
            continue
        row = differing[0]
        pair = f"{values[row - 1]} and {values[row]}"
        if name == time:
            advice = midnight_doubt(values[row - 1 : row + 1], period, time) or (
                "Set data.period to the data's own step, or keep one row for each entity and "
                "period."
            )
            raise DataError(
                f'{entity} {raw[entity][row]} has two rows in one {period or "period"}: "{time}" '
                f"is {pair}. It is ambiguous which one stands for that period. {advice}"
            )
        raise DataError(
            f"{entity} {raw[entity][row]} has two different rows for {time} {raw[time][row]}: "
            f'"{name}" is {pair}. Keep one row for each entity and period.'
        )


def _check(config: DataConfig, delivery: Delivery) -> None:
    assert config.entity is not None and config.time is not None
    block = delivery.load()
    raw = block.raw | {config.entity: block.index["entity"], config.time: block.index["time"]}
    require_copies(block.index["again"], raw, config.entity, config.time, config.period)
