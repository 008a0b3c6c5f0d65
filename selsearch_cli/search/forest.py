"""All hierarchies of an image, with work shared between strategies and spread over threads."""

import math
import time
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.batches import batches
from selsearch_cli._support.threads import thread_count, thread_map
from selsearch_cli.config import FLAT, Strategy
from selsearch_cli.images.reduction import Size
from selsearch_cli.search.graph_search import (
    Plan,
    Spent,
    Stage,
    graph_of,
    plan_of,
    search_graph,
    segmentation_of,
)
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.regions import Hierarchy
from selsearch_cli.search.scaling import scaled_size
from selsearch_cli.search.trees import Tree, trees_of


class Forest(NamedTuple):
    """The image as searched, its full size, each segmentation's labels and each strategy's tree.

    `finest` is the image at the largest scale of any strategy. `is_tile` says that it is only a
    part of a scene, so that a box's place in it means nothing.
    """

    rgb: Array
    size: Size
    labels: list[Array]
    trees: list[Tree]
    finest: Array
    is_tile: bool = False


class _Task(NamedTuple):
    """Some segmentations of one pixel graph, from place `first` of `Forest.labels` on.

    `flat` has a list for each of them, which says whether each of its strategies is flat.
    """

    first: int
    strategies: list[Strategy]
    plan: Plan
    flat: list[list[bool]]


def grow_forest(
    rgb: Array,
    full_size: Size,
    strategies: tuple[Strategy, ...],
    spent: Spent | None = None,
    unit_area: int | None = None,
    working_size: Size | None = None,
) -> Forest:
    """Search an image that stands for one of `full_size`, with sorted `strategies`.

    Each stage adds its time to `spent`. `grouping.group` explains `unit_area`. The strategies'
    scales are shares of `working_size`, by default that of `rgb`.
    """
    pyramid = ImagePyramid(rgb)
    width, height = working_size or pyramid.size

    def scaled(scale: float) -> Array:
        started = 0 if spent is None else time.thread_time_ns()
        image = pyramid.resized(scaled_size(width, height, scale))
        if spent is not None:
            spent[Stage.SCALING, scale] += time.thread_time_ns() - started
        return image

    def grow(task: _Task) -> list[tuple[Array, list[Tree]]]:
        image = scaled(task.strategies[0].scale)
        found, grown = (
            search_graph(image, task.strategies, task.plan, full_size, unit_area, spent),
            [],
        )
        for i, (labels, merges, arrays) in enumerate(found):
            number, flat = task.first + i, task.flat[i]
            hierarchies = [Hierarchy(number, merges[row], flat[row]) for row in range(len(flat))]
            grown.append((labels, trees_of(hierarchies, arrays)))
        return grown

    grown = [one for some in thread_map(grow, _tasks(strategies, thread_count())) for one in some]
    trees = [tree for _, trees in grown for tree in trees]
    finest = scaled(strategies[-1].scale)
    return Forest(rgb, full_size, [labels for labels, _ in grown], trees, finest)


@lru_cache(32)
def _tasks(strategies: tuple[Strategy, ...], threads: int) -> list[_Task]:
    """A task for each graph. Spare threads split one, each building the graph rather than wait."""
    graphs = [
        [list(sharing) for _, sharing in groupby(of_graph, segmentation_of)]
        for _, of_graph in groupby(strategies, graph_of)
    ]
    tasks, first = [], 0
    for segmentations in graphs:
        length = math.ceil(len(segmentations) / math.ceil(threads / len(graphs)))
        for piece in batches(segmentations, length):
            own = [strategy for sharing in piece for strategy in sharing]
            flat = [[one.similarity == FLAT for one in sharing] for sharing in piece]
            tasks.append(_Task(first, own, plan_of(own), flat))
            first += len(piece)
    return tasks
