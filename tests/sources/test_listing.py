"""Which images a command takes, and what it calls them."""

import os
from collections import Counter

import pytest

from selsearch_cli.errors import SelsearchError
from selsearch_cli.sources.listing import list_images
from selsearch_cli.sources.shards import Shard, shard_of


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def listed(folder, text, shard=None):
    (folder / "list.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return list_images([folder], folder / "list.txt", shard).names


def test_hidden_and_other_files_are_counted(tmp_path):
    touch(tmp_path, "b/[1] 猫.JPG", "a.png", "._a.png", ".git/x.jpg", "notes.txt", "d.jpg/e.png")
    os.mkfifo(tmp_path / "pipe.jpg")
    listing = list_images([tmp_path])
    assert (listing.names, listing.n_skipped) == (["a.png", "b/[1] 猫.JPG", "d.jpg/e.png"], 4)


def test_several_inputs_are_named_from_their_common_parent(tmp_path):
    touch(tmp_path, "a/x.jpg", "b/x.jpg", "b/y.jpg")
    inputs = [tmp_path / "a", tmp_path / "b/x.jpg", tmp_path / "a/x.jpg"]
    assert list_images(inputs).names == ["a/x.jpg", "b/x.jpg"]
    assert list_images([tmp_path / "b/y.jpg"]).names == ["y.jpg"]


def test_links_are_followed_and_loops_end(tmp_path):
    touch(tmp_path, "in/a.jpg", "elsewhere/b.jpg", "private.jpg")
    links = {"in/more": "../elsewhere", "in/self": ".", "in/up": "..", "elsewhere/back": "../in"}
    for link, target in {**links, "in/gone.jpg": "nowhere", "in/knot": "knot"}.items():
        (tmp_path / link).symlink_to(target)
    assert list_images([tmp_path / "in"]).names == ["a.jpg", "gone.jpg", "more/b.jpg"]


def test_a_tangle_of_links_is_refused(tmp_path):
    for one in range(12):
        touch(tmp_path, *(f"{one}/{number}.jpg" for number in range(20)))
        for other in range(12):
            (tmp_path / f"{one}/to{other}").symlink_to(f"../{other}")
    with pytest.raises(SelsearchError, match="too many loops"):
        list_images([tmp_path])


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg\nsub/b 2.JPEG\n",
        "\ufeffa.jpg\r\n\r\n  sub\\b 2.JPEG  \r\n",
        "a\rsub/b 2\r",
        "# chosen\n./a.jpg 7\nsub/b 2.JPEG n0144\na.jpg 7",
        "a -1\nsub/b 2  1\n",
        "a\tcat\nsub/b 2\tdog\n",
        '"a.jpg",3\n"sub/b 2.JPEG",4\n',
        "{root}/a.jpg\n{root}/sub/b 2.JPEG\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    touch(tmp_path, "a.jpg", "sub/b 2.JPEG", "other.jpg")
    assert listed(tmp_path, text.format(root=tmp_path)) == ["a.jpg", "sub/b 2.JPEG"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "lists no images"),
        ("a.jpg".encode("utf-16"), "Save it as UTF-8"),
        ("a\n", r"could be a\.jpg or a\.png"),
        ("../a.jpg\n", "outside"),
        ("zebra\n", "are not in"),
    ],
)
def test_unusable_lists_say_why(tmp_path, text, message):
    with pytest.raises(SelsearchError, match=message):
        listed(touch(tmp_path, "a.jpg", "a.png"), text)


def test_a_list_needs_no_walk_and_keeps_missing_images(tmp_path, monkeypatch):
    touch(tmp_path, "a.jpg", "caf\udce9.jpg")
    monkeypatch.setattr(os, "scandir", None)
    assert listed(tmp_path, b"a\ncaf\xe9\ngone.jpg") == ["a.jpg", "caf\\xe9.jpg", "gone.jpg"]


def test_shards_split_a_list_and_a_folder_alike(tmp_path):
    names = [f"{number:06}.jpg" for number in range(30)]
    touch(tmp_path, *names)
    parts = [list_images([tmp_path], shard=Shard(i, 3)).names for i in range(3)]
    assert sorted(name for part in parts for name in part) == names
    ids = "\n".join(name[:-4] for name in reversed(names))
    assert parts == [listed(tmp_path, ids, Shard(i, 3)) for i in range(3)]


def test_the_split_is_even_and_the_same_in_every_release():
    shards = [shard_of(b"%06d" % number, 16) for number in range(16_000)]
    assert all(900 < size < 1100 for size in Counter(shards).values())
    assert shards[:6] == [0, 0, 10, 11, 0, 2]
