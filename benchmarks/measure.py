"""Measures one library on one case, in a process of its own."""

import multiprocessing
import resource
import sys
import time
import warnings

import numpy as np
import psutil
from sklearn.base import clone, is_regressor

from benchmarks import contenders, datasets, referee

TIME_LIMIT = 120
_REPEAT_SECONDS, _MOST_REPEATS = 1.0, 50


def _best_time(action):
    """The best of as many runs as start within a second."""
    times = []
    while sum(times) < _REPEAT_SECONDS and len(times) < _MOST_REPEATS:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _measure(library, case, folder, pipe):
    warnings.simplefilter("ignore")
    is_regression = is_regressor(contenders.build("mercer", case, 1))
    X, y, X_test, y_test = datasets.load(folder, case.data, is_regression)
    model = contenders.build(library, case, X.shape[1])
    warm_up = clone(model).set_params(**({"C": 1} if "C" in model.get_params() else {}))
    warm_up.fit(X[:200], y[:200]).predict(X[:10])
    pipe.send({"shape": X.shape})
    before = psutil.Process().memory_info().rss
    result = {"fit": _best_time(lambda: model.fit(X, y))}
    pipe.send(result | {"memory": max(0, _peak_bytes() - before) / 2**20})
    predictions = model.predict(X_test)
    pipe.send(
        {
            "predict": _best_time(lambda: model.predict(X_test)),
            "error": float(np.sqrt(np.mean((predictions - y_test) ** 2))),
            "predictions": predictions.tolist(),
            "gap": float(referee.gap(model, X, y)),
        }
    )


def measure(library, case, folder):
    """Return the measurements. A peer stopped at the time limit has ``stopped`` and ``fit``."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.measure", "mercer"])
    ours, theirs = context.Pipe()
    process = context.Process(target=_measure, args=(library, case, folder, theirs))
    process.start()
    theirs.close()
    try:
        result = ours.recv()
        if not ours.poll(None if library == "mercer" else TIME_LIMIT):
            return result | {"fit": TIME_LIMIT, "stopped": True}
        return result | ours.recv() | ours.recv()
    finally:
        process.kill()
        process.join()
