"""What differs between the databases: names, float arithmetic, patterns and clocks."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from sqlglot import Dialect, exp

from rareselect.errors import PipelineError, suggest
from rareselect.expressions.sql import nodes as n
from rareselect.expressions.sql.nodes import Node

DIALECTS = ("duckdb", "postgres", "spark", "bigquery", "snowflake")

_TABLE_PART = re.compile(r'"((?:[^"]|"")+)"\.|([^.]+)\.')
_POSTGRES_NAME_BYTES = 63
_SAFE = {exp.Add: "ADD", exp.Sub: "SUBTRACT", exp.Mul: "MULTIPLY", exp.Div: "DIVIDE"}
_EPOCH = n.cast(n.text("1970-01-01"), "date")


@dataclass(frozen=True)
class Target:
    """The database that the query is for."""

    name: str

    @classmethod
    def named(cls, dialect: str) -> Self:
        name = dialect.lower().replace("postgresql", "postgres")
        if name not in DIALECTS:
            raise PipelineError(
                f'--dialect: "{dialect}" is not one of {", ".join(DIALECTS)}.'
                f"{suggest(dialect, DIALECTS)}"
            )
        return cls(name)

    def identifier(self, name: str) -> exp.Identifier:
        if not name or "\0" in name or (self.name == "bigquery" and set(name) & set("`\\\n\r")):
            raise PipelineError(f"{name!r} cannot be a name in {self.name}. Rename it.")
        return exp.Identifier(this=name, quoted=True)

    def table(self, name: str) -> exp.Table:
        """Split a name into catalog, schema and table at the dots outside double quotes."""
        found = list(_TABLE_PART.finditer(name + "."))
        if len(found) > 3 or "".join(part[0] for part in found) != name + ".":
            raise PipelineError(
                f"--table: {name!r} must be table, schema.table or catalog.schema.table. "
                'Put a part that holds a dot in "double quotes".'
            )
        parts = [self.identifier(part[2] or part[1].replace('""', '"')) for part in found]
        return exp.Table(**dict(zip(("this", "db", "catalog"), reversed(parts), strict=False)))

    def folded(self, name: str) -> str:
        """Return what the database compares when it looks a quoted name up."""
        if self.name == "postgres":
            return name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")
        return name if self.name == "snowflake" else name.lower()

    def require_distinct(self, names: Iterable[str]) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if (other := seen.setdefault(self.folded(name), name)) != name:
                why = "keeps 63 bytes of a name" if self.name == "postgres" else "ignores case"
                raise PipelineError(
                    f'The columns "{other}" and "{name}" would be one column in {self.name}, '
                    f"which {why}. Rename one and run the pipeline again."
                )

    def number(self, value: float) -> Node:
        """Return a float64 literal. A plain 0.1 would be a decimal."""
        digits = repr(float(value) + 0.0).removesuffix(".0")
        if self.name in ("postgres", "snowflake"):
            return n.cast(n.text(digits), "double")
        size = digits.removeprefix("-")
        literal = exp.Literal(this=size if "e" in size else f"{size}e0", is_string=False)
        return exp.Neg(this=literal) if value < 0 else literal

    def finite(self, value: Node) -> Node:
        """Return null for NaN and the infinities. NaN fails the comparison wherever it sorts.

        DuckDB would drop that comparison wherever a Parquet file's statistics, which ignore NaN,
        seem to prove it true.
        """
        if self.name == "duckdb":
            return n.case((n.call("ISFINITE", value), value))
        return n.case((n.at_least(self.number(sys.float_info.max), n.absolute(value)), value))

    def arithmetic(self, operator: type[exp.Binary], left: Node, right: Node) -> Node:
        """Apply +, -, * or /, giving a finite value or null.

        PostgreSQL stops at an overflow and BigQuery gives null, so they have no infinity to remove.
        """
        value = self.unbounded(operator, left, right)
        return value if self.name in ("postgres", "bigquery") else self.finite(value)

    def unbounded(self, operator: type[exp.Binary], left: Node, right: Node) -> Node:
        """Apply +, -, * or /, giving null for x / 0 but perhaps an infinity for an overflow."""
        if self.name == "bigquery":
            return n.call(f"SAFE_{_SAFE[operator]}", left, right)
        if operator is exp.Div:
            return self.divide(left, n.call("NULLIF", right, n.whole(0)))
        return n.chain(operator, left, right)

    def ratio(self, top: Node, bottom: Node) -> Node:
        return self.arithmetic(exp.Div, top, bottom)

    def divide(self, top: Node, bottom: Node) -> Node:
        """Divide with no guard. `top` must be a float64, and `bottom` must never be 0."""
        dialect = Dialect.get_or_raise(self.name)
        sides = {"this": n.grouped(top), "expression": n.grouped(bottom)}
        return exp.Div(**sides, typed=dialect.TYPED_DIVISION, safe=dialect.SAFE_DIVISION)

    def floor(self, value: Node, name: str = "FLOOR") -> Node:
        rounded = n.call(name, value)
        if self.name != "spark":
            return rounded
        # Spark rounds to BIGINT, which large values overflow; they are whole already.
        is_small = n.below(n.absolute(value), self.number(2**53))
        return n.case((is_small, n.cast(rounded, "double")), default=value)

    def quotient(self, value: Node, divisor: float) -> Node:
        """Divide and round down, for a result that fits an integer."""
        if divisor == 1:
            return value
        rounded = n.call("FLOOR", self.divide(value, self.number(divisor)))
        return n.cast(rounded, "double") if self.name == "spark" else rounded

    def remainder(self, value: Node, divisor: float) -> Node:
        return n.subtract(value, n.multiply(self.quotient(value, divisor), self.number(divisor)))

    def ascending(self, value: Node) -> exp.Order:
        """Order with nulls wherever the database puts them, which needs no extra clause."""
        first = Dialect.get_or_raise(self.name).NULL_ORDERING == "nulls_are_small"
        return exp.Order(expressions=[exp.Ordered(this=value, nulls_first=first)])

    def descending(self, value: Node) -> exp.Ordered:
        """Order from the highest value down, with nulls wherever the database puts them."""
        first = Dialect.get_or_raise(self.name).NULL_ORDERING == "nulls_are_large"
        return exp.Ordered(this=value, desc=True, nulls_first=first)

    def by_code_point(self, value: Node) -> Node:
        if self.name != "postgres":
            return value
        return exp.Collate(this=n.grouped(value), expression=self.identifier("C"))

    def trim(self, value: Node, characters: Node, side: str = "") -> Node:
        """Strip the characters from one `side`, L or R, or by default from both."""
        if self.name == "spark" and side:
            position = "LEADING" if side == "L" else "TRAILING"
            return exp.Trim(this=value, expression=characters, position=position)
        prefix = side or ("B" if self.name in ("postgres", "spark") else "")
        return n.call(f"{prefix}TRIM", value, characters)

    def characters(self, codes: Iterable[int]) -> Node:
        if self.name == "spark":  # its CHR stops at 255
            return n.text("".join(map(chr, codes)))
        return n.call("CONCAT", *(n.call("CHR", n.whole(code)) for code in codes))

    def matches(self, value: Node, pattern: str) -> Node:
        """Test whether a pattern matches all of the text."""
        anchored = n.text(f"^({pattern})$")
        if self.name == "snowflake":
            return n.call("REGEXP_LIKE", value, anchored)
        return exp.RegexpLike(this=n.grouped(value), expression=anchored)

    def captured(self, value: Node, pattern: str) -> Node:
        """Return what the pattern's only group matches, or null."""
        one = n.whole(1)
        match self.name:
            case "postgres":
                return n.call("SUBSTRING", value, n.text(pattern))
            case "bigquery":
                return n.call("REGEXP_EXTRACT", value, n.text(pattern))
            case "snowflake":
                return n.call("REGEXP_SUBSTR", value, n.text(pattern), one, one, n.text("e"))
        return n.call("NULLIF", n.call("REGEXP_EXTRACT", value, n.text(pattern), one), n.text(""))

    def make_date(self, year: Node, month: Node, day: Node) -> Node:
        name = {"bigquery": "DATE", "snowflake": "DATE_FROM_PARTS"}.get(self.name, "MAKE_DATE")
        return n.call(name, *(n.cast(part, "int") for part in (year, month, day)))

    def days(self, date: Node) -> Node:
        """Return the days since 1970, as float64."""
        if self.name in ("spark", "bigquery"):
            return n.cast(n.call("UNIX_DATE", date), "double")
        return n.cast(n.subtract(date, _EPOCH), "double")

    def date(self, days: Node) -> Node:
        return n.add(_EPOCH, n.cast(days, "int"))

    def microseconds(self, timestamp: Node, zone: str | None = None) -> Node:
        """Return the microseconds since 1970 as float64, in UTC or on the clocks of a zone."""
        if zone:
            timestamp = self._local(timestamp, n.text(zone))
        match self.name:
            case "duckdb":
                # EPOCH_US refuses nanoseconds with a zone, and a cast would round them upwards.
                count = n.call("ROUND", n.multiply(n.call("EPOCH", timestamp), self.number(10**6)))
            case "postgres":
                seconds = exp.Extract(this=exp.var("EPOCH"), expression=timestamp)
                count = n.multiply(seconds, n.whole(10**6))
            case "snowflake":
                count = n.call("DATE_PART", exp.var("EPOCH_MICROSECOND"), timestamp)
            case "bigquery" if zone:
                count = n.call("UNIX_MICROS", n.call("TIMESTAMP", timestamp, n.text("UTC")))
            case "bigquery":
                # TIMESTAMP alone would read a DATETIME in the session's zone. The column may be of
                # either type, and only a DATETIME's text can take an offset after it.
                spelt = n.call("CONCAT", n.cast(timestamp, "text"), n.text("+00"))
                either = n.call("SAFE.TIMESTAMP", spelt), n.call("TIMESTAMP", timestamp)
                count = n.call("UNIX_MICROS", n.call("COALESCE", *either))
            case _:
                count = n.call("UNIX_MICROS", n.call("TIMESTAMP", timestamp))
        return n.cast(count, "double")

    def timestamp(self, microseconds: Node, *, has_zone: bool = True) -> Node:
        """Return the instant so long after 1970, or without a zone its time in UTC."""
        if self.name in ("duckdb", "postgres"):
            stamp = n.call("TO_TIMESTAMP", n.chain(exp.Div, microseconds, self.number(1e6)))
        elif self.name == "snowflake":
            stamp = n.call("TO_TIMESTAMP_LTZ", n.cast(microseconds, "bigint"), n.whole(6))
        else:
            stamp = n.call("TIMESTAMP_MICROS", n.cast(microseconds, "bigint"))
        return stamp if has_zone else self._local(stamp, n.text("UTC"))

    def series(self, rows: exp.Table, first: Node, last: Node, name: str) -> exp.Select:
        """Select the whole numbers from `first` to `last`, which are columns of a single row."""
        alias, select = self.identifier(name), exp.Select(from_=exp.From(this=rows))
        if self.name == "bigquery":
            numbers = exp.Unnest(
                expressions=[n.call("GENERATE_ARRAY", first, last)],
                alias=exp.TableAlias(columns=[alias]),
            )
            return select.select(exp.Column(this=alias)).join(numbers, join_type="CROSS")
        if self.name == "snowflake":
            array = n.call("ARRAY_GENERATE_RANGE", first, n.add(last, n.whole(1)))
            flat = n.call("FLATTEN", exp.Kwarg(this=exp.var("INPUT"), expression=array))
            select.set("joins", [exp.Join(this=exp.Lateral(this=flat))])
            return select.select(exp.Alias(this=n.cast(exp.column("VALUE"), "bigint"), alias=alias))
        number = n.call("SEQUENCE" if self.name == "spark" else "GENERATE_SERIES", first, last)
        if self.name != "postgres":
            number = n.call("EXPLODE" if self.name == "spark" else "UNNEST", number)
        return select.select(exp.Alias(this=number, alias=alias))

    def _local(self, timestamp: Node, zone: Node) -> Node:
        match self.name:
            case "spark":
                return n.call("FROM_UTC_TIMESTAMP", timestamp, zone)
            case "bigquery":
                return n.call("DATETIME", timestamp, zone)
            case "snowflake":
                return n.call("TO_TIMESTAMP_NTZ", n.call("CONVERT_TIMEZONE", zone, timestamp))
        return n.call("TIMEZONE", zone, timestamp)
