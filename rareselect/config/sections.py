"""Define the sections of a pipeline file, their defaults and the rules between their keys."""

import datetime as dt
from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StringConstraints,
    model_validator,
)

Period = Literal["hour", "day", "business_day", "week", "month", "quarter", "year"]
ThresholdName = Literal["adaptive", "ric", "hard", "bic", "mdl", "aic", "cp", "fdr"]
Summary = Literal["mean", "max", "min", "sd", "count"]

_MOST_PERIODS = 100_000
_LEAST_MEMORY = 10**6


def _listed(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Count = Annotated[StrictInt, Field(ge=1)]
Positive = Annotated[StrictFloat, Field(gt=0)]
NonNegative = Annotated[StrictFloat, Field(ge=0)]
Periods = Annotated[StrictInt, Field(ge=1, le=_MOST_PERIODS)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Counts = Annotated[tuple[Periods, ...], BeforeValidator(_listed)]
Time = StrictInt | str | dt.datetime | dt.date
Summaries = Annotated[tuple[Summary, ...], BeforeValidator(_listed), Field(min_length=1)]
Wording = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
MissingCodes = Annotated[tuple[StrictFloat | str, ...], BeforeValidator(_listed)]


class KeyRuleError(ValueError):
    """The `keys` break a rule of the pipeline file. The likeliest to be wrong comes first."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class Section(BaseModel):
    """Each table of the pipeline file is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class JoinConfig(Section):
    path: Annotated[Names, Field(min_length=1)]
    on: Annotated[Names, Field(min_length=1)]
    time: str | None = None
    delay: Annotated[StrictInt, Field(ge=0, le=_MOST_PERIODS)] = 0


class DataConfig(Section):
    path: Annotated[Names, Field(min_length=1)]
    entity: str | None = None
    time: str | None = None
    period: Period | None = None
    event: str
    horizon: Annotated[StrictInt, Field(ge=0, le=_MOST_PERIODS)] | None = None
    recurring: StrictBool = False
    population: str | None = None
    weight: str | None = None
    start: Time | None = None
    end: Time | None = None
    exclude: Names = ()
    categorical: Names = ()
    numeric: Names = ()
    missing_codes: dict[str, MissingCodes] = {}
    joins: dict[str, JoinConfig] = {}

    @property
    def is_panel(self) -> bool:
        """Rows have a history only if both the entity and the time are named."""
        return self.entity is not None and self.time is not None

    @property
    def periods_ahead(self) -> int:
        """Return the horizon, which by default is 1 on a panel and 0 on a flat table."""
        return int(self.is_panel) if self.horizon is None else self.horizon

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.periods_ahead and not self.is_panel:
            message = (
                f"data.horizon = {self.horizon} needs data.entity and data.time. "
                "Name both, or use horizon = 0 if the event column is already the label."
            )
            raise KeyRuleError(message, "data.horizon", "data.entity", "data.time")
        for key in ("period", "start", "end"):
            if getattr(self, key) is not None and self.time is None:
                message = f"data.{key} needs data.time. Name the time column, or remove it."
                raise KeyRuleError(message, f"data.{key}", "data.time")
        for first, second in combinations(("entity", "time", "event"), 2):
            if (name := getattr(self, first)) and name == getattr(self, second):
                keys = f"data.{first}", f"data.{second}"
                raise KeyRuleError(f'{" and ".join(keys)} both name "{name}".', *keys)
        return self

    @model_validator(mode="after")
    def _check_joins(self) -> Self:
        for name, join in self.joins.items():
            key = f"data.joins.{name}"
            if join.delay and join.time is None:
                message = f"{key}.delay needs {key}.time. Name the table's time column."
                raise KeyRuleError(message, "data.joins")
            if join.time is not None and self.time is None:
                message = f"{key}.time needs data.time. Name the panel's time column."
                raise KeyRuleError(message, "data.joins", "data.time")
            if join.time in join.on:
                message = f'{key}.time and {key}.on both name "{join.time}". Remove it from one.'
                raise KeyRuleError(message, "data.joins")
        return self


class FeaturesConfig(Section):
    lags: Counts = ()
    changes: Counts = ()
    windows: Counts = ()
    summaries: Summaries = ("mean", "max")
    lifetime: StrictBool = False
    carry_forward: StrictBool = False
    ratios: tuple[tuple[str, str], ...] | Literal["all"] = ()
    derived: dict[str, str] = {}
    scale: Literal["rank", "raw"] = "rank"
    tails: StrictBool | None = None
    interactions: Annotated[StrictInt, Field(ge=1, le=3)] = 2
    exclude: Names = ()
    labels: dict[str, Wording] = {}


class SplitConfig(Section):
    by: Literal["entity", "time", "column", "none"] = "entity"
    train_fraction: Annotated[StrictFloat, Field(gt=0, lt=1)] = 0.7
    validation_from: Time | None = None
    gap: Annotated[StrictInt, Field(ge=0, le=_MOST_PERIODS)] | None = None
    column: str | None = None
    group: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.by == "time" and self.validation_from is None:
            message = 'split.by = "time" needs split.validation_from, the first validation period.'
            raise KeyRuleError(message, "split.by", "split.validation_from")
        if self.by == "column" and self.column is None:
            message = 'split.by = "column" needs split.column, the name of that column.'
            raise KeyRuleError(message, "split.by", "split.column")
        for key, by in (("column", "column"), ("validation_from", "time"), ("gap", "time")):
            if getattr(self, key) is not None and "by" not in self.model_fields_set:
                message = f'split.{key} has no effect without split.by = "{by}". Add it.'
                raise KeyRuleError(message, f"split.{key}", "split.by")
        return self


class SampleConfig(Section):
    non_event_rate: Annotated[StrictFloat, Field(gt=0, le=1)] | None = None
    method: Literal["uniform", "risk"] = "uniform"


class SelectionConfig(Section):
    model: Literal["logistic", "linear", "none"] = "logistic"
    threshold: ThresholdName | NonNegative = "adaptive"
    fdr_level: Annotated[StrictFloat, Field(gt=0, lt=1)] = 0.05
    max_terms: Annotated[StrictInt, Field(ge=0, le=500)] = 40
    backward: StrictBool = True
    force: Names = ()
    folds: Annotated[StrictInt, Field(ge=2, le=20)] | None = None


class GivenRule(Section):
    """A rule that must be on the card. Its points are fitted unless they are given."""

    rule: str
    points: StrictInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"rule": value} if isinstance(value, str) else value


class ScalingConfig(Section):
    """`score` stands for `odds` non-events to one event, and `pdo` more points double the odds."""

    score: StrictFloat = 600
    odds: Positive = 50
    pdo: Positive = 20


class ScorecardConfig(Section):
    enabled: StrictBool = True
    loss: Literal["zero_one", "logistic"] = "zero_one"
    inputs: Literal["rules", "values"] = "rules"
    max_terms: Annotated[StrictInt, Field(ge=1, le=100)] = 10
    points: Count | Annotated[tuple[Count, ...], Field(min_length=1)] | Literal["one_digit"] = 10
    c0: NonNegative = 0.002
    c1: NonNegative | None = None
    miss_cost: Literal["balanced"] | Positive = "balanced"
    signs: dict[str, Literal["+", "-"]] = {}
    max_false_positive_rate: Annotated[StrictFloat, Field(ge=0, le=1)] | None = None
    time_limit: Positive = 30.0
    rules: Annotated[tuple[GivenRule, ...], BeforeValidator(_listed)] = ()
    search: StrictBool = True
    guide: Literal["none", "boosted"] = "none"
    scaling: ScalingConfig | None = None
    reasons: dict[str, Wording] = {}

    @property
    def is_guided(self) -> bool:
        return self.enabled and self.guide != "none"

    @model_validator(mode="before")
    @classmethod
    def _with_guided_defaults(cls, keys: Any) -> Any:
        is_guided = isinstance(keys, dict) and keys.get("guide") == "boosted"
        return {"loss": "logistic", "c0": 0.0} | keys if is_guided else keys

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, needed in (("loss", "logistic"), ("inputs", "rules")):
            if self.is_guided and (value := getattr(self, key)) != needed:
                message = (
                    f'scorecard.guide = "{self.guide}" fits yes/no rules to risks, so it cannot go '
                    f'with scorecard.{key} = "{value}". Write {key} = "{needed}", or remove it.'
                )
                raise KeyRuleError(message, f"scorecard.{key}", "scorecard.guide")
        return self


class EvaluationConfig(Section):
    predictions: StrictBool = False
    segments: Names = ()
    compare: dict[str, Literal["+", "-"]] = {}

    @property
    def columns(self) -> list[str]:
        """Return the columns that are read only to judge the model."""
        return list(dict.fromkeys([*self.segments, *self.compare]))


class ComputeConfig(Section):
    workers: Count | None = None
    memory_limit: ByteSize = ByteSize(4 * 10**9)
    scheduler: str | None = None
    scheduler_file: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.memory_limit < _LEAST_MEMORY:
            raise KeyRuleError(
                f"compute.memory_limit reads as {self.memory_limit:,} bytes. "
                'Give a unit, and no separator of thousands: "2GB" or "1500MB".',
                "compute.memory_limit",
            )
        if self.scheduler and self.scheduler_file:
            keys = "compute.scheduler", "compute.scheduler_file"
            raise KeyRuleError(f"Give {' or '.join(keys)}, not both.", *keys)
        return self


class OutputConfig(Section):
    path: str | None = None


class Pipeline(Section):
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 0
    data: DataConfig
    features: FeaturesConfig = FeaturesConfig()
    split: SplitConfig = SplitConfig()
    sample: SampleConfig = SampleConfig()
    selection: SelectionConfig = SelectionConfig()
    scorecard: ScorecardConfig = ScorecardConfig()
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
