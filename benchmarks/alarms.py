"""Count the alarms that `monitor` raises on matured outcomes, for a model that is exactly true.

    python benchmarks/alarms.py [CALLS]

The horizon is 12 months, and each call sees a new simulated book of 36 months. A true model is
held to the hardest limits that there are: its own AUC, and a rate ratio of 1. A changed book is
held to limits that a lender might set, and gets one call in 25.
"""

import logging
import sys
from collections import Counter
from pathlib import Path

from harness import verdict

SIZES = 300, 3000  # loans at a time
USUAL = {"min_auc": 0.7, "max_rate_ratio": 1.25}
CHANGES = {
    "none": {},
    "the rate doubles": {"factor": 2},
    "the rate doubles in the last 12 months": {"factor": 2, "since": 24},
    "the rate halves": {"factor": 0.5},
    "the AUC falls to .54": {"blind": 0.85},
}


def main(calls=500):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.life.book import book, true_auc, true_run

    logging.disable(logging.WARNING)
    run, hardest, worst = true_run(), {"min_auc": true_auc(), "max_rate_ratio": 1}, 0
    for loans in SIZES:
        seeds = range(loans * 1000, loans * 1000 + calls)
        false = sum(bool(run.monitor(book(seed, loans), **hardest).alarms) for seed in seeds)
        print(f"{loans} loans, at the hardest limits: {false} alarms in {calls} calls", flush=True)
        worst = max(worst, false / calls)
        for name, change in CHANGES.items():
            found = [run.monitor(book(seed, loans, **change), **USUAL) for seed in seeds[::25]]
            alarms, advice = sum(bool(f.alarms) for f in found), Counter(f.advice for f in found)
            print(f"  {name}: {alarms} alarms in {len(found)} calls; {dict(advice)}", flush=True)
    verdict("False alarms a call", worst, at_most=0.01)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
