"""The manual's data loader keeps its promises, and the demo runs."""

import json
import pickle
import runpy
import sys
import tarfile
import types
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT, blocks
from PIL import Image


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
    selsearch("run", *inputs, *options, "-o", "train.h5", status=3)
    page = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", page)
    torch.manual_seed(0)
    exec(dict(blocks("docs/guides/data-loader.md"))["python"], vars(page))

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
