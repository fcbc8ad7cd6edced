"""The default models' losses, exposure, monotone columns, scoring and folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.metrics import (
    accuracy_score,
    d2_tweedie_score,
    log_loss,
    mean_absolute_error,
    roc_auc_score,
)
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut

import mercer
from mercer import MercerClassifier, MercerRegressor
from tests.conftest import class_data, policies, regression_data
from tests.table_models.test_default_models import brief

pytestmark = pytest.mark.filterwarnings("ignore:Column .* absent or rare")


@pytest.mark.parametrize(
    ("loss", "power", "linear"),
    [
        ("poisson", 1, PoissonRegressor(alpha=0)),
        ("gamma", 2, GammaRegressor(alpha=0)),
        ("tweedie", 1.5, TweedieRegressor(power=1.5, alpha=0)),
    ],
)
def test_a_log_link_beats_the_linear_model_of_the_same_loss(loss, power, linear):
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 3))
    means = np.exp(0.5 * X[:, 0] + np.cos(2 * X[:, 1]))
    counts = random.poisson(means)
    y = {1: counts, 1.5: random.gamma(2.0 * counts), 2: random.gamma(2, means)}[power]
    model = brief(MercerRegressor(loss=loss), 20).fit(X[:1000], y[:1000])
    ours, theirs = (
        d2_tweedie_score(y[1000:], each.predict(X[1000:]), power=power)
        for each in (model, linear.fit(X[:1000], y[:1000]))
    )
    assert ours > theirs + 0.1
    assert model.score(X[1000:], y[1000:]) == pytest.approx(ours)
    held_out = d2_tweedie_score(y[model.held_out_rows_], model.out_of_fold_, power=power)
    assert model.validation_score_ == pytest.approx(held_out)
    assert held_out == pytest.approx(ours, abs=0.15)
    assert model.predict(X[:1000]).sum() == pytest.approx(y[:1000].sum())


def test_predictions_are_in_proportion_to_the_exposure_and_the_model_saves(tmp_path):
    X, y = policies(800)
    model = brief(MercerRegressor(loss="poisson", exposure="years"), 10).fit(X, y)
    predicted = model.predict(X)
    assert predicted.sum() == pytest.approx(y.sum())
    for factor in (0, 0.5, 1000):
        assert_allclose(model.predict(X.assign(years=factor * X["years"])), factor * predicted)
    mercer.save(model, tmp_path / "model.mercer")
    loaded = mercer.load(tmp_path / "model.mercer")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    with pytest.raises(ValueError, match="exposure is missing or negative in 1 row"):
        loaded.predict(X.assign(years=X["years"].shift()))


@pytest.mark.filterwarnings("ignore::mercer.TableWarning")
@pytest.mark.parametrize(("loss", "value"), [("poisson", 0), ("poisson", 2), ("gamma", 0.1)])
def test_a_constant_target_is_fitted_and_scored(loss, value):
    X, y = policies(100)
    model = brief(MercerRegressor(loss=loss), 3).fit(X, np.full(100, value))
    assert_allclose(model.predict(X), value, rtol=1e-9, atol=1e-9)
    assert model.score(X, np.full(100, value)) == 1
    assert model.fit(X, y + 1).score(X, np.full(100, value)) == 0


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_huge_claim_stays_in_the_total(loss):
    X, _ = policies(240)
    y = np.append(1e6, np.random.default_rng(0).lognormal(7, 1, 239))
    assert brief(MercerRegressor(loss=loss), 5).fit(X, y).predict(X).sum() == pytest.approx(y.sum())


@pytest.mark.parametrize("task", ["squared_error", "poisson", "classes"])
def test_monotone_columns_hold_for_every_row_though_the_data_disagree(task):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(600, 3)), columns=["up", "down", "free"])
    scores = X["up"] * (1 + X["free"]) + np.sin(4 * X["up"]) - X["down"] + X["free"] ** 2 / 2
    constraints = {"up": 1, "down": -1}
    if task == "classes":
        model, y = MercerClassifier(monotonic_cst=constraints), random.binomial(1, expit(scores))
    else:
        model = MercerRegressor(loss=task, monotonic_cst=[1, -1, 0])
        y = random.poisson(5 * expit(scores))
    brief(model, 10).fit(X, y)
    for column, direction in constraints.items():
        rows = X.loc[np.arange(40).repeat(60)].assign(
            **{column: np.tile(np.arange(-30, 30), 40) / 5}
        )
        found = model.predict_proba(rows)[:, 1] if task == "classes" else model.predict(rows)
        steps = direction * np.diff(found.reshape(40, 60))
        assert steps.min() >= -1e-12
        assert steps.sum(axis=1).mean() > 0.1


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({"loss": "huber"}, {}, "loss"),
        ({"loss": "gamma"}, {}, "needs targets above 0"),
        ({"loss": "tweedie", "power": 3}, {}, "power"),
        ({"exposure": "years"}, {}, "needs a log link"),
        ({"loss": "poisson", "exposure": "days"}, {}, "days"),
        ({"loss": "poisson", "exposure": "town"}, {}, "town"),
        ({"loss": "poisson", "exposure": "years"}, {"years": -1.0}, "negative"),
        ({"loss": "poisson", "exposure": "years"}, {"years": np.arange(200) % 2}, "exposure of 0"),
        ({"loss": "poisson", "exposure": "years", "monotonic_cst": {"years": 1}}, {}, "exposure"),
        ({"monotonic_cst": {"town": 1}}, {}, "town"),
        ({"monotonic_cst": {"age": 2}}, {}, "monotonic_cst"),
        ({"monotonic_cst": [1, 0]}, {}, "2 entries for 4 columns"),
        ({"cv": LeaveOneOut()}, {}, "200 folds"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(parameters, change, message):
    X, y = policies(200)
    with pytest.raises(ValueError, match=message):
        MercerRegressor(**parameters).fit(X.assign(**change), y)


def test_more_than_two_classes_cannot_be_monotone():
    with pytest.raises(ValueError, match="needs two classes"):
        MercerClassifier(monotonic_cst={0: 1}).fit(*class_data(60, 3))


@pytest.mark.parametrize("cv", [3, KFold(3)])
def test_scoring_is_of_the_rows_that_cv_holds_out(cv):
    X, y = regression_data(150)
    model = brief(MercerRegressor(scoring="neg_mean_absolute_error", cv=cv), 5, 1).fit(X, y)
    assert_array_equal(model.held_out_rows_, np.arange(150))
    assert model.validation_score_ == pytest.approx(-mean_absolute_error(y, model.out_of_fold_))
    assert model.score(X, y) == pytest.approx(-mean_absolute_error(y, model.predict(X)))


def test_the_users_own_folds_keep_related_rows_together():
    random = np.random.default_rng(0)
    groups = np.arange(320) // 8
    X = random.normal(size=(40, 6))[groups] + random.normal(0, 0.01, (320, 6))
    folds = list(GroupKFold(3).split(X, groups=groups))
    model = brief(MercerRegressor(cv=folds), 10, 1).fit(X, random.normal(size=40)[groups])
    assert model.validation_score_ < 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_reports_log_loss_and_auc(n_classes):
    X, y = class_data(300, n_classes)
    model = brief(MercerClassifier(scoring="neg_log_loss"), 5).fit(X, y)
    actual, probabilities = y[model.held_out_rows_], model.out_of_fold_proba_
    ranked = probabilities[:, 1] if n_classes == 2 else probabilities
    assert model.validation_scores_ == pytest.approx(
        {
            "accuracy": accuracy_score(actual, model.out_of_fold_),
            "log_loss": log_loss(actual, probabilities),
            "roc_auc": roc_auc_score(actual, ranked, multi_class="ovr"),
        }
    )
    assert model.validation_score_ == pytest.approx(-model.validation_scores_["log_loss"])
