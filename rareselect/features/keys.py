"""Check the keys of a pipeline that name features."""

from collections.abc import Collection, Iterator

from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError, suggest
from rareselect.features.patterns import matches
from rareselect.features.plan import Plan


def check_sign(name: str, plan: Plan) -> None:
    """Refuse a sign for something that can never be on the card."""
    catalog, known = plan.growing(), list(plan.numbers)
    known += catalog.add_sourceless(plan.config)
    for number in plan.numbers if name not in known else ():
        for has_nulls in (False, True):
            known += catalog.add_histories(number, plan.config, has_nulls=has_nulls)
    for column in plan.catalog.columns.values():
        known += [catalog.add("code", column.name, text=code) for code in column.codes]
    if name not in known and not name.startswith(tuple(f"{c} = '" for c in plan.categories)):
        hint = suggest(name, known)
        if name in plan.categories:
            hint = f" A category has no order; name a level, as in \"{name} = 'x'\"."
        raise PipelineError(f'scorecard.signs: there is no numeric feature "{name}".{hint}')


def wording_problems(pipeline: Pipeline, plan: Plan, columns: Collection[str]) -> Iterator[str]:
    """Yield a refusal for each key of the wording that fits no column, and no possible feature."""
    reasons, labels = pipeline.scorecard.reasons, pipeline.features.labels
    known = [*columns, *plan.config.derived, *_possible(plan)] if reasons or labels else []
    exact, levels = set(known), tuple(f"{name} = '" for name in plan.categories)

    def fits(key: str) -> bool:
        if key in exact or (key.startswith(levels) and key.endswith(("'", "*"))):
            return True
        return any(matches(key, name) for name in [*known, *(f"{each}*'" for each in levels)])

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


def _possible(plan: Plan) -> list[str]:
    """Name every feature that some data could give the plan, but for the levels of categories."""
    catalog = plan.growing()
    catalog.add_sourceless(plan.config)
    for number in plan.numbers:
        for has_nulls in (False, True):
            catalog.add_histories(number, plan.config, has_nulls=has_nulls)
    for name in list(catalog.features):
        catalog.add("missing", name)
    for column in plan.catalog.columns.values():
        for code in column.codes:
            catalog.add("code", column.name, text=code)
    return list(catalog.features)
