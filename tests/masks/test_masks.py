"""Masks at any size, in tiles and kept alone, held to masks that are drawn the plain way."""

import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest
from plain_masks import drawn, in_tiles, nearest
from pycocotools import mask as run_lengths
from scenes import scene
from stored import store_proposals

from selsearch_cli import SelsearchError, load_config, open_proposals, propose
from selsearch_cli.boxes import overlaps
from selsearch_cli.masks import segmenter
from selsearch_cli.store import regions as stored_regions

IMAGE = scene(3, 61, 83)[0]
WINDOWS = [(0, 0, 50, 40), (33, 0, 83, 40), (0, 21, 50, 61), (33, 21, 83, 61), (0, 0, 83, 61)]


def kept(found):
    config = load_config(found.config, regions="kept")
    return replace(found, config=config, region_source=found.patches())


def through_a_file(found, folder):
    store_proposals(folder / "p.h5", {"a": found})
    with open_proposals(folder / "p.h5") as file:
        return pickle.loads(pickle.dumps(file["a"]))


@pytest.fixture(scope="module", params=["whole", "tiles"])
def searched(request):
    found = propose(IMAGE, top=60) if request.param == "whole" else in_tiles(IMAGE, WINDOWS, 12)
    return found, np.array([drawn(found, *node) for node in found.regions.nodes])


@pytest.fixture(params=["all", "stored", "kept", "kept and stored"])
def case(request, searched, tmp_path):
    found, expected = searched
    found = kept(found) if "kept" in request.param else found
    return through_a_file(found, tmp_path) if "stored" in request.param else found, expected


def test_masks_and_run_lengths_are_the_drawn_ones(case):
    found, expected = case
    assert np.array_equal(found.masks(), expected)
    for i, mask in enumerate(expected):
        assert np.array_equal(found.mask(i), mask)
        plain = run_lengths.encode(np.asfortranarray(mask, np.uint8))
        assert found.rle(i) == {"size": [61, 83], "counts": plain["counts"].decode()}


@pytest.mark.parametrize("size", [(1, 1), (17, 40), (150, 97)])
def test_masks_at_another_size_and_in_a_crop(case, size):
    found, expected = case
    assert np.array_equal(found.masks(size), [nearest(one, *size) for one in expected])
    padded = np.pad(expected, ((0, 0), (0, 9), (5, 0)))[:, 20:70, :45]
    in_crop = found.masks(size, window=(-5, 20, 40, 70))
    assert np.array_equal(in_crop, [nearest(one, *size) for one in padded])
    assert np.array_equal(found.masks(size, (-5, 20, 40, 70), flip=True), in_crop[..., ::-1])


def test_selections_keep_their_masks(case, tmp_path):
    found, expected = case
    chosen = found[::-1][[3, 0, 3, 20]]
    assert np.array_equal(chosen.masks(), expected[::-1][[3, 0, 3, 20]])
    assert np.array_equal(through_a_file(chosen, tmp_path).masks(), chosen.masks())
    distinct = found.select(max_overlap=0.2, max_area=0.5)
    rows = [found.scores.tolist().index(score) for score in distinct.scores]
    assert rows != list(range(len(rows))) and np.array_equal(distinct.masks(), expected[rows])
    assert through_a_file(found[:0], tmp_path).masks((4, 5)).shape == (0, 4, 5)


@pytest.mark.parametrize("wrong", [{"size": 5}, {"size": (4, -1)}, {"window": (5, 0, 5, 9)}])
def test_a_wrong_size_or_window_is_named(searched, wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} is"):
        searched[0].masks(**wrong)


def test_a_mask_unpacks_only_its_own_tile_and_label_map(tmp_path, monkeypatch):
    found, calls = through_a_file(in_tiles(IMAGE, WINDOWS), tmp_path), []
    for name in ("unpack_lists", "decode_labels"):
        real = getattr(stored_regions, name)
        monkeypatch.setattr(stored_regions, name, lambda *a, f=real: calls.append(f) or f(*a))
    found.mask(0)
    assert [call.__name__ for call in calls] == ["unpack_lists", "unpack_lists", "decode_labels"]


