"""A table model's prediction intervals as ONNX nodes."""

from typing import NamedTuple

import numpy as np

from mercer.io.onnx.additive import additive_scores
from mercer.io.onnx.graph import Graph, check_size
from mercer.io.onnx.kernels import kernel_sums, squared_distances
from mercer.io.onnx.scores import embedding, scores_of
from mercer.model.model import Model
from mercer.runtime.arrays import Floats, dense
from mercer.uncertainty.conformal import Intervals
from mercer.uncertainty.kernel_noise import KernelNoise
from mercer.uncertainty.neighbours import MIN_DISTANCE, N_NEIGHBOURS, Neighbourhood
from mercer.uncertainty.new_values import ROUNDING, KnownCategories, WholeNumbers
from mercer.uncertainty.noise import NoiseScale, NoiseShape
from mercer.uncertainty.variance import KernelVariance

_BATCH_ROWS = 128


class Uncertainty(NamedTuple):
    """What a table model makes its intervals from, and the two quantiles at which they end."""

    intervals: list[Intervals]
    neighbourhood: Neighbourhood | None
    levels: Floats


class _NoveltyNodes(NamedTuple):
    rows: str
    points: str | None
    distances: str
    scores: str


def _mean_distances(graph: Graph, points: str, neighbourhood: Neighbourhood) -> str:
    n_centres, width = neighbourhood.centres.shape
    check_size(8 * n_centres * width)
    squares = squared_distances(graph, graph.constant(dense(neighbourhood.centres).T))
    count = min(N_NEIGHBOURS, n_centres)
    floor = (MIN_DISTANCE * neighbourhood.spread) ** 2

    def nearest(body: Graph, points: str) -> list[str]:
        distances = body("Sqrt", body("Max", body.sorted(squares(body, points), count), floor))
        return [body("Div", body("ReduceSum", distances, [1]), float(count))]

    return graph.in_batches(nearest, points, _BATCH_ROWS)[0]


def _without_category(graph: Graph, known: KnownCategories, X: str) -> str:
    sums = graph("MatMul", graph.columns(X, known.columns), dense(known.sums))
    is_short = graph("Max", graph("Sign", graph("Sub", known.lows, sums)), 0.0)
    return graph("MatMul", is_short, known.slopes[:, None])


def _between_wholes(graph: Graph, wholes: WholeNumbers, X: str) -> str:
    entries = graph.columns(X, wholes.columns)
    counts = graph("Div", graph("Sub", entries, wholes.zeros), wholes.steps)
    fractions = graph("Abs", graph("Sub", counts, graph("Round", counts)))
    nearest = graph(
        "Min",
        graph("Mul", fractions, wholes.steps),
        graph("Abs", graph("Sub", entries, wholes.fills)),
        graph("Sub", wholes.knees, graph("Abs", entries)),
    )
    distances = graph("Max", graph("Sub", nearest, ROUNDING), 0.0)
    return graph("MatMul", distances, wholes.slopes[:, None])


def _novelty_of(
    graph: Graph, model: Model, neighbourhood: Neighbourhood | None, X: str
) -> _NoveltyNodes:
    points = embedding(model, graph, X)
    if neighbourhood is None or points is None:
        zeros = graph.filled(0.0, graph.n_rows(X), [1])
        return _NoveltyNodes(X, points, zeros, zeros)
    distances = _mean_distances(graph, points, neighbourhood)
    distances = graph.affine(distances, *neighbourhood.distance_map)
    excess = graph("Max", graph("Sub", distances, neighbourhood.limit), 0.0)
    novelty_scores = graph("Div", excess, neighbourhood.spread)
    ranges = neighbourhood.ranges
    if len(ranges.columns):
        entries = graph.columns(X, ranges.columns)
        outside = graph(
            "Abs", graph("Sub", entries, graph.clipped(entries, ranges.lows, ranges.highs))
        )
        # ReduceMax takes its axes in one way in opset 17, and in another in 20.
        negated_largest = graph.sorted(graph("Mul", outside, -ranges.slopes), 1)
        novelty_scores = graph("Sub", novelty_scores, negated_largest)
    if (bits := neighbourhood.bits) is not None:
        nonconformity = graph("MatMul", graph.columns(X, bits.columns), bits.coef[:, None])
        excess = graph("Max", graph("Sub", nonconformity, bits.limit), 0.0)
        novelty_scores = graph("Add", novelty_scores, excess)
    if (known := neighbourhood.categories) is not None:
        novelty_scores = graph("Add", novelty_scores, _without_category(graph, known, X))
    if (wholes := neighbourhood.wholes) is not None:
        novelty_scores = graph("Add", novelty_scores, _between_wholes(graph, wholes, X))
    return _NoveltyNodes(X, points, distances, novelty_scores)


def _interpolated(graph: Graph, column: str, knots: Floats, values: Floats) -> str:
    """Return ``np.interp`` as a sum of ramps."""
    if len(knots) == 1:
        return graph.constant(values)
    ramps = graph.clipped(graph("Div", graph("Sub", column, knots[:-1]), np.diff(knots)), 0, 1)
    return graph("Add", graph("MatMul", ramps, np.diff(values)[:, None]), values[:1])


