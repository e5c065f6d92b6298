"""The tables of what a run read, what it left out, and the settings that it used."""

import json
from collections.abc import Mapping
from typing import Any

from rareselect.panel.labels import EVENT_FATES, EXCLUSIONS
from rareselect.report.table import HtmlTable, IntervalBar
from rareselect.report.view import View
from rareselect.report.wording import SPLITS, show

LONGEST_LIST = 30

Manifest = Mapping[str, Any]
Lines = list[list[str | IntervalBar]]


def row_counts(view: View) -> HtmlTable:
    manifest = view.run.manifest
    rows, events = manifest["rows"], manifest["events"]
    entities = ("entities", "event_entities") if view.model.data.keys.entity else ()
    blank = [""] * (1 + len(entities))
    lines: Lines = [["Read", show(rows["read"], ","), *blank]]
    reasons = EXCLUSIONS | {"fitted": "a model was fitted to"}
    for reason, count in (entry for entry in manifest["excluded"].items() if entry[1]):
        lines.append([f"Left out: rows that {reasons[reason]}", show(count, ","), *blank])
    for split, count in events.items():
        figures = rows[split], count, *(view.counts.get(split, {}).get(n, 0) for n in entities)
        lines.append([f"Left for {SPLITS[split]}", *(show(figure, ",") for figure in figures)])
    if "sample" in rows:
        lines.append(["Sampled from training, to fit", show(rows["sample"], ","), *blank])
    headings = ["Which rows", "Rows", "Events", "Entities", "Event entities"]
    return HtmlTable(headings[: 2 + len(blank)], lines, headings[:1])


def event_fates(manifest: Manifest) -> HtmlTable:
    counts, heading = manifest["event_rows"].items(), "Rows in which the event happens"
    lines: Lines = [[f"Those that {EVENT_FATES[fate]}", show(n, ",")] for fate, n in counts if n]
    return HtmlTable([heading, "Rows"], lines, [heading])


def ignored(manifest: Manifest) -> HtmlTable:
    lines: Lines = [[name, reason] for name, reason in manifest["ignored_features"].items()]
    return HtmlTable(["Feature", "Why"], lines[:LONGEST_LIST], ["Feature", "Why"])


def settings(manifest: Manifest) -> HtmlTable:
    """List the keys as `--set` spells them, without those that are unset or had no effect."""
    flat: dict[str, Any] = {}
    for section, keys in manifest["pipeline"].items():
        nested = isinstance(keys, dict)
        flat |= {f"{section}.{key}": keys[key] for key in keys} if nested else {section: keys}
    idle = _idle(flat, manifest)
    lines: Lines = [
        [key, json.dumps(value, ensure_ascii=False)]
        for key, value in flat.items()
        if value not in (None, [], {}) and key not in idle
    ]
    return HtmlTable(["Key", "Value"], lines, ["Key", "Value"])


def _idle(keys: Mapping[str, Any], manifest: Manifest) -> set[str]:
    """Return the keys that other keys left with nothing to do."""
    by, has_search = keys["split.by"], keys["selection.model"] != "none"
    is_panel = keys["data.entity"] and keys["data.time"]
    used = {
        "data.recurring": keys["data.horizon"],
        "features.summaries": keys["features.windows"],
        **dict.fromkeys(("features.lifetime", "features.carry_forward"), is_panel),
        **dict.fromkeys(("features.scale", "features.tails", "features.interactions"), has_search),
        "split.train_fraction": by == "entity",
        "split.column": by == "column",
        **dict.fromkeys(("split.validation_from", "split.gap"), by == "time"),
        "selection.fdr_level": has_search and keys["selection.threshold"] == "fdr",
        **dict.fromkeys((f"selection.{k}" for k in ("threshold", "max_terms")), has_search),
        "selection.backward": has_search,
        "scorecard.max_bands": keys["scorecard.inputs"] == "bands",
        "scorecard.pairs": keys["scorecard.inputs"] == "rules",
    }
    if not keys["scorecard.enabled"]:
        used |= {k: k == "scorecard.enabled" for k in keys if k.startswith("scorecard.")}
    elif not manifest["solver"]:
        solved = "c0", "c1", "time_limit", "max_terms", "points"
        used |= dict.fromkeys((f"scorecard.{key}" for key in solved), False)
    return {key for key, is_used in used.items() if not is_used}


def inputs(manifest: Manifest) -> HtmlTable:
    files = manifest["inputs"][:LONGEST_LIST]
    lines: Lines = [[f["path"], show(f["rows"], ","), show(f["size"], ",")] for f in files]
    return HtmlTable(["File", "Rows", "Bytes"], lines, ["File"])
