import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mercer import (
    LSSVC,
    LSSVR,
    SVC,
    SVR,
    KernelLogisticRegression,
    KernelRidge,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    NuSVC,
    NuSVR,
    OneClassSVM,
    Perceptron,
    Ridge,
    RidgeClassifier,
)
from tests.conftest import regression_data

REGRESSORS = [SVR, KernelRidge, LSSVR]


def expected_failures(estimator):
    if isinstance(estimator, NuSVC):
        return {"check_class_weight_classifiers": "weights of 1e7 to 1 make its nu infeasible"}
    if isinstance(estimator, Perceptron):
        checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
        return dict.fromkeys(checks, "it visits rows in order")
    return {}


@pytest.mark.filterwarnings("ignore:NuSVC stopped short.*leaves no margin")
@pytest.mark.filterwarnings("ignore:Perceptron stopped short")
@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
@parametrize_with_checks(
    [
        SVR(tol=1e-10),
        SVC(tol=1e-10),
        NuSVR(tol=1e-10),
        NuSVC(nu=0.3, tol=1e-10),
        OneClassSVM(tol=1e-10),
        LSSVC(),
        KernelLogisticRegression(tol=1e-10),
        LinearSVR(tol=1e-13),
        LinearSVC(tol=1e-10),
        LinearSVC(loss="hinge", tol=1e-13),
        Ridge(tol=1e-10),
        RidgeClassifier(tol=1e-10),
        LogisticRegression(tol=1e-10),
        Perceptron(pocket=True, max_updates=300),
        KernelRidge(),
        KernelRidge(kernel="rbf"),
        LSSVR(),
        LSSVR(kernel="chi2"),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(SVR, svm.SVR), (KernelRidge, kernel_ridge.KernelRidge)]
)
def test_parameters_and_attributes_are_scikit_learns(ours, theirs):
    defaults = ours().get_params()
    for name, value in theirs().get_params().items():
        assert defaults[name] == value or name == "cache_size"
    X, y = regression_data(60)
    model, reference = ours(kernel="linear").fit(X, y), theirs(kernel="linear").fit(X, y)
    for name in [*vars(reference), "coef_", "n_support_"]:
        if name.endswith("_") and not name.startswith("_") and hasattr(reference, name):
            assert np.shape(getattr(model, name)) == np.shape(getattr(reference, name)), name


@pytest.mark.parametrize("estimator", REGRESSORS)
def test_grid_search_over_a_pipeline_survives_clone_and_pickle(estimator):
    X, y = regression_data(150)
    pipeline = make_pipeline(StandardScaler(), estimator(kernel="rbf"))
    grid = {f"{estimator.__name__.lower()}__gamma": [1e-4, 0.2]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
    assert list(search.best_params_.values()) == [0.2]
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert_allclose(clone(search.best_estimator_).fit(X, y).predict(X), search.predict(X))
