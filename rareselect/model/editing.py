"""Print a banded card as the `[scorecard.bands]` table that gives the same card again."""

import json
import re
from collections.abc import Iterable

from rareselect.model.bands import Characteristic
from rareselect.model.card import Card
from rareselect.model.records import number_text


def bands_toml(card: Card) -> str | None:
    """Return the table for a pipeline file, or None if the card has no bands."""
    if not card.characteristics:
        return None
    return "\n".join(
        [
            "# To keep exactly this card, also put search = false and "
            f"intercept = {card.intercept} under [scorecard].",
            "[scorecard.bands]",
            *(f"{_key(each.feature)} = {_entry(each)}" for each in card.characteristics),
        ]
    )


def _entry(each: Characteristic) -> str:
    keys = {}
    if each.groups is not None:
        keys["groups"] = _array(_array(map(_text, group)) for group in each.groups)
    elif each.cuts and not each.is_flag:
        keys["cuts"] = _array(
            _text(f"> {number_text(cut)}") if is_strict else number_text(cut)
            for cut, is_strict in each.edges
        )
    *coded, missing = each.points[each.value_bands :]
    keys["points"] = _array(map(str, each.points[: each.value_bands]))
    if each.codes:
        keys["codes"] = _table(dict(zip(map(_text, each.codes), map(str, coded), strict=True)))
    is_neutral = missing == 0 and each.bands[-1].is_neutral
    return _table(keys | {"missing": _text("neutral") if is_neutral else str(missing)})


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)


def _text(text: str) -> str:
    """Return a TOML string. JSON's escapes are TOML's too, but TOML also forbids a bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _array(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _table(keys: dict[str, str]) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in keys.items()) + " }"
