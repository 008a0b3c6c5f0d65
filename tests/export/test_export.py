"""Each export, decoded by its loader's rule, must frame the object in the loader's pixels."""

import csv
import json
import os
import pickle
import pickletools
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
from PIL import ExifTags, Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from stored import store_proposals

from selsearch_cli import Proposals, load_config, open_proposals
from selsearch_cli.export import writing
from selsearch_cli.export.formats import FORMATS

CONFIG = load_config("single", regions=False)
# Not in name order. Image n has EXIF orientation n, and image 9 fails.
NUMBERS = [6, 2, 9, 8, 1, 5, 3, 7, 4]
COCO_IDS = dict(zip(NUMBERS, [50, 7, 31, 12, 90, 3, 64, 28, 45], strict=True))
CATEGORY = 17
PICKLES = ["detectron2", "detectron", "wetectron", "mmdet2", "mmdet3"]
IGNORES_EXIF = ["wetectron", "detreg", "soco", "orl"]


def proposals(boxes, width=60, height=40, error=""):
    boxes = np.array(boxes, np.int32).reshape(-1, 4)
    scores = (1 / np.arange(1, len(boxes) + 1)).astype(np.float32)
    return Proposals(boxes, scores, width, height, CONFIG, error=error)


def box_of(image):
    return list(image.convert("L").getbbox())


def named(path, *names, boxes=((1, 2, 11, 22),)):
    store_proposals(path, dict.fromkeys(names, proposals(boxes)), path.parent / "photos")
    return path


def write_coco(path, sizes):
    images = [
        {"id": COCO_IDS[n], "file_name": f"{n:06}.png", "width": w, "height": h}
        for n, (w, h) in sizes.items()
    ]
    path.write_text(json.dumps({"images": images, "categories": [{"id": CATEGORY, "name": "x"}]}))
    return path


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Each image's boxes are its object's, the whole image and the top-left pixel."""
    folder = tmp_path_factory.mktemp("export") / "train"
    folder.mkdir()
    stored, shown = {}, {}
    found = {"000009.png": proposals([], 0, 0, "the file is damaged")}
    found["000010.png"] = proposals([[0, 0, 5, 5]])  # in no list
    for n in range(1, 9):
        pixels = np.zeros((40, 60), np.uint8)
        pixels[3 : 10 + n, 30 + n : 55] = 255
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = n
        Image.fromarray(pixels).save(folder / f"{n:06}.png", exif=exif)
        with Image.open(folder / f"{n:06}.png") as image:
            stored[n], shown[n] = image.copy(), ImageOps.exif_transpose(image)
        size = shown[n].size
        found[f"{n:06}.png"] = proposals([box_of(shown[n]), [0, 0, *size], [0, 0, 1, 1]], *size)
    file, listed = folder.with_name("train.h5"), folder.with_name("train.txt")
    store_proposals(file, found, folder, {f"{n:06}.png": n for n in range(1, 9)})
    listed.write_text("".join(f"{n:06}\n" for n in NUMBERS))
    sizes = {n: shown[n].size if n in shown else (60, 40) for n in NUMBERS}
    coco = write_coco(folder.with_name("train.json"), sizes)
    return SimpleNamespace(file=file, list=listed, coco=coco, stored=stored, shown=shown)


def unpickled(path):
    return pickle.loads(path.read_bytes(), encoding="latin1")


def from_xywh(rows):
    rows = np.reshape(rows, (-1, 4))
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:]])


def load(format, path, n, coco):
    """Image n's boxes as the loader ranks them, brought to our convention."""
    position, stem = NUMBERS.index(n), f"{n:06}"
    match format:
        case "detectron2":
            data = unpickled(path)
            i = list(map(str, data["ids"])).index(str(COCO_IDS[n]) if coco else stem)
            assert data["bbox_mode"] == 0
            return data["boxes"][i][data["objectness_logits"][i].argsort()[::-1]]
        case "detectron" | "wetectron":
            data = unpickled(path)
            i = data["indexes"].index(COCO_IDS[n] if coco else int(stem))
            assert data["boxes"][i].dtype == np.float32
            assert data["scores"][i].shape == (len(data["boxes"][i]),)
            return data["boxes"][i] + [0, 0, 1, 1]
        case "fast-rcnn":
            cells = scipy.io.loadmat(path)["boxes"].ravel()
            assert len(cells) == len(NUMBERS)
            return cells[position][:, (1, 0, 3, 2)] - 1 + [0, 0, 1, 1]
        case "mmdet2":
            rows = unpickled(path)[position]
            assert rows.dtype == np.float32 and rows.shape[1] == 5
            return rows[:, :4]
        case "mmdet3":
            data = unpickled(path)
            assert len(data) == len(NUMBERS)
            return data[f"train/{stem}.png"]["bboxes"]
        case "detreg":
            rows = np.load(path / f"{stem}.npy")
            assert rows.dtype == np.float32
            return rows
        case "soco":
            return from_xywh(json.loads(path.read_text())[stem])
        case "orl":
            return from_xywh(json.loads(path.read_text())["bbox"][position])
        case "coco":
            rows = [row for row in json.loads(path.read_text()) if row["image_id"] == COCO_IDS[n]]
            assert all(row["category_id"] == CATEGORY for row in rows)
            return from_xywh([row["bbox"] for row in sorted(rows, key=lambda row: -row["score"])])
        case "csv":
            rows = csv.DictReader(path.read_text().splitlines())
            rows = [row for row in rows if row["image"] == f"{stem}.png"]
            assert [int(row["rank"]) for row in rows] == list(range(len(rows)))
            corners = [[int(row[key]) for key in ("x0", "y0", "x1", "y1")] for row in rows]
            return np.reshape(corners, (-1, 4))


