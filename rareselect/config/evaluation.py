"""Define the [evaluation] section."""

from typing import Literal

from pydantic import StrictBool

from rareselect.config.base import Names, Section


class EvaluationConfig(Section):
    """What is measured besides the usual tables."""

    predictions: StrictBool = False
    """Write the split, label and scores of every evaluated row."""
    segments: Names = ()
    """Columns within whose levels or ranges the models are also measured. They may be excluded or
    joined columns."""
    compare: dict[str, Literal["+", "-"]] = {}
    """Existing scores to compare the models with, such as `{ bureau_score = "-" }`. `"-"` means
    that a higher score is safer, and `"+"` that it is riskier."""
    protected: Names = ()
    """Columns such as sex or age, which are never features. fairness.parquet compares how the
    models treat their groups."""
    include_fitted: StrictBool = False
    """Have `evaluate` also measure the rows that the model, or the one given with `--against`, was
    fitted to. They flatter it, so by default they are left out."""

    @property
    def columns(self) -> list[str]:
        """Return the columns that are read only to judge the model."""
        return list(dict.fromkeys([*self.segments, *self.protected, *self.compare]))
