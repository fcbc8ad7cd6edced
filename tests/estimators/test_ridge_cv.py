import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, kernel_ridge, linear_model
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    ShuffleSplit,
    cross_val_predict,
    cross_validate,
)

import mercer
from mercer import LSSVR, KernelRidgeCV, Ridge, RidgeCV
from mercer.runtime.resources import Resources
from mercer.solvers.ridge import error_path

ALPHAS = [0.01, 0.3, 10, 300]


def noisy_targets(n_rows, width, n_targets=3):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, width)) + 1
    noise = random.standard_normal((n_rows, n_targets)) * np.geomspace(0.05, 8, n_targets)
    y = X[:, :3] @ random.standard_normal((3, n_targets)) + noise + 4
    return X, y, random.uniform(0.3, 3, n_rows)


@pytest.mark.parametrize("width", [5, 60])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fit_intercept": False, "store_cv_results": True},
        {"alpha_per_target": True},
        {"alpha_per_target": True, "scoring": "r2", "store_cv_results": True},
        {"scoring": "neg_mean_absolute_error"},
    ],
)
def test_ridge_cv_is_scikit_learns(width, form, settings):
    X, y, weights = noisy_targets(30, width)
    cases = [(y, None), (y[:, :1], None), (y[:, 0], None)]
    if "scoring" not in settings:  # Its older versions score weighted predictions wrongly.
        cases.append((y, weights))
    for targets, sample_weight in cases:
        if targets.ndim == 1 and "scoring" in settings and "alpha_per_target" in settings:
            continue  # It fails on these.
        model = RidgeCV(ALPHAS, **settings).fit(form(X), targets, sample_weight)
        reference = linear_model.RidgeCV(ALPHAS, **settings).fit(X, targets, sample_weight)
        assert model.report_.converged
        assert hasattr(model, "cv_results_") == hasattr(reference, "cv_results_")
        for name in ("alpha_", "best_score_", "coef_", "intercept_", "cv_results_"):
            ours, theirs = getattr(model, name, 0), getattr(reference, name, 0)
            assert_allclose(ours, np.reshape(theirs, np.shape(ours)), 1e-5, 1e-6, err_msg=name)
            assert np.shape(ours) == np.shape(theirs) or np.size(theirs) == 1


@pytest.mark.parametrize("width", [5, 60])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_folds_give_the_scores_of_a_grid_search(width, scoring):
    X, y, _ = noisy_targets(40, width)
    alphas = [0, *ALPHAS] if width < 20 else ALPHAS
    for cv in (3, ShuffleSplit(2, test_size=0.3, random_state=0)):
        model = RidgeCV(alphas, cv=cv, scoring=scoring).fit(X, y)
        reference = linear_model.RidgeCV(alphas, cv=cv, scoring=scoring).fit(X, y)
        assert model.alpha_ == reference.alpha_
        assert_allclose(model.best_score_, reference.best_score_)
    each = KernelRidgeCV(ALPHAS, kernel="rbf", cv=3, scoring=scoring, alpha_per_target=True)
    each.fit(X, y)
    search = GridSearchCV(
        kernel_ridge.KernelRidge(kernel="rbf"), {"alpha": ALPHAS}, cv=3, scoring=scoring
    ).fit(X, y[:, 2])
    assert_allclose(each.best_score_[2], search.best_score_)
    assert_allclose(each.predict(X)[:, 2], search.predict(X), atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "sigmoid"])
def test_rows_left_out_are_predicted_as_by_a_fit_without_them(kernel, fit_intercept):
    X, y, weights = noisy_targets(14, 3)
    weights[4] = 0
    shared = {"kernel": kernel, "gamma": 0.2, "fit_intercept": fit_intercept, "tol": 1e-11}
    model = KernelRidgeCV([0.3, 10], scoring="r2", store_cv_results=True, **shared)
    model.fit(X, y, weights)
    expected = cross_val_predict(
        LSSVR(0.3, **shared), X, y, cv=LeaveOneOut(), params={"sample_weight": weights}
    )
    assert_allclose(model.cv_results_[:, :, 0], expected, atol=1e-7)
    refit = LSSVR(model.alpha_, **shared).fit(X, y, weights)
    assert_allclose(model.predict(X), refit.predict(X), atol=1e-7)


