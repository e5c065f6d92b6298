"""Backward elimination: a term leaves if, with the others in the model, it could not enter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rareselect.selection.design import Factors, as_batch
from rareselect.selection.entry import EntryTest
from rareselect.selection.fit import Fit
from rareselect.selection.inference import guarded_t
from rareselect.selection.newton import refit


@dataclass(frozen=True)
class Removal:
    term: Factors
    t: float
    without: EntryTest  # against the model after the removal
    restored: Fit  # that model, with the term as its last direction


def weakest_term(
    test: EntryTest, thresholds: Mapping[Factors, float], against: Callable[[Fit], EntryTest]
) -> Removal | None:
    """Return the weakest_term of the terms in `thresholds` that no longer clears its threshold.

    The guarded Wald t names the suspects at the cost of one pass. It collapses for a very strong
    logistic term, so the entry test on the refitted smaller model has the last word.
    """
    fit = test.fit
    wald = dict(zip(fit.terms, np.abs(guarded_t(test)), strict=True))
    suspects = [term for term, threshold in thresholds.items() if wald[term] < threshold]
    for term in sorted(suspects, key=lambda term: wald[term] / thresholds[term]):
        without = against(refit(test.engine, test.design, fit.without(term)))
        batch = as_batch([term])
        loadings = without.project(batch).loadings
        exact = without.residualise(batch, loadings)
        if abs(exact.t[0]) < thresholds[term]:
            (constant,) = test.design.standard.constants(batch)
            restored = without.fit.extended(term, constant, loadings[0], np.sqrt(exact.norm[0]))
            return Removal(term, float(exact.t[0]), without, restored)
    return None
