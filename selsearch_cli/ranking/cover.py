"""Lazy greedy weighted set cover of boxes by boxes, so that every prefix covers much.

The cover is soft: a box covers another by as much as their IoU exceeds a floor, much as average
recall would credit it. The next box is the one that adds most weighted cover, so the first box
of a cluster is its centre, and its near-duplicates wait. Unlike the exact lazy greedy algorithm,
this one accepts a gain within a fifth of the best bound. Gains are summed as integers, so that the
sums vectorise and are the same on every CPU.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lanes import LANES, compress, differ, first_lanes
from selsearch_cli._support.lowlevel import offset, raw, wide
from selsearch_cli._support.threads import thread_count, thread_map

BLOCK = 32
_TOTAL_WEIGHT = 1 << 30
_INDEX_BITS = 31
_BUCKET_SHIFT = 17  # A float32's bits without these last ones step through an octave in 64 parts.
_N_BUCKETS = 32 * 64
_USUAL_BLOCKS = 24  # near each box; more take a further call
_LEAST_PART = 1000  # boxes for one thread
_SLACK = 20  # This many buckets make about a fifth.
# Each byte with its bits four places apart, so that four of them interleave to a Z-order key.
_SPREAD = np.array([int(f"{byte:b}", 16) for byte in range(256)])


class BoxIndex(NamedTuple):
    """A spatial index of n boxes, as in a packed R-tree: in Z-order, cut into blocks of BLOCK.

    `indices`, (n,), are their original places. `columns` is (5, n rounded up to whole blocks)
    float32: x0, y0, x1, y1 and area. Only the blocks `blocks[starts[i]:starts[i + 1]]` can hold a
    box whose IoU with box i is above `floor`.
    """

    indices: Array
    columns: Array
    starts: Array
    blocks: Array
    floor: Any

    def arranged(self, values: Array) -> Array:
        """(n,) values of the original boxes as float32 beside `columns`, padded with zeros."""
        padded = np.zeros(self.columns.shape[1], np.float32)
        padded[: len(values)] = values[self.indices]
        return padded


class Cover(NamedTuple):
    """The original indices of the `picks`, in order, and the `support` of every box, (n,).

    That is the share of all weight that the box would cover alone, so it ignores the picks.
    """

    picks: Array
    support: Array


class _State(NamedTuple):
    """The `blocks` that each box can still gain in, up to its place in `ends`, and beside the
    index's columns each box's weight and the IoU by which it is `covered` so far.
    """

    blocks: Array
    ends: Array
    weights: Array
    covered: Array


def by_weight(weights: Array) -> Array:
    """Indices by falling weight, compared as float32. Ties keep their order."""
    return _argsort(-weights.astype(np.float32).view(np.int32).astype(np.int64))


def index_boxes(boxes: Array, floor: float) -> BoxIndex:
    """Index (n, 4) int32 boxes. Blocks are compared in pairs, so keep n under a million."""
    keys = np.zeros(len(boxes), np.int64)
    _z_order(boxes, _SPREAD, keys)
    indices, n_blocks = _argsort(keys), -(-len(boxes) // BLOCK)
    columns, bounds = (
        np.empty((5, n_blocks * BLOCK), np.float32),
        np.empty((8, n_blocks), np.float32),
    )
    _pack(boxes, indices, columns, bounds)
    counts, least = np.zeros(len(boxes) + 1, np.int64), np.float32(floor)

    def near_blocks(part: tuple[int, int]) -> Array:
        scratch = np.empty((2, n_blocks + LANES), np.int32), np.empty_like(bounds)
        listed, (first, end) = [np.empty(0, np.int32)], part
        while first < end:
            blocks = np.empty(_USUAL_BLOCKS * (end - first) + BLOCK * n_blocks + LANES, np.int32)
            first, n_listed = _list_near(
                columns, bounds, least, first, end, *scratch, counts, blocks
            )
            listed.append(blocks[:n_listed])
        return np.concatenate(listed)

    blocks = np.concatenate(thread_map(near_blocks, _parts(len(boxes))))
    return BoxIndex(indices, columns, counts.cumsum(), blocks, least)


def greedy_cover(index: BoxIndex, weights: Array, limit: int | None) -> Cover:
    """Pick `limit` of the indexed boxes. `weights`, (n,), are in their original order."""
    scaled = index.arranged(weights * (_TOTAL_WEIGHT / (weights.sum() or 1)))
    covered = np.full(len(scaled), index.floor, np.float32)
    state = _State(index.blocks.copy(), index.starts[1:].copy(), scaled, covered)
    gains, support = np.empty(len(weights), np.int64), np.empty(len(weights))
    thread_map(lambda part: _first_gains(index, state, *part, gains), _parts(len(gains)))
    support[index.indices] = gains / _TOTAL_WEIGHT
    order = np.empty(min(limit or len(weights), len(weights)), np.int64)
    heads, following = np.full(_N_BUCKETS, -1, np.int32), np.empty(len(gains), np.int32)
    _lazy_greedy(index, state, gains, heads, following, order)
    return Cover(index.indices[order], support)


def _parts(n_boxes: int) -> list[tuple[int, int]]:
    """Ranges of whole blocks: a few for each thread, unless that would make them small."""
    threads = thread_count()
    n_parts = min(1 if threads == 1 else 3 * threads, n_boxes // _LEAST_PART) or 1
    return list(pairwise([*(n_boxes * i // n_parts & -BLOCK for i in range(n_parts)), n_boxes]))


def _argsort(keys: Array) -> Array:
    """A stable argsort of keys of up to 32 bits. It is several times as fast as NumPy's."""
    return np.sort(keys << _INDEX_BITS | np.arange(len(keys))) & (1 << _INDEX_BITS) - 1


