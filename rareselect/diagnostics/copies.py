"""Recognise event rows that were copied, as oversampling does, and so are not independent."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rareselect.errors import Finding
from rareselect.stats.arrays import Flags, Floats, Ints
from rareselect.stats.hashing import mix

_FEWEST_ORIGINALS = 10


def copy_findings(values: Sequence[Floats], label: Flags, cluster: Ints) -> Iterator[Finding]:
    """Refuse a sample in which most events equal an event of another cluster in every feature.

    Where the features are coarse, rows are equal by chance.
    But then the non-events repeat too, and they share their values with the events.
    """
    contents = np.zeros(len(label), np.uint64)
    for each in values:
        contents = mix(contents ^ (np.where(np.isnan(each), np.inf, each) + 0.0).view(np.uint64))
    rows = pl.DataFrame({"content": contents, "label": label, "cluster": cluster})
    rows = rows.with_row_index().unique(["content", "label", "cluster"], keep="first")
    alike = rows.group_by("content").agg(
        pl.col("index").min(), events=pl.col("label").sum(), others=(~pl.col("label")).sum()
    )
    copied = alike.filter(pl.col("events") > 1, others=0)
    copies, events = int(copied["events"].sum()), int(alike["events"].sum())
    if copied.height < _FEWEST_ORIGINALS or 2 * copies < events:
        return
    rows_of_events = rows.filter("label")["index"].to_numpy()
    by_chance = np.prod([_chance_of_a_tie(each[rows_of_events]) for each in values])
    if _chance_of_a_tie(contents[rows_of_events]) < 10 * by_chance:
        return
    others_differ = (alike["others"] > 0).sum() >= 0.8 * int(alike["others"].sum())
    originals = alike["index"].to_numpy()
    if others_differ or any(len(np.unique(v[originals])) > len(originals) / 2 for v in values):
        yield Finding(
            "copied_events",
            f"{copies:,} sampled event rows are copies of only {copied.height:,} different rows. "
            "Copies count as separate evidence and fall on both sides of the split, so noise "
            "would enter the model and validate well. Keep one of each, since rare events need no "
            "oversampling here. Or set split.group to a column that is the same for all the "
            "copies of a row.",
        )


def _chance_of_a_tie(values: ArrayLike) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1)))
