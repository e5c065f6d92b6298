"""Put a model's terms and rules to the test of whether they only mark the calendar."""

from collections.abc import Collection, Iterator

import numpy as np

from rareselect.diagnostics.stretches import TermReading, stretch_findings
from rareselect.errors import Finding
from rareselect.model.model import Model
from rareselect.panel.calendar import Calendar
from rareselect.runtime.engine import Engine
from rareselect.sample.stored import Sample
from rareselect.stats.arrays import Flags, Floats

_MOST_ROWS = 20_000


def calendar_term_findings(
    engine: Engine, model: Model, sample: Sample, calendar: Calendar, offered: Collection[str]
) -> list[Finding]:
    """Warn of each term and rule whose value, on the sample, mostly says which period it is.

    `offered` are the columns that the pipeline's features read. If the times are plain numbers that
    a feature reads or repeats, they are the entities' ages, and there is no calendar to mark.
    """
    if (time := model.data.keys.time) is None or len(calendar) < 3:
        return []
    if time in offered and calendar.times.dtype.is_numeric():
        return []
    table = sample.tabulate(engine, model.catalog, model.numbers, _MOST_ROWS)
    values = dict(zip(model.numbers, table.values, strict=True))
    if any(np.ptp(values[name] - table.period) == 0 for name in values.keys() & offered):
        return []
    return stretch_findings(_readings(model, values), time, calendar, table.period, table.weight)


def _readings(model: Model, values: dict[str, Floats]) -> Iterator[TermReading]:
    catalog = model.catalog

    def reading(what: str, name: str, holds: Flags | None, tests_null: bool = False) -> TermReading:
        read = catalog.only([name])
        tests_null = tests_null or catalog.features[name].kind == "missing"
        columns = tuple(read.columns)
        return TermReading(what, name, values[name], holds, tests_null, columns, read.warm_up)

    if model.stepwise:
        features = {each.name: each.feature for each in model.stepwise.inputs}
        for term in model.stepwise.terms:
            for name in map(features.__getitem__, term.factors):
                holds = values[name] == 1 if catalog.kind(name).is_flag else None
                yield reading(f'The term "{" * ".join(term.factors)}"', name, holds)
    for rule in model.scorecard.card.rules if model.scorecard else ():
        what = f'The rule "{rule.text}"'
        for test in rule.conditions:
            holds = test.holds(values[test.feature])
            yield reading(what, test.feature, holds, test.op in ("missing", "present"))
        yield from (reading(what, name, None) for name in rule.features)
    for each in model.scorecard.card.characteristics if model.scorecard else ():
        if (name := each.feature) in values:
            what, band = f'The characteristic "{name}"', each.band_of_numbers(values[name])
            if np.isnan(values[name]).any() and not each.bands[-1].is_neutral:
                yield reading(what, name, np.isnan(values[name]), tests_null=True)
            yield from (reading(what, name, band == k) for k in range(each.size - 1))
            yield reading(what, name, None)
