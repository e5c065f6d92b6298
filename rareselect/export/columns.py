"""Choose which of the score columns a query returns."""

from collections.abc import Sequence

from rareselect.errors import PipelineError, suggest
from rareselect.export.status import status_columns
from rareselect.model.model import Model
from rareselect.model.scoring import MODEL_COLUMNS, SCORE_COLUMNS

_OWNERS = {name: kind for kind, names in MODEL_COLUMNS.items() for name in names}
_OWNERS |= dict.fromkeys(("reasons", "scaled_score", "reason_codes"), "scorecard")


def chosen_columns(model: Model, which: str | None, asked: str | Sequence[str] | None) -> list[str]:
    """Return the columns that were `asked` for, as names, as "all" or as text with commas.

    By default they are those of one model, with `status` if it needs no further column.
    """
    kinds = _kinds(model, which)
    offered = [
        name
        for name in SCORE_COLUMNS
        if _OWNERS.get(name, kinds[0]) in kinds
        and (name != "scaled_score" or (model.scorecard and model.scorecard.scaling))
    ]
    if asked is None:
        own = [name for name in offered if _OWNERS.get(name, kinds[0]) == kinds[0]]
        scorer = model.scorecard.card if model.scorecard and "points" in own else model.stepwise
        catalog = model.catalog.only(scorer.features if scorer else ())
        read = {*catalog.columns, *(model.keys.names if catalog.history else ())}
        return [name for name in own if name != "status" or set(status_columns(model)) <= read]
    given = [asked] if isinstance(asked, str) else asked
    names = list(dict.fromkeys(name.strip() for each in given for name in each.split(",")))
    if names == ["all"]:
        return offered
    for name in names or [""]:
        if name not in offered:
            why = _why_not(model, name, offered)
            raise PipelineError(f'--columns: {why} Give "all", or some of {", ".join(offered)}.')
    return names


def _kinds(model: Model, which: str | None) -> list[str]:
    """Return the models whose columns may be asked for. The first gives the default ones."""
    parts = {"scorecard": model.scorecard, "stepwise": model.stepwise}
    held = [name for name, part in parts.items() if part]
    if which is None:
        return held
    if which not in parts:
        raise PipelineError(f'--model: "{which}" is not one of {", ".join(parts)}.')
    if which not in held:
        raise PipelineError(f"--model: this run has no {which} model. Use --model {held[0]}.")
    return [which]


def _why_not(model: Model, name: str, offered: Sequence[str]) -> str:
    if name not in SCORE_COLUMNS:
        return f'"{name}" is not a score column.{suggest(name, offered)}'
    if (owner := _OWNERS[name]) not in model.probabilities:
        return f'"{name}" comes from the {owner} model, and this run has none.'
    if name == "scaled_score" and model.scorecard and not model.scorecard.scaling:
        return f'"{name}" needs scorecard.scaling, and this card has no scale.'
    return f'"{name}" comes from the {owner} model, which --model leaves out.'
