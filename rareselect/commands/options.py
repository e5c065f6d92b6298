"""The arguments and options that several commands share."""

from typing import Annotated

import typer

PipelineFile = Annotated[str, typer.Argument(metavar="PIPELINE", help="A pipeline file.")]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its model.json.")]
Data = Annotated[
    list[str], typer.Argument(metavar="DATA", help="Parquet files, folders, globs or URLs.")
]


OutputFolder = Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")]
Start = Annotated[
    str | None, typer.Option(metavar="P", help="The first period to write, or latest.")
]


End = Annotated[str | None, typer.Option(metavar="P", help="The last period to write, or latest.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="section.key=VALUE", help="Replace a key; may be repeated."),
]


Joins = Annotated[
    list[str] | None,
    typer.Option("--join", metavar="NAME=PATH", help="Where a joined table is; may be repeated."),
]
