"""L1 and elastic-net penalties, positive weights, and Crammer and Singer's loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mercer import LinearSVC, LogisticRegression, Ridge, RidgeClassifier, Tuned
from mercer.solvers.primal import costs

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Inconsistent values")


def problem(n_classes=2, n_rows=120, width=12, seed=0):
    """Half of the entries are 0, and only four columns matter."""
    random = np.random.default_rng(seed)
    X = random.normal(0.3, 1, (n_rows, width)) * (random.random((n_rows, width)) < 0.5)
    scores = X[:, :4] @ random.normal(0, 2, (4, n_classes)) + random.normal(
        size=(n_rows, n_classes)
    )
    return X, scores.argmax(axis=1), random.integers(0, 4, n_rows).astype(float)


@pytest.fixture(params=["matrix", "columns"])
def form(request, monkeypatch):
    """Poses each step's model in one of its two forms, on the rows that suit that form."""
    if request.param == "matrix":
        return np.asarray
    monkeypatch.setattr(costs, "matrix_beats_columns", lambda *_: False)
    return sparse.csr_array


def penalty_of(model, l1_ratio):
    weights = model.coef_
    if getattr(model, "intercept_scaling", None):
        weights = np.append(weights, model.intercept_ / model.intercept_scaling)
    return l1_ratio * np.abs(weights).sum() + (1 - l1_ratio) * np.sum(weights**2) / 2


