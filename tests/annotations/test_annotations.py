import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as run_lengths

from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.pairing import check_size
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.matching import match_names

XML = """<?xml version="1.0"?>
<annotation>
  <filename>renamed since.jpg</filename>
  <size><width>60</width><height>40</height></size>
  <object>
    <name>person</name>
    <part><name>head</name><bndbox><xmin>5</xmin><ymin>5</ymin><xmax>6</xmax><ymax>6</ymax></bndbox></part>
    <bndbox><xmin>11</xmin><ymin>1</ymin><xmax>30.5</xmax><ymax>20</ymax></bndbox>
  </object>
  <object>
    <name>café</name><difficult>1</difficult>
    <bndbox><xmin>2</xmin><ymin>3</ymin><xmax>4</xmax><ymax>5</ymax></bndbox>
  </object>
</annotation>
"""


def voc(folder, xml=XML, name="Annotations/a.xml", encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_bytes(xml.encode(encoding))
    return VocAnnotations(folder)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"name": "a.XML"},
        {"xml": "\r\n" + XML.replace("\n", "\r\n")},
        {"xml": "\n" + XML, "encoding": "utf-8-sig"},
        {"xml": XML.replace(">person<", ">\n person\n<").replace(">60<", "> 60.0 <")},
        {"xml": XML.replace("<difficult>1", "<difficult>True").replace("bndbox", "BndBox")},
        {"xml": XML.replace("<annotation>", '<annotation xmlns="urn:x" verified="yes">')},
        {"xml": XML.replace("<ymin>1<", "<ymin>0<")},
        {"xml": XML.replace("<xmin>2<", "<xmin>4<").replace("<xmax>4<", "<xmax>2<")},
    ],
)
def test_voc_as_tools_write_it(tmp_path, options):
    (image,) = voc(tmp_path, **options)
    assert (image.name, image.width, image.height) == ("a", 60, 40)
    assert image.boxes.tolist() == [[10, 0, 30.5, 20], [1, 2, 4, 5]]
    assert image.classes == ("person", "café")
    assert image.ignored.tolist() == [False, True]
    assert image.areas.tolist() == [410, 9]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("30.5", "30,5", "<xmax> is '30,5'"),
        ("30.5", "nan", "<xmax> is 'nan'"),
        ("<ymax>20</ymax>", "", "no <ymax>"),
        ("<name>person</name>", "", "no <name>"),
        ("<difficult>1", "<difficult>maybe", "'maybe'"),
        ("</annotation>", "", "no element found"),
        ("annotation>", "annotations>", "not <annotation>"),
    ],
)
def test_broken_voc_names_the_file_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(SelsearchError, match=rf"a\.xml.*{message}"):
        list(voc(tmp_path, XML.replace(old, new)))


def test_voc_splits_and_image_paths(tmp_path):
    for name in ("b", "scan 1", "c", "._b"):
        voc(tmp_path, name=f"Annotations/{name}.xml")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "JPEGImages").mkdir()
    (tmp_path / "JPEGImages/c.PNG").touch()
    split = tmp_path / "ImageSets/Main/val.txt"
    split.write_bytes(b"\xef\xbb\xbfc -1\r\n\r\nscan 1\r\nB.jpg\r\nc\r\n")
    assert VocAnnotations(tmp_path / "Annotations").ids == ["b", "c", "scan 1"]
    dataset = VocAnnotations(tmp_path, "val")
    assert dataset.ids == ["c", "scan 1", "b"]
    with pytest.raises(SelsearchError, match=r"lacks 2 of the 3 images.*scan 1"):
        all_examples(None, dataset)
    (tmp_path / "JPEGImages/b.jpg").touch()
    (tmp_path / "JPEGImages/scan 1.jpg").touch()
    assert [one.image.name for one in all_examples(None, dataset)] == [
        "c.PNG",
        "scan 1.jpg",
        "b.jpg",
    ]
    with pytest.raises(SelsearchError, match="Splits there: val"):
        VocAnnotations(tmp_path, "test")
    split.write_text("c\nd\n")
    with pytest.raises(SelsearchError, match="'d', which has no XML"):
        VocAnnotations(tmp_path, "val")


def test_voc_masks(tmp_path):
    dataset = voc(tmp_path)
    assert dataset.masks(dataset[0]) is None
    numbers = np.zeros((40, 60), np.uint8)
    numbers[3:9, 4:20], numbers[0] = 2, 255
    (tmp_path / "SegmentationObject").mkdir()
    path = tmp_path / "SegmentationObject/a.png"
    PIL.Image.fromarray(numbers).convert("P").save(path)
    (first, second), void = dataset.masks(dataset[0])
    assert first is None and np.array_equal(second, numbers == 2) and void.sum() == 60
    for wrong, message in ((numbers // 2 * 3, "does not fit"), (numbers.T, "is 40×60")):
        PIL.Image.fromarray(wrong).save(path)
        with pytest.raises(SelsearchError, match=message):
            dataset.masks(dataset[0])


def test_boxes_outside_an_image_of_unstated_size_are_refused(tmp_path):
    dataset = voc(tmp_path, XML.replace("<width>60</width><height>40</height>", ""))
    check_size(dataset[0], 30, 20, dataset)
    with pytest.raises(SelsearchError, match=r"reach to x = 30\.5"):
        check_size(dataset[0], 20, 30, dataset)


def coco(folder, *annotations, encoding="utf-8", **changes):
    content = {
        "images": [
            {"id": 9, "file_name": "b.jpg", "width": 6, "height": 4},
            {"id": 2, "file_name": "a.jpg"},
        ],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 9, "category_id": 1, **one} for one in annotations],
    }
    (folder / "a.json").write_text(json.dumps(content | changes), encoding)
    return CocoAnnotations(folder / "a.json")


