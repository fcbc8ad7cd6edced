"""Each path of the ensemble as it is shipped has an accuracy floor, set by boosted trees."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from mercer import MercerClassifier, MercerRegressor
from mercer.estimators.ensemble import EnsembleClassifier, EnsembleRegressor
from tests.conftest import some_members

N_NEW = 3000


def friedman(n_rows):
    X, y = make_friedman1(n_rows + N_NEW, 6, noise=1, random_state=0)
    return X[N_NEW:], y[N_NEW:], X[:N_NEW], y[:N_NEW]


@pytest.mark.parametrize(
    ("n_rows", "ratio"),
    [(150, 0.65), (1000, 0.8), (2000, 0.85), (6000, 0.9), (31_000, 0.95)],
    ids=["five folds", "three folds", "one fold", "leaves", "many rows"],
)
def test_regression(n_rows, ratio):
    X, y, new, actual = friedman(n_rows)
    ours, theirs = (
        root_mean_squared_error(actual, model.fit(X, y).predict(new))
        for model in (MercerRegressor(), HistGradientBoostingRegressor(random_state=0))
    )
    assert ours < ratio * theirs


def test_many_rows_with_sharp_effects_and_a_smooth_interaction():
    random = np.random.default_rng(0)
    X = random.integers(60, size=(31_000 + N_NEW, 6))
    steps = random.normal(size=(6, 60))[np.arange(6), X].sum(axis=1)
    y = steps + 2 * np.sin(X[:, :3].sum(axis=1) / 10) + random.normal(0, 0.2, len(X))
    model = MercerRegressor().fit(X[N_NEW:], y[N_NEW:])
    predictions = model.predict(X[:N_NEW])
    assert root_mean_squared_error(y[:N_NEW], predictions) < 0.25
    assert model.validation_score_ == pytest.approx(model.score(X[:N_NEW], y[:N_NEW]), abs=0.003)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("n_rows", "ratio"), [(600, 0.7), (6000, 0.92)])
def test_classification(n_classes, n_rows, ratio):
    X, y, new, actual = friedman(n_rows)
    edges = np.quantile(y, np.arange(1, n_classes) / n_classes)
    ours, theirs = (
        log_loss(np.digitize(actual, edges), model.fit(X, np.digitize(y, edges)).predict_proba(new))
        for model in (MercerClassifier(), HistGradientBoostingClassifier(random_state=0))
    )
    assert ours < ratio * theirs


@pytest.mark.parametrize("dependence", ["groups", "time"])
def test_rows_that_are_left_out_in_blocks(dependence):
    X, y, new, actual = friedman(2000)
    model = MercerRegressor().fit(X, y, **{dependence: np.arange(2000) // 20})
    trees = HistGradientBoostingRegressor(random_state=0).fit(X, y)
    ours, theirs = (root_mean_squared_error(actual, each.predict(new)) for each in (model, trees))
    assert ours < 0.88 * theirs
    assert model.validation_score_ == pytest.approx(model.score(new, actual), abs=0.02)


@pytest.mark.parametrize("kind", [EnsembleRegressor, EnsembleClassifier])
def test_the_estimator_fits_plain_arrays(kind):
    X, y, new, actual = friedman(400)
    if kind is EnsembleClassifier:
        y, actual = y > 14, actual > 14
    model = kind(some_members(0, 2, n_steps=30), leaf_size=200, n_folds=1).fit(X, y)
    assert model.report_.converged
    assert len(model.model_.kernel_members[0].leaves) > 1
    assert model.score(new, actual) > 0.85


def test_a_few_useful_columns_are_found_among_many():
    random = np.random.default_rng(0)
    X = random.normal(size=(1210, 400))
    y = 2 * X[:, 0] + X[:, 1] * (1 + X[:, 0]) - np.abs(X[:, 2]) + random.normal(0, 0.3, 1210)
    model = MercerRegressor().fit(X[:210], y[:210])
    assert model.score(X[210:], y[210:]) > 0.93
    assert set(np.argsort(-model.feature_importances_)[:3]) == {0, 1, 2}
