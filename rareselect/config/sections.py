"""Put the sections together as a `Pipeline`, and check the rules between them."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from rareselect.config.base import KeyRuleError, Section
from rareselect.config.calibration import CalibrationConfig
from rareselect.config.compute import ComputeConfig, OutputConfig
from rareselect.config.data import DataConfig
from rareselect.config.evaluation import EvaluationConfig
from rareselect.config.features import FeaturesConfig
from rareselect.config.sample import SampleConfig, SplitConfig
from rareselect.config.scorecard import ScorecardConfig
from rareselect.config.selection import SelectionConfig


class Pipeline(Section):
    """A whole pipeline file."""

    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 0
    """The seed of the split and the sample."""
    data: DataConfig
    features: FeaturesConfig = FeaturesConfig()
    split: SplitConfig = SplitConfig()
    sample: SampleConfig = SampleConfig()
    selection: SelectionConfig = SelectionConfig()
    scorecard: ScorecardConfig = ScorecardConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    compute: ComputeConfig = ComputeConfig()
    output: OutputConfig = OutputConfig()

    @property
    def resolved_features(self) -> FeaturesConfig:
        """Return the features, with tails by default for a logistic model on the rank scale."""
        if self.features.tails is not None:
            return self.features
        usual = self.selection.model == "logistic" and self.features.scale == "rank"
        return self.features.model_copy(update={"tails": usual})

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("lags", "changes", "windows", "carry_forward", "lifetime"):
            if getattr(self.features, key) and not self.data.is_panel:
                message = "needs data.entity and data.time. Name both, or remove it."
                keys = f"features.{key}", "data.entity", "data.time"
                raise KeyRuleError(f"features.{key} {message}", *keys)
        if set(self.features.summaries) - {"mean", "max"} and not self.features.windows:
            message = "features.summaries has no effect without features.windows, such as [6, 12]."
            raise KeyRuleError(message, "features.summaries", "features.windows")
        if self.calibration.horizons and not self.data.periods_ahead:
            message = (
                "calibration.horizons needs a panel whose event is dated: data.entity, data.time "
                "and a data.horizon of 1 or more. A ready-made label does not say when it happened."
            )
            raise KeyRuleError(
                message, "calibration.horizons", "data.horizon", "data.entity", "data.time"
            )
        if self.split.by == "time" and self.data.time is None:
            raise KeyRuleError('split.by = "time" needs data.time.', "split.by", "data.time")
        if self.scorecard.is_guided and "guide" in self.evaluation.compare:
            fault = (
                'evaluation.compare names "guide", which is what comparisons.parquet calls '
                "scorecard.guide. Rename the column, or remove one of the two."
            )
            raise KeyRuleError(fault, "evaluation.compare", "scorecard.guide")
        if self.selection.model == "none" and not self.scorecard.enabled:
            fault = 'selection.model = "none" with scorecard.enabled = false leaves nothing to fit.'
            raise KeyRuleError(fault, "selection.model", "scorecard.enabled")
        return self
