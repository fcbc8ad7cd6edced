import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning

from benchmarks.referee import judge_logistic, kernel_matrix
from mercer import KernelLogisticRegression
from tests.conftest import class_data


def minimise_directly(K, y, costs, has_intercept):
    """BFGS on the features of an eigendecomposition. Returns the objective and probabilities."""
    values, vectors = np.linalg.eigh(K)
    features = np.column_stack([vectors * np.sqrt(values.clip(0)), np.full(len(y), has_intercept)])
    one_hot = np.eye(y.max() + 1)[y]
    n_scores = 1 if y.max() == 1 else y.max() + 1

    def logs_at(flat):
        scores = features @ flat.reshape(-1, n_scores)
        return log_softmax(np.hstack([0 * scores, scores]) if n_scores == 1 else scores, axis=1)

    def objective(flat):
        logs, weights = logs_at(flat), np.append(flat[:-n_scores], np.zeros(n_scores))
        gradients = (costs[:, None] * (np.exp(logs) - one_hot))[:, -n_scores:]
        return weights @ weights / 2 - costs @ (one_hot * logs).sum(axis=1), weights + (
            features.T @ gradients
        ).ravel()

    start, options = np.zeros((len(y) + 1) * n_scores), {"ftol": 1e-15, "gtol": 1e-9}
    best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return best.fun, np.exp(logs_at(best.x))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear", "cosine"])
@pytest.mark.parametrize(("n_classes", "has_intercept"), [(2, True), (2, False), (4, True)])
def test_matches_a_direct_minimisation(kernel, n_classes, has_intercept):
    X, y = class_data(90, n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, 90)
    model = KernelLogisticRegression(5, kernel=kernel, fit_intercept=has_intercept)
    model.fit(sparse.csr_array(X), y, weights)
    objective, probabilities = minimise_directly(
        kernel_matrix(model, X, X), y, 5 * weights, has_intercept
    )
    assert_allclose(model.report_.objective, objective, rtol=1e-8)
    assert_allclose(model.predict_proba(X), probabilities, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_are_certified(seed):
    random = np.random.default_rng(seed)
    shape = (
        int(random.choice([8, 300, 1800])),
        int(random.choice([2, 5])),
        int(random.choice([2, 20, 200])),
    )
    X, y = class_data(*shape, seed)
    model = KernelLogisticRegression(
        10 ** random.uniform(-3, 3), kernel=["rbf", "matern"][seed % 2]
    )
    gap, objective = judge_logistic(model.fit(X, y), X, y)
    assert gap <= 1e-5
    assert_allclose(model.report_.objective, objective, rtol=1e-9)


@pytest.mark.parametrize("C", [0.03, 1, 1000])
@pytest.mark.parametrize("kernel", ["poly", "rbf"])
def test_a_kernel_that_the_factor_explains_entirely(kernel, C):
    X, y = class_data(300, 3, 2)
    X = np.round(X)
    assert judge_logistic(KernelLogisticRegression(C, kernel=kernel).fit(X, y), X, y)[0] <= 1e-5


def test_a_warm_start_at_the_solution_takes_no_step():
    X, y = class_data(300)
    model = KernelLogisticRegression(warm_start=True).fit(X, y)
    assert model.fit(X, y).report_.n_iter == 0
    assert judge_logistic(model.set_params(C=1.05).fit(X, y), X, y)[0] <= 1e-5


def test_an_indefinite_kernel_is_refused():
    with pytest.raises(ValueError, match="positive semi-definite"):
        KernelLogisticRegression(kernel="sigmoid", gamma=1, coef0=-1).fit(*class_data(200))


def test_a_fit_that_is_stopped_early_still_predicts_well():
    X, y = class_data(2000, 2)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = KernelLogisticRegression(1e3, max_iter=1).fit(X, y)
    assert model.score(X, y) > 0.85


def test_separable_wide_rows_at_a_large_c():
    X = np.round(np.random.default_rng(0).standard_normal((10, 30)))
    model = KernelLogisticRegression(4100, kernel="linear").fit(X, np.arange(10) % 2)
    assert judge_logistic(model, X, np.arange(10) % 2)[0] <= 1e-5


def test_a_wide_kernel_at_a_large_cost_outlasts_float32():
    X, y = class_data(300, 2)
    assert KernelLogisticRegression(4000, gamma=1e-3).fit(X, y).report_.converged
