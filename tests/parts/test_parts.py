"""`selsearch parts` on made-up images: a drawn face among clutter."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

from selsearch_cli.boxes import overlaps
from selsearch_cli.errors import SelsearchError
from selsearch_cli.images import read_image
from selsearch_cli.parts.evaluation import equal_error_accuracy, half_splits, localisation
from selsearch_cli.parts.features import extract, reshaped
from selsearch_cli.parts.model import search_boxes
from selsearch_cli.parts.pictures import BLUE
from selsearch_cli.parts.storage import load_model
from selsearch_cli.parts.truth import Truth, read_boxes
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.listing import Listing
from selsearch_cli.view.drawing import GREEN, RED

FIXTURES = Path(__file__).parents[1] / "fixtures"


def picture(seed, face=True, size=(224, 150), centre=None, scale=1):
    """(h, w, 3) clutter, perhaps with a face; and the face's box."""
    rng = np.random.default_rng([seed, face])
    image = cv2.resize(rng.uniform(60, 200, (size[1] // 16, size[0] // 16)), size, None, 0, 0, 2)
    x, y = centre or rng.integers(55, np.subtract(size, 55)).tolist()
    shapes = [(0, 0, 40, 48, 235), (-17, -14, 9, 5, 10), (17, -14, 9, 5, 10), (0, 5, 3, 9, 90)]
    for dx, dy, a, b, level in [*shapes, (0, 27, 18, 4, 30)] * face:
        middle, radii = (x + dx * scale, y + dy * scale), (2 * a * scale, 2 * b * scale)
        cv2.ellipse(image, (middle, radii, 0), level, -1)
    grey = (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)
    return np.dstack([grey] * 3), np.array([x, y, x, y]) + scale * np.array([-40, -48, 40, 48])


def save(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for name, pixels in images.items():
        Image.fromarray(pixels).save(folder / name, compress_level=1)
    return folder


pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture(scope="module")
def made(tmp_path_factory, selsearch, in_this_process):
    root = tmp_path_factory.mktemp("parts")
    faces = {f"{i:02}.png": picture(i) for i in range(30)}
    objects = save(root / "faces", {name: rgb for name, (rgb, _) in faces.items()})
    background = save(root / "other", {f"{i:02}.png": picture(i, False)[0] for i in range(20)})
    rows = [",".join(map(str, [name, *box])) for name, (_, box) in faces.items()]
    (root / "boxes.csv").write_text("\n".join(["file,x0,y0,x1,y1", *rows[2:]]))
    both = objects, "--background", background
    selsearch("parts", "train", *both, "-j", 1, "-o", root / "model.h5")
    return SimpleNamespace(root=root, both=both, model=root / "model.h5", boxes=root / "boxes.csv")


@pytest.fixture
def run(made, selsearch, tmp_path):
    def on(images, *options, status=0):
        folder, output = save(tmp_path / "new", images), tmp_path / "found.json"
        selsearch("parts", "run", made.model, folder, "-j1", "-o", output, *options, status=status)
        return {one.pop("image"): one for one in json.loads(output.read_text())}

    return on


def test_new_faces_are_told_from_clutter_and_placed(run):
    faces = {f"face{i}.png": picture(100 + i) for i in range(6)}
    clutter = {f"none{i}.png": picture(100 + i, False)[0] for i in range(6)}
    found = run({name: rgb for name, (rgb, _) in faces.items()} | clutter)
    assert min(found[name]["score"] for name in faces) > 3 * max(found[n]["score"] for n in clutter)
    assert all(found[name]["present"] for name in faces)
    assert sum(found[name]["present"] for name in clutter) <= 1
    for name, (_, box) in faces.items():
        assert overlaps(box, found[name]["box"]) > 0.6
        assert found[name]["centre"] == pytest.approx((box[:2] + box[2:]) / 2, abs=8)


def test_a_small_face_in_the_middle_is_found_by_a_closer_view(run):
    rgb, box = picture(7, centre=(120, 70), scale=0.45)
    found = run({"small.png": rgb})["small.png"]
    assert found["present"] and overlaps(box, found["box"]) > 0.6


def test_size_and_colour_change_only_the_units(run):
    rgb = picture(200)[0]
    tinted = (rgb + np.array([10, -7, 10])).clip(0, 255).astype(np.uint8)  # of equal brightness
    large = cv2.resize(rgb, None, fx=5, fy=5, interpolation=cv2.INTER_LANCZOS4)
    found = run({"plain.png": rgb, "tinted.png": tinted, "large.png": large})
    plain = found["plain.png"]
    for name, factor in ("tinted.png", 1), ("large.png", 5):
        assert found[name]["score"] == pytest.approx(plain["score"], rel=0.25)
        assert np.divide(found[name]["centre"], factor) == pytest.approx(plain["centre"], abs=2)
        assert overlaps(np.divide(found[name]["box"], factor), plain["box"]) > 0.75


@pytest.mark.parametrize(("width", "height"), [(300, 200), (1, 1), (5000, 2), (3, 700)])
def test_an_image_without_keypoints_has_a_defined_answer(run, width, height):
    blank = {"blank.png": np.full((height, width), 77, np.uint8)}
    centre, box = [width / 2, height / 2], [0, 0, width, height]
    assert run(blank) == {"blank.png": {"score": 0, "present": False, "centre": centre, "box": box}}


def test_the_box_can_be_a_selective_search_box(run):
    rgb, box = picture(300)
    rgb = rgb.repeat(2, 0).repeat(2, 1)
    found = run({"a.png": rgb}, "--box", "search")["a.png"]["box"]
    assert found in search_boxes(rgb).tolist() and overlaps(2 * box, found) > 0.6


def test_a_bad_image_is_reported_and_the_rest_are_kept(run, tmp_path):
    good = {"good.png": picture(1)[0]}
    (save(tmp_path / "new", good) / "bad.jpg").write_text("no image")
    assert list(run(good, status=3)) == list(run(good, "--allow-failures")) == ["good.png"]


def test_training_depends_on_the_seed_and_not_on_the_workers(made, selsearch, tmp_path):
    first = load_model(made.model)
    for options, same in (("-j", 2), True), (("-j", 1, "--seed", 1), False):
        selsearch("parts", "train", *made.both, "-o", tmp_path / "again.h5", *options)
        again = load_model(tmp_path / "again.h5")
        assert np.array_equal(again.layout.means, first.layout.means) == same
        assert np.array_equal(again.appearance.parts, first.appearance.parts) == same


def test_outputs_replace_neither_inputs_nor_other_files(made, selsearch, tmp_path):
    notes, image = tmp_path / "notes.png", made.both[0] / "00.png"
    notes.write_text("[1, 2]")
    before = image.read_bytes()
    for command in ("train", *made.both), *((c, made.model, image) for c in ("run", "show")):
        assert "exists and is not" in selsearch("parts", *command, "-o", notes, status=1).stderr
        with_input = selsearch("parts", *command, "-o", image, "--overwrite", status=1)
        assert "is also an input" in with_input.stderr
    assert notes.read_text() == "[1, 2]" and image.read_bytes() == before


def test_folders_that_cannot_teach_are_refused(made, selsearch, tmp_path):
    def refusal(objects, status=1):
        arguments = objects, *made.both[1:], "-j", 1, "-o", tmp_path / "model.h5"
        return selsearch("parts", "train", *arguments, status=status).stderr

    assert "is in both" in refusal(made.root, status=2)
    blank = save(tmp_path / "blank", {"a.png": np.zeros((50, 50), np.uint8)})
    assert "have 0 keypoints" in refusal(blank)
    (blank / "a.png").write_text("no image")
    assert "Every image failed" in refusal(blank)
    assert not (tmp_path / "model.h5").exists()


def test_pictures(made, selsearch, tmp_path):
    def drawn(*options):
        arguments = made.model, made.both[0], "-j", 1, "-o", tmp_path / "a.png", *options
        selsearch("parts", "show", *arguments)
        return np.asarray(Image.open(tmp_path / "a.png"))

    sheet = drawn("--count", 2)
    assert sheet.shape[1] // 448 == 2
    assert all((sheet == ink).all(2).sum() > 200 for ink in (GREEN, BLUE, RED))
    n_parts = load_model(made.model).is_object.sum()
    assert [side // 62 for side in drawn("--patches").shape[:2]] == [n_parts, 10]


def test_eval(made, selsearch):
    arguments = "parts", "eval", *made.both, "--splits", 2, "-j", 1
    report = json.loads(selsearch(*arguments, "--boxes", made.boxes, "--json").stdout)
    assert report["images"] == 30 and report["accuracy"]["by_split"] == [100, 100]
    assert report["hits_parts"]["median"] > 80 and report["hits_whole_image"]["max"] == 0
    assert report["centre_sd_horizontal"]["max"] < report["baseline_sd_horizontal"]["min"] / 3
    table = selsearch(
        *arguments, "--appearance", "gaussian", "--inference", "exact", "--max-images", 18
    ).stdout
    assert table.startswith("18 object and 18 background images")
    assert "Accuracy at equal error" in table and "IoU" not in table


def test_shape_alone_is_no_evidence(selsearch, tmp_path):
    upright = {f"{i}.png": picture(i, False, (224, 224))[0][:, :130] for i in range(60)}
    square = {f"{i}.png": picture(100 + i, False, (224, 224))[0] for i in range(60)}
    both = save(tmp_path / "a", upright), "--background", save(tmp_path / "b", square)
    report = json.loads(selsearch("parts", "eval", *both, "--splits", 3, "-j1", "--json").stdout)
    assert 35 < report["accuracy"]["median"] < 65


def test_background_takes_the_shape_and_the_detail_of_an_object_image():
    rgb = np.zeros((400, 1000, 3), np.uint8)
    rgb[:, 380:620] = 200
    assert np.array_equal(reshaped(rgb, (30, 60)), np.full((60, 30, 3), 200))
    assert reshaped(rgb, (4000, 3000)).shape == (168, 224, 3)


def test_splits_are_halves_that_keep_neighbours_together():
    splits = half_splits(20, 11, 4, seed=0)
    assert len({split.objects.tobytes() for split in splits}) == 4
    for objects, background in splits:
        assert (objects.sum(), background.sum()) == (10, 5)
        assert (objects != np.roll(objects, 1)).sum() == 2
    shuffled = half_splits(20, 11, 1, seed=0, shuffle=True)[0].objects
    assert shuffled.sum() == 10 and (shuffled != np.roll(shuffled, 1)).sum() > 2


@pytest.mark.parametrize(
    ("objects", "background", "expected"),
    [
        ([3, 4], [1, 2], 1),
        ([1, 2], [3, 4], 0),
        ([0, 0], [0] * 5, 0.5),
        ([1, 5, 6, 7], [0, 2, 3, 8], 0.75),
    ],
)
def test_accuracy_at_equal_error(objects, background, expected):
    assert equal_error_accuracy(objects, background) == pytest.approx(expected)


def test_localisation_is_measured_where_the_true_box_is_the_unit_square():
    true = np.array([[0, 0, 100, 50], [0, 0, 100, 50], [100, 0, 200, 100], [np.nan] * 4])
    found = SimpleNamespace(
        centres=np.array([[40, 25], [160, 50], [0, 0]]),
        boxes=np.array([[0, 0, 100, 50], [100, 0, 200, 20], [0, 0, 1, 1]]),
    )
    truth, trained = Truth(true, [true[:3]] * 4), np.arange(4) == 0
    assert localisation(found, truth, np.tile([200, 100], (4, 1)), trained) == pytest.approx({
        "centre_sd_horizontal": 0.1, "centre_sd_vertical": 0,
        "baseline_sd_horizontal": 0.5, "baseline_sd_vertical": 0.25,
        "box_sd_horizontal": 0, "box_sd_vertical": 0.2,
        "hits_parts": 0.5, "hits_search": 1, "hits_whole_image": 0.5, "hits_mean_box": 0.5,
    })  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        "file,x0,y0,x1,y1\na.jpg,1,2,30,40",
        '\ufeffBoxes\r\n\r\nX0; Y0; X1; Y1; n; File\r\n1; 2; 30.0; 40; ; "f/A.JPG"\r\n;;;\r\n',
        "file\tx0\ty0\tx1\ty1\na\t1\t2\t30\t40\na\t1\t2\t30\t40\nc\t0\t0\t1\t1\n",
    ],
)
def test_boxes_as_people_save_them(tmp_path, text):
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    assert read_boxes(tmp_path / "boxes.csv", Listing(Folder("/faces"), ["a.jpg", "b.jpg"])) == {
        "a.jpg": [1, 2, 30, 40]
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.jpg,1,2,3", "line 2 is not a name and four"),
        ("a.jpg,1,5,2,5,30,40", "line 2 is not a name and four"),
        ("a.jpg,50,50,20,20", "not a width and a height"),
        ("a.jpg,0,0,nan,20", "line 2 is not a name and four"),
        ("a.jpg,0,0,5,5\na.jpg,0,0,6,6", "line 3 gives a.jpg a second box"),
        ("z.jpg,0,0,5,5", "is named in"),
    ],
)
def test_bad_boxes_are_named(tmp_path, rows, message):
    (tmp_path / "boxes.csv").write_text(f"file,x0,y0,x1,y1\n{rows}")
    with pytest.raises(SelsearchError, match=message):
        read_boxes(tmp_path / "boxes.csv", Listing(Folder("/faces"), ["a.jpg"]))


def test_boxes_drawn_at_another_size_are_refused(made, selsearch, tmp_path):
    (tmp_path / "boxes.csv").write_text("file,x0,y0,x1,y1\n03.png,200,100,500,400")
    result = selsearch(
        "parts", "eval", *made.both, "--boxes", tmp_path / "boxes.csv", "-j1", status=1
    )
    assert "03.png" in result.stderr and "224×150" in result.stderr


@pytest.mark.parametrize(
    ("name", "score", "centre"),
    [("topic", 160.6, [141.0, 87.8]), ("gaussian", 268.7, [121.2, 68.8])],
)
def test_models_of_format_1_give_the_same_answers(name, score, centre):
    model = load_model(FIXTURES / f"parts-{name}-v1.h5")
    found = model.find(extract(read_image(FIXTURES / "parts-face.png").pixels))
    assert model.recipe.appearance == name and len(model.layout.weights) == 30
    assert found.scores[0] == pytest.approx(score, rel=0.03)
    assert found.centres[0] == pytest.approx(centre, abs=0.5)


@pytest.mark.parametrize("damage", [None, np.zeros((29, 2)), np.full((30, 2), np.nan), "text"])
def test_a_damaged_model_is_refused(tmp_path, damage):
    path = shutil.copy(FIXTURES / "parts-topic-v1.h5", tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        del file["layout/means"]
        if damage is not None:
            file["layout/means"] = damage
    with pytest.raises(SelsearchError, match="is damaged"):
        load_model(path)
