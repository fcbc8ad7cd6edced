"""The additive model, against dense formulas and known functions."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import multivariate_normal

from mercer.ensemble.additive import AdditiveFit
from mercer.ensemble.additive_terms import BinnedTerms
from mercer.ensemble.histograms import evidence_gain, newton_step
from mercer.ensemble.likelihoods import Bernoulli, Gaussian, Tweedie
from mercer.formulations.training import ColumnTypes, Structure, TrainingSet


@pytest.mark.parametrize("shape", [(1, 1), (6, 3)])
def test_a_newton_step_solves_the_ridge_problem_of_its_term(shape):
    random = np.random.default_rng(0)
    basis = random.normal(size=shape) if shape[0] > 1 else np.ones(shape)
    bins = random.integers(0, 12, 80).astype(np.int32)
    design = np.kron(np.eye(12 // shape[0]), basis)[bins]
    y, weights = random.normal(size=80), random.uniform(0.5, 2, 80)
    coef = random.normal(size=(12 // shape[0], shape[1]))
    scores = design @ coef.ravel()
    rows = np.column_stack([weights * (y - scores), weights])
    squares, freedom, _ = newton_step(bins, basis, coef, 0.3, 1e9, rows, scores)

    information = design.T * weights @ design
    covariance = np.linalg.inv(information + np.eye(coef.size) / 0.3)
    expected = covariance @ design.T @ (weights * y)
    assert_allclose(coef.ravel(), expected)
    assert_allclose(scores, design @ expected)
    assert_allclose(rows[:, 0], weights * (y - scores))
    assert_allclose([squares, freedom], [expected @ expected, np.trace(covariance @ information)])


def test_the_gain_of_a_term_is_that_of_the_marginal_likelihood():
    bins = np.arange(60, dtype=np.int32) % 4
    y = np.random.default_rng(0).uniform(-0.3, 0.3, 60) + np.array([0.6, -0.6, 0.2, 0])[bins]
    gain, variance = evidence_gain(bins, 4, np.ones((1, 1)), np.column_stack([y, np.ones(60)]))

    def evidence(variance):
        return multivariate_normal(cov=np.eye(60) + variance * (bins == bins[:, None])).logpdf(y)

    assert gain == pytest.approx(evidence(variance) - evidence(0))
    assert evidence(variance) > max(evidence(variance * math.e), evidence(variance / math.e))


def learnt(X, y, likelihood, types=None):
    structure = Structure(types or ColumnTypes.numeric(X.shape[1]))
    training = TrainingSet(X, 1.0 * y[None], np.ones(len(X)), structure=structure)
    fit = AdditiveFit(training, likelihood, BinnedTerms(training), training.weights)
    assert fit.learn(range(X.shape[1]), range(X.shape[1]), math.inf)
    return fit


@pytest.mark.parametrize(
    ("likelihood", "draw", "error"),
    [
        (Gaussian(), lambda random, scores: random.normal(scores, 0.1), 0.06),
        (Tweedie(1.0), lambda random, scores: random.poisson(np.exp(scores)), 0.12),
        (Bernoulli(), lambda random, scores: random.binomial(1, expit(scores)), 0.25),
    ],
)
def test_curves_and_a_pair_are_found_on_the_scale_of_the_link(likelihood, draw, error):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (8000, 5))
    scores = np.sin(5 * X[:, 0]) + np.abs(X[:, 1]) + X[:, 2] * X[:, 3]
    fit = learnt(X[:6000], draw(random, scores[:6000]), likelihood)
    model = fit.model()
    assert_allclose(model.scores(X[:6000]), fit.scores, atol=1e-9)
    assert np.std(model.scores(X[6000:]) - scores[6000:]) < error
    assert model.column_variances(X).argmin() == 4


def test_the_matching_kernel_finds_combinations_of_levels():
    random = np.random.default_rng(0)
    combinations, effects = random.integers(0, 60, (400, 3)), random.normal(size=400)
    chosen = random.integers(0, 400, 3000)
    X, truth = 1.0 * combinations[chosen], effects[chosen]
    y, types = random.normal(truth, 1)[:2000], ColumnTypes(np.arange(3), np.full(3, 60))
    fit = learnt(X[:2000], y, Gaussian(), types).with_matching_kernel(range(3))
    assert np.std(fit.model().scores(X[2000:]) - truth[2000:]) < 0.55


def test_a_monotone_effect_is_monotone_where_the_data_are_not():
    X = np.linspace(-1, 1, 500)[:, None]
    y = X[:, 0] + 0.5 * np.sin(9 * X[:, 0])
    scores = learnt(X, y, Gaussian()).made_monotone({0: 1}).model().scores(X)[0]
    assert np.diff(scores).min() >= 0
    assert np.corrcoef(scores, y)[0, 1] > 0.9


@pytest.mark.parametrize("directions", [{0: 1}, {0: 1, 1: -1}])
def test_a_monotone_column_interacts_and_is_monotone_in_every_row(directions):
    random = np.random.default_rng(0)
    X = random.uniform(0, 1, (4000, 3))
    truth = 3 * X[:, 0] * (1 - X[:, 1]) + 2 * X[:, 0] * X[:, 2] ** 2
    fit = learnt(X[:3000], random.normal(truth, 0.3)[:3000], Gaussian()).made_monotone(directions)
    model = fit.model()
    assert_allclose(model.scores(X[:3000]), fit.scores, atol=1e-9)
    # Without the interactions, the error would be 0.3.
    assert np.std(model.scores(X[3000:]) - truth[3000:]) < 0.1
    rows = random.uniform(-0.5, 1.5, (5000, 3))
    for column, direction in directions.items():
        moved = rows + random.exponential(0.05, (5000, 1)) * (np.arange(3) == column)
        assert (direction * (model.scores(moved) - model.scores(rows))).min() >= 0
