"""The detector from end to end, on made-up images."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from detector_scenes import scene, write_voc
from PIL import Image

from selsearch_cli.boxes import overlaps
from selsearch_cli.detector import cross_validation, training
from selsearch_cli.detector.model import load_detector
from selsearch_cli.errors import SelsearchError, UsageError

FIXTURE = Path(__file__).parents[1] / "fixtures" / "detector-v1.h5"


pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    return write_voc(tmp_path_factory.mktemp("voc"), {"train": range(15), "val": range(15, 24)})


@pytest.fixture
def own_voc(voc, tmp_path):
    return shutil.copytree(voc, tmp_path / "voc")


@pytest.fixture(scope="module")
def train(selsearch):
    def run(voc, output, *more, status=0):
        given = "--voc", voc, "--split", "train", "-c", voc / "tiny.yaml", "-o", output
        return selsearch("detector", "train", *given, *more, status=status)

    return run


@pytest.fixture(scope="module")
def model(train, voc, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.h5"
    train(voc, path)
    return path


@pytest.fixture(scope="module")
def detect(selsearch, voc, model):
    def run(output, *more, status=0):
        images = voc / "JPEGImages", "--list", voc / "ImageSets/Main/val.txt"
        return selsearch("detector", "run", model, *images, "-o", output, *more, status=status)

    return run


@pytest.fixture(scope="module")
def found(detect, model):
    detect(model.with_name("val.json"))
    return model.with_name("val.json")


@pytest.fixture(scope="module")
def evaluate(selsearch, voc):
    def run(path, *more, status=0):
        given = path, "--voc", voc, "--split", "val", *more
        return selsearch("detector", "eval", *given, status=status)

    return run


def same_models(first, second):
    pairs = zip(load_detector(first).classifiers, load_detector(second).classifiers, strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def test_it_finds_the_shapes_in_new_images(evaluate, found, model):
    summary = json.loads(evaluate(found, "--json").stdout)
    assert summary["objects"] == {"disc": 8, "square": 7}
    assert min(summary["ap"].values()) > 0.8
    assert summary["map"] == pytest.approx(np.mean(list(summary["ap"].values())))
    assert f"{summary['map_all_points']:.3f}" in evaluate(found).stdout.splitlines()[-1]
    assert not list(model.parent.glob("*.resume"))


def test_python_gives_what_the_command_wrote(model, found):
    detector = load_detector(model)
    boxes, labels, scores = detector.detect(scene(16)[0])
    written = [one for one in json.loads(found.read_text()) if one["image"] == "016.png"]
    assert [one["box"] for one in written] == boxes.tolist()
    assert [one["label"] for one in written] == [detector.classes[label] for label in labels]
    np.testing.assert_allclose([one["score"] for one in written], scores, atol=1e-6)
    for label in (0, 1):
        assert np.triu(overlaps(*[boxes[labels == label]] * 2), 1).max() <= 0.3
    with pytest.raises(UsageError, match="rows of x0"):
        detector.detect(scene(16)[0], np.arange(4))


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (40, 3, 3), (900, 1200, 3)])
def test_any_image_gets_boxes_inside_it(model, shape):
    boxes, _, scores = load_detector(model).detect(np.zeros(shape, np.uint8))
    assert len(boxes) and np.isfinite(scores).all()
    assert boxes.min() >= 0 and (boxes[:, 2:] <= [shape[1], shape[0]]).all()


def test_top_and_min_score(detect, found, tmp_path):
    everything = json.loads(found.read_text())
    detect(tmp_path / "out.json", "--min-score", 0)
    sure = json.loads((tmp_path / "out.json").read_text())
    assert sure and sure == [one for one in everything if one["score"] >= 0]
    detect(tmp_path / "out.json", "--top", 1)
    assert len(json.loads((tmp_path / "out.json").read_text())) == 9
    detect(tmp_path / "out.json", "--min-score", 99)
    assert json.loads((tmp_path / "out.json").read_text()) == []


def test_workers_change_nothing(train, detect, voc, model, found, tmp_path):
    train(voc, tmp_path / "model.h5", "-j", 2)
    assert same_models(tmp_path / "model.h5", model)
    detect(tmp_path / "val.json", "-j", 2)
    assert (tmp_path / "val.json").read_bytes() == found.read_bytes()


def test_stored_proposals_give_the_same_results(
    selsearch, train, detect, voc, model, found, tmp_path
):
    search, stored = tmp_path / "search.yaml", tmp_path / "proposals.h5"
    search.write_text(load_detector(model).config.proposals.to_yaml())
    selsearch("run", voc / "JPEGImages", "-c", search, "-o", stored, "-j", 1)
    train(voc, tmp_path / "model.h5", "--proposals", stored)
    assert same_models(tmp_path / "model.h5", model)
    detect(tmp_path / "val.json", "--proposals", stored)
    assert (tmp_path / "val.json").read_bytes() == found.read_bytes()
    wrong = selsearch("detector", "run", stored, voc, "-o", tmp_path / "no.json", status=1)
    assert "Give a detector model file" in wrong.stderr


def test_coco_annotations_give_the_same_model(selsearch, train, own_voc, tmp_path):
    (own_voc / "ImageSets/Main/train.txt").write_text("\n".join(f"{n:03}" for n in range(24)))
    train(own_voc, tmp_path / "voc.h5")
    given = "--coco", own_voc / "coco.json", "-c", own_voc / "tiny.yaml", "-o", tmp_path / "coco.h5"
    assert "--images" in selsearch("detector", "train", *given, status=2).stderr
    selsearch("detector", "train", *given, "--images", own_voc / "JPEGImages")
    assert same_models(tmp_path / "voc.h5", tmp_path / "coco.h5")


def test_training_resumes_after_its_last_stage(train, voc, model, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    output = tmp_path / "model.h5"
    with monkeypatch.context() as patch:
        patch.setattr(training, "hard_negatives", interrupt)
        train(voc, output, status=130)
        assert not output.exists()
        assert "other settings" in train(voc, output, "--seed", 1, status=1).stderr
        assert "kept" not in train(voc, output, "--seed", 1, "--overwrite", status=130).stderr
        train(voc, output, "--overwrite", status=130)
    assert train(voc, output).stderr.count("kept from an earlier run") == 3
    assert same_models(output, model)
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("name", ["detector-words.bin", "detector-codebooks.h5"])
def test_a_damaged_stage_is_redone(train, voc, model, tmp_path, monkeypatch, name):
    def interrupt(*_):
        raise KeyboardInterrupt

    output = tmp_path / "model.h5"
    with monkeypatch.context() as patch:
        patch.setattr(training, "hard_negatives", interrupt)
        train(voc, output, status=130)
    path = tmp_path / "model.h5.resume" / name
    path.write_bytes(path.read_bytes()[:-500] + bytes(500))
    assert train(voc, output).stderr.count("this stage is redone") == 1
    assert same_models(output, model)


def test_one_class_that_every_image_has(train, own_voc, tmp_path):
    both = (f"{n:03}\n" for n in range(15) if n % 3)
    (own_voc / "ImageSets/Main/train.txt").write_text("".join(both))
    train(own_voc, tmp_path / "model.h5", "--classes", "disc")
    detector = load_detector(tmp_path / "model.h5")
    assert detector.classes == ("disc",)
    for pixels, objects in map(scene, (16, 17, 19, 20)):
        assert overlaps(detector.detect(pixels).boxes[0], np.array(dict(objects)["disc"])) > 0.5


def test_a_class_with_no_examples_is_refused(train, own_voc, tmp_path):
    output = tmp_path / "model.h5"
    assert "'cat' has no examples" in train(own_voc, output, "--classes", "cat", status=1).stderr
    for path in (own_voc / "Annotations").iterdir():
        path.write_text(
            path.read_text().replace("disc</name>", "disc</name><difficult>1</difficult>")
        )
    assert "'disc' has no examples (all are marked" in train(own_voc, output, status=1).stderr
    assert list(tmp_path.iterdir()) == [own_voc]


def test_bad_images_are_named_and_left_out(selsearch, train, own_voc, tmp_path):
    images, output = own_voc / "JPEGImages", tmp_path / "model.h5"
    (images / "001.png").write_text("broken")
    Image.new("RGB", (50, 40)).save(images / "002.png")
    messages = train(own_voc, output, status=3).stderr
    assert "001.png" in messages and "002.png: " in messages and "is 50×40" in messages
    run = "detector", "run", output, images, "-o", tmp_path / "out.json"
    assert "001.png" in selsearch(*run, status=3).stderr
    selsearch(*run, "--allow-failures")
    assert len({one["image"] for one in json.loads((tmp_path / "out.json").read_text())}) == 23


def test_outputs_replace_nothing_else(train, detect, own_voc, model, tmp_path):
    copy = shutil.copy(model, tmp_path / "model.h5")
    kept = [own_voc / "coco.json", own_voc / "JPEGImages/000.png", copy, model]
    before = [path.read_bytes() for path in kept]
    assert "not a detector model" in train(own_voc, kept[0], status=1).stderr
    assert "also an input" in train(own_voc, kept[1], "--overwrite", status=1).stderr
    assert "other settings" in train(own_voc, copy, "--seed", 1, status=1).stderr
    assert "--overwrite" in detect(kept[0], status=1).stderr
    assert "also an input" in detect(model, "--overwrite", status=1).stderr
    assert [path.read_bytes() for path in kept] == before


def test_a_damaged_model_is_refused(model, tmp_path):
    copy = shutil.copy(model, tmp_path / "model.h5")
    with h5py.File(copy, "r+") as file:
        file.attrs["config"] = file.attrs["config"].replace("pyramid: [1, 2]", "pyramid: [1, 3]")
    with pytest.raises(SelsearchError, match=r"damaged: .* do not fit"):
        load_detector(copy)


def test_the_curve_ends_at_the_plain_result(selsearch, evaluate, voc, model, found, tmp_path):
    given = "--voc", voc, "--split", "val", "--json", "--plot", tmp_path / "curve.png"
    first, *_, last = json.loads(selsearch("detector", "curve", model, *given).stdout)["curve"]
    assert first["proposals"] == first["map"] == 0
    assert first["map_with_truth"] > 0.9
    assert last["map"] == json.loads(evaluate(found, "--json").stdout)["map"]
    assert Image.open(tmp_path / "curve.png").width > 500


def test_pictures_show_the_detections(selsearch, evaluate, voc, found, tmp_path):
    evaluate(found, "--plot", tmp_path / "pr.png", "--pictures", tmp_path / "best.png")
    assert Image.open(tmp_path / "pr.png").width > 500
    assert (np.asarray(Image.open(tmp_path / "best.png")) == (0, 230, 118)).all(axis=2).sum() > 2000
    show = "detector", "show", found, voc / "JPEGImages/016.png", "-o", tmp_path / "one.png"
    inked = []
    for least in (-0.5, 99):
        selsearch(*show, "--min-score", least)
        inked.append((np.asarray(Image.open(show[-1])) == (255, 214, 0)).all(axis=2).any())
    assert inked == [True, False]


def test_detections_as_other_tools_write_them(evaluate, found, tmp_path):
    entries = [
        one | {"image": f"JPEGImages/{one['image'][:3]}", "label": one["label"].title(), "id": 0}
        for one in reversed(json.loads(found.read_text()))
    ]
    (tmp_path / "theirs.json").write_text(json.dumps(entries, indent=1), "utf-16")
    assert evaluate(tmp_path / "theirs.json").stdout == evaluate(found).stdout


def test_missing_detections_count_against_the_detector(evaluate, found, tmp_path):
    discs = [one for one in json.loads(found.read_text()) if one["label"] == "disc"]
    (tmp_path / "discs.json").write_text(json.dumps([*discs, discs[0] | {"label": "sqare"}]))
    result = evaluate(tmp_path / "discs.json", "--json")
    assert json.loads(result.stdout)["ap"]["square"] == 0
    assert "'square', have no detection" in result.stderr and "'sqare', match no" in result.stderr
    only = json.loads(evaluate(found, "--classes", "disc", "--json").stdout)
    assert only["ap"] == {"disc": json.loads(result.stdout)["ap"]["disc"]}
    (tmp_path / "none.json").write_text("[]")
    result = evaluate(tmp_path / "none.json", "--json")
    assert json.loads(result.stdout)["map"] == 0 and "9 of 9 annotated" in result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"box": [1, 2, 3]}, "in entry 1, 'box' is not"),
        ({"box": [9, 9, 3, 3]}, "ends before it starts"),
        ({"score": float("nan")}, "not finite"),
        ({"label": None}, "must be text"),
        ({"label": "cat"}, "labels like 'cat'"),
        ({"image": "other.jpg"}, "names like 'other.jpg'"),
    ],
)
def test_unusable_detections_are_refused(evaluate, tmp_path, change, message):
    entry = {"image": "016.png", "label": "disc", "score": 1, "box": [1, 2, 30, 40]}
    (tmp_path / "bad.json").write_text(json.dumps([entry | change]))
    assert message in evaluate(tmp_path / "bad.json", status=1).stderr


def test_a_model_of_format_1_still_detects():
    detector = load_detector(FIXTURE)
    pixels, _ = scene(16)
    square, disc, whole = [17, 38, 52, 73], [75, 18, 106, 49], [0, 0, 128, 96]
    assert detector.classes == ("disc", "square")
    np.testing.assert_allclose(
        detector.scores(pixels, np.array([square, disc, whole])),
        [[-1.358, 1.184], [0.710, -1.322], [-1.481, -1.159]],
        atol=0.03,
    )
    found = detector.detect(pixels, top=2)
    assert found.labels.tolist() == [1, 0]
    assert overlaps(found.boxes, np.array([square, disc])).diagonal().min() > 0.7


def test_a_model_of_format_1_says_that_it_has_no_confidence(selsearch, voc, tmp_path):
    detector = load_detector(FIXTURE)
    with pytest.raises(UsageError, match="has no confidence"):
        detector.confidence(detector.detect(scene(16)[0]))
    run = "detector", "run", FIXTURE, voc / "JPEGImages/016.png", "-o"
    refused = selsearch(*run, tmp_path / "out.json", "--min-confidence", 0.5, status=2)
    assert "has no confidence" in refused.stderr
    selsearch(*run, tmp_path / "out.json")
    entries = json.loads((tmp_path / "out.json").read_text())
    assert {tuple(one) for one in entries} == {("image", "label", "score", "box")}
    show = "detector", "show", tmp_path / "out.json", voc / "JPEGImages", "-o", tmp_path / "a.png"
    selsearch(*show)
    assert "has no confidence" in selsearch(*show, "--min-confidence", 0.5, status=2).stderr
    selsearch(*run, tmp_path / "set", "--format", "yolo")
    (labels,) = tmp_path.glob("set/labels/*/016.txt")
    assert len(labels.read_text().splitlines()) == sum(one["score"] >= 0 for one in entries) == 2


def test_a_model_of_format_2_still_detects_and_survives_saving(tmp_path):
    load_detector(FIXTURE.with_name("detector-v2.h5")).save(str(tmp_path / "copy.h5"))
    detector = load_detector(tmp_path / "copy.h5")
    found = detector.detect(scene(16)[0], top=3)
    assert sorted(found.labels[:2]) == [0, 1]
    assert (detector.confidence(found) > 0.5).tolist() == [True, True, False]


def test_confident_detections_are_the_objects(detect, evaluate, found, tmp_path):
    detect(tmp_path / "out.json", "--min-confidence", 0.5)
    sure = json.loads((tmp_path / "out.json").read_text())
    assert sure == [one for one in json.loads(found.read_text()) if one["confidence"] >= 0.5]
    assert 13 <= len(sure) <= 17  # of 15 objects
    assert json.loads(evaluate(tmp_path / "out.json", "--json").stdout)["map"] > 0.8
    detect(tmp_path / "set", "--format", "yolo")
    lines = [path.read_text().count("\n") for path in tmp_path.glob("set/labels/*/*.txt")]
    assert len(lines) == 9 and sum(lines) == len(sure)


def test_confidence_is_fitted_on_images_that_the_svms_have_not_seen(
    train, voc, tmp_path, monkeypatch
):
    fit_classes, judged = cross_validation.fit_classes, cross_validation._judged
    learned_from, held_out = set(), []

    def fitting(store, config, examples, *others):
        learned_from.clear()
        learned_from.update(np.vstack(examples)[:, 1].tolist())
        return fit_classes(store, config, examples, *others)

    def judging(detector, store, image):
        held_out.append((image.index, image.index in learned_from))
        return judged(detector, store, image)

    monkeypatch.setattr(cross_validation, "fit_classes", fitting)
    monkeypatch.setattr(cross_validation, "_judged", judging)
    train(voc, tmp_path / "model.h5")
    assert sorted(held_out) == [(index, False) for index in range(15)]


@pytest.mark.parametrize("names", ["001", "001 002"])
def test_too_few_images_give_a_model_without_confidence(train, own_voc, tmp_path, names):
    (own_voc / "ImageSets/Main/train.txt").write_text("\n".join(names.split()))
    assert "to fit a confidence" in train(own_voc, tmp_path / "model.h5").stderr
    assert load_detector(tmp_path / "model.h5").calibration is None


@pytest.mark.parametrize(
    ("stage", "function"), [("Words", "_describe"), ("Hard negatives 1 of 1", "hard_negatives")]
)
def test_training_resumes_within_a_stage(train, voc, model, tmp_path, monkeypatch, stage, function):
    original, calls = getattr(training, function), []

    def interrupted_once(*arguments):
        calls.append(arguments)
        if len(calls) == 7:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(training, function, interrupted_once)
    train(voc, tmp_path / "model.h5", status=130)
    assert f"{stage}: 6 of 15 images" in train(voc, tmp_path / "model.h5").stderr
    assert len(calls) == 16 and same_models(tmp_path / "model.h5", model)


def test_detection_carries_on_after_a_kill(selsearch, voc, model, tmp_path):
    for number in range(300):
        shutil.copy(voc / f"JPEGImages/{number % 24:03}.png", tmp_path / f"{number}.png")
    run = "detector", "run", model, tmp_path, "-j", 1, "-o"
    command = [sys.executable, "-c", "from selsearch_cli.cli import main; main()", *run]
    with subprocess.Popen(list(map(str, [*command, tmp_path / "killed.json"]))) as process:
        while sum(path.stat().st_size for path in tmp_path.glob("*.resume/journal*")) < 2000:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert "already done" in selsearch(*run, tmp_path / "killed.json").stderr
    selsearch(*run, tmp_path / "whole.json")
    assert (tmp_path / "killed.json").read_bytes() == (tmp_path / "whole.json").read_bytes()


@pytest.fixture
def coco_val(own_voc):
    """The `val` images in a COCO file whose category ids are 3 and 4."""
    coco, ids = json.loads((own_voc / "coco.json").read_text()), {"square": 3, "disc": 4}
    coco["images"] = coco["images"][15:]
    coco["categories"] = [{"id": id, "name": name} for name, id in ids.items()]
    coco["annotations"] = [
        one | {"category_id": ids[one["category_id"]]}
        for one in coco["annotations"]
        if one["image_id"] >= 15
    ]
    (own_voc / "val.json").write_text(json.dumps(coco))
    return own_voc / "val.json"


def test_coco_results_score_as_our_own_list(
    selsearch, detect, evaluate, voc, found, coco_val, tmp_path
):
    for annotations in ("--voc", voc, "--split", "val"), ("--coco", coco_val):
        detect(tmp_path / "results.json", "--format", "coco", *annotations)
        scored = selsearch("detector", "eval", tmp_path / "results.json", *annotations)
        assert scored.stdout.splitlines()[-3:] == evaluate(found).stdout.splitlines()[-3:]
    show = "detector", "show", tmp_path / "results.json", voc, "-o", tmp_path / "a.png"
    assert "holds COCO results" in selsearch(*show, status=1).stderr


def test_any_detectors_coco_results(selsearch, coco_val, tmp_path):
    path, truth = tmp_path / "results.json", json.loads(coco_val.read_text())["annotations"]

    def scored(change, status=0):
        path.write_text(json.dumps([one | {"score": 1} | change(one) for one in truth]), "utf-16")
        return selsearch("detector", "eval", path, "--coco", coco_val, "--json", status=status)

    assert json.loads(scored(lambda one: {}).stdout)["map"] == 1
    swapped = scored(lambda one: {"category_id": 7 - one["category_id"]})
    assert json.loads(swapped.stdout)["map"] == 0
    assert "off by +1" in scored(lambda one: {"category_id": one["category_id"] + 1}, 1).stderr
    assert "without a 'category_id'" in scored(lambda one: {"category_id": ""}, 1).stderr


def test_only_the_last_round_mines_every_image(train, own_voc, tmp_path, monkeypatch):
    def noting(detector, store, image):
        mined.append(image.index)
        return hard_negatives(detector, store, image)

    hard_negatives, mined, config = training.hard_negatives, [], own_voc / "tiny.yaml"
    config.write_text(config.read_text().replace("rounds: 1", "rounds: 2\nearly_images: 4"))
    monkeypatch.setattr(training, "hard_negatives", noting)
    train(own_voc, tmp_path / "model.h5")
    assert mined[4:] == list(range(15)) and len(set(mined[:4])) == 4


def test_only_a_data_set_goes_to_a_folder(detect, tmp_path):
    for output in ("-", f"{tmp_path}/set/"):
        assert "not the name of a file" in detect(output, status=2).stderr
    detect(f"{tmp_path}/set/", "--format", "crops")
    assert len(list(tmp_path.glob("set/**/*.png"))) > 10