@kernel
def _z_order(boxes: Array, spread: Array, keys: Array) -> None:
    low, high = 1 << 31, 0
    for i in range(boxes.size):
        low, high = min(low, raw(boxes)[i]), max(high, raw(boxes)[i])
    to_byte = 255 / max(high - low, 1)
    for i in range(len(boxes)):
        for side in range(4):
            keys[i] |= raw(spread)[int((boxes[i, side] - low) * to_byte)] << side


@kernel
def _pack(boxes: Array, indices: Array, columns: Array, bounds: Array) -> None:
    """`bounds` gets each block's four lowest sides, and then its four highest."""
    for i in range(columns.shape[1]):
        block, is_first = i // BLOCK, i % BLOCK == 0
        for side in range(4):
            value = columns[side, i] = np.float32(boxes[indices[min(i, len(boxes) - 1)], side])
            bounds[side, block] = value if is_first else min(bounds[side, block], value)
            bounds[4 + side, block] = value if is_first else max(bounds[4 + side, block], value)
        columns[4, i] = (columns[2, i] - columns[0, i]) * (columns[3, i] - columns[1, i])


@kernel
def _list_near(
    columns: Array, bounds: Array, floor: Any, first: int, end: int,
    scratch: Array, ranges: Array, counts: Array, blocks: Array,
) -> tuple[int, int]:  # fmt: skip
    """List the blocks near each box of a range. Returns the box reached and the list's length."""
    n_blocks, met, is_near = bounds.shape[1], raw(scratch[0]), raw(scratch[1])
    n_met = n_listed = 0
    for i in range(first, end):
        if i % BLOCK == 0:
            n_met = _meeting_blocks(bounds, i // BLOCK, is_near, met, raw(ranges))
            if n_listed + BLOCK * n_met + LANES > len(blocks):
                return i, n_listed
        box, low, high = indexed_box(columns, i), raw(ranges), offset(raw(ranges), 4 * n_blocks)
        for j in range(n_met):
            # Of all boxes within a block's ranges, the one with the nearest sides overlaps most.
            x0 = min(max(box[0], low[j]), high[j])
            y0 = min(max(box[1], low[n_blocks + j]), high[n_blocks + j])
            x1 = min(max(box[2], low[2 * n_blocks + j]), high[2 * n_blocks + j])
            y1 = min(max(box[3], low[3 * n_blocks + j]), high[3 * n_blocks + j])
            is_near[j] = iou(box, (x0, y0, x1, y1, (x1 - x0) * (y1 - y0))) > floor
        n_before = n_listed
        for j in range(0, n_met, LANES):
            near = differ(offset(is_near, j), 0) & first_lanes(n_met - j)
            n_listed += compress(offset(raw(blocks), n_listed), offset(met, j), near)
        counts[i + 1] = n_listed - n_before
    return end, n_listed


@step
def _meeting_blocks(bounds: Array, block: int, meets: Any, met: Any, ranges: Any) -> int:
    """List in `met` the blocks whose bounds meet this one's, and in `ranges` their bounds."""
    n_blocks, n_met = bounds.shape[1], 0
    left, top, right, bottom = raw(bounds[0]), raw(bounds[1]), raw(bounds[6]), raw(bounds[7])
    x0, y0, x1, y1 = left[block], top[block], right[block], bottom[block]
    for j in range(n_blocks):
        meets[j] = (left[j] < x1) & (right[j] > x0) & (top[j] < y1) & (bottom[j] > y0)
    for j in range(n_blocks):
        if meets[j]:
            met[n_met] = j
            for side in range(8):
                ranges[side * n_blocks + n_met] = raw(bounds)[side * n_blocks + j]
            n_met += 1
    return n_met


@kernel
def _first_gains(index: BoxIndex, state: _State, first: int, end: int, gains: Array) -> None:
    for i in range(first, end):
        gains[i] = _gain(index, state, i)


@kernel
def _lazy_greedy(
    index: BoxIndex, state: _State, gains: Array, heads: Array, following: Array, order: Array
) -> None:
    """Gains only fall, so a stale one is an upper bound. The boxes wait in a bucket queue."""
    for i in range(len(gains)):
        bucket = _bucket(gains[i])
        following[i], heads[bucket] = heads[bucket], i
    n_placed, best = 0, _N_BUCKETS - 1
    while n_placed < len(order):
        while heads[best] < 0:
            best -= 1
        i = wide(heads[best])
        heads[best] = following[i]
        bucket = _bucket(_gain(index, state, i))
        if bucket + _SLACK < best:
            following[i], heads[bucket] = heads[bucket], i
            continue
        order[n_placed] = i
        n_placed += 1
        box, so_far = indexed_box(index.columns, i), raw(state.covered)
        for entry in range(index.starts[i], state.ends[i]):
            first = raw(state.blocks)[entry] * BLOCK
            for other in range(first, first + BLOCK):
                so_far[other] = max(so_far[other], iou(box, indexed_box(index.columns, other)))


@step
def _bucket(gain: int) -> Any:
    """A logarithm of the gain, read from its bits as a float."""
    one = np.float32(1).view(np.int32)
    return (np.float32(gain + 1).view(np.int32) - one) >> _BUCKET_SHIFT


@step
def _gain(index: BoxIndex, state: _State, i: int) -> Any:
    """What box i would add. A block that gives nothing never will, so it leaves the box's list."""
    blocks, ends, weights, covered = state
    box, total, end = indexed_box(index.columns, i), 0, raw(index.starts)[i]
    for entry in range(end, raw(ends)[i]):
        block, gain = raw(blocks)[entry], np.int32(0)
        for j in range(BLOCK):
            other = block * BLOCK + j
            added = iou(box, indexed_box(index.columns, other)) - raw(covered)[other]
            gain = np.int32(gain + np.int32(max(added, np.float32(0)) * raw(weights)[other]))
        raw(blocks)[end] = block
        total, end = total + int(gain), end + int(gain > 0)
    raw(ends)[i] = end
    return total


@step
def iou(a: Any, b: Any) -> Any:
    """The IoU of two boxes with their areas. It can be negative if they are disjoint."""
    width = max(min(a[2], b[2]) - max(a[0], b[0]), np.float32(0))
    shared = width * (min(a[3], b[3]) - max(a[1], b[1]))
    return shared / (a[4] + b[4] - shared)


@step
def indexed_box(columns: Array, i: int) -> Any:
    box, n = offset(raw(columns), i), columns.shape[1]
    return box[0], box[n], box[2 * n], box[3 * n], box[4 * n]
