"""Overlaps of object masks with every region, by summing pixel counts up the merge trees.

One segmentation and one object are handled at a time, so memory grows with neither's number.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli.annotations.base import Mask, Masks
from selsearch_cli.annotations.omissions import Omission
from selsearch_cli.errors import SelsearchError
from selsearch_cli.proposals import Proposals
from selsearch_cli.search.regions import KeptRegions, Regions, full_edges

_ROW, _START, _END = range(3)  # the columns of an array of runs


class ObjectMasks(NamedTuple):
    """The masks of an image's n objects `indices`, of `areas` pixels within (n, 4) `bounds`.

    Object i has rows `starts[i]` to `starts[i + 1]` of `runs`, each a y, a first x and an end x.
    `void` holds the runs of the unlabelled pixels.
    """

    indices: Array
    areas: Array
    bounds: Array
    runs: Array
    starts: Array
    void: Array


class RegionOverlaps(NamedTuple):
    """`best`, (objects,), is each object's highest IoU with any proposed region.

    Object `objects[i]` overlaps the region of box `boxes[i]` by `overlaps[i]`. These pairs include
    each one in which a box beats all earlier boxes. Regions of the same pixels have the same int64
    key: `keys` are those of all proposed regions, and `box_keys` those of each box's.
    """

    best: Array
    objects: Array
    boxes: Array
    overlaps: Array
    keys: Array
    box_keys: Array


class _Layer(NamedTuple):
    """A label map of n labels with t hierarchies, and where its pixels start at full size."""

    labels: Array
    x_edges: Array
    y_edges: Array
    merges: Array  # (t, n - 1, 2)
    proposed: Array  # (t, 2n - 1) bool
    boxes: Array  # the rising ranks of the boxes that came from this map
    nodes: Array  # their places in the flattened `proposed`


def object_masks(
    masks: Masks, counted: Array, omit: Callable[[Omission], None] = lambda _: None
) -> ObjectMasks:
    """The masks of the (n,) bool `counted` objects that have one. Void lies in no object.

    `omit` is told of those that have none.
    """
    void, runs = _runs(masks.void or Mask(np.zeros((0, 0), bool))), {}
    for index, mask in enumerate(masks.objects):
        if counted[index] and isinstance(mask, Mask):
            runs[index] = _runs(mask)
        elif counted[index] and isinstance(mask, Omission):
            omit(mask)
    return ObjectMasks(
        indices=np.array(list(runs), int),
        areas=np.array([(one[:, _END] - one[:, _START]).sum() for one in runs.values()], float),
        bounds=np.array(list(map(_bounds, runs.values())), int).reshape(-1, 4),
        runs=np.concatenate([void[:0], *runs.values()]),
        starts=np.cumsum([0, *map(len, runs.values())]),
        void=void,
    )


def region_overlaps(
    found: Proposals, masks: ObjectMasks, hierarchies: Sequence[int] | None = None
) -> RegionOverlaps:
    """Score the stored regions, or those of some `hierarchies`, in pixels that are not void."""
    width, height, held = found.width, found.height, found.held_regions
    if (np.vstack([masks.bounds, _bounds(masks.void)])[:, 2:] > (width, height)).any():
        raise SelsearchError(f"A mask is larger than its {width}×{height} image.")
    if isinstance(held, Regions):
        layers = _layers(held, width, height, hierarchies)
    else:
        layers = _kept_layers(held)
    best, box_keys = np.zeros(len(masks.indices)), np.zeros(len(found), np.int64)
    keys, pairs = [box_keys[:0]], [np.empty((0, 3))]
    x0, y0, x1, y1 = masks.bounds.T
    for layer in layers:
        (left, right), (top, bottom) = layer.x_edges[[0, -1]], layer.y_edges[[0, -1]]
        near = np.flatnonzero((x0 < right) & (x1 > left) & (y0 < bottom) & (y1 > top))
        node_keys, its_pairs = _score_layer(layer, masks, near, best)
        keys.append(node_keys[layer.proposed])
        box_keys[layer.boxes] = node_keys.ravel()[layer.nodes]
        pairs.append(its_pairs)
    objects, boxes, overlaps = np.concatenate(pairs).T
    return RegionOverlaps(
        best, objects.astype(int), boxes.astype(int), overlaps, np.concatenate(keys), box_keys
    )


def count_distinct(keys: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(keys)))) + bool(len(keys))


def _layers(
    regions: Regions, width: int, height: int, chosen: Sequence[int] | None
) -> Iterator[_Layer]:
    trees = np.arange(len(regions.hierarchies)) if chosen is None else np.unique(chosen)
    box_trees, box_nodes = regions.nodes.T
    boxes = np.flatnonzero(np.isin(box_trees, trees))
    boxes_of = _grouped(boxes, regions.segmentations[box_trees[boxes]])
    for index, own in _grouped(trees, regions.segmentations[trees]).items():
        hierarchies = [regions.hierarchies[tree] for tree in own.tolist()]
        labels, n_leaves = regions.labels[index], hierarchies[0].n_leaves
        proposed = np.ones((len(own), 2 * n_leaves - 1), bool)
        proposed[[hierarchy.flat for hierarchy in hierarchies], n_leaves:-1] = False
        x0, y0, x1, y1 = regions.window(index, width, height)
        ranks = boxes_of.get(index, boxes[:0])
        yield _Layer(
            labels=np.ascontiguousarray(labels, np.int32),
            x_edges=x0 + full_edges(x1 - x0, labels.shape[1]),
            y_edges=y0 + full_edges(y1 - y0, labels.shape[0]),
            merges=np.array([hierarchy.merges for hierarchy in hierarchies], np.int32),
            proposed=proposed,
            boxes=ranks,
            nodes=np.searchsorted(own, box_trees[ranks]) * proposed.shape[1] + box_nodes[ranks],
        )


def _kept_layers(patches: KeptRegions) -> Iterator[_Layer]:
    """Each mask is a map of two labels, of which only the second is proposed."""
    merges, proposed = np.array([[[0, 1]]], np.int32), np.array([[False, True, False]])
    for rank, patch in enumerate(patches):
        labels = patch.pixels.astype(np.int32, order="C")
        yield _Layer(labels, *patch.edges(), merges, proposed, np.array([rank]), np.array([1]))


def _grouped(values: Array, keys: Array) -> dict[int, Array]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(values[order], starts)[1:], strict=True))


def _runs(mask: Mask) -> Array:
    used = np.flatnonzero(mask.pixels.any(axis=0))  # most objects are narrow
    left, right = (used[0], used[-1] + 1) if len(used) else (0, 0)
    padded = np.zeros((len(mask.pixels), right - left + 2), bool)
    padded[:, 1:-1] = mask.pixels[:, left:right]
    y, x = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), right - left + 1)
    x += mask.left + left
    return np.column_stack([mask.top + y[::2], x[::2], x[1::2]])


def _bounds(runs: Array) -> tuple[int, int, int, int]:
    if not len(runs):
        return 0, 0, 0, 0
    return runs[:, _START].min(), runs[0, _ROW], runs[:, _END].max(), runs[-1, _ROW] + 1


@kernel
def _score_layer(
    layer: _Layer, masks: ObjectMasks, objects: Array, best: Array
) -> tuple[Array, Array]:
    """Raise the `objects`' `best`. Returns each node's key, and rows of object, box and overlap."""
    n_leaves, proposed = layer.merges.shape[1] + 1, layer.proposed.ravel()
    columns, rows = _pixel_at(layer.x_edges), _pixel_at(layer.y_edges)
    leaf_areas, leaf_keys = _measure_leaves(layer.labels, layer.x_edges, layer.y_edges, n_leaves)
    keys, visible = np.empty(layer.proposed.shape, np.int64), np.empty(len(proposed), np.int64)
    shared, counts = np.empty(len(proposed), np.int64), np.zeros(n_leaves, np.int64)
    _count_runs(layer, columns, rows, masks.void, counts)
    _sum_up(leaf_keys, layer.merges, keys.ravel())
    _sum_up(leaf_areas - counts, layer.merges, visible)
    overlaps, pairs = np.empty(len(proposed)), [(0, 0, 0.0)][:0]
    for i in objects:
        counts[:] = 0
        _count_runs(layer, columns, rows, masks.runs[masks.starts[i] : masks.starts[i + 1]], counts)
        _sum_up(counts, layer.merges, shared)
        area, highest = masks.areas[i], best[i]
        for node in range(len(overlaps)):
            overlaps[node] = shared[node] / max(visible[node] + area - shared[node], 1)
        for node in range(len(overlaps)):
            if overlaps[node] > highest and proposed[node]:
                highest = overlaps[node]
        best[i], highest = highest, 0.0
        for box in range(len(layer.boxes)):
            if overlaps[layer.nodes[box]] > highest:
                highest = overlaps[layer.nodes[box]]
                pairs.append((i, layer.boxes[box], highest))
    table = np.empty((len(pairs), 3))
    for row, pair in enumerate(pairs):
        table[row, 0], table[row, 1], table[row, 2] = pair
    return keys, table


@kernel
def _pixel_at(edges: Array) -> Array:
    """For each full-size pixel from `edges[0]`, the pixel of the map that holds it."""
    pixels = np.empty(edges[-1] - edges[0], np.int64)
    for i in range(len(edges) - 1):
        for full in range(edges[i], edges[i + 1]):
            pixels[full - edges[0]] = i
    return pixels


@kernel
def _measure_leaves(
    labels: Array, x_edges: Array, y_edges: Array, n_leaves: int
) -> tuple[Array, Array]:
    """Each leaf's area, and its key: the sum of a random number for each full-size pixel."""
    areas, keys = np.zeros(n_leaves, np.int64), np.zeros(n_leaves, np.int64)
    height, width = labels.shape
    for y in range(height):
        # The scrambled corners act as the numbers' summed-area table, so a run needs only four.
        top, bottom, start = y_edges[y], y_edges[y + 1], 0
        before = _scramble(x_edges[0], bottom) - _scramble(x_edges[0], top)
        for x in range(1, width + 1):
            if x == width or labels[y, x] != labels[y, start]:
                after = _scramble(x_edges[x], bottom) - _scramble(x_edges[x], top)
                areas[labels[y, start]] += (bottom - top) * (x_edges[x] - x_edges[start])
                keys[labels[y, start]] += after - before
                start, before = x, after
    return areas, keys


