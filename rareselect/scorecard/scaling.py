"""Put a card on a scale of score, odds and points to double the odds (pdo).

A card's points are not log-odds, so a line is first fitted to the log-odds at each total. Then
score = offset + pdo / ln 2 * ln(odds of a non-event), which is shared out in whole points.
"""

import math
from itertools import product

import numpy as np

from rareselect.config.scorecard import ScalingConfig
from rareselect.errors import Finding
from rareselect.model.card import Card
from rareselect.model.predictors import Scorecard
from rareselect.model.scaling import Scaling
from rareselect.scorecard.risk import TotalCounts
from rareselect.stats.arrays import Floats
from rareselect.stats.log_odds import expit, fit_log_odds, is_separated
from rareselect.stats.weights import UNWEIGHTED, TypicalWeights

_NEAR = 0.05  # a whole multiple of the points is used if it misses the pdo by no more
_FAR = 0.10  # a larger miss is a warning
_TRIALS = 41  # multipliers between the ideal one and the nearest whole one
_FLAT = 1e-6  # log-odds over the whole range of totals
_BAND_EVENTS = 25


def fit_scaling(
    config: ScalingConfig, scorecard: Scorecard, counts: TotalCounts, horizon: int
) -> tuple[Scaling | None, list[Finding]]:
    """Scale a card from the training rows and events at each total, or say why it has no scale."""
    totals = np.array(counts.points, float)
    rows, events = np.array([counts.rows, counts.events]) / counts.typical.event
    card, factor = scorecard.card, config.pdo / math.log(2)
    offset = config.score - factor * math.log(config.odds)
    points = np.array([line.points for line in card.lines], float)
    if not points.any():
        start = round(offset + factor * math.log((rows - events).sum() / events.sum()))
        return Scaling(**config.model_dump(), points=(*[0] * len(points), start)), []
    if not card.is_whole:
        return None, [_unscaled("gives points per unit of a value, which cannot add up whole")]
    if len(totals) == 1:
        return None, [_unscaled("gives every training row the same total")]
    intercept, slope = fit_log_odds(totals, rows, events)
    if slope * np.ptp(totals) < _FLAT:
        fault = f"does not rise with risk: a point multiplies the odds by {math.exp(slope):.3g}"
        return None, [_unscaled(fault, " Check the signs of its points.")]

    shares = np.array([count.mean for count in scorecard.counts[:-1]])
    scaled, step = _whole_points(card, shares, factor * slope)
    # Rounding tilts the line. It is pinned at the given odds, or as near as the totals reach.
    pin = float(np.clip((-math.log(config.odds) - intercept) / slope, totals[0], totals[-1]))
    at_pin, mean = offset - factor * (intercept + slope * pin), np.average(totals, weights=rows)
    start = round(at_pin + scaled @ shares + step * (pin - mean))
    scaling = Scaling(
        **config.model_dump(),
        points=(*(-int(each) for each in scaled), start),
        achieved_pdo=round(step * math.log(2) / slope, 2),
    )
    scores = at_pin - step * (totals - pin)
    findings = _pdo_findings(config.pdo, step * math.log(2) / slope, slope)
    if is_separated(totals, rows, events):
        message = (
            "scorecard.scaling: the card's total separates training's events from its non-events, "
            "so the data cannot say how fast the odds change. The scale rests on Firth's penalty: "
            "it ranks rows as the card does, but do not read odds from it."
        )
        return scaling, [Finding("scale_separation", message), *findings]
    risk = expit(intercept + slope * totals)
    return scaling, findings + _curve_findings(
        scores, risk, rows, events, max(horizon, 1), counts.typical
    )


def _whole_points(card: Card, shares: Floats, ideal: float) -> tuple[Floats, float]:
    """Return whole points near `ideal` times each line's, and the multiplier that they amount to.

    A whole multiple keeps the card's order and its ties, and so is preferred. Next comes a rounding
    that keeps the order. If none is near enough, each line is rounded on its own, as is usual.
    """
    points = np.array([line.points for line in card.lines], float)
    unit = float(np.gcd.reduce(points.astype(np.int64)))
    whole = max(round(ideal * unit), 1) / unit
    options = [(np.round(points * whole), whole)]
    if abs(whole / ideal - 1) > _NEAR:
        # The multiplier is the slope of the scaled total on the total, if the boxes are unrelated.
        boxes = card.spans or [slice(k, k + 1) for k in range(len(points))]
        weight = shares * np.concatenate([points[at] - shares[at] @ points[at] for at in boxes])
        trials = (np.round(points * trial) for trial in np.linspace(ideal, whole, _TRIALS))
        ordered = [scaled for scaled in trials if _keeps_order(_choices(card, scaled))]
        plain = np.sign(points) * np.maximum(np.round(np.abs(points) * ideal), 1)
        options += [(each, float(weight @ each / (weight @ points))) for each in (*ordered, plain)]
    # Of those that are near enough, the first is the plainest rounding.
    return min(options, key=lambda option: max(abs(option[1] / ideal - 1), _NEAR))


