"""A row's `status` in SQL, with the meaning that model/scoring.py gives it."""

from collections.abc import Iterable, Iterator, Mapping

from sqlglot import exp

from rareselect.expressions.parse import parse_expression
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value, as_number, stripped
from rareselect.expressions.to_sql import translate
from rareselect.features.kinds.flags import is_missing
from rareselect.model.domain import DIGEST_DIGITS, KnownValues
from rareselect.model.logs import LogNeed
from rareselect.model.model import Model
from rareselect.model.scoring import STATUSES
from rareselect.panel.labels import Happening
from rareselect.source.values import Column
from rareselect.sql.calculator import SqlCalculator
from rareselect.sql.float32 import read_column
from rareselect.sql.periods import last_moment, row_period
from rareselect.sql.raw_columns import stored

_YES = ("1", "1.0", "true", "t", "yes", "y")
_MERGED_FLAGS = 16
_ZERO, _ONE = n.whole(0), n.whole(1)


def status_columns(model: Model) -> list[str]:
    """Name the columns that the status reads, apart from those of the predictors."""
    population = model.data.population.names if model.data.population else []
    endings = [*(model.data.outcome.names if model.data.can_end else ()), *model.data.exit_names]
    keys = model.data.keys.names if model.data.can_end or endings or model.periods_needed else []
    return [*keys, *population, *endings]


def status(features: SqlCalculator, model: Model) -> Node:
    """Return the first status that applies to each row."""
    steps = features.steps
    outside, ended, left, short, stale, unseen, scored = map(n.text, STATUSES)
    branches = []
    if population := model.data.population:
        inside = _value(steps, population.condition, population.columns, "data.population")
        branches.append((n.equal(_flag(steps, inside, "inside"), _ZERO), outside))
    leaves = _happens_in_period(steps, model, model.data.exit) if model.data.exit else None
    if model.data.can_end:
        event = _happens_in_period(steps, model, model.data.outcome)
        if leaves:  # an event counts up to the period of the exit, and not after it
            is_gone = n.equal(features.history.highest(leaves, 1, None), _ONE)
            event = steps.named(n.case((is_gone, _ZERO), default=event), "event before exit")
        branches.append((n.equal(_so_far(features, event), _ONE), ended))
    if leaves:
        branches.append((n.equal(_so_far(features, leaves), _ONE), left))
    if model.warm_up:
        age = steps.named(features.history.age(None), "age")
        branches.append((n.below(age, n.whole(model.warm_up)), short))
    if model.past and model.periods_needed > model.warm_up:
        first, period = features.history.first_period(), features.history.own_period
        is_early = n.below(n.subtract(period, first), n.whole(model.periods_needed))
        starts_later = n.below(n.whole(model.past.first_period), first)
        branches.append((n.both(starts_later, n.either(n.is_null(period), is_early)), short))
    if not model.domain.is_advisory:
        branches += [(features.history.lacks(each), short) for each in model.domain.lookbacks]
        branches += [(_lacks_log(features, model, need), short) for need in model.log_needs()]
        branches += [(test, stale) for test in _stale(features, model)]
        branches += [(test, unseen) for test in _unseen(features, model)]
    return n.case(*branches, default=scored) if branches else n.cast(scored, "text")


def _happens_in_period(steps: Steps, model: Model, happening: Happening) -> Node:
    """A row of a log's grid stands for a whole period, so a condition reads the time at its end."""
    keys, given = model.data.keys, {}
    if (
        model.data.grid
        and keys.period
        and keys.time_format != "integer"
        and keys.time in happening.names
    ):
        end = last_moment(steps.target, steps.named(row_period(steps, keys), "period"), keys.period)
        given[str(keys.time)] = Value(steps.named(end, "end of period"), "timestamp")
    return happens(steps, happening, given)


def happens(steps: Steps, happening: Happening, given: Mapping[str, Value] | None = None) -> Node:
    """Return 1 in the rows in which the event, or the exit, happens, and 0 in the others.

    The values that are `given` take the place of those columns.
    """
    if happening.names == [happening.event]:
        value = read_column(steps, happening.columns[0])
    else:
        value = _value(steps, happening.event, happening.columns, happening.key, given)
    return _flag(steps, value, happening.key.removeprefix("data."))


def _so_far(features: SqlCalculator, flag: Node) -> Node:
    """Return 1 from an entity's first row with the flag onwards."""
    return features.steps.named(features.history.window(exp.Max, flag, None, _ZERO), "has ended")


