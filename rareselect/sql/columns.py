"""Choose which of the score columns a query returns."""

from collections.abc import Sequence

from rareselect.errors import PipelineError, suggest
from rareselect.model.model import Model
from rareselect.model.scoring import MODEL_COLUMNS, SCORE_COLUMNS
from rareselect.sql.status import status_columns

_OWNERS = {name: kind for kind, names in MODEL_COLUMNS.items() for name in names}
_OWNERS |= dict.fromkeys(("reasons", "scaled_score", "reason_codes"), "scorecard")


def chosen_columns(model: Model, which: str | None, asked: str | Sequence[str] | None) -> list[str]:
    """Return the columns that were `asked` for, as names, as "all" or as text with commas.

    The default is one model's score alone, which is what a released `INSERT ... SELECT` expects.
    A card with a scale or with worded reasons gives all its columns, and `status` too if that
    needs no further column of the table.
    """
    kinds = _kinds(model, which)
    offered = [
        name
        for name in SCORE_COLUMNS
        if _OWNERS.get(name, kinds[0]) in kinds
        and (name != "scaled_score" or (model.scorecard and model.scorecard.scaling))
    ]
    if asked is None:
        card = model.scorecard if kinds[0] == "scorecard" else None
        if not card or not (card.scaling or card.reasons):
            return [MODEL_COLUMNS[kinds[0]][0]]
        own = [name for name in offered if _OWNERS.get(name) != "stepwise"]
        catalog = model.catalog.only(card.card.features)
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
