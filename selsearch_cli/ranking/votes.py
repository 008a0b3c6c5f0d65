"""Objectness without labels: the regions of all hierarchies vote for their boxes."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel, step
from selsearch_cli._support.lowlevel import offset, raw
from selsearch_cli.config import FLAT, Config
from selsearch_cli.ranking.candidates import Candidates
from selsearch_cli.ranking.contrast import box_contrasts
from selsearch_cli.search.forest import Forest

_FEW_PIXELS = 300  # A region of this many searched pixels gets a quarter of its vote.
_FLAT_COLOUR = 2  # It is added to the colour contrast, so that no vote is zero.
_TOP_EDGE = 1 / 3
_SUBJECT = 30


class Votes(NamedTuple):
    """For each candidate box, its float64 `weights` and the index of its strongest node."""

    weights: Array
    nodes: Array


def count_votes(
    forest: Forest, candidates: Candidates, config: Config, upright: bool = True
) -> Votes:
    """The votes for the candidates of a forest that was grown with `config`.

    A box's vote depends on its size in searched pixels and on its surroundings, but not on the
    size of the image, so those of tiles can be compared. `upright` adds what holds for whole
    photos only: a prior for tall boxes, clear of the top edge, and for a large, central subject.
    """
    n_measures = [
        len(one.similarity) if one.similarity != FLAT else 1 for one in config.hierarchies
    ]
    pixels = np.array([forest.labels[tree.hierarchy.segmentation].size for tree in forest.trees])
    n_leaves = np.array([tree.hierarchy.n_leaves for tree in forest.trees])
    # Hierarchies with coarse starting regions and many similarity measures are the most reliable.
    trust = pixels.max() / n_leaves * n_measures
    shares = np.concatenate([tree.shares for tree in forest.trees])
    n_boxes = len(candidates.boxes)
    votes, counts = Votes(np.zeros(n_boxes), np.zeros(n_boxes, np.int64)), np.zeros(n_boxes)
    _sum_nodes(candidates, shares, pixels, trust, votes, counts)
    colours, edges = box_contrasts(forest, candidates.boxes)
    _weigh_boxes(candidates.boxes, *forest.size, upright, counts, colours, edges, votes.weights)
    return votes


@kernel
def _sum_nodes(
    candidates: Candidates, shares: Array, pixels: Array, trust: Array, votes: Votes, counts: Array
) -> None:
    strongest = np.zeros(len(counts))
    for i in range(len(candidates.rows)):
        tree, box = candidates.nodes[i, 0], candidates.box_of[i]
        share = raw(shares)[candidates.rows[i]]
        size = share * raw(pixels)[tree]
        vote = (
            raw(trust)[tree] * share / candidates.positions[i] * (size / (size + _FEW_PIXELS)) ** 2
        )
        raw(votes.weights)[box] += vote
        raw(counts)[box] += 1
        raw(votes.nodes)[box] = i if vote > raw(strongest)[box] else raw(votes.nodes)[box]
        raw(strongest)[box] = max(raw(strongest)[box], vote)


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
        weight *= np.sqrt((colours[i] + _FLAT_COLOUR) / counts[i]) * edges[i] ** 2
        weight *= min(wide, high) / max(wide, high)
        weights[i] = weight * (_photo_prior(box, width, height) if upright else 1.0)


@step
def _photo_prior(box: Array, width: int, height: int) -> float:
    """Things stand upright, the top edge is mostly sky or wall, and a subject is framed."""
    wide, high = np.float64(box[2] - box[0]), np.float64(box[3] - box[1])
    n_borders = (box[0] == 0) + (box[1] == 0) + (box[2] == width) + (box[3] == height)
    off_centre = ((box[0] + box[2]) / width - 1) ** 2 + ((box[1] + box[3]) / height - 1) ** 2
    framed = wide * high / (width * height) / (1 << n_borders) / (1 + off_centre) ** 2
    return float(np.sqrt(high / wide) * (_TOP_EDGE if box[1] == 0 else 1.0) * (1 + _SUBJECT * framed))
