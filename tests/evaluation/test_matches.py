import tracemalloc

import numpy as np
import pytest

from selsearch_cli.boxes import overlaps
from selsearch_cli.evaluation.matches import HIT, IGNORED, MISS, OUTCOMES, REPEAT, match_boxes


def random_boxes(rng, n, span, side):
    corners = rng.uniform(0, span, (n, 2))
    return np.hstack([corners, corners + rng.uniform(side / 2, side, (n, 2))])


def plain_outcomes(table, ignored):
    free, outcomes = ~ignored, []
    for column in table.T:
        close = column >= 0.5
        if (close & free).any():
            free[np.argmax(column * free)] = False
            outcomes.append(HIT)
        else:
            outcomes.append(IGNORED if (close & ignored).any() else REPEAT if close.any() else MISS)
    return outcomes


@pytest.mark.parametrize("n_objects", [0, 1, 5, 60])
@pytest.mark.parametrize("n_boxes", [0, 3, 400])
def test_matches_against_the_table_of_all_pairs(n_objects, n_boxes):
    rng = np.random.default_rng(n_objects + n_boxes)
    objects, ignored = random_boxes(rng, n_objects, 80, 30), rng.random(n_objects) < 0.3
    boxes = random_boxes(rng, n_boxes, 80, 30).astype(np.int32)
    found, table = match_boxes(objects, boxes, (1, 2, 50, 999), ignored), overlaps(objects, boxes)
    for column, count in zip(found.best_of_first.T, (1, 2, 50, 999), strict=True):
        assert np.array_equal(column, table[:, :count].max(axis=1, initial=0))
    assert np.array_equal(found.best, table.max(axis=1, initial=0))
    expected = [boxes[row.argmax()].tolist() if row.any() else [0] * 4 for row in table]
    assert found.best_boxes.tolist() == expected
    outcomes = plain_outcomes(table, ignored)
    tally = [[outcomes[:n].count(one) for one in OUTCOMES] for n in (1, 2, 50, 999, None)]
    assert found.tally.tolist() == tally


def test_a_crowded_scene_needs_no_table_of_all_pairs():
    rng = np.random.default_rng(0)
    objects, boxes = random_boxes(rng, 3632, 4000, 40), random_boxes(rng, 873_000, 4000, 40)
    match_boxes(objects[:1], boxes[:1])
    tracemalloc.start()
    found = match_boxes(objects, boxes, (100, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and found.best.min() > 0.3
