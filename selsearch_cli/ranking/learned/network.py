"""The small perceptron of the learned order."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.blas import one_blas_thread

# Inputs, activations and weights are all whole multiples of a power of two. Every sum is then
# exact in float32, so no BLAS, and no number of threads, gives other bits.
ACTIVATION_STEPS = 32
WEIGHT_STEPS = 1024
N_MOVES = 4  # one move would land between the objects that a box could belong to
N_OUTPUTS = 2 + 5 * N_MOVES
_OFFSET_UNIT = 0.1
_ROWS = 400  # at a time, so that the layers stay in the cache


class Outputs(NamedTuple):
    """What the network says of n boxes. All but `offsets` are logits.

    `score`, (n,), is how well a box fits an object of the kinds that were annotated. `fit`, (n,),
    is how well it fits an object, given that it is near one: as it never learns that anything is
    background, it carries over to other kinds. `moves`, (n, moves), are the chances of `offsets`,
    (n, moves, 4), which shift the sides in the box's widths and heights.
    """

    score: Array
    fit: Array
    moves: Array
    offsets: Array


def split_outputs(outputs: Array) -> Outputs:
    offsets = outputs[:, 2 + N_MOVES :].reshape(-1, N_MOVES, 4) * _OFFSET_UNIT
    return Outputs(outputs[:, 0], outputs[:, 1], outputs[:, 2 : 2 + N_MOVES], offsets)


class Network(NamedTuple):
    """Float32 `weights`, (inputs, outputs), and `biases`, in steps of 1 / WEIGHT_STEPS."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __call__(self, features: Array) -> Array:
        """(n, outputs) float32 from (n, inputs) int8 features in steps of 1 / ACTIVATION_STEPS."""
        outputs = np.empty((len(features), len(self.biases[-1])), np.float32)
        with one_blas_thread():
            for start in range(0, len(features), _ROWS):
                outputs[start : start + _ROWS] = self._forward(features[start : start + _ROWS])
        return outputs / ACTIVATION_STEPS

    def _forward(self, features: Array) -> Array:
        values = features.astype(np.float32)
        for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                np.rint(values.clip(0, np.inf, out=values), out=values)
            values = values @ weights
            values += biases * ACTIVATION_STEPS
        return values
