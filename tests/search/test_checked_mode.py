"""In the checked mode, every way in which a kernel can index out of range raises."""

import os
import subprocess
import sys

PROGRAM = """
import numpy as np
from numba import njit

from selsearch_cli._support.jit import step
from selsearch_cli._support.lanes import compress
from selsearch_cli._support.lowlevel import offset, raw, record
from selsearch_cli._support.workspace import new_workspace, take
from selsearch_cli.detector.spatial_pyramid import LANES, _add_pairs


@step
def inlined(pointer, i):
    return pointer[i]


def read(a, i): return raw(a)[i]
def write(a, i): raw(a)[i] = 1
def moved(a, i): return offset(offset(raw(a), 5), -2)[i - 3]
def in_step(a, i): return inlined(raw(a), i)
def ordinary(a, i): return a[i - 8 * (i < 0)]
def field(a, i): record(raw(a), i).key = 1
def taken(a, i): raw(take(a, np.int32, 2, 4))[i] = 1
def lanes(a, i): compress(offset(raw(a), i), 0, 0)
def vector(a, i):
    total, weights = np.zeros(LANES, np.float32), np.ones(2, np.float32)
    offsets = np.full(1, i)
    _add_pairs(raw(total), raw(a), 0, raw(offsets), raw(weights), 1)
    return total[0] + weights[0] + offsets[0]


arrays = {field: np.zeros(8, [("key", np.int64)]), vector: np.zeros(LANES + 7, np.int8)}
arrays |= {taken: new_workspace(1000), lanes: np.zeros(15, np.int32)}
for function in (read, write, moved, in_step, ordinary, field, taken, lanes, vector):
    compiled, refused = njit(function), []
    for i in range(-1, 9):
        try:
            compiled(arrays.get(function, np.zeros(8)), i)
        except IndexError:
            refused.append(i)
    print(function.__name__, *refused)
"""


def test_an_index_out_of_range_raises():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    ways = ["read", "write", "moved", "in_step", "ordinary", "field", "taken", "lanes", "vector"]
    assert printed.splitlines() == [f"{way} -1 8" for way in ways]
