"""The kernels and their row maps as ONNX nodes."""

from functools import partial, singledispatch

import numpy as np

from mercer.io.exports.onnx_graph import DOUBLE, Graph
from mercer.kernels import tiles
from mercer.kernels.formula import Formula
from mercer.kernels.kernel import Kernel
from mercer.kernels.operators import canonical
from mercer.kernels.points import PointSet
from mercer.kernels.row_maps import Columns, LengthScales, RowMap, UnitRows
from mercer.kernels.terms import Term
from mercer.runtime.arrays import Floats


def _filled(graph: Graph, value: float, X: str, Z: Floats) -> str:
    return graph("Expand", value, graph("Concat", graph("Shape", X, end=1), [len(Z)], axis=0))


def _summed_differences(graph: Graph, metric: int, X: str, Z: Floats) -> str:
    """Loop over the features: exact far from the origin, in the memory of one kernel matrix."""
    body = Graph(graph.names)
    total, x, z = (next(graph.names) for _ in range(3))
    column = body("Unsqueeze", x, [1])
    difference = body("Sub", column, z)
    term = body("Abs", difference) if metric == tiles.MANHATTAN else body("Mul", *[difference] * 2)
    if metric == tiles.CHI_SQUARED:
        term = body("Div", term, body("Max", body("Add", column, z), 1e-300))
    matrix, row = (DOUBLE, [None, None]), (DOUBLE, [None])
    step = body.finish({total: matrix, x: row, z: row}, {body("Add", total, term): matrix})
    return graph(
        "Scan",
        _filled(graph, 0.0, X, Z),
        graph("Transpose", X),
        Z.T,
        body=step,
        num_scan_inputs=2,
    )


@singledispatch
def mapped_rows(row_map: RowMap, graph: Graph, X: str) -> str:
    """Return the mapped rows. Each class of map registers its nodes."""
    raise ValueError(f"The ONNX graph cannot hold the row map {type(row_map).__name__}.")


@mapped_rows.register
def _columns(row_map: Columns, graph: Graph, X: str) -> str:
    return graph("Gather", X, np.asarray(row_map.columns, np.int64), axis=1)


@mapped_rows.register
def _length_scales(row_map: LengthScales, graph: Graph, X: str) -> str:
    return graph("Div", X, np.asarray(row_map.length_scale, float))


@mapped_rows.register
def _unit_rows(row_map: UnitRows, graph: Graph, X: str) -> str:
    return graph("Div", X, graph("Max", graph("Sqrt", _squared_norms(graph, X)), 1e-300))


def _squared_norms(graph: Graph, X: str) -> str:
    return graph("ReduceSum", graph("Mul", X, X), [1])


def _metric(graph: Graph, points: PointSet, X: str) -> str:
    metric, Z = points.formula.metric, points.rows
    if metric == tiles.DOT:
        return graph("MatMul", X, Z.T)
    if not points.prefers_norms:
        return _summed_differences(graph, metric, X, Z)
    norms = graph("Add", _squared_norms(graph, X), points.norms)
    if metric == tiles.TANIMOTO:
        dot = graph("MatMul", X, Z.T)
        ratio = graph("Div", dot, graph("Sub", norms, dot))
        return graph("Where", graph("Equal", norms, 0.0), 1.0, ratio)
    return graph("Max", graph("Add", graph("MatMul", X, -2 * Z.T), norms), 0.0)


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


def kernel_matrix(graph: Graph, kernel: Kernel, X: str, Z: Floats) -> str:
    """Return the kernel between the rows of X and the vectors Z."""

    def leaf(term: Term) -> str:
        if not term.factors:
            return _filled(graph, 0.0 if term.is_white else term.weight, X, Z)
        (factor,), rows, vectors = term.factors, X, Z
        for row_map in factor.maps:
            rows = mapped_rows(row_map, graph, rows)
            vectors = canonical(row_map(vectors))
        formula = factor.kernel.formula
        return _profile(graph, formula, _metric(graph, PointSet(vectors, formula), rows))

    return kernel.fold(leaf, add=partial(graph, "Add"), multiply=partial(graph, "Mul"))
