"""A disk cache of data and fits, shared by a run's suites and processes and deleted afterwards."""

import hashlib
import os
import pickle
from pathlib import Path

FOLDER_VARIABLE = "MERCER_BENCHMARK_SCRATCH"


def _path(key):
    folder = os.environ.get(FOLDER_VARIABLE)
    return folder and Path(folder, hashlib.sha256(repr(key).encode()).hexdigest())


def store(key, value):
    """Cache a value for the rest of the run, and return it. Outside a run, nothing is cached."""
    if path := _path(key):
        unfinished = path.with_suffix(f".{os.getpid()}")
        with unfinished.open("wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        unfinished.replace(path)
    return value


def load_or_compute(key, compute):
    """Return the stored value, or else compute and store it."""
    path = _path(key)
    if not (path and path.exists()):
        return store(key, compute())
    with path.open("rb") as file:
        return pickle.load(file)
