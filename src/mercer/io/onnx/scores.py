"""The fitted models' scores as ONNX nodes."""

from functools import singledispatch

import numpy as np

from mercer.io.onnx.additive import additive_scores
from mercer.io.onnx.graph import INT64, Graph, check_size, refuse
from mercer.io.onnx.kernels import kernel_sums
from mercer.io.onnx.row_maps import mapped_rows, squared_norms
from mercer.model.ensemble import (
    MAX_LOG,
    MIN_SHARE,
    AdditiveMember,
    CentresMember,
    Ensemble,
    InverseLink,
    Member,
    SplitTree,
)
from mercer.model.kernel_model import KernelModel
from mercer.model.linear_model import LinearModel
from mercer.model.model import Model
from mercer.runtime.arrays import Floats, dense

_ENSEMBLE_BATCH_ROWS = 2**14
"""Many, so that each visit to a leaf serves several rows."""
_CENTRES_BATCH_ROWS = 512
_MIN_EXPONENT = -200.0
"""Denormal kernel values would be slow."""


def scores_of(graph: Graph, model: Model, X: str) -> str:
    """Return a row of scores for each row of X."""
    scores = graph("Add", _sums(model, graph, X), model.intercept)
    if not isinstance(model, Ensemble) or not model.has_log_link:
        return scores
    means = graph("Exp", graph("Min", scores, MAX_LOG))
    if model.exposure is None:
        return means
    exposures = graph.columns(X, [model.exposure])
    # A graph cannot refuse a negative exposure, so its prediction is NaN.
    return graph("Where", graph("Less", exposures, 0.0), np.nan, graph("Mul", means, exposures))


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


def _extended(graph: Graph, ensemble: Ensemble, X: str) -> str:
    """Return ``ensemble.extended(X)``. As in NumPy, the code -1 takes the last mean."""
    added = []
    for encoding in ensemble.encodings:
        codes = graph("Cast", graph.columns(X, [encoding.column]), to=INT64)
        added.append(graph("Gather", encoding.means, codes))
    return graph("Concat", X, *added, axis=1)


def _leaves_of(graph: Graph, tree: SplitTree, X: str) -> str:
    mapped = mapped_rows(tree.space, graph, X)
    directions = graph.constant(tree.directions)
    thresholds = graph.constant(tree.thresholds)
    nodes = graph("Expand", 0, graph.n_rows(X))
    for _ in range(tree.n_leaves.bit_length() - 1):
        products = graph("Mul", mapped, graph("Gather", directions, nodes))
        positions = graph("ReduceSum", products, [1], keepdims=0)
        is_past = graph("Greater", positions, graph("Gather", thresholds, nodes))
        nodes = graph("Add", graph("Mul", nodes, 2), graph("Where", is_past, 2, 1))
    return graph("Sub", nodes, len(tree.thresholds))


def _scores_in_leaves(graph: Graph, member: Member, X: str, vectors: Floats, stored: str) -> str:
    """Loop over the leaves that have rows. Zero coefficients give all leaves one size."""
    size = max(len(leaf.rows) for leaf in member.leaves)
    n_scores = len(member.leaves[0].intercept)
    rows = np.zeros((len(member.leaves), size), np.int32)
    coefs = np.zeros((len(member.leaves), size, n_scores))
    for index, leaf in enumerate(member.leaves):
        rows[index, : len(leaf.rows)] = leaf.rows
        coefs[index, : len(leaf.rows)] = leaf.coef.T
    intercepts = np.array([leaf.intercept for leaf in member.leaves])
    leaves = _leaves_of(graph, member.tree, X)

    def visit(body: Graph, scores: str, index: str) -> str:
        places = body("Transpose", body("NonZero", body("Equal", leaves, index)))
        chosen = body("Gather", stored, body("Gather", rows, index)), size
        queries = body("GatherND", X, places)
        coef = body("Gather", coefs, index)
        sums = kernel_sums(body, member.kernel, queries, vectors, coef, chosen)
        return body(
            "ScatterND", scores, places, body("Add", sums, body("Gather", intercepts, index))
        )

    start = graph.filled(0.0, graph.n_rows(X), [n_scores])
    return graph.reduce(visit, start, {graph("Unique", leaves): (INT64, [])})


