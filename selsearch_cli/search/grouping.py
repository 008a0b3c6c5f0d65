"""Greedy hierarchical grouping: Algorithm 1 of the paper.

Each region has a linked list of its neighbours. A merge joins two lists and weighs the entries
anew. A pair belongs to the region that weighed it last, and a tournament tree holds only each
region's best pair, so a merge updates the tree twice, however many neighbours there are.

On noise, one region swallows all others, and weighing its thousands of neighbours at each merge
would take quadratic time. Such a hub lets all but its best neighbours sleep. Its `ceiling` is a
bound on their similarity, and rises by as much as a merge can change one. They wake only when the
ceiling wins the tournament, so every merge is still of a most similar pair.

No bound can part exact ties, so a hub among thousands of equal dots would wake at every merge.
Waking therefore has a budget, far above what photos need. Past it, a hub takes its best awake
neighbour if that is within a tolerance of the ceiling.
"""

from typing import Any, NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import stage, step
from selsearch_cli._support.lowlevel import choose, hashed, offset, raw, record, wide
from selsearch_cli._support.workspace import Workspace, mark, release, take
from selsearch_cli.config import MEASURES
from selsearch_cli.search.histograms import TOTAL, Histograms
from selsearch_cli.search.starting_regions import StartingRegions

COLOUR, TEXTURE, _SIZE, _FILL = map(MEASURES.index, "CTSF")
_ONE = 1 << 30  # a similarity of 1 as a whole number: finer than a pixel of the largest image
# A key is a similarity above a node. The node is inverted, so that the lower one wins a tie.
_NODE_BITS = 31
_NODE_MASK = (1 << _NODE_BITS) - 1
_NO_PAIR = -1
_END = -1
_SPARES = -1  # the link that heads the list of those no longer in use
_CROWD = 48  # a region with more neighbours than this becomes a hub
_LEAST_BUDGET = 1 << 21  # neighbours that may be woken, however few regions there are

_NODE = np.dtype(
    [("ceiling", np.int64)]  # a key; _NO_PAIR unless the region is a hub
    + [(name, np.int32) for name in ("x0", "y0", "x1", "y1", "size")]
    + [("row", np.int32)]  # of the histograms
    + [("seat", np.int32), ("partner", np.int32)]  # in the tournament; itself for the ceiling
    + [("awake", np.int32), ("asleep", np.int32)]  # the first links of its two lists
    + [("n_awake", np.int32), ("most_awake", np.int32)]
    + [("seen", np.int32)],  # the last round that met it as a neighbour
    align=True,
)
_LINK = np.dtype([("key", np.int64), ("node", np.int32), ("next", np.int32)], align=True)


class _Measure(NamedTuple):
    """A similarity: the histogram columns that it compares, and its weights of sizes and box.

    `per_pixel` and `per_count` turn pixels and a histogram intersection into units of a key.
    """

    first_column: int
    end_column: int
    size_weight: int
    box_weight: int
    per_pixel: float
    per_count: float


def measures_of(similarity: str) -> Array:
    """A bool for each of `MEASURES`: whether the similarity has it."""
    return np.array([letter in similarity for letter in MEASURES])


@stage
def group(
    workspace: Workspace, regions: StartingRegions, pairs: Array, counted: Histograms,
    measures: Array, unit_area: int, merges: Array,
) -> None:  # fmt: skip
    """Fill (n - 1, 2) int32 `merges`, by the similarity that has these `measures`.

    Size and fill are measured against `unit_area` pixels, which in the paper is the image's area.
    """
    sizes, boxes, histograms = regions.sizes, regions.boxes, counted.rows
    widest = max(unit_area, regions.labels.size)  # All terms shrink alike, to stay within a key.
    # Size is 1 − sizes / image, and fill is 1 − (box − sizes) / image.
    measure = _Measure(
        0 if measures[COLOUR] else counted.n_colour_columns,
        histograms.shape[1] if measures[TEXTURE] else counted.n_colour_columns,
        wide(measures[_SIZE]) - wide(measures[_FILL]),
        wide(measures[_FILL]),
        _ONE / widest,
        _ONE / TOTAL * unit_area / widest,
    )
    n_leaves, top = len(sizes), mark(workspace)
    nodes = raw(take(workspace, _NODE, 2 * n_leaves - 1))
    links = offset(raw(take(workspace, _LINK, 1 + 2 * len(pairs))), 1)
    record(links, _SPARES).next = _END
    # For each node, one above it, or itself while it lives. On their own, these fit the cache.
    owners = raw(take(workspace, np.int32, 2 * n_leaves - 1))
    tournament = raw(take(workspace, np.int64, 2 * n_leaves))
    bests = offset(tournament, n_leaves)
    for node in range(2 * n_leaves - 1):
        owners[node] = node
    for leaf in range(n_leaves):
        _plant(record(nodes, leaf), leaf, n_leaves, sizes[leaf], offset(raw(boxes), 4 * leaf))
        bests[leaf] = _NO_PAIR
    for link in range(0, 2 * len(pairs), 2):
        lower, higher = wide(raw(pairs)[link]), wide(raw(pairs)[link + 1])
        key = _key(nodes, higher, lower, histograms, measure)
        _prepend(record(nodes, lower), links, link, higher, wide(_NO_PAIR))
        _prepend(record(nodes, higher), links, link + 1, lower, key)
        bests[higher] = max(bests[higher], key)
    for leaf in range(n_leaves):
        bests[leaf] = _entry(record(nodes, leaf), leaf, bests[leaf])
    for seat in range(n_leaves - 1, 0, -1):
        tournament[seat] = max(tournament[2 * seat], tournament[2 * seat + 1])

    n_nodes, spare_row, n_rows = n_leaves, n_leaves, n_leaves + 1
    round_number = n_woken = tolerance = 0
    too_many_awake = _CROWD + wide(4 * np.sqrt(n_leaves))
    while n_nodes < 2 * n_leaves - 1:
        winner = ~tournament[1] & _NODE_MASK
        partner = wide(record(nodes, winner).partner)
        if owners[partner] != partner:
            _enter(tournament, nodes, winner, _best_surviving(nodes, owners, links, winner))
            continue
        if partner == winner:
            partner = _near_ceiling(nodes, owners, links, winner, tolerance)
        if partner == winner:
            changed, lists = winner, _wake(record(nodes, winner))
        else:
            older, newer, changed = min(winner, partner), max(winner, partner), n_nodes
            raw(merges)[2 * (changed - n_leaves)] = older
            raw(merges)[2 * (changed - n_leaves) + 1] = newer
            # The starting regions' rows serve other similarities; a merged region's becomes the
            # spare one. Writing over it at once would keep the loop from vectorising.
            row, spare_row = spare_row, choose(newer < n_leaves, n_rows, record(nodes, newer).row)
            n_rows += newer < n_leaves
            n_nodes += 1
            owners[older] = owners[newer] = changed
            lists = _merge(nodes, older, newer, changed, row, histograms, measure)
            _seat(tournament, record(nodes, older).seat, _NO_PAIR)
        round_number += 1
        best = _weigh(nodes, owners, links, changed, lists, round_number, histograms, measure)
        region = record(nodes, changed)
        overfull = region.n_awake > too_many_awake
        if overfull | (partner == winner):
            n_woken += region.n_awake
            tolerance = _tolerance(n_woken, n_leaves)
        if region.n_awake > region.most_awake or (overfull and tolerance > 0):
            # In a periodic pattern, an evenly spaced sample can go wrong time after time.
            phase = (hashed(round_number) & _NODE_MASK) * (tolerance > 0)
            _put_to_sleep(nodes, links, region, phase)
        _enter(tournament, nodes, changed, best)
    release(workspace, top)


@step
def _plant(region: Any, leaf: int, n_leaves: int, size: int, box: Any) -> None:
    region.x0, region.y0, region.x1, region.y1, region.size = box[0], box[1], box[2], box[3], size
    region.row, region.seat, region.seen = leaf, n_leaves + leaf, 0
    region.awake, region.asleep, region.ceiling, region.most_awake = _END, _END, _NO_PAIR, _CROWD


@step
def _prepend(region: Any, links: Any, link: int, neighbour: int, key: int) -> None:
    """Put a neighbour on a region's awake list."""
    entry = record(links, link)
    entry.node, entry.key, entry.next, region.awake = neighbour, key, region.awake, link


