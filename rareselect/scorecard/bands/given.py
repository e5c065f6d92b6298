"""Check `scorecard.bands` against the planned features, and then against the sampled rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rareselect.config.scorecard import GivenBands, ScorecardConfig
from rareselect.config.sections import Pipeline
from rareselect.errors import PipelineError, Problems, suggest
from rareselect.features.catalog import Catalog
from rareselect.features.names import InputNames, possible_features
from rareselect.features.plan import Plan
from rareselect.model.bands import Characteristic
from rareselect.panel.roles import Roles
from rareselect.runtime.engine import Engine
from rareselect.sample.inputs import LearnedInputs
from rareselect.sample.stored import Sample
from rareselect.scorecard.bands.subjects import read_levels
from rareselect.scorecard.data import MOST_CARD_ROWS
from rareselect.scorecard.given import widened
from rareselect.scorecard.problem import PointSet
from rareselect.stats.arrays import Floats

_MOST_POINTS = 10**6  # unless scorecard.points allows more


def read_bands(
    pipeline: Pipeline, plan: Plan, roles: Roles, learned: Catalog | None = None
) -> Catalog:
    """Return a catalog of all that the given characteristics could read, and read no row.

    One `PipelineError` lists every entry that names no feature or contradicts another key.
    """
    config, problems = pipeline.scorecard, Problems()
    if not config.bands and not config.search:
        raise PipelineError(
            "scorecard.search = false leaves a card with nothing on it. List some characteristics "
            "in scorecard.bands, or some rules in scorecard.rules."
        )
    catalog, numbers = possible_features(plan, learned)
    names, patterns = InputNames.of(plan, catalog, numbers), pipeline.features.exclude
    excluded = names.excluded(patterns) if patterns else {}
    for name, given in config.bands.items():
        if name in numbers or name in plan.categories:
            faults = [*_misfits(given, name, name in plan.categories, catalog)]
            faults += _contradictions(config, given, catalog.sign(name, config.signs))
        elif name in roles.barred:
            faults = [f"cannot be on a card, because it is {roles.barred[name]}."]
        else:
            hint = suggest(name, [*numbers, *plan.categories])
            faults = [f"is not a number or a category that the pipeline builds.{hint}"]
        if name in excluded:
            faults.append(
                f'is barred by "{excluded[name]}" in features.exclude. Remove one of them.'
            )
        problems.add(*(f'scorecard.bands: "{name}" {fault}' for fault in faults))
    if (count := len(config.bands)) > widened(config).max_terms:
        problems.add(
            f"scorecard.bands lists {count} characteristics, but scorecard.max_terms = "
            f"{config.max_terms}. Raise it to {count}, or remove it."
        )
    if problems.errors:
        raise problems.refusal()
    return catalog


def _misfits(given: GivenBands, name: str, is_category: bool, catalog: Catalog) -> Iterator[str]:
    """Yield the ways in which an entry does not suit its kind of feature."""
    if is_category and given.edges is not None:
        yield 'is a category, so it takes groups of levels, such as groups = [["a", "b"], ["c"]].'
    if given.groups is not None and not is_category:
        yield "is a number, so it takes cuts. To group its values, add it to data.categorical."
    codes = catalog.columns[name].codes if name in catalog.columns else ()
    for code in given.codes:
        if code not in codes:
            yield f'has points for the code "{code}", which data.missing_codes does not give it.'


def _contradictions(config: ScorecardConfig, given: GivenBands, sign: str | None) -> Iterator[str]:
    """Yield the ways in which an entry's points go against `points` and `signs`."""
    allowed = PointSet.parse(config.points)
    for points in dict.fromkeys(given.all_points):
        if abs(points) > (most := max(_MOST_POINTS, allowed.largest)):
            yield f"has {points:,} points, but a band may have at most {most:,}."
        elif "points" in config.model_fields_set and points != allowed.nearest(np.array(points)):
            shown = config.model_dump(mode="json")["points"]
            yield f"has {points} points, which scorecard.points = {shown} does not allow."
    steps = np.diff(given.points or ()) * {"+": 1, "-": -1, None: 0}[sign]
    if given.groups is None and (steps < 0).any():
        way = "fall" if sign == "+" else "rise"
        yield f'has points that {way}, against "{sign}" in scorecard.signs. Change one of them.'


