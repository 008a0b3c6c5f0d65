import json

import numpy as np
import pytest
from PIL import Image

from selsearch_cli import list_images, open_annotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.pairing import pair
from selsearch_cli.errors import SelsearchError

LABEL, BOX = "1 0.4 0.4 0.4 0.4\n", [40, 30, 120, 90]
NAMES = "names: [cat, no]\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (200, 150)).save(folder / name)
        else:
            (folder / name).write_bytes(text.encode())


def split_in(images, labels):
    """a is the image of the split val, and b that of train."""
    return {
        name.format(split=split, stem=stem): text
        for split, stem in (("val", "a"), ("train", "b"))
        for name, text in ((images + "/{stem}.png", None), (labels + "/{stem}.txt", LABEL))
    }


ULTRALYTICS = split_in("images/{split}", "labels/{split}")
LAYOUTS = {
    "Ultralytics": ULTRALYTICS | {"data.yaml": "train: images/train\nval: images/val\n" + NAMES},
    "a path to nowhere": ULTRALYTICS
    | {"data.yaml": "path: ../gone\nval: [images/val]\ntest:\nnames:\n  0: cat\n  1: no\n"},
    "a path to a folder": split_in("set/images/{split}", "set/labels/{split}")
    | {"data.yaml": "path: set\nval: images/val\n" + NAMES},
    "another machine's paths": ULTRALYTICS | {"data.yaml": "val: C:\\set\\images\\val\n" + NAMES},
    "a list": ULTRALYTICS
    | {"data.yaml": "val: some.txt\n" + NAMES, "some.txt": "./images/val/a.png\r\n"},
    "Roboflow": {
        name.replace("val/", "valid/"): text
        for name, text in split_in("{split}/images", "{split}/labels").items()
    }
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n" + NAMES},
    "Roboflow's Darknet": split_in("{split}", "{split}") | {"val/_darknet.labels": "cat\nno"},
    "CVAT": split_in("obj_{split}_data", "obj_{split}_data")
    | {"obj.names": "cat\r\nno\r\n", "val.txt": "data/obj_val_data/a.png\n"},
    "no data.yaml": ULTRALYTICS | {"classes.txt": "cat\nno\n"},
}


@pytest.mark.parametrize("with_images", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout, with_images):
    files = {name: text for name, text in LAYOUTS[layout].items() if text or with_images}
    write(tmp_path / "set", files)
    write(tmp_path, {"photos/a.png": None, "photos/b.png": None})
    annotations = open_annotations(yolo=tmp_path / "set", split="val")
    (example,) = all_examples(
        None if with_images else list_images([tmp_path / "photos"]), annotations
    )
    assert example.image.name == "a.png" and example.objects.classes == ("no",)
    assert np.allclose(example.objects.boxes, [BOX])


def test_without_a_split_all_count_and_an_image_without_labels_has_no_objects(tmp_path, caplog):
    write(tmp_path, LAYOUTS["Roboflow"] | {"valid/images/c.png": None})
    annotations = open_annotations(yolo=tmp_path / "data.yaml")
    assert annotations.ids == ["train/images/b", "valid/images/a", "valid/images/c"]
    assert [len(image.boxes) for image in annotations] == [1, 1, 0]
    assert "../test/images', which is not there" in caplog.text
    for split, message in (("test", "not there"), ("dev", "It has: train, val, test")):
        with pytest.raises(SelsearchError, match=message):
            open_annotations(yolo=tmp_path, split=split)
    assert open_annotations(yolo=tmp_path / "valid/labels").names == ["a.png", "c.png"]


@pytest.mark.parametrize(
    "label",
    [
        "\ufeff\r\n1.0\t.4  4e-1 0.4 0.4 \r\n\r\n",
        "1 0.4 0.4 0.4 0.4 0.87",
        "1 0.2 0.2 0.6 0.2 0.6 0.6 0.2 0.6",
        "1 0.2 0.2 0.6 0.2 0.4 0.6 0.87",
    ],
)
def test_boxes_polygons_and_confidences(tmp_path, label):
    write(tmp_path, {"a.png": None, "a.txt": label})
    (example,) = all_examples(None, open_annotations(yolo=tmp_path))
    assert np.allclose(example.objects.boxes, [BOX]) and example.objects.classes == ("1",)


def test_keypoints_are_no_polygon(tmp_path):
    settings = "val: .\nkpt_shape: [2, 3]\n"
    write(tmp_path, {"a.png": None, "a.txt": LABEL[:-1] + " .1 .1 2" * 2, "data.yaml": settings})
    assert np.allclose(all_examples(None, open_annotations(yolo=tmp_path))[0].objects.boxes, [BOX])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 80 60 80 60", "not shares"),
        ("0 0,4 0,4 0,4 0,4", "not a row of numbers"),
        ("0 .4 .4 .4", "4 numbers"),
        ("0 .4 .4 -.1 .4", "empty"),
        ("0 .4 .4 nan .4", "not shares"),
        ("0.4 .4 .4 .4 1", "its class"),
    ],
)
def test_a_bad_line_is_left_out_and_named(tmp_path, line, message):
    write(tmp_path, {"a.png": None, "a.txt": LABEL + line})
    (image,) = open_annotations(yolo=tmp_path)
    (omission,) = image.omissions
    assert len(image.boxes) == 1 and "a.txt, line 2" in omission.note and message in omission.note


def test_polygons_give_masks(tmp_path):
    write(tmp_path, {"a.png": None, "a.txt": "0 0.2 0.2 0.6 0.2 0.6 0.6 0.2 0.6\n" + LABEL})
    pairing = pair(list_images([tmp_path]), open_annotations(yolo=tmp_path))
    (pixels, left, top), lacking = pairing.masks(pairing.objects(0)).objects
    assert (left, top, pixels.shape, pixels.all(), lacking.reason) == (
        40,
        30,
        (60, 80),
        True,
        "no_mask",
    )


def test_other_things_are_refused(tmp_path):
    write(tmp_path, {"a.png": None, "config.yaml": "top: 5"})
    for path, message in ((tmp_path, "no YOLO labels"), (tmp_path / "config.yaml", "not a YOLO")):
        with pytest.raises(SelsearchError, match=message):
            open_annotations(yolo=path)


def test_results_go_by_stems_and_need_the_images_sizes(selsearch, tmp_path):
    write(tmp_path / "set", {"images/007.png": None, "labels/007.txt": LABEL})
    (tmp_path / "found.json").write_text(json.dumps([{"image_id": 7, "bbox": [40, 30, 80, 60]}]))
    command = "eval", tmp_path / "found.json", "--yolo", tmp_path / "set", "--json"
    assert json.loads(selsearch(*command).stdout)["mabo"] == pytest.approx(1)
    (tmp_path / "set/images/007.png").unlink()
    assert "needs the size of 007" in selsearch(*command, status=1).stderr


@pytest.mark.parametrize("given", ["cars", "signs/data.yaml"])
def test_real_sets_equal_their_coco_form(shared_data, given):
    folder = shared_data / "scenes" / given.partition("/")[0]
    yolo = all_examples(None, open_annotations(yolo=shared_data / "scenes" / given))
    coco = all_examples(None, open_annotations(coco=folder / "instances.json"))
    expected = {str(one): one.objects for one in coco}
    assert len(yolo) == len(expected) > 10
    for one in yolo:
        assert one.objects.classes == expected[str(one)].classes
        assert np.allclose(one.objects.boxes, expected[str(one)].boxes, atol=0.51)
