import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths
from skimage import data
from stored import store_proposals

from selsearch_cli import Proposals, SelsearchError, load_config, open_proposals, propose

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


def test_reading_boxes_loads_no_compiler(two_boxes, tmp_path):
    store_proposals(tmp_path / "p.h5", {"a.png": two_boxes})
    code = (
        "import sys, selsearch_cli\n"
        "print(selsearch_cli.open_proposals(sys.argv[1])['a.png'].xywh[0], 'numba' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p.h5"], text=True)
    assert printed == "[10  2 10  5] False\n"
