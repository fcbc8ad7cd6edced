"""Helpers that stay awake between the short parallel steps of a loop.

Waking a thread, and handing it the GIL, takes as long as a small step's work. So a helper polls for
the next step without the GIL, for a few milliseconds, and takes the GIL when nobody should want it.
"""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mercer.runtime.arrays import Indices
from mercer.runtime.jit import compiled
from mercer.runtime.threads import offer, sharing

# A poll takes a few hundred nanoseconds.
_MAX_POLLS = 8000
# Each helper starts this many polls after the thread before it, which has left Python by then.
_HEAD_START_POLLS = 30
_NAP_SECONDS = 1e-4


@intrinsic
def _poll(typing_context: Any, flag: Any) -> Any:
    """Read an array's first item anew, after offering the core to any thread that needs it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])
        data = context.make_array(flag)(context, builder, args[0]).data
        return builder.load_atomic(data, "acquire", 8)

    return types.int64(flag), emit


@compiled
def _await_change(flag: Indices, value: int) -> bool:
    """Say whether the flag soon has another value."""
    for _ in range(_MAX_POLLS):  # noqa: SIM110  Numba has no generators here.
        if _poll(flag) != value:
            return True
    return False


@compiled
def _await_turn(is_busy: Indices, n_steps: Indices, n_seen: int, rank: int) -> bool:
    """End a helper's step, and say whether another came."""
    is_busy[0] = 0
    if not _await_change(n_steps, n_seen):
        return False
    for _ in range(rank * _HEAD_START_POLLS):
        _poll(n_steps)
    return True


class _Crew:
    """Shares one step at a time with the helpers, and recalls any that have left."""

    def __init__(self) -> None:
        self._work: Callable[[], None] | None = None
        self._n_steps = np.zeros(1, np.int64)
        self._helpers: list[Future[None]] = []
        self._is_busy: list[Indices] = []
        self._errors: list[BaseException] = []

    def _help(self, rank: int) -> None:
        is_busy = self._is_busy[rank]
        try:
            while True:
                n_seen = int(self._n_steps[0])
                work = self._work
                if work is None:
                    return
                is_busy[0] = 1
                work()
                if not _await_turn(is_busy, self._n_steps, n_seen, rank + 1):
                    return
        except BaseException as error:
            self._errors.append(error)
        finally:
            is_busy[0] = 0

    def share(self, work: Callable[[], None], n_helpers: int) -> None:
        """Run ``work``, which takes items until none is left, here and on helpers."""
        self._work = work
        for rank in range(n_helpers):
            if rank == len(self._helpers):
                self._is_busy.append(np.zeros(1, np.int64))
                self._helpers.append(offer(partial(self._help, rank)))
            elif self._helpers[rank].done():
                self._helpers[rank] = offer(partial(self._help, rank))
        self._n_steps[0] += 1
        copy_context().run(work)
        # A helper that is not yet busy will find nothing left to take.
        for is_busy in self._is_busy:
            if is_busy[0] and not _await_change(is_busy, 1):
                while is_busy[0]:
                    time.sleep(_NAP_SECONDS)
        if self._errors:
            raise self._errors.pop()

    def dismiss(self) -> None:
        self._work = None
        self._n_steps[0] += 1


@contextmanager
def standing_by() -> Iterator[None]:
    """Keep the helpers of ``parallel_map`` awake from one call to the next."""
    crew = _Crew()
    token = sharing.set(crew.share if hasattr(os, "sched_yield") else sharing.get())
    try:
        yield
    finally:
        sharing.reset(token)
        crew.dismiss()
