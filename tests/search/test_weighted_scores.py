"""Weights reach every score that can use them, and break none that cannot."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import get_scorer, max_error, mean_absolute_error
from sklearn.model_selection import KFold, cross_val_score

from mercer import Ridge, RidgeCV, Tuned
from tests.conftest import regression_data

FOLDS = KFold(3)


@pytest.fixture
def data():
    """The first row has no weight, and would have the largest error."""
    X, y = regression_data(60)
    y[0] += 100
    return X, y, np.arange(60.0) % 7


def expected_score(metric, X, y, weights):
    scores = []
    for train, test in FOLDS.split(X):
        model = linear_model.Ridge().fit(X[train], y[train], weights[train])
        # A weight of k counts as k copies.
        test = test.repeat(weights[test].astype(int))
        scores.append(-metric(y[test], model.predict(X[test])))
    return np.mean(scores)


class KeywordScorer(type(get_scorer("r2"))):
    """A scorer as scikit-learn announces it for 1.11, without ``sample_weight`` by name."""

    def __call__(self, estimator, X, y_true, **kwargs):
        return super().__call__(estimator, X, y_true, **kwargs)


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("neg_max_error", max_error),
        (KeywordScorer(mean_absolute_error, -1, {}), mean_absolute_error),
    ],
)
def test_a_weight_counts_as_copies_in_a_score(scoring, metric, data):
    X, y, weights = data
    expected = pytest.approx(expected_score(metric, *data), rel=1e-4)
    assert RidgeCV([1], cv=FOLDS, scoring=scoring).fit(*data).best_score_ == expected
    search = Tuned(Ridge(), {"alpha": [1]}, cv=FOLDS, scoring=scoring, scale=False, clean=False)
    assert search.fit(*data).best_score_ == expected
    rows = np.arange(60).repeat(weights.astype(int))
    assert search.score(*data) == pytest.approx(-metric(y[rows], search.predict(X[rows])))


@pytest.mark.skipif(
    "enable_metadata_auto_requests" not in sklearn.get_config(), reason="needs scikit-learn 1.10"
)
@pytest.mark.parametrize(
    "model", [Ridge(), RidgeCV([1]), Tuned(Ridge(), {"alpha": [1]}, scale=False, clean=False)]
)
def test_routed_weights_arrive_without_a_request(model, data):
    X, y, weights = data
    options = {"cv": FOLDS, "params": {"sample_weight": weights}}
    with sklearn.config_context(enable_metadata_routing=True):
        expected = cross_val_score(linear_model.Ridge(), X, y, **options)
        assert_allclose(cross_val_score(model, X, y, **options), expected, rtol=1e-4)
