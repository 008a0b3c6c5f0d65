"""Greedy hierarchical grouping: Algorithm 1 of the paper.

Each region has a linked list of its neighbours. A merge joins two lists and weighs every entry
anew. A pair belongs to its newer region, and a tournament tree holds only each region's best
pair, so a merge costs a few updates of the tree, however many neighbours there are.
"""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.jit import kernel, step
from selsearch_cli.search.features import StartingRegions
from selsearch_cli.search.histograms import LANES, TOTAL
from selsearch_cli.search.lowlevel import choose, offset, raw, record

# A similarity of 1 as a whole number: finer than one pixel of the largest image.
_ONE = 1 << 30
# Keys are a similarity above a node. The node is inverted, so that the lower wins a tie.
_NODE_BITS = 31
_NODE_MASK = (1 << _NODE_BITS) - 1
_NO_PAIR = -1
_END = -1

_NODE = np.dtype(
    [(name, np.int32) for name in "x0 y0 x1 y1 size row owner seen head partner seat".split()],
    align=True,
)
_LINK = np.dtype([("node", np.int32), ("next", np.int32), ("key", np.int64)], align=True)


class Measure(NamedTuple):
    """A similarity, in the kernel's terms."""

    first_column: int
    end_column: int
    size_weight: int
    box_weight: int
    per_pixel: float


def group(
    regions: StartingRegions, histograms: Array, n_colour_columns: int, similarity: str
) -> Array:
    """(n - 1, 2) int32 merges. `histograms` has no columns if the similarity needs none."""
    n_regions = len(regions.sizes)
    # Size is 1 − sizes / image and fill is 1 − (box − sizes) / image.
    measure = Measure(
        0 if "C" in similarity else n_colour_columns,
        histograms.shape[1] if "T" in similarity else n_colour_columns,
        ("S" in similarity) - ("F" in similarity),
        int("F" in similarity),
        _ONE / regions.labels.size,
    )
    merges = np.empty((n_regions - 1, 2), np.int32)
    nodes, links = np.empty(2 * n_regions - 1, _NODE), np.empty(2 * len(regions.pairs), _LINK)
    tournament = np.full(2 * n_regions, _NO_PAIR, np.int64)
    _group(*regions[1:], histograms, measure, nodes, links, tournament, merges)
    return merges


@kernel
def _group(
    sizes: Array, boxes: Array, pairs: Array, histograms: Array, measure: Measure,
    node_array: Array, link_array: Array, tournament_array: Array, merges: Array,
) -> None:  # fmt: skip
    nodes, links, tournament = raw(node_array), raw(link_array), raw(tournament_array)
    n_leaves = len(sizes)
    for leaf in range(n_leaves):
        node = record(nodes, leaf)
        node.x0, node.y0, node.x1, node.y1 = (
            boxes[leaf, 0],
            boxes[leaf, 1],
            boxes[leaf, 2],
            boxes[leaf, 3],
        )
        node.size, node.head, node.seen = sizes[leaf], _END, -1
        node.row = node.owner = leaf
        node.seat = n_leaves + leaf
    for pair in range(len(pairs)):
        low, high = raw(pairs)[2 * pair], raw(pairs)[2 * pair + 1]
        record(links, 2 * pair).node, record(links, 2 * pair).next = low, record(nodes, high).head
        record(links, 2 * pair).key = _key(nodes, high, low, histograms, measure)
        record(links, 2 * pair + 1).node, record(links, 2 * pair + 1).next = (
            high,
            record(nodes, low).head,
        )
        record(links, 2 * pair + 1).key = _NO_PAIR
        record(nodes, high).head, record(nodes, low).head = 2 * pair, 2 * pair + 1
    for leaf in range(n_leaves):
        _enter(tournament, nodes, leaf, _best_surviving(nodes, links, leaf))

    n_rows = new = n_leaves
    while new < 2 * n_leaves - 1:
        b = ~tournament[1] & _NODE_MASK
        a = record(nodes, b).partner
        if record(nodes, a).owner != a:
            _enter(tournament, nodes, b, _best_surviving(nodes, links, b))
            continue
        merges[new - n_leaves, 0], merges[new - n_leaves, 1] = a, b
        # The starting regions' rows serve other similarities; a merged region's is free again.
        row = choose(b < n_leaves, n_rows, record(nodes, b).row)
        n_rows += b < n_leaves
        _merge(nodes, a, b, new, row, histograms, measure)
        _enter(tournament, nodes, a, _NO_PAIR)
        _enter(tournament, nodes, new, _relink(nodes, links, a, b, new, histograms, measure))
        new += 1


