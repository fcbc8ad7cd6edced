"""An additive model as ONNX nodes."""

import numpy as np

from mercer.io.onnx.graph import INT64, Graph
from mercer.model.additive import AdditiveModel
from mercer.runtime.arrays import Floats


def _count_below(graph: Graph, ascending: Floats, values: str) -> str:
    """Return ``ascending.searchsorted(values)``, by bisection. ONNX has no such operator."""
    depth = len(ascending).bit_length()
    largest = np.inf if ascending.dtype.kind == "f" else np.iinfo(np.int64).max
    padded = graph.constant(
        np.pad(ascending, (0, 2**depth - len(ascending)), constant_values=largest)
    )
    counts = graph("Expand", 0, graph.n_rows(values))
    for step in 2 ** np.arange(depth)[::-1]:
        is_below = graph("Less", graph("Gather", padded, graph("Add", counts, step - 1)), values)
        counts = graph("Add", counts, graph("Mul", graph("Cast", is_below, to=INT64), step))
    return counts


def additive_scores(graph: Graph, model: AdditiveModel, X: str) -> str:
    """Return ``model.scores(X)`` transposed, of shape (n_rows, n_scores)."""
    bins = [
        _count_below(graph, binning.edges, graph("Gather", X, binning.column, axis=1))
        for binning in model.binnings
    ]
    scores = graph(
        "Add", graph.filled(0.0, graph.n_rows(X), [len(model.intercept)]), model.intercept
    )
    for table in model.tables:
        keys, values = bins[table.binnings[0]], table.values.T
        for index in table.binnings[1:]:
            keys = graph("Add", graph("Mul", keys, model.binnings[index].n_bins), bins[index])
        if table.keys is not None:  # An unknown key takes a last row of zeros.
            places = _count_below(graph, table.keys, keys)
            is_known = graph("Equal", graph("Gather", np.append(table.keys, -1), places), keys)
            keys = graph("Where", is_known, places, len(values))
            values = np.pad(values, ((0, 1), (0, 0)))
        scores = graph("Add", scores, graph("Gather", values, keys))
    return scores
