"""Each kernel of the search against its oracle."""

import colorsys
import itertools
from functools import cache

import numpy as np
import oracles
import pytest
from scenes import one_group, scene
from scipy import ndimage

from selsearch_cli import propose
from selsearch_cli._support.jit import kernel
from selsearch_cli._support.workspace import new_workspace
from selsearch_cli.boxes import overlaps, suppress
from selsearch_cli.config import COLOUR_SPACES
from selsearch_cli.search import colour, edges, grouping, histograms, segmentation, starting_regions

SIMILARITIES = ["".join(c) for n in range(1, 5) for c in itertools.combinations("CTSF", n)]
HAND_MADE = {
    "one pixel": np.zeros((1, 1, 3)),
    "one row": np.repeat([0, 90, 0, 255], 9).reshape(1, 12, 3),
    "one column": np.repeat([0, 90, 0, 255], 9).reshape(12, 1, 3),
    "flat": np.full((9, 7, 3), 77),
    "chessboard": np.indices((12, 12, 3))[:2].sum(axis=0) % 2 * 255,
    "ramp": np.indices((10, 40, 3))[1] * 6,
}


WORKSPACE = new_workspace(64 << 20)


@pytest.fixture(autouse=True)
def empty_workspace():
    WORKSPACE[0] = 64


@cache
def compiled(stage):
    return kernel(stage.py_func)


def run(stage, *arguments):
    """One stage on its own. What it returns lasts until the end of the test."""
    return compiled(stage)(WORKSPACE, *arguments)


def convert(rgb, space):
    return run(colour.planes_of, colour.source_pixels(rgb, space), colour.channels_of(space))


def smooth(planes, sigma):
    return run(colour.smooth, planes, colour.gaussian(sigma))


def planes_of(rgb, colour_space, sigma=0.8):
    planes = convert(rgb, colour_space)
    return planes, oracles.smooth(planes, sigma)


def labels_of(rgb, **values):
    return propose(rgb, one_group(**values)).regions.labels[0]


def test_colour_spaces_follow_their_definitions():
    rgb = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    rgb[0, :5] = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255)]
    r, g, b = np.where(rgb.any(axis=2, keepdims=True), rgb, 1.0).transpose(2, 0, 1)
    o1, o2, o3 = (r - g) / 2**0.5, (r + g - 2 * b) / 6**0.5, (r + g + b) / 3**0.5
    grey = rgb @ [0.299, 0.587, 0.114] / 255
    hsv = np.apply_along_axis(lambda p: colorsys.rgb_to_hsv(*p), 2, rgb / 255).transpose(2, 0, 1)
    shares = list(np.array([r, g, b]) / (r + g + b))
    expected = {
        "RGB": rgb.transpose(2, 0, 1) / 255,
        "I": [grey],
        "rgb": shares,
        "rgI": [*shares[:2], grey],
        "HSV": hsv,
        "H": hsv[:1],
        "C": [(o1 / o3 + 1.5**0.5) / (2 * 1.5**0.5), (o2 / o3 + 2**0.5) / (1.5 * 2**0.5)],
    }
    for name, planes in expected.items():
        tolerance = 1.6 if "H" in name else 0.52  # OpenCV's hue circle has 256 steps
        found = convert(rgb, name)
        np.testing.assert_allclose(found, 255 * np.array(planes), atol=tolerance, err_msg=name)
    lab = convert(rgb, "Lab")
    assert lab[:, 0, :3].T.tolist() == [[0, 128, 128], [255, 128, 128], [136, 208, 195]]


@pytest.mark.parametrize("sigma", [0, 0.1, 0.5, 0.8, 2, 10])
@pytest.mark.parametrize("width", [1, 3, None])
def test_smoothing_is_exact_and_close_to_a_gaussian(sigma, width):
    planes, expected = planes_of(scene(0)[0][:, :width], "RGB", sigma)
    found = smooth(planes, sigma)
    assert np.array_equal(found, expected)
    gaussian = ndimage.gaussian_filter(planes.astype(float), (0, sigma, sigma), mode="nearest")
    assert np.abs(found - gaussian).mean() < 0.1 + sigma / 10


@pytest.mark.parametrize("seed", range(24))
def test_segmentation_matches_the_oracle(seed):
    random = np.random.default_rng(seed)
    rgb, _ = scene(seed, *random.integers(2, 45, 2), noise=random.choice([0, 2, 10, 60]))
    colour_space, neighbours = COLOUR_SPACES[seed % 8], (4, 8, 8)[seed % 3]
    k, min_region = int(random.choice([1, 20, 100, 1000])), int(random.choice([1, 5, 30]))
    expected = oracles.felzenszwalb(planes_of(rgb, colour_space)[1], neighbours, k, min_region)
    found = labels_of(
        rgb, colour_spaces=colour_space, neighbours=neighbours, k=k, min_region=min_region
    )
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("seed", range(12))
def test_edges_that_are_left_out_matter_for_no_k(seed):
    """Few grey levels make many ties, and a small k makes lone pixels refuse."""
    random = np.random.default_rng(seed)
    levels = random.integers(0, random.choice([3, 6, 40]), (*random.integers(2, 26, 2), 3))
    rgb, sigma, ks = np.uint8(levels * random.choice([1, 5])), (0, 0.8)[seed % 2], [2, 7, 40]
    smoothed = planes_of(rgb, "RGB", sigma)[1]
    found = propose(rgb, one_group(k=ks, min_region=3, sigma=sigma)).regions.labels
    for labels, k in zip(found, ks, strict=True):
        assert np.array_equal(labels, oracles.felzenszwalb(smoothed, 8, k, 3))


