"""A flipped bit is harmless or an error that names the file, and no wrong index gets through."""

import faulthandler
import zlib
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from plain_masks import in_tiles
from scenes import scene
from stored import store_proposals

from selsearch_cli import SelsearchError, load_config, open_proposals, propose
from selsearch_cli._support.hdf5 import create_versioned, fletcher32
from selsearch_cli.detector.model import load_detector
from selsearch_cli.errors import DamageError
from selsearch_cli.parts.model import load_parts
from selsearch_cli.ranking.learned.model_file import load_ranker, save_ranker
from selsearch_cli.runs.journal import Journal, _frame, frame_record
from selsearch_cli.store.damage import damaged_images
from selsearch_cli.store.labels import decode_labels, encode_labels
from selsearch_cli.store.layout import Header, Record
from selsearch_cli.store.number_lists import pack_lists, unpack_lists
from selsearch_cli.store.regions import KEPT, TILED, decode_regions, encode_regions
from selsearch_cli.store.stored_regions import StoredRegions
from selsearch_cli.store.writer import write_records

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGE = scene(1, 40, 50)[0]


@pytest.fixture(autouse=True)
def _no_hang():
    """A hang inside HDF5 or a kernel would not let a signal's handler run."""
    faulthandler.dump_traceback_later(600, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def write_some_proposals(path):
    found = propose(IMAGE, "single", top=9)
    found = replace(found, confidence=found.scores)
    store_proposals(path, {"a.png": found, "b": replace(found[:0], error="bad"), "c": found[2:]})


def read_proposals(path):
    with open_proposals(path) as file:
        return repr(file.header), file.software, list(file.records()), file["c"].masks()


def read_detector(path):
    model = load_detector(path)
    return model.config.to_yaml(), model.classes, model.codebooks, model.classifiers


def read_part_model(path):
    model = load_parts(path)
    parts = model, model.layout, model.appearance, model.search
    fields = [one._asdict() if isinstance(one, tuple) else vars(one) for one in parts]
    return model.recipe, [v for one in fields for v in one.values() if isinstance(v, np.ndarray)]


KINDS = {
    "proposals": (write_some_proposals, read_proposals),
    "ranker": (
        lambda path: save_ranker(path, load_ranker(FIXTURES / "ranker-v1.h5"), "config", "data"),
        load_ranker,
    ),
    "detector": (lambda p: load_detector(FIXTURES / "detector-v1.h5").save(p), read_detector),
    "parts": (
        lambda path: load_parts(FIXTURES / "parts-gaussian-v1.h5").save(path),
        read_part_model,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_is_harmless_or_an_error_that_names_the_file(kind, tmp_path):
    write, read = KINDS[kind]
    write(tmp_path / "sound.h5")
    sound, expected = (tmp_path / "sound.h5").read_bytes(), read(tmp_path / "sound.h5")
    # Much of a small file is padding, so flips are also aimed at the bytes that are in use.
    random, used = np.random.default_rng(0), np.flatnonzero(np.frombuffer(sound, np.uint8))
    places = [random.integers(len(sound), size=60), random.choice(used, 60)]
    places += [random.choice(used[:2000], 100), sound.index(b"GCOL") + np.arange(8, 56, 2)]
    n_errors = 0
    for number, place in enumerate(np.concatenate(places)):
        path = tmp_path / f"{number}.h5"
        path.write_bytes(flipped(sound, 8 * place + random.integers(8)))
        try:
            np.testing.assert_equal(read(path), expected)
        except SelsearchError as error:
            assert str(path) in str(error)
            n_errors += 1
        path.unlink()
    assert n_errors > 60


def test_a_dataset_without_a_checksum_is_never_written(tmp_path):
    with pytest.raises(AssertionError, match="no checksum"):  # noqa: SIM117
        with create_versioned(tmp_path / "a.h5", "model", 1) as file:
            file["weights"] = np.zeros(3)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "data", [b"\0\0", b"\xff\xff", b"abc", b"\xff" * 70_001, bytes(range(256))]
)
def test_our_checksum_is_that_of_hdf5(data, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = np.frombuffer(data, np.uint8)
        stored = file.create_dataset("a", data=array, chunks=array.shape, fletcher32=True)
        assert stored.id.read_direct_chunk((0,))[1] == data + fletcher32(data)


@pytest.mark.parametrize("key", ["boxes", "scores", "confidence", "regions/data"])
def test_the_damaged_images_are_found_and_the_others_read(key, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "p.h5"
    records = [
        Record(
            f"{i:02}", 9, 9, boxes=random.integers(0, 9, (2048, 4), np.int32),
            scores=random.random(2048, np.float32), confidence=np.full(2048, i, np.uint8),
            regions=random.bytes(5000),
        )
        for i in range(40)
    ]  # fmt: skip
    write_records(path, Header(load_config("single")), records)
    with open_proposals(path) as file:
        assert not damaged_images(file)
        chunk = file.datasets[key].id.get_chunk_info(3)
    path.write_bytes(flipped(path.read_bytes(), 8 * chunk.byte_offset + 999))
    expected = {"boxes": range(6, 8), "regions/data": range(9, 14)}.get(key, range(24, 32))
    with open_proposals(path) as file:
        assert damaged_images(file) == {f"{index:02}" for index in expected}
        for index in expected:
            with pytest.raises(DamageError, match=r"p\.h5 is damaged"):
                file.read(index)
        others = [index for index in range(40) if index not in expected]
        np.testing.assert_equal(list(file.records(others)), [records[i] for i in others])


@pytest.mark.parametrize(
    "key, row, value",
    [
        ("images/start", 0, 1),
        ("images/start", 2, -4),
        ("images/start", 2, 10**9),
        ("images/start", 3, 10**9),
        ("regions/start", 2, 2**62),
        ("images/width", 1, -96),
        ("images/width", 1, 2**30),
        ("images/orientation", 1, 9),
    ],
)
def test_wrong_indices_in_a_file_of_format_1_are_noticed(key, row, value, tmp_path):
    (path := tmp_path / "old.h5").write_bytes((FIXTURES / "proposals-v1.h5").read_bytes())
    with h5py.File(path, "r+") as file:
        file[key][row] = value
    for read in (lambda file: list(file.scan(regions=True)), lambda file: list(file.values())):
        with open_proposals(path) as file, pytest.raises(DamageError, match=r"old\.h5"):
            read(file)


def use_in_every_way(found, data):
    regions = decode_regions(data, "p.h5", found.width, found.height, len(found))
    found = replace(found, region_source=regions)
    assert found.masks().shape == (len(found), 40, 50)
    assert found.rle(0)["counts"] and found.segment((5, 5, 45, 30)).any()
    if data[:1] not in (KEPT, TILED):
        assert found.redraw(1).boxes.max() <= 50


@pytest.mark.parametrize(
    "number, value, problem",
    [
        (3, 60_000, "no tree"),
        (4, "root", "no tree"),
        (4, "sibling", "no tree"),
        (5, 1, "hierarchy is out of range"),
        (6, 60_000, "node is out of range"),
        (8, 60_000, "do not fit"),
        (8, 1, "label is out of range|do not fit"),
        (1, 2**30, "does not fit the image"),
    ],
)
def test_a_child_label_or_node_out_of_range_is_an_error(number, value, problem):
    found = propose(IMAGE, {"strategies": {"colour_spaces": "RGB", "similarities": "S", "k": 9}})
    lists = [one.astype(np.int64) for one in unpack_lists(encode_regions(found.regions))]
    last_new = np.flatnonzero(lists[8] == 0)[-1] if number == 8 else 0
    lists[number][last_new] = {"root": 2 * len(lists[3]), "sibling": lists[3][0]}.get(value, value)
    with pytest.raises(DamageError, match=rf"p\.h5 is damaged.*({problem})"):
        use_in_every_way(found, pack_lists(lists))


def streams_of(data):
    while data:
        inflater = zlib.decompressobj()
        yield inflater.decompress(data)
        data = inflater.unused_data


@pytest.mark.parametrize("layout", ["whole", "tiled", "kept"])
def test_fuzzed_regions_are_usable_or_an_error(layout):
    """The bytes change before they are compressed, so no checksum gives them away."""
    found = in_tiles(IMAGE, [(0, 0, 30, 40), (20, 0, 50, 40)], 4)
    found = propose(IMAGE, found.config, top=8) if layout == "whole" else found
    data = encode_regions(found.patches() if layout == "kept" else found.regions)
    n_head = {"whole": 0, "tiled": 9, "kept": 1}[layout]
    sound, random, n_errors = list(streams_of(data[n_head:])), np.random.default_rng(0), 0
    for _ in range(400):
        streams, chosen = list(sound), random.integers(len(sound))
        changed = bytearray(streams[chosen])
        place = random.integers(random.choice([min(150, len(changed)), len(changed)]))
        changed[place : place + random.choice([1, 1, 1, 1, 0, 9])] = random.bytes(1)
        streams[chosen] = changed
        streams, head = list(map(zlib.compress, streams)), data[:n_head]
        if layout == "tiled":
            index = zlib.decompress(streams[0])
            if chosen:
                index = zlib.decompress(
                    pack_lists([*unpack_lists(streams[0])[:-1], np.array([*map(len, streams[1:])])])
                )
            else:
                streams[1:] = [data[9 + int.from_bytes(data[1:9], "little") :]]
            streams[0] = zlib.compress(index)
            head = TILED + len(streams[0]).to_bytes(8, "little")
        try:
            use_in_every_way(found, head + b"".join(streams))
        except DamageError as error:
            assert "p.h5" in str(error)
            n_errors += 1
    assert 100 < n_errors < 400
    for length in range(0, len(data), 37):
        with pytest.raises(DamageError):
            use_in_every_way(found, data[:length])


def test_a_wrong_length_of_the_boxes_masks_is_an_error():
    found = propose(IMAGE, top=8)
    data = Record.of("a", found).regions
    for changed in (*(bytes(flipped(data, bit)) for bit in range(8, 72, 3)), data[:5], data[:99]):
        stored = replace(found, region_source=StoredRegions(changed, "p.h5", 50, 40, 8))
        with pytest.raises(DamageError, match=r"p\.h5"):
            stored.masks(), stored.regions


def test_fuzzed_label_maps_stay_in_range():
    random, n_decoded = np.random.default_rng(0), 0
    for _ in range(2000):
        height, width = random.integers(1, [60, 12])
        events = random.integers(0, 8, 12) << 5 | random.integers(0, 4, 12)
        try:
            labels, count = decode_labels(events, random.integers(0, 3, 6), height, width)
        except ValueError:
            continue
        assert labels.min() >= 0 and labels.max() == count - 1
        assert np.array_equal(decode_labels(*encode_labels(labels), height, width)[0], labels)
        n_decoded += 1
    assert 200 < n_decoded < 1800


@pytest.fixture
def journalled(tmp_path):
    found, header = propose(IMAGE, "single", top=5), Header(load_config("single"))
    records = {
        "a": Record.of("a", replace(found, confidence=found.scores), stamp=-3, offset=2**40),
        "b": Record("b", error="bad"),
        "é": Record.of("é", found),
    }
    journal = Journal(tmp_path)
    for record in records.values():
        journal.append(header, frame_record(record))
    journal.close()
    return next(tmp_path.iterdir()), header, records


def loaded(folder):
    journal = Journal(folder)
    journal.load()
    records = {name: journal.read(name) for name in journal}
    journal.close()
    return journal.header(), records


def test_a_damaged_journal_gives_only_what_was_written(journalled):
    path, header, records = journalled
    sound, random = path.read_bytes(), np.random.default_rng(0)
    np.testing.assert_equal(loaded(path.parent), (header, records))
    for bit in random.integers(8 * len(sound), size=300):
        path.write_bytes(flipped(sound, bit) if bit % 3 else sound[: bit // 8])
        found_header, found = loaded(path.parent)
        assert found_header in (None, header) and len(found) < len(records)
        np.testing.assert_equal(found, {name: records[name] for name in found})


def test_fuzzed_frames_with_a_true_checksum_are_records_or_ignored(journalled):
    path, _, records = journalled
    sound, random, lengths = path.read_bytes(), np.random.default_rng(0), set()
    body = frame_record(records["a"]._replace(name="new"))[12:]
    for bit in random.integers(8 * 60, size=300):
        path.write_bytes(sound + _frame(flipped(body, bit) if bit % 3 else body[: 1 + bit // 4]))
        _, found = loaded(path.parent)
        assert all(len(one.boxes) == len(one.scores) for one in found.values())
        lengths.add(len(found))
    assert lengths == {3, 4}
    path.write_bytes(_frame(b"[1]") + _frame(body))
    assert loaded(path.parent)[0] is None


def test_damage_to_a_journal_in_use_is_noticed(journalled):
    path, journal = journalled[0], Journal(journalled[0].parent)
    journal.load()
    path.write_bytes(flipped(path.read_bytes(), 8 * path.stat().st_size - 1))
    with pytest.raises(DamageError, match=path.name):
        journal.read("é")
    journal.close()
