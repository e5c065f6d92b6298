"""Define the [data] section, and the tables that it joins."""

from itertools import combinations
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, model_validator

from rareselect.config.base import MOST_PERIODS, Counts, KeyRuleError, Names, Section, Time, listed
from rareselect.errors import suggest

Period = Literal["hour", "day", "business_day", "week", "month", "quarter", "year"]
Periods = Annotated[StrictInt, Field(ge=0, le=MOST_PERIODS)]
MissingCodes = Annotated[tuple[StrictFloat | str, ...], BeforeValidator(listed)]
Windows = Annotated[Counts, Field(min_length=1)]
OWN_LOG = "log"  # the name under which data that is a log is joined to its own panel


class JoinConfig(Section):
    """Another table whose columns are added to the panel's rows."""

    path: Names = ()
    """The table's Parquet files, in any form that `data.path` takes. It is needed unless the table
    is passed in `joins=`."""
    on: Annotated[Names, Field(min_length=1)]
    """The key column, or a list of them. Both tables must have them under the same names."""
    time: str | None = None
    """The table's time column. With it, each row of the panel gets its key's latest row that was
    known by then. Without it, the table has one row for each key."""
    delay: Periods | None = None
    """How many periods pass before a row of the table is known. With 0, a panel row sees all the
    rows of its own period. Without it, a panel row that has a date sees only the rows dated at or
    before it. It needs `time`."""
    until: str | None = None
    """The table's column with the time after which a row stops counting. A null there means that
    the row never stops. It needs `time`."""
    max_age: Periods | None = None
    """For how many periods after its own a row of the table still counts. It needs `time`."""
    log: StrictBool = False
    """The table has many rows for a key and period, such as payments. The panel then gets summaries
    of the rows that were known by each of its own. It needs `time`."""
    by: str | None = None
    """A column of the log, such as a payment's channel. The summaries are also made within each of
    its common levels."""
    values: Names | None = None
    """The log's columns to summarise. The default is its numeric and true/false columns, apart from
    identifiers. With `[]`, its rows are only counted."""
    windows: Windows = (1, 3, 12)
    """The lengths of the log's windows, in periods. Each includes the row's own period, or ends
    `delay` periods before it."""

    def log_fault(self, key: str) -> str | None:
        """Say what is wrong with the keys that describe a log, if anything is."""
        for option in () if self.log else ("by", "values", "windows"):
            if getattr(self, option) != JoinConfig.model_fields[option].default:
                return f"{key}.{option} needs {key}.log = true. Add that, or remove it."
        if self.log and self.until is not None:
            return f"{key}.until cannot go with {key}.log: a log's rows count in their windows."
        for option, names in (("by", [self.by]), ("values", self.values or ())):
            if taken := [name for name in names if name and name in (self.time, *self.on)]:
                return f'{key}.{option} names "{taken[0]}", which is its time or one of its keys.'
        longest = max(self.windows) - 1 + (self.delay or 0)
        if self.log and self.max_age is not None and self.max_age < longest:
            return (
                f"{key}.max_age is less than the {longest} periods that its longest window looks "
                f"back. Raise max_age, or shorten {key}.windows."
            )
        return None