def test_the_command_offers_every_format(selsearch):
    shown = selsearch("export", "--help").stdout
    assert all(f"\n  {name} " in shown for name in FORMATS)


@pytest.mark.parametrize(
    ("format", "source"),
    [(f, s) for f in FORMATS for s in ("list", "coco") if (f, s) != ("coco", "list")],
)
def test_the_loader_sees_each_object_first(selsearch, job, tmp_path, format, source):
    out = tmp_path / "out"
    arguments = "--format", format, f"--{source}", getattr(job, source), "-o", out
    result = selsearch("export", job.file, *arguments, status=3)
    assert "000009.png: the file is damaged" in result.stderr
    assert "9 images, 24 boxes" in result.stderr
    assert load(format, out, 9, source == "coco").shape == (0, 4)
    for n, image in (job.stored if format in IGNORES_EXIF else job.shown).items():
        first, whole, pixel = load(format, out, n, source == "coco").tolist()
        assert first == box_of(image), f"orientation {n}"
        assert whole == [0, 0, *image.size]
        assert np.subtract(pixel[2:], pixel[:2]).tolist() == [1, 1]


@pytest.mark.parametrize("format", FORMATS)
def test_top_is_a_prefix_and_an_export_replaces_an_earlier_one(selsearch, job, tmp_path, format):
    out = tmp_path / "out"
    command = "export", job.file, "--format", format, "--coco", job.coco, "--allow-failures", "-o"
    selsearch(*command, out)
    everything = load(format, out, 6, True)
    assert "16 boxes" in selsearch(*command, out, "--top", 2).stderr
    assert np.array_equal(load(format, out, 6, True), everything[:2])
    assert list(tmp_path.iterdir()) == [out]


def test_a_real_run_records_what_the_stored_frame_needs(selsearch, tmp_path):
    pixels = np.zeros((80, 120, 3), np.uint8)
    pixels[10:40, 60:110] = 250, 30, 30
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (tmp_path / "photos").mkdir()
    Image.fromarray(pixels).save(tmp_path / "photos/a.b.png", exif=exif)
    config = tmp_path / "sharp.yaml"
    config.write_text("strategies: {colour_spaces: RGB, similarities: CS, k: 50, sigma: 0}")
    selsearch("run", tmp_path / "photos", "-c", config, "-j", 1, "-o", tmp_path / "p.h5")
    selsearch("export", tmp_path / "p.h5", "--format", "soco", "-o", tmp_path / "soco.json")
    assert [60, 10, 50, 30] in json.loads((tmp_path / "soco.json").read_text())["a"]


