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
def logging_failure(case):
    """Log an exception in the block, add the case to ``failures``, and continue."""
    try:
        yield
    except Exception:
        failures.append(case)
        print(f"FAILED: {case}\n{traceback.format_exc()}", file=sys.stderr, flush=True)


def _run_in_process_group(function, *arguments):
    os.setpgrp()
    warnings.simplefilter("ignore")
    function(*arguments)


@contextmanager
def isolated(function, *arguments):
    """Run ``function(*arguments, pipe)`` in a new process, and yield the pipe's other end.

    The process and its children are killed when the block ends.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    parent_pipe, child_pipe = context.Pipe()
    process = context.Process(target=_run_in_process_group, args=(function, *arguments, child_pipe))
    process.start()
    child_pipe.close()
    try:
        yield parent_pipe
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
    """A subprocess that runs function calls, and is restarted after a crash or a timeout."""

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


def _limit_blas_threads():
    threadpool_limits(1)  # Idle BLAS threads spin, which would slow the other process.


def parallel_futures(function, items, limit=None, prepare=_limit_blas_threads):
    """Yield ``(item, future)`` in order, computed in worker processes. For untimed work."""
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


def parallel_results(function, items):
    """Yield ``(item, result)`` in order, logging and skipping the items that fail."""
    for item, future in parallel_futures(function, items):
        with logging_failure(item):
            yield item, future.result()
