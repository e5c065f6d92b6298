"""95% intervals for shares, from a jackknife that leaves out groups of whole entities."""

import numpy as np

from rareselect.stats.arrays import Floats


def share_interval(estimate: Floats, left_out: Floats, events: int) -> tuple[Floats, Floats]:
    """Return the limits. `left_out[g]` is the estimate without group g.

    The interval is Wilson's, for the number of independent trials that would have the
    jackknife's variance. It stays in [0, 1], and is lopsided near the ends as it should be. Where
    the jackknife sees no variation, each event counts as one trial.
    """
    from scipy.special import stdtrit  # slow to import, and scoring does not need it

    groups = len(left_out)
    if groups < 2 or not events:
        return estimate * np.nan, estimate * np.nan
    variance, spread = (groups - 1) * left_out.var(axis=0), estimate * (1 - estimate)
    flat = (variance < 1e-20) | (spread <= 0)
    trials = np.where(flat, events, spread / np.where(flat, 1, variance))
    pull = stdtrit(groups - 1, 0.975) ** 2 / trials
    centre, half = estimate + pull / 2, np.sqrt(pull * np.maximum(spread, 0) + pull**2 / 4)
    lower, upper = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return np.clip(lower, 0, estimate), np.clip(upper, estimate, 1)
