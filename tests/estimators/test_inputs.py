import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

from mercer import LSSVR, SVC, SVR, KernelRidge, NuSVR, OneClassSVM
from mercer.kernels.grams.operators import dense_if_small
from tests.conftest import class_data, regression_data


@pytest.fixture(params=[SVR, KernelRidge, LSSVR])
def model(request):
    return request.param(kernel="rbf", gamma="scale", tol=1e-9)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def untidy_csr(X):
    """Unsorted, duplicated, read-only, with int64 indices and stored zeros."""
    n_rows, width = X.shape
    columns = np.tile(np.arange(width)[::-1], 2 * n_rows)
    matrix = sparse.csr_array(X.shape)
    matrix.data = frozen(np.hstack([X[:, ::-1] / 4, X[:, ::-1] * 0.75]).ravel())
    matrix.indices, matrix.indptr = frozen(columns), frozen(np.arange(n_rows + 1) * 2 * width)
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        frozen,
        np.float32,
        np.float16,
        np.uint8,
        lambda X: X.astype(">f8"),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        pd.DataFrame,
        pl.DataFrame,
        sparse.csc_matrix,
        sparse.coo_array,
        untidy_csr,
    ],
)
def test_every_container_gives_the_dense_fit(model, convert):
    X, y = regression_data(120)
    X = np.round(4 * X)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(convert(X), y).predict(convert(X)), expected, atol=1e-7)


def test_sparse_and_dense_mix_and_the_callers_arrays_are_untouched(model):
    X, y = regression_data(120)
    S = untidy_csr(X)
    before = [array.copy() for array in (S.data, S.indices, S.indptr)]
    expected = model.fit(X, y).predict(S)
    assert_allclose(model.fit(S, y).predict(X), expected, atol=1e-7)
    for array, copy in zip((S.data, S.indices, S.indptr), before, strict=True):
        assert_array_equal(array, copy)


def test_a_billion_sparse_columns(model):
    X, y = regression_data(80)
    S = sparse.csr_array(X)
    wide = sparse.csr_array((S.data, S.indices * 200_000_000, S.indptr), (80, 10**9))
    expected = model.set_params(gamma=0.3).fit(X, y).predict(X)
    assert_allclose(model.fit(wide, y).predict(wide), expected, atol=1e-7)


def test_changing_the_training_array_later_changes_no_prediction(model):
    X, y = regression_data(50)
    new = X.copy()
    expected = model.fit(X, y).predict(new)
    X[:] = 0
    assert_array_equal(model.predict(new), expected)


@pytest.mark.parametrize("width", [5, 40])
def test_a_rows_prediction_does_not_depend_on_its_batch(model, width):
    X, y = regression_data(300, width)
    together = model.fit(X, y).predict(X)
    assert_array_equal([model.predict(X[[row]])[0] for row in range(70)], together[:70])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_integer_weights_equal_repeated_rows(model, container):
    X, y = regression_data(150)
    counts = np.random.default_rng(0).integers(0, 5, 150)
    expected = model.fit(container(X.repeat(counts, axis=0)), y.repeat(counts)).predict(X)
    assert_allclose(model.fit(container(X), y, counts).predict(X), expected, atol=1e-7)


@pytest.mark.parametrize("weights", [[0, 0, 0], [1, -1, 1], [1, np.nan, 1], [1, 1], [[1, 1, 1]]])
def test_bad_weights_are_named(model, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit([[0], [1], [2]], [0, 1, 2], weights)


@pytest.mark.parametrize("n_rows", [90, 1500])
def test_a_precomputed_kernel_equals_the_built_in_one(model, n_rows):
    X, y = regression_data(n_rows)
    K, weights = rbf_kernel(X, gamma=0.3), np.arange(n_rows) % 3
    scores = cross_val_score(model.set_params(gamma=0.3), X, y, cv=3)
    expected = model.fit(X, y, weights).predict(X[:20])
    assert_allclose(cross_val_score(model.set_params(kernel="precomputed"), K, y, cv=3), scores)
    assert_allclose(model.fit(K.T, y, weights).predict(K[:20]), expected, atol=1e-7)
    with pytest.raises(ValueError, match=rf"shape \(20, {n_rows}\)"):
        model.predict(K[:20, :20])
    with pytest.raises(ValueError, match="square"):
        model.fit(X, y)


@pytest.mark.parametrize("estimator", [SVR, LSSVR])
@pytest.mark.parametrize("n_rows", [90, 1200])
def test_a_callable_takes_two_matrices(estimator, n_rows):
    X, y = regression_data(n_rows)
    built_in = estimator(kernel="matern", kernel_params={"nu": 2.5, "length_scale": 2}, tol=1e-9)
    written = estimator(kernel=Matern(2, nu=2.5), tol=1e-9)
    assert_allclose(written.fit(X, y).predict(X), built_in.fit(X, y).predict(X), atol=1e-7)
    with pytest.raises(ValueError, match="must return shape"):
        estimator(kernel=lambda A, B: 1.0).fit(X, y)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[np.nan], [1]], [0, 1], "X contains NaN"),
        ([[0], [1]], [0, np.inf], "y contains infinity"),
        ([[0], [1]], [0, None], "y contains NaN"),
        ([[0], [1]], ["a", "b"], "y must hold numbers"),
        ([[0], [1]], [0, 1e200], "Scale the target"),
        ([[0], [1]], [0, 1, 2], "inconsistent numbers of samples"),
        ([0, 1], [0, 1], "Expected 2D array"),
    ],
)
def test_bad_data_is_named_and_leaves_no_model(model, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict([[0]])


@pytest.mark.parametrize(
    "model",
    [
        SVR(C=0),
        NuSVR(C=np.inf),
        SVR(epsilon=-1),
        SVR(degree=2.5),
        SVR(gamma="big"),
        SVR(kernel="gaussian"),
        SVR(kernel_params={"nu": 1.5}),
        SVR(max_iter=-2),
        SVR(n_jobs=0),
        KernelRidge(alpha=-1),
        KernelRidge(alpha=[1, 2]),
        KernelRidge(tol=np.nan),
        LSSVR(cache_size="1GB"),
        LSSVR(fit_intercept="no"),
        LSSVR(max_time=0),
    ],
    ids=repr,
)
def test_bad_parameters_are_named(model):
    name = repr(model).split("(")[1].split("=")[0]
    with pytest.raises(ValueError, match=name):
        model.fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("estimator", [SVC, OneClassSVM, SVR, NuSVR])
def test_small_sparse_rows_give_the_dense_coefficients_at_any_tol(estimator, kernel):
    X, y = class_data(90, 3)
    X = (X - X.mean()) * (np.random.default_rng(0).random(X.shape) < 0.7)
    weights = np.arange(90) % 9
    expected = estimator(kernel=kernel).fit(X, y, weights)
    found = estimator(kernel=kernel).fit(sparse.csr_array(X), y, weights)
    assert_array_equal(found.support_vectors_.toarray(), expected.support_vectors_)
    assert_array_equal(found.dual_coef_.toarray(), expected.dual_coef_)
    assert_array_equal(found.intercept_, expected.intercept_)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian"])
def test_rows_that_stay_sparse_give_the_dense_fit(kernel):
    X = sparse.random_array((150, 600), density=0.02, format="csr", rng=0)
    assert sparse.issparse(dense_if_small(X))
    y, model = np.sin(np.arange(150)), SVR(kernel=kernel, tol=1e-9)
    expected = model.fit(X.toarray(), y).predict(X.toarray())
    assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-7)
