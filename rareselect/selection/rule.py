"""The pipeline's threshold rule, applied to main effects and to products."""

from collections.abc import Sequence
from dataclasses import dataclass

from rareselect.config.sections import SelectionConfig
from rareselect.selection.walk import PassedTerm, Thresholds
from rareselect.stats.thresholds import step_up, threshold


@dataclass
class ThresholdRule:
    """In the logistic model, main effects are a search of their own: there are few of them, so
    they need less evidence. The linear model has the paper's single threshold."""

    config: SelectionConfig
    rows: int
    features: int
    candidates: int  # all that have been searched so far

    @property
    def steps_up(self) -> bool:
        return self.config.threshold == "fdr"

    def thresholds(self, size: int) -> Thresholds:
        """What the `size`-th term must clear."""
        return Thresholds(self._threshold(size, main=True), self._threshold(size, main=False))

    def stepped_up(self, size: int, found: Sequence[PassedTerm]) -> Thresholds:
        """Apply Simes' rule, by which several weak candidates can together lower a threshold."""

        def lowered(main: bool) -> float:
            peers = [w for w in found if not self._two_searches or (len(w.term) == 1) == main]
            ranks = range(size + 1, self.config.max_terms + 1)
            return step_up(
                [w.t for w in peers], [self._threshold(rank, main=main) for rank in ranks]
            )

        return Thresholds(lowered(True), lowered(False))

    @property
    def _two_searches(self) -> bool:
        return self.config.model == "logistic" and self.candidates > self.features

    def _threshold(self, size: int, *, main: bool) -> float:
        return threshold(
            self.config.threshold,
            candidates=self.features if main and self._two_searches else self.candidates,
            rows=self.rows,
            size=size,
            level=self.config.fdr_level / (1 + self._two_searches),
        )
