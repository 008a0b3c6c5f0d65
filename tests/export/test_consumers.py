"""The data sets, loaded by the programs that they are for.

Those bring their own OpenCV, so give them an environment of their own, and name its Python in
CONSUMERS_PYTHON. A test is skipped where its consumer is not installed.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from selsearch_cli import open_proposals

pytestmark = pytest.mark.usefixtures("in_this_process")

PYTHON = os.environ.get("CONSUMERS_PYTHON", sys.executable)
ULTRALYTICS = """
from ultralytics.cfg import get_cfg
from ultralytics.data.build import build_yolo_dataset
from ultralytics.data.utils import check_det_dataset
from ultralytics.utils import SETTINGS, USER_CONFIG_DIR

SETTINGS.update(sync=False)
(USER_CONFIG_DIR / "Arial.ttf").touch()  # or it would be downloaded
folder, task = sys.argv[1:]
data = check_det_dataset(f"{folder}/data.yaml", autodownload=False)
settings = get_cfg(overrides={"task": task, "imgsz": 160, "mask_ratio": 1})
for split in ("train", "val"):
    for one in build_yolo_dataset(settings, data[split], 1, data, mode="val"):
        image = one["img"].float().mean(dim=0)[32:128]  # without the letterbox's bars
        result.append({
            "bright": (image > 128).tolist(),
            "boxes": (one["bboxes"] * 160).tolist(),
            "mask": (one["masks"][0, 32:128] > 0).tolist() if task == "segment" else None,
        })
"""
DATUMARO = """
import datumaro

folder, format = sys.argv[1:]
assert datumaro.Dataset.detect(folder).startswith(format.partition("_")[0])
for item in datumaro.Dataset.import_from(folder, format):
    boxes = [one for one in item.annotations if isinstance(one, datumaro.Bbox)]
    result.append({
        "bright": (item.media.data.reshape(96, 160, -1)[..., :3].mean(axis=2) > 128).tolist(),
        "boxes": [[float(side) for side in one.points] for one in boxes],
        "areas": [float(one.get_area()) for one in item.annotations if one not in boxes],
    })
"""


def consumed(package, code, folder, *arguments):
    """What `code` leaves in `result`. The consumer fetches and sends nothing."""
    found = f"import importlib.util as u; raise SystemExit(not u.find_spec('{package}'))"
    if subprocess.run([PYTHON, "-c", found]).returncode:
        pytest.skip(f"needs {package}, here or in CONSUMERS_PYTHON")
    offline = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(folder.parent)}
    script = f"import json, sys\nresult = []\n{code}\nprint('\\n' + json.dumps(result))"
    done = subprocess.run(
        [PYTHON, "-c", script, folder, *arguments],
        capture_output=True, text=True, env=os.environ | offline, cwd=folder.parent,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert "corrupt JPEG" not in done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def the_mask(rings):
    with open_proposals(rings.file) as file:
        return file["a.png"].segment(rings.box)


@pytest.mark.parametrize(("format", "task"), [("yolo", "detect"), ("yolo-seg", "segment")])
def test_ultralytics(selsearch, rings, tmp_path, format, task):
    selsearch("export", rings.file, "--format", format, *rings.selection, "-o", tmp_path / "made")
    loaded = consumed(
        "ultralytics", ULTRALYTICS, (tmp_path / "made").rename(tmp_path / "out"), task
    )
    assert len(loaded) == len(rings.names)
    mask = the_mask(rings)
    for one in loaded:
        assert np.array_equal(one["bright"], rings.mask)
        assert np.allclose(one["boxes"], [[112, 80, 64, 64]], atol=0.01 if task == "detect" else 1)
        if task == "segment":
            assert (mask & one["mask"]).sum() / (mask | one["mask"]).sum() > 0.88


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (["coco-dataset"], "coco_instances"),
        (["coco-dataset", "--masks", "rle"], "coco_instances"),
        (["yolo"], "yolo"),
    ],
)
def test_datumaro(selsearch, rings, tmp_path, options, name):
    selsearch("export", rings.file, "--format", *options, *rings.selection, "-o", tmp_path / "out")
    loaded = consumed("datumaro", DATUMARO, tmp_path / "out", name)
    assert len(loaded) == len(rings.names)
    area = 0 if name == "yolo" else the_mask(rings).sum()
    for one in loaded:
        assert np.array_equal(one["bright"], rings.mask)
        assert np.allclose(one["boxes"], [rings.box], atol=0.01)
        assert sum(one["areas"]) == pytest.approx(area, rel=0.03)
