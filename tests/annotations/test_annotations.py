import json

import numpy as np
import PIL.Image
import pytest
from pycocotools import mask as run_lengths

from selsearch_cli.annotations.coco import CocoAnnotations
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.omissions import LeftOut
from selsearch_cli.annotations.shapes import run_length_mask
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.errors import SelsearchError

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
        {"xml": XML.replace('"1.0"', '"1.0" encoding="GB2312"'), "encoding": "gb2312"},
        {"xml": XML.replace('"1.0"', '"1.0" encoding="ISO-8859-1"'), "encoding": "latin1"},
        {"xml": XML.replace("<name>person", "<!-- seen --><name><!-- twice -->person")},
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
        ("<name>person", "<difficult>maybe</difficult><name>person", "'maybe'"),
        ("<xmin>11", "<xmin>31", "<xmax> is below <xmin>"),
    ],
)
def test_a_broken_voc_object_is_left_out_and_named(tmp_path, old, new, message):
    (image,) = voc(tmp_path, XML.replace(old, new))
    (omission,) = image.omissions
    assert image.classes == ("café",) and not image.problem
    assert "a.xml, object 1" in omission.note and message in omission.note


@pytest.mark.parametrize("xml", [XML[:-20], XML.replace("annotation>", "annotations>"), ""])
def test_a_broken_voc_file_is_left_out_unless_most_are(tmp_path, xml):
    dataset = voc(tmp_path, xml)
    with pytest.raises(SelsearchError, match=r"1 of 1 image cannot be used: .*a\.xml"):
        LeftOut(dataset, dataset).checked()
    dataset = voc(tmp_path, name="Annotations/b.xml")
    assert str(LeftOut(dataset, dataset).checked()) == (
        "Left out: 1 object marked difficult (--difficult counts them); "
        "1 image that cannot be used."
    )


def test_xml_entities_read_no_file(tmp_path):
    (tmp_path / "note.txt").write_text("private")
    doctype = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{tmp_path}/note.txt">]><annotation>&x;'
    (image,) = voc(tmp_path, XML.replace("<annotation>", doctype).replace("person", "person&x;"))
    assert image.classes == ("person", "café")


