"""The kernels' maps of the rows as ONNX nodes."""

from functools import singledispatch

import numpy as np

from mercer.io.onnx.graph import Graph, refuse
from mercer.kernels.column_maps import ColumnMaps, Mixing
from mercer.kernels.row_maps import Columns, LengthScales, RowMap, UnitRows


def squared_norms(graph: Graph, X: str) -> str:
    """Return a column of |x|^2."""
    return graph("ReduceSum", graph("Mul", X, X), [1])


@singledispatch
def mapped_rows(row_map: RowMap, graph: Graph, X: str) -> str:
    """Return the mapped rows. Each class of map registers its nodes."""
    refuse(f"the row map {type(row_map).__name__}", "Map the rows before they reach the model")


@mapped_rows.register
def _columns(row_map: Columns, graph: Graph, X: str) -> str:
    return graph.columns(X, row_map.columns)


@mapped_rows.register
def _length_scales(row_map: LengthScales, graph: Graph, X: str) -> str:
    return graph("Div", X, np.asarray(row_map.length_scale, float))


@mapped_rows.register
def _unit_rows(row_map: UnitRows, graph: Graph, X: str) -> str:
    return graph("Div", X, graph("Max", graph("Sqrt", squared_norms(graph, X)), 1e-300))


@mapped_rows.register
def _mixing(row_map: Mixing, graph: Graph, X: str) -> str:
    return graph("MatMul", X, row_map.matrix)


@mapped_rows.register
def _column_maps(row_map: ColumnMaps, graph: Graph, X: str) -> str:
    """Sum together the outputs with as many segments. Transposing keeps the copying quick."""
    Xt = graph("Transpose", X)
    sizes = np.diff(row_map.starts)
    parts = []
    for size in np.unique(sizes):
        outputs = np.flatnonzero(sizes == size)
        segments = (row_map.starts[outputs, None] + np.arange(size))[:, :, None]
        lows = row_map.lows[segments]
        highs = row_map.highs[segments]
        entries = graph("Gather", Xt, row_map.columns[outputs, None])
        ramps = graph(
            "Clip", graph("Mul", graph("Sub", entries, lows), 1 / (highs - lows)), 0.0, 1.0
        )
        parts.append(graph("MatMul", row_map.increments[segments].mT, ramps))
    mapped = graph("Squeeze", graph("Concat", *parts, axis=0), [1])
    places = np.argsort(np.argsort(sizes, kind="stable"))
    # Older runtimes cannot run a Transpose straight before a MatMul in float64.
    return graph.columns(graph("Transpose", mapped), places)
