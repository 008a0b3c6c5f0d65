"""The proposals file: what is written is what is read, by us and by plain h5py."""

import multiprocessing
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from stored import store_proposals

from selsearch_cli import Proposals, SelsearchError, load_config, open_proposals, propose
from selsearch_cli.errors import UsageError
from selsearch_cli.sources.names import to_name, to_path
from selsearch_cli.store.labels import decode_labels, encode_labels
from selsearch_cli.store.layout import Header, Record
from selsearch_cli.store.regions import decode_regions, encode_regions
from selsearch_cli.store.writer import write_records

FIXTURES = Path(__file__).parents[1] / "fixtures"


def blocks(seed, height=60, width=80):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 10, width // 10, 3), np.uint8)
    return coarse.repeat(10, 0).repeat(10, 1)


def documented_decoder(events, spelt, height, width):
    """The label code as docs/file-format.md states it."""
    labels, spelt, highest = [], iter(spelt.tolist()), 0

    def back(distance):
        return labels[-distance] if 0 < distance <= len(labels) else 0

    def predict(count):
        for _ in range(count):
            labels.append(back(width) if back(1) == back(width + 1) else back(1))

    for event in events.tolist():
        kind, gap = divmod(event, 32)
        predict(32 * (gap + 1) if kind == 7 else gap)
        if kind == 6:
            labels.append(highest + 1 - next(spelt))
            highest = max(highest, labels[-1])
        elif kind < 6:
            labels.append(back([1, width - 1, width, width + 1, width - 2, width - 3][kind]))
    predict(height * width - len(labels))
    return np.reshape(labels, (height, width))


def label_maps():
    random = np.random.default_rng(0)
    for height, width in [(1, 1), (1, 70), (70, 1), (9, 2), (9, 3), (31, 47), (3, 3000)]:
        for n_labels, run in [(1, 1), (3, 1), (10**6, 1), (5, 7), (4, 1500)]:
            drawn = random.integers(0, n_labels, height * width).repeat(run)[: height * width]
            _, first, inverse = np.unique(drawn, return_index=True, return_inverse=True)
            yield first.argsort().argsort()[inverse].reshape(height, width)
    yield from propose(blocks(0), "fast").regions.labels


def test_label_maps_follow_the_documented_code():
    for labels in label_maps():
        coded = encode_labels(labels)
        np.testing.assert_array_equal(decode_labels(*coded, *labels.shape)[0], labels)
        np.testing.assert_array_equal(documented_decoder(*coded, *labels.shape), labels)


