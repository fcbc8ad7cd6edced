"""Badly scaled, shifted and degenerate data: a fit ends, stays finite, and reports truthfully."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from benchmarks.referee import judge_svr
from mercer import LSSVR, SVR, KernelRidge, UselessFitWarning
from tests.conftest import regression_data

REGRESSORS = [SVR, KernelRidge, LSSVR]


def fit_recording(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    return [str(warning.message) for warning in caught if warning.category is ConvergenceWarning]


def test_raw_rows_that_float32_cannot_tell_apart():
    X = np.array([[3.0, 200000], [4, 200000]])
    model = SVR(kernel="poly", degree=2, gamma=1, epsilon=0).fit(X, [-1, 1])
    assert_allclose(model.predict(X), [-1, 1], atol=1e-3)


@pytest.mark.parametrize("estimator", REGRESSORS)
def test_a_fit_that_cannot_converge_ends_and_names_scaling(estimator):
    X, y = regression_data(300)
    model = estimator(kernel="poly", degree=3, gamma=1)
    (message,) = fit_recording(model, 1e4 + 1e3 * X, y)
    assert "scaling" in message
    assert not model.report_.converged
    assert np.isfinite(model.predict(X)).all()


def test_near_duplicates_stop_and_the_report_tells_the_truth():
    random = np.random.default_rng(0)
    X = np.repeat(random.uniform(0, 3, (12, 4)), 30, axis=0) + 1e-5 * random.random((360, 4))
    y = random.standard_normal(360)
    model = SVR(kernel="poly", degree=4, gamma=1, C=500)
    messages = fit_recording(model, X, y)
    gap = judge_svr(model, X, y)[0]
    assert_allclose(model.report_.gap, gap, atol=1e-5)
    assert model.report_.converged == (gap <= 1e-3) == (not messages)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", REGRESSORS)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", "matern", "chi2", "cosine"])
@pytest.mark.parametrize("case", ["1e120", "1e300", "1e-200", "1e-160", "1e30"])
def test_extreme_values_give_a_finite_model_or_name_the_cause(estimator, kernel, case):
    X, y = regression_data(30)
    model, value = estimator(kernel=kernel), float(case)
    if case == "1e30":
        X = (1 + X) * value
        model.set_params(degree=12, gamma=1)
    else:
        X *= value > 1
        X[3, 2] = value
    try:
        outcome = np.append(model.fit(X, y).predict(X), model.dual_coef_)
    except ValueError as error:
        outcome = str(error)
    assert (
        "Scale the features" in outcome if isinstance(outcome, str) else np.isfinite(outcome).all()
    )


@pytest.mark.parametrize("limit", [{"max_iter": 3}, {"max_time": 0.05}])
@pytest.mark.parametrize("model", [SVR(C=1e4), LSSVR(1e-3), KernelRidge(1e-3, kernel="rbf")])
def test_limits_stop_a_hard_fit(model, limit):
    X, y = regression_data(9000, 8)
    model = type(model)(**{**model.get_params(), **limit})
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model.fit(X, y)
    assert not model.report_.converged
    assert model.report_.n_iter == limit.get("max_iter", model.report_.n_iter)
    assert np.isfinite(model.predict(X[:9])).all()


@pytest.mark.parametrize("estimator", REGRESSORS)
def test_a_kernel_near_the_identity_warns(estimator):
    X, y = regression_data(200, 6)
    with pytest.warns(UselessFitWarning, match="Scale the features"):
        estimator(kernel="rbf", gamma=1 / 6).fit(2500 * X, y)


@pytest.mark.parametrize("model", [LSSVR(), LSSVR(kernel="linear"), SVR(kernel="linear", tol=1e-8)])
def test_shifting_the_target_moves_only_the_intercept(model):
    X, y = regression_data(200)
    coef, intercept = model.fit(X, y).dual_coef_, model.intercept_
    model.fit(X, y + 100000)
    assert_allclose(model.dual_coef_, coef, atol=1e-6)
    assert_allclose(model.intercept_ - intercept, 100000, atol=1e-6, rtol=0)


def test_float32_points_far_from_the_origin():
    model = KernelRidge(kernel="rbf", gamma=1).fit(np.float32([[10000]]), [2])
    assert_allclose(model.predict(np.float32([[10001]])), 0.367879, atol=1e-6)


@pytest.mark.parametrize("estimator", REGRESSORS)
@pytest.mark.parametrize("width", [3, 40])
def test_shifting_all_rows_changes_no_prediction(estimator, width):
    X, y = regression_data(300, width)
    model = estimator(kernel="rbf", gamma=1 / width, tol=1e-8)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(X + 1e7, y).predict(X + 1e7), expected, atol=1e-6)


@pytest.mark.parametrize("estimator", [SVR, LSSVR])
@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        (np.full((5, 3), 0.1), [1, 2, 3, 4, 5], 3),
        ([[1.0, 2]], [7], 7),
        ([[1.0], [2], [3]], [4, 4, 4], 4),
        ([[0.0], [0], [0], [9], [9], [9]], [1, 2, 3, 1, 2, 3], 2),
    ],
)
def test_degenerate_data_gives_a_sensible_model(estimator, X, y, expected):
    assert_allclose(estimator().fit(X, y).predict(X), expected, atol=0.11)


@pytest.mark.parametrize("n_rows", [400, 1700])
def test_a_polynomial_kernel_that_swamps_alpha_still_fits(n_rows):
    X, y = regression_data(n_rows)
    X *= [1e3, 1, 1, 1e5, 1e4]
    with pytest.warns(ConvergenceWarning, match="scaling"):
        assert KernelRidge(kernel="poly").fit(X, y).score(X, y) > 0.4
