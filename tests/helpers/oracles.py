"""The search restated plainly and slowly. Nothing here is imported from the product."""

import itertools

import numpy as np
from scipy import ndimage

STEPS = 64  # edge weights are rounded to this many steps a grey level


def smooth(planes, sigma):
    """A Gaussian whose taps are rounded to 256ths."""
    if sigma == 0:
        return planes.astype(float)
    offsets = np.arange(-40, 41)
    taps = np.exp(-(offsets**2) / (2 * sigma**2))
    taps = np.round(256 * taps / taps.sum())
    taps[40] += 256 - taps.sum()
    rows = ndimage.correlate1d(planes.astype(float), taps / 256, axis=2, mode="nearest")
    return ndimage.correlate1d(rows, taps / 256, axis=1, mode="nearest")


def edges(smoothed, neighbours):
    """(weight, pixel, pixel), lightest first, and in scan order among equals."""
    n_channels, height, width = smoothed.shape
    listed = []
    for y, x in itertools.product(range(height), range(width)):
        for dy, dx in [(0, 1), (1, 0), (1, 1), (1, -1)][: neighbours // 2]:
            if y + dy < height and 0 <= x + dx < width:
                difference = np.float32(smoothed[:, y, x] - smoothed[:, y + dy, x + dx])
                squared = sum(difference**2) * np.float32(STEPS**2 * 3 / n_channels)
                weight = int(np.sqrt(squared) + np.float32(0.5))
                listed.append((weight, (y, x), (y + dy, x + dx)))
    return sorted(listed, key=lambda edge: edge[0])


def felzenszwalb(smoothed, neighbours, k, min_region):
    """Labels numbered in scan order."""
    labels = np.arange(smoothed[0].size).reshape(smoothed.shape[1:])
    size, heaviest = np.ones(labels.size, int), np.zeros(labels.size)

    def merge(a, b):
        labels[labels == b] = a
        size[a] += size[b]

    graph = edges(smoothed, neighbours)
    for weight, p, q in graph:
        a, b = labels[p], labels[q]
        if a != b and all(weight <= heaviest[c] + k * STEPS / size[c] for c in (a, b)):
            merge(a, b)
            heaviest[a] = weight
    for _, p, q in graph:
        a, b = labels[p], labels[q]
        if a != b and min(size[a], size[b]) < min_region:
            merge(a, b)
    numbers = {label: i for i, label in enumerate(dict.fromkeys(labels.ravel()))}
    return np.vectorize(numbers.get)(labels)


def pixel_bins(planes, smoothed):
    """Each pixel's colour bin, (channels, h, w), and texture bin, (channels × 8, h, w)."""
    texture = []
    scharr = np.outer([3, 10, 3], [-1, 0, 1]) / 32
    for plane in smoothed:
        dx = ndimage.correlate(plane, scharr, mode="nearest")
        dy = ndimage.correlate(plane, scharr.T, mode="nearest")
        for angle in np.arange(8) * np.pi / 4:
            response = np.maximum(np.cos(angle) * dx + np.sin(angle) * dy, 0)
            texture.append(np.minimum(response * 10 / (0.43 * 255), 9).astype(int))
    return planes.astype(int) * 25 // 256, np.array(texture)


def histogram(bins, mask, n_bins):
    counts = np.concatenate([np.bincount(plane[mask], minlength=n_bins) for plane in bins])
    return counts / counts.sum()


def box_of(mask):
    ys, xs = np.nonzero(mask)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def touch(a, b):
    return (ndimage.binary_dilation(a) & b).any()


def similarity(letters, a, b, colour, texture):
    """Equation 6, from the pixels of two masks."""
    x0, y0, x1, y1 = box_of(a | b)
    terms = {
        "C": np.minimum(histogram(colour, a, 25), histogram(colour, b, 25)).sum(),
        "T": np.minimum(histogram(texture, a, 10), histogram(texture, b, 10)).sum(),
        "S": 1 - (a.sum() + b.sum()) / a.size,
        "F": 1 - ((x1 - x0) * (y1 - y0) - a.sum() - b.sum()) / a.size,
    }
    return sum(terms[letter] for letter in letters)


def regrets(labels, merges, letters, colour, texture):
    """For each merge, how far it falls short of the most similar pair of neighbours."""
    masks = {label: labels == label for label in range(labels.max() + 1)}

    def pairs_of(b):
        near = [a for a in masks if a < b and touch(masks[a], masks[b])]
        return {(a, b): similarity(letters, masks[a], masks[b], colour, texture) for a in near}

    pairs = {pair: value for b in masks for pair, value in pairs_of(b).items()}
    for new, (a, b) in enumerate(merges.tolist(), len(masks)):
        yield max(pairs.values()) - pairs[a, b]
        masks[new] = masks.pop(a) | masks.pop(b)
        pairs = {pair: value for pair, value in pairs.items() if not {a, b} & set(pair)}
        pairs |= pairs_of(new)


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
