"""The tables of one model on one split, from its counts. Their first axis is the label."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from rareselect.model.model import Cutoff
from rareselect.panel.calendar import Calendar
from rareselect.stats import ranking
from rareselect.stats.arrays import Floats, Ints

TOP_FRACTIONS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(np.arange(1, 11) / 10)])
_MISS_COSTS = np.array([1.0, 2, 5, 10, 20, 50, 100, 200, 500, 1000])
_CUTOFFS = dict.fromkeys(("miss_cost", "cutoff", "train_cost"), pl.Float64)

# The paper's bands, with finer ones below 5%, where most of a rare event's rows lie.
_BANDS = np.array(
    [
        *(0, 0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02),
        *(0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 1),
    ]
)


def lift(by_cell: Ints, by_group: Ints) -> pl.DataFrame:
    others, events = by_cell
    rows = TOP_FRACTIONS * by_cell.sum()
    caught = ranking.events_in_top(others, events, TOP_FRACTIONS)
    captured = ranking.share(caught, events.sum())
    lower, upper = _interval(captured, by_group, _captured)
    lower[-1] = upper[-1] = captured[-1]  # all the rows hold all the events
    return pl.DataFrame(
        {
            "top_fraction": TOP_FRACTIONS,
            "rows": rows,
            "events": caught,
            "captured": captured,
            "precision": caught / rows,
            "lift": captured / TOP_FRACTIONS,
            "captured_lower": lower,
            "captured_upper": upper,
            "lift_lower": lower / TOP_FRACTIONS,
            "lift_upper": upper / TOP_FRACTIONS,
        }
    )


def calibration(by_probability: Ints, probability: Floats) -> pl.DataFrame:
    """Return the rates by band. As in the paper, cumulative columns run from the safest band up."""
    band = np.minimum(np.searchsorted(_BANDS, probability, side="right"), len(_BANDS) - 1) - 1
    count = by_probability.sum(axis=0)
    rows, events, expected = (
        np.bincount(band, weights, len(_BANDS) - 1)
        for weights in (count, by_probability[1], count * probability)
    )
    table = pl.DataFrame(
        {
            "lower": _BANDS[:-1],
            "upper": _BANDS[1:],
            "rows": rows.astype(np.int64),
            "events": events.astype(np.int64),
            "predicted": ranking.share(expected, rows),
            "observed": ranking.share(events, rows),
            "cum_rows": np.cumsum(rows).astype(np.int64),
            "cum_captured": ranking.share(np.cumsum(events), events.sum()),
        }
    )
    return table.filter(rows > 0)


def metrics(
    by_cell: Ints, by_group: Ints, by_probability: Ints, probability: Floats
) -> pl.DataFrame:
    others, events = by_probability
    rows, auc = int(by_cell.sum()), ranking.auc(*by_cell)
    lower, upper = _interval(auc, by_group, ranking.auc)
    return pl.DataFrame(
        {
            "rows": rows,
            "events": int(events.sum()),
            "auc": float(auc),
            "average_precision": float(ranking.average_precision(*by_cell)),
            "brier": (others @ probability**2 + events @ (1 - probability) ** 2) / rows,
            "log_loss": -(others @ np.log1p(-probability) + events @ np.log(probability)) / rows,
            "auc_lower": float(lower),
            "auc_upper": float(upper),
        }
    )


def periods(by_period: Ints, expected: Floats, calendar: Calendar) -> pl.DataFrame:
    """Return each period's figures, with its rows ranked among themselves."""
    others, events = by_period
    rows = by_period.sum(axis=(0, 2))
    tops = np.array([0.01, 0.05, 0.1])
    lifts = np.array([_captured(*line, tops) / tops for line in zip(others, events, strict=True)])
    table = pl.DataFrame(
        {
            "period": calendar.times,
            "rows": rows,
            "events": events.sum(axis=1),
            "predicted": ranking.share(expected.sum(axis=0), rows),
            "observed": ranking.share(events.sum(axis=1), rows),
            "auc": ranking.auc(others, events),
        }
        | {f"lift_top_{100 * top:.0f}": lifts[:, k] for k, top in enumerate(tops)}
    )
    return table.filter(rows > 0)


