"""Fitted attributes: those that may be assigned or made sparse, and those that are read-only."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import mercer
from mercer import SVC, SVR, KernelRidge, LogisticRegression, OneClassSVM, Ridge
from tests.conftest import class_data, regression_data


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


def test_sparse_weights_refuse_a_change_that_the_model_would_not_see():
    X, y = class_data(60, 2)
    model = LogisticRegression().fit(X, y).sparsify()
    with pytest.raises(ValueError, match="read-only"):
        model.coef_.data[0] = 0
    changed = model.coef_.copy()
    changed.data[0] = 0
    model.coef_ = changed
    assert_allclose(model.decision_function(X), X @ changed.toarray()[0] + model.intercept_)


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
