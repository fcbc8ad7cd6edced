import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from mercer.cli.main import run
from mercer.ensemble.members import default_members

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


def houses(n_rows=120, seed=0):
    """A raw table: an identifier, numbers with gaps, a category, a date, and two targets."""
    random = np.random.default_rng(seed)
    area, zone = random.uniform(400, 3000, n_rows).round(1), random.integers(0, 3, n_rows)
    price = (area / 10 + 40 * zone + random.normal(0, 8, n_rows)).round(2)
    return pd.DataFrame(
        {
            "id": 1000 + 7 * np.arange(n_rows),
            "area": area,
            "age": np.where(np.arange(n_rows) % 17 == 3, np.nan, random.integers(1, 90, n_rows)),
            "zone": np.array(["north", "south", "old town"])[zone],
            "sold": pd.Timestamp("2023-01-14")
            + pd.to_timedelta(random.integers(0, 600, n_rows), "D"),
            "grade": np.where(price > 220, "high", np.where(price > 140, "mid", "low")),
            "price": price,
        }
    )


def policies(n_rows, seed=0):
    """Return a frame of insurance policies, and their claims, which fall with the age."""
    random = np.random.default_rng(seed)
    age, years = random.uniform(18, 80, n_rows), random.uniform(0.1, 2, n_rows)
    town, make = random.integers(0, 50, (2, n_rows))
    rate = np.exp(1 - age / 30 + 0.5 * np.sin(town) + 0.5 * np.sin(make))
    X = pd.DataFrame({"age": age, "years": years, "town": town, "make": make})
    X = X.assign(town=X["town"].map("town {}".format), make=X["make"].map("make {}".format))
    return X, random.poisson(rate * years)


def _changed_members(chosen, of_kernel, likelihood):
    return [
        replace(member, kernel=replace(member.kernel, **of_kernel))
        for member in default_members(likelihood)[chosen]
    ]


def some_members(start=0, stop=None, **of_kernel):
    """Return an ensemble's ``members``: some of the default ones, with changed settings."""
    return partial(_changed_members, slice(start, stop), of_kernel)


def with_ensemble(model, members, n_folds=1, **parameters):
    """Give a MercerRegressor or MercerClassifier a quicker ensemble."""
    ensemble = clone(model._ensemble)
    model._ensemble = ensemble.set_params(members=members, n_folds=n_folds, **parameters)
    return model


@pytest.fixture
def mercer_command(capfd, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def call(*words, code=0):
        with warnings.catch_warnings(action="default", category=UserWarning):
            returned = run(list(map(str, words)))
        out, err = capfd.readouterr()
        assert returned == code, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def data_file():
    def find(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"needs {name} in ../shared/data")
        return SHARED_DATA / name

    return find


@pytest.fixture(autouse=True)
def seeded_references():
    """scikit-learn's references draw from NumPy's global state, and some draws never converge."""
    np.random.seed(0)  # noqa: NPY002
