"""A survey of texts gives the same answer however a file encodes them."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from rareselect.panel.texts import survey_texts
from rareselect.source.dataset import open_data


@pytest.mark.parametrize("coded", [(True, True), (True, False), (False, False)])
def test_levels_are_counted_alike_with_and_without_a_dictionary(tmp_path, coded):
    stored = ["North", " North", "south", "", "?", None]
    region = [stored[k] for k in np.random.default_rng(0).integers(6, size=4_000)] + ["rare"] * 3
    frame = pl.DataFrame({"id": np.arange(len(region)) // 2, "region": region})
    for number, use_dictionary in enumerate(coded):
        part = frame.gather_every(2, number).to_arrow(compat_level=pl.CompatLevel.oldest())
        pq.write_table(part, tmp_path / f"{number}.parquet", use_dictionary=use_dictionary)
    texts = survey_texts(open_data(str(tmp_path)), ["region"], {"region": ("?",)}, "id")["region"]
    north = region.count("North") + region.count(" North")
    assert texts.rows == {"North": north, "south": region.count("south"), "rare": 3}
    assert texts.words == ["North", "rare", "south"]
    assert [texts.is_common(level) for level in texts.words] == [True, False, True]
