"""Running the command again repairs a damaged output."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from scenes import scene

from selsearch_cli import open_proposals

RUN = "run", "photos", "-j", 1, "-o", "p.h5"


@pytest.fixture
def sound(tmp_path, monkeypatch, selsearch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for seed in range(6):
        Image.fromarray(scene(seed, 150, 200, noise=40)[0]).save(f"photos/{seed}.png")
    selsearch(*RUN)
    return stored()


def stored():
    with open_proposals("p.h5") as file:
        return list(file.records())


def flip(place):
    data = bytearray(Path("p.h5").read_bytes())
    data[place] ^= 4
    Path("p.h5").write_bytes(data)


def flip_in(key):
    with h5py.File("p.h5") as file:
        place = file[key].id.get_chunk_info(0).byte_offset + 9
    flip(place)


@pytest.mark.parametrize("key", ["boxes", "regions/data"])
def test_only_the_damaged_images_are_searched_again(sound, selsearch, key):
    flip_in(key)
    command = "show", "p.h5", "0.png", "--masks", "--top", 1, "-o", "shown.png"
    assert "p.h5 is damaged" in selsearch(*command, status=1).output
    said = selsearch(*RUN).output
    assert "damaged in the output" in said and "; 0 already done" not in said
    np.testing.assert_equal(stored(), sound)
    assert "up to date" in selsearch(*RUN).output


def test_overwrite_also_finds_wrong_regions_under_a_true_checksum(sound, selsearch):
    with h5py.File("p.h5", "r+") as file:
        file["regions/data"][file["regions/start"][4] + 50] ^= 1
    assert "(1 damaged in the output)" in selsearch(*RUN, "--overwrite").output
    np.testing.assert_equal(stored(), sound)


@pytest.mark.parametrize("where", ["superblock", "names", "cut"])
def test_a_file_too_damaged_to_open_needs_overwrite(sound, selsearch, where):
    if where == "cut":
        Path("p.h5").write_bytes(Path("p.h5").read_bytes()[:9000])
    else:
        flip(20) if where == "superblock" else flip_in("images/name")
    shutil.copy("p.h5", "before.h5")
    said = selsearch(*RUN, status=1).output
    assert "too damaged to open" in said and "--overwrite" in said
    assert Path("p.h5").read_bytes() == Path("before.h5").read_bytes()
    assert "too damaged to open, so it will be replaced" in selsearch(*RUN, "--overwrite").output
    np.testing.assert_equal(stored(), sound)


def test_regions_kept_on_the_command_line(sound, selsearch):
    said = selsearch(*RUN, "--top", 30, "--regions", "kept", status=1).output
    assert "regions: all, not kept" in said
    selsearch(*RUN, "--top", 30, "--regions", "kept", "--no-regions", status=2)
    selsearch(*RUN[:-1], "kept.h5", "--top", 30, "--regions", "kept")
    with open_proposals("p.h5") as full, open_proposals("kept.h5") as kept:
        for name in full:
            assert np.array_equal(kept[name].masks(), full[name][:30].masks())
        assert np.diff(kept.starts("regions/data")).max() < 12_000
    assert "own masks" in selsearch("info", "kept.h5").output
    said = selsearch("show", "kept.h5", "0.png", "--levels", "-o", "a.png", status=1).output
    assert "--regions all" in said
