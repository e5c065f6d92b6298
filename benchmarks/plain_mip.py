"""Our 0-1 objective against the SLIM paper's plain MIP in SCIP, given the same CPU time.

python benchmarks/plain_mip.py DATA_FOLDER [NAME ...]

The MIP has one indicator for each row, one big-M for all of them, and SCIP's default settings.
Building it is not timed, and it gets at least a second. It has our costs, limit on terms and free
intercept. Both cards are measured on their integers. The real sets give their survivors' values.
"""

import sys

import numpy as np
from card_sets import REAL, TABLE_1, real_run, slim_config, slim_set, timed_fit
from harness import verdict
from pyscipopt import Model, quicksum

from rareselect.config.scorecard import ScorecardConfig
from rareselect.scorecard.candidates import value_sets
from rareselect.scorecard.loss import mistake_costs

EPSILON = 0.1


def plain_objective(config, data, c1, seconds):
    """Return the objective of SCIP's best card, or infinity if it found none."""
    x = np.array([each.build(0).values for each in value_sets(data, config.points)], float).T
    costs, largest, model = mistake_costs(config, data), config.points, Model()
    # The paper's M, the bound times the largest value, cuts off cards with several terms.
    reach = largest * (1 + np.sort(np.abs(x))[:, -config.max_terms :].sum(axis=1).max())
    big = 2 * reach + EPSILON
    intercept = model.addVar(vtype="I", lb=-reach, ub=reach)
    points = [model.addVar(vtype="I", lb=-largest, ub=largest) for _ in x.T]
    used = [model.addVar(vtype="B", obj=config.c0) for _ in points]
    for value, flag in zip(points, used, strict=True):
        size = model.addVar(obj=c1)
        for sign in (1, -1):
            model.addCons(sign * value <= largest * flag)
            model.addCons(sign * value <= size)
    model.addCons(quicksum(used) <= config.max_terms)
    for row, event, cost in zip(x, data.label, costs.miss + costs.alarm, strict=True):
        wrong = model.addVar(vtype="B", obj=cost)
        total = intercept + quicksum(row[j] * points[j] for j in np.flatnonzero(row))
        margin = total if event else -total
        model.addCons(margin >= EPSILON - big * wrong)
        model.addCons(margin <= EPSILON + big * (1 - wrong))
    model.hideOutput()
    model.setParams({"limits/time": seconds, "timing/clocktype": 1})
    model.optimize()
    objectives = [np.inf]
    for solution in model.getSols():
        found = np.rint([solution[value] for value in points])
        if np.count_nonzero(found) <= config.max_terms:
            penalty = config.c0 * np.count_nonzero(found) + c1 * np.abs(found).sum()
            objectives.append(costs.value(x @ found + round(solution[intercept])) + penalty)
    return min(objectives)


for name in sys.argv[2:] or [*TABLE_1, *REAL]:
    if name in TABLE_1:
        data = slim_set(sys.argv[1], name)
        config = slim_config(name, len(data.label))
    else:
        data, config = real_run(sys.argv[1], name)[-1], ScorecardConfig(inputs="values")
    fitted, seconds = timed_fit(config, data)
    plain = plain_objective(config, data, fitted.c1, max(seconds, 1.0))
    print(f"{name}: ours {fitted.objective:.4f} in {seconds:.1f} CPU s; plain MIP {plain:.4f}")
    verdict("  Objective less the plain MIP's", round(fitted.objective - plain, 9), at_most=0)
