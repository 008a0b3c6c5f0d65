"""Fitting the learned order's perceptron, for objectness and box regression.

scikit-learn's has one loss for all outputs, and the offsets count only for boxes near an object.
"""

from itertools import pairwise

import numpy as np
from scipy.special import expit, softmax

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.blas import one_blas_thread
from selsearch_cli.parallel.progress import progress
from selsearch_cli.ranking.learned.network import (
    ACTIVATION_STEPS,
    N_OUTPUTS,
    WEIGHT_STEPS,
    Network,
    split_outputs,
)

HIDDEN = (128, 96)
EPOCHS = 5
NEAR = 0.45  # a box that overlaps an object by this much is regressed onto it
_TOUCHING = 0.3  # below this, a box may be on something that nobody annotated
_BATCH = 512
_FEWEST_STEPS = 600
_RATE = 2e-3
_DECAY = 0.1
_REGRESSION_WEIGHT = 0.6
_LAPLACE_SCALE = 0.06


@one_blas_thread()
def fit(features: Array, offsets: Array, overlaps: Array, seed: int) -> Network:
    """From (n, f) int8 features, and the (n, 4) offsets to and (n,) overlaps with an object."""
    random = np.random.default_rng(seed)
    sample = features[:: len(features) // 50_000 + 1].astype(np.float32)
    mean, spread = sample.mean(axis=0), np.maximum(sample.std(axis=0), 8)
    sizes = (features.shape[1], *HIDDEN, N_OUTPUTS)
    weights = [random.normal(0, n**-0.5, (n, m)).astype(np.float32) for n, m in pairwise(sizes)]
    biases = [np.zeros(m, np.float32) for m in sizes[1:]]
    parameters = weights + biases
    moments = [np.zeros((2, *one.shape), np.float32) for one in parameters]

    n_steps = max(EPOCHS * len(features) // _BATCH, _FEWEST_STEPS)
    for step in progress(range(n_steps), n_steps, "Training", "step"):
        batch = random.integers(len(features), size=_BATCH)
        layers = [(features[batch] - mean) / spread]
        for weight, bias in zip(weights[:-1], biases, strict=False):
            layers.append(np.maximum(layers[-1] @ weight + bias, 0))
        outputs = layers[-1] @ weights[-1] + biases[-1]
        errors = [_loss_gradient(outputs, offsets[batch], overlaps[batch])]
        for weight, layer in zip(weights[:0:-1], layers[:0:-1], strict=True):
            errors.insert(0, errors[0] @ weight.T * (layer > 0))
        gradients = [layer.T @ error for layer, error in zip(layers, errors, strict=True)]
        gradients += [error.sum(axis=0) for error in errors]

        # Adam with weight decay. The rate's warm-up stands in for its bias correction.
        rate = _RATE * min((step + 1) / 200, 1) * (1 - step / n_steps)
        for value, gradient, (first, second) in zip(parameters, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient * gradient - second)
            value *= 1 - rate * _DECAY * (value.ndim == 2)
            value -= rate * first / np.sqrt(second + 1e-12)

    # The first layer takes over the standardising of the features.
    weights[0] = _rounded(weights[0] * (ACTIVATION_STEPS / spread[:, None]))
    biases[0] -= mean / ACTIVATION_STEPS @ weights[0]
    return Network(tuple(map(_rounded, weights)), tuple(map(_rounded, biases)))


def _loss_gradient(outputs: Array, offsets: Array, overlaps: Array) -> Array:
    """Score and fit learn the overlap, from 0 at 0.4 to 1 at 1, by cross-entropy.

    The offsets are a mixture density of Laplace distributions, fitted by maximum likelihood.
    """
    score, fit, logits, predicted = split_outputs(outputs)
    target = np.maximum((overlaps - 0.4) / 0.6, 0)
    residuals = predicted - offsets[:, None]
    posterior = softmax(logits - abs(residuals).sum(axis=2) / _LAPLACE_SCALE, axis=1)
    emphasis = (_REGRESSION_WEIGHT * overlaps * (overlaps >= NEAR))[:, None]
    # Clipping makes this a smooth L1 loss.
    of_offsets = np.clip(residuals * 30, -0.75, 0.75) * (emphasis * posterior)[..., None]
    return np.column_stack(
        [
            expit(score) - target,
            (expit(fit) - target) * (overlaps > _TOUCHING),
            (softmax(logits, axis=1) - posterior) * emphasis,
            of_offsets.reshape(len(outputs), -1),
        ]
    )


def _rounded(values: Array) -> Array:
    return np.rint(values * WEIGHT_STEPS).clip(-32767, 32767) / np.float32(WEIGHT_STEPS)
