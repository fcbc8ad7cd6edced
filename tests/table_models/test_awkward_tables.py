"""Tables that are unlike the benchmarks': lists of prices, few replicates, exact targets."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mercer
from mercer import KernelRidge, MercerRegressor, Tuned
from mercer.kernel_learning import configs as configs
from mercer.kernel_learning.duplicates import find_duplicates
from tests.conftest import some_members, with_ensemble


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


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_copies_on_a_grid_leave_the_other_rows_of_their_point_apart(container):
    random = np.random.default_rng(0)
    X, y = random.integers(1, 6, (100, 2)).astype(float), random.normal(size=(100, 1))
    units = find_duplicates(container(np.tile(X, (2, 1))), np.tile(y, (2, 1)))
    assert units.tolist() == 2 * list(range(100))


@pytest.mark.parametrize("decimals", [0, 3])
def test_one_column_of_measurements_is_not_a_list_of_prices(decimals):
    X, y = np.random.default_rng(0).normal(0, 10**6, (2, 50, 1)).round(decimals)
    assert find_duplicates(np.tile(X, (4, 1)), np.tile(y, (4, 1))).tolist() == 4 * list(range(50))


def test_levels_with_two_rows_each_are_learnt():
    random = np.random.default_rng(0)
    codes = np.arange(50) % 25
    y = random.normal(size=25)[codes] + random.normal(0, 0.05, 50)
    assert one_member(MercerRegressor()).fit(products(codes), y).score(products(codes), y) > 0.95


def test_an_exact_target_beside_a_noisy_one_is_certified():
    random = np.random.default_rng(0)
    X = random.normal(size=(45, 3))
    noisy = 2 * X[:, 0] + np.sin(2 * X[:, 2]) + random.normal(0, 0.1, 45)
    model = one_member(MercerRegressor(), 4).fit(X, np.column_stack([noisy, X[:, 0] + X[:, 1]]))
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
    assert model.feature_importances_[0] == 0
    assert model.score(X, y) > model.validation_score_ - 0.05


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
