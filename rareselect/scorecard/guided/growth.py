"""Grow a card with real coefficients in rounds: propose rules, exchange them, and refit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rareselect.scorecard.assembly import CardTask
from rareselect.scorecard.bins import BinnedRows
from rareselect.scorecard.conditions import usable_conditions
from rareselect.scorecard.guided.pool import PoolBuilder
from rareselect.scorecard.guided.proposals import Codes, Proposer
from rareselect.scorecard.guided.swaps import SwapSearch
from rareselect.scorecard.guided.target import SoftLabels
from rareselect.scorecard.logistic import LogisticFit
from rareselect.stats.arrays import Floats, Ints

# The sizes of the frontier. A round may add several rules, since each costs a pass over the rows.
_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 70, 80, 90)
_LAST_ROUNDS = 3
_KEPT = 40  # rules off the card that stay in the pool for the next round


@dataclass(frozen=True)
class DraftCard:
    """The rules that the search has found, and their fit, in which the given rules come first."""

    rules: tuple[Codes, ...]
    signs: Ints  # that the points of those rules must have, for the card to read well
    fit: LogisticFit


def grow(
    task: CardTask, binned: BinnedRows, target: SoftLabels, importance: Floats, price: float
) -> Iterator[DraftCard]:
    """Yield the given rules alone, and then the card after each round.

    A rule must lower the loss by `price`. The work is fixed by `max_terms`, so that a rerun gives
    the same cards unless the deadline passes.
    """
    given, config = task.given, task.config
    max_terms = config.max_terms if config.search else len(given)
    fixed = np.array([term.values[target.rows] for term in given], np.bool_)
    fixed = fixed.reshape(len(given), len(target.rows))
    start = np.r_[target.loss.log_odds, np.zeros(len(given))]
    draft = DraftCard((), np.zeros(0, np.int64), target.fit(fixed, start))
    yield draft
    if max_terms == len(given):
        return
    usable = usable_conditions(binned, task.evidence)
    proposer = Proposer(binned, usable, target, importance, pairs=config.pairs)
    builder = PoolBuilder(binned, task.evidence, given)
    kept: list[Codes] = []
    sizes = [size for size in _SIZES if len(given) < size < max_terms]
    for size in [*sizes, *[max_terms] * _LAST_ROUNDS]:
        if task.deadline.out_of_time():
            return
        rules = [*dict.fromkeys([*draft.rules, *kept, *proposer.propose(draft.rules, draft.fit)])]
        if not rules:
            return
        pool, columns = builder.build(rules), np.vstack([fixed, proposer.columns(rules)])
        search = SwapSearch(pool, columns, target, draft.fit, price)
        search.improve(size)
        found = tuple(pool.rules[rule] for rule in search.card[len(given) :])
        if set(found) == set(draft.rules):
            return
        kept = [pool.rules[rule] for rule in search.runners_up(_KEPT)]
        fit = target.fit(columns[search.card], search.start())
        yield (draft := DraftCard(found, search.signs()[len(given) :], fit))
