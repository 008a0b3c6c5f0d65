"""What the report's file holds. test_report_in_browser.py tries the page."""

import base64
import html
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes_to_view import BLUE, CONFIG, MARKUP
from stored import store_proposals

from selsearch_cli import Proposals, load_config
from selsearch_cli.store.layout import Header, Record
from selsearch_cli.store.writer import write_records

FIXTURES = Path(__file__).parents[1] / "fixtures"


def written(selsearch, file, *options):
    selsearch("report", file, *options, "-o", file.with_suffix(".html"))
    return file.with_suffix(".html").read_text("utf-8")


def pictures_in(page):
    coded = re.findall('<image href="data:image/webp;base64,(.*?)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(one))) for one in coded]


def data_in(page):
    return list(map(json.loads, re.findall('"application/json">(.*?)</script>', page)))


def test_the_report_has_the_facts_as_text_and_loads_nothing(selsearch, job):
    page = written(selsearch, job.file, "--coco", job.coco)
    figures = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", page))
    scored = json.loads(selsearch("eval", job.file, "--coco", job.coco, "--json").stdout)
    assert (figures["Images"], figures["Failed"], figures["Objects"]) == ("3", "1", "2")
    assert figures["MABO"] == f"{scored['mabo']:.3f}"
    assert "colour_spaces: [RGB]" in page
    for text in (MARKUP, "<b>damaged</b>", "<i>box</i>"):
        assert text not in page and text in html.unescape(page)
    assert all(url.startswith("data:") for url in re.findall('(?:src|href)="(.*?)"', page))

    misses = page.partition('id="misses"')[2]
    assert re.findall(r"(\w+), overlap ([\d.]+)", misses) == [("missed", "0.01"), ("found", "0.80")]
    assert np.allclose(pictures_in(misses)[1].getpixel((150, 80)), BLUE, atol=10)


def test_the_report_of_a_crowd_has_a_close_up(selsearch, crowd):
    page = written(selsearch, crowd.file)
    x0, y0, x1, _ = map(int, re.search("--window (.*?)<", page)[1].split(","))
    whole, part = (data["boxes"] for data in data_in(page))
    assert len(whole) == 30 and len(part) >= 5 and x1 - x0 < 400
    middle = np.subtract(part[1][:2], (x0 - 10, y0 - 10))
    assert np.allclose(pictures_in(page)[1].getpixel(tuple(middle)), BLUE, atol=20)


def test_misses_come_from_each_size_and_from_many_images(selsearch, tmp_path):
    """Image 0 has 40 specks. All eight have a missed small and medium object, and a large one."""
    found, rows = {}, [(0, [200 + 4 * n, 0, 2, 2]) for n in range(40)]
    for n in range(8):
        boxes = np.int32([[0, 0, 100, 100 + 10 * n]])
        config = load_config(CONFIG, regions=False)
        found[f"{n}.png"] = Proposals(boxes, np.float32([1]), 400, 300, config)
        rows += [(n, [200, 50, 20, 20]), (n, [200, 100, 50, 50]), (n, [0, 0, 100, 100])]
    rows.append((3, [280, 180, 110, 110]))
    store_proposals(tmp_path / "p.h5", found, tmp_path)
    coco = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(found)],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": box} for n, box in rows],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    page = written(selsearch, tmp_path / "p.h5", "--coco", tmp_path / "coco.json")
    small, medium, large = page.split("<h3>")[1:]
    for part, heading in ((small, "Small: 48 of 48 missed"), (medium, "Medium: 8 of 8 missed")):
        assert heading in part and len(set(re.findall(r"<bdi>(\d)\.png", part))) == 6
    assert "Large: 1 of 9 missed" in large
    overlaps = re.findall(r"overlap ([\d.]+)", large)
    assert overlaps == ["0.00", "0.59", "0.62", "0.67", "0.71", "0.77"]


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("proposals-*.h5")))
def test_files_of_every_version_get_masks(selsearch, tmp_path, name):
    file = Path(shutil.copy(FIXTURES / name, tmp_path))
    # Some of them name a bucket, which --images keeps the report from asking.
    pictures = data_in(written(selsearch, file, "--images", tmp_path))
    assert pictures and all(data["masks"]["0"].startswith("M") for data in pictures)


@pytest.mark.parametrize("failing", [1, 2])
def test_the_report_of_many_images_stays_small(selsearch, tmp_path, failing):
    good = Record("", 60, 40, boxes=np.int32([[0, 0, 60, 40]]), scores=np.float32([1]))
    records = (
        (good if n % failing else Record("", error=f"{n} bytes short"))._replace(name=f"{n:06}.jpg")
        for n in range(20_000)
    )
    write_records(tmp_path / "p.h5", Header(load_config("single", regions=False)), records)
    selsearch("report", tmp_path / "p.h5", "-o", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert len(page) < 200_000
    assert f"<b>{20_000 // failing:,}</b>: N bytes short" in page
