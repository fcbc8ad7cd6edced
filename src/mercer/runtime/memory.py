"""How much memory a fit may use."""

import sys
import time
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil

MEGABYTE = 2**20
MIN_BUDGET = 16 * MEGABYTE

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")


class _Hierarchy(NamedTuple):
    """The names in one version of Linux's control groups."""

    controller: str
    limits: tuple[str, ...]
    usage: str
    reclaimable: tuple[str, ...]
    """The entries of memory.stat for the caches that the system gives up on demand.

    Files that were read twice are "active". Shared memory, which stays, is on neither list.
    """


_HIERARCHIES = (
    _Hierarchy(
        controller="",
        limits=("memory.max", "memory.high"),
        usage="memory.current",
        reclaimable=("active_file", "inactive_file", "slab_reclaimable"),
    ),
    _Hierarchy(
        controller="memory",
        limits=("memory.limit_in_bytes",),
        usage="memory.usage_in_bytes",
        reclaimable=("total_active_file", "total_inactive_file"),
    ),
)


def _own_cgroups(controller: str) -> list[Path]:
    """Return the folders of this process's group and of its ancestors, whose limits bind it too."""
    group = Path()
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
    return [_CGROUP / controller / each for each in (group, *group.parents)]


def _room_in(folder: Path, limit: int, hierarchy: _Hierarchy) -> int:
    usage = int((folder / hierarchy.usage).read_text())
    stats = (line.split() for line in (folder / "memory.stat").read_text().splitlines())
    cached = sum(int(size) for name, size in stats if name in hierarchy.reclaimable)
    return limit - max(0, usage - cached)


def free_memory() -> int:
    """Return the bytes that this process could still use, within its container's or job's limit."""
    machine = psutil.virtual_memory()
    free = machine.available
    for hierarchy in _HIERARCHIES:
        for folder, name in product(_own_cgroups(hierarchy.controller), hierarchy.limits):
            with suppress(OSError, ValueError):  # No such group, or its limit is "max".
                limit = int((folder / name).read_text())
                if limit < machine.total:
                    free = min(free, _room_in(folder, limit, hierarchy))
    with suppress(KeyError, AttributeError, TypeError, ValueError):  # No Dask worker with a limit.
        worker = sys.modules["distributed"].get_worker()
        room = worker.memory_manager.memory_limit - psutil.Process().memory_info().rss
        free = min(free, room // worker.state.nthreads)
    return free


@lru_cache(1)
def _free_memory_at(moment: int) -> int:
    """Return the free memory, cached for a moment: asking costs as much as a small fit."""
    return free_memory()


def memory_budget(cache_size: float | None) -> int:
    """Return ``cache_size`` in bytes. It is half the free memory by default, and never more."""
    budget = _free_memory_at(int(10 * time.monotonic())) / 2
    if cache_size is not None:
        budget = min(budget, cache_size * MEGABYTE)
    return max(int(budget), MIN_BUDGET)


def check_room(n_bytes: float, purpose: str) -> None:
    """Refuse work that would take more than the free memory."""
    if n_bytes <= MIN_BUDGET:
        return
    free = 2 * memory_budget(None)
    if n_bytes > free:
        raise MemoryError(
            f"{purpose} needs over {int(n_bytes) // MEGABYTE:,} MB, and {free // MEGABYTE:,} MB "
            "are free. Use a part of the data, or a Dask cluster."
        )
