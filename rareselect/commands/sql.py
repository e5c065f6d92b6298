"""`rareselect sql`: print a saved model as one query."""

from typing import Annotated

import typer

from rareselect.commands.options import (
    RunFolder,
)
from rareselect.errors import PipelineError
from rareselect.runtime import progress


def sql(
    run: RunFolder,
    dialect: Annotated[str, typer.Option(help="duckdb, postgres, spark, bigquery or snowflake.")],
    table: Annotated[str, typer.Option(help="The raw table, such as schema.accounts.")],
    model: Annotated[str | None, typer.Option(help="scorecard or stepwise.")] = None,
    joins: Annotated[
        list[str] | None,
        typer.Option("--join", metavar="NAME=TABLE", help="A joined table; may be repeated."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,NAME",
            help="What to return after the keys: all, or some of points, points_probability, "
            "reasons, scaled_score, reason_codes, score, probability, status and model_id. By "
            "default, the points or the score; a card with a scale or worded reasons gives all its "
            "columns, and status if that reads no further column.",
        ),
    ] = None,
) -> None:
    """Print one query that gives the raw table its score, probability and reason codes."""
    from rareselect.config.load import absolute, load_joins
    from rareselect.runs.folder import load_model
    from rareselect.sql.query import scoring_query

    places = load_joins(joins)
    if twice := [name for name, tables in places.items() if len(tables) > 1]:
        raise PipelineError(f'--join names two tables for "{twice[0]}". Give one.')
    tables = {name: place for name, (place,) in places.items()}
    with progress.shown():
        query = scoring_query(load_model(absolute(run)), dialect, table, model, tables, columns)
    print(query)
