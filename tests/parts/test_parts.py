"""`selsearch parts` on made-up images: a drawn face among clutter."""

import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

from selsearch_cli import list_images, load_parts, train_parts
from selsearch_cli.boxes import overlaps
from selsearch_cli.errors import SelsearchError, UsageError
from selsearch_cli.parts.evaluation import GUESS, equal_error_accuracy, half_splits, localisation
from selsearch_cli.parts.features import reshaped
from selsearch_cli.parts.pyramid import Pyramid
from selsearch_cli.parts.truth import read_boxes
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.listing import Listing
from selsearch_cli.view.drawing import BLUE, GREEN, RED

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


def crowd(seed, faces, size=(660, 440)):
    """Clutter with faces at (x, y, scale), and their boxes."""
    rgb, boxes = picture(seed, False, size)[0], []
    for x, y, scale in faces:
        one, box = picture(seed, True, size, (x, y), scale)
        x0, y0, x1, y1 = np.rint(box).astype(int)
        rgb[y0:y1, x0:x1] = one[y0:y1, x0:x1]
        boxes.append(box)
    return rgb, np.array(boxes)


def test_several_faces_of_any_size_are_found_anywhere_best_first(run):
    rgb, boxes = crowd(7, [(60, 70, 1), (540, 310, 1.9), (280, 350, 1.3)])
    found = run({"crowd.png": rgb, "none.png": crowd(8, [])[0]})
    objects = found["crowd.png"]["objects"]
    assert len(objects) == 3 and found["none.png"]["objects"] == []
    assert overlaps(boxes, [one["box"] for one in objects]).max(1).min() > 0.6
    assert objects[0]["score"] >= objects[1]["score"] >= objects[2]["score"]
    assert all(found["crowd.png"][key] == objects[0][key] for key in ("score", "centre", "box"))
    assert run({}, "--top", 2)["crowd.png"]["objects"] == objects[:2]


@pytest.mark.parametrize(
    ("face", "size"), [((1150, 200, 1.1), (1400, 900)), ((110, 105, 1.9), (224, 224))]
)
def test_a_face_may_be_far_smaller_or_larger_than_those_learnt(made, face, size):
    rgb, (box,) = crowd(9, [face], size)
    found = load_parts(made.model).detect(rgb)
    assert found.present[0] and overlaps(box, found.boxes[0]) > 0.6


def test_the_facing_is_reported_and_the_single_view_knows_only_one(made, tmp_path):
    def lopsided(seed):
        rgb, (x0, y0, x1, y1) = picture(seed)
        cv2.line(rgb, (x0 - 12, y0 + 10), (x1, y1), (0, 0, 0), 7)
        return cv2.circle(rgb, (x1 - 5, y0 + 10), 13, (0, 0, 0), -1)

    objects = save(tmp_path / "a", {f"{i}.png": lopsided(i) for i in range(25)})
    train_parts(list_images([objects]), list_images([made.both[2]]), tmp_path / "m.h5", jobs=1)
    model, rgb = load_parts(tmp_path / "m.h5"), lopsided(99)
    plain, mirrored = model.detect(rgb, top=1), model.detect(rgb[:, ::-1], top=1)
    assert (plain.mirrored[0], mirrored.mirrored[0]) == (False, True) and mirrored.present[0]
    assert mirrored.scores == pytest.approx(plain.scores, rel=0.15)
    x0, y0, x1, y1 = plain.boxes[0]
    assert overlaps([224 - x1, y0, 224 - x0, y1], mirrored.boxes) > 0.85
    single = [model.detect(one, single_view=True).scores[0] for one in (rgb, rgb[:, ::-1])]
    assert single[1] < 0.6 * single[0]


