import pytest

from tests.life.book import true_run


@pytest.fixture(scope="session")
def true():
    return true_run()
