"""Times every estimator beside its fastest peer on generated inputs, and ranks by the ratio."""

import importlib
import importlib.util
import pickle
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor

import mercer
from benchmarks.contenders import CACHE_MB, MODULES
from benchmarks.measure import TIME_LIMIT, best_time, isolated
from benchmarks.sweep_cases import KERNEL_MODELS, cases, data_for

INTELEX_MODELS = ("SVR", "NuSVR", "SVC", "NuSVC")
_SLACK, _LARGE_SECONDS, _REPEAT_SECONDS = 1e-3, 0.1, 0.15


def _estimator(library, case):
    if library != "mercer" and case.model == "KernelQuantileRegressor":  # The same problem.
        return _estimator(library, replace(case, model="SVR")).set_params(epsilon=0, C=0.5)
    if library != "mercer" and case.model == "KernelRidgeCV":
        model = _estimator(library, replace(case, model="KernelRidge"))
        return GridSearchCV(model, {"alpha": [0.1, 1, 10]})
    name = case.model if library == "mercer" else case.model.replace("LSSVC", "LSSVR")
    name = name if library == "mercer" else name.replace("LSSVR", "KernelRidge")
    modules = map(importlib.import_module, MODULES[library])
    model = next(getattr(module, name) for module in modules if hasattr(module, name))()
    # "scale" is the one rule for gamma that suits raw columns, and KernelRidge's peer lacks it.
    gamma = 1e-6 if case.form == "raw" else 0.05 if case.form == "sparse" else 1 / case.columns
    kernel = RBF((2 * gamma) ** -0.5) if name == "GaussianProcessRegressor" else "rbf"
    settings = {"cache_size": CACHE_MB, "kernel": kernel, "gamma": gamma} | case.parameters
    wants_chances = library != "mercer" and settings.pop("probability", False)
    model.set_params(**{k: v for k, v in settings.items() if k in model.get_params()})
    if library != "mercer" and case.outputs and name.endswith("SVR"):
        return MultiOutputRegressor(model)
    return CalibratedClassifierCV(model, ensemble=False) if wants_chances else model


def _fit(model, X, y):
    return clone(model).fit(X, y).predict(X[:1])


def _task_steps(library, case, model, X, y):
    """Return the steps of a case that is more than one fit and its predictions."""
    if case.task == "joblib":
        calls = [joblib.delayed(_fit)(model, X, y)] * 200
        return {"200 fits": lambda: joblib.Parallel(2)(calls)}
    if case.task == "Tuned":
        grid = {"alpha" if "Ridge" in case.model else "C": [0.1, 1, 10, 100]}
        search = GridSearchCV(model, grid, cv=5)
        search = mercer.Tuned(model, grid, 5, scale=False) if library == "mercer" else search
        return {"search": lambda: search.fit(X, y)}
    path = Path(tempfile.mkdtemp()) / "model"
    model.fit(X, y)
    if library == "mercer":
        return {"save": lambda: mercer.save(model, path), "load": lambda: mercer.load(path)}
    return {
        "save": lambda: path.write_bytes(pickle.dumps(model)),
        "load": lambda: pickle.loads(path.read_bytes()),
    }


def _steps(library, case):
    (X, y, weights, X_test), model = data_for(case), _estimator(library, case)
    if library != "mercer" and case.model == "LSSVC":
        y = 2.0 * (y[:, None] == np.unique(y)[int(not case.outputs) :]) - 1
    if case.task:
        return _task_steps(library, case, model, X, y)
    predict = "predict_proba" if "probability" in case.parameters else "predict"
    weighting = {} if weights is None else {"sample_weight": weights}
    return {
        "fit": lambda: model.fit(X, y, **weighting),
        "predict": lambda: getattr(model, predict)(X_test),
        "one row": lambda row=X_test[:1]: getattr(model, predict)(row),
    }


def _serve(library, pipe):
    while True:
        case, times = pipe.recv(), {}
        for name, step in _steps(library, case).items():
            started = time.perf_counter()
            try:
                step()  # The first run may load code, which only a long one can ignore.
            except MemoryError:  # As intelex does on an empty sparse row.
                if library == "mercer":
                    raise
                continue
            seconds = time.perf_counter() - started
            is_long = seconds > (20 if library == "mercer" else 2)
            times[name] = seconds if is_long else best_time(step, _REPEAT_SECONDS)
        pipe.send(times)


def measure_all(library, chosen):
    """Yield each case's times by step, from one process for as long as no case overruns."""
    with ExitStack() as stack:
        pipe = None
        for case in chosen:
            pipe = pipe or stack.enter_context(isolated(_serve, library))
            pipe.send(case)
            if pipe.poll(TIME_LIMIT):
                yield pipe.recv()
            else:
                stack.close()
                pipe = None
                yield {"fit": TIME_LIMIT}


def peers_of(case):
    has_intelex = case.model in INTELEX_MODELS and importlib.util.find_spec("sklearnex")
    if has_intelex and case.rows > 10_000:
        return ["intelex"]
    return ["scikit-learn"] + ["intelex"] * bool(has_intelex and not case.task)


def lines(chosen, ours, theirs):
    """Lay out the results. ``theirs`` maps each case's text to its peers' times."""
    rows, slower, weak = [], [], []
    for case, mine in zip(chosen, ours, strict=True):
        best = {step: min(t.get(step, np.inf) for t in theirs[str(case)]) for step in mine}
        ratios = {step: best[step] / mine[step] for step in mine if best[step] < np.inf}
        for step, ratio in ratios.items():
            line = f"|{case}|{step}|{1e3 * mine[step]:.3g}|{1e3 * best[step]:.3g}|{ratio:.2f}|"
            if mine[step] > best[step] + _SLACK:
                slower.append((ratio, line))
            elif case.model in KERNEL_MODELS and best[step] > _LARGE_SECONDS and ratio < 2:
                weak.append((ratio, line))
        cells = [f"{step} " * bool(case.task) + f"{ratio:.1f}" for step, ratio in ratios.items()]
        first = next(iter(mine))
        rows.append(
            (ratios[first], f"|{case}|{1e3 * mine[first]:,.1f}|{'|'.join([*cells, '', ''][:3])}|")
        )
    for title, found in (
        ("Slower than a peer by over 1 ms", slower),
        ("Large kernel cases under 2x", weak),
    ):
        yield f"## {title}: {len(found)} of {sum(map(len, ours))} timings\n"
        if found:
            yield "|model|rows x columns|case|step|ms|peer's ms|ratio|\n|-|-|-|-|-|-|-|"
            yield from (line for _, line in sorted(found))
            yield ""
    yield "## Every case, worst fit first\n"
    yield "|model|rows x columns|case|fit ms|fit ratio|predict ratio|one-row ratio|"
    yield "|-|-|-|-|-|-|-|"
    yield from (line for _, line in sorted(rows))


def table(folder, only):
    chosen = [case for case in cases() if only in str(case)]
    theirs = {str(case): [] for case in chosen}
    for peer in ("scikit-learn", "intelex"):
        suited = [case for case in chosen if peer in peers_of(case)]
        for case, times in zip(suited, measure_all(peer, suited), strict=True):
            theirs[str(case)].append(times)
    yield from lines(chosen, list(measure_all("mercer", chosen)), theirs)
