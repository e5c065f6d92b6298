"""Run a command on this machine, and save what each of its passes over the data cost.

python benchmarks/counted.py COUNTS.json run PIPELINE ...

A pass is one graph of tasks. The total CPU time leaves out the first imports, which would flatter
a ratio.
"""

import atexit
import json
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from rareselect.runtime import engine, store

_counts, _lock = Counter(), threading.Lock()


def _add(**amounts):
    with _lock:
        _counts.update(amounts)


def _relayed(graph, name):
    """Return the senders and the receivers of each exchange, if the pass is of relays."""
    ways = {task.args[0].value[0] for task in graph.values()} if name == "relay" else ()
    return [(way.senders, way.receivers) for way in ways]


def count_passes():
    """Return a list, to which each later pass in this process adds its costs."""
    passes = []

    def reading(*arguments, original=store.reading, **named):
        _add(reads=1)
        return original(*arguments, **named)

    @contextmanager
    def writing(*arguments, original=store.writing, **named):
        with original(*arguments, **named) as file:
            yield file
            _add(files=1, bytes=file.tell())

    def hold(location, contents, original=store.hold):  # which a cluster would have to write
        _add(files=1, bytes=contents.size)
        original(location, contents)

    def compute(self, graph, keys, label, original=engine._Threads._compute):
        before, started, cpu = _counts.copy(), time.perf_counter(), time.process_time()
        results = original(self, graph, keys, label)
        names = [key.split("-")[0] for key in graph]
        if names:
            costs = {name: _counts[name] - before[name] for name in ("files", "reads", "bytes")}
            costs |= {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
            tasks = {"name": names[0], "items": names.count(names[0]), "tasks": len(names)}
            passes.append(tasks | costs | {"exchanges": _relayed(graph, names[0])})
        return results

    store.reading, store.writing, store.hold = reading, writing, hold
    engine._Threads._compute = engine._Threads._hold = compute
    return passes


def main():
    started, target, passes = time.perf_counter(), Path(sys.argv.pop(1)), count_passes()
    import rareselect.pipeline  # noqa: F401
    from rareselect import cli

    def save(imported):
        totals = {"Tasks": sum(each["tasks"] for each in passes)}
        totals |= {"Files": _counts["files"], "Reads": _counts["reads"]}
        totals["CPU seconds"] = round(time.process_time() - imported, 1)
        counts = {"totals": totals, "seconds": time.perf_counter() - started, "passes": passes}
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(json.dumps(counts))

    atexit.register(save, time.process_time())
    cli.main()


if __name__ == "__main__":
    main()
