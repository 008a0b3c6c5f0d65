"""Box regression. Unlike in R-CNN, a box has several regressed versions, each with a weight."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.config import Config
from selsearch_cli.ranking.candidates import allowed, distinct, is_first
from selsearch_cli.ranking.cover import by_weight, greedy_cover, index_boxes
from selsearch_cli.ranking.learned.network import N_COMPONENTS, Predictions

_MAX_REGRESSED = 4500
_IOU_FLOOR = 0.6


class Versions(NamedTuple):
    """n distinct `boxes`, regressed or not, the rows of their `sources`, and their `weights`."""

    sources: Array
    boxes: Array
    weights: Array

    def cover(self, n_picks: int, floor: float = _IOU_FLOOR) -> Array:
        """The rows of the boxes that cover the weights best, in order."""
        return greedy_cover(index_boxes(self.boxes, floor), self.weights, n_picks).picks


def regress(
    boxes: Array, predictions: Predictions, to_move: Array, to_keep: Array,
    size: tuple[int, int], config: Config, most: int = _MAX_REGRESSED,
) -> Versions:  # fmt: skip
    """The `most` heaviest versions of n boxes that pass the size filters.

    A box's regressed versions share its weight `to_move`, and the original weighs `to_keep`.
    """
    mixture = np.exp(predictions.mixture - predictions.mixture.max(axis=1, keepdims=True))
    mixture /= mixture.sum(axis=1, keepdims=True)
    weights = np.column_stack([mixture * to_move[:, None], to_keep]).ravel()
    heaviest = by_weight(weights)[:most]
    sources, version = np.divmod(heaviest, N_COMPONENTS + 1)
    offsets = predictions.offsets[sources, version % N_COMPONENTS]
    offsets[version == N_COMPONENTS] = 0
    boxes = moved(boxes.take(sources, axis=0), offsets, size)
    kept = allowed(boxes, *size, config)
    return merged(sources[kept], boxes[kept], weights[heaviest[kept]])


def merged(sources: Array, boxes: Array, weights: Array) -> Versions:
    """Equal boxes become one, with the first one's source and the sum of their weights."""
    boxes, box_of = distinct(boxes)
    return Versions(sources[is_first(box_of)], boxes, np.bincount(box_of, weights))


def moved(boxes: Array, offsets: Array, size: tuple[int, int]) -> Array:
    """(n, 4) int32 boxes with their sides shifted, within an image of this size."""
    boxes = np.rint(boxes + offsets * np.tile(boxes[:, 2:] - boxes[:, :2], 2))
    return boxes.clip(0, size * 2).astype(np.int32)
