"""Measures Tuned: on a grid beside GridSearchCV, and on raw data with no options."""

import warnings
from functools import partial

import numpy as np
from sklearn.base import is_regressor
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from benchmarks import contenders, datasets
from benchmarks.datasets import Data
from benchmarks.measure import TIME_LIMIT, one_run
from benchmarks.processes import isolated, results_of, surviving
from benchmarks.suites import BOTH, SKLEARN, Case
from mercer import SVC, SVR, Tuned

REGRESSION = ["kin8nm", "cpu_act", "power_plant", "california_housing"]
CLASSES = ["magic", "spambase", "ijcnn1", "letter"]
GRID_CASES = [
    ("SVR", [*REGRESSION, "views"], BOTH),
    ("SVC", [*CLASSES, "view_signs"], BOTH),
    ("KernelRidge", REGRESSION, SKLEARN),
]
RAW_REGRESSION = [
    *("tecator", "permeability", "concrete", "abalone", "kin8nm", "cpusmall", "cpu_act"),
    *("power_plant", "naval", "ailerons", "pol", "elevators", "bike_hourly", "california_housing"),
]
RAW_CLASSES = ["spambase", "mnist_5k", "magic", "letter"]
FOLDS = KFold(5, shuffle=True, random_state=0)


def _timed(model, X, y):
    with warnings.catch_warnings(action="ignore"):
        return one_run(partial(model.fit, X, y))


def _search(library, case, folder, pipe):
    estimator = contenders.build(library, case, 1)[0]
    X, y, X_more, y_more = datasets.load(folder, case.data, case.model != "SVC")
    X, y = (np.concatenate(parts)[: case.data.max_rows] for parts in ((X, X_more), (y, y_more)))
    if case.model == "SVC":
        estimator.set_params(break_ties=False)
    strength = {"C": [0.3, 1, 3, 10, 30]}
    if case.model == "KernelRidge":
        strength = {"alpha": [0.01, 0.03, 0.1, 1, 10]}
    grid = strength | {"gamma": [factor / X.shape[1] for factor in (0.25, 0.5, 1, 2)]}
    if library == "mercer":
        search = Tuned(estimator, grid, FOLDS, scale=False)
    else:  # intelex has threads of its own.
        search = GridSearchCV(
            estimator, grid, cv=FOLDS, n_jobs=2 if library == "scikit-learn" else 1
        )
    # The warm-up starts GridSearchCV's processes. intelex has none, and is slow on each fit.
    (estimator if library == "intelex" else search).fit(X[:200], y[:200])
    pipe.send(X.shape)
    pipe.send((_timed(search, X, y), search.cv_results_["mean_test_score"]))


def _grid_rows(case, folder):
    for library in filter(contenders.is_installed, ("mercer", *case.peers)):
        with isolated(_search, library, case, folder) as pipe:
            n_rows, width = pipe.recv()
            is_done = pipe.poll(None if library == "mercer" else TIME_LIMIT)
            seconds, scores = pipe.recv() if is_done else (TIME_LIMIT, None)
        if library == "mercer":
            our_seconds, our_scores = seconds, scores
            yield f"|{case.data.name}|{n_rows:,} x {width}|{case.model}|mercer|{seconds:.2f}|||"
        elif not is_done:
            yield f"||||{library}|>{seconds}|>{seconds / our_seconds:.1f}||"
        else:
            differs = np.abs(scores - our_scores).max()
            yield f"||||{library}|{seconds:.1f}|{seconds / our_seconds:.1f}|{differs:.0e}|"


def grid(folder, only):
    yield "|data|rows x columns|model|library|seconds|ratio|scores differ by|\n|-|-|-|-|-|-|-|"
    for model, names, peers in GRID_CASES:
        for name in (name for name in names if only in f"{name} {model}"):
            with surviving(f"{name} {model}"):
                yield from _grid_rows(Case(model, model, Data(name, 4000), peers), folder)


def _raw_names(only):
    return [name for name in RAW_REGRESSION + RAW_CLASSES if only in name]


def _raw_set(folder, name, max_rows):
    model = SVR() if name in RAW_REGRESSION else SVC()
    return model, *datasets.split(folder, Data(name, max_rows), is_regressor(model))


def _raw_cells(folder, name):
    model, X, y, X_test, y_test = _raw_set(folder, name, 20_000)
    tuned, intervals = Tuned(model), "|"
    seconds = _timed(tuned, X, y)
    if is_regressor(model):
        lower, upper = tuned.predict_interval(X_test).T
        errors = np.abs(tuned.out_of_fold_ - y[tuned.held_out_rows_])
        level = min(1, 0.9 * (1 + 1 / len(errors)))
        constant = 2 * np.quantile(errors, level, method="inverted_cdf")
        covered = np.mean((lower <= y_test) & (y_test <= upper))
        intervals = f"{covered:.1%}|{np.mean(upper - lower) / constant:.2f}"
    score = tuned.score(X_test, y_test)
    return f"{len(y):,} x {X.shape[1]:,}|{seconds:.1f}|{score:.4f}|{intervals}"


def raw(folder, only):
    yield "|data|rows x columns|seconds|test score|90% intervals cover|width over constant|"
    yield "|-|-|-|-|-|-|"
    for name in _raw_names(only):
        with surviving(name):
            yield f"|{name}|{_raw_cells(folder, name)}|"


def _quality_cells(folder, name):
    model, X, y, X_test, y_test = _raw_set(folder, name, 4000)
    ours, scaler = Tuned(model).fit(X, y).score(X_test, y_test), StandardScaler().fit(X)
    shift, unit = (y.mean(), y.std()) if is_regressor(model) else (0, 1)
    gammas = list(4.0 ** np.arange(-4, 3) / X.shape[1])
    candidates = {"C": [0.1, 1, 10, 100, 1000], "gamma": gammas}
    folds = KFold(3, shuffle=True, random_state=0)
    search = Tuned(model.set_params(max_iter=150), candidates, folds, scale=False)
    search.fit(scaler.transform(X), (y - shift) / unit)
    theirs = search.score(scaler.transform(X_test), (y_test - shift) / unit)
    return f"{len(y):,}|{ours:.4f}|{theirs:.4f}|{ours - theirs:+.4f}"


def wide_grid(folder, only):
    yield "|data|rows|Tuned's test score|the grid's|difference|\n|-|-|-|-|-|"
    for name, cells in results_of(partial(_quality_cells, folder), _raw_names(only)):
        yield f"|{name}|{cells}|"


TABLES = {"tuned_grid": grid, "tuned_raw": raw, "tuned_quality": wide_grid}
