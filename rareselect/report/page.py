"""Fill the templates of the report, and of the summary that a notebook shows."""

from collections.abc import Callable
from functools import cache, partial

import jinja2
from markupsafe import Markup

from rareselect.evaluation.results import EvaluationResults
from rareselect.panel.exits import left_early_text
from rareselect.report import (
    card,
    challenge,
    characteristics,
    charts,
    fairness,
    fit,
    grades,
    performance,
    record,
    risk,
    svg,
    wording,
)
from rareselect.report.concerns import concerns
from rareselect.report.monitoring import MonitoringPage
from rareselect.report.periods import pooled_results
from rareselect.report.recalibration import BeforeAndAfter
from rareselect.report.view import View


def render(saved: EvaluationResults) -> str:
    """Return a run or an evaluation as one HTML page that refers to nothing outside itself."""
    return _fill("page.html", saved)


def render_summary(saved: EvaluationResults) -> str:
    """Return the report's first screen and the card, as a fragment of HTML."""
    return _fill("notebook.html", saved)


def render_monitoring(page: MonitoringPage) -> str:
    """Return what `monitor` found as one HTML page."""
    return _environment().get_template("monitoring.html").render(page=page, model=page.model)


def loaders() -> list[str | Callable[[], object]]:
    """Return what a report needs that does not depend on any result, for `preloading`."""
    environment = _environment()
    names = environment.list_templates(["html"])
    return [*svg.LIBRARIES, *(partial(environment.get_template, name) for name in names)]


def _fill(template: str, saved: EvaluationResults) -> str:
    view = View.of(saved)
    profiles = characteristics.profiles(view)
    change = BeforeAndAfter(view) if view.is_recalibration else None
    page = _environment().get_template(template)
    return page.render(
        view=view,
        model=view.model,
        manifest=saved.manifest,
        pipeline=saved.manifest["pipeline"] if view.is_fitted and not change else None,
        change=change,
        split=view.split_name,
        card=card.PrintedCard.of(view),
        profiles=profiles,
        concerns=[] if change and not change.has_outcomes else concerns(view, profiles),
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rareselect.report"),
        autoescape=True,
        optimized=False,  # each template is filled once, so folding its constants only costs time
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {name: getattr(wording, name) for name in ("show", "counted", "rate")}
    environment.globals |= {
        "challenge": challenge,
        "characteristics": characteristics,
        "charts": charts,
        "fairness": fairness,
        "fit": fit,
        "grades": grades,
        "left_early_text": left_early_text,
        "performance": performance,
        "record": record,
        "wording": wording,
        "risk_table": risk.risk,
        "pooled_results": pooled_results,
        "draw": lambda chart: Markup(svg.draw(chart)),
    }
    return environment
