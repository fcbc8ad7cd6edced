"""The parts of the learning, each against a slow and obvious formula."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import log_ndtr

from mercer.ensemble.additive import fit_trends
from mercer.ensemble.leaves import Problem, split_rows
from mercer.ensemble.stacking import regression_weights
from mercer.ensemble.target_encoding import with_level_means
from mercer.kernel_learning.configs import KernelConfig, TermConfig, configs_for
from mercer.kernel_learning.learnable import LearnableKernel
from mercer.kernel_learning.objectives import Probit, SquaredErrors
from mercer.kernel_learning.segments import Pieces
from mercer.kernel_learning.training_set import Layout, Lesson
from mercer.kernels import RBF, Laplacian, Linear, Matern
from mercer.kernels.column_maps import ColumnMaps
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources

TERMS = (
    TermConfig(Laplacian(gamma=1.0)),
    TermConfig(Matern(nu=2.5), mixes=True),
    TermConfig(Matern(nu=1.5)),
    TermConfig(RBF(), mixes=True, whitens=True),
    TermConfig(Linear()),
)
RECIPE = KernelConfig(TERMS, n_knots=4, least_noise=1e-9)
LAYOUT = Layout(np.arange(3), np.array([0, 0, 3]))


def small_lesson(n_rows=40):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(n_rows, 2)), random.integers(0, 3, n_rows)])
    y = np.sin(X[:, :1]) + X[:, 2:] - 1 + random.normal(0, 0.3, (n_rows, 1))
    return Lesson(X, y, random.uniform(0.5, 1.5, n_rows), has_classes=True)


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


def squared_loss(kernel, lesson, share):
    A = matrix_of(kernel, lesson.X) + np.diag(kernel.noise / lesson.weights)
    y, n_rows = lesson.targets[:, 0], len(lesson)
    blocks = np.arange(n_rows) if lesson.blocks is None else lesson.blocks
    errors = np.log(lesson.weights @ (y - left_out(A, y, blocks)[0]) ** 2)
    likelihood = np.log(y @ np.linalg.solve(A, y)) + np.linalg.slogdet(A)[1] / n_rows
    return lesson.n_independent / 2 * ((1 - share) * errors + share * likelihood)


def probit_loss(kernel, lesson, share):
    signs, noise = np.sign(lesson.targets[:, 0]), 1 / (0.4 * lesson.weights)
    A = matrix_of(kernel, lesson.X) + np.diag(noise)
    means, variances = left_out(A, 1.5 * signs, np.arange(len(lesson)))
    return -lesson.weights @ log_ndtr(signs * means / np.sqrt(1 + variances - noise))


@pytest.mark.parametrize(
    ("objective", "loss", "share", "n_blocks"),
    [
        (SquaredErrors, squared_loss, 0.0, 0),
        (SquaredErrors, squared_loss, 0.4, 0),
        (SquaredErrors, squared_loss, 1.0, 0),
        (SquaredErrors, squared_loss, 0.3, 6),
        (Probit, probit_loss, 0.0, 0),
    ],
)
def test_the_gradient_is_that_of_refitting_without_each_row(objective, loss, share, n_blocks):
    lesson, random = small_lesson(), np.random.default_rng(1)
    if n_blocks:
        lesson = replace(lesson, blocks=random.integers(0, n_blocks, len(lesson)))
    kernel = LearnableKernel(RECIPE, Pieces.of(lesson.X, LAYOUT, RECIPE), 1.0)
    point = kernel.parameters = random.normal(0, 0.2, len(kernel.parameters))
    gradient = kernel.gradient(lesson.X, objective(lesson, share), np.arange(len(lesson)), False)
    for direction in random.normal(size=(4, len(point))):
        ends = []
        for sign in (-1, 1):
            kernel.parameters = point + sign * 1e-6 * direction
            ends.append(loss(kernel, lesson, share))
        assert gradient @ direction == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=1e-4)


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


def test_a_cell_scores_its_last_rows_as_a_fit_without_each_would():
    lesson = small_lesson()
    problem = Problem(RBF(), lesson.X, lesson.targets, 5 * lesson.weights)
    _, report, scores = problem.solve(np.arange(40), 5, Resources(1), Monitor())
    A = RBF()(lesson.X) + 1e7 + np.diag(1 / problem.precisions)
    assert report.converged
    expected = left_out(A, lesson.targets[:, 0], np.arange(40))[0][-5:]
    np.testing.assert_allclose(scores[0], expected, atol=1e-3)


def test_each_row_is_in_the_cell_that_it_asks_and_cells_stay_in_proportion():
    X = np.random.default_rng(0).normal(size=(5000, 3))
    tree, cells = split_rows(Pieces.of(X, Layout.of_numbers(3), RECIPE).start, X, 200)
    assert max(map(len, cells)) <= 205
    assert len(X) < sum(map(len, cells)) < 1.75 * len(X)
    assert all(row in cells[cell] for row, cell in enumerate(tree.cells_of(X)))


def test_a_rows_level_mean_does_not_depend_on_its_own_target():
    random = np.random.default_rng(0)
    codes = random.integers(0, 60, 600)
    y = (codes % 2 + random.normal(0, 0.1, 600))[:, None]
    layout = Layout(np.arange(1), np.array([60]))

    def column(targets):
        lesson = Lesson(1.0 * codes[:, None], targets, np.ones(600))
        return with_level_means(lesson, layout, np.random.default_rng(0))[0].X[:, 1]

    assert np.corrcoef(column(y), codes % 2)[0, 1] > 0.95
    assert column(y + 9 * (np.arange(600) == 5)[:, None])[5] == pytest.approx(column(y)[5])


def test_a_trend_finds_an_additive_function():
    X = np.random.default_rng(0).uniform(-1, 1, (6000, 2))
    y = np.sin(5 * X[:, 0]) + np.abs(X[:, 1])
    (trend,) = fit_trends(Lesson(X, y[:, None], np.ones(6000)), Layout.of_numbers(2))
    assert np.std(trend(X).sum(axis=1) - y) < 0.02


def test_the_blend_weighs_members_by_their_precision():
    noise = np.random.default_rng(0).normal(size=(2, 20_000)) * [[1], [2]]
    weights = regression_weights(noise, np.zeros(20_000), np.ones(20_000))
    np.testing.assert_allclose(weights, [0.8, 0.2], atol=0.05)


def test_some_members_of_a_series_do_not_see_its_clocks():
    random = np.random.default_rng(0)
    day = random.permutation(120)
    X = np.column_stack([day, day % 7, -(day // 50), np.ones(120), random.normal(size=120)])
    series = Lesson(X, X[:, -1:], np.ones(120), blocks=day // 10, is_series=True)
    seen = [
        set(Pieces.of(X, Layout.of_numbers(5), config).start.columns)
        for config in configs_for(series)
    ]
    assert seen[0] == {0, 1, 2, 4}
    assert {1, 4} in seen
    assert not any(config.ignored for config in configs_for(replace(series, is_series=False)))
