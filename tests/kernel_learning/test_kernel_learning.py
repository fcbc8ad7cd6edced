"""The parts of the learning, each against a slow and obvious formula."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from mercer.formulations.training import ColumnTypes, Structure, TrainingSet
from mercer.kernel_learning.configs import KernelConfig, TermConfig
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.objectives import SquaredErrors
from mercer.kernel_learning.segments import Segments
from mercer.kernel_learning.training_set import effective_size
from mercer.kernels import RBF, Laplacian, Linear, Matern
from mercer.kernels.column_maps import ColumnMaps

TERMS = (
    TermConfig(Laplacian(gamma=1.0)),
    TermConfig(Matern(nu=2.5), mixes=True),
    TermConfig(Matern(nu=1.5)),
    TermConfig(RBF(), mixes=True, whitens=True),
    TermConfig(Linear()),
)
CONFIG = KernelConfig(TERMS, n_knots=4, min_noise=1e-9, freedom_cost=0.01)
TYPES = ColumnTypes(np.arange(3), np.array([0, 0, 3]))


def small_training_set(n_rows=40):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(n_rows, 2)), random.integers(0, 3, n_rows)])
    y = np.sin(X[:, :1]) + X[:, 2:] - 1 + random.normal(0, 0.3, (n_rows, 1))
    return TrainingSet(X, y.T, random.uniform(0.5, 1.5, n_rows))


def matrix_of(kernel, X):
    """The learning centres the rows of a linear term, and adds 1 for the intercept."""
    whole = kernel.kernel(negligible=0)
    K, linear = whole(X), whole.k2(X)
    centring = np.eye(len(X)) - 1 / len(X)
    return K - linear + centring @ linear @ centring + 1


def left_out(A, y, blocks):
    """Each row's mean and variance, from a solve without its block."""
    means, variances = np.empty(len(y)), np.empty(len(y))
    for block in np.unique(blocks):
        own, rest = blocks == block, blocks != block
        gains = np.linalg.solve(A[np.ix_(rest, rest)], A[np.ix_(rest, own)]).T
        means[own] = gains @ y[rest]
        variances[own] = (A[np.ix_(own, own)] - gains @ A[np.ix_(rest, own)]).diagonal()
    return means, variances


def freedom_loss(kernel, training, A):
    """The degrees of freedom are the trace of the hat matrix."""
    freedom = np.trace(matrix_of(kernel, training.X) @ np.linalg.inv(A))
    return SquaredErrors(training, CONFIG).freedom_weight * freedom / training.n_rows


def squared_loss(kernel, training, share):
    A = matrix_of(kernel, training.X) + np.diag(kernel.noise / training.weights)
    y, n_rows = training.targets[:, 0], training.n_rows
    blocks = training.structure.blocks
    blocks = np.arange(n_rows) if blocks is None else blocks
    errors = np.log(training.weights @ (y - left_out(A, y, blocks)[0]) ** 2)
    likelihood = np.log(y @ np.linalg.solve(A, y)) + np.linalg.slogdet(A)[1] / n_rows
    loss = effective_size(training) / 2 * ((1 - share) * errors + share * likelihood)
    return loss + freedom_loss(kernel, training, A)


@pytest.mark.parametrize(("share", "n_blocks"), [(0.0, 0), (0.4, 0), (1.0, 0), (0.3, 6)])
def test_the_gradient_is_that_of_refitting_without_each_row(share, n_blocks):
    training, random = small_training_set(), np.random.default_rng(1)
    if n_blocks:
        training = replace(
            training, structure=Structure(blocks=random.integers(0, n_blocks, training.n_rows))
        )
    kernel = LearnableKernel(CONFIG, Segments.fit(training.X, TYPES, CONFIG))
    point = kernel.parameters = random.normal(0, 0.2, len(kernel.parameters))
    gradient = kernel.gradient(
        training.X,
        SquaredErrors(training, replace(CONFIG, likelihood_share=share)),
        np.arange(training.n_rows),
        False,
    )
    for direction in random.normal(size=(4, len(point))):
        ends = []
        for sign in (-1, 1):
            kernel.parameters = point + sign * 1e-6 * direction
            ends.append(squared_loss(kernel, training, share))
        assert gradient @ direction == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(
    ("amplitudes", "n_kept"),
    [((1, 1), 2), ((1, 1e-3), 1), ((1e4, 1), 2), ((1e-3, 1e-3), 2)],
)
def test_a_term_is_dropped_only_if_weak_beside_both_the_noise_and_the_rest(amplitudes, n_kept):
    X, config = small_training_set().X, replace(CONFIG, terms=TERMS[:2])
    kernel = LearnableKernel(config, Segments.fit(X, TYPES, config))
    kernel.parameters[[term.amplitude for term in kernel._terms]] = np.log(amplitudes)
    kept, whole = kernel.kernel(), kernel.kernel(negligible=0)
    assert len(kept.terms()) == n_kept
    assert np.std(whole(X) - kept(X)) < 0.05 * np.std(whole(X))


def test_column_maps_interpolate_dense_and_sparse_rows():
    knots, heights = np.array([-1.0, 0, 0.5, 2]), np.array([0, 1, -2, 4.0])
    maps = ColumnMaps(np.array([1]), np.array([0, 3]), knots[:-1], knots[1:], np.diff(heights))
    X = np.random.default_rng(0).normal(0, 2, (70, 2))
    np.testing.assert_allclose(maps(X)[:, 0], np.interp(X[:, 1], knots, heights), atol=1e-12)
    np.testing.assert_array_equal(maps(sparse.csr_array(X)), maps(X))
    with pytest.raises(ValueError, match="X has only 1"):
        maps(X[:, :1])
    with pytest.raises(ValueError, match="starts"):
        replace(maps, starts=np.array([0, 4]))
