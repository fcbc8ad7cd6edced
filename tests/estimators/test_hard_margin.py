"""C = inf: the widest margin that no row is inside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn import svm
from sklearn.base import clone

import mercer
from mercer import SVC, SVR, LinearSVC, Tuned
from tests.conftest import class_data


def separable(seed=0):
    X = np.random.default_rng(seed).normal(size=(60, 3))
    scores = X @ [1, -2, 0.5]
    return X[np.abs(scores) > 0.1], (scores > 0)[np.abs(scores) > 0.1].astype(int)


def widest_plane(rows, signs, is_penalised):
    """The primal, by a general optimiser."""
    found = optimize.minimize(
        lambda w: is_penalised @ w**2 / 2,
        np.zeros(rows.shape[1]),
        jac=lambda w: is_penalised * w,
        constraints=optimize.LinearConstraint(rows * signs[:, None], lb=1),
        method="SLSQP",
        tol=1e-12,
    )
    return rows @ found.x, found.fun


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("options", "constant"), [({}, 1), ({"fit_intercept": False}, 0), ({"intercept_scaling": 2}, 2)]
)
def test_the_linear_hard_margin_is_the_widest_plane(container, options, constant):
    X, y = separable()
    rows = np.column_stack([X, np.full(len(X), constant)])
    scores, objective = widest_plane(rows, 2 * y - 1, np.array([1, 1, 1, bool(options)]))
    # A row without weight may lie on the wrong side, and no other weight matters.
    model = LinearSVC(C=np.inf, tol=1e-7, **options)
    model.fit(container(np.vstack([X[0], X])), np.append(1 - y[0], y), np.arange(len(y) + 1.0))
    assert_allclose(model.decision_function(X), scores, atol=1e-4)
    assert model.report_.objective == pytest.approx(objective)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_kernel_hard_margin_is_the_limit_of_large_costs(n_classes, tmp_path):
    X, y = class_data(60, n_classes)
    model = SVC(C=np.inf, gamma=1, tol=1e-6, probability=True).fit(X, y, np.linspace(1e-3, 1, 60))
    reference = svm.SVC(C=1e9, gamma=1, tol=1e-6).fit(X, y)
    assert_allclose(
        model.decision_function(X + 0.1), reference.decision_function(X + 0.1), atol=1e-3
    )
    mercer.save(model, tmp_path / "m")
    assert np.inf == mercer.load(tmp_path / "m").C


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("model", [LinearSVC(C=np.inf), SVC(C=np.inf, kernel="linear")])
def test_a_hard_margin_needs_a_separating_plane(model, scale):
    X, y = separable()
    margins = clone(model).fit(X * scale, y).decision_function(X * scale) * (2 * y - 1)
    assert margins.min() == pytest.approx(1, abs=2e-3)
    y[np.argmax(margins)] ^= 1
    with pytest.raises(ValueError, match="no plane separates class"):
        model.fit(X * scale, y)


def wave(scale=1.0):
    X = np.random.default_rng(0).uniform(-2, 2, size=(50, 2))
    return X, scale * (np.sin(2 * X[:, 0]) + X[:, 1] ** 2)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_hard_tube_holds_every_row_that_has_weight(scale, tmp_path):
    X, y = wave(scale)
    options = {"C": np.inf, "gamma": 0.3, "epsilon": 0.02 * scale, "tol": 1e-7 * scale}
    reference = svm.SVR(**options).fit(X, y)
    model = SVR(**options).fit(np.vstack([X[0], X]), np.append(9 * scale, y), np.arange(51.0))
    assert np.abs(model.predict(X) - y).max() <= 0.02001 * scale
    assert_allclose(model.predict(X + 0.1), reference.predict(X + 0.1), atol=2e-3 * scale)
    mercer.save(model, tmp_path / "m")
    assert np.inf == mercer.load(tmp_path / "m").C


def test_a_search_may_try_the_hard_tube():
    search = Tuned(SVR(epsilon=0.01, gamma=0.5), {"C": [0.01, 0.1, np.inf]}, cv=3).fit(*wave())
    assert search.best_params_["C"] == np.inf


def test_a_tube_that_cannot_hold_the_rows_is_refused():
    X, y = wave()
    with pytest.raises(ValueError, match="holds every row"):
        SVR(C=np.inf, kernel="linear").fit(X, y)
    with pytest.raises(ValueError, match="holds every row"):
        SVR(C=np.inf).fit(np.vstack([X, X[0]]), np.append(y, y[0] + 1))
    with pytest.raises(ValueError, match="exact model"):
        SVR(C=np.inf, n_centers=5).fit(X, y)