def test_coco_as_tools_write_it(tmp_path):
    first, second = coco(
        tmp_path,
        {"bbox": [1, 0.5, 3, 2], "area": 4, "iscrowd": 1, "image_id": 9.0, "category_id": 1.0},
        {"bbox": ["4", "3", "-3", "-2"], "image_id": "9", "category_id": 5, "iscrowd": "0"},
        {"bbox": [0, 0, 1, 1], "image_id": 77},
        encoding="utf-8-sig",
    )
    assert (first.name, first.width, first.height, second.width) == ("b.jpg", 6, 4, 0)
    assert first.boxes.tolist() == [[1, 0.5, 4, 2.5], [1, 1, 4, 3]]
    assert first.classes == ("cat", "5") and first.ignored.tolist() == [True, False]
    assert first.areas.tolist() == [4, 6] and second.boxes.shape == (0, 4)
    assert coco(tmp_path, annotations=None, categories=None).names == ["b.jpg", "a.jpg"]


def test_every_kind_of_coco_mask(tmp_path):
    mask = np.zeros((4, 6), np.uint8, order="F")
    mask[1:3, 1:4] = 1
    square = [1, 1, 4, 1, 4, 3, 1, 3]
    kinds = [
        [square],
        square,
        [[0, 0, 5, 5], square],
        {"size": [4, 6], "counts": [5, 2, 2, 2, 2, 2, 9]},
        {"size": [4, 6], "counts": run_lengths.encode(mask)["counts"].decode()},
    ]
    dataset = coco(tmp_path, *({"segmentation": kind} for kind in kinds))
    assert dataset[0].boxes.tolist() == [[1, 1, 4, 3]] * len(kinds)
    assert np.array_equal(list(dataset.masks(dataset[0]).objects), [mask] * len(kinds))


@pytest.mark.parametrize(
    ("annotation", "changes", "message"),
    [
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, {}, "in pixels"),
        ({"bbox": [1, 2, 3]}, {}, "b.jpg.*not x, y, w, h"),
        ({"bbox": [5, 2, 3, float("nan")]}, {}, "nan"),
        ({"segmentation": {"size": [6, 4], "counts": [24]}}, {}, "'size'"),
        ({"segmentation": {"size": [4, 6], "counts": [2, 99]}}, {}, "'counts'"),
        ({"segmentation": [[0, 0, 1e12, 0, 3, 3]]}, {}, "far outside"),
        ({}, {"images": []}, "no 'images'"),
        ({}, {"images": [{"id": 1}]}, "no 'file_name'"),
        ({}, {"images": [{"id": 1, "file_name": "a"}] * 2}, "id 1 is also"),
    ],
)
def test_broken_coco_names_the_file_and_the_cause(tmp_path, annotation, changes, message):
    with pytest.raises(SelsearchError, match=rf"a\.json.*{message}"):
        list(coco(tmp_path, annotation, **changes))


@pytest.mark.parametrize(
    ("names", "annotated", "expected"),
    [
        (["b.jpg", "c.jpg", "a.JPG"], ["a", "b"], [1, None, 0]),
        (["val/a.jpg"], ["a.jpg"], [0]),
        (["a.jpg"], ["C:\\data\\A.jpeg"], [0]),
        (["x/1.jpg", "y/1.jpg", "z/1.jpg"], ["d/y/1.jpg", "./x/1.jpg"], [1, 0, None]),
        (["a.jpg", "old/a.jpg"], ["a"], [0, None]),
        (["a.jpg", "a.png", "A.jpg"], ["A.jpg", "a.png", "a.jpg"], [2, 1, 0]),
        (["v1.2.jpg", "v1.3.jpg"], ["v1.3", "v1.2"], [1, 0]),
        (["cafe\u0301.jpg"], ["caf\u00e9.jpg"], [0]),
    ],
)
def test_names_match(names, annotated, expected):
    assert match_names(names, annotated, Path("x")) == expected


@pytest.mark.parametrize(
    ("names", "annotated"),
    [(["1.jpg"], ["x/1.jpg", "y/1.jpg"]), (["x/1.jpg", "y/1.jpg"], ["1"])],
)
def test_names_are_never_guessed(names, annotated):
    with pytest.raises(SelsearchError, match=r"x/1\.jpg (or|and) y/1\.jpg"):
        match_names(names, annotated, Path("x"))
