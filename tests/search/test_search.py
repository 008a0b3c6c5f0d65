"""Properties of `propose`."""

import multiprocessing
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import oracles
import pytest
from orders import ORDERS
from PIL import Image
from plain_masks import leaves_under
from scenes import one_group, scene

from selsearch_cli import SelsearchError, load_config, propose
from selsearch_cli._support import workspace
from selsearch_cli.search import graph_search
from selsearch_cli.search.forest import grow_forest
from selsearch_cli.search.scaling import working_size

PRESETS = ["single", "fast", "quality", "turbo", "balanced"]
PHOTO = scene(0, 120, 160, noise=20, n_objects=14)[0]


def same(a, b):
    return np.array_equal(a.boxes, b.boxes) and np.array_equal(a.scores, b.scores)


@pytest.mark.parametrize("preset", PRESETS)
def test_boxes_are_distinct_ranked_and_the_bounds_of_their_masks(preset):
    found = propose(PHOTO, preset)
    assert (found.boxes.dtype, found.scores.dtype) == (np.int32, np.float32)
    assert len(np.unique(found.boxes, axis=0)) == len(found) > 10
    assert (np.diff(found.scores) < 0).all()
    for i in range(0, len(found), 7):
        assert oracles.box_of(found.mask(i)) == found.boxes[i].tolist()


@pytest.mark.parametrize("preset", PRESETS)
def test_n_regions_make_a_tree_of_2n_minus_1_nodes(preset):
    regions = propose(PHOTO, preset).regions
    assert len(regions.hierarchies) == len(load_config(preset).hierarchies)
    for hierarchy in regions.hierarchies:
        n = regions.labels[hierarchy.segmentation].max() + 1
        assert sorted(hierarchy.merges.ravel()) == list(range(2 * n - 2))
        assert (hierarchy.merges[:, 0] < hierarchy.merges[:, 1]).all()
        assert leaves_under(hierarchy, 2 * n - 2).all()


@pytest.mark.parametrize("colour_space", ["RGB", "I", "Lab", "rgI", "HSV", "rgb", "C", "H"])
def test_a_rectangle_comes_back_exactly(colour_space):
    image = np.full((70, 100, 3), (20, 40, 160), np.uint8)
    image[13:44, 27:81] = (240, 200, 30)
    found = propose(image, one_group(colour_space, sigma=0))
    assert sorted(found.boxes.tolist()) == [[0, 0, 100, 70], [27, 13, 81, 44]]
    assert found.mask(found.boxes[:, 0].argmax()).sum() == 54 * 31


def first_merge(image, similarity):
    regions = propose(image, one_group(similarities=similarity, k=1, min_region=1, sigma=0)).regions
    return regions.hierarchies[0].merges[0].tolist()


def test_colour_size_and_fill_each_choose_their_own_pair():
    image = np.zeros((20, 60, 3), np.uint8)
    image[:, :20] = (200, 200, 200)  # 0 and 1 share their colour bins
    image[:, 20:40] = (203, 203, 203)
    image[:17, 40:] = (0, 0, 255)  # 2 and 3 are the smallest pair but one
    image[17:, 40:] = (0, 255, 0)
    image[5:8, 5:8] = (255, 0, 0)  # 3 fills a hole in 0, and makes the green strip 4
    image[19, 59] = (255, 0, 255)
    assert first_merge(image, "C") == [0, 1]
    assert first_merge(image, "S") == [4, 5]
    assert first_merge(image, "F") == [0, 3]


def test_a_flat_strategy_proposes_its_regions_and_the_whole_image():
    found = propose(PHOTO, one_group(similarities="flat"))
    labels = found.regions.labels[0]
    expected = {tuple(oracles.box_of(labels == label)) for label in range(labels.max() + 1)}
    assert set(map(tuple, found.boxes.tolist())) == expected | {(0, 0, 160, 120)}


def test_strategies_give_together_what_they_give_alone():
    together = propose(PHOTO, one_group(["HSV", "I"], ["CT", "F"], [30, 90]))
    alone = set()
    for one in together.config.hierarchies:
        found = propose(PHOTO, one_group(one.colour_space, one.similarity, one.k))
        alone |= set(map(tuple, found.boxes.tolist()))
    assert set(map(tuple, together.boxes.tolist())) == alone


def test_work_is_shared_and_each_stage_is_timed_once():
    strategies, spent = load_config("quality").hierarchies, graph_search.Spent()
    started = time.thread_time_ns()
    grow_forest(PHOTO, (160, 120), strategies, spent=spent)
    assert spent.total() < time.thread_time_ns() - started
    assert set(+spent) == {key for one in strategies for key in graph_search.stages_of(one)}
    counts = Counter(stage for stage, _ in spent)
    assert [counts[stage] for stage in graph_search.Stage] == [1, 5, 5, 5, 20, 20, 20, 80]


