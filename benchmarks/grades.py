"""Grades and horizons on simulated loans whose true risks are known, and what they cost.

python benchmarks/grades.py [risks] [curves] [back_test] [cost]

`curves` needs lifelines. It asks for a pandas older than ours and works with ours, so install it
with `pip install --no-deps lifelines autograd autograd-gamma formulaic interface-meta wrapt`.
"""

import logging
import resource
import sys
from pathlib import Path

import numpy as np
import polars as pl
from harness import DEFAULT_MODEL, PAPER_PIPELINE, paper_panel, run_pipeline, verdict
from scipy.stats import beta

import rareselect
from rareselect.evaluation.grades import back_test as tested
from rareselect.stats.intervals import ClusterSums, cluster_sums

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.grades import loans as simulated

HORIZONS = 1, 3, 12, 24, 36
MONTHS, AHEAD, GRADES, LOST = 36, 12, 7, 0.02


def risks(count=100_000, seeds=3):
    """The mean risk of the rows at risk, over their mean true risk."""
    designs = {
        "horizon 1": {"horizon": 1},
        "horizon 12": {"horizon": 12},
        "horizon 12, without data.exit": {"data": {"exit": None, "exclude": ["paid_off"]}},
    }
    ratios = {name: [] for name in designs}
    for seed in range(seeds):
        book = simulated.panel(simulated.fates(count, seed=seed))
        rows = book.filter(~pl.col("default"), ~pl.col("paid_off")).sample(50_000, seed=0)
        truth = [simulated.true_risk(rows["level"].to_numpy(), h).mean() for h in HORIZONS]
        for name, keys in designs.items():
            run = rareselect.run(simulated.pipeline(horizons=HORIZONS, **keys), data=book)
            means = run.score(rows).select(f"probability_{h}" for h in HORIZONS).mean()
            ratios[name].append(np.array(means.row(0)) / truth)
    for name, found in ratios.items():
        ranges = zip(HORIZONS, np.min(found, axis=0), np.max(found, axis=0), strict=True)
        print(f"{name}: " + "; ".join(f"{h}: {low:.3f} to {high:.3f}" for h, low, high in ranges))
    errors = np.abs(np.array([ratios["horizon 1"], ratios["horizon 12"]]) - 1)
    verdict("Largest relative error of a mean risk", errors.max(), at_most=0.05)


def curves(count=10_000):
    """The observed curves beside lifelines' estimate from the same rows."""
    from lifelines import AalenJohansenFitter

    loans = simulated.fates(count)
    book, keys = simulated.panel(loans), simulated.pipeline(horizons=HORIZONS, split={"by": "none"})
    run = rareselect.run(keys, data=book)
    rows = run.score(book).join(loans, "loan").filter(pl.col("month") < pl.col("last"))
    ending = (pl.col("last") == pl.col("end")) * (2 - pl.col("defaults").cast(int))
    # lifelines breaks ties at random. Within a month, put defaults first and censoring last.
    time = pl.col("last") - pl.col("month") + ending.replace_strict({1: 0.0, 2: 0.25, 0: 0.5})
    worst = 0
    for (grade,), own in rows.select("grade", ending=ending, time=time).group_by("grade"):
        peer = AalenJohansenFitter(calculate_variance=False)
        peer.fit(own["time"].to_numpy(), own["ending"].to_numpy(), event_of_interest=1)
        expected = peer.cumulative_density_.iloc[:, 0].asof(list(map(float, HORIZONS))).to_numpy()
        observed = run.term_structure.filter(grade=grade)["observed"].to_numpy()
        worst = max(worst, np.abs(observed - expected).max())
    verdict("Largest difference from lifelines", worst, at_most=1e-9)


def migrating_book(rng, count, factor, moves):
    """Loans that move between the grades. Return their labelled rows, and each grade's true risk.

    They default `factor` times as often as that risk says.
    """
    default, payoff = 0.0005 * 2.0 ** np.arange(GRADES), 0.02
    steps = moves * (np.eye(GRADES, k=1) + np.eye(GRADES, k=-1))
    steps += np.diag(1 - steps.sum(axis=1))
    risk = np.zeros(GRADES)
    for _ in range(AHEAD):
        risk = default + (1 - default - payoff) * (steps @ risk)
    grade = np.empty((count, MONTHS), int)
    grade[:, 0] = rng.integers(0, GRADES, count)
    for month in range(1, MONTHS):
        move = rng.choice([-1, 0, 1], count, p=[moves, 1 - 2 * moves, moves])
        grade[:, month] = (grade[:, month - 1] + move).clip(0, GRADES - 1)
    draw, chance = rng.random(grade.shape), factor * default[grade]
    ends = draw < chance + payoff
    end = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, 2 * MONTHS)
    defaults = (draw < chance)[np.arange(count), ends.argmax(axis=1)]
    last = np.minimum(end, rng.geometric(LOST, count) - 1)
    loan, month = np.nonzero(np.arange(MONTHS - AHEAD) < last[:, None])
    ahead, has_ended = last[loan] - month, (last == end)[loan]
    label = has_ended & defaults[loan] & (ahead <= AHEAD)
    weight = np.where(has_ended, 1, np.minimum(ahead / AHEAD, 1))
    return grade[loan, month], label * 1, loan, weight, risk


def p_values(rng, *book):
    """Return our p-value for each grade, and that of Jeffreys' test on the rows as they are."""
    grade, label, loan, weight, risk = migrating_book(rng, *book)
    sums = ClusterSums(*cluster_sums(grade, GRADES, label, loan, loan, weight))
    whole = ClusterSums(*cluster_sums(0 * grade, 1, label, loan, loan, weight))
    ours = tested(sums, risk * sums.rows, np.zeros(GRADES + 1), whole, 0)["p_value"].to_numpy()
    return ours, beta.cdf(risk, sums.events + 0.5, sums.rows - sums.events + 0.5)


def back_test(books=400):
    """How often a grade is rejected at 5%, if its risk is right and if it is half the truth."""
    rng, sizes = np.random.default_rng(0), []
    for count in (500, 5000):
        for moves in (0, 0.1):
            true = np.array([p_values(rng, count, 1, moves) for _ in range(books)])
            doubled = np.array([p_values(rng, count, 2, moves)[0] for _ in range(books // 4)])
            ours, plain = (true < 0.05).mean(axis=(0, 2))
            caught, named = ((p.min(axis=1) < 0.05 / GRADES).mean() for p in (doubled, true[:, 0]))
            print(
                f"{count} loans, {2 * moves:.0%} move a month: {ours:.1%} of right grades rejected "
                f"({plain:.1%} by rows), and one named in {named:.1%} of books. Doubled: "
                f"{(doubled < 0.05).mean():.0%} rejected, and one named in {caught:.0%}."
            )
            sizes.append(ours)
    verdict("Lowest share of right grades rejected", min(sizes), at_least=0.03)
    verdict("Highest share of right grades rejected", max(sizes), at_most=0.07)


def cost(repeats=3):
    """The processor time of the whole-run benchmark, with and without grades and horizons."""

    def seconds(*overrides):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run_pipeline(PAPER_PIPELINE, "grades", *DEFAULT_MODEL, *overrides)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    paper_panel()
    graded = "calibration.grades=7", "calibration.horizons=[3, 6, 9]"
    off, on = np.median([(seconds(), seconds(*graded)) for _ in range(repeats)], axis=0)
    print(f"{off:.1f} s without grades and horizons, and {on:.1f} s with them")
    verdict("Added share", on / off - 1, at_most=0.1)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {part.__name__: part for part in (risks, curves, back_test, cost)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
