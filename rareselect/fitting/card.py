"""Compress the selection's survivors into a card, and give each of its totals a probability."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from rareselect.config.sections import ScorecardConfig
from rareselect.errors import PipelineError, suggest
from rareselect.features.catalog import Catalog
from rareselect.features.compute import Calculator
from rareselect.features.plan import Plan
from rareselect.fitting.inputs import LearnedInputs
from rareselect.model.card import Card
from rareselect.model.totals import add_counts, count_totals, first_split
from rareselect.panel.blocks import Panel, PendingBlock, read_blocks
from rareselect.runtime import store
from rareselect.runtime.engine import Engine
from rareselect.sample.split import Splitter
from rareselect.sample.stored import Sample
from rareselect.scorecard.data import CardData, CardInput
from rareselect.scorecard.result import CardFit
from rareselect.selection.result import Selection
from rareselect.stats.isotonic import StepFunction, isotonic

_MOST_ROWS = 100_000


@dataclass(frozen=True)
class CalibratedCard:
    fit: CardFit
    risk: StepFunction


def card_data(
    engine: Engine,
    config: ScorecardConfig,
    sample: Sample,
    learned: LearnedInputs,
    selection: Selection | None,
) -> CardData:
    """Return the surviving features in their own units. Without a selection, all survive."""
    catalog, factors = learned.catalog, [[each.feature] for each in learned.inputs]
    if selection:
        factors = [[each.feature for each in learned.factors(term)] for term in selection.terms]
    names = list(dict.fromkeys(name for term in factors for name in term))
    place = {name: position for position, name in enumerate(names)}
    products = (tuple(sorted({place[name] for name in term})) for term in factors)
    table = sample.tabulate(engine, catalog, names, _MOST_ROWS)
    return CardData(
        inputs=tuple(
            CardInput(name, values, catalog.kind(name).is_flag, catalog.sign(name, config.signs))
            for name, values in zip(names, table.values, strict=True)
        ),
        products=tuple(dict.fromkeys(product for product in products if len(product) > 1)),
        label=table.label,
        weight=table.weight,
        repeated_entities=any(block.repeated_rows for block in sample.blocks),
        preselected=selection is not None,
    )


def fit_risk(
    engine: Engine, panel: Panel, splitter: Splitter, catalog: Catalog, card: Card, scratch: str
) -> StepFunction:
    """Return the event rate at each total over every training row, smoothed so it never falls."""
    catalog = catalog.only(card.features)
    columns, mask = list(catalog.columns), splitter.training
    blocks = read_blocks(engine, panel, columns, scratch, mask, catalog.history)
    counts = engine.map(partial(_count_totals, catalog, card), blocks, "Calibrating the card")
    store.remove(scratch)
    points, rows, events = (c.to_numpy().astype(float) for c in first_split(add_counts(counts)))
    # A total that training never saw takes the risk of the next higher one that it did.
    return isotonic(np.nextafter(points[:-1], np.inf), events, rows, certain=False)


def check_sign(name: str, plan: Plan) -> None:
    """Refuse a sign for something that can never be on the card."""
    catalog, known = plan.growing(), list(plan.numbers)
    for number in plan.numbers if name not in known else ():
        for has_nulls in (False, True):
            known += catalog.add_histories(number, plan.config, has_nulls=has_nulls)
    for column in plan.catalog.columns.values():
        known += [catalog.add("code", column.name, text=code) for code in column.codes]
    if name not in known and not name.startswith(tuple(f"{c} = '" for c in plan.categories)):
        hint = suggest(name, known)
        if name in plan.categories:
            hint = f" A category has no order; name a level, as in \"{name} = 'x'\"."
        raise PipelineError(f'scorecard.signs: there is no numeric feature "{name}".{hint}')


def _count_totals(catalog: Catalog, card: Card, pending: PendingBlock) -> pl.DataFrame:
    block = pending.load()
    totals = [
        card.total(Calculator(some, catalog).by_name(card.features), len(some.rows))
        for some in block.slices(2**17)
    ]
    return count_totals(np.concatenate(totals), block.chosen("label"))
