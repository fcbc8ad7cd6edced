"""MercerRegressor and MercerClassifier, as users call them."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import mercer
from mercer import MercerClassifier, MercerRegressor, TableWarning
from mercer.ensemble import fitting as blending
from mercer.kernel_learning import configs as configs
from mercer.kernel_learning import descent
from mercer.table_models import default_models as automatic
from mercer.tables import training_sets as lessons
from tests.conftest import class_data, houses, regression_data


@pytest.fixture
def briefly(monkeypatch):
    """Learns on one fold and for a few steps, where accuracy is not the point."""

    def shorten(n_steps, n_kinds=None):
        def brief_recipes(lesson):
            found = configs.configs_for(lesson)[:n_kinds]
            return [replace(each, n_steps=n_steps, batch_rows=(128, 192)) for each in found]

        monkeypatch.setattr(blending, "configs_for", brief_recipes)
        monkeypatch.setattr(lessons, "n_folds_for", lambda n_rows: 1)

    return shorten


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def _expected_failures(estimator):
    why = "Folds are drawn by position, and these checks shuffle the rows."
    return {f"check_sample_weight_equivalence_on_{kind}_data": why for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [MercerRegressor(), MercerClassifier()], expected_failed_checks=_expected_failures
)
def test_estimator_checks(estimator, check, briefly):
    briefly(4, 2)
    check(estimator)


def test_a_noise_free_function_of_few_columns_is_found_almost_exactly():
    X, y = make_friedman1(1300, 20, random_state=0)
    model = MercerRegressor().fit(X[:300], y[:300])
    assert rmse(model, X[300:], y[300:]) < 0.01 * y.std()
    assert model.feature_importances_[:5].sum() > 0.999
    assert model.report_.converged


def test_cells_and_a_trend_beat_boosting_and_the_score_is_honest(briefly, monkeypatch, tmp_path):
    briefly(30, 3)
    monkeypatch.setattr(blending, "_CELL_ROWS", 300)
    monkeypatch.setattr(configs, "_MIN_ROWS_FOR_TRENDS", 100)
    X, y = make_friedman1(3000, 8, noise=1, random_state=0)
    model = MercerRegressor().fit(X[:1000], y[:1000])
    trees = HistGradientBoostingRegressor(max_iter=50).fit(X[:1000], y[:1000])
    assert rmse(model, X[1000:], y[1000:]) < 0.8 * rmse(trees, X[1000:], y[1000:])
    assert model.validation_score_ == pytest.approx(model.score(X[1000:], y[1000:]), abs=0.02)
    mercer.save(model, tmp_path / "model.mercer")
    np.testing.assert_array_equal(
        mercer.load(tmp_path / "model.mercer").predict(X), model.predict(X)
    )


@pytest.mark.parametrize("n_copies", [1, 3])
def test_noise_gets_no_score_even_if_rows_repeat(n_copies, briefly):
    briefly(30)
    random = np.random.default_rng(0)
    X, y = random.normal(size=(250, 10)), random.normal(size=250)
    model = MercerRegressor().fit(X.repeat(n_copies, axis=0), y.repeat(n_copies))
    assert model.validation_score_ < 0.05


def test_groups_are_scored_as_new_groups(briefly):
    briefly(20)
    random = np.random.default_rng(0)
    groups = np.arange(400) // 8
    X = random.normal(size=(50, 6))[groups] + random.normal(0, 0.01, (400, 6))
    y = random.normal(size=50)[groups]
    assert MercerRegressor().fit(X, y).validation_score_ > 0.9
    assert MercerRegressor().fit(X, y, groups=groups).validation_score_ < 0.2


def test_a_series_is_scored_on_its_last_period_and_keeps_its_trend(briefly):
    briefly(40)
    days = np.arange(440)
    X = pd.DataFrame({"date": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")})
    y = days / 10 + 3 * (days % 7 == 2) + np.random.default_rng(0).normal(0, 0.3, 440)
    with pytest.warns(TableWarning, match="time order"):
        model = MercerRegressor().fit(X[:400], y[:400])
    assert model.held_out_rows_.min() >= 290
    assert rmse(model, X[400:], y[400:]) < 1


@pytest.mark.parametrize("target", ["price", "grade"])
def test_a_raw_table_fits_saves_and_repeats_on_any_number_of_threads(target, briefly, tmp_path):
    briefly(25)
    frame = houses(400)
    X, y = frame[["area", "age", "zone", "sold"]], frame[target]
    kind = MercerRegressor if target == "price" else MercerClassifier
    model = kind().fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.87
    assert list(X.columns[np.argsort(-model.feature_importances_)[:2]]) == ["area", "zone"]
    mercer.save(model, tmp_path / "model.mercer")
    others = [
        mercer.load(tmp_path / "model.mercer"),
        pickle.loads(pickle.dumps(model)),
        kind(n_jobs=1).fit(X[:200], y[:200]),
    ]
    method = "predict_interval" if target == "price" else "predict_proba"
    for other in others:
        np.testing.assert_allclose(getattr(other, method)(X), getattr(model, method)(X), rtol=1e-9)
        assert other.validation_score_ == pytest.approx(model.validation_score_)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_beat_logistic_regressions_on_a_bent_boundary(n_classes, briefly):
    briefly(25)
    X, y = class_data(1400, n_classes)
    losses = [
        log_loss(y[400:], model.fit(X[:400], y[:400]).predict_proba(X[400:]))
        for model in (MercerClassifier(), LogisticRegression())
    ]
    assert losses[0] < 0.85 * losses[1]


def test_hundreds_of_categories_all_count(briefly):
    briefly(15, 1)
    random = np.random.default_rng(0)
    shops, effects = random.integers(0, 300, 3000), random.normal(size=300)
    X = pd.DataFrame({"shop": [f"shop {each}" for each in shops], "x": random.normal(size=3000)})
    y = effects[shops] + X["x"] + random.normal(0, 0.1, 3000)
    model = MercerRegressor().fit(X[:2700], y[:2700])
    assert model.score(X[2700:], y[2700:]) > 0.95


def test_weights_count_and_targets_may_be_many(briefly):
    briefly(25, 2)
    X, y = regression_data(500, noise=0.1)
    targets = np.column_stack([y, 1000 * (X[:, 1] + X[:, 2])])
    is_bad = np.arange(300) % 3 == 0
    spoilt = targets[:300] + [2, 0] * is_bad[:, None]
    model = MercerRegressor().fit(X[:300], spoilt, np.where(is_bad, 1e-4, 1))
    errors = model.predict(X[300:]) - targets[300:]
    assert (np.sqrt((errors**2).mean(axis=0)) < 0.25 * targets.std(axis=0)).all()


def test_wide_sparse_rows_get_a_tuned_model(monkeypatch, tmp_path):
    monkeypatch.setattr(automatic, "_WIDEST_SPARSE_TABLE", 10)
    X = sparse.random(400, 30, density=0.3, format="csr", random_state=0)
    y = X @ np.linspace(0, 1, 30) ** 8
    model = MercerRegressor().fit(X[:200], y[:200])
    mercer.save(model, tmp_path / "model.mercer")
    model = mercer.load(tmp_path / "model.mercer")
    assert model.score(X[200:], y[200:]) > 0.99
    assert model.feature_importances_.argmax() >= 28


def test_a_time_limit_gives_a_model_and_says_so():
    X, y = regression_data(400)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = MercerRegressor(max_time=1e-3).fit(X, y)
    assert model.score(X, y) > 0.5
    assert any("max_time" in note for note in model.notes_)


def test_an_interrupted_fit_leaves_the_earlier_model(briefly, monkeypatch):
    briefly(3)
    X, y = regression_data(60)
    model = MercerRegressor().fit(X, y)
    before = model.predict(X)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(descent._Batches, "draw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -y)
    np.testing.assert_array_equal(model.predict(X), before)


def test_dask_rows_give_the_local_model(briefly):
    da = pytest.importorskip("dask.array")
    briefly(10, 2)
    X, y = regression_data(200)
    rows = da.from_array(X, chunks=(70, -1))
    model = MercerRegressor().fit(rows, da.from_array(y, chunks=70))
    local = MercerRegressor().fit(X, y).predict(X)
    np.testing.assert_allclose(model.predict(rows).compute(), local, rtol=1e-6)
