"""All hierarchies of an image, with work shared between strategies and spread over threads."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import FLAT, Strategy
from selsearch_cli.search.colour import convert, smooth
from selsearch_cli.search.edges import sorted_edges
from selsearch_cli.search.grouping import group
from selsearch_cli.search.histograms import NO_HISTOGRAMS, histograms, pixel_bins
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.regions import Hierarchy
from selsearch_cli.search.scaling import scaled_size
from selsearch_cli.search.segmentation import segment
from selsearch_cli.search.starting_regions import describe
from selsearch_cli.search.trees import Size, Tree, trees_of
from selsearch_cli.search.workspace import borrowed_workspace

# What strategies have in common if they share a pixel graph, and if they share starting regions.
_GRAPH_FIELDS = ("scale", "colour_space", "sigma", "neighbours")
graph_of = attrgetter(*_GRAPH_FIELDS)
segmentation_of = attrgetter(*_GRAPH_FIELDS, "k", "min_region")

Timer = Callable[[Hashable], AbstractContextManager[object]]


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


class _Segmentation(NamedTuple):
    """A segmentation's place in `Forest.labels`, and the strategies that start from it."""

    number: int
    strategies: list[Strategy]


def stages_of(strategy: Strategy) -> list[Hashable]:
    """A key for each stage of work that a strategy needs. Equal keys are done once per image."""
    graph, segmentation = graph_of(strategy), segmentation_of(strategy)
    counting = [("bins", graph), ("histograms", segmentation)] * _needs_histograms([strategy])
    return [strategy.scale, graph, segmentation, strategy, *counting]


def grow_forest(
    rgb: Array,
    full_size: Size,
    strategies: Sequence[Strategy],
    threads: int = 1,
    timed: Timer = nullcontext,
    unit_area: int | None = None,
    working_size: Size | None = None,
) -> Forest:
    """Search an image that stands for one of `full_size`, with sorted `strategies`.

    Each stage runs inside `timed(key)`, with its key from `stages_of`. `group` explains
    `unit_area`. The strategies' scales are shares of `working_size`, by default that of `rgb`.
    """
    pyramid, scaled = ImagePyramid(rgb), {}
    width, height = working_size or pyramid.size
    for scale in dict.fromkeys(strategy.scale for strategy in strategies):
        with timed(scale):
            scaled[scale] = pyramid.resized(scaled_size(width, height, scale))

    def grow(task: list[_Segmentation]) -> list[tuple[Array, list[Tree]]]:
        return list(_grow(scaled[task[0].strategies[0].scale], full_size, task, timed, unit_area))

    tasks = list(_tasks(strategies, threads))
    if threads > 1 and len(tasks) > 1:
        # A pool for each call: one that was kept would be dead in a forked child.
        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(grow, tasks[::-1]))[::-1]  # the largest scale starts first
    else:
        results = list(map(grow, tasks))
    grown = [segmentation for result in results for segmentation in result]
    trees = [tree for _, trees in grown for tree in trees]
    return Forest(rgb, full_size, [labels for labels, _ in grown], trees, scaled[max(scaled)])


def _grow(
    rgb: Array, full_size: Size, task: list[_Segmentation], timed: Timer, unit_area: int | None
) -> Iterator[tuple[Array, list[Tree]]]:
    """The labels and the trees of each of some segmentations of one pixel graph."""
    with borrowed_workspace() as workspace:
        first = task[0].strategies[0]
        with timed(graph_of(first)):
            planes = convert(rgb, first.colour_space, workspace)
            smoothed = smooth(planes, first.sigma, workspace)
            edges = sorted_edges(smoothed, first.neighbours, first.k, workspace)
        if any(_needs_histograms(segmentation.strategies) for segmentation in task):
            with timed(("bins", graph_of(first))):
                textured = any("T" in one.similarity for _, sharing in task for one in sharing)
                bins = pixel_bins(planes, smoothed if textured else None, workspace)
        for number, strategies in task:
            first, counted, trees = strategies[0], NO_HISTOGRAMS, []
            with timed(segmentation_of(first)):
                regions = describe(*segment(edges, first.k, first.min_region, workspace), workspace)
            if _needs_histograms(strategies):
                with timed(("histograms", segmentation_of(first))):
                    counted = histograms(regions, bins, workspace)
            # One call does all of them, unless each is to be timed.
            for batch in [strategies] if timed is nullcontext else [[one] for one in strategies]:
                with timed(batch[0]):
                    # A flat strategy still needs some tree for its root.
                    similarities = tuple(one.similarity.replace(FLAT, "S") for one in batch)
                    merges = group(regions, counted, similarities, unit_area)
                    hierarchies = [
                        Hierarchy(number, merges[i], one.similarity == FLAT)
                        for i, one in enumerate(batch)
                    ]
                    trees += trees_of(hierarchies, regions, full_size)
            yield regions.labels, trees


def _needs_histograms(strategies: Sequence[Strategy]) -> bool:
    return any("C" in one.similarity or "T" in one.similarity for one in strategies)


def _tasks(strategies: Sequence[Strategy], threads: int) -> Iterator[list[_Segmentation]]:
    """A task for each graph. Spare threads split one, each building the graph rather than wait."""
    segmentations = [
        _Segmentation(number, list(sharing))
        for number, (_, sharing) in enumerate(groupby(strategies, segmentation_of))
    ]
    by_graph = groupby(segmentations, lambda segmentation: graph_of(segmentation.strategies[0]))
    graphs = [list(task) for _, task in by_graph]
    n_pieces = math.ceil(threads / len(graphs))
    for task in graphs:
        length = math.ceil(len(task) / n_pieces)
        yield from (task[start : start + length] for start in range(0, len(task), length))
