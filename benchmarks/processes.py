"""Runs work in other processes, which may crash or hang without ending the run."""

import multiprocessing
import os
import signal
import sys
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

from threadpoolctl import threadpool_limits

N_PROCESSES = 2
_PRELOADED = ["benchmarks.preloaded"]

failures = []
"""The cases of this run that raised an error."""


@contextmanager
def surviving(case):
    """Report an error in the block, and go on."""
    try:
        yield
    except Exception:
        failures.append(case)
        print(f"FAILED: {case}\n{traceback.format_exc()}", file=sys.stderr, flush=True)


def _lead_a_group(function, *arguments):
    os.setpgrp()
    warnings.simplefilter("ignore")
    function(*arguments)


@contextmanager
def isolated(function, *arguments):
    """Run a function, whose last argument is a pipe, in a process that ends with the block."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    near, far = context.Pipe()
    process = context.Process(target=_lead_a_group, args=(function, *arguments, far))
    process.start()
    far.close()
    try:
        yield near
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()  # It may not have its group yet.
        process.join()


def _serve(prepare, pipe):
    if prepare:
        prepare()
    pipe.send("ready")
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Worker(ExitStack):
    """A process that serves calls. After a crash or a hang, another takes its place."""

    def __init__(self, prepare=None):
        super().__init__()
        self._prepare = prepare
        self._pipe = None
        self._can_start = True

    def _start(self):
        if not self._can_start:
            raise RuntimeError("An earlier process failed in its preparation.")
        self._can_start = False
        self._pipe = self.enter_context(isolated(_serve, self._prepare))
        self._pipe.recv()
        self._can_start = True

    def call(self, function, *arguments, limit=None):
        """Return the result, or raise TimeoutError, EOFError for a crash, or RuntimeError."""
        try:
            if self._pipe is None:
                self._start()
            self._pipe.send((function, arguments))
            if not self._pipe.poll(limit):
                raise TimeoutError(f"No answer within {limit} s.")
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self._pipe = None
            self.close()
            raise
        if error:
            raise RuntimeError(error)
        return result


def _share_the_cores():
    threadpool_limits(1)  # Idle BLAS threads spin, which would slow the other process.


def shared_out(function, items, limit=None, prepare=_share_the_cores):
    """Yield each item, in order, with the future of its result. For work that is not timed."""
    idle = SimpleQueue()

    def call(item):
        worker = idle.get()
        try:
            return worker.call(function, item, limit=limit)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        threads = ThreadPoolExecutor(N_PROCESSES)
        stack.callback(threads.shutdown, cancel_futures=True)
        for _ in range(N_PROCESSES):
            idle.put(stack.enter_context(Worker(prepare)))
        for item, future in [(item, threads.submit(call, item)) for item in items]:
            future.exception()  # Waits for it.
            yield item, future


def results_of(function, items):
    """Yield each item with its result, as ``shared_out`` does, but for those that fail."""
    for item, future in shared_out(function, items):
        with surviving(item):
            yield item, future.result()
