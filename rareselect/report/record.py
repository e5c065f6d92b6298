"""The manifest, as tables: the rows dropped, the settings and the inputs."""

import json
from collections.abc import Mapping
from typing import Any

from rareselect.panel.labels import EXCLUSIONS
from rareselect.report.tables import HtmlTable
from rareselect.report.wording import SPLITS, show

LONGEST_LIST = 30

Manifest = Mapping[str, Any]


def rows(manifest: Manifest) -> HtmlTable:
    counts, events = manifest["rows"], manifest["events"]
    lines = [["Read", show(counts["read"], ","), ""]]
    for reason, count in manifest["excluded"].items():
        lines.append([f"Left out: rows that {EXCLUSIONS[reason]}", show(count, ","), ""])
    for split, count in events.items():
        lines.append([f"Left for {SPLITS[split]}", show(counts[split], ","), show(count, ",")])
    if "sample" in counts:
        lines.append(["Sampled from training, to fit", show(counts["sample"], ","), ""])
    return HtmlTable(["", "Rows", "Events"], lines, (0,))


def ignored(manifest: Manifest) -> HtmlTable:
    lines = [[name, reason] for name, reason in manifest["ignored_features"].items()]
    return HtmlTable(["Feature", "Why"], lines[:LONGEST_LIST], (0, 1))


def settings(manifest: Manifest) -> HtmlTable:
    """Keys as `--set` spells them. A key that is not set is left out."""
    flat: dict[str, Any] = {}
    for section, keys in manifest["pipeline"].items():
        nested = isinstance(keys, dict)
        flat |= {f"{section}.{key}": keys[key] for key in keys} if nested else {section: keys}
    lines = [[k, json.dumps(v, ensure_ascii=False)] for k, v in flat.items() if v is not None]
    return HtmlTable(["Key", "Value"], lines, (0, 1))


def inputs(manifest: Manifest) -> HtmlTable:
    files = manifest["inputs"][:LONGEST_LIST]
    lines = [[file["path"], show(file["rows"], ","), show(file["size"], ",")] for file in files]
    return HtmlTable(["File", "Rows", "Bytes"], lines, (0,))
