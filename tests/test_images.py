import csv
import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL import ImageFile

from selsearch_cli.errors import ImageError, UsageError
from selsearch_cli.images import IMAGE_SUFFIXES, as_rgb, read_image

RGB = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)
RGB[:2], RGB[-2:] = 0, 255
GREY = RGB[..., 0]


def saved(pixels, kind="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
    image.save(file, kind, **options)
    return file


def three_times(grey):
    return np.dstack([grey] * 3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1), (301, 700), (2, 70_000)])
def test_pixels_are_exact_writable_and_contiguous(tmp_path, shape):
    pixels = np.random.default_rng(1).integers(0, 256, (*shape, 3), np.uint8)
    path = tmp_path / "a PNG [1] 猫.JPG"
    path.write_bytes(saved(pixels).getvalue())
    image = read_image(path)
    assert np.array_equal(image.pixels, pixels) and image.orientation == 1
    assert image.pixels.flags.c_contiguous and image.pixels.flags.writeable


AS_DISPLAYED = {
    1: RGB, 2: RGB[:, ::-1], 3: RGB[::-1, ::-1], 4: RGB[::-1], 5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB, -1), 7: RGB[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(RGB),
}  # fmt: skip


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_orientation_is_applied_once_and_reported_if_pillow_leaves_it(kind, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    image = read_image(saved(RGB, kind, exif=exif))
    assert np.array_equal(image.pixels, AS_DISPLAYED.get(orientation, RGB))
    assert image.orientation == (orientation if kind == "PNG" and 1 <= orientation <= 8 else 1)


def test_damaged_exif_is_ignored():
    assert np.array_equal(read_image(saved(RGB, exif=b"Exif\0\0nonsense")).pixels, RGB)


def test_hidden_colours_become_white():
    alpha = np.zeros(GREY.shape, np.uint8)
    alpha[10:20] = 255
    expected = np.where(alpha[..., None], RGB, 255)
    assert np.array_equal(read_image(saved(np.dstack([RGB, alpha]))).pixels, expected)
    assert np.array_equal(as_rgb(np.dstack([RGB, alpha])), expected)
    assert as_rgb(np.array([[[0, 100, 255, 128]]], np.uint8)).tolist() == [[[127, 177, 255]]]


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_transparent_grey_level_becomes_white(depth):
    scale = np.iinfo(depth).max // 255
    image = read_image(saved(GREY.astype(depth) * scale, transparency=7 * scale))
    assert np.array_equal(image.pixels, three_times(np.where(GREY == 7, 255, GREY)))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("pixels", [three_times(GREY), RGB], ids=["grey", "colour"])
def test_every_depth_in_16_bits_gives_the_8_bit_picture(bits, suffix, pixels):
    deep = np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)
    deep = deep if pixels is RGB else deep[..., 0]
    file = io.BytesIO(cv2.imencode(suffix, deep[..., ::-1] if pixels is RGB else deep)[1])
    assert np.array_equal(read_image(file).pixels, pixels)
    assert np.array_equal(as_rgb(deep), pixels)


@pytest.mark.parametrize(
    "samples",
    [GREY / 255, GREY * 1.0, GREY * 1e-4 - 3, GREY * 1e6, GREY + 30_000.0],
    ids=["0-1", "0-255", "negative", "huge", "narrow"],
)
def test_float_files_are_neither_clipped_nor_crushed(samples):
    samples, expected = samples.astype(np.float32), GREY.copy()
    samples[5, :3], expected[5, :3] = (np.nan, np.inf, -3e38), (0, 255, 0)
    assert np.array_equal(read_image(saved(samples, "TIFF")).pixels, three_times(expected))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("tile", [None, (16, 16)])
def test_16_bit_colour_in_separate_planes(byteorder, tile):
    file, planes = io.BytesIO(), RGB.transpose(2, 0, 1) * np.uint16(257) // 16
    tifffile.imwrite(
        file, planes, byteorder=byteorder, tile=tile, photometric="rgb", planarconfig="separate"
    )
    assert np.array_equal(read_image(file).pixels, RGB)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("depth", ["u2", "i2", "i4", "f4"])
