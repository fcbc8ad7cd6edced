from pathlib import Path

import numpy as np
import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def regression_data(n_rows, n_features=5, seed=0, noise=0.2):
    """Non-negative features, so that every kernel takes them, and a smooth noisy target."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, 2, (n_rows, n_features)) * (random.random((n_rows, n_features)) < 0.7)
    y = np.sin(2 * X[:, 0]) + X[:, -1] ** 2 / 2 + noise * random.standard_normal(n_rows)
    return X, y


def class_data(n_rows, n_classes=3, n_features=5, seed=0):
    """Overlapping classes, in non-negative features."""
    X, y = regression_data(n_rows, n_features, seed, noise=0.3)
    return X, np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]))


@pytest.fixture
def data_file():
    def find(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"needs {name} in ../shared/data")
        return SHARED_DATA / name

    return find
