"""Each characteristic's bands on training rows and on new rows, and whether it holds up."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from rareselect.evaluation.characteristics import weight_of_evidence
from rareselect.report.glossary import Glossary
from rareselect.report.table import Cell, HtmlTable, tabulate
from rareselect.report.view import Row, View, support
from rareselect.report.wording import SPLITS, opening, rate, show
from rareselect.stats.arrays import Floats
from rareselect.stats.ranking import share

MOST_LEFT_OFF = 20
_KEPT = 0.5  # a characteristic that keeps less of its training strength than this has weakened
_ERRORS = 3
_FEWEST_EVENTS = 5  # in a band, for its bar to set the scale of the chart


class SplitBands(NamedTuple):
    """The lines of characteristics.parquet for one characteristic and split."""

    split: str
    bands: list[Row]

    @property
    def iv(self) -> float | None:
        known = [band["iv"] for band in self.bands if band["iv"] is not None]
        return sum(known) if known and any(band["events"] for band in self.bands) else None

    def column(self, name: str) -> Floats:
        return np.array([band[name] or 0 for band in self.bands], float)


@dataclass(frozen=True)
class Profile:
    """One characteristic. `splits` starts with training, if its counts are known."""

    name: str
    title: str
    in_card: bool
    splits: list[SplitBands]
    kept: float | None  # the share of its training strength that new rows show
    verdict: str  # "weakens", "reverses" or empty

    @property
    def lines(self) -> list[tuple[Row, ...]]:
        """Each band that has rows, with its line for each split."""
        bands = zip(*(each.bands for each in self.splits), strict=True)
        return [lines for lines in bands if any(line["rows"] for line in lines)]


def profiles(view: View) -> list[Profile]:
    """Return the card's characteristics, and then the other features, strongest first."""
    table, scorecard = view.run.characteristics, view.model.scorecard
    if table is None or scorecard is None:
        return []
    words = Glossary(view.model, view.unit), Glossary(view.model, view.unit, profiled=True)
    found = {} if view.is_fitted else _saved_training_bands(view)
    for (name, split), bands in table.group_by("characteristic", "split", maintain_order=True):
        if split in ("train", view.split) and bands["rows"].sum():
            found.setdefault(name, []).append(SplitBands(split, bands.to_dicts()))
    return [
        Profile(
            name,
            opening(words[name not in view.model.catalog.features][name]),
            splits[-1].bands[0]["in_card"],
            splits,
            *(_holding_up(view, *splits) if len(splits) == 2 else (None, "")),
        )
        for name, splits in found.items()
    ]


def _saved_training_bands(view: View) -> dict[str, list[SplitBands]]:
    """Rebuild the training lines from a banded card's own counts, which an evaluation lacks."""
    scorecard, found = view.model.scorecard, {}
    assert scorecard is not None
    for each, span in zip(scorecard.card.characteristics, scorecard.card.spans, strict=True):
        rows, events = np.array([(n.rows, n.events) for n in scorecard.counts[span]], float).T
        if not events.sum() > 0:  # the card was edited, and never counted
            continue
        others = np.maximum(rows - events, 0)
        woe, iv = weight_of_evidence(others, events, view.typical_weights(view.split))
        lines = pl.DataFrame(
            {
                "band": [band.label for band in each.bands],
                "rows": rows,
                "share": rows / rows.sum(),
                "events": events,
                "rate": share(events, rows),
                "woe": woe,
                "iv": iv,
            }
        )
        found[each.feature] = [SplitBands("train", lines.fill_nan(None).to_dicts())]
    return found


def _holding_up(view: View, train: SplitBands, held: SplitBands) -> tuple[float | None, str]:
    """Judge a characteristic by how far training's weights of evidence still part the labels.

    The strength is the mean weight of the non-events less that of the events. On training rows
    that is the information value. On new rows, unlike their own information value, it is not
    raised by noise, and it is negative if the pattern has turned round.
    """
    woe, strengths, variance = train.column("woe"), [], 0.0
    seen = view.counts[held.split]
    run = seen["events"] / max(support(seen), 1)
    for bands in (train, held):
        events = bands.column("events")
        others, line = bands.column("rows") - events, view.counts.get(bands.split)
        if not (events.sum() and others.sum()):
            return None, ""
        independent = max(support(line) if line else events.sum() / run, 1)
        clusters = (line or seen)["entities"] or others.sum()
        strength = 0.0
        for counts, sign, trials in ((others, 1, clusters), (events, -1, independent)):
            mean = np.average(woe, weights=counts)
            strength += sign * mean
            variance += np.average((woe - mean) ** 2, weights=counts) / trials
        # Noise alone gives the training rows an information value of about this much.
        luck = (np.count_nonzero(woe) - 1) / independent if bands is train else 0
        strengths.append((strength, luck))
    (before, luck), (after, _) = strengths
    if before <= 0:
        return None, ""
    noise = _ERRORS * math.sqrt(variance)
    has_fallen = after < _KEPT * before and before - luck - after > noise
    return after / before, ("reverses" if after < -noise else "weakens") if has_fallen else ""


def bar_scale(shown: list[Profile]) -> float:
    """Return the weight of evidence that fills half a chart. Thin bands may run off the end."""
    bands = (band for each in shown for split in each.splits for band in split.bands)
    sizes = [abs(band["woe"]) for band in bands if band["events"] >= _FEWEST_EVENTS and band["woe"]]
    return min(max(math.ceil(2 * max(sizes, default=1)) / 2, 0.5), 3)


def left_off(view: View, found: list[Profile]) -> HtmlTable:
    """Tabulate the strongest features that are not on the card."""
    others = [each for each in found if not each.in_card][:MOST_LEFT_OFF]
    stepwise = view.model.stepwise
    selected = {view.model.catalog.subject(name) for name in stepwise.features} if stepwise else ()

    def riskiest(row: Row) -> str:
        bands = [band for band in row["of"].splits[0].bands if band["events"]]
        firm = [band for band in bands if support(band) >= _FEWEST_EVENTS] or bands
        band = max(firm, key=lambda each: each["rate"], default=None)
        return f"{band['band']}: {rate(band['rate'])}" if band else ""

    def iv(place: int) -> Cell:
        return lambda row: show(row["of"].splits[place].iv, ".3f")

    splits = [each.split for each in others[0].splits] if others else []
    columns: dict[str, Cell] = {
        "Feature": lambda row: row["of"].name,
        **{f"IV, {SPLITS[split]}": iv(place) for place, split in enumerate(splits)},
        "Riskiest band, and its rate": riskiest,
        "Note": lambda row: "; ".join(
            filter(
                None, ["in the stepwise model" * (row["of"].name in selected), row["of"].verdict]
            )
        ),
    }
    names = "Feature", "Riskiest band, and its rate", "Note"
    return tabulate([{"of": each} for each in others], columns, names)
