import csv
import gzip
import io
import os
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import pillow_heif
import pytest
import tifffile
from image_files import GREY, LOADERS, RGB, SIX, TURNS, saved, tiff, turned_file
from PIL import ImageFile

from selsearch_cli._support.image_formats import IMAGE_SUFFIXES
from selsearch_cli.errors import ImageError, UsageError
from selsearch_cli.images import as_rgb, read_image

pillow_heif.register_heif_opener()


def with_tags(whole, **values):
    file = io.BytesIO(whole)
    with tifffile.TiffFile(file) as opened:
        for name, value in values.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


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


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_orientation_is_applied_once_and_reported_if_pillow_leaves_it(kind, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    image = read_image(saved(RGB, kind, exif=exif))
    assert np.array_equal(image.pixels, TURNS.get(orientation, TURNS[1])(RGB))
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
@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "HEIF", "PPM", "TGA"]
)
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
    with pytest.raises(ImageError, match=r"a\.jpg: .* does not read PostScript"):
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


def test_arrays_of_many_bands():
    assert np.array_equal(as_rgb(SIX, (4, 3, 2)), SIX[..., [3, 2, 1]])
    assert np.array_equal(as_rgb(SIX[..., :4], 4), three_times(SIX[..., 3]))
    with pytest.raises(UsageError, match="no band 7"):
        as_rgb(SIX, 7)
    with pytest.raises(UsageError, match="Channels come last"):
        as_rgb(SIX.transpose(2, 0, 1), (4, 3, 2))


