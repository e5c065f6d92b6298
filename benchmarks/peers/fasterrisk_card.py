"""Fit FasterRisk with its defaults. Runs in FasterRisk's own environment: INPUT.npz OUTPUT.npz."""

import sys
import time

import numpy as np
from fasterrisk.fasterrisk import RiskScoreOptimizer

given = np.load(sys.argv[1])
largest = int(given["largest"])
started = time.process_time()
optimizer = RiskScoreOptimizer(
    given["x"], 2.0 * given["label"] - 1, int(given["size"]), lb=-largest, ub=largest
)
optimizer.optimize()
multiplier, intercept, points = optimizer.get_models(0)
seconds = time.process_time() - started
np.savez(sys.argv[2], points=points, intercept=intercept, multiplier=multiplier, seconds=seconds)
