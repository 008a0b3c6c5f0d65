"""Fitting the learned order's perceptron, for objectness and box regression.

scikit-learn's has one loss for all outputs, and the offsets count only for boxes near an object.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.blas import one_blas_thread
from selsearch_cli._support.jit import kernel
from selsearch_cli.parallel.progress import progress
from selsearch_cli.ranking.learned.network import (
    ACTIVATION_STEPS,
    N_OUTPUTS,
    WEIGHT_STEPS,
    Network,
    Predictions,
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
    trainer = Trainer(*standard_scale(features[:: len(features) // 50_000 + 1]), HIDDEN, random)
    for _ in trainer.steps(max(EPOCHS * len(features) // _BATCH, _FEWEST_STEPS), _RATE):
        batch = random.integers(len(features), size=_BATCH)
        trainer.learn(features[batch], offsets[batch], overlaps[batch])
    return trainer.network()


def standard_scale(features: Array) -> tuple[Array, Array]:
    """The mean and the spread of each column."""
    sample = features.astype(np.float32)
    return sample.mean(axis=0), np.maximum(sample.std(axis=0), 8)


class Trainer:
    """A perceptron in floating point, new or from `start`, whose inputs have this mean and spread.

    The `encoder`'s arrays are trained with it, in place, by the `encoder_gradients` of each step.
    """

    def __init__(
        self,
        mean: Array,
        spread: Array,
        hidden: Sequence[int],
        random: np.random.Generator,
        near: float = NEAR,
        start: Network | None = None,
        encoder: Mapping[str, Array] | None = None,
    ) -> None:
        self._mean, self._spread, self._near, self._encoder = mean, spread, near, encoder or {}
        self.encoder_gradients: dict[str, Array] = {}
        self._gradients: list[Array] = []
        if start:
            weights, biases = (
                [one.copy() for one in arrays] for arrays in (start.weights, start.biases)
            )
            biases[0] += mean / ACTIVATION_STEPS @ weights[0]
            weights[0] *= spread[:, None] / ACTIVATION_STEPS
        else:
            shapes = list(pairwise((len(mean), *hidden, N_OUTPUTS)))
            weights = [random.normal(0, n**-0.5, (n, m)).astype(np.float32) for n, m in shapes]
            biases = [np.zeros(m, np.float32) for _, m in shapes]
        self._weights, self._biases = weights, biases

    def steps(self, n_steps: int, top_rate: float) -> Iterator[None]:
        """Pause for each step's calls of `learn`, then follow their gradients."""
        parameters: dict[object, Array] = dict(enumerate([*self._weights, *self._biases]))
        parameters.update(self._encoder.items())
        moments = {key: np.zeros((2, one.size), np.float32) for key, one in parameters.items()}
        for step in progress(range(n_steps), n_steps, "Training", "step"):
            self._gradients = []
            yield
            rate = np.float32(top_rate * min((step + 1) / 200, 1) * (1 - step / n_steps))
            for key, gradient in (*enumerate(self._gradients), *self.encoder_gradients.items()):
                values, (first, second) = parameters[key], moments[key]
                kept = np.float32(1 - rate * _DECAY * (values.ndim > 1))
                _adam(values.reshape(-1), gradient.ravel(), first, second, rate, kept)

    def learn(self, features: Array, offsets: Array, overlaps: Array) -> tuple[Predictions, Array]:
        """Add to this step's gradients. Returns the outputs, and the first layer's errors."""
        weights, biases = self._weights, self._biases
        layers = [(features - self._mean) / self._spread]
        for weight, bias in zip(weights[:-1], biases, strict=False):
            layers.append(np.maximum(layers[-1] @ weight + bias, 0))
        predictions = split_outputs(layers[-1] @ weights[-1] + biases[-1])
        errors = [_loss_gradient(predictions, offsets, overlaps, self._near)]
        for weight, layer in zip(weights[:0:-1], layers[:0:-1], strict=True):
            errors.insert(0, errors[0] @ weight.T * (layer > 0))
        gradients = [layer.T @ error for layer, error in zip(layers, errors, strict=True)]
        gradients += [error.sum(axis=0) for error in errors]
        for gradient, earlier in zip(gradients, self._gradients, strict=False):
            gradient += earlier
        self._gradients = gradients
        return predictions, errors[0]

    def input_errors(self, errors: Array) -> Array:
        """The loss's gradient by the features, from the first layer's errors."""
        return errors @ self._weights[0].T / self._spread

    def network(self) -> Network:
        """Its first layer takes over the standardising of the features."""
        first = _rounded(self._weights[0] * (ACTIVATION_STEPS / self._spread[:, None]))
        biases = self._biases[0] - self._mean / ACTIVATION_STEPS @ first, *self._biases[1:]
        return Network(
            (first, *map(_rounded, self._weights[1:])),
            tuple(map(_rounded, biases)),
            {name: _rounded(array) for name, array in self._encoder.items()},
        )


@kernel
def _adam(
    values: Array, gradients: Array, first: Array, second: Array, rate: Any, kept: Any
) -> None:
    """Adam with weight decay. The rate's warm-up stands in for its bias correction."""
    for i in range(len(values)):
        first[i] += np.float32(0.1) * (gradients[i] - first[i])
        second[i] += np.float32(0.01) * (gradients[i] * gradients[i] - second[i])
        values[i] = values[i] * kept - rate * first[i] / np.sqrt(second[i] + np.float32(1e-12))


def _loss_gradient(predictions: Predictions, offsets: Array, overlaps: Array, near: float) -> Array:
    """Score and fit learn the overlap, from 0 at 0.4 to 1 at 1, by cross-entropy.

    The offsets are a mixture density of Laplace distributions, fitted by maximum likelihood.
    """
    score, fit, logits, predicted = predictions
    target = np.maximum((overlaps - 0.4) / 0.6, 0)
    residuals = predicted - offsets[:, None]
    posterior = softmax(logits - abs(residuals).sum(axis=2) / _LAPLACE_SCALE, axis=1)
    emphasis = (_REGRESSION_WEIGHT * overlaps * (overlaps >= near))[:, None]
    # Clipping makes this a smooth L1 loss.
    of_offsets = np.clip(residuals * 30, -0.75, 0.75) * (emphasis * posterior)[..., None]
    return np.column_stack(
        [
            expit(score) - target,
            (expit(fit) - target) * (overlaps > _TOUCHING),
            (softmax(logits, axis=1) - posterior) * emphasis,
            of_offsets.reshape(len(score), -1),
        ]
    )


def _rounded(values: Array) -> Array:
    return np.rint(values * WEIGHT_STEPS).clip(-32767, 32767) / np.float32(WEIGHT_STEPS)
