"""Every command gets its objects by one rule: by name, checked by size, in the displayed frame."""

import io
import json
import pickle
import re
import shutil
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from selsearch_cli import list_images, open_annotations
from selsearch_cli.annotations.base import Masks
from selsearch_cli.annotations.examples import all_examples, draw_examples
from selsearch_cli.annotations.pairing import pair
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.images.geometry import read_geometry

pytestmark = pytest.mark.usefixtures("in_this_process")

RED = (200, 20, 20)
WIDE, NARROW = (120, 30, 190, 70), (10, 20, 70, 60)  # the second fits the image in both frames
LABEL_STUDIO = {"info": {"contributor": "Label Studio"}}


def card(path, box, orientation=1, colour=RED):
    """Save a 200 × 150 image with a rectangle. Returns it as it is stored and as displayed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image, exif = Image.new("RGB", (200, 150), "grey"), Image.Exif()
    image.paste(colour, box)
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    with Image.open(path) as saved:
        return image, ImageOps.exif_transpose(saved)


def red_of(image):
    return (np.asarray(image) == RED).all(axis=2)


def box_of(image):
    return list(Image.fromarray(red_of(image)).getbbox())


def coco(path, records, outlined=False, **extras):
    """`records` are each image's name, stated size and box."""
    images, annotations = [], []
    for id, (name, (width, height), (x0, y0, x1, y1)) in enumerate(records):
        images.append({"id": id, "file_name": name, "width": width, "height": height})
        annotations.append({"image_id": id, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]})
        annotations[-1]["segmentation"] = [[x0, y0, x1, y0, x1, y1, x0, y1]] * outlined
    path.write_text(json.dumps({"images": images, "annotations": annotations, **extras}))
    return path


def boxes_of(folder, path, **options):
    examples = all_examples(list_images([folder]), open_annotations(coco=path, **options))
    return [np.rint(example.objects.boxes[0]).tolist() for example in examples]


@pytest.mark.parametrize("box", [WIDE, NARROW])
@pytest.mark.parametrize("habit", ["displayed", "stored", "Label Studio", "no sizes"])
def test_the_frame_is_found_for_every_orientation(tmp_path, caplog, habit, box):
    cards = {f"{n}.png": card(tmp_path / f"{n}.png", box, n) for n in range(1, 9)}
    records = []
    for name, (stored, shown) in cards.items():
        size = {"displayed": shown.size, "no sizes": (0, 0)}.get(habit, stored.size)
        records.append((name, size, box_of(stored if habit in ("stored", "no sizes") else shown)))
    path = coco(tmp_path / "a.json", records, outlined=True)
    assert boxes_of(tmp_path, path) == [box_of(shown) for _, shown in cards.values()]
    assert ("turned to match" in caplog.text) == (habit in ("stored", "no sizes"))
    pairing = pair(list_images([tmp_path]), open_annotations(coco=path))
    for image, (_, shown) in zip(pairing, cards.values(), strict=True):
        ((pixels, left, top),) = pairing.masks(image).objects
        assert [left, top, left + pixels.shape[1], top + len(pixels)] == box_of(shown)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_masks_are_turned_with_their_boxes(tmp_path, orientation):
    card(tmp_path / "a.png", WIDE, orientation)
    mask = np.random.default_rng(0).random((150, 200)) < 0.5
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    counts = np.diff(edges, prepend=0, append=mask.size).tolist()
    content = json.loads(coco(tmp_path / "a.json", [("a.png", (200, 150), WIDE)]).read_text())
    content["annotations"][0]["segmentation"] = {"size": [150, 200], "counts": counts}
    (tmp_path / "a.json").write_text(json.dumps(content))
    expected = Image.fromarray(mask)
    expected.getexif()[ExifTags.Base.Orientation] = orientation
    annotations = open_annotations(coco=tmp_path / "a.json", frame="stored")
    pairing = pair(list_images([tmp_path]), annotations)
    (turned,) = pairing.masks(pairing.objects(0)).objects
    assert np.array_equal(turned.pixels, ImageOps.exif_transpose(expected))


