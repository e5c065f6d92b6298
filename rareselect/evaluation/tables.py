"""The tables of one model on one split, from its counts.

The first axis of the counts is the label. They are integers, or else sums of the data's weights,
and the tables' own counts keep that type. The `typical` weights say how many rows the sums rest on.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.model.baseline import Cutoff
from rareselect.panel.calendar import Calendar
from rareselect.stats import ranking
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import ClusterSums, clopper_pearson, rate_interval, share_interval
from rareselect.stats.placements import AucNoise
from rareselect.stats.weights import UNWEIGHTED, TypicalWeights, population_rate

TOP_FRACTIONS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(np.arange(1, 11) / 10)])
_MISS_COSTS = np.array([1.0, 2, 5, 10, 20, 50, 100, 200, 500, 1000])
_ROUNDING = 1e-11  # sums of weights that are this close differ by rounding alone
_CUTOFFS = dict.fromkeys(("miss_cost", "cutoff", "train_cost"), pl.Float64)

# The paper's bands, with finer ones below 5%, where most of a rare event's rows lie.
_BANDS = np.array(
    [
        *(0, 0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02),
        *(0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.7, 0.8, 1),
    ]
)


BANDS = len(_BANDS) - 1


def band_of(probability: Floats) -> Ints:
    """Return each probability's band. One that rounding left just below an edge is on that edge."""
    return np.minimum(np.searchsorted(_BANDS, probability * (1 + _ROUNDING), "right"), BANDS) - 1


def lift(
    by_cell: Floats, by_group: Floats, event_run: float = 1.0, typical: TypicalWeights = UNWEIGHTED
) -> pl.DataFrame:
    """Return the events in each top fraction. The limits allow for ties being broken at random."""
    others, events = by_cell
    rows = TOP_FRACTIONS * by_cell.sum()
    caught = ranking.events_in_top(others, events, TOP_FRACTIONS)
    captured = ranking.share(caught, events.sum())
    total = events.sum() or typical.event
    effective, scaled = total / typical.event, by_cell / typical.event
    draws = [ranking.lottery(scaled[0], scaled[1], fraction) for fraction in TOP_FRACTIONS]
    variance, fewest, most = np.array(draws).T
    lower, upper = _interval(
        captured, by_group, _captured, event_run, typical, variance / effective**2
    )
    # A draw of few events is too lopsided for its variance alone to give its range.
    lower = np.where(variance > 0, np.minimum(lower, fewest / effective), lower)
    upper = np.where(variance > 0, np.maximum(upper, most / effective), upper)
    # A small top may hold nothing but events, and the jackknife then sees no variation. So where
    # a top has fewer rows than the split has events, Clopper and Pearson's limit also applies.
    is_small = (rows < total) & (caught > 0)
    hits, misses = caught / typical.event, np.maximum(rows - caught, 0) / typical.non_event
    least = population_rate(clopper_pearson(hits, misses)[0], typical.ratio) * rows / total
    lower = np.where(is_small, np.minimum(lower, least), lower)
    upper = np.minimum(upper, np.maximum(rows / total, captured))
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
            "events_lower": np.minimum(lower * events.sum(), caught),
            "events_upper": np.maximum(upper * events.sum(), caught),
        }
    )


def observed_limits(
    sums: ClusterSums, event_run: Floats | float, unseen: TypicalWeights | Floats
) -> dict[str, Floats]:
    lower, upper = rate_interval(sums, event_run, unseen)
    return {"observed_lower": lower, "observed_upper": upper}


def calibration(
    by_probability: Floats,
    probability: Floats,
    by_band: ClusterSums,
    event_run: float,
    unseen: TypicalWeights,
) -> pl.DataFrame:
    """Return the rates by band. As in the paper, cumulative columns run from the safest band up."""
    band, count = band_of(probability), by_probability.sum(axis=0)
    rows, events, expected = (
        np.bincount(band, weights, BANDS)
        for weights in (count, by_probability[1], count * probability)
    )
    table = pl.DataFrame(
        {
            "lower": _BANDS[:-1],
            "upper": _BANDS[1:],
            "rows": rows.astype(count.dtype),
            "events": events.astype(count.dtype),
            "predicted": ranking.share(expected, rows),
            "observed": ranking.share(events, rows),
            "cum_rows": np.cumsum(rows).astype(count.dtype),
            "cum_captured": ranking.share(np.cumsum(events), events.sum()),
            "event_entities": by_band.event_entities.astype(np.int64),
            **observed_limits(by_band, event_run, unseen),
        }
    )
    return table.filter(rows > 0)


def risk(
    points: pl.Series,
    probability: Floats,
    sums: ClusterSums,
    event_run: float,
    unseen: TypicalWeights,
) -> pl.DataFrame:
    """Return a card's probability at each total, beside the rows that have that total."""
    return pl.DataFrame(
        {
            "points": points,
            "probability": probability,
            "rows": sums.rows,
            "events": sums.events,
            "entities": sums.entities.astype(np.int64),
            "event_entities": sums.event_entities.astype(np.int64),
            **observed_limits(sums, event_run, unseen),
        }
    )


