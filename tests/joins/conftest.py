from types import SimpleNamespace

import pytest

import rareselect
from tests.joins.book import make_book, prejoined, write_book
from tests.runs.harness import real_render  # noqa: F401
from tests.sql.databases import database, each_database  # noqa: F401


@pytest.fixture(scope="session")
def book(tmp_path_factory):
    """The three tables, their files, their pre-joined copy, and a run that joined them."""
    folder, tables = tmp_path_factory.mktemp("book"), make_book()
    pipeline = write_book(folder, *tables)
    panel, accounts, bureau = tables
    return SimpleNamespace(
        folder=folder,
        pipeline=pipeline,
        panel=panel,
        tables={"accounts": accounts, "bureau": bureau},
        joined=prejoined(*tables),
        run=rareselect.run(pipeline, output=folder / "run"),
    )
