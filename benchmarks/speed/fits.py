"""Times fit and predict on the cases of ``suites``, with each library in its own process."""

from contextlib import suppress
from functools import partial

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.metrics import log_loss

from benchmarks import contenders, datasets, measure, referee
from benchmarks.contenders import set_supported_params
from benchmarks.processes import isolated, logging_failure
from benchmarks.speed import table

_STEPS = ("fit", "predict")
_PREDICTION_SECONDS = 0.2
_TOLERANCES = (0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_MIN_EXCESS, _MAX_SLOWDOWN = 1e-6, 50
# The optimality check loops over all pairs of classes.
_MAX_CHECKED_CLASSES = 100


def _excess(model, case, X, y, optima):
    """Return the relative excess of a linear model's objective over the best known."""
    convention = referee.intercept_convention(model)
    return referee.linear_objective(model, case, X, y) / optima[convention] - 1


def _optima(model, case, X, y):
    """Return the optimal objectives with a free intercept and with LIBLINEAR's penalised one."""
    scalings = {"free": None}
    if "intercept_scaling" in model.get_params():
        scalings["penalised"] = 1
    optima = {}
    for convention, scaling in scalings.items():
        tight = set_supported_params(clone(model), tol=1e-8, intercept_scaling=scaling)
        optima[convention] = referee.linear_objective(tight.fit(X, y), case, X, y)
    return optima


def _time_at_equal_accuracy(models, case, X, y, ours, pipe):
    """Return (seconds, model) of the fastest solver, at the loosest tolerance that matches Mercer.

    A solver that takes 50 times as long as Mercer is reported at the accuracy that it has reached.
    """
    attempts, max_seconds = [], min(10, _MAX_SLOWDOWN * min(ours["fit times"]))
    for model in models:
        for tol in _TOLERANCES:
            pipe.send({})  # Each attempt has the whole time limit.
            set_supported_params(model, tol=tol, max_iter=100_000)
            seconds = measure.one_run(partial(model.fit, X, y))
            excess = _excess(model, case, X, y, ours["optima"])
            is_matched = excess <= max(ours["gap"], _MIN_EXCESS)
            if is_matched or seconds > max_seconds:
                break
        attempts.append((not is_matched, seconds, model))
        if is_matched:
            max_seconds = min(max_seconds, seconds)
    return min(attempts, key=lambda attempt: attempt[:2])[1:]


def _warm_up(library, model, X, y):
    """Fit a subset first. Mercer gets more rows and the real C, since these select its solver."""
    if library == "mercer":
        small, n_rows = set_supported_params(clone(model), max_time=0.3), 3000
        if getattr(model, "n_centers", None):
            small.set_params(n_centers=100)
    else:
        small, n_rows = set_supported_params(clone(model), C=1, max_iter=20), 500
    with suppress(ValueError):  # So few rows may lack a class.
        small.fit(X[:n_rows], y[:n_rows]).predict(X[:10])


def _gap(model, case, X, y, ours):
    if case.is_linear:
        optima = ours["optima"] if ours else _optima(model, case, X, y)
        return {"optima": optima, "gap": max(0.0, _excess(model, case, X, y, optima))}
    is_checked = "n_centers" not in case.parameters and not hasattr(
        model, "calibrated_classifiers_"
    )
    if is_checked and len(getattr(model, "classes_", ())) <= _MAX_CHECKED_CLASSES:
        return {"gap": referee.gap(model, X, y)}
    return {}


def _is_regression(case):
    return is_regressor(contenders.default_estimator("mercer", case.model))


def _run(library, case, folder, others, pipe):
    X, y, X_test, y_test = datasets.load(folder, case.data, _is_regression(case))
    model, *_ = models = contenders.build(library, case, X.shape[1])
    ours, max_runs = others.get("mercer"), _run_counts(others)
    _warm_up(library, model, X, y)
    pipe.send({"shape": X.shape})
    growth, first = measure.memory_growth_meter(), None
    if case.matches_accuracy and ours:
        first, model = _time_at_equal_accuracy(models, case, X, y, ours, pipe)
    times = measure.run_times(partial(model.fit, X, y), max_runs["fit"], first=first)
    pipe.send({"fit times": times, "memory": growth()})

    predictions = []
    times = measure.run_times(
        lambda: predictions.append(model.predict(X_test)), max_runs["predict"], _PREDICTION_SECONDS
    )
    result = {"predict times": times} | _gap(model, case, X, y, ours)
    if _is_regression(case):
        result["predictions"] = predictions[0].tolist()
        result["error"] = np.sqrt(np.mean((predictions[0] - y_test) ** 2))
    elif hasattr(model, "predict_proba"):
        result["error"] = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
    else:
        result["error"] = np.mean(predictions[0] != (y_test if hasattr(model, "classes_") else 1))
    if library == "mercer":
        result["converged"] = model.report_.converged
    pipe.send(result)


def _measure(library, case, folder, others):
    """Return a library's results, in no more runs than the other libraries' results have."""
    with isolated(_run, library, case, folder, others) as pipe:
        result = pipe.recv()
        while "fit times" not in result:
            if not pipe.poll(None if library == "mercer" else measure.TIME_LIMIT):
                return result | {"fit times": [measure.TIME_LIMIT], "stopped": True}
            result |= pipe.recv()
        return result | pipe.recv()


def _run_counts(results):
    def times_of(step):
        return [each[f"{step} times"] for each in results.values() if f"{step} times" in each]

    return {step: measure.min_run_count(times_of(step)) for step in _STEPS}


def _peer_result(peers, peer, case, folder, others):
    # LSSVR's peer is KernelRidge, so one run serves both.
    model = case.model.replace("LSSVR", "KernelRidge")
    label = f"{peer} {model}({case.settings}) {case.data}"
    return peers.result(label, partial(_measure, peer, case, folder, others))


def _case_results(case, folder, peers):
    datasets.load(folder, case.data, _is_regression(case))  # Keeps loading out of peak memory.
    names = [name for name in case.peers if peers and contenders.is_installed(name)]
    results = {}
    # Peers go first, as the slower side sets the number of runs; linear ones need Mercer's optimum.
    for name in ["mercer", *names] if case.is_linear else [*names, "mercer"]:
        measured = _measure if name == "mercer" else partial(_peer_result, peers)
        results[name] = measured(name, case, folder, results)
    counts = _run_counts(results)
    for result in results.values():
        result["runs"] = counts["fit"]
        for step in _STEPS:
            if f"{step} times" in result:
                result[step] = min(result[f"{step} times"][: counts[step]])
    return {name: results[name] for name in ("mercer", *names)}


def suite_table(cases, folder, only, peers):
    yield table.HEADER
    measured = []
    for case in (case for case in cases if only in str(case)):
        with logging_failure(case):
            results = _case_results(case, folder, peers)
            measured.append((case, results))
            yield from table.rows(case, results)
    yield from table.summary(measured)
