"""Images in tar, zip, Parquet and video files behave as those in a folder do."""

import json
import os
import struct
import sys
import tarfile
import zipfile
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from containers import boxes_of, encoded, photos, write_tar, write_zip

from selsearch_cli import SelsearchError, list_images, open_annotations, open_proposals, propose
from selsearch_cli.annotations.pairing import pair_all
from selsearch_cli.images import read_image
from selsearch_cli.runs import journal
from selsearch_cli.sources.containers import base, indexing, tar
from selsearch_cli.sources.containers.base import Choice
from selsearch_cli.sources.containers.open_containers import open_container
from selsearch_cli.sources.containers.video import Video
from selsearch_cli.sources.folder import Folder
from selsearch_cli.sources.image import SourceImage
from selsearch_cli.sources.mapping import ImageMapper

pytestmark = pytest.mark.usefixtures("in_this_process")

FIXTURES = Path(__file__).parents[1] / "fixtures"
WRITERS = {
    "a.tar": write_tar,
    "a.tar.gz": write_tar,
    "A.TAR.xz": write_tar,
    "a.tar.zst": write_tar,
    "a.zip": write_zip,
    "stored.zip": partial(write_zip, method=zipfile.ZIP_STORED),
    "streamed.zip": partial(write_zip, streamed=True),
}


@cache
def expected(number):
    return propose(read_image(encoded(number)).pixels, "single").boxes.tolist()


