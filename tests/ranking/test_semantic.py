"""The semantic order, with the real backbone. `make test-semantic` installs what it needs."""

import json
import shutil
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pytest
from scenes import red_among_others
from skimage import data

from selsearch_cli import SelsearchError, load_config, open_proposals, propose
from selsearch_cli.annotations.examples import all_examples
from selsearch_cli.annotations.voc import VocAnnotations
from selsearch_cli.boxes import overlaps
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.evaluation.metrics import average_recall
from selsearch_cli.parallel import limits
from selsearch_cli.ranking.learned.model_file import load_ranker, save_ranker
from selsearch_cli.ranking.learned.semantic import backbone
from selsearch_cli.ranking.order import forest_of

torch = pytest.importorskip("torch", reason="needs the semantic extra: `make test-semantic`")
pytest.importorskip("transformers", reason="needs the semantic extra: `make test-semantic`")

from selsearch_cli.ranking.learned.semantic import encoder, fitting, patches  # noqa: E402
from selsearch_cli.ranking.learned.semantic.lessons import Lesson  # noqa: E402
from selsearch_cli.ranking.learned.semantic.view import View  # noqa: E402

pytestmark = pytest.mark.usefixtures("in_this_process")

CONFIG = load_config(rank="semantic")
PHOTO = data.astronaut()
ASTRONAUT = np.array([[20, 15, 366, 512]])


@pytest.fixture(scope="module")
def found():
    return propose(PHOTO, CONFIG)


def test_the_first_box_is_the_subject(found):
    assert overlaps(ASTRONAUT, found.boxes[:1]) > 0.8 and found.confidence[0] > 0.7
    assert len(np.unique(found.boxes, axis=0)) == len(found) > 3000
    assert found.boxes.min() >= 0 and found.boxes.max() <= 512
    assert found.mask(0)[15:, 20:366].sum() > 0.7 * found.mask(0).sum()


def test_top_and_threads_change_nothing(found):
    torch.set_num_threads(2)
    first = propose(PHOTO, CONFIG, top=30, threads=2)
    assert np.array_equal(first.boxes, found.boxes[:30])
    assert np.array_equal(first.confidence, found.confidence[:30])
    assert torch.get_num_threads() == 2


def test_it_beats_the_learned_order_on_real_photos(shared_data):
    best = {"learned": [], "semantic": []}
    for example in all_examples(None, VocAnnotations(shared_data / "VOC2007", "val"))[:15]:
        for rank, its_best in best.items():
            boxes = propose(example.pixels(), rank=rank, top=10).boxes
            its_best.extend(match_boxes(example.objects.counted().boxes, boxes).best)
    learned, semantic = (average_recall(np.array(one)) for one in best.values())
    assert semantic > learned + 0.08