@step
def _merge(
    nodes: Any, older: int, newer: int, new: int, row: int, histograms: Array, measure: _Measure
) -> tuple[int, int, int]:
    """Make node `new`. Returns the lists of neighbours that it has to weigh."""
    swap = record(nodes, older).size > record(nodes, newer).size
    small, large = (
        record(nodes, choose(swap, newer, older)),
        record(nodes, choose(swap, older, newer)),
    )
    region = record(nodes, new)
    region.x0, region.y0 = min(small.x0, large.x0), min(small.y0, large.y0)
    region.x1, region.y1 = max(small.x1, large.x1), max(small.y1, large.y1)
    region.size, region.row, region.seat = small.size + large.size, row, record(nodes, newer).seat
    region.asleep, region.ceiling, region.most_awake = large.asleep, large.ceiling, large.most_awake

    of_small, of_large = _row(histograms, small.row, measure), _row(histograms, large.row, measure)
    share, result = np.float32(small.size / region.size), _row(histograms, row, measure)
    gained = np.int32(0)
    for i in range(measure.end_column - measure.first_column):  # equation 2
        change = np.int32(np.rint(share * np.float32(np.int32(of_small[i] - of_large[i]))))
        result[i] = of_large[i] + change
        gained = np.int32(gained + max(change, np.int32(0)))
    if region.ceiling != _NO_PAIR:
        # An intersection rises by at most what the bins gained. A joint box never shrinks.
        of_sizes = wide(measure.size_weight * small.size * measure.per_pixel)
        rise = wide(np.ceil(gained * measure.per_count)) - of_sizes + 2  # 2 for rounding
        similarity = min(max((region.ceiling >> _NODE_BITS) + rise, 0), 4 * _ONE - 1)
        region.ceiling = similarity << _NODE_BITS
    return large.awake, small.awake, small.asleep


@step
def _tolerance(n_woken: int, n_leaves: int) -> int:
    """0 within the budget. Then 2⁻²⁰, which doubles with each further eighth of it, up to 2⁻⁷."""
    eighths = wide(8 * n_woken / (_LEAST_BUDGET + n_leaves * np.sqrt(n_leaves)))
    return 0 if eighths < 8 else _ONE >> max(20 - (eighths - 8), 7)


@step
def _near_ceiling(nodes: Any, owners: Any, links: Any, hub: int, tolerance: int) -> int:
    """The best awake neighbour if it is within `tolerance` of the ceiling, or else the hub."""
    best = _best_surviving(nodes, owners, links, hub) if tolerance else _NO_PAIR
    gap = (record(nodes, hub).ceiling >> _NODE_BITS) - (best >> _NODE_BITS)
    return choose((best != _NO_PAIR) & (gap <= tolerance), ~best & _NODE_MASK, hub)


@step
def _wake(hub: Any) -> tuple[int, int, int]:
    lists = hub.awake, hub.asleep, np.int32(_END)
    hub.asleep, hub.ceiling, hub.most_awake = _END, _NO_PAIR, _CROWD
    return lists  # type: ignore[return-value]


@step
def _weigh(
    nodes: Any, owners: Any, links: Any, node: int, lists: tuple[int, int, int],
    round_number: int, histograms: Array, measure: _Measure,
) -> int:  # fmt: skip
    """Make `node`'s awake list of each living neighbour on `lists`, once. Returns the best key."""
    region = record(nodes, node)
    region.seen = round_number
    link, second, third = wide(lists[0]), wide(lists[1]), wide(lists[2])
    head, spare, n_awake, best = _END, wide(record(links, _SPARES).next), 0, _NO_PAIR
    while True:  # Whether a neighbour was met before cannot be predicted, so that is no branch.
        for _ in range(2):
            ended = link == _END
            link, second = choose(ended, second, link), choose(ended, third, second)
            third = choose(ended, _END, third)
        if link == _END:
            break
        entry = record(links, link)
        neighbour, following = _living(owners, entry.node), wide(entry.next)
        other = record(nodes, neighbour)
        is_new = other.seen != round_number
        other.seen, entry.node, entry.next = round_number, neighbour, choose(is_new, head, spare)
        head, spare, link = choose(is_new, link, head), choose(is_new, spare, link), following
        n_awake += is_new
    record(links, _SPARES).next, link = spare, head
    for _ in range(n_awake):
        entry = record(links, link)
        entry.key = _key(nodes, node, wide(entry.node), histograms, measure)
        best, link, other = max(best, entry.key), wide(entry.next), record(nodes, entry.node)
        if other.ceiling != _NO_PAIR:  # this pair may be asleep on the other side
            _remind(other, node, entry.key, links)
    region.awake, region.n_awake = head, n_awake
    return best


