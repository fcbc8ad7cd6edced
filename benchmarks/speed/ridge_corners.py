"""Times KernelRidge on cases where a low-rank preconditioner is not enough."""

from functools import partial

import numpy as np
from sklearn import kernel_ridge
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.datasets import Data, load
from benchmarks.measure import side_by_side
from benchmarks.processes import logging_failure
from mercer import KernelRidge

CASES = [
    (Data("kin8nm", 4000), 50, {"kernel": "rbf", "alpha": 1}),
    (Data("elevators", 4000), 100, {"kernel": "rbf", "alpha": 1}),
    (Data("elevators", 5000), 200, {"kernel": "rbf", "alpha": 0.1}),
    (Data("elevators", 4000), 1, {"kernel": "laplacian", "alpha": 0.001}),
    (Data("elevators", 10_000), 1, {"kernel": "laplacian", "alpha": 0.001}),
    (Data("pol", 10_000), 1, {"kernel": "laplacian", "alpha": 0.001}),
    (Data("california_housing", 10_000), 1, {"kernel": "matern", "alpha": 0.001}),
    (Data("california_housing", 10_000), 1, {"kernel": "learned", "alpha": 1}),
    (Data("elevators", 10_000), 1, {"kernel": "learned", "alpha": 1}),
    (Data("elevators", 10_000), 1, {"kernel": "learned", "alpha": 0.001}),
    (Data("ijcnn1", 43_000), 1, {"kernel": "rbf", "alpha": 1, "n_centers": 1400}),
]
SECONDS = 1.5


def _peer(X, gamma, kernel, alpha, n_centers=None):
    if n_centers:
        features = Nystroem(kernel, gamma=gamma, n_components=n_centers, random_state=0)
        return make_pipeline(features, Ridge(alpha, fit_intercept=False))
    if kernel == "matern":
        kernel = Matern((2 * gamma) ** -0.5)
    if callable(kernel):
        matrix = FunctionTransformer(lambda rows: kernel(rows, X))
        return make_pipeline(matrix, kernel_ridge.KernelRidge(alpha, kernel="precomputed"))
    return kernel_ridge.KernelRidge(alpha, kernel=kernel, gamma=gamma)


def _sinusoidal_targets(X, n_targets):
    random = np.random.default_rng(0)
    phases = X @ random.standard_normal((X.shape[1], n_targets)) / X.shape[1] ** 0.5
    return np.sin(phases) + random.normal(0, 0.3, phases.shape)


def _measure(folder, data, n_targets, settings):
    X, y, _, _ = load(folder, data, is_regression=True)
    y = y if n_targets == 1 else _sinusoidal_targets(X, n_targets)
    gamma = 1 / X.shape[1]
    if settings["kernel"] == "learned":
        settings = settings | {"kernel": KernelRidge(kernel="learned").fit(X, y).kernel_}
        model = KernelRidge(**settings)
    else:
        model = KernelRidge(gamma=gamma, **settings)
    fits = (partial(each.fit, X, y) for each in (_peer(X, gamma, **settings), model))
    theirs, ours = side_by_side(*fits, seconds=SECONDS)
    assert model.report_.converged
    return X.shape, model.report_, ours, theirs


def table(folder, only):
    yield (
        "gamma is 1 / columns. With `n_centers` the peer is `Nystroem` and `Ridge`. A learnt "
        "kernel is learnt beforehand, and Mercer computes the peer's matrix of it.\n"
    )
    yield "|data|rows x columns|targets|settings|method|steps|Mercer s|scikit-learn s|ratio|"
    yield "|-" * 9 + "|"
    for data, n_targets, settings in CASES:
        description = ", ".join(f"{key}={value}" for key, value in settings.items())
        label = f"{data.name} {description}"
        if only not in label:
            continue
        with logging_failure(label):
            (n_rows, width), report, ours, theirs = _measure(folder, data, n_targets, settings)
            yield (
                f"|{data.name}|{n_rows:,} x {width}|{n_targets}|{description}|{report.solver}|"
                f"{report.n_iter}|{ours:.3g}|{theirs:.3g}|{theirs / ours:.1f}|"
            )
