"""The learned order: a small model scores the likeliest boxes and moves their sides."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import allowed, distinct, gather
from selsearch_cli.ranking.consensus import by_weight, count_votes
from selsearch_cli.ranking.cover import by_area, covering_order
from selsearch_cli.ranking.learned.features import CROWDING, N_FEATURES, box_features
from selsearch_cli.ranking.learned.network import (
    ACTIVATION_STEPS,
    N_MOVES,
    Network,
    Outputs,
    split_outputs,
)
from selsearch_cli.search.forest import Forest

SHORTLIST = 3000  # boxes that the model looks at
_GUESSES = 4500  # the likeliest of their moves
_UNMOVED = 0.3  # the weight of a box as it is, beside 1 for all of its moves
_UNKNOWN = 1.5  # the weight of objects of kinds that were not annotated, beside 1 for the others
_PLACES = 1200  # that covering fills


class Shortlist(NamedTuple):
    """A pool's boxes and nodes by falling votes, and what is known of the first ones."""

    all_boxes: Array
    all_nodes: Array
    boxes: Array
    votes: Array
    features: Array


def shortlist(forest: Forest, config: Config) -> Shortlist:
    pool = gather(forest.trees, *forest.size, config)
    votes = count_votes(pool, forest.trees, *forest.size)
    order = by_weight(votes.weights)
    boxes, nodes = pool.boxes.take(order, axis=0), pool.nodes.take(votes.nodes[order], axis=0)
    if not len(order):
        return Shortlist(boxes, nodes, boxes, votes.weights, np.empty((0, N_FEATURES), np.int8))
    features = box_features(forest, pool, votes, order[:SHORTLIST])
    return Shortlist(boxes, nodes, boxes[:SHORTLIST], votes.weights[order[:SHORTLIST]], features)


def learned_order(forest: Forest, config: Config, network: Network) -> tuple[Array, Array]:
    """Boxes, (n, 4), and the hierarchy and node that each came from, (n, 2).

    First come the boxes, moved or not, that cover the model's scores best; then the pool.
    """
    listed = shortlist(forest, config)
    sources, guesses, weights = _guesses(listed, network, forest.size, config)
    first = covering_order(by_area(guesses), weights, min(config.top or _PLACES, _PLACES))
    boxes, box_of = distinct(np.concatenate([guesses[first], listed.all_boxes]))
    nodes = np.concatenate([listed.all_nodes[sources[first]], listed.all_nodes])[_is_first(box_of)]
    return boxes[: config.top], nodes[: config.top]


def _guesses(
    listed: Shortlist, network: Network, size: tuple[int, int], config: Config
) -> tuple[Array, Array, Array]:
    """The likeliest distinct boxes, moved or not: their shortlist rows, sides and weights."""
    outputs = split_outputs(network(listed.features))
    weights, offsets = _weights(listed, outputs).ravel(), outputs.offsets
    likeliest = by_weight(weights)[:_GUESSES]

    sources, move = np.divmod(likeliest, N_MOVES + 1)
    boxes = listed.boxes.take(sources, axis=0)
    shifts = offsets[sources, move % N_MOVES] * (move < N_MOVES)[:, None]
    moved = np.rint(boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2], 2))
    moved = moved.clip(0, size * 2).astype(np.int32)
    kept = allowed(moved, *size, config)
    guesses, box_of = distinct(moved[kept])
    return sources[kept][_is_first(box_of)], guesses, np.bincount(box_of, weights[likeliest[kept]])


def _weights(listed: Shortlist, outputs: Outputs) -> Array:
    """(n, moves + 1): of each move of each box, and last of the box as it is."""
    # A crowd of like boxes would otherwise count one object many times.
    root_of_crowd = np.exp(listed.features[:, CROWDING] / (2 * ACTIVATION_STEPS))
    known = _logistic(outputs.score) / root_of_crowd
    # Moves pull a box towards the annotated kinds, so the guesses at other kinds stay put.
    unknown = _logistic(outputs.fit) * np.sqrt(np.sqrt(listed.votes) / root_of_crowd)
    known, unknown = known / known.sum(), unknown / unknown.sum()
    chances = np.exp(outputs.moves - outputs.moves.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    return np.column_stack([chances * known[:, None], _UNMOVED * known + _UNKNOWN * unknown])


def _logistic(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(-50, 50).astype(np.float64)))


def _is_first(box_of: Array) -> Array:
    """`distinct` numbers boxes as they first appear, so the running maximum rises at each."""
    return np.diff(np.maximum.accumulate(box_of), prepend=-1) > 0
