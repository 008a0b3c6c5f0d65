"""A trained part model (Loeff, Arora, Sorokin and Forsyth, NIPS 2005): learning and using it."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from selsearch_cli import api
from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import compile_lock
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import load_config
from selsearch_cli.errors import SelsearchError
from selsearch_cli.parts.appearance import APPEARANCES, N_WORDS, Appearance
from selsearch_cli.parts.features import ZOOMS, Features, View, at_working_size, extract
from selsearch_cli.parts.inference import Layout, Posterior, exact
from selsearch_cli.parts.learning import fit_parts

# The default preset would shrink the small working image further, to as few as 47 pixels.
SEARCH = load_config("fast", regions=False)
FALSE_ALARMS = 0.02  # the share of the background images that may pass the threshold
_SLACK = 0.1  # of the range of vagueness; keeps parts that are nearly as good as the median
_UNUSED_WEIGHT = 0.002
_CLOSER_COST = 20.0  # nats; less lets the closer views raise false alarms
_SURE = 0.8  # one doubtful keypoint far out would stretch the box


class Recipe(NamedTuple):
    """`appearance` is "topic" or "gaussian"; `inference` is "variational" or "exact"."""

    appearance: str = "topic"
    inference: str = "variational"
    seed: int = 0


class Findings(NamedTuple):
    """What a model finds in N images.

    `scores` (N,) are log likelihood ratios. `centres` (N, 2) and `boxes` (N, 4) are in full-size
    pixels. The rest is of each image's best `view`: `roots` (N, 2) are the hidden centres, and
    `shares` (P, N, F) and `on_object` (N, F) say where each feature belongs.
    """

    scores: Array
    centres: Array
    boxes: Array
    view: View
    roots: Array
    shares: Array
    on_object: Array


@dataclass(frozen=True)
class PartModel:
    """An image holds the object if its score is above `threshold`."""

    recipe: Recipe
    layout: Layout
    appearance: Appearance
    is_object: Annotated[Array, "P"]
    threshold: Annotated[float, ""]
    free_energy: Annotated[Array, "R"]

    def find(self, features: Features) -> Findings:
        """Score each image, and place the object in it. Inference is exact for either learner."""
        n_features = self.appearance.n_features
        by_view = np.array([self._score(features.view(i, n_features)) for i in range(len(ZOOMS))])
        by_view[1:] -= np.where(features.radii[:, 1:].any(2).T, _CLOSER_COST, np.inf)
        scores, view = by_view.max(0), features.view(by_view.argmax(0), n_features)

        found = self._infer(view)
        cells = view.scenes.cells()[np.arange(len(scores)), found.centres.argmax(1)]
        roots = self._between_cells(cells, view.places, found.shares)
        means = roots[:, None] + self.layout.means[self.is_object]
        on_object = found.shares[self.is_object].sum(0) > _SURE
        points = np.concatenate(
            [means, np.where(on_object[..., None], view.places, means[:, :1])], axis=1
        )
        centres = view.to_full_size((means.min(1) + means.max(1))[:, None] / 2)[:, 0]
        corners = view.to_full_size(np.stack([points.min(1), points.max(1)], axis=1))

        sizes, seen = view.full_sizes, view.radii.any(1)
        centres, boxes = centres.clip(0, sizes), _whole_pixels(corners, sizes)
        centres[~seen], boxes[~seen] = sizes[~seen] / 2, np.c_[0 * sizes, sizes][~seen]
        return Findings(scores, centres, boxes, view, roots, found.shares, on_object)

    def _infer(self, view: View) -> Posterior:
        codes = self.appearance.encode(view.descriptors)
        return exact(self.layout, view.scenes, self.appearance.log_ratios(codes, view.scenes.valid))

    def _score(self, view: View) -> Array:
        """The rival has the same layout, but looks like background. Against a uniform rival,
        any image whose keypoints fill the shape of the training images would score high."""
        found = self._infer(view)
        rival = exact(self.layout, view.scenes, np.zeros_like(found.shares))
        return np.where(view.radii.any(1), found.evidence - rival.evidence, 0)

    def _between_cells(self, cells: Array, places: Array, shares: Array) -> Array:
        """(N, 2): the most probable centre off the grid, given the object parts' features."""
        shares, means = shares[self.is_object], self.layout.means[self.is_object]
        precisions = np.linalg.inv(self.layout.covariances[self.is_object])
        counts = shares.sum(2).T
        offsets = np.einsum("pnf,nfi->npi", shares, places - cells[:, None])
        slope = np.einsum("npi,pij->nj", offsets - counts[..., None] * means, precisions)
        # A slight pull to the cell decides where the object parts have no features.
        curvature = np.einsum("np,pij->nij", counts, precisions) + 1e-3 * np.eye(2)
        return cells + np.linalg.solve(curvature, slope[..., None])[..., 0]


