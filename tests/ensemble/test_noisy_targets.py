"""Targets that are mostly noise: sparse counts, rare amounts and rare classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from mercer import MercerClassifier, MercerRegressor
from mercer.runtime import memory

pytestmark = pytest.mark.filterwarnings("ignore::mercer.TableWarning")


@pytest.mark.parametrize(("loss", "seed"), [("squared_error", 1), ("poisson", 1), ("poisson", 3)])
def test_sparse_counts_are_not_memorised(loss, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(2000, 6))
    y = random.poisson(0.12 * np.exp(0.3 * X[:, 0]))
    model = MercerRegressor(loss=loss).fit(X, y)
    predicted = model.predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=0.02)
    assert predicted[y == 1].mean() == pytest.approx(1.09 * y.mean(), rel=0.2)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("seed", [0, 1])
def test_rare_claims_keep_their_mean(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(2000, 6))
    y = (random.random(2000) < 0.05) * random.lognormal(7, 1.2, 2000)
    model = MercerRegressor().fit(X, y)
    assert model.predict(random.normal(size=(4000, 6))).mean() == pytest.approx(y.mean(), rel=0.05)
    assert model.score(X, y) < 0.05


def test_sparse_claims_with_exposure_are_not_memorised():
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.normal(size=(8000, 6)), columns=list("abcdef"))
    X["years"] = random.uniform(0.01, 2, 8000)
    X["zone"] = [f"z{code}" for code in random.integers(0, 300, 8000)]
    y = random.poisson(0.05 * X["years"]) * random.gamma(1, 1000, 8000)
    X, y = X[:2000], y[:2000]
    rates = MercerRegressor(loss="tweedie", exposure="years").fit(X, y).predict(X) / X["years"]
    assert rates[y > 0].mean() == pytest.approx(y.sum() / X["years"].sum(), rel=0.25)


def test_scores_that_would_not_fit_in_memory_are_refused_at_once(monkeypatch):
    monkeypatch.setattr(memory, "_free_memory_at", lambda moment: 2**30)
    X, y = np.random.default_rng(0).random((20_000, 2)), np.arange(20_000) % 1000
    with pytest.raises(MemoryError, match="20,000 rows and 1,000 classes needs over 1,907 MB"):
        MercerClassifier().fit(X, y)


def test_very_many_classes_are_left_to_the_kernels(monkeypatch):
    monkeypatch.setattr("mercer.ensemble.additive_members._MAX_SCORE_ENTRIES", 10_000)
    random = np.random.default_rng(0)
    y = np.arange(480) % 60
    X = random.normal(size=(60, 6))[y] + random.normal(0, 0.1, (480, 6))
    model = MercerClassifier().fit(X[:360], y[:360])
    assert model.score(X[360:], y[360:]) > 0.95
    assert not model._pipeline.estimator_.model_.has_additive_terms


@pytest.mark.parametrize("seed", [1, 2])
def test_training_rows_do_not_get_their_own_labels_back(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 5, (500, 5))
    truth = 0.3 + 0.07 * X[:, 0]
    y = random.random(500) < truth
    errors = MercerClassifier().fit(X, y).predict_proba(X)[:, 1] - truth
    assert np.polyfit(y - truth, errors, 1)[0] < 0.1


def test_a_table_that_was_exported_twice_is_scored_as_if_once():
    random = np.random.default_rng(0)
    X = random.integers(0, 6, (500, 5))
    y = random.random(500) < 0.3 + 0.07 * X[:, 0]
    once, twice = (MercerClassifier().fit(np.tile(X, (k, 1)), np.tile(y, k)) for k in (1, 2))
    assert twice.validation_scores_ == pytest.approx(once.validation_scores_, abs=0.04)
    assert np.abs(twice.predict_proba(X) - once.predict_proba(X)).mean() < 0.03


def test_a_rare_class_follows_its_column():
    random = np.random.default_rng(0)
    X = random.normal(size=(30_000, 5))
    logits = np.column_stack([np.zeros(30_000), X[:, 1], X[:, 0] - 5.3])
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    ours, theirs = (
        model.fit(X[:5000], y[:5000]).predict_proba(X[5000:])[:, 2]
        for model in (MercerClassifier(), LogisticRegression())
    )
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.1)
    assert roc_auc_score(y[5000:] == 2, ours) > roc_auc_score(y[5000:] == 2, theirs) - 0.03


def test_unequal_classes_on_noise_get_their_base_rates():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4000, 4)), random.choice(40, 4000, p=np.arange(3, 43) / 900)
    probabilities = MercerClassifier().fit(X[:1600], y[:1600]).predict_proba(X[1600:])
    base_rates = np.tile(np.bincount(y[:1600]) / 1600, (2400, 1))
    assert log_loss(y[1600:], probabilities) < 1.002 * log_loss(y[1600:], base_rates)


def test_a_trend_that_held_goes_on_and_its_interval_widens():
    days = np.arange(1095)
    X = pd.DataFrame({"date": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")})
    y = 100 + 0.5 * days + np.random.default_rng(0).normal(0, 2, 1095)
    model = MercerRegressor().fit(X[:730], y[:730])
    assert model.predict(X[730:]) == pytest.approx(100 + 0.5 * days[730:], abs=4)
    widths = np.ptp(model.predict_interval(X[730:]), axis=1)
    assert widths[-1] > 1.2 * widths[0]
