"""A box's own region: cut from its hierarchy, painted at any size, or coded as run lengths."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lazy import LazyList
from selsearch_cli.config import KEPT
from selsearch_cli.search.regions import Held, KeptRegions, Patch, Regions, Window


def patches_of(regions: Regions, width: int, height: int) -> KeptRegions:
    """The region of each box of a `width` × `height` image."""
    return LazyList(partial(_patch_of_box, regions, width, height), range(len(regions.nodes)))


def held_as(setting: bool | str, regions: Regions, width: int, height: int) -> Held | None:
    """What the config key `regions` leaves of an image's regions."""
    if setting == KEPT:
        return patches_of(regions, width, height)
    return regions if setting else None


def paint(
    patches: Sequence[Patch], shown: Window, height: int, width: int, flip: bool = False
) -> Array:
    """(n, height, width) bool: the `shown` part of the image, sampled at the pixels' centres."""
    masks = np.zeros((len(patches), height, width), bool)
    for patch, mask in zip(patches, masks, strict=True):
        _paint(patch.pixels, patch.top, patch.left, patch.shape, patch.window, shown, flip, mask)
    return masks


def run_lengths(patch: Patch, width: int, height: int) -> dict[str, Any]:
    """A region as COCO's compressed run lengths, which go down the columns of the whole image."""
    from pycocotools.mask import frPyObjects

    # A column need not be enlarged downwards to find where it changes.
    x_edges, y_edges = patch.edges()
    columns = np.zeros((patch.pixels.shape[1], len(y_edges) + 1), bool)
    columns[:, 1:-1] = patch.pixels.T
    flips = (columns[:, 1:] != columns[:, :-1]).repeat(np.diff(x_edges), axis=0)
    x, y = np.divmod(np.flatnonzero(flips), len(y_edges))
    changes = (x + x_edges[0]) * height + y_edges[y]
    # A run that ends at the foot of one column may go on at the head of the next.
    gaps = np.diff(changes, prepend=-1, append=height * width)
    changes = changes[(gaps[:-1] > 0) & (gaps[1:] > 0)]
    counts, size = np.diff(changes, prepend=0, append=height * width), [height, width]
    encoded = frPyObjects({"size": size, "counts": counts.tolist()}, *size)
    return {"size": size, "counts": encoded["counts"].decode("ascii")}


def _patch_of_box(regions: Regions, width: int, height: int, index: int) -> Patch:
    tree, node = regions.nodes[index].tolist()
    hierarchy = regions.hierarchies[tree]
    labels = np.ascontiguousarray(regions.labels[hierarchy.segmentation], np.int32)
    pixels, top, left = _cut(labels, np.ascontiguousarray(hierarchy.merges, np.int32), node)
    window = regions.window(hierarchy.segmentation, width, height)
    return Patch(pixels, top, left, (labels.shape[0], labels.shape[1]), window)


@kernel
def _cut(labels: Array, merges: Array, node: int) -> tuple[Array, int, int]:
    """The pixels under a node, within their bounds, and those bounds' first row and column."""
    n_leaves = len(merges) + 1
    inside = np.zeros(2 * n_leaves - 1, np.bool_)
    inside[node] = True
    for i in range(node - n_leaves, -1, -1):
        inside[np.uint32(merges[i, 0])] = inside[np.uint32(merges[i, 1])] = inside[n_leaves + i]
    height, width = labels.shape
    whole, used_columns = np.empty((height, width), np.bool_), np.zeros(width, np.bool_)
    top, bottom = height, 0
    for y in range(height):
        row, row_labels, used = whole[y], labels[y], False
        for x in range(width):
            row[x] = inside[np.uint32(row_labels[x])]
        for x in range(width):
            used |= row[x]
            used_columns[x] |= row[x]
        if used:
            top, bottom = min(top, y), y + 1
    left, right = 0, width
    while left < right and not used_columns[left]:
        left += 1
    while left < right and not used_columns[right - 1]:
        right -= 1
    pixels = np.empty((max(bottom - top, 0), right - left), np.bool_)
    for y in range(len(pixels)):  # numba's own copy of a slice is several times slower
        source, target = whole[top + y, left:], pixels[y]
        for x in range(len(target)):
            target[x] = source[x]
    return pixels, top, left


@step
def _map_index(
    index: int, count: int, shown: tuple[int, int], window: tuple[int, int], length: int
) -> int:
    """Along one axis, the pixel of a map under pixel `index` of `count`. It may lie outside."""
    full = shown[0] + (2 * index + 1) * (shown[1] - shown[0]) // (2 * count)
    return (2 * (full - window[0]) + 1) * length // (2 * (window[1] - window[0]))


@kernel
def _paint(
    pixels: Array, top: int, left: int, shape: tuple[int, int], window: Window, shown: Window,
    flip: bool, mask: Array,
) -> None:  # fmt: skip
    height, width = mask.shape
    (x0, y0, x1, y1), (shown_x0, shown_y0, shown_x1, shown_y1) = window, shown
    columns, first, n_columns = np.empty(width, np.uint32), 0, 0
    for x in range(width):
        column = _map_index(x, width, (shown_x0, shown_x1), (x0, x1), shape[1]) - left
        first += column < 0
        if 0 <= column < pixels.shape[1]:
            columns[n_columns] = column
            n_columns += 1
    if flip:
        columns, first = columns[:n_columns][::-1].copy(), width - first - n_columns
    line, row_of_line = np.empty(n_columns, np.bool_), -1
    for y in range(height):
        row = _map_index(y, height, (shown_y0, shown_y1), (y0, y1), shape[0]) - top
        if not 0 <= row < len(pixels):
            continue
        if row != row_of_line:
            source, row_of_line = pixels[row], row
            for x in range(n_columns):
                line[x] = source[columns[x]]
        target = mask[y, first:]
        for x in range(n_columns):
            target[x] = line[x]
