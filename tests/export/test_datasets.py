"""Data sets: every image's labels must lie on its object, as any loader reads that image."""

import csv
import errno
import json
import pickle
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from stored import store_proposals

from selsearch_cli import Proposals, list_images, load_config, open_proposals
from selsearch_cli.export.datasets import Objects, entries_of, write_dataset
from selsearch_cli.export.formats import DATASETS, FORMATS, Table
from selsearch_cli.export.formats import Image as Rows
from selsearch_cli.export.originals import Original
from selsearch_cli.sources.mapping import ImageMapper

pytestmark = pytest.mark.usefixtures("in_this_process")


def bright(path):
    """Where the object is, as Pillow and OpenCV both read the file."""
    by_pillow = np.asarray(Image.open(path).convert("L")) > 128
    by_opencv = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE) > 128
    assert np.array_equal(by_pillow, by_opencv)
    return by_pillow


def iou(first, second):
    return np.logical_and(first, second).sum() / np.logical_or(first, second).sum()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def label_of(image):
    return image.parents[2] / "labels" / image.parent.name / f"{image.stem}.txt"


def segment_of(rings, name):
    with open_proposals(rings.file) as file:
        return file[name].segment(rings.box)


@pytest.fixture
def export(selsearch, rings, tmp_path):
    def run(format, *options, output="out", status=0):
        arguments = "--format", format, *rings.selection, *options, "-o", tmp_path / output
        return selsearch("export", rings.file, *arguments, status=status).stderr

    return run


@pytest.fixture
def scored(tmp_path):
    """Two images with four boxes each: whole, an object, its near twin, and an unsure one."""
    boxes = np.int32([[0, 0, 60, 40], [10, 10, 30, 30], [11, 10, 30, 30], [40, 5, 50, 15]])
    found = Proposals(
        boxes, np.float32([4, 3, 2, 1]), 60, 40, load_config("single", regions=False),
        confidence=np.float32([1, 0.8, 0.6, 0.2]),
    )  # fmt: skip
    unsure = replace(found, confidence=np.zeros(4, np.float32))
    (tmp_path / "photos").mkdir()
    for name in ("1.png", "2.png"):
        Image.new("RGB", (60, 40)).save(tmp_path / "photos" / name)
    store_proposals(tmp_path / "p.h5", {"1.png": found, "2.png": unsure}, tmp_path / "photos")
    images = [{"id": 10 * n, "file_name": f"{n}.png"} for n in (1, 2)]
    (tmp_path / "c.json").write_text(json.dumps({"images": images}))
    return tmp_path / "p.h5"


def test_yolo(export, rings, tmp_path):
    said = export("yolo")
    assert "12 images, 12 boxes" in said and "broken.jpg" in said
    data = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert data == {"train": "images/train", "val": "images/val", "names": {0: "object"}}
    train, val = (list((tmp_path / "out" / data[key]).iterdir()) for key in ("train", "val"))
    assert len(train) > len(val) > 0
    assert len({image.stem.lower() for image in train + val}) == len(rings.names)
    for image in train + val:
        assert image.suffix in (".jpg", ".png") and np.array_equal(bright(image), rings.mask)
        assert label_of(image).read_text() == "0 0.7 0.5 0.4 0.66667\n"
    originals = set(contents(rings.folder).values())
    assert sum(image.read_bytes() in originals for image in train + val) == 3  # the plain ones


def test_yolo_seg(export, rings, tmp_path):
    export("yolo-seg")
    (label,) = (tmp_path / "out").glob("labels/*/deep.txt")
    first, *points = np.loadtxt(label)
    ring = np.rint(np.reshape(points, (-1, 2)) * (160, 96)).astype(np.int32)
    assert first == 0 and len(ring) < 60
    assert (
        iou(cv2.fillPoly(np.zeros((96, 160), np.uint8), [ring], 1), segment_of(rings, "deep.png"))
        > 0.9
    )


