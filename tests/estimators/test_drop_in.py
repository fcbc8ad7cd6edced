"""The hard margin, assigned and read-only attributes, and kernels on objects."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import mercer
from mercer import SVC, SVR, KernelRidge, LinearSVC, LogisticRegression, OneClassSVM, Ridge
from tests.conftest import class_data, regression_data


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


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("theirs", [linear_model.LogisticRegression, svm.LinearSVC])
def test_assigned_weights_make_a_classifier(theirs, n_classes, tmp_path):
    X, y = class_data(80, n_classes)
    reference = theirs().fit(X, y + 5)
    blank = getattr(mercer, theirs.__name__)(warm_start=True)
    blank.coef_ = reference.coef_
    blank.intercept_ = reference.intercept_
    with pytest.raises(NotFittedError):
        blank.predict(X)
    blank.classes_ = reference.classes_
    fitted = clone(blank).fit(X, y + 5)
    fitted.coef_ = reference.coef_
    fitted.intercept_ = reference.intercept_
    mercer.save(blank, tmp_path / "m")
    method = "predict_proba" if hasattr(reference, "predict_proba") else "decision_function"
    for model in (blank, fitted, mercer.load(tmp_path / "m")):
        assert_allclose(getattr(model, method)(X), getattr(reference, method)(X))
        assert_array_equal(model.predict(X), reference.predict(X))
        assert not model.report_.converged
    assert blank.fit(X, y + 5).report_.converged
    with pytest.raises(ValueError, match="coef_ must have"):
        blank.coef_ = np.zeros((5, X.shape[1]))
    with pytest.raises(ValueError, match="finite"):
        blank.intercept_ = np.nan


@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "LinearSVR"])
def test_a_regressor_follows_its_weights(name):
    X, y = regression_data(50)
    model = getattr(mercer, name)(fit_intercept=False).fit(X, y)
    coef = model.coef_.copy()
    model.coef_ *= 2
    model.coef_[0] = coef[0] = 0
    model.intercept_ += 3
    assert_allclose(model.predict(X), 2 * X @ coef + 3)
    blank = Ridge()
    blank.coef_ = [1, 2]
    assert blank.predict([[1.0, 1.0]]).tolist() == [3]


def test_sparsify_changes_only_the_form_of_the_weights(tmp_path):
    X, y = class_data(80, 3)
    model = LogisticRegression(l1_ratio=1, C=0.1).fit(X, y)
    coef, expected = model.coef_, model.predict_proba(X)
    mercer.save(model.sparsify(), tmp_path / "m")
    for each in (model, mercer.load(tmp_path / "m")):
        assert each.coef_.nnz == np.count_nonzero(coef) < coef.size
        assert_array_equal(each.predict_proba(X), expected)
        assert_array_equal(each.densify().coef_, coef)
        assert each.report_.converged


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [SVR, SVC, OneClassSVM, KernelRidge, mercer.LSSVC])
def test_a_kernel_models_attributes_are_read_only(kind, container):
    X, y = class_data(40, 3)
    model = kind(kernel="linear").fit(container(X), y)
    names = [name for name in dir(kind) if name[-1] == "_" != name[0] and hasattr(model, name)]
    assert "dual_coef_" in names
    for name in names:
        value = getattr(model, name)
        with pytest.raises(AttributeError):
            setattr(model, name, value)
        if sparse.issparse(value) or isinstance(value, np.ndarray):
            with pytest.raises(ValueError, match="read-only"):
                (value.data if sparse.issparse(value) else value)[...] = 0


def shared_items(first, second):
    return float(len(set(first) & set(second)))


def all_shared_items(firsts, seconds):
    return np.array([[shared_items(one, other) for other in seconds] for one in firsts])


@pytest.mark.parametrize("form", [list, np.array, lambda words: [set(word) for word in words]])
@pytest.mark.parametrize("kind", [SVC, SVR, OneClassSVM, KernelRidge])
def test_a_kernel_function_takes_any_objects(kind, form):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefgh"), random.integers(1, 7))) for _ in range(40)]
    y = np.array([int("a" in word) for word in words])
    K = all_shared_items(words, words[:30])
    expected = kind(kernel="precomputed", tol=1e-8).fit(K[:30], y[:30])
    model = kind(kernel=shared_items if kind is KernelRidge else all_shared_items, tol=1e-8)
    model = pickle.loads(pickle.dumps(model.fit(form(words[:30]), y[:30])))
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    ours = getattr(model, method)(form(words[30:]))
    assert_allclose(ours, getattr(expected, method)(K[30:]), atol=1e-5)
    if kind is SVC:
        assert list(model.support_vectors_) == [form(words)[row] for row in model.support_]
        assert cross_val_score(model, form(words), y, cv=2).min() > 0.8
