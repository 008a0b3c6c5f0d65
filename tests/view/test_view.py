import re

import numpy as np
import pytest
from PIL import Image
from scenes_to_view import BLUE, CONFIG, GROUND, OBJECT
from stored import store_proposals

from selsearch_cli import SelsearchError, open_proposals, propose
from selsearch_cli.search.regions import Hierarchy
from selsearch_cli.view import drawing, pictures
from selsearch_cli.view.drawing import (
    GREEN,
    PALETTE,
    RED,
    Canvas,
    check_picture,
    contact_sheet,
    save_picture,
)

BLACK = np.zeros((40, 60, 3), np.uint8)


def extent(picture, colour):
    """The box around the pixels of one colour."""
    return list(Image.fromarray((np.asarray(picture) == colour).all(axis=2)).getbbox() or [])


@pytest.mark.parametrize(("side", "zoom"), [(None, 1), (120, 2), (30, 0.5)])
def test_a_box_and_a_mask_cover_their_own_pixels(side, zoom):
    box, mask = np.array([10, 4, 50, 20]), np.zeros((40, 60), bool)
    mask[4:20, 10:50] = True
    expected = (box * zoom).tolist()
    assert extent(Canvas(BLACK, side).boxes(box, colours=RED).picture, RED) == expected
    assert extent(Canvas(BLACK, side).mask(mask, RED).picture, RED) == expected
    assert not BLACK.any()


def test_an_ellipse_turns_with_its_angle():
    picture = Canvas(BLACK).ellipse((30, 20), np.array([15, 5]), RED, np.pi / 2).picture
    assert np.allclose(extent(picture, RED), [25, 5, 36, 36], atol=1)


def test_labels_stay_in_the_picture_and_off_each_other():
    boxes = np.array([[56, 0, 99, 40], [56, 0, 99, 40]])
    picture = Canvas(BLACK, 180).boxes(boxes, ["é1", "é2"], [RED, GREEN]).picture
    first, second = extent(picture, RED), extent(picture, GREEN)
    assert first[0] == second[0] < 168 and first[2] == 180 and second[1] == 16


def test_labels_leave_small_boxes_bare():
    corners = np.random.default_rng(0).integers(0, 380, (30, 2))
    boxes, image = np.hstack([corners, corners + 14]), np.zeros((400, 400, 3), np.uint8)
    boxes = np.vstack([[*corners[0] - 4, 400, 400], boxes])  # a small box lies in its corner
    plain = np.asarray(Canvas(image).boxes(boxes).picture)
    labelled = np.asarray(Canvas(image).boxes(boxes, ["car 0.50"] * 31).picture)
    changed = (plain != labelled).any(axis=2)
    assert changed.sum() > 10 * 50 * 16
    assert not any(changed[y0:y1, x0:x1].any() for x0, y0, x1, y1 in boxes[1:])