def test_a_quarter_of_the_edges_or_more_are_left_out():
    smoothed = np.float32(planes_of(scene(0, 60, 80, noise=10)[0], "RGB")[1])
    assert run(edges.sorted_edges, smoothed, 8, 50 * oracles.STEPS).n_edges < 0.75 * 4 * 59 * 79
    assert run(edges.sorted_edges, 0 * smoothed, 8, 64).n_edges < 1.1 * 60 * 80
    assert run(edges.sorted_edges, smoothed, 4, 50 * oracles.STEPS).n_edges == 59 * 80 + 60 * 79


@pytest.mark.parametrize("name", HAND_MADE)
@pytest.mark.parametrize("neighbours", [4, 8])
def test_segmentation_of_hand_made_images(name, neighbours):
    rgb = HAND_MADE[name].astype(np.uint8)
    expected = oracles.felzenszwalb(planes_of(rgb, "RGB", 0)[1], neighbours, 10, 1)
    found = labels_of(rgb, neighbours=neighbours, k=10, min_region=1, sigma=0)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(("k", "n_regions"), [(1000, 2), (17_000, 2), (18_000, 1), (50_000, 1)])
def test_a_huge_k_keeps_the_threshold(k, n_regions):
    halves = np.repeat(np.uint8([0, 100]), 100).reshape(20, 10)  # k / 100 against 100 √3
    assert labels_of(halves, k=k, min_region=1, sigma=0).max() + 1 == n_regions


def test_huge_regions_stay_apart():
    halves = np.repeat(np.uint8([0, 1]), 300 * 300).reshape(600, 300)
    assert np.array_equal(labels_of(halves, k=1000, sigma=0), halves)


def measure(planes, cells=None):
    """The regions, pairs and histograms of a map of regions, or else of a segmentation."""
    smoothed = smooth(planes, 0.8)
    if cells is None:
        graph = run(edges.sorted_edges, smoothed, 8, 30 * oracles.STEPS)
        cells, _ = run(segmentation.segment, graph, 30 * oracles.STEPS, 8)
    regions = run(starting_regions.describe, cells, int(cells.max()) + 1)
    bins = run(histograms.pixel_bins, planes, smoothed, True, True)
    counted = run(histograms.histograms, regions, bins, True, True)
    return regions, run(starting_regions.neighbouring_pairs, regions), counted


def group(regions, pairs, counted, letters):
    merges, measures = (
        np.empty((len(regions.sizes) - 1, 2), np.int32),
        grouping.measures_of(letters),
    )
    run(grouping.group, regions, pairs, counted, measures, regions.labels.size, merges)
    return merges


@pytest.mark.parametrize("colour_space", COLOUR_SPACES)
def test_sizes_boxes_neighbours_and_histograms(colour_space):
    rgb = scene(3, 30, 40, noise=25)[0]
    regions, pairs, counted = measure(convert(rgb, colour_space))
    masks = [regions.labels == label for label in range(len(regions.sizes))]
    assert len(masks) > 5
    assert regions.sizes.tolist() == [mask.sum() for mask in masks]
    assert regions.boxes.tolist() == [oracles.box_of(mask) for mask in masks]
    all_pairs = itertools.combinations(range(len(masks)), 2)
    touching = [[a, b] for a, b in all_pairs if oracles.touch(masks[a], masks[b])]
    assert sorted(pairs.tolist()) == touching

    rows = counted.rows[: len(masks)] / histograms.TOTAL
    found = np.split(rows, [counted.n_colour_columns], axis=1)
    expected_bins = oracles.pixel_bins(*planes_of(rgb, colour_space))
    for ours, of_pixels, n_bins in zip(found, expected_bins, (25, 10), strict=True):
        expected = np.array([oracles.histogram(of_pixels, mask, n_bins) for mask in masks])
        # The product orders its columns freely and drops empty ones; intersections ignore both.
        np.testing.assert_allclose(
            np.minimum(ours[:, None], ours).sum(axis=2),
            np.minimum(expected[:, None], expected).sum(axis=2),
            atol=1e-5,
        )


def test_every_region_may_touch_every_other():
    cells = np.random.default_rng(0).integers(0, 60, (200, 200)).astype(np.int32)
    assert len(measure(np.zeros((1, 200, 200), np.uint8), cells)[1]) == 60 * 59 // 2


