"""Measures one library on one case, in a process of its own."""

import multiprocessing
import os
import resource
import signal
import sys
import time
import warnings
from contextlib import contextmanager, suppress

import numpy as np
import psutil
from sklearn.base import clone, is_regressor
from sklearn.metrics import log_loss

from benchmarks import contenders, datasets, referee

TIME_LIMIT = 120
_REPEAT_SECONDS, _MOST_REPEATS = 0.5, 50
_WARM_UP_ROWS = 1000
_TOLERANCES = (0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_CLOSEST_MATCH, _LONGEST_MATCH = 1e-6, 50


def best_time(action, seconds=_REPEAT_SECONDS):
    """The best of as many runs as start within this time."""
    times = []
    while sum(times) < seconds and len(times) < _MOST_REPEATS:
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _with(model, **parameters):
    return model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})


def _excess(model, case, X, y, ours):
    """How far a linear model's objective is above the least known, as a share of that."""
    convention = referee.intercept_convention(model)
    return referee.linear_objective(model, case, X, y) / ours["optima"][convention] - 1


def _optima(model, case, X, y):
    """The optimal objective with the intercept free, and with it penalised as LIBLINEAR does."""
    fits = (
        {"free": None, "penalised": 1}
        if "intercept_scaling" in model.get_params()
        else {"free": None}
    )
    tight = {key: _with(clone(model), tol=1e-8, intercept_scaling=fits[key]) for key in fits}
    return {key: referee.linear_objective(fit.fit(X, y), case, X, y) for key, fit in tight.items()}


def _matched(models, case, X, y, ours):
    """Return the quickest solver, at the loosest tolerance that is as accurate as Mercer was.

    Once a solver has taken 50 times as long as Mercer, it stands as it is, short of that accuracy.
    """
    timed = []
    for model in models:
        for tol in _TOLERANCES:
            started = time.perf_counter()
            _with(model, tol=tol, max_iter=100_000).fit(X, y)
            seconds = time.perf_counter() - started
            is_matched = _excess(model, case, X, y, ours) <= max(ours["gap"], _CLOSEST_MATCH)
            if (
                is_matched
                or seconds > min(10, _LONGEST_MATCH * ours["fit"])
                or any(seconds > t[1] for t in timed if not t[0])
            ):
                break
        timed.append((not is_matched, seconds, model))
    return min(timed, key=lambda entry: entry[:2])[1:]


def _test_error(model, X, y, is_regression):
    predictions = model.predict(X)
    if is_regression:
        return {
            "error": np.sqrt(np.mean((predictions - y) ** 2)),
            "predictions": predictions.tolist(),
        }
    if hasattr(model, "predict_proba") and hasattr(model, "classes_"):
        return {"error": log_loss(y, model.predict_proba(X), labels=model.classes_)}
    return {"error": np.mean(predictions != (y if hasattr(model, "classes_") else 1))}


def _measure(library, case, folder, ours, pipe):
    is_regression = is_regressor(contenders.build("mercer", case, 1)[0])
    X, y, X_test, y_test = datasets.load(folder, case.data, is_regression)
    model, *_ = models = contenders.build(library, case, X.shape[1])
    with suppress(ValueError):  # So few rows may lack a class.
        small = _with(clone(model), C=1, n_centers=100, max_iter=20)
        small.fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]).predict(X[:10])
    pipe.send({"shape": X.shape})
    before, seconds = psutil.Process().memory_info().rss, 0
    if case.matches_accuracy and library != "mercer":
        seconds, model = _matched(models, case, X, y, ours)
    result = {"fit": seconds if seconds > _REPEAT_SECONDS else best_time(lambda: model.fit(X, y))}
    pipe.send(result | {"memory": max(0, peak_bytes() - before) / 2**20})

    result = _test_error(model, X_test, y_test, is_regression)
    result["predict"] = best_time(lambda: model.predict(X_test))
    if case.is_linear:
        result["optima"] = ours["optima"] if ours else _optima(model, case, X, y)
        result["gap"] = max(0.0, _excess(model, case, X, y, result))
    elif "n_centers" not in case.parameters and not hasattr(model, "calibrated_classifiers_"):
        result["gap"] = referee.gap(model, X, y)
    if library == "mercer":
        result["converged"] = model.report_.converged
    pipe.send(result)


def _lead_a_group(function, *arguments):
    os.setpgrp()
    warnings.simplefilter("ignore")
    function(*arguments)


@contextmanager
def isolated(function, *arguments):
    """Run a function, whose last argument is a pipe, in a process that ends with the block."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.measure", "mercer"])
    near, far = context.Pipe()
    process = context.Process(target=_lead_a_group, args=(function, *arguments, far))
    process.start()
    far.close()
    try:
        yield near
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def measure(library, case, folder, ours=None):
    """Return the measurements. A peer stopped at the time limit has ``stopped`` and ``fit``."""
    with isolated(_measure, library, case, folder, ours) as pipe:
        result = pipe.recv()
        if not pipe.poll(None if library == "mercer" else TIME_LIMIT):
            return result | {"fit": TIME_LIMIT, "stopped": True}
        return result | pipe.recv() | pipe.recv()
