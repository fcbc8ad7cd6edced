"""Measures Tuned with no options on raw data: time, test score and intervals."""

import warnings
from functools import partial

import numpy as np
from sklearn.base import is_regressor
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets
from benchmarks.datasets import Data
from benchmarks.measure import one_run
from benchmarks.processes import logging_failure, parallel_results
from mercer import SVC, SVR, Tuned

RAW_REGRESSION = [
    *("tecator", "permeability", "concrete", "abalone", "kin8nm", "cpusmall", "cpu_act"),
    *("power_plant", "naval", "ailerons", "pol", "elevators", "bike_hourly", "california_housing"),
]
RAW_CLASSES = ["spambase", "mnist_5k", "magic", "letter"]


def _timed(model, X, y):
    with warnings.catch_warnings(action="ignore"):
        return one_run(partial(model.fit, X, y))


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
        with logging_failure(name):
            yield f"|{name}|{_raw_cells(folder, name)}|"


def _quality_cells(folder, name):
    model, X, y, X_test, y_test = _raw_set(folder, name, 4000)
    ours, scaler = Tuned(model).fit(X, y).score(X_test, y_test), StandardScaler().fit(X)
    shift, unit = (y.mean(), y.std()) if is_regressor(model) else (0, 1)
    gammas = list(4.0 ** np.arange(-4, 3) / X.shape[1])
    candidates = {"C": [0.1, 1, 10, 100, 1000], "gamma": gammas}
    folds = KFold(3, shuffle=True, random_state=0)
    search = Tuned(model.set_params(max_iter=150), candidates, folds, scale=False, clean=False)
    search.fit(scaler.transform(X), (y - shift) / unit)
    theirs = search.score(scaler.transform(X_test), (y_test - shift) / unit)
    return f"{len(y):,}|{ours:.4f}|{theirs:.4f}|{ours - theirs:+.4f}"


def wide_grid(folder, only):
    yield "|data|rows|Tuned's test score|the grid's|difference|\n|-|-|-|-|-|"
    for name, cells in parallel_results(partial(_quality_cells, folder), _raw_names(only)):
        yield f"|{name}|{cells}|"


TABLES = {"tuned_raw": raw, "tuned_quality": wide_grid}
