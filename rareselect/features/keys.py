"""Check the keys of `scorecard.signs`, `scorecard.reasons` and `features.labels`."""

from collections.abc import Collection, Iterator

from rareselect.config.sections import Pipeline
from rareselect.errors import suggest
from rareselect.features.names import InputNames
from rareselect.features.plan import Plan
from rareselect.features.spelling import level_prefix, level_test, matches


def sign_problems(pipeline: Pipeline, plan: Plan) -> Iterator[str]:
    """Yield a refusal for each sign that is given to something that can never be on the card."""
    # A derived value that is not in the plan has a refusal of its own already.
    settled = {*plan.numbers, *(plan.config.derived.keys() - plan.catalog.features.keys())}
    names = [name for name in pipeline.scorecard.signs if name not in settled]
    known = InputNames.possible(plan).with_role("number", "code") if names else []
    for name in names:
        if name not in known and not _begins_level(name, plan):
            hint, example = suggest(name, known), level_test(name, "x")
            if name in plan.categories:
                hint = f' A category has no order; name a level, as in "{example}".'
            yield f'scorecard.signs: there is no numeric feature "{name}".{hint}'


def wording_problems(pipeline: Pipeline, plan: Plan, columns: Collection[str]) -> Iterator[str]:
    """Yield a refusal for each key of a wording that fits no column and no possible feature."""
    reasons, labels = pipeline.scorecard.reasons, pipeline.features.labels
    if not reasons and not labels:
        return
    catalog = InputNames.possible(plan).catalog
    for name in plan.columns:  # which include the dates that only derived values read
        catalog.add("missing", name)
    known = dict.fromkeys([*columns, *plan.config.derived, *catalog.features])
    any_level = [level_test(category, "*") for category in plan.categories]

    def fits(key: str) -> bool:
        if key in known or (_begins_level(key, plan) and key.endswith(("'", "*"))):
            return True
        return any(matches(key, name) for name in [*known, *any_level])

    def fits_parts(key: str) -> bool:
        words = key.split(" and ")
        halves = ((" and ".join(words[:k]), " and ".join(words[k:])) for k in range(1, len(words)))
        return fits(key) or any(fits(first) and fits_parts(rest) for first, rest in halves)

    for title, given in (("scorecard.reasons", reasons), ("features.labels", labels)):
        for key, text in given.items():
            if not (fits_parts(key) if given is reasons else fits(key)):
                wrong = next((part for part in key.split(" and ") if not fits(part)), key)
                yield f'{title}: "{key}" matches no column or feature.{suggest(wrong, known)}'
            if "\0" in text:
                yield f'{title}: the wording of "{key}" holds a NUL, which SQL cannot. Remove it.'


def _begins_level(text: str, plan: Plan) -> bool:
    return text.startswith(tuple(map(level_prefix, plan.categories)))