def train(objects: Features, background: Features, recipe: Recipe) -> PartModel:
    """Learn from images that hold the object somewhere, and images that do not."""
    kind, rng = APPEARANCES[recipe.appearance], np.random.default_rng(recipe.seed)
    whole, others = (one.view(0, kind.n_features) for one in (objects, background))
    descriptors = [view.descriptors[view.scenes.valid] for view in (whole, others)]
    for name, found in zip(("object", "background"), descriptors, strict=True):
        if len(found) < N_WORDS:
            raise SelsearchError(
                f"The {name} images to learn from have {len(found)} keypoints, and at least "
                f"{N_WORDS} are needed. Give more images, or ones with more detail."
            )
    with threadpool_limits(1):  # sums then come out the same with any number of cores
        appearance = kind.learn(descriptors[0], descriptors[1], rng)
        codes = appearance.encode(whole.descriptors)
        layout, appearance, energy = fit_parts(
            whole.scenes, codes, appearance, recipe.inference, rng
        )
        is_object = object_parts(layout.weights, appearance.vagueness(layout.areas))
        model = PartModel(recipe, layout, appearance, is_object, 0.0, energy)
        scores = model.find(background).scores
    return replace(model, threshold=max(0.0, float(np.quantile(scores, 1 - FALSE_ALARMS))))


def warm_up(model: PartModel | None = None, search: bool = False) -> None:
    """Compile the kernels of the features and, if asked, those of a model and of the search."""
    with compile_lock():
        features = extract(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
        if model:
            model.find(features)
    if search:
        api.warm_up(SEARCH)


def search_boxes(rgb: Array) -> Array:
    """(n, 4) Selective Search boxes, found at the working size, in full-size pixels."""
    found = api.propose(at_working_size(rgb), SEARCH)
    size = np.array(rgb.shape[1::-1])
    return _whole_pixels(found.boxes.reshape(-1, 2, 2) * size / (found.width, found.height), size)


def closest_box(candidates: Array, box: Array) -> Array:
    return candidates[overlaps(box, candidates).argmax()]


def object_parts(weights: Array, vagueness: Array) -> Array:
    """(P,) bool: the parts under a threshold on vagueness. Its scale differs from class to
    class, so the threshold starts from the weighted median."""
    used = weights >= min(_UNUSED_WEIGHT, weights.max())
    # The weighted median. NumPy's quantile takes weights only from version 2.
    order = np.argsort(vagueness[used])
    totals = np.cumsum(weights[used][order], dtype=np.float64)
    median = vagueness[used][order[np.searchsorted(totals / totals[-1], 0.5)]]
    return used & (vagueness <= median + _SLACK * np.ptp(vagueness[used]))


def _whole_pixels(corners: Array, sizes: Array) -> Array:
    """(n, 4) boxes of at least one pixel, inside their images, from (n, 2, 2) corners."""
    near = np.rint(corners[:, 0]).clip(0, sizes - 1)
    return np.c_[near, np.rint(corners[:, 1]).clip(near + 1, sizes)].astype(np.int64)
