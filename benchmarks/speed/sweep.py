"""Times every estimator against its fastest peer on generated inputs, and ranks by the ratio."""

import pickle
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.gaussian_process import kernels as sklearn_kernels
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor

import mercer
from benchmarks import contenders, measure
from benchmarks.processes import Worker, logging_failure
from benchmarks.speed.sweep_cases import KERNEL_MODELS, KERNEL_OBJECTS, cases, data_for

INTELEX_MODELS = ("SVR", "NuSVR", "SVC", "NuSVC")
_SLACK, _LARGE_SECONDS = 1e-3, 0.1
_MAX_RUNS, _REPEAT_SECONDS = 7, 0.2


def _settings(library, case):
    # "scale" is the one rule for gamma that suits raw columns, and KernelRidge's peer lacks it.
    gamma = {"raw": 1e-6, "sparse": 0.05}.get(case.form, 1 / case.columns)
    settings = {"cache_size": contenders.CACHE_MB, "kernel": "rbf", "gamma": gamma}
    settings |= case.parameters
    kernels = mercer.kernels if library == "mercer" else sklearn_kernels
    length = (2 * gamma) ** -0.5
    if settings["kernel"] in KERNEL_OBJECTS:
        lengths = length * np.linspace(1, 2, case.columns)
        settings["kernel"] = KERNEL_OBJECTS[settings["kernel"]](kernels, lengths)
    elif case.model == "GaussianProcessRegressor":
        settings["kernel"] = sklearn_kernels.RBF(length)
    return settings


def _peer(library, case):
    if case.model == "KernelQuantileRegressor":  # The same problem.
        return _peer(library, replace(case, model="SVR")).set_params(epsilon=0, C=0.5)
    if case.model == "KernelRidgeCV":
        model = _peer(library, replace(case, model="KernelRidge"))
        return GridSearchCV(model, {"alpha": [0.1, 1, 10]})
    name = "KernelRidge" if case.model in ("LSSVR", "LSSVC") else case.model
    settings = _settings(library, case)
    if "l1_ratio" in settings:
        settings["solver"] = "liblinear" if settings["l1_ratio"] == 1 else "saga"
    has_probabilities = settings.pop("probability", False)
    model = contenders.set_supported_params(contenders.default_estimator(library, name), **settings)
    if case.outputs and name.endswith("SVR"):
        return MultiOutputRegressor(model)
    return CalibratedClassifierCV(model, ensemble=False) if has_probabilities else model


def _estimator(library, case):
    if library != "mercer":
        return _peer(library, case)
    return contenders.set_supported_params(
        getattr(mercer, case.model)(), **_settings(library, case)
    )


def _fit(model, X, y):
    return clone(model).fit(X, y).predict(X[:1])


def _task_steps(library, case, model, X, y, folder):
    """Return the steps of a case that is more than one fit and its predictions."""
    if case.task == "joblib":
        calls = [joblib.delayed(_fit)(model, X, y)] * 200
        joblib.Parallel(2)(calls[:40])  # Starts the processes, and loads their code.
        return {"200 fits": lambda: joblib.Parallel(2)(calls)}
    if case.task == "Tuned":
        grid = {"alpha" if "Ridge" in case.model else "C": [0.1, 1, 10, 100]}
        search = GridSearchCV(model, grid, cv=5)
        search = (
            mercer.Tuned(model, grid, 5, scale=False, clean=False)
            if library == "mercer"
            else search
        )
        return {"search": lambda: search.fit(X, y)}
    path = Path(folder, "model")
    model.fit(X, y)
    if library == "mercer":
        return {"save": lambda: mercer.save(model, path), "load": lambda: mercer.load(path)}
    return {
        "save": lambda: path.write_bytes(pickle.dumps(model)),
        "load": lambda: pickle.loads(path.read_bytes()),
    }


