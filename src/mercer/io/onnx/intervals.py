"""A table model's prediction intervals as ONNX nodes."""

from typing import NamedTuple

import numpy as np

from mercer.io.onnx.graph import Graph, check_size
from mercer.io.onnx.kernels import squared_distances
from mercer.io.onnx.scores import embedding, scores_of
from mercer.model.model import Model
from mercer.runtime.arrays import Floats, dense
from mercer.uncertainty.conformal import Intervals
from mercer.uncertainty.neighbours import MIN_DISTANCE, N_NEIGHBOURS, Neighbourhood
from mercer.uncertainty.new_values import ROUNDING, KnownCategories, WholeNumbers
from mercer.uncertainty.noise import Noise

_BATCH_ROWS = 128


class Uncertainty(NamedTuple):
    """What a table model makes its intervals from, and the two quantiles at which they end."""

    intervals: list[Intervals]
    neighbourhood: Neighbourhood | None
    levels: Floats


class _NoveltyNodes(NamedTuple):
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
        return _NoveltyNodes(points, zeros, zeros)
    distances = _mean_distances(graph, points, neighbourhood)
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
    return _NoveltyNodes(points, distances, novelty_scores)


def _interpolated(graph: Graph, column: str, knots: Floats, values: Floats) -> str:
    """Return ``np.interp`` as a sum of ramps."""
    if len(knots) == 1:
        return graph.constant(values)
    ramps = graph.clipped(graph("Div", graph("Sub", column, knots[:-1]), np.diff(knots)), 0, 1)
    return graph("Add", graph("MatMul", ramps, np.diff(values)[:, None]), values[:1])


def _noise_sizes(graph: Graph, noise: Noise, novelty: _NoveltyNodes, predictions: str) -> str:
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


def interval_ends(
    graph: Graph, uncertainty: Uncertainty, model: Model, X: str, predictions: str
) -> list[str]:
    """Return the lower and the upper ends, from preprocessed rows and their predictions."""
    novelty = _novelty_of(graph, model, uncertainty.neighbourhood, X)
    quantiles = []
    for target, intervals in enumerate(uncertainty.intervals):
        column = graph.columns(predictions, [target])
        sizes: str | float = 1.0
        if intervals.noise is not None:
            sizes = _noise_sizes(graph, intervals.noise, novelty, column)
        scales = graph("Add", sizes, graph("Mul", novelty.scores, intervals.far_scale))
        margins = graph("Mul", scales, [intervals.offset(level) for level in uncertainty.levels])
        low, high = map(float, intervals.bounds)
        ends = graph("Max", graph("Add", column, margins), graph("Min", column, low))
        quantiles.append(graph("Min", ends, graph("Max", column, high)))
    both = graph("Concat", *quantiles, axis=1)
    return [graph.columns(both, 2 * np.arange(len(quantiles)) + side) for side in (0, 1)]