def test_deep_grey_in_either_byte_order(byteorder, compression, depth):
    file, samples = io.BytesIO(), (GREY * np.uint16(257) // 16).astype(depth)
    tifffile.imwrite(file, samples, byteorder=byteorder, compression=compression)
    assert np.array_equal(read_image(file).pixels, three_times(GREY))


def test_a_hot_pixel_does_not_darken_12_bit_data():
    deep = np.rint(GREY / 255 * 4095).astype(np.uint16)
    deep[-1, -1] = 65535
    assert np.array_equal(read_image(saved(deep)).pixels, three_times(GREY))


def test_the_first_frame_is_read():
    file = saved(GREY, "GIF", save_all=True, append_images=[PIL.Image.fromarray(255 - GREY)])
    assert np.array_equal(read_image(file).pixels, three_times(GREY))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "HEIF", "PPM"])
def test_truncated_files_fail_whatever_the_host_program_set(kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    whole = saved(RGB, kind).getvalue()
    for length in (0, 20, len(whole) // 2, len(whole) * 9 // 10):
        with pytest.raises(ImageError):
            read_image(io.BytesIO(whole[:length]))
    assert ImageFile.LOAD_TRUNCATED_IMAGES


def test_zeros_do_not_make_up_for_the_rest_of_a_jpeg():
    whole = saved(RGB, "JPEG").getvalue()
    padded = read_image(io.BytesIO(whole + bytes(99)))
    assert np.array_equal(padded.pixels, read_image(io.BytesIO(whole)).pixels)
    with pytest.raises(ImageError, match="truncated"):
        read_image(io.BytesIO(whole[:1000] + bytes(99_999)))


def test_the_hosts_limits_neither_apply_nor_change(monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    files = [io.BytesIO(saved(RGB).getvalue()) for _ in range(200)]
    with ThreadPoolExecutor(4) as threads:
        assert all(np.array_equal(one.pixels, RGB) for one in threads.map(read_image, files))
    assert PIL.Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("side", "message"), [(15_000, "truncated"), (18_000, "300,000,000"), (10**6, "300,000,000")]
)
def test_the_pixel_limit_is_checked_from_the_header(side, message):
    png = bytearray(saved(np.zeros((1, 1), bool)).getvalue())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(ImageError, match=message):
        read_image(io.BytesIO(png[:43]))


def test_errors_name_the_path_and_the_cause(tmp_path):
    path = tmp_path / "a.jpg"
    with pytest.raises(ImageError, match=r"a\.jpg: No such file"):
        read_image(path)
    path.write_bytes(saved(RGB, "EPS").getvalue())
    with pytest.raises(ImageError, match=r"a\.jpg: .* no known image format"):
        read_image(path)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB[:, ::-1], RGB[:, ::-1]),
        (RGB / 255, RGB),
        ((RGB / 255).astype(np.float16), RGB),
        (GREY, three_times(GREY)),
        (GREY[..., None], three_times(GREY)),
        (GREY > 99, three_times((GREY > 99) * 255)),
        ((RGB * np.uint16(257)).astype(">u2"), RGB),
        (PIL.Image.fromarray(RGB), RGB),
        (PIL.Image.fromarray(RGB).convert("CMYK"), RGB),
        (
            PIL.Image.fromarray(RGB).quantize(),
            np.array(PIL.Image.fromarray(RGB).quantize().convert("RGB")),
        ),
    ],
)
def test_arrays_become_rgb(array, expected):
    pixels = as_rgb(array)
    assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and pixels.flags.writeable
    assert np.array_equal(pixels, expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (RGB * 1.0, "divide values of 0-255"),
        (RGB / 255 - 0.5, "normalisation"),
        (RGB.transpose(2, 0, 1), "Channels come last"),
        (np.zeros((9, 9, 5), np.uint8), "5 channels"),
        (np.full((4, 4), np.nan), "NaN"),
        (RGB[:0], r"\(0, 56, 3\)"),
        (RGB[None], r"\(1, 40, 56, 3\)"),
        (RGB.astype(int), "int64"),
        (None, "cv2.imread"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "300,000,000"),
    ],
)
def test_wrong_arrays_are_explained(array, message):
    with pytest.raises(UsageError, match=message):
        as_rgb(array)


def test_reading_images_does_not_load_numba():
    code = "import sys, selsearch_cli.images; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_awkward_files_come_out_at_their_displayed_size(shared_data):
    table = next(shared_data.rglob("formats.csv")).read_text()
    for row in csv.DictReader(table.splitlines()):
        path = shared_data / "formats" / row["file"]
        assert path.suffix in IMAGE_SUFFIXES
        if path.name != "pillow_rgb32bf.bmp":  # beyond Pillow
            shape = int(row["displayed_height"]), int(row["displayed_width"]), 3
            assert read_image(path).pixels.shape == shape, path
