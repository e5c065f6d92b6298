import pytest

from tests.grades.loans import fates, panel


@pytest.fixture(scope="session")
def loans():
    """Loans that default ten times as often as usual, so that a few show every effect."""
    return fates(1500, months=24, rate=0.03)


@pytest.fixture(scope="session")
def book(loans):
    return panel(loans)