def test_a_search_that_outgrows_its_workspace_starts_again(monkeypatch):
    expected = propose(PHOTO, "fast")
    monkeypatch.setattr(workspace, "_idle", [])
    monkeypatch.setattr(graph_search, "_BYTES_PER_PIXEL", 0)
    monkeypatch.setattr(graph_search, "_BYTES_PER_GRAPH", 0)
    assert same(propose(PHOTO, "fast"), expected)


def test_the_papers_order_is_random_times_position():
    """The square leads if 2u < min(v, 2w), as the root and the background share a box: 5 in 24."""
    image = np.zeros((20, 20), np.uint8)
    image[5:10, 5:10] = 255
    found = propose(image, one_group(k=20, sigma=0))
    leads = [found.redraw(seed).boxes[0, 0] == 5 for seed in range(1500)]
    assert np.mean(leads) == pytest.approx(5 / 24, abs=0.025)


def test_the_seed_and_the_pixels_decide_the_order():
    first = propose(PHOTO, "fast", seed=1)
    assert same(first, propose(PHOTO.copy(), "fast", seed=1))
    second = propose(PHOTO, "fast", seed=2)
    assert not same(first, second)
    assert sorted(first.boxes.tolist()) == sorted(second.boxes.tolist())
    assert first.regions.pixel_hash != propose(PHOTO[::-1], "fast").regions.pixel_hash


@pytest.mark.parametrize("rank", ORDERS)
def test_filters_apply_before_top_and_top_is_a_prefix(rank):
    config = replace(load_config("fast", rank=rank), min_side=12, max_side=90, max_aspect=2)
    everything = propose(PHOTO, config)
    sides = np.sort(everything.boxes[:, 2:] - everything.boxes[:, :2])
    assert sides.min() == 12 and sides.max() <= 90 and (sides[:, 1] <= 2 * sides[:, 0]).all()
    for top in (1, 30, 10**6):
        first = propose(PHOTO, config, top=top)
        assert np.array_equal(first.boxes, everything.boxes[:top])
        assert np.array_equal(first.scores, everything.scores[:top])


@pytest.mark.parametrize("rank", ORDERS)
def test_filters_may_leave_nothing(rank):
    found = propose(PHOTO, {**one_group(min_side=150), "max_side": 150}, rank=rank)
    assert found.boxes.shape == (0, 4) and found.scores.shape == (0,)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (2, 2), (107, 342)])
@pytest.mark.parametrize("rank", ORDERS)
def test_every_image_has_the_whole_image_box(shape, rank):
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for image in (noise, noise * 0):
        assert [0, 0, *shape[::-1]] in propose(image, rank=rank).boxes.tolist()


def test_a_large_image_is_searched_small_and_answered_at_full_size():
    image = np.full((1201, 1603, 3), 30, np.uint8)
    image[300:900, 400:1000] = 220
    found = propose(image, {**one_group(k=300, min_side=300, sigma=0), "max_megapixels": 0.03})
    assert found.regions.labels[0].shape == (149, 200)
    assert max(oracles.iou(box, [400, 300, 1000, 900]) for box in found.boxes) > 0.95
    for i, box in enumerate(found.boxes.tolist()):
        assert found.mask(i).shape == (1201, 1603) and oracles.box_of(found.mask(i)) == box
    whole = propose(image, {**one_group(k=300, sigma=0), "max_megapixels": None})
    assert [400, 300, 1000, 900] in whole.boxes.tolist()


@pytest.mark.parametrize("size", [(640, 640), (500, 375), (4000, 3000), (10**7, 1), (2, 10**7)])
def test_working_sizes(size):
    width, height = working_size(*size, 0.41)
    assert min(0.40e6, size[0] * size[1]) <= width * height <= 0.41e6
    assert 1 <= width <= size[0] and 1 <= height <= size[1]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("threads", [2, 16])
def test_threads_change_nothing(preset, threads):
    alone, spread = propose(PHOTO, preset), propose(PHOTO, preset, threads=threads)
    assert same(alone, spread)
    assert np.array_equal(alone.regions.nodes, spread.regions.nodes)


def boxes_of_scene(seed):
    return propose(scene(seed, 400, 500)[0], "turbo", rank="learned", threads=2).boxes.tolist()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_propose_is_safe_in_threads_and_forked_children():
    expected = list(map(boxes_of_scene, range(6)))
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(boxes_of_scene, range(6))) == expected
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map_async(boxes_of_scene, range(6)).get(120) == expected


def test_a_path_and_any_layout_of_its_pixels_agree(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "a.png")
    expected = propose(tmp_path / "a.png")
    assert same(expected, propose(str(tmp_path / "a.png")))
    assert same(expected, propose(np.asfortranarray(PHOTO)))
    assert same(expected, propose(PHOTO[..., ::-1].copy()[..., ::-1]))


def test_regions_can_be_left_out():
    found = propose(PHOTO, regions=False)
    assert same(found, propose(PHOTO))
    with pytest.raises(SelsearchError, match="no regions"):
        found.mask(0)
