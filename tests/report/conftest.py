import numpy as np
import polars as pl
import pytest

from rareselect.report import svg
from rareselect.report.page import render

MARKUP = "<script>$x^$&"
CARD = {"enabled": True, "inputs": "rules", "loss": "zero_one", "max_terms": 2, "points": 2}
SPLIT = {"by": "entity", "train_fraction": 0.6}
PLAIN = {"interactions": 1, "tails": False}


@pytest.fixture(scope="session")
def drawn(real_draw):
    """Render a run with its real charts."""

    def page(run):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(svg, "draw", real_draw)
            return render(run)

    return page


@pytest.fixture(scope="session")
def frame(ragged):
    """A simulated panel with nothing wrong, a useless old score, and markup for names."""
    rows = ragged(entities=900)
    old = np.random.default_rng(0).normal(size=rows.height)
    side = pl.when(pl.col("id") % 2 == 0).then(pl.lit(MARKUP)).otherwise(pl.lit("odd"))
    return rows.with_columns(old=old, side=side).rename({"x": MARKUP + "long" * 60})


@pytest.fixture(scope="session")
def run(fit, frame):
    return fit(
        frame,
        data={"horizon": 2, "exclude": ["old", "side"]},
        split=SPLIT,
        sample={"non_event_rate": 0.5},
        features=PLAIN,
        selection={"folds": 2},
        scorecard=CARD,
        evaluation={"compare": {"old": "+"}, "segments": ["side"]},
    )
