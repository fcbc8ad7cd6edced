import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.exceptions import ConvergenceWarning

from benchmarks.referee import judge_ridge, kernel_matrix
from mercer import LSSVR, KernelRidge
from tests.conftest import regression_data

KERNELS = ["linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "additive_chi2", "cosine"]


def solve_directly(K, y, alpha, weights, has_intercept):
    n_rows = len(y)
    system = np.ones((n_rows + 1, n_rows + 1))
    system[:-1, :-1], system[-1, -1] = K + np.diag(alpha / weights), 0
    if not has_intercept:
        return K @ np.linalg.solve(system[:-1, :-1], y)
    solution = np.linalg.solve(system, np.append(y, 0))
    return K @ solution[:-1] + solution[-1]


@pytest.mark.filterwarnings("ignore:Singular matrix in solving dual problem")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n_rows", "container"), [(150, sparse.csr_matrix), (1100, np.asarray)])
def test_matches_scikit_learn(kernel, n_rows, container):
    X, y = regression_data(n_rows)
    weights, new = np.random.default_rng(1).uniform(0.2, 3, n_rows), regression_data(50, seed=2)[0]
    model = KernelRidge(0.5, kernel=kernel, gamma=0.3).fit(container(X), y, weights)
    reference = kernel_ridge.KernelRidge(0.5, kernel=kernel, gamma=0.3).fit(X, y, weights)
    assert_allclose(model.predict(container(new)), reference.predict(new), atol=1e-5 * y.std())
    gap, objective = judge_ridge(model, X, y, weights)
    assert_allclose(model.report_.gap, gap, atol=1e-10)
    assert_allclose(model.report_.objective, objective, rtol=1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_random_problems_match_a_direct_solve(seed):
    random = np.random.default_rng(seed)
    n_rows = int(random.choice([1, 129, 950, 2100]))
    X, y = regression_data(n_rows, int(random.choice([1, 4, 17, 150])), seed)
    y = (y + random.choice([0, 100])) * 10.0 ** random.integers(-9, 9)
    weights, alpha = 10 ** random.uniform(-1, 1, n_rows), 10 ** random.uniform(-3, 2)
    model = LSSVR(
        alpha,
        kernel=random.choice(["rbf", "laplacian", "matern", "poly"]).item(),
        gamma=random.uniform(0.1, 1) / X.shape[1],
        fit_intercept=bool(seed % 2),
    ).fit(X, y, weights)
    expected = solve_directly(kernel_matrix(model, X, X), y, alpha, weights, seed % 2)
    assert_allclose(model.predict(X), expected, atol=1e-5 * y.std(), rtol=1e-12)


@pytest.mark.parametrize(
    ("alpha", "cache_size", "solver"),
    [(1, None, "conjugate_gradients"), (1e-5, None, "cholesky"), (1e-3, 16, "conjugate_gradients")],
)
def test_each_solver_is_chosen_where_it_suits(alpha, cache_size, solver):
    X, y = regression_data(2600, 8)
    model = LSSVR(alpha, cache_size=cache_size).fit(X, y)
    assert model.report_.solver == solver
    assert judge_ridge(model, X, y)[0] <= 1e-7
    assert abs(model.dual_coef_.sum()) < 1e-12 * np.abs(model.dual_coef_).sum()


@pytest.mark.parametrize("n_rows", [100, 1200])
def test_many_targets_with_their_own_alphas(n_rows):
    X, y = regression_data(n_rows)
    Y, alphas = np.column_stack([y, X[:, 1], 0 * y, 1e6 * y]), np.array([1, 0.1, 1, 1])
    model = KernelRidge(alphas, kernel="rbf").fit(X, Y)
    reference = kernel_ridge.KernelRidge(alphas, kernel="rbf").fit(X, Y)
    assert model.dual_coef_.shape == Y.shape
    assert (np.abs(model.predict(X) - reference.predict(X)) <= 1e-5 * Y.std(axis=0)).all()
    assert KernelRidge().fit(X, y[:, None]).predict(X).shape == (n_rows, 1)


def test_alpha_zero_interpolates_or_says_that_it_cannot():
    X, y = regression_data(40, 8)
    assert_allclose(KernelRidge(0, kernel="rbf").fit(X, y).predict(X), y, atol=1e-9)
    with pytest.warns(ConvergenceWarning, match="singular"):
        model = KernelRidge(0).fit(X, y)
    assert_allclose(model.predict(X), X @ np.linalg.lstsq(X, y)[0], atol=1e-9)


def test_a_warm_start_at_the_solution_takes_no_step():
    X, y = regression_data(1200)
    model = LSSVR(warm_start=True).fit(X, y)
    assert model.report_.n_iter > 0
    assert model.fit(X, y).report_.n_iter == 0
    assert judge_ridge(model.set_params(alpha=0.9).fit(X, y), X, y)[0] <= 1e-7


def test_a_callable_takes_two_rows():
    X, y = regression_data(40)

    def kernel(a, b, width):
        return np.exp(-np.abs(a - b).sum() / width)

    model = KernelRidge(kernel=kernel, kernel_params={"width": 4}).fit(X, y)
    expected = KernelRidge(kernel="laplacian", gamma=0.25).fit(X, y).predict(X)
    assert_allclose(model.predict(X), expected)


def test_only_lssvr_has_an_intercept():
    X, y = np.array([[-1.0], [0], [1]]), np.array([998.0, 1000, 1002])
    assert_allclose(
        LSSVR(kernel="linear").fit(X, y).predict(X), [998.667, 1000, 1001.333], atol=1e-3
    )
    assert_allclose(KernelRidge().fit(X, y).predict(X), [-1.333, 0, 1.333], atol=1e-3)


@pytest.mark.parametrize(
    ("alpha", "training_error", "test_error"),
    [(0.001, 0, 0.46), (1, 0.03, 0.45), (1000, 0.2425, 0.39)],
)
def test_lins_lssvm_exercise(data_file, alpha, training_error, test_error):
    table = np.loadtxt(data_file("files/hw2_lssvm_all.dat"))
    X, y = table[:, :-1], table[:, -1]
    model = LSSVR(alpha, gamma=0.125, fit_intercept=False).fit(X[:400], y[:400])
    wrong = np.sign(model.predict(X)) != y
    assert_allclose([wrong[:400].mean(), wrong[400:].mean()], [training_error, test_error])
