"""The share of a run that goes on the account of the data, and on the checks that read it.

python benchmarks/checks.py

Two runs on one machine differ by more than that share, so each of those functions is timed inside
one run. A function that runs in a task counts for its thread's share of the machine. What the run
saves for `monitor` is timed too, and listed apart.
"""

import os
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import wraps
from inspect import isgeneratorfunction
from statistics import median

from harness import PAPER_PIPELINE, WORK, measure, paper_panel, verdict

SECONDS = Counter()


def timed(function, part):
    @wraps(function)
    def wrapper(*arguments, **keywords):
        started, result = time.perf_counter(), function(*arguments, **keywords)
        result = list(result) if isgeneratorfunction(function) else result
        is_alone = threading.current_thread() is threading.main_thread()
        SECONDS[part] += (time.perf_counter() - started) / (1 if is_alone else os.cpu_count())
        return result

    return wrapper


def run_once():
    import rareselect
    from rareselect import fit, pipeline
    from rareselect.evaluation import calendar_terms
    from rareselect.panel import index, nulls
    from rareselect.runs import job, stages
    from rareselect.sample import inputs

    parts = {
        "account": [(index, "summarise_periods", "merge_periods", "count_block", "with_entities")],
        "nulls": [(nulls.NullCounter, "table"), (stages, "null_findings")],
        "calendar": [
            (stages, "check_periods", "needed_gap"),
            (calendar_terms, "stretch_findings"),
        ],
        "values": [
            (index, "miscased_findings"),
            (inputs.Plan, "check_category"),
            (inputs, "request_findings", "count_codes"),
        ],
        "texts": [(job, "read_texts")],
        "statuses": [(fit, "measure_domain")],
        "leaks": [(stages, "screen_sample")],
        "references": [(pipeline, "measure_baseline")],
    }
    for part, places in parts.items():
        for owner, *names in places:
            for name in names:
                setattr(owner, name, timed(getattr(owner, name), part))
    observer = nulls.NullCounter.observer

    @contextmanager
    def timed_observer(*arguments):
        context = observer(*arguments)
        yield timed(timed(context.__enter__, "nulls")(), "nulls")
        timed(context.__exit__, "nulls")(None, None, None)

    nulls.NullCounter.observer = timed_observer
    rareselect.run(PAPER_PIPELINE, output=WORK / "runs" / "checks", fresh=True)
    print(*(f"{part}={seconds}" for part, seconds in SECONDS.items()))


def main():
    paper_panel()
    shares = []
    for _ in range(3):
        run = measure(__file__, "once")
        seconds = {k: float(v) for k, v in (pair.split("=") for pair in run.output.split())}
        print(f"{run.seconds:.1f} s:", ", ".join(f"{k} {v:.2f} s" for k, v in seconds.items()))
        references = seconds.pop("references")
        rest = run.seconds - references - sum(seconds.values())
        shares.append((sum(seconds.values()) / rest, references / rest))
    checks, references = map(median, zip(*shares, strict=True))
    verdict("Time that the checks add", checks, at_most=0.1)
    print(f"Time that the references for monitor add: {references:.3g}")


if __name__ == "__main__":
    run_once() if sys.argv[1:] == ["once"] else main()
