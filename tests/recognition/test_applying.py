"""Applying a model to many images, with a finder that boxes an image's bright pixels."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from selsearch_cli import list_images, open_annotations
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.recognition.applying import apply_model
from selsearch_cli.recognition.finder import Finder, Found

pytestmark = pytest.mark.usefixtures("in_this_process", "folder")


class Bright(Finder):
    """It notes each image that it looks at in a file, since it may be a copy in a worker."""

    description, mark = "a list of spots", b"\t\t\n"

    def __init__(self, stop_at=None, **options):
        self.classes, self.files, self.options = ("dark", "spot"), {"model": Path("model")}, options
        self.stop_at = stop_at
        Path("seen").write_text("")

    @property
    def seen(self):
        return Path("seen").read_text().split()

    def prepare(self):
        pass

    def find(self, pixels, image, digest):
        if image.name == self.stop_at:
            raise KeyboardInterrupt
        Path("seen").write_text(" ".join([*self.seen, image.name]))
        y, x = np.nonzero(pixels[..., 0] > 128)
        boxes = np.array([[x.min(), y.min(), x.max() + 1, y.max() + 1], [0, 0, 2, 2]])
        return Found(boxes, np.array([1, 0]), np.array([2.5, -1]), np.array([0.75, 0.25]), len(x))

    def chosen(self, found, as_labels):
        return found.only(found.confidence > 0.5 * as_labels)

    def entries(self, name, found):
        yield {"image": name, "box": found.boxes[0].tolist(), "pixels": found.notes}


def draw(path, left, **options):
    pixels = np.zeros((20, 40), np.uint8)
    pixels[5:15, left : left + 8] = 255
    Image.fromarray(pixels).save(path, **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Path("model").write_text("one")
    for number in range(4):
        draw(f"images/{number}.png", 4 * number)


def apply(finder, output="out.json", inputs="images", **options):
    return apply_model(finder, list_images([inputs]), output, jobs=1, **options)


def interrupt(name="3.png", **options):
    with pytest.raises(KeyboardInterrupt):
        apply(Bright(stop_at=name), **options)


def lefts():
    return {one["image"]: one["box"][0] for one in json.loads(Path("out.json").read_text())}


def coco(ids=(0, 1, 2, 3), categories=("Spot", "dark"), **size):
    images = [{"id": 10 + number, "file_name": f"{number}.png", **size} for number in ids]
    named = [{"id": id, "name": name} for id, name in enumerate(categories, 7)]
    objects = [{"image_id": 10 + ids[0], "category_id": 7, "bbox": [1, 1, 5, 5]}]
    parts = {"images": images, "categories": named, "annotations": objects}
    Path("coco.json").write_text(json.dumps(parts))
    return open_annotations(coco="coco.json")


def test_only_new_and_changed_images_are_looked_at_again():
    interrupt()
    assert not Path("out.json").exists()
    draw("images/1.png", 30)
    Path("images/2.png").write_bytes(Path("images/2.png").read_bytes())
    Path("images/0.png").unlink()
    assert not apply(finder := Bright()).failures
    assert sorted(finder.seen) == ["1.png", "3.png"]
    assert list(lefts().items()) == [("1.png", 30), ("2.png", 8), ("3.png", 12)]
    assert not Path("out.json.resume").exists()


def test_members_of_an_archive_resume():
    with zipfile.ZipFile("all.zip", "w") as archive:
        for number in range(4):
            archive.write(f"images/{number}.png", f"{number}.png")
    names = list_images(["all.zip"]).names
    interrupt(names[2], inputs="all.zip")
    apply(finder := Bright(), inputs="all.zip")
    assert finder.seen == names[2:]
    assert lefts() == dict(zip(names, (0, 4, 8, 12), strict=True))


def test_work_of_another_model_or_other_options_is_neither_used_nor_lost():
    interrupt()
    with pytest.raises(SelsearchError, match="differs from this in its top"):
        apply(Bright(top=3))
    Path("model").write_text("two")
    with pytest.raises(SelsearchError, match="differs from this in its model"):
        apply(Bright())
    shutil.copytree("out.json.resume", "kept.json.resume")
    apply(finder := Bright(), overwrite=True)
    assert len(finder.seen) == 4
    Path("model").write_text("one")
    apply(finder := Bright(), "kept.json")
    assert finder.seen == ["3.png"]


def test_failed_images_alone_are_tried_again():
    Path("images/1.png").write_text("broken")
    assert [Path(name).name for name in apply(Bright()).failures] == ["1.png"]
    assert list(lefts()) == ["0.png", "2.png", "3.png"]
    draw("images/1.png", 4)
    assert not apply(finder := Bright()).failures
    assert finder.seen == ["1.png"] and len(lefts()) == 4


def test_a_run_that_ended_with_failures_is_not_in_a_new_models_way():
    Path("images/1.png").write_text("broken")
    apply(Bright())
    Path("model").write_text("two")
    apply(finder := Bright())
    assert len(finder.seen) == 3


def test_the_output_stays_if_every_image_fails():
    apply(Bright())
    for path in Path("images").iterdir():
        path.write_text("broken")
    with pytest.raises(SelsearchError, match="Every image failed"):
        apply(Bright())
    assert len(lefts()) == 4


def test_coco_results_have_the_ids_of_the_annotations():
    apply(finder := Bright(), format="coco", annotations=coco((2, 1)))
    assert finder.seen == ["1.png", "2.png"]
    first, second, *others = json.loads(Path("out.json").read_text())
    spot = {"category_id": 7, "bbox": [4, 5, 8, 10], "score": 2.5, "confidence": 0.75}
    assert first == {"image_id": 11, **spot}
    assert second["category_id"] == 8 and [one["image_id"] for one in others] == [12, 12]


def test_coco_results_follow_annotations_of_the_stored_pixels():
    exif = Image.Exif()
    exif[0x0112] = 6
    draw("images/1.png", 4, exif=exif)
    annotations = coco((1,), width=40, height=20)
    annotations.frame = "stored"
    apply(Bright(), format="coco", annotations=annotations)
    assert json.loads(Path("out.json").read_text())[0]["bbox"] == [4, 5, 8, 10]


def test_classes_without_a_category(caplog):
    apply(Bright(), format="coco", annotations=coco(categories=["spot"]))
    assert {one["category_id"] for one in json.loads(Path("out.json").read_text())} == {7}
    assert "no category for 1 class, such as 'dark'" in caplog.text
    with pytest.raises(SelsearchError, match="categories like 'cat'"):
        apply(Bright(), format="coco", annotations=coco(categories=["cat"]))


def test_yolo_labels_take_the_likely_objects():
    interrupt(output="set", format="yolo")
    apply(finder := Bright(), "set", format="yolo")
    assert finder.seen == ["3.png"]
    assert yaml.safe_load(Path("set/data.yaml").read_text())["names"] == {0: "dark", 1: "spot"}
    (labels,) = Path("set").glob("labels/*/2.txt")
    assert list(map(float, labels.read_text().split())) == [1, 0.3, 0.5, 0.2, 0.5]
    assert len(list(Path("set").glob("images/*/*.png"))) == 4


@pytest.mark.parametrize(
    ("output", "format", "error", "message"),
    [
        ("out.json", "coco", UsageError, "need the image and category ids"),
        ("out.json", "yolo-seg", UsageError, "no format"),
        ("model", "json", SelsearchError, "also an input"),
        ("model", "yolo", SelsearchError, "is a file"),
        (".", "yolo", SelsearchError, "holds the images"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(output, format, error, message):
    with pytest.raises(error, match=message):
        apply(finder := Bright(), output, format=format)
    assert not finder.seen
