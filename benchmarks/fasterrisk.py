"""The logistic card against FasterRisk: training loss and time, at equal size and points.

python benchmarks/fasterrisk.py DATA_FOLDER PYTHON   # an interpreter that has fasterrisk

Both cards get their best real scale and offset, which can only lower FasterRisk's own loss.
"""

import sys

import numpy as np
from card_sets import card_data, run_peer, slim_set, timed_fit
from harness import verdict
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from rareselect.config.scorecard import ScorecardConfig

LARGEST = 5  # FasterRisk's default


def rare_events(rows=20_000, flags=60):
    """Correlated yes/no inputs, 20 of which matter, and about 2% events."""
    random = np.random.default_rng(0)
    latent = random.normal(size=(rows, 6)) @ random.normal(0, 0.35, (6, flags))
    x = latent + random.normal(size=(rows, flags)) > random.uniform(0, 2, flags)
    effects = np.r_[1.6 * 0.88 ** np.arange(20) * np.resize([1, 1, -1], 20), np.zeros(flags - 20)]
    label = random.random(rows) < expit(x @ effects - 5.6)
    return card_data(x, label, [f"x{k}" for k in range(flags)])


def refitted_loss(total, label):
    x = ((total - total.mean()) / total.std())[:, None]
    model = LogisticRegression(C=np.inf, tol=1e-10, solver="newton-cholesky").fit(x, label)
    return log_loss(label, model.predict_proba(x))


for name, data in (("spambase", slim_set(sys.argv[1], "spambase")), ("rare", rare_events())):
    x, label = np.array([each.values for each in data.inputs]).T, data.label
    for size in (5, 10):
        config = ScorecardConfig(
            loss="logistic", inputs="values", max_terms=size, points=LARGEST, c0=0.0
        )
        fitted, seconds = timed_fit(config, data)
        peer = run_peer(
            sys.argv[2], "fasterrisk_card.py", x=x, label=label, size=size, largest=LARGEST
        )
        ours = refitted_loss(fitted.card.total(data.columns, len(label)), label)
        theirs = refitted_loss(x @ peer["points"], label)
        print(
            f"{name} ({label.mean():.1%} events), {size} terms: ours {ours:.5f} in "
            f"{seconds:.1f} CPU s; FasterRisk {theirs:.5f} in {peer['seconds']:.1f} CPU s"
        )
        verdict("  Loss less FasterRisk's", round(ours - theirs, 9), at_most=0)
        verdict("  Share of its time", seconds / peer["seconds"], at_most=0.2)
