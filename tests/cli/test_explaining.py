"""The reasons that ``predict`` and the report give, and a model's summary."""

import io
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit
from sklearn.metrics import mean_absolute_error

import mercer
from mercer import KernelQuantileRegressor, LogisticRegression, Ridge, Tuned
from tests.conftest import class_data, houses, regression_data

QUICK = "--set", "C=10", "--set", "gamma=0.05"


@pytest.fixture
def command(mercer_command):
    houses().assign(is_cheap=lambda frame: 1 * (frame["price"] < 140)).to_csv("d.csv", index=False)
    return mercer_command


def explained(command, count, data="d.csv"):
    return pd.read_csv(io.StringIO(command("predict", "m", data, "--explain", count).out))


def test_predict_writes_the_strongest_reasons_first(command):
    command(
        "fit",
        "d.csv",
        "-t",
        "price",
        "--ignore",
        "grade",
        "--ignore",
        "is_cheap",
        "-o",
        "m",
        *QUICK,
    )
    output, found = explained(command, 2), mercer.load("m").explain(houses())
    assert list(output)[:5] == [
        "prediction",
        "base_value",
        "reason_1",
        "reason_1_cell",
        "reason_1_effect",
    ]
    values = pd.DataFrame(found.values, columns=found.feature_names)
    assert_array_equal(output["reason_1"], values.abs().idxmax(axis=1))
    assert_allclose(output["reason_2_effect"].abs(), np.sort(np.abs(found.values))[:, -2])
    is_zone = output["reason_2"] == "zone"
    assert is_zone.any()
    assert_array_equal(output["reason_2_cell"][is_zone], houses()["zone"][is_zone])
    output = explained(command, 99)
    totals = output["base_value"] + output.filter(like="_effect").sum(axis=1)
    assert_allclose(totals, output["prediction"])


def test_the_reasons_for_many_classes_are_for_the_predicted_one(command):
    command("fit", "d.csv", "-t", "grade", "-m", "logistic", "--set", "C=1", "-o", "m")
    output = explained(command, 99)
    totals = output["base_value"] + output.filter(like="_effect").sum(axis=1)
    frame = pd.read_csv("d.csv")
    assert_allclose(totals, mercer.load("m").decision_function(frame).max(axis=1))
    assert_array_equal(output["explained_class"], output["prediction"])


def test_the_reasons_for_two_classes_name_the_one_that_they_speak_for(command):
    command("fit", "d.csv", "-t", "is_cheap", "-m", "logistic", "--set", "C=1", "-o", "m")
    output = explained(command, 99)
    totals = output["base_value"] + output.filter(like="_effect").sum(axis=1)
    assert_array_equal(totals > 0, output["prediction"] == output["explained_class"])


def test_each_target_has_reasons_of_its_own(command):
    command("fit", "d.csv", "-t", "price", "-t", "area", "-m", "ridge", "-o", "m")
    output = explained(command, 99)
    for target in ("price", "area"):
        totals = output[f"base_value_{target}"] + output.filter(like=f"_effect_{target}").sum(
            axis=1
        )
        assert_allclose(totals, output[f"prediction_{target}"])


def test_reasons_stay_text_in_a_spreadsheet(command):
    frame = pd.DataFrame({"=zone": ["=1+1", "@home"] * 20, "y": [0.5, 9.5] * 20})
    frame.assign(y=frame["y"] + np.arange(40) / 100).to_csv("z.csv", index=False)
    command("fit", "z.csv", "-t", "y", "-m", "ridge", "-o", "m")
    output = explained(command, 1, "z.csv")
    assert set(output["reason_1"]) == {"'=zone"}
    assert set(output["reason_1_cell"]) == {"'=1+1", "'@home"}


def test_a_bare_estimator_has_no_reasons(command):
    mercer.save(Ridge().fit(houses()[["area"]], houses()["price"]), "m")
    assert (
        "--explain needs a model made by"
        in command("predict", "m", "d.csv", "--explain", 1, code=2).err
    )


def test_the_report_explains_three_rows(command):
    command("fit", "d.csv", "-t", "is_cheap", "-m", "logistic", "--set", "C=0.1", "--report", "r")
    pattern = r"probability of is_cheap = 1: ([\d.]+)%</h3>\n(<table>.*?</table>)"
    found = re.findall(pattern, unescape(Path("r").read_text()))
    assert len(found) == 3
    for percent, table in found:
        *steps, total = (float(each) for each in re.findall(r"<td>([^<]*)</td></tr>", table))
        assert total == pytest.approx(sum(steps), abs=0.04)
        assert total == pytest.approx(logit(float(percent) / 100), abs=0.15)


@pytest.mark.parametrize("target", ["price", "grade"])
def test_a_loaded_models_summary_is_what_fit_printed(target, command):
    printed = command("fit", "d.csv", "-t", target, "-o", "m", *QUICK).out
    assert "left out: an identifier" in printed
    assert "baseline" in printed
    assert printed == mercer.load("m").summary() + "\n" == command("inspect", "m").out


def test_a_summary_in_python_weighs_the_errors_and_counts_the_rows():
    X, y = regression_data(100)
    y[:3], weights = np.nan, np.arange(100) % 4
    with pytest.warns(mercer.TableWarning):
        model = Tuned(Ridge()).fit(X, y, sample_weight=weights)
    rows = model.held_out_rows_
    error = mean_absolute_error(y[rows], model.out_of_fold_, sample_weight=weights[rows])
    assert re.search(rf"mae +{error:.4g} ", model.summary())
    assert "100 read, 97 used" in model.summary()


def test_a_summary_takes_any_scorer_and_several_quantiles():
    model = Tuned(LogisticRegression(), {"C": [1]}, scoring=lambda model, X, y: X.shape[1])
    assert re.search(r"\n  score +5\n", model.fit(*class_data(60)).summary())
    model = Tuned(KernelQuantileRegressor(quantile=[0.2, 0.8]), {"C": [1]})
    assert "rmse" not in model.fit(*regression_data(60)).summary()


def test_a_model_of_format_1_has_a_summary():
    model = mercer.load(Path(__file__).parents[1] / "models/format1/tuned_price.mercer")
    assert re.search(rf"r2 +{model.best_score_:.4g}\n", model.summary())
