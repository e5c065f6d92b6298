"""A 10-rule logistic card against the stepwise model and optbinning, by validation AUC.

python benchmarks/cards.py DATA_FOLDER PYTHON [NAME ...]   # an interpreter that has optbinning

optbinning gets the same sampled rows, and every feature that the selection could choose from.
The card has c0 = 0, so that it takes all 10 rules if they help. The default card is shown too.
"""

import sys

from card_sets import REAL, real_run, run_peer
from harness import verdict
from same_sample import Arrays, bootstrap, figures, validation_scores

import rareselect

for name in sys.argv[3:] or REAL:
    run, pipeline, overrides, _ = real_run(sys.argv[1], name, "scorecard.c0=0.0")
    arrays = Arrays()
    scored = validation_scores(run, pipeline, overrides, {"row": arrays})
    peer = run_peer(sys.argv[2], "optbinning_card.py", **arrays.all(), top=8)
    scored, lines = scored.with_columns(optbinning=peer["score"][scored["row"]]), peer["lines"]
    models = ["scorecard", "stepwise", "optbinning"]
    card, stepwise, binned = (
        figures(scored["label"].to_numpy(), scored[model].to_numpy())[0] for model in models
    )
    draws = bootstrap(scored, models)[:, :, 0]
    errors = (draws[:, 1:] - draws[:, :1]).std(axis=0)
    print(
        f"{name}: card {card:.3f} ({run.scorecard.height - 1} rules), stepwise {stepwise:.3f} "
        f"({run.terms.height - 1} terms), optbinning {binned:.3f} ({lines} lines); "
        f"standard errors of the differences {errors[0]:.3f} and {errors[1]:.3f}"
    )
    verdict("  AUC short of the stepwise model's", stepwise - card, at_most=0.02)
    verdict("  AUC less optbinning's", card - binned, at_least=0)
    default = rareselect.run(pipeline, output=run.path, overrides=overrides[:-1])
    auc = default.metrics.filter(model="scorecard", split="validation")["auc"].item()
    print(f"  With the default c0: {auc:.3f} ({default.scorecard.height - 1} rules)")
