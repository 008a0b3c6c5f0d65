"""How many workers this process may start."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

WORKER_BYTES = 400 << 20  # the libraries and a 12-megapixel photo take 330 MB
PARENT_BYTES = 200 << 20
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def core_count(jobs: int | None = None, worker_bytes: int = WORKER_BYTES) -> int:
    """`jobs`, or as many as affinity, the container's quota, Slurm and the memory allow."""
    if jobs:
        return jobs
    from joblib import cpu_count

    limits = [cpu_count(), (min(_memory_limits()) - PARENT_BYTES) // worker_bytes]
    if (granted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        limits.append(int(granted))
    return max(1, min(limits))


def _memory_limits() -> Iterator[int]:
    """The machine's bytes, and the limit of each control group that holds this process."""
    yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    own = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    for group in {group for path in own for group in (path, *path.parents)}:
        for limit in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):  # v2, v1
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((_CGROUPS / limit).read_text())
