"""The search for objects of a known size, in tiles."""

import itertools
import json
import pickle
import tracemalloc

import cv2
import numpy as np
import oracles
import pytest
from orders import ORDERS
from PIL import Image

from selsearch_cli import load_config, open_proposals, propose
from selsearch_cli.boxes import overlaps
from selsearch_cli.config import parse_config
from selsearch_cli.errors import UsageError
from selsearch_cli.evaluation.metrics import average_recall
from selsearch_cli.ranking import tiled
from selsearch_cli.search import tiles
from selsearch_cli.search.packed_labels import PackedLabels, unpack

SIZES = 12, 40


def crowd(seed, height, width, sizes=SIZES, pitch=60):
    """Coloured rectangles and ellipses under noise, one in each cell of a grid, and their boxes."""
    random = np.random.default_rng(seed)
    image, boxes = np.full((height, width, 3), 110, np.uint8), []
    for row, column in np.ndindex(height // pitch, width // pitch):
        w = int(random.integers(sizes[0] + 2, sizes[1] - 2))
        h = int(random.integers(w * 2 // 3, w + 1))
        x, y = (np.array([column, row]) * pitch + random.integers(2, pitch - w - 1, 2)).tolist()
        colour = random.permutation([20, 230, random.integers(256)]).tolist()
        if random.integers(2):
            image[y : y + h, x : x + w] = colour
        else:
            cv2.ellipse(image, ((x + w / 2 - 0.5, y + h / 2 - 0.5), (w - 1, h - 1), 0), colour, -1)
        boxes.append([x, y, x + w, y + h])
    return (image + random.normal(0, 5, image.shape)).clip(0, 255).astype(np.uint8), np.array(boxes)


SCENE, OBJECTS = crowd(0, 360, 480)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_CORE", 100)


def best(objects, boxes):
    return overlaps(objects, boxes).max(axis=1, initial=0)


@pytest.mark.parametrize("seed", range(12))
def test_each_level_gives_every_box_one_owner_that_shows_it_whole(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(1, 6000, 2).tolist()
    shortest = int(random.integers(1, 80))
    longest = int(shortest * random.uniform(1, 30))
    plan = tiles.plan_tiles(width, height, load_config(object_size=(shortest, longest)))
    assert plan[0].config.object_size[1] >= min(longest, max(width, height))
    corners = random.integers(0, (width, height), (3000, 2))
    starts = [i for i, tile in enumerate(plan) if tile.core[:2] == (0, 0)]
    for first, end in itertools.pairwise([*starts, len(plan)]):
        sides = random.integers(1, plan[first].config.object_size[1] + 1, (3000, 2))
        boxes = np.hstack([corners, np.minimum(corners + sides, (width, height))])
        owned = [tile.owns(boxes - tile.origin) for tile in plan[first:end]]
        assert (np.sum(owned, axis=0) == 1).all()
        for tile, own in zip(plan[first:end], owned, strict=True):
            gaps = (boxes[own] - tile.window) * (1, 1, -1, -1)
            assert (gaps >= (np.array(tile.window) != (0, 0, width, height))).all()
            assert max(tile.size) < 1100


@pytest.mark.parametrize("preset", ["balanced", "turbo", "fast"])
def test_the_objects_of_a_crowd_come_first(small_tiles, preset):
    found = propose(SCENE, preset, object_size=SIZES, rank="consensus")
    assert np.mean(best(OBJECTS, found.boxes[: 3 * len(OBJECTS)]) > 0.6) > 0.9


@pytest.mark.parametrize("rank", ORDERS)
def test_boxes_are_distinct_within_the_range_and_keep_their_masks(small_tiles, rank):
    found = propose(SCENE, object_size=SIZES, rank=rank)
    sides = (found.boxes[:, 2:] - found.boxes[:, :2]).max(axis=1)
    assert (sides.min(), sides.max()) == SIZES
    assert len(np.unique(found.boxes, axis=0)) == len(found)
    assert len(np.unique(found.regions.windows, axis=0)) > 12
    assert best(OBJECTS, found.boxes).min() > 0.7
    for i in range(0, len(found), len(found) // 40):
        fit = oracles.iou(oracles.box_of(found.mask(i)), found.boxes[i])
        assert fit == 1 or fit > {"learned": 0.2, "semantic": 0.1}.get(rank, 1)  # two rounds drift


def test_confidence_tells_objects_from_background_at_any_image_size():
    medians = []
    for n in (2, 4):
        found = propose(np.tile(SCENE, (n, n, 1)), "turbo", object_size=SIZES, regions=False)
        found = found[(found.boxes[:, 2:] <= SCENE.shape[1::-1]).all(axis=1)]
        fits = best(found.boxes, OBJECTS)
        assert found.confidence[fits < 0.1].max() < 0.1
        medians.append(np.median(found.confidence[fits > 0.8]))
    assert medians[0] > 0.1 and medians[1] == pytest.approx(medians[0], rel=0.2)


def test_seams_do_not_show(monkeypatch):
    """The same scene as one tile per level, and cut into so many that most objects meet a seam."""
    image, objects = crowd(1, 600, 720)
    whole = propose(image, object_size=SIZES).boxes
    monkeypatch.setattr(tiles, "_CORE", 70)
    cut = propose(image, object_size=SIZES).boxes
    for n in (len(objects), 4 * len(objects)):
        recalls = [average_recall(best(objects, boxes[:n])) for boxes in (whole, cut)]
        assert recalls[1] > recalls[0] - 0.02 > 0.6
    hits = [(overlaps(objects, boxes[: len(objects)]) > 0.5).sum(axis=1) for boxes in (whole, cut)]
    assert (hits[1] > 1).sum() <= (hits[0] > 1).sum() + 3


@pytest.mark.parametrize("rank", ORDERS)
def test_threads_regions_and_top_change_no_box(small_tiles, monkeypatch, rank):
    monkeypatch.setattr(tiled, "_SHORTLIST_PER_PHOTO", 200)  # so that boxes are dropped on the way
    config = load_config("turbo", object_size=SIZES, rank=rank, top=None)
    everything = propose(SCENE, config)
    spread = propose(SCENE, config, threads=3)
    assert np.array_equal(spread.regions.nodes, everything.regions.nodes)
    for top in (1, 70):
        first = propose(SCENE, config, top=top, regions=False)
        assert np.array_equal(first.boxes, everything.boxes[:top])


def test_a_presets_cap_grows_with_the_area_and_top_stays_absolute():
    image = np.random.default_rng(0).integers(0, 256, (250, 500, 3), np.uint8).repeat(4, 0)
    image = image.repeat(4, 1)  # four times the area of a photo
    assert len(propose(image, "turbo", object_size="8:60")) == 4 * load_config("turbo").top
    assert len(propose(image, "turbo", object_size="8:60", top=3000)) == 3000


@pytest.mark.parametrize("changes", [{"object_size": SIZES}, {"max_megapixels": None}])
def test_redraw_gives_what_a_search_would(small_tiles, changes):
    config = load_config("turbo", **changes)
    found = pickle.loads(pickle.dumps(propose(SCENE, config)))
    drawn, expected = found.redraw(5), propose(SCENE, config, rank="paper", seed=5)
    assert np.array_equal(drawn.boxes, expected.boxes)
    assert np.array_equal(drawn.mask(9), expected.mask(9))
    assert not np.array_equal(drawn.boxes, found.redraw(6).boxes)


@pytest.mark.parametrize("preset", ["balanced", "turbo"])
def test_full_resolution_finds_forty_icons_and_the_window_behind_them(preset):
    screen, random = np.full((1440, 2560, 3), 235, np.uint8), np.random.default_rng(0)
    screen[200:1100, 300:1700] = 200, 210, 225
    corners = np.array(list(np.ndindex(8, 5))) * (311, 277) + 43
    for x, y in corners:
        screen[y : y + 16, x : x + 16] = random.integers(0, 160, 3)
        screen[y + 5 : y + 11, x + 4 : x + 12] = 255
    found = propose(screen, load_config(preset, max_megapixels=None))
    assert best(np.hstack([corners, corners + 16]), found.boxes[:1000]).min() > 0.7
    assert best(np.array([300, 200, 1700, 1100]), found.boxes[:1000]) > 0.9


def test_the_papers_presets_are_not_tiled_at_full_resolution():
    assert propose(SCENE, load_config("single", max_megapixels=None)).regions.windows is None


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 2), (30, 30)])
@pytest.mark.parametrize("sizes", ["1:1", "5:1000000", "500:900"])
@pytest.mark.parametrize("rank", ORDERS)
def test_any_range_fits_any_image(shape, sizes, rank):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    found = propose(image, "turbo", object_size=sizes, rank=rank)
    shortest, longest = found.config.object_size
    sides = (found.boxes[:, 2:] - found.boxes[:, :2]).max(axis=1, initial=0)
    assert ((sides >= shortest) & (sides <= longest)).all()
    assert (found.boxes >= 0).all() and (found.boxes[:, 2:] <= shape[::-1]).all()


def test_memory_stays_far_below_that_of_the_image(monkeypatch):
    monkeypatch.setattr(tiles, "_CORE", 200)
    monkeypatch.setattr(tiles, "_STRIP_PIXELS", 100_000)
    monkeypatch.setattr(tiled, "_LONGEST_SHORTLIST", 2000)
    peaks = []
    for n in (1, 6):  # The first loads the kernels.
        image = np.tile(SCENE, (n, n, 1))
        tracemalloc.start()
        propose(image, "turbo", object_size="12:2000", top=100, regions=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[-1] < image.nbytes / 4


@pytest.mark.parametrize("n_labels", [1, 200, 70_000])
def test_packed_labels_come_back_exactly(n_labels):
    labels = np.random.default_rng(0).integers(0, n_labels, (90, 70), np.int32).repeat(5, axis=1)
    unpacked = unpack([PackedLabels.of(labels)], 0)
    assert unpacked.dtype == np.int32 and np.array_equal(unpacked, labels)


@pytest.mark.parametrize(
    "written", ["16:100", " 16 : 100 ", (16, 100), [16.0, "100"], np.array([16, 100])]
)
def test_ways_to_write_a_range(written):
    config = load_config(object_size=written)
    assert (config.object_size, config.min_side) == ((16, 100), 4)
    assert parse_config(config.to_yaml(), "test") == config


@pytest.mark.parametrize(
    "written", ["16", 16, "100:16", "0:5", "1:2:3", "a:b", "1.5:9", [], True, 2.5]
)
def test_a_wrong_range_is_refused(written):
    with pytest.raises(UsageError, match="object_size"):
        load_config(object_size=written)


def test_a_users_own_filters_hold():
    assert load_config(object_size="16:100", min_side=12).min_side == 12
    with pytest.raises(UsageError, match="leaves no box"):
        load_config(object_size="16:100", min_side=101)


@pytest.fixture(scope="module")
def crowds(tmp_path_factory):
    """Six images, each wide enough for two tiles, and their COCO annotations."""
    folder = tmp_path_factory.mktemp("crowds")
    (folder / "images").mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "shape"}]}
    for i in range(6):
        image, boxes = crowd(i, 120, 1020)
        Image.fromarray(image).save(folder / f"images/{i}.png")
        coco["images"].append({"id": i, "file_name": f"{i}.png", "width": 1020, "height": 120})
        for x0, y0, x1, y1 in boxes.tolist():
            box, number = [x0, y0, x1 - x0, y1 - y0], len(coco["annotations"])
            coco["annotations"].append({"id": number, "image_id": i, "category_id": 1, "bbox": box})
    (folder / "coco.json").write_text(json.dumps(coco))
    return folder


