import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import referee
from mercer import LSSVR, KernelRidge
from mercer.kernels import RBF, Laplacian
from mercer.kernels.grams.triangle_gram import TriangleGram
from mercer.runtime.resources import Resources
from mercer.solvers.ridge import costs, vecchia
from mercer.solvers.ridge.system import RidgeMatrix
from tests.conftest import regression_data


@pytest.mark.parametrize("n_rows", [3, 128, 300])
@pytest.mark.parametrize("copy_dtype", [np.float32, np.float64])
def test_half_of_the_matrix_gives_its_products(n_rows, copy_dtype):
    random = np.random.default_rng(0)
    X, vectors = random.standard_normal((n_rows, 3)), random.standard_normal((2, n_rows))
    copy = TriangleGram(RBF().gram(X, Resources()), copy_dtype)
    for dtype, error in ((np.float32, 2e-5), (np.float64, 1e-12)):
        products = copy.matvec(vectors, copy.everything, copy.everything, dtype)
        assert_allclose(products, vectors @ RBF()(X), atol=error)


def test_vecchias_factor_is_exact_when_every_earlier_row_is_a_neighbour():
    random = np.random.default_rng(0)
    X, weights = random.standard_normal((1200, 3)), random.uniform(0.5, 2, 1200)
    matrix = RidgeMatrix(Laplacian().gram(X, Resources()), weights, 0.01)
    vectors = random.standard_normal((2, 1200))
    inverse = vecchia.Vecchia.from_matrix(matrix, np.float64, stopped=lambda: False)
    assert_allclose(inverse(matrix.multiply(vectors)), vectors, atol=1e-8)
    assert vecchia.Vecchia.from_matrix(matrix, np.float64, stopped=lambda: True) is None


@pytest.mark.parametrize(("has_duplicates", "max_steps"), [(False, 60), (True, 200)])
def test_a_rough_kernel_takes_few_steps_on_vecchias_factor(has_duplicates, max_steps, monkeypatch):
    monkeypatch.setattr(vecchia, "VECCHIA_GROUP_ROWS", 40)
    monkeypatch.setattr(vecchia, "VECCHIA_NEIGHBOURS", 160)
    monkeypatch.setattr(costs.RidgeCosts, "vecchia_ns", 1.0)
    monkeypatch.setattr(costs.RidgeCosts, "direct_ns", 1e12)
    X, y = regression_data(1200)
    if has_duplicates:
        X[:600] = X[0]
    weights = np.random.default_rng(0).uniform(0.5, 2, 1200)
    model = LSSVR(1e-3, kernel="laplacian", gamma=0.2).fit(X, y, weights)
    assert model.report_.solver == "conjugate_gradients"
    assert model.report_.n_iter < max_steps
    assert referee.judge_ridge(model, X, y, weights)[0] < 1e-7


@pytest.mark.parametrize("alpha", [1e-3, 1e-9])
def test_many_targets_are_certified_from_a_factor_of_either_precision(alpha):
    X, _ = regression_data(1000)
    targets = np.random.default_rng(0).standard_normal((1000, 41))
    model = KernelRidge(alpha, kernel="laplacian", gamma=0.2).fit(X, targets)
    residuals = targets - Laplacian(gamma=0.2)(X) @ model.dual_coef_ - alpha * model.dual_coef_
    assert model.report_.solver == "cholesky"
    assert (np.linalg.norm(residuals, axis=0) < 1e-7 * np.linalg.norm(targets, axis=0)).all()