@pytest.mark.parametrize(("side", "bare"), [(1, 1), (5, 5), (12, 10), (200, 194)])
def test_a_line_leaves_most_of_its_box_bare(side, bare):
    canvas = Canvas(np.zeros((300, 1200, 3), np.uint8))
    row = np.asarray(canvas.boxes(np.array([20, 20, 20 + side, 20 + side])).picture)[20 + side // 2]
    assert row.any() and (~row[20 : 20 + side].any(axis=1)).sum() == bare


def test_a_sheet_is_read_row_by_row():
    sheet = contact_sheet([Image.new("RGB", (20, 10), ink) for ink in PALETTE[:3]], columns=2)
    first, second, third = (extent(sheet, ink) for ink in PALETTE[:3])
    assert first[1] == second[1] and first[2] < second[0]
    assert first[0] == third[0] and first[3] < third[1]


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp"])
def test_a_picture_replaces_ours_but_not_a_photo(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    Image.new("RGB", (5, 5)).save(path)
    with pytest.raises(SelsearchError, match="not a picture that selsearch made"):
        check_picture(path, [], overwrite=False)
    check_picture(path, [], overwrite=True)
    save_picture(path, Image.new("RGB", (7, 7)))
    check_picture(path, [], overwrite=False)
    with Image.open(path) as saved:
        assert saved.size == (7, 7)


def test_show_draws_the_top_boxes_on_the_upright_image(selsearch, job):
    with open_proposals(job.file) as file:
        boxes = file["trips/a.png"].boxes.tolist()
    assert OBJECT in boxes
    for name in ("trips/a.png", "trips/a", "a.png", job.folder / "trips/a.png"):
        selsearch("show", job.file, name, "-o", job.out)
        assert [extent(Image.open(job.out), ink) for ink in PALETTE[: len(boxes)]] == boxes
    assert np.allclose(extent(Image.open(job.out), BLUE), OBJECT, atol=2)
    selsearch("show", job.file, "a", "--top", 1, "-o", job.out)
    assert not extent(Image.open(job.out), PALETTE[1])


def test_a_window_shows_its_own_first_boxes_at_full_size(selsearch, crowd):
    command = "show", crowd.file, "a", "-o", crowd.out
    advised = re.search(r"--window (\S+)\.", selsearch(*command).stderr)[1]
    assert "--window" not in selsearch(*command, "--window", advised).stderr
    assert extent(Image.open(crowd.out), BLUE)
    selsearch(*command, "--window", "2090, 800, 9999, 1000", "--top", 31)
    picture = Image.open(crowd.out)
    assert picture.size == (1910, 200)
    assert picture.getpixel((10, 110)) == PALETTE[0] and picture.getpixel((11, 110)) == BLUE


@pytest.mark.parametrize("window", ["1,2,3", "a,b,c,d", "0,0,nan,9", "9,9,5,5", "4000,0,4100,9"])
def test_a_wrong_window_is_refused(selsearch, crowd, window):
    result = selsearch("show", crowd.file, "a", "--window", window, "-o", crowd.out, status=2)
    assert "X0,Y0,X1,Y1" in result.stderr


def test_in_a_crowd_colour_tells_the_missed_objects(selsearch, crowd):
    options = "--coco", crowd.coco, "--window", "1600,800,3400,1000", "-o", crowd.out
    assert "30 are found" in selsearch("show", crowd.file, "a", *options).stderr
    assert extent(Image.open(crowd.out), GREEN) == [100, 100, 1280, 120]  # so there is no label
    assert extent(Image.open(crowd.out), drawing.BLUE) == [1300, 100, 1680, 120]


def test_show_lights_each_region(selsearch, job):
    selsearch("show", job.file, "a", "--masks", "-o", job.out)
    with open_proposals(job.file) as file:
        found = file["trips/a.png"]
    sheet = np.asarray(Image.open(job.out))
    for rank in range(2):  # the first row of panels, each 320×160
        panel = sheet[6:166, 6 + 326 * rank :]
        assert (tuple(panel[64, 240]) == BLUE) == found.mask(rank)[80, 300]
        assert (tuple(panel[120, 80]) == GROUND) == found.mask(rank)[150, 100]


def test_show_selects_and_outlines(selsearch, job):
    command = "show", job.file, "a", "-o", job.out
    selsearch(*command, "--outlines", "--max-area", 0.5, "--window", "200,0,400,400")
    picture = Image.open(job.out)  # at twice the size
    assert np.allclose(extent(picture, PALETTE[0]), [80, 80, 320, 240], atol=2)
    assert not extent(picture, PALETTE[1]) and picture.getpixel((200, 160)) != BLUE
    assert "No box passes" in selsearch(*command, "--max-area", 0.01).stderr
    assert "no confidence" in selsearch(*command, "--min-confidence", 0.5, status=2).stderr


def test_a_small_box_gets_a_close_up_and_levels_take_a_window():
    image = np.full((600, 1200, 3), GROUND, np.uint8)
    image[100:140, 900:940] = BLUE
    found = propose(image, CONFIG)
    panel = pictures.masks_picture(image, found.select(max_area=0.1))
    assert np.allclose(extent(panel, PALETTE[1]), [53, 53, 119, 119], atol=1)
    assert panel.getpixel((86, 86)) == BLUE
    sheet = pictures.levels_picture(image, found, 0, (800, 0, 1200, 200))
    region = extent(sheet.crop((6, 6, 406, 206)), sheet.getpixel((126, 126)))
    assert np.allclose(region, [100, 100, 140, 140], atol=3)


def test_levels_of_a_tiled_image_come_from_the_tile_in_the_window():
    image = np.full((200, 2000, 3), GROUND, np.uint8)
    image[100:124, 1700:1724] = BLUE
    found = propose(image, CONFIG, object_size=(20, 30))
    assert len(found.regions.hierarchies) > 1
    sheet = pictures.levels_picture(image, found, window=(1600, 0, 2000, 200))
    assert np.allclose(extent(sheet.crop((6, 6, 406, 206)), BLUE), [100, 100, 124, 124], atol=2)


def test_show_levels_end_with_the_object_merged(selsearch, job):
    assert "scale 0.5" in selsearch("show", job.file, "a", "--levels", "-o", job.out).stderr
    regions = np.asarray(Image.open(job.out))[6:206]
    assert tuple(regions[80, 306]) == BLUE and tuple(regions[150, 106]) == GROUND
    assert tuple(regions[80, 712]) == tuple(regions[150, 512]) == (82, 84, 106)  # 12% is blue


@pytest.mark.parametrize("rank", ["consensus", "learned"])
def test_every_picture_of_the_default_preset(selsearch, job, rank):
    found = propose(job.folder / "trips/a.png", rank=rank)
    store_proposals(job.file, {"trips/a.png": found}, job.folder)
    selsearch("show", job.file, "a", "--masks", "--top", 1, "-o", job.out)
    panel = Image.open(job.out).crop((6, 6, 326, 166))
    assert np.allclose(extent(panel, PALETTE[1]), found.boxes[0] * 0.8, atol=1)
    assert (panel.getpixel((240, 64)) == BLUE) == found.mask(0)[80, 300]
    assert "CTSF" in selsearch("show", job.file, "a", "--levels", "-o", job.out).stderr
    assert Image.open(job.out).getpixel((306, 86))[2] > 200  # the object is a starting region


def test_a_level_is_what_the_first_merges_leave():
    tree = Hierarchy(0, np.array([[1, 2], [0, 3], [4, 5]]))
    levels = [pictures._owners(tree, count).tolist() for count in (4, 3, 2, 1)]
    assert levels == [[0, 1, 2, 3], [0, 4, 4, 3], [5, 4, 4, 5], [6, 6, 6, 6]]


def test_show_pairs_each_counted_object_with_its_best_box(selsearch, job):
    selsearch("show", job.file, "a", "--coco", job.coco, "-o", job.out)
    picture = Image.open(job.out)
    assert extent(picture, GREEN) == [240, 40, 360, 140]
    assert extent(picture, RED) == [242, 118, 358, 120]  # the one edge that green leaves bare


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["nothing.png"], 1, "has no image 'nothing.png'"),
        (["broken.png"], 1, "damaged"),
        (["a", "--masks", "--levels"], 2, "one kind"),
        (["a", "--hierarchy", 1], 2, "0 to 0"),
    ],
)
def test_show_refusals(selsearch, job, arguments, status, message):
    assert message in selsearch("show", job.file, *arguments, "-o", job.out, status=status).stderr
    assert not job.out.exists()