@pytest.fixture
def run(selsearch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, output="out.h5", status=0):
        return selsearch(
            "run", "-j", 1, *arguments, "-c", "single", "-o", output, status=status
        ).stderr

    return run


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened."""
    names, open_file = [], Folder.open
    monkeypatch.setattr(
        Folder, "open", lambda self, name: names.append(name) or open_file(self, name)
    )
    return names


@pytest.mark.parametrize("name", WRITERS)
def test_members_get_the_boxes_of_their_bytes(run, name):
    sidecars = {"n01/0.cls": b"3", "__MACOSX/n01/0.jpg": b"x", "n01/._1.jpg": b"x"}
    WRITERS[name](
        Path(name), {**photos([2, 0, 1]), **sidecars, "./../猫.jpg": encoded(3), "bad.png": b""}
    )
    said = run(name, status=3)
    assert "Skipped 3 " in said and f"{name}/bad.png: the file is empty" in said
    numbers = {"n01/0.jpg": 0, "n01/1.jpg": 1, "n01/2.jpg": 2, "猫.jpg": 3}
    assert boxes_of("out.h5") == {f"{name}/{one}": expected(n) for one, n in numbers.items()}
    with open_proposals("out.h5") as file:
        assert np.array_equal(file.image(f"{name}/n01/1.jpg"), read_image(encoded(1)).pixels)
    assert sorted(os.listdir()) == sorted([name, "out.h5", "out.h5.resume"])


def test_shards_as_webdataset_writes_them_by_pattern(run):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter("train-%04d.tar", maxcount=2, verbose=0) as writer:
        for number in range(5):
            writer.write({"__key__": f"s{number}", "jpg": encoded(number), "cls": number})
    Path("train-0000.json").touch()
    wanted = {f"train-{n // 2:04}.tar/s{n}.jpg": expected(n) for n in range(5)}
    for pattern in ("train-{0000..0002}.tar", "*.tar", "train-*"):
        run(pattern)
        assert boxes_of("out.h5") == wanted
    assert "train-0003.tar: no such file" in run("train-{0000..0003}.tar", status=1)
    assert "fits *.zip" in run("*.zip", status=1)
    assert "pattern such as" in run(".", status=1)


def test_links_repeats_and_joined_archives_unpack_as_tar_does(tmp_path):
    with tarfile.open(write_tar(tmp_path / "a.tar", photos([0, 1])), "a") as archive:
        for name, kind, target in (
            ("hard.jpg", tarfile.LNKTYPE, "n01/0.jpg"),
            ("n01/soft.jpg", tarfile.SYMTYPE, "1.jpg"),
            ("out.jpg", tarfile.SYMTYPE, "/etc/a.jpg"),
        ):
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
    second = write_tar(tmp_path / "b.tar", {"n01/0.jpg": encoded(5)}).read_bytes()
    with (tmp_path / "a.tar").open("ab") as file:
        file.write(second)
    found = {image.name: image.open().read() for image in list_images([tmp_path / "a.tar"])}
    numbers = {"hard.jpg": 0, "n01/0.jpg": 5, "n01/1.jpg": 1, "n01/soft.jpg": 1}
    assert found == {f"a.tar/{name}": encoded(number) for name, number in numbers.items()}


def test_a_folder_named_like_a_container_is_a_folder(run):
    Path("frames/clip.mp4").mkdir(parents=True)
    Path("frames/clip.mp4/0.jpg").write_bytes(encoded(0))
    run("frames")
    assert boxes_of("out.h5") == {"clip.mp4/0.jpg": expected(0)}


# So small an archive is one block of these two codecs, of which a part gives nothing.
@pytest.mark.parametrize("name", [one for one in WRITERS if not one.endswith(("xz", "zst"))])
def test_a_container_cut_anywhere_gives_whole_members_and_says_so(tmp_path, name):
    members = photos(range(4))
    whole, counts = WRITERS[name](tmp_path / name, members).read_bytes(), set()
    end = len(whole.rstrip(b"\0")) if name.endswith(".tar") else len(whole) - 12
    for length in [*range(0, end, 97), *range(0, end, 512)]:
        (cut := tmp_path / f"{length}-{name}").write_bytes(whole[:length])
        listing = list_images([cut])
        assert listing.damaged == {cut.name}
        found = [image.open().read() for image in listing if not image.problem]
        assert found == list(members.values())[: len(found)]
        counts.add(len(found))
    assert counts >= {0, 1, 2, 3}


def test_a_cut_off_container_is_status_3_and_erases_nothing(run):
    whole = write_tar(Path("a.tar"), photos(range(4))).read_bytes()
    Path("a.tar").write_bytes(whole[: whole.index(encoded(2)) + 9])
    assert "a.tar: it is cut off or damaged after 2 images" in run(
        "a.tar", "--allow-failures", status=3
    )
    run("a.tar", status=3)
    assert len(boxes_of("out.h5")) == 2
    Path("a.tar").write_bytes(whole)
    assert "(2 new); 2 already done" in run("a.tar")
    Path("a.tar").write_bytes(whole[:3000])
    assert "out of reach" in run("a.tar", "--overwrite", status=1)
    assert len(boxes_of("out.h5")) == 4


def test_members_that_are_or_grow_too_large_are_refused(run, monkeypatch):
    monkeypatch.setattr(base, "MAX_IMAGE_BYTES", 10_000)
    members = {"big.png": bytes(20_000), "liar.png": bytes(9_999_999), **photos([0])}
    data = write_zip(Path("a.zip"), members).read_bytes()
    Path("a.zip").write_bytes(data.replace(struct.pack("<I", 9_999_999), struct.pack("<I", 99)))
    write_tar(Path("a.tgz"), members)
    said = run("a.zip", "a.tgz", status=3)
    assert said.count("too large to be an image") == 3 and "liar.png: it cannot be unpacked" in said
    assert len(boxes_of("out.h5")) == 2
    monkeypatch.setattr(tar, "MAX_SKIPPED_BYTES", 30_000)
    assert "liar.png is over" in run("a.tgz", output="b.h5", status=3)


def test_a_rerun_opens_only_new_and_changed_containers(run, opened):
    for number in range(3):
        write_tar(Path(f"{number}.tar"), photos([number, number + 5]))
    run("*.tar")
    opened.clear()
    assert "Nothing to search" in run("*.tar") and not opened
    write_tar(Path("3.tar"), photos([3]))
    write_tar(
        Path("1.tar"), {"first.txt": b"moves the others", "n01/1.jpg": encoded(9), **photos([6])}
    )
    assert "(1 changed, 1 new); 5 already done" in run("*.tar")
    assert set(opened) == {"1.tar", "3.tar"}
    assert boxes_of("out.h5")["1.tar/n01/1.jpg"] == expected(9)
    opened.clear()
    assert "Nothing to search" in run("*.tar") and not opened


def test_an_interrupted_run_does_not_take_its_part_of_a_container_for_the_whole(run, monkeypatch):
    write_tar(Path("a.tar"), photos(range(5)))
    append = journal.Journal.append

    def two_only(self, *arguments):
        if len(self) == 2:
            raise KeyboardInterrupt
        append(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "append", two_only)
        run("a.tar", status=130)
    assert "(3 new); 2 already done" in run("a.tar")


@pytest.mark.parametrize(("n_containers", "n_shards"), [(5, 2), (2, 3)])
def test_shards_merge_into_the_whole(run, selsearch, opened, n_containers, n_shards):
    for number in range(n_containers):
        write_tar(Path(f"{number}.tar"), photos(range(number, number + 4)))
    for number in range(n_shards):
        opened.clear()
        run("*.tar", "--shard", f"{number}/{n_shards}", output=f"{number}.h5")
        if n_containers >= n_shards:
            assert set(opened) == {f"{one}.tar" for one in range(number, n_containers, n_shards)}
    selsearch("merge", *(f"{number}.h5" for number in range(n_shards)), "-o", "merged.h5")
    run("*.tar")
    assert boxes_of("merged.h5") == boxes_of("out.h5")
    assert "Nothing to search" in run("*.tar", output="merged.h5")


@pytest.mark.parametrize("text", ["a.tar/n01/1.jpg 7\nb.zip/n01/2\n", "n01/1\r\nn01/2.jpg\r\n"])
def test_a_list_chooses_members(run, text):
    write_tar(Path("a.tar"), photos([0, 1]))
    write_zip(Path("b.zip"), photos([2, 3]))
    Path("list.txt").write_text(text)
    run("a.tar", "b.zip", "--list", "list.txt")
    assert boxes_of("out.h5") == {"a.tar/n01/1.jpg": expected(1), "b.zip/n01/2.jpg": expected(2)}
    Path("list.txt").write_text(text + text.split("1")[0] + "1/gone.jpg")
    assert "gone.jpg: No such" in run("a.tar", "b.zip", "--list", "list.txt", status=3)
    assert "(2 new); 2 already done" in run("a.tar", "b.zip")


def test_a_zip_member_is_read_without_the_directory_unless_its_offset_is_stale(tmp_path):
    first, second = list_images([write_zip(tmp_path / "a.zip", photos([0, 1]))])
    archive = open_container(first.source, "a.zip")
    assert archive.read("n01/1.jpg", second.offset - 1) == encoded(1)
    assert "_archive" not in vars(archive)
    for stale in (first.offset - 1, 7, 10**9):
        assert archive.read("n01/1.jpg", stale) == encoded(1)
    archive.close()


def test_a_compressed_tar_is_read_in_its_own_order(tmp_path):
    listing = list_images([write_tar(tmp_path / "a.tgz", photos([3, 1, 2]))])
    for items in (listing, list(listing)):
        done = ImageMapper(1, None).map(lambda image: image.name[-5], items, "")
        assert [digit for _, digit in done] == ["3", "1", "2"]


def test_annotated_members_are_looked_at_in_their_own_order(tmp_path, monkeypatch):
    listing = list_images([write_tar(tmp_path / "a.tgz", photos([3, 1, 2]))])
    images = [{"id": n, "file_name": f"n01/{n}.jpg"} for n in (2, 3, 1)]
    (tmp_path / "c.json").write_text(json.dumps({"images": images, "annotations": []}))
    pairing = pair_all(listing, open_annotations(coco=tmp_path / "c.json"))
    digits, open_image = [], SourceImage.open
    monkeypatch.setattr(
        SourceImage, "open", lambda image: digits.append(image.name[-5]) or open_image(image)
    )
    assert all(image.width for image in pairing)
    assert digits == ["3", "1", "2"]


def test_many_containers_are_listed_by_workers_and_searched_by_two(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "FEW_CONTAINERS", 1)
    for number in range(3):
        write_tar(tmp_path / f"{number}.tgz", photos(range(4)))
    listing = list_images([tmp_path / "*.tgz"])
    listing.prepare([], jobs=2)
    done = ImageMapper(2).map(lambda image: image.open().read(), listing, "", ordered=False)
    assert {image.name: data for image, data in done} == {
        f"{number}.tgz/{name}": data
        for number in range(3)
        for name, data in photos(range(4)).items()
    }


def test_the_other_commands_read_members(run, selsearch):
    write_tar(Path("a.tgz"), photos([1, 0]))
    run("a.tgz")
    images = [{"id": n, "file_name": f"n01/{n}.jpg"} for n in range(2)]
    x0, y0, x1, y1 = expected(1)[0]
    objects = [{"image_id": 1, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}]
    Path("c.json").write_text(json.dumps({"images": images, "annotations": objects}))
    assert json.loads(selsearch("eval", "out.h5", "--coco", "c.json", "--json").stdout)["mabo"] == 1
    Path("moved").mkdir()
    Path("a.tgz").rename("moved/a.tgz")
    for command in (
        "show out.h5 n01/1 --images moved -o a.png",
        "report out.h5 --images moved -o a.html",
        "export out.h5 --format detectron2 --coco c.json -o a.pkl",
        f"detector run {FIXTURES}/detector-v1.h5 moved/a.tgz --proposals out.h5 -o a.json",
        f"parts run {FIXTURES}/parts-topic-v1.h5 moved/a.tgz -o b.json",
    ):
        assert "Warning" not in selsearch(*command.split()).stderr
    for path in ("a.json", "b.json"):
        assert {one["image"] for one in json.loads(Path(path).read_text())} == set(
            boxes_of("out.h5")
        )
    refusal = selsearch(
        "report", "out.h5", "--images", "moved", "-o", "moved/a.tgz", "--overwrite", status=1
    )
    assert "also an input" in refusal.stderr


def write_table(path, columns, features=None, **options):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pyarrow.table(columns, metadata=metadata), path, **options)


@pytest.mark.parametrize("statistics", [True, False])
def test_parquet_as_datasets_and_img2dataset_write_it(run, statistics):
    cells = [{"bytes": encoded(number), "path": None} for number in range(5)]
    features = {"sound": {"_type": "Audio"}, "image": {"_type": "Image"}}
    options = {"row_group_size": 2, "write_statistics": statistics}
    write_table(
        "hf.parquet", {"label": range(5), "sound": cells, "image": cells}, features, **options
    )
    write_table(
        "i2d.parquet", {"url": ["a", "b", "c"], "jpg": [encoded(0), None, encoded(2)]}, **options
    )
    assert "Skipped 1 " in run("*.parquet")
    rows = {"hf": range(5), "i2d": (0, 2)}
    assert boxes_of("out.h5") == {
        f"{name}.parquet/{n:09}": expected(n) for name in rows for n in rows[name]
    }
    with open_proposals("out.h5") as file:
        for number in (3, 4, 2, 2, 0):
            assert np.array_equal(
                file.image(f"hf.parquet/{number:09}"), read_image(encoded(number)).pixels
            )


def test_a_column_is_chosen_and_remembered(run):
    write_table("a.parquet", {"left": [encoded(0)], "right": [encoded(1)]})
    assert "--column: left, right" in run("a.parquet", status=2)
    run("a.parquet", "--column", "left")
    assert "1 changed" in run("a.parquet", "--column", "right")
    with open_proposals("out.h5") as file:
        assert np.array_equal(file.image("a.parquet/000000000"), read_image(encoded(1)).pixels)
    write_table("b.parquet", {"text": ["no images"]})
    assert "no column of encoded images" in run("b.parquet", status=2)


def test_parquet_without_pyarrow_gives_the_command(run, monkeypatch):
    Path("a.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "selsearch_cli.sources.containers.parquet", raising=False)
    assert "pip install pyarrow" in run("a.parquet", status=1)


def write_video(path, codec, n_frames=12):
    """Frame n has a red bar that starts at column 4n, in its upper half."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 10, (64, 48))
    for number in range(n_frames):
        frame = np.zeros((48, 64, 3), np.uint8)
        frame[:24, 4 * number : 4 * number + 8] = 0, 0, 255
        writer.write(frame)
    writer.release()
    return path


