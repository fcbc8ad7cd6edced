"""MercerRegressor and MercerClassifier, as users call them."""

import pickle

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
from mercer import KernelRidge, MercerClassifier, MercerRegressor, TableWarning, Tuned
from mercer.kernel_learning import configs as configs
from mercer.kernel_learning import descent
from mercer.table_models import default_models
from tests.conftest import class_data, houses, regression_data, some_members, with_ensemble


def brief(model, n_steps, n_members=None, **parameters):
    """Learn on one fold and for a few steps, where accuracy is not the point."""
    members = some_members(0, n_members, n_steps=n_steps, batch_rows=(128, 192))
    return with_ensemble(model, members, **parameters)


class BriefRegressor(MercerRegressor):
    _ensemble = brief(MercerRegressor(), 4, 2)._ensemble


class BriefClassifier(MercerClassifier):
    _ensemble = brief(MercerClassifier(), 4, 2)._ensemble


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def _expected_failures(estimator):
    why = "Folds are drawn by position, and these checks shuffle the rows."
    return {f"check_sample_weight_equivalence_on_{kind}_data": why for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [BriefRegressor(), BriefClassifier()], expected_failed_checks=_expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_noise_free_function_of_few_columns_is_found_almost_exactly():
    X, y = make_friedman1(1300, 20, random_state=0)
    model = MercerRegressor().fit(X[:300], y[:300])
    assert rmse(model, X[300:], y[300:]) < 0.01 * y.std()
    assert model.feature_importances_[:5].sum() > 0.999
    assert model.report_.converged


def test_leaves_and_an_additive_model_beat_boosting_and_the_score_is_honest(tmp_path):
    X, y = make_friedman1(3000, 8, noise=1, random_state=0)
    model = brief(MercerRegressor(), 30, leaf_size=300).fit(X[:1000], y[:1000])
    trees = HistGradientBoostingRegressor(max_iter=50).fit(X[:1000], y[:1000])
    assert rmse(model, X[1000:], y[1000:]) < 0.8 * rmse(trees, X[1000:], y[1000:])
    assert model.validation_score_ == pytest.approx(model.score(X[1000:], y[1000:]), abs=0.02)
    mercer.save(model, tmp_path / "model.mercer")
    np.testing.assert_array_equal(
        mercer.load(tmp_path / "model.mercer").predict(X), model.predict(X)
    )


@pytest.mark.parametrize("n_copies", [1, 3])
def test_noise_gets_no_score_even_if_rows_repeat(n_copies):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(250, 10)), random.normal(size=250)
    model = brief(MercerRegressor(), 30).fit(X.repeat(n_copies, axis=0), y.repeat(n_copies))
    assert model.validation_score_ < 0.05


def test_groups_are_scored_as_new_groups():
    random = np.random.default_rng(0)
    groups = np.arange(400) // 8
    X = random.normal(size=(50, 6))[groups] + random.normal(0, 0.01, (400, 6))
    y = random.normal(size=50)[groups]
    assert brief(MercerRegressor(), 20).fit(X, y).validation_score_ > 0.9
    assert brief(MercerRegressor(), 20).fit(X, y, groups=groups).validation_score_ < 0.2


