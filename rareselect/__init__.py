"""Find what predicts a rare event in a huge panel, and turn it into a scorecard.

The names in `__all__` are the whole public surface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rareselect.errors import InputError

if TYPE_CHECKING:
    from rareselect.api import Evaluation, Run, load
    from rareselect.pipeline import run

__all__ = ["Evaluation", "InputError", "Run", "load", "run"]

# Imported on first use, so that `rareselect --help` is quick and scoring loads no solver.
_HOMES = {"run": "pipeline", "load": "api", "Run": "api", "Evaluation": "api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rareselect' has no attribute {name!r}")
    return getattr(import_module(f"rareselect.{_HOMES[name]}"), name)
