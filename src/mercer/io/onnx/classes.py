"""A ``Link`` as ONNX nodes: from scores to classes and probabilities."""

import numpy as np

from mercer.io.onnx.graph import DOUBLE, Graph, refuse
from mercer.model.link import SMALLEST_PAIR_PROBABILITY, Link
from mercer.model.pairs import members_of_pairs


def _expit(graph: Graph, logits: str) -> str:
    return graph("Div", 1.0, graph("Add", graph("Exp", graph("Neg", logits)), 1.0))


def _coupled(graph: Graph, size: int, log_odds: str) -> str:
    """``Link``'s coupling of pairs, with its system solved by Gauss-Jordan elimination."""
    floor = SMALLEST_PAIR_PROBABILITY
    first, second = members_of_pairs(size)
    proba = graph.clipped(_expit(graph, log_odds), floor, 1 - floor)
    places = np.zeros((size, size), np.int64)
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    both = graph("Concat", proba, graph("Sub", 1.0, proba), axis=1)
    eye = np.eye(size)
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


def _coupled_where_present(graph: Graph, link: Link, log_odds: str) -> str:
    is_present = link.is_present
    if link.file_order:
        refuse(
            "the iteration by which an imported LIBSVM model finds its probabilities",
            "Predict with Mercer or LIBSVM, or fit the model again in Mercer",
        )
    first, second = members_of_pairs(len(is_present))
    pairs = np.flatnonzero(is_present[first] & is_present[second])
    if not len(pairs):
        return graph("Mul", graph.filled(1, graph.n_rows(log_odds), [1]), is_present.astype(float))
    coupled = _coupled(graph, int(is_present.sum()), graph.columns(log_odds, pairs))
    return graph("MatMul", coupled, np.eye(len(is_present))[is_present])


def probabilities(graph: Graph, link: Link, scores: str) -> str:
    """Return ``link.probabilities(scores)``."""
    if link.sigmoids is not None:
        scores = graph.affine(scores, *link.sigmoids.T)
    if len(link.is_present) == 2:
        scores = graph("Mul", scores, [-1.0, 1.0])
    elif link.scheme == "one_vs_one":
        return _coupled_where_present(graph, link, scores)
    elif link.scheme == "softmax":
        return graph("Softmax", graph("Where", link.is_present, scores, -np.inf), axis=1)
    proba = graph("Max", _expit(graph, scores), 1e-300)
    return graph.normalised(graph("Where", link.is_present, proba, 0.0))


def _class_scores(graph: Graph, link: Link, scores: str, break_ties: bool) -> str:
    size = len(link.is_present)
    if size == 2:
        return graph("Mul", scores, [-1.0, 1.0])
    if link.scheme != "one_vs_one":
        return scores
    first, second = (np.eye(size)[side] for side in members_of_pairs(size))
    wins = graph("Cast", graph("Greater", scores, 0.0), to=DOUBLE)
    votes = graph("Add", graph("MatMul", wins, first - second), second.sum(axis=0))
    if not break_ties:
        return votes
    margins = graph("MatMul", scores, first - second)
    return graph("Add", votes, graph("Div", margins, graph.affine(graph("Abs", margins), 3, 3)))


def class_ranks(graph: Graph, link: Link, scores: str, proba: str, break_ties: bool) -> str:
    """Return a matrix in which the class of ``link.classes`` has each row's largest value."""
    if link.threshold is not None:
        return graph("Where", [True, False], float(link.threshold), proba)
    if link.sigmoids is not None and not link.file_order:
        return proba
    return graph("Where", link.is_present, _class_scores(graph, link, scores, break_ties), -np.inf)
