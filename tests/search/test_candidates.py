"""A search gives each candidate the score that it would get alone."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.pipeline import Pipeline

from mercer import LSSVR, SVC, SVR, Ridge, Tuned
from mercer.estimators.common.roc import area_under_curve
from mercer.kernels import RBF, Linear
from mercer.runtime import threads
from mercer.search.scoring import method_read_by
from tests.conftest import class_data, regression_data


def scores(search, X, y):
    return search.fit(X, y).cv_results_["mean_test_score"]


def test_a_score_does_not_depend_on_the_other_candidates():
    X, y = regression_data(120)
    X = X + 3
    kernels = ["chi2", "poly"]
    alone = [scores(Tuned(SVR(), {"kernel": [kernel]}), X, y)[0] for kernel in kernels]
    assert_allclose(scores(Tuned(SVR(), {"kernel": kernels}), X, y), alone, atol=1e-3)


def test_steps_that_print_alike_are_told_apart():
    X, y = regression_data(100, 64)
    lists = [[*range(1, 32), last, *range(32, 62)] for last in (62, 63)]
    steps = [make_column_transformer(("passthrough", columns)) for columns in lists]
    assert repr(steps[0]) == repr(steps[1])
    pipeline = Pipeline([("pick", steps[0]), ("ridge", Ridge())])
    ours = scores(Tuned(pipeline, {"pick": steps}, 3, scale=False), X, y)
    assert_allclose(ours, scores(GridSearchCV(pipeline, {"pick": steps}, cv=3), X, y), atol=1e-3)
    assert ours[1] > ours[0] + 0.1


@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
def test_probabilities_do_not_depend_on_the_fold_before():
    X, y = class_data(600, 10)
    y, model, grid = y == 9, SVC(probability=True), {"C": [0.1, 1], "gamma": [0.01, 0.05]}
    ours = scores(Tuned(model, grid, 3, "f1", scale=False), X, y)
    assert_allclose(ours, scores(GridSearchCV(model, grid, cv=3, scoring="f1"), X, y), atol=1e-3)


@pytest.mark.parametrize("model", [Tuned(SVR(), n_jobs=1), Tuned(LSSVR(n_jobs=1))], ids=repr)
def test_one_job_is_one_thread(model, monkeypatch):
    submitted = []
    monkeypatch.setattr(threads._shared.pool, "submit", lambda *work: submitted.append(work))
    seen = set()

    def scorer(fitted, X, y):
        seen.add((threading.get_ident(), fitted.estimator_.n_jobs))
        return fitted.score(X, y)

    model.set_params(param_grid={"gamma": [0.1, 0.3]}, cv=2, scoring=scorer)
    model.fit(*regression_data(1500))
    assert seen == {(threading.get_ident(), 1)}
    assert not submitted


def spectra(n_rows=120):
    """Smooth, nearly collinear columns and a target with almost no noise."""
    random = np.random.default_rng(0)
    parts = random.normal(size=(n_rows, 6)) * 0.2 ** np.arange(6)
    X = parts @ np.cos(np.outer(np.arange(6), np.linspace(0, 1, 40)))
    return X, parts[:, 5] / 0.2**5 + parts[:, 0] ** 2


def test_the_winner_of_an_ill_conditioned_search_is_certified():
    model = Tuned(LSSVR()).fit(*spectra())
    assert model.report_.converged
    assert model.cv_results_["params"][model.best_index_] == model.best_params_
    assert model.best_params_["alpha"] > min(model.cv_results_["param_alpha"])


def test_tecator_gets_a_certified_winner(data_file):
    data = np.load(data_file("tecator.npz"))
    model = Tuned(LSSVR(), cv=LeaveOneOut()).fit(data["X"][:172], data["y"][:172])
    assert model.report_.converged
    assert model.score(data["X"][172:], data["y"][172:]) > 0.97


def test_scaled_data_get_no_advice_to_scale():
    with pytest.warns(UserWarning, match="stopped short.*Try a stronger penalty, or a larger tol"):
        model = Tuned(LSSVR(), {"alpha": [1e-12], "gamma": [1e-4]}).fit(*spectra())
    assert "scaling" not in model.report_.reason + model.notes_[0]


def test_kernel_objects_take_part_in_grids_and_are_otherwise_left_alone():
    X, y = regression_data(100)
    model = LSSVR(kernel=RBF(2.0))
    for grid in ({"kernel__length_scale": [0.3, 2.0]}, {"kernel": [RBF(0.3), RBF() + Linear()]}):
        ours = scores(Tuned(model, grid, KFold(3), scale=False), X, y)
        assert_allclose(ours, scores(GridSearchCV(model, grid, cv=KFold(3)), X, y), atol=1e-3)
    tuned = Tuned(model).fit(X, y)
    assert list(tuned.best_params_) == ["alpha"]
    assert tuned.best_estimator_.estimator_.kernel_ == model.kernel == RBF(2.0)


def test_a_scorer_is_known_by_what_it_calls():
    def predict_proba_in_name_only(y, predicted):
        return 0.0

    assert method_read_by(make_scorer(predict_proba_in_name_only), SVC()) == "predict"
    assert method_read_by(lambda model, X, y: 0.0, SVC()) is None


def test_the_area_under_the_curve_is_scikit_learns():
    random = np.random.default_rng(0)
    decisions, y, weights = (
        random.integers(9, size=80),
        random.integers(2, size=80),
        random.random(80),
    )
    auc = area_under_curve(decisions, y, np.arange(2), weights)
    assert auc == pytest.approx(roc_auc_score(y, decisions, sample_weight=weights))
