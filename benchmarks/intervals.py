"""How often each 95% interval holds the truth, on simulated panels whose rows are clustered.

    python benchmarks/intervals.py [REPEATS]

The truth is each figure's value on at least two million rows from the same process.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from rareselect.evaluation import tables
from rareselect.stats.intervals import ClusterSums, cluster_sums, rate_interval
from rareselect.stats.placements import GROUPS, LineCells, LineRanking, RankedRows, compare_scores
from rareselect.stats.ranking import cell_edges, cell_of

MONTHS = 12
BANDS = [-1.0, 1.0, 2.5]


@dataclass(frozen=True)
class Book:
    """Accounts over a year. An event labels the `horizon` rows before it, and ends the account."""

    accounts: int
    horizon: int
    log_odds: float  # of an event in a month, for a typical account
    group_size: int = 1

    def draw(self, rng):
        """Return each row's label, entity and cluster, and three scores of it."""
        group = np.arange(self.accounts) // self.group_size
        own, shared = rng.normal(size=(2, 3, self.accounts))
        seen, hidden, noise = (own + shared[:, group]) / np.sqrt(2)
        hazard = 1 / (1 + np.exp(-(self.log_odds + 1.2 * seen + 0.7 * hidden)))
        wait = rng.geometric(hazard)[:, None] - np.arange(MONTHS)
        entity, _ = np.nonzero(wait > 0)
        score = seen[entity] + 0.3 * rng.normal(size=len(entity))
        scores = {
            "score": score,
            "weaker": score + noise[entity],
            "near": score + noise[entity] / 20,
        }
        return wait[wait > 0] <= self.horizon, entity, group[entity], scores


BOOKS = {
    "Horizon 1": Book(2000, 1, -6.2),
    "Horizon 12": Book(2000, 12, -6.9),
    "Horizon 12, few events": Book(1000, 12, -8.0),
    "Horizon 12, groups of 5": Book(2000, 12, -6.9, 5),
    "Horizon 12, 40 groups of 50": Book(2000, 12, -6.9, 50),
}


def lift_and_metrics(label, score, cluster, run):
    edges = cell_edges(score[label])
    cells = len(edges) + 1
    place = (label * 40 + cluster % 40) * cells + cell_of(score, edges)
    by_group = np.bincount(place, minlength=80 * cells).reshape(2, 40, cells)
    by_cell = by_group.sum(axis=1)
    whole = by_cell.sum(axis=1, keepdims=True)
    metrics = tables.metrics(by_cell, by_group, whole, np.array([0.1]), run)
    return tables.lift(by_cell, by_group, run), metrics.row(0, named=True)


def figures(book, rng):
    """Return each figure of one simulated panel with its limits, and its entities with an event."""
    label, entity, cluster, scores = book.draw(rng)
    score, found = scores["score"], {}
    whole = ClusterSums(*cluster_sums(0 * entity, 1, label * 1, entity, cluster))
    run, points = whole.event_run[0], np.minimum(np.floor(score), 1)
    lift, metrics = lift_and_metrics(label, score, cluster, run)
    found["AUC"] = [metrics[f"auc{end}"] for end in ("", "_lower", "_upper")]

    events, others = (
        RankedRows(score[k], 0 * entity[k], cluster[k] % GROUPS) for k in (label, ~label)
    )
    cells = LineCells.of(events, 1)
    ranked = LineRanking.of(cells, events, cells.count(others))
    found["AUC of a segment"] = [each[0] for each in (ranked.auc, *ranked.interval())]
    for name in ("weaker", "near"):
        pair = compare_scores(label, score, scores[name], cluster)
        found[f"Difference from a {name} score"] = [
            pair[f"difference{e}"] for e in ("", "_lower", "_upper")
        ]

    limits = "captured", "captured_lower", "captured_upper"
    tied, _ = lift_and_metrics(label, points, cluster, run)
    found["Captured in the top 5%"] = lift.filter(top_fraction=0.05).select(limits).row(0)
    found["Captured in the top 1%"] = lift.filter(top_fraction=0.01).select(limits).row(0)
    found["Captured in a tied top 1%"] = tied.filter(top_fraction=0.01).select(limits).row(0)
    # Here the figure to hold is what one review of these very rows catches.
    top = tied.filter(top_fraction=0.01).row(0, named=True)
    caught = label[np.argsort(-points - rng.random(len(points)) / 2)[: round(top["rows"])]].sum()
    found["Events in one review of it"] = caught, top["events_lower"], top["events_upper"]

    band = np.searchsorted(BANDS, score)
    sums = ClusterSums(*cluster_sums(band, len(BANDS) + 1, label * 1, entity, cluster))
    rates = sums.events / np.maximum(sums.rows, 1), *rate_interval(sums, run)
    for k, name in ((0, "safest"), (2, "third"), (3, "riskiest")):
        found[f"Rate of the {name} band"] = [each[k] for each in rates]
    return found, whole.event_entities[0]


def coverage(book, repeats, truth_accounts=200_000):
    """Return the share of intervals that hold the truth, and the mean entities with an event."""
    rng = np.random.default_rng(0)
    parts = 1 + book.group_size // 20  # large groups need more rows
    wholes = [figures(replace(book, accounts=truth_accounts), rng)[0] for _ in range(parts)]
    draws, entities = zip(*(figures(book, rng) for _ in range(repeats)), strict=True)
    held = {}
    for name in draws[0]:
        value, lower, upper = np.array([each[name] for each in draws], float).T
        truth = value if "review" in name else np.mean([each[name][0] for each in wholes])
        held[name] = ((lower <= truth) & (truth <= upper))[~np.isnan(lower + upper)].mean()
    return held, np.mean(entities)


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 300
    results = [coverage(book, repeats) for book in BOOKS.values()]
    print("| Figure |", " | ".join(BOOKS), "|")
    print("|---" * (len(BOOKS) + 1) + "|")
    print("| Entities with an event |", " | ".join(f"{n:.0f}" for _, n in results), "|")
    for name in results[0][0]:
        print(f"| {name} |", " | ".join(f"{held[name]:.0%}" for held, _ in results), "|")
