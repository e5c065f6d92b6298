"""`rareselect monitor`: drift and performance of a saved model on new files."""

from collections.abc import Sequence

import polars as pl

from rareselect.config.load import absolute
from rareselect.config.sections import ComputeConfig, DataConfig
from rareselect.errors import DataError
from rareselect.evaluation.drift import watch
from rareselect.expressions.parse import parse_expression
from rareselect.model.model import Model
from rareselect.model.scoring import needed_columns
from rareselect.panel.calendar import Calendar
from rareselect.panel.gather import gather
from rareselect.panel.index import Reading, build_index
from rareselect.runs.folder import load_model
from rareselect.runs.job import divide
from rareselect.runs.output import Layout, claim
from rareselect.runtime import store
from rareselect.runtime.progress import log
from rareselect.runtime.start import start_engine
from rareselect.source.dataset import Source, open_source

_LAYOUT = Layout(r"(stability|performance)\.parquet", "_SUCCESS")


def monitor_files(
    run: str, data: Sequence[str], output: str, limit: float, compute: ComputeConfig
) -> dict[str, pl.DataFrame]:
    """Write the tables, and return them. An index above `limit` counts as drift."""
    model, source = load_model(absolute(run)), open_source([absolute(path) for path in data])
    source.require(needed_columns(model, source.columns))
    reading = _reading(model, source)
    with claim(absolute(output), _LAYOUT) as folder, start_engine(compute, folder.lock) as engine:
        partitions, buckets = divide(source, engine.budget, len(model.columns))
        panel = build_index(engine, partitions, reading, buckets, f"{folder.scratch}/index")
        calendar = Calendar.load(panel.calendar)
        if not len(calendar):
            raise DataError("No row of the data has both an entity and a time.")
        deliveries = gather(engine, partitions, panel.buckets, list(model.columns), folder.scratch)
        made = watch(engine, model, deliveries, calendar, limit)
        for name, table in made.items():
            store.write_parquet(f"{folder.staged}/{name}.parquet", table)
        folder.publish_alone()
    for warning in panel.warnings:
        log.warning(warning)
    if made["stability"]["warm_up"].all():
        log.warning(
            f"The model looks back {model.warm_up} periods, and no period has that much history "
            "before it, so drift cannot be judged. Include the earlier periods."
        )
    return made


def _reading(model: Model, source: Source) -> Reading:
    """Label the new rows as the model's own were, as far as the data has the columns for it."""
    keys = model.keys
    entity, time = (name if name in source.columns else None for name in (keys.entity, keys.time))
    names = [column.name for column in keys.event_columns]
    has_outcomes = set(names) <= source.columns.keys() and bool(
        (entity and time) or not keys.horizon
    )
    if not has_outcomes:
        log.warning(f'The data cannot give the event "{keys.event}", so only drift is measured.')
    config = DataConfig(
        path=("",),
        entity=entity,
        time=time,
        period=keys.period if time else None,
        event=keys.event,
        horizon=keys.horizon if has_outcomes else 0,
        recurring=keys.recurring,
    )
    condition = None if names == [keys.event] else parse_expression(keys.event, "data.event")
    outcomes = keys.event_columns if has_outcomes else ()
    return Reading(config, condition, outcomes, keeps_unknown_events=True)
