"""Pictures of one image's proposals. `image` is its (h, w, 3) pixels, from `least_scale` up."""

import logging

import cv2
import numpy as np
from PIL import Image

from selsearch_cli._support import text
from selsearch_cli._support.arrays import Array
from selsearch_cli.annotations.base import AnnotatedImage
from selsearch_cli.config import FLAT, Strategy
from selsearch_cli.errors import UsageError
from selsearch_cli.proposals import Proposals
from selsearch_cli.search.regions import Hierarchy, Window
from selsearch_cli.view import windows
from selsearch_cli.view.drawing import BLUE, GREEN, RED, Canvas, colour, contact_sheet

log = logging.getLogger(__name__)

SMALLEST_SIDE, LARGEST_SIDE = 400, 1600
LARGEST_WINDOW_SIDE = 6000
READABLE_SIDE, UNREADABLE_SIDE = 40, 16  # of a typical box, in the picture's pixels
MOST_LABELS = 30
MOST_MASKS, MOST_OUTLINES = 400, 10_000
LEVELS, BOXES_PER_LEVEL = 4, 12


def least_scale(found: Proposals, has_close_ups: bool) -> float:
    """The share of each side of the image that a picture needs. Windows, masks and levels can show
    small parts of it."""
    return 1 if has_close_ups else LARGEST_SIDE / max(found.width, found.height)


def boxes_picture(image: Array, found: Proposals, window: Window | None = None) -> Image.Image:
    """Boxes in order of rank; if they are few, with their numbers and confidence."""
    labels = _captions(found) if len(found) <= MOST_LABELS else []
    return _canvas(image, found, found.boxes, window).boxes(found.boxes, labels).picture


def outlines_picture(
    image: Array, found: Proposals, boxes: Array, window: Window | None = None
) -> Image.Image:
    """The object in each of `boxes`, as data sets have it. The first lies on top."""
    if len(boxes) > MOST_OUTLINES:
        raise UsageError(
            f"A picture holds {MOST_OUTLINES:,} outlines, not {len(boxes):,}. Use --top."
        )
    canvas = _canvas(image, found, boxes, window)
    for rank, box in reversed(list(enumerate(boxes))):
        canvas.mask(found.segment(box, crop=True), colour(rank), box=box)
    return canvas.picture


def masks_picture(image: Array, found: Proposals, window: Window | None = None) -> Image.Image:
    """A panel for each box, in which its region is lit. A small box gets a close-up."""
    if not 0 < len(found) <= MOST_MASKS:
        raise UsageError(f"A picture holds 1 to {MOST_MASKS} masks, not {len(found):,}. Use --top.")
    side = 320 if len(found) <= 36 else 160
    plain, panels = Canvas(image, side, window), []
    for rank, box in enumerate(found.boxes):
        canvas = plain.copy()
        if windows.typical_side(box[None]) * plain.zoom < side / 8:
            canvas = Canvas(
                image, min(plain.picture.size), windows.around(box, found.width, found.height)
            )
        (mask,) = found[[rank]].masks(canvas.picture.size[::-1], canvas.window)
        panels.append(canvas.mask(mask, dim=True).boxes(box, colours=colour(1)).picture)
    return contact_sheet(panels, _captions(found))


def levels_picture(
    image: Array, found: Proposals, index: int | None = None, window: Window | None = None
) -> Image.Image:
    """Hierarchy `index` from fine to coarse: its regions, and below, the largest ones' boxes."""
    hierarchy = _chosen_hierarchy(found, index, window)
    tile = found.regions.window(hierarchy.segmentation, found.width, found.height)
    shown = windows.common(window or tile, tile)
    if shown != (window or (0, 0, found.width, found.height)):
        log.info("It covers one tile, so this is only --window %s.", windows.as_typed(shown))
    plain = Canvas(np.asarray(Canvas(image, SMALLEST_SIDE, shown).picture))
    starting = found.regions.labels[hierarchy.segmentation]
    leaves = windows.sampled(starting, tile, shown, plain.picture.size)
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
    captions = [text.count(count, "region") for count in counts]
    captions += [
        f"boxes of the largest {BOXES_PER_LEVEL}" if count > BOXES_PER_LEVEL else "their boxes"
        for count in counts
    ]
    return contact_sheet(regions + boxes, captions, len(counts))


