"""The fitted models' scores as ONNX nodes."""

from functools import singledispatch

import numpy as np

from mercer.io.onnx.graph import INT64, Graph, check_size, refuse
from mercer.io.onnx.kernels import kernel_sums
from mercer.io.onnx.row_maps import mapped_rows
from mercer.model.ensemble import MIN_SHARE, Ensemble, InverseLink, Member, SplitTree
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.model import Model
from mercer.runtime.arrays import Floats, dense

_BLEND_BATCH_ROWS = 2**14
"""Many, so that each visit to a cell serves several rows."""


def scores_of(graph: Graph, model: Model, X: str) -> str:
    """Return a row of scores for each row of X."""
    return graph("Add", _sums(model, graph, X), model.intercept)


@singledispatch
def _sums(model: Model, graph: Graph, X: str) -> str:
    refuse(f"a {type(model).__name__}", "Predict with Mercer")


@_sums.register
def _linear_sums(model: LinearModel, graph: Graph, X: str) -> str:
    return graph("MatMul", X, model.coef.T)


@_sums.register
def _kernel_sums(model: KernelModel, graph: Graph, X: str) -> str:
    if not len(model.support):
        return graph.filled(0.0, graph.n_rows(X), [len(model.intercept)])
    if model.normal is not None:
        return graph("MatMul", X, model.normal.T)
    if model.kernel.is_function:
        refuse("a callable kernel", "Build the kernel from mercer.kernels, or precompute it")
    check_size(8 * len(model.support) * (model.vectors.shape[1] + len(model.intercept)))
    coef = graph.constant(model.coef_by_score().T)
    if model.kernel.is_precomputed:
        return graph("MatMul", graph.columns(X, model.support), coef)
    return kernel_sums(graph, model.kernel, X, dense(model.vectors), coef)


def extended(graph: Graph, ensemble: Ensemble, X: str) -> str:
    """Return ``ensemble.extended(X)``. As in NumPy, the code -1 takes the last mean."""
    added = []
    for level_means in ensemble.level_means:
        codes = graph("Cast", graph.columns(X, [level_means.column]), to=INT64)
        added.append(graph("Gather", level_means.means, codes))
    return graph("Concat", X, *added, axis=1)


def _cells_of(graph: Graph, tree: SplitTree, X: str) -> str:
    mapped = mapped_rows(tree.space, graph, X)
    directions = graph.constant(tree.directions)
    thresholds = graph.constant(tree.thresholds)
    nodes = graph("Expand", 0, graph.n_rows(X))
    for _ in range(tree.n_cells.bit_length() - 1):
        products = graph("Mul", mapped, graph("Gather", directions, nodes))
        positions = graph("ReduceSum", products, [1], keepdims=0)
        is_past = graph("Greater", positions, graph("Gather", thresholds, nodes))
        nodes = graph("Add", graph("Mul", nodes, 2), graph("Where", is_past, 2, 1))
    return graph("Sub", nodes, len(tree.thresholds))


def _scores_in_cells(graph: Graph, member: Member, X: str, vectors: Floats, stored: str) -> str:
    """Visit the cells that some row asks. Zero coefficients give all cells one size."""
    size = max(len(cell.rows) for cell in member.cells)
    n_scores = len(member.cells[0].intercept)
    rows = np.zeros((len(member.cells), size), np.int32)
    coefs = np.zeros((len(member.cells), size, n_scores))
    for index, cell in enumerate(member.cells):
        rows[index, : len(cell.rows)] = cell.rows
        coefs[index, : len(cell.rows)] = cell.coef.T
    intercepts = np.array([cell.intercept for cell in member.cells])
    cells = _cells_of(graph, member.tree, X)

    def visit(body: Graph, scores: str, index: str) -> str:
        places = body("Transpose", body("NonZero", body("Equal", cells, index)))
        chosen = body("Gather", stored, body("Gather", rows, index)), size
        asking = body("GatherND", X, places)
        coef = body("Gather", coefs, index)
        sums = kernel_sums(body, member.kernel, asking, vectors, coef, chosen)
        return body(
            "ScatterND", scores, places, body("Add", sums, body("Gather", intercepts, index))
        )

    start = graph.filled(0.0, graph.n_rows(X), [n_scores])
    return graph.reduce(visit, start, {graph("Unique", cells): (INT64, [])})


def _member_scores(graph: Graph, member: Member, X: str, vectors: Floats, stored: str) -> str:
    if len(member.cells) > 1:
        scores = _scores_in_cells(graph, member, X, vectors, stored)
    else:
        (cell,) = member.cells
        sums = kernel_sums(graph, member.kernel, X, vectors[cell.rows], graph.constant(cell.coef.T))
        scores = graph("Add", sums, cell.intercept)
    if not member.trends:
        return scores
    trends = [graph("ReduceSum", mapped_rows(trend, graph, X), [1]) for trend in member.trends]
    return graph("Add", scores, graph("Concat", *trends, axis=1))


def _features(graph: Graph, reading: InverseLink, scores: str) -> list[str]:
    scores = graph.clipped(scores, reading.lowest.T, reading.highest.T)
    bends = reading.bends.T
    if bends.any():
        grown = graph("Sub", graph("Exp", graph("Mul", scores, bends)), 1.0)
        bent = graph("Div", grown, np.where(bends == 0, 1.0, bends))
        scores = graph("Where", bends == 0, scores, bent)
    if not reading.has_logarithms:
        return [scores]
    logarithms = graph("Log", graph("Max", scores, MIN_SHARE))
    if bends.size > 1:
        return [scores, logarithms]
    of_rest = graph("Log", graph("Max", graph("Sub", 1.0, scores), MIN_SHARE))
    return [graph.affine(scores, 2, -1), graph("Sub", logarithms, of_rest)]


@_sums.register
def _blend_sums(ensemble: Ensemble, graph: Graph, X: str) -> str:
    has_cells = any(len(member.cells) > 1 for member in ensemble.members)
    stored = graph.constant(ensemble.vectors) if has_cells else ""

    def blended(body: Graph, X: str) -> list[str]:
        X = extended(body, ensemble, X)
        features = []
        for member in ensemble.members:
            scores = _member_scores(body, member, X, ensemble.vectors, stored)
            features += _features(body, member.reading, scores)
        pairs = zip(features, ensemble.coef.T, strict=True)
        return [body("Sum", *(body("Mul", feature, weights) for feature, weights in pairs))]

    return graph.in_batches(blended, X, _BLEND_BATCH_ROWS)[0]
