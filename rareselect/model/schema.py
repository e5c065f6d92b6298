"""How a model places, labels and joins the rows of raw data."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Self

from pydantic import Field

from rareselect.model.other_columns import OtherColumns
from rareselect.model.records import Frozen
from rareselect.panel.grid.spec import LogGrid
from rareselect.panel.joins.spec import Join, require_known
from rareselect.panel.keys import Keys
from rareselect.panel.labels import Exit, Outcome, Population
from rareselect.source.values import Column


class DataSchema(Frozen):
    """The roles that the pipeline gave to columns and tables, apart from the features."""

    keys: Keys
    grid: LogGrid | None = None  # if the data is a log, from which the panel is made
    outcome: Outcome
    exit: Exit | None = None
    population: Population | None = None
    group: Column | None = None  # the column whose values are the clusters
    weight: Column | None = None
    # Whether the event flag can return to false. If it can, only an entity's earlier rows say
    # whether it has had the event.
    event_flag_resets: bool = True
    trusts_calendar: bool = False  # whether data.trust lists the time column
    joins: tuple[Join, ...] = ()  # every join of the pipeline, whether or not the model needs it
    other_columns: OtherColumns = Field(default_factory=OtherColumns)  # for `evaluate` alone

    @property
    def can_end(self) -> bool:
        """Whether an entity's first event ends its risk, so that later rows are `after_event`."""
        return self.keys.is_panel and self.outcome.horizon > 0 and not self.outcome.recurring

    @property
    def exit_names(self) -> list[str]:
        """The columns that `data.exit` reads."""
        return self.exit.names if self.exit else []

    @property
    def optional_columns(self) -> list[str]:
        """The columns that place, label, group or weigh rows, which new data need not have."""
        others = (column.name for column in (self.group, self.weight) if column)
        return [*self.keys.names, *self.outcome.names, *self.exit_names, *others]

    def require_joins(self, given: Iterable[str]) -> None:
        """Refuse the name of a table that the pipeline did not join."""
        require_known(given, [join.name for join in self.joins])

    def with_float32(self, float32: Collection[str]) -> Self:
        """Return the schema as it reads data in which these columns are float32."""
        parts = {"outcome": self.outcome, "exit": self.exit, "population": self.population}
        return self.model_copy(
            update={
                name: replace(part, columns=tuple(narrowed(c, float32) for c in part.columns))
                for name, part in parts.items()
                if part
            }
        )


def narrowed(column: Column, float32: Collection[str]) -> Column:
    """Return the column as it is read from data in which these columns are float32."""
    return replace(column, float32=column.float32 or column.name in float32)
