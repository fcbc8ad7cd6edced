"""Measures Tuned: on a grid beside GridSearchCV, and on raw data with no options."""

import importlib.util
import time
import warnings

import numpy as np
from sklearn.base import is_regressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from benchmarks import contenders, datasets
from benchmarks.datasets import Data
from benchmarks.measure import TIME_LIMIT, isolated
from benchmarks.suites import BOTH, SKLEARN, Case
from mercer import SVC, SVR, Tuned

REGRESSION = ["kin8nm", "cpu_act", "power_plant", "california_housing"]
CLASSES = ["magic", "spambase", "ijcnn1", "letter"]
RAW_REGRESSION = [
    *("tecator", "permeability", "concrete", "abalone", "kin8nm", "cpusmall", "cpu_act"),
    *("power_plant", "naval", "ailerons", "pol", "elevators", "bike_hourly", "california_housing"),
]
RAW_CLASSES = ["spambase", "mnist_5k", "magic", "letter"]
FOLDS = KFold(5, shuffle=True, random_state=0)


def _timed(model, X, y):
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y)
    return time.perf_counter() - started


def _search(library, case, folder, pipe):
    estimator = contenders.build(library, case, 1)[0]
    X, y, X_more, y_more = datasets.load(folder, case.data, case.model != "SVC")
    X, y = (np.concatenate(parts)[: case.data.max_rows] for parts in ((X, X_more), (y, y_more)))
    if case.model == "SVC":
        estimator.set_params(break_ties=False)
    strength = (
        {"alpha": [0.01, 0.03, 0.1, 1, 10]}
        if case.model == "KernelRidge"
        else {"C": [0.3, 1, 3, 10, 30]}
    )
    grid = strength | {"gamma": [factor / X.shape[1] for factor in (0.25, 0.5, 1, 2)]}
    if library == "mercer":
        search = Tuned(estimator, grid, FOLDS, scale=False)
    else:  # intelex has threads of its own.
        search = GridSearchCV(
            estimator, grid, cv=FOLDS, n_jobs=2 if library == "scikit-learn" else 1
        )
    _timed(search, X[:200], y[:200])
    pipe.send(len(y))
    pipe.send((_timed(search, X, y), search.cv_results_["mean_test_score"]))


def grid(folder, only):
    yield "|data|rows|model|library|seconds|ratio|scores differ by|\n|-|-|-|-|-|-|-|"
    for model, names in (("SVR", REGRESSION), ("SVC", CLASSES), ("KernelRidge", REGRESSION)):
        for name in (name for name in names if only in f"{name} {model}"):
            case = Case(model, model, Data(name, 4000), SKLEARN if model == "KernelRidge" else BOTH)
            for library in ("mercer", *case.peers):
                if not importlib.util.find_spec(contenders.MODULES[library][0].partition(".")[0]):
                    continue
                with isolated(_search, library, case, folder) as pipe:
                    n_rows = pipe.recv()
                    seconds, scores = pipe.recv() if pipe.poll(TIME_LIMIT) else (TIME_LIMIT, None)
                if library == "mercer":
                    ours = seconds, scores
                    yield f"|{name}|{n_rows:,}|{model}|mercer|{seconds:.2f}|||"
                elif scores is None:
                    yield f"||||{library}|>{seconds}|>{seconds / ours[0]:.1f}||"
                else:
                    differs = np.abs(scores - ours[1]).max()
                    yield f"||||{library}|{seconds:.1f}|{seconds / ours[0]:.1f}|{differs:.0e}|"


def _raw_sets(folder, only, max_rows):
    for name in (name for name in RAW_REGRESSION + RAW_CLASSES if only in name):
        model = SVR() if name in RAW_REGRESSION else SVC()
        yield name, model, *datasets.split(folder, Data(name, max_rows), is_regressor(model))


def raw(folder, only):
    yield "|data|rows x columns|seconds|test score|90% intervals cover|width over constant|"
    yield "|-|-|-|-|-|-|"
    for name, model, X, y, X_test, y_test in _raw_sets(folder, only, 20_000):
        tuned, intervals = Tuned(model), "|"
        seconds = _timed(tuned, X, y)
        if is_regressor(model):
            lower, upper = tuned.predict_interval(X_test).T
            errors = np.abs(tuned.out_of_fold_ - y[tuned.held_out_rows_])
            constant = 2 * np.quantile(
                errors, min(1, 0.9 * (1 + 1 / len(errors))), method="inverted_cdf"
            )
            covered = np.mean((lower <= y_test) & (y_test <= upper))
            intervals = f"{covered:.1%}|{np.mean(upper - lower) / constant:.2f}"
        score = tuned.score(X_test, y_test)
        yield f"|{name}|{len(y):,} x {X.shape[1]:,}|{seconds:.1f}|{score:.4f}|{intervals}|"


def wide_grid(folder, only):
    yield "|data|rows|Tuned's test score|the grid's|difference|\n|-|-|-|-|-|"
    for name, model, X, y, X_test, y_test in _raw_sets(folder, only, 4000):
        tuned, scaler = Tuned(model), StandardScaler().fit(X)
        _timed(tuned, X, y)
        shift, unit = (y.mean(), y.std()) if is_regressor(model) else (0, 1)
        candidates = {
            "C": [0.1, 1, 10, 100, 1000],
            "gamma": list(4.0 ** np.arange(-4, 3) / X.shape[1]),
        }
        search = Tuned(
            model.set_params(max_iter=150),
            candidates,
            KFold(3, shuffle=True, random_state=0),
            scale=False,
        )
        _timed(search, scaler.transform(X), (y - shift) / unit)
        ours, theirs = (
            tuned.score(X_test, y_test),
            search.score(scaler.transform(X_test), (y_test - shift) / unit),
        )
        yield f"|{name}|{len(y):,}|{ours:.4f}|{theirs:.4f}|{ours - theirs:+.4f}|"


TABLES = {"tuned_grid": grid, "tuned_raw": raw, "tuned_quality": wide_grid}
