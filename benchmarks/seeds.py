"""Repeat a simulation over seeds, in processes of one thread each."""

import argparse
import logging
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import rareselect

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


def over_seeds(trial, description, default, modes=()):
    """Return `trial(seed, folder)` for each seed that the command line asks for.

    If there are `modes`, the trial also gets the chosen one as `mode`. The first is the default.
    """
    parser = argparse.ArgumentParser(description=description)
    if modes:
        parser.add_argument("--mode", choices=modes, default=modes[0], help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--processes", type=int, default=2, help="default: %(default)s")
    options = parser.parse_args()
    if min(options.seeds, options.processes) < 1:
        parser.error("--seeds and --processes must be at least 1")
    if modes:
        trial = partial(trial, mode=options.mode)
    os.environ.update(dict.fromkeys(_THREADS, "1"))
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(partial(_quietly, trial), range(options.seeds)))


def _quietly(trial, seed):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        return trial(seed, Path(folder))


def select(folder, seed, **sections):
    """Run without a scorecard. Runs in one folder resume the stages that they share."""
    fixed = {"seed": seed, "scorecard": {"enabled": False}, "compute": {"workers": 1}}
    return rareselect.run(fixed | sections, output=folder / "run")
