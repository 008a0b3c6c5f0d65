"""Stream compaction, against NumPy's boolean indexing."""

import numba
import numpy as np
import pytest

from selsearch_cli._support.lanes import LANES, below, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import offset, raw


@numba.njit
def select(values, others, count, limit, kept, places):
    n_kept = 0
    for i in range(0, count, LANES):
        here = offset(raw(values), i)
        mask = differ(here, offset(raw(others), i)) & below(here, limit) & first_lanes(count - i)
        compress(offset(raw(kept), n_kept), here, mask)
        n_kept += compress(offset(raw(places), n_kept), i, mask)
    return n_kept


@pytest.mark.parametrize("count", [0, 1, 8, 13, 20_003])
def test_compress_keeps_the_chosen_lanes_in_order(count):
    random = np.random.default_rng(count)
    values, others, kept, places = random.integers(-2, 3, (4, count + LANES), np.int32)
    expected = np.flatnonzero(((values != others) & (values < 1))[:count])
    assert select(values, others, count, 1, kept, places) == len(expected)
    assert np.array_equal(places[: len(expected)], expected)
    assert np.array_equal(kept[: len(expected)], values[expected])
