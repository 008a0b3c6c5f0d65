"""Fitting parts to the features of object images, by minimising the free energy."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from selsearch_cli._support.arrays import Array
from selsearch_cli.parts.appearance import Appearance
from selsearch_cli.parts.inference import Layout, Posterior, Scenes, exact, mean_field

N_PARTS = 30
MAX_ROUNDS = 200
TOLERANCE = 0.03  # nats per image and round
_FIRST_SPREAD, _LEAST_SPREAD = 30.0, 3.0  # of a part's place, in working pixels
_ROUNDS_PER_JUMP = 4
# Left free, the parts take nearly every feature, clutter included, and then follow the clutter.
_MOST_WEIGHT = 0.6


class Fit(NamedTuple):
    """`free_energy` has a value for each round, in nats per image, less the background model's."""

    layout: Layout
    appearance: Appearance
    free_energy: Array


def fit_parts(
    scenes: Scenes,
    codes: Array,
    appearance: Appearance,
    inference: str,
    rng: np.random.Generator,
    n_parts: int = N_PARTS,
) -> Fit:
    """Start each part at a random feature, and alternate E and M until the free energy settles."""
    images, features = rng.choice(np.argwhere(scenes.valid), n_parts).T
    appearance = appearance.with_parts_like(codes[images, features])
    layout = Layout(
        weights=np.full(n_parts, _MOST_WEIGHT / n_parts),
        means=scenes.places[images, features].astype(np.float64),
        covariances=np.tile(_FIRST_SPREAD**2 * np.eye(2), (n_parts, 1, 1)),
    )
    centres = softmax(-np.square(scenes.cells() / 10, dtype=np.float64).sum(2) / 2, axis=1)
    energies: list[float] = []
    for number in range(1, MAX_ROUNDS + 1):
        log_ratios = appearance.log_ratios(codes, scenes.valid)
        if inference == "exact":
            found = exact(layout, scenes, log_ratios)
        else:
            found = mean_field(
                layout, scenes, log_ratios, centres, jump=number % _ROUNDS_PER_JUMP == 0
            )
            centres = found.centres
        energies.append((appearance.penalty() - found.evidence.sum()) / len(codes))
        layout = _refit_layout(found, int(scenes.valid.sum()))
        appearance = appearance.refit(codes, found.shares)
        recent = energies[-1 - _ROUNDS_PER_JUMP :]  # long enough to hold a jump
        if number > _ROUNDS_PER_JUMP and recent[0] - recent[-1] < TOLERANCE * _ROUNDS_PER_JUMP:
            break
    return Fit(layout, appearance, np.array(energies))


def _refit_layout(found: Posterior, n_features: int) -> Layout:
    """The best layout within the limits on weight and spread, so the free energy still falls."""
    counts = found.shares.sum((1, 2), dtype=np.float64).clip(1e-20)
    means = found.sums / counts[:, None]
    covariances = found.squares / counts[:, None, None] - means[:, :, None] * means[:, None]
    variances, axes = np.linalg.eigh(covariances)
    covariances = (axes * variances.clip(_LEAST_SPREAD**2)[:, None]) @ axes.transpose(0, 2, 1)
    return Layout(counts / max(n_features, counts.sum() / _MOST_WEIGHT), means, covariances)
