"""The parts of the ensemble, each against a slow and obvious formula."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from mercer.ensemble.leaves import LeafSolver, split_rows
from mercer.ensemble.likelihoods import Bernoulli
from mercer.ensemble.stacking import convex_weights, link_weights
from mercer.ensemble.target_encoding import with_target_encodings
from mercer.formulations.training import ColumnTypes, Structure, TrainingSet
from mercer.kernel_learning.segments import Segments
from mercer.kernel_learning.training_set import time_features
from mercer.kernels import RBF
from tests.kernel_learning.test_kernel_learning import CONFIG, left_out, small_training_set


def test_a_leaf_scores_rows_as_a_fit_without_each_would():
    training = small_training_set()
    solver = LeafSolver(RBF(), replace(training, weights=5 * training.weights))
    _, report, scores = solver.solve(np.arange(40), np.arange(35, 40))
    A = RBF()(training.X) + 1e7 + np.diag(1 / solver.training.weights)
    assert report.converged
    expected = left_out(A, training.targets[:, 0], np.arange(40))[0][-5:]
    np.testing.assert_allclose(scores[0], expected, atol=1e-3)


def test_each_row_is_in_the_leaf_that_it_reaches_and_leaves_stay_in_proportion():
    X = np.random.default_rng(0).normal(size=(5000, 3))
    tree, leaves = split_rows(Segments.fit(X, ColumnTypes.numeric(3), CONFIG).start, X, 200)
    assert max(map(len, leaves)) <= 205
    assert len(X) < sum(map(len, leaves)) < 1.75 * len(X)
    assert all(row in leaves[leaf] for row, leaf in enumerate(tree.leaves_of(X)))


def test_a_rows_target_encoding_does_not_depend_on_its_own_target():
    random = np.random.default_rng(0)
    codes = random.integers(0, 60, 600)
    y = (codes % 2 + random.normal(0, 0.1, 600))[:, None]
    types = ColumnTypes(np.arange(1), np.array([60]))

    def column(targets):
        training = TrainingSet(
            1.0 * codes[:, None], targets.T, np.ones(600), structure=Structure(types)
        )
        return with_target_encodings(training, np.arange(600), seed=0)[0].X[:, 1]

    assert np.corrcoef(column(y), codes % 2)[0, 1] > 0.95
    assert column(y + 9 * (np.arange(600) == 5)[:, None])[5] == pytest.approx(column(y)[5])


def test_stacking_weighs_members_by_their_precision():
    noise = np.random.default_rng(0).normal(size=(2, 20_000)) * [[1], [2]]
    weights = convex_weights(noise, np.zeros(20_000), np.ones(20_000), np.full(2, 0.5))
    np.testing.assert_allclose(weights, [0.8, 0.2], atol=0.05)


def test_stacking_on_a_link_finds_the_true_weights_and_none_is_negative():
    random = np.random.default_rng(0)
    features = random.normal(size=(3, 1, 20_000))
    y = 1.0 * (random.random(20_000) < expit(features[0] + 0.4 * features[1] - 1))
    features[2] -= y
    coef, intercept = link_weights(Bernoulli(), features, y, np.ones(20_000), np.full(3, 1 / 3))
    np.testing.assert_allclose([*coef, *intercept], [1, 0.4, 0, -1], atol=0.06)


def test_time_features_are_those_that_follow_a_series():
    random = np.random.default_rng(0)
    day = random.permutation(120)
    X = np.column_stack([day, day % 7, -(day // 50), np.ones(120), random.normal(size=120)])
    structure = Structure(blocks=day // 10, is_series=True)
    series = TrainingSet(X, X.T[-1:], np.ones(120), structure=structure)
    assert time_features(series) == (0, 2)
    assert not time_features(replace(series, structure=replace(structure, is_series=False)))
