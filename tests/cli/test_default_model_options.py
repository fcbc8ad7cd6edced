"""The default model's loss, exposure, monotone columns, scoring and folds on the command line."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import mercer
from tests.conftest import policies

pytestmark = pytest.mark.filterwarnings("ignore:Column .* absent or rare")

FIT = "fit", "policies.csv", "-t", "claims"


@pytest.fixture
def command(mercer_command):
    X, y = policies(240)
    X.assign(claims=y).to_csv("policies.csv", index=False)
    return mercer_command


def test_a_model_of_claims_is_fitted_described_and_evaluated(command):
    options = "--loss", "poisson", "--exposure", "YEARS", "--decreasing", "age"
    outputs = "-o", "m.mercer", "--report", "m.html"
    summary = json.loads(command(*FIT, *options, *outputs, "--json").out)
    assert summary["parameters"] == {"loss": "poisson", "exposure": "years", "decreasing": "age"}
    assert summary["scoring"] == "d2_poisson"
    page = Path("m.html").read_text(encoding="utf-8")
    assert "poisson" in page
    assert "measured as deviance" in page
    model, (X, y) = mercer.load("m.mercer"), policies(240)
    assert model.monotonic_cst == {"age": -1}
    assert_allclose(model.predict(X).sum(), y.sum())
    scores = json.loads(command("evaluate", "m.mercer", "policies.csv", "--json").out)
    assert_allclose(scores["d2_poisson"], model.score(X, y))


def test_cv_and_scoring_keep_the_default_model(command):
    summary = json.loads(command(*FIT, "--cv=2", "--scoring=neg_mean_absolute_error", "--json").out)
    assert summary["model"] == "MercerRegressor"
    assert_allclose(summary["cv_score"], -summary["mae"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--exposure years", "needs --loss poisson"),
        ("--loss poisson --power 1.2", "needs --loss tweedie"),
        ("--loss poisson -m svr", "--loss needs mercer-regressor"),
        ("--increasing age --decreasing age", "cannot be both"),
        ("--increasing claims", "not among those"),
    ],
)
def test_options_that_conflict_are_refused(options, message, command):
    assert message in command(*FIT, *options.split(), code=2).err
