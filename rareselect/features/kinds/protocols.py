"""What a kind of feature may ask of the code that computes it, in NumPy and in SQL.

`features.compute.Calculator` provides `Rows`, and `sql.calculator.SqlCalculator` provides `Query`.
"""

from collections.abc import Mapping
from typing import Protocol

import polars as pl
from sqlglot import exp

from rareselect.expressions.sql.dialects import Target
from rareselect.expressions.sql.nodes import Node
from rareselect.expressions.sql.steps import Steps
from rareselect.expressions.sql.values import Value
from rareselect.features.kinds.moments import Sums
from rareselect.panel.timeline import Block, RowWindows, Timeline
from rareselect.source.values import Column
from rareselect.stats.arrays import Flags, Floats, Ints


class Rows(Protocol):
    """A block of entities' histories, and the `positions` in it at which values are wanted."""

    block: Block
    timeline: Timeline
    positions: Ints
    columns: Mapping[str, Column]

    def values(self, name: str) -> Floats:
        """Return a feature at the positions, with NaN for null."""

    def is_null(self, name: str) -> Flags:
        """Return whether a feature of any type is null at each position."""

    def category(self, name: str) -> pl.Series:
        """Return a column or a derived value at the positions, as the text of its levels."""

    def series(self, name: str) -> pl.Series:
        """Return a column or a derived value in its own type, for every row of the block."""

    def everywhere(self, name: str) -> Floats:
        """Return a feature for every row of the block. The caller must not change the array."""

    def lag(self, name: str, periods: int) -> Floats:
        """Return a feature's value so many periods before each position."""

    def window(self, periods: int) -> RowWindows:
        """Return the oldest and the newest row in each position's window of so many periods."""

    def lifetime(self, reach: int) -> RowWindows:
        """Return the oldest and the newest row in each position's past. A reach of 0 is all."""


class QueryHistory(Protocol):
    """Window functions over an entity's earlier rows. `periods=None` means its whole past."""

    def lag(self, value: Node, periods: int, hint: str) -> Node:
        """Return the value so many periods before. `hint` goes into the SQL column's name."""

    def last(self, value: Node, periods: int | None) -> Node:
        """Return the latest value that is not null."""

    def window(
        self, function: type[exp.AggFunc], value: Node, periods: int | None, alone: Node
    ) -> Node:
        """Aggregate the last so many periods. A row that lacks a key gets `alone`."""

    def total(self, value: Node, periods: int | None) -> Node:
        """Add up the last so many periods. Exact copies of a row count once."""

    def once(self, value: Node) -> Node:
        """Return the value in one row of each entity and period, and null in that row's copies."""

    def since(self, condition: Node, periods: int | None) -> Node:
        """Return the periods since the condition last held, or null if it never has."""

    def age(self, periods: int | None) -> Node:
        """Return the periods since the entity's first row."""


class Query(Protocol):
    """A SQL query that is being built, to which each feature adds its steps."""

    steps: Steps
    target: Target
    columns: Mapping[str, Column]

    @property
    def history(self) -> QueryHistory: ...

    def typed(self, name: str) -> Value:
        """Return a feature in its own type."""

    def number(self, name: str) -> Node:
        """Return a feature as a finite float64, or null."""

    def column(self, name: str) -> Value:
        """Return a column of the table, with null for whatever means missing."""

    def stored_text(self, name: str) -> Node:
        """Return a column of the table as it is stored, cast to text."""

    def has_code(self, name: str, code: str) -> Node:
        """Return whether a column holds this one of its missing codes."""

    def flag(self, condition: Node) -> Node:
        """Return 1 where the condition holds, and 0 where it is false or null."""

    def sums(self, periods: int | None) -> Sums[Node]:
        """Return exact sums over the last so many periods, or with None over the whole past."""
