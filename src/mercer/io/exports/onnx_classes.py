"""A ``Link`` as ONNX nodes: from scores to classes and probabilities."""

from typing import Any

import numpy as np
from onnx import helper

from mercer.io.exports.onnx_graph import DOUBLE, Graph, refuse
from mercer.model.link import SMALLEST_PAIR_PROBABILITY, Link


def _expit(graph: Graph, logits: str) -> str:
    return graph("Div", 1.0, graph("Add", graph("Exp", graph("Neg", logits)), 1.0))


def _coupled(graph: Graph, link: Link, log_odds: str) -> str:
    """``Link``'s coupling of pairs, with its system solved by Gauss-Jordan elimination."""
    size, least = len(link.is_present), SMALLEST_PAIR_PROBABILITY
    first, second = np.triu_indices(size, 1)
    chances = graph("Min", graph("Max", _expit(graph, log_odds), least), 1 - least)
    places = np.zeros((size, size), np.int64)
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    both, eye = graph("Concat", chances, graph("Sub", 1.0, chances), axis=1), np.eye(size)
    wins = graph("Mul", graph("Gather", both, places, axis=1), 1 - eye)
    system = graph("Sub", 1.0, graph("Mul", wins, graph("Transpose", wins, perm=[0, 2, 1])))
    system = graph(
        "Add", system, graph("Mul", graph("ReduceSum", graph("Mul", wins, wins), [1]), eye)
    )
    system = graph("Pad", system, [0, 0, 0, 0, 0, 1], 1.0)
    for k in range(size):
        row, column = (graph("Gather", system, [k], axis=axis) for axis in (1, 2))
        row = graph("Div", row, graph("Gather", row, [k], axis=2))
        system = graph("Sub", system, graph("Mul", graph("Sub", column, eye[:, [k]]), row))
    return graph.normalised(graph("Max", graph("Gather", system, size, axis=2), 1e-300))


def _probabilities(graph: Graph, link: Link, scores: str) -> str:
    if link.sigmoids is not None:
        scores = graph.affine(scores, *link.sigmoids.T)
    if len(link.is_present) == 2:
        return _expit(graph, graph("Mul", scores, [-1.0, 1.0]))
    if link.scheme == "one_vs_one":
        return _coupled(graph, link, scores)
    if link.scheme == "softmax":
        return graph("Softmax", scores, axis=1)
    return graph.normalised(graph("Max", _expit(graph, scores), 1e-300))


def _class_scores(graph: Graph, link: Link, scores: str, break_ties: bool) -> str:
    size = len(link.is_present)
    if size == 2:
        return graph("Mul", scores, [-1.0, 1.0])
    if link.scheme != "one_vs_one":
        return scores
    first, second = (np.eye(size)[side] for side in np.triu_indices(size, 1))
    wins = graph("Cast", graph("Greater", scores, 0.0), to=DOUBLE)
    votes = graph("Add", graph("MatMul", wins, first - second), second.sum(axis=0))
    if not break_ties:
        return votes
    margins = graph("MatMul", scores, first - second)
    return graph("Add", votes, graph("Div", margins, graph.affine(graph("Abs", margins), 3, 3)))


def classifier_outputs(graph: Graph, estimator: Any, scores: str) -> dict[str, Any]:
    link, labels, outputs = estimator.link_, estimator.classes_, {}
    if not link.is_present.all():
        refuse("a class that had no weight in training")
    if (
        link.file_order
        and link.has_probabilities
        and link.scheme == "one_vs_one"
        and labels.size > 2
    ):
        refuse("the iteration by which an imported LIBSVM model finds its probabilities")
    ranked = _class_scores(graph, link, scores, estimator.break_ties)
    if link.has_probabilities:
        chances = graph("Identity", _probabilities(graph, link, scores), name="probabilities")
        outputs[chances] = DOUBLE, ["rows", len(labels)]
        ranked = chances if link.sigmoids is not None and not link.file_order else ranked
    order = np.array(link.file_order or range(len(labels)))
    codes = graph("ArgMax", graph("Gather", ranked, order, axis=1), axis=1, keepdims=0)
    if labels.dtype.kind in "Mm":
        refuse("labels that are dates or durations")
    if labels.dtype.kind not in "biuf":
        labels = labels.astype(str).astype(object)
    kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    return {graph("Gather", labels[order], codes, name="prediction"): (kind, ["rows"])} | outputs
