"""The compiled loops that score an ensemble's members, against their formulas."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from mercer.kernels import RBF, Laplacian, Linear, Mapped, Matern
from mercer.kernels.column_maps import Mixing
from mercer.model.additive import AdditiveModel, Binning, LookupTable
from mercer.model.expansion import KernelExpansion


@pytest.mark.parametrize("n_vectors", [1, 33, 70])
def test_a_kernel_expansion_is_the_weighted_sum_of_its_formulas(n_vectors):
    random = np.random.default_rng(0)
    Z = random.random((n_vectors, 5)) * (random.random((n_vectors, 5)) < 0.5)
    X = random.normal(size=(37, 5)) * (random.random((37, 5)) < 0.5)
    X[0] = 0
    M, coef = random.normal(size=(5, 3)), random.normal(size=(3, n_vectors))
    kernel = 2 * Laplacian(gamma=0.7) + Mapped(Matern(nu=2.5, gamma=0.5), Mixing(M))
    kernel += 3 * RBF(gamma=0.2) + 0.5 * Linear()
    radii = 5**0.5 * cdist(Z @ M, X @ M)
    K = 2 * np.exp(-0.7 * cdist(Z, X, "cityblock")) + (1 + radii + radii**2 / 3) * np.exp(-radii)
    K += 3 * np.exp(-0.2 * cdist(Z, X, "sqeuclidean")) + 0.5 * Z @ X.T

    expansion = KernelExpansion(kernel.terms(), Z, coef)

    assert_allclose(expansion(X), coef @ K, rtol=0, atol=1e-11)
    assert_allclose(expansion(X[7:8]), expansion(X)[:, 7:8], rtol=0, atol=1e-12)


def test_an_additive_model_looks_up_dense_and_keyed_tables():
    random = np.random.default_rng(0)
    X = random.integers(-1, 9, size=(300, 3)).astype(float)
    edges = [np.arange(7.0), np.zeros(0), np.array([2.0, 4.5])]
    single, pair = random.normal(size=(2, 8)), random.normal(size=(2, 3 * 1))
    single[1] = 0
    keys, keyed = np.array([1, 5, 6, 20]), random.normal(size=(2, 4))
    tables = LookupTable((0,), single), LookupTable((2, 1), pair), LookupTable((0, 2), keyed, keys)
    model = AdditiveModel(tuple(map(Binning, range(3), edges)), tables, np.array([1.0, 2.0]))
    first, last = ((X[:, [column]] > edges[column]).sum(axis=1) for column in (0, 2))
    expected = single[:, first] + pair[:, last] + keyed @ (keys[:, None] == 3 * first + last)

    size = len(pickle.dumps(model))
    assert_allclose(model.scores(X), expected + model.intercept[:, None], rtol=0, atol=1e-14)
    assert_array_equal(model.scores(X[200:201]), model.scores(X)[:, 200:201])
    assert len(pickle.dumps(model)) == size
