import pytest

pytest.register_assert_rewrite("tests.runs.harness")

from tests.runs.harness import each_job, job, logistic_job  # noqa: E402, F401
