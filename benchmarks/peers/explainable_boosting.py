"""interpret's explainable boosting. Runs in its own environment: INPUT.npz OUTPUT.npz.

It has its default settings but no pairs, which would make it several times slower.
"""

import sys
import time

import numpy as np
from interpret.glassbox import ExplainableBoostingClassifier

given = np.load(sys.argv[1])
x, label = given["x"], given["label"]
model = ExplainableBoostingClassifier(interactions=0, n_jobs=-1)
started = time.perf_counter()
model.fit(x, label)
seconds = time.perf_counter() - started
score = model.decision_function(given["new"])
np.savez(sys.argv[2], score=score, lines=len(model.term_names_), seconds=seconds)
