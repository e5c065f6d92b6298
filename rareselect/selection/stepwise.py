"""Stepwise selection of terms, for least squares and for the logistic model."""

from typing import Literal

from rareselect.config.sections import SelectionConfig
from rareselect.errors import Finding
from rareselect.runtime import progress
from rareselect.runtime.engine import Engine
from rareselect.selection.design import Design, Factors, as_batch
from rareselect.selection.entry import EntryTest, calibrate, guard_of
from rareselect.selection.fit import Fit, intercept_only, refit
from rareselect.selection.forward import (
    PassedTerm,
    Shortlist,
    ThresholdRule,
    best_candidate,
    passing,
)
from rareselect.selection.gram import Grid
from rareselect.selection.inference import coefficient_errors, weakest_term
from rareselect.selection.result import Selection, Step
from rareselect.selection.scan import LinearScan, LogisticScan
from rareselect.stats.arrays import Ints

_PERFECT = 1e-12  # with this share of the loss left, residuals are rounding noise
_NOTHING = Finding(
    "no_terms",
    "No candidate passed the threshold, so the model has only an intercept. "
    "More events, or features that say more about them, would help.",
)
_SEPARATED = Finding(
    "separation",
    "Some term marks rows that are all events or all non-events, so the logistic fit uses Firth's "
    "penalty to stay finite. That is usual with rare flags. If they are events, suspect leakage.",
)


def select(engine: Engine, design: Design, grid: Grid, config: SelectionConfig) -> Selection:
    """Choose terms from `grid` by stepwise regression on `design`, and return the fitted model.

    Each step adds the candidate that lowers the loss most, among those whose guarded look-ahead t
    clears the threshold. With `config.backward`, it then removes any term that has become
    redundant. The search stops at `config.max_terms` or when nothing can enter, and it never visits
    a set of terms twice. The result holds the estimates, their standard errors, the steps and the
    calibration.

    The source is Stine and Foster, "Variable Selection in Very Large Models with Rare Events"
    (2000).
    """
    search = _StepwiseSearch(engine, design, grid, config)
    with progress.task("Selecting terms", config.max_terms) as advance:
        while search.add():
            while config.backward and search.drop():
                pass
            advance(search.test.fit.size)
    fit = search.test.fit
    se, se_homoscedastic = coefficient_errors(search.test)
    return Selection(
        kind=fit.kind,
        terms=fit.terms,
        estimates=_estimates(fit),
        se=tuple(se.tolist()),
        se_homoscedastic=tuple(se_homoscedastic.tolist()),
        steps=tuple(search.steps),
        calibration=calibrate(engine, design, fit, certain=False)[0],
        candidates=search.rule.candidates,
        clustered=design.clustered,
        warnings=(_NOTHING,) * (not fit.size) + (_SEPARATED,) * fit.penalised,
    )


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

    def add(self) -> bool:
        fit = self.test.fit
        if fit.size >= self._config.max_terms or fit.loss <= _PERFECT * self._first_loss:
            return False
        if (winner := self._next_term()) is None:
            return False
        (constant,) = self._design.standard.constants(as_batch([winner.term]))
        larger = fit.extended(winner.term, constant, winner.loadings, winner.norm)
        self.test = self._against(refit(self._engine, self._design, larger))
        self._scan.entered(self.test.fit)
        self._entry_thresholds[winner.term] = winner.threshold
        self._record("add", winner.term, winner.t, winner.threshold)
        return True

    def drop(self) -> bool:
        fit = self.test.fit
        terms = [t for t in fit.terms[1:] if frozenset(fit.terms) - {t} not in self._visited]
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
        self._record("drop", removal.term, removal.t, thresholds[removal.term])
        return True

    def _next_term(self) -> PassedTerm | None:
        test, excluded = self.test, self._revisiting()
        grown = Shortlist.exact(test, self._grow())  # first, as the thresholds count the triples
        thresholds = self.rule.thresholds(test.fit.size + 1)
        winner = best_candidate(
            test, [self._scan.shortlist(test, thresholds), grown], thresholds, excluded
        )
        if winner or self._config.threshold != "fdr":
            return winner
        # None passes alone, but several that clear the lowest threshold may pass together.
        lowest = self.rule.thresholds(self._config.max_terms)
        shortlists = [self._scan.shortlist(test, lowest), grown]
        found = [each for shortlist in shortlists for each in passing(test, shortlist, lowest)]
        return best_candidate(
            test, shortlists, self.rule.stepped_up(test.fit.size, found), excluded
        )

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
        self, action: Literal["add", "drop"], term: Factors, t: float, threshold: float
    ) -> None:
        fit = self.test.fit
        self._visited.add(frozenset(fit.terms))
        self.steps.append(
            Step(action, term, float(t), float(threshold), fit.terms, _estimates(fit))
        )


def _estimates(fit: Fit) -> tuple[float, ...]:
    return tuple((fit.to_plain @ fit.coefficients).tolist())
