"""Quantiles after a calibration on few rows, on weighted rows, or by the command line."""

import io

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

import mercer
from mercer import (
    LSSVR,
    KernelQuantileRegressor,
    Tuned,
)
from tests.conftest import regression_data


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


def test_quantiles_never_cross_after_a_weighted_calibration():
    X, y = regression_data(80)
    model = Tuned(LSSVR(), {"alpha": [1.0]}).fit(X[:60], y[:60])
    for seed in range(10):
        random = np.random.default_rng(seed)
        model.calibrate(X[60:], y[60:] + random.normal(size=20), random.exponential(size=20))
        quantiles = model.predict_quantiles(X[:1], np.linspace(0.025, 0.975, 96))
        assert (np.diff(quantiles) >= 0).all()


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
