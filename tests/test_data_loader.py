"""The guide's data loader keeps its promises."""

import json
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from manual import blocks
from PIL import Image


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
    Path("guide.py").write_text(dict(blocks("docs/guides/data-loader.md"))["python"])
    monkeypatch.syspath_prepend(tmp_path)
    page = import_module("guide")
    torch.manual_seed(0)
    dataset = page.RandomCrops("train.h5")
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1, collate_fn=dict)
    samples = [*loader, dataset[0]]
    stems_on_the_left = set()
    for sample in samples:
        red, masks = sample["image"][1].numpy() < 60, page.masks_of(sample).numpy()
        fits = (masks & red).sum((1, 2)) / (masks | red).sum((1, 2))
        rows, columns = masks[fits.argmax()].nonzero()
        bounds = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert fits.max() > 0.97 and np.allclose(sample["boxes"][fits.argmax()], bounds, atol=1)
        stems_on_the_left.add(columns[0] == columns.min())
    assert len(samples) == 17 and stems_on_the_left == {True, False}
