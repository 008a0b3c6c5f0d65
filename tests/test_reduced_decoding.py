"""Large files that are decoded at a smaller size, and searched in full-size pixels."""

import io

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from containers import write_zip
from image_files import RGB, TURNS, saved

from selsearch_cli import load_config, open_proposals, propose
from selsearch_cli.errors import ImageError, UsageError
from selsearch_cli.evaluation.matches import match_boxes
from selsearch_cli.images import read_image
from selsearch_cli.search.tiles import least_scale
from selsearch_cli.view.drawing import Canvas

pytestmark = pytest.mark.usefixtures("in_this_process")


def smooth(width, height):
    return cv2.resize(RGB[2:6, :5], (width, height), interpolation=cv2.INTER_LINEAR)


def jpeg(pixels, orientation=1, **options):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return saved(pixels, "JPEG", quality=95, exif=exif, **options).getvalue()


def pyramid(pixels, *, below=False, subfiletype=1, tags=(), levels=None, **options):
    """A TIFF with three overviews: after its page, or `below` it. Only the page has `tags`."""
    file, options = io.BytesIO(), {"tile": (32, 32), "metadata": None} | options
    if levels is None:
        sizes = [(-(-pixels.shape[1] // n), -(-pixels.shape[0] // n)) for n in (2, 4, 8)]
        levels = [cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) for size in sizes]
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(pixels, subifds=len(levels) if below else None, extratags=tags, **options)
        for level in levels:
            tiff.write(level, subfiletype=subfiletype, **options)
    return file.getvalue()


def assert_shows_the_same(reduced, whole):
    assert (reduced.size, reduced.frames) == (whole.pixels.shape[1::-1], whole.frames)
    assert reduced.n_bands == whole.n_bands and reduced.pixels.flags.c_contiguous
    shrunk = cv2.resize(whole.pixels, reduced.pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(shrunk.astype(int) - reduced.pixels).mean() < 2.5


@pytest.mark.parametrize(
    ("scale", "size"),
    [(0.01, (50, 38)), (0.125, (50, 38)), (0.13, (100, 76)), (0.5, (201, 152)), (0.51, (401, 303))],
)
def test_a_jpeg_gives_its_smallest_size_that_is_enough(scale, size):
    file = jpeg(smooth(401, 303))
    image = read_image(file, least_scale=scale)
    assert image.pixels.shape[1::-1] == size
    assert_shows_the_same(image, read_image(file))


@pytest.mark.parametrize("orientation", TURNS)
def test_a_reduced_jpeg_is_turned(orientation):
    file, asked = jpeg(smooth(333, 405), orientation), []
    image = read_image(file, least_scale=lambda *sides: asked.append(sides) or 0.25)
    assert asked == [(405, 333)] and sorted(image.pixels.shape) == [3, 83, 101]
    assert_shows_the_same(image, read_image(file))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_every_kind_of_jpeg_is_reduced_and_fails_if_cut_off(mode, options):
    file = jpeg(PIL.Image.fromarray(smooth(407, 300)).convert(mode), **options)
    for bands in (None, 1):
        image = read_image(file + bytes(9), bands, 0.1)
        assert image.pixels.shape == (38, 51, 3)
        assert_shows_the_same(image, read_image(file, bands))
    for cut_off in (file[: len(file) // 2], file[:-40], file[:-400] + bytes(400)):
        with pytest.raises(ImageError, match="truncated"):
            read_image(cut_off, least_scale=0.1)


@pytest.mark.parametrize(("size", "shape"), [((900, 1), (1, 900)), ((3, 900), (450, 2))])
def test_no_side_of_a_thin_jpeg_vanishes(size, shape):
    image = read_image(jpeg(smooth(*size)), least_scale=0.01)
    assert (image.pixels.shape[:2], image.size) == (shape, size)


def test_a_lossless_jpeg_is_decoded_whole():
    grey = smooth(400, 64)[..., 0].copy()
    try:
        file = imagecodecs.jpeg8_encode(grey, lossless=True)
    except ValueError:
        pytest.skip("this imagecodecs writes no lossless JPEG")
    assert np.array_equal(read_image(file, least_scale=0.1).pixels[..., 0], grey)


@pytest.mark.parametrize("scale", [0, -1, float("nan"), "half", None])
def test_a_wrong_scale_is_refused(scale):
    with pytest.raises(UsageError, match="least_scale"):
        read_image(jpeg(RGB), least_scale=scale)


@pytest.mark.parametrize("below", [False, True])
@pytest.mark.parametrize("compression", [None, "zlib", "jpeg"])
@pytest.mark.parametrize(("scale", "width"), [(0.01, 51), (0.1, 101), (0.25, 201), (0.3, 401)])
def test_a_tiff_gives_an_overview_of_twice_the_size_needed(below, compression, scale, width):
    turn = [(274, "H", 1, 6)]
    file = pyramid(smooth(401, 303), below=below, compression=compression, tags=turn)
    image = read_image(file, least_scale=scale)
    assert (len(image.pixels), image.size) == (width, (303, 401))
    assert_shows_the_same(image, read_image(file))


def test_an_overview_has_the_bands_and_the_no_data_value_of_its_page():
    scene = np.dstack([smooth(400, 320), smooth(400, 320)[::-1, :, :1]]).astype(np.uint16) * 16
    scene[:80] = 65535
    no_data = [(42113, "s", 0, "65535")]
    file = pyramid(scene, tags=no_data, photometric="minisblack", planarconfig="contig")
    image = read_image(file, (4, 3, 2), 0.1)
    assert image.pixels.shape == (80, 100, 3) and not image.pixels[:20].any()
    assert_shows_the_same(image, read_image(file, (4, 3, 2)))


@pytest.mark.parametrize(
    "options",
    [
        {"subfiletype": 0},
        {"levels": [smooth(100, 100)]},
        {"levels": [smooth(100, 75)[..., 0]]},
        {"levels": [smooth(100, 75).astype(np.uint16)]},
    ],
    ids=["other pages", "a label", "grey", "deeper"],
)
def test_other_pages_are_no_overviews(options):
    pixels = smooth(400, 300)
    assert np.array_equal(read_image(pyramid(pixels, **options), least_scale=0.01).pixels, pixels)


def test_a_pyramid_fails_exactly_if_its_page_is_cut_off():
    file = pyramid(smooth(400, 300))
    with tifffile.TiffFile(io.BytesIO(file)) as tiff:
        last_tile = tiff.pages[0].dataoffsets[-1]
    assert read_image(file[:-100], least_scale=0.01).pixels.shape == (75, 100, 3)
    # In a cloud-optimised GeoTIFF the page's own tiles come last, and are the first to be lost.
    moved = io.BytesIO(file)
    with tifffile.TiffFile(moved) as tiff:
        offsets = tiff.pages[0].tags["TileOffsets"]
        offsets.overwrite([*offsets.value[:-1], len(file) - 10])
    for cut_off in (file[: last_tile + 10], moved.getvalue()):
        with pytest.raises(ImageError, match="truncated"):
            read_image(cut_off, least_scale=0.01)


@pytest.mark.parametrize(
    ("preset", "changes", "size", "expected"),
    [
        ("turbo", {}, (800, 600), 1),
        ("turbo", {}, (4000, 3000), 0.1),
        ("balanced", {}, (4000, 3000), 0.118),
        ("fast", {}, (4000, 3000), 0.185),
        ("fast", {"max_megapixels": None}, (4000, 3000), 1),
        ("balanced", {"max_megapixels": None}, (4000, 3000), 1),
        ("balanced", {"object_size": (20, 400)}, (4000, 3000), 1),
        ("balanced", {"object_size": (96, 400)}, (4000, 3000), 0.25),
    ],
)
def test_a_search_asks_for_the_pixels_that_it_uses(preset, changes, size, expected):
    scale = least_scale(load_config(preset, **changes), *size)
    assert scale == pytest.approx(expected, abs=0.001)


SIZE = 3603, 2005
CARDS = np.array([[101, 203, 501, 603], [3050, 1500, 3530, 1930], [1700, 900, 2100, 1200]])


@pytest.fixture(scope="module")
def cards():
    pixels = np.full((*SIZE[::-1], 3), 110, np.uint8)
    for (x0, y0, x1, y1), colour in zip(CARDS, 30 + 220 * np.eye(3), strict=True):
        pixels[y0:y1, x0:x1] = colour
    return jpeg(np.ascontiguousarray(np.rot90(pixels)), orientation=6)


@pytest.mark.parametrize(
    "search", [{"config": "turbo"}, {"config": "single"}, {"object_size": (200, 500)}], ids=str
)
def test_boxes_and_masks_are_in_full_size_pixels(cards, search):
    found = propose(cards, **search)
    assert (found.width, found.height) == SIZE
    assert match_boxes(CARDS, found.boxes).best.min() > 0.92
    assert found.boxes.min() >= 0 and (found.boxes[:, 2:] <= SIZE).all()
    x, y, width, height = cv2.boundingRect(found.mask(0).view(np.uint8))
    assert [x, y, width, height] == found.xywh[0].tolist()
    searched = propose(cards, **search, rank="paper", seed=3)
    assert np.array_equal(found.redraw(3).boxes, searched.boxes)


def test_a_picture_of_a_reduced_image_has_its_boxes_in_place(cards):
    whole, reduced = (read_image(cards, least_scale=scale).pixels for scale in (1, 1 / 4))
    for window in (None, (1000, 600, 3603, 2005)):
        exact, quick = (
            np.asarray(Canvas(pixels, 600, window, SIZE).boxes(CARDS).picture, int)
            for pixels in (whole, reduced)
        )
        assert abs(exact - quick).mean() < 0.2


def test_the_command_and_propose_agree(selsearch, cards, tmp_path):
    (tmp_path / "a.jpg").write_bytes(cards)
    write_zip(tmp_path / "b.zip", {"c.jpg": cards})
    inputs, output = (tmp_path / "a.jpg", tmp_path / "b.zip"), tmp_path / "out.h5"
    selsearch("run", *inputs, "-c", "turbo", "-o", output)
    expected = propose(inputs[0], "turbo")
    with open_proposals(output) as file:
        for name in ("a.jpg", "b.zip/c.jpg"):
            assert file[name].regions.pixel_hash == expected.regions.pixel_hash
            assert np.array_equal(file[name].boxes, expected.boxes)
            assert file.image(name).shape[1::-1] == SIZE
    reduced = read_image(cards, least_scale=1 / 8)
    assert np.array_equal(propose(reduced, "turbo").boxes, expected.boxes)
    with pytest.raises(UsageError, match="read at 450×251, but this search needs 858×477"):
        propose(reduced, "fast")