def _steps(library, case, folder):
    (X, y, weights, X_test), model = data_for(case), _estimator(library, case)
    if library != "mercer" and case.model == "LSSVC":
        scored = np.unique(y) if case.outputs else np.unique(y)[1:]
        y = 2.0 * (y[:, None] == scored) - 1
    if case.task in ("joblib", "Tuned", "files"):
        return _task_steps(library, case, model, X, y, folder)
    method = "predict_proba" if "probability" in case.parameters else "predict"
    options = {"return_std": True} if case.task == "return_std" else {}
    weighting = {} if weights is None else {"sample_weight": weights}

    def predict(rows):
        return getattr(model, method)(rows, **options)

    return {
        "fit": partial(model.fit, X, y, **weighting),
        "predict": partial(predict, X_test),
        "one row": partial(predict, X_test[:1]),
    }


def _times(library, case, earlier):
    """Return each step's times, in no more runs than the earlier libraries had."""
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, step in _steps(library, case, folder).items():
            max_runs = min(_MAX_RUNS, measure.min_run_count(earlier.get(name, [])))
            try:
                times[name] = measure.run_times(step, max_runs, _REPEAT_SECONDS)
            except MemoryError:  # As intelex raises on an empty sparse row.
                if library != "intelex":
                    raise
    return times


def _peers_of(case):
    has_intelex = case.model in INTELEX_MODELS and contenders.is_installed("intelex")
    if has_intelex and case.rows > 10_000:
        return ["intelex"]
    # With a kernel function, intelex hands the fit to scikit-learn.
    if has_intelex and not case.task and case.parameters.get("kernel") not in KERNEL_OBJECTS:
        return ["scikit-learn", "intelex"]
    return ["scikit-learn"]


def _add_peer(peer, chosen, peers_times):
    """Add a peer's list of times to those of each case and step."""
    with Worker() as worker:
        for case in (case for case in chosen if peer in _peers_of(case)):
            sides = peers_times[str(case)]
            with logging_failure(f"{case}, {peer}"):
                try:
                    found = worker.call(_times, peer, case, sides, limit=measure.TIME_LIMIT)
                except TimeoutError:
                    found = {"fit": [measure.TIME_LIMIT]}
                for step, times in found.items():
                    sides.setdefault(step, []).append(times)


def _measure_all(chosen):
    """Yield each case with Mercer's time and the fastest peer's, by step."""
    peers_times = {str(case): {} for case in chosen}
    for peer in ("scikit-learn", "intelex"):
        _add_peer(peer, chosen, peers_times)
    with Worker() as worker:
        for case in chosen:
            sides, pairs = peers_times[str(case)], {}
            with logging_failure(case):
                our_times = worker.call(_times, "mercer", case, sides)
                for step in sides:
                    ours, *theirs = measure.best_of_equal_runs([our_times[step], *sides[step]])
                    pairs[step] = ours, min(theirs)
            if pairs:
                yield case, pairs


def table(folder, only):
    rows, slower, weak, n_timings = [], [], [], 0
    for case, pairs in _measure_all([case for case in cases() if only in str(case)]):
        cells = []
        for step, (ours, theirs) in pairs.items():
            ratio = theirs / ours
            line = f"|{case}|{step}|{1e3 * ours:,.1f}|{1e3 * theirs:,.1f}|{ratio:.2f}|"
            if ours > theirs + _SLACK:
                slower.append((ratio, line))
            elif case.model in KERNEL_MODELS and theirs > _LARGE_SECONDS and ratio < 2:
                weak.append((ratio, line))
            cells.append(f"{ratio:.1f}" if "fit" in pairs else f"{step} {ratio:.1f}")
        n_timings += len(pairs)
        ours, theirs = next(iter(pairs.values()))
        rows.append((theirs / ours, f"|{case}|{1e3 * ours:,.1f}|{'|'.join([*cells, '', ''][:3])}|"))
    for title, found in (
        ("Slower than a peer by over 1 ms", slower),
        ("Large kernel cases under 2x", weak),
    ):
        yield f"## {title}: {len(found)} of {n_timings} timings\n"
        if found:
            yield "|model|rows x columns|case|step|ms|peer's ms|ratio|\n|-|-|-|-|-|-|-|"
            yield from (line for _, line in sorted(found))
            yield ""
    yield "## Every case, worst fit first\n"
    yield "|model|rows x columns|case|fit ms|fit ratio|predict ratio|one-row ratio|"
    yield "|-|-|-|-|-|-|-|"
    yield from (line for _, line in sorted(rows))
