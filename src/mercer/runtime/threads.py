"""A pool of ordinary threads for functions that release the GIL.

Numba's own threading layers either break after a fork or abort under concurrent callers.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import joblib
import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that threadpoolctl finds it.
from threadpoolctl import ThreadpoolController

from mercer.runtime.thread_caps import within_thread_caps

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Shared:
    """What all fits in a process share."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="mercer")
        self.blas_owner = ThreadPoolExecutor(1, thread_name_prefix="mercer-blas-owner")
        self.uses_blas_owner = False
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
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@functools.cache
def _blas() -> ThreadpoolController:
    return _libraries().select(user_api="blas")


@functools.cache
def _limited_per_thread() -> list[Any]:
    """Return the libraries in which each thread has its own limit. OpenBLAS may run on OpenMP."""
    libraries = _libraries().lib_controllers
    return [each for each in libraries if each.internal_api in ("openmp", "mkl")]


def count_threads(n_jobs: int | None) -> int:
    """Resolve ``n_jobs``. The default follows the caps that a scheduler or joblib sets."""
    if n_jobs is None:
        return within_thread_caps(_cores())
    wanted = n_jobs if n_jobs > 0 else _cores() + 1 + n_jobs
    return max(1, min(_cores(), wanted))


def _as_owner(change: Callable[[], object]) -> None:
    """Set or lift the BLAS limit, in the thread that owns it.

    threadpoolctl lets only the thread that set a limit lift it. Where another thread could be the
    last one out, a dedicated thread therefore does both.
    """
    done = None
    if _shared.uses_blas_owner:
        with suppress(RuntimeError):  # Pools take no work once the main thread has ended.
            done = _shared.blas_owner.submit(change)
    if done is None:
        change()
    else:
        done.result()


@contextmanager
def _serial_in_this_thread() -> Iterator[None]:
    """Hold to one thread the libraries that a limit set by another thread does not reach."""
    earlier = [(library, library.num_threads) for library in _limited_per_thread()]
    earlier = [(library, count) for library, count in earlier if count != 1]
    try:
        for library, _ in earlier:
            library.set_num_threads(1)
        yield
    finally:
        for library, count in earlier:
            library.set_num_threads(count)


@contextmanager
def _serial_in_the_process() -> Iterator[None]:
    """Hold BLAS to one thread, where its limit is process-wide. The last user out lifts it."""
    with _shared.lock:
        if not _shared.blas_users:
            others = (t for t in threading.enumerate() if t is not threading.current_thread())
            _shared.uses_blas_owner = not all(thread.name.startswith("mercer") for thread in others)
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
    """Hold BLAS to one thread and silence NumPy's warnings: Mercer threads and checks itself."""
    with _serial_in_the_process(), _serial_in_this_thread(), np.errstate(all="ignore"):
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


def _offer(work: Callable[[], None]) -> Future[None]:
    """Offer work to the pool, which takes none once the main thread has ended.

    The future is ours, since a pool that fails to start a thread raises but may still do the work.
    """
    future: Future[None] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                with _serial_in_this_thread():
                    work()
                future.set_result(None)
            except BaseException as error:
                future.set_exception(error)

    with suppress(RuntimeError):
        _shared.pool.submit(copy_context().run, run)  # The context carries NumPy's error state.
    return future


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

    helpers = [_offer(work) for _ in range(min(n_threads, len(waiting)) - 1)]
    copy_context().run(work)
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
