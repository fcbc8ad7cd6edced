"""The likelihoods, against scikit-learn's losses and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, mean_tweedie_deviance

from mercer.ensemble.likelihoods import Bernoulli, Gaussian, Multinomial, Tweedie
from mercer.formulations.training import TrainingSet

LIKELIHOODS = [Gaussian(), Tweedie(1.0), Tweedie(1.4), Tweedie(2.0), Bernoulli(), Multinomial()]


def sample(likelihood):
    """Return scores and targets of 50 rows."""
    random = np.random.default_rng(0)
    if isinstance(likelihood, Multinomial):
        return random.normal(size=(3, 50)), np.eye(3)[:, random.integers(0, 3, 50)]
    y = random.integers(0, 2 if isinstance(likelihood, Bernoulli) else 5, (1, 50))
    return random.normal(size=(1, 50)), y + 1.0 * (likelihood == Tweedie(2.0))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_loss_is_half_the_deviance(likelihood):
    scores, y = sample(likelihood)
    means = likelihood.mean(scores)
    if isinstance(likelihood, Bernoulli):
        expected = log_loss(y.T, means.T)
    else:
        expected = mean_tweedie_deviance(y[0], means[0], power=getattr(likelihood, "power", 0)) / 2
    assert likelihood.loss(scores, y).mean() == pytest.approx(expected)
    assert_allclose(likelihood.mean(likelihood.link(means)), means)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_derivatives_are_those_of_the_loss(likelihood):
    scores, y = sample(likelihood)
    gradients, curvatures = likelihood.derivatives(scores, y)
    means = likelihood.mean(scores)
    for index, step in enumerate(1e-4 * np.eye(len(y))[:, :, None]):
        slopes = (likelihood.loss(scores - step, y) - likelihood.loss(scores + step, y)) / 2e-4
        assert_allclose(gradients[index], slopes, atol=1e-6)
        # The expected curvature is the curvature where the targets are their means.
        low, middle, high = (likelihood.loss(scores + k * step, means) for k in (-1, 0, 1))
        assert_allclose(curvatures[index], (low - 2 * middle + high) / 1e-8, atol=1e-5)


def test_a_class_given_the_others_has_its_softmax_probability_while_the_scores_change():
    scores, _ = sample(Multinomial())
    for index, (likelihood, offset) in enumerate(Multinomial().conditionals(scores)):
        assert_allclose(likelihood.mean(scores[index] + offset), Multinomial().mean(scores)[index])
        scores[index] += 1.5


@pytest.mark.parametrize("power", [1.0, 1.4])
def test_a_weighted_rate_has_the_deviance_of_the_amount(power):
    likelihood = Tweedie(power)
    scores, y = sample(likelihood)
    exposures = np.linspace(0.1, 3, 50)
    rates = likelihood.per_exposure(TrainingSet(y.T, y, np.ones(50)), exposures)
    expected = likelihood.loss(scores + np.log(exposures), y)
    assert_allclose(rates.weights * likelihood.loss(scores, rates.y), expected)


def test_a_gaussian_target_far_from_zero_keeps_its_mean():
    y = np.array([[-1e7, -1e7 + 2], [3000, 3001]])
    np.testing.assert_array_equal(Gaussian().baseline(y, np.ones(2)), [-1e7 + 1, 3000.5])