def _lacks_log(features: SqlCalculator, model: Model, need: LogNeed) -> Node:
    """Test whether too little of a log lies behind a row, as `LogNeed.is_short` does."""
    steps, join = features.steps, need.join
    known = stored(steps, join.known_column)
    is_short = n.below(known, n.whole(need.periods))
    if not need.unbounded or join.log is None:
        return is_short
    began = n.subtract(steps.named(row_period(steps, model.data.keys), "period"), known)
    starts_later = n.both(
        n.at_least(began, n.whole((join.log.first_period or 0) + join.delay)),
        n.below(known, n.whole(join.reach)),
    )
    is_null = n.either(*(n.is_null(stored(steps, name)) for name in need.unbounded))
    return n.either(is_short, n.both(starts_later, is_null))


def _stale(features: SqlCalculator, model: Model) -> Iterator[Node]:
    steps, domain = features.steps, model.domain
    for name, oldest in domain.oldest_rows.items():
        yield n.below(n.whole(oldest), stored(steps, name))
    for name, oldest in domain.oldest_values.items():
        age = features.history.since(n.negated(n.is_null(features.number(name))), None)
        yield n.below(n.whole(oldest), steps.named(age, f"age of {name}"))


def _unseen(features: SqlCalculator, model: Model) -> Iterator[Node]:
    """Yield tests, any of which shows that the score reads a value that training never saw.

    They are merged a few at a time. A query that carried a flag for each of a long chain of derived
    values to its end would take a database minutes to plan.
    """

    def flag(tests: Iterable[Node], hint: str) -> Node:
        return features.steps.named(n.case((n.either(*tests), _ONE), default=_ZERO), hint)

    spans, waiting, windowed = model.catalog.spans(model.features), list[Node](), list[Node]()
    for name, known in model.domain.values.items():
        own = flag(_surprises(features, name, known), f"unseen {name}")
        for newest, oldest in spans.get(name, ()):
            found = features.history.highest(own, newest, oldest) if oldest else own
            (windowed if oldest else waiting).append(n.equal(found, _ONE))
        if len(waiting) >= _MERGED_FLAGS:
            waiting = [n.equal(flag(waiting, "any unseen"), _ONE)]
    yield from (*waiting, *windowed)


def _surprises(features: SqlCalculator, name: str, known: KnownValues) -> Iterator[Node]:
    value, number = features.typed(name), features.target.number
    if not known.has_nulls:
        yield is_missing(value)
    if known.levels is not None:
        digests = [n.text(f"{digest:0{DIGEST_DIGITS}x}") for digest in known.levels]
        is_new = n.negated(is_missing(value))
        if digests:
            is_new = n.both(is_new, n.negated(n.among(_digest(features.target, value), digests)))
        yield is_new
    if known.bounds:
        yield n.below(value.node, number(known.bounds[0]))
        yield n.below(number(known.bounds[1]), value.node)
    if known.codes:
        yield n.among(value.node, map(n.whole, known.codes))


def _digest(target: Target, level: Value) -> Node:
    """Return a level's `level_digest` in hexadecimal, so that the query need name no level."""
    text = level.node
    if level.kind != "text":  # The known levels of a number are all whole.
        is_small = n.below(n.absolute(text), target.number(1e15))
        is_whole = n.both(is_small, n.equal(target.floor(text), text))
        text = n.case(
            (is_whole, n.cast(n.cast(text, "bigint"), "text")), default=n.text("fraction")
        )
    digits = n.call("MD5", text)
    if target.name == "bigquery":
        digits = n.call("TO_HEX", digits)
    return n.call("SUBSTR", digits, _ONE, n.whole(DIGEST_DIGITS))


def _value(
    steps: Steps,
    text: str,
    columns: tuple[Column, ...],
    key: str,
    given: Mapping[str, Value] | None = None,
) -> Value:
    read = {column.name: read_column(steps, column) for column in columns} | dict(given or {})
    return translate(parse_expression(text, key), steps, read)


def _flag(steps: Steps, value: Value, hint: str) -> Node:
    """Return 1 where the value says yes, and 0 where it says no or is null."""
    if value.kind == "text":
        holds = n.among(n.call("LOWER", stripped(steps, value.node)), map(n.text, _YES))
    else:
        holds = n.chain(exp.NEQ, as_number(value), _ZERO)
    return steps.named(n.case((holds, _ONE), default=_ZERO), hint)
