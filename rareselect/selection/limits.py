"""The limits on the number of candidates that one run can search."""

from rareselect.errors import PipelineError
from rareselect.runtime.budget import MemoryBudget
from rareselect.selection.gram import count_candidates

MOST_CANDIDATES = 100_000_000
BYTES_PER_CANDIDATE = 80  # running sums, bounds and their temporaries


def require_room(features: int, interactions: int, budget: MemoryBudget) -> None:
    """Raise `PipelineError`, naming the keys to change, if there are too many candidates."""
    candidates = count_candidates(features, interactions)
    needed = candidates * BYTES_PER_CANDIDATE
    if candidates > MOST_CANDIDATES:
        problem, remedy = f"the limit is {MOST_CANDIDATES:,}", ""
    elif needed > budget.resident:
        problem = f"compute.memory_limit has room for {budget.resident // BYTES_PER_CANDIDATE:,}"
        remedy = f", or {budget.advice(4 * needed)}"  # a quarter is for the candidates
    else:
        return
    raise PipelineError(
        f"About {features:,} features make {candidates:,} candidates, and {problem}. Use fewer "
        "features.lags, changes, windows or ratios, more data.exclude, or "
        f"features.interactions = 1{remedy}."
    )
