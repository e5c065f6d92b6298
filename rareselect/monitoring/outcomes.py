"""Test a saved model's level of risk and its ranking against the outcomes that have matured.

A small book needs many periods to show a fault, and a large one can show it in the latest period
alone. So both tests are made in every *span*: each period, each run of 3, 6, 12 ... periods counted
back from the latest, and all the periods together. Bonferroni's correction covers them all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import betainc, stdtr

from rareselect.errors import PipelineError
from rareselect.evaluation.clusters import BlockClusters
from rareselect.evaluation.graded_rows import save_graded
from rareselect.evaluation.order import task_shares
from rareselect.evaluation.tables import PeriodSums
from rareselect.evaluation.tally import (
    ScoreAxis,
    ScoreFile,
    Tally,
    load_scores,
    save_scores,
    weights_of,
)
from rareselect.model.model import Model
from rareselect.panel.blocks import PendingBlock
from rareselect.panel.calendar import Calendar
from rareselect.panel.labels import NO_LABEL, Ending
from rareselect.panel.timeline import Block
from rareselect.runtime.engine import Engine
from rareselect.sample.split import RowSet
from rareselect.stats import ranking
from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.intervals import ClusterSums, EffectiveCounts, cluster_sums, effective_counts
from rareselect.stats.isotonic import StepFunction
from rareselect.stats.placements import AucNoise
from rareselect.stats.ranking import share
from rareselect.stats.weights import population_rate

FALSE_ALARMS = 0.01  # the chance that a model which is just at its limits raises any alarm
USUAL_RATE_RATIO = 1.25
LEAST_AUC = 0.6  # for a model that does not record how well it once ranked
_SIDES = 3  # the tests of a span: the rate is too high, the rate is too low, the AUC is too low


@dataclass(frozen=True)
class JudgedRows:
    """The labelled rows by which a model is judged: those in `periods` that are not `left_out`.

    They are `in_sample` if the model or its probabilities were fitted to them, for want of others.
    """

    left_out: RowSet | None = None
    periods: tuple[float, float] | None = None
    in_sample: bool = False
    is_checked: bool = True  # whether the model could tell which rows it was fitted to

    @property
    def are_all(self) -> bool:
        return self.left_out is None and self.periods is None

    def at_risk(self, _: int, index: pl.DataFrame) -> pl.DataFrame:
        """Choose the rows at risk and mark the `judged` ones. This is a mask for `read_blocks`."""
        at_risk = pl.col("placed") & pl.col("wanted") & pl.col("inside") & ~pl.col("ended")
        if "data_weight" in index:
            at_risk &= pl.col("data_weight") > 0
        return index.with_columns(chosen=at_risk, judged=self._holds(index))

    def _holds(self, index: pl.DataFrame) -> Flags:
        inside = index["period"].is_between(*self.periods or (-np.inf, np.inf)).to_numpy()
        return inside & ~self.left_out.holds(index) if self.left_out else inside


@dataclass(frozen=True)
class AlarmLimits:
    """The limits that the user set. One that is None takes its usual value and raises no alarm."""

    min_auc: float | None = None
    max_rate_ratio: float | None = None

    def __post_init__(self) -> None:
        for name, value, low, high, allowed in (
            ("--min-auc (min_auc)", self.min_auc, 0, 1, "from 0 to 1, such as 0.7"),
            ("--max-rate-ratio (max_rate_ratio)", self.max_rate_ratio, 1, 1e9, "of 1 or more"),
        ):
            if value is not None and not (isinstance(value, float | int) and low <= value <= high):
                raise PipelineError(f"{name} takes a number {allowed}, and got {value!r}.")

    @property
    def are_set(self) -> bool:
        return self.min_auc is not None or self.max_rate_ratio is not None

    @property
    def rate_ratio(self) -> float:
        return USUAL_RATE_RATIO if self.max_rate_ratio is None else self.max_rate_ratio

    def auc(self, model: Model, name: str) -> float:
        """Return the lowest AUC that a predictor may have, or NaN if it is not meant to rank."""
        if model.predictors[name].is_constant:  # an empty card says nothing of the other predictor
            return np.nan if model.features or self.min_auc is None else self.min_auc
        if self.min_auc is not None:
            return self.min_auc
        known = model.baseline.aucs.get(name)
        return known.limit if known else LEAST_AUC


class _Spans(NamedTuple):
    """Several ways to cut the judged lines of the calendar into spans, and the distinct spans."""

    cuttings: Ints  # (ways, lines): the number of each line's span
    members: Floats  # (spans, lines): 1 where a span has a line, and else 0

    @classmethod
    def of(cls, is_judged: Flags) -> "_Spans":
        """The last span has all the judged lines."""
        lines = np.flatnonzero(is_judged).tolist()
        lengths = [n for n in (1, *(3 * 2**k for k in range(8))) if n < len(lines)]
        cuttings = np.zeros((len(lengths) + 1, len(is_judged)), np.int64)
        numbers = dict[tuple[int, ...], int]()
        for cutting, length in zip(cuttings, [*lengths, len(lines)], strict=True):
            for stop in reversed(range(len(lines), 0, -length)):
                span = lines[max(stop - length, 0) : stop]
                cutting[span] = numbers.setdefault(tuple(span), len(numbers))
        members = np.zeros((len(numbers), len(is_judged)))
        for held, number in numbers.items():
            members[number, list(held)] = 1
        return cls(cuttings, members)


def save_judged(pending: PendingBlock, block: Block, scores: pl.DataFrame) -> ScoreFile:
    """Save the scores of a block's judged rows that have a label, for `judge_outcomes`."""
    label = np.where(block.chosen("judged"), block.chosen("label"), NO_LABEL)
    entity = BlockClusters.of(block).entity.astype(np.uint32)
    return save_scores(pending, block, label, scores.with_columns(entity=entity), "judged")


