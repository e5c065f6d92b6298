"""optbinning's card of its `top` variables. Runs in its own environment: INPUT.npz OUTPUT.npz."""

import sys

import numpy as np
import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

given = np.load(sys.argv[1])
names = [f"x{k}" for k in range(given["x"].shape[1])]
criteria = {"iv": {"strategy": "highest", "top": int(given["top"])}}
binning = BinningProcess(names, selection_criteria=criteria)
card = Scorecard(binning, LogisticRegression(max_iter=1000))
card.fit(pd.DataFrame(given["x"], columns=names), given["label"], metric_missing="empirical")
score = card.predict_proba(pd.DataFrame(given["new"], columns=names))[:, 1]
np.savez(sys.argv[2], score=score, lines=len(card.table()))
