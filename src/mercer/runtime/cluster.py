"""Work on a Dask cluster. Dask is imported only after the user has imported it."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from mercer.runtime.threads import serially

FAN_IN = 8
"""Sums go up a fixed tree, so the result does not depend on which worker did what."""


def add_up(*shares: Any) -> Any:
    """Return the sum of some of a tree's shares."""
    return sum(shares)


def is_distributed(data: Any) -> bool:
    """Say whether this is Dask's own array or frame. xarray's only share part of the protocol."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def _current_worker() -> Any:
    """Return the Dask worker whose task this is, or None."""
    with suppress(KeyError, AttributeError, ValueError):
        return sys.modules["distributed"].get_worker()
    return None


def active_client() -> Any:
    """Return the user's Client, or None. A task that waited for other tasks could wait for ever."""
    with suppress(KeyError, AttributeError, ValueError):
        client = sys.modules["distributed"].default_client()
        return client if client.status == "running" and not _current_worker() else None
    return None


@contextmanager
def connected(data: Any) -> Iterator[None]:
    """If the data are Dask's and there is no Client, provide one in this process for the block."""
    if not is_distributed(data) or active_client():
        yield
        return
    from distributed import Client

    # Dask always serves its status, so that is kept to this machine.
    here = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with Client(processes=False, scheduler_kwargs={"dashboard": False}, **here):
        yield


def can_travel(value: Any) -> bool:
    """Say whether a user's object can be pickled, to be sent to the workers."""
    import cloudpickle

    with suppress(Exception):
        return bool(cloudpickle.dumps(value))
    return False


def _unboxed(box: Callable[[], Any]) -> Any:
    return box()


def shared(client: Any, value: Any) -> Any:
    """Return a future of a value, sent once. The scheduler keeps it, so it outlives any worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_unboxed, lambda: value, pure=False)


def _apply(function: Callable[..., Any], item: Any, context: Any) -> Any:
    return serially(function, context, item)


def spread(
    client: Any, function: Callable[..., Any], context: Any, items: Iterable[Any]
) -> Iterator[tuple[int, Any]]:
    """Yield each item's position and ``function(context, item)``, as they finish.

    Items are drawn only as threads come free. Each is sent to that thread's worker, since the
    scheduler would otherwise favour the one that holds ``context``.
    """
    from distributed import as_completed

    client.wait_for_workers(1)
    waiting = enumerate(items)
    running = as_completed()
    assignments = {}

    def start(worker: str) -> None:
        for position, item in islice(waiting, 1):
            where = {"workers": [worker], "allow_other_workers": True}
            task = client.submit(partial(_apply, function, item), context, pure=False, **where)
            assignments[task.key] = position, worker
            running.add(task)

    threads = [worker for worker, count in client.nthreads().items() for _ in range(count)]
    for worker in threads + threads:  # Each has a second task waiting, so that it never idles.
        start(worker)
    for task in running:
        position, worker = assignments.pop(task.key)
        start(worker)
        yield position, task.result()