def best_boxes_picture(
    image: Array, found: Proposals, annotated: AnnotatedImage, window: Window | None = None
) -> Image.Image:
    """Each object in green, and the box that overlaps it most in red.

    In a crowd there are no labels. Missed objects are then blue, and have no box: it would be a
    neighbour's, or one around many.
    """
    from selsearch_cli.evaluation.matches import MIN_OVERLAP, match_boxes  # loads numba

    objects, classes = annotated.boxes, np.array(annotated.classes)
    if window:
        shown = windows.mostly_inside(objects, window)
        objects, classes = objects[shown], classes[shown]
    matches = match_boxes(objects, found.boxes)
    best, best_boxes = matches.best, matches.best_boxes
    canvas = _canvas(image, found, objects, window)
    if len(objects) <= MOST_LABELS:
        labels = [f"{name} {value:.2f}" for name, value in zip(classes, best, strict=True)]
        return canvas.boxes(best_boxes[best > 0], colours=RED).boxes(objects, labels, GREEN).picture
    is_found = best >= MIN_OVERLAP
    log.info(
        "Of %s objects, %s are found (green, with the best box in red) and %s missed (blue).",
        *(f"{number:,}" for number in (len(objects), is_found.sum(), (~is_found).sum())),
    )
    canvas.boxes(best_boxes[is_found], colours=RED)
    return canvas.boxes(objects, colours=[GREEN if one else BLUE for one in is_found]).picture


def _captions(found: Proposals) -> list[str]:
    if found.confidence is None:
        return [str(rank) for rank in range(len(found))]
    return [f"{rank}: {value:.2f}" for rank, value in enumerate(found.confidence)]


def _canvas(image: Array, found: Proposals, boxes: Array, window: Window | None) -> Canvas:
    """At full size where that fits, and enlarged if the boxes are small."""
    width, height = found.width, found.height
    x0, y0, x1, y1 = window or (0, 0, width, height)
    longer, typical = max(x1 - x0, y1 - y0), windows.typical_side(boxes)
    side = min(max(longer, longer * READABLE_SIDE / typical, SMALLEST_SIDE), LARGEST_SIDE)
    if window:
        side = max(side, min(longer, LARGEST_WINDOW_SIDE))
    canvas = Canvas(image, round(side), window, (width, height))
    if canvas.zoom < 1 and typical * canvas.zoom < UNREADABLE_SIDE:
        part = windows.busiest(boxes, (LARGEST_SIDE / 2, LARGEST_SIDE / 2), width, height)
        log.info(
            "The image is reduced, and its boxes are small. For a part at full size, add "
            "--window %s.", windows.as_typed(part),
        )  # fmt: skip
    return canvas


def _chosen_hierarchy(found: Proposals, index: int | None, window: Window | None) -> Hierarchy:
    """By default the one most like the paper's single strategy. With tiles, `index` counts in the
    finest tile at the window's centre, or without a window, in the first and coarsest."""
    from selsearch_cli.search.tiles import plan_tiles  # loads numba

    regions, tiles, number = found.regions, plan_tiles(found.width, found.height, found.config), 0
    if window:
        number = max(n for n, one in enumerate(tiles) if one.owns(window - one.origin[None])[0])
    strategies = tiles[number].config.hierarchies
    if index is None:
        index = max(range(len(strategies)), key=lambda i: _typical(strategies[i]))
    if not 0 <= index < len(strategies):
        raise UsageError(f"--hierarchy is {index}; this file has 0 to {len(strategies) - 1}.")
    settings = ", ".join(f"{key} {value}" for key, value in strategies[index]._asdict().items())
    log.info("Hierarchy %d: %s.", index, settings)
    return regions.hierarchies[sum(len(one.config.hierarchies) for one in tiles[:number]) + index]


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