def test_the_masks_of_few_boxes_need_no_hierarchies(tmp_path, monkeypatch):
    found = propose(IMAGE, top=30)
    stored = through_a_file(found, tmp_path)
    assert np.array_equal(stored.redraw(1).masks(), found.redraw(1).masks())
    monkeypatch.delattr(stored_regions, "decode_regions")
    assert np.array_equal(through_a_file(found, tmp_path)[5:].masks(), found[5:].masks())


def test_kept_regions_are_those_of_a_full_search_without_its_hierarchies():
    found = propose(IMAGE, top=20, regions="kept")
    assert np.array_equal(found.masks(), propose(IMAGE, top=20, regions="all").masks())
    with pytest.raises(SelsearchError, match="--regions all"):
        found.redraw(1)


@pytest.fixture(scope="module")
def letter():
    """An L of two colours on a noisy ground, in the box 30, 20, 110, 100."""
    image, mask = np.full((120, 160, 3), (40, 110, 60)), np.zeros((120, 160), bool)
    mask[20:100, 30:65] = mask[65:100, 30:110] = True
    image[mask] = 230, 60, 40
    image[65:100, 65:110] = 240, 140, 40
    noise = np.random.default_rng(0).normal(0, 5, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8), mask


@pytest.mark.parametrize(
    "search",
    [
        propose,
        lambda image: propose(image, "fast"),
        lambda image: propose(image, top=30, regions="kept"),
        lambda image: in_tiles(image, [(0, 0, 20, 120), (10, 5, 160, 120)]),
        lambda image: in_tiles(image, [(0, 0, 90, 120), (50, 0, 160, 120)]),
    ],
    ids=["balanced", "fast", "kept", "within a tile", "across a seam"],
)
def test_segment_finds_the_object_in_a_loose_box(letter, search, tmp_path):
    image, truth = letter
    found, box = search(image), (27.2, 18, 113, 102.6)
    mask = found.segment(box)
    assert (mask & truth).sum() / (mask | truth).sum() > 0.75  # the filled box has 0.6
    assert np.array_equal(found.segment(box, crop=True), mask[18:103, 27:113])
    assert np.array_equal(through_a_file(found, tmp_path).segment(box), mask)


@pytest.mark.parametrize("box", [(0, 0, 83, 61), (10, 5, 60, 50), (40, 30, 49, 37), (5, 5, 6, 6)])
def test_votes_are_those_of_every_node(box):
    found = propose(IMAGE, "fast")
    labels, trees = found.regions.labels[0], found.regions.hierarchies[:2]
    merges = np.array([tree.merges for tree in trees], np.int32)
    _, bounds = segmenter._measure(labels, merges, (0, 0, 83, 61))
    votes, total = segmenter._leaf_votes(merges, bounds, box)
    masks = np.array([drawn(found, *node) for node in np.ndindex(bounds.shape[:2])])
    rects = np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in masks])
    fits = overlaps(np.array([box]), np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]]))[0]
    weights = np.where(fits > segmenter.LEAST_OVERLAP, fits**segmenter.VOTE_POWER, 0)
    assert total == pytest.approx(weights.sum(), rel=1e-4)
    np.testing.assert_allclose(votes[labels], np.tensordot(weights, masks, 1), rtol=1e-4)


def test_segment_gives_a_mask_inside_any_box(case):
    found, random = case[0], np.random.default_rng(0)
    for _ in range(60):
        x0, y0 = random.integers(0, (83, 61))
        x1, y1 = np.add((x0, y0), random.integers(1, random.choice([3, 100]), 2))
        mask = found.segment((x0, y0, x1, y1))
        assert mask.sum() == mask[y0:y1, x0:x1].sum() > 0


def test_a_box_far_larger_than_any_tile_gets_an_ellipse():
    mask = in_tiles(IMAGE, [(0, 0, 12, 12), (8, 0, 20, 12)]).segment((0, 0, 83, 61))
    assert np.array_equal(mask, mask[::-1, ::-1]) and not mask[0, 0] and 0.5 < mask.mean() < 0.85


@pytest.mark.parametrize("box", [(90, 0, 99, 9), (9, 9, 3, 12), (0, 0, np.nan, 4), (1, 2, 3), 5])
def test_segment_refuses_what_is_no_box_in_the_image(searched, box):
    with pytest.raises(ValueError, match="box"):
        searched[0].segment(box)
