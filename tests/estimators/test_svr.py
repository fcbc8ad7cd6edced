import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_regression
from sklearn.exceptions import ConvergenceWarning

from benchmarks.referee import judge_svr, kernel_matrix
from mercer import SVR, NuSVR, UselessFitWarning
from tests.conftest import regression_data

KERNELS = ["linear", "poly", "rbf", "laplacian", "matern", "chi2", "additive_chi2", "cosine"]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("weighted", [False, True])
def test_matches_libsvm(kernel, container, weighted):
    X, y = regression_data(300)
    weights = np.random.default_rng(1).uniform(0.2, 3, 300) if weighted else np.ones(300)
    model = SVR(kernel=kernel, gamma=0.3, coef0=1, C=2, tol=1e-7).fit(container(X), y, weights)
    K = kernel_matrix(model, X, X)
    reference = svm.SVR(kernel="precomputed", C=2, tol=1e-7).fit(K, y, weights)
    beta = reference.dual_coef_[0]
    vectors = np.ix_(reference.support_, reference.support_)
    optimum = beta @ K[vectors] @ beta / 2 - y[reference.support_] @ beta + 0.1 * abs(beta).sum()
    gap, objective = judge_svr(model, X, y, weights)
    assert model.report_.converged
    assert gap <= 1e-7
    assert_allclose(model.report_.gap, gap, atol=1e-10)
    assert_allclose([objective, model.report_.objective], optimum, rtol=1e-7)
    assert_allclose(model.predict(container(X)), reference.predict(K), atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_default_gamma_and_attributes_match_scikit_learn(kernel):
    X, y = regression_data(200)
    model = SVR(kernel=kernel, tol=1e-8).fit(X, y)
    reference = svm.SVR(kernel=kernel, tol=1e-8).fit(X, y)
    assert_array_equal(model.support_, reference.support_)
    assert_array_equal(model.support_vectors_, reference.support_vectors_)
    assert_allclose(model.dual_coef_, reference.dual_coef_, atol=2e-3)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-4)
    if kernel == "linear":
        assert_allclose(model.coef_, reference.coef_, atol=1e-4)
    else:
        assert not hasattr(model, "coef_")


def test_an_indefinite_kernel_reaches_a_stationary_point():
    X, y = regression_data(700)
    model = SVR(kernel="sigmoid", gamma=0.5, coef0=-1).fit(X, y)
    assert judge_svr(model, X, y)[0] <= 1e-3


@pytest.mark.parametrize("seed", range(24))
def test_random_problems_are_certified(seed):
    random = np.random.default_rng(seed)
    n_rows = int(random.choice([2, 31, 64, 65, 513, 1700, 2500]))
    X, y = regression_data(n_rows, int(random.choice([1, 4, 17, 150])), seed)
    y *= 10.0 ** random.integers(-6, 3)
    weights = random.integers(0, 4, n_rows) + (np.arange(n_rows) < 2)
    model = SVR(
        kernel=random.choice(["rbf", "laplacian", "matern", "poly"]).item(),
        gamma=random.uniform(0.1, 1) / X.shape[1],
        C=y.std() * 10 ** random.uniform(-2, 1.5),
        epsilon=y.std() * random.choice([0, 0.01, 0.3]),
    ).fit(X, y, weights)
    gap, objective = judge_svr(model, X, y, weights)
    assert gap <= 1e-3 * min(1, np.sqrt(np.cov(y, aweights=weights, ddof=0)))
    assert_allclose(model.report_.objective, objective, rtol=1e-8)


def test_many_targets_equal_separate_fits():
    X, y = regression_data(200)
    Y = np.column_stack([y, X[:, 1], -3 * y])
    model, singles = SVR().fit(X, Y), [SVR().fit(X, target) for target in Y.T]
    assert_allclose(model.predict(X).T, [single.predict(X) for single in singles], atol=1e-12)
    assert set(model.support_) == set().union(*(single.support_ for single in singles))
    assert model.dual_coef_.shape == (3, len(model.support_))
    assert model.report_.gap == max(single.report_.gap for single in singles)
    assert SVR().fit(X, y[:, None]).predict(X).shape == (200,)


@pytest.mark.parametrize("C", [3, 30, 40])
def test_a_warm_start_reaches_the_same_optimum(C):
    X, y = regression_data(1500)
    cold = SVR(C=C).fit(X, y)
    warm = SVR(C=30, warm_start=True).fit(X, y).set_params(C=C).fit(X, y)
    assert judge_svr(warm, X, y)[0] <= 1e-3
    assert_allclose(warm.report_.objective, cold.report_.objective, rtol=1e-5)
    if C == 30:
        assert warm.report_.n_iter == 0
    assert warm.fit(X[:99], y[:99]).report_.converged


def test_a_cache_too_small_for_all_rows_changes_nothing():
    X, y = regression_data(3000, 200)
    model = SVR(cache_size=30).fit(X, y)
    assert judge_svr(model, X, y)[0] <= 1e-3


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
def test_a_nu_fit_that_is_stopped_early_is_about_as_good_as_a_constant(limit):
    X, y = regression_data(3000)
    with pytest.warns(ConvergenceWarning):
        model = NuSVR(**limit).fit(X, y)
    assert model.score(X, y) > -0.1


def test_a_nu_fit_of_a_constant_target_is_that_constant():
    X, _ = regression_data(300)
    model = NuSVR().fit(X, np.full(300, 3.0))
    assert model.report_.converged
    assert_allclose(model.predict(X), 3, atol=1e-9)


def test_a_noiseless_linear_target_with_large_coefficients():
    X, y = make_regression(1000, 150, n_informative=150, random_state=0)
    model = SVR(kernel="linear").fit(X, y)
    assert judge_svr(model, X, y)[0] <= 1e-3


def test_a_tube_that_holds_all_the_data_warns():
    X = np.linspace(0, 6, 100)[:, None]
    with pytest.warns(UselessFitWarning, match="tube holds all the data"):
        SVR().fit(X, 0.002 * np.sin(X[:, 0]))


def test_a_tiny_target_is_really_fitted():
    X = np.linspace(0, 6, 100)[:, None]
    y = 0.0004 * np.sin(X[:, 0])
    assert SVR(epsilon=0).fit(X, y).score(X, y) > 0.999


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_a_model_without_support_vectors(container):
    X = container(np.arange(8.0).reshape(4, 2))
    with pytest.warns(UselessFitWarning):
        model = SVR().fit(X, [5.00, 5.02, 5.03, 5.12])
    assert model.support_.size == 0
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), 5.06)
