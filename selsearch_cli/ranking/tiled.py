"""One order over the boxes of all tiles of an image.

Each tile weighs its own boxes, on a scale that all tiles share. The heaviest boxes of the whole
image then go through a single greedy cover, which knows nothing of tiles and so leaves no seams.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.lazy import LazyList
from selsearch_cli._support.threads import thread_count, using_threads
from selsearch_cli.config import Config
from selsearch_cli.images.reduction import Size
from selsearch_cli.ranking.candidates import Ranked, distinct, gather, is_first
from selsearch_cli.ranking.cover import greedy_cover, index_boxes
from selsearch_cli.ranking.learned.order import learned_weights
from selsearch_cli.ranking.tile_weights import Weighed, consensus_weights, paper_weights
from selsearch_cli.search.packed_labels import PackedLabels, unpack
from selsearch_cli.search.regions import Hierarchy, Regions
from selsearch_cli.search.tiles import Tile, area_in_photos, grow_tile, plan_tiles
from selsearch_cli.search.trees import stored_trees

_SHORTLIST_PER_PHOTO = 10_000  # see `area_in_photos`
_LONGEST_SHORTLIST = 500_000
_PICKED_SHARE = 0.4  # of the shortlist, by the cover
_ODDS_PER_SUPPORT = 150  # fitted to five kinds of scene and to photos together
_IOU_FLOOR = 0.5
_SIZES_PER_OCTAVE = 6
_RARE_SIZE = 0.05  # A size that no other box has still keeps about a fifth of its weight.


class _Searched(NamedTuple):
    """What is kept of a tile."""

    weighed: Weighed
    labels: list[PackedLabels]
    hierarchies: list[Hierarchy]


def search_tiles(rgb: Array, size: Size, config: Config) -> tuple[Ranked, Regions]:
    """As `order.search`. The regions are left empty unless the config keeps any."""
    tiles = plan_tiles(*size, config)
    pixel_hash = zlib.crc32(np.ascontiguousarray(rgb).data)
    labels: list[PackedLabels] = []
    hierarchies: list[Hierarchy] = []
    windows, threads = [], thread_count()

    def search(number: int) -> _Searched:
        tile = tiles[number]
        with using_threads(math.ceil(threads / len(tiles))):
            forest = grow_tile(rgb, tile)
        candidates = gather(forest.trees, *forest.size, tile.config)
        if config.rank == "paper":
            weighed = paper_weights(candidates, tile, pixel_hash + (number << 32))
        else:
            weigh = consensus_weights if config.rank == "consensus" else learned_weights
            weighed = weigh(forest, candidates, tile)
        if not config.regions:
            return _Searched(weighed, [], [])
        packed = list(map(PackedLabels.of, forest.labels))
        return _Searched(weighed, packed, [tree.hierarchy for tree in forest.trees])

    def keep_regions(results: Iterable[_Searched]) -> Iterator[Weighed]:
        for tile, searched in zip(tiles, results, strict=True):
            for one in searched.hierarchies:
                hierarchies.append(one._replace(segmentation=one.segmentation + len(labels)))
            labels.extend(searched.labels)
            windows.extend([tile.window] * len(searched.labels))
            yield searched.weighed

    pool = ThreadPoolExecutor(threads)
    try:
        results = (pool.map if threads > 1 else map)(search, range(len(tiles)))
        ranked = _one_order(tiles, keep_regions(results), size, config)
    finally:
        pool.shutdown(cancel_futures=True)
    maps = LazyList(partial(unpack, labels), range(len(labels)))
    return ranked, Regions(maps, hierarchies, ranked.nodes, pixel_hash, np.array(windows, np.int32))


def redraw_tiles(regions: Regions, width: int, height: int, config: Config) -> Ranked:
    """The paper's order of stored regions, as a search with `config` would give it."""
    tiles = plan_tiles(width, height, config)

    def weigh_each() -> Iterator[Weighed]:
        for number, (tile, own) in enumerate(zip(tiles, _hierarchy_ranges(tiles), strict=True)):
            trees = stored_trees(regions.labels, regions.hierarchies[own], tile.full_size)
            candidates = gather(trees, *tile.full_size, tile.config)
            yield paper_weights(candidates, tile, regions.pixel_hash + (number << 32))

    return _one_order(tiles, weigh_each(), (width, height), config)