def test_cvat_turned_boxes_give_their_bounds(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    (image,) = voc(
        tmp_path, XML.replace("<difficult>1</difficult>", turn).replace("max>5<", "max>9<")
    )
    assert image.boxes[1].tolist() == [0, 4, 6, 7]
    size = {"images": [{"id": 9, "file_name": "b.jpg", "width": 200, "height": 150}]}
    bars = ({"bbox": [90, 5, 20, 140], "attributes": {"rotation": one}} for one in (90, 0, 45))
    boxes = coco(tmp_path, *bars, **size)[0].boxes
    reach = 80 / 2**0.5
    assert boxes[:2].tolist() == [[30, 65, 170, 85], [90, 5, 110, 145]]
    assert boxes[2] == pytest.approx([100 - reach, 75 - reach, 100 + reach, 75 + reach])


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
    split.write_text("c\nb\nd\n")  # as ImageNet's lists, in which some images have no boxes
    dataset = VocAnnotations(tmp_path, "val")
    assert dataset.ids == ["c", "b"] and LeftOut(dataset).figures()["images"] == 1
    split.write_text("c\nd\ne\n")
    with pytest.raises(SelsearchError, match="'d', which has no XML"):
        VocAnnotations(tmp_path, "val")


def test_roboflow_splits_are_folders(tmp_path):
    for name in ("train/a.xml", "valid/b.xml"):
        voc(tmp_path, name=name)
    assert VocAnnotations(tmp_path, "val").names == ["valid/b"]


def drawn(mask, width, height):
    pixels = np.zeros((height, width), bool)
    pixels[mask.top :, mask.left :][: len(mask.pixels), : mask.pixels.shape[1]] = mask.pixels
    return pixels


def test_voc_masks(tmp_path):
    dataset = voc(tmp_path)
    assert dataset.masks(dataset[0]) is None
    numbers = np.zeros((40, 60), np.uint8)
    numbers[3:9, 4:20], numbers[0] = 2, 255
    (tmp_path / "SegmentationObject").mkdir()
    path = tmp_path / "SegmentationObject/a.png"
    PIL.Image.fromarray(numbers).convert("P").save(path)
    (first, second), void = dataset.masks(dataset[0])
    assert first.reason == "no_mask" and void.pixels.sum() == 60
    assert np.array_equal(second.pixels, numbers == 2)
    without_first = voc(tmp_path, XML.replace("30.5", "?"))
    (second,) = without_first.masks(without_first[0]).objects
    assert np.array_equal(second.pixels, numbers == 2)
    for wrong, message in ((numbers // 2 * 3, "does not fit"), (numbers.T, "is 40×60")):
        PIL.Image.fromarray(wrong).save(path)
        with pytest.raises(ValueError, match=message):
            dataset.masks(dataset[0])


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
    masks = [drawn(one, 6, 4) for one in dataset.masks(dataset[0]).objects]
    assert np.array_equal(masks, [mask] * len(kinds))


def test_run_lengths_against_pycocotools_and_cut_anywhere():
    rng = np.random.default_rng(0)
    for _ in range(40):
        height, width = rng.integers(1, 300, 2).tolist()
        mask = np.zeros((height, width), np.uint8, order="F")
        part = mask[rng.integers(height) * rng.integers(2) :, rng.integers(width) :][:150, :9]
        part[:] = rng.random(part.shape) < rng.choice([0.05, 0.95, 1])
        part[0, 0] = 1
        counts = run_lengths.encode(mask)["counts"].decode()
        assert np.array_equal(drawn(run_length_mask(counts, width, height), width, height), mask)
        for end in rng.integers(len(counts), size=5):
            with pytest.raises(ValueError, match="'counts'"):
                run_length_mask(counts[:end], width, height)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"bbox": [1, 2, 3]}, "not x, y, w, h"),
        ({"bbox": [5, 2, 3, float("nan")]}, "not finite"),
        ({"bbox": [5, 2, 3, 0]}, "empty"),
        ({"bbox": [5, 2, 3, 1], "category_id": None}, "neither a whole number"),
        ({"bbox": [5, 2, 3, 1], "image_id": None}, "neither a whole number"),
        ({"segmentation": {"size": [6, 4], "counts": [24]}}, "'size'"),
        ({"segmentation": {"size": [4, 6], "counts": [2, 99]}}, "'counts'"),
        ({"segmentation": {"size": [4, 6], "counts": "5220"}}, "'counts'"),
        ({"segmentation": [[0, 0, 1e12, 0, 3, 3]]}, "far outside"),
    ],
)
def test_a_broken_coco_object_is_left_out_and_named(tmp_path, annotation, message):
    dataset = coco(tmp_path, {"bbox": [1, 1, 2, 2]}, annotation)
    figures = LeftOut(dataset, dataset).checked().figures()
    assert dataset[0].boxes.tolist() == [[1, 1, 3, 3]] and figures["reasons"] == {"unusable": 1}
    assert "a.json" in figures["records"][0] and message in figures["records"][0]


@pytest.mark.parametrize(
    ("annotation", "changes", "message"),
    [
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, {}, "in pixels"),
        ({"bbox": [1, 2, 3]}, {}, "b.jpg.*not x, y, w, h"),
        ({}, {"images": []}, "no 'images'"),
        ({}, {"images": [{"id": 1}]}, "no 'file_name'"),
        ({}, {"images": [{"id": 1, "file_name": name} for name in "ab"]}, "id 1 is also"),
    ],
)
def test_coco_that_is_mostly_broken_is_an_error(tmp_path, annotation, changes, message):
    with pytest.raises(SelsearchError, match=rf"a\.json.*{message}"):
        dataset = coco(tmp_path, annotation, **changes)
        LeftOut(dataset, dataset).checked()
