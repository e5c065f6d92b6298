"""Say why a text is not a rule, and which rule or pipeline key would mend it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches

from rareselect.errors import PipelineError
from rareselect.features.kinds import KINDS, Lifetime, Window
from rareselect.features.spelling import fully_squeezed
from rareselect.model.totals import INTERCEPT
from rareselect.scorecard.parse import AND, NUMBER, RuleParser, match

_FORMS = (
    'Write "x >= 30", "(x < 1 or x is missing)", "x is not missing", "c = \'a\'" or '
    '"not (c = \'a\')", and join conditions with "and".'
)
# What people write for what a card spells another way, as patterns and their replacements.
_RESPELLINGS = (
    (r"=>", ">="),
    (r"=<", "<="),
    (r"\s*&&?\s*", " and "),
    (r"(?<=\d)[,_](?=\d{3}\b)", ""),
    (r"(?<=\d),(?=\d+\s*$)", "."),
    (rf"({NUMBER})\s*%\s*$", lambda found: f"{float(found[1]) / 100:.12g}"),
    (rf"^(.+?)\s+between\s+({NUMBER})\s+and\s+({NUMBER})", r"\1 >= \2 and \1 <= \3"),
    (rf"^\s*({NUMBER})\s*<(=?)\s*(.+?)\s*(<=?)\s*({NUMBER})", r"\3 >\2 \1 and \3 \4 \5"),
    (r"^(.+?)\s*(?:!=|<>)\s*('.*')\s*$", r"not (\1 = \2)"),
    (r"(?<![<>=!])=\s*'?([^\W\d][^'=()]*?)'?\s*$", r"= '\1'"),
    (r"\bis\s+(not\s+)?[mn]\w+\s*$", r"is \1missing"),
)
_OPENING = r"\s*(?:not\b\s*\(?|coalesce\s*\(|\()?\s*"
_TEST = r"\s*(?:[<>=!]|\bis\b|\bin\b|\bbetween\b)"


def why_unread(text: str, parser: RuleParser, barred: Mapping[str, str]) -> str:
    """Return a sentence or two on a text that `parser` cannot read.

    `barred` maps each column that no feature may read to the reason, such as "in data.exclude".
    """
    if get_close_matches(text.lower(), [INTERCEPT], cutoff=0.8):
        return f'Did you mean "{INTERCEPT}"?'
    mended = text
    for pattern, replacement in _RESPELLINGS:
        mended = re.sub(pattern, replacement, mended, flags=re.IGNORECASE)
    reasons, unknown = [], []
    for part in AND.split(mended):
        if _printed(part, parser):
            continue
        name = _subject(part, parser)
        if known := parser.names(name):
            reasons += _misused(known[0], part, parser)
        elif unbuilt := _unbuilt(name, parser, barred):
            return unbuilt
        elif name:
            unknown.append(f'There is no feature "{name}".')
            reasons.append(unknown[-1])
            if nearest := _nearest(name, parser):
                mended = re.sub(
                    rf"(?<!\w){re.escape(name)}(?!\w)", nearest.replace("\\", r"\\"), mended
                )
                reasons.append(f'The nearest is "{nearest}".')
    if rule := _printed(mended, parser):
        return " ".join([*dict.fromkeys(unknown), f'Did you mean "{rule}"?'])
    if re.search(r"\b(or|in)\b", text, re.IGNORECASE):
        reasons.append("For a choice of conditions, define it in features.derived and test that.")
    return " ".join(dict.fromkeys([*reasons, _FORMS]))


def _printed(text: str, parser: RuleParser) -> str | None:
    with suppress(PipelineError):
        rule = parser.parse(text)
        return rule.text if rule else None
    return None


def _subject(part: str, parser: RuleParser) -> str:
    """Return the text that stands where a condition has its feature's name."""
    if parser.names(part):
        return part
    if found := match(r"\s*coalesce\s*\((.*),[^,]*", part):
        return found[1].strip()
    found = match(rf"{_OPENING}(.*?)(?:{_TEST}.*)?", part)
    return found[1].strip() if found else part


def _nearest(name: str, parser: RuleParser) -> str | None:
    folded = {fully_squeezed(each).casefold(): each for each in parser.numbers | parser.categories}
    nearest = get_close_matches(fully_squeezed(name).casefold(), folded, n=1, cutoff=0.6)
    return folded[nearest[0]] if nearest else None


def _misused(name: str, part: str, parser: RuleParser) -> list[str]:
    if name in parser.categories:
        return [f'"{name}" is a category, which has levels and no order.']
    if parser.names(part):
        return [f'"{name}" needs a cut, or scorecard.inputs = "values" for points per unit.']
    if "'" in part.replace(name, ""):
        return [f'"{name}" is a number. To test its levels, list it in data.categorical.']
    return []


def _unbuilt(name: str, parser: RuleParser, barred: Mapping[str, str]) -> str | None:
    """If the name looks like a feature, say which pipeline key would build it or bars it."""
    if name in barred:
        return f'No rule may read "{name}": it is {barred[name]}.'
    key, sources = None, list[str]()
    call = match(r"(\w+)\s*\((.*?)(?:,\s*(\d+))?\s*\)", name)
    if call and (kind := KINDS.get(call[1])):
        sources = [call[2].strip()] if kind.sources else []
        if isinstance(kind, Lifetime):
            key = "features.lifetime = true"
        elif call[1] == "last":
            key = "features.carry_forward = true"
        elif call[3] and isinstance(kind, Window):
            key = f'{call[3]} in features.windows and "{kind.summary}" in features.summaries'
        elif call[3] and call[1] in ("lag", "change"):
            key = f"{call[3]} in features.{call[1]}s"
    elif name.count("/") == 1:
        sources = [side.strip() for side in name.split("/")]
        key = f'["{sources[0]}", "{sources[1]}"] in features.ratios'
    for source in sources:
        if not any(each in parser.numbers for each in parser.names(source)):
            return None if parser.names(source) else _unbuilt(source, parser, barred)
    return key and f'The pipeline does not build "{name}": that needs {key}.'
