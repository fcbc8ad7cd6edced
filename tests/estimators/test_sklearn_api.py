import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, linear_model, svm
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer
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
    Tuned,
)
from tests.conftest import class_data, regression_data

REGRESSORS = [SVR, KernelRidge, LSSVR]


def expected_failures(estimator):
    if isinstance(estimator, NuSVC):
        return {"check_class_weight_classifiers": "weights of 1e7 to 1 make its nu infeasible"}
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    if isinstance(estimator, Tuned) and estimator.param_grid is None:
        return dict.fromkeys(
            checks, "copies of rows are dealt into other folds than their weights are"
        )
    if isinstance(estimator, Perceptron):
        order = dict.fromkeys(checks, "it visits rows in order")
        return order | {"check_class_weight_classifiers": "PLA does not settle on such classes"}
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
        LinearSVC(loss="hinge", tol=1e-9),
        Ridge(tol=1e-10),
        RidgeClassifier(tol=1e-10),
        LogisticRegression(tol=1e-10),
        LogisticRegression(l1_ratio=0.5, tol=1e-10),
        LinearSVC(penalty="l1", tol=1e-9),
        LinearSVC(multi_class="crammer_singer", tol=1e-9),
        Ridge(positive=True, tol=1e-10),
        Perceptron(),
        KernelRidge(),
        KernelRidge(kernel="rbf"),
        LSSVR(),
        mercer.KernelQuantileRegressor(C=10, tol=1e-10),
        mercer.RidgeCV(),
        mercer.KernelRidgeCV(),
        LSSVR(kernel="chi2"),
        Tuned(Ridge()),
        Tuned(LogisticRegression(), {"C": [1.0]}),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    # Beside weights of 1e7 to 1, float64 can hide a gap of 1e-9, which only other checks need.
    is_joint = getattr(estimator, "multi_class", None) == "crammer_singer"
    if is_joint and check.func.__name__ == "check_class_weight_classifiers":
        estimator = clone(estimator).set_params(tol=1e-4)
    check(estimator)


THEIRS = [
    *(svm.SVR, svm.NuSVR, svm.SVC, svm.NuSVC, svm.OneClassSVM, svm.LinearSVR, svm.LinearSVC),
    *(linear_model.Ridge, linear_model.RidgeClassifier, linear_model.LogisticRegression),
    kernel_ridge.KernelRidge,
]


@pytest.mark.parametrize("theirs", THEIRS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Liblinear failed")
def test_parameters_and_attributes_are_scikit_learns(theirs, n_classes):
    model, reference = getattr(mercer, theirs.__name__)(), theirs()
    differ = {"cache_size", "max_iter", "intercept_scaling", "break_ties"}
    if theirs is linear_model.LogisticRegression:  # Its own defaults change between versions.
        differ |= {"solver", "l1_ratio", "penalty"}
    for name, value in reference.get_params().items():
        assert model.get_params()[name] == value or name in differ or value == "deprecated"
    if "kernel" in reference.get_params():
        model.kernel = reference.kernel = "linear"
        model.nu = reference.nu = 0.8
        model.tol = reference.tol = 1e-6
    X, y = class_data(60, n_classes) if is_classifier(model) else regression_data(60)
    model.fit(X, y)
    for name in [*vars(reference.fit(X, y)), "coef_", "n_support_"]:
        if name.endswith("_") and not name.startswith("_") and hasattr(reference, name):
            assert np.shape(getattr(model, name)) == np.shape(getattr(reference, name)), name


@pytest.mark.parametrize("theirs", THEIRS)
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Liblinear failed")
def test_scikit_learns_own_parameters_give_its_model(theirs):
    reference = theirs()
    model = getattr(mercer, theirs.__name__)(**reference.get_params())
    X, y = class_data(80, 2) if is_classifier(model) else regression_data(80)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    ours, expected = (getattr(clone(each).fit(X, y), method)(X) for each in (model, reference))
    assert_allclose(ours, expected, atol=0.03 * expected.std())
    assert hasattr(model, "predict_proba") == (theirs is linear_model.LogisticRegression)


def test_deprecated_stands_for_the_default(tmp_path):
    X, y = class_data(80, 3)
    retired = dict.fromkeys(
        ["C", "dual", "intercept_scaling", "multi_class", "penalty"], "deprecated"
    )
    model = LogisticRegression(**retired, alpha=4).fit(X, y)
    assert_array_equal(model.coef_, LogisticRegression(C=0.25).fit(X, y).coef_)
    mercer.save(model, tmp_path / "m")
    assert mercer.load(tmp_path / "m").get_params() == model.get_params()
    assert Tuned(LogisticRegression(**retired), cv=2).fit(X, y).best_params_.keys() == {"C"}
    assert not hasattr(Tuned(SVC(probability="deprecated"), {"C": [1]}).fit(X, y), "predict_proba")
    with pytest.raises(ValueError, match="either 'alpha' or 'C'"):
        LogisticRegression(C=2, alpha=2).fit(X, y)
    with pytest.raises(ValueError, match="'C' parameter of SVR"):
        SVR(C="deprecated").fit(X, y)


def test_logistic_regression_of_each_class_against_the_rest():
    X, y = class_data(80, 3)
    model = LogisticRegression(multi_class="ovr", tol=1e-8).fit(X, y)
    reference = OneVsRestClassifier(linear_model.LogisticRegression(tol=1e-10)).fit(X, y)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("estimator", [SVR, SVC, KernelRidge, LSSVC, OneClassSVM, Perceptron])
@pytest.mark.filterwarnings("ignore:Perceptron stopped short")
def test_the_fitted_state_is_all_that_an_estimator_holds(estimator):
    X, y = class_data(40, 3)
    model = estimator().fit(X, y)
    other = clone(model).restore(model.fitted_)
    assert vars(other).keys() == vars(model).keys()
    assert_array_equal(other.predict(X), model.predict(X))
    if estimator is SVR:
        assert_allclose(other.kernel_(X), rbf_kernel(X, gamma=1 / X.shape[1] / X.var()))
    assert hasattr(other, "kernel_") == (estimator is not Perceptron)


@pytest.mark.parametrize("estimator", REGRESSORS)
def test_grid_search_over_a_pipeline_survives_clone_and_pickle(estimator):
    X, y = regression_data(150)
    pipeline = make_pipeline(StandardScaler(), estimator(kernel="rbf"))
    grid = {f"{estimator.__name__.lower()}__gamma": [1e-4, 0.2]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
    assert list(search.best_params_.values()) == [0.2]
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert_allclose(clone(search.best_estimator_).fit(X, y).predict(X), search.predict(X))
