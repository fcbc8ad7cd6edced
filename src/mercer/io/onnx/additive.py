"""An additive model as ONNX nodes.

Each node costs a microsecond or so, however little it does, so one node serves all binnings or all
tables. Their matrices have a row for each of those, and a column for each row of the data.
"""

from collections.abc import Sequence

import numpy as np

from mercer.io.onnx.graph import INT64, Graph
from mercer.model.additive import AdditiveModel
from mercer.runtime.arrays import Array

_BATCH_ENTRIES, _MIN_BATCH_ROWS = 2**17, 256


def _count_below(graph: Graph, lists: Sequence[Array], values: str) -> str:
    """Return ``lists[k].searchsorted(values[k])`` for each k. ONNX has no such operator.

    The lists that take as many steps of bisection are searched together.
    """
    depths = np.array([max(len(each), 1).bit_length() for each in lists])
    largest = np.inf if lists[0].dtype.kind == "f" else np.iinfo(np.int64).max
    parts = []
    for depth in np.unique(depths):
        group = np.flatnonzero(depths == depth)
        padded = np.full((len(group), 2**depth), largest)
        for row, index in zip(padded, group.tolist(), strict=True):
            row[: len(lists[index])] = lists[index]
        own, counts = graph("Gather", values, group), ""
        for step in 2 ** np.arange(depth)[::-1]:  # Each gives one more binary digit of the count.
            middles = padded[:, step - 1 :: 2 * step]
            pivots = graph("GatherElements", middles, counts, axis=1) if counts else middles
            digits = graph("Cast", graph("Less", pivots, own), to=INT64)
            counts = graph("Add", graph("Add", counts, counts), digits) if counts else digits
        parts.append(counts)
    places = np.argsort(np.argsort(depths, kind="stable"))
    return graph("Gather", graph("Concat", *parts, axis=0), places)


def _keys(graph: Graph, model: AdditiveModel, X: str) -> str:
    """Return each table's ``combined_keys``."""
    cells = graph("Gather", graph("Transpose", X), [each.column for each in model.binnings])
    bins = _count_below(graph, [each.edges for each in model.binnings], cells)
    # A table of fewer columns has place values of 0 for the others.
    shape = max(len(table.binnings) for table in model.tables), len(model.tables)
    binnings, place_values = np.zeros((2, *shape), np.int64)
    for position, table in enumerate(model.tables):
        lowest_first = table.binnings[::-1]
        sizes = [model.binnings[index].n_bins for index in lowest_first]
        binnings[: len(sizes), position] = lowest_first
        place_values[: len(sizes), position] = np.cumprod([1, *sizes[:-1]])
    keys = graph("Gather", bins, binnings[0])
    for indices, factors in zip(binnings[1:], place_values[1:], strict=True):
        keys = graph("Add", keys, graph("Mul", graph("Gather", bins, indices), factors[:, None]))
    return keys


def _places(graph: Graph, model: AdditiveModel, keys: str) -> str:
    """Return each key's place among its table's values. An unlisted key's is after the last."""
    listed = {k: table.keys for k, table in enumerate(model.tables) if table.keys is not None}
    if not listed:
        return keys
    lists, wanted = list(listed.values()), graph("Gather", keys, list(listed))
    counts = np.array([[len(each)] for each in lists])
    known = [np.pad(each, (0, counts.max() + 1 - len(each)), constant_values=-1) for each in lists]
    places = _count_below(graph, lists, wanted)
    is_known = graph("Equal", graph("GatherElements", known, places, axis=1), wanted)
    return graph("ScatterND", keys, [[k] for k in listed], graph("Where", is_known, places, counts))


def additive_scores(graph: Graph, model: AdditiveModel, X: str) -> str:
    """Return ``model.scores(X)`` transposed, of shape (n_rows, n_scores)."""
    n_scores = len(model.intercept)
    if not model.tables:
        return graph("Add", graph.filled(0.0, graph.n_rows(X), [n_scores]), model.intercept)
    values = [np.pad(table.values.T, ((0, 1), (0, 0))) for table in model.tables]
    starts = np.cumsum([0, *map(len, values[:-1])])

    def sums(body: Graph, X: str) -> list[str]:
        places = body("Add", _places(body, model, _keys(body, model, X)), starts[:, None])
        return [body("ReduceSum", body("Gather", np.vstack(values), places), [0], keepdims=0)]

    max_rows = max(_BATCH_ENTRIES // (len(values) * n_scores), _MIN_BATCH_ROWS)
    return graph("Add", graph.in_batches(sums, X, max_rows)[0], model.intercept)
