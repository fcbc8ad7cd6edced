import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import d2_pinball_score
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from mercer import KernelQuantileRegressor, Tuned


def skewed(n_rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (n_rows, 2))
    return X, np.sin(3 * X[:, 0]) + (1.2 + X[:, 1]) * random.exponential(0.3, n_rows)


def convex_solution(features, y, costs, quantile):
    """Return the scores and the objective of the primal, posed with slack variables."""
    n_rows, width = features.shape
    prices = np.concatenate([np.zeros(width + 1), quantile * costs, (1 - quantile) * costs])
    is_weight = np.arange(len(prices)) < width
    rows = np.hstack([features, np.ones((n_rows, 1)), np.eye(n_rows), -np.eye(n_rows)])
    found = minimize(
        lambda x: (x[:width] @ x[:width] / 2 + prices @ x, is_weight * x + prices),
        np.zeros(len(prices)),
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * (width + 1) + [(0, None)] * (2 * n_rows),
        constraints={"type": "eq", "fun": lambda x: rows @ x - y, "jac": lambda x: rows},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return features @ found.x[:width] + found.x[width], found.fun


@pytest.mark.parametrize("settings", [{}, {"kernel": "linear"}, {"n_centers": 8}])
def test_each_quantile_is_the_solution_of_its_convex_problem(settings):
    X, y = skewed(25)
    weights, quantiles = np.random.default_rng(1).uniform(0.5, 2, 25), [0.15, 0.8]
    model = KernelQuantileRegressor(quantiles, C=3, gamma=2, tol=1e-9, **settings)
    model.fit(X, y, weights)
    features = X
    if model.kernel != "linear":
        centres = model.support_vectors_ if model.n_centers else X
        root = np.linalg.cholesky(rbf_kernel(centres, gamma=2))
        features = np.linalg.solve(root, rbf_kernel(centres, X, gamma=2)).T
    scores, objectives = zip(
        *(convex_solution(features, y, 3 * weights, each) for each in quantiles), strict=True
    )
    assert model.report_.converged
    assert_allclose(model.predict(X), np.sort(np.transpose(scores)), atol=1e-4)
    assert_allclose(abs(model.report_.objective), sum(objectives), rtol=1e-6)


def test_a_weak_penalty_gives_scikit_learns_linear_model():
    X, y = skewed(151)
    model = KernelQuantileRegressor(0.9, kernel="linear", C=1e5, tol=1e-9).fit(X, y)
    assert_allclose(model.coef_[0], QuantileRegressor(quantile=0.9, alpha=0).fit(X, y).coef_, 1e-4)
    assert not hasattr(model, "support_")


@pytest.mark.parametrize("settings", [{}, {"kernel": "linear"}, {"n_centers": 30}])
def test_the_right_share_of_a_long_tail_is_below_each_quantile(settings):
    X, y = skewed(1000)
    y = np.exp(6 * y)
    quantiles = [0.02, 0.5, 0.98]
    model = KernelQuantileRegressor(quantiles, **settings).fit(X, y)
    assert_allclose((y[:, None] < model.predict(X)).mean(axis=0), quantiles, atol=0.01)


def test_quantiles_that_would_cross_are_sorted(tmp_path):
    (X, y), (new, _) = skewed(60), skewed(300, seed=1)
    quantiles = [0.4, 0.5, 0.6]
    model = KernelQuantileRegressor(quantiles, C=50, tol=1e-8).fit(X, y)
    apart = [KernelQuantileRegressor(q, C=50, tol=1e-8).fit(X, y).predict(new) for q in quantiles]
    assert (np.diff(apart, axis=0) < -0.01).any()
    assert_allclose(model.predict(new), np.sort(np.transpose(apart)), atol=1e-5)
    mercer.save(model, tmp_path / "m")
    assert_array_equal(mercer.load(tmp_path / "m").predict(new), model.predict(new))
    assert model.set_params(warm_start=True).fit(X, y).report_.n_iter == 0


def test_shapes_and_refusals():
    X, y = skewed(30)
    assert KernelQuantileRegressor([0.3]).fit(X, y).predict(X).shape == (30, 1)
    assert KernelQuantileRegressor(0.3).fit(X, X).predict(X).shape == (30, 2)
    with pytest.raises(ValueError, match="need one target"):
        KernelQuantileRegressor([0.3, 0.6]).fit(X, X)
    for wrong in (0, 1, [], [0.6, 0.3], [0.3, 0.3], "half", [[0.5]], np.nan):
        with pytest.raises(ValueError, match="'quantile' parameter"):
            KernelQuantileRegressor(wrong).fit(X, y)


@pytest.mark.parametrize("quantile", [0.9, [0.1, 0.9]])
def test_tuned_judges_by_the_pinball_loss(quantile, tmp_path):
    (X, y), (new, actual) = skewed(200), skewed(1000, seed=1)
    tuned = Tuned(KernelQuantileRegressor(quantile), {"C": [1e-3, 2]}, cv=3).fit(X, 50 * y)
    highest = tuned.predict(new).reshape(1000, -1)[:, -1] / 50
    assert tuned.best_params_ == {"C": 2}
    assert abs(np.mean(actual < highest) - 0.9) < 0.05
    mercer.save(tuned, tmp_path / "m")
    score = mercer.load(tmp_path / "m").score(new, 50 * actual)
    assert abs(score - tuned.best_score_) < 0.15
    assert score == tuned.best_estimator_.score(new, 50 * actual)
    if quantile == 0.9:
        assert_allclose(score, d2_pinball_score(actual, highest, alpha=0.9))
