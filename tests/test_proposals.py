import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from skimage import data
from stored import store_proposals

from selsearch_cli import Proposals, SelsearchError, load_config, open_proposals, propose
from selsearch_cli.boxes import overlaps

PHOTO = data.coffee()[::4, ::4]
STRATEGIES = [{"colour_spaces": ["HSV", "I"], "similarities": ["CTSF", "S", "flat"], "k": 50}]
CONFIGS = {
    "fast": load_config("fast"),
    "balanced": load_config("balanced"),
    "learned": load_config("balanced", rank="learned", top=300),
    "top": load_config("single", top=7),
    "scales": load_config({"strategies": [STRATEGIES[0] | {"scale": [0.5, 1]}]}),
    "reduced": load_config({"strategies": STRATEGIES, "max_megapixels": 0.005, "max_aspect": 2}),
}


@pytest.fixture
def two_boxes():
    boxes = np.int32([[10, 2, 20, 7], [0, 0, 30, 8]])
    return Proposals(boxes, np.float32([2, 1]), 30, 8, CONFIGS["fast"])


def test_xywh(two_boxes):
    assert two_boxes.xywh.tolist() == [[10, 2, 10, 5], [0, 0, 30, 8]]
    assert two_boxes.xywh.dtype == np.int32


def test_crops_of_an_array_and_of_a_file(two_boxes, tmp_path):
    image = np.zeros((8, 30, 3), np.uint8)
    image[2:7, 10:20] = 1, 2, 3
    Image.fromarray(image).save(tmp_path / "a.png")
    for source in (image, tmp_path / "a.png", str(tmp_path / "a.png")):
        inner, whole = two_boxes.crops(source)
        assert inner.shape == (5, 10, 3) and (inner == (1, 2, 3)).all()
        assert np.array_equal(whole, image)


@pytest.mark.parametrize("shape", [(3, 8, 30), (4, 15, 3)])
def test_crops_refuse_another_shape_at_once(two_boxes, shape):
    with pytest.raises(ValueError, match="8 rows and 30 columns"):
        two_boxes.crops(np.zeros(shape, np.uint8))


@pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' own, on NumPy 2
@pytest.mark.parametrize("config", ["fast", "scales", "balanced", "reduced"])
def test_pycocotools_reads_the_run_lengths(config):
    found = propose(PHOTO, CONFIGS[config], top=20)
    for index in range(len(found)):
        encoded = json.loads(json.dumps(found.rle(index)))
        assert np.array_equal(run_lengths.decode(encoded), found.mask(index))
        plain = run_lengths.encode(np.asfortranarray(found.mask(index), np.uint8))
        assert encoded["counts"] == plain["counts"].decode()
        assert run_lengths.toBbox(encoded).tolist() == found.xywh[index].tolist()


@pytest.mark.parametrize("config", CONFIGS)
def test_redrawing_a_stored_image_equals_searching_again(tmp_path, config):
    first = propose(PHOTO, CONFIGS[config])
    store_proposals(tmp_path / "p.h5", {"a.png": first})
    with open_proposals(tmp_path / "p.h5") as file:
        redrawn = file["a.png"].redraw(5)
    searched = propose(PHOTO, CONFIGS[config], rank="paper", seed=5)
    assert not np.array_equal(redrawn.boxes, first.boxes)
    assert np.array_equal(redrawn.boxes, searched.boxes)
    assert np.array_equal(redrawn.scores, searched.scores)
    assert redrawn.config == searched.config
    assert all(np.array_equal(redrawn.mask(i), searched.mask(i)) for i in range(7))
    at_zero = propose(PHOTO, CONFIGS[config], rank="paper")
    assert np.array_equal(redrawn.redraw(0).boxes, at_zero.boxes)


def test_an_adjusted_box_has_the_mask_of_the_box_it_was_moved_from():
    found = propose(PHOTO, CONFIGS["learned"], top=50)
    unmoved = propose(PHOTO, CONFIGS["balanced"], top=10**6)
    sources = dict(
        zip(map(tuple, unmoved.regions.nodes.tolist()), unmoved.xywh.tolist(), strict=True)
    )
    bounds = [run_lengths.toBbox(found.rle(i)).tolist() for i in range(len(found))]
    assert bounds == [sources[tuple(node)] for node in found.regions.nodes.tolist()]
    assert bounds != found.xywh.tolist()


