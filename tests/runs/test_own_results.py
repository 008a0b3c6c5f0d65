"""`write_proposals`: a user's own loop gives a file like any other."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import scene

from selsearch_cli import SelsearchError, load_config, open_proposals, propose, write_proposals


@pytest.fixture(scope="module")
def found():
    return propose(scene(0)[0], "single")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_file_is_that_of_a_run_and_commands_accept_it(selsearch):
    Path("photos/z").mkdir(parents=True)
    names, exif = ["z/é.png", "a.png", "turned.png"], Image.Exif()
    for seed, name in enumerate(names):
        exif[0x0112] = 6 if name == "turned.png" else 1
        Image.fromarray(scene(seed)[0]).save(f"photos/{name}", exif=exif)
    selsearch("run", "photos", "-c", "single", "-j", 1, "-o", "run.h5")
    with write_proposals("mine.h5", "single", images="photos") as out:
        out["a.png"] = propose("photos/turned.png", "single")
        for name in names:
            out[Path("photos", name).absolute()] = propose(f"photos/{name}", "single")
    with open_proposals("run.h5") as run, open_proposals("mine.h5") as mine:
        assert mine.header == run.header and mine.orientations.tolist() == [1, 6, 1]
        expected = [record._replace(stamp=0, digest=0) for record in run.records()]
        np.testing.assert_equal(list(mine.records()), expected)
    selsearch("info", "mine.h5")
    selsearch("show", "mine.h5", "a.png", "--masks", "--top", 2, "-o", "a.png")
    selsearch("report", "mine.h5", "-o", "report.html")
    selsearch("export", "mine.h5", "--format", "csv", "-o", "boxes.csv")
    selsearch("run", "photos", "-c", "single", "-j", 1, "-o", "mine.h5")


@pytest.mark.parametrize("asked", [True, "kept", False])
@pytest.mark.parametrize("searched", [True, "kept", False])
def test_the_file_holds_the_lesser_of_the_regions_asked_for_and_given(found, asked, searched):
    with write_proposals("p.h5", load_config("single", top=4, regions=asked)) as out:
        out["bad"] = replace(found[:0], error="unreadable")
        out["good"] = propose(scene(0)[0], "single", top=9, regions=searched)
    with open_proposals("p.h5") as file:
        assert file.config.regions == min(asked, searched, key=[False, "kept", True].index)
        assert file.failures == {"bad": "unreadable"}
        assert np.array_equal(file["good"].boxes, found.boxes[:4])
        assert not file.config.regions or np.array_equal(file["good"].masks(), found[:4].masks())


def test_an_exception_leaves_the_earlier_file_and_no_litter(found):
    with write_proposals("p.h5", "single") as out:
        out["a"] = found
    before = Path("p.h5").read_bytes()
    with pytest.raises(KeyboardInterrupt), write_proposals("p.h5", "single") as out:
        out["b"] = found
        raise KeyboardInterrupt
    assert list(Path().iterdir()) == [Path("p.h5")] and Path("p.h5").read_bytes() == before
    with pytest.raises(SelsearchError, match="inside the `with` block"):
        out["c"] = found


def test_only_its_own_file_is_replaced_unasked(found, selsearch):
    Image.fromarray(scene(0)[0]).save("a.png")
    selsearch("run", "a.png", "-c", "single", "-o", "run.h5")
    with write_proposals("fast.h5", "fast"):
        pass
    for name, message in {
        "a.png": "is not a",
        "run.h5": "`selsearch run`",
        "fast.h5": "fast",
    }.items():
        before = Path(name).read_bytes()
        with pytest.raises(SelsearchError, match=message), write_proposals(name, "single"):
            pass
        assert Path(name).read_bytes() == before
    for overwrite in (True, False):
        with write_proposals("run.h5", "single", overwrite=overwrite) as out:
            out[str(overwrite)] = found
    with open_proposals("run.h5") as file:
        assert file.names == ["False"]


@pytest.mark.parametrize("name", ["", "/etc/a.png", "a/../../b.png", "a\0b", 7])
def test_a_name_must_stay_inside_the_folder(found, name):
    with write_proposals("p.h5", "single") as out, pytest.raises(ValueError, match="cannot name"):
        out[name] = found


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda found: found.boxes, "give Proposals"),
        (lambda found: found.redraw(3), "seed: 3, not 0"),
        (lambda found: replace(found, region_source=None), "lacks the regions"),
        (lambda found: replace(found, boxes=found.boxes + 0.5), "whole pixels"),
        (lambda found: replace(found, boxes=found.boxes - 1), "whole pixels"),
        (lambda found: replace(found, scores=found.scores[1:]), r"\(n,\) scores"),
    ],
)
def test_a_result_that_does_not_fit_is_refused_and_the_others_stay(found, change, message):
    with write_proposals("p.h5", "single") as out:
        out["a"] = found
        with pytest.raises(ValueError, match=message):
            out["b"] = change(found)
    with open_proposals("p.h5") as file:
        assert file.names == ["a"]


def test_results_wait_on_disk(found):
    many = replace(found[np.arange(20_000) % len(found)], region_source=None)
    with write_proposals("p.h5", "single") as out:
        tracemalloc.start()
        for number in range(100):
            out[str(-number)] = replace(many, boxes=many.boxes.copy())
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 20 * many.boxes.nbytes
