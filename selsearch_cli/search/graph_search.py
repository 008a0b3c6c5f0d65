"""All stages of the search on one pixel graph, in one compiled call.

Python between short kernels would cost as much as they do on a small image, and would hold the GIL.
"""

import time
from collections import Counter
from collections.abc import Hashable, Sequence
from enum import IntEnum
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import thread_nanoseconds
from selsearch_cli._support.workspace import Workspace, in_workspace, mark, release
from selsearch_cli.config import FLAT, Strategy
from selsearch_cli.images.reduction import Size
from selsearch_cli.search.colour import channels_of, gaussian, planes_of, smooth, source_pixels
from selsearch_cli.search.edges import STEPS_PER_LEVEL, sorted_edges
from selsearch_cli.search.grouping import COLOUR, TEXTURE, group, measures_of
from selsearch_cli.search.histograms import histograms, pixel_bins
from selsearch_cli.search.segmentation import segment
from selsearch_cli.search.starting_regions import describe, neighbouring_pairs
from selsearch_cli.search.trees import TreeArrays, sum_up

# What strategies have in common if they share a pixel graph, and if they share starting regions.
_GRAPH_FIELDS = ("scale", "colour_space", "sigma", "neighbours")
graph_of = attrgetter(*_GRAPH_FIELDS)
segmentation_of = attrgetter(*_GRAPH_FIELDS, "k", "min_region")

_BYTES_PER_PIXEL = 140  # of workspace; only an image of very many regions needs more
_BYTES_PER_GRAPH = 2 << 20
_UNTIMED = np.empty((0, 0), np.int64)


class Stage(IntEnum):
    SCALING = 0
    COLOUR = 1
    EDGES = 2
    BINS = 3
    UNION_FIND = 4
    REGIONS = 5
    HISTOGRAMS = 6
    GROUPING = 7


Spent = Counter[tuple[Stage, Hashable]]  # CPU nanoseconds for each key of `stages_of`


class Plan(NamedTuple):
    """Strategies of one pixel graph, as the kernel reads them.

    Segmentation i has `tolerances[i]`, which is k in steps of weight, and `min_regions[i]`. The
    strategies from `starts[i]` to `starts[i + 1]` begin with it, and `measures` has a row for each.
    """

    channels: Array
    taps: Array
    neighbours: int
    tolerances: Array
    min_regions: Array
    starts: Array
    measures: Array


def stages_of(strategy: Strategy) -> list[tuple[Stage, Hashable]]:
    """A key for each stage of work that a strategy needs. Equal keys are done once per image."""
    counts = "C" in strategy.similarity or "T" in strategy.similarity
    unneeded = () if counts else (Stage.BINS, Stage.HISTOGRAMS)
    return [key for key in _keys_of(strategy) if key[0] not in unneeded]


def _keys_of(strategy: Strategy) -> list[tuple[Stage, Hashable]]:
    return [
        (Stage.SCALING, strategy.scale),
        *((one, graph_of(strategy)) for one in (Stage.COLOUR, Stage.EDGES, Stage.BINS)),
        *((one, segmentation_of(strategy)) for one in (Stage.UNION_FIND, Stage.REGIONS)),
        (Stage.HISTOGRAMS, segmentation_of(strategy)),
        (Stage.GROUPING, strategy),
    ]


def plan_of(strategies: Sequence[Strategy]) -> Plan:
    """The plan of sorted strategies that share a pixel graph."""
    sharing = [list(some) for _, some in groupby(strategies, segmentation_of)]
    return Plan(
        channels_of(strategies[0].colour_space),
        gaussian(strategies[0].sigma),
        strategies[0].neighbours,
        np.array([int(some[0].k * STEPS_PER_LEVEL) for some in sharing]),
        np.array([some[0].min_region for some in sharing]),
        np.cumsum([0, *map(len, sharing)]),
        # A flat strategy still needs some tree for its root.
        np.array([measures_of(one.similarity.replace(FLAT, "S")) for one in strategies]),
    )