def _choices(card: Card, scaled: Floats) -> list[list[tuple[int, float]]]:
    """List the points and scaled points that each characteristic, or each rule, can give a row."""
    own = [line.points for line in card.lines]
    pairs = list(zip(own, scaled.tolist(), strict=True))
    return [pairs[span] for span in card.spans] or [[(0, 0.0), pair] for pair in pairs]


def _keeps_order(choices: list[list[tuple[int, float]]]) -> bool:
    """Return whether a higher total has a higher scaled sum, whichever lines a row is on."""
    ranges = {0: (0.0, 0.0)}  # the least and the greatest scaled sum at each total
    for options in choices:
        before, ranges = ranges, {}
        for (total, (low, high)), (own, step) in product(before.items(), options):
            least, most = ranges.get(total + own, (math.inf, -math.inf))
            ranges[total + own] = min(least, low + step), max(most, high + step)
        lows, highs = np.array([ranges[total] for total in sorted(ranges)]).T
        if (highs[:-1] >= lows[1:]).any():
            return False
    return True


def _unscaled(fault: str, advice: str = "") -> Finding:
    message = f"scorecard.scaling was not applied, and scaled_score is null. The card {fault}."
    return Finding("unscaled", message + advice)


def _pdo_findings(wanted: float, achieved: float, slope: float) -> list[Finding]:
    if abs(achieved / wanted - 1) <= _FAR:
        return []
    doubling = math.log(2) / slope
    message = (
        f"scorecard.scaling: the odds double every {achieved:.1f} scaled points, not every "
        f"{wanted:g}, because each line's scaled points are whole and at least 1. Raise the pdo: "
        f"the odds double every {doubling:.2f} of the card's own points, so a multiple of that is "
        "met exactly."
    )
    return [Finding("scale_pdo", message)]


def _curve_findings(
    scores: Floats,
    risk: Floats,
    rows: Floats,
    events: Floats,
    repeats: int,
    typical: TypicalWeights,
) -> list[Finding]:
    """Warn of the band of scores whose odds are furthest from the line, if surely twice or half.

    One event labels up to `repeats` rows, which then count as one. The rows are scaled so that a
    typical event weighs 1.
    """

    def information(rate: Floats) -> Floats:
        return rows * rate * (1 - rate) / (1 + rate * (typical.ratio - 1))

    evidence = np.maximum(information(risk), information(events / rows)) / repeats
    band = (np.cumsum(evidence) - evidence) // _BAND_EVENTS
    starts = np.flatnonzero(np.diff(band, prepend=-1))
    size, seen, expected = (np.add.reduceat(each, starts) for each in (rows, events, rows * risk))
    odds, promised = ((size - each + typical.ratio / 2) / (each + 0.5) for each in (seen, expected))
    error = np.sqrt(repeats * (1 / (seen + 0.5) + 1 / ((size - seen) / typical.ratio + 0.5)))
    gap = np.abs(np.log(odds / promised)) - 2 * error
    if gap[worst := int(gap.argmax())] < math.log(2):
        return []
    ends = dict.fromkeys(f"{each:.0f}" for each in scores[band == band[starts[worst]]][[-1, 0]])
    many = f"{size[worst]:,.0f}" if typical == UNWEIGHTED else f"{size[worst] / rows.sum():.1%} of"
    message = (
        "scorecard.scaling: the log-odds are far from a straight line in the card's total. The "
        f"{many} training rows scored about {' to '.join(ends)} have odds of "
        f"{odds[worst]:,.3g} to 1, where the scale says {promised[worst]:,.3g}. Rank by "
        "scaled_score, and read the risk from points_probability."
    )
    return [Finding("scale_curve", message)]
