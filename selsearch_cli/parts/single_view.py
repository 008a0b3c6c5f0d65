"""The paper's use of the parts: one object in the whole image, at the size that was learnt."""

from typing import NamedTuple

import numpy as np

from selsearch_cli._support.arrays import Array
from selsearch_cli.parts.appearance import Appearance
from selsearch_cli.parts.features import Features
from selsearch_cli.parts.inference import Layout, exact

SURE = 0.8  # one doubtful keypoint far out would stretch the box


class Findings(NamedTuple):
    """What the parts find in N images.

    `scores` (N,) are log likelihood ratios. `centres` (N, 2) and `boxes` (N, 4) are in full-size
    pixels. `roots` (N, 2) are the hidden centres, in working pixels from the top left corners.
    """

    scores: Array
    centres: Array
    boxes: Array
    roots: Array


def find(layout: Layout, appearance: Appearance, is_object: Array, features: Features) -> Findings:
    """Score each image, and place the object in it. Inference is exact for either learner."""
    view = features.most_salient(appearance.n_features)
    scenes = view.scenes
    log_ratios = appearance.log_ratios(appearance.encode(view.descriptors), scenes.valid)
    found = exact(layout, scenes, log_ratios)
    # The rival has the same layout, but looks like background. Against a uniform rival, any image
    # whose keypoints fill the shape of the training images would score high.
    rival = exact(layout, scenes, np.zeros_like(found.shares))
    scores = np.where(scenes.valid.any(1), found.evidence - rival.evidence, 0)

    means, shares = layout.means[is_object], found.shares[is_object]
    cells = scenes.cells()[np.arange(len(scores)), found.centres.argmax(1)]
    offsets = view.places - cells[:, None]
    roots = cells + _off_the_grid(means, layout.covariances[is_object], offsets, shares)
    means = roots[:, None] + means
    sure = np.where(shares.sum(0)[..., None] > SURE, view.places, means[:, :1])
    points = np.concatenate([means, sure], axis=1)
    centres = view.to_full_size((means.min(1) + means.max(1))[:, None] / 2)[:, 0]
    corners = view.to_full_size(np.stack([points.min(1), points.max(1)], axis=1))
    return Findings(scores, centres, corners.reshape(-1, 4), roots + view.sizes / 2)


def _off_the_grid(means: Array, covariances: Array, offsets: Array, shares: Array) -> Array:
    """(N, 2): the step from a cell to the most probable centre, given features' offsets from it."""
    precisions, counts = np.linalg.inv(covariances), shares.sum(2).T
    sums = np.einsum("pnf,nfi->npi", shares, offsets)
    slope = np.einsum("npi,pij->nj", sums - counts[..., None] * means, precisions)
    # A slight pull to the cell decides where the object parts have no features.
    curvature = np.einsum("np,pij->nij", counts, precisions) + 1e-3 * np.eye(2)
    return np.linalg.solve(curvature, slope[..., None])[..., 0]
