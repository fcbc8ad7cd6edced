"""Coefficients and importances by the user's columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression

import mercer
from mercer import SVC, SVR, LogisticRegression, Ridge, Tuned
from tests.conftest import houses


def in_mixed_units(n_rows=150):
    random = np.random.default_rng(0)
    X = random.normal(5, 1, (n_rows, 4)) * [1, 100, 10, 1]
    return X, 3 * X[:, 0] - 0.06 * X[:, 1] + 70 + random.normal(0, 0.1, n_rows)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_tuned_ridge_has_the_coefficients_of_least_squares(n_targets):
    X, y = in_mixed_units()
    y = y if n_targets == 1 else np.column_stack([y, -40 * y])
    model = Tuned(Ridge(), {"alpha": [1e-9]}).fit(X, y)
    reference = LinearRegression().fit(X, y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-5)
    assert_allclose(model.intercept_, reference.intercept_, rtol=1e-6)
    assert model.coef_names_ == ["x0", "x1", "x2", "x3"]


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC(kernel="linear")], ids=repr)
def test_a_classifiers_coefficients_give_its_scores(estimator):
    X, y = in_mixed_units()
    model = Tuned(estimator, {"C": [1.0]}).fit(X, y > np.median(y))
    assert_allclose(X @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-6)


def test_coefficients_are_named_after_columns_and_categories():
    table = houses()
    model = Tuned(Ridge()).fit(table[["area", "age", "zone", "sold"]], table["price"])
    coef = pd.Series(model.coef_, model.coef_names_)
    assert_allclose(coef["area"], 0.1, rtol=0.02)
    assert_allclose(coef["zone=old town"] - coef["zone=north"], 80, rtol=0.05)
    assert {"age is missing", "sold (days)"} < set(coef.index)


@pytest.mark.parametrize("getter", ["auto", "feature_importances_"])
def test_rfe_keeps_the_columns_that_matter(getter):
    selector = RFE(Tuned(Ridge()), n_features_to_select=2, importance_getter=getter)
    assert selector.fit(*in_mixed_units()).support_.tolist() == [True, True, False, False]


def test_a_kernel_model_has_importances_and_no_coefficients():
    model = Tuned(SVR(epsilon=0.001), {"C": [100], "gamma": [0.01]}).fit(*in_mixed_units(400))
    assert not hasattr(model, "coef_")
    assert_allclose(model.feature_importances_, [0.2, 0.8, 0, 0], atol=0.05)


def test_the_page_of_a_series_and_inspect(mercer_command):
    table = houses().sort_values("sold").drop(columns="grade")
    table.to_csv("d.csv", index=False)
    mercer_command("fit", "d.csv", "-t", "price", "-m", "ridge", "-o", "m", "--report", "r.html")
    model, page = mercer.load("m"), Path("r.html").read_text("utf-8")
    held_out = table.iloc[model.held_out_rows_]
    assert f"off by {np.abs(held_out['price'] - model.out_of_fold_).mean():.3g} on average" in page
    assert f"latest rows ({held_out['sold'].min():%Y-%m-%d} to " in page
    assert "price through time" in page
    assert "optimal" not in page
    summary = json.loads(mercer_command("inspect", "m", "--json").out)
    assert summary["coefficients"]["price"] == dict(
        zip(model.coef_names_, model.coef_, strict=True)
    )