def test_columns_of_very_different_sizes_keep_their_digits():
    X, y, _ = noisy_targets(30, 4, n_targets=1)
    X = np.column_stack([X * [1e7, 1e-1, 1, 1e3] + [0, 1e3, 0, 1e6], X[:, 0] * 1e7])
    model = RidgeCV([0.5], scoring="r2", store_cv_results=True).fit(X, y[:, 0])
    expected = cross_val_predict(Ridge(0.5, tol=1e-10), X, y[:, 0], cv=LeaveOneOut())
    assert_allclose(model.cv_results_[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("has_base", [False, True])
def test_bands_of_eigenvalues_give_every_alphas_errors(has_base, monkeypatch):
    monkeypatch.setattr(error_path, "_MIN_BANDED_WORK", 0)
    random = np.random.default_rng(0)
    alphas = np.geomspace(1e-6, 1e4, 20)[:, None]
    units = np.geomspace(1e-60, 1e60, 70)[:, None]
    path = error_path.ErrorPath(
        base=random.standard_normal((70, 530)) * units if has_base else None,
        rotated=random.standard_normal((70, 520)) * units,
        filters=alphas / (np.arange(520, 0, -1) ** -2.0 * 1e3 + alphas),
        basis=random.standard_normal((520, 530)),
        factors=random.uniform(1, 2, (20, 530)) / alphas,
    )
    weights = random.uniform(0.5, 2, 530)
    expected = path.errors() ** 2 @ weights
    assert_allclose(path.squared_errors(weights, Resources()), expected, rtol=1e-5)


@pytest.mark.parametrize("estimator", [RidgeCV, KernelRidgeCV])
def test_the_choice_is_saved(estimator, tmp_path):
    X, y, _ = noisy_targets(30, 5)
    model = estimator(np.array(ALPHAS), alpha_per_target=True, store_cv_results=True).fit(X, y)
    mercer.save(model, tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert len(set(model.alpha_)) > 1
    for name in ("alpha_", "best_score_", "cv_results_"):
        assert_array_equal(getattr(loaded, name), getattr(model, name))
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"alphas": []}, "'alphas' parameter"),
        ({"alphas": [1, -1]}, "'alphas' parameter"),
        ({"alphas": [0, 1]}, "must be > 0"),
        ({"cv": 3, "store_cv_results": True}, "cv must be None"),
        ({"cv": LeaveOneOut()}, "two test rows"),
        ({"cv": []}, "no folds"),
        ({"scoring": "best"}, "not a valid scoring"),
        ({"scoring": lambda *_: np.nan}, "score is NaN"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(ValueError, match=words):
        RidgeCV(**settings).fit(*noisy_targets(12, 3))


@pytest.mark.parametrize("model", [RidgeCV(ALPHAS), KernelRidgeCV(ALPHAS, fit_intercept=True)])
def test_groups_go_to_the_splitter(model):
    X, y, _ = noisy_targets(60, 20, 1)
    groups = np.arange(60) % 7
    with pytest.raises(ValueError, match="groups need a splitter"):
        model.fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        outer = {"cv": GroupKFold(2), "params": {"groups": groups}, "return_estimator": True}
        cross_validate(model, X, y, error_score="raise", **outer)
        model.set_params(cv=GroupKFold(3))
        found = cross_validate(model, X, y, **outer)["estimator"]
    for fitted, (rows, _) in zip(found, GroupKFold(2).split(X, y, groups), strict=True):
        splits = list(GroupKFold(3).split(rows, groups=groups[rows]))
        reference = linear_model.RidgeCV(ALPHAS, cv=splits).fit(X[rows], y[rows])
        assert fitted.alpha_ == reference.alpha_
        assert fitted.best_score_ == pytest.approx(reference.best_score_)
