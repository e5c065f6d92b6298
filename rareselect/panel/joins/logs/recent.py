"""Leave out the files of a log that no row to be scored can see."""

from functools import partial

import numpy as np

from rareselect.panel.joins.logs.rows import log_periods
from rareselect.panel.joins.spec import Join
from rareselect.panel.keys import Keys
from rareselect.panel.recent import only_files, period_ranges
from rareselect.panel.rows import NO_PERIOD
from rareselect.source.dataset import Source

# The periods before the last that show whether it is all there. A day is compared with the same
# day of earlier weeks.
_JUDGED = {"hour": 28 * 24, "day": 28, "business_day": 20, "week": 4}


def log_files_needed(join: Join, source: Source, keys: Keys, wanted: tuple[int, int]) -> Source:
    """Return a log with only the files that the panel's periods `wanted` read, and a few more.

    The newest of the earlier files stays, to show that the log had begun.
    """
    assert join.time
    if source.is_frame or not source.rows:
        return source
    ranges = period_ranges(source, join.time.name, partial(log_periods, join, keys))
    first, last = (period - join.delay for period in wanted)
    first -= max(join.lookback, _JUDGED.get(keys.period or "", 3))
    is_old, is_begun = ranges[:, 1] < first, ranges[:, 0] <= last
    newest = ranges[is_old, 1].max(initial=NO_PERIOD)
    if not (is_begun & (ranges[:, 1] == first)).any():
        is_old &= ranges[:, 1] < newest
    kept = np.flatnonzero(is_begun & ~is_old).tolist()
    return only_files(source, kept) if kept else source
