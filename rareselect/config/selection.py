"""Define the [selection] section."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictFloat, StrictInt

from rareselect.config.base import Names, NonNegative, Section

ThresholdName = Literal["adaptive", "ric", "hard", "bic", "mdl", "aic", "cp", "fdr"]


class SelectionConfig(Section):
    """How the stepwise regression chooses its terms."""

    model: Literal["logistic", "linear", "none"] = "logistic"
    """`"logistic"`, or `"linear"` as in the paper. `"none"` skips the selection and offers every
    feature to the card."""
    threshold: ThresholdName | NonNegative = "adaptive"
    """The test that a term must pass to enter: `"adaptive"`, `"ric"`, `"hard"`, `"bic"`, `"mdl"`,
    `"aic"`, `"cp"`, `"fdr"`, or a value that its t statistic must exceed."""
    fdr_level: Annotated[StrictFloat, Field(gt=0, lt=1)] = 0.05
    """The false discovery rate of the `"fdr"` threshold."""
    max_terms: Annotated[StrictInt, Field(ge=0, le=500)] = 40
    """The most terms besides the intercept, counting forced ones."""
    backward: StrictBool = True
    """Remove terms that later ones make redundant."""
    force: Names = ()
    """Terms that are in the model from the start and are never dropped. Write them as terms.parquet
    prints them."""
    folds: Annotated[StrictInt, Field(ge=2, le=20)] | None = None
    """Cross-validate with so many folds, from 2 to 20. The selection and the card are repeated
    without each fold of the training entities, and the results go to folds.parquet."""
