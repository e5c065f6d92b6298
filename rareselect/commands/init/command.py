"""`rareselect init`: draft a pipeline from the data."""

from rareselect.commands.options import Data
from rareselect.runtime import progress


def init(data: Data) -> None:
    """Print a commented starter pipeline for these files."""
    from rareselect.commands.init.starter import starter_pipeline

    with progress.shown():
        pipeline = starter_pipeline(data)
    print(pipeline, end="")
