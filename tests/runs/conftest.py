import pytest

pytest.register_assert_rewrite("tests.runs.harness")

from tests.runs.harness import banded_job, each_job, job, logistic_job, real_render  # noqa: E402, F401
