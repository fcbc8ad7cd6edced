"""Where features meet: sparse weights, objects, mixed kernels, few rows and saved quantiles."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as theirs

import mercer
from mercer import (
    LSSVR,
    SVR,
    GaussianProcessRegressor,
    KernelQuantileRegressor,
    LogisticRegression,
    Tuned,
)
from mercer.kernels import RBF
from tests.conftest import class_data, regression_data


def test_sparse_weights_refuse_a_change_that_the_model_would_not_see():
    X, y = class_data(60, 2)
    model = LogisticRegression().fit(X, y).sparsify()
    with pytest.raises(ValueError, match="read-only"):
        model.coef_.data[0] = 0
    changed = model.coef_.copy()
    changed.data[0] = 0
    model.coef_ = changed
    assert_allclose(model.decision_function(X), X @ changed.toarray()[0] + model.intercept_)


def test_deviations_of_strings_are_those_of_their_features():
    def counts(words):
        return np.array([[word.count(letter) for letter in "abc"] for word in words], float)

    words, new, y = ["ab", "abb", "cc", "ca", "bcb"], ["aaa", "bc"], [1.0, 2, 0, 1, 3]
    on_words = LSSVR(kernel=lambda first, second: RBF()(counts(first), counts(second)))
    expected = LSSVR(kernel=RBF()).fit(counts(words), y).predict(counts(new), return_std=True)
    assert_allclose(on_words.fit(words, y).predict(new, return_std=True), expected)


@pytest.mark.parametrize("estimator", [SVR, GaussianProcessRegressor])
def test_a_mix_of_both_libraries_kernels_is_refused_by_name(estimator):
    with pytest.raises(ValueError, match="cannot mix"):
        estimator(kernel=theirs.ConstantKernel() * RBF()).fit(*regression_data(20))


def test_a_process_with_its_own_optimiser_saves(tmp_path):
    def one_step(objective, theta, bounds):
        return theta + 0.5, objective(theta + 0.5, eval_gradient=False)

    X, y = regression_data(20)
    model = GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=one_step).fit(X, y)
    mercer.save(model, tmp_path / "m")
    loaded = mercer.load(tmp_path / "m")
    assert_allclose(loaded.predict(X, return_std=True), model.predict(X, return_std=True))


def test_few_calibration_rows_move_the_quantiles_with_a_shift():
    X, y = regression_data(139)
    model = Tuned(LSSVR(), {"alpha": [1.0]}).fit(X[:100], y[:100])
    X, y = X[100:], y[100:] + 50
    quantiles = model.calibrate(X, y).predict_quantiles(X, [0.1, 0.5, 0.9])
    # Of 39 rows, the conformal quantiles are the 4th, 20th and 36th.
    assert_array_equal((y[:, None] <= quantiles + 1e-9).sum(axis=0), [4, 20, 36])
    # With too few rows for each tail by itself, the ends still never cross.
    levels = np.linspace(0.05, 0.95, 19)
    assert (np.diff(model.calibrate(X[:10], y[:10]).predict_quantiles(X, levels)) >= 0).all()


def test_the_command_names_and_calibrates_a_model_of_several_quantiles(mercer_command):
    X, y = regression_data(60, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = Tuned(KernelQuantileRegressor([0.1, 0.9]), {"C": [1.0]}).fit(frame, y)
    mercer.save(model, "m")
    frame.assign(y=y).to_csv("rows.csv", index=False)
    options = "--quantiles", 0.5, "--calibrate", "rows.csv", "-t", "y"
    output = pd.read_csv(io.StringIO(mercer_command("predict", "m", "rows.csv", *options).out))
    assert_allclose(output[["prediction_0.1", "prediction_0.9"]], model.predict(frame))
    assert "list of quantiles" in mercer_command("evaluate", "m", "rows.csv", "-t", "y", code=2).err


def test_quantiles_never_cross_after_a_weighted_calibration():
    X, y = regression_data(80)
    model = Tuned(LSSVR(), {"alpha": [1.0]}).fit(X[:60], y[:60])
    for seed in range(10):
        random = np.random.default_rng(seed)
        model.calibrate(X[60:], y[60:] + random.normal(size=20), random.exponential(size=20))
        quantiles = model.predict_quantiles(X[:1], np.linspace(0.025, 0.975, 96))
        assert (np.diff(quantiles) >= 0).all()


class DigitsRBF(theirs.GenericKernelMixin, theirs.RBF):
    """A kernel on strings such as "0412", which could also be misread as numbers."""

    def __call__(self, X, Y=None, eval_gradient=False):
        X, Y = (None if side is None else [list(map(int, s)) for s in side] for side in (X, Y))
        return super().__call__(X, Y, eval_gradient)

    def diag(self, X):
        return np.ones(len(X))


def test_a_process_on_strings_is_scikit_learns():
    random = np.random.default_rng(0)
    digits = random.integers(0, 10, (145, 3))
    words = np.array(["".join(map(str, row)) for row in digits])
    words, new = words[:140], words[140:]
    y = np.sin(digits[:140, 0] / 2) + random.normal(0, 0.1, 140)
    kernel = DigitsRBF(3.0) + theirs.WhiteKernel(0.1)
    ours = GaussianProcessRegressor(kernel).fit(words, y)
    peer = gaussian_process.GaussianProcessRegressor(ours.kernel_, optimizer=None).fit(words, y)
    assert_array_equal(ours.X_train_, words)
    for asked in ({"return_std": True}, {"return_cov": True}):
        for got, expected in zip(*(m.predict(new, **asked) for m in (ours, peer)), strict=True):
            assert_allclose(got, expected, atol=1e-8)
    got, expected = (m.log_marginal_likelihood(kernel.theta, True) for m in (ours, peer))
    assert_allclose(np.hstack(got), np.hstack(expected))
    assert ours.log_marginal_likelihood_value_ > got[0] + 10
    on_centres = GaussianProcessRegressor(ours.kernel_, optimizer=None, n_centers=100).fit(words, y)
    expected = peer.predict(new, return_std=True)
    assert_allclose(on_centres.predict(new, return_std=True), expected, atol=0.02)
    plain = GaussianProcessRegressor(lambda A, B: kernel(A, B), alpha=0.1).fit(words, y)
    peer = gaussian_process.GaussianProcessRegressor(kernel, optimizer=None).fit(words, y)
    assert_allclose(plain.predict(new), peer.predict(new), atol=1e-8)
