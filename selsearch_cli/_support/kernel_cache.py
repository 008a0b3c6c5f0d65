"""The disk cache of compiled kernels, which stands in for numba's own.

numba's cache notices an edit only in a kernel's own file, and fails on a damaged file or a full
disk. Here a file is named by a hash of all that its machine code depends on, and begins with a
checksum. There is no index to keep in step, and whatever cannot be read is a cache miss.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from selsearch_cli._support.files import atomic_write
from selsearch_cli.errors import SelsearchError

MOST_FILES = 1000  # All kernels of one version make about 70 for each CPU type.
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# numba finds the overloads in `lowlevel` by type, not by a name that `_describe` could follow.
_COMPILER = (
    sys.version,
    numba.__version__,
    llvmlite.__version__,
    np.__version__,
    numba.config.BOUNDSCHECK,
    hashlib.sha256(Path(__file__).with_name("lowlevel.py").read_bytes()).hexdigest(),
)


class KernelCache(NullCache):  # type: ignore[misc]
    """One kernel's files. numba's dispatcher calls these methods for each set of argument types."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Machine code needs only numba's runtime. Its whole compiler takes 0.3 s more to import.
        rtsys.initialize(context)
        if not (path := self._path(signature)):
            return None
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, compiled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, compiled):
            return None
        with suppress(OSError):
            os.utime(path)  # The files that were used longest ago are the first to go.
        # This is machine code in numba's own format, from a folder that only this user fills.
        return CompileResult._rebuild(context, *pickle.loads(compiled))

    def save_overload(self, signature: Any, result: Any) -> None:
        # Code with the address of a large global array in it would not work in another process.
        if (path := self._path(signature)) and not result.library.has_dynamic_globals:
            compiled = dumps(result._reduce())
            with suppress(OSError, SelsearchError):
                files = sorted(path.parent.glob("*.kernel"), key=os.path.getmtime, reverse=True)
                for stale in files[MOST_FILES - 1 :]:
                    stale.unlink()
            with suppress(OSError, SelsearchError), atomic_write(path) as draft:
                draft.write_bytes(_checksum(path, compiled) + compiled)

    def _path(self, signature: Any) -> Path | None:
        if not (folder := cache_folder()):
            return None
        cpu = self._dispatcher.targetctx.codegen().magic_tuple()
        described = _describe((_COMPILER, cpu, signature, self._dispatcher), set())
        key = hashlib.sha256(repr(described).encode()).hexdigest()[:24]
        return folder / f"{self._dispatcher.__name__.lstrip('_')}-{key}.kernel"


@cache
def cache_folder() -> Path | None:
    """The first writable place for the cache, if there is one."""
    for root in _cache_roots():
        with suppress(OSError):
            (root / "kernels").mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root / "kernels").close()
            return root / "kernels"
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


def _checksum(path: Path, compiled: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + compiled).digest()


def _describe(value: Any, seen: set[Any]) -> Any:
    """All of `value` that can change machine code, in a form with the same repr in any process.

    A function is its bytecode, with every constant and function of its package that it names.
    """
    if isinstance(value, tuple | list | numba.types.BaseTuple):
        fields = getattr(value, "fields", None) or getattr(value, "_fields", None)
        name = value.name if isinstance(value, numba.types.Type) else None
        return name, fields, [_describe(item, seen) for item in value]
    if isinstance(value, dict):
        return _describe(sorted(value.items()), seen)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe(value.co_consts, seen)
    if isinstance(value, FunctionType):
        return _describe_function(value, seen)
    if hasattr(value, "__wrapped__") and not isinstance(value, ModuleType):  # a step or intrinsic
        return _describe((getattr(value, "targetoptions", None), value.__wrapped__), seen)
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__, getattr(value, "_fields", None)
    return value.__name__ if isinstance(value, ModuleType) else repr(value)


def _describe_function(function: FunctionType, seen: set[Any]) -> Any:
    name = function.__module__, function.__qualname__
    if function in seen or function.__module__.partition(".")[0] in ("numba", "numpy"):
        return name
    seen.add(function)
    names, package = sorted(_names_in(function.__code__)), function.__module__.partition(".")[0]
    used = [function.__globals__[one] for one in names if one in function.__globals__]
    for value in used:  # The list grows, so that `package.module.CONSTANT` is followed too.
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            members = [vars(value)[one] for one in names if one in vars(value)]
            used += [member for member in members if not any(member is known for known in used)]
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return name, _describe((function.__code__, function.__defaults__, closure, used), seen)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
