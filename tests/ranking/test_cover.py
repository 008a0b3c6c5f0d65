"""Greedy set cover, and the index of boxes beneath it."""

import numpy as np
import pytest
from scenes import random_boxes

from selsearch_cli._support.threads import using_threads
from selsearch_cli.boxes import overlaps
from selsearch_cli.ranking.cover import BLOCK, by_weight, greedy_cover, index_boxes


@pytest.mark.parametrize(("count", "side"), [(1, 9), (BLOCK, 5), (BLOCK + 1, 50), (3000, 30_000)])
def test_the_index_lists_every_neighbour(count, side):
    boxes = random_boxes(count, count, side)
    index = index_boxes(boxes, 0.5)
    assert sorted(index.indices) == list(range(count))
    for i, row in enumerate(overlaps(boxes[index.indices], boxes[index.indices])):
        listed = index.blocks[index.starts[i] : index.starts[i + 1]]
        assert set(np.flatnonzero(row > 0.50001) // BLOCK) <= set(listed)


def test_the_index_leaves_most_blocks_out():
    assert len(index_boxes(random_boxes(0, 3200, 500), 0.5).blocks) < 0.25 * 3200 * 3200 / BLOCK


@pytest.mark.parametrize("seed", range(3))
def test_each_next_box_adds_nearly_the_most_cover(seed):
    boxes, weights = random_boxes(seed, 300), np.random.default_rng(seed).random(300) ** 3
    cover = np.maximum(overlaps(boxes, boxes) - 0.5, 0)
    order = greedy_cover(index_boxes(boxes, 0.5), weights, None).picks
    assert sorted(order) == list(range(300))
    covered = np.zeros(300)
    for chosen in order:
        gains = np.maximum(cover - covered, 0) @ weights
        assert gains[chosen] * 1.34 + 1e-4 >= gains.max()
        covered = np.maximum(covered, cover[chosen])


def test_a_cluster_gives_its_centre_and_then_waits():
    cluster = [[10 + shift, 10, 50 + shift, 50] for shift in (-3, -2, 0, 2, 3)]
    boxes = np.array([*cluster, [70, 70, 90, 90]], np.int32)
    assert greedy_cover(index_boxes(boxes, 0.6), np.ones(6), 2).picks.tolist() == [2, 5]


@pytest.mark.parametrize("count", [0, 40])
def test_boxes_without_weight_are_all_placed(count):
    order = greedy_cover(index_boxes(random_boxes(0, count), 0.5), np.zeros(count), None).picks
    assert sorted(order) == list(range(count))


def test_equal_weights_keep_their_order():
    weights = np.random.default_rng(0).integers(0, 9, 500) / 4
    assert np.array_equal(by_weight(weights), np.argsort(-weights, kind="stable"))


def test_support_is_what_a_box_would_cover_alone():
    boxes, weights = random_boxes(0, 300), np.random.default_rng(0).random(300)
    expected = np.maximum(overlaps(boxes, boxes) - 0.5, 0) @ weights / weights.sum()
    support = greedy_cover(index_boxes(boxes, 0.5), weights, 1).support
    np.testing.assert_allclose(support, expected, atol=1e-7)


@pytest.mark.parametrize("side", [3, 500])
def test_threads_change_nothing(side):
    """At the smaller side every block is near every box, so the lists outgrow their first room."""
    boxes, weights = random_boxes(1, 3333, side), np.random.default_rng(0).random(3333)
    index = index_boxes(boxes, 0.5)
    alone = greedy_cover(index, weights, 200)
    with using_threads(3):
        assert all(map(np.array_equal, index, index_boxes(boxes, 0.5), strict=True))
        assert all(map(np.array_equal, alone, greedy_cover(index, weights, 200), strict=True))
    expected = np.maximum(overlaps(boxes[:50], boxes) - 0.5, 0) @ weights / weights.sum()
    np.testing.assert_allclose(alone.support[:50], expected, atol=2e-6)