@pytest.mark.parametrize("frame", ["stored", "shown"])
def test_pycocotools_finds_every_object_with_one_box(selsearch, job, tmp_path, frame):
    images = getattr(job, frame)
    path = write_coco(tmp_path / "truth.json", {n: image.size for n, image in images.items()})
    selsearch("export", job.file, "--format", "coco", "--coco", path, "-o", tmp_path / "out.json")
    truth = COCO(path)
    truth.dataset["info"], truth.dataset["annotations"] = {}, []
    for n, image in images.items():
        x0, y0, x1, y1 = box_of(image)
        annotation = {"id": n, "image_id": COCO_IDS[n], "category_id": CATEGORY, "iscrowd": 0}
        annotation |= {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": 1}
        truth.dataset["annotations"].append(annotation)
    truth.createIndex()
    scoring = COCOeval(truth, truth.loadRes(str(tmp_path / "out.json")), "bbox")
    scoring.params.useCats = 0
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[6] == 1  # AR@1, over overlaps up to 0.95


@pytest.mark.parametrize("format", PICKLES)
def test_pickles_name_only_what_python_2_and_numpy_1_have(selsearch, job, tmp_path, format):
    out = tmp_path / "out.pkl"
    selsearch("export", job.file, "--format", format, "--list", job.list, "-o", out, status=3)
    opcodes = list(pickletools.genops(out.read_bytes()))
    assert max(opcode.proto for opcode, _, _ in opcodes) == 2
    imported = {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}
    assert imported == {"numpy ndarray", "numpy dtype", "_codecs encode", "__builtin__ bytes"}


def test_loaded_arrays_can_be_changed_in_place(selsearch, tmp_path):
    file = named(tmp_path / "p.h5", "a.jpg", boxes=[[0, 0, 9, 9]] * 300)
    selsearch("export", file, "--format", "mmdet3", "-o", tmp_path / "out.pkl")
    boxes = unpickled(tmp_path / "out.pkl")["photos/a.jpg"]["bboxes"]
    boxes += 1
    assert boxes[-1].tolist() == [1, 1, 10, 10]


@pytest.mark.parametrize("format", ["csv", "coco"])
def test_scores_one_float32_step_apart_keep_their_values(selsearch, tmp_path, format):
    scores = (np.float32(0.7).view(np.int32) - np.arange(50, dtype=np.int32)).view(np.float32)
    found = Proposals(np.tile(np.int32([0, 0, 9, 9]), (50, 1)), scores, 60, 40, CONFIG)
    store_proposals(tmp_path / "p.h5", {"000001.png": found})
    coco, out = write_coco(tmp_path / "c.json", {1: (60, 40)}), tmp_path / "out"
    selsearch("export", tmp_path / "p.h5", "--format", format, "--coco", coco, "-o", out)
    text = out.read_text()
    rows = json.loads(text) if format == "coco" else csv.DictReader(text.splitlines())
    assert np.array_equal(np.float32([float(row["score"]) for row in rows]), scores)


@pytest.mark.parametrize("format", [name for name in FORMATS if FORMATS[name].needs])
def test_ids_and_order_are_never_guessed(selsearch, job, tmp_path, format):
    result = selsearch("export", job.file, "--format", format, "-o", tmp_path / "out", status=2)
    assert ("--coco" if format == "coco" else "--list") in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("names", "lines", "format", "status", "message"),
    [
        (["1.jpg"], "1\n2\n", "mmdet2", 1, "lacks 1 of the 2 images"),
        (["a/1.jpg", "b/1.jpg"], "1\n", "mmdet2", 1, "Both a/1.jpg and b/1.jpg"),
        (["1.jpg", "2.jpg"], "photos/1.jpg\nval/2.jpg\n", "mmdet2", 1, "1 of the 2 images"),
        (["cat.jpg"], "cat\n", "wetectron", 1, "'cat' is none"),
        (["01.jpg", "1.jpg"], "01\n1\n", "detectron", 1, "01.jpg and 1.jpg would both be '1'"),
        (["a.jpg", "a.png"], "a.jpg\na.png\n", "detectron2", 1, "would both be 'a'"),
        (["a/x.1.jpg", "b/x.2.jpg"], None, "detreg", 1, "would both be 'x'"),
        (["a/x.jpg", "b/x.jpg"], None, "soco", 1, "would both be 'x'"),
        (["a/c/x.jpg", "b/c/x.jpg"], None, "mmdet3", 1, "would both be 'c/x.jpg'"),
        (["1.jpg"], "1\n", "coco", 2, "category id"),
    ],
)
def test_refusals(selsearch, tmp_path, names, lines, format, status, message):
    file = named(tmp_path / "p.h5", *names)
    (tmp_path / "list.txt").write_text(lines or "")
    arguments = ["--format", format, *(["--list", tmp_path / "list.txt"] if lines else [])]
    result = selsearch("export", file, *arguments, "-o", tmp_path / "out", status=status)
    assert message in result.stderr
    assert len(list(tmp_path.iterdir())) == 2


