"""`rareselect init`: draft a pipeline from the data."""

from rareselect.commands.options import Data


def init(data: Data) -> None:
    """Print a commented starter pipeline for these files."""
    from rareselect.commands.init.starter import starter_pipeline

    print(starter_pipeline(data), end="")
