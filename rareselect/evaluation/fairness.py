"""Compare how the models treat the groups of each protected column, for fairness.parquet."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import comb
from typing import Any

import numpy as np
import polars as pl

from rareselect.evaluation.clusters import split_limits
from rareselect.evaluation.lines import Flagging, Lines, flagged_rows, segment_sums
from rareselect.evaluation.tally import weights_of
from rareselect.model.characteristics import characteristic_names, characteristic_points
from rareselect.model.model import Model
from rareselect.model.predictors import Predictor
from rareselect.model.values import FeatureValues
from rareselect.runtime import exchange
from rareselect.runtime.engine import Engine
from rareselect.stats.arrays import Floats, Ints
from rareselect.stats.intervals import ClusterSums
from rareselect.stats.ranking import share
from rareselect.stats.ratios import ShareSums, ratio_limits, share_sums
from rareselect.stats.weights import weighted_counts

# Chance alone would often make a smaller group the least flagged, so it cannot be the reference.
_SMALLEST_REFERENCE = 0.02  # of the split's rows
_MOST_OF_THE_GAP = 0.8
_UNNAMED = 2  # the last groups, of the other and the missing values

_SCHEMA: dict[str, Any] = {
    "reference": pl.String,
    "ratio": pl.Float64,
    "ratio_lower": pl.Float64,
    "ratio_upper": pl.Float64,
    "points_gap": pl.Float64,
    "characteristics": pl.List(pl.String),
    "characteristic_gaps": pl.List(pl.Float64),
}


def points_columns(model: Model, values: FeatureValues) -> dict[str, Floats]:
    """Return the points that each characteristic of the card gives each row, named by position."""
    if not model.scorecard:
        return {}
    points = characteristic_points(model.scorecard.card, model.catalog, values)
    return {f"points{k}": each for k, each in enumerate(points.values())}


def fairness_table(
    engine: Engine,
    model: Model,
    groupings: Sequence[Lines],
    files: Sequence[str],
    flagging: Mapping[str, Sequence[Flagging]],
    whole: ClusterSums,
) -> pl.DataFrame:
    """Return a line for each predictor, protected column, split and group that has rows."""
    card = model.scorecard
    names = characteristic_names(card.card, model.catalog) if card else []
    tables = []
    for kind, predictor in model.predictors.items():
        parts = names if predictor is card else None
        for lines in groupings:
            work = partial(_group_sums, predictor, flagging[kind], lines, len(parts or ()))
            by_cluster, expected, points, *flags = engine.sum(work, files)
            sums, flagged = ClusterSums(*by_cluster), ShareSums(*flags)
            figures: dict[str, Any] = {
                "rows": sums.rows,
                "entities": sums.entities.astype(np.int64),
                "events": sums.events,
                "event_entities": sums.event_entities.astype(np.int64),
                "predicted": share(expected, sums.rows),
                "observed": share(sums.events, sums.rows),
                **split_limits(sums, whole, lines.width),
                "flagged": share(flagged.hits, flagged.rows),
            }
            mean_points = share(points, sums.rows).T
            gaps = _against_references(lines, flagged, parts, figures["predicted"], mean_points)
            table = lines.table({"model": kind}, figures).hstack(gaps)
            tables.append(table.filter(sums.rows > 0))
    return pl.concat(tables)


def _group_sums(
    predictor: Predictor, flagging: Sequence[Flagging], lines: Lines, parts: int, location: str
) -> tuple[Floats, ...]:
    """Return each line's `ClusterSums`, its sums of probabilities and points, and its flags."""
    rows = exchange.load(location)
    sums, expected, _ = segment_sums(predictor.name, predictor.calibration, flagging, lines, rows)
    line, weight = lines.of(rows), weights_of(rows)
    mass = 1.0 if weight is None else weight
    points = np.zeros((parts, len(lines)))
    for k in range(parts):
        points[k] = weighted_counts(line, rows[f"points{k}"].to_numpy() * mass, len(lines))
    hit, cluster = flagged_rows(predictor.name, flagging, rows), rows["cluster"].to_numpy()
    return sums, expected, points, *share_sums(line, len(lines), hit, cluster, weight)


def _against_references(
    lines: Lines,
    flagged: ShareSums,
    parts: Sequence[str] | None,
    predicted: Floats,
    mean_points: Floats,
) -> pl.DataFrame:
    """Compare each group with its split's reference. `mean_points` is by line and then part."""
    assert lines.segmentation, "the lines are those of a protected column"
    names, shares = lines.segmentation.names, share(flagged.hits, flagged.rows)
    found: list[dict[str, Any]] = []
    for start in range(0, len(lines), lines.width):
        own = np.arange(start, start + lines.width)
        if not flagged.rows[own].any():
            found += [{}] * lines.width
            continue
        reference, rivals = _reference(own, flagged.rows[own], shares[own], predicted[own])
        # The reference was picked from its rivals, so the limits must hold for any two of them.
        lower, upper = ratio_limits(flagged, own, reference, max(comb(rivals, 2), 1))
        for line, limits in zip(own, zip(lower, upper, strict=True), strict=True):
            ratio = float(share(shares[line], shares[reference]))
            ends = (ratio, ratio) if line == reference else limits
            entry = {"reference": names[reference - start], "ratio": ratio}
            entry |= dict(zip(("ratio_lower", "ratio_upper"), ends, strict=True))
            if parts is not None and flagged.rows[line]:
                entry |= _points_gap(parts, mean_points[line] - mean_points[reference])
            found.append(entry)
    return pl.DataFrame(found, _SCHEMA).fill_nan(None)


def _reference(lines: Ints, rows: Floats, shares: Floats, predicted: Floats) -> tuple[int, int]:
    """Return the line of the least flagged group that is large enough, and count those groups."""
    named = rows[:-_UNNAMED] if rows[:-_UNNAMED].any() else rows
    rivals = np.flatnonzero(named >= min(_SMALLEST_REFERENCE * rows.sum(), named.max()))
    return int(lines[min(rivals, key=lambda k: (shares[k], predicted[k]))]), len(rivals)


def _points_gap(parts: Sequence[str], gaps: Floats) -> dict[str, object]:
    """Return the gap in mean points, and the fewest characteristics that give most of it."""
    total = float(gaps.sum())
    towards = gaps * np.sign(total)
    order = np.argsort(-towards, kind="stable")
    before = np.cumsum(towards[order]) - towards[order]
    leading = order[(before < _MOST_OF_THE_GAP * abs(total)) & (towards[order] > 0)]
    return {
        "points_gap": total,
        "characteristics": [parts[k] for k in leading],
        "characteristic_gaps": gaps[leading].tolist(),
    }