def save_judged_grades(
    model: Model, pending: PendingBlock, block: Block, scores: pl.DataFrame
) -> str:
    """Save what the grades' back-test and term structure need of a block's judged rows."""
    index = block.index.with_columns(
        pl.when("judged").then("label").otherwise(NO_LABEL),
        pl.when("judged").then("outcome").otherwise(int(Ending.EXCLUDED)),
    )
    return save_graded(model, pending, Block(index, block.raw), scores[model.lead.name].to_numpy())


def judge_outcomes(
    engine: Engine,
    model: Model,
    files: Sequence[ScoreFile],
    tallies: Mapping[str, tuple[ScoreAxis, Tally]],
    calendar: Calendar,
    limits: AlarmLimits,
) -> pl.DataFrame:
    """Return outcomes.parquet, given the judged rows' scores and each predictor's tally of them."""
    by_period = {name: counted.periods(0) for name, (_, counted) in tallies.items()}
    is_judged = next(iter(by_period.values())).clusters.rows > 0
    spans = _Spans.of(is_judged if is_judged.any() else np.arange(len(calendar)) == 0)
    work = partial(_sum_clusters, model.calibrations, calendar, spans)
    totals, spreads = engine.sum(work, task_shares([file.location for file in files]))
    sums, count = ClusterSums(*totals), len(spans.members)
    counts = effective_counts(sums, sums.event_run[-1], sums.unseen_weights(count - 1))
    lower, upper = counts.interval()
    independent = np.nan_to_num(share(sums.events**2, sums.events_squared * 1.0))
    # The span of all the periods has half of the allowance, and the others share the rest.
    portions = np.append(np.full(count - 1, 2 * (count - 1)), min(count, 2))
    tests = portions * _SIDES * len(by_period)
    firsts, lasts = (
        spans.members.argmax(axis=1),
        len(calendar) - 1 - spans.members[:, ::-1].argmax(1),
    )
    tables = []
    for (name, periods), spread in zip(by_period.items(), spreads, strict=True):
        predicted = share(spans.members @ periods.expected.sum(axis=0), sums.rows)
        observed, least_auc = share(sums.events, sums.rows), limits.auc(model, name)
        noisy = _with_sampled_prediction(counts, sums, predicted, spread)
        rate_p = _rate_p(noisy, predicted, limits.rate_ratio)
        auc, noise = _auc_within_periods(periods, spans.members)
        auc_lower, auc_upper = noise.interval(auc)
        auc_p = _auc_p(auc, noise, independent, least_auc)
        columns = {
            "model": name,
            "first": calendar.times.gather(firsts),
            "last": calendar.times.gather(lasts),
            "periods": spans.members.sum(axis=1).astype(np.int64),
            "rows": sums.rows,
            "events": sums.events,
            "event_entities": sums.event_entities.astype(np.int64),
            "effective_events": independent,
            "predicted": predicted,
            "observed": observed,
            "observed_lower": lower,
            "observed_upper": upper,
            "rate_ratio": observed / predicted,
            "rate_ratio_lower": lower / predicted,
            "rate_ratio_upper": upper / predicted,
            "rate_p_value": np.minimum(rate_p * tests, 1),
            "rate_fails": rate_p * tests < FALSE_ALARMS,
            "auc": auc,
            "auc_lower": auc_lower,
            "auc_upper": auc_upper,
            "min_auc": least_auc,
            "auc_p_value": np.minimum(auc_p * tests, 1),
            "auc_fails": auc_p * tests < FALSE_ALARMS,
        }
        tables.append(pl.DataFrame(columns).sort("periods", "first", maintain_order=True))
    return pl.concat(tables).filter(pl.col("rows") > 0).fill_nan(None)


