"""Screen the sample before anything is fitted: leave out serial numbers, and refuse leaks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from rareselect.diagnostics.copies import copy_findings
from rareselect.diagnostics.leaks import (
    Fates,
    LeakEvidence,
    Suspect,
    judge,
    level_suspects,
    number_suspects,
)
from rareselect.diagnostics.serials import serial_findings
from rareselect.errors import DataError, Finding, accepted
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.names import InputNames
from rareselect.features.plan import Plan
from rareselect.panel.blocks import PendingBlock, read_blocks
from rareselect.runtime import store
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import survey
from rareselect.sample.split import TRAIN, Splitter, TrainingPanel, with_waits
from rareselect.sample.stored import FeatureTable, Sample
from rareselect.stats.arrays import Floats

_MOST_ROWS = 50_000
# A lag, window or ratio gives the event away only if one of its sources does.
_SCREENED_KINDS = ("column", "derived", "change", "level", "missing", "code")
_LEFT_OUT = "left out as a serial number, unless it is listed in data.trust"


@dataclass(frozen=True)
class Screen:
    """What the screening needs to know besides the sample."""

    training: TrainingPanel
    has_late_entries: bool  # whether entities start in different periods


def screen_sample(
    engine: Engine, sample: Sample, plan: Plan, screen: Screen, scratch: str
) -> tuple[Plan, list[Finding]]:
    """Return the plan without its serial numbers, and a finding for each of those.

    Raise `DataError` if a feature looks like a leak, or if the event rows are copies.
    """
    found, patterns = survey(engine, plan, sample), plan.config.exclude
    catalog, offered = found.catalog, found.features
    excluded = InputNames.of(plan, catalog, offered).excluded(patterns) if patterns else {}
    names = [
        name
        for name in offered
        if catalog.features[name].kind in _SCREENED_KINDS and name not in excluded
    ]
    if not names:
        return plan, []
    table = sample.tabulate(engine, catalog, names, _MOST_ROWS)
    values = dict(zip(names, table.values, strict=True))
    columns = {n: v for n, v in values.items() if n in catalog.columns and n not in plan.trusted}
    serials = dict(
        serial_findings(columns, table.entity, table.period, table.order, screen.has_late_entries)
    )
    values = {n: v for n, v in values.items() if not _reads(catalog, n, serials)}
    doubted = {n: v for n, v in values.items() if not _reads(catalog, n, plan.trusted)}
    suspects = [
        each
        for each in _suspects(catalog, doubted, table)
        if each.mark.within or f"{each.subject} is missing" not in excluded
    ]
    leaks = _leak_findings(engine, catalog, plan, suspects, screen, scratch)
    findings = [*serials.values(), *leaks]
    if values and screen.training.splitter.config.group is None:
        findings += copy_findings(list(values.values()), table.label, table.entity)
    return _without(plan, serials), accepted(findings)


def _reads(catalog: Catalog, name: str, sources: Collection[str]) -> bool:
    return any(feature.name in sources for feature in catalog.lineage([name]))


def _without(plan: Plan, columns: Collection[str]) -> Plan:
    """Leave out some columns, and every feature that is built from them."""
    if not columns:
        return plan
    numbers, categories = (
        tuple(name for name in names if not _reads(plan.catalog, name, columns))
        for names in (plan.numbers, plan.categories)
    )
    if not numbers and not categories:
        listed = ", ".join(f'"{name}"' for name in columns)
        raise DataError(
            f"No feature is left, since each reads a column that is {_LEFT_OUT}: {listed}."
        )
    lost = {*plan.numbers, *plan.categories}.difference(numbers, categories)
    barred = dict.fromkeys(sorted(lost), f"built from a column that is {_LEFT_OUT}")
    return replace(
        plan,
        catalog=plan.catalog.only([*numbers, *categories]),
        numbers=numbers,
        categories=categories,
        barred=plan.barred | barred | dict.fromkeys(columns, _LEFT_OUT),
    )


def _suspects(
    catalog: Catalog, values: Mapping[str, Floats], table: FeatureTable
) -> Iterator[Suspect]:
    fates = Fates(table.label, table.wait, table.weight, table.entity)
    flags: dict[str, dict[str, Floats]] = defaultdict(dict)
    for name, each in values.items():
        if catalog.kind(name).tests_source:
            flags[catalog.subject(name)][name] = each
        else:
            yield from number_suspects(name, each, fates)
    for name, levels in flags.items():
        yield from level_suspects(name, levels, fates)


def _leak_findings(
    engine: Engine,
    known: Catalog,
    plan: Plan,
    suspects: Sequence[Suspect],
    screen: Screen,
    scratch: str,
) -> Iterator[Finding]:
    """Judge the suspects on all the training rows. With no suspect, no row is read.

    A log's column is reported once for all the features that summarise it, and so is a level.
    """
    if not suspects:
        return
    summarised, levels = plan.summarised, plan.log_levels
    counts = levels.keys() - summarised  # If a level's count leaks, then its rows do.
    suspects = sorted(suspects, key=lambda each: each.subject not in counts)
    marks = [mark for each in suspects for mark in (each.mark, each.nearest) if mark]
    names = list(dict.fromkeys(name for mark in marks for name in mark.features))
    catalog, training = known.only(names), screen.training
    mask = partial(_training_rows, training.splitter)
    blocks = read_blocks(
        engine, training.panel, list(catalog.columns), scratch, mask, catalog.history
    )
    counted = engine.map(partial(_count, catalog, names, suspects), blocks, "Checking for leaks")
    store.remove(scratch)
    reported: set[str] = set()
    for suspect, (first, *rest) in zip(suspects, zip(*counted, strict=True), strict=True):
        name, evidence = suspect.subject, sum(rest, first)
        kind, reason = known.features[name].kind, judge(suspect, evidence)
        # The change in an honest sign can be certain by chance, as it is tried in so many forms.
        is_partial_change = kind == "change" and evidence.covered < 0.5
        if reason and not is_partial_change and not _reads(known, name, reported):
            reported.add(name)
            key = "data.exclude" if name in known.columns else "features.exclude"
            removal = f'add "{name}" to {key}'
            removal = "remove it from features.derived" if kind == "derived" else removal
            trusted = known.features[name].source if kind == "change" else name
            if column := summarised.get(name):
                reported.update(each for each in summarised if summarised[each] == column)
                removal = (
                    f'add the log\'s column "{column}" to data.exclude, or take it out of values'
                )
                trusted = column
            elif name in counts:
                reported.update(each for each in levels if levels[each] == levels[name])
                reported.update(summarised)  # The values cannot be judged until the rows are gone.
                log, trusted, level = levels[name]
                removal = (
                    f'remove the rows whose "{trusted}" is "{level}" from the log "{log}", or date '
                    "them when they became known. Excluding the feature is not enough, since the "
                    "log's totals count those rows too"
                )
            yield Finding(
                "leakage",
                f'"{name}" looks like a leak: in training, {reason}. If its values were filled in '
                f"or changed after the event, {removal}. If they are known at the time of their "
                f'row, add "{trusted}" to data.trust.',
            )


def _training_rows(splitter: Splitter, _: int, index: pl.DataFrame) -> pl.DataFrame:
    return with_waits(index).with_columns(chosen=splitter.assign(index) == TRAIN)


def _count(
    catalog: Catalog, names: Sequence[str], suspects: Sequence[Suspect], pending: PendingBlock
) -> list[LeakEvidence]:
    block = pending.load()
    values, weight = Calculator(block, catalog).by_name(names), block.data_weights
    fates = Fates(
        block.chosen("label") == 1,
        block.chosen("wait"),
        np.ones(len(block.rows)) if weight is None else weight,
        np.cumsum(block.index["first"].to_numpy())[block.rows],
    )
    return [LeakEvidence.count(suspect, values, fates) for suspect in suspects]
