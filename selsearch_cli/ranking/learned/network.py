"""The multilayer perceptron of the learned order, in fixed-point arithmetic."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.blas import one_blas_thread

# Inputs, activations and weights are all whole multiples of a power of two. Every sum is then
# exact in float32, so no BLAS, and no number of threads, gives other bits.
ACTIVATION_STEPS = 32
WEIGHT_STEPS = 1024
# Box regression predicts a mixture, as one offset would land between two nearby objects.
N_COMPONENTS = 4
_OUTPUT_SIZES = {"score": 1, "fit": 1, "mixture": N_COMPONENTS, "offsets": 4 * N_COMPONENTS}
N_OUTPUTS = sum(_OUTPUT_SIZES.values())
_OFFSET_UNIT = 0.1
_ROWS = 400  # This many rows at a time keep the layers in the cache.


class Predictions(NamedTuple):
    """The network's outputs for n boxes. All but `offsets` are logits.

    `score`, (n,), is how well a box fits an object of an annotated class. `fit`, (n,), is how well
    it fits an object, given that it is near one: as it never learns that anything is background,
    it carries over to other classes. `offsets`, (n, components, 4), shift the sides, in units of
    the box's width and height, and `mixture`, (n, components), weighs them.
    """

    score: Array
    fit: Array
    mixture: Array
    offsets: Array


def split_outputs(outputs: Array) -> Predictions:
    score, fit, mixture, offsets, _ = np.hsplit(outputs, np.cumsum([*_OUTPUT_SIZES.values()]))
    offsets = offsets.reshape(-1, N_COMPONENTS, 4) * _OFFSET_UNIT
    return Predictions(score.ravel(), fit.ravel(), mixture, offsets)


def logistic(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits.clip(-50, 50).astype(np.float64)))


class Network(NamedTuple):
    """Float32 `weights`, (inputs, outputs), and `biases`, in steps of 1 / WEIGHT_STEPS.

    In the semantic order, the `encoder`'s arrays make some of the inputs.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    encoder: Mapping[str, Array] = {}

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
