"""One outlying target neither loosens an exact fit's certificate nor stands in its way."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks import referee
from mercer import LSSVR, SVR, KernelRidge, NuSVR
from tests.conftest import regression_data


def with_first(y, value):
    return np.append(value, y[1:])


@pytest.mark.parametrize("outlier", [1e9, -1e30])
@pytest.mark.parametrize("unit", [1, 1e-4])
@pytest.mark.parametrize("estimator", [SVR, NuSVR])
def test_a_tube_is_that_of_a_mild_outlier(estimator, unit, outlier):
    X, y = regression_data(200)
    options = {"epsilon": 0.1 * unit} if estimator is SVR else {}
    mild = estimator(C=10 * unit, **options).fit(X, unit * with_first(y, 100 * np.sign(outlier)))
    model = estimator(C=10 * unit, **options).fit(X, unit * with_first(y, outlier))
    np.testing.assert_allclose(model.predict(X), mild.predict(X), atol=5e-3 * unit)


@pytest.mark.parametrize("C", [1, 1e7, 1e10])
def test_an_outlying_target_is_followed_as_far_as_c_allows(C):
    X, y = regression_data(40)
    y = with_first(y, 1e8)
    model = SVR(C=C, gamma=5).fit(X, y)
    gap, objective = referee.judge_svr(model, X, y)
    assert gap <= 1e-3
    assert model.report_.objective == pytest.approx(objective, rel=1e-9)


def far_apart_rows():
    X = np.random.default_rng(0).uniform(0, 200, (1200, 1))
    return X, with_first(np.sin(X[:, 0]), 1e7)


def test_kernel_ridge_is_accurate_far_from_an_outlying_target():
    X, y = far_apart_rows()
    model = KernelRidge(kernel="rbf", gamma=0.3, alpha=10).fit(X, y)
    assert model.report_.solver == "conjugate_gradients"
    kernel = rbf_kernel(X, gamma=0.3)
    expected = kernel @ np.linalg.solve(kernel + 10 * np.eye(len(y)), y)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5, rtol=1e-9)


def test_kernel_ridge_that_is_stopped_is_not_certified_by_an_outlying_target():
    X, y = far_apart_rows()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = LSSVR(gamma=0.3, alpha=10, tol=1e-2, max_iter=3).fit(X, y)
    assert model.report_.gap < 1e-2