def test_annotations_of_another_size_are_refused(selsearch, job, tmp_path):
    coco = write_coco(tmp_path / "c.json", {1: (120, 80)})
    arguments = "--format", "detectron2", "--coco", coco, "-o", tmp_path / "out.pkl"
    assert "120×80" in selsearch("export", job.file, *arguments, status=1).stderr


def test_a_list_as_people_save_it(selsearch, tmp_path):
    file = named(tmp_path / "p.h5", "2008_000002.jpg", "2008_000010.jpg")
    listed, out = tmp_path / "list.txt", tmp_path / "out.pkl"
    listed.write_bytes(b"\xef\xbb\xbf2008_000010 -1\r\n\r\n2008_000002  1\r\n2008_000010 1\r\n")
    selsearch("export", file, "--format", "wetectron", "--list", listed, "-o", out)
    assert unpickled(out)["indexes"] == [2008000010, 2008000002]
    selsearch("export", file, "--format", "mmdet2", "--list", listed, "-o", out)
    assert len(unpickled(out)) == 3  # the loader counts a repeated line too


def test_mmdet3_keys_follow_a_renamed_folder(selsearch, tmp_path):
    file, out = named(tmp_path / "p.h5", "a.jpg", "sub/b.jpg"), tmp_path / "out.pkl"
    (tmp_path / "val2017").mkdir()
    selsearch("export", file, "--format", "mmdet3", "--images", tmp_path / "val2017", "-o", out)
    assert list(unpickled(out)) == ["val2017/a.jpg", "sub/b.jpg"]


def test_a_file_name_that_is_not_utf8_is_keyed_as_the_loader_lists_it(selsearch, tmp_path):
    file = named(tmp_path / "p.h5", r"caf\xe9.jpg")
    selsearch("export", file, "--format", "soco", "-o", tmp_path / "out.json")
    assert list(json.loads((tmp_path / "out.json").read_text())) == [os.fsdecode(b"caf\xe9")]


def test_csv_names_stay_text(selsearch, tmp_path):
    formulas = ["=1+1.jpg", "+1.jpg", "-1.jpg", "@a.jpg", "\t=1.jpg", " =1.jpg"]
    plain = ['say "hi", 100%d.jpg', "two\nlines.jpg", "été;=1.jpg"]
    file, out = named(tmp_path / "p.h5", *formulas, *plain), tmp_path / "out.csv"
    selsearch("export", file, "--format", "csv", "-o", out)
    with out.open(newline="", encoding="utf-8") as rows:
        names = {row["image"] for row in csv.DictReader(rows)}
    assert names == {*plain, *(f"./{name}" for name in formulas)}


def test_inputs_and_other_files_are_kept(selsearch, job, tmp_path):
    command = "export", job.file, "--format", "orl", "--coco", job.coco, "--allow-failures", "-o"
    for given in (job.file, job.coco):
        before = given.read_bytes()
        assert "also an input" in selsearch(*command, given, "--overwrite", status=1).stderr
        assert given.read_bytes() == before
    other = tmp_path / "other.json"
    other.write_text('{"bbox": []}')
    assert "--overwrite" in selsearch(*command, other, status=1).stderr
    assert other.read_text() == '{"bbox": []}'
    selsearch(*command, other, "--overwrite")
    assert len(json.loads(other.read_text())["bbox"]) == len(NUMBERS)


def test_a_folder_export_removes_nothing_and_replaces_only_its_own(selsearch, tmp_path):
    def export(*names, options=(), status=0, **content):
        file = named(tmp_path / "p.h5", *names, **content)
        return selsearch("export", file, "--format", "detreg", "-o", out, *options, status=status)

    out = tmp_path / "cache"
    export("a.jpg")
    out.chmod(0o700)
    (out / "mine.npy").write_text("mine")
    export("b.jpg")
    export("a.jpg", boxes=[[5, 5, 9, 9]])
    assert sorted(path.name for path in out.glob("*.npy")) == ["a.npy", "b.npy", "mine.npy"]
    assert np.load(out / "a.npy").tolist() == [[5, 5, 9, 9]]
    assert out.stat().st_mode & 0o777 == 0o700
    np.save(out / "b.npy", np.zeros((1, 4)))  # corrected by hand
    for name in ("mine", "b"):
        before = (out / f"{name}.npy").read_bytes()
        assert "--overwrite" in export("a.jpg", f"{name}.jpg", status=1).stderr
        assert (out / f"{name}.npy").read_bytes() == before
        assert np.load(out / "a.npy").tolist() == [[5, 5, 9, 9]]
    export("mine.jpg", options=["--overwrite"])
    assert np.load(out / "mine.npy").tolist() == [[1, 2, 11, 22]]


