"""The threads and memory granted to one call of ``fit`` or ``predict``."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from mercer.runtime.memory import MEGABYTE, MIN_BUDGET, memory_budget
from mercer.runtime.threads import Item, Result, count_threads, is_nested, parallel_map


class Resources:
    """The threads that ``n_jobs`` allows, and an account of the memory in ``cache_size``."""

    def __init__(self, n_jobs: int | None = None, cache_size: float | None = None) -> None:
        self.n_threads = count_threads(n_jobs)
        self._cache_size = cache_size
        self._taken = 0.0
        self._share = 1.0
        self._parent: Resources | None = None

    @cached_property
    def _budget(self) -> int:
        if self._parent is not None:
            return int((self._parent._budget - self._parent._taken) * self._share)
        return memory_budget(self._cache_size)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Return ``function`` of each item, computed on the granted threads."""
        return parallel_map(function, items, self.n_threads)

    def for_one_task(self) -> "Resources":
        """Return a task's own account of memory: a thread's share, if it runs beside others."""
        part = Resources(self.n_threads)
        part._parent = self
        if is_nested():
            part._share = 1 / self.n_threads
        return part

    def grant(self, n_bytes: float, share: float = 1.0) -> float:
        """Return as many of ``n_bytes`` as fit in a share of the memory not yet taken."""
        # Asking the system what is free would be a noticeable part of a small fit.
        if n_bytes <= share * (MIN_BUDGET - self._taken):
            return n_bytes
        return min(n_bytes, share * (self._budget - self._taken))

    def fits(self, n_bytes: float, share: float = 1.0) -> bool:
        """Say whether all of ``n_bytes`` would be granted."""
        return self.grant(n_bytes, share) == n_bytes

    def take(self, n_bytes: float, purpose: str) -> None:
        """Set memory aside, or refuse before it is allocated."""
        if not self.fits(n_bytes):
            needed = math.ceil((self._taken + n_bytes) / MEGABYTE)
            raise MemoryError(
                f"{purpose} needs {needed:,} MB of working memory, and "
                f"{self._budget // MEGABYTE:,} MB are allowed (cache_size, and at most half of "
                "the free memory). Raise cache_size, free some memory, or use fewer rows."
            )
        self._taken += n_bytes

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Give back, at the end of the block, the memory taken in it."""
        taken = self._taken
        try:
            yield
        finally:
            self._taken = taken