def test_a_blank_image_needs_the_maker_or_the_user_to_say_the_frame(tmp_path):
    card(tmp_path / "a.png", NARROW, 6, colour="grey")
    records = [("a.png", (200, 150), NARROW)]
    path = coco(tmp_path / "a.json", records)
    with pytest.raises(SelsearchError, match="--frame stored or --frame displayed"):
        boxes_of(tmp_path, path)
    assert boxes_of(tmp_path, path, frame="stored") == [[90, 10, 130, 70]]
    assert boxes_of(tmp_path, path, frame="displayed") == [list(NARROW)]
    assert boxes_of(tmp_path, coco(path, records, **LABEL_STUDIO)) == [list(NARROW)]


def test_label_studio_stretches_polygons_to_the_stored_size(tmp_path):
    stored, shown = card(tmp_path / "a.png", WIDE, 6)
    stretched = (np.array(box_of(shown)) / (shown.size * 2) * (stored.size * 2)).tolist()
    path = coco(tmp_path / "a.json", [("a.png", stored.size, stretched)], True, **LABEL_STUDIO)
    assert boxes_of(tmp_path, path) == [box_of(shown)]
    pairing = pair(list_images([tmp_path]), open_annotations(coco=path))
    assert next(pairing.masks(pairing.objects(0)).objects).pixels.sum() == red_of(shown).sum()


@pytest.fixture(scope="module")
def job(tmp_path_factory, selsearch):
    """Six images that EXIF turns, and their proposals."""
    folder = tmp_path_factory.mktemp("job")
    for number in range(6):
        stored, shown = card(folder / "train" / f"{number}.png", NARROW, 6)
    selsearch("run", folder / "train", "-c", "single", "-j", 1, "-o", folder / "a.h5")
    return folder, {"stored": box_of(stored), "displayed": box_of(shown)}


@pytest.mark.parametrize("frame", ["stored", "displayed"])
def test_eval_show_and_export_agree_on_the_frame_and_the_sizes(selsearch, job, tmp_path, frame):
    folder, boxes = job
    sizes = [(200, 150)] * 4 + [(199, 151), (400, 300)]
    path = coco(
        tmp_path / "a.json", [(f"{n}.png", size, boxes[frame]) for n, size in enumerate(sizes)]
    )
    given = folder / "a.h5", "--coco", path
    result = selsearch("eval", *given, "--json")
    figures = json.loads(result.stdout)
    assert figures["mabo"] > 0.9 and figures["images"] == 5
    assert (
        figures["left_out"]["reasons"] == {"other_size": 1} and "5.png as 400×300" in result.stderr
    )
    assert ("turned to match" in result.stderr) == (frame == "stored")
    selsearch("show", *given, "4", "-o", tmp_path / "a.png")
    assert "400×300" in selsearch("show", *given, "5", "-o", tmp_path / "b.png", status=1).stderr
    out = tmp_path / "out.pkl"
    result = selsearch("export", *given, "--format", "mmdet2", "-o", out, status=3)
    *exported, other = pickle.loads(out.read_bytes(), encoding="latin1")
    assert all(abs(rows[:, :4] - boxes[frame]).max(axis=1).min() <= 2 for rows in exported)
    assert len(other) == 0 and "400×300" in result.stderr
    selsearch("export", *given, "--format", "coco", "-o", tmp_path / "out.json", status=3)
    both = selsearch("eval", tmp_path / "out.json", *given, "--json").stdout
    assert [one["mabo"] for one in json.loads(both)["files"]] == [figures["mabo"]] * 2
    drawn = draw_examples(list_images([folder / "train"]), open_annotations(coco=path), 9, 0)
    assert drawn.left_out.figures() == figures["left_out"]
    examples = [*drawn.training, *drawn.held_out]
    assert [one.objects.boxes.tolist() for one in examples] == [[boxes["displayed"]]] * 5


