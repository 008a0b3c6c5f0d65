"""One image's search, from pixels to ranked boxes.

To add an order, write a function that returns a `Ranked`, list it in `rank`, and add its
name to `config.RANKS`.
"""

import zlib

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.threads import using_threads
from selsearch_cli.config import Config
from selsearch_cli.images.reduction import Size
from selsearch_cli.ranking.candidates import Ranked, gather
from selsearch_cli.ranking.consensus import consensus_order
from selsearch_cli.ranking.learned.order import learned_order
from selsearch_cli.ranking.paper import paper_order
from selsearch_cli.ranking.tiled import redraw_tiles, search_tiles
from selsearch_cli.search.forest import Forest
from selsearch_cli.search.regions import Regions
from selsearch_cli.search.tiles import grow_tile, plan_tiles
from selsearch_cli.search.trees import stored_trees


def search(rgb: Array, size: Size, config: Config, threads: int = 1) -> tuple[Ranked, Regions]:
    """The ranked boxes of an image of `size`, and the regions behind them.

    `rgb`, (h, w, 3) uint8, may be reduced as far as `tiles.least_scale` allows.
    """
    with using_threads(threads):
        if config.is_tiled:
            return search_tiles(rgb, size, config)
        forest = forest_of(rgb, config, size)
        pixel_hash = zlib.crc32(forest.rgb.data)
        ranked = rank(forest, config, pixel_hash)
    hierarchies = [tree.hierarchy for tree in forest.trees]
    return ranked, Regions(forest.labels, hierarchies, ranked.nodes, pixel_hash)


def rank(forest: Forest, config: Config, pixel_hash: int) -> Ranked:
    """The first `config.top` boxes of a forest, in the order that `config.rank` names."""
    candidates = gather(forest.trees, *forest.size, config)
    if config.rank == "paper":
        return paper_order(candidates, config, pixel_hash)
    order = consensus_order if config.rank == "consensus" else learned_order
    return order(forest, candidates, config)


def forest_of(rgb: Array, config: Config, size: Size | None = None) -> Forest:
    """The hierarchies of an untiled image, which is first reduced to `config.max_megapixels`."""
    width, height = size or (rgb.shape[1], rgb.shape[0])
    (whole,) = plan_tiles(width, height, config)
    return grow_tile(rgb, whole)


def redraw(regions: Regions, width: int, height: int, config: Config) -> Ranked:
    """The paper's order of stored regions, as a search with `config` would give it."""
    if config.is_tiled:
        return redraw_tiles(regions, width, height, config)
    trees = stored_trees(regions.labels, regions.hierarchies, (width, height))
    candidates = gather(trees, width, height, config)
    return paper_order(candidates, config, regions.pixel_hash)
