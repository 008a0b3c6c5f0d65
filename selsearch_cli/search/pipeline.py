"""One image's search, from pixels to ranked boxes."""

import zlib
from dataclasses import replace

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.search.features import region_boxes
from selsearch_cli.search.forest import Tree, full_size_boxes, grow_forest, tree_of
from selsearch_cli.search.ranking import Ranked, rank
from selsearch_cli.search.regions import Regions
from selsearch_cli.search.workspace import borrowed_workspace
from selsearch_cli.search.forest import resized
from selsearch_cli.search.scaling import working_size


def search(rgb: Array, config: Config, threads: int = 1) -> tuple[Ranked, Regions]:
    """Search an (h, w, 3) uint8 image."""
    height, width = rgb.shape[:2]
    working = resized(rgb, working_size(width, height, config.max_megapixels))
    labels, trees = grow_forest(working, (width, height), config.hierarchies, threads)
    pixel_hash = zlib.crc32(working)
    ranked = rank(trees, width, height, config, pixel_hash)
    return ranked, Regions(labels, [tree.hierarchy for tree in trees], ranked.nodes, pixel_hash)


def stored_trees(regions: Regions, width: int, height: int) -> list[Tree]:
    """The hierarchies of stored regions with all their boxes, as the search had them."""
    leaf_boxes: dict[int, Array] = {}
    trees = []
    with borrowed_workspace() as workspace:
        for hierarchy in regions.hierarchies:
            labels = regions.labels[hierarchy.segmentation]
            if hierarchy.segmentation not in leaf_boxes:
                boxes = region_boxes(labels, hierarchy.n_leaves, workspace)
                leaf_boxes[hierarchy.segmentation] = full_size_boxes(
                    boxes, labels.shape, (width, height)
                )
            trees.append(tree_of(hierarchy, leaf_boxes[hierarchy.segmentation]))
    return trees


def redraw(regions: Regions, width: int, height: int, config: Config) -> Ranked:
    """Rank stored regions again, as a search with `config` would."""
    return rank(stored_trees(regions, width, height), width, height, config, regions.pixel_hash)
