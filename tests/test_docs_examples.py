"""The examples in the pages on Python, exports and pictures, run as they are printed."""

import json
import pickle
import re
import runpy
import shlex
import sys
import tarfile
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from selsearch_cli import open_proposals, propose

ROOT = Path(__file__).parents[1]


def blocks(page, *languages):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder that the pages assume."""
    monkeypatch.chdir(tmp_path)
    photo = Image.fromarray(data.coffee()).resize((150, 100))
    for name in ("photo.jpg", "photos/trips/0001.jpg", "out/demo/photos/astronaut.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        photo.save(name)
    Path("trainval.txt").write_text("trips/0001\n")
    annotations = {
        "images": [{"id": 4, "file_name": "trips/0001.jpg", "width": 150, "height": 100}],
        "annotations": [{"id": 1, "image_id": 4, "category_id": 2, "bbox": [42, 4, 60, 70]}],
        "categories": [{"id": 2, "name": "cup"}],
    }
    Path("train.json").write_text(json.dumps(annotations))


def test_commands(project, selsearch):
    pages = blocks("exports.md", "sh") + blocks("pictures.md", "sh")
    commands = [shlex.split(line) for _, block in pages for line in block.splitlines()]
    assert len(commands) > 10
    for program, *arguments in commands:
        assert program == "selsearch"
        selsearch(*arguments)
        assert Path(arguments[arguments.index("-o") + 1]).stat().st_size


def test_python(project, selsearch, monkeypatch):
    selsearch("run", "photos", "-c", "single", "-j", 1, "-o", "proposals.h5")
    page = types.ModuleType("page")  # importable, so that its dataset can be pickled
    monkeypatch.setitem(sys.modules, "page", page)
    rects = []
    for language, code in blocks("python.md", "python", "diff"):
        if language == "diff":
            code = "\n".join(line[1:] for line in code.splitlines() if not line.startswith("-"))
        exec(code, vars(page))
        rects += [page.rects] if language == "diff" else []

    from_opencv, from_pypi = rects
    assert np.array_equal(from_opencv, propose(page.bgr[..., [2, 1, 0]], "fast").xywh)
    assert [0, 0, 150, 100] in from_pypi.tolist()
    with open_proposals("proposals.h5") as file:
        stored = file["trips/0001.jpg"]
    assert np.array_equal(page.boxes, stored.boxes) and np.array_equal(page.scores, stored.scores)
    assert page.small.shape == (len(page.distinct), 56, 56) and page.cup.any()
    with open_proposals("mine.h5") as file:
        assert file.image("trips/0001.jpg").shape == (100, 150, 3)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("regions, inputs", [("all", ["photos"]), ("kept", ["0.tar", "1.tar"])])
def test_the_data_loader_keeps_pixels_boxes_and_masks_aligned(
    regions, inputs, tmp_path, selsearch, monkeypatch
):
    torch = pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(16):  # a red L on grey, off the centre, so that a wrong flip shows
        image = np.full((150 + number, 240, 3), 120, np.uint8)
        image[40:110, 50:80] = image[85:110, 50:140] = 255, 0, 0
        Image.fromarray(image).save(f"photos/{number}.png")
    Path("photos/failed.png").touch()
    for shard in range(2):
        with tarfile.open(f"{shard}.tar", "w") as archive:
            for path in sorted(Path("photos").iterdir())[shard::2]:
                archive.add(path)
    exact = {"colour_spaces": "RGB", "similarities": "CS", "k": 50, "sigma": 0}
    Path("exact.yaml").write_text(json.dumps({"strategies": [exact]}))
    options = "-c", "exact.yaml", "--top", 30, "--regions", regions, "-j", 1
    selsearch("run", *inputs, *options, "-o", "proposals.h5", status=3)
    page = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", page)
    torch.manual_seed(0)
    exec(blocks("training.md", "python")[0][1], vars(page))

    samples = [sample for batch in page.loader for sample in batch]
    samples.append(pickle.loads(pickle.dumps(page.loader.dataset))[0])  # as a spawned worker does
    stems_on_the_left = set()
    for sample in samples:
        red, masks = sample["image"][1].numpy() < 60, page.masks_of(sample).numpy()
        fits = (masks & red).sum((1, 2)) / (masks | red).sum((1, 2))
        rows, columns = masks[fits.argmax()].nonzero()
        bounds = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert fits.max() > 0.97 and np.allclose(sample["boxes"][fits.argmax()], bounds, atol=1)
        stems_on_the_left.add(columns[0] == columns.min())
    assert len(samples) == 17 and stems_on_the_left == {True, False}


def test_the_demo_ends_with_a_report_of_its_photos(tmp_path, capsys):
    demo = runpy.run_path(str(ROOT / "scripts" / "demo.py"))
    demo["demo"](tmp_path)
    assert capsys.readouterr().out.strip().endswith("report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(name in page for name in demo["PHOTOS"])
