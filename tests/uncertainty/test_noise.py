"""Intervals where the noise varies, has a shape, or is poorly shown by few or weighted rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist

import mercer
from mercer import LSSVR, LogisticRegression, MercerRegressor, Ridge, Tuned
from tests.conftest import class_data, some_members, with_ensemble


def covered(model, X, y):
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


def widths(model, X):
    return np.diff(model.predict_interval(X))[:, 0]


def ridge():
    return Tuned(Ridge(), {"alpha": [0.1]})


def quick_fit(model, X, y):
    with_ensemble(model, some_members(0, n_steps=5), n_folds=1)
    model.fit(X, y)
    del model._ensemble
    return model


def policies(n_rows, loss):
    """Return rows with an exposure from 0.1 to 20, and targets in proportion to it."""
    random = np.random.default_rng(n_rows)
    X = pd.DataFrame({"a": random.normal(size=n_rows)})
    X["years"] = np.exp(random.uniform(-2.3, 3, n_rows))
    means = (X["years"] * np.exp(X["a"] / 2)).to_numpy()
    if loss == "gamma":
        return X, random.gamma(2, means / 2)
    counts = random.poisson(means)
    return X, counts if loss == "poisson" else random.gamma(2 * counts, 50)


@pytest.fixture(scope="module")
def counts_model():
    return quick_fit(MercerRegressor(loss="poisson", exposure="years"), *policies(1500, "poisson"))


@pytest.mark.parametrize("is_ensemble", [False, True])
def test_a_rare_noisy_category_is_covered(is_ensemble):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(12_000, 3)), columns=list("abc"))
    X["shop"] = random.choice(list("vwxyz"), len(X), p=[0.3, 0.3, 0.2, 0.15, 0.05])
    is_noisy = (X["shop"] == "z").to_numpy()
    y = X["a"].to_numpy() + random.normal(size=len(X)) * np.where(is_noisy, 2.4, 0.3)
    training = X[:2000], y[:2000]
    model = quick_fit(MercerRegressor(), *training) if is_ensemble else ridge().fit(*training)
    is_covered = covered(model, X[2000:], y[2000:])
    assert is_covered[is_noisy[2000:]].mean() >= 0.85
    assert is_covered[~is_noisy[2000:]].mean() == pytest.approx(0.9, abs=0.025)


def test_counts_get_the_poisson_quantiles(counts_model):
    X = pd.DataFrame({"a": 0.0, "years": [0.2, 1, 5, 15]})
    ends = counts_model.predict_interval(X)
    assert_array_equal(ends, ends.round())
    assert_allclose(ends, stats.poisson(X[["years"]]).ppf([0.05, 0.95]), atol=1)


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_amounts_are_covered_at_every_exposure(loss):
    model = quick_fit(MercerRegressor(loss=loss, exposure="years"), *policies(1500, loss))
    X, y = policies(5000, loss)
    is_covered = covered(model, X, y)
    for rows in np.array_split(X["years"].to_numpy().argsort(), 5):
        assert 0.85 < is_covered[rows].mean() < 0.97
    lower = model.predict_interval(X[(X["years"] < 0.5) & ~model.is_unfamiliar(X)])[:, 0]
    assert (lower > 0).all() if loss == "gamma" else not lower.any()


def test_the_coverage_holds_by_row_and_by_weight():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(6000, 2)), 100 ** random.random(6000)
    for power in (-0.5, 0.5):  # The heavy rows are the precise ones, and then the noisy ones.
        y = X[:, 0] + random.normal(size=len(X)) * weights**power
        is_covered = covered(ridge().fit(X[:1500], y[:1500], weights[:1500]), X[1500:], y[1500:])
        coverages = is_covered.mean(), np.average(is_covered, weights=weights[1500:])
        assert min(coverages) == pytest.approx(0.9, abs=0.03)


@pytest.mark.filterwarnings("ignore::mercer.UselessFitWarning")
@pytest.mark.parametrize("estimator", [Ridge(), LSSVR()], ids=repr)
def test_one_huge_weight_leaves_the_rows_covered(estimator):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 3))
    y = X[:, 0] + random.normal(0, 0.3, len(X))
    model = Tuned(estimator, {"alpha": [1.0]}).fit(X[:400], y[:400], np.r_[1e6, np.ones(399)])
    assert covered(model, X[400:], y[400:]).mean() > 0.86


def test_sets_hold_by_row_too():
    X, y = class_data(3000, 3)
    model = Tuned(LogisticRegression(), {"C": [1.0]}).fit(X[:300], y[:300])
    is_easy = model.predict_proba(X).max(axis=1) > 0.9
    model.calibrate(X[300:1500], y[300:1500], np.where(is_easy, 100, 1)[300:1500])
    assert model.predict_set(X[1500:], 0.95)[y[1500:, None] == model.classes_].mean() > 0.93


def test_ridge_with_as_many_columns_as_rows_covers():
    coverages = []
    for seed in range(15):
        random = np.random.default_rng(seed)
        X = random.normal(size=(400, 59))
        y = X @ random.normal(size=59) + random.normal(size=400)
        coverages.append(covered(Tuned(Ridge()).fit(X[:60], y[:60]), X[60:], y[60:]).mean())
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.03)
    assert min(coverages) > 0.65


def test_exact_experiments_are_less_sure_in_a_hole():
    random = np.random.default_rng(1)
    X = random.uniform(-1, 1, (200, 2))
    X, hole = X[np.hypot(*X.T) > 0.5][:60], random.uniform(-0.15, 0.15, (20, 2))
    y, truth = (np.sin(3 * each[:, 0]) + np.cos(4 * each[:, 1]) for each in (X, hole))
    for model in (quick_fit(MercerRegressor(), X, y), Tuned(LSSVR(), {"alpha": [1e-4]}).fit(X, y)):
        assert np.median(widths(model, hole)) > 2 * np.median(widths(model, X))
        assert covered(model, hole, truth).mean() > 0.8


def test_intervals_of_a_trend_widen_with_the_horizon():
    X = pd.DataFrame({"day": pd.date_range("2020", periods=1095)})
    y = 100 + np.arange(1095) / 2 + np.random.default_rng(0).normal(0, 2, 1095)
    model = ridge().fit(X[:730], y[:730], time=np.arange(730))
    assert widths(model, X[-30:]).min() > 1.5 * widths(model, X[730:760]).max()
    assert covered(model, X[730:], y[730:]).mean() > 0.88


def test_summaries_hold_no_row_and_give_nearly_the_same_answers(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(8000, 4))
    y = X[:, 0] + np.exp(X[:, 1] / 2) * random.normal(size=len(X))
    model = ridge().fit(X[:5000], y[:5000])
    small = copy.copy(model)
    small.intervals_ = [each.without_rows() for each in model.intervals_]
    small.neighbourhood_ = model.neighbourhood_.without_rows()
    mercer.save(small, tmp_path / "m")
    small, X = mercer.load(tmp_path / "m"), X[5000:]
    assert len(small.intervals_[0].errors) <= 2000
    assert cdist(small.neighbourhood_.centres, model.neighbourhood_.centres).min() > 0.01
    assert np.median(np.abs(widths(small, X) / widths(model, X) - 1)) < 0.05
    assert small.is_unfamiliar(X).mean() < 0.015
    assert small.is_unfamiliar(X + 4).all()


@pytest.mark.filterwarnings("ignore::mercer.TableWarning")
def test_the_graph_follows_counts_and_the_kernels_variance(counts_model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = policies(80, "gamma")
    X = X.to_numpy()
    for model in (counts_model, Tuned(LSSVR(), {"alpha": [0.1]}).fit(X, y)):
        mercer.export(model, tmp_path / "m.onnx", coverage=0.9)
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        ends = session.run(["lower", "upper"], {"X": 2 * X})
        assert_allclose(np.transpose(ends), model.predict_interval(2 * X), atol=1e-6)
