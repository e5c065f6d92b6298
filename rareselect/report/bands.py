"""The card as a person scores it: boxes, of each of which exactly one line fits a row.

The rules on one characteristic make one box. Its lines' points come from applying those very rules
to a value in each band, so the page cannot disagree with the model.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from rareselect.features.catalog import Catalog
from rareselect.model.card import Condition, Rule
from rareselect.model.characteristics import characteristic, subjects
from rareselect.report.glossary import Glossary, comparison
from rareselect.report.wording import listed, opening, show


@dataclass(frozen=True)
class BoxLine:
    """A line of a box. A row that it fits gets the points of the card's rules at `holding`.

    It fits where all its `tests` hold. If it is `per_unit`, the points multiply the value.
    """

    tests: tuple[str, ...]
    holding: tuple[int, ...] = ()
    per_unit: bool = False

    def total(self, points: Sequence[int]) -> int:
        return sum(points[place] for place in self.holding)


@dataclass(frozen=True)
class BandTable:
    """Lines that exclude one another and cover every row. `rules` are places on the card."""

    characteristic: str
    title: str
    bands: list[BoxLine]
    rules: list[int]


@dataclass(frozen=True)
class _Case:
    """A value of a characteristic, and the level or the missing code that it is, if any."""

    value: float
    level: str | None = None
    code: str | None = None


def boxes(rules: Sequence[Rule], catalog: Catalog, words: Glossary) -> list[BandTable]:
    """Group the rules by characteristic, starting with the one whose points range most widely.

    Combinations of features come last. Their lines name the features, so their titles are numbers.
    """
    groups = defaultdict[tuple[str, ...], dict[int, Rule]](dict)
    for place, rule in enumerate(rules):
        groups[subjects(rule, catalog)][place] = rule
    points = [rule.points for rule in rules]

    def spread(group: list[BandTable]) -> int:
        return sum(int(np.ptp([0, *(band.total(points) for band in box.bands)])) for box in group)

    made = {asked: list(_boxes(asked, group, catalog, words)) for asked, group in groups.items()}
    order = sorted(made, key=lambda asked: -spread(made[asked]))
    combinations = enumerate((asked for asked in order if len(asked) > 1), 1)
    return [
        *(box for asked in order if len(asked) == 1 for box in made[asked]),
        *(
            replace(box, title=f"Combination {n}")
            for n, asked in combinations
            for box in made[asked]
        ),
    ]


def _boxes(
    asked: tuple[str, ...], rules: dict[int, Rule], catalog: Catalog, words: Glossary
) -> Iterator[BandTable]:
    name = characteristic(next(iter(rules.values())), catalog)
    title = opening(words[asked[0]])
    steps = {k: r for k, r in rules.items() if not r.value_of or catalog.kind(r.value_of).is_flag}
    bands = _bands(asked[0], steps, catalog) if steps and len(asked) == 1 else None
    if bands:
        yield BandTable(name, title, bands, list(steps))
    for place, rule in rules.items():
        if place not in steps:
            fill = "" if rule.fill is None else f"; if missing, take {show(rule.fill, 'exact')}"
            yield BandTable(
                name, title, [BoxLine((f"for each unit{fill}",), (place,), True)], [place]
            )
        elif not bands:
            tests, otherwise = words.conditions(
                rule.conditions or [Condition(feature=rule.features[0], op="yes")]
            )
            yield BandTable(name, title, [BoxLine(tests, (place,)), BoxLine((otherwise,))], [place])


def _bands(subject: str, rules: dict[int, Rule], catalog: Catalog) -> list[BoxLine] | None:
    """Return the lines of one feature, or None if it is read both as a number and as a category."""
    names = dict.fromkeys(name for rule in rules.values() for name in rule.features)
    tests = [catalog.features[name] for name in names if name != subject]
    levels, codes = ([t.text for t in tests if t.kind == kind] for kind in ("level", "code"))
    own = [c for rule in rules.values() for c in rule.conditions if c.feature == subject]
    cuts = {c.cut for c in own if c.cut is not None}
    flags = {float(c.op == "yes") for c in own if c.op in ("yes", "no")}
    if levels and (cuts or flags):
        return None

    def holding(case: _Case) -> tuple[int, ...]:
        values = {subject: case.value}
        for test in tests:
            named = {"level": case.level, "code": case.code}
            is_met = named[test.kind] == test.text if test.kind in named else np.isnan(case.value)
            values[test.name] = float(is_met)
        columns = {name: np.array([value]) for name, value in values.items()}
        return tuple(place for place, rule in rules.items() if rule.values(columns)[0])

    if catalog.kind(subject).is_flag:  # which is never missing
        return [BoxLine((text,), holding(_Case(value))) for text, value in (("yes", 1), ("no", 0))]
    column = catalog.columns.get(subject)
    if levels:
        lines = [(f'"{level}"', _Case(0, level)) for level in sorted(levels)]
        lines.append(("any other value", _Case(0)))
    elif (flags and not cuts) or (column and column.kind == "boolean"):
        lines = [("true (1)", _Case(1)), ("false (0)", _Case(0))]
        lines += [("any other value", _Case(2))] if not column or column.kind != "boolean" else []
    else:
        edges = sorted(cuts | flags)
        values = [side for cut in edges for side in (np.nextafter(cut, -np.inf), cut)]
        values.append(np.nextafter(edges[-1], np.inf) if edges else 0)
        lines = []
        for _, run in groupby(range(len(values)), lambda cell: holding(_Case(values[cell]))):
            cells = list(run)
            lines.append((_range(edges, cells[0], cells[-1]), _Case(values[cells[0]])))
    lines += [(f"the code {code}", _Case(np.nan, code=code)) for code in codes]
    others = [code for code in (column.codes if column else ()) if code not in codes]
    missing = "missing in any other way" if codes else "missing"
    missing += f" (blank, or {listed(others, len(others), 'or')})" if others else ""
    lines.append((missing, _Case(np.nan)))
    return [BoxLine((text,), holding(case)) for text, case in lines]


def _range(edges: Sequence[float], first: int, last: int) -> str:
    """Name a run of cells. Cell 2k is the open range below `edges[k]`, and 2k + 1 is that edge."""
    has_floor, has_ceiling = first > 0, last < 2 * len(edges)
    if not (has_floor or has_ceiling):
        return "any value"
    floor = edges[(first - 1) // 2] if has_floor else 0
    ceiling = edges[last // 2] if has_ceiling else 0
    if not has_ceiling:
        return comparison(">=" if first % 2 else ">", floor)
    if not has_floor:
        return comparison("<=" if last % 2 else "<", ceiling)
    low, high = show(floor, "exact"), show(ceiling, "exact")
    if first == last and first % 2:
        return f"exactly {low}"
    start, end = "at least" if first % 2 else "above", "at most" if last % 2 else "below"
    return f"{start} {low} and {end} {high}"
