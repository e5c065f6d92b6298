"""Define the [features] section."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from rareselect.config.base import Counts, Names, Section, Wording, listed

Summary = Literal["mean", "max", "min", "sum", "sd", "count"]
Summaries = Annotated[tuple[Summary, ...], BeforeValidator(listed), Field(min_length=1)]


class FeaturesConfig(Section):
    """Which features are built from the columns."""

    lags: Counts = ()
    """Add each value as it was so many periods earlier, as in `[1, 3]`. This applies to every
    column, ratio and derived value that varies within an entity."""
    changes: Counts = ()
    """Add each value's change over so many periods."""
    windows: Counts = ()
    """Add summaries of the last so many periods, counting the row's own."""
    summaries: Summaries = ("mean", "max")
    """The summaries of each window: any of `mean`, `max`, `min`, `sum`, `sd` and `count`. `count`
    is the number of periods in which the value was above zero or true."""
    lifetime: StrictBool = False
    """Add summaries of the entity's whole past, such as the periods since it was last late."""
    carry_forward: StrictBool = False
    """For each column with nulls, add the last value that was seen."""
    ratios: tuple[tuple[str, str], ...] | Literal["all"] = ()
    """Pairs of columns to divide, such as `[["balance", "limit"]]`. `"all"` takes each pair of
    numeric columns once, in alphabetical order."""
    derived: dict[str, str] = {}
    """Row-wise SQL expressions by name, such as `{ headroom = '"limit" - balance' }`. Each may read
    the time column and the derived values before it."""
    scale: Literal["rank", "raw"] = "rank"
    """`"rank"` replaces each value by its rank. `"raw"` uses values as they are, as the paper
    does."""
    tails: StrictBool | None = None
    """Add a ramp over the low tail, and one over the high tail, of each numeric feature. The
    default is true for the logistic model on the rank scale."""
    interactions: Annotated[StrictInt, Field(ge=1, le=3)] = 2
    """1 tries no products of features, 2 tries all pairs and squares, and 3 also extends selected
    pairs to triples."""
    exclude: Names = ()
    """Names or patterns of features that may not appear in a term or a rule, such as `"lag(payment,
    *)"`. Other features may still be built from them."""
    labels: dict[str, Wording] = {}
    """Wording for columns and derived values in the report, such as `{ days_late = "Days past due"
    }`."""
