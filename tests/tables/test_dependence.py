"""Duplicates, groups and time order shape the folds, and do not flatter a score."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import KFold

from mercer import LSSVR, Ridge, TableWarning, Tuned
from mercer.kernel_learning.duplicates import find_duplicates
from mercer.tables.dependence import Dependence
from mercer.tables.folds import default_folds
from tests.conftest import houses, regression_data
from tests.tables.examples import read, series


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_duplicates_on_a_grid_leave_the_other_rows_of_their_point_apart(container):
    random = np.random.default_rng(0)
    X, y = random.integers(1, 6, (100, 2)).astype(float), random.normal(size=(100, 1))
    duplicates = find_duplicates(container(np.tile(X, (2, 1))), np.tile(y, (2, 1)))
    assert duplicates.tolist() == 2 * list(range(100))


@pytest.mark.parametrize("decimals", [0, 3])
def test_one_column_of_measurements_is_not_a_list_of_prices(decimals):
    X, y = np.random.default_rng(0).normal(0, 10**6, (2, 50, 1)).round(decimals)
    assert find_duplicates(np.tile(X, (4, 1)), np.tile(y, (4, 1))).tolist() == 4 * list(range(50))


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_duplicates_give_the_score_and_coverage_of_the_rows_taken_once(container):
    X, y = regression_data(1100, noise=0.5)
    order = np.random.default_rng(0).permutation(300) % 100
    once = Tuned(LSSVR(), cv=5).fit(container(X[:100]), y[:100])
    thrice = Tuned(LSSVR(), cv=5).fit(container(X[order]), y[order])
    assert thrice.best_score_ == pytest.approx(once.best_score_, abs=0.08)
    assert coverage(thrice, container(X[100:]), y[100:]) > 0.84
    assert "200 copies" in thrice.validation_


def test_rows_that_are_equal_by_chance_are_not_duplicates():
    X = np.random.default_rng(0).integers(2, size=(400, 4))
    assert read(X, X[:, 0] ^ X[:, 1]).dependence.is_independent


def test_popular_rows_that_recur_with_other_targets_are_not_duplicates():
    random = np.random.default_rng(0)
    products = random.normal(size=(800, 4))
    X, y = products[random.zipf(1.3, 3000) % 800], random.random((3000, 1)) < 0.05
    assert find_duplicates(X, y.astype(float)).max() + 1 == 3000


def test_a_series_is_validated_on_later_periods():
    X, y = series()
    with pytest.warns(TableWarning, match="time order, by 'date'"):
        model = Tuned(LSSVR()).fit(X[:400], y[:400])
    shuffled = Tuned(LSSVR(), shuffle=True).fit(X[:400], y[:400])
    assert (model.validation_, model.held_out_rows_.min()) == ("later periods", 200)
    assert model.best_score_ < shuffled.best_score_ - 0.2
    assert coverage(model, X[400:], y[400:]) >= 0.8


def test_time_order_is_found_however_it_is_written():
    X, y = series(200)
    stores = pd.concat([X, X.assign(x=X.x + 1)])
    for frame, target in (
        (X[::-1], y[::-1]),
        (X.astype({"date": str}), y),
        (X.set_index("date"), y),
        (X.assign(date=np.arange(200) // 50 + 2000).rename(columns={"date": "Year"}), y),
        (stores, np.tile(y, 2)),
    ):
        assert read(frame, target).dependence.times is not None
    assert read(X[::-1], y[::-1]).dependence.times[0] == 199


def test_a_sorted_table_is_no_series():
    frame = houses(200).drop(columns=["id", "grade"]).assign(day=np.arange(200))
    born = frame.rename(columns={"sold": "birthDate"}).sort_values("birthDate")
    for table in (frame, frame.sort_values("price"), frame.sort_values("area"), born):
        dataset = read(table.drop(columns="price"), table["price"])
        assert dataset.dependence.is_independent
        assert not dataset.notes


@pytest.mark.parametrize("seed", range(5))
def test_no_fold_splits_a_group_or_looks_ahead(seed):
    random = np.random.default_rng(seed)
    X, y = regression_data(90, seed=seed)
    groups, time = random.integers(4 + 9 * seed, size=90), random.integers(20, size=90)
    for more in ({"groups": groups}, {"time": time}, {"groups": groups, "time": time}):
        folds = default_folds(read(X, y, **more))
        assert len(folds) >= 4
        for train, test in folds:
            assert "groups" not in more or not set(groups[train]) & set(groups[test])
            assert "time" not in more or time[train].max() < time[test].min()


@pytest.mark.parametrize(
    ("model", "more", "cause"),
    [
        (Tuned(Ridge(), shuffle=True), {"time": range(30)}, "either it, or time"),
        (Tuned(Ridge(), cv=KFold()), {"time": range(30)}, "cv must be a number"),
        (Tuned(Ridge()), {"time": ["a", "b"] * 15}, "dates or numbers"),
        (Tuned(Ridge()), {"time": [1] * 30}, "same in every row"),
        (Tuned(Ridge()), {"groups": [1] * 30}, "one group"),
        (Tuned(Ridge()), {"groups": "shop"}, "must name a column"),
    ],
)
def test_folds_that_cannot_be_made_are_named(model, more, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*regression_data(30), **more)


def test_one_duplicate_is_singular():
    assert (
        Dependence(np.array([0, 0, 1]))
        .validation_scheme.describe()
        .endswith("1 copy with its original")
    )