def test_a_run_stores_what_propose_gives(selsearch, crowds, tmp_path):
    run = "run", crowds / "images", "-o", tmp_path / "p.h5", "-j", 1, "--object-size"
    selsearch(*run, "12:40")
    expected = propose(crowds / "images/3.png", object_size=SIZES)
    with open_proposals(tmp_path / "p.h5") as file:
        stored = file["3.png"]
        assert np.array_equal(stored.boxes, expected.boxes)
        assert np.array_equal(stored[:20].masks(), expected[:20].masks())
        assert np.array_equal(stored.redraw(1).boxes, expected.redraw(1).boxes)
    assert "object_size: (12, 40)" in selsearch(*run, "12:50", status=1).output


def test_tune_and_ranker_train_take_a_size(selsearch, crowds, tmp_path):
    shared = crowds / "images", "--coco", crowds / "coco.json", "--object-size", "12:40", "-j", 1
    selsearch("tune", *shared, "--grid", "balanced", "-o", tmp_path / "mine.yaml")
    selsearch("ranker", "train", *shared, "-o", tmp_path / "ranker.h5")
    assert load_config(tmp_path / "mine.yaml").object_size == SIZES
    for model in (None, tmp_path / "ranker.h5"):
        found = propose(SCENE, tmp_path / "mine.yaml", model=model)
        assert np.mean(best(OBJECTS, found.boxes[: 4 * len(OBJECTS)]) > 0.6) > 0.9
