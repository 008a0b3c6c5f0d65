"""The small perceptron of the learned order."""

from typing import NamedTuple

import numpy as np

from selsearch_cli.arrays import Array
from selsearch_cli.blas import one_blas_thread

# Inputs, activations and weights are all whole multiples of a power of two. Every sum is then
# exact in float32, so no BLAS, and no number of threads, gives other bits.
ACTIVATION_STEPS = 32
WEIGHT_STEPS = 1024
N_MOVES = 4  # one move would land between the objects that a box could belong to
N_OUTPUTS = 1 + 5 * N_MOVES
_OFFSET_UNIT = 0.1
_ROWS = 400  # at a time, so that the layers stay in the cache


def split_outputs(outputs: Array) -> tuple[Array, Array, Array]:
    """The logits of each box's score, (n,), and of its moves, (n, moves); and the moves' offsets
    of the four sides, (n, moves, 4), in the box's widths and heights.
    """
    offsets = outputs[:, 1 + N_MOVES :].reshape(-1, N_MOVES, 4) * _OFFSET_UNIT
    return outputs[:, 0], outputs[:, 1 : 1 + N_MOVES], offsets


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