def test_decoders_are_loaded_only_when_needed():
    code = """
import sys
from selsearch_cli.images import read_image
assert not {"PIL", "cv2"} & set(sys.modules)
read_image(b"P2 1 1 255 0 ")
assert not {"numba", "cv2", "tifffile", "imagecodecs"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


LAYOUTS = {
    "one strip": {},
    "big-endian": {"byteorder": ">", "rowsperstrip": 7},
    "planes": {"planarconfig": "separate"},
    "tiles": {"tile": (32, 16), "bigtiff": True},
    "lzw": {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
    "tiled planes": {"compression": "zlib", "planarconfig": "separate", "tile": (16, 32)},
    "zstd": {"compression": "zstd", "byteorder": ">"},
    "lerc": {"compression": "lerc", "planarconfig": "separate", "rowsperstrip": 16},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "samples",
    [
        SIX,
        SIX.astype("u2") * 16,
        SIX.astype("i2") * 9 - 700,
        SIX.astype("i4") * 99_999,
        SIX.astype("f4") / 9,
    ],
    ids=lambda samples: samples.dtype.name,
)
def test_any_bands_of_any_layout_and_depth(layout, samples):
    file = tiff(samples, **LAYOUTS[layout])
    for bands, indices in [(None, [0, 1, 2]), ((6, 3, 1), [5, 2, 0]), ("5", [4, 4, 4])]:
        image = read_image(file, bands)
        assert image.n_bands == 6
        assert np.abs(image.pixels - SIX[..., indices].astype(int)).max() <= (samples.dtype == "u2")


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (GREY.astype("f2"), {}, GREY),
        (GREY * 1e30, {}, GREY),
        (GREY * np.complex64(1j), {}, GREY),
        ((GREY - 128.0).astype("i1"), {}, GREY),
        (GREY > 99, {"photometric": "minisblack"}, (GREY > 99) * 255),
        (GREY, {"photometric": "miniswhite"}, 255 - GREY),
        (GREY * np.uint16(257), {"photometric": "miniswhite"}, 255 - GREY),
        (SIX[..., :2], {"extrasamples": ["unspecified"]}, GREY),
    ],
)
def test_unusual_grey_samples(samples, options, expected):
    assert np.array_equal(read_image(tiff(samples, **options)).pixels, three_times(expected))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "tiff_lzw") for mode in ("1", "L", "P", "RGB", "CMYK", "YCbCr")),
        ("1", "group4"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
    ],
)
def test_ordinary_tiffs_are_as_pillow_shows_them(mode, compression):
    image = PIL.Image.fromarray(RGB).convert(mode)
    file = saved(image, "TIFF", compression=compression, tiffinfo={274: 6})
    assert np.array_equal(read_image(file).pixels, PIL.Image.open(file).convert("RGB"))
    assert read_image(file).pixels.shape == (56, 40, 3)


def test_pages_are_bands_when_bands_are_chosen():
    file = io.BytesIO()
    tifffile.imwrite(file, SIX.transpose(2, 0, 1), imagej=True)
    assert np.array_equal(read_image(file).pixels, three_times(GREY))
    assert np.array_equal(read_image(file, (4, 3, 2)).pixels, SIX[..., [3, 2, 1]])


def test_an_array_saved_with_tifffiles_defaults_keeps_its_shape():
    file = io.BytesIO()
    tifffile.imwrite(file, SIX)
    assert np.array_equal(read_image(file).pixels, RGB) and read_image(file).n_bands == 6


def test_the_first_slice_of_a_volume_is_read():
    file = io.BytesIO()
    tifffile.imwrite(file, SIX.transpose(2, 0, 1), volumetric=True, tile=(4, 16, 16))
    assert np.array_equal(read_image(file).pixels, three_times(GREY))


@pytest.mark.parametrize(
    ("dtype", "mark", "declared"),
    [
        ("f4", -9999, -9999),
        ("f4", -9999, None),
        ("f4", np.nan, "nan"),
        ("f4", np.nan, None),
        ("f4", -1e20, "-1e+20"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("f8", 0, 0),
        ("i2", -32768, -32768),
        ("u2", 65535, 65535),
    ],
)
def test_no_data_is_black_and_stays_out_of_the_stretch(dtype, mark, declared):
    samples = np.full((200, 56, 3), mark, dtype)
    samples[:40] = RGB + 20_000.0
    pixels = read_image(tiff(samples, declared)).pixels
    assert np.array_equal(pixels[:40], RGB) and not pixels[40:].any()


def test_a_sparse_files_missing_tiles_are_no_data():
    whole = tiff(GREY + np.float32(20_000), -5, tile=(16, 16), compression="zlib")
    counts = tifffile.TiffFile(io.BytesIO(whole)).pages[0].databytecounts
    expected = GREY.copy()
    expected[:16, :16] = 0
    pixels = read_image(with_tags(whole, TileByteCounts=(0, *counts[1:]))).pixels
    assert np.array_equal(pixels, three_times(expected))


@pytest.mark.parametrize("seed", range(3))
def test_the_stretch_of_a_large_image_is_between_exact_quantiles(seed):
    rng = np.random.default_rng(seed)
    samples = rng.normal(np.linspace(-seed, seed, 2500)[:, None], 1, (2500, 1000)).astype("f4")
    samples[rng.random(samples.shape) < 0.3 * seed] = np.nan
    low, high = map(float, np.nanquantile(samples, [0.001, 0.999], method="nearest"))
    scaled = (np.nan_to_num(samples.astype(float), nan=low).clip(low, high) - low) / (high - low)
    assert np.abs(read_image(tiff(samples)).pixels[..., 0] - scaled * 255).max() < 0.5001


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha", "unspecified"])
def test_infrared_called_alpha_does_not_wash_the_picture_out(scale, kind):
    samples = np.pad(SIX[..., :4], [(0, 200), (0, 0), (0, 0)])  # with a scene's empty margin
    file = tiff(samples * scale, photometric="rgb", extrasamples=[kind])
    assert np.array_equal(read_image(file).pixels, samples[..., :3])
    assert read_image(file).n_bands == 4
    assert np.array_equal(read_image(file, (4, 1, 2)).pixels, samples[..., [3, 0, 1]])


@pytest.mark.parametrize(
    "alpha",
    [
        (GREY > 99) * 255,
        cv2.GaussianBlur(np.pad(np.full((20, 36), 255.0), 10), (0, 0), 2),
        np.tile(np.linspace(0, 255, 56), (40, 1)),
        np.full(GREY.shape, 128),
    ],
    ids=["mask", "soft edge", "fade", "even"],
)
def test_true_alpha_in_a_tiff_is_transparency(alpha):
    rgba = np.dstack([RGB, alpha]).astype(np.uint8)
    expected = read_image(saved(rgba)).pixels
    file = tiff(rgba, photometric="rgb", extrasamples=["unassalpha"])
    assert np.array_equal(read_image(file).pixels, expected) and read_image(file).n_bands == 3
    assert np.array_equal(read_image(file, (3, 2, 1)).pixels, expected[..., ::-1])
    rgba[..., :3] = np.rint(RGB / 255 * rgba[..., 3:])
    premultiplied = read_image(tiff(rgba, photometric="rgb", extrasamples=["assocalpha"]))
    assert np.abs(premultiplied.pixels - expected.astype(int)).max() <= 2


def test_bands_of_other_formats():
    assert np.array_equal(read_image(saved(RGB), "3, 2, 1").pixels, RGB[..., ::-1])
    assert np.array_equal(read_image(saved(SIX[..., :4]), [4, 1, 2]).pixels, SIX[..., [3, 0, 1]])
    assert np.array_equal(read_image(saved(SIX[..., :4]), [1, 2, 3]).pixels, RGB)
    assert np.array_equal(read_image(saved(SIX[..., :4], "JPEG2000")).pixels, RGB)
    for file in (saved(RGB, "JPEG"), saved(RGB, "TIFF")):
        with pytest.raises(ImageError, match="band 4 was asked for, but the image has only 3"):
            read_image(file, (4, 3, 2))


@pytest.mark.parametrize("bands", [(0, 1, 2), (1, 2), (), "red", (1.5, 2, 3), -1, True, "1,2,3,4"])
def test_wrong_bands_are_explained(bands):
    with pytest.raises(UsageError, match="counted from 1"):
        read_image(saved(RGB), bands)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cut_off_tiff_fails(layout, caplog):
    whole = tiff(SIX.astype("u2") * 9, 0, **LAYOUTS[layout])
    for length in [*range(4, 400, 7), *range(400, len(whole), 999), len(whole) - 1]:
        with pytest.raises(ImageError):
            read_image(whole[:length])
    assert not caplog.records


@pytest.mark.parametrize("mode", ["P", "RGB"])
@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits"])
def test_a_tiff_cut_in_its_final_tags_fails_or_is_unharmed(mode, compression):
    whole = saved(PIL.Image.fromarray(RGB).convert(mode), "TIFF", compression=compression)
    expected, n_failures = read_image(whole).pixels, 0
    for lost in range(1, 200):
        try:
            assert np.array_equal(read_image(whole.getvalue()[:-lost]).pixels, expected)
        except ImageError:
            n_failures += 1
    assert n_failures > 150


def test_zeros_do_not_make_up_for_the_rest_of_a_tiffs_jpeg():
    whole = tiff(GREY, compression="jpeg")
    with pytest.raises(ImageError, match="truncated"):
        read_image(whole[:-500] + bytes(500))


def test_a_tiffs_limits_are_checked_from_its_header():
    whole = tiff(SIX, tile=(64, 64), compression="zlib", metadata=None)
    with pytest.raises(ImageError, match="300,000,000"):
        read_image(with_tags(whole, ImageWidth=20_000, ImageLength=20_000))
    with pytest.raises(ImageError, match="4 GiB in one piece"):
        read_image(with_tags(whole, TileWidth=2**15, TileLength=2**15))
    with pytest.raises(ImageError, match="where all its pixels are"):
        read_image(with_tags(whole, ImageWidth=10_000))


@pytest.mark.parametrize("layout", ["one strip", "planes", "tiled planes"])
def test_memory_does_not_grow_with_the_bands_left_out(layout):
    samples = np.broadcast_to(np.arange(512, dtype="u2")[:, None], (512, 512, 100))
    file = tiff(samples, **LAYOUTS[layout] | ({"tile": (256, 256)} if "tiled" in layout else {}))
    read_image(tiff(GREY))  # the imports
    tracemalloc.start()
    read_image(file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < samples.nbytes / 3


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>Not found", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"<?xml version='1.0'?>\n<svg/>", "does not read SVG"),
        (b"some words", "no known image format"),
        (imagecodecs.jpegxl_encode(RGB), "does not read JPEG XL"),
        (cv2.imencode(".pam", RGB)[1].tobytes(), "does not read PAM"),
        (cv2.imencode(".pfm", RGB.astype("f4"))[1].tobytes(), "does not read colour PFM"),
        (saved(RGB, "JPEG").getvalue().replace(b"\xc0\0\x11\x08", b"\xc1\0\x11\x0c"), "12-bit"),
        (with_tags(tiff(GREY), Compression=32908), "(?i)pixar"),
        (tiff(GREY, photometric="cfa"), "kind that cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_we_cannot_read_is_named_and_not_called_damaged(file, message):
    with pytest.raises(ImageError, match=message) as error:
        read_image(file)
    assert "damaged" not in str(error.value)


def bmp(width, height, bits, compression, table, data):
    info = struct.pack("<IiiHHI12xII", 40, width, height, 1, bits, compression, len(table) // 4, 0)
    start = 54 + len(table)
    return b"BM" + struct.pack("<I4xI", start + len(data), start) + info + table + data


def test_a_bmp_with_ten_bits_per_colour():
    red, green, blue = np.rint(RGB[::-1].transpose(2, 0, 1) / 255 * 1023).astype("<u4")
    masks = struct.pack("<3I", 1023 << 20, 1023 << 10, 1023)
    whole = bmp(56, 40, 32, 3, masks, (red << 20 | green << 10 | blue).tobytes())
    assert np.array_equal(read_image(whole).pixels, RGB)
    with pytest.raises(ImageError, match="truncated"):
        read_image(whole[:-1])


def test_files_that_some_pillows_garble():
    palette = bytes(level for i in range(16) for level in (0, 0, i * 17, 0))
    three_literals_and_a_run = bytes([0, 3, 0x12, 0x30, 3, 0x44, 0, 0, 0, 1])
    pixels = read_image(bmp(6, 1, 4, 2, palette, three_literals_and_a_run)).pixels
    assert pixels[0, :, 0].tolist() == [17, 34, 51, 68, 68, 68]

    tga = saved(np.dstack([RGB, GREY * 0]), "TGA").getvalue()[:-26]
    footer = struct.pack("<II18s", len(tga), 0, b"TRUEVISION-XFILE.")
    assert np.array_equal(read_image(tga + struct.pack("<H493x", 495) + footer).pixels, RGB)

    qoi = imagecodecs.qoi_encode(RGB // 64 * 64)
    assert np.array_equal(read_image(qoi).pixels, RGB // 64 * 64)
    with pytest.raises(ImageError, match="truncated"):
        read_image(qoi[:-99])


class Stream:
    """The least that a file object can be."""

    def __init__(self, data):
        self.read = io.BytesIO(data).read


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "HEIF"])
def test_bytes_and_file_objects_give_what_the_path_gives(tmp_path, kind):
    data, path = saved(RGB[:16, :24], kind).getvalue(), tmp_path / "image"
    path.write_bytes(data)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        tar.add(path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("image", data)
    reading_end, writing_end = os.pipe()
    os.write(writing_end, data)
    os.close(writing_end)
    with (
        open(path, "rb") as file,
        open(os.open(path, os.O_RDONLY), "rb", buffering=0) as nameless,
        open(reading_end, "rb") as pipe,
        tarfile.open(tmp_path / "a.tgz", "r|gz") as tar,
        zipfile.ZipFile(tmp_path / "a.zip") as archive,
        gzip.open(io.BytesIO(gzip.compress(data))) as unpacked,
    ):
        members = tar.extractfile(tar.next()), archive.open("image")
        in_memory = data, bytearray(data), memoryview(data), Stream(data)
        for source in (*in_memory, file, file, nameless, pipe, *members, unpacked, unpacked):
            assert np.array_equal(read_image(source).pixels, read_image(path).pixels), source
            assert not getattr(source, "closed", False)


def test_a_streams_own_failure_is_not_blamed_on_the_image():
    class Broken:
        def read(self):
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        read_image(Broken())
    for wrong in (io.StringIO("P2"), 3):
        with pytest.raises(UsageError, match="opened with 'rb'"):
            read_image(wrong)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(
    ("kind", "place", "unknown"),
    [
        ("JPEG", "exif", None),
        ("JPEG", "xmp", "detectron2"),
        ("JPEG", "both", "opencv"),
        ("PNG", "exif", None),
        ("PNG", "xmp", None),
        ("WEBP", "exif", "opencv"),
        ("WEBP", "xmp", "detectron2"),
        ("TIFF", "exif", None),
        ("TIFF", "tiles", "opencv"),
        ("AVIF", "exif", None),
    ],
)
def test_frames_lead_from_each_loaders_pixels_to_ours(kind, place, unknown, orientation):
    file = turned_file(kind, place, orientation)
    image = read_image(file)
    upright = read_image(turned_file(kind, place, 1)).pixels
    assert np.array_equal(image.pixels, TURNS[orientation](upright))
    for loader, remaining in image.frames._asdict().items():
        assert (remaining == 0) == (loader == unknown)
        if remaining and (theirs := LOADERS[loader](file)) is not None:
            theirs = TURNS[remaining](theirs[..., ::-1] if loader == "opencv" else theirs)
            assert np.abs(theirs - image.pixels.astype(int)).mean() < 8, loader


def test_awkward_files_come_out_at_their_displayed_size(shared_data):
    for row in csv.DictReader((shared_data / "formats.csv").read_text().splitlines()):
        path = shared_data / "formats" / row["file"]
        assert path.suffix in IMAGE_SUFFIXES
        shape = int(row["displayed_height"]), int(row["displayed_width"]), 3
        assert read_image(path).pixels.shape == shape, path


@pytest.mark.parametrize(
    ("name", "n_bands"),
    [("L7_ETMs", 6), ("cog_nodata_nan", 1), ("cog_rgba", 3), ("mosaic_cog1", 3)],
)
def test_real_rasters_keep_their_contrast(shared_data, name, n_bands):
    image = read_image(shared_data / "rasters" / f"{name}.tif")
    assert image.n_bands == n_bands and len(np.unique(image.pixels)) > 200