@step
def _merge(
    nodes: Any, a: int, b: int, new: int, row: int, histograms: Array, measure: Measure
) -> None:
    first, second, node = record(nodes, a), record(nodes, b), record(nodes, new)
    node.x0, node.y0 = min(first.x0, second.x0), min(first.y0, second.y0)
    node.x1, node.y1 = max(first.x1, second.x1), max(first.y1, second.y1)
    node.size, node.row, node.seat = first.size + second.size, row, second.seat
    first.owner = second.owner = node.owner = node.seen = new
    of_a, of_b = _row(histograms, first.row), _row(histograms, second.row)
    share, result = np.float32(first.size / node.size), _row(histograms, row)
    blend(of_a, of_b, share, result, measure.first_column, measure.end_column)


@step
def _relink(
    nodes: Any, links: Any, a: int, b: int, new: int, histograms: Array, measure: Measure
) -> int:
    """Give `new` each living neighbour of `a` and `b` once. Returns the best key."""
    head, best = _END, _NO_PAIR
    link, other_list = np.int64(record(nodes, a).head), np.int64(record(nodes, b).head)
    while link != _END:
        entry = record(links, link)
        following = entry.next
        neighbour = _living(nodes, entry.node)
        if record(nodes, neighbour).seen != new:
            record(nodes, neighbour).seen = new
            entry.node, entry.next, head = neighbour, head, link
            entry.key = _key(nodes, new, neighbour, histograms, measure)
            best = max(best, entry.key)
        link = choose(following == _END, other_list, following)
        other_list = choose(following == _END, _END, other_list)
    record(nodes, new).head = head
    return best


@step
def _living(nodes: Any, node: int) -> int:
    """The region that `node` is now part of."""
    found = record(nodes, record(nodes, record(nodes, node).owner).owner).owner
    while record(nodes, found).owner != found:
        record(nodes, found).owner = record(nodes, record(nodes, found).owner).owner
        found = record(nodes, found).owner
    record(nodes, node).owner = found
    return found


@step
def _best_surviving(nodes: Any, links: Any, node: int) -> int:
    best, link = _NO_PAIR, record(nodes, node).head
    while link != _END:
        entry = record(links, link)
        best = max(best, choose(record(nodes, entry.node).owner == entry.node, entry.key, _NO_PAIR))
        link = entry.next
    return best


@step
def _key(nodes: Any, node: int, neighbour: int, histograms: Array, measure: Measure) -> int:
    """Equation 6, but for a constant, above the neighbour."""
    a, b = record(nodes, node), record(nodes, neighbour)
    box = (max(a.x1, b.x1) - min(a.x0, b.x0)) * (max(a.y1, b.y1) - min(a.y0, b.y0))
    pixels = measure.size_weight * (a.size + b.size) + measure.box_weight * box
    shared = intersection(
        _row(histograms, a.row), _row(histograms, b.row), measure.first_column, measure.end_column
    )
    similarity = _ONE - np.int64(pixels * measure.per_pixel) + shared * (_ONE // TOTAL)
    return similarity << _NODE_BITS | ~neighbour & _NODE_MASK


@step
def _row(histograms: Array, row: int) -> Any:
    return offset(raw(histograms), row * histograms.shape[1])


@step
def intersection(a, b, first, end):
    total = np.int32(0)
    for i in range(first, end):
        total = np.int32(total + min(a[i], b[i]))
    return total


@step
def blend(a, b, share, result, first, end):
    for i in range(first, end):
        result[i] = b[i] + np.int32(np.rint(share * np.float32(np.int32(a[i] - b[i]))))


@step
def _enter(tournament: Any, nodes: Any, node: int, best: int) -> None:
    """Seat a region's best pair, and replay the matches above it."""
    record(nodes, node).partner = ~best & _NODE_MASK
    key = choose(best == _NO_PAIR, _NO_PAIR, best & ~_NODE_MASK | ~node & _NODE_MASK)
    seat = np.int64(record(nodes, node).seat)
    tournament[seat] = key
    while seat > 1:
        key = max(key, tournament[seat ^ 1])
        seat >>= 1
        tournament[seat] = key


def node_boxes(leaf_boxes: Array, merges: Array) -> Array:
    """(2n - 1, 4) int32 boxes of all nodes of a tree."""
    boxes = np.empty((2 * len(leaf_boxes) - 1, 4), np.int32)
    boxes[: len(leaf_boxes)] = leaf_boxes
    _enclose(merges, boxes)
    return boxes


@kernel
def _enclose(merges: Array, boxes: Array) -> None:
    for i in range(len(merges)):
        a, b, new = merges[i, 0], merges[i, 1], len(merges) + 1 + i
        for near in range(2):
            boxes[new, near] = min(boxes[a, near], boxes[b, near])
            boxes[new, near + 2] = max(boxes[a, near + 2], boxes[b, near + 2])
