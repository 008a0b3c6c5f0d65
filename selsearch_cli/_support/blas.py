"""Matrix products on one core.

BLAS threads wait for each other by spinning. With small matrices on a busy machine, as in a
data loader, that makes a product hundreds of times slower.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_lock = cache(threading.RLock)  # the limit is global, so threads would restore each other's
os.register_at_fork(after_in_child=_lock.cache_clear)
_lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _lock(), _controller().limit(limits=1, user_api="blas"):
        yield
