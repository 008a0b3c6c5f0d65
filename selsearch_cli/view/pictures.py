"""Pictures of one image's proposals. `image` is always its (h, w, 3) pixels at full size."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.config import FLAT, Config, Strategy
from selsearch_cli.errors import UsageError
from selsearch_cli.proposals import Proposals
from selsearch_cli.search.regions import Hierarchy, at_full_size
from selsearch_cli.view.drawing import GREEN, RED, Canvas, colour, contact_sheet

SMALLEST_SIDE, LARGEST_SIDE = 400, 1600
MOST_NUMBERED = 30
MOST_MASKS = 400
LEVELS, BOXES_PER_LEVEL = 4, 12


def boxes_picture(image: Array, boxes: Array) -> Image.Image:
    """Boxes in order of rank; if they are few, with their numbers."""
    numbers = [str(rank) for rank in range(len(boxes))] if len(boxes) <= MOST_NUMBERED else []
    return _canvas(image).boxes(boxes, numbers).picture


def masks_picture(image: Array, found: Proposals) -> Image.Image:
    """A panel for each box, in which its region is lit."""
    if not 0 < len(found) <= MOST_MASKS:
        raise UsageError(f"A picture holds 1 to {MOST_MASKS} masks, not {len(found):,}. Use --top.")
    plain = Canvas(image, 320 if len(found) <= 36 else 160)
    small = replace(found, width=plain.picture.width, height=plain.picture.height)
    panels = [
        plain.copy().mask(small.mask(rank), dim=True).boxes(box, colours=colour(1)).picture
        for rank, box in enumerate(found.boxes)
    ]
    return contact_sheet(panels, [str(rank) for rank in range(len(found))])


def levels_picture(image: Array, found: Proposals, index: int) -> Image.Image:
    """Hierarchy `index` from fine to coarse: its regions, and below, the largest ones' boxes."""
    hierarchy = found.regions.hierarchies[index]
    plain = Canvas(np.asarray(Canvas(image, SMALLEST_SIDE).picture))
    leaves = at_full_size(found.regions.labels[hierarchy.segmentation], *plain.picture.size)
    n_leaves = hierarchy.n_leaves
    steps = np.geomspace(n_leaves, min(4, max(1, n_leaves // 2)), 1 if hierarchy.flat else LEVELS)
    counts = list(dict.fromkeys(np.rint(steps).astype(int).tolist()))
    regions, boxes = [], []
    for count in counts:
        labels = _owners(hierarchy, count)[leaves]
        sizes = np.bincount(labels.ravel())
        largest = [i for i in np.argsort(-sizes, kind="stable")[:BOXES_PER_LEVEL] if sizes[i]]
        rects = [cv2.boundingRect((labels == i).view(np.uint8)) for i in largest]
        corners = np.array([(x, y, x + width, y + height) for x, y, width, height in rects])
        regions.append(plain.copy().segments(labels).picture)
        boxes.append(plain.copy().boxes(corners).picture)
    captions = [f"{count:,} region{'s' * (count > 1)}" for count in counts]
    captions += [
        f"boxes of the largest {BOXES_PER_LEVEL}" if count > BOXES_PER_LEVEL else "their boxes"
        for count in counts
    ]
    return contact_sheet(regions + boxes, captions, len(counts))


def chosen_hierarchy(config: Config, index: int | None) -> int:
    """`index`, once checked; by default the one most like the paper's single strategy."""
    strategies = config.hierarchies
    if index is None:
        return max(range(len(strategies)), key=lambda i: _typical(strategies[i]))
    if index >= len(strategies):
        raise UsageError(f"--hierarchy is {index}; this file has 0 to {len(strategies) - 1}.")
    return index


def best_boxes_picture(image: Array, boxes: Array, annotated: AnnotatedImage) -> Image.Image:
    """Each object in green, and the box that overlaps it most in red."""
    from selsearch_cli.boxes import overlaps  # loads numba

    objects, classes = annotated.boxes, annotated.classes
    table = overlaps(objects, boxes)
    best = table.max(axis=1, initial=0)
    labels = [f"{name} {value:.2f}" for name, value in zip(classes, best, strict=True)]
    best_boxes = boxes[table.argmax(axis=1)[best > 0]] if table.size else boxes[:0]
    return _canvas(image).boxes(best_boxes, colours=RED).boxes(objects, labels, GREEN).picture


def _canvas(image: Array) -> Canvas:
    return Canvas(image, min(max(*image.shape[:2], SMALLEST_SIDE), LARGEST_SIDE))


def _typical(strategy: Strategy) -> tuple[float, ...]:
    usual_space = strategy.colour_space in ("HSV", "Lab")
    measures = len(strategy.similarity)
    return strategy.similarity != FLAT, usual_space, measures, strategy.scale, strategy.k


def _owners(hierarchy: Hierarchy, count: int) -> Array:
    """For each starting region, the node that holds it when `count` regions are left."""
    n_leaves = hierarchy.n_leaves
    owners = np.arange(2 * n_leaves - count)
    for node in reversed(range(n_leaves, len(owners))):
        owners[hierarchy.merges[node - n_leaves]] = owners[node]
    return owners[:n_leaves]
