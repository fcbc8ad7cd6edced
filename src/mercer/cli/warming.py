"""``mercer warm``: compiles ahead of time, by fitting each kind of model to generated rows."""

import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier

import mercer
from mercer.cli.printing import say
from mercer.kernels import RBF, White

Case = tuple[Any, Any, Any]
"""A model, with its X and y."""


def _rows(n_rows: int, n_columns: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    return X, np.sin(X[:, 0]) + X[:, 1] + random.normal(0, 0.5, n_rows)


def _classes(y: Any, n_classes: int) -> Any:
    return np.argsort(np.argsort(y)) * n_classes // len(y)


def _default_models() -> Iterator[Case]:
    X, y = _rows(300, 4)
    notes = [f"{'good' if value > 0 else 'poor'} value, says user {k}" for k, value in enumerate(y)]
    table = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 0, "a", "b"), note=notes)
    yield mercer.MercerRegressor(), table, y
    yield mercer.MercerClassifier(), table, _classes(y, 3)


def _for_each_target(models: list[Any], X: Any, y: Any) -> Iterator[Case]:
    for model in models:
        for target in [_classes(y, k) for k in (2, 3, 20)] if is_classifier(model) else [y]:
            yield clone(model), X, target


def _kernel_models() -> Iterator[Case]:
    grid = {"C": [1.0, 2.0, 4.0]}
    models = [
        *(mercer.SVR(), mercer.NuSVR(), mercer.SVR(n_centers=20), mercer.KernelRidge()),
        *(
            mercer.SVC(probability=True),
            mercer.NuSVC(),
            mercer.SVC(kernel="linear"),
            mercer.LSSVC(),
        ),
        *(mercer.SVC(tol=1e-9, probability=True), mercer.KernelLogisticRegression()),
        *(mercer.Tuned(mercer.SVR(), grid), mercer.Tuned(mercer.SVC(), grid)),
    ]
    # Wide rows are solved on a stored matrix, and mostly constant columns have their own path.
    X, y = _rows(400, 300)
    for rows in (X[:, :4], X, 1.0 * (X > 1.5)):
        yield from _for_each_target(models, rows, y)
    for rows in (X[:, :4], X):
        yield from _for_each_target([mercer.SVR(tol=1e-9), mercer.SVC(C=1e4)], rows, y)
    precomputed = [mercer.SVR(kernel="precomputed"), mercer.SVC(kernel="precomputed")]
    yield from _for_each_target(precomputed, X @ X.T / 300, y)
    X = X[:, :4]
    yield mercer.GaussianProcessRegressor(RBF(np.ones(4)) + White()), X[:50], y[:50]
    X, y = _rows(6000, 4)
    yield from _for_each_target([mercer.SVR(), mercer.SVC(probability=True)], X, y)


def _linear_models() -> Iterator[Case]:
    models = [
        *(mercer.Ridge(), mercer.Ridge(positive=True), mercer.LinearSVR(), mercer.Perceptron()),
        *(mercer.LinearSVC(), mercer.LinearSVC(loss="hinge"), mercer.LinearSVC(penalty="l1")),
        mercer.LinearSVC(multi_class="crammer_singer"),
        *(mercer.LogisticRegression(), mercer.LogisticRegression(l1_ratio=1)),
    ]
    yield from _for_each_target(models, *_rows(2000, 10))
    X, y = _rows(300, 1500)
    yield from _for_each_target(models, X, y)
    for index_type in (np.int32, np.int64):
        rows = sparse.csr_array(X * (X > 2))
        rows.indices, rows.indptr = rows.indices.astype(index_type), rows.indptr.astype(index_type)
        yield from _for_each_target(models, rows, y)


GROUPS = {"default": _default_models, "kernel": _kernel_models, "linear": _linear_models}


def warm(options: Namespace) -> None:
    """Fill the cache of compiled code."""
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for name, cases in GROUPS.items():
            if not options.quiet:
                say(f"Preparing the {name} models.")
            for model, X, y in cases():
                model.fit(X, y).predict(X)
                model.predict(X[:1])
    if not options.quiet:
        say(f"The compiled code is ready, after {time.perf_counter() - started:.0f} s.")