def assert_same_weights(ours, theirs, atol):
    assert ours.report_.converged
    assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert 0 < np.count_nonzero(ours.coef_) < ours.coef_.size


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.6])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_logistic_regression_matches_saga(form, n_classes, l1_ratio, fit_intercept):
    X, y, weights = problem(n_classes)
    shared = {"C": 0.15, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "tol": 1e-9}
    ours = LogisticRegression(**shared).fit(form(X), y, weights)
    theirs = linear_model.LogisticRegression(**shared, solver="saga", max_iter=5000, random_state=0)
    if "penalty" in theirs.get_params():
        theirs.set_params(penalty="elasticnet")
    theirs.fit(X.repeat(weights.astype(int), axis=0), y.repeat(weights.astype(int)))
    assert_same_weights(ours, theirs, atol=1e-6)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    losses = -np.log(ours.predict_proba(X)[range(len(y)), y])
    assert ours.report_.objective == pytest.approx(
        penalty_of(ours, l1_ratio) + 0.15 * weights @ losses
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_squared_hinge_matches_liblinear(form, n_classes):
    X, y, weights = problem(n_classes)
    shared = {"penalty": "l1", "C": 0.05, "intercept_scaling": 2, "tol": 1e-9, "max_iter": 10_000}
    theirs = svm.LinearSVC(**shared, random_state=0).fit(X, y, weights)
    ours = LinearSVC(**shared).fit(form(X), y, weights)
    assert_same_weights(ours, theirs, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_the_gap_bounds_the_distance_to_the_optimum(form, seed):
    random = np.random.default_rng(seed)
    X, y, weights = problem(2 + seed % 2, 60, random.choice([8, 100]), seed)
    X = np.column_stack([X, X[:, 0], 0 * X[:, 0]]) * 10 ** random.uniform(-1, 2, X.shape[1] + 2)
    kind = LinearSVC if seed % 4 < 2 else LogisticRegression
    model = kind(C=10 ** random.uniform(-1, 1), l1_ratio=random.choice([1, 0.5]), tol=1e-7)
    best = clone(model).fit(form(X), y, weights).report_
    assert best.converged
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        early = model.set_params(max_iter=2).fit(form(X), y, weights).report_
    assert 0 < early.objective - best.objective <= early.gap * early.objective


def test_the_elastic_net_of_the_squared_hinge_is_stationary():
    X, y, weights = problem()
    model = LinearSVC("elasticnet", l1_ratio=0.7, C=0.05, tol=1e-10).fit(X + 1e4, y, weights)
    signs = 2 * y - 1
    beta = 0.1 * weights * signs * np.maximum(1 - signs * model.decision_function(X + 1e4), 0)
    (coef,) = model.coef_
    negative_gradient = beta @ X - 0.3 * coef
    assert abs(beta.sum()) < 1e-8
    assert_allclose(negative_gradient[coef != 0], 0.7 * np.sign(coef[coef != 0]), atol=1e-8)
    assert np.abs(negative_gradient[coef == 0]).max() <= 0.7


def test_the_spellings_agree_and_warm_starts_are_free():
    X, y, _ = problem()
    lasso = LogisticRegression(l1_ratio=1, C=0.1, warm_start=True).fit(X, y)
    for spelling in ({"penalty": "l1", "C": 0.1}, {"l1_ratio": 1, "alpha": 10}):
        assert_array_equal(LogisticRegression(**spelling).fit(X, y).coef_, lasso.coef_)
    assert lasso.fit(X, y).report_.n_iter == 0
    plain = LogisticRegression().fit(X, y)
    assert_array_equal(LogisticRegression("l2", l1_ratio=0.5).fit(X, y).coef_, plain.coef_)
    empty = LogisticRegression("l1", C=1e-3).fit(X, y)
    assert not empty.coef_.any()
    assert empty.predict_proba(X)[0, 1] == pytest.approx(y.mean())


@pytest.mark.parametrize("alpha", [0.0, 3.0])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_positive_ridge_matches_non_negative_least_squares(form, alpha, fit_intercept):
    X, codes, weights = problem(3)
    targets = np.column_stack([codes + 50.0, X[:, 0] - X[:, 1]])
    model = Ridge([alpha, 2 * alpha], positive=True, fit_intercept=fit_intercept, tol=1e-10)
    model.fit(form(X), targets, weights)
    shares = weights / weights.sum() * fit_intercept
    roots = np.sqrt(weights)
    for y, strength, coef in zip(targets.T, model.alpha, model.coef_, strict=True):
        rows = np.vstack([(X - shares @ X) * roots[:, None], strength**0.5 * np.eye(12)])
        expected, _ = optimize.nnls(rows, np.append((y - shares @ y) * roots, np.zeros(12)))
        assert_allclose(coef, expected, atol=1e-7)
        assert_array_equal(coef == 0, expected == 0)
    assert_allclose(shares @ (model.predict(X) - targets), 0, atol=1e-7)


def test_positive_weights_stay_at_zero_if_all_would_fall():
    X, _, weights = problem()
    model = Ridge(0, positive=True).fit(X[:, :2], 0.1 - X[:, 0] - X[:, 1], weights / 7)
    assert model.report_.converged
    assert not model.coef_.any()


def test_a_positive_ridge_classifier_matches_scikit_learn():
    X, y, _ = problem(3)
    theirs = linear_model.RidgeClassifier(positive=True, tol=1e-12).fit(X, y)
    assert_same_weights(RidgeClassifier(positive=True).fit(X, y), theirs, atol=1e-4)


def class_hinge_objective(model, X, y, weights):
    scores = model.decision_function(X)
    penalty = penalty_of(model, 0)
    if scores.ndim == 1:
        scores = np.outer(scores, [-0.5, 0.5])
        penalty /= 2
    is_true = y[:, None] == model.classes_
    return penalty + model.C * weights @ ((scores + ~is_true).max(axis=1) - scores[is_true])


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("method", ["descent", "joint", "conjugate gradients"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_crammer_and_singer_match_liblinear(monkeypatch, n_classes, method, container):
    monkeypatch.setattr(costs, "class_descent_passes", lambda *_: 1e5 if method == "descent" else 1)
    monkeypatch.setattr(costs, "MAX_JOINT_VARIABLES", 100 if method == "joint" else 0)
    X, y, weights = problem(n_classes)
    shared = {"multi_class": "crammer_singer", "C": 0.3, "intercept_scaling": 1, "tol": 1e-8}
    theirs = svm.LinearSVC(**shared, max_iter=10**6, random_state=0)
    theirs.fit(X.repeat(weights.astype(int), axis=0), y.repeat(weights.astype(int)))
    ours = LinearSVC(**shared).fit(container(X), y, weights)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert ours.report_.objective == pytest.approx(class_hinge_objective(theirs, X, y, weights))

    free = clone(ours).set_params(intercept_scaling=None).fit(container(X), y, weights)
    nearly_free = clone(ours).set_params(intercept_scaling=100).fit(X, y, weights)
    assert free.report_.objective == pytest.approx(class_hinge_objective(free, X, y, weights))
    assert free.report_.objective == pytest.approx(nearly_free.report_.objective, rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [LinearSVC(multi_class="crammer_singer", tol=1e-8), LogisticRegression("l1", tol=1e-8)],
)
def test_a_class_without_weight_is_as_good_as_absent(model):
    X, y, _ = problem(4)
    weighted = clone(model).fit(X, y, y != 1)
    assert_array_equal(weighted.predict(X), clone(model).fit(X[y != 1], y[y != 1]).predict(X))


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(l1_ratio=0.5),
        LinearSVC("l1"),
        LinearSVC(multi_class="crammer_singer"),
        Ridge(positive=True),
    ],
)
def test_dask_rows_are_refused_by_name(model):
    da = pytest.importorskip("dask.array")
    X, y, _ = problem()
    with pytest.raises(ValueError, match=r"With (an L1|multi_class|positive).*call compute\(\)"):
        model.fit(da.from_array(X), da.from_array(y))


@pytest.mark.parametrize("given", [{}, {"C": 0.5}, {"alpha": 2.0}])
@pytest.mark.parametrize("name", ["C", "alpha"])
def test_tuned_keeps_a_fixed_strength_under_either_name(given, name):
    X, y, _ = problem()
    tuned = Tuned(LogisticRegression(**given), fixed=[name], cv=2).fit(X, y)
    assert not tuned.best_params_


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("alpha", [1e-3, 1, 100])
def test_wide_positive_ridge_matches_non_negative_least_squares(alpha, fit_intercept):
    random = np.random.default_rng(0)
    X, y = random.normal(3, 1, (30, 90)), random.normal(5, 1, 30)
    weights = random.uniform(0, 2, 30) * (np.arange(30) > 2)
    model = Ridge(alpha, positive=True, fit_intercept=fit_intercept, tol=1e-9).fit(X, y, weights)
    shares, roots = fit_intercept * weights / weights.sum(), np.sqrt(weights)
    stacked = np.vstack([(X - shares @ X) * roots[:, None], np.sqrt(alpha) * np.eye(90)])
    expected, _ = optimize.nnls(stacked, np.append((y - shares @ y) * roots, np.zeros(90)))
    assert_allclose(model.coef_, expected, atol=1e-6)
    assert_allclose(model.intercept_, shares @ (y - X @ expected), atol=1e-5)
