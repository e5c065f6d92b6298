"""Solve a cvxpy program with SCIP from a checked start, within limits, and stop on a signal."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.reductions.solvers.conic_solvers.scip_conif import SCIP
from pyscipopt import SCIP_PARAMSETTING

from rareselect.scorecard.problem import Deadline, Solution
from rareselect.scorecard.result import Scope, SolverReport, Status

_POLL_SECONDS = 0.05
_STATUS: dict[str, Status] = {
    "optimal": "optimal",
    "totalnodelimit": "node_limit",
    "timelimit": "time_limit",
}


@dataclass(frozen=True)
class MipResult:
    """The outcome of SCIP's search of a box."""

    solution: Solution  # the better of the start and SCIP's card, judged on its rounded integers
    status: Status
    bound: float  # no card in the box has a lower objective
    exact: bool  # false if a margin or SCIP's tolerances make `status` and `bound` approximate

    def report(self, objective: float, deadline: Deadline, *, whole: bool = False) -> SolverReport:
        """Say how the MIP ended. `whole` is whether its box held every candidate card."""
        scope: Scope = "global" if whole else "restricted"
        shortfall = objective - self.bound
        return SolverReport(
            status="time_limit" if deadline.exceeded else self.status,
            gap=shortfall / objective if shortfall > 1e-9 else 0.0,
            scope=scope if self.exact else "approximate",
        )


@dataclass
class Program:
    """A MIP under construction. Each variable comes with its value at the start."""

    constraints: list[Any] = field(default_factory=list)
    start: dict[int, Any] = field(default_factory=dict)

    def variable(self, start: Any, **kind: bool) -> Any:
        variable = cp.Variable(len(start), **kind)
        self.start[variable.id] = np.asarray(start, dtype=np.float64)
        return variable

    def solve(self, objective: Any, nodes: int, deadline: Deadline) -> tuple[Status, float]:
        """Minimise an objective that has no constant. Return the status and the lower bound."""
        solver = _StartedScip(self.start, nodes, deadline)
        cp.Problem(cp.Minimize(objective), self.constraints).solve(solver=solver)
        return solver.status, solver.bound


class _StartedScip(SCIP):  # type: ignore[misc]
    """cvxpy's SCIP interface with a start, its own limits, and a solve that signals can stop."""

    def __init__(self, start: dict[int, Any], nodes: int, deadline: Deadline) -> None:
        super().__init__()
        self._start = start
        self._nodes = nodes
        self._deadline = deadline
        self.status: Status = "time_limit"
        self.bound = -np.inf

    def name(self) -> str:
        return "STARTED_SCIP"

    def _solve(
        self, model: Any, variables: list[Any], constraints: Any, data: Any, dims: Any
    ) -> dict[str, Any]:
        start = model.createSol()
        for identity, first in data[settings.PARAM_PROB].var_id_to_col.items():
            for offset, value in enumerate(self._start[identity]):
                model.setSolVal(start, variables[first + offset], value)
        if not (model.checkSol(start, printreason=False, original=True) and model.addSol(start)):
            raise RuntimeError("SCIP refused the local search's card as its start.")

        model.setPresolve(SCIP_PARAMSETTING.FAST)
        model.setHeuristics(SCIP_PARAMSETTING.OFF)
        model.setSeparating(SCIP_PARAMSETTING.OFF)
        model.setParams(
            {
                "limits/totalnodes": self._nodes,
                "limits/time": min(self._deadline.seconds_left(), 1e9),
                "branching/pscost/priority": 100_000,
                "numerics/feastol": 1e-7,
                "misc/catchctrlc": False,
            }
        )
        _optimise(model)
        if model.getStatus() not in _STATUS or not model.getNSols():
            raise RuntimeError(f'SCIP stopped with status "{model.getStatus()}" and no card.')
        self.status, self.bound = _STATUS[model.getStatus()], model.getDualbound()
        best = model.getBestSol()
        return {
            "status": settings.OPTIMAL,  # makes cvxpy unpack the card; self.status has the truth
            "value": model.getSolObjVal(best),
            "primal": np.array([best[variable] for variable in variables]),
            settings.SOLVE_TIME: model.getSolvingTime(),
            settings.NUM_ITERS: 0,
        }


def _optimise(model: Any) -> None:
    """Solve in another thread, so that this one can run signal handlers and stop the solve."""
    with ThreadPoolExecutor(1) as pool:
        solve = pool.submit(model.optimizeNogil)
        try:
            while not solve.done():
                wait([solve], _POLL_SECONDS)
        finally:
            # SCIP clears an interrupt that arrives before it starts, so keep asking.
            while not solve.done():
                model.interruptSolve()
                wait([solve], _POLL_SECONDS)
        solve.result()
