import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel

from mercer import (
    LSSVC,
    LSSVR,
    SVC,
    SVR,
    KernelLogisticRegression,
    KernelQuantileRegressor,
    KernelRidge,
    SlowFitWarning,
)
from mercer.kernels import RBF
from mercer.kernels.designs.design import NystromDesign
from mercer.runtime.resources import Resources
from mercer.solvers.primal import costs
from tests.conftest import class_data, regression_data

REFERENCES = [
    (KernelRidge(kernel="rbf"), linear_model.Ridge(fit_intercept=False)),
    (LSSVR(), linear_model.Ridge()),
    (LSSVC(), linear_model.RidgeClassifier()),
    (KernelLogisticRegression(), linear_model.LogisticRegression(tol=1e-10, max_iter=1000)),
    (SVR(), svm.SVR(kernel="linear", tol=1e-7)),
    (
        SVC(decision_function_shape="ovo"),
        svm.SVC(kernel="linear", tol=1e-7, decision_function_shape="ovo"),
    ),
]
MODELS = [model for model, _ in REFERENCES]


def data_for(model, n_rows):
    return class_data(n_rows) if is_classifier(model) else regression_data(n_rows)


def scores(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize(("model", "reference"), REFERENCES, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed", "callable"])
def test_equals_a_linear_model_on_nystrom_features(model, reference, form):
    X, y = data_for(model, 500)
    K, weights = rbf_kernel(X, gamma=0.2), 1.0 + np.arange(500) % 3
    rows = {"sparse": sparse.csr_array(X), "precomputed": K}.get(form, X)
    kernel = {"precomputed": "precomputed", "callable": rbf_kernel}.get(form, "rbf")
    model = clone(model).set_params(kernel=kernel, gamma=0.2, n_centers=40, tol=1e-9)
    if form == "callable" and isinstance(model, KernelRidge):
        model.set_params(kernel=lambda a, b: np.exp(-0.2 * (a - b) @ (a - b)), tol=1e-7)
        X, y, K, weights, rows = X[:60], y[:60], K[:60, :60], weights[:60], X[:60]
    centres = model.fit(rows, y, weights).model_.support
    assert len(set(centres)) == 40
    features = np.linalg.solve(np.linalg.cholesky(K[np.ix_(centres, centres)]), K[centres]).T
    assert_allclose(
        scores(model, rows), scores(reference.fit(features, y, weights), features), atol=1e-3
    )


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_as_many_centres_as_rows_is_the_exact_model(model):
    X, y = data_for(model, 120)
    model = clone(model).set_params(tol=1e-8)
    expected = scores(model.fit(X, y), X)
    assert_array_equal(scores(model.set_params(n_centers=120).fit(X, y), X), expected)
    # Repeated rows add nothing to the span, so the Nystrom route must arrive there too.
    model.set_params(n_centers=130).fit(np.tile(X, (2, 1)), np.tile(y, 2), np.full(240, 0.5))
    assert_allclose(scores(model, X), expected, atol=1e-3)


@pytest.mark.parametrize("model", [LSSVR(), SVR()], ids=repr)
def test_a_memory_map_streams_in_bounded_memory(model, tmp_path):
    X, y = regression_data(100_000)
    np.save(tmp_path / "X.npy", np.float32(X))
    rows, model = (
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        clone(model).set_params(n_centers=300, cache_size=40),
    )
    model.fit(rows[:2000], y[:2000])  # Loads the compiled code.
    tracemalloc.start()
    model.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 2**20
    assert model.score(X, y) > 0.93  # The noise alone caps it near 0.935.


def test_centres_follow_random_state_and_warm_starts_keep_them():
    X, y = regression_data(400)
    first, again, other = (LSSVR(n_centers=30, random_state=seed).fit(X, y) for seed in (1, 1, 2))
    assert_array_equal(first.X_fit_, again.X_fit_)
    assert not np.array_equal(first.X_fit_, other.X_fit_)
    assert first.set_params(warm_start=True).fit(X, y).report_.n_iter == 0


def test_what_centres_cannot_do_is_refused():
    X, y = regression_data(3000)
    with pytest.raises(ValueError, match="positive semi-definite"):
        SVR(kernel="sigmoid", gamma=1, coef0=-1, n_centers=50).fit(X, y)
    with pytest.raises(MemoryError, match="n_centers=2,000"):
        SVR(n_centers=2000, cache_size=50).fit(X, y)


def test_an_exact_fit_that_would_take_hours_says_so_before_it_starts():
    X, y = regression_data(3_000_000, 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(SlowFitWarning, match="n_centers"):
            LSSVR(n_jobs=1).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [SVR(C=300), SVR(C=300, epsilon=0), SVC(C=300), KernelQuantileRegressor(quantile=0.9, C=300)],
    ids=repr,
)
@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_the_interior_point_reaches_newtons_optimum(model, tol, monkeypatch):
    X, y = data_for(model, 1500)
    weights = np.arange(1500) % 4.0
    model = clone(model).set_params(n_centers=40, tol=tol)
    reports = {}
    for uses_it in (False, True):
        monkeypatch.setattr(costs, "interior_point_suits_centres", lambda *_, it=uses_it: it)
        reports[uses_it] = model.fit(X, y, weights).report_
    assert reports[True].converged
    assert reports[True].solver == "interior_point" or tol < 1e-6
    assert_allclose(reports[True].objective, reports[False].objective, rtol=2 * tol)


@pytest.mark.parametrize("n_centres", [30, 110, 500])
def test_the_whitening_turns_the_centres_kernel_into_the_identity(n_centres):
    X = np.random.default_rng(0).standard_normal((900, 8))
    random = np.random.RandomState(0)
    design = NystromDesign(RBF(gamma=0.2), X, np.ones(900), n_centres, random, Resources())
    K = rbf_kernel(X[design.centres], gamma=0.2)
    assert_allclose(design.whitening.T @ K @ design.whitening, np.eye(n_centres), atol=1e-9)
