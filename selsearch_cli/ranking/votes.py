"""Objectness without labels: the regions of all hierarchies vote for their boxes."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import choose, offset, raw
from selsearch_cli._support.threads import thread_map
from selsearch_cli.config import FLAT, Config
from selsearch_cli.ranking.candidates import Candidates
from selsearch_cli.ranking.contrast import box_contrasts
from selsearch_cli.search.forest import Forest

_FEW_PIXELS = 200  # A region of this many searched pixels gets a quarter of its vote.
FLAT_COLOUR = 2  # It is added to the colour contrast, so that no vote is zero.
_TOP_EDGE = 1 / 3  # Boxes on the top edge of a photo are mostly sky, wall or ceiling.
_SUBJECT = 30


class Votes(NamedTuple):
    """Per candidate box: its vote, the index of its strongest node, and its colour contrast."""

    weights: Array
    nodes: Array
    contrasts: Array


def count_votes(
    forest: Forest, candidates: Candidates, config: Config, upright: bool = True
) -> Votes:
    """The votes for the candidates of a forest that was grown with `config`.

    A box's vote depends on its size in searched pixels and on its surroundings, but not on the
    size of the image, so those of tiles can be compared. `upright` adds what holds for whole
    photos only: a prior for tall boxes, clear of the top edge, and for a large, central subject.
    """
    jobs: list[Callable[[], tuple[Array, ...]]] = [
        partial(box_contrasts, forest, candidates.boxes),
        partial(_node_votes, forest, candidates, config),
    ]
    (colours, edges), (weights, counts, nodes) = thread_map(call, jobs)
    _weigh_boxes(candidates.boxes, *forest.size, upright, counts, colours, edges, weights)
    return Votes(weights, nodes, colours)


def _node_votes(forest: Forest, candidates: Candidates, config: Config) -> tuple[Array, ...]:
    """Per box: the sum of its nodes' votes, their number, and the index of the strongest."""
    n_measures = [
        len(one.similarity) if one.similarity != FLAT else 1 for one in config.hierarchies
    ]
    pixels = np.array([forest.labels[tree.hierarchy.segmentation].size for tree in forest.trees])
    n_leaves = np.array([tree.hierarchy.n_leaves for tree in forest.trees])
    # Hierarchies with coarse starting regions and many similarity measures are the most reliable.
    trust = pixels.max() / n_leaves * n_measures
    shares = np.concatenate([tree.shares for tree in forest.trees])
    tallies, nodes = np.zeros((3, len(candidates.boxes))), np.zeros(len(candidates.boxes), np.int64)
    _sum_nodes(candidates, shares, pixels, trust, tallies, nodes)
    return tallies[0], tallies[1], nodes


@kernel
def _sum_nodes(
    candidates: Candidates, shares: Array, pixels: Array, trust: Array, tallies: Array, nodes: Array
) -> None:
    sums, counts, strongest = raw(tallies[0]), raw(tallies[1]), raw(tallies[2])
    for i in range(len(candidates.rows)):
        tree, box = candidates.nodes[i, 0], candidates.box_of[i]
        share = raw(shares)[candidates.rows[i]]
        size = share * raw(pixels)[tree]
        resolved = size / (size + _FEW_PIXELS)
        vote = raw(trust)[tree] * share / candidates.positions[i] * resolved**2
        sums[box] += vote
        counts[box] += 1
        raw(nodes)[box] = choose(vote > strongest[box], i, raw(nodes)[box])
        strongest[box] = max(strongest[box], vote)


@kernel
def _weigh_boxes(
    boxes: Array, width: int, height: int, upright: bool,
    counts: Array, colours: Array, edges: Array, weights: Array,
) -> None:  # fmt: skip
    for i in range(len(weights)):
        box = offset(raw(boxes), 4 * i)
        wide, high = np.float64(box[2] - box[0]), np.float64(box[3] - box[1])
        # Over the box's share of the image, a region's share becomes how well it fills the box.
        # Over that again, 1 / position becomes how long it lasts for a region of its size.
        weight = weights[i] * (width * height / (wide * high)) ** 2
        # Equal boxes mostly come from one segmentation, so they are not independent votes.
        weight *= np.sqrt((colours[i] + FLAT_COLOUR) / counts[i]) * edges[i] ** 2
        weight *= min(wide, high) / max(wide, high)
        if upright:
            weight *= np.sqrt(high / wide) * (_TOP_EDGE if box[1] == 0 else 1.0)
            weight *= subject_prior(box, width, height)
        weights[i] = weight


@step
def subject_prior(box: Array, width: int, height: int) -> float:
    """From 1 up, the more a box is large, central and clear of the image's borders."""
    share = np.float64(box[2] - box[0]) * (box[3] - box[1]) / (width * height)
    n_borders = (box[0] == 0) + (box[1] == 0) + (box[2] == width) + (box[3] == height)
    off_centre = ((box[0] + box[2]) / width - 1) ** 2 + ((box[1] + box[3]) / height - 1) ** 2
    return float(1 + _SUBJECT * share / (1 << n_borders) / (1 + off_centre) ** 2)
