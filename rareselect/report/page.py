"""Fill the templates of the report, and of the summary that a notebook shows."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from rareselect.model.tree import decision_tree
from rareselect.report import charts, svg, tables, wording
from rareselect.report.view import View
from rareselect.runs.folder import SavedEvaluation, model_of

_HEADLINE_TOP = 0.05


def render(saved: SavedEvaluation) -> str:
    """Return a run or an evaluation as one HTML page that refers to nothing outside itself."""
    return _fill("page.html", saved)


def render_summary(saved: SavedEvaluation) -> str:
    """Return the card and the headline figures, as a fragment of HTML."""
    return _fill("summary.html", saved)


def _fill(template: str, saved: SavedEvaluation) -> str:
    view, model = View.of(saved), model_of(saved)
    card = model.scorecard.card if model.scorecard and view.has_card else None
    page = _environment().get_template(template)
    return page.render(
        view=view,
        manifest=saved.manifest,
        keys=model.keys,
        outcome=model.outcome,
        population=model.population,
        cluster=model.group.name if model.group else "entity",
        headlines=[_headline(view, name) for name in view.models],
        tree=card and decision_tree(card),
        takes_values=card and any(rule.value_of is not None for rule in card.rules),
        charts=charts,
        tables=tables,
        wording=wording,
        draw=lambda chart: Markup(svg.draw(chart)),
    )


def _headline(view: View, model: str) -> dict[str, Any]:
    top = view.rows(view.run.lift, model).filter(top_fraction=_HEADLINE_TOP)
    return view.rows(view.run.metrics, model).row(0, named=True) | top.row(0, named=True)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rareselect.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["show"] = wording.show
    return environment