def test_redrawing_needs_regions_and_a_valid_seed(two_boxes):
    with pytest.raises(SelsearchError, match="no regions"):
        two_boxes.redraw(1)
    with pytest.raises(ValueError, match="seed"):
        two_boxes.redraw(-1)


def test_reading_boxes_needs_only_numpy_h5py_and_yaml(two_boxes, tmp_path):
    store_proposals(tmp_path / "p.h5", {"a.png": two_boxes}, tmp_path)
    code = (
        "import sys, numpy, h5py, yaml\n"
        "before = set(sys.modules)\n"
        "import selsearch_cli\n"
        "file = selsearch_cli.open_proposals(sys.argv[1])\n"
        "print(file['a.png'].select(top=1).xywh, len(next(file.scan())), file.failures)\n"
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(sorted(loaded - sys.stdlib_module_names - {'numpy', 'h5py', 'yaml'}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p.h5"], text=True)
    assert printed == "[[10  2 10  5]] 2 {}\n['selsearch_cli']\n"


def test_slices_rows_and_booleans(two_boxes):
    found = replace(two_boxes, confidence=np.array([0.9, 0.2]))
    for which in (slice(1, None), [1], np.array([-1]), np.array([False, True])):
        second = found[which]
        assert (second.boxes.tolist(), second.scores.tolist()) == ([[0, 0, 30, 8]], [1])
        assert second.confidence.tolist() == [np.float32(0.2)]
    assert len(found[[]]) == len(found[2:]) == 0
    with pytest.raises(IndexError):
        found[[2]]
    with pytest.raises(TypeError, match=r"found\.boxes\[i\]"):
        found[0]


def test_confidence_is_in_255ths(two_boxes):
    found = replace(two_boxes, confidence=np.array([1.2, 0.499]))
    assert found.confidence.dtype == np.float32
    assert found.confidence.tolist() == [1, np.float32(127 / 255)]


@pytest.mark.parametrize("seed", range(20))
def test_selection_is_the_plain_loop(seed):
    random, side = np.random.default_rng(seed), [60, 900][seed % 2]
    corners = random.integers(0, side, (300, 2))
    ends = corners + random.integers(1, random.choice([9, 50, 600], (300, 1)), (300, 2))
    boxes = np.hstack([corners, ends.clip(0, side)]).astype(np.int32)
    scores, confidence = np.arange(300, 0, -1, np.float32), random.integers(0, 256, 300) / 255
    found = Proposals(boxes, scores, side, side, CONFIGS["fast"], confidence=confidence)
    top, least = random.choice([0, 7, 1000]), random.choice([0, 0.2, 0.6])
    overlap, share = random.choice([0, 0.05, 0.5, 1]), random.choice([0.02, 0.25, 1])
    table, expected = overlaps(boxes, boxes), []
    for i, (_, _, width, height) in enumerate(found.xywh):
        passes = confidence[i] >= least and width * height / side**2 <= share
        expected += [i] * bool(passes and (table[i, expected] <= overlap).all())
    chosen = found.select(top, min_confidence=least, max_overlap=overlap, max_area=share)
    assert np.array_equal(chosen.boxes, boxes[expected[:top]])
    assert np.array_equal(chosen.confidence, found.confidence[expected[:top]])


@pytest.mark.parametrize(
    "wrong, message",
    [
        ({"top": -1}, "'top' is -1"),
        ({"max_area": 50}, "'max_area' is 50"),
        ({"max_overlap": float("nan")}, "'max_overlap' is nan"),
        ({"min_confidence": 0.5}, "have no confidence"),
    ],
)
def test_a_selection_that_cannot_be_made_is_an_error(two_boxes, wrong, message):
    with pytest.raises(ValueError, match=message):
        two_boxes.select(**wrong)
