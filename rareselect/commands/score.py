"""`rareselect score`: write the scores of new data."""

from rareselect.commands.options import (
    Data,
    End,
    Joins,
    OutputFolder,
    RunFolder,
    Settings,
    Start,
)
from rareselect.runtime import progress


def score(
    run: RunFolder,
    data: Data,
    output: OutputFolder,
    overrides: Settings = None,
    start: Start = None,
    end: End = None,
    joins: Joins = None,
) -> None:
    """Score every row of new data into Parquet. --set takes the keys of [compute].

    With --start or --end, each entity gets one score in each period. --start latest refuses a
    period that is only partly loaded.
    """
    from rareselect.config.load import absolute, load_compute, load_joins
    from rareselect.panel.rows import Bounds
    from rareselect.runs.folder import load_model
    from rareselect.runs.score import score_to_folder

    with progress.shown():
        compute, tables = load_compute(overrides or ()), load_joins(joins)
        model = load_model(absolute(run))
        rows = score_to_folder(model, data, output, compute, Bounds(start, end), tables)
    print(f"Scored {rows:,} rows into {output}")
