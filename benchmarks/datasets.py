"""Loads, shuffles, splits and standardises the data sets named in docs/benchmarks/README.md."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks import scratch

MAX_TEST_ROWS = 10_000


@dataclass(frozen=True)
class Data:
    """A data set (a file in the data folder or a key of ``GENERATORS``) and its training size."""

    name: str
    max_rows: int = 50_000
    positive: int | None = None
    """If set, the problem is binary: this class against the rest."""


def _latent_factors(n_rows, width):
    """Return X and a regression target, both noisy functions of 10 latent factors."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((n_rows, 10))
    X = factors @ random.standard_normal((10, width)) + random.standard_normal((n_rows, width))
    return X, np.sin(factors[:, 0]) + factors[:, 1] * factors[:, 2] + random.normal(0, 0.3, n_rows)


def _latent_factor_classes(n_rows, width):
    X, y = _latent_factors(n_rows, width)
    return X, (y > 0).astype(int)


def _blobs(n_rows, n_classes, spread):
    """Return balanced Gaussian classes in 20 columns: unit variance, centres of std ``spread``."""
    random, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    return random.normal(0, spread, (n_classes, 20))[y] + random.standard_normal((n_rows, 20)), y


def tall(n_rows):
    """Return X of shape (n_rows, 10) and a smooth, noisy regression target."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 10))
    return X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + X[:, 3] + random.normal(0, 0.3, n_rows)


def documents(n_rows):
    """Return sparse unit-norm rows of 30 Zipf draws from 100,000 words, and noisy linear labels."""
    random, width, length = np.random.default_rng(0), 100_000, 30
    words = (width ** random.random(n_rows * length)).astype(np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * length
    X = sparse.csr_matrix((np.log(words + 2.0), words, starts), (n_rows, width))
    X.sum_duplicates()
    X = normalize(X, copy=False)
    return X, (X @ random.standard_normal(width) + random.normal(0, 0.3, n_rows) > 0).astype(int)


GENERATORS = {
    "wide": partial(_latent_factors, width=1000),
    "views": partial(_latent_factors, width=50),
    "view_signs": partial(_latent_factor_classes, width=50),
    "10_classes": partial(_blobs, n_classes=10, spread=3),
    "400_classes": partial(_blobs, n_classes=400, spread=1.5),
    "tall": tall,
    "documents": documents,
}


def read(folder: Path, data: Data):
    """Return X and y of a whole data set."""
    if data.name in GENERATORS:
        return GENERATORS[data.name](data.max_rows * 5 // 4)
    if (folder / f"{data.name}.npz").exists():
        with np.load(folder / f"{data.name}.npz") as arrays:
            return arrays["X"], arrays["y"]
    X, y = load_svmlight_file(folder / f"{data.name}.libsvm.gz")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y


def split(folder: Path, data: Data, is_regression: bool):
    """Return unscaled X, y, X_test, y_test. Of several regression targets, the first is kept."""
    X, y = read(folder, data)
    if data.positive is not None:
        y = (y == data.positive).astype(int)
    y = y.reshape(len(y), -1)[:, 0] if is_regression else y
    order = np.random.default_rng(0).permutation(len(y))
    n_train = min(len(y) * 4 // 5, data.max_rows)
    train, test = order[:n_train], order[n_train : n_train + MAX_TEST_ROWS]
    return X[train], y[train], X[test], y[test]


def _standardised(folder, data, is_regression):
    X, y, X_test, y_test = split(folder, data, is_regression)
    if isinstance(X, np.ndarray):
        scaler = StandardScaler(copy=False).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if is_regression:
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    return X, y, X_test, y_test


def load(folder: Path, data: Data, is_regression: bool):
    """Return the split, standardised. Sparse rows are left as they are."""
    compute = partial(_standardised, folder, data, is_regression)
    return scratch.load_or_compute((data, is_regression), compute)
