"""Kernels as ONNX nodes. What concerns the vectors alone stays outside the loop over batches."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mercer.io.onnx.graph import VECTOR, Graph
from mercer.io.onnx.row_maps import mapped_rows, squared_norms
from mercer.kernels import tiles
from mercer.kernels.formula import Formula
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Kernel
from mercer.kernels.points import PointSet
from mercer.kernels.terms import Factor, Term
from mercer.runtime.arrays import Floats

Nodes = Callable[[Graph, str], str]
"""Adds the nodes that give a matrix of some rows by the vectors."""

# A batch's matrices should stay in the processor's cache.
_BATCH_ENTRIES = 2**16
_MIN_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 1024
_MAX_VALUES = 12
_MAX_INDICATORS = 2**22
_LARGEST_EXPONENT = 2000.0
"""Distances from norms magnify rounding by the kernel's scale times |z|^2."""


def _difference(graph: Graph, metric: int, x: str, z: str) -> str:
    """Return what one feature adds to the metric."""
    difference = graph("Sub", x, z)
    if metric == tiles.MANHATTAN:
        return graph("Abs", difference)
    square = graph("Mul", difference, difference)
    if metric == tiles.CHI_SQUARED:
        return graph("Div", square, graph("Max", graph("Add", x, z), 1e-300))
    return square


def _few_values(Z: Floats, n_vectors: int) -> dict[int, Floats]:
    """Return the values of the features that have few, as many as there is room for."""
    distinct = {feature: np.unique(values) for feature, values in enumerate(Z.T)}
    found = {}
    room = _MAX_INDICATORS // n_vectors
    for feature in sorted(distinct, key=lambda feature: len(distinct[feature])):
        room -= len(distinct[feature])
        if room < 0 or len(distinct[feature]) > _MAX_VALUES:
            break
        found[feature] = distinct[feature]
    return found


def _by_indicators(graph: Graph, metric: int, values: dict[int, Floats], Zt: str) -> Nodes:
    """Sum over features of few values by a product with indicators, which beats a loop."""
    features = np.repeat(list(values), [len(each) for each in values.values()])
    edges = [np.r_[-np.inf, each[:-1] + np.diff(each) / 2, np.inf] for each in values.values()]
    lows = np.concatenate([each[:-1] for each in edges])
    highs = np.concatenate([each[1:] for each in edges])
    entries = graph("Gather", Zt, features)
    is_value = graph(
        "And",
        graph("Greater", entries, lows[:, None]),
        graph("LessOrEqual", entries, highs[:, None]),
    )
    indicators = graph("Where", is_value, 1.0, 0.0)
    levels = graph.constant(np.concatenate(list(values.values())))
    return lambda body, X: body(
        "MatMul", _difference(body, metric, body.columns(X, features), levels), indicators
    )


def _by_differences(graph: Graph, metric: int, Z: Floats, Zt: str, n_vectors: int) -> Nodes:
    """Loop over the features: exact far from the origin, in the memory of one kernel matrix."""
    few = _few_values(Z, n_vectors)
    start = _by_indicators(graph, metric, few, Zt) if few else _filled(0.0, n_vectors)
    others = np.setdiff1d(np.arange(Z.shape[1]), np.array(list(few), np.int64))
    if not len(others):
        return start
    Zt = graph("Gather", Zt, others) if few else Zt

    def add_feature(body: Graph, total: str, x: str, z: str) -> str:
        return body("Add", total, _difference(body, metric, body("Unsqueeze", x, [1]), z))

    def nodes(body: Graph, X: str) -> str:
        Xt = body("Transpose", body.columns(X, others))
        return body.reduce(add_feature, start(body, X), {Xt: VECTOR, Zt: VECTOR})

    return nodes


def _summed_norms(graph: Graph, Zt: str) -> Nodes:
    vector_norms = graph("ReduceSum", graph("Mul", Zt, Zt), [0])
    return lambda body, X: body("Add", squared_norms(body, X), vector_norms)


def squared_distances(graph: Graph, Zt: str) -> Nodes:
    """Measure the distances to the columns of Zt by norms."""
    summed_norms = _summed_norms(graph, Zt)

    def nodes(body: Graph, X: str) -> str:
        products = body("MatMul", body("Mul", X, -2.0), Zt)
        return body("Max", body("Add", products, summed_norms(body, X)), 0.0)

    return nodes


