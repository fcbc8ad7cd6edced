"""The environment's limits on threads. Programs that must start without SciPy read them too."""

import os

# Read once, as OpenMP does: Dask's LocalCluster sets it to 1 in the process that starts it.
_OPENMP_CAP = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()


def within_thread_caps(n_threads: int) -> int:
    """Return ``n_threads``, or fewer if OMP_NUM_THREADS or NUMBA_NUM_THREADS says so."""
    caps = (_OPENMP_CAP, os.environ.get("NUMBA_NUM_THREADS", ""))
    return max(1, min([n_threads, *(int(cap) for cap in caps if cap.isdecimal())]))
