"""Passes over delayed blocks on a Dask cluster, which leave nothing running if they end early.

Any block can be rebuilt from its graph, so a lost worker costs only time. A pass that takes more
than its ``seconds`` raises a TimeoutError.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mercer.runtime.arrays import spans
from mercer.runtime.cluster import FAN_IN, active_client, add_up, shared
from mercer.runtime.threads import serially

Function = Callable[..., Any]


@contextmanager
def _started(tasks: list[Any]) -> Iterator[list[Any]]:
    """Yield the futures of delayed tasks, and cancel those tasks when the block ends."""
    client = active_client()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute(tasks)
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


@contextmanager
def _calls(function: Function, *sides: list[Any]) -> Iterator[list[Any]]:
    """Yield a delayed call for each block. The function may hold a model, so it is sent once."""
    import dask

    held = shared(active_client(), function)
    try:
        yield [dask.delayed(serially)(held, *blocks) for blocks in zip(*sides, strict=True)]
    finally:
        held.release()


def _results(tasks: list[Any], seconds: float) -> list[Any]:
    from distributed import wait

    if seconds <= 0:
        raise TimeoutError
    with _started(tasks) as futures:
        if seconds < math.inf:
            wait(futures, seconds)
        return active_client().gather(futures)


def computed(function: Function, *sides: list[Any], seconds: float = math.inf) -> list[Any]:
    """Return ``function`` of each block, which takes an argument from each side."""
    with _calls(function, *sides) as calls:
        return _results(calls, seconds)


def summed(function: Function, *sides: list[Any], seconds: float = math.inf) -> Any:
    """Return the sum of ``computed``, which the workers add up."""
    import dask

    with _calls(function, *sides) as shares:
        while len(shares) > 1:
            shares = [dask.delayed(add_up)(*shares[part]) for part in spans(len(shares), FAN_IN)]
        return _results(shares, seconds)[0]


@contextmanager
def kept_on_workers(function: Function, blocks: list[Any]) -> Iterator[list[Any]]:
    """Yield ``function`` of each block, as blocks that stay in the workers' memory meanwhile."""
    with _calls(function, blocks) as calls, _started(calls) as futures:
        yield futures


@contextmanager
def shuffled(function: Function, blocks: list[Any], like: Any, count: int) -> Iterator[list[Any]]:
    """Yield so many delayed frames. ``function`` makes a frame ``like`` this one of each block.

    Its column "task", from 0 up, says which of the new frames a row goes to.
    """
    import dask.dataframe as dd

    with _calls(function, blocks) as calls:
        frame = dd.from_delayed(calls, like, verify_meta=False)
        yield frame.set_index("task", divisions=[*range(count), count - 1]).to_delayed()