def test_a_list_tells_cat_from_cat_2(selsearch, tmp_path):
    found = {
        "images/cat.jpg": proposals([[0, 0, 1, 1]]),
        "images/cat 2.jpg": proposals([[0, 0, 2, 2]]),
    }
    store_proposals(tmp_path / "p.h5", found, tmp_path)
    listed, out = tmp_path / "list.txt", tmp_path / "out"
    listed.write_text("cat\ncat 2\n")
    selsearch("export", tmp_path / "p.h5", "--format", "mmdet2", "--list", listed, "-o", out)
    assert [rows[0, 2] for rows in unpickled(out)] == [1, 2]


def test_a_list_chooses_among_the_annotated_images(selsearch, tmp_path):
    file = named(tmp_path / "p.h5", "000001.png", "000002.png")
    coco = write_coco(tmp_path / "c.json", dict.fromkeys([2, 3, 1], (60, 40)))
    command = "export", file, "--format", "detectron2", "--coco", coco, "-o", tmp_path / "out"
    assert "choose among them with --list" in selsearch(*command, status=1).stderr
    (tmp_path / "list.txt").write_text("000001\n000002\n")
    selsearch(*command, "--list", tmp_path / "list.txt")
    assert unpickled(tmp_path / "out")["ids"] == [COCO_IDS[2], COCO_IDS[1]]


@pytest.mark.parametrize("format", ["mmdet3", "detreg"])
def test_an_interrupted_export_leaves_the_earlier_one(selsearch, tmp_path, monkeypatch, format):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def interrupted(records, *_):
        yield next(records)
        raise KeyboardInterrupt

    file = named(tmp_path / "p.h5", "a.jpg", "b.jpg")
    selsearch("export", file, "--format", format, "-o", tmp_path / "out")
    before = contents()
    monkeypatch.setattr(writing, "progress", interrupted)
    selsearch("export", file, "--format", format, "-o", tmp_path / "out", status=130)
    assert contents() == before


def test_too_many_boxes_for_a_mat_file(selsearch, job, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAT_MAX_BYTES", 800)
    command = "export", job.file, "--format", "fast-rcnn", "--list", job.list, "-o", tmp_path / "a"
    assert "--top" in selsearch(*command, status=1).stderr
    assert "sideways" in selsearch(*command, "--top", 1, status=3).stderr


@pytest.mark.parametrize("window", [1, 200, 10**6])
def test_a_shuffled_list_keeps_its_order_across_windows(selsearch, tmp_path, monkeypatch, window):
    monkeypatch.setattr(writing, "WINDOW_BOXES", window)
    found = {f"{n}.jpg": proposals([[0, 0, n, 9]] * n) for n in range(1, 40)}
    store_proposals(tmp_path / "p.h5", found)
    numbers = np.random.default_rng(0).integers(1, 40, 60).tolist()  # some are repeated
    listed, out = tmp_path / "list.txt", tmp_path / "out"
    listed.write_text("\n".join(map(str, numbers)))
    selsearch("export", tmp_path / "p.h5", "--format", "mmdet2", "--list", listed, "-o", out)
    assert [(len(rows), rows[0, 2]) for rows in unpickled(out)] == [(n, n) for n in numbers]


def test_exporting_loads_no_compiler(job, tmp_path):
    code = (
        "import sys; from selsearch_cli.cli import main\n"
        "main(sys.argv[1:], standalone_mode=False); print('numba' in sys.modules)"
    )
    arguments = "export", job.file, "--format", "coco", "--coco", job.coco, "-o", tmp_path / "out"
    assert subprocess.check_output([sys.executable, "-c", code, *arguments]) == b"False\n"


@pytest.mark.parametrize("format", ["detectron2", "fast-rcnn"])
def test_memory_stays_below_the_size_of_the_export(tmp_path, monkeypatch, format):
    monkeypatch.setattr(writing, "WINDOW_BOXES", 50_000)
    names = [f"{n:04}.jpg" for n in range(400)]
    file = named(tmp_path / "p.h5", *names, boxes=[[1, 2, 30, 40]] * 5000)
    listed, out = tmp_path / "list.txt", tmp_path / "out"
    listed.write_text("\n".join(names))
    with open_proposals(file) as opened:
        tracemalloc.start()
        writing.export_proposals(opened, format, out, image_list=listed)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < out.stat().st_size / 2
