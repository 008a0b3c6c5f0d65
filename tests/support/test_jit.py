"""The kernel cache, and the private parts of numba that our decorators rely on."""

import errno
import fcntl
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from selsearch_cli._support import jit, kernel_cache
from selsearch_cli._support.jit import compile_lock, kernel, step

PARTS = """
from typing import NamedTuple
import numpy as np
from selsearch_cli._support.jit import step

FACTOR = 2
BASE = 100
TABLE = np.arange(2000)
DEEP = 0

class Pair(NamedTuple):
    first: int; second: int

@step
def inner(x):
    return x + DEEP

@step
def outer(x):
    return inner(x) + 10
"""
MAIN = """
from selsearch_cli._support.jit import kernel
from sample import parts
from sample.parts import FACTOR, TABLE, Pair, outer

@kernel
def total(pair):
    return outer(FACTOR * pair.first) + parts.BASE + TABLE[1000]
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    kernel_cache.cache_folder.cache_clear()
    yield kernel_cache.cache_folder()
    kernel_cache.cache_folder.cache_clear()


@pytest.fixture
def run(cache, tmp_path, monkeypatch):
    """Import a small package afresh. Returns its kernel's result, and whether it was compiled."""
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample/main.py").write_text(MAIN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(parts=PARTS):
        (tmp_path / "sample/parts.py").write_text(parts)
        try:
            main = importlib.import_module("sample.main")
            return main.total(main.Pair(1, 5)), bool(main.total.stats.cache_misses)
        finally:
            for name in ("sample", "sample.main", "sample.parts"):
                sys.modules.pop(name, None)

    return run


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("FACTOR = 2", "FACTOR = 3", 1113),
        ("BASE = 100", "BASE = 200", 1212),
        ("DEEP = 0", "DEEP = 4", 1116),
        ("x + DEEP", "DEEP - x", 1108),
        ("+ 10", "+ 20", 1122),
        ("np.arange(2000)", "np.arange(2000) * (np.arange(2000) != 1000)", 112),
        ("first: int; second: int", "second: int; first: int", 1120),
    ],
)
def test_an_edit_in_another_file_recompiles(run, old, new, expected):
    assert run() == (1112, True)
    assert run(PARTS.replace(old, new)) == (expected, True)
    assert run("# Only a comment.\n" + PARTS) == (1112, False)


def flipped(content):
    return content[:999] + bytes([content[999] ^ 1]) + content[1000:]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-1], flipped])
def test_a_damaged_file_is_a_miss_and_is_replaced(run, cache, damage):
    run()
    (path,) = cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(1112, True), (1112, False)]


def test_a_full_disk_is_a_miss(run, cache, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    monkeypatch.setattr(jit, "file_lock", full)
    with compile_lock():
        assert [run(), run()] == [(1112, True)] * 2
    assert not list(cache.iterdir())


def test_the_cache_may_be_deleted_during_a_run(run, cache):
    with compile_lock():
        shutil.rmtree(cache.parent)
        assert [run(), run()] == [(1112, True), (1112, False)]


def test_the_files_used_longest_ago_make_room(run, cache, monkeypatch):
    monkeypatch.setattr(kernel_cache, "MOST_FILES", 2)
    second, third = (PARTS.replace("DEEP = 0", f"DEEP = {value}") for value in (1, 2))
    run(), run(second)
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    run(), run(third)
    assert len(list(cache.iterdir())) == 2
    assert [run()[1], run(third)[1], run(second)[1]] == [False, False, True]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_stale_lock_file_on_a_disk_without_locks_stops_nothing(run, cache, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    with compile_lock():
        (stale,) = cache.iterdir()
    stale.write_text("12345")
    monkeypatch.setattr(fcntl, "flock", refuse)
    with compile_lock():
        assert run() == (1112, True)


def test_a_second_process_compiles_nothing():
    program = """
import numpy, selsearch_cli
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    selsearch_cli.propose(numpy.eye(64), rank="learned")
print(len(compiled.buffer))
"""
    for hash_seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert printed == b"0\n"


def test_cached_kernels_load_without_the_compiler():
    program = """
import sys, numpy, selsearch_cli
selsearch_cli.propose(numpy.eye(64), "turbo").select(max_overlap=0.5).segment((0, 0, 9, 9))
print("numba.np.linalg" in sys.modules)
"""
    for _ in range(2):  # the first may have to compile
        printed = subprocess.check_output([sys.executable, "-c", program])
    assert printed == b"False\n"


def test_numba_still_honours_its_private_options(cache):
    """If this fails after an upgrade of numba, kernels still work but may be far slower."""

    @step
    def first(array):
        return array[1:][0]

    @step
    def allocating():
        return np.zeros(3)[0]

    caller = kernel(lambda array: first(array))
    assert caller(np.arange(3)) == 1
    (code,) = first.inspect_llvm().values()
    assert "alwaysinline" in code and "define available_externally" in code  # so, no machine code
    assert "NRT_incref" not in code and "cpython" not in code and "cfunc" not in code
    with pytest.raises(numba.core.errors.NumbaError, match=r"(?i)NRT"):
        kernel(lambda: allocating())()