def _one_order(
    tiles: Sequence[Tile], by_tile: Iterable[Weighed], size: Size, config: Config
) -> Ranked:
    """First the boxes that cover the weights best, then the others by weight."""
    n_photos, top = area_in_photos(*size, config), config.top
    if top and config.top_grows:
        top = int(top * n_photos)
    n_listed = min(int(_SHORTLIST_PER_PHOTO * n_photos), _LONGEST_SHORTLIST)
    # Some boxes come from two levels, so more are held than will be returned.
    heaviest = _heaviest(_in_image(tiles, by_tile), top and 2 * top + n_listed)
    boxes, box_of = distinct(heaviest.boxes)
    firsts = np.flatnonzero(is_first(box_of))
    if config.rank == "paper":
        return Ranked(boxes[:top], heaviest.nodes.take(firsts[:top], axis=0))
    weights = np.bincount(box_of[:n_listed], heaviest.weights[:n_listed])
    listed = boxes[: len(weights)]
    if config.object_size and config.rank == "consensus":
        weights = weights * _size_prior(listed, weights, config.object_size)
    n_picks = math.ceil(_PICKED_SHARE * n_listed)
    cover = greedy_cover(index_boxes(listed, _IOU_FLOOR), weights, min(top or n_picks, n_picks))
    order = np.concatenate([cover.picks, np.delete(np.arange(len(boxes)), cover.picks)])[:top]
    # Support is a share of all weight. Per photo's area, it does not depend on the image's size.
    odds = np.zeros(len(boxes))
    odds[: len(listed)] = _ODDS_PER_SUPPORT * n_photos * cover.support
    odds = odds[order] * heaviest.clarity[firsts[order]]
    nodes = heaviest.nodes.take(firsts[order], axis=0)
    return Ranked(boxes.take(order, axis=0), nodes, odds / (1 + odds))


def _size_prior(boxes: Array, weights: Array, object_size: tuple[int, int]) -> Array:
    """A factor per box. Objects lie in the middle of their range more often than at its ends,
    and those of one scene tend to have the size that its strongest boxes have.
    """
    x0, y0, x1, y1 = boxes.T
    shortest, longest = object_size
    # The limits are whole numbers, so that every CPU puts a box into the same bin.
    n_bins = math.ceil(_SIZES_PER_OCTAVE * math.log2((longest + 1) / shortest))
    limits = np.rint(np.geomspace(shortest, longest + 1, n_bins + 1)[1:-1])
    bins = limits.searchsorted(np.maximum(x1 - x0, y1 - y0), "right")
    common: Array = np.pad(np.bincount(bins, np.square(weights), n_bins), 4)
    for _ in range(8):  # binomial smoothing
        common = common[1:] + common[:-1]
    place = (np.arange(n_bins) + 0.5) / n_bins
    common = common / (common.max() or 1) + _RARE_SIZE
    return (np.sqrt(common) * (1 + 2.5 * place * (1 - place)) * (1 + 0.6 * place))[bins]


def _in_image(tiles: Sequence[Tile], by_tile: Iterable[Weighed]) -> Iterator[Weighed]:
    """The boxes that each tile owns, in the image's pixels and its numbering of hierarchies."""
    for tile, own, weighed in zip(tiles, _hierarchy_ranges(tiles), by_tile, strict=True):
        boxes, nodes, weights, clarity = weighed.take(np.flatnonzero(tile.owns(weighed.boxes)))
        nodes[:, 0] += own.start
        yield Weighed(
            boxes + tile.origin, nodes, weights.astype("float32"), clarity.astype("float32")
        )


def _hierarchy_ranges(tiles: Sequence[Tile]) -> Iterator[slice]:
    end = 0
    for tile in tiles:
        start, end = end, end + len(tile.config.hierarchies)
        yield slice(start, end)


def _heaviest(pieces: Iterable[Weighed], limit: int | None) -> Weighed:
    """The `limit` heaviest of all boxes, in that order. At most twice as many are ever held."""

    def cut(pile: list[Weighed]) -> Weighed:
        joined = Weighed(*map(np.concatenate, zip(*pile, strict=True)))
        # Positive floats sort as their bits do, and the row breaks ties.
        keys = -joined.weights.view(np.int32).astype(np.int64) << 32
        return joined.take(np.sort(keys | np.arange(len(keys)))[:limit] & 0xFFFFFFFF)

    pile, n_held = [], 0
    for piece in pieces:
        pile.append(piece)
        n_held += len(piece.boxes)
        if limit and n_held > 2 * limit:
            pile, n_held = [cut(pile)], limit
    return cut(pile)