def test_no_input_is_replaced(selsearch, job):
    source = job.folder / "trips/a.png"
    before = source.read_bytes(), job.file.read_bytes(), job.coco.read_bytes()
    selsearch("show", job.file, "a", "-o", source, "--overwrite", status=1)
    selsearch("report", job.file, "-o", job.file, "--overwrite", status=1)
    selsearch("report", job.file, "-o", job.coco, status=1)
    assert before == (source.read_bytes(), job.file.read_bytes(), job.coco.read_bytes())


def test_images_that_moved_or_changed(selsearch, job):
    moved, page = job.folder.rename(job.folder.with_name("moved")), job.out.with_suffix(".html")
    assert "--images" in selsearch("show", job.file, "a", "-o", job.out, status=1).stderr
    assert "--images" in selsearch("report", job.file, "-o", page).stderr
    assert "Warning" not in selsearch("report", job.file, "--images", moved, "-o", page).stderr
    selsearch("show", job.file, "a", "--images", moved, "-o", job.out)
    Image.new("RGB", (40, 20)).save(moved / "trips/a.png")
    result = selsearch("show", job.file, "a", "--images", moved, "-o", job.out, status=1)
    assert "400×200" in result.stderr


def test_an_image_edited_after_the_search_is_pointed_out(selsearch, job):
    searched, source = job.file.with_name("run.h5"), job.folder / "trips/a.png"
    selsearch("run", source, "-c", "single", "-j", 1, "-o", searched)
    assert "changed" not in selsearch("show", searched, "a", "-o", job.out).stderr
    Image.new("RGB", (400, 200)).save(source)
    assert "has changed" in selsearch("show", searched, "a", "-o", job.out).stderr
