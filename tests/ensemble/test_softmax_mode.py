"""The softmax's mode under a kernel's prior, against scikit-learn's logistic regression."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mercer.ensemble.softmax_mode import softmax_mode, working_response
from tests.conftest import class_data


@pytest.mark.parametrize("seed", range(3))
def test_a_linear_kernel_gives_logistic_regression(seed):
    X, y = class_data(150, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 150)
    reference = LogisticRegression(fit_intercept=False, tol=1e-8).fit(X, y, weights)
    logits = softmax_mode(X @ X.T, np.eye(3)[y].T, weights, np.zeros((3, 150)))
    np.testing.assert_allclose(logits.T, reference.decision_function(X), atol=0.15)


def test_two_classes_get_the_exact_newton_step():
    logit, y = np.linspace(-4, 4, 9), np.arange(9) % 2
    p = 1 / (1 + np.exp(-logit))
    targets, curvatures = working_response(np.array([0 * logit, logit]), np.array([1 - y, y]))
    np.testing.assert_allclose(targets[1] - targets[0], logit + (y - p) / (p * (1 - p)), rtol=1e-6)
    np.testing.assert_allclose(curvatures, 2 * p * (1 - p), rtol=1e-6)
