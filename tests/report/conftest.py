import pytest

from rareselect.report import svg
from rareselect.report.page import render


@pytest.fixture(scope="session")
def drawn(real_draw):
    """Render a run with its real charts."""

    def page(run):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(svg, "draw", real_draw)
            return render(run)

    return page