@pytest.mark.parametrize(("masks", "least"), [("polygons", 0.98), ("rle", 1)])
def test_pycocotools_loads_a_data_set(export, rings, tmp_path, masks, least):
    said = export("coco-dataset", "--masks", masks, output="out.JSON")
    assert "2 of these images, such as =turned.jpg, are turned" in said
    truth = COCO(tmp_path / "out.JSON")
    assert sorted(image["file_name"] for image in truth.imgs.values()) == sorted(rings.names)
    assert len(truth.anns) == len(rings.names) and truth.getCatIds("object") == [1]
    for one in truth.anns.values():
        expected = segment_of(rings, truth.imgs[one["image_id"]]["file_name"])
        assert one["bbox"] == [80, 16, 64, 64] and one["area"] == expected.sum()
        assert iou(truth.annToMask(one), expected) >= least
        assert "confidence" not in one  # the paper's order has none


def test_a_coco_folder_has_upright_copies(export, rings, tmp_path):
    assert "turned by" not in export("coco-dataset", "--masks", "none")
    truth = COCO(tmp_path / "out/annotations/instances_default.json")
    assert sorted(image["original_name"] for image in truth.imgs.values()) == sorted(rings.names)
    for image in truth.imgs.values():
        assert (image["width"], image["height"]) == (160, 96)
        path = tmp_path / "out/images/default" / image["file_name"]
        assert np.array_equal(bright(path), rings.mask)
    assert not any("segmentation" in one for one in truth.anns.values())


def test_crops(export, rings, tmp_path):
    export("crops")
    rows = list(csv.DictReader((tmp_path / "out/crops.csv").read_text("utf-8").splitlines()))
    assert {row["image"] for row in rows} == {name.replace("=", "./=") for name in rings.names}
    for row in rows:
        assert [int(row[side]) for side in ("x0", "y0", "x1", "y1")] == rings.box
        assert np.array_equal(bright(tmp_path / "out" / row["file"]), rings.mask[16:80, 80:144])


def test_images_in_an_archive_and_a_video(selsearch, rings, tmp_path):
    with tarfile.open(tmp_path / "s.tar.gz", "w:gz") as archive:
        for name in ("deep.png", "a.jpg", "=turned.jpg"):
            archive.add(rings.folder / name, name)
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (160, 96))
    for _ in range(2):
        video.write(cv2.imread(str(rings.folder / "a.png")))
    video.release()
    file, out = tmp_path / "p.h5", tmp_path / "out"
    inputs = tmp_path / "s.tar.gz", tmp_path / "v.avi"
    selsearch("run", *inputs, "-c", "single", "--every", 1, "-j", 1, "-o", file)
    selsearch("export", file, "--format", "yolo", "-j", 1, "-o", out)
    images = {path.name: path for path in out.glob("images/*/*")}
    assert len(images) == 5 and "v.avi__000000001.jpg" in images
    assert images["s.tar.gz__a.jpg"].read_bytes() == (rings.folder / "a.jpg").read_bytes()
    assert all(np.array_equal(bright(path), rings.mask) for path in images.values())
    said = selsearch("export", file, "--format", "coco-dataset", "-o", tmp_path / "o.json").stderr
    assert "in a container" in said


def test_workers_write_the_same(export, tmp_path):
    export("yolo-seg", output="one")
    export("yolo-seg", "-j", 2, output="two")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("format", DATASETS)
def test_a_selection_may_leave_no_box(selsearch, rings, tmp_path, format, jobs):
    options = "--format", format, "--max-area", 1e-6, "-j", jobs, "-o", tmp_path / "out"
    said = selsearch("export", rings.file, "--allow-failures", *options).stderr
    assert "12 images, 0 boxes" in said and "12 images have no box" in said


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_first_image_that_fails_leaves_the_others(rings, tmp_path, jobs):
    images = list(list_images([rings.folder]).only(rings.names[:3]))

    def load(entry):
        if entry.position == 0:
            raise OSError("out of reach")
        return Objects(Original(entry.image, 160, 96), np.array([rings.box]), np.zeros(1, int))

    mapper, form = ImageMapper(jobs), DATASETS["yolo"](tmp_path / "out", ["object"])
    assert write_dataset(form, entries_of(images, range(3)), load, mapper) == [1, 1]
    assert list(mapper.failures) == [str(rings.folder / images[0].name)]


