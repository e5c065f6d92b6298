"""Check `selection.force` and `features.exclude`, against the schema and then the sample."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from rareselect.config.sections import Pipeline
from rareselect.errors import Finding, Problems, suggest
from rareselect.features.catalog import Catalog
from rareselect.features.kinds import KINDS, Feature, FeatureKind
from rareselect.features.kinds.lags import Change, Lag
from rareselect.features.kinds.windows import Window
from rareselect.features.names import InputNames, may_match_level
from rareselect.features.plan import Plan
from rareselect.features.scales import TAILS
from rareselect.features.spelling import NameIndex, level_test, squeezed, tail_name
from rareselect.features.terms import MOST_FACTORS, FactorNames, TermNotation, quoted

_LEVELS_SHOWN = 5


def check_requests(pipeline: Pipeline, plan: Plan, problems: Problems) -> None:
    """Note each forced term and each excluded pattern that the schema alone shows to be wrong."""
    config, patterns = pipeline.selection, plan.config.exclude
    if not config.force and not patterns:
        return
    names = InputNames.possible(plan, config.force)
    excluded = names.excluded(patterns)
    problems.add(*_pattern_faults(plan, names))
    usable = [n for n in names.references if n not in excluded and n not in plan.categories]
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
            problems.add(_refusal(text, plan, names.catalog, usable, usable))
    if (count := len(terms - {()})) > config.max_terms:
        problems.add(
            f"selection.force has {count} terms, but selection.max_terms = {config.max_terms} "
            f"counts them too. Raise it to {count} or more."
        )


def read_forced(
    force: Sequence[str],
    plan: Plan,
    catalog: Catalog,
    usable: Collection[str],
    private: Collection[str],
) -> tuple[list[FactorNames], list[str]]:
    """Return the forced terms that the `usable` inputs can make, and a refusal for each other one.

    The `private` levels may be personal data, so they are never suggested.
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
            shown = [name for name in usable if name not in private]
            refusals.append(_refusal(text, plan, catalog, usable, shown))
    return [term for term in terms if term], refusals


def idle_patterns(
    plan: Plan, names: InputNames, real: Collection[str], private: Collection[str]
) -> Iterator[Finding]:
    """Warn of each excluded pattern that fits none of the `real` names, which the sample gave."""
    for pattern in plan.config.exclude:
        if not any(name in real for name in names.matching(pattern)):
            hint = suggest(pattern, (n for n in names.references if n in real and n not in private))
            yield Finding(
                "empty_feature",
                f'features.exclude: "{pattern}" matches no feature that the sampled training rows '
                f"give, so it has no effect.{hint}",
            )


def _pattern_faults(plan: Plan, names: InputNames) -> Iterator[str]:
    for pattern in plan.config.exclude:
        key = f'features.exclude: "{pattern}"'
        known = (InputNames.possible(plan, [pattern]) if "'" in pattern else names).references
        readings = TermNotation(known).readings(pattern) if " * " in pattern else []
        if readings and len(readings[0]) > 1:
            yield f"{key} is a product, and only features can be excluded. Name one of its factors."
        elif not names.matching(pattern) and not any(
            may_match_level(pattern, category) for category in plan.categories
        ):
            hint = _barred(pattern, plan) or suggest(pattern, known)
            yield f"{key} matches no feature.{hint or ' Name them as terms.parquet does.'}"


def _refusal(
    text: str, plan: Plan, catalog: Catalog, usable: Collection[str], shown: Sequence[str]
) -> str:
    """Say why a text is not a term of the `usable` inputs. Only those `shown` may be suggested."""
    key, names = f'selection.force: "{text}"', InputNames.possible(plan, [text])
    readings = TermNotation(names.references).readings(text)
    if not readings:
        return f"{key} {_mistyped(text, plan, names, catalog, shown)}"
    name = next(name for name in readings[0] if name not in usable)
    (role, owner), subject = names.references[name], "it" if len(readings[0]) == 1 else f'"{name}"'
    if pattern := names.excluded(plan.config.exclude).get(name):
        return f'{key} cannot be forced: features.exclude has "{pattern}". Remove one of the two.'
    if role == "category":
        return f"{key} is no term: {subject} is a category. {_name_a_level(name, catalog, shown)}"
    hint = ""
    if role == "number":
        why = "is constant or all null, or is the history of a value that never changes,"
    elif role in TAILS:
        why = "is the tail of a feature with too few distinct values"
    else:
        why = "never holds, always holds, or is too rare to get an indicator"
        hint = suggest(name, (n for n in catalog.built_from(owner, "level", "code") if n in shown))
    return f"{key} cannot be forced: {subject} {why} in the sampled training rows.{hint}"


def _mistyped(
    text: str, plan: Plan, names: InputNames, catalog: Catalog, shown: Sequence[str]
) -> str:
    """Say which factor of a term names no possible input, and what it might have meant."""
    pieces, possible = [piece.strip() for piece in text.split("*")], NameIndex(names.references)
    unknown = [piece for piece in pieces if not possible.in_term(piece)]
    if not unknown:
        return f"has {len(pieces)} factors, and a term has at most {MOST_FACTORS}."
    piece = unknown[0]
    fault = "is no term." if len(pieces) == 1 else f'is no term: there is no feature "{piece}".'
    if why := _barred(piece, plan):
        return fault + why
    tails = NameIndex(tail_name(end, n) for n in names.with_role("number") for end in TAILS)
    if tails.in_term(piece):
        return f"{fault} A tail needs features.tails = true."
    for category in plan.categories:
        if squeezed(piece).lstrip("(").startswith(squeezed(f"{category} =")):
            return f"{fault} {_name_a_level(category, catalog, shown)}"
    hint = suggest(piece, (*shown, *plan.categories))
    hint = hint or suggest(text, (name for name in shown if "*" in name))
    return fault + (hint or " Write it as terms.parquet does, from columns that give features.")


def _name_a_level(category: str, catalog: Catalog, shown: Sequence[str]) -> str:
    levels = [name for name in catalog.built_from(category, "level") if name in shown]
    listed = ", ".join(f'"{n}"' for n in levels[:_LEVELS_SHOWN] or [level_test(category, "x")])
    return f"Name each level that must be in, as in {listed}."


def _barred(text: str, plan: Plan) -> str:
    """If the text mentions a column that gives no features, say why it gives none."""
    for name, why in plan.barred.items():
        if re.search(rf"(^|[(/])\s*{re.escape(name)}\s*($|[),/=]| is missing)", text):
            return f' Column "{name}" is {why}.'
    return ""


def request_findings(
    pipeline: Pipeline,
    plan: Plan,
    kept: Catalog,
    empty: Mapping[str, str],
    lengths: Sequence[Feature],
) -> Iterator[Finding]:
    """Warn of each feature that the pipeline names, and that can have no effect.

    `kept` has the features that the search may use. `empty` maps a feature with no information to
    "constant" or "all null". `lengths` has one feature for each kind and number of periods, and it
    is an empty one only if all of that kind and number are empty.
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
