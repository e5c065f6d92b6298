"""The commands that apply a saved model, called in this process as the command line calls them."""

from rareselect.config.compute import ComputeConfig
from rareselect.config.load import absolute
from rareselect.panel.rows import WHOLE
from rareselect.runs.check import check_job
from rareselect.runs.folder import load_model
from rareselect.runs.job import prepare
from rareselect.runs.monitor import monitor_data
from rareselect.runs.score import score_to_folder


def check_pipeline(pipeline, overrides=()):
    return str(check_job(prepare(pipeline, overrides), needs_output=True))


def score_files(run, paths, output, compute=None, bounds=WHOLE, joins=None):
    model = load_model(absolute(run))
    return score_to_folder(model, paths, output, compute or ComputeConfig(), bounds, joins or {})


def monitor_files(run, paths, output, limit, compute=None, bounds=WHOLE, joins=None):
    model, compute = load_model(absolute(run)), compute or ComputeConfig()
    found = monitor_data(model, paths, output, limit, compute, bounds, joins or {})
    return {"stability": found.stability, "performance": found.performance}
