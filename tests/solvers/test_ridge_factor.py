"""A kept factorisation, against dense formulas and against refits."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from mercer.kernels.grams.stored_gram import MatrixGram
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.ridge.factorisation import RidgeFactor
from mercer.solvers.ridge.path import leave_one_out, ridge_path
from mercer.solvers.ridge.solve import solve_factorised
from mercer.solvers.ridge.system import RidgeMatrix
from tests.conftest import regression_data

N_ROWS, ALPHA = 300, 0.05
X, Y = regression_data(N_ROWS + 20)
K, CROSS = rbf_kernel(X[:N_ROWS], gamma=0.5), rbf_kernel(X[N_ROWS:], X[:N_ROWS], gamma=0.5)
TARGETS = np.array([Y[:N_ROWS], 5 + X[:N_ROWS, 1]])
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, N_ROWS)


def bordered(alpha, has_intercept):
    matrix = K + np.diag(alpha / WEIGHTS)
    if has_intercept:
        matrix = np.pad(matrix, (0, 1), constant_values=1)
        matrix[-1, -1] = 0
    return matrix


def refit_error(row, alpha, has_intercept):
    matrix = bordered(alpha, has_intercept)
    sides = np.pad(TARGETS, ((0, 0), (0, len(matrix) - N_ROWS)))
    others = np.arange(len(matrix)) != row
    solved = np.linalg.solve(matrix[others][:, others], sides[:, others].T)
    return TARGETS[:, row] - matrix[row, others] @ solved


@pytest.mark.parametrize("has_intercept", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-9), (np.float32, 2e-3)])
def test_one_factor_gives_everything(has_intercept, dtype, error):
    matrix = RidgeMatrix(MatrixGram(K, Resources()), WEIGHTS, ALPHA, has_intercept)
    factor = RidgeFactor.from_matrix(matrix, may_be_float32=dtype == np.float32)
    assert factor.dtype == dtype
    inverse = np.linalg.inv(bordered(ALPHA, has_intercept))

    solution = solve_factorised(factor, TARGETS, 1e-11, Monitor())
    assert solution.report.converged
    assert solution.report.solver == "cholesky"
    np.testing.assert_allclose(solution.coef, TARGETS @ inverse[:N_ROWS, :N_ROWS], atol=1e-7)

    expected = np.linalg.slogdet(bordered(ALPHA, False))[1]
    assert factor.cholesky.log_determinant == pytest.approx(expected, rel=error)
    cross = np.pad(CROSS, ((0, 0), (0, len(inverse) - N_ROWS)), constant_values=1)
    expected = 1 - np.einsum("ij,jk,ik->i", cross, inverse, cross)
    variances = (
        1 - (factor.whiten(CROSS) ** 2).sum(axis=1) + factor.intercept_deviations(CROSS) ** 2
    )
    np.testing.assert_allclose(variances, expected, rtol=error)
    for n_last in (0, 1, 44, 200, N_ROWS):
        last = slice(N_ROWS - n_last, N_ROWS)
        block = inverse[last, last]
        np.testing.assert_allclose(factor.trailing_inverse(n_last), block, atol=10 * error)
        np.testing.assert_allclose(factor.inverse_diagonal(n_last), block.diagonal(), rtol=error)
    errors = factor.leave_one_out_errors(solution.coef, 7)
    np.testing.assert_allclose(errors[:, -3], refit_error(297, ALPHA, has_intercept), atol=error)


def test_float32_is_refused_where_its_rounding_rivals_alpha():
    matrix = RidgeMatrix(MatrixGram(K, Resources()), WEIGHTS, 1e-6)
    assert RidgeFactor.from_matrix(matrix, may_be_float32=True).dtype == np.float64


def test_an_indefinite_matrix_has_no_factor():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        RidgeFactor.from_matrix(RidgeMatrix(MatrixGram(K - 0.5, Resources()), WEIGHTS, ALPHA))


@pytest.mark.parametrize("has_intercept", [False, True])
@pytest.mark.parametrize("n_alphas", [1, 2, 12])
def test_paths_match_a_solve_for_each_alpha(has_intercept, n_alphas):
    alphas = np.geomspace(10, 0.01, n_alphas)
    problem = MatrixGram(K, Resources()), TARGETS, WEIGHTS, alphas, has_intercept
    scores = leave_one_out(*problem)
    coef, _, is_solved = ridge_path(*problem)
    assert is_solved.all()
    for index in (0, -1):
        errors = refit_error(9, alphas[index], has_intercept)
        np.testing.assert_allclose(TARGETS[:, 9] - scores[index, :, 9], errors, atol=1e-8)
        inverse = np.linalg.inv(bordered(alphas[index], has_intercept))[:N_ROWS, :N_ROWS]
        np.testing.assert_allclose(coef[index] @ K, TARGETS @ inverse @ K, atol=0.02)
