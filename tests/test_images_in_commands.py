"""Bands, bytes and orientations, on their way through the commands and `propose`."""

import io
import pickle

import numpy as np
import PIL.Image
import pytest
from image_files import LOADERS, SIX, tiff, turned_file

from selsearch_cli import SelsearchError, load_config, open_proposals, propose, write_proposals
from selsearch_cli.images import read_image

pytestmark = pytest.mark.usefixtures("in_this_process")

SCENE = SIX[2:8, :8].repeat(16, 0).repeat(16, 1)
FALSE_COLOUR = SCENE[..., [3, 2, 1]]


@pytest.fixture
def scenes(tmp_path):
    (tmp_path / "scenes").mkdir()
    for name in ("a.tif", "b.tif"):
        (tmp_path / "scenes" / name).write_bytes(tiff(SCENE))
    return tmp_path / "scenes"


def test_propose_searches_the_same_bands_of_every_kind_of_input(scenes):
    path, expected = scenes / "a.tif", propose(FALSE_COLOUR, "single").boxes
    assert not np.array_equal(propose(path, "single").boxes, expected)
    for image in (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), SCENE):
        assert np.array_equal(propose(image, "single", bands=(4, 3, 2)).boxes, expected)
    found = propose(read_image(path, "4,3,2"), load_config("single", bands=[4, 3, 2]))
    assert np.array_equal(found.boxes, expected)
    x0, y0, x1, y1 = expected[0]
    for image in (path, path.read_bytes()):
        assert np.array_equal(next(found.crops(image)), FALSE_COLOUR[y0:y1, x0:x1])


def test_bands_in_a_config_file(tmp_path):
    path, text = tmp_path / "c.yaml", load_config("single", bands="4,3,2").to_yaml()
    for written, bands in [("[4, 3, 2]", (4, 3, 2)), ("4,3,2", (4, 3, 2)), ("5", (5,))]:
        path.write_text(text.replace("bands: [4, 3, 2]", f"bands: {written}"))
        assert load_config(path).bands == bands
    with pytest.raises(SelsearchError, match="'bands' is '0,1,2'; use three band numbers"):
        load_config("single", bands="0,1,2")


def test_a_run_says_once_that_it_left_bands_out(selsearch, scenes):
    said = selsearch("run", scenes, "-c", "single", "-o", scenes.parent / "out.h5").stderr
    assert said.count("--bands") == 1 and "2 images have more bands" in said


def test_a_file_remembers_its_bands(selsearch, scenes):
    output, picture = scenes.parent / "out.h5", scenes.parent / "shown.png"
    run = "run", scenes, "-c", "single", "-o", output
    assert "more bands" not in selsearch(*run, "--bands", "4,3,2").stderr
    with open_proposals(output) as file:
        assert np.array_equal(file["a.tif"].boxes, propose(FALSE_COLOUR, "single").boxes)
        assert np.array_equal(file.image("a.tif"), FALSE_COLOUR)
    selsearch("show", output, "a.tif", "--top", 1, "-o", picture)
    shown = np.asarray(PIL.Image.open(picture).convert("RGB"))
    assert (shown == FALSE_COLOUR[40, 56]).all(axis=2).any()
    selsearch("export", output, "--format", "yolo", "--top", 1, "-o", scenes.parent / "yolo")
    (copy,) = scenes.parent.glob("yolo/**/a*.png")
    assert np.array_equal(PIL.Image.open(copy), FALSE_COLOUR)
    assert "bands" in selsearch(*run, status=1).stderr


TURNED = {
    "0.jpg": ("JPEG", "exif", 6),
    "1.jpg": ("JPEG", "xmp", 6),
    "2.png": ("PNG", "xmp", 8),
    "3.webp": ("WEBP", "exif", 6),
    "4.tif": ("TIFF", "exif", 6),
    "5.tif": ("TIFF", "exif", 2),
}


@pytest.mark.parametrize("own_loop", [False, True])
@pytest.mark.parametrize(
    ("format", "loader", "unsure"),
    [
        ("mmdet2", "opencv", "3.webp"),
        ("detectron2", "detectron2", "1.jpg"),
        ("wetectron", "pillow", ""),
    ],
)
def test_exported_boxes_lie_on_the_same_pixels_as_the_loader_reads(
    selsearch, tmp_path, own_loop, format, loader, unsure
):
    folder, listed, stored, output = (tmp_path / name for name in ("in", "l.txt", "p.h5", "p.pkl"))
    folder.mkdir()
    for name, recipe in TURNED.items():
        (folder / name).write_bytes(turned_file(*recipe))
    listed.write_text("\n".join(TURNED))
    config = load_config("single", min_side=8)
    if own_loop:
        with write_proposals(stored, config) as out:
            for name in TURNED:
                out[name] = propose(folder / name, config)
    else:
        (tmp_path / "c.yaml").write_text(config.to_yaml())
        selsearch("run", folder, "-c", tmp_path / "c.yaml", "-o", stored)
    said = selsearch("export", stored, "--format", format, "--list", listed, "-o", output).stderr
    assert [name for name in TURNED if name in said] == ([unsure] if unsure else [])

    exported = pickle.loads(output.read_bytes())
    with open_proposals(stored) as file:
        assert [one.frames for one in file.scan()] == [file[name].frames for name in TURNED]
        for i, name in enumerate(TURNED):
            theirs = LOADERS[loader]((folder / name).read_bytes())
            if name == unsure or theirs is None:
                continue
            boxes = (exported[i][:, :4] if format == "mmdet2" else exported["boxes"][i]).astype(int)
            boxes[:, 2:] += format == "wetectron"
            crops = list(file[name].crops(folder / name))
            assert len(crops) > 3
            for (x0, y0, x1, y1), crop in zip(boxes, crops, strict=True):
                assert theirs[y0:y1, x0:x1].size == crop.size
                assert theirs[y0:y1, x0:x1].mean() == pytest.approx(crop.mean(), abs=0.5), name
