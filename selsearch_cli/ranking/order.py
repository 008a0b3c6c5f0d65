"""One image's search, from pixels to ranked boxes.

To add an order, write a function that returns a `Ranked`, list it in `rank`, and add its
name to `config.RANKS`.
"""

import zlib

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import Ranked, gather
from selsearch_cli.ranking.consensus import consensus_order
from selsearch_cli.ranking.learned.order import learned_order
from selsearch_cli.ranking.paper import paper_order
from selsearch_cli.search.forest import Forest, grow_forest
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.regions import Regions
from selsearch_cli.search.scaling import working_size
from selsearch_cli.search.starting_regions import describe
from selsearch_cli.search.trees import Leaves, Tree, leaves_of, tree_of
from selsearch_cli.search.workspace import borrowed_workspace


def search(rgb: Array, config: Config, threads: int = 1) -> tuple[Ranked, Regions]:
    """The ranked boxes of an (h, w, 3) uint8 image, and the regions behind them."""
    forest = forest_of(rgb, config, threads)
    pixel_hash = zlib.crc32(forest.rgb.data)
    ranked = rank(forest, config, pixel_hash)
    hierarchies = [tree.hierarchy for tree in forest.trees]
    return ranked, Regions(forest.labels, hierarchies, ranked.nodes, pixel_hash)


def rank(forest: Forest, config: Config, pixel_hash: int) -> Ranked:
    """The first `config.top` boxes of a forest, in the order that `config.rank` names."""
    candidates = gather(forest.trees, *forest.size, config)
    if config.rank == "paper":
        return paper_order(candidates, config, pixel_hash)
    order = {"consensus": consensus_order, "learned": learned_order}[config.rank]
    return order(forest, candidates, config)


def forest_of(rgb: Array, config: Config, threads: int = 1) -> Forest:
    """The hierarchies of an image, which is first reduced to `config.max_megapixels`."""
    size = rgb.shape[1], rgb.shape[0]
    working = ImagePyramid(rgb).resized(working_size(*size, config.max_megapixels))
    return grow_forest(working, size, config.hierarchies, threads)


def stored_trees(regions: Regions, width: int, height: int) -> list[Tree]:
    """The hierarchies of stored regions with all their boxes, as the search had them."""
    leaves: dict[int, Leaves] = {}
    with borrowed_workspace() as workspace:
        for hierarchy in regions.hierarchies:
            if hierarchy.segmentation not in leaves:
                labels = np.require(regions.labels[hierarchy.segmentation], np.int32, ["C", "W"])
                described = describe(labels, hierarchy.n_leaves, workspace)
                leaves[hierarchy.segmentation] = leaves_of(described, (width, height))
    return [tree_of(hierarchy, leaves[hierarchy.segmentation]) for hierarchy in regions.hierarchies]


def redraw(regions: Regions, width: int, height: int, config: Config) -> Ranked:
    """The paper's order of stored regions, as a search with `config` would give it."""
    candidates = gather(stored_trees(regions, width, height), width, height, config)
    return paper_order(candidates, config, regions.pixel_hash)
