"""sample.parquet: the sampled rows, with their labels and weights."""

from collections.abc import Iterator

import polars as pl

from rareselect.panel.roles import output_names
from rareselect.sample.parts import Sample


def sample_frames(sample: Sample, entity: str | None, time: str | None) -> Iterator[pl.DataFrame]:
    """Yield the rows of sample.parquet. A key column that shares a name with ours gets a `_`."""
    keys = {ours: name for ours, name in (("entity", entity), ("time", time)) if name is not None}
    shown = output_names(keys.values(), ("label", "weight"))
    for group in sample.groups(2**18):
        rows = group.index().filter(pl.col("weight") > 0)
        named = {shown[name]: rows[k] for k, name in keys.items()}
        yield pl.DataFrame(named | {"label": rows["label"], "weight": rows["weight"]})