def test_a_data_set_has_a_selection_by_default(selsearch, scored, tmp_path):
    command = "export", scored, "--format", "coco-dataset", "-o", tmp_path / "o.json"
    said = selsearch(*command).stderr
    assert "--max-overlap" in said and "no masks" in said
    boxes = [one["bbox"] for one in COCO(tmp_path / "o.json").imgToAnns[1]]
    assert [10, 10, 20, 20] in boxes and [11, 10, 19, 20] not in boxes
    assert [0, 0, 60, 40] not in boxes
    said = selsearch(*command, "--min-confidence", 0.5, "--coco", tmp_path / "c.json").stderr
    assert "1 image has no box" in said
    truth = COCO(tmp_path / "o.json")
    assert list(truth.imgs) == [10, 20]
    assert [(one["score"], one["confidence"]) for one in truth.anns.values()] == [
        (1, 1), (0.8, 0.8), (0.6, 0.6),
    ]  # fmt: skip


@pytest.mark.parametrize("format", ["csv", "coco", "detectron2", "detectron", "mmdet3"])
def test_other_formats_select_and_carry_the_confidence(selsearch, scored, tmp_path, format):
    out = tmp_path / "out"
    command = "export", scored, "--format", format, "--coco", tmp_path / "c.json", "-o", out
    selsearch(*command)
    selection = "--min-confidence", 0.1, "--max-overlap", 0.5, "--max-area", 0.9, "--top", 2
    assert "2 images, 2 boxes" in selsearch(*command, *selection).stderr
    if format == "csv":
        assert out.read_text().startswith("image,rank,x0,y0,x1,y1,score,confidence\n")
        confidence = [float(row["confidence"]) for row in csv.DictReader(out.open())]
    elif format == "coco":
        confidence = [row["confidence"] for row in json.loads(out.read_text())]
    elif format == "mmdet3":
        confidence = pickle.loads(out.read_bytes())["photos/1.png"]["confidence"]
    else:
        confidence = pickle.loads(out.read_bytes())["confidence"][0]
    assert list(confidence) == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("yolo", ["--min-confidence", 0.5], "no confidence"),
        ("csv", ["--min-confidence", 0.5], "no confidence"),
        ("yolo", ["--max-overlap", "nan"], "max_overlap"),
        ("yolo", ["--val-share", 1], "less than 1"),
        ("yolo", ["--masks", "rle"], "no option of the yolo format"),
        ("csv", ["--val-share", 0], "no option of the csv format"),
        ("coco-dataset", ["--masks", "png"], "polygons, rle, none"),
    ],
)
def test_wrong_options(export, tmp_path, format, options, message):
    assert message in export(format, *options, status=2)
    assert not list(tmp_path.iterdir())


def test_what_a_data_set_needs(selsearch, scored, tmp_path):
    command = "export", scored, "-o", tmp_path / "out", "--format"
    assert "--no-regions" in selsearch(*command, "yolo-seg", status=2).stderr
    assert "--no-regions" in selsearch(*command, "coco-dataset", "--masks", "rle", status=2).stderr
    said = selsearch("export", scored, "-o", tmp_path, "--format", "yolo", status=1).stderr
    assert "holds the images" in said
    moved = (tmp_path / "photos").rename(tmp_path / "moved")
    assert "--images" in selsearch(*command, "yolo", status=1).stderr
    assert not (tmp_path / "out").exists()
    Image.new("RGB", (40, 60)).save(moved / "2.png")
    assert "60×40" in selsearch(*command, "yolo", "--images", moved, status=3).stderr
    assert [path.name for path in (tmp_path / "out").glob("*/*/*.*")].count("1.txt") == 1
    data = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert data["train"] == data["val"] and (tmp_path / "out" / data["val"] / "1.png").exists()


def test_a_coco_file_needs_no_images_and_many_boxes_earn_a_warning(selsearch, tmp_path):
    boxes, config = np.int32([[0, 0, 9, 9]] * 200), load_config("single", regions=False)
    found = Proposals(boxes, np.linspace(1, 0, 200, dtype=np.float32), 60, 40, config)
    store_proposals(tmp_path / "p.h5", {"a.jpg": found})
    command = "export", tmp_path / "p.h5", "--format", "coco-dataset", "--max-area", 0.5, "-o"
    assert "leaves 200 boxes" in selsearch(*command, tmp_path / "o.json").stderr
    assert len(COCO(tmp_path / "o.json").anns) == 200
    assert "--images" in selsearch(*command, tmp_path / "folder", status=1).stderr


