import json
import runpy
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from stored import store_proposals

from selsearch_cli import Proposals, load_config, propose
from selsearch_cli.evaluation.sizes import advise

MISS = [190, 90, 200, 100]


def stored(path, boxes_by_name, size=(200, 100)):
    """A file of given boxes. An image without any has failed."""
    config = load_config("single", regions=False)
    found = {
        name: Proposals(
            np.array(boxes, np.int32).reshape(-1, 4),
            -np.arange(len(boxes), dtype=np.float32),
            *(size if len(boxes) else (0, 0)),
            config,
            error="" if len(boxes) else "truncated",
        )
        for name, boxes in boxes_by_name.items()
    }
    store_proposals(path, found)
    return path


def annotated(path, objects_by_name):
    """A COCO file from each image's (class, box, is a crowd) objects."""
    objects = [(i, *one) for i, ones in enumerate(objects_by_name.values()) for one in ones]
    classes = sorted({one[1] for one in objects})
    content = {
        "images": [
            {"id": i, "file_name": name, "width": 200, "height": 100}
            for i, name in enumerate(objects_by_name)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
        "annotations": [
            {
                "id": number, "image_id": image, "category_id": classes.index(name),
                "bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": crowd,
            }
            for number, (image, name, (x0, y0, x1, y1), crowd) in enumerate(objects, 1)
        ],
    }  # fmt: skip
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def evaluate(selsearch):
    return lambda *arguments: json.loads(selsearch("eval", *arguments, "--json").stdout)


@pytest.fixture
def coco(tmp_path):
    objects = {
        "a.jpg": [("cat", (0, 0, 100, 100), 0), ("$dog^$", (100, 0, 120, 20), 0)],
        "b.jpg": [("cat", (0, 0, 50, 40), 0), ("cat", (100, 50, 150, 90), 1)],
        "failed.jpg": [("cat", (0, 0, 10, 10), 0)],
        "not searched.jpg": [("cat", (0, 0, 10, 10), 0)],
    }
    return annotated(tmp_path / "coco.json", objects)


@pytest.fixture
def file(tmp_path):
    boxes = {
        "a.jpg": [[0, 0, 50, 100], *[MISS] * 9, [0, 0, 100, 100], [100, 0, 117, 20]],
        "b.jpg": [[0, 0, 20, 40], [100, 50, 150, 90]],
        "failed.jpg": [],
    }
    return stored(tmp_path / "a.h5", boxes)


def test_figures_worked_out_by_hand(evaluate, file, coco):
    # The cats' best overlaps are 1 (0.5 in the first ten), 0.4 and 0; the dog's is 0.85 (0).
    result = evaluate(file, "--coco", coco)
    assert (result["images"], result["failed_images"], result["objects"]) == (3, 1, 4)
    assert result["boxes_per_image"] == pytest.approx(14 / 3)
    assert result["abo"] == pytest.approx({"cat": 1.4 / 3, "$dog^$": 0.85})
    assert result["mabo"] == pytest.approx((1.4 / 3 + 0.85) / 2)
    assert result["mabo_std"] == pytest.approx((0.85 - 1.4 / 3) / 2**0.5)
    assert result["recall"] == 0.5
    assert result["ar"] == pytest.approx({"10": 0.1 / 4, "100": 1.8 / 4, "1000": 1.8 / 4})
    sizes = {size: (one["objects"], one["recall"]) for size, one in result["sizes"].items()}
    assert sizes == {"small": (2, 0.5), "medium": (1, 0), "large": (1, 1)}
    with_crowd = evaluate(file, "--coco", coco, "--crowd")
    assert (with_crowd["objects"], with_crowd["recall"]) == (5, 0.6)


def test_files_side_by_side_and_pooled(selsearch, evaluate, file, coco, tmp_path):
    other = stored(
        tmp_path / "b.h5",
        {"x/a.jpg": [[100, 0, 120, 20], [0, 0, 50, 100]], "x/failed.jpg": [[0, 0, 10, 10]]},
    )
    result = selsearch("eval", file, other, "--coco", coco)
    assert ["recall", "0.500", "1.000"] in [line.split() for line in result.stdout.splitlines()]
    assert "crowd objects are left out" in result.stdout and "different images" in result.stderr
    assert [one["images"] for one in evaluate(file, other, "--coco", coco)["files"]] == [3, 2]
    pooled = evaluate(file, other, "--coco", coco, "--pool")
    assert pooled["abo"] == pytest.approx({"cat": 2.4 / 3, "$dog^$": 1})
    assert (pooled["failed_images"], pooled["boxes_per_image"]) == (0, pytest.approx(8 / 3))


def test_pooled_files_take_turns(evaluate, coco, tmp_path):
    misses = [[150 + i, 0, 200, 9] for i in range(30)]
    first = stored(tmp_path / "a.h5", {"b.jpg": misses[:20]})
    for place, expected in ((4, 1), (5, 0)):
        second = stored(tmp_path / "b.h5", {"b.jpg": [*misses[20:][:place], [0, 0, 50, 40]]})
        assert evaluate(first, second, "--coco", coco, "--pool")["ar"]["10"] == expected


def test_mismatches_are_named_and_never_lower_the_score(selsearch, coco, tmp_path):
    path, hit = tmp_path / "a.h5", [[0, 0, 50, 40]]
    result = selsearch("eval", stored(path, {"b.jpg": hit, "c.jpg": hit}), "--coco", coco, "--json")
    assert "c.jpg" in result.stderr and json.loads(result.stdout)["mabo"] == 1
    for boxes, size, options, status, message in [
        ({"c.jpg": hit}, (200, 100), [], 1, "names like 'c.jpg'"),
        ({"b.jpg": hit}, (100, 200), [], 1, "no EXIF"),
        ({"b.jpg": hit}, (100, 50), [], 1, "200×100, but the image is 100×50"),
        ({"b.jpg": hit}, (200, 100), ["--regions"], 2, "--no-regions"),
        ({"b.jpg": hit}, (200, 100), ["--voc", tmp_path], 2, "either"),
    ]:
        stored(path, boxes, size)
        assert message in selsearch("eval", path, "--coco", coco, *options, status=status).stderr


def test_the_plot_shows_each_file_and_spares_photos(selsearch, file, coco, tmp_path):
    other, plot = stored(tmp_path / "_b.h5", {"b.jpg": [MISS]}), tmp_path / "plot.png"
    selsearch("eval", file, other, "--coco", coco, "--plot", plot)
    colours = {colour for _, colour in PIL.Image.open(plot).getcolors(10**6)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours
    PIL.Image.new("RGB", (3, 3)).save(plot)
    selsearch("eval", file, "--coco", coco, "--plot", plot, status=1)
    assert PIL.Image.open(plot).size == (3, 3)


def test_every_omission_is_counted_in_the_table_the_json_and_the_report(
    selsearch, evaluate, file, coco, tmp_path
):
    content = json.loads(coco.read_text())
    content["annotations"][1]["bbox"] = [300, 0, 20, 20]
    coco.write_text(json.dumps(content))
    left_out = evaluate(file, "--coco", coco)["left_out"]
    assert (left_out["objects"], left_out["reasons"]) == (2, {"ignored": 1, "unusable": 1})
    line = "1 object marked crowd (--crowd counts them); 1 object that cannot be used."
    result = selsearch("eval", file, "--coco", coco)
    assert line in result.stdout and "a.jpg: a box lies outside" in result.stderr
    selsearch("report", file, "--coco", coco, "-o", tmp_path / "report.html")
    assert line in (tmp_path / "report.html").read_text()


def test_brush_masks_that_cvat_marks_as_crowds(selsearch, evaluate, file, tmp_path):
    coco = annotated(tmp_path / "coco.json", {"a.jpg": [("cat", (0, 0, 100, 100), 1)] * 3})
    assert (
        "3 objects marked crowd (--crowd"
        in selsearch("eval", file, "--coco", coco, status=1).stderr
    )
    assert evaluate(file, "--coco", coco, "--crowd")["recall"] == 1


def test_precision_and_selection_worked_out_by_hand(evaluate, coco, tmp_path):
    whole, cat, again, crowd = [0, 0, 200, 100], [0, 0, 50, 40], [0, 0, 50, 36], [100, 50, 150, 90]
    file = stored(tmp_path / "a.h5", {"b.jpg": [whole, cat, again, crowd, MISS]})
    result = evaluate(file, "--coco", coco, "--at", "1,2", "--at", 3)
    assert (result["precision"], result["repeats"], result["ar_all"]) == (1 / 4, 1 / 4, 1)
    assert list(result["precision_at"].values())[:3] == [0, 1 / 2, 1 / 3]
    assert list(result["ar"].items())[:3] == [("1", 0), ("2", 1), ("3", 1)]
    assert evaluate(file, "--coco", coco, "--max-overlap", 0.5)["precision"] == 1 / 3
    result = evaluate(file, "--coco", coco, "--max-area", 0.5, "--top", 1)
    assert (result["precision"], result["ar"]["1"], result["boxes_per_image"]) == (1, 1, 1)
    assert "--max-area 0.5 --top 1" in result["protocol"]


def test_a_least_confidence(selsearch, evaluate, file, coco, tmp_path):
    boxes, scores = np.array([MISS, [0, 0, 50, 40]], np.int32), np.array([1, 0.5], np.float32)
    config = load_config("balanced", regions=False)
    found = Proposals(boxes, scores, 200, 100, config, confidence=np.array([0.2, 0.8]))
    store_proposals(tmp_path / "b.h5", {"b.jpg": found})
    for least, precision in ((0.1, 0.5), (0.5, 1), (0.9, 0)):
        result = evaluate(tmp_path / "b.h5", "--coco", coco, "--min-confidence", least)
        assert result["precision"] == precision
    result = selsearch("eval", file, "--coco", coco, "--min-confidence", 0.5, status=2)
    assert "no confidence" in result.stderr


def test_objects_that_are_missed_for_their_size(selsearch, evaluate, tmp_path):
    small = [[20 * i, 0, 20 * i + 6 + i, 5] for i in range(5)]
    coco = annotated(tmp_path / "coco.json", {"a.jpg": [("dot", box, 0) for box in small]})
    file = stored(tmp_path / "a.h5", {"a.jpg": [MISS, small[0]]})
    result = evaluate(file, "--coco", coco)
    assert (result["object_size"], result["missed_for_size"]) == ([4, 15], 4)
    assert "--object-size 4:15" in selsearch("eval", file, "--coco", coco).stdout
    selsearch("report", file, "--coco", coco, "-o", tmp_path / "report.html")
    assert "--object-size 4:15" in (tmp_path / "report.html").read_text()
    assert not evaluate(stored(file, {"a.jpg": small}), "--coco", coco)["advice"]
    assert "advice" not in evaluate(file, "--coco", coco, "--top", 1)
    annotated(coco, {"a.jpg": [("cat", (0, 20, 90, 90), 0)]})
    assert not evaluate(file, "--coco", coco)["advice"]


def test_sizes_that_vary_widely_get_a_second_search():
    boxes = np.array([[0, 0, 8, 8], [0, 0, 12, 9], [0, 0, 500, 400]])
    advice = advise(boxes, np.full(3, 10**6), np.array([True, True, False]), None)
    assert advice.object_size == (5, 18) and "--pool" in advice.text


def test_the_advised_range_is_wider_for_fewer_labels():
    def advised(n):
        boxes = np.tile([[0, 0, 40, 9], [0, 0, 9, 80]], (n // 2, 1))
        return advise(boxes, np.full(n, 10**8), np.ones(n, bool), None).object_size

    assert (advised(16), advised(400)) == ((32, 100), (38, 84))


def test_a_search_for_other_sizes_is_told_so():
    boxes, areas, missed = np.array([[0, 0, 90, 50]]), np.array([10**4]), np.array([True])
    assert "searched for, 8:30" in advise(boxes, areas, missed, (8, 30)).text
    assert not advise(boxes, 10**4 * areas, missed, (50, 100)).text


def pycocotools_scorer(path, boxes_by_name):
    truth = COCO(path)
    results = [
        {"image_id": i, "category_id": 0, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": -rank}
        for i, boxes in enumerate(boxes_by_name.values())
        for rank, (x0, y0, x1, y1) in enumerate(np.asarray(boxes).tolist())
    ]
    truth.dataset["info"] = {}
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.params.useCats, scorer.params.maxDets = 0, [10, 100, 1000]
    scorer.evaluate()
    scorer.accumulate()
    return scorer


def pycocotools_ar(path, boxes_by_name):
    recall = pycocotools_scorer(path, boxes_by_name).eval["recall"]
    return recall.mean(axis=(0, 1)).tolist()  # by size, then by number of boxes


def test_average_recall_equals_pycocotools_where_objects_lie_apart(evaluate, tmp_path):
    rng = np.random.default_rng(0)
    objects, boxes = {}, {}
    for name in ("a.jpg", "b.jpg", "c.jpg", "d.jpg"):
        truth = np.array([[0, 0, 99, 99], [110, 5, 160, 50], [170, 60, 195, 85]]) + rng.random(4)
        objects[name] = [("cat", box, 0) for box in truth.tolist()]
        boxes[name] = truth[rng.integers(3, size=150)].astype(int) + rng.integers(-9, 10, (150, 4))
    coco = annotated(tmp_path / "coco.json", objects)
    result = evaluate(stored(tmp_path / "a.h5", boxes), "--coco", coco)
    ours = [list(one["ar"].values()) for one in (result, *result["sizes"].values())]
    assert np.allclose(ours, pycocotools_ar(coco, boxes)) and 0 < ours[0][0] < ours[0][1] < 1


def results_file(path, boxes_by_id):
    """The entries are shuffled, so only their scores give the order."""
    entries = [
        {"image_id": id, "category_id": 0, "bbox": [x0, y0, x1 - x0, y1 - y0], "score": 0.99**rank}
        for id, boxes in boxes_by_id.items()
        for rank, (x0, y0, x1, y1) in enumerate(np.asarray(boxes).tolist())
    ]
    np.random.default_rng(0).shuffle(entries)
    path.write_text(json.dumps(entries))
    return path


def test_a_results_file_scores_as_in_pycocotools(evaluate, tmp_path):
    rng = np.random.default_rng(1)
    truth = np.array([[0, 0, 99, 99], [110, 5, 160, 50], [170, 60, 195, 85]])
    coco = annotated(
        tmp_path / "coco.json",
        {name: [("cat", box, 0) for box in truth.tolist()] for name in "abcd"},
    )
    boxes = {
        id: truth[rng.integers(3, size=150)] + rng.uniform(-12, 12, (150, 4)) for id in range(3)
    }
    result = evaluate(results_file(tmp_path / "theirs.json", boxes), "--coco", coco)
    ours = [list(one["ar"].values()) for one in (result, *result["sizes"].values())]
    scorer = pycocotools_scorer(coco, boxes)
    assert np.allclose(ours, pycocotools_ar(coco, boxes)) and result["images"] == 4
    hits = np.array([one["dtMatches"][0] > 0 for one in scorer.evalImgs[:3]])
    assert [result["precision"], result["precision_at"]["10"]] == [hits.mean(), hits[:, :10].mean()]


def test_a_results_file_beside_ours_is_scored_on_our_images(
    selsearch, evaluate, file, coco, tmp_path
):
    boxes = {1: [MISS, [0, 0, 50, 40]], 3: [[0, 0, 10, 10]]}
    theirs = results_file(tmp_path / "theirs.json", boxes)
    ours, other = evaluate(file, theirs, "--coco", coco)["files"]
    assert (other["images"], other["objects"], other["recall"]) == (3, ours["objects"], 1 / 4)
    assert evaluate(file, theirs, "--coco", coco, "--pool")["recall"] == 3 / 4
    assert evaluate(theirs, "--coco", coco, "--min-confidence", 0.991)["recall"] == 1 / 5
    mask = {"size": [100, 200], "counts": [0, *[40, 60] * 49, 40, 60 + 150 * 100]}
    theirs.write_text(json.dumps([{"image_id": 1, "segmentation": mask, "score": 1}]))
    assert evaluate(theirs, "--coco", coco)["ar_all"] == 1 / 5
    for boxes, message in (
        ({77: [MISS]}, "such as 77"),
        ({1: [[5, 5, 0, 0]]}, "entry 1"),
        ({}, "no list"),
    ):
        results_file(theirs, boxes)
        assert message in selsearch("eval", theirs, "--coco", coco, status=1).stderr


def test_one_box_serves_two_objects_unlike_in_pycocotools(evaluate, tmp_path):
    coco = annotated(tmp_path / "coco.json", {"a.jpg": [("cat", (0, 0, 50, 50), 0)] * 2})
    boxes = {"a.jpg": [[0, 0, 50, 50]]}
    assert evaluate(stored(tmp_path / "a.h5", boxes), "--coco", coco)["ar"]["10"] == 1
    assert pycocotools_ar(coco, boxes)[0][0] == 0.5


@pytest.fixture
def voc(tmp_path):
    """One image of an L-shaped object, whose mask lacks its lowest quarter and has a void rim."""
    image, mask = np.full((120, 160, 3), 30, np.uint8), np.zeros((120, 160), np.uint8)
    image[20:100, 30:70] = image[20:60, 70:150] = (250, 40, 40)
    mask[17:103, 27:73] = mask[17:63, 67:153] = 255
    mask[20:100, 30:70], mask[20:60, 70:150] = 1, 1
    mask[60:100, 30:70] = 0
    for name in ("JPEGImages", "Annotations", "SegmentationObject"):
        (tmp_path / name).mkdir()
    for name in ("Main", "Segmentation"):
        (tmp_path / "ImageSets" / name).mkdir(parents=True)
        (tmp_path / "ImageSets" / name / "val.txt").write_text("a\n")
    PIL.Image.fromarray(image).save(tmp_path / "JPEGImages/a.png")
    PIL.Image.fromarray(mask).save(tmp_path / "SegmentationObject/a.png")
    for name in "ab":
        (tmp_path / f"Annotations/{name}.xml").write_text(
            "<annotation><object><name>cat</name><bndbox><xmin>31</xmin><ymin>21</ymin>"
            "<xmax>150</xmax><ymax>60</ymax></bndbox></object></annotation>"
        )
    return tmp_path


def test_regions_leave_out_void_and_images_without_masks(evaluate, voc):
    group = {"colour_spaces": "RGB", "similarities": "CTSF", "k": 100, "sigma": 0}
    found = propose(voc / "JPEGImages/a.png", {"strategies": [group], "rank": "paper"})
    store_proposals(voc / "a.h5", {"a.png": found, "b.png": found})
    for files in ([voc / "a.h5"], [voc / "a.h5", voc / "a.h5", "--pool"]):
        result = evaluate(*files, "--voc", voc, "--regions")
        assert (result["images"], result["boxes_per_image"], result["mabo"]) == (1, 3, 0.75)
        assert result["ar"]["10"] == pytest.approx(0.6)
    assert result["left_out"]["reasons"] == {"no_mask": 1}
    whole = evaluate(voc / "a.h5", "--voc", voc, "--regions", "--max-area", 0.1)
    assert (whole["boxes_per_image"], whole["mabo"]) == (0, 0)


def test_the_paper_script_agrees_with_eval(evaluate, voc):
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/reproduce/paper.py")
    page = voc / "page.md"
    page.write_text("Before\n<!-- tables -->\nstale\n<!-- end of tables -->\nAfter")
    arguments = [str(voc), "-j", "1", "--page", str(page)]
    assert CliRunner().invoke(script["main"], arguments, catch_exceptions=False).exit_code == 0
    text = page.read_text()
    assert text.startswith("Before") and text.endswith("After") and "stale" not in text
    rows = [line.split("|") for line in text.splitlines() if line.startswith("| fast |")]
    store_proposals(voc / "a.h5", {"a.png": propose(voc / "JPEGImages/a.png", "fast")})
    for row, options in zip(rows[:2], ([], ["--regions"]), strict=True):
        result = evaluate(voc / "a.h5", "--voc", voc, *options)
        assert row[2].split()[0] == f"{result['mabo']:.3f}"
        assert int(row[5]) == result["boxes_per_image"]