def metrics(
    by_cell: Floats,
    by_group: Floats,
    by_probability: Floats,
    probability: Floats,
    event_run: float = 1.0,
    typical: TypicalWeights = UNWEIGHTED,
) -> pl.DataFrame:
    others, events = by_probability
    rows, auc = by_cell.sum().item(), ranking.auc(*by_cell)
    lower, upper = _interval(auc, by_group, ranking.auc, event_run, typical)
    return pl.DataFrame(
        {
            "rows": rows,
            "events": events.sum().item(),
            "auc": float(auc),
            "average_precision": float(ranking.average_precision(*by_cell)),
            "brier": (others @ probability**2 + events @ (1 - probability) ** 2) / rows,
            "log_loss": -(others @ np.log1p(-probability) + events @ np.log(probability)) / rows,
            "auc_lower": float(lower),
            "auc_upper": float(upper),
            "gini": 2 * float(auc) - 1,
            "ks": float(ranking.kolmogorov_smirnov(*by_cell)),
        }
    )


class PeriodSums(NamedTuple):
    """One model's sums on one split, for each line of the calendar."""

    by_cell: Floats  # (labels, periods, cells)
    expected: Floats  # (labels, periods): the sums of the probabilities
    by_group: Floats  # (labels, periods, groups of clusters)
    placements: Floats  # the same shape: the sums of the rows' placements within their periods
    clusters: ClusterSums


def periods(sums: PeriodSums, calendar: Calendar) -> pl.DataFrame:
    """Return each period's figures, with its rows ranked among themselves."""
    others, events = sums.by_cell
    rows, auc = sums.by_cell.sum(axis=(0, 2)), ranking.auc(others, events)
    lower, upper = AucNoise.of(auc, sums.by_group * 1.0, sums.placements).interval(auc)
    whole = ClusterSums(*np.sum(sums.clusters, axis=1, keepdims=True))
    tops = np.array([0.01, 0.05, 0.1])
    lifts = np.array([_captured(*line, tops) / tops for line in zip(others, events, strict=True)])
    table = pl.DataFrame(
        {
            "period": calendar.times,
            "rows": rows,
            "events": events.sum(axis=1),
            "predicted": ranking.share(sums.expected.sum(axis=0), rows),
            "observed": ranking.share(events.sum(axis=1), rows),
            "auc": auc,
        }
        | {f"lift_top_{100 * top:.0f}": lifts[:, k] for k, top in enumerate(tops)}
        | observed_limits(sums.clusters, whole.event_run, whole.unseen_weights(0))
        | {"auc_lower": lower, "auc_upper": upper}
    )
    return table.filter(rows > 0)


def cheapest_cutoffs(by_cell: Floats, edges: Floats) -> pl.DataFrame:
    """Choose a cut-off for each cost of a miss. A row is flagged if it scores at least that."""
    alarms, misses = _mistakes(by_cell)
    # Of equal choices the highest is taken, and that is always at an event's score.
    totals = (alarms + price * misses for price in _MISS_COSTS)
    chosen = [np.flatnonzero(each <= each.min() * (1 + _ROUNDING))[-1] for each in totals]
    cost = alarms[chosen] + _MISS_COSTS * misses[chosen]
    cutoffs = np.concatenate([[-np.inf], edges, [np.nan]])[chosen]
    return pl.DataFrame([_MISS_COSTS, cutoffs, cost], _CUTOFFS, orient="col")


def saved_cutoffs(cutoffs: Iterable[Cutoff]) -> pl.DataFrame:
    return pl.DataFrame([cutoff.model_dump(exclude={"model"}) for cutoff in cutoffs], _CUTOFFS)


def costs(cutoffs: pl.DataFrame, by_cell: Floats, edges: Floats) -> pl.DataFrame:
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


def _mistakes(by_cell: Floats) -> tuple[Floats, Floats]:
    """Count the false alarms and misses from flagging each cell and all above it, or else none."""
    alarms, caught = np.pad(ranking.from_top(by_cell), ((0, 0), (0, 1)))
    return alarms, caught[0] - caught


def _captured(others: Floats, events: Floats, fractions: Floats = TOP_FRACTIONS) -> Floats:
    return ranking.share(ranking.events_in_top(others, events, fractions), events.sum())


def _interval(
    estimate: Floats,
    by_group: Floats,
    statistic: Callable[[Floats, Floats], Floats],
    event_run: float,
    typical: TypicalWeights,
    extra_variance: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Return the 95% limits of a share, from a jackknife over groups of whole clusters."""
    total = by_group.sum(axis=1)
    groups = [group for group in by_group.swapaxes(0, 1) if group.any()]
    left_out = np.array([statistic(*(total - group)) for group in groups])
    replicates, events = len(groups), total[1].sum() / typical.event
    if replicates < 2 or not events:
        return estimate * np.nan, estimate * np.nan
    variance = (replicates - 1) * left_out.var(axis=0) + extra_variance
    # The events give nearly all the variance.
    freedom = min(int(by_group[1].any(axis=1).sum()), max(round(events), 2)) - 1
    return share_interval(estimate, variance, freedom, events / event_run)
