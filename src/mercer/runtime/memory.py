"""How much memory a fit may use."""

import sys
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil

MEGABYTE = 2**20
SMALLEST_BUDGET = 16 * MEGABYTE

_CGROUP = Path("/sys/fs/cgroup")
# The limit, the usage, and the part of the usage that is only file cache: cgroup v2, then v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def free_memory() -> int:
    """Return the bytes that this process could still use, within its container's limit."""
    free = psutil.virtual_memory().available
    for limit, usage, reclaimable in _CGROUP_FILES:
        with suppress(OSError, ValueError):  # No such cgroup, or its limit is "max".
            room = int((_CGROUP / limit).read_text()) - int((_CGROUP / usage).read_text())
            stats = (_CGROUP / limit).with_name("memory.stat").read_text().split()
            free = min(free, room + int(stats[stats.index(reclaimable) + 1]))
    with suppress(KeyError, AttributeError, TypeError, ValueError):  # No Dask worker with a limit.
        worker = sys.modules["distributed"].get_worker()
        room = worker.memory_manager.memory_limit - psutil.Process().memory_info().rss
        free = min(free, room // worker.state.nthreads)
    return free


@lru_cache(1)
def _free_memory_at(moment: int) -> int:
    """Asking the system costs as much as a small fit, so an answer serves for a moment."""
    return free_memory()


def memory_budget(cache_size: float | None) -> int:
    """Return ``cache_size`` in bytes. It is half the free memory by default, and never more."""
    budget = _free_memory_at(int(10 * time.monotonic())) / 2
    if cache_size is not None:
        budget = min(budget, cache_size * MEGABYTE)
    return max(int(budget), SMALLEST_BUDGET)


def check_room(n_bytes: float, purpose: str) -> None:
    """Refuse work that would take more than the free memory."""
    if n_bytes > SMALLEST_BUDGET and n_bytes > (free := 2 * memory_budget(None)):
        raise MemoryError(
            f"{purpose} needs over {int(n_bytes) // MEGABYTE:,} MB, and {free // MEGABYTE:,} MB "
            "are free. Use a part of the data, or a Dask cluster."
        )
