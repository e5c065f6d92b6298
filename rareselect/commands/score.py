"""`rareselect score` puts every row of new files through a saved model."""

from collections.abc import Sequence
from functools import partial

from rareselect.config.load import absolute
from rareselect.config.sections import ComputeConfig
from rareselect.model.scoring import note_findings, score_block, scoring_spec
from rareselect.panel.blocks import read_blocks, write_rows
from rareselect.runs.folder import load_model
from rareselect.runs.new_data import NewData, TablePaths
from rareselect.runs.output import Layout

_LAYOUT = Layout(r"scores-\d+\.parquet", "_SUCCESS")


def score_files(
    run: str,
    paths: Sequence[str],
    output: str,
    compute: ComputeConfig,
    joins: TablePaths | None = None,
) -> int:
    """Write a score for each row, in the order of the data, and return their number."""
    data = NewData.open(load_model(absolute(run)), paths, joins)
    model, spec = data.model, scoring_spec(data.model)
    with data.indexed(spec, output, _LAYOUT, compute) as (engine, folder, _, panel):
        blocks = read_blocks(engine, panel, spec.inputs, folder.scratch)
        score, keys = partial(score_block, model), data.unlabelled.keys
        notes = write_rows(engine, panel, blocks, score, keys, f"{folder.staged}/scores")
        data.findings.extend(note_findings(model, notes))
    return data.source.rows