class DataConfig(Section):
    """Where the data is, and what its rows and columns mean."""

    path: Names = ()
    """A Parquet file, folder, glob or URL, or a list of them. It is needed unless a frame is passed
    as `data=`."""
    entity: str | None = None
    """The column that names an account, firm or patient. Without it, each row is its own entity."""
    time: str | None = None
    """The time column. A table with both an entity and a time is a panel. Any other table is
    flat."""
    period: Period | None = None
    """The length of a period: `hour`, `day`, `business_day`, `week`, `month`, `quarter` or `year`.
    Dates need it. Integer times step by 1, except that 202412 is read as a month if the period is
    `month`."""
    time_zone: str | None = None
    """The zone in which timestamps fall on their dates, such as `"Europe/Berlin"`. It applies to
    the times of the panel and of its joined tables."""
    log: StrictBool = False
    """The data has many rows for an entity and period, such as transactions. The run makes a panel
    of it, with a row for each period from an entity's first row to the data's end or its exit. A
    period has the event if any of its rows does. It needs `entity` and `time`."""
    by: str | None = None
    """With `log`, a column such as the kind of row. Its common levels get summaries too."""
    values: Names | None = None
    """With `log`, the columns to summarise. The default is the numeric and true/false columns that
    have no other role."""
    windows: Windows = (1, 3, 12)
    """With `log`, the lengths of its windows, in periods. Each includes the row's own period."""
    event: str
    """A 0/1, true/false or yes/no column, or a SQL condition such as `"days_late >= 90"`. The
    columns that a condition reads are still features, except at horizon 0."""
    horizon: Periods | None = None
    """How many periods ahead to predict. 0 means that `event` is already the label. The default is
    1 on a panel and 0 on a flat table."""
    recurring: StrictBool = False
    """Keep an entity at risk after its event, so that it can have another."""
    exit: str | None = None
    """A 0/1, true/false or yes/no column, or a SQL condition, that is true when an entity leaves
    and can no longer have the event, as a loan does when it is paid off. With it, an entity that
    vanishes with neither has an unknown outcome. Without it, vanishing is an exit. The column is
    not a feature, and nor is one that a condition compares with the time."""
    population: str | None = None
    """A SQL condition, such as `"days_late < 30"`. Only the rows that meet it are fitted and
    evaluated. It may read excluded columns, and it is saved with the model."""
    weight: str | None = None
    """A column of sampling weights, for data that was already sampled. The fit and every rate, lift
    and interval use them. The column is not a feature."""
    start: Time | None = None
    """The first period to fit and evaluate. Earlier rows only give history."""
    end: Time | None = None
    """The last complete period. Later rows are ignored. Without it, a last period that is only
    partly loaded is left out. The saved model can still score any period."""
    exclude: Names = ()
    """Names or globs of columns from which no feature is built, not even a derived one."""
    trust: Names = ()
    """Columns that look like a serial number or a leak, and are neither. They are used as features,
    and are not checked. Listing the time column says that the calendar is as intended, so that no
    period is taken to be incomplete. Listing a log's name says the same of the log, and that its
    repeated rows are real."""
    categorical: Names = ()
    """Columns that hold codes. Numbers are then read as categories, and text is kept as it is
    spelt, even if it spells numbers or its levels differ only by case."""
    numeric: Names = ()
    """Text columns to read as numbers although they look like codes, such as 007. Other text that
    spells numbers is read as numbers already."""
    missing_codes: dict[str, MissingCodes] = {}
    """Values that mean null, by column, such as `{ bureau_score = [-999, "N/A"] }`. If a column is
    missing in several ways, each common code also becomes a feature."""
    joins: dict[str, JoinConfig] = {}
    """Other tables, each written as `[data.joins.NAME]`."""

    @property
    def is_panel(self) -> bool:
        """Rows have a history only if both the entity and the time are named."""
        return self.entity is not None and self.time is not None

    @property
    def periods_ahead(self) -> int:
        """Return the horizon, which by default is 1 on a panel and 0 on a flat table."""
        return int(self.is_panel) if self.horizon is None else self.horizon

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.periods_ahead and not self.is_panel:
            message = (
                f"data.horizon = {self.horizon} needs data.entity and data.time. "
                "Name both, or use horizon = 0 if the event column is already the label."
            )
            raise KeyRuleError(message, "data.horizon", "data.entity", "data.time")
        if self.exit is not None and not self.periods_ahead:
            message = (
                "data.exit needs data.entity, data.time and a data.horizon of 1 or more. A "
                "ready-made label has already counted the exits in its own way."
            )
            raise KeyRuleError(message, "data.exit", "data.horizon", "data.entity", "data.time")
        for key in ("period", "time_zone", "start", "end"):
            if getattr(self, key) is not None and self.time is None:
                message = f"data.{key} needs data.time. Name the time column, or remove it."
                raise KeyRuleError(message, f"data.{key}", "data.time")
        if self.time_zone is not None and self.time_zone not in available_timezones():
            message = (
                f'data.time_zone: "{self.time_zone}" is not the name of a time zone, such as '
                f'"Europe/Berlin" or "UTC".{suggest(self.time_zone, sorted(available_timezones()))}'
            )
            raise KeyRuleError(message, "data.time_zone")
        for first, second in combinations(("entity", "time", "exit", "event"), 2):
            if (name := getattr(self, first)) and name == getattr(self, second):
                keys = f"data.{first}", f"data.{second}"
                raise KeyRuleError(f'{" and ".join(keys)} both name "{name}".', *keys)
        return self

    @property
    def own_log(self) -> JoinConfig:
        """Return the keys that describe the data as a log, in the form of a join to it."""
        keys = {name: getattr(self, name) for name in ("time", "log", "by", "values", "windows")}
        return JoinConfig.model_construct(on=(self.entity,), delay=0, **keys)

    @model_validator(mode="after")
    def _check_log(self) -> Self:
        if self.log and not self.is_panel:
            message = "data.log needs data.entity and data.time. Name whose each row is, and when."
            raise KeyRuleError(message, "data.log", "data.entity", "data.time")
        if fault := self.own_log.log_fault("data"):
            raise KeyRuleError(fault, "data.log", "data.by", "data.values", "data.windows")
        if self.log and OWN_LOG in self.joins:
            message = f"data.joins.{OWN_LOG} has the name of the data's own log. Rename the join."
            raise KeyRuleError(message, "data.joins")
        return self

    @model_validator(mode="after")
    def _check_joins(self) -> Self:
        for name, join in self.joins.items():
            key = f"data.joins.{name}"
            for option in ("delay", "until", "max_age", "log"):
                if getattr(join, option) and join.time is None:
                    message = f"{key}.{option} needs {key}.time. Name the table's time column."
                    raise KeyRuleError(message, "data.joins")
            if fault := join.log_fault(key):
                raise KeyRuleError(fault, "data.joins")
            if join.until is not None and join.until in (join.time, *join.on):
                message = f'{key}.until names "{join.until}", which is its time or one of its keys.'
                raise KeyRuleError(message, "data.joins")
            if join.max_age is not None and join.max_age < (join.delay or 0):
                message = (
                    f"{key}.max_age is less than its delay, so every row would be too old before "
                    "it was known. Raise max_age."
                )
                raise KeyRuleError(message, "data.joins")
            if join.time is not None and self.time is None:
                message = f"{key}.time needs data.time. Name the panel's time column."
                raise KeyRuleError(message, "data.joins", "data.time")
            if join.time in join.on:
                message = f'{key}.time and {key}.on both name "{join.time}". Remove it from one.'
                raise KeyRuleError(message, "data.joins")
        return self
