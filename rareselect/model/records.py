"""The base class of a model's parts, and the way in which they print a number."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """An immutable record that survives a round trip through JSON."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def number_text(value: float) -> str:
    """Return the shortest text that reads back as exactly `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")
