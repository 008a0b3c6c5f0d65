"""The votes of the consensus order, and the contrasts in them."""

import cv2
import numpy as np
import pytest
from plain_masks import leaves_under
from scenes import random_boxes, scene

from selsearch_cli import load_config, propose
from selsearch_cli.boxes import overlaps
from selsearch_cli.ranking.candidates import gather
from selsearch_cli.ranking.contrast import box_contrasts
from selsearch_cli.ranking.order import forest_of
from selsearch_cli.ranking.votes import count_votes

PHOTO = scene(1, 150, 200, noise=15, n_objects=10)[0]
FULL_SCALE = load_config(
    {"strategies": [{"colour_spaces": "Lab", "similarities": "CSF", "k": 100}], "min_side": 4}
)


def test_contrasts_compare_a_box_with_its_ring():
    boxes = np.vstack(
        [random_boxes(0, 60, 150), np.int32([[0, 0, 200, 150], [199, 149, 200, 150]])]
    )
    found = box_contrasts(forest_of(PHOTO, FULL_SCALE), boxes)
    colours = cv2.cvtColor(PHOTO, cv2.COLOR_RGB2YCrCb) * [1, 2, 2]
    padded = np.pad(colours, ((1, 1), (1, 1), (0, 0)), "edge")
    steps = abs(padded[1:-1, 2:] - padded[1:-1, :-2]) + abs(padded[2:, 1:-1] - padded[:-2, 1:-1])
    gradient = np.minimum(steps.sum(axis=2) // 2, 255)
    for (x0, y0, x1, y1), colour, edges in zip(boxes, *found, strict=True):
        inside, ring = np.zeros((2, 150, 200), bool)
        dx, dy = (x1 - x0) // 4 + 2, (y1 - y0) // 4 + 2
        inside[y0:y1, x0:x1] = ring[max(y0 - dy, 0) : y1 + dy, max(x0 - dx, 0) : x1 + dx] = True
        ring = inside if inside.all() else ring & ~inside
        distance = np.linalg.norm(colours[inside].mean(axis=0) - colours[ring].mean(axis=0))
        assert colour == pytest.approx(distance, rel=1e-5)
        assert edges == pytest.approx((gradient[inside].mean() + 10) / (gradient[ring].mean() + 10))


@pytest.mark.parametrize("upright", [False, True])
def test_votes_follow_their_formula(upright):
    config = load_config("turbo")
    forest = forest_of(PHOTO, config)
    candidates = gather(forest.trees, 200, 150, config)
    votes = count_votes(forest, candidates, config, upright)
    colours, edges = box_contrasts(forest, candidates.boxes)
    for box in range(0, len(candidates.boxes), 11):
        x0, y0, x1, y1 = candidates.boxes[box].tolist()
        wide, high, of_nodes = x1 - x0, y1 - y0, {}
        box_share = wide * high / (200 * 150)
        for i in np.flatnonzero(candidates.box_of == box):
            tree, node = candidates.nodes[i]
            hierarchy = forest.trees[tree].hierarchy
            mask = leaves_under(hierarchy, node)[forest.labels[hierarchy.segmentation]]
            n, size = hierarchy.n_leaves, mask.sum()
            trust = len(config.hierarchies[tree].similarity) * forest.finest[..., 0].size / n
            lasting = 1 / (min(2 * n - 1 - node, n) * box_share)
            of_nodes[i] = trust * lasting * mask.mean() / box_share * (size / (size + 200)) ** 2
        expected = sum(of_nodes.values()) / len(of_nodes) ** 0.5 * min(wide / high, high / wide)
        expected *= (colours[box] + 2) ** 0.5 * edges[box] ** 2
        if upright:
            n_borders = sum([x0 == 0, y0 == 0, x1 == 200, y1 == 150])
            off_centre = ((x0 + x1) / 200 - 1) ** 2 + ((y0 + y1) / 150 - 1) ** 2
            expected *= 1 + 30 * box_share / 2**n_borders / (1 + off_centre) ** 2
            expected *= (high / wide) ** 0.5 / (3 if y0 == 0 else 1)
        assert votes.weights[box] == pytest.approx(expected, rel=1e-4)
        assert of_nodes[votes.nodes[box]] == pytest.approx(max(of_nodes.values()))


def test_the_best_votes_do_not_depend_on_the_size_of_the_image():
    def best_votes(n_copies):
        forest = forest_of(np.tile(PHOTO, (n_copies, n_copies, 1)), FULL_SCALE)
        candidates = gather(forest.trees, *forest.size, FULL_SCALE)
        weights = count_votes(forest, candidates, FULL_SCALE, upright=False).weights
        return np.median(np.sort(weights)[-20 * n_copies**2 :])

    assert 0.6 < best_votes(3) / best_votes(1) < 1.6


def test_small_objects_come_early_in_a_large_picture():
    rng = np.random.default_rng(0)
    ground = cv2.resize(rng.integers(60, 140, (12, 16, 3), np.uint8), (1280, 960))
    image = (ground + rng.normal(0, 6, ground.shape)).astype(np.uint8)
    corners = np.mgrid[40:1200:240, 30:900:230].reshape(2, -1).T + rng.integers(0, 60, (20, 2))
    for x, y in corners:
        image[y : y + 40, x : x + 40] = rng.integers(180, 256, 3)
    best = overlaps(np.hstack([corners, corners + 40]), propose(image, top=100).boxes).max(axis=1)
    assert (best > 0.7).sum() >= 18
