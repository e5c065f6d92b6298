"""Stepwise selection (Foster and Stine, "Variable selection in very large models with rare
events", 2000).

At each step, add the candidate that lowers the loss most among those whose guarded look-ahead t
clears the threshold. Stop when there is none.
"""

from rareselect.config.sections import SelectionConfig
from rareselect.runtime import progress
from rareselect.runtime.engine import Engine
from rareselect.selection.calibration import calibrate
from rareselect.selection.design import Design, as_batch
from rareselect.selection.entry import EntryTest
from rareselect.selection.families import FAMILIES
from rareselect.selection.fit import Fit, intercept_only, refit
from rareselect.selection.gram import Grid
from rareselect.selection.guard import guard_of
from rareselect.selection.inference import errors_of
from rareselect.selection.linear_scan import LinearScan
from rareselect.selection.result import Selection, Step
from rareselect.selection.walk import walk
from rareselect.stats.thresholds import threshold

_PERFECT = 1e-12  # with this share of the loss left, residuals are rounding noise


def select(engine: Engine, design: Design, grid: Grid, config: SelectionConfig) -> Selection:
    fit = empty = intercept_only(engine, design, FAMILIES[config.model])
    scan = LinearScan(engine, design, grid, fit)
    steps: list[Step] = []
    with progress.task("Selecting terms", config.max_terms) as advance:
        while fit.size < min(config.max_terms, len(grid)) and fit.loss > _PERFECT * empty.loss:
            bar = threshold(
                config.threshold, candidates=len(grid), rows=design.rows, size=fit.size + 1
            )
            test = EntryTest(engine, design, fit, guard_of(engine, design, fit))
            winner = walk(test, scan.shortlist(bar**2 * test.guard.least), bar, scan.spanned)
            if winner is None:
                break
            (constant,) = design.standard.constants(as_batch([winner.term]))
            larger = fit.extended(winner.term, constant, winner.loadings, winner.norm)
            fit = refit(engine, design, larger)
            scan.entered(fit)
            steps.append(Step("add", winner.term, winner.t, bar, fit.terms, _estimates(fit)))
            advance(fit.size)
    se, se_homoscedastic = errors_of(engine, design, fit)
    return Selection(
        kind="linear",
        terms=fit.terms,
        estimates=_estimates(fit),
        se=tuple(se.tolist()),
        se_homoscedastic=tuple(se_homoscedastic.tolist()),
        steps=tuple(steps),
        calibration=calibrate(engine, design, fit, certain=False)[0],
        candidates=len(grid),
        clustered=design.clustered,
        warnings=() if fit.size else (_NOTHING,),
    )


_NOTHING = (
    "No candidate passed the threshold, so the model has only an intercept. "
    "More events, or features that say more about them, would help."
)


def _estimates(fit: Fit) -> tuple[float, ...]:
    return tuple((fit.to_plain @ fit.coefficients).tolist())
