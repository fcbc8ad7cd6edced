"""Measures time and memory. Every suite gives all sides of a case the same number of runs."""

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
    """Return the seconds of a run. One that compiled, loaded or imported code is done again."""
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


def run_times(action, most=MAX_RUNS, seconds=REPEAT_SECONDS, first=None):
    """Time the runs that start within some seconds. ``first`` is one made already."""
    times = [one_run(action) if first is None else first]
    while sum(times) < seconds and len(times) < most:
        times.append(one_run(action))
    return times


def fewest_runs(sides):
    """Return how many runs count, given some sides' lists of times."""
    return min(map(len, sides), default=MAX_RUNS)


def best_of_equal_runs(sides):
    """Return each side's best time, among as many runs as the side with the fewest had."""
    return [min(times[: fewest_runs(sides)]) for times in sides]


def side_by_side(*actions, seconds=REPEAT_SECONDS):
    """Return each action's best time, of equally many runs. Put the slowest first."""
    sides = []
    for action in actions:
        sides.append(run_times(action, fewest_runs(sides), seconds))
        time.sleep(0.1)  # BLAS's threads spin for a while after their work.
    return best_of_equal_runs(sides)


def best_time(action, seconds=REPEAT_SECONDS):
    """Return the best time of an action that has no peer."""
    return min(run_times(action, seconds=seconds))


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def growth_meter():
    """Return a function that says by how many MB the process has grown from now, at its peak."""
    before = psutil.Process().memory_info().rss
    return lambda: max(0, peak_bytes() - before) / 2**20


def blas_in_use():
    """Name each BLAS, and the kernels that it chose for this CPU."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    kinds = {(pool["internal_api"], pool.get("architecture", "its default")) for pool in pools}
    return ", ".join(f"{name} with {kernels} kernels" for name, kernels in sorted(kinds))
