"""Fill the report's template from a run."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from rareselect.model.tree import decision_tree
from rareselect.report import charts, record, svg, tables, wording
from rareselect.report.view import View
from rareselect.runs.folder import Run, card_of

_HEADLINE_TOP = 0.05


def render(run: Run) -> str:
    """Return one HTML page that refers to nothing outside itself."""
    view = View.of(run)
    card = card_of(run) if view.has_card else None
    return _template().render(
        view=view,
        manifest=run.manifest,
        headlines=[_headline(view, model) for model in view.models],
        tree=card and decision_tree(card),
        takes_values=card and any(rule.value_of is not None for rule in card.rules),
        charts=charts,
        tables=tables,
        record=record,
        wording=wording,
        draw=lambda chart: Markup(svg.draw(chart)),
    )


def _headline(view: View, model: str) -> dict[str, Any]:
    top = view.rows(view.run.lift, model).filter(top_fraction=_HEADLINE_TOP)
    return view.rows(view.run.metrics, model).row(0, named=True) | top.row(0, named=True)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rareselect.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["show"] = wording.show
    return environment.get_template("page.html")