def red_corner(pixels):
    rows, columns = np.nonzero(pixels[..., 0] > 128)
    return round(columns.min() / 4) * 4, round(rows.min() / 4) * 4


def test_a_video_gives_every_nth_frame(run):
    write_video("clip.mp4", "mp4v")
    run("clip.mp4", "--every", 5)
    with open_proposals("out.h5") as file:
        assert file.names == [f"clip.mp4/{number:09}" for number in (0, 5, 10)]
        for number in (10, 0, 5):
            pixels = file.image(f"clip.mp4/{number:09}")
            assert red_corner(pixels) == (4 * number, 0)
            assert np.array_equal(
                propose(pixels, "single").boxes, file[f"clip.mp4/{number:09}"].boxes
            )
    assert "(9 new); 3 already done" in run("clip.mp4")


def test_a_video_is_turned_as_a_player_shows_it(tmp_path):
    data = write_video(tmp_path / "clip.mp4", "mp4v").read_bytes()
    matrix = data.index(b"tkhd") + 44  # a phone held upright: a quarter turn clockwise
    turned = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    (tmp_path / "clip.mp4").write_bytes(data[:matrix] + turned + data[matrix + 36 :])
    pixels = list_images([tmp_path / "clip.mp4"])[2].pixels()
    assert (pixels.shape, red_corner(pixels)) == ((64, 48, 3), (24, 8))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mp4v"), ("a.avi", "MJPG")])
