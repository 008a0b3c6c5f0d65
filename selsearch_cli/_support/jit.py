"""The decorators that compile our hot loops with numba, and the disk cache of their machine code.

A kernel is called from Python. A step is called only from kernels, and is inlined into them.
"""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from filelock import FileLock
from llvmlite import binding as llvm
from numba.core import event

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

CHECKED = bool(numba.config.BOUNDSCHECK)  # the checked mode: see `lowlevel`
# numba notices an edit only in a kernel's own file. Kernels may call into these files too,
# so their text is part of the cache folder's name.
_SHARED_KERNEL_FILES = ("_support/jit.py", "_support/lowlevel.py", "boxes.py", "ranking/cover.py")
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Function) -> Function:
    """Compile a function on first use, without the GIL, and cache it on disk."""
    return _cached(numba.njit(**_OPTIONS)(function))


def float_kernel(function: Function) -> Function:
    """A `kernel` whose float sums vectorise. Its last bits can differ between CPU types."""
    return _cached(numba.njit(fastmath=_REORDER, **_OPTIONS)(function))


def step(function: Function) -> Function:
    """A piece of a kernel: it allocates nothing, and is inlined without reference counting."""
    return numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def compile_lock() -> AbstractContextManager[object]:
    """Hold this over a first call of kernels, so that jobs that start together compile once."""
    folder = _cache_folder()
    return FileLock(folder / "compile.lock") if folder else nullcontext()


def _cached(dispatcher: Any) -> Any:
    folder = _cache_folder()
    if folder and not numba.config.DISABLE_JIT:
        # numba reads this setting here alone; the host program's kernels keep their own place.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = theirs
    return dispatcher


@cache
def _cache_folder() -> Path | None:
    """The first writable place, with a folder for each CPU type: numba's index has no lock."""
    key = hashlib.sha256(f"{llvm.get_host_cpu_features().flatten()} {CHECKED}".encode())
    for name in _SHARED_KERNEL_FILES:
        key.update((Path(__file__).parents[1] / name).read_bytes())
    for root in _cache_roots():
        folder = root / f"{llvm.get_host_cpu_name()}-{key.hexdigest()[:12]}"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _cache_roots() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "selsearch")
    with suppress(RuntimeError):  # no home directory
        in_home = platformdirs.user_cache_path("selsearch")
        if in_home.is_absolute():
            yield in_home
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"selsearch-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
        # Cached code gets executed, so a folder that others could fill is never used.
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield private


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait, once."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].__module__.startswith("selsearch_cli"):
            self.said = True
            log.info("Compiling the kernels for this step. They are kept for later runs.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
