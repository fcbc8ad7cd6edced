"""What holds for every classifier: labels, weights and probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss

from benchmarks.referee import judge_lssvc
from mercer import (
    LSSVC,
    LSSVR,
    SVC,
    KernelLogisticRegression,
    LinearSVC,
    LogisticRegression,
    NuSVC,
    RidgeClassifier,
    UselessFitWarning,
)
from tests.conftest import class_data

PROBABILISTIC = [
    SVC(probability=True),
    SVC(probability=True, n_centers=20),
    NuSVC(nu=0.2, probability=True),
    LSSVC(probability=True),
    LSSVC(probability=True, n_centers=20),
    LinearSVC(probability=True),
    KernelLogisticRegression(),
    KernelLogisticRegression(n_centers=20),
    LogisticRegression(),
]
EXACT = [
    SVC(tol=1e-9),
    NuSVC(nu=0.3, tol=1e-9),
    LSSVC(),
    KernelLogisticRegression(tol=1e-9),
    LinearSVC(tol=1e-9),
    LogisticRegression(tol=1e-9),
    RidgeClassifier(),
]


def each(models):
    return pytest.mark.parametrize("model", models, ids=repr)


@each(EXACT)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_integer_weights_equal_repeated_rows(model, class_weight):
    X, y = class_data(120)
    counts = np.random.default_rng(0).integers(0, 5, 120)
    model = clone(model).set_params(class_weight=class_weight)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).decision_function(X)
    assert_allclose(model.fit(X, y, counts).decision_function(X), expected, atol=1e-5)


@each(EXACT + PROBABILISTIC)
def test_class_weights_on_string_labels_equal_row_weights(model):
    X, codes = class_data(120)
    y, weights = np.array(["mid", "low", "high"])[codes], {"low": 2, "high": 0.5}
    by_class = clone(model).set_params(class_weight=weights).fit(X, y)
    by_row = clone(model).fit(X, y, [weights.get(label, 1) for label in y])
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    assert_allclose(getattr(by_class, method)(X), getattr(by_row, method)(X))
    with pytest.raises(ValueError, match="class_weight"):
        clone(model).set_params(class_weight={"Low": 2}).fit(X, y)


@each(PROBABILISTIC)
@pytest.mark.parametrize(("n_classes", "absent"), [(2, 0), (2, 1), (3, 1), (4, 0)])
def test_a_class_without_weight_keeps_its_column_at_zero(model, n_classes, absent):
    X, y = class_data(160, n_classes)
    model = clone(model).fit(X, y, y != absent)
    probabilities = model.predict_proba(X)
    assert probabilities.shape == (160, n_classes)
    assert_array_equal(probabilities[:, absent], 0)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert absent not in model.predict(X)


@each(PROBABILISTIC)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_predict_is_the_most_probable_class_in_any_batch(model, n_classes):
    X, y = class_data(400, 10)
    y = (y == 9) + 2 * (y == 8) * (n_classes - 2)
    model = clone(model).fit(X, y)
    probabilities = model.predict_proba(X)
    assert_array_equal(model.predict(X), probabilities.argmax(axis=1))
    assert_allclose(model.predict_proba(X[7:8]), probabilities[7:8], atol=1e-12)
    assert_allclose(np.exp(model.predict_log_proba(X)), probabilities)


@each(PROBABILISTIC)
@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (3, 3), (1, 3), (2, 3)])
def test_two_far_clusters_of_few_rows(model, sizes):
    y = np.repeat([0, 1], sizes)
    X = 10.0 * y[:, None] + np.random.default_rng(0).normal(0, 0.1, (len(y), 2))
    if isinstance(model, KernelLogisticRegression):
        model = clone(model).set_params(C=10)
    assert (clone(model).fit(X, y).predict_proba(X)[np.arange(len(y)), y] > 0.5).all()


def test_missing_labels_are_named():
    with pytest.raises(ValueError, match="y has missing labels"):
        SVC().fit([[0], [1], [2]], np.array(["a", None, "b"], object))


def test_scores_that_say_nothing_warn():
    with pytest.warns(UselessFitWarning, match="same probabilities"):
        SVC(probability=True).fit(np.ones((20, 2)), np.arange(20) % 2)


@each(EXACT)
@pytest.mark.parametrize("labels", [[7, 7, 2, 2], [2, 2, 7, 7]])
def test_a_positive_score_means_the_larger_label(model, labels):
    X = np.array([[0.0], [0.1], [3], [3.1]])
    model = clone(model).fit(X, labels)
    assert model.classes_.tolist() == [2, 7]
    assert_array_equal(model.decision_function(X) > 0, np.equal(labels, 7))


@pytest.mark.parametrize(("n_rows", "n_classes"), [(500, 2), (3000, 2), (900, 4), (300, 25)])
@pytest.mark.parametrize("estimator", [SVC, LSSVC])
def test_log_loss_is_as_good_as_scikit_learns_calibration(estimator, n_rows, n_classes):
    X, y = class_data(n_rows + 3000, n_classes)
    models = estimator(probability=True), CalibratedClassifierCV(svm.SVC(), ensemble=False)
    ours, theirs = (
        log_loss(y[n_rows:], m.fit(X[:n_rows], y[:n_rows]).predict_proba(X[n_rows:]))
        for m in models
    )
    assert ours < (1.02 if estimator is SVC else 1.15) * theirs


def test_probabilities_leave_the_scores_alone_and_need_their_fit():
    X, y = class_data(100, 2)
    plain, calibrated = SVC().fit(X, y), SVC(probability=True).fit(X, y)
    scores = calibrated.decision_function(X)
    assert_array_equal(scores, plain.decision_function(X))
    first_class = 1 / (1 + np.exp(calibrated.probA_ * -scores + calibrated.probB_))
    assert_allclose(calibrated.predict_proba(X)[:, 0], first_class)
    assert not hasattr(plain, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        plain.set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize("n_rows", [100, 1200])
def test_lssvc_is_lssvr_on_signs(n_rows):
    X, y = class_data(n_rows)
    model, signs = LSSVC().fit(X, y), np.where(y[:, None] == np.arange(3), 1, -1)
    assert judge_lssvc(model, X, y)[0] <= 1e-7
    assert_allclose(model.decision_function(X), LSSVR().fit(X, signs).predict(X), atol=1e-6)


def test_lins_lssvm_exercise(data_file):
    table = np.loadtxt(data_file("files/hw2_lssvm_all.dat"))
    X, y = table[:, :-1], table[:, -1]
    wrong = LSSVC(gamma=0.125, fit_intercept=False).fit(X[:400], y[:400]).predict(X) != y
    assert_allclose([wrong[:400].mean(), wrong[400:].mean()], [0.03, 0.45])


@pytest.mark.parametrize("n_each", [2, 3])
@pytest.mark.parametrize("model", [SVC(C=10), LSSVC(), LinearSVC()])
def test_probabilities_keep_the_accuracy_on_classes_of_few_rows(model, n_each):
    X, y = load_digits(return_X_y=True)
    rows = np.concatenate([np.flatnonzero(y == digit)[:n_each] for digit in range(10)])
    plain, calibrated = (
        clone(model).set_params(probability=flag).fit(X[rows] / 16, y[rows]).score(X / 16, y)
        for flag in (False, True)
    )
    assert calibrated > plain - 0.03


def test_a_time_limit_is_not_blamed_on_the_features():
    X, y = class_data(300)
    with pytest.warns(ConvergenceWarning, match="max_time") as caught:
        SVC(probability=True, max_time=1e-9).fit(X, y)
    assert len(caught) == 1