def test_labels_take_what_is_present_and_coco_results_every_guess(made, selsearch, tmp_path):
    rgb, boxes = crowd(3, [(70, 80, 1), (330, 200, 1.4)], (450, 300))
    folder = save(tmp_path / "new", {"a.png": rgb, "b.png": picture(500, False)[0]})
    with tarfile.open(tmp_path / "new.tar", "w") as archive:
        archive.add(folder, ".")
    command = "parts", "run", made.model, "-j1", "--label", "face"
    selsearch(*command, tmp_path / "new.tar", "--format", "yolo", "-o", tmp_path / "set")
    labels = {path.stem[-1]: path for path in (tmp_path / "set/labels").rglob("*.txt")}
    middles = np.loadtxt(labels["a"])[:, 1:3] * (450, 300)
    assert np.sort(middles, 0) == pytest.approx(np.array([[70, 80], [330, 200]]), abs=10)
    assert "face" in (tmp_path / "set/data.yaml").read_text()
    assert "b" not in labels or not labels["b"].read_text()

    images = [{"id": 5, "file_name": "a.png"}, {"id": 6, "file_name": "b.png"}]
    known = {"images": images, "annotations": [], "categories": [{"id": 9, "name": "face"}]}
    (tmp_path / "coco.json").write_text(json.dumps(known))
    coco = "--format", "coco", "--coco", tmp_path / "coco.json", "-o", tmp_path / "results.json"
    selsearch(*command, folder, *coco)
    results = json.loads((tmp_path / "results.json").read_text())
    assert {(one["image_id"], one["category_id"]) for one in results} == {(5, 9), (6, 9)}
    x, y, width, height = results[0]["bbox"]
    assert overlaps([x, y, x + width, y + height], boxes).max() > 0.6


def test_a_run_carries_on_with_the_images_that_are_left(run, made, selsearch, tmp_path):
    (save(tmp_path / "new", {"a.png": picture(1)[0]}) / "b.png").write_text("not yet copied")
    first = run({}, status=3)
    save(tmp_path / "new", {"b.png": picture(2)[0]})
    arguments = made.model, tmp_path / "new", "-j1", "-o", tmp_path / "found.json"
    assert "1 image is already done" in selsearch("parts", "run", *arguments).stderr
    resumed = {one.pop("image"): one for one in json.loads(arguments[-1].read_text())}
    assert resumed == run({}) and resumed["a.png"] == first["a.png"] and len(resumed) == 2


def test_wrong_arguments_in_python_are_named(made, tmp_path):
    for wrong in {"top": 0}, {"top": 1.5}, {"box": "Parts"}:
        with pytest.raises(UsageError, match="Give a top"):
            load_parts(made.model).detect(picture(1)[0], **wrong)
    listings = (list_images([folder]) for folder in made.both[::2])
    with pytest.raises(UsageError, match="'Exact'"):
        train_parts(*listings, tmp_path / "m.h5", inference="Exact")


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
    answer = {"score": 0, "present": False, "centre": centre, "box": box, "objects": []}
    assert run(blank) == run({}, "--single-view", "--box", "search") == {"blank.png": answer}


def test_the_box_can_be_a_selective_search_box(run):
    rgb, box = picture(300)
    rgb = rgb.repeat(2, 0).repeat(2, 1)
    found = run({"a.png": rgb}, "--box", "search")["a.png"]["box"]
    assert found in Pyramid(rgb).proposals.tolist() and overlaps(2 * box, found) > 0.6


def test_a_bad_image_is_reported_and_the_rest_are_kept(run, tmp_path):
    good = {"good.png": picture(1)[0]}
    (save(tmp_path / "new", good) / "bad.jpg").write_text("no image")
    assert list(run(good, status=3)) == list(run(good, "--allow-failures")) == ["good.png"]


