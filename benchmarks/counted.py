"""Run a command, and then print its tasks, the work files that it wrote and read, and its CPU time.

The time leaves out the first imports, which would flatter a ratio.
"""

import atexit
import json
import time

import rareselect.pipeline  # noqa: F401
from rareselect.cli import main
from rareselect.runtime import engine, store

counts = {"Tasks": [], "Files": [], "Reads": []}


def count(owner, name, kind, number=lambda *_: 1):
    original = getattr(owner, name)

    def counted(*arguments):
        counts[kind].append(number(*arguments))
        return original(*arguments)

    setattr(owner, name, counted)


def report(started):
    totals = {kind: sum(numbers) for kind, numbers in counts.items()}
    print(json.dumps(totals | {"CPU seconds": round(time.process_time() - started, 1)}))


count(engine, "_keys", "Tasks", lambda _, number: number)
count(store, "writing", "Files")
count(store, "reading", "Reads")
atexit.register(report, time.process_time())
main()
