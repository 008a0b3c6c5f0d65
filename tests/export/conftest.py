import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

SHARP = "strategies: {colour_spaces: RGB, similarities: CS, k: 300, sigma: 0, min_region: 200}"


@pytest.fixture(scope="session")
def rings(tmp_path_factory, selsearch):
    """One picture of a bright, square ring in files of many kinds, and the search of them.

    With `selection`, each image has one object: that ring.
    """
    folder = tmp_path_factory.mktemp("rings") / "photos"
    mask = np.zeros((96, 160), bool)
    mask[16:80, 80:144], mask[32:64, 96:128] = True, False
    shown = Image.fromarray(np.where(mask[..., None], np.uint8([250, 220, 200]), np.uint8(30)))
    exif, jpeg = Image.Exif(), {"quality": 100, "subsampling": 0}
    exif[ExifTags.Base.Orientation] = 6
    sideways = shown.transpose(Image.Transpose.ROTATE_90)
    files = {
        "a.jpg": (shown, jpeg),
        "a.png": (shown, {}),
        "A.bmp": (shown, {}),
        "images/a.jpg": (shown, jpeg),
        "images__a.gif": (shown, {}),
        "=turned.jpg": (sideways, {"exif": exif, **jpeg}),
        "turned.webp": (sideways, {"exif": exif, "lossless": True}),
        "deep.png": (Image.fromarray(np.where(mask, 4000, 400).astype(np.uint16)), {}),
        "clear.png": (shown.convert("RGBA"), {}),
        "print.jpg": (shown.convert("CMYK"), jpeg),
        "été: 50%.v2.tga": (shown, {}),
    }
    (folder / "images").mkdir(parents=True)
    for name, (image, options) in files.items():
        image.save(folder / name, **options)
    shown.save(in_memory := io.BytesIO(), "JPEG", **jpeg)
    (folder / "tail.jpg").write_bytes(in_memory.getvalue() + b"a phone's trailer")
    (folder / "broken.jpg").write_bytes(b"no image")
    config, file = folder.with_name("sharp.yaml"), folder.with_name("rings.h5")
    config.write_text(SHARP + "\nmin_side: 40")
    selsearch("run", folder, "-c", config, "-j", 1, "-o", file, status=3)
    return SimpleNamespace(
        folder=folder, file=file, mask=mask, box=[80, 16, 144, 80], names=[*files, "tail.jpg"],
        selection=("--max-area", 0.5, "--top", 1, "--allow-failures", "-j", 1),
    )  # fmt: skip
