"""A pool of ordinary threads for functions that release the GIL.

Numba's own threading layers either break after a fork or abort under concurrent callers.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import joblib
import numba
import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that threadpoolctl finds it.
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Shared:
    """What all fits in a process share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="mercer")
        self.keeper = ThreadPoolExecutor(1, thread_name_prefix="mercer-keeper")
        self.is_keepers = False
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit = ExitStack()


_shared = _Shared()
_is_nested = ContextVar("is_nested", default=False)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


@functools.cache
def _cores() -> int:
    return joblib.cpu_count()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def count_threads(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``. The default follows the cap that joblib sets in its workers."""
    if n_jobs is None:
        return min(_cores(), numba.config.NUMBA_NUM_THREADS)
    return max(1, min(_cores(), n_jobs if n_jobs > 0 else _cores() + 1 + n_jobs))


def _as_owner(change: Callable[[], object]) -> None:
    """threadpoolctl lets only the thread that set a limit lift it.

    Where another thread could be the last one out, a keeper thread therefore does both.
    """
    if _shared.is_keepers:
        _shared.keeper.submit(change).result()
    else:
        change()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last user out lifts it."""
    with _shared.lock:
        if not _shared.blas_users:
            others = (t for t in threading.enumerate() if t is not threading.current_thread())
            _shared.is_keepers = not all(thread.name.startswith("mercer") for thread in others)
            _as_owner(lambda: _shared.blas_limit.enter_context(_blas().limit(limits=1)))
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.blas_users -= 1
            if not _shared.blas_users:
                _as_owner(_shared.blas_limit.close)


@contextmanager
def computing() -> Iterator[None]:
    """Leave the threads to Mercer, and overflow to its own checks."""
    with serial_blas(), np.errstate(all="ignore"):
        yield


def is_nested() -> bool:
    """Say whether this code runs within ``parallel_map``, beside other items."""
    return _is_nested.get()


def serially(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function as one task among others: on this thread alone, BLAS included."""

    def call() -> Result:
        _is_nested.set(True)
        with computing():
            return function(*arguments)

    return copy_context().run(call)


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> list[Result]:
    """Return ``function`` of each item, in order.

    The caller works too, so a busy pool cannot stall it, and it sees Ctrl-C between items.
    A map within a map runs in the thread that called it.
    """
    waiting = deque(enumerate(items))
    if n_threads == 1 or len(waiting) <= 1 or _is_nested.get():
        return [function(item) for _, item in waiting]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        _is_nested.set(True)
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()

    # The context carries NumPy's error state.
    n_helpers = min(n_threads, len(waiting)) - 1
    helpers = [_shared.pool.submit(copy_context().run, work) for _ in range(n_helpers)]
    copy_context().run(work)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
