"""One rule, for every command, says which image a name in another file stands for."""

import pytest

from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.listing import Listing
from selsearch_cli.sources.matching import find_entries, match_names


def found(folder, names, entries):
    return find_entries(Listing(Folder(folder), names), entries, "labels.json")


def test_folders_tell_images_of_one_name_apart(caplog):
    assert found("/data/val", ["0.bmp"], ["train/0.bmp", "val/0.bmp"]) == {1: 0}
    assert found("/data/val", ["0.bmp", "1.bmp"], ["val/0.bmp", "extra/1.bmp"]) == {0: 0}
    assert not caplog.messages


@pytest.mark.parametrize("entry", ["val/0.bmp", "images/val2017/0.bmp", "valid\\images\\0.bmp"])
def test_another_split_is_refused(entry):
    with pytest.raises(SelsearchError, match=r"/data/train/0\.bmp, in another split"):
        found("/data/train", ["0.bmp"], [entry])


@pytest.mark.parametrize("names", [["a.png"], ["images/a.png"]])
def test_a_labelling_tools_own_folders_match_with_a_warning_that_names_both(caplog, names):
    assert found("/data/set", names, ["..\\..\\media\\upload\\4\\a.png"]) == {0: 0}
    assert "upload" in caplog.text and f"/data/set/{names[0]}" in caplog.text


def test_a_project_folder_is_no_split(caplog):
    assert found("/home/test_run/photos", ["0.bmp"], ["train/0.bmp"]) == {0: 0}
    assert "other folders" in caplog.text


def test_an_image_may_be_listed_twice():
    assert found("/data", ["x/a.jpg", "x/b.jpg"], ["a.jpg", "b.jpg", "a.jpg"]) == {0: 0, 1: 1, 2: 0}


@pytest.mark.parametrize(
    ("names", "annotated", "expected"),
    [
        (["b.jpg", "c.jpg", "a.JPG"], ["a", "b"], [1, None, 0]),
        (["val/a.jpg"], ["a.jpg"], [0]),
        (["a.jpg"], ["C:\\data\\A.jpeg"], [0]),
        (["x/1.jpg", "y/1.jpg", "z/1.jpg"], ["d/y/1.jpg", "./x/1.jpg"], [1, 0, None]),
        (["a.jpg", "old/a.jpg"], ["a"], [0, None]),
        (["a.jpg", "a.png", "A.jpg"], ["A.jpg", "a.png", "a.jpg"], [2, 1, 0]),
        (["v1.2.jpg", "v1.3.jpg"], ["v1.3", "v1.2"], [1, 0]),
        (["cafe\u0301.jpg"], ["caf\u00e9.jpg"], [0]),
    ],
)
def test_names_match(names, annotated, expected):
    assert match_names(names, annotated, "x") == expected


@pytest.mark.parametrize(
    ("names", "annotated"),
    [(["1.jpg"], ["x/1.jpg", "y/1.jpg"]), (["x/1.jpg", "y/1.jpg"], ["1"])],
)
def test_names_are_never_guessed(names, annotated):
    with pytest.raises(SelsearchError, match=r"x/1\.jpg (or|and) y/1\.jpg"):
        match_names(names, annotated, "x")
