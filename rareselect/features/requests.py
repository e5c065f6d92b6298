"""Check `selection.force` and `features.exclude`, first by the schema and then by the sample."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding, Problems, suggest
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import KINDS, Feature, FeatureKind
from rareselect.features.kinds.lags import Change, Lag
from rareselect.features.kinds.windows import Window
from rareselect.features.names import InputNames, may_match_level, squeezed
from rareselect.features.plan import Plan
from rareselect.features.terms import MOST_FACTORS, FactorNames, TermNotation, quoted

_LEVELS_SHOWN = 5


def check_requests(pipeline: Pipeline, plan: Plan, problems: Problems) -> None:
    """Note each forced term and each pattern that is wrong whatever the rows hold."""
    config, patterns = pipeline.selection, plan.config.exclude
    if not config.force and not patterns:
        return
    names = InputNames.possible(plan, config.force)
    excluded = names.excluded(patterns)
    problems.add(*_pattern_faults(plan, names))
    usable = [n for n in names.owners if n not in excluded and n not in plan.categories]
    if not usable:
        problems.add("features.exclude leaves no feature. Use narrower patterns.")
    if config.force and config.model == "none":
        problems.add(
            'selection.force has no effect with selection.model = "none". Remove one of them. '
            "To put a rule on the card, use scorecard.rules."
        )
        return
    notation, terms = TermNotation(usable), set[FactorNames]()
    for text in config.force:
        if readings := notation.readings(text):
            terms.add(readings[0])
        else:
            problems.add(_refusal(text, plan, notation, names, excluded.get, usable))
    if (count := len(terms - {()})) > config.max_terms:
        problems.add(
            f"selection.force has {count} terms, but selection.max_terms = {config.max_terms} "
            f"counts them too. Raise it to {count} or more."
        )


def read_forced(
    force: Sequence[str], plan: Plan, usable: Collection[str], private: Collection[str]
) -> tuple[list[FactorNames], list[str]]:
    """Return the distinct forced terms among the inputs that vary, and a refusal of each other.

    The `private` levels may be someone's own values, and are never suggested.
    """
    notation, terms, refusals = TermNotation(usable), dict[FactorNames, None](), []
    for text in force:
        readings = notation.readings(text)
        if len(readings) == 1:
            terms[readings[0]] = None
        elif readings:
            meanings = " or ".join(map(quoted, readings))
            refusals.append(f'selection.force: "{text}" could mean {meanings}. Write one of those.')
        else:
            names, shown = InputNames.possible(plan, force), [n for n in usable if n not in private]
            excluded = names.excluded(plan.config.exclude)
            refusals.append(_refusal(text, plan, notation, names, excluded.get, shown))
    return [term for term in terms if term], refusals


def idle_patterns(
    plan: Plan, names: InputNames, real: Collection[str], private: Collection[str]
) -> Iterator[Finding]:
    """Warn of each pattern that fits none of the `real` names, which the sample has given."""
    for pattern in plan.config.exclude:
        if not any(name in real for name in names.matching(pattern)):
            hint = suggest(pattern, (n for n in names.owners if n in real and n not in private))
            yield Finding(
                "empty_feature",
                f'features.exclude: "{pattern}" matches no feature that the sampled training rows '
                f"give, so it has no effect.{hint}",
            )


def _pattern_faults(plan: Plan, names: InputNames) -> Iterator[str]:
    notation = TermNotation(names.owners)
    for pattern in plan.config.exclude:
        key = f'features.exclude: "{pattern}"'
        spelled = (
            TermNotation(InputNames.possible(plan, [pattern]).owners) if "'" in pattern else None
        )
        readings = (spelled or notation).readings(pattern) if " * " in pattern else []
        if readings and len(readings[0]) > 1:
            yield f"{key} is a product, and only features can be excluded. Name one of its factors."
        elif not names.matching(pattern) and not any(
            may_match_level(pattern, category) for category in plan.categories
        ):
            hint = _barred(pattern, plan) or suggest(pattern, (spelled or notation).names)
            yield f"{key} matches no feature.{hint or ' Name them as terms.parquet does.'}"


def _refusal(
    text: str,
    plan: Plan,
    usable: TermNotation,
    names: InputNames,
    excluded_by: Callable[[str], str | None],
    shown: Sequence[str],
) -> str:
    """Say why a text is no term of the `usable` inputs, and which of those `shown` is nearest."""
    key, possible = f'selection.force: "{text}"', TermNotation(names.owners)
    readings = possible.readings(text)
    if not readings:
        return f"{key} {_mistyped(text, plan, possible, shown)}"
    name = next(name for name in readings[0] if name not in usable.names)
    owner, subject = names.owners[name], "it" if len(readings[0]) == 1 else f'"{name}"'
    if pattern := excluded_by(name):
        return f'{key} cannot be forced: features.exclude has "{pattern}". Remove one of the two.'
    if name in plan.categories:
        return f"{key} is no term: {subject} is a category. {_name_a_level(name, shown)}"
    if owner == name:
        why = "is constant or all null, or is the history of a value that never changes,"
    elif name.startswith((f"low({owner})", f"high({owner})")):
        why = "is the tail of a feature with too few distinct values"
    else:
        why = "never holds, always holds, or is too rare to get an indicator"
    hint = suggest(name, (n for n in shown if n.startswith(f"{owner} = "))) * (owner != name)
    return f"{key} cannot be forced: {subject} {why} in the sampled training rows.{hint}"


def _mistyped(text: str, plan: Plan, possible: TermNotation, shown: Sequence[str]) -> str:
    pieces = [piece.strip() for piece in text.split("*")]
    unknown = [piece for piece in pieces if not possible.factor(piece)]
    if not unknown:
        return f"has {len(pieces)} factors, and a term has at most {MOST_FACTORS}."
    piece = unknown[0]
    fault = "is no term." if len(pieces) == 1 else f'is no term: there is no feature "{piece}".'
    if why := _barred(piece, plan):
        return fault + why
    bare = squeezed(piece).lstrip("(")
    if bare.startswith(("low(", "high(")) and not plan.config.tails:
        return f"{fault} A tail needs features.tails = true."
    for category in plan.categories:
        if bare.startswith(squeezed(f"{category} =")):
            return f"{fault} {_name_a_level(category, shown)}"
    hint = suggest(piece, (*shown, *plan.categories))
    hint = hint or suggest(text, (name for name in shown if "*" in name))
    return fault + (hint or " Write it as terms.parquet does, from columns that give features.")


def _barred(text: str, plan: Plan) -> str:
    """Say why a column that the text names gives no feature, if it names such a one."""
    for name, why in plan.barred.items():
        if re.search(rf"(^|[(/])\s*{re.escape(name)}\s*($|[),/=]| is missing)", text):
            return f' Column "{name}" is {why}.'
    return ""


def _name_a_level(category: str, shown: Sequence[str]) -> str:
    levels = [name for name in shown if name.startswith(f"{category} = '")][:_LEVELS_SHOWN]
    listed = ", ".join(f'"{level}"' for level in levels or [f"{category} = 'x'"])
    return f"Name each level that must be in, as in {listed}."


def request_findings(
    pipeline: Pipeline,
    plan: Plan,
    kept: Catalog,
    empty: Mapping[str, str],
    lengths: Sequence[Feature],
) -> Iterator[Finding]:
    """Warn of each feature that the pipeline names, and that can have no effect.

    `empty` says of a feature that it is "constant" or "all null". `kept` has the features that
    the search may use. `lengths` has one of each kind and length, which is empty only if all are.
    """
    data, config, signs = pipeline.data, pipeline.features, pipeline.scorecard.signs
    listed = () if config.ratios == "all" else config.ratios
    ratios = (f for f in plan.catalog.features.values() if f.kind == "ratio")
    asked = {
        **dict.fromkeys(signs, "scorecard.signs"),
        **dict.fromkeys(data.categorical, "data.categorical"),
        **dict.fromkeys(data.numeric, "data.numeric"),
        **dict.fromkeys(config.derived, "features.derived"),
        **{ratio.name: "features.ratios" for ratio in ratios if ratio.sources in listed},
    }
    for name, key in asked.items():
        if name in empty:
            message = f'{key}: "{name}" is {empty[name]} in the sampled training rows.'
            yield Finding("empty_feature", f"{message} It has no effect: correct or remove it.")
        elif name in signs and name not in kept.features:
            yield Finding(
                "empty_feature",
                f'scorecard.signs: the sampled training rows give no feature "{name}" of its own, '
                f"so its sign has no effect.{suggest(name, kept.features)}",
            )
    for key, kind in (("lags", Lag), ("changes", Change), ("windows", Window)):
        of_kind = [f for f in lengths if _family(KINDS[f.kind]) is kind]
        for periods in sorted(set(getattr(config, key)) - ({1} if key == "windows" else set())):
            alike = [feature for feature in of_kind if feature.periods == periods]
            if all(feature.name in empty for feature in alike):
                why = (
                    "is null or constant for every column in the sampled training rows. Check "
                    "that entities have rows so far apart, in steps of data.period"
                    if alike
                    else "builds nothing, since no number varies within an entity"
                )
                yield Finding("empty_feature", f"features.{key}: {periods} {why}.")


def _family(kind: FeatureKind) -> type[FeatureKind]:
    return Window if isinstance(kind, Window) else type(kind)
