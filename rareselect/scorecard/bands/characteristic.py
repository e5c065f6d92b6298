"""Write a banding and its whole points as the characteristic that a card holds."""

from itertools import groupby

import numpy as np

from rareselect.model.bands import Characteristic
from rareselect.scorecard.bands.banding import Banding
from rareselect.scorecard.bands.candidates import FIRST_CODE_BIN, OTHER_BIN, Candidate
from rareselect.scorecard.bins import NULL_BIN
from rareselect.stats.arrays import Floats, Ints


def given_points(banding: Banding) -> Floats:
    """Return the points that the pipeline gives each band, or NaN where it gives none."""
    candidate, points = banding.candidate, np.full(banding.terms + 1, np.nan)
    if (given := candidate.given) is None or given.points is None:
        return points
    listed = [*_given_order(candidate), OTHER_BIN]
    by_bin = dict(zip(listed, given.points, strict=False))
    if isinstance(given.missing, int):
        by_bin[NULL_BIN] = given.missing
    for place, code in enumerate(candidate.subject.codes, FIRST_CODE_BIN):
        if code in given.codes:
            by_bin[place] = given.codes[code]
    for place, value in by_bin.items():
        points[banding.band_of_bin[place]] = value
    return points


def characteristic_of(banding: Banding, points: Ints) -> Characteristic:
    """Return the characteristic. Neighbours with equal points merge, unless they were given."""
    candidate, band = banding.candidate, banding.band_of_bin
    subject, given = candidate.subject, candidate.given
    neutral = _neutral_points(banding, points)
    by_bin = np.r_[points, neutral][band]
    if given and given.missing == "worst":
        is_null = band == band[NULL_BIN]
        by_bin[is_null] = by_bin[~is_null & (band >= 0)].max(initial=neutral)
    if candidate.is_cut:
        runs = [[place] for place in _given_order(candidate)]
    else:
        runs = [[*run] for _, run in groupby(range(candidate.ordered), by_bin.__getitem__)]
    codes = {
        code: place
        for place, code in enumerate(subject.codes, FIRST_CODE_BIN)
        if by_bin[place] != by_bin[NULL_BIN] or (given and code in given.codes)
    }
    if given and given.codes:
        codes = {code: codes[code] for code in (*given.codes, *codes)}
    special = [*[OTHER_BIN] * candidate.is_category, *codes.values(), NULL_BIN]
    edges = [] if candidate.is_category else [candidate.cuts[run[0] - 1] for run in runs[1:]]
    groups = tuple(
        tuple(level for k in run for level in candidate.groups[k])
        for run in runs * candidate.is_category
    )
    if not candidate.is_cut:
        groups = tuple(tuple(sorted(group)) for group in groups)
    return Characteristic(
        feature=subject.name,
        cuts=tuple(cut for _, cut in edges),
        strict=tuple(k for k, (op, _) in enumerate(edges) if op == ">"),
        is_flag=subject.is_flag and edges == [(">=", 1.0)] and not (given and given.cuts),
        groups=groups if candidate.is_category else None,
        codes=tuple(codes),
        points=tuple(int(by_bin[place]) for place in (*(run[0] for run in runs), *special)),
        neutral=tuple(k for k, at in enumerate(special, len(runs)) if by_bin[at] == neutral),
        against_trend=_is_against_trend(candidate, by_bin),
    )


def _given_order(candidate: Candidate) -> list[int]:
    """Return the ordered bins as the pipeline lists them, and not in order of risk."""
    if candidate.given and candidate.given.groups:
        return [candidate.groups.index(group) for group in candidate.given.groups]
    return [*range(candidate.ordered)]


def _neutral_points(banding: Banding, points: Ints) -> int:
    """Return 0, or the average row's points if the given points are not centred on 0."""
    mean, given = float(banding.mass @ points), banding.candidate.given
    is_centred = points.min() < 0 < points.max() or abs(mean) < 1
    return 0 if is_centred or not (given and given.points) else round(mean)


def _is_against_trend(candidate: Candidate, by_bin: Ints) -> bool:
    """Return whether the events with a value get fewer points, on average, than the other rows."""
    points, events, rows = (
        k[: candidate.ordered] for k in (by_bin, candidate.events, candidate.rows)
    )
    return bool(points @ events * rows.sum() < points @ rows * events.sum() - 1e-6)
