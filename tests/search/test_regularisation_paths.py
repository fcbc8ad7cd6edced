"""A grid's values of C are solved one from another, and score as separate fits do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict

from mercer import SVC, SVR, Tuned
from mercer.estimators.common.base import Estimator
from mercer.formulations.regularisation_paths import fit_c_path
from mercer.kernels import RBF
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources
from mercer.solvers.box.problem import BoxProblem
from mercer.solvers.box.regularisation_path import PathSMO
from tests.conftest import class_data, regression_data

FOLDS = KFold(3, shuffle=True, random_state=0)
GRID = {"C": [10, 0.1, 1, 1, 300], "gamma": [0.05, 0.2]}


@pytest.fixture
def whole_fits(monkeypatch):
    """Lists the ordinary fits."""
    found, fit = [], Estimator.fit_quietly

    def noted(model, *arguments, **options):
        found.append(model)
        return fit(model, *arguments, **options)

    monkeypatch.setattr(Estimator, "fit_quietly", noted)
    return found


def scores(search, X, y, **options):
    return search.fit(X, y, **options).cv_results_["mean_test_score"]


@pytest.mark.parametrize(("n_rows", "width"), [(300, 4), (2200, 4), (2200, 60)])
def test_every_point_of_a_path_is_optimal(n_rows, width):
    X, y = regression_data(n_rows, width)
    y, kernel = y / y.std(), RBF(gamma=0.5 / width)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    solver = PathSMO(kernel.gram(X, Resources()), Monitor(is_trial=True))
    K, Cs = kernel(X), [0.03, 0.1, 1, 7]
    outcomes = solver.solve(BoxProblem(y, -weights, weights, 0.1), Cs, 3e-3, None)
    for C, (point, report) in zip(Cs, outcomes, strict=True):
        beta, bounds = point.checked_beta, C * weights
        residual = y - K @ beta
        ups = (residual - np.where(beta >= 0, 0.1, -0.1))[beta < bounds * (1 - 1e-12)]
        downs = (residual + np.where(beta <= 0, 0.1, -0.1))[beta > -bounds * (1 - 1e-12)]
        assert report.converged
        assert ups.max() - downs.min() < 3.5e-3
        assert abs(beta.sum()) < 1e-9
        assert (np.abs(beta) <= bounds * (1 + 1e-12)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_regressor_scores_as_in_grid_search(form, whole_fits):
    X, y = regression_data(240)
    X, y = form(X), 100 + y
    ours = scores(Tuned(SVR(), GRID, FOLDS, scale=False), X, y)
    assert_allclose(ours, scores(GridSearchCV(svm.SVR(), GRID, cv=FOLDS), X, y), atol=1e-3)
    assert len(whole_fits) == 1


@pytest.mark.parametrize("class_weight", [None, {"d": 2.5}])
@pytest.mark.parametrize(("n_classes", "scoring"), [(2, "roc_auc"), (2, None), (4, None)])
def test_a_classifier_scores_as_in_grid_search(n_classes, scoring, class_weight, whole_fits):
    X, y = class_data(300, n_classes)
    y = np.array(list("dbca"))[y]
    # On so few rows, a single one near a boundary would move a score by more than 1e-3.
    options = {"class_weight": class_weight, "tol": 2e-5}
    reference = GridSearchCV(svm.SVC(**options), GRID, cv=FOLDS, scoring=scoring)
    ours = scores(Tuned(SVC(break_ties=False, **options), GRID, FOLDS, scoring, scale=False), X, y)
    assert_allclose(ours, scores(reference, X, y), atol=1e-3)
    assert len(whole_fits) == 1


@pytest.mark.parametrize("width", [5, 120])
def test_many_classes_get_the_scores_of_separate_fits(width):
    X, y = class_data(400, 5)
    X = X @ np.random.default_rng(0).standard_normal((X.shape[1], width))
    weights = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    weights[300:] = 0
    Cs, kept = [0.05, 0.5, 5, 3000], weights > 0
    formulation, training, settings = SVC().pose_trial(X, y, weights)
    path = fit_c_path(formulation, Cs, training, settings, None, is_late=lambda: False)
    for C, ours in zip(Cs, path.predict(X[300:], Resources()), strict=True):
        alone = svm.SVC(C=C, gamma=settings.kernel.gamma, tol=1e-6, decision_function_shape="ovo")
        alone.fit(X[kept], y[kept], weights[kept])
        assert_allclose(ours, alone.decision_function(X[300:]), atol=0.03, rtol=0.01)


@pytest.mark.parametrize("targets", ["two", "column", "wild", "constant"])
def test_held_out_predictions_are_those_of_separate_fits(targets):
    X, y = regression_data(150)
    y = {
        "two": np.column_stack([y, X[:, 0]]),
        "column": y[:, None],
        "wild": np.append(y[:-1], 1e15),
        "constant": np.ones(len(y)),
    }[targets]
    search = Tuned(
        SVR(), {"C": [0.5, 5]}, FOLDS, "neg_median_absolute_error", scale=False, clean=False
    )
    search.fit_quietly(X, y)
    alone = cross_val_predict(SVR(**search.best_params_), X, y, cv=FOLDS)
    assert_allclose(search.out_of_fold_, alone, atol=0.02)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_fold_may_lack_a_class(n_classes):
    X, y = class_data(90, n_classes)
    rows = np.arange(len(y))
    folds = [(rows[:60], rows[60:]), (rows[30:][y[30:] != 0], rows[:30])] * 6
    together = Tuned(SVC(), {"C": [1, 10]}, folds, scale=False)
    alone = [scores(Tuned(SVC(), {"C": [C]}, folds, scale=False), X, y)[0] for C in (1, 10)]
    assert_allclose(scores(together, X, y), alone)


def test_a_bad_candidate_fails_alone():
    X, y = regression_data(90)
    search = Tuned(SVR(), {"C": [-1, 1, 10], "gamma": [-1, 0.1]}, FOLDS)
    with pytest.warns(UserWarning, match="4 candidates could not be fitted"):
        failed = np.isnan(scores(search, X, y))
    assert_array_equal(failed, [True, True, True, False, True, False])
