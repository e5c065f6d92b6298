"""Stepwise selection of terms, for least squares and for the logistic model."""

from collections.abc import Sequence

import numpy as np

from rareselect.config.selection import SelectionConfig
from rareselect.errors import Finding
from rareselect.runtime import progress
from rareselect.runtime.engine import Engine
from rareselect.selection.design import Design, Factors, as_batch
from rareselect.selection.entry import EntryTest, Guard, calibrate, guard_of
from rareselect.selection.fit import Fit, intercept_only, refit
from rareselect.selection.forward import (
    PassedTerm,
    Shortlist,
    ThresholdRule,
    Thresholds,
    best_candidate,
    nearest_miss,
    passing,
)
from rareselect.selection.gram import Grid
from rareselect.selection.inference import coefficient_errors, weakest_term
from rareselect.selection.result import Action, Dependence, LeftOut, Selection, Step, Stop
from rareselect.selection.scan import LinearScan, LogisticScan
from rareselect.selection.separation import separations
from rareselect.stats.arrays import Floats, Ints

_PERFECT = 1e-12  # with this share of the loss left, residuals are rounding noise
_INVOLVED = 1e-5  # of a collinear term's norm, the least share that another term explains
_NOTHING = Finding(
    "no_terms",
    "No candidate passed the threshold, so the model has only an intercept. "
    "More events, or features that say more about them, would help.",
)


def select(
    engine: Engine,
    design: Design,
    grid: Grid,
    config: SelectionConfig,
    forced: Sequence[Factors] = (),
    logs: Sequence[Sequence[int]] = (),
) -> Selection:
    """Choose terms from `grid` by stepwise regression on `design`, and return the fitted model.

    The `forced` terms enter first, with no test, and never leave. They need not be in the grid.
    Each step adds the candidate that lowers the loss most, among those whose guarded look-ahead t
    clears the threshold. With `config.backward`, it then removes any term that has become
    redundant. The search stops at `config.max_terms` or when nothing can enter, and it never visits
    a set of terms twice. The result holds the estimates, their standard errors, the steps and the
    calibration. `logs` has the columns of each log, whose first term needs more evidence.

    The source is Stine and Foster, "Variable Selection in Very Large Models with Rare Events"
    (2000).
    """
    search = _StepwiseSearch(engine, design, grid, config)
    search.rule.logs = logs
    with progress.task("Selecting terms", config.max_terms, may_stop_early=True) as advance:
        collinear = [fault for term in forced if (fault := search.force(term))]
        while search.add():
            while config.backward and search.drop():
                pass
            advance(search.test.fit.size)
    fit, candidates = search.test.fit, search.rule.candidates
    stopped, best_left_out = search.ending()
    se, se_homoscedastic = coefficient_errors(search.test)
    return Selection(
        kind=fit.kind,
        terms=fit.terms,
        estimates=_estimates(fit),
        se=tuple(se.tolist()),
        se_homoscedastic=tuple(se_homoscedastic.tolist()),
        steps=tuple(search.steps),
        calibration=calibrate(engine, design, fit, certain=False)[0],
        candidates=candidates,
        clustered=design.clustered,
        warnings=(_NOTHING,) * (not fit.size),
        stopped=stopped,
        best_left_out=best_left_out,
        collinear=tuple(collinear),
        separations=separations(engine, design, fit),
    )


def collinear_terms(engine: Engine, design: Design, terms: Sequence[Factors]) -> list[Dependence]:
    """Return those of `terms` that the earlier ones determine, without searching anything."""
    fit, found = intercept_only(engine, design, "linear"), []
    for term in terms:
        larger = _with_term(EntryTest(engine, design, fit, Guard(None, 1.0)), term)
        if isinstance(larger, Dependence):
            found.append(larger)
        else:
            fit = larger
    return found


def _with_term(test: EntryTest, term: Factors) -> Fit | Dependence:
    """Refit the model with one more term, or say which of its terms determine that one."""
    fit, batch = test.fit, as_batch([term])
    projection = test.project(batch)
    loadings: Floats = projection.loadings[0]
    if np.isnan(projection.outside[0]):
        explained = np.abs(loadings @ fit.basis) / np.linalg.norm(fit.basis, axis=0)
        involved = np.flatnonzero(explained > _INVOLVED * np.sqrt(projection.norm[0]))
        return Dependence(term, tuple(fit.terms[at] for at in involved if at))
    (constant,) = test.design.standard.constants(batch)
    norm = np.sqrt(test.residualise(batch, projection.loadings).norm[0])
    return refit(test.engine, test.design, fit.extended(term, constant, loadings, norm))