@pytest.mark.parametrize(("seed", "letters"), list(enumerate(SIMILARITIES)))
def test_each_merge_joins_the_most_similar_neighbours(seed, letters):
    rgb, colour_space = scene(seed, 30, 40, noise=25)[0], COLOUR_SPACES[seed % 8]
    regions = propose(rgb, one_group(colour_space, letters, k=20, min_region=6)).regions
    labels, merges = regions.labels[0], regions.hierarchies[0].merges
    assert len(merges) == labels.max() > 10
    bins = oracles.pixel_bins(*planes_of(rgb, colour_space))
    assert max(oracles.regrets(labels, merges, letters, *bins)) < 2e-5


def test_overlaps_and_suppression():
    corners = np.random.default_rng(0).integers(0, 40, (60, 2))
    boxes = np.hstack([corners, corners + np.random.default_rng(1).integers(1, 30, (60, 2))])
    expected = [[oracles.iou(a, b) for b in boxes] for a in boxes]
    np.testing.assert_allclose(overlaps(boxes, boxes), expected)
    kept = []
    for i, row in enumerate(expected):
        kept += [i] * all(row[j] <= 0.3 for j in kept)
    assert suppress(boxes, 0.3).tolist() == kept
    assert suppress(boxes, 0.3, limit=4).tolist() == kept[:4]


@pytest.mark.parametrize("letters", ["C", "T", "F", "CF", "CTS", "CTSF"])
def test_hubs_still_merge_the_most_similar_pair(letters):
    """Thousands of regions, some with hundreds of neighbours: too many for the pixel oracle."""
    random = np.random.default_rng(len(letters))
    rgb = random.integers(0, 256, (170, 170, 3), np.uint8) // 2
    rgb[:, 85:] += np.uint8([100, 0, 60])
    lines = np.arange(170) % 11 < 6
    rgb[:130][lines[:130]] = rgb[:130, lines] = 255  # a net, which starts with many neighbours
    rgb = np.vstack([rgb, random.integers(0, 256, (110, 170, 3), np.uint8)])
    regions, pairs, counted = measure(convert(rgb, "RGB"))
    rows, merges = counted.rows[: len(regions.sizes)], group(regions, pairs, counted, letters)

    is_colour = np.arange(rows.shape[1]) < counted.n_colour_columns
    shares = rows[:, np.where(is_colour, "C" in letters, "T" in letters)] / histograms.TOTAL
    shares, sizes, boxes = (
        np.resize(a, (2 * len(a), *a.shape[1:])) for a in (shares, regions.sizes, regions.boxes)
    )

    def similarities(pairs):
        a, b = pairs.T
        sides = np.maximum(boxes[a, 2:], boxes[b, 2:]) - np.minimum(boxes[a, :2], boxes[b, :2])
        both = sizes[a] + sizes[b]
        lost = ("S" in letters) * both + ("F" in letters) * (sides.prod(axis=1) - both)
        return np.minimum(shares[a], shares[b]).sum(axis=1) - lost / regions.labels.size

    values, most_neighbours = similarities(pairs), 0
    for new, (a, b) in enumerate(merges, len(regions.sizes)):
        assert values.max() - values[(pairs == (a, b)).all(axis=1)].item() < 1e-4
        sizes[new] = sizes[a] + sizes[b]
        shares[new] = (sizes[a] * shares[a] + sizes[b] * shares[b]) / sizes[new]
        boxes[new] = *boxes[[a, b], :2].min(axis=0), *boxes[[a, b], 2:].max(axis=0)
        stale = ((pairs == a) | (pairs == b)).any(axis=1)
        neighbours = np.setdiff1d(pairs[stale], (a, b))
        fresh = np.c_[neighbours, np.full_like(neighbours, new)]
        pairs, values = np.r_[pairs[~stale], fresh], np.r_[values[~stale], similarities(fresh)]
        most_neighbours = max(most_neighbours, len(neighbours))
    assert most_neighbours > 100


@pytest.mark.parametrize("letters", ["C", "S", "F", "CTSF"])
@pytest.mark.parametrize("greys", [[255], [255, 120]])
def test_a_hub_among_equal_dots_takes_the_best_kind_in_order(letters, greys):
    """Ten thousand exact ties spend the budget for waking many times over."""
    image = np.zeros((203, 203), np.uint8)
    image[2:-2:2, 2:-2:2] = np.resize(greys, (100, 100))
    regions = propose(image, one_group(similarities=letters, k=1, min_region=1, sigma=0)).regions
    merges = regions.hierarchies[0].merges
    dots = [merges[0, 1], *merges[1:, 0]]
    assert sorted(dots) == list(range(1, 10_001))
    if letters == "C":  # Each dot makes the hub more like the others of its grey.
        assert dots == sorted(dots, key=lambda dot: ((dot - 1) % len(greys), dot))
    elif "T" not in letters:
        assert dots == sorted(dots)


@pytest.mark.parametrize(("letters", "first_pair"), [("C", [0, 1]), ("CT", [1, 2])])
def test_texture_separates_what_colour_cannot(letters, first_pair):
    """Three panels of the same two greys: horizontal stripes, then vertical stripes twice."""
    horizontal, vertical = np.indices((32, 32)) // 4 % 2 * 100
    planes = np.uint8([np.hstack([horizontal, vertical, vertical])])
    panels = measure(planes, np.indices((32, 96), np.int32)[1] // 32)
    assert group(*panels, letters)[0].tolist() == first_pair
