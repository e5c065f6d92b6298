"""Every kind of feature, each as one object with its name, words, history, sign, value and SQL.

To add a kind, write a subclass in this package and list it in `KINDS`. Fitting, scoring,
monitoring, the report and the exported SQL then all have it.
"""

from rareselect.features.kinds import flags, lags, lifetime, rowwise, unmatched, windows
from rareselect.features.kinds.base import Feature, FeatureKind, Traits, Typed
from rareselect.features.kinds.lifetime import Lifetime
from rareselect.features.kinds.rowwise import Derived
from rareselect.features.kinds.windows import Window

__all__ = ["KINDS", "Derived", "Feature", "FeatureKind", "Lifetime", "Traits", "Typed", "Window"]

KINDS: dict[str, FeatureKind] = {
    "column": rowwise.Raw(),
    "derived": rowwise.Derived(),
    "ratio": rowwise.Ratio(),
    "level": flags.Level(),
    "missing": flags.Missing(),
    "code": flags.Code(),
    "unmatched": unmatched.Unmatched(),
    "last": lags.Last(),
    "lag": lags.Lag(),
    "change": lags.Change(),
    "mean": windows.Mean(),
    "max": windows.Max(),
    "min": windows.Min(),
    "sum": windows.Sum(),
    "sd": windows.StandardDeviation(),
    "count": windows.TimesPositive(),
    "max_ever": lifetime.MaxEver(),
    "min_ever": lifetime.MinEver(),
    "less_own_mean": lifetime.LessOwnMean(),
    "periods_since_seen": lifetime.PeriodsSinceSeen(),
    "share_seen": lifetime.ShareSeen(),
    "periods_since_positive": lifetime.PeriodsSincePositive(),
    "entity_age": lifetime.EntityAge(),
}