def _kernel_noise_sizes(
    graph: Graph, noise: KernelNoise, novelty: _NoveltyNodes, predictions: str
) -> str:
    features = noise.features
    straight = graph("Mul", graph("Sub", predictions, features.centre), features.factor)
    ranks = _interpolated(graph, predictions, features.knots, features.ranks)
    columns = [] if novelty.points is None else [novelty.points]
    columns.append(graph("Add", straight, ranks))
    if features.distance_scale is not None:
        unit, factor = features.distance_scale
        logarithms = graph("Log", graph.affine(novelty.distances, 1 / unit, 1))
        columns.append(graph("Mul", logarithms, factor))
    roots = scores_of(graph, noise.model, graph("Concat", *columns, axis=1))
    return graph("Pow", graph("Max", roots, noise.least), float(noise.power))


def _process_sizes(graph: Graph, variance: KernelVariance, points: str) -> str:
    coef = np.column_stack([variance.bias_coef, variance.whitening])
    sums = kernel_sums(graph, variance.kernel, points, variance.points, graph.constant(coef))
    sums = graph("Add", sums, variance.constant * coef.sum(axis=0))
    signs = np.append(1.0, -np.ones(len(coef)))
    variances = graph("MatMul", graph("Mul", sums, sums), signs[:, None])
    diagonal: str | float = 1.0
    if variance.kernel.is_linear:
        diagonal = graph("ReduceSum", graph("Mul", points, points), [1])
    variances = graph("Sum", variances, diagonal, variance.constant + variance.alpha)
    variances = graph("Max", variances, float(variance.alpha))
    return graph("Sqrt", graph.affine(variances, variance.factor, variance.floor))


def _noise_sizes(graph: Graph, noise: NoiseScale, novelty: _NoveltyNodes, predictions: str) -> str:
    sizes = graph("Pow", graph("Max", predictions, float(noise.least)), float(noise.power))
    if noise.variance is not None and novelty.points is not None:
        sizes = graph("Mul", sizes, _process_sizes(graph, noise.variance, novelty.points))
    if (additive := noise.additive) is not None:
        columns = graph.columns(novelty.rows, additive.columns)
        features = graph("Concat", predictions, novelty.distances, columns, axis=1)
        sizes = graph("Mul", sizes, graph("Exp", additive_scores(graph, additive.model, features)))
    return sizes


def _shaped(graph: Graph, shape: NoiseShape, predictions: str, standardised: Floats) -> str:
    """Return ``shape.errors``, which is linear in the shape's tables."""
    tables = shape.errors(shape.knots, standardised).T
    columns = [_interpolated(graph, predictions, shape.knots, table) for table in tables]
    return graph("Concat", *columns, axis=-1)


def _quantiles(
    graph: Graph, intervals: Intervals, novelty: _NoveltyNodes, predictions: str, levels: Floats
) -> str:
    """Return ``intervals.quantiles``."""
    sizes: str | float = 1.0
    if isinstance(intervals.noise, KernelNoise):
        sizes = _kernel_noise_sizes(graph, intervals.noise, novelty, predictions)
    elif intervals.noise is not None:
        sizes = _noise_sizes(graph, intervals.noise, novelty, predictions)
    grown = graph("Pow", graph("Add", novelty.scores, 1.0), float(intervals.far_power))
    far = graph("Mul", graph("Sub", grown, 1.0), intervals.far_scale / intervals.far_power)
    scales = graph("Add", sizes, far)
    shape, offsets = intervals.shape, np.array([intervals.offset(level) for level in levels])
    errors = offsets if shape is None else _shaped(graph, shape, predictions, offsets)
    ends = graph("Add", predictions, graph("Mul", scales, errors))
    low, high = map(float, intervals.bounds)
    ends = graph("Max", ends, graph("Min", predictions, low))
    ends = graph("Min", ends, graph("Max", predictions, high))
    if shape is not None and shape.zero_shares.any():
        zero_shares = _interpolated(graph, predictions, shape.knots, shape.zero_shares)
        is_zero = graph("Less", levels, graph("Min", zero_shares, 0.5))
        ends = graph("Where", is_zero, graph("Min", ends, 0.0), ends)
    return graph("Round", ends) if intervals.is_count else ends


def interval_ends(
    graph: Graph, uncertainty: Uncertainty, model: Model, X: str, predictions: str
) -> list[str]:
    """Return the lower and the upper ends, from preprocessed rows and their predictions."""
    novelty = _novelty_of(graph, model, uncertainty.neighbourhood, X)
    quantiles = [
        _quantiles(graph, each, novelty, graph.columns(predictions, [target]), uncertainty.levels)
        for target, each in enumerate(uncertainty.intervals)
    ]
    both = graph("Concat", *quantiles, axis=1)
    return [graph.columns(both, 2 * np.arange(len(quantiles)) + side) for side in (0, 1)]
