"""How often `check` refuses or adjusts a simulated book in which nothing is wrong.

python benchmarks/false_refusals.py [runs] [first seed]

The books are those of the tests, under other seeds. `check` makes the refusals that `run` does.
"""

import logging
import sys
from itertools import count, islice
from pathlib import Path

from harness import verdict

import rareselect


def main(runs=400, first_seed=100):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.diagnostics.books import KINDS, honest

    logging.disable(logging.WARNING)
    refused = adjusted = 0
    for kind, seed in islice(((kind, seed) for seed in count(first_seed) for kind in KINDS), runs):
        try:
            adjustments = rareselect.check(**honest(kind, seed)).adjustments
        except rareselect.InputError as error:
            refused += 1
            print(f"{kind}, seed {seed}, refused: {error}")
            continue
        # A category of many levels is rightly told that its rare ones are pooled.
        if needless := [each for each in adjustments if "get an indicator" not in each]:
            adjusted += 1
            print(f"{kind}, seed {seed}, adjusted: {' '.join(needless)}")
    print(f"Of {runs} honest books, {refused} were refused and {adjusted} were adjusted.")
    verdict("False refusals in 200 runs", 200 * refused / runs, at_most=0.99)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
