"""All hierarchies of an image, with work shared between strategies and spread over threads."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import FLAT, Strategy
from selsearch_cli.search.colour import convert, smooth
from selsearch_cli.search.edges import sorted_edges
from selsearch_cli.search.grouping import group
from selsearch_cli.search.histograms import PixelBins, histograms, pixel_bins
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.regions import Hierarchy
from selsearch_cli.search.segmentation import segment
from selsearch_cli.search.starting_regions import StartingRegions, describe
from selsearch_cli.search.trees import Size, Tree, leaves_of, tree_of
from selsearch_cli.search.workspace import Workspace, borrowed_workspace

_NO_HISTOGRAMS = np.empty((0, 0), np.int32)


class Forest(NamedTuple):
    """The image as searched, its full size, each segmentation's labels and each strategy's tree."""

    rgb: Array
    size: Size
    labels: list[Array]
    trees: list[Tree]


def graph_of(strategy: Strategy) -> tuple[object, ...]:
    """What strategies have in common if they share a pixel graph."""
    return strategy[:4]


def segmentation_of(strategy: Strategy) -> tuple[object, ...]:
    """What strategies have in common if they share starting regions."""
    return strategy[:6]


def needs_histograms(strategy: Strategy) -> bool:
    return "C" in strategy.similarity or "T" in strategy.similarity


class Graph:
    """The work on one colour space at one scale. It is valid until the workspace's next graph."""

    def __init__(self, rgb: Array, strategy: Strategy, workspace: Workspace) -> None:
        self.workspace = workspace
        self.planes = convert(rgb, strategy.colour_space, workspace)
        self.smoothed = smooth(self.planes, strategy.sigma, workspace)
        self.edges = sorted_edges(self.smoothed, strategy.neighbours, workspace)

    @cached_property
    def bins(self) -> PixelBins:
        return pixel_bins(self.planes, self.smoothed, self.workspace)


class Segmentation:
    """The work on one set of starting regions. It is valid until the graph's next segmentation."""

    def __init__(self, graph: Graph, strategy: Strategy, index: int, full_size: Size) -> None:
        self.graph, self.index = graph, index
        cells, n_regions = segment(graph.edges, strategy.k, strategy.min_region, graph.workspace)
        self.regions: StartingRegions = describe(cells, n_regions, graph.workspace)
        self.leaves = leaves_of(self.regions, full_size)

    @cached_property
    def histograms(self) -> Array:
        return histograms(self.regions, self.graph.bins, self.graph.workspace)

    def tree(self, strategy: Strategy) -> Tree:
        flat = strategy.similarity == FLAT
        if needs_histograms(strategy):
            n_colour_columns = self.graph.bins.n_colour_columns
            merges = group(self.regions, self.histograms, n_colour_columns, strategy.similarity)
        else:  # a flat strategy needs some tree for its root
            merges = group(self.regions, _NO_HISTOGRAMS, 0, "S" if flat else strategy.similarity)
        return tree_of(Hierarchy(self.index, merges, flat), self.leaves)


def grow_forest(
    rgb: Array, full_size: Size, strategies: Sequence[Strategy], threads: int
) -> Forest:
    """Search an image that stands for one of `full_size`, with sorted `strategies`."""
    pyramid = ImagePyramid(rgb)
    scaled = {scale: pyramid.at(scale) for scale in {strategy.scale for strategy in strategies}}

    def grow(task: _Task) -> list[tuple[Array, list[Tree]]]:
        grown = []
        with borrowed_workspace() as workspace:
            first = task[0][1][0]
            graph = Graph(scaled[first.scale], first, workspace)
            for index, sharing in task:
                segmentation = Segmentation(graph, sharing[0], index, full_size)
                grown.append((segmentation.regions.labels, list(map(segmentation.tree, sharing))))
        return grown

    tasks = list(_tasks(strategies, threads))
    if threads > 1 and len(tasks) > 1:
        # A pool for each call: one that was kept would be dead in a forked child.
        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(grow, tasks[::-1]))[::-1]  # the largest scale starts first
    else:
        results = list(map(grow, tasks))
    grown = [segmentation for result in results for segmentation in result]
    trees = [tree for _, trees in grown for tree in trees]
    return Forest(rgb, full_size, [labels for labels, _ in grown], trees)


_Task = list[tuple[int, list[Strategy]]]  # numbered segmentations of one graph


def _tasks(strategies: Sequence[Strategy], threads: int) -> Iterator[_Task]:
    """A task for each graph. Spare threads split one, each building the graph rather than wait."""
    numbered = enumerate(list(sharing) for _, sharing in groupby(strategies, segmentation_of))
    graphs = [list(task) for _, task in groupby(numbered, lambda item: graph_of(item[1][0]))]
    n_pieces = math.ceil(threads / len(graphs))
    for task in graphs:
        length = math.ceil(len(task) / n_pieces)
        yield from (task[start : start + length] for start in range(0, len(task), length))