def test_a_stated_number_of_frames_is_checked_without_decoding_them(tmp_path, name, codec):
    with closing(Video(write_video(tmp_path / name, codec, 40).open("rb"), name)) as video:
        for n_frames in (0, 39, 40, 41):
            video._rewind()
            assert video._has_exactly(n_frames) == (n_frames == 40)
        assert list(video.index(Choice(every=13)).offsets) == [f"{n:09}" for n in (0, 13, 26, 39)]
        assert red_corner(read_image(video.read("000000013", 0)).pixels) == (52, 0)


def test_a_video_with_fewer_frames_than_its_rate_suggests_is_whole(tmp_path):
    data = write_video(tmp_path / "a.mkv", "MJPG").read_bytes()
    ten, twenty = (b"\x23\xe3\x83\x84" + struct.pack(">I", 10**9 // rate) for rate in (10, 20))
    (tmp_path / "a.mkv").write_bytes(data.replace(ten, twenty))
    assert cv2.VideoCapture(str(tmp_path / "a.mkv")).get(cv2.CAP_PROP_FRAME_COUNT) > 20
    listing = list_images([tmp_path / "a.mkv"])
    assert len(listing) == 12 and not listing.damaged


def test_a_cut_off_video_keeps_its_frames(tmp_path):
    data = write_video(tmp_path / "clip.avi", "MJPG").read_bytes()
    (tmp_path / "clip.avi").write_bytes(data[: data.rindex(b"\xff\xd8", 0, -3000) - 8])
    listing = list_images([tmp_path / "clip.avi"])
    assert "of its 12 frames" in listing[0].problem and 2 < len(listing) < 12
    (tmp_path / "no.mp4").write_text("text")
    with pytest.raises(SelsearchError, match="finds no video"):
        list_images([tmp_path / "no.mp4"])[0].pixels()
