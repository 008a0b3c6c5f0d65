"""Polygons, filled by pycocotools, must give back their mask."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_masks

from selsearch_cli.masks.polygons import joined, polygons_of


def filled(rings, shape):
    parts = coco_masks.frPyObjects([ring.ravel().tolist() for ring in rings], *shape)
    return coco_masks.decode(coco_masks.merge(parts)).astype(bool)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (30, 2), (50, 70), (1, 3000), (900, 1700)])
def test_a_rectangle_is_its_four_corners(shape):
    (ring,), (height, width) = polygons_of(np.ones(shape, bool)), shape
    assert sorted(ring.tolist()) == [[0, 0], [0, height], [width, 0], [width, height]]


def test_holes_and_pieces_survive_and_specks_do_not():
    mask = np.zeros((100, 200), bool)
    mask[10:90, 10:90], mask[30:70, 30:70], mask[45:55, 45:55] = True, False, True
    mask[20:60, 120:190] = True
    specked = mask.copy()
    specked[95, 100], specked[15, 15] = True, False
    pieces = polygons_of(specked)
    assert [ring.min(axis=0).tolist() for ring in pieces] == [[10, 10], [120, 20], [45, 45]]
    assert np.array_equal(filled(pieces, mask.shape), mask)
    assert np.array_equal(filled([joined(pieces)], mask.shape), mask)


@pytest.mark.parametrize("side", [5, 12, 40, 150, 1200])
def test_smooth_shapes_need_few_corners(side):
    for seed in range(10):
        noise = np.random.default_rng(seed).random((4, 5), np.float32)
        mask = cv2.resize(noise, (side + seed, side), interpolation=cv2.INTER_CUBIC) > 0.45
        pieces = polygons_of(mask)
        assert all(len(ring) >= 3 for ring in pieces) and sum(map(len, pieces)) < 120
        assert iou(filled(pieces, mask.shape), mask) > 0.95
        assert iou(filled([joined(pieces)], mask.shape), mask) > 0.94


def test_a_mask_that_reduction_would_lose():
    mask = np.zeros((2000, 2000), bool)
    mask[0, 0] = True
    assert np.array_equal(filled(polygons_of(mask), mask.shape), mask)
    assert polygons_of(np.zeros((3, 3), bool)) == []
