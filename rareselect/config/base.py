"""Define what all sections of a pipeline file share: their base class and common types.

The string under each field of a section describes that key to users. docs/generate.py copies it
into the reference.
"""

import datetime as dt
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    StringConstraints,
)

MOST_PERIODS = 100_000


def listed(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Count = Annotated[StrictInt, Field(ge=1)]
Positive = Annotated[StrictFloat, Field(gt=0)]
NonNegative = Annotated[StrictFloat, Field(ge=0)]
Periods = Annotated[StrictInt, Field(ge=1, le=MOST_PERIODS)]
Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
Counts = Annotated[tuple[Periods, ...], BeforeValidator(listed)]
Time = StrictInt | str | dt.datetime | dt.date
Wording = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class KeyRuleError(ValueError):
    """The `keys` break a rule of the pipeline file. The likeliest to be wrong comes first."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class Section(BaseModel):
    """Each table of the pipeline file is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
