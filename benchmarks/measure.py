"""Timing and memory measurement. All libraries in a case get the same number of runs."""

import resource
import sys
import time

import psutil
import scipy.linalg  # noqa: F401  It loads both NumPy's BLAS and its own.
from numba.core import event
from threadpoolctl import threadpool_info

TIME_LIMIT = 120
MAX_RUNS, REPEAT_SECONDS = 20, 1.0
_NEGLIGIBLE_SHARE = 0.01


def one_run(action):
    """Return the seconds of one call, repeating it if it compiled, loaded or imported code."""
    for _ in range(3):
        numba_timer, n_modules = event.TimingListener(), len(sys.modules)
        with event.install_listener("numba:compiler_lock", numba_timer):
            started = time.perf_counter()
            action()
            seconds = time.perf_counter() - started
        has_loaded = numba_timer.done and numba_timer.duration > _NEGLIGIBLE_SHARE * seconds
        has_imported = len(sys.modules) > n_modules and seconds < REPEAT_SECONDS
        if not (has_loaded or has_imported):
            break
    return seconds


def run_times(action, max_runs=MAX_RUNS, seconds=REPEAT_SECONDS, first=None):
    """Return the times of up to ``max_runs`` calls that start within ``seconds``.

    ``first`` is the time of a call that was already made.
    """
    times = [one_run(action) if first is None else first]
    while sum(times) < seconds and len(times) < max_runs:
        times.append(one_run(action))
    return times


def min_run_count(sides):
    """Return the length of the shortest list of times, or ``MAX_RUNS`` if there is none."""
    return min(map(len, sides), default=MAX_RUNS)


def best_of_equal_runs(sides):
    """Return the minimum of each list of times, after truncating all to the same length."""
    return [min(times[: min_run_count(sides)]) for times in sides]


def side_by_side(*actions, seconds=REPEAT_SECONDS):
    """Return each action's best time over the same number of runs. Pass the slowest first."""
    sides = []
    for action in actions:
        sides.append(run_times(action, min_run_count(sides), seconds))
        time.sleep(0.1)  # BLAS's threads spin for a while after their work.
    return best_of_equal_runs(sides)


def best_time(action, seconds=REPEAT_SECONDS):
    """Return the best time of an action that has no peer."""
    return min(run_times(action, seconds=seconds))


def peak_bytes():
    """Return the peak resident memory of this process."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def memory_growth_meter():
    """Return a function that gives the peak memory growth since this call, in MB."""
    before = psutil.Process().memory_info().rss
    return lambda: max(0, peak_bytes() - before) / 2**20


def blas_in_use():
    """Return the name of each loaded BLAS, with the kernels that it chose for this CPU."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kinds = {(pool["internal_api"], pool.get("architecture", "its default")) for pool in pools}
    return ", ".join(f"{name} with {kernels} kernels" for name, kernels in sorted(kinds))