def test_training_depends_on_the_seed_and_not_on_the_workers(made, selsearch, tmp_path):
    def trained(*options):
        selsearch(
            "parts", "train", *made.both, "--max-images", 6, "-o", tmp_path / "m.h5", *options
        )
        model = load_parts(tmp_path / "m.h5")
        arrays = model.layout.means, model.appearance.parts, model.search.template.weights
        return [array.tobytes() for array in arrays] + [model.search.threshold]

    first = trained("-j", 1)
    assert trained("-j", 2) == first and not set(trained("-j", 1, "--seed", 1)) & set(first)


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
        arguments = (
            made.model,
            *sorted(made.both[0].iterdir())[:11],
            "-j1",
            "-o",
            tmp_path / "a.png",
            *options,
        )
        selsearch("parts", "show", *arguments)
        return np.asarray(Image.open(tmp_path / "a.png"))

    sheet = drawn("--count", 2)
    assert sheet.shape[1] // 640 == 2
    assert all((sheet == ink).all(2).sum() > 200 for ink in (GREEN, BLUE, RED))
    n_parts = load_parts(made.model).is_object.sum()
    assert [side // 62 for side in drawn("--patches").shape[:2]] == [n_parts, 10]


def test_eval(made, selsearch):
    arguments = "parts", "eval", *made.both, "--splits", 2, "-j", 1
    report = json.loads(selsearch(*arguments, "--boxes", made.boxes, "--json").stdout)
    assert report["images"] == 30 and report["accuracy"]["by_split"] == [100, 100]
    assert report["hits_parts"]["median"] > 80 and report["hits_whole_image"]["max"] == 0
    assert report["centre_sd_horizontal"]["max"] < report["baseline_sd_horizontal"]["min"] / 3
    table = selsearch(
        *arguments,
        "--appearance",
        "gaussian",
        "--inference",
        "exact",
        "--max-images",
        18,
        "--single-view",
    ).stdout
    assert table.startswith("18 object and 18 background images")
    assert "Accuracy at equal error" in table and "IoU" not in table


def test_shape_alone_is_no_evidence(selsearch, tmp_path):
    upright = {f"{i}.png": picture(i, False, (224, 224))[0][:, :130] for i in range(60)}
    square = {f"{i}.png": picture(100 + i, False, (224, 224))[0] for i in range(60)}
    both = save(tmp_path / "a", upright), "--background", save(tmp_path / "b", square)
    options = "--splits", 3, "-j1", "--single-view", "--json"
    report = json.loads(selsearch("parts", "eval", *both, *options).stdout)
    assert 35 < report["accuracy"]["median"] < 65


def test_background_takes_the_shape_and_the_detail_of_an_object_image():
    rgb = np.zeros((400, 1000, 3), np.uint8)
    rgb[:, 380:620] = 200
    assert np.array_equal(reshaped(rgb, (30, 60), 224), np.full((60, 30, 3), 200))
    assert reshaped(rgb, (4000, 3000), 224).shape == (168, 224, 3)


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
    found = np.zeros(4, GUESS)
    found["score"][0], found["proposal"] = np.nan, true
    found["centre"][1:3], found["box"][1:3] = [[40, 25], [160, 50]], [true[1], [100, 0, 200, 20]]
    trained = np.arange(4) == 0
    assert localisation(found, true, np.tile([200, 100], (4, 1)), trained) == pytest.approx({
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
    model = load_parts(FIXTURES / f"parts-{name}-v1.h5")
    found = model.detect(FIXTURES / "parts-face.png", single_view=True)
    assert model.recipe.appearance == name and len(model.layout.weights) == 30
    assert found.scores[0] == pytest.approx(score, rel=0.03)
    assert found.centres[0] == pytest.approx(centre, abs=0.5)


@pytest.mark.parametrize("name", ["topic-v1", "gaussian-v1", "v2"])
def test_stored_models_find_a_face_in_a_large_image_and_survive_saving(name, tmp_path):
    model, (rgb, (box,)) = load_parts(FIXTURES / f"parts-{name}.h5"), crowd(4, [(520, 120, 1.3)])
    found = model.detect(rgb)
    assert found.present.sum() == 1 and overlaps(box, found.boxes[0]) > 0.5
    model.save(tmp_path / "copy.h5")
    again = load_parts(tmp_path / "copy.h5").detect(rgb)
    assert all(map(np.array_equal, found, again, strict=True))


@pytest.mark.parametrize("damage", [None, np.zeros((29, 2)), np.full((30, 2), np.nan), "text"])
def test_a_damaged_model_is_refused(tmp_path, damage):
    path = shutil.copy(FIXTURES / "parts-topic-v1.h5", tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        del file["layout/means"]
        if damage is not None:
            file["layout/means"] = damage
    with pytest.raises(SelsearchError, match="is damaged"):
        load_parts(path)