def search_graph(
    rgb: Array, strategies: Sequence[Strategy], plan: Plan,
    full_size: Size, unit_area: int | None, spent: Spent | None,
) -> list[tuple[Array, Array, TreeArrays]]:  # fmt: skip
    """For each segmentation of the `plan` of some strategies: its labels, merges and trees."""
    n_pixels = rgb.size // 3
    laps = _UNTIMED if spent is None else np.zeros((len(strategies), len(Stage)), np.int64)
    started = 0 if spent is None else time.thread_time_ns()
    pixels = source_pixels(rgb, strategies[0].colour_space)
    if spent is not None:
        laps[0, Stage.COLOUR] = time.thread_time_ns() - started
    n_bytes = _BYTES_PER_GRAPH + _BYTES_PER_PIXEL * n_pixels
    width, height = map(int, full_size)
    found = in_workspace(_search, n_bytes, pixels, plan, width, height, unit_area or n_pixels, laps)
    if spent is not None:
        for strategy, row in zip(strategies, laps.tolist(), strict=True):
            spent.update({key: row[key[0]] for key in _keys_of(strategy)})
    return found


@kernel
def _search(
    workspace: Workspace, pixels: Array, plan: Plan,
    full_width: int, full_height: int, unit_area: int, laps: Array,
) -> list[tuple[Array, Array, TreeArrays]]:  # fmt: skip
    """Unless it is empty, `laps` gets each stage's time, in the row of its first strategy."""
    clock = thread_nanoseconds() if len(laps) else 0
    planes = planes_of(workspace, pixels, plan.channels)
    smoothed = smooth(workspace, planes, plan.taps)
    clock = _lap(laps, 0, Stage.COLOUR.value, clock)
    edges = sorted_edges(workspace, smoothed, plan.neighbours, plan.tolerances[0])
    clock = _lap(laps, 0, Stage.EDGES.value, clock)
    coloured, textured = _compares(plan.measures)
    bins = pixel_bins(workspace, planes, smoothed, coloured, textured)
    clock = _lap(laps, 0, Stage.BINS.value, clock)
    found, shared = [], mark(workspace)
    for i in range(len(plan.tolerances)):
        release(workspace, shared)
        first, measures = plan.starts[i], plan.measures[plan.starts[i] : plan.starts[i + 1]]
        cells, n_regions = segment(workspace, edges, plan.tolerances[i], plan.min_regions[i])
        clock = _lap(laps, first, Stage.UNION_FIND.value, clock)
        regions = describe(workspace, cells, n_regions)
        pairs = neighbouring_pairs(workspace, regions)
        clock = _lap(laps, first, Stage.REGIONS.value, clock)
        coloured, textured = _compares(measures)
        counted = histograms(workspace, regions, bins, coloured, textured)
        clock = _lap(laps, first, Stage.HISTOGRAMS.value, clock)
        merges = np.empty((len(measures), n_regions - 1, 2), np.int32)
        for row in range(len(measures)):
            group(workspace, regions, pairs, counted, measures[row], unit_area, merges[row])
            clock = _lap(laps, first + row, Stage.GROUPING.value, clock)
        trees = sum_up(workspace, regions, merges, full_width, full_height)
        found.append((regions.labels, merges, trees))
        clock = _lap(laps, first, Stage.REGIONS.value, clock)
    return found


@step
def _compares(measures: Array) -> tuple[bool, bool]:
    """Whether any of some similarities compares colour, and whether any compares texture."""
    colour = texture = False
    for row in range(len(measures)):
        colour, texture = colour | measures[row, COLOUR], texture | measures[row, TEXTURE]
    return colour, texture


@step
def _lap(laps: Array, row: int, column: int, started: int) -> int:
    if len(laps) == 0:
        return 0
    now = thread_nanoseconds()
    laps[row, column] += now - started
    return int(now)
