import pytest

pytest.register_assert_rewrite("tests.runs.harness")

from tests.runs.harness import job  # noqa: E402, F401
