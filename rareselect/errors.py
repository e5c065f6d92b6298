"""Errors that a user can fix. Any other exception is a fault of the machine or of rareselect."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """The pipeline, the data or a folder needs a change. The command exits with status 2."""


class PipelineError(InputError):
    """A key of the pipeline file, or an argument, is wrong."""


class DataError(InputError):
    """A data file, a column or a value is wrong."""


class ClusterError(Exception):
    """The Dask cluster cannot do the work. The command exits with status 1."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ` Did you mean "x"?` for the known name nearest to `name`, or an empty string."""
    folded = {candidate.casefold().strip(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold().strip(), folded, n=1, cutoff=0.6)
    return f' Did you mean "{folded[nearest[0]]}"?' if nearest else ""
