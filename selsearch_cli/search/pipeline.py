"""One image's search, from pixels to ranked boxes."""

import zlib

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.search.features import describe
from selsearch_cli.search.forest import Leaves, Tree, grow_forest, leaves_of, tree_of
from selsearch_cli.search.pyramid import Pyramid
from selsearch_cli.search.ranking import Ranked, rank
from selsearch_cli.search.regions import Regions
from selsearch_cli.search.scaling import working_size
from selsearch_cli.search.workspace import borrowed_workspace


def search(rgb: Array, config: Config, threads: int = 1) -> tuple[Ranked, Regions]:
    """Search an (h, w, 3) uint8 image."""
    height, width = rgb.shape[:2]
    working = Pyramid(rgb).resized(working_size(width, height, config.max_megapixels))
    labels, trees = grow_forest(working, (width, height), config.hierarchies, threads)
    pixel_hash = zlib.crc32(working)
    ranked = rank(trees, width, height, config, pixel_hash)
    return ranked, Regions(labels, [tree.hierarchy for tree in trees], ranked.nodes, pixel_hash)


def stored_trees(regions: Regions, width: int, height: int) -> list[Tree]:
    """The hierarchies of stored regions with all their boxes, as the search had them."""
    leaves: dict[int, Leaves] = {}
    with borrowed_workspace() as workspace:
        for hierarchy in regions.hierarchies:
            if hierarchy.segmentation not in leaves:
                labels = np.require(regions.labels[hierarchy.segmentation], np.int32, "CW")
                described = describe(labels, hierarchy.n_leaves, workspace)
                leaves[hierarchy.segmentation] = leaves_of(described, (width, height))
    return [tree_of(hierarchy, leaves[hierarchy.segmentation]) for hierarchy in regions.hierarchies]


def redraw(regions: Regions, width: int, height: int, config: Config) -> Ranked:
    """Rank stored regions again, as a search with `config` would."""
    return rank(stored_trees(regions, width, height), width, height, config, regions.pixel_hash)