def _sum_clusters(
    calibrations: Mapping[str, StepFunction], calendar: Calendar, spans: _Spans, files: list[str]
) -> tuple[Floats, Floats]:
    """Return each span's `ClusterSums`, and for weighted rows the spread of each prediction.

    That has two sums over the clusters: of their predicted events squared, and times their rows.
    """
    count = len(spans.members)
    totals, spreads = [], np.zeros((len(calibrations), 2, count))
    for location in files:
        rows = load_scores(location)
        place, weight = calendar.place(rows["period"].to_numpy()), weights_of(rows)
        label, entity, cluster = (
            rows[name].to_numpy().astype(np.int64) for name in ("cell", "entity", "cluster")
        )
        sums = []
        for cutting in spans.cuttings:
            span = cutting[place]
            sums.append(cluster_sums(span, count, label, entity, cluster, weight))
            if weight is None:
                continue
            pairs, pair = np.unique(cluster * count + span, return_inverse=True)
            mass = np.bincount(pair, weight)
            for spread, (name, risk) in zip(spreads, calibrations.items(), strict=True):
                expected = np.bincount(pair, weight * risk(rows[name].to_numpy()))
                for total, values in zip(spread, (expected**2, expected * mass), strict=True):
                    total += np.bincount(pairs % count, values, count) / _repeats(spans)
        totals.append(np.max(sums, axis=0))  # two cuttings may share a span
    return np.sum(totals, axis=0), spreads


def _repeats(spans: _Spans) -> Ints:
    """Return how many of the cuttings have each span."""
    firsts = spans.members.argmax(axis=1)
    return np.asarray((spans.cuttings[:, firsts] == np.arange(len(firsts))).sum(axis=0))


def _with_sampled_prediction(
    counts: EffectiveCounts, sums: ClusterSums, predicted: Floats, spread: Floats
) -> EffectiveCounts:
    """Lower the counts to allow for the noise that a weighted sample gives the predicted rate."""
    squares, products = spread
    if not squares.any():
        return counts
    between = np.maximum(squares - 2 * predicted * products + predicted**2 * sums.rows_squared, 0)
    relative = between / (predicted * sums.rows) ** 2
    expected = (counts.hits + counts.misses) * population_rate(predicted, 1 / counts.ratio)
    kept = 1 / (1 + relative * np.maximum(counts.hits, expected))
    return counts._replace(hits=counts.hits * kept, misses=counts.misses * kept)


def _rate_p(counts: EffectiveCounts, predicted: Floats, most: float) -> Floats:
    """Return the smaller of the binomial tails at `most` times the prediction and at 1 / `most`."""
    hits, misses, ratio = counts
    high, low = (population_rate(np.minimum(predicted * k, 1), 1 / ratio) for k in (most, 1 / most))
    above = np.where(hits > 0, betainc(hits, misses + 1, high), 1)
    return np.minimum(above, np.where(misses > 0, betainc(misses, hits + 1, 1 - low), 1))


def _auc_within_periods(sums: PeriodSums, members: Floats) -> tuple[Floats, AucNoise]:
    """Return the mean of the periods' AUCs in each span, weighted by their events, and its noise.

    A cluster is in the same group in every period, so the noise allows for overlapping horizons.
    """
    own = ranking.auc(*sums.by_cell)
    members, own = members * ~np.isnan(own), np.nan_to_num(own)
    (others, events), (of_others, of_events) = sums.by_group * 1.0, np.nan_to_num(sums.placements)
    weight = events.sum(axis=1)
    auc = share(members @ (weight * own), members @ weight)
    # A period's non-events count as much as its events do, and are measured from its own AUC.
    scaled = members * np.nan_to_num(share(weight, others.sum(axis=1)))
    centred = scaled @ (of_others - own[:, None] * others) + auc[:, None] * (scaled @ others)
    rows = scaled @ others, members @ events
    return auc, AucNoise.of(auc, rows, (centred, members @ of_events))


def _auc_p(auc: Floats, noise: AucNoise, independent: Floats, least: float) -> Floats:
    """Return the one-sided p-value of a t-test that the AUC is at least `least`.

    A few events may share one total by chance, and then show no spread. So the variance counts one
    more event, half the scale away from the others.
    """
    variance = np.square(noise.shifts).sum(axis=1) + share(np.full(len(auc), 0.25), independent**2)
    freedom = np.where(noise.freedom > 0, noise.freedom, np.nan)
    return np.asarray(stdtr(freedom, (auc - least) / np.sqrt(variance)))
