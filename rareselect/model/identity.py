"""Digests of a model, which depend on its meaning and not on how or where it was saved."""

import hashlib
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rareselect.model.wording import rule_wording
from rareselect.panel.joins.spec import needed_joins

if TYPE_CHECKING:
    from rareselect.model.model import Model

_DIGITS = 12
_DECIDING = {
    "keys",
    "outcome",
    "population",
    "event_lapses",
    "catalog",
    "stepwise",
    "past",
    "joins",
}


def identify(model: "Model") -> str:
    """Return a digest of all that decides the score columns, and of nothing else."""
    read = [*model.scored_columns, *model.keys.names, *model.outcome.names]
    joins = needed_joins(model.joins, read, model.keys.time)
    bare = tuple(replace(join, matched=None, cadence=None) for join in joins)
    parts = _plain(model.model_copy(update={"joins": bare}), _DECIDING)
    if scorecard := model.scorecard:
        parts |= _plain(model, {"scorecard": {"card", "risk"}}) | {
            "means": [(count.rows, count.mean) for count in scorecard.counts],
            "scaled": scorecard.scaling and scorecard.scaling.points,
            "reasons": rule_wording(scorecard.card, model.catalog, scorecard.reasons),
        }
    return _digest(parts)


def seal(model: "Model") -> str:
    """Return a digest of a card and its features, with the counts and scale that it was given."""
    assert model.scorecard, "only a card is sealed"
    own = model.model_copy(update={"catalog": model.catalog.only(model.scorecard.card.features)})
    return _digest(_plain(own, {"catalog": True, "scorecard": {"card", "counts", "scaling"}}))


def _plain(model: "Model", include: Any) -> dict[str, Any]:
    """Leave out fields at their defaults, so that a later release may add one."""
    parts: dict[str, Any] = json.loads(
        model.model_dump_json(include=include, exclude_defaults=True, warnings=False)
    )
    return parts


def _digest(parts: dict[str, Any]) -> str:
    def number(text: str) -> float:  # 3 and 3.0 are one number
        return int(value) if (value := float(text)).is_integer() else value

    text = json.dumps(json.loads(json.dumps(parts), parse_float=number), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]
