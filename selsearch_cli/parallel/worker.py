"""One worker process, which may crash or hang without harm to the process that owns it."""

import ctypes
import logging
import multiprocessing.resource_tracker
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

from selsearch_cli.errors import OutageError, SelsearchError
from selsearch_cli.parallel.batches import Done

LONGEST_BATCH_SECONDS = 1.5
_THREAD_LIMITS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)  # fmt: skip
_PR_SET_PDEATHSIG = 1
_starting = threading.Lock()  # so that no child inherits another's end of a pipe


@dataclass(frozen=True)
class Failure:
    """Why an item has no result. `details` is a traceback, if the error was not an expected one."""

    reason: str
    details: str = ""
    is_outage: bool = False


def attempt(function: Callable[[Any], Any], item: Any) -> Any:
    """The function's result, or a Failure."""
    try:
        return function(item)
    except (SelsearchError, OSError) as error:
        return Failure(str(error), is_outage=isinstance(error, OutageError))
    except MemoryError:
        return Failure("out of memory")
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


class _Lost(Exception):
    """The process ended or stopped answering."""


class Worker:
    """Applies one function to batches of items. Use it from a thread other than the main one.

    Each worker has a pipe of its own. In a shared queue, as in joblib's `Parallel`, one death
    ends all work in flight, and does not say whose item it was.
    """

    def __init__(
        self, function: bytes, prepare: bytes | None, timeout: float | None, threads: int = 1
    ) -> None:
        self._function, self._prepare = function, prepare
        self._timeout, self._threads = timeout, threads
        self._process: Any = None
        self._stopped = False

    def run(self, items: Sequence[Any], upcoming: Sequence[Any] = ()) -> Done:
        """A result or a Failure for each of the first items; the caller sends the rest again.

        There is a rest if the batch was slow, or if the process was lost. An item is blamed only
        when it loses the process alone, and twice: the first time may be another's doing.
        A function's `before_batch`, if it has one, is told of `items` and of those `upcoming`.
        """
        for _ in range(2):
            if self._process is None:
                self.start(prepare=True)  # or loading kernels would count against the time limit
            try:
                started = time.monotonic()
                outcomes = self._ask(pickle.dumps((list(items), list(upcoming))), self._timeout)
                return outcomes, time.monotonic() - started
            except _Lost as lost:
                if len(items) > 1:
                    return [], 0
                reason = str(lost)
        return [Failure(reason)], 0

    def start(self, prepare: bool = False) -> None:
        """Have the process load its function, and prepare if asked, with no time limit."""
        for last_try in (False, True):
            try:
                if self._process is None:
                    self._spawn()
                    self._ask(self._function)
                if prepare and self._prepare:
                    self._ask(self._prepare)
                return
            except _Lost as lost:
                if last_try:
                    raise SelsearchError(
                        f"A worker could not start: {lost}. Try a lower -j."
                    ) from None

    def stop(self) -> None:
        with _starting:
            self._stopped = True
            self._end()

    def _spawn(self) -> None:
        from joblib.externals.loky.backend import get_context, resource_tracker

        with _starting:
            if self._stopped:
                raise SelsearchError("The worker was stopped.")
            self._pipe, theirs = Pipe()
            level = logging.getLogger("selsearch_cli").getEffectiveLevel()
            process = get_context("loky").Process(
                target=_serve,
                args=(theirs, os.getpid(), level),
                env=dict.fromkeys(_THREAD_LIMITS, str(self._threads)),
                daemon=True,
            )
            # A child inherits this thread's mask, so Ctrl-C cannot break into its imports.
            # The two trackers, which loky would start next, would undo the mask.
            resource_tracker.ensure_running()
            multiprocessing.resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            with theirs:
                process.start()
            self._process = process

    def _ask(self, request: bytes, timeout: float | None = None) -> Any:
        reason = ""
        try:
            self._pipe.send_bytes(request)
            if self._pipe.poll(timeout):
                reply = self._pipe.recv()
                if isinstance(reply, Failure):
                    raise SelsearchError(reply.details or reply.reason)
                return reply
            reason = f"no result after {timeout:g} seconds"
        except EOFError, OSError:
            pass
        self._pipe.close()
        with _starting:
            status = self._end()
        raise _Lost(reason or _cause_of_death(status))

    def _end(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        if process.is_alive():
            os.kill(process.pid, signal.SIGKILL)
        process.join()
        return process.exitcode


def pack(function: Callable[..., Any]) -> bytes:
    """A function as bytes for a worker. Closures and the functions of a script work too."""
    from joblib.externals.loky.backend.reduction import dumps

    return bytes(dumps(function))


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "the worker was killed, probably for lack of memory"
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"the worker crashed ({cause})"


def _serve(pipe: Connection, parent: int, log_level: int) -> None:
    """The first request is the function. Each later one is a batch, or a function to call."""
    if sys.platform == "linux":  # works even if a library hangs while it holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    logging.getLogger("selsearch_cli").addHandler(logging.StreamHandler())
    logging.getLogger("selsearch_cli").setLevel(log_level)
    try:
        function = attempt(pickle.loads, pipe.recv_bytes())
        pipe.send(function if isinstance(function, Failure) else None)
        while True:
            request = pipe.recv()
            if callable(request):
                prepared = attempt(lambda prepare: prepare(), request)
                pipe.send(prepared if isinstance(prepared, Failure) else None)
            else:
                pipe.send(list(_in_time(function, *request)))
    except EOFError, OSError:
        os._exit(0)


def _in_time(
    function: Callable[[Any], Any], items: list[Any], upcoming: list[Any]
) -> Iterator[Any]:
    """Slow items can follow quick ones into a large batch. Their results must not pile up here.

    The clock starts after the first item, which may have had to read up to its place in a file.
    """
    if before_batch := getattr(function, "before_batch", None):
        before_batch(items + upcoming)
    deadline = 0.0
    for item in items:
        yield (outcome := attempt(function, item))
        deadline = deadline or time.monotonic() + LONGEST_BATCH_SECONDS
        if time.monotonic() > deadline or (isinstance(outcome, Failure) and outcome.is_outage):
            return


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