def test_a_series_is_scored_on_its_last_period_and_keeps_its_trend():
    days = np.arange(440)
    X = pd.DataFrame({"date": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")})
    y = days / 10 + 3 * (days % 7 == 2) + np.random.default_rng(0).normal(0, 0.3, 440)
    with pytest.warns(TableWarning, match="time order"):
        model = brief(MercerRegressor(), 40).fit(X[:400], y[:400])
    assert model.held_out_rows_.min() >= 290
    assert rmse(model, X[400:], y[400:]) < 1


@pytest.mark.parametrize("target", ["price", "grade"])
def test_a_raw_table_fits_saves_and_repeats_on_any_number_of_threads(target, tmp_path):
    frame = houses(400)
    X, y = frame[["area", "age", "zone", "sold"]], frame[target]
    kind = MercerRegressor if target == "price" else MercerClassifier
    model = brief(kind(), 25).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.87
    assert list(X.columns[np.argsort(-model.feature_importances_)[:2]]) == ["area", "zone"]
    mercer.save(model, tmp_path / "model.mercer")
    others = [
        mercer.load(tmp_path / "model.mercer"),
        pickle.loads(pickle.dumps(model)),
        brief(kind(n_jobs=1), 25).fit(X[:200], y[:200]),
    ]
    method = "predict_interval" if target == "price" else "predict_proba"
    for other in others:
        np.testing.assert_allclose(getattr(other, method)(X), getattr(model, method)(X), rtol=1e-9)
        assert other.validation_score_ == pytest.approx(model.validation_score_)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_beat_logistic_regressions_on_a_curved_boundary(n_classes):
    X, y = class_data(1400, n_classes)
    losses = [
        log_loss(y[400:], model.fit(X[:400], y[:400]).predict_proba(X[400:]))
        for model in (brief(MercerClassifier(), 25), LogisticRegression())
    ]
    assert losses[0] < 0.85 * losses[1]


def test_hundreds_of_categories_all_count():
    random = np.random.default_rng(0)
    shops, effects = random.integers(0, 300, 3000), random.normal(size=300)
    X = pd.DataFrame({"shop": [f"shop {each}" for each in shops], "x": random.normal(size=3000)})
    y = effects[shops] + X["x"] + random.normal(0, 0.1, 3000)
    model = brief(MercerRegressor(), 15, 1).fit(X[:2700], y[:2700])
    assert model.score(X[2700:], y[2700:]) > 0.95


def test_weights_count_and_targets_may_be_many():
    X, y = regression_data(500, noise=0.1)
    targets = np.column_stack([y, 1000 * (X[:, 1] + X[:, 2])])
    is_bad = np.arange(300) % 3 == 0
    spoilt = targets[:300] + [2, 0] * is_bad[:, None]
    model = brief(MercerRegressor(), 25, 2).fit(X[:300], spoilt, np.where(is_bad, 1e-4, 1))
    errors = model.predict(X[300:]) - targets[300:]
    assert (np.sqrt((errors**2).mean(axis=0)) < 0.25 * targets.std(axis=0)).all()


def test_wide_sparse_rows_get_a_tuned_model(monkeypatch, tmp_path):
    monkeypatch.setattr(default_models, "_WIDEST_SPARSE_TABLE", 10)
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


def test_an_interrupted_fit_leaves_the_earlier_model(monkeypatch):
    X, y = regression_data(60)
    model = brief(MercerRegressor(), 3).fit(X, y)
    before = model.predict(X)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(descent._BatchSampler, "draw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -y)
    np.testing.assert_array_equal(model.predict(X), before)


def test_dask_rows_give_the_local_model():
    da = pytest.importorskip("dask.array")
    X, y = regression_data(200)
    rows = da.from_array(X, chunks=(70, -1))
    model = brief(MercerRegressor(), 10, 2).fit(rows, da.from_array(y, chunks=70))
    local = brief(MercerRegressor(), 10, 2).fit(X, y).predict(X)
    np.testing.assert_allclose(model.predict(rows).compute(), local, rtol=1e-6)


def products(codes):
    return pd.DataFrame({"product": [f"p{code}" for code in codes]})


def one_member(model, index=0):
    """Learn one of the default members, on one fold."""
    return with_ensemble(model, some_members(index, index + 1))


@pytest.mark.parametrize(
    "model", [one_member(MercerRegressor()), Tuned(KernelRidge(), fixed=["kernel"])]
)
def test_a_list_of_prices_is_learnt(model):
    random = np.random.default_rng(0)
    codes, prices = random.integers(20, size=120), random.normal(size=20)
    model.fit(products(codes), prices[codes])
    assert model.predict(products(codes)) == pytest.approx(prices[codes], abs=0.02)
    assert "copies" not in model.validation_


def test_levels_with_two_rows_each_are_learnt():
    random = np.random.default_rng(0)
    codes = np.arange(50) % 25
    y = random.normal(size=25)[codes] + random.normal(0, 0.05, 50)
    assert one_member(MercerRegressor()).fit(products(codes), y).score(products(codes), y) > 0.95


def test_an_exact_target_beside_a_noisy_one_is_certified():
    random = np.random.default_rng(0)
    X = random.normal(size=(45, 3))
    noisy = 2 * X[:, 0] + np.sin(2 * X[:, 2]) + random.normal(0, 0.1, 45)
    model = one_member(MercerRegressor(), 2).fit(X, np.column_stack([noisy, X[:, 0] + X[:, 1]]))
    assert model.report_.converged


def test_products_that_come_and_go_do_not_flatter_a_series():
    random = np.random.default_rng(0)
    days = np.arange(240)
    codes = (days + random.integers(45, size=240)) // 6
    y = random.normal(size=50)[codes] + random.normal(0, 0.1, 240)
    model = one_member(MercerRegressor()).fit(products(codes), y, time=days)
    rows = model.held_out_rows_
    is_new = codes[rows] > codes[: rows.min()].max()
    assert is_new.sum() > 20
    assert np.ptp(model.out_of_fold_[is_new]) < 1e-6


def test_a_column_that_names_the_groups_does_not_mislead_for_known_groups():
    random = np.random.default_rng(0)
    codes = np.arange(120) // 3
    X = products(codes).assign(size=random.normal(size=120))
    y = X["size"] + random.normal(size=40)[codes]
    model = one_member(MercerRegressor()).fit(X, y, groups="product")
    assert model.score(X, y) > model.validation_score_ - 0.05
    with pytest.warns(UserWarning, match="absent or rare"):
        of_new_groups = model.predict(X.assign(product=X["product"].where(codes > 3, "new")))[:12]
    assert np.std(of_new_groups - X["size"][:12]) < 0.3


@pytest.mark.parametrize("has_classes", [False, True])
def test_a_list_of_prices_with_nested_columns_is_recalled(has_classes, tmp_path):
    random = np.random.default_rng(0)
    codes = random.integers(0, 45, 400)
    X = pd.DataFrame({"product": codes, "family": codes // 3}).map("kind {}".format)
    y = (random.integers(0, 3, 45) if has_classes else random.uniform(1, 99, 45))[codes]
    model = mercer.MercerClassifier() if has_classes else mercer.MercerRegressor()
    one_member(model).fit_quietly(X[:350], y[:350])
    mercer.save(model, tmp_path / "model.mercer")
    assert mercer.load(tmp_path / "model.mercer").score(X[350:], y[350:]) > 0.99


@pytest.mark.parametrize("name", ["classes_", "predict_proba", "decision_function"])
def test_an_error_names_the_users_class(name):
    with pytest.raises(AttributeError, match="MercerRegressor") as caught:
        getattr(MercerRegressor(), name)
    assert caught.value.__cause__ is None
