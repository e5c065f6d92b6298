"""manifest.json: what was run, on what, with which libraries, and how it went."""

import datetime as dt
import platform
import re
from importlib.metadata import version
from typing import Any

from rareselect.config.sections import Pipeline
from rareselect.model.model import FORMAT_VERSION

_LIBRARIES = ("rareselect", "polars", "pyarrow", "dask", "numpy", "scipy", "cvxpy", "pyscipopt")
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?[^/]*=.*$")


def manifest_of(pipeline: Pipeline, rate: float, **findings: Any) -> dict[str, Any]:
    """The pipeline is recorded with its defaults filled in, and without credentials in URLs."""
    resolved = pipeline.model_dump(mode="json")
    resolved["data"]["horizon"] = pipeline.data.periods_ahead
    resolved["features"]["tails"] = pipeline.resolved_features.tails
    resolved["sample"]["non_event_rate"] = rate
    return {
        "status": "complete",
        "format_version": FORMAT_VERSION,
        "finished": dt.datetime.now(dt.UTC).isoformat(timespec="milliseconds"),
        **findings,
        "pipeline": _without_secrets(resolved),
        "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    }


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_without_secrets(entry) for entry in value]
    return _URL_SECRETS.sub("", value) if isinstance(value, str) and "://" in value else value
