"""The warning for a target whose size the parameters do not suit."""

import warnings

import pytest
from sklearn.base import clone

from mercer import (
    SVR,
    GaussianProcessRegressor,
    KernelQuantileRegressor,
    LinearSVR,
    NuSVR,
    UselessFitWarning,
)
from mercer.kernels import RBF, White
from tests.conftest import regression_data


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (GaussianProcessRegressor(RBF() + White()), {"normalize_y": True}),
        (GaussianProcessRegressor(1.0 * RBF() + White()), {"normalize_y": True}),
        (KernelQuantileRegressor(), {"C": 1e5}),
        (KernelQuantileRegressor([0.1, 0.9], n_centers=20), {"C": 1e5}),
        (SVR(), {"C": 1e5}),
        (NuSVR(), {"C": 1e5}),
        (LinearSVR(), {"C": 1e5}),
    ],
    ids=repr,
)
def test_a_large_target_is_warned_of_until_it_suits(model, remedy):
    X, y = regression_data(80)
    with pytest.warns(UselessFitWarning, match="Scale the target"):
        model.fit(X, 1e5 * y)
    with warnings.catch_warnings(action="error", category=UselessFitWarning):
        model.fit(X, y)
        clone(model).set_params(**remedy).fit(X, 1e5 * y)
