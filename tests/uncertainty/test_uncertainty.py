"""Quantiles, prediction sets, calibration on new rows, and unfamiliar rows."""

import io
import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from mercer import LSSVC, LSSVR, SVC, LogisticRegression, MercerClassifier, MercerRegressor, Tuned
from mercer.uncertainty.bounds import upper_bound
from tests.conftest import class_data, houses, regression_data

ALPHAS = {"alpha": [0.3, 3.0]}
QUICK = "--set", "C=10", "--set", "gamma=0.05"


def skewed(n_rows, seed):
    """Return rows, targets, and the true distribution of each."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, 1, (n_rows, 2))
    truth = stats.expon(np.sin(5 * X[:, 0]), 0.1 + X[:, 1])
    return X, truth.rvs(random_state=random), truth


def rare_class(n_rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 2))
    probabilities = softmax(X @ [[1.5, -1.5, 0], [0, 0, 1]] + [0, 0, -2.5], axis=1)
    codes = (random.random((n_rows, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return X, np.array(["a", "b", "rare"])[codes]


def holds(model, X, y, **options):
    return (model.predict_set(X, **options) & (y[:, None] == model.classes_)).any(axis=1)


@pytest.fixture(scope="module")
def regressor():
    return Tuned(LSSVR(), ALPHAS).fit(*skewed(1500, 0)[:2])


@pytest.fixture(scope="module")
def classifier():
    return Tuned(LogisticRegression(), {"C": [1.0]}).fit(*rare_class(3000, 0))


@pytest.fixture(scope="module")
def ensemble():
    X, y = regression_data(250, 4)
    return MercerRegressor().fit(X, y)


def test_quantiles_follow_skewed_noise(regressor):
    X, _, truth = skewed(3000, 1)
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    quantiles = regressor.predict_quantiles(X, levels)
    assert_allclose(truth.cdf(quantiles.T).mean(axis=1), levels, atol=0.025)
    for half in (X[:, 1] < 0.5, X[:, 1] > 0.5):
        assert abs(truth.cdf(quantiles[:, -1])[half].mean() - 0.95) < 0.025
    below, above = np.abs(quantiles[:, [0, -1]].T - regressor.predict(X))
    assert (above > 1.5 * below).all()
    assert_allclose(regressor.predict_interval(X, 0.9), quantiles[:, [0, -1]])
    assert_array_equal(regressor.predict_quantiles(X, levels[::-1]), quantiles[:, ::-1])


@pytest.mark.parametrize("n_rows", [30, 120])
def test_quantiles_never_cross_out_to_the_most_that_the_rows_support(n_rows):
    X, y, _ = skewed(n_rows, 0)
    model, tail = Tuned(LSSVR(), ALPHAS).fit(X, y), 0.5 / (n_rows + 1)
    quantiles = model.predict_quantiles(4 * X, np.linspace(tail, 1 - tail, 301))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    with pytest.raises(ValueError, match=f"quantile 0.001 needs more than the {n_rows} rows"):
        model.predict_quantiles(X, [0.5, 0.001])


@pytest.mark.parametrize("quantiles", [0.5, [], [0, 0.5], [10, 90], ["0.5"], [np.nan]], ids=str)
def test_bad_quantiles_are_named(regressor, quantiles):
    with pytest.raises(ValueError, match="quantiles"):
        regressor.predict_quantiles([[0, 0]], quantiles)


def test_intervals_widen_away_from_the_data(regressor, ensemble):
    for model, width in ((regressor, 2), (ensemble, 4)):
        X = np.full((4, width), 0.5)
        X[:, 0] = 0.5, 3, 6, 12
        assert_array_equal(model.is_unfamiliar(X), [False, True, True, True])
        widths = np.diff(model.predict_interval(X))[:, 0]
        assert (np.diff(widths) > 0).all()
        assert widths[-1] > 4 * widths[0]


def test_quantiles_keep_to_zero_and_to_a_crowded_end():
    X, y = regression_data(400, noise=0.4)
    model = Tuned(LSSVR(), ALPHAS).fit(X, np.clip(y, 0, 1.5))
    lower, upper = model.predict_interval(np.vstack([X, 5 * X])).T
    assert lower.min() == 0
    assert_array_equal(upper <= 1.5, model.predict(np.vstack([X, 5 * X])) <= 1.5)


def test_calibration_restores_the_coverage_after_a_drift():
    model, (X, y, _) = Tuned(LSSVR(), ALPHAS).fit(*skewed(300, 0)[:2]), skewed(4000, 2)
    y, before = 2 * y + 3, model.predict(X)
    assert model.calibrate(X[:999], y[:999]) is model
    assert_array_equal(model.predict(X), before)
    lower, upper = model.predict_interval(X).T
    # Of 999 rows, the 50th from each end is the conformal quantile.
    assert np.sum(y[:999] < lower[:999] - 1e-9) == np.sum(y[:999] > upper[:999] + 1e-9) == 49
    assert abs(np.mean((lower <= y) & (y <= upper)) - 0.9) < 0.025
    spoilt = np.where(np.arange(4000) < 999, y, 1e9)
    model.calibrate(sparse.csc_array(X), spoilt, sample_weight=spoilt < 1e9)
    assert_allclose(model.predict_interval(X)[:, 0], lower)
    for bad, cause in ((y[:5], "inconsistent"), (y * np.nan, "NaN"), (np.c_[y, y], "2 columns")):
        with pytest.raises(ValueError, match=cause):
            model.calibrate(X, bad)


def test_sets_cover_overall_or_each_class(classifier):
    X, y = rare_class(20_000, 1)
    overall, each = holds(classifier, X, y), holds(classifier, X, y, by_class=True)
    assert abs(overall.mean() - 0.9) < 0.015
    assert overall[y == "rare"].mean() < 0.6
    for label in classifier.classes_:
        assert abs(each[y == label].mean() - 0.9) < 0.04
    assert (classifier.predict_set(X, 0.8) <= classifier.predict_set(X, 0.95)).all()
    assert not hasattr(classifier, "predict_quantiles")


def test_calibrated_sets_are_the_textbook_ones(classifier):
    model, (X, y) = clone(classifier).fit(*rare_class(200, 0)), rare_class(399, 2)
    probabilities, new = model.predict_proba(X), rare_class(500, 3)[0]
    least = np.sort(probabilities[y[:, None] == model.classes_])[39]
    assert_array_equal(model.calibrate(X, y).predict_set(new), model.predict_proba(new) >= least)
    is_common = y != "rare"
    model.calibrate(X[is_common], y[is_common])
    assert model.predict_set(new, by_class=True)[:, 2].all()
    with pytest.raises(ValueError, match="not among the model's classes: 'z'"):
        model.calibrate(X[:2], ["a", "z"])
    with pytest.raises(ValueError, match="needs more than the 5 rows"):
        model.calibrate(X[:5], y[:5]).predict_set(new)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [Tuned(SVC(decision_function_shape="ovo"), {"C": [3]}), Tuned(LSSVC(), ALPHAS)],
    ids=["votes", "least squares"],
)
def test_sets_need_no_probabilities(model, n_classes):
    X, y = class_data(3000, n_classes)
    model = clone(model).fit(X[:600], y[:600])
    assert abs(holds(model, X[600:], y[600:]).mean() - 0.9) < 0.04


@pytest.mark.parametrize("n_values", [30, 3000])
def test_a_bound_is_passed_about_as_often_as_asked(n_values):
    samples = np.random.default_rng(0).exponential(size=(300, n_values))
    assert 0.002 < np.mean([np.exp(-upper_bound(each, 0.004)) for each in samples]) < 0.01


def test_other_units_and_new_combinations_are_unfamiliar():
    random = np.random.default_rng(0)
    height = random.normal(170, 9, 3000)
    X = np.column_stack([height, height - 100 + random.normal(0, 1, 3000)])
    model = Tuned(LSSVR(), ALPHAS).fit(X[:500], X[:500].sum(axis=1) + random.normal(0, 1, 500))
    assert model.is_unfamiliar(X[500:]).mean() < 0.02
    assert model.is_unfamiliar(X[500:] / [2.54, 1]).all()
    assert model.is_unfamiliar([[155, 85], [185, 55]]).all()


def test_random_fingerprints_are_unfamiliar():
    random = np.random.default_rng(0)
    X = (random.random((400, 60)) < np.linspace(0.1, 1, 60) ** 6).astype(float)
    model = MercerClassifier().fit(X[:80], X[:80, 52] + X[:80, 53] > 0)
    assert model.is_unfamiliar(X[80:]).mean() <= 0.02
    assert model.is_unfamiliar(random.permuted(X[80:], axis=1)).mean() > 0.9


def test_later_dates_of_a_series_are_familiar():
    X, y = regression_data(440, 2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(day=pd.date_range("2020", periods=440))
    model = Tuned(LSSVR(), ALPHAS).fit(frame[:400], y[:400], time="day")
    assert not model.is_unfamiliar(frame[400:]).any()
    assert model.is_unfamiliar(frame[400:].assign(a=9)).all()


def test_a_precomputed_kernel_has_no_features_to_compare():
    X, y = regression_data(60)
    model = Tuned(LSSVR(kernel="precomputed"), ALPHAS).fit(rbf_kernel(X), y)
    with pytest.raises(ValueError, match="precomputed"):
        model.is_unfamiliar(rbf_kernel(X))


def test_all_of_it_saves_and_takes_dask_arrays(regressor, classifier, ensemble, tmp_path):
    for model, method in (
        (regressor, "predict_quantiles"),
        (ensemble, "predict_quantiles"),
        (classifier, "predict_set"),
    ):
        X = np.random.default_rng(0).normal(0.5, 2, (50, model.n_features_in_))
        mercer.save(model, tmp_path / "m")
        loaded = mercer.load(tmp_path / "m")
        for name in (method, "is_unfamiliar"):
            expected, lazy = getattr(model, name)(X), getattr(loaded, name)(da.from_array(X, 20))
            assert_array_equal(getattr(loaded, name)(X), expected)
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            assert_allclose(lazy.compute(), expected, atol=1e-9)
    X, y = rare_class(300, 5)
    expected = loaded.calibrate(X, y).predict_set(X)
    loaded.calibrate(X[:20], y[:20]).calibrate(da.from_array(X, 100), da.from_array(y, 100))
    assert_array_equal(loaded.predict_set(X), expected)


@pytest.fixture
def command(mercer_command):
    houses().to_csv("train.csv", index=False)
    new = houses(seed=1)
    new.loc[:2, "area"] *= 100
    new.to_csv("new.csv", index=False)
    return mercer_command, new


def test_predict_writes_quantiles_and_counts_unfamiliar_rows(command):
    run, new = command
    run("fit", "train.csv", "-t", "price", "-o", "m", *QUICK)
    model, later = mercer.load("m"), houses(seed=2).eval("price = price + 50")
    later.to_csv("later.csv", index=False)
    assert "Unlike the training data: 3 of 120 rows." in run("predict", "m", "new.csv").err
    options = "--quantiles", 0.1, 0.5, "--unfamiliar", "--calibrate", "later.csv"
    output = pd.read_csv(io.StringIO(run("predict", "m", "new.csv", *options).out))
    assert list(output) == ["prediction", "quantile_0.1", "quantile_0.5", "unfamiliar"]
    model.calibrate(later, later["price"])
    assert_allclose(output.iloc[:, 1:3], model.predict_quantiles(new, [0.1, 0.5]))
    assert list(np.flatnonzero(output["unfamiliar"])) == [0, 1, 2]
    assert "needs a classifier" in run("predict", "m", "new.csv", "--set", 0.9, code=2).err
    assert "Ask for one" in run("predict", "m", "new.csv", *options[-2:], code=2).err


def test_predict_and_evaluate_offer_sets(command):
    run, new = command
    run("fit", "train.csv", "-t", "grade", "-o", "m", *QUICK)
    model, options = mercer.load("m"), ("m", "new.csv", "--set", 0.8, "--by-class")
    output = pd.read_csv(io.StringIO(run("predict", *options).out))
    sets = model.predict_set(new, 0.8, by_class=True)
    assert_array_equal(output[["in_set_high", "in_set_low", "in_set_mid"]], sets)
    scores = json.loads(run("evaluate", *options, "--json").out)
    covered = holds(model, new, new["grade"].to_numpy(), coverage=0.8, by_class=True)
    assert (scores["coverage"], scores["set_size"]) == (covered.mean(), sets.sum(axis=1).mean())