def test_regions_come_back_exactly():
    strategies = {
        "colour_spaces": "Lab",
        "similarities": ["CS", "flat"],
        "k": 50,
        "scale": [1, 0.5],
    }
    regions = propose(blocks(1), {"strategies": strategies}).regions
    regions = replace(regions, pixel_hash=2**64 - 1)
    back = decode_regions(encode_regions(regions), "file", 80, 60, len(regions.nodes))
    assert back.pixel_hash == regions.pixel_hash
    np.testing.assert_equal(list(back.labels), list(regions.labels))
    np.testing.assert_equal(list(back.hierarchies), list(regions.hierarchies))
    np.testing.assert_array_equal(back.nodes, regions.nodes)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Made-up records that cross many chunks, with empty images among them."""
    random = np.random.default_rng(0)
    records = []
    for i in range(3000):
        n = 90_000 if i == 5 else random.choice([0, 3, 150])
        records.append(
            Record(
                f"é {i:04}.jpg", 70_000, i + 1, offset=i << 40, error="" if n else "broken",
                boxes=random.integers(0, 70_000, (n, 4), np.int32),
                scores=random.random(n, np.float32), regions=random.bytes(n * 5),
                confidence=random.integers(0, 256, n, np.uint8),
            )
        )  # fmt: skip
    path = tmp_path_factory.mktemp("store") / "many.h5"
    write_records(path, Header(load_config("single")), records, threads=2)
    return path, records


def test_plain_h5py_reads_the_arrays(many):
    path, records = many
    with h5py.File(path) as file:
        assert file["images/name"].asstr()[...].tolist() == [one.name for one in records]
        assert file["images/start"].dtype == np.int64
        assert np.diff(file["images/start"]).tolist() == [len(one.boxes) for one in records]
        np.testing.assert_array_equal(file["boxes"], np.concatenate([r.boxes for r in records]))
        np.testing.assert_array_equal(file["scores"], np.concatenate([r.scores for r in records]))
        assert file["regions/data"][...].tobytes() == b"".join(one.regions for one in records)
        assert {"format_version", "config", "seed", "software"} <= set(file.attrs)


def test_plain_h5py_and_our_reader_can_hold_one_file(many):
    with h5py.File(many[0]) as plain, open_proposals(many[0]) as ours:
        assert len(plain["images/name"]) == len(ours)
    with open_proposals(many[0]) as ours, h5py.File(many[0]) as plain:
        assert len(plain["images/name"]) == len(ours)


@pytest.mark.parametrize("indices", [range(3000), range(0, 3000, 97), [2999, 5, 5, 0, 6]])
def test_records_come_back_in_any_order(many, indices):
    path, records = many
    with open_proposals(path) as file:
        for index, record in zip(indices, file.records(indices), strict=True):
            assert all(map(np.array_equal, record, records[index], strict=True))


def test_one_image_is_read_without_the_others(many):
    path, records = many
    with open_proposals(path) as file:
        found = file["é 0005.jpg"]
        assert "é 0005" not in file
        assert "names" not in vars(file)
        np.testing.assert_array_equal(found.boxes, records[5].boxes)
        np.testing.assert_array_equal(file.read(5, top=7).scores, records[5].scores[:7])
        assert 5 not in file
        with pytest.raises(KeyError, match="no image named 'zebra'"):
            file["zebra"]
    with pytest.raises(SelsearchError, match="is closed"):
        file["é 0005.jpg"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_forked_readers_share_an_open_file(many):
    path, records = many

    def read(start):
        for record in records[start::7]:
            assert np.array_equal(file[record.name].boxes, record.boxes)

    with open_proposals(path) as file:
        file.read(0)
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=read, args=(start,)) for start in range(3)]
        for child in children:
            child.start()
        read(3)
        for child in children:
            child.join()
        assert [child.exitcode for child in children] == [0, 0, 0]
        assert pickle.loads(pickle.dumps(file)).names == file.names


def test_proposals_outlive_their_file_and_pickle(tmp_path):
    found = propose(blocks(2), "fast")
    failed = Proposals(found.boxes[:0], found.scores[:0], 0, 0, found.config, error="broken")
    store_proposals(tmp_path / "out.h5", {"b": found, "a": failed}, tmp_path, {"b": 6})
    with open_proposals(tmp_path / "out.h5") as file:
        back, first = file["b"], file.read(1, top=3)
        assert (file["a"].error, file.failures) == ("broken", {"a": "broken"})
        assert file.orientations.tolist() == [1, 6]
        assert file.source_path("b") == tmp_path / "b"
    back = pickle.loads(pickle.dumps(back))
    assert all(np.array_equal(back.mask(i), found.mask(i)) for i in range(0, len(found), 10))
    assert len(first.regions.nodes) == 3


@pytest.mark.parametrize("top", [-1, 1.5, "all"])
def test_a_wrong_top_is_a_usage_error(many, top):
    with open_proposals(many[0]) as file:
        for call in (partial(file.read, 0), file.scan, file.records):
            with pytest.raises(UsageError, match="'top' is"):
                call(top=top)


def test_positions_count_from_the_end_too_but_not_past_it(many):
    with open_proposals(many[0]) as file:
        assert file.read(-1).height == next(file.scan([-1])).height == 3000
        for call in (file.read, lambda index: next(file.scan([index]))):
            with pytest.raises(IndexError, match="3,000 images"):
                call(3000)


def test_scanned_boxes_have_their_masks_until_the_file_is_replaced(tmp_path):
    found = {name: propose(blocks(seed), "single") for seed, name in enumerate("abcd")}
    store_proposals(tmp_path / "p.h5", found)
    with open_proposals(tmp_path / "p.h5") as file:
        first, second, third, fourth = file.scan()
        assert np.array_equal(first.masks(), found["a"].masks())
    assert np.array_equal(second.masks(), found["b"].masks())
    third = pickle.loads(pickle.dumps(third))
    store_proposals(tmp_path / "p.h5", {"a": found["d"]})
    assert np.array_equal(third.masks(), found["c"].masks())
    with pytest.raises(SelsearchError, match="was replaced"):
        fourth.mask(0)


def test_confidence_is_stored_exactly_or_not_at_all(tmp_path):
    plain = replace(propose(blocks(1), "single"), confidence=None)
    sure = replace(plain, confidence=np.linspace(1, 0, len(plain)))
    store_proposals(tmp_path / "p.h5", {"a": replace(plain[:0], error="bad"), "b": sure})
    with open_proposals(tmp_path / "p.h5") as file, h5py.File(tmp_path / "p.h5") as bare:
        for back in (file["b"], list(file.scan())[1]):
            assert np.array_equal(back.confidence, sure.confidence)
        assert np.array_equal(file.read(1, top=3).confidence, sure.confidence[:3])
        assert np.allclose(bare["confidence"][:] / 255, sure.confidence)
    store_proposals(tmp_path / "p.h5", {"a": plain, "b": sure})
    with open_proposals(tmp_path / "p.h5") as file:
        assert not file.has_confidence and file["b"].confidence is None


def test_the_header_comes_back_and_plain_h5py_sees_its_texts_as_str(tmp_path):
    header = Header(load_config("fast"), "s3://é/b", backbone="a/net", backbone_revision="12ab")
    write_records(tmp_path / "p.h5", header, [])
    with open_proposals(tmp_path / "p.h5") as file, h5py.File(tmp_path / "p.h5") as bare:
        assert (file.header, file.names, list(file.scan())) == (header, [], [])
        assert (bare.attrs["rank"], bare.attrs["image_folder"]) == ("paper", "s3://é/b")
    with h5py.File(tmp_path / "p.h5", "r+") as bare:
        bare.attrs["image_folder"] = "/moved"
    with open_proposals(tmp_path / "p.h5") as file:
        assert file.header == replace(header, folder="/moved")
    assert replace(header, backbone_revision="9").differences(header) == [
        "backbone revision: 9, not 12ab"
    ]


def test_no_two_files_share_a_name():
    paths = ["caf\udce9.jpg", "caf\\xe9.jpg", "caf\\x5cxe9.jpg", "café.jpg", "a\\b", "\\\udce9"]
    names = list(map(to_name, paths))
    assert names[0] == "caf\\xe9.jpg"
    assert names[3:5] == paths[3:5]
    assert list(map(to_path, names)) == paths


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_still_opens(version):
    """Made by `run` from a red rectangle on blue, the same turned by EXIF, and no bytes."""
    with open_proposals(FIXTURES / f"proposals-v{version}.h5") as file:
        assert file.names == ["empty.jpg", "rectangle.png", "turned/é.png"]
        assert list(file.failures) == ["empty.jpg"]
        assert (file.widths.tolist(), file.heights.tolist()) == ([0, 96, 64], [0, 64, 96])
        assert file.orientations.tolist() == [1, 1, 6]
        assert len(file.config.hierarchies) == 16
        found = file["rectangle.png"]
    index = found.boxes.tolist().index([20, 10, 70, 40])
    expected = np.zeros((64, 96), bool)
    expected[10:40, 20:70] = True
    expected[11:39, 21:69] = False  # smoothing made the rim a region of its own
    np.testing.assert_array_equal(found.mask(index), expected)
    assert found.scores[:2].tolist() == [1, 0.5]
    if version == 1:
        assert found.confidence is None
    else:
        assert np.rint(found.confidence[:2] * 255).tolist() == [255, 128]


@pytest.mark.parametrize("layout", ["tiled", "kept", "both"])
def test_each_layout_of_the_regions_of_format_2_still_opens(layout):
    """A red rectangle on blue, searched without smoothing in two tiles that both cut it."""
    with open_proposals(FIXTURES / f"proposals-v2-{layout}.h5") as file:
        found = file["s.tar/rectangle.png"]
        assert (file.column("offset").tolist(), file.header.folder) == ([512], "s3://bucket/set")
    for x0, x1 in ((20, 60), (36, 70)):
        expected = np.zeros((64, 96), bool)
        expected[10:40, x0:x1] = True
        index = found.boxes.tolist().index([x0, 10, x1, 40])
        np.testing.assert_array_equal(found.mask(index), expected)
    assert layout == "kept" or found.regions.windows[-1].tolist() == [36, 0, 96, 64]