def test_detections_are_scored_in_the_displayed_frame(selsearch, job, tmp_path):
    folder, boxes = job
    path = coco(tmp_path / "a.json", [("0.png", (200, 150), boxes["stored"])])
    found = [{"image": "0.png", "label": "1", "score": 1, "box": boxes["displayed"]}]
    (tmp_path / "found.json").write_text(json.dumps(found))
    command = "detector", "eval", tmp_path / "found.json", "--coco", path, "--json"
    figures = json.loads(selsearch(*command, "--images", folder / "train").stdout)
    assert figures["map"] == 1 and figures["left_out"]["objects"] == 0


def test_boxes_far_outside_tell_of_another_size_where_none_is_stated(tmp_path):
    card(tmp_path / "a.png", WIDE)
    path = coco(tmp_path / "a.json", [("a.png", (0, 0), (0, 0, right, 9)) for right in (210, 400)])
    near, far = pair(list_images([tmp_path]), open_annotations(coco=path))
    assert not near.problem and "reach to x = 400" in far.problem


def test_label_studio_renames_what_is_uploaded(tmp_path):
    card(tmp_path / "cat-1.png", WIDE)
    path = coco(tmp_path / "a.json", [("images\\4\\0a1b2c3d-cat-1.png", (200, 150), WIDE)])
    assert boxes_of(tmp_path, path) == [list(WIDE)]


def test_the_flat_names_of_our_data_sets_find_their_images(tmp_path):
    for name in ("a/1.png", "b/1.png", "c/1.png", "d/c__1.png"):
        card(tmp_path / name, WIDE)
    records = [(f"{name}__1.jpg", (200, 150), WIDE) for name in "bac"]
    annotations = open_annotations(coco=coco(tmp_path / "a.json", records))
    assert pair(list_images([tmp_path]), annotations).positions == {0: 1, 1: 0, 2: 3}
    for listing in (list_images([tmp_path / "a"]), list_images([tmp_path / "b"])):
        with pytest.raises(SelsearchError, match="No image"):
            pair(listing, annotations)


def test_two_labellers_of_one_image_stay_on_one_side_of_the_split(tmp_path):
    for number in range(5):
        card(tmp_path / f"images/{number}.png", WIDE)
    names = [f"..\\..\\media\\upload\\4\\{number}.png" for number in range(5)]
    path = coco(tmp_path / "a.json", [(name, (200, 150), WIDE) for name in names * 2])
    drawn = draw_examples(list_images([tmp_path / "images"]), open_annotations(coco=path), 9, 0)
    assert [len(one.objects.boxes) for one in (*drawn.training, *drawn.held_out)] == [2] * 5


@pytest.mark.parametrize(
    "name", ["val2017/000000000009.jpg", "val2014/COCO_val2014_000000000009.jpg"]
)
def test_lvis_names_an_image_of_2017_by_its_name_of_2014(tmp_path, name):
    card(tmp_path / name, WIDE)
    url = "http://images.cocodataset.org/val2017/000000000009.jpg"
    image = {"id": 9, "file_name": "COCO_val2014_000000000009.jpg", "coco_url": url}
    (tmp_path / "a.json").write_text(json.dumps({"images": [image]}))
    listing = list_images([(tmp_path / name).parent])
    assert pair(listing, open_annotations(coco=tmp_path / "a.json")).positions == {0: 0}


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_annotations_with_other_images_of_the_same_names(selsearch, job, tmp_path, kind):
    folder, _ = job
    theirs = tmp_path / "images" / "0.png"
    card(theirs, WIDE)
    path = tmp_path
    if kind == "coco":
        path = coco(tmp_path / "a.json", [("0.png", (150, 200), NARROW)])
    elif kind == "voc":
        corners = "<xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>190</ymax>"
        xml = f"<annotation><object><name>a</name><bndbox>{corners}</bndbox></object></annotation>"
        (tmp_path / "0.xml").write_text(xml)
    else:
        theirs.with_suffix(".txt").write_text("0 .5 .5 .2 .2")
    command = "eval", folder / "a.h5", f"--{kind}", path, "--frame", "displayed"
    assert f"{theirs} differs from {folder}/train/0.png" in selsearch(*command).stderr
    shutil.copy(folder / "train/0.png", theirs)
    assert "belong together" not in selsearch(*command).stderr
    ImageOps.exif_transpose(Image.open(folder / "train/0.png")).save(theirs)
    assert "belong together" not in selsearch(*command).stderr


