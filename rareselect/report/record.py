"""The manifest, as tables: the rows dropped, the settings and the inputs."""

import json
from collections.abc import Mapping
from typing import Any

from rareselect.report.tables import Table
from rareselect.report.wording import EXCLUSIONS, SPLITS, show

LONGEST_LIST = 30

Manifest = Mapping[str, Any]


def rows(manifest: Manifest) -> Table:
    counts, events = manifest["rows"], manifest["events"]
    lines = [["Read", show(counts["read"], ","), ""]]
    for reason, count in manifest["excluded"].items():
        lines.append([f"Dropped: {EXCLUSIONS.get(reason, reason)}", show(count, ","), ""])
    for split, name in SPLITS.items():
        lines.append([f"Left for {name}", show(counts[split], ","), show(events[split], ",")])
    lines.append(["Sampled from training, to fit", show(counts["sample"], ","), ""])
    return Table(["", "Rows", "Events"], lines, (0,))


def ignored(manifest: Manifest) -> Table:
    lines = [[name, reason] for name, reason in manifest["ignored_features"].items()]
    return Table(["Feature", "Why"], lines[:LONGEST_LIST], (0, 1))


def settings(manifest: Manifest) -> Table:
    """Keys as `--set` spells them. A key that is not set is left out."""
    flat: dict[str, Any] = {}
    for section, keys in manifest["pipeline"].items():
        nested = isinstance(keys, dict)
        flat |= {f"{section}.{key}": keys[key] for key in keys} if nested else {section: keys}
    lines = [[k, json.dumps(v, ensure_ascii=False)] for k, v in flat.items() if v is not None]
    return Table(["Key", "Value"], lines, (0, 1))


def inputs(manifest: Manifest) -> Table:
    files = manifest["inputs"][:LONGEST_LIST]
    lines = [[file["path"], show(file["rows"], ","), show(file["size"], ",")] for file in files]
    return Table(["File", "Rows", "Bytes"], lines, (0,))
