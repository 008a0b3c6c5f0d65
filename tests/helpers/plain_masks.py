"""Plain restatements of what a region is, and an image's regions cut into tiles."""

import numpy as np

from selsearch_cli import Proposals, load_config, propose
from selsearch_cli.search.regions import Regions

TILE_CONFIG = {
    "strategies": {
        "colour_spaces": "RGB", "similarities": ["CS", "flat"], "k": 50, "scale": [1, 0.6]
    },
    "min_side": 2,
}  # fmt: skip


def leaves_under(hierarchy, node):
    """(n,) bool: the starting regions that make up a node."""
    inside, pending = np.zeros(hierarchy.n_leaves, bool), [node]
    while pending:
        if (current := pending.pop()) < len(inside):
            inside[current] = True
        else:
            pending += hierarchy.merges[current - len(inside)].tolist()
    return inside


def nearest(mask, height, width):
    """A map at another size: each pixel takes the value under its centre."""
    rows = (2 * np.arange(height) + 1) * mask.shape[0] // (2 * height)
    columns = (2 * np.arange(width) + 1) * mask.shape[1] // (2 * width)
    return mask[np.ix_(rows, columns)]


def drawn(found, tree, node):
    """A node's mask in the whole image."""
    hierarchy = found.regions.hierarchies[tree]
    x0, y0, x1, y1 = found.regions.window(hierarchy.segmentation, found.width, found.height)
    small = leaves_under(hierarchy, node)[found.regions.labels[hierarchy.segmentation]]
    mask = np.zeros((found.height, found.width), bool)
    mask[y0:y1, x0:x1] = nearest(small, y1 - y0, x1 - x0)
    return mask


def in_tiles(image, windows, top=None):
    """The results for several windows of an image, joined as those of a search in tiles."""
    labels, hierarchies, covered, nodes, boxes = [], [], [], [], []
    for x0, y0, x1, y1 in windows:
        tile = propose(image[y0:y1, x0:x1], TILE_CONFIG, top=top)
        regions = tile.regions
        boxes.append(tile.boxes + np.int32([x0, y0, x0, y0]))
        nodes.append(regions.nodes + np.int32([len(hierarchies), 0]))
        for one in regions.hierarchies:
            hierarchies.append(one._replace(segmentation=one.segmentation + len(labels)))
        labels += regions.labels
        covered += [(x0, y0, x1, y1)] * len(regions.labels)
    order = np.random.default_rng(0).permutation(sum(map(len, boxes)))
    regions = Regions(labels, hierarchies, np.concatenate(nodes)[order], 7, np.int32(covered))
    scores = np.float32(1 / np.arange(1, len(order) + 1))
    size = image.shape[1], image.shape[0]
    return Proposals(np.concatenate(boxes)[order], scores, *size, load_config(TILE_CONFIG), regions)