def with_given_bands(
    engine: Engine,
    pipeline: Pipeline,
    plan: Plan,
    roles: Roles,
    sample: Sample,
    learned: LearnedInputs,
) -> LearnedInputs:
    """Check the given characteristics on the sample, and add their features to the catalog."""
    bands, problems = pipeline.scorecard.bands, Problems()
    if not bands:
        return learned
    known = read_bands(pipeline, plan, roles, learned.catalog)
    numbers = [name for name in bands if name not in plan.categories]
    categories = [name for name in bands if name in plan.categories]
    table = sample.tabulate(engine, known.only(numbers), numbers, MOST_CARD_ROWS)
    levels = read_levels(engine, sample, known, categories, sample.thinning(sample.rows))
    faults = {n: [*_unseen_levels(bands[n], levels[n])] for n in categories}
    nulls = {name: levels[name].has_nulls() for name in categories}
    for name, values in zip(numbers, table.values, strict=True):
        faults[name] = [*_empty_ranges(name, bands[name], values)]
        nulls[name] = bool(np.isnan(values).any())
    for name, given in bands.items():
        if given.missing == "own" and not nulls[name]:
            faults[name].append(
                'is never missing in the sampled training rows, so missing = "own" cannot be '
                'fitted. Write "neutral" or "worst".'
            )
        problems.add(*(f'scorecard.bands: "{name}" {fault}' for fault in faults[name]))
    if problems.errors:
        raise problems.refusal()
    flags = [known.add("code", name, text=code) for name in bands for code in bands[name].codes]
    added = [name for name in bands if name not in learned.catalog.features]
    return replace(
        learned,
        catalog=known.only([*learned.catalog.features, *added, *flags]),
        with_nulls=(*learned.with_nulls, *(name for name in added if nulls[name])),
    )


def _unseen_levels(given: GivenBands, levels: pl.Series) -> Iterator[str]:
    """Yield a refusal for each listed level that no row has, which is most often a misspelling."""
    seen = levels.drop_nulls().unique().sort().to_list()
    if not seen:
        yield "is always missing in the sampled training rows. Correct or remove it."
    for level in (level for group in given.groups or () for level in group if seen):
        # A card that is carried to new data may list a level that has since gone.
        if level not in seen and (given.points is None or _is_near(level, seen, given)):
            yield f'lists "{level}", which no sampled training row has.{suggest(level, seen)}'


def _is_near(level: str, seen: list[str], given: GivenBands) -> bool:
    """Return whether a level looks like a misspelling of one that is in no group."""
    listed = {each for group in given.groups or () for each in group}
    return bool(suggest(level, [each for each in seen if each not in listed]))


def _empty_ranges(name: str, given: GivenBands, values: Floats) -> Iterator[str]:
    """Yield a refusal if a number is not what its entry takes it for, or a band has no rows."""
    known, edges = values[~np.isnan(values)], given.edges or []
    if not len(known):
        yield "is always missing in the sampled training rows. Correct or remove it."
    elif given.cuts is None and edges and not np.isin(known, (0, 1)).all():
        yield "has points for no and for yes, but it is not a flag. Give its cut too."
    elif given.points is None:
        strict = tuple(k for k, (op, _) in enumerate(edges) if op == ">")
        each = Characteristic(feature=name, cuts=tuple(cut for _, cut in edges), strict=strict)
        counts = np.bincount(each.band_of_numbers(known), minlength=each.value_bands)
        for band in (each.bands[place] for place in np.flatnonzero(counts == 0)):
            yield (
                f"has no sampled training row with {band.text}, so that band's points cannot be "
                f"fitted. Its values run from {known.min():g} to {known.max():g}. Remove the cut, "
                "or give the points."
            )
