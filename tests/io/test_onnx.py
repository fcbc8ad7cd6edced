from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer import LSSVR, SVC, SVR, Tuned
from mercer.kernels.names import KERNEL_NAMES
from tests.conftest import class_data, regression_data
from tests.models import make

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture
def check_agreement(tmp_path):
    def check(model, X):
        mercer.export(model, path := str(tmp_path / "m.onnx"))
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, {"X": np.asarray(X, float)}), strict=True))
        if is_regressor(model):
            assert_allclose(outputs["prediction"], model.predict(X), rtol=0, atol=1e-9, strict=True)
        else:
            assert_array_equal(outputs["prediction"], model.predict(X))
        if hasattr(model, "predict_proba"):
            assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-9)

    return check


@pytest.mark.filterwarnings("ignore:Perceptron stopped short")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", make.ESTIMATORS)
def test_every_estimator(name, n_classes, check_agreement):
    model = make.estimator(name)
    X, y = class_data(160, n_classes) if is_classifier(model) else regression_data(160)
    y = np.column_stack([y, -y]) if is_regressor(model) and n_classes > 2 else y
    check_agreement(model.fit(X[:80], y[:80]), X[80:])


@pytest.mark.parametrize("width", [5, 20])
@pytest.mark.parametrize("kernel", KERNEL_NAMES)
def test_every_kernel(kernel, width, check_agreement):
    X, y = regression_data(60, width)
    X = X @ X.T if kernel == "precomputed" else X
    check_agreement(SVR(kernel=kernel, gamma=0.05, coef0=0.5).fit(sparse.csr_array(X), y), X)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_and_text_labels(break_ties, check_agreement):
    X, y = class_data(100, 5)
    model = SVC(kernel="linear", break_ties=break_ties).fit(X, np.array(list("abcde"))[y])
    check_agreement(model, np.random.default_rng(0).uniform(-2, 4, (2000, 5)))


def test_a_large_cost_far_from_the_origin(check_agreement):
    X, y = regression_data(200)
    check_agreement(SVR(C=1e4, gamma=0.5).fit(X + 1000, y), X + 1000)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_tuneds_scaling_and_missing_values(container, check_agreement):
    X, y = regression_data(80)
    X[::7, 1], X[::9, 2] = np.nan, -200
    X = container(X * [1000, 1, 1, 0, 1e-3])
    check_agreement(Tuned(LSSVR(), clean=False, missing_values=[-200]).fit(X, 50 * y + 300), X)


@pytest.mark.parametrize("n_rows", [0, 1, 1025])
def test_any_number_of_rows(n_rows, tmp_path):
    X, y = regression_data(1025)
    model = SVR().fit(X[:40], y[:40])
    mercer.export(model, path := tmp_path / "m.onnx")
    (predictions,) = onnxruntime.InferenceSession(path).run(None, {"X": X[:n_rows]})
    assert_allclose(predictions, model.predict(X)[:n_rows], rtol=0, atol=1e-9, strict=True)


@pytest.mark.parametrize("kernel", ["laplacian", "chi2", "matern"])
def test_features_of_few_values(kernel, check_agreement):
    X, y = regression_data(80)
    X = np.abs(X)
    X[:40, :3] = (3 * X[:40, :3]).round()
    check_agreement(LSSVR(kernel=kernel).fit(X[:40], y[:40]), X)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", ["SVC", "LinearSVC", "LogisticRegression"])
def test_a_class_without_weight(name, n_classes, check_agreement):
    X, y = class_data(80, n_classes)
    check_agreement(make.estimator(name).fit(X, y, sample_weight=y != 0), X)


def test_many_classes_are_coupled_in_batches(check_agreement):
    X, y = class_data(170, 17)
    check_agreement(SVC(probability=True).fit(X, y), X)


def test_quantiles_are_sorted_and_chosen_alphas_export(check_agreement):
    X, y = regression_data(60)
    quantiles = mercer.KernelQuantileRegressor([0.45, 0.5, 0.55], C=20)
    tuned = Tuned(quantiles, {"C": [20]}, cv=2)
    for model in (quantiles, tuned, mercer.RidgeCV(), mercer.KernelRidgeCV(kernel="rbf")):
        check_agreement(model.fit(X, y), 1.5 * X)


@pytest.mark.parametrize("name", ["SVC", "LogisticRegression"])
def test_a_decision_threshold(name, check_agreement, tmp_path):
    X, y = class_data(80, 2)
    model = make.estimator(name).fit(X, y)
    usual = model.predict(X)
    model.restore(replace(model.fitted_, link=replace(model.link_, threshold=0.85)))
    assert (model.predict(X) != usual).any()
    check_agreement(model, X)
    with pytest.raises(ValueError, match="a decision threshold"):
        mercer.export(model, tmp_path / "m", "libsvm" if name == "SVC" else "liblinear")