class _StepwiseSearch:
    """Holds the current model. `add` and `drop` try one step, and return whether they took it."""

    def __init__(self, engine: Engine, design: Design, grid: Grid, config: SelectionConfig) -> None:
        self._engine, self._design, self._grid, self._config = engine, design, grid, config
        assert config.model != "none"
        fit = intercept_only(engine, design, config.model)
        self.test = self._against(fit)
        self.rule = ThresholdRule(config, design.rows, design.features, len(grid))
        self.steps: list[Step] = []
        self._first_loss = fit.loss
        self._scan = (
            LinearScan(engine, design, grid, fit)
            if config.model == "linear"
            else LogisticScan(grid)
        )
        self._visited = {frozenset(fit.terms)}
        self._entry_thresholds: dict[Factors, float] = {}
        self._triples: set[Factors] = set()
        self._last_shortlists: list[Shortlist] = []

    def force(self, term: Factors) -> Dependence | None:
        """Add a term for good, before any other step. If it is collinear, say with what."""
        larger = _with_term(self.test, term)
        if isinstance(larger, Dependence):
            return larger
        self.test = self._against(larger)
        self._scan.entered(larger)
        self.rule.forced += 1
        self._record("force", term, None, None)
        return None

    def ending(self) -> tuple[Stop, LeftOut | None]:
        """Return why `add` took no step, and the best candidate that is left out."""
        test, is_full = self.test, self.test.fit.size >= self._config.max_terms
        if self._is_perfect:
            return "max_terms" if is_full else "no_candidates", None
        if is_full and (best := self._next_term()):
            return "max_terms", LeftOut(best.term, float(best.t), float(best.threshold))
        shortlists = self._shortlists_down_to(Thresholds(0, 0))
        thresholds = self.rule.for_entry(test.fit.terms[1:])
        missed = nearest_miss(test, shortlists, thresholds, self._revisiting())
        if missed is None:
            return "no_candidates", None
        return "max_terms" if is_full else "threshold", missed

    @property
    def _is_perfect(self) -> bool:
        return self.test.fit.loss <= _PERFECT * self._first_loss

    def add(self) -> bool:
        fit = self.test.fit
        if fit.size >= self._config.max_terms or self._is_perfect:
            return False
        if (winner := self._next_term()) is None:
            return False
        (constant,) = self._design.standard.constants(as_batch([winner.term]))
        larger = fit.extended(winner.term, constant, winner.loadings, winner.norm)
        self.test = self._against(refit(self._engine, self._design, larger))
        self._scan.entered(self.test.fit)
        self._entry_thresholds[winner.term] = winner.threshold
        self._record("add", winner.term, float(winner.t), float(winner.threshold))
        return True

    def drop(self) -> bool:
        fit = self.test.fit
        chosen = fit.terms[1 + self.rule.forced :]
        terms = [t for t in chosen if frozenset(fit.terms) - {t} not in self._visited]
        if not terms:
            return False
        now = self.rule.thresholds(fit.size).of(as_batch(terms))
        thresholds = {
            term: min(threshold, self._entry_thresholds[term])
            for term, threshold in zip(terms, now, strict=True)
        }
        if not any(thresholds.values()) or not (
            removal := weakest_term(self.test, thresholds, self._against)
        ):
            return False
        self.test = removal.without
        self._scan.left(removal.restored)
        self._record("drop", removal.term, removal.t, float(thresholds[removal.term]))
        return True

    def _next_term(self) -> PassedTerm | None:
        """Return the term that would enter. Only a thorough screen may say that there is none."""
        test = self.test
        self._last_shortlists.clear()  # they can be large
        grown = Shortlist.exact(test, self._grow())  # first, as the thresholds count the triples
        thresholds = self.rule.for_entry(test.fit.terms[1:])
        self._last_shortlists += self._scan.shortlist(test, thresholds), grown
        excluded = self._revisiting()
        winner = best_candidate(test, self._last_shortlists, thresholds, excluded)
        if not winner and (second := self._scan.second_look(test)):
            self._last_shortlists[0] = second
            winner = best_candidate(test, [second], thresholds, excluded)
        if winner or self._config.threshold != "fdr" or test.fit.size >= self._config.max_terms:
            return winner
        # None passes alone, but several that clear the lowest threshold may pass together.
        lowest = self.rule.thresholds(self._config.max_terms)
        shortlists = self._shortlists_down_to(lowest)
        found = [each for shortlist in shortlists for each in passing(test, shortlist, lowest)]
        return best_candidate(
            test, shortlists, self.rule.stepped_up(test.fit.size, found), excluded
        )

    def _shortlists_down_to(self, thresholds: Thresholds) -> list[Shortlist]:
        """Return the last step's shortlists, widened for lower thresholds."""
        scanned, grown = self._last_shortlists
        if isinstance(self._scan, LinearScan):  # its list holds only those that might have passed
            scanned = self._scan.shortlist(self.test, thresholds)
        return [scanned, grown]

    def _revisiting(self) -> set[Factors]:
        """Return the terms whose entry would give a model that was already visited."""
        held = frozenset(self.test.fit.terms)
        larger = (seen for seen in self._visited if held < seen and len(seen) == len(held) + 1)
        return {term for seen in larger for term in seen - held}

    def _grow(self) -> Ints:
        """Return each selected pair times every feature, and count these triples as searched."""
        pairs = [term for term in self.test.fit.terms if len(term) == 2 and self._grid.grows]
        features = range(1, self._design.features + 1)
        triples = {tuple(sorted((*pair, feature))) for pair in pairs for feature in features}
        self.rule.candidates += len(triples - self._triples)
        self._triples |= triples
        return as_batch(sorted(triples))

    def _against(self, fit: Fit) -> EntryTest:
        return EntryTest(self._engine, self._design, fit, guard_of(self._engine, self._design, fit))

    def _record(
        self, action: Action, term: Factors, t: float | None, threshold: float | None
    ) -> None:
        fit = self.test.fit
        self._visited.add(frozenset(fit.terms))
        self.steps.append(Step(action, term, t, threshold, fit.terms, _estimates(fit)))


def _estimates(fit: Fit) -> tuple[float, ...]:
    return tuple((fit.to_plain @ fit.coefficients).tolist())