def test_empty_images_score_low():
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    for image in (noise, np.full_like(noise, 200)):
        assert propose(image, CONFIG).confidence.max() < 0.15


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (900, 3), (17, 23)])
def test_odd_shapes_give_boxes_inside_the_image(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    boxes = propose(image, CONFIG).boxes
    assert (
        len(boxes) and (boxes[:, :2] < boxes[:, 2:]).all() and (boxes[:, 2:] <= shape[::-1]).all()
    )


def test_filters_that_leave_nothing_give_no_boxes():
    assert not len(propose(np.zeros((40, 40), np.uint8), load_config(CONFIG, max_side=10)))


def test_tiles_find_objects_of_the_given_size():
    image = np.full((120, 1100, 3), 90, np.uint8)  # It takes several tiles and windows.
    objects = np.array([[x, 20 + x % 37, x + 24, 50 + x % 37] for x in range(30, 1060, 85)])
    for x0, y0, x1, y1 in objects:
        image[y0:y1, x0:x1] = 250, 200, 40
    boxes = propose(image, CONFIG, object_size=(20, 40), top=50).boxes
    longer = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    assert longer.min() >= 20 and longer.max() <= 40
    assert match_boxes(objects, boxes).best.min() > 0.7


def test_bfloat16_gives_nearly_the_same_features(monkeypatch):
    monkeypatch.setattr(patches, "PHOTO_PATCHES", 36)  # It may be emulated here, which is slow.
    forest, features = forest_of(PHOTO, load_config("turbo")), []
    for has_it, dtype in ((False, torch.float32), (True, torch.bfloat16)):
        monkeypatch.setattr(torch.cpu, "get_capabilities", {"avx512_bf16": has_it}.copy)
        assert patches.precision() == dtype
        features.append(patches.patch_features(forest).ravel())
    assert 0.995 < np.corrcoef(features)[0, 1] < 1


def test_samples_lie_where_they_should():
    rows, columns = np.mgrid[:20, :40] + 0.5
    places = torch.from_numpy(np.float32([columns / 40, rows / 20]))[None]
    x, y = encoder.sample(places, np.array([[0.3, 0.4, 0.7, 0.6]]))[0, :162].view(9, 9, 2).unbind(2)
    steps = np.array([-0.25, -0.06, 0.06, 0.25, 0.5, 0.75, 0.94, 1.06, 1.25])
    assert np.allclose(x, 0.3 + 0.4 * steps[None]) and np.allclose(y, 0.4 + 0.2 * steps[:, None])


def test_a_window_of_a_tile_keeps_its_maps_and_boxes_aligned():
    random = np.random.default_rng(0)
    corners = random.integers(0, 50, (400, 2)) * 16
    boxes = np.hstack([corners, corners + 16]).astype(np.int32)
    grid = np.int8(np.dstack(np.mgrid[:50, :50][::-1]))
    view = View(
        grid,
        grid.repeat(4, 0).repeat(4, 1),
        np.array([800, 800]),
        np.arange(400),
        boxes,
        corners // 16,
    )
    for _ in range(10):
        window, objects = fitting._cropped(Lesson(view, boxes), random)
        x, y = window.boxes[:, :2].T // 16
        assert window.patches.shape == (32, 32, 2) and len(x)
        assert np.array_equal(window.patches[y, x], window.scalars)
        assert np.array_equal(window.evidence[4 * y, 4 * x], window.scalars)
        assert np.array_equal(objects[window.rows], window.boxes)


def test_shards_resume_and_merge_and_name_the_backbone(selsearch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    images = {f"{seed}.png": red_among_others(seed)[0] for seed in range(2)}
    for name, image in images.items():
        cv2.imwrite(f"photos/{name}", image[..., ::-1])
    run = "run", "photos", "--rank", "semantic", "--top", 20
    selsearch(*run, "--shard", "0/2", "-o", "0.h5")
    # Another machine has the backbone in a folder.
    monkeypatch.setenv(
        backbone.FOLDER_VARIABLE, str(shutil.copytree(backbone.backbone_folder(), "dino"))
    )
    selsearch(*run, "--shard", "1/2", "-o", "1.h5")
    selsearch("merge", "0.h5", "1.h5", "-o", "all.h5")
    assert "Nothing to search" in selsearch(*run, "-o", "all.h5").stderr
    printed = selsearch("info", "all.h5").stdout
    assert f"{backbone.NAME} at {backbone.REVISION}" in printed and "on box labels" in printed
    with open_proposals("all.h5") as file:
        for name, image in images.items():
            assert np.array_equal(file[name].boxes, propose(image, CONFIG, top=20).boxes)


def test_a_worker_process_gives_the_same_boxes(found, tmp_path):
    cv2.imwrite(str(tmp_path / "photo.png"), PHOTO[..., ::-1])
    command = "from selsearch_cli.cli import main; main()", "run", "photo.png", "--rank", "semantic"
    subprocess.run([sys.executable, "-c", *command, "-o", "out.h5"], cwd=tmp_path, check=True)
    with open_proposals(tmp_path / "out.h5") as file:
        assert np.array_equal(file.read(0).boxes, found.boxes)


def test_a_wrong_folder_is_a_clear_error(selsearch, tmp_path, monkeypatch):
    cv2.imwrite(str(tmp_path / "photo.png"), PHOTO)
    shutil.copy(backbone.backbone_folder() / "config.json", tmp_path)
    monkeypatch.setenv(backbone.FOLDER_VARIABLE, str(tmp_path))
    run = "run", tmp_path / "photo.png", "--rank", "semantic", "-o", tmp_path / "out.h5"
    printed = selsearch(*run, status=1).stderr
    assert "model.safetensors: no such file" in printed and "hf download" in printed
    (tmp_path / "model.safetensors").write_text("other weights")
    assert "is damaged or another model's" in selsearch(*run, status=1).stderr
    assert not list(tmp_path.glob("*out*"))


def test_no_network_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = f"from {backbone.__name__} import backbone_folder; backbone_folder()"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    last = printed.splitlines()[-1]
    assert "SelsearchError: Cannot download" in last and backbone.FOLDER_VARIABLE in last


def test_fewer_workers_fit_in_memory(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(limits, "_memory_limits", lambda: [4400 << 20])
    assert backbone.prepare_workers(CONFIG, None) == 4
    assert backbone.prepare_workers(load_config(), None) == 10
    assert backbone.prepare_workers(CONFIG, 7) == 7


def test_training_teaches_it_the_annotated_kind(selsearch, tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "PHOTO_PATCHES", 80)
    monkeypatch.setattr(fitting, "_FEWEST_STEPS", 80)
    monkeypatch.chdir(tmp_path)
    coco = {"images": [], "annotations": []}
    for seed in range(10):
        image, red = red_among_others(seed)
        cv2.imwrite(f"{seed}.png", image[..., ::-1])
        coco["images"].append({"id": seed, "file_name": f"{seed}.png"})
        for x0, y0, x1, y1 in red.tolist():
            box = [x0, y0, x1 - x0, y1 - y0]
            coco["annotations"].append({"image_id": seed, "category_id": 1, "bbox": box})
    (tmp_path / "red.json").write_text(json.dumps(coco))
    options = "--coco", "red.json", "-c", "turbo", "--rank", "semantic", "-o", "red.h5"
    printed = selsearch("ranker", "train", ".", *options).stdout
    assert "Trained on 8 images" in printed and "semantic" in printed

    def first_box(model):
        config = load_config("turbo", rank="semantic", model=model, top=1)
        scenes = map(red_among_others, range(200, 210))
        return np.mean(
            [match_boxes(red, propose(image, config).boxes).best for image, red in scenes]
        )

    assert first_box("red.h5") > 0.75 > 0.6 > first_box(None)
    before, after = (load_ranker(path).encoder for path in (CONFIG.model_path, tmp_path / "red.h5"))
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == before.keys() - {"mean", "spread"}


def test_a_model_of_another_backbone_is_refused(tmp_path):
    save_ranker(tmp_path / "model.h5", load_ranker(CONFIG.model_path), "", "")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["backbone_revision"] = "0"
    with pytest.raises(SelsearchError, match="another backbone"):
        propose(PHOTO, CONFIG, model=tmp_path / "model.h5")
