"""One image's search, from pixels to ranked boxes."""

import zlib

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.learned.network import Network
from selsearch_cli.ranking.learned.order import learned_order
from selsearch_cli.ranking.paper import Ranked, rank, with_scores
from selsearch_cli.search.forest import Forest, grow_forest
from selsearch_cli.search.pyramid import ImagePyramid
from selsearch_cli.search.regions import Regions
from selsearch_cli.search.scaling import working_size
from selsearch_cli.search.starting_regions import describe
from selsearch_cli.search.trees import Leaves, Tree, leaves_of, tree_of
from selsearch_cli.search.workspace import borrowed_workspace


def search(
    rgb: Array, config: Config, threads: int = 1, network: Network | None = None
) -> tuple[Ranked, Regions]:
    """Search an (h, w, 3) uint8 image. The learned order needs a `network`."""
    forest = forest_of(rgb, config, threads)
    pixel_hash = zlib.crc32(forest.rgb.data)
    if network is not None:
        boxes, nodes = learned_order(forest, config, network)
        ranked = with_scores(boxes, nodes)
    else:
        ranked = rank(forest.trees, *forest.size, config, pixel_hash)
    hierarchies = [tree.hierarchy for tree in forest.trees]
    return ranked, Regions(forest.labels, hierarchies, ranked.nodes, pixel_hash)


def forest_of(rgb: Array, config: Config, threads: int = 1) -> Forest:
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
    """Rank stored regions again, as a search with `config` would."""
    return rank(stored_trees(regions, width, height), width, height, config, regions.pixel_hash)
