"""The report in Chromium, used by mouse, keyboard and touch.

Without Chromium or Playwright these tests skip, unless REQUIRE_BROWSER is set, as it is in CI.
"""

import os
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image
from scenes_to_view import MARKUP, OBJECT
from skimage import data
from stored import store_proposals

from selsearch_cli import open_proposals, propose

OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
# Where each box lies in the image, by what the browser has laid out. The best is drawn last.
BOXES = """svg => [...svg.querySelectorAll("svg > g:first-of-type rect")].reverse().map(rect => {
  const toImage = svg.querySelector("image, .blank").getScreenCTM().inverse();
  const { e: x, f: y } = toImage.multiply(rect.getScreenCTM()), { width, height } = rect.getBBox();
  return [x, y, x + width, y + height].map(Math.round);
})"""
FILLED = """(path, [width, height]) => Array.from({ length: height }, (_, y) => Array.from(
  { length: width }, (_, x) => path.isPointInFill(new DOMPoint(x + 0.5, y + 0.5))))"""


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and find_spec("playwright")):
        give_up = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        give_up("needs chromium on the PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE.split()
        )


@pytest.fixture
def visit(browser, selsearch, tmp_path):
    """Opens the report of a file. No page may log an error, or load anything but itself."""
    path, faults = tmp_path / "report.html", []

    def open_report(file, *options, **device):
        selsearch("report", file, *options, "-o", path)
        page = browser.new_page(**device)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield open_report
    for context in browser.contexts:
        context.close()
    assert not faults


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A file of the default preset, with `a.png` and `b.png`; and their proposals."""
    folder, found = tmp_path_factory.mktemp("photos"), {}
    for name, pixels in {"a.png": data.coffee(), "b.png": data.chelsea()}.items():
        Image.fromarray(pixels).resize((240, 160)).save(folder / name)
        found[name] = propose(folder / name, top=300)
    store_proposals(folder / "p.h5", found, folder)
    return folder / "p.h5", list(found.values())


def thumbnail(page, index):
    return page.locator("#pictures button").nth(index)


def boxes_in(picture):
    return picture.locator("svg").first.evaluate(BOXES)


def on_screen(page, x, y):
    """A point of the enlarged picture, from the place at which the browser shows its pixels."""
    image = page.locator("#stage image")
    shown, zoom = image.bounding_box(), 1 / float(image.get_attribute("width"))
    return shown["x"] + x * shown["width"] * zoom, shown["y"] + y * shown["width"] * zoom


def test_the_settings_are_folded_until_they_are_clicked(visit, job):
    page = visit(job.file)
    assert "colour_spaces" not in page.inner_text("body")
    page.click("text=All settings")
    assert "colour_spaces: [RGB]" in page.inner_text("body")


def test_a_click_enlarges_a_picture_with_its_masks(visit, photos):
    file, (_, found) = photos
    page = visit(file)
    assert boxes_in(thumbnail(page, 1)) == found.boxes[:10].tolist()
    thumbnail(page, 1).click()
    assert "b.png" in page.inner_text("#title")
    small = thumbnail(page, 1).locator("image").bounding_box()
    assert page.locator("#stage image").bounding_box()["width"] > 1.4 * small["width"]
    assert boxes_in(page.locator("#stage")) == found.boxes[:10].tolist()
    masks = page.locator("#stage .box path")
    for rank in range(3):
        mask = found.segment(found.boxes[rank], crop=True)
        filled = np.array(masks.nth(9 - rank).evaluate(FILLED, mask.shape[::-1]))
        assert (filled & mask).sum() / (filled | mask).sum() > 0.93
    page.get_by_label("Boxes", exact=True).click()
    assert masks.count() == 10 and not boxes_in(page.locator("#stage"))
    page.get_by_label("Masks").click()
    assert not masks.count()
    page.get_by_label("Close", exact=True).click()
    assert page.locator("dialog").is_hidden()


def test_the_sliders_choose_what_their_options_choose(visit, photos):
    file, found = photos
    page = visit(file)
    thumbnail(page, 0).click()
    page.locator("#top").press("End")
    drawn = [boxes_in(page.locator("#stage"))]
    assert drawn[0] == found[0].boxes.tolist()
    for name, share in (("min-confidence", 0.15), ("max-area", 0.4), ("max-overlap", 0.5)):
        slider = page.locator(f"#{name}")
        slider.click(position={"x": share * slider.bounding_box()["width"], "y": 10})
        words = page.inner_text("#options").split()
        options = {
            flag[2:].replace("-", "_"): float(value)
            for flag, value in zip(words[::2], words[1::2], strict=True)
        }
        options["top"] = int(options["top"])
        drawn.append(boxes_in(page.locator("#stage")))
        assert drawn[-1] == found[0].select(**options).boxes.tolist()
        assert 0 < len(drawn[-1]) < len(drawn[-2])
    page.keyboard.press("Escape")
    page.locator("#bar #controls").wait_for()
    assert boxes_in(thumbnail(page, 1)) == found[1].select(**options).boxes.tolist()


def test_the_keyboard_alone_is_enough(visit, photos):
    file, (_, found) = photos
    page = visit(file)
    for key in ["Tab"] * 6 + ["Enter"]:  # past the settings and four sliders
        page.keyboard.press(key)
    assert "a.png" in page.inner_text("#title")
    for key, name in (("ArrowLeft", "b.png"), ("ArrowRight", "a.png"), ("ArrowRight", "b.png")):
        page.keyboard.press(key)
        assert name in page.inner_text("#title")
    for key in ("Tab", "Tab", "ArrowLeft"):  # now it moves the first slider
        page.keyboard.press(key)
    assert boxes_in(page.locator("#stage")) == found.boxes[:7].tolist()
    for _ in range(6):  # past three sliders and two checkboxes
        page.keyboard.press("Tab")
    assert f"Box 0, confidence {found.confidence[0]:.2f}" in page.inner_text("#status")
    page.keyboard.press("Escape")
    page.locator("#bar #controls").wait_for()
    assert thumbnail(page, 1).evaluate("button => button === document.activeElement")


@pytest.mark.parametrize("is_phone", [False, True])
def test_pointing_at_an_object_darkens_all_else(visit, job, is_phone):
    phone = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
    page = visit(job.file, "--coco", job.coco, **(phone if is_phone else {}))
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    thumbnail(page, 1).tap() if is_phone else thumbnail(page, 1).click()
    inside, outside = on_screen(page, 300, 80), on_screen(page, 100, 150)
    (page.touchscreen.tap if is_phone else page.mouse.move)(*inside)
    assert "120×80 at {}, {}".format(*OBJECT) in page.inner_text("#status")
    page.screenshot(path=job.out)
    with Image.open(job.out) as screen:
        assert screen.getpixel(inside)[2] > 180 and max(screen.getpixel(outside)[:3]) < 50


def test_a_file_with_neither_regions_nor_confidence_nor_images(visit, crowd):
    crowd.file.with_name("a.bmp").unlink()
    page = visit(crowd.file)
    assert not page.locator("#min-confidence, #with-masks").count()
    thumbnail(page, 1).click()
    x0, y0, x1, y1 = map(int, page.inner_text("#title code").split()[1].split(","))
    with open_proposals(crowd.file) as file:
        inside = [box for box in file["a.bmp"].boxes.tolist() if x0 <= box[0] + 10 <= x1]
    assert boxes_in(page.locator("#stage")) == inside and y0 < 900 < y1
    page.locator("#list button").first.click()
    assert page.inner_text("#status") == f"Box 0: 20×20 at {inside[0][0]}, 900."


def test_users_text_stays_text(visit, job):
    page = visit(job.file, "--coco", job.coco)
    for text in (MARKUP, "<b>damaged</b>", "<i>box</i>"):
        assert text in page.inner_text("body")
    thumbnail(page, 0).click()
    assert MARKUP in page.inner_text("#title")
    assert page.title() == "p.h5: selsearch report"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
