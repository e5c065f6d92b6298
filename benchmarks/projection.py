"""Estimate the time of a measured run on a cluster, and print it as a table in Markdown.

python benchmarks/projection.py benchmarks/work/runs/narrow_1000000000.counts.json

`scale.py narrow` saves those counts, and counted.py saves them for any other run. The rates of the
scheduler and of the file system are assumptions, which the options change.
"""

import argparse
import json
import math
from pathlib import Path

from rareselect.runtime.exchange import LANES, relay_teams


def on_cluster(measured, threads):
    """Return a pass's costs with so many threads. Only an exchange's relays depend on that."""
    if not (exchanges := measured["exchanges"]):
        return measured
    teams = [relay_teams(senders, threads // len(exchanges)) for senders, _ in exchanges]
    relays, before = LANES * sum(teams), measured["items"] / LANES / len(exchanges)
    # Each receiver reads one file of each team, in the next pass.
    more = sum(size * (count - before) for (_, size), count in zip(exchanges, teams, strict=True))
    changed = dict.fromkeys(("items", "tasks", "files"), relays)
    return measured | changed | {"reads": measured["reads"] + round(more)}


def computing(passes, threads):
    """A pass runs in waves of equal tasks, and its last wave leaves some threads idle."""
    return sum(math.ceil(each["items"] / threads) * each["cpu"] / each["items"] for each in passes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path)
    parser.add_argument("--workers", type=int, default=100)
    parser.add_argument("--cores", type=int, default=2, help="of each worker")
    parser.add_argument("--gigabytes", type=float, default=10, help="that the store moves a second")
    parser.add_argument("--opens", type=int, default=20_000, help="of files, a second")
    parser.add_argument("--tasks", type=int, default=1000, help="that the scheduler runs a second")
    parser.add_argument("--round-trip", type=float, default=0.02, help="of a pass, in seconds")
    given = parser.parse_args()
    counts, threads = json.loads(given.counts.read_text()), given.workers * given.cores
    passes = [on_cluster(each, threads) for each in counts["passes"]]
    cpu, tasks, files, reads, size = (
        sum(each[name] for each in passes) for name in ("cpu", "tasks", "files", "reads", "bytes")
    )
    rows = [
        (f"{cpu:,.0f} core-seconds in tasks", f"{threads} cores", computing(passes, threads)),
        (
            f"{size / 1e9:,.1f} GB of work files, written and then read",
            f"{given.gigabytes:g} GB a second",
            2 * size / 1e9 / given.gigabytes,
        ),
        (
            f"{files:,} files, and {reads:,} reads of them",
            f"{given.opens:,} a second",
            (files + reads) / given.opens,
        ),
        (f"{tasks:,} tasks", f"{given.tasks:,} a second", tasks / given.tasks),
        (f"{len(passes):,} passes", f"{given.round_trip} s each", len(passes) * given.round_trip),
        (
            "Start-up, the card, the report and all else between passes",
            "as measured",
            counts["seconds"] - sum(each["seconds"] for each in passes),
        ),
    ]
    print("| Work | Rate | Time |\n|---|---|---|")
    for work, rate, seconds in rows:
        print(f"| {work} | {rate} | {seconds:,.0f} s |")
    total = sum(seconds for *_, seconds in rows)
    print(f"\nWith no overlap, that is {total:,.0f} s, against {counts['seconds']:,.0f} s here.")


if __name__ == "__main__":
    main()
