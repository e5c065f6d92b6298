"""Find the row of a joined table that each panel row gets. This is the only definition of a join.

keys.py describes the frames of keys that these functions take.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from rareselect.errors import DataError
from rareselect.panel.joins.spec import Join
from rareselect.source.values import unnamed
from rareselect.stats.arrays import Flags, Ints


def first_equal(frame: pl.DataFrame) -> pl.Series:
    """Return the position of the first row that equals each row."""
    position = pl.int_range(pl.len(), dtype=pl.get_index_type())
    hashes = np.sort(frame.hash_rows().to_numpy())
    if (hashes[1:] != hashes[:-1]).all():  # the usual case, and far quicker to find than groups
        return frame.select(position).to_series()
    numbered = frame.with_columns(row=position)
    return numbered.select(pl.col("row").first().over(frame.columns)).to_series()


def match_rows(
    join: Join, panel: pl.DataFrame, table: pl.DataFrame, values: Mapping[str, pl.Series]
) -> pl.Series:
    """Return the position in the table of each panel row's match, or null.

    A null key or time matches nothing. `values` has the table's columns. A match that has a rival
    with other values is refused, since either could be meant.
    """
    on = panel.columns[: len(join.on)]
    panel, table = with_common_types(on, panel, table)
    rows = table.with_row_index("row").with_columns(first=first_equal(table)).drop_nulls()
    distinct = rows.filter(pl.col("row") == pl.col("first")).drop("first")
    if join.time is None:
        found = panel.join(distinct, on, "left", maintain_order="left")["row"]
    else:
        latest = _latest(join, on, panel.with_row_index("asked").drop_nulls(), distinct)
        found = pl.repeat(None, panel.height, dtype=pl.get_index_type(), eager=True)
        found = found.scatter(latest["asked"], latest["row"])
    rivals = rows.filter(pl.col("row") != pl.col("first"))
    if rivals.height:
        _require_copies(join, rivals.filter(pl.col("first").is_in(found.implode())), values)
    return found


def with_common_types(
    on: list[str], panel: pl.DataFrame, table: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Integers that may not fit in 64 bits are text, and so must be those that they meet."""
    mixed = pl.col([name for name in on if panel.schema[name] != table.schema[name]]).cast(
        pl.String
    )
    return panel.with_columns(mixed), table.with_columns(mixed)


def ages_of(join: Join, panel: pl.DataFrame, table: pl.DataFrame, found: pl.Series) -> pl.Series:
    """Return how many periods lie between each panel row and its match, or null if it has none."""
    if join.time is None:
        return found.cast(pl.Int64) * 0
    return (panel["period"] - table["period"].gather(found) + join.delay).clip(lower_bound=0)


def _latest(join: Join, on: list[str], asked: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Pair each panel row with the latest of its key's rows that has begun and not yet stopped."""
    clock = "moment" if join.by_date else "period"
    ends = [f"last_{clock}"] if join.until else []
    table = table.sort(*(on if ends else []), clock, "instant", *ends).with_row_index("place")
    starts = table.select(*on, clock, "place").sort(clock, maintain_order=True)
    pairs = (
        asked.sort(clock).join_asof(starts, on=clock, by=on, check_sortedness=False).drop_nulls()
    )
    place = pairs["place"].to_numpy().astype(np.int64)
    if ends:
        is_first = table.select(pl.struct(on).is_first_distinct()).to_series().to_numpy()
        place = _still_counting(place, pairs[clock].to_numpy(), table[ends[0]].to_numpy(), is_first)
    pairs = pairs.filter(place >= 0)
    matched = table.select("row", "period")[place[place >= 0]]
    pairs = pairs.with_columns(
        matched["row"], age=pl.col("period") - matched["period"] + join.delay
    )
    return pairs if join.max_age is None else pairs.filter(pl.col("age") <= join.max_age)


def _still_counting(place: Ints, now: Ints, ends: Ints, is_first: Flags) -> Ints:
    """Step back from each row that has stopped to an earlier one that has not, or else to -1.

    A long spell counts again once a short one within it is over. Each row points to the nearest
    earlier row of its key that ends later, so that the short spells are passed in one step.
    """
    longer = np.where(is_first, -1, np.arange(len(ends)) - 1)
    moving = np.flatnonzero(longer >= 0)
    while len(moving := moving[(longer[moving] >= 0) & (ends[longer[moving]] <= ends[moving])]):
        longer[moving] = longer[longer[moving]]
    moving = np.arange(len(place))
    while len(moving := moving[(place[moving] >= 0) & (ends[place[moving]] < now[moving])]):
        place[moving] = longer[place[moving]]
    return place


def _require_copies(join: Join, rivals: pl.DataFrame, values: Mapping[str, pl.Series]) -> None:
    for name, column in values.items():
        first, other = (unnamed(column).gather(rivals[which]) for which in ("first", "row"))
        if not (differs := first.ne_missing(other)).any():
            continue
        at = differs.arg_true()[0]
        who = ", ".join(f"{c.name} {rivals[str(k)][at]}" for k, c in enumerate(join.on))
        if join.time is None:
            advice = (
                f"Keep one row for each key, or add a column to {join.key}.on. If the rows are "
                f"of different times, name that column in {join.key}.time."
            )
        else:
            who += f" and {join.time.name} {values[join.time.name][rivals['row'][at]]}"
            advice = f"Keep one row for each key and time, or add a column to {join.key}.on."
        advice += f" To summarise many rows, such as payments, set {join.key}.log = true."
        raise DataError(
            f'The table "{join.name}" has two different rows for {who}: "{name}" is {first[at]} '
            f"and {other[at]}. {advice}"
        )


def table_columns(join: Join) -> list[str]:
    """Name the `values` that matching needs: the join's columns, and then the table's time."""
    return list(dict.fromkeys([*join.columns, *([join.time.name] if join.time else [])]))