@step
def _scramble(x: int, y: int) -> int:
    mixed = (y * 2**32 + x) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D
    return mixed ^ (mixed >> 32)


@kernel
def _count_runs(layer: _Layer, columns: Array, rows: Array, runs: Array, counts: Array) -> None:
    """Add the full-size pixels that the runs have in each leaf, a working pixel at a time."""
    x_edges, left, top = layer.x_edges, layer.x_edges[0], layer.y_edges[0]
    for i in range(len(runs)):
        y, start, end = runs[i, _ROW] - top, max(runs[i, _START], left), runs[i, _END]
        end = min(end, x_edges[-1])
        if start >= end or not 0 <= y < len(rows):
            continue
        line, last = layer.labels[rows[y]], columns[end - 1 - left]
        for x in range(columns[start - left], last):
            if line[x] != line[x + 1]:
                counts[line[x]] += x_edges[x + 1] - start
                start = x_edges[x + 1]
        counts[line[last]] += end - start


@step
def _sum_up(of_leaves: Array, merges: Array, all_sums: Array) -> None:
    """Fill in the sums of each hierarchy's nodes in turn."""
    n_leaves = len(of_leaves)
    for tree in range(len(merges)):
        sums = all_sums[tree * (2 * n_leaves - 1) :]
        for leaf in range(n_leaves):
            sums[leaf] = of_leaves[leaf]
        for i in range(n_leaves - 1):
            lower, higher = np.uint32(merges[tree, i, 0]), np.uint32(merges[tree, i, 1])
            sums[n_leaves + i] = sums[lower] + sums[higher]
