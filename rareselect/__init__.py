"""Find what predicts a rare event in a huge panel, and turn it into a scorecard.

The public surface is the names in `__all__`, and `rareselect.estimators`. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rareselect.errors import InputError

if TYPE_CHECKING:
    from rareselect.api import Evaluation, Run, check, load, run
    from rareselect.runs.check import Check
    from rareselect.runs.monitor import Monitoring

__all__ = ["Check", "Evaluation", "InputError", "Monitoring", "Run", "check", "load", "run"]

# Imported on first use, so that `rareselect --help` is quick and scoring loads no solver.
_HOMES = dict.fromkeys(__all__, "api") | {"Check": "runs.check", "Monitoring": "runs.monitor"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rareselect' has no attribute {name!r}")
    return getattr(import_module(f"rareselect.{_HOMES[name]}"), name)
