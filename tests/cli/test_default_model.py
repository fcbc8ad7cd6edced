"""The commands with the models that have nothing to tune."""

import json

import pytest
from numpy.testing import assert_allclose

import mercer
from tests.conftest import houses


@pytest.fixture
def command(mercer_command):
    houses(60).to_csv("train.csv", index=False)
    return mercer_command


@pytest.mark.parametrize(
    ("target", "name"), [("price", "MercerRegressor"), ("grade", "MercerClassifier")]
)
def test_the_default_is_known_by_its_own_name(target, name, command):
    summary = json.loads(command("fit", "train.csv", "-t", target, "-o", "m", "--json").out)
    model, printed = mercer.load("m"), command("inspect", "m").out
    assert summary["model"] == type(model).__name__ == name
    assert summary["cv_score"] == model.validation_score_ > summary["baseline_score"] + 0.2
    assert name in printed
    assert "Blend" not in printed + str(summary)


@pytest.mark.parametrize("option", ["--cv=2", "--no-scale", "--scoring=r2", "--set=C=1"])
def test_options_of_a_search_choose_a_tuned_model(option, command):
    words = "fit", "train.csv", "-t", "price", option
    assert json.loads(command(*words, "--json").out)["model"] == "SVR"
    assert "nothing to tune" in command(*words, "-m", "MercerRegressor", code=2).err


def test_compare_scores_the_default_as_it_does_the_others(command):
    words = "compare", "train.csv", "-t", "price", "-m", "mercer-regressor", "--json", "--scoring"
    scores = [
        json.loads(command(*words, f"neg_{root}mean_squared_error").out)["models"][0]["score"]
        for root in ("", "root_")
    ]
    assert_allclose(-scores[0], scores[1] ** 2)