def _tanimoto(graph: Graph, Zt: str) -> Nodes:
    summed_norms = _summed_norms(graph, Zt)

    def nodes(body: Graph, X: str) -> str:
        norms = summed_norms(body, X)
        dot = body("MatMul", X, Zt)
        ratio = body("Div", dot, body("Sub", norms, dot))
        return body("Where", body("Equal", norms, 0.0), 1.0, ratio)

    return nodes


def _prefers_norms(points: PointSet) -> bool:
    """Say whether distances may come from norms. Smooth Matern kernels are as safe as RBF."""
    metric, profile, scale, _, order = points.formula
    if (metric, profile) == (tiles.SQUARED_DISTANCE, tiles.MATERN) and order > 1:
        return scale * points.largest_norm <= _LARGEST_EXPONENT
    return points.prefers_norms


def _metric(graph: Graph, points: PointSet, Zt: str, n_vectors: int) -> Nodes:
    metric = points.formula.metric
    if metric == tiles.DOT:
        return lambda body, X: body("MatMul", X, Zt)
    if metric == tiles.TANIMOTO:
        return _tanimoto(graph, Zt)
    if _prefers_norms(points):
        centre = points.rows.mean(axis=0)
        squares = squared_distances(graph, graph("Sub", Zt, centre[:, None]))
        return lambda body, X: squares(body, body("Sub", X, centre))
    return _by_differences(graph, metric, points.rows, Zt, n_vectors)


def _profile(graph: Graph, formula: Formula, metric: str) -> str:
    _, profile, scale, offset, order = formula
    if profile == tiles.DECAY:
        return graph("Exp", graph("Mul", metric, -scale))
    value = graph.affine(metric, scale, offset)
    match profile:
        case tiles.MATERN:
            radius = graph("Sqrt", value)
            inner = graph.affine(radius, 1 / 3 if order > 2 else 0, 1 if order > 1 else 0)
            factor = graph("Add", graph("Mul", inner, radius), 1.0)
            return graph("Mul", factor, graph("Exp", graph("Neg", radius)))
        case tiles.POWER:
            return graph("Pow", value, order)
        case tiles.TANH:
            return graph("Tanh", value)
        case tiles.RATIONAL:
            return graph("Pow", graph("Add", value, 1.0), -order)
        case tiles.PERIODIC:
            sine = graph("Sin", graph("Mul", graph("Sqrt", value), np.pi))
            return graph("Exp", graph("Mul", graph("Mul", sine, sine), -order))
    return value


def _filled(value: float, n_vectors: int) -> Nodes:
    return lambda body, X: body.filled(value, body.n_rows(X), [n_vectors])


def _through_maps(graph: Graph, factor: Factor, X: str) -> str:
    for row_map in factor.maps:
        X = mapped_rows(row_map, graph, X)
    return X


def _joined(operator: str, first: Nodes, second: Nodes) -> Nodes:
    return lambda body, X: body(operator, first(body, X), second(body, X))


def kernel_sums(
    graph: Graph,
    kernel: Kernel,
    X: str,
    vectors: Floats,
    coef: str,
    chosen: tuple[str, int] | None = None,
) -> str:
    """Return K(X, vectors) @ coef.

    With ``chosen``, the graph has picked that many of the vectors, and maps them itself.
    """
    n_vectors = len(vectors) if chosen is None else chosen[1]

    def leaf(term: Term) -> Nodes:
        if not term.factors:
            return _filled(0.0 if term.is_white else term.weight, n_vectors)
        (factor,) = term.factors
        Z = vectors
        for row_map in factor.maps:
            Z = canonical(row_map(Z))
        if chosen is None:
            Zt = graph.constant(Z.T)
        else:
            Zt = graph("Transpose", _through_maps(graph, factor, chosen[0]))
        formula = factor.kernel.formula
        metric = _metric(graph, PointSet(Z, formula), Zt, n_vectors)
        return lambda body, X: _profile(body, formula, metric(body, _through_maps(body, factor, X)))

    matrix = kernel.fold(leaf, add=partial(_joined, "Add"), multiply=partial(_joined, "Mul"))
    max_rows = min(max(_BATCH_ENTRIES // n_vectors, _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)
    (sums,) = graph.in_batches(lambda body, X: [body("MatMul", matrix(body, X), coef)], X, max_rows)
    return sums
