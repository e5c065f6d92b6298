"""Segments and comparisons on real `dask scheduler` and `dask worker` processes."""

from polars.testing import assert_frame_equal

KEYS = ['evaluation.segments=["kind", "x"]', 'evaluation.compare={y = "+"}']


def test_workers_give_the_segments_and_comparisons_of_one_machine(cluster, default_run, panel):
    here, there = (
        default_run.evaluate(panel, overrides=[*KEYS, *more], against=default_run)
        for more in ([], ["compute.memory_limit=4MB", *cluster.settings])
    )
    for name in ("lift", "segments", "comparisons", "segment_comparisons"):
        assert_frame_equal(getattr(there, name), getattr(here, name))
