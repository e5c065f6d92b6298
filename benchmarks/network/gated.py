"""Run `rareselect` or `dask worker`, and stop at gates until the controlling script answers.

python gated.py client ARGUMENTS    a gate where each stage begins and ends
python gated.py worker ARGUMENTS    a gate before a task commits a file, and before it returns
python gated.py alone ARGUMENTS     no gates, for the run that the others are compared with

A gate prints a line and then reads one. So the script knows the stage that a task belongs to, and
can kill a worker at a known point of it.
"""

import sys
from contextlib import contextmanager

from rareselect import cli
from rareselect.runtime import exchange, store


def gate(*words):
    sys.stdout.write(f"\nGATE {' '.join(words)}\n")
    sys.stdout.flush()
    sys.stdin.readline()


def client():
    from rareselect.runtime.checkpoints import Stages

    def run(stages, name, *arguments, original=Stages.run, **named):
        gate("stage", stages.prefix + name)
        result = original(stages, name, *arguments, **named)
        gate("stage", "after", stages.prefix + name)
        return result

    Stages.run = run
    cli.main()


def worker():
    from distributed import get_worker
    from distributed.cli.dask_worker import main

    from rareselect.runtime import worker as tasks

    @contextmanager
    def writing(*arguments, original=store.writing, **named):
        with original(*arguments, **named) as file:
            yield file
            gate("write", get_worker().get_current_task())

    def run_task(*arguments, original=tasks.run_task):
        result = original(*arguments)
        gate("return", get_worker().get_current_task())
        return result

    store.writing, tasks.run_task = writing, run_task
    main()


if __name__ == "__main__":
    exchange.LANES = 2  # so that small data goes through relays, as large data does
    {"client": client, "worker": worker, "alone": cli.main}[sys.argv.pop(1)]()
