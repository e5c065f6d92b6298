"""The typed operations that to_polars.py and to_sql.py both read, and implicit conversions."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rareselect.source.schema import Kind

_T = TypeVar("_T")
_WIDEST_FIRST: tuple[Kind, ...] = ("timestamp", "date", "number", "boolean", "text")
_WIDENINGS = {("boolean", "number"): "flag_to_number", ("date", "timestamp"): "date_to_timestamp"}


class RefusedError(Exception):
    """An operation has a wrong type or an unsupported form. The caller says which operation."""


@dataclass(frozen=True, eq=False)
class Operation:
    """One computation, whose operands already have the kinds that it needs.

    `name` is a key of `FUNCTIONS` in to_polars.py and in to_sql.py. `detail` holds any part that is
    the same for all rows, such as a constant's value or a pattern. `kind` is None only for a NULL
    that nothing has converted yet.
    """

    name: str
    kind: Kind | None
    operands: tuple["Operation", ...] = field(default=(), repr=False)
    detail: Any = None

    @property
    def literal(self) -> Any:
        """Return the value of a constant, or None for NULL and for anything that is computed."""
        return self.detail if self.name == "constant" else None


def constant(value: object, kind: Kind | None) -> Operation:
    return Operation("constant", kind, detail=value)


def convert(value: Operation, kind: Kind) -> Operation:
    """Return the value as a `kind`, or refuse if that would need a CAST."""
    if value.kind == kind:
        return value
    if value.kind is None:
        return constant(None, kind)
    if name := _WIDENINGS.get((value.kind, kind)):
        return Operation(name, kind, (value,))
    if isinstance(value.literal, str) and kind in ("date", "timestamp"):
        try:
            time = dt.datetime.fromisoformat(value.literal)
        except ValueError:
            time = None
        if time is None or time.tzinfo:
            raise RefusedError(
                f"cannot be read: '{value.literal}' is not a local date or time such as "
                "'2024-12-31'."
            )
        return constant(time.date() if kind == "date" else time, kind)
    fix = "Compare it with something, as in x > 0." if kind == "boolean" else "Correct or CAST it."
    if (value.name, value.kind, kind) == ("column", "text", "number"):
        fix += f' If "{value.detail}" spells numbers, list it in data.numeric.'
    raise RefusedError(f"needs a {kind} value where it has a {value.kind} value. {fix}")


def to_common_kind(values: Sequence[Operation]) -> tuple[Operation, ...]:
    """Convert values that are compared or chosen among to the widest of their kinds."""
    kinds = {value.kind for value in values}
    if "date" in kinds and any(v.kind == "text" and ":" in (v.literal or "") for v in values):
        kinds.add("timestamp")
    kind: Kind = next((kind for kind in _WIDEST_FIRST if kind in kinds), "number")
    return tuple(convert(value, kind) for value in values)


def children_first(root: _T, children: Callable[[_T], Iterable[_T]]) -> Iterator[_T]:
    """Yield each node under `root` once, after its children, without using the call stack."""
    seen, path = {id(root)}, [(root, iter(children(root)))]
    while path:
        child = next((each for each in path[-1][1] if id(each) not in seen), None)
        if child is None:
            yield path.pop()[0]
        else:
            seen.add(id(child))
            path.append((child, iter(children(child))))
