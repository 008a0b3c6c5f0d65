"""The decorators that compile our hot loops with numba.

A kernel is called from Python, and its machine code is cached on disk. Stages and steps are called
only from kernels, and are compiled as parts of them. Some of the options here are not part of
numba's public interface, so tests/support/test_jit.py holds numba to each of them.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import codegen, compiler, event

from selsearch_cli._support.kernel_cache import KernelCache, cache_folder
from selsearch_cli._support.locks import file_lock

log = logging.getLogger(__name__)


CHECKED = bool(numba.config.BOUNDSCHECK)  # the checked mode: see `lowlevel`
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on first use, without the GIL, and cache it on disk."""
    return _cached(numba.njit(**_OPTIONS)(function))


def float_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` whose float sums vectorise. Its last bits can differ between CPU types."""
    return _cached(numba.njit(fastmath=_REORDER, **_OPTIONS)(function))


def stage[Function: Callable[..., Any]](function: Function) -> Function:
    """A large piece of a kernel, which may allocate and return arrays."""
    return numba.njit(pipeline_class=_PieceCompiler, no_cpython_wrapper=True, **_OPTIONS)(function)


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """A small piece of a kernel: it allocates nothing, and is inlined without reference counts."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return numba.njit(pipeline_class=_PieceCompiler, **options)(function)


@contextmanager
def compile_lock() -> Iterator[None]:
    """Hold this over a first call of kernels, so that jobs that start together compile once."""
    with ExitStack() as held:
        if folder := cache_folder():
            with suppress(OSError):  # The lock only saves work, so we can go on without it.
                lock = folder / f"{llvm.get_host_cpu_name()}.lock"
                held.enter_context(file_lock(lock, wait=True))
        yield


def _cached(dispatcher: Any) -> Any:
    dispatcher._cache = KernelCache(dispatcher)
    return dispatcher


class _PieceLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a stage or step, which numba would make into machine code for nothing."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # This is what kernels link in.
        linkages = {self._shared_module: "linkonce_odr", self._final_module: "available_externally"}
        for module, linkage in linkages.items():
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _PieceCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _PieceLibrary(target.codegen(), "piece"), *others)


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
