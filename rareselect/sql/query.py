"""One query from the raw table to a saved model's score columns."""

from collections.abc import Mapping, Sequence

from sqlglot import ErrorLevel

from rareselect.config.data import OWN_LOG
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.steps import Steps
from rareselect.model.model import Model
from rareselect.model.scoring import score_columns
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.columns import chosen_columns
from rareselect.sql.joins import with_joins
from rareselect.sql.predictors import Builders, grade_columns, predictor_columns
from rareselect.sql.raw_columns import stored
from rareselect.sql.status import status


def scoring_query(
    model: Model,
    dialect: str,
    table: str,
    which: str | None = None,
    joins: Mapping[str, str] | None = None,
    columns: str | Sequence[str] | None = None,
) -> str:
    """Return a query with a row for each row of `table`: its keys, and then score `columns`.

    `which` is "scorecard" or "stepwise". By default it is the scorecard, if the run has one.
    `joins` names the table of each join whose columns `table` does not already hold. If `table`
    is a log, the query has a row for each row of its grid.
    """
    target = Target.named(dialect)
    model.data.require_joins(joins or {})
    steps = Steps(target, target.table(table))
    builders = _builders(SqlCalculator(steps, model.catalog, model.data.keys), model)
    names = chosen_columns(model, builders, which, columns)
    folded = set(map(target.folded, names))
    ours = {
        *score_columns(model),
        *(name for name in model.data.keys.names if target.folded(name) in folded),
    }
    outputs = {shown: stored(steps, name) for name, shown in model.data.keys.headings(ours).items()}
    outputs |= zip(model.data.keys.beside(names), (builders[name]() for name in names), strict=True)
    query = steps.query(outputs)
    tables = {**(joins or {}), **({OWN_LOG: table} if model.data.grid else {})}
    query = with_joins(query, target, model, tables)
    return query.sql(target.name, pretty=True, unsupported_level=ErrorLevel.RAISE)


def _builders(features: SqlCalculator, model: Model) -> Builders:
    """Return a function for each score column that the model has."""
    builders: Builders = {
        "status": lambda: status(features, model),
        "model_id": lambda: n.cast(n.text(model.model_id), "text"),
    }
    for predictor in model.predictors.values():
        builders |= predictor_columns(predictor, features)
    if model.grades:
        score = builders[model.lead.score_column]
        builders |= grade_columns(model.grades, features.steps.target, score)
    return builders