def cheapest_cutoffs(by_cell: Ints, edges: Floats) -> pl.DataFrame:
    """Choose a cut-off for each cost of a miss. A row is flagged if it scores at least that."""
    alarms, misses = _mistakes(by_cell)
    cost = alarms + _MISS_COSTS[:, None] * misses
    # Of equal choices the highest is taken, and that is always at an event's score.
    chosen = cost.shape[1] - 1 - np.argmin(cost[:, ::-1], axis=1)
    cutoffs = np.concatenate([[-np.inf], edges, [np.nan]])[chosen]
    return pl.DataFrame([_MISS_COSTS, cutoffs, cost.min(axis=1)], _CUTOFFS, orient="col")


def saved_cutoffs(cutoffs: Iterable[Cutoff]) -> pl.DataFrame:
    return pl.DataFrame([cutoff.model_dump(exclude={"model"}) for cutoff in cutoffs], _CUTOFFS)


def costs(cutoffs: pl.DataFrame, by_cell: Ints, edges: Floats) -> pl.DataFrame:
    """Add what each cut-off, which must be one of the edges, costs on other rows."""
    alarms, misses = _mistakes(by_cell)
    price, cutoff = cutoffs["miss_cost"].to_numpy(), cutoffs["cutoff"].to_numpy()
    chosen = np.where(np.isnan(cutoff), -1, np.searchsorted(edges, cutoff, side="right"))
    figures = {
        "validation_cost": alarms[chosen] + price * misses[chosen],
        "validation_misses": misses[chosen],
        "validation_false_alarms": alarms[chosen],
        "validation_cost_without_model": np.minimum(alarms[0], price * misses[-1]),
    }
    table = cutoffs.with_columns(**figures)
    return table.with_columns(pl.when(bool(by_cell.any())).then(pl.col(*figures)))


def _mistakes(by_cell: Ints) -> tuple[Ints, Ints]:
    """Count the false alarms and misses from flagging each cell and all above it, or else none."""
    alarms, caught = np.pad(ranking.from_top(by_cell), ((0, 0), (0, 1)))
    return alarms, caught[0] - caught


def _captured(others: Ints, events: Ints, fractions: Floats = TOP_FRACTIONS) -> Floats:
    return ranking.share(ranking.events_in_top(others, events, fractions), events.sum())


def _interval(
    estimate: Floats, by_group: Ints, statistic: Callable[[Ints, Ints], Floats]
) -> tuple[Floats, Floats]:
    """Return the 95% limits of a share, from a jackknife over groups of whole entities.

    The interval is Wilson's, for the number of independent trials that would have the
    jackknife's variance. It stays in [0, 1], and is lopsided near the ends as it should be. Where
    the jackknife sees no variation, each event counts as one trial.
    """
    from scipy.special import stdtrit  # slow to import, and scoring does not need it

    total = by_group.sum(axis=1)
    groups = [group for group in by_group.swapaxes(0, 1) if group.any()]
    left_out = np.array([statistic(*(total - group)) for group in groups])
    replicates, events = len(groups), int(total[1].sum())
    if replicates < 2 or not events:
        return estimate * np.nan, estimate * np.nan
    variance, spread = (replicates - 1) * left_out.var(axis=0), estimate * (1 - estimate)
    flat = (variance < 1e-20) | (spread <= 0)
    trials = np.where(flat, events, spread / np.where(flat, 1, variance))
    shrink = stdtrit(replicates - 1, 0.975) ** 2 / trials
    centre, half = estimate + shrink / 2, np.sqrt(shrink * np.maximum(spread, 0) + shrink**2 / 4)
    lower, upper = (centre - half) / (1 + shrink), (centre + half) / (1 + shrink)
    return np.clip(lower, 0, estimate), np.clip(upper, estimate, 1)
