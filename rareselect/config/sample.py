"""Define the [split] and [sample] sections, which choose the rows that are fitted."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictFloat, StrictInt, model_validator

from rareselect.config.base import MOST_PERIODS, KeyRuleError, Section, Time


class SplitConfig(Section):
    """Which rows train the model, and which validate it."""

    by: Literal["entity", "time", "column", "none"] = "entity"
    """`"entity"` holds out random entities, `"time"` holds out the later periods, `"column"`
    follows `split.column`, and `"none"` trains on every row."""
    train_fraction: Annotated[StrictFloat, Field(gt=0, lt=1)] = 0.7
    """In a split by entity, the share of entities that train."""
    validation_from: Time | None = None
    """In a split by time, the first validation period."""
    gap: Annotated[StrictInt, Field(ge=0, le=MOST_PERIODS)] | None = None
    """In a split by time, leave out so many more periods before validation. Use it when the data
    has ready-made labels that look ahead."""
    column: str | None = None
    """In a split by column, the column whose values are `train` and `validation`."""
    group: str | None = None
    """A column that ties entities together, such as the customer. A split by entity keeps each
    group on one side, and standard errors and intervals treat it as one cluster. An entity whose
    group is missing is a group of its own. The column is not a feature."""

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
    """Which of the training rows are fitted. Every event is kept."""

    non_event_rate: Annotated[StrictFloat, Field(gt=0, le=1)] | None = None
    """The share of training non-events to keep. The default keeps 30 for each event, and at least
    20,000."""
    method: Literal["uniform", "risk"] = "uniform"
    """`"uniform"` gives every non-event the same chance. `"risk"` keeps risky ones more often."""
