import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image
from scenes_to_view import BLUE, CONFIG, GROUND, MARKUP
from stored import store_proposals

from selsearch_cli import Proposals, load_config, propose


def failed(reason):
    return Proposals(
        np.empty((0, 4), np.int32), np.empty(0, np.float32), 0, 0, load_config(CONFIG), error=reason
    )


@pytest.fixture
def job(tmp_path):
    """A 400×200 image with one object, stored sideways under two names; and a failed image."""
    folder = tmp_path / "photos"
    (folder / "trips").mkdir(parents=True)
    pixels = np.full((200, 400, 3), GROUND, np.uint8)
    pixels[40:120, 240:360] = BLUE
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    found = {"broken.png": failed("the file is <b>damaged</b>")}
    for name in ("trips/a.png", MARKUP):
        Image.fromarray(np.rot90(pixels)).save(folder / name, exif=exif)
        found[name] = propose(folder / name, CONFIG)
    store_proposals(tmp_path / "p.h5", found, folder)
    objects = [(1, [240, 40, 120, 100], 0), (1, [20, 20, 50, 50], 1), (2, [10, 150, 40, 20], 0)]
    coco = {
        "images": [{"id": 1, "file_name": "trips/a.png"}, {"id": 2, "file_name": MARKUP}],
        "categories": [{"id": 1, "name": "<i>box</i>"}],
        "annotations": [
            {"image_id": image, "category_id": 1, "bbox": box, "iscrowd": crowd}
            for image, box, crowd in objects
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    return SimpleNamespace(
        file=tmp_path / "p.h5", folder=folder, coco=tmp_path / "coco.json", out=tmp_path / "o.png"
    )


@pytest.fixture
def crowd(tmp_path):
    """A 4000×2000 image with a row of 40 small objects. The first 30 have a box each."""
    objects = np.array([[1700 + 40 * n, 900, 1720 + 40 * n, 920] for n in range(40)], np.int32)
    pixels = np.zeros((2000, 4000, 3), np.uint8)
    for x0, y0, x1, y1 in objects:
        pixels[y0:y1, x0:x1] = BLUE
    Image.fromarray(pixels).save(tmp_path / "a.bmp")
    scores, config = 1 / np.arange(1, 31, dtype=np.float32), load_config(CONFIG, regions=False)
    found = Proposals(objects[:30], scores, 4000, 2000, config)
    store_proposals(tmp_path / "p.h5", {"a.bmp": found}, tmp_path)
    rows = [{"image_id": 1, "category_id": 1, "bbox": [int(x), 900, 20, 20]} for x in objects[:, 0]]
    coco = {"images": [{"id": 1, "file_name": "a.bmp"}], "annotations": rows}
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    return SimpleNamespace(
        file=tmp_path / "p.h5", coco=tmp_path / "coco.json", out=tmp_path / "o.png"
    )