def test_a_search_in_tiles_has_no_default_selection(selsearch, rings, tmp_path):
    file = tmp_path / "p.h5"
    selsearch("run", rings.folder / "a.png", "--object-size", "50:70", "-j", 1, "-o", file)
    command = "export", file, "--format", "yolo-seg", "-o", tmp_path / "out"
    assert "--top" in selsearch(*command, status=2).stderr
    assert "1 image, 2 boxes" in selsearch(*command, "--top", 2).stderr


def test_an_image_edited_after_the_search_is_pointed_out(export, rings, tmp_path):
    copy = shutil.copytree(rings.folder, tmp_path / "copy")
    Image.new("RGB", (160, 96)).save(copy / "a.png")
    Image.new("RGB", (16, 9)).save(copy / "a.jpg")
    said = export("yolo", "--images", copy, status=3)
    assert "a.png has changed" in said and "a.jpg: it is 16×9" in said and "11 images" in said


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["crops", "--max-area", 1, "--top", 2], ["crops"]),
        (["yolo", "--val-share", 0.9], ["yolo-seg"]),
    ],
)
def test_a_second_export_leaves_nothing_outdated(export, tmp_path, first, second):
    export(*first)
    (tmp_path / "out/mine.txt").write_text("mine")
    export(*second)
    export(*second, output="fresh")
    again, fresh = contents(tmp_path / "out"), contents(tmp_path / "fresh")
    del again[".selsearch-export"], fresh[".selsearch-export"]
    assert again == fresh | {"mine.txt": b"mine"}


def test_a_data_set_grows_but_never_mixes_or_loses_an_edit(export, tmp_path):
    def only(name):
        (tmp_path / "list.txt").write_text(name)
        return "--list", tmp_path / "list.txt"

    export("yolo", *only("deep.png\nclear.png"))
    assert "keeps 4 files" in export("yolo", *only("tail.jpg"))
    assert len(list((tmp_path / "out").glob("images/*/*"))) == 3
    assert "val: images/val" in (tmp_path / "out/data.yaml").read_text()
    (label,) = (tmp_path / "out").glob("labels/*/tail.txt")
    for edit in ("0 0.5 0.5 0.1 0.1\n", ""):
        label.write_text(edit)
        before = contents(tmp_path / "out")
        assert "--overwrite" in export("yolo", *only("tail.jpg"), status=1)
        assert "another format" in export("yolo-seg", *only("a.png"), status=1)
        assert contents(tmp_path / "out") == before


def test_a_full_disk_ends_the_export(export, tmp_path, monkeypatch):
    def full(path, data):
        if path.suffix == ".txt":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, data)

    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", full)
    assert "no room left" in export("yolo", status=1)
    assert not list(tmp_path.iterdir())


def test_formats_take_plain_rows_with_classes(rings, tmp_path):
    boxes, labels, scores = (
        np.array([[0.5, 0, 80, 48], [80, 48, 170, 96]]),
        np.array([1, 0]),
        np.ones(2),
    )
    entries = entries_of(list(list_images([rings.folder / "deep.png"])), [0])
    objects = Objects(Original(entries[0].image, 160, 96), boxes, labels, scores)
    for name in ("yolo", "crops", "coco-dataset"):
        format = DATASETS[name](tmp_path / name, ["cat", "../dog"])
        assert write_dataset(format, entries, lambda _: objects, ImageMapper(1)) == [2]
    assert np.allclose(
        np.loadtxt(tmp_path / "yolo/labels/train/deep.txt"),
        [[1, 40.25 / 160, 0.25, 79.5 / 160, 0.5], [0, 0.75, 0.75, 0.5, 0.5]], atol=1e-5,
    )  # fmt: skip
    assert {"_dog/deep_0.png", "cat/deep_1.png"} < contents(tmp_path / "crops").keys()
    truth = COCO(tmp_path / "coco-dataset/annotations/instances_default.json")
    assert [truth.cats[one["category_id"]]["name"] for one in truth.anns.values()] == [
        "../dog",
        "cat",
    ]

    coco = FORMATS["coco"]
    rows = iter([Rows(7, coco.convert(boxes), scores, labels=labels)])
    coco.container.write(tmp_path / "results.json", coco.layout(Table([7], rows, [17, 18])))
    first = json.loads((tmp_path / "results.json").read_text())[0]
    assert first == {"image_id": 7, "category_id": 18, "bbox": [0.5, 0, 79.5, 48], "score": 1}
