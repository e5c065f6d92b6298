"""`rareselect score`: every row of new files, through a saved model."""

from collections.abc import Sequence

from rareselect.config.load import absolute
from rareselect.config.sections import ComputeConfig
from rareselect.model.batch import PART_NAME, score_source
from rareselect.model.scoring import describe, needed_columns
from rareselect.runs.folder import load_model
from rareselect.runs.output import Layout, claim
from rareselect.runtime.progress import log
from rareselect.runtime.start import start_engine
from rareselect.source.dataset import open_source

_LAYOUT = Layout(PART_NAME, "_SUCCESS")


def score_files(run: str, data: Sequence[str], output: str, compute: ComputeConfig) -> int:
    """Write the scores, and return their number."""
    model, source = load_model(absolute(run)), open_source([absolute(path) for path in data])
    source.require(needed_columns(model, source.columns))
    with claim(absolute(output), _LAYOUT) as folder, start_engine(compute, folder.lock) as engine:
        notes = score_source(engine, model, source, folder.scratch, folder.staged)
        folder.publish_alone()
    for warning in describe(model, notes):
        log.warning(warning)
    return source.rows
