"""Choose which of the score columns a query returns."""

from collections.abc import Collection, Sequence

from rareselect.errors import PipelineError, suggest
from rareselect.model.model import Model
from rareselect.model.predictors import PREDICTORS
from rareselect.model.scoring import score_columns
from rareselect.sql.status import status_columns


def _owners(model: Model) -> dict[str, str]:
    """Return the predictor that each column comes from."""
    own = {column: name for name, kind in PREDICTORS.items() for column in kind.columns}
    return own | dict.fromkeys(model.grades.columns if model.grades else (), model.lead.name)


def chosen_columns(
    model: Model, available: Collection[str], which: str | None, asked: str | Sequence[str] | None
) -> list[str]:
    """Return the columns that were `asked` for, as names, as "all" or as text with commas.

    The default is every `available` column of the predictor `which`, or else of the model's
    lead. It includes `status` if that needs no column for the keys, the event or the population
    beyond those that the predictor reads.
    """
    kinds, chosen = _kinds(model, which), which or model.lead.name
    owners = _owners(model)
    offered = [n for n in score_columns(model) if n in available and owners.get(n, chosen) in kinds]
    if asked is None:
        own = [name for name in offered if owners.get(name, chosen) == chosen]
        catalog = model.catalog.only(model.predictors[chosen].features)
        read = {*catalog.columns, *(model.data.keys.names if catalog.history else ())}
        return [name for name in own if name != "status" or set(status_columns(model)) <= read]
    given = [asked] if isinstance(asked, str) else asked
    names = list(dict.fromkeys(name.strip() for each in given for name in each.split(",")))
    if names == ["all"]:
        return offered
    for name in names or [""]:
        if name not in offered:
            why = _why_not(model, name, available, offered)
            raise PipelineError(f'--columns: {why} Give "all", or some of {", ".join(offered)}.')
    return names


def _kinds(model: Model, which: str | None) -> list[str]:
    """Return the names of the predictors whose columns may be asked for."""
    held = list(model.predictors)
    if which is None:
        return held
    if which not in PREDICTORS:
        raise PipelineError(f'--model: "{which}" is not one of {", ".join(sorted(PREDICTORS))}.')
    if which not in held:
        raise PipelineError(
            f"--model: this run has no {which} model. Use --model {model.lead.name}."
        )
    return [which]


def _why_not(model: Model, name: str, available: Collection[str], offered: Sequence[str]) -> str:
    if name == "grade" and not model.grades:
        return '"grade" needs calibration.grades, and this run has none.'
    if name not in score_columns(model):
        return f'"{name}" is not a score column.{suggest(name, offered)}'
    if (owner := _owners(model)[name]) not in model.predictors:
        return f'"{name}" comes from the {owner} model, and this run has none.'
    if name not in available:
        return f'"{name}" needs scorecard.scaling, and this card has no scale.'
    return f'"{name}" comes from the {owner} model, which --model leaves out.'
