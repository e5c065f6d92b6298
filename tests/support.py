"""Short ways to reach what a test needs from a run, whether or not it was saved."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from tempfile import TemporaryDirectory, mkdtemp

import rareselect
from rareselect.cli import app
from rareselect.panel.blocks import read_blocks
from rareselect.panel.index import build_index, divide
from rareselect.runs.score import score_to_frame
from rareselect.runtime import store
from rareselect.runtime.budget import MemoryBudget
from rareselect.runtime.engine import _Threads
from rareselect.source.dataset import open_data

_SAVED = TemporaryDirectory(prefix="rareselect-tests-")


@cache
def folder_of(run):
    """Return the run's folder. A run that was fitted in memory is saved on the first call."""
    return run.path or run.save(mkdtemp(dir=_SAVED.name)).path


def check_pipeline(pipeline, overrides=()):
    """Return what `rareselect.check` prints."""
    return str(rareselect.check(pipeline, overrides=overrides))


def score_files(run, data, output, overrides=(), start=None, end=None, joins=None):
    """Call `rareselect score` in this process, on a run or a folder. Return the rows scored."""
    folder = folder_of(run) if isinstance(run, rareselect.Run) else run
    line = ["score", folder, *(data if isinstance(data, list) else [data]), f"--output={output}"]
    line += [f"--set={each}" for each in overrides]
    line += [f"--{key}={at}" for key, at in (("start", start), ("end", end)) if at is not None]
    line += [f"--join={name}={path}" for name, paths in (joins or {}).items() for path in paths]
    with redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, line)), standalone_mode=False)
    return int(re.match(r"Scored ([\d,]+) rows", printed.getvalue())[1].replace(",", ""))


def scores_of(model, frame):
    """Score a frame with a model that was written by hand, and so has no run."""
    return score_to_frame(model, frame, {})


def indexed(frame, spec):
    """Index a small frame. Return its one block, each row's position in it, and the index."""
    with store.MemoryFolder(2**30) as memory, ThreadPoolExecutor(1) as pool:
        engine = _Threads(pool, 1, MemoryBudget(2**32))  # a whole engine is slower to start
        partitions, blocks = divide(open_data(frame), engine.budget, spec)
        index = build_index(engine, partitions, spec, blocks, f"{memory.location}/index")
        panel, scratch = index.over(partitions), f"{memory.location}/scratch"
        (pending,) = read_blocks(engine, panel, spec.inputs, scratch)
        block = pending.load()
    return block, block.index["row"].arg_sort().to_numpy(), index
