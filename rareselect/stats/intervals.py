"""95% intervals for shares, from a jackknife over whole entities."""

import numpy as np

from rareselect.stats.arrays import Floats


def share_interval(estimate: Floats, left_out: Floats, events: int) -> tuple[Floats, Floats]:
    """Return the lower and upper limits. Each row of `left_out` is one jackknife replicate.

    The interval is Wilson's, for the number of independent trials that would have the
    jackknife's variance. It stays in [0, 1], and is lopsided near the ends as it should be. Where
    the jackknife sees no variation, each event counts as one trial.
    """
    from scipy.special import stdtrit  # slow to import, and scoring does not need it

    replicates = len(left_out)
    if replicates < 2 or not events:
        return estimate * np.nan, estimate * np.nan
    variance, spread = (replicates - 1) * left_out.var(axis=0), estimate * (1 - estimate)
    flat = (variance < 1e-20) | (spread <= 0)
    trials = np.where(flat, events, spread / np.where(flat, 1, variance))
    shrink = stdtrit(replicates - 1, 0.975) ** 2 / trials
    centre, half = estimate + shrink / 2, np.sqrt(shrink * np.maximum(spread, 0) + shrink**2 / 4)
    lower, upper = (centre - half) / (1 + shrink), (centre + half) / (1 + shrink)
    return np.clip(lower, 0, estimate), np.clip(upper, estimate, 1)
