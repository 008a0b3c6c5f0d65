"""The folder in which the examples in the package's docstrings run.

It holds `photo.jpg` (a cup of coffee, 150 × 100), the same picture as `photos/trips/0001.jpg`,
that folder's `proposals.h5`, and a COCO file, `instances.json`, with the cup's box.
For training there are six images in `cards/` with `cards.json`, and `detector.h5` is a tiny model.
The part model `faces.h5` finds the drawn face in `face.png`. `cups/` and `gravel/` can train one.
"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from selsearch_cli.cli import main

ANNOTATIONS = {
    "images": [{"id": 4, "file_name": "trips/0001.jpg", "width": 150, "height": 100}],
    "annotations": [{"id": 1, "image_id": 4, "category_id": 2, "bbox": [42, 4, 60, 70]}],
    "categories": [{"id": 2, "name": "cup"}],
}


@pytest.fixture(scope="session")
def example_folder(tmp_path_factory):
    from skimage import data

    folder = tmp_path_factory.mktemp("examples")
    (folder / "photos" / "trips").mkdir(parents=True)
    for name in ("photo.jpg", "photos/trips/0001.jpg"):
        Image.fromarray(data.coffee()).resize((150, 100)).save(folder / name)
    (folder / "instances.json").write_text(json.dumps(ANNOTATIONS))
    (folder / "cards").mkdir()
    cards = {"images": [], "annotations": []}
    for number in range(6):
        card, corner = Image.new("RGB", (90, 70), "grey"), 5 * number + 4
        card.paste("red", (corner, corner, corner + 40, corner + 30))
        card.save(folder / "cards" / f"{number}.png")
        cards["images"].append({"id": number, "file_name": f"{number}.png"})
        box = [corner, corner, 40, 30]
        cards["annotations"].append({"image_id": number, "category_id": 1, "bbox": box})
    (folder / "cards.json").write_text(json.dumps(cards))
    shutil.copy(Path(__file__).parent / "tests/fixtures/detector-v2.h5", folder / "detector.h5")
    for name, fixture in ("faces.h5", "parts-v2.h5"), ("face.png", "parts-face.png"):
        shutil.copy(Path(__file__).parent / "tests/fixtures" / fixture, folder / name)
    for name, pixels in ("cups", data.coffee()), ("gravel", data.gravel()):
        (folder / name).mkdir()
        for left in range(0, 60, 10):
            Image.fromarray(pixels[:360:3, left : left + 450 : 3]).save(
                folder / name / f"{left}.png"
            )
    command = ["run", str(folder / "photos"), "-j", "1", "-o", str(folder / "proposals.h5")]
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return folder


@pytest.fixture(autouse=True)
def _doctests_in_example_folder(request, monkeypatch):
    """What an example writes is removed after it, so that examples can run in any order."""
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    folder = request.getfixturevalue("example_folder")
    monkeypatch.chdir(folder)
    before = set(folder.iterdir())
    yield
    for path in set(folder.iterdir()) - before:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture(autouse=True, scope="session")
def _no_real_bucket():
    """Some stored fixtures name a bucket. Reading their images must not leave this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield
