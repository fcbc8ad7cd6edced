import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels

from mercer.kernels import RBF, Laplacian, Polynomial
from mercer.kernels.common_values import common_values, less_common_values
from mercer.kernels.designs.factor import PivotedCholesky
from mercer.kernels.grams.operators import canonical
from mercer.kernels.grams.stored_gram import CachedGram
from mercer.kernels.names import KERNEL_NAMES, kernel_named
from mercer.runtime.resources import Resources
from tests.conftest import regression_data

KERNELS = [
    *(kernel_named(name, gamma=0.07, degree=3, coef0=0.5) for name in KERNEL_NAMES[:-2]),
    *(Polynomial(degree, 0.07, 1.0) for degree in (0, 1, 2.5, 6)),
    *(kernel_named("matern", gamma=0.07, nu=nu) for nu in (0.5, 2.5, np.inf)),
]


def reference(kernel, X):
    if kernel.name == "matern":
        return Matern((2 * kernel.gamma) ** -0.5, nu=kernel.nu)(X)
    if kernel.name == "poly":
        return (kernel.gamma * X @ X.T + kernel.coef0) ** kernel.degree
    return pairwise_kernels(X, metric=kernel.name, **kernel.named_parameters)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [3, 20])
def test_blocks_and_products_match_the_formula(kernel, container, width):
    X, _ = regression_data(203, width)
    X[5] = 0
    K, random = reference(kernel, X), np.random.default_rng(1)
    gram = kernel.gram(canonical(container(X)), Resources())
    rows, columns = random.permutation(203)[:131], random.permutation(203)[:67]
    assert_allclose(gram.diagonal, K.diagonal(), atol=1e-13 * np.abs(K).max())
    for dtype, error in ((np.float64, 1e-14), (np.float32, 2e-6)):
        atol = error * np.abs(K).max()
        block = np.empty((131, 67), dtype)
        gram.fill(block, rows, columns)
        assert_allclose(block, K[np.ix_(rows, columns)], atol=atol, rtol=0)
        for others in (rows, columns):
            weights = random.standard_normal((3, len(others)))
            expected = weights @ K[np.ix_(others, rows)]
            assert_allclose(gram.matvec(weights, rows, others, dtype), expected, atol=20 * atol)


def test_the_exponential_is_accurate_over_its_range_and_at_ties():
    exponents = np.concatenate([np.linspace(0, 200, 4001), (np.arange(200) + 0.5) * np.log(2)])
    gram = Laplacian().gram(exponents[:, None], Resources())
    values = gram.block(np.array([0]), gram.everything)[0]
    assert (np.abs(values / np.exp(-exponents) - 1) < 4e-16 * (1 + exponents)).all()
    assert values[0] == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [2, 30])
def test_points_far_from_the_origin_lose_nothing(container, width):
    X = regression_data(50, width)[0]
    X[:, 0] += 1e9
    gram = RBF(gamma=0.1).gram(canonical(container(X)), Resources())
    expected = np.exp(-0.1 * cdist(X, X, "sqeuclidean"))
    assert_allclose(gram.block(gram.everything, gram.everything), expected, atol=1e-14)


def test_products_do_not_depend_on_the_number_of_threads():
    X, y = regression_data(3000)
    grams = [RBF(gamma=1).gram(X, Resources(n_jobs)) for n_jobs in (1, 2)]
    one, two = (gram.matvec(y[None], gram.everything, gram.everything) for gram in grams)
    assert_array_equal(one, two)
    assert_allclose(one[0], reference(RBF(gamma=1), X) @ y, atol=1e-10)


def test_a_small_cache_evicts_without_mixing_up_rows():
    X, random = regression_data(90)[0], np.random.default_rng(0)
    K = reference(RBF(gamma=1), X)
    cache = CachedGram(RBF(gamma=1).gram(X, Resources()), 25, np.float64)
    for size in random.integers(1, 30, 60):
        rows, columns = random.permutation(90)[:size], random.permutation(90)[:size]
        assert_allclose(cache.block(rows, columns), K[np.ix_(rows, columns)], atol=1e-14)
        product = cache.matvec(np.ones((1, size)), rows, columns)[0]
        assert_allclose(product, K[np.ix_(rows, columns)].sum(axis=1), atol=1e-13)


def test_pivoted_cholesky_finds_the_rank_of_a_polynomial_kernel():
    X, kernel = regression_data(400, 3)[0], Polynomial(2)
    factor = PivotedCholesky(kernel.gram(X, Resources()), np.ones(400), 1.0)
    while factor.can_grow:
        factor.grow()
    assert factor.rank == 10
    assert_allclose(factor.rows.T @ factor.rows, reference(kernel, X), atol=1e-8)


def one_hot_rows(n_rows, seed):
    random = np.random.default_rng(seed)
    levels = np.eye(30)[random.integers(30, size=(n_rows, 3))].reshape(n_rows, -1)
    return np.hstack([levels * 5 - 0.2, random.standard_normal((n_rows, 2))])


def test_standardised_one_hot_columns_become_sparse_rows():
    X = one_hot_rows(100, 0)
    rows = less_common_values(X, common_values(X))
    assert rows.nnz <= 5 * len(X)
    assert_allclose(cdist(rows.toarray(), rows.toarray()), cdist(X, X), atol=1e-14)
    assert common_values(np.random.default_rng(0).standard_normal((100, 92))) is None


@pytest.mark.parametrize("others", ["alike", "noisy", "far"])
def test_rows_that_are_sparse_when_shifted_keep_their_kernel(others):
    Z, X = one_hot_rows(800, 0), one_hot_rows(750, 1)
    if others == "noisy":
        X += np.random.default_rng(2).normal(0, 0.1, X.shape)
    if others == "far":
        X[:, -1] += 1e6
        Z[::2, -1] += 1e6
    kernel = RBF(gamma=0.02)
    assert_allclose(kernel(X, Z), np.exp(-0.02 * cdist(X, Z, "sqeuclidean")), atol=1e-13)
    assert_allclose(kernel(Z), np.exp(-0.02 * cdist(Z, Z, "sqeuclidean")), atol=1e-13)