@step
def _remind(hub: Any, neighbour: int, key: int, links: Any) -> None:
    """Wake a changed neighbour that is above a hub's ceiling; with no spare link, raise that."""
    link = record(links, _SPARES).next
    if key > hub.ceiling and link != _END:
        record(links, _SPARES).next = record(links, link).next
        _prepend(hub, links, wide(link), neighbour, wide(_NO_PAIR))
    else:
        hub.ceiling = max(hub.ceiling, key)


@step
def _put_to_sleep(nodes: Any, links: Any, hub: Any, phase: int) -> None:
    """Keep about 2√n of n neighbours awake: those above the best of a sample."""
    spacing, place, link = int(2 * np.sqrt(hub.n_awake)), phase, hub.awake
    while link != _END:
        place += 1
        if place % spacing == 0:
            hub.ceiling = max(hub.ceiling, record(links, link).key)
        link = record(links, link).next
    link, hub.awake, hub.n_awake = hub.awake, _END, 0
    while link != _END:
        entry = record(links, link)
        following = entry.next
        # If two hubs slept on each other, neither ceiling would cover the changes of both.
        if entry.key < hub.ceiling and record(nodes, entry.node).ceiling == _NO_PAIR:
            entry.next, hub.asleep = hub.asleep, link
        else:
            entry.next, hub.awake, hub.n_awake = hub.awake, link, hub.n_awake + 1
        link = following
    hub.most_awake = max(_CROWD, 2 * hub.n_awake, 4 * spacing, hub.most_awake)


@step
def _living(owners: Any, node: int) -> int:
    """The region that `node` is now part of."""
    found = owners[owners[owners[node]]]
    while owners[found] != found:
        owners[found] = owners[owners[found]]
        found = owners[found]
    owners[node] = found
    return wide(found)


@step
def _best_surviving(nodes: Any, owners: Any, links: Any, node: int) -> int:
    best, link = _NO_PAIR, record(nodes, node).awake
    while link != _END:
        entry = record(links, link)
        best = max(best, choose(owners[entry.node] == entry.node, entry.key, _NO_PAIR))
        link = entry.next
    return best


@step
def _key(nodes: Any, node: int, neighbour: int, histograms: Array, measure: _Measure) -> int:
    """Equation 6, but for a constant, above the neighbour."""
    a, b = record(nodes, node), record(nodes, neighbour)
    of_a, of_b = _row(histograms, a.row, measure), _row(histograms, b.row, measure)
    shared = np.int32(0)
    for i in range(measure.end_column - measure.first_column):
        shared = np.int32(shared + min(of_a[i], of_b[i]))
    box = (max(a.x1, b.x1) - min(a.x0, b.x0)) * (max(a.y1, b.y1) - min(a.y0, b.y0))
    pixels = measure.size_weight * (a.size + b.size) + measure.box_weight * box
    similarity = _ONE - wide(pixels * measure.per_pixel) + wide(shared * measure.per_count)
    return _with_node(similarity << _NODE_BITS, neighbour)


@step
def _row(histograms: Array, row: int, measure: _Measure) -> Any:
    return offset(raw(histograms), row * histograms.shape[1] + measure.first_column)


@step
def _with_node(key: Any, node: int) -> int:
    return key & ~_NODE_MASK | ~node & _NODE_MASK


@step
def _enter(tournament: Any, nodes: Any, node: int, best: int) -> None:
    region = record(nodes, node)
    _seat(tournament, region.seat, _entry(region, node, best))


@step
def _entry(region: Any, node: int, best: int) -> int:
    """Note a region's partner. Returns its key: that of its best pair, or its ceiling if higher."""
    region.partner = choose(
        region.ceiling >> _NODE_BITS > best >> _NODE_BITS, node, ~best & _NODE_MASK
    )
    best = max(best, region.ceiling)
    return wide(choose(best == _NO_PAIR, _NO_PAIR, _with_node(best, node)))


@step
def _seat(tournament: Any, seat: int, key: int) -> None:
    """Set a leaf of the tournament, and replay the matches above it."""
    tournament[seat] = key
    while seat > 1:
        key = max(key, tournament[seat ^ 1])
        seat >>= 1
        tournament[seat] = key
