from tests.runs.harness import banded_job, each_job, job, logistic_job, real_render  # noqa: F401
