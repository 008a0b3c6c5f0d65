"""Overlaps of objects with regions, held to those of masks that are drawn in full."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from plain_masks import TILE_CONFIG, drawn, in_tiles

from selsearch_cli import propose
from selsearch_cli.annotations.base import Mask, Masks
from selsearch_cli.annotations.omissions import NO_MASK, Omission
from selsearch_cli.evaluation.regions import count_distinct, object_masks, region_overlaps

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (6, 8, 3), np.uint8).repeat(7, 0).repeat(7, 1)
VOID = RANDOM.random((42, 56)) < 0.1
TRUTH = np.zeros((3, 42, 56), bool)
TRUTH[0, 3:20, 32:], TRUTH[1, 10:, :35], TRUTH[2] = True, True, RANDOM.random((42, 56)) < 0.5
TRUTH &= ~VOID


def plain_overlaps(masks):
    return np.array(
        [(masks & one).sum((1, 2)) / ((masks | one) & ~VOID).sum((1, 2)) for one in TRUTH]
    )


@pytest.mark.parametrize("case", ["whole", "some hierarchies", "tiles", "kept"])
def test_region_overlaps_against_drawn_masks(case):
    found = propose(IMAGE, TILE_CONFIG)
    if case in ("tiles", "kept"):
        found = in_tiles(IMAGE, [(0, 0, 30, 42), (14, 0, 56, 28), (21, 14, 56, 42)])
    chosen = [1, 2] if case == "some hierarchies" else None
    proposed = [
        drawn(found, index, node)
        for index, tree in enumerate(found.regions.hierarchies)
        for node in range(2 * tree.n_leaves - 1)
        if not (tree.flat and tree.n_leaves <= node < 2 * tree.n_leaves - 2)
        and index in (chosen or [index])
    ]
    if case == "kept":
        found = replace(found[:9], region_source=found[:9].patches())
        proposed = found.masks()
    given = Masks(iter([Omission(NO_MASK), *map(Mask, [*TRUTH, VOID])]), Mask(VOID))
    masks = object_masks(given, np.arange(5) < 4)
    assert masks.indices.tolist() == [1, 2, 3]
    scored = region_overlaps(found, masks, chosen)
    assert np.array_equal(scored.best, plain_overlaps(np.array(proposed)).max(axis=1))
    assert count_distinct(scored.keys) == len({mask.tobytes() for mask in proposed})
    if not chosen:
        table = np.zeros((3, len(found)))
        table[scored.objects, scored.boxes] = scored.overlaps
        so_far = np.maximum.accumulate
        assert np.array_equal(so_far(table, axis=1), so_far(plain_overlaps(found.masks()), axis=1))


def test_thousands_of_objects_need_little_memory():
    found = propose(np.random.default_rng(1).integers(0, 256, (110, 110, 3), np.uint8))

    def dots():
        for y, x in np.ndindex(55, 55):
            yield Mask(np.ones((2, 2), bool), 2 * x, 2 * y)

    masks = object_masks(Masks(dots(), None), np.ones(55 * 55, bool))
    region_overlaps(found[:1], masks, [0])  # compiling is not to be counted
    tracemalloc.start()
    scored = region_overlaps(found, masks)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert scored.best.min() > 0 and peak < 8 * len(scored.best) * len(scored.keys) / 4