def _member_scores(graph: Graph, member: Member, X: str, vectors: Floats, stored: str) -> str:
    if len(member.leaves) > 1:
        scores = _scores_in_leaves(graph, member, X, vectors, stored)
    else:
        (leaf,) = member.leaves
        sums = kernel_sums(graph, member.kernel, X, vectors[leaf.rows], graph.constant(leaf.coef.T))
        scores = graph("Add", sums, leaf.intercept)
    if not member.additive:
        return scores
    additive = [graph("ReduceSum", mapped_rows(each, graph, X), [1]) for each in member.additive]
    return graph("Add", scores, graph("Concat", *additive, axis=1))


def _centres_scores(graph: Graph, member: CentresMember, X: str) -> str:
    """One product gives -|z - c|^2 = [z, |z|^2, 1] . [2 c, -1, -|c|^2], as in Mercer by norms."""
    middle = member.centres.mean(axis=0)
    centres = member.centres - middle
    factors = np.column_stack([2 * centres, -np.ones(len(centres)), -(centres**2).sum(axis=1)])

    def scores(body: Graph, X: str) -> list[str]:
        mapped = mapped_rows(member.maps, body, X)
        Z = body("Sub", body("MatMul", mapped, member.mixing), middle)
        Z = body("Concat", Z, squared_norms(body, Z), body.filled(1.0, body.n_rows(Z), [1]), axis=1)
        K = body("Exp", body("Clip", body("MatMul", Z, factors.T), _MIN_EXPONENT, 0.0))
        sums = body("MatMul", K, member.coef.T), body("MatMul", mapped, member.slopes.T)
        return [body("Sum", *sums, member.intercept)]

    return graph.in_batches(scores, X, _CENTRES_BATCH_ROWS)[0]


def _features(graph: Graph, inverse_link: InverseLink, scores: str) -> list[str]:
    scores = graph.clipped(scores, inverse_link.lowest.T, inverse_link.highest.T)
    strengths = inverse_link.strengths.T
    if strengths.any():
        grown = graph("Sub", graph("Exp", graph("Mul", scores, strengths)), 1.0)
        inverted = graph("Div", grown, np.where(strengths == 0, 1.0, strengths))
        scores = graph("Where", strengths == 0, scores, inverted)
    if not inverse_link.has_logarithms:
        return [scores]
    logarithms = graph("Log", graph("Max", scores, MIN_SHARE))
    if strengths.size > 1:
        return [scores, logarithms]
    of_rest = graph("Log", graph("Max", graph("Sub", 1.0, scores), MIN_SHARE))
    return [graph.affine(scores, 2, -1), graph("Sub", logarithms, of_rest)]


@_sums.register
def _ensemble_sums(ensemble: Ensemble, graph: Graph, X: str) -> str:
    has_leaves = any(len(member.leaves) > 1 for member in ensemble.kernel_members)
    stored = graph.constant(ensemble.vectors) if has_leaves else ""

    def stacked(body: Graph, X: str) -> list[str]:
        X = _extended(body, ensemble, X)
        features = []
        for member in ensemble.members:
            link = member.inverse_link
            if isinstance(member, AdditiveMember):
                (feature,) = _features(body, link, additive_scores(body, member.model, X))
                features.append(body("Add", feature, link.strengths.T))
            elif isinstance(member, CentresMember):
                features += _features(body, link, _centres_scores(body, member, X))
            else:
                scores = _member_scores(body, member, X, ensemble.vectors, stored)
                features += _features(body, link, scores)
        pairs = zip(features, ensemble.coef.T, strict=True)
        return [body("Sum", *(body("Mul", feature, weights) for feature, weights in pairs))]

    return graph.in_batches(stacked, X, _ENSEMBLE_BATCH_ROWS)[0]


@singledispatch
def embedding(model: Model, graph: Graph, X: str) -> str | None:
    """Return ``model.embedding(X)``."""
    return None if isinstance(model, KernelModel) and model.kernel.is_precomputed else X


@embedding.register
def _ensemble_embedding(ensemble: Ensemble, graph: Graph, X: str) -> str:
    return mapped_rows(ensemble.space, graph, _extended(graph, ensemble, X))
