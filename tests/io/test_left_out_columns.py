"""A column that the cleaning leaves out keeps its place in an export, and has no effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mercer
from mercer import SVR, Ridge, Tuned
from tests.conftest import regression_data

pytestmark = pytest.mark.filterwarnings("ignore::mercer.TableWarning")


def table_with(*useless):
    X, y = regression_data(60, 2)
    frame = pd.DataFrame({"id": np.arange(60), "a": X[:, 0], "same": 7.0, "b": X[:, 1]})
    return frame.drop(columns=list({"id", "same"} - set(useless))), y - y.mean()


def reloaded(model, path):
    mercer.save(model, path)
    return mercer.load(path)


@pytest.mark.parametrize(
    ("estimator", "format", "useless"),
    [
        (Ridge(), "liblinear", ("id", "same")),
        (SVR(kernel="linear"), "libsvm", ("id", "same")),
        (SVR(kernel="poly"), "libsvm", ("id", "same")),
        (SVR(kernel="rbf"), "libsvm", ("same",)),
    ],
)
def test_a_left_out_column_keeps_its_index(estimator, format, useless, tmp_path):
    X, y = table_with(*useless)
    model = Tuned(estimator, {"tol": [1e-3]}, scale=format == "liblinear").fit(X, y)
    assert model.best_estimator_.preprocessor_.schema.width == 2
    mercer.export(reloaded(model, tmp_path / "m"), path := tmp_path / f"m.{format}")
    assert_allclose(mercer.load(path).predict(X.to_numpy()), model.predict(X), atol=1e-9)


def test_libsvms_rbf_kernel_cannot_ignore_an_identifier(tmp_path):
    model = Tuned(SVR(), {"C": [1]}, scale=False).fit(*table_with("id"))
    with pytest.raises(ValueError, match=r"ignores column 'id' \(an identifier\)"):
        mercer.export(model, tmp_path / "m.libsvm")


def onnx_predictions(X, y, inputs, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = Tuned(Ridge(), {"alpha": [1]}).fit(X, y)
    mercer.export(reloaded(model, tmp_path / "m"), path := tmp_path / "m.onnx")
    return onnxruntime.InferenceSession(path).run(["prediction"], inputs)[0], model.predict(X)


def test_the_onnx_input_of_numbers_has_every_column(tmp_path):
    X, y = table_with("id", "same")
    rows = X.assign(same=np.nan).to_numpy(float)
    assert_allclose(*onnx_predictions(X, y, {"X": rows}, tmp_path), atol=1e-9)


def test_a_left_out_column_keeps_its_onnx_input(tmp_path):
    X, y = table_with("id", "same")
    inputs = {name: X[name].to_numpy(float) for name in X}
    X = X.assign(site="North", colour=["red", "blue"] * 30)
    inputs |= {name: X[name].to_numpy(object) for name in ("site", "colour")}
    assert_allclose(*onnx_predictions(X, y, inputs, tmp_path), atol=1e-9)
