"""A trained part model (Loeff, Arora, Sorokin and Forsyth, NIPS 2005), and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np

from selsearch_cli import api, images
from selsearch_cli._support.arrays import Array
from selsearch_cli._support.blas import one_blas_thread
from selsearch_cli._support.hdf5 import create_versioned, read_versioned
from selsearch_cli._support.jit import compile_lock
from selsearch_cli.boxes import overlaps
from selsearch_cli.errors import UsageError
from selsearch_cli.parts import single_view
from selsearch_cli.parts.appearance import APPEARANCES, Appearance
from selsearch_cli.parts.features import DESCRIPTOR_LENGTH, extract
from selsearch_cli.parts.inference import Layout
from selsearch_cli.parts.pyramid import PROPOSALS, Pyramid
from selsearch_cli.parts.search import Search, fitted_to_proposals
from selsearch_cli.parts.storage import read_fields, write_fields
from selsearch_cli.parts.template import ORIENTATIONS, Template
from selsearch_cli.parts.votes import Voter

KIND = "part model"
FORMAT_VERSION = 2
DEFAULT_TOP = 20
# Format 1 has a threshold for the single view only. That of a search is estimated as this many nats
# and a share of it, which is small for Gaussians since a search tempers their scores.
_SEARCH_MARGIN, _THRESHOLD_SHARES = 27.0, {"topic": 1.0, "gaussian": 0.25}
_INFERENCES = ("variational", "exact")


class Recipe(NamedTuple):
    """`appearance` is "topic" or "gaussian"; `inference` is "variational" or "exact"."""

    appearance: str = "topic"
    inference: str = "variational"
    seed: int = 0

    def checked(self) -> Recipe:
        if self.appearance not in APPEARANCES or self.inference not in _INFERENCES:
            raise UsageError(
                f"Give an appearance of {' or '.join(APPEARANCES)}, and an inference of "
                f"{' or '.join(_INFERENCES)}, not {self.appearance!r} and {self.inference!r}."
            )
        return self


class Sightings(NamedTuple):
    """An image's n candidates for the object, best first, in its own pixels.

    `boxes` is (n, 4) int64, and `centres` (n, 2). `scores` (n,) are in nats. `present` (n,) says
    which pass the model's threshold, and `mirrored` (n,) which face the other way than in training.
    """

    boxes: Array
    scores: Array
    present: Array
    centres: Array
    mirrored: Array


@dataclass(frozen=True)
class PartModel:
    """One object class. `train_parts` learns it, and `load_parts` reads it.

    `threshold` is the single view's, and `search.threshold` that of a search.

    Examples
    --------
    >>> model = load_parts("faces.h5")
    >>> model.recipe.appearance, len(model.layout.weights)
    ('topic', 30)
    """

    recipe: Recipe
    layout: Layout
    appearance: Appearance
    search: Search
    is_object: Annotated[Array, "P"]
    threshold: Annotated[float, ""]
    free_energy: Annotated[Array, "R"]

    def detect(
        self,
        image: images.Encoded | Array | images.Image,
        *,
        top: int = DEFAULT_TOP,
        box: str = "parts",
        single_view: bool = False,
    ) -> Sightings:
        """Find the object in one image, at any place and size, and facing either way.

        Parameters
        ----------
        image : path, bytes, file object or array
            As for `propose`.
        top : int
            The most candidates to return.
        box : {"parts", "search"}
            The model's own boxes, or for each the Selective Search box that overlaps it most.
        single_view : bool
            Do as the paper does: one candidate, of the learnt size and facing. It is ten times as
            fast, and suits images that are framed like those of the training.

        Returns
        -------
        Sightings
            (n, 4) ``boxes``, (n, 2) ``centres``, and (n,) ``scores``, ``present`` and ``mirrored``,
            best first. Those that are not ``present`` are guesses. A blank image has none.

        Examples
        --------
        >>> found = load_parts("faces.h5").detect("face.png")
        >>> found.boxes[found.present].shape
        (1, 4)
        """
        check_choices(top, box)
        return self.find(Pyramid(images.as_image(image).pixels), top, box, single_view)

    def save(self, path: str | Path) -> None:
        """Write the model to a file, in the newest format. An existing file is replaced.

        Parameters
        ----------
        path : path

        Examples
        --------
        >>> load_parts("faces.h5").save("copy.h5")
        """
        groups = {
            "": self, "layout": self.layout, "appearance": self.appearance, "search": self.search,
            "search/template": self.search.template,
        }  # fmt: skip
        with create_versioned(Path(path), KIND, FORMAT_VERSION) as file:
            file.attrs.update(self.recipe._asdict())
            for group, holder in groups.items():
                if holder is not None:
                    write_fields(file, group, holder)

    @cached_property
    def voter(self) -> Voter:
        return Voter(self.layout, self.appearance)

    def find(
        self, pyramid: Pyramid, top: int = DEFAULT_TOP, box: str = "parts", single: bool = False
    ) -> Sightings:
        """`detect`, for a pyramid that other models can share."""
        with one_blas_thread():
            found = self._in_single_view(pyramid) if single else self._anywhere(pyramid, top)
        boxes = whole_pixels(found.boxes, np.array(pyramid.size))
        if box == "search":
            boxes = closest_proposals(pyramid, boxes)
        return found._replace(boxes=boxes, centres=found.centres.clip(0, pyramid.size))

    def _anywhere(self, pyramid: Pyramid, top: int) -> Sightings:
        found, _ = self.search.objects(pyramid, self.voter, top)
        centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
        boxes = fitted_to_proposals(found.boxes, pyramid.proposals)
        present = found.scores > self.search.threshold
        return Sightings(boxes, found.scores, present, centres, found.mirrored)

    def _in_single_view(self, pyramid: Pyramid) -> Sightings:
        view = pyramid.whole_view
        found = single_view.find(self.layout, self.appearance, self.is_object, view)
        present = found.scores > self.threshold
        columns = found.boxes, found.scores, present, found.centres, np.zeros(1, bool)
        return Sightings(*(column[view.radii.any(1)] for column in columns))


def load_parts(path: str | Path) -> PartModel:
    """Read a model that ``selsearch parts train`` wrote.

    Parameters
    ----------
    path : path

    Returns
    -------
    PartModel
        Its ``detect`` finds the object.

    Examples
    --------
    >>> load_parts("faces.h5").recipe
    Recipe(appearance='topic', inference='variational', seed=0)
    """
    with read_versioned(Path(path), KIND, FORMAT_VERSION) as (file, attrs):
        lengths = {"2": 2, "4": 4, "D": DESCRIPTOR_LENGTH, "O": ORIENTATIONS}
        recipe = Recipe(attrs["appearance"], attrs["inference"], int(attrs["seed"]))
        kind = APPEARANCES[recipe.appearance]
        layout = Layout(**read_fields(file["layout"], Layout, lengths))
        appearance = kind(**read_fields(file["appearance"], kind, lengths))
        own = read_fields(file, PartModel, lengths)
        if attrs["format_version"] == 1:
            threshold = _SEARCH_MARGIN + _THRESHOLD_SHARES[recipe.appearance] * own["threshold"]
            search = Search(None, _box_of_parts(layout, own["is_object"]), threshold)
        else:
            stored = file["search"].get("template")
            template = Template(**read_fields(stored, Template, lengths)) if stored else None
            search = Search(template, **read_fields(file["search"], Search, lengths))
    return PartModel(recipe, layout, appearance, search, **own)


def check_choices(top: int, box: str) -> None:
    if not isinstance(top, int | np.integer) or top < 1 or box not in ("parts", "search"):
        raise UsageError(
            f"Give a top of 1 or more, and a box of parts or search, not {top!r} and {box!r}."
        )


def warm_up(*models: PartModel) -> None:
    """Compile the kernels of the features, and those with which any given model searches."""
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    pyramid = Pyramid(noise)
    if models:
        api.warm_up(PROPOSALS)  # It takes the same lock.
    with compile_lock():
        extract(noise)
        for model in models[:1]:
            model.find(pyramid)
            model.find(pyramid, single=True)


def closest_proposals(pyramid: Pyramid, boxes: Array) -> Array:
    """For each of (n, 4) boxes, the proposal that overlaps it most, if there is any."""
    if not len(boxes) or not len(proposals := pyramid.proposals):
        return boxes
    return proposals[overlaps(boxes, proposals).argmax(1)].astype(np.int64)


def whole_pixels(boxes: Array, size: Array) -> Array:
    """(n, 4) int64 boxes of at least one pixel, inside an image of (2,) width and height."""
    near = np.rint(boxes[:, :2]).clip(0, size - 1)
    return np.c_[near, np.rint(boxes[:, 2:]).clip(near + 1, size)].astype(np.int64)


def _box_of_parts(layout: Layout, is_object: Array) -> Array:
    """Without a template, the box reaches a little beyond the means of the object's parts."""
    means, margins = layout.means[is_object], layout.spreads[is_object] / 4
    return np.r_[(means - margins).min(0), (means + margins).max(0)]