def test_a_true_copy_may_lie_in_another_split(job, tmp_path, caplog):
    folder, _ = job
    path = coco(tmp_path / "a.json", [("val/0.png", (150, 200), NARROW)])
    card(tmp_path / "val/0.png", WIDE)
    with pytest.raises(SelsearchError, match="another split"):
        pair(list_images([folder / "train"]), open_annotations(coco=path))
    shutil.copy(folder / "train/0.png", tmp_path / "val")
    assert pair(list_images([folder / "train"]), open_annotations(coco=path)).positions == {0: 0}
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "warns"), [("instances_val2017.json", True), ("train.json", False), ("a.json", False)]
)
def test_a_path_that_names_another_split(job, caplog, name, warns):
    folder, _ = job
    path = coco(folder / name, [("0.png", (150, 200), NARROW)])
    pair(list_images([folder / "train"]), open_annotations(coco=path))
    assert (f"{name} seems to be of the split 'val', but {folder}/train" in caplog.text) == warns


@pytest.mark.parametrize("kind", ["coco", "voc", "yolo"])
def test_any_value_in_any_place_is_read_left_out_or_refused(tmp_path, kind):
    card(tmp_path / "a.png", WIDE, 6)
    path = coco(tmp_path / "a.json", [("a.png", (200, 150), WIDE)] * 2, True)
    text = path.read_text()
    if kind == "voc":
        path, size = tmp_path / "a.xml", "<size><width>200</width><height>150</height></size>"
        corners = "<xmin>1</xmin><ymin>2</ymin><xmax>190</xmax><ymax>9</ymax>"
        one = f"<object><name>1</name><bndbox>{corners}</bndbox></object>"
        text = f"<annotation>{size}{one}</annotation>"
    elif kind == "yolo":
        path, text = tmp_path / "a.txt", "0 0.2 0.2 0.6 0.2 0.6 0.6\n1 0.5 0.5 0.1 0.1"
    values = [
        "null",
        "[]",
        "[[]]",
        "{}",
        '"x"',
        '"\\u0000"',
        "-1",
        "0",
        "1e30",
        "1e308",
        "NaN",
        "true",
    ]
    listing, n_read = list_images([tmp_path]), 0
    for place in re.finditer(r'\[[\d, ]+\]|[\d.]+|"a.png"', text):
        for value in values:
            path.write_text(text[: place.start()] + value + text[place.end() :])
            with suppress(SelsearchError):
                given = {kind: path if kind == "coco" else tmp_path}
                pairing = pair(listing, open_annotations(**given, frame="stored"))
                for image in pairing:
                    assert np.isfinite(image.areas).all() and (image.areas > 0).all()
                    n_read += len(image.boxes)
                    if isinstance(masks := pairing.masks(image), Masks):
                        assert len(list(masks.objects)) == len(image.boxes)
    assert n_read


@pytest.mark.parametrize(("bands", "orientation"), [(3, 1), (3, 3), (3, 6), (5, None)])
def test_a_tiff_is_measured_without_decoding_it(monkeypatch, bands, orientation):
    file, samples = io.BytesIO(), np.zeros((20, 30, bands), np.uint8)
    tifffile.imwrite(file, samples, extratags=[(274, "H", 1, orientation)] if orientation else [])
    decoded = read_image(file.getvalue())
    monkeypatch.setattr("selsearch_cli.images.geometry.read_image", None)
    file.seek(0)
    assert read_geometry(file) == (*decoded.pixels.shape[1::-1], decoded.orientation)


def test_headers_give_the_size_and_turn_of_the_decoded_image(shared_data):
    images = list_images([shared_data / "formats"])
    assert len(images) > 100
    for image in images:
        decoded = read_image(str(image))
        with image.open() as file:
            assert read_geometry(file) == (*decoded.pixels.shape[1::-1], decoded.orientation), image
