"""Locks between processes. The kernel drops one when its owner dies, so none is ever stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def file_lock(path: Path, *, wait: bool) -> Iterator[bool]:
    """Hold the lock file `path`, and yield whether its file system has locks at all.

    Without `wait`, a lock that another process holds raises BlockingIOError.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The last owner may remove the file, or its folder, at any moment until we hold the lock.
        with suppress(FileNotFoundError):
            lock = path.open("ab")
            try:
                locked = _flock(lock.fileno(), wait)
                if os.path.samestat(os.fstat(lock.fileno()), path.stat()):
                    break
            except BaseException:
                lock.close()
                raise
            lock.close()
    with lock:
        try:
            yield locked
        finally:
            path.unlink(missing_ok=True)


def _flock(descriptor: int, wait: bool) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:  # Lustre mounted without flock, or NFS without its lock daemon
        return False
    return True
