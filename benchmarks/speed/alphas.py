"""Times the selection of alpha for each target, against himalaya and scikit-learn."""

import warnings
from functools import partial

import numpy as np
from sklearn import linear_model
from sklearn.metrics import r2_score

from benchmarks.measure import side_by_side
from benchmarks.processes import logging_failure
from mercer import KernelRidgeCV, RidgeCV

N_ALPHAS, TEST_ROWS = 20, 500


def responses(n_rows, width, n_targets):
    """Return float32 X, y, X_test, y_test from 30 latent factors, with weak to strong signals."""
    random = np.random.default_rng(0)
    normal = partial(random.standard_normal, dtype=np.float32)
    factors = normal((n_rows + TEST_ROWS, 30))
    X = factors @ normal((30, width)) / 30**0.5 + normal((len(factors), width))
    strengths = np.geomspace(5, 0.1, n_targets, dtype=np.float32)
    y = np.tanh(factors @ normal((30, n_targets)) / 30**0.5) * strengths
    y += normal(y.shape)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def _kernel_pair(kernel, width):
    from himalaya import kernel_ridge

    alphas = np.logspace(1, 7, N_ALPHAS) if kernel == "linear" else np.logspace(-3, 3, N_ALPHAS)
    shape = {} if kernel == "linear" else {"gamma": 0.25 / width}
    return (
        KernelRidgeCV(alphas, kernel=kernel, alpha_per_target=True, **shape),
        kernel_ridge.KernelRidgeCV(alphas, kernel=kernel, kernel_params=shape),
    )


def _linear_pair(kernel, width):
    alphas = np.logspace(-1, 5, N_ALPHAS)
    return RidgeCV(alphas, alpha_per_target=True), linear_model.RidgeCV(
        alphas, alpha_per_target=True
    )


CASES = [
    ("RidgeCV", _linear_pair, "linear", (200, 10, 1)),
    ("RidgeCV", _linear_pair, "linear", (50_000, 50, 1)),
    ("RidgeCV", _linear_pair, "linear", (5000, 300, 100)),
    ("RidgeCV", _linear_pair, "linear", (800, 3000, 100)),
    ("KernelRidgeCV", _kernel_pair, "linear", (3000, 4000, 5000)),
    ("KernelRidgeCV", _kernel_pair, "rbf", (3000, 100, 5000)),
]


def _cells(models, shape):
    X, y, X_test, y_test = responses(*shape)
    with warnings.catch_warnings(action="ignore"):
        for model in models:
            model.fit(X[:300], y[:300, :100])
        ours, theirs = side_by_side(*(partial(model.fit, X, y) for model in models))
        scores = [f"{r2_score(y_test, model.predict(X_test)):.4f}" for model in models]
    return f"{ours:.3g}|{theirs:.3g}|{theirs / ours:.1f}|{'|'.join(scores)}"


def table(folder, only):
    yield (
        f"{N_ALPHAS} alphas, on generated data. `RidgeCV`'s peer is scikit-learn.\n"
        "`KernelRidgeCV`'s is himalaya, in float32 with five folds; Mercer leaves out each row.\n"
    )
    yield "|model|kernel|rows x columns|targets|Mercer s|peer s|ratio|Mercer's test R2|peer's|"
    yield "|-" * 9 + "|"
    for name, pair_of, kernel, (n_rows, width, n_targets) in CASES:
        label = f"{name}|{kernel}|{n_rows:,} x {width:,}|{n_targets:,}"
        if only in label:
            with logging_failure(label):
                yield f"|{label}|{_cells(pair_of(kernel, width), (n_rows, width, n_targets))}|"
