"""A fitted model as a float64 ONNX graph. ONNX's own SVM operators hold only float32."""

import json
from typing import Any, NoReturn

import numpy as np
from onnx import TensorProto, helper
from sklearn.base import is_regressor

import mercer
from mercer.io.exports.onnx_graph import DOUBLE, Graph, kernel_matrix
from mercer.io.files import FilePath, writing
from mercer.model.kernel_model import KernelModel
from mercer.model.link import SMALLEST_PAIR_PROBABILITY, Link
from mercer.preparation.cells import numbers_among
from mercer.runtime.arrays import dense
from mercer.tuning.prepared import Preparation

_OPSET, _IR_VERSION, _MOST_NUMBERS = 17, 8, 250_000_000


def _refuse(what: str) -> NoReturn:
    raise ValueError(f"The ONNX graph cannot hold {what}. Save the model as .mercer.")


def _prepared(graph: Graph, preparation: Preparation) -> str:
    X, columns = "X", [column for column in preparation.table.columns if column.width]
    for column in columns:
        if column.kind != "number":
            _refuse(f"the {column.kind} column {column.name!r}, since its input is numbers")
    for code in {code for column in columns for code in numbers_among(column.missing)}:
        codes = [code if code in numbers_among(each.missing) else np.nan for each in columns]
        X = graph("Where", graph("Equal", X, np.array(codes)), np.nan, X)
    if any(column.marks_missing for column in columns):
        both = graph("Concat", X, graph("Cast", graph("IsNaN", X), to=DOUBLE), axis=1)
        picks = [k + j * len(columns) for k, each in enumerate(columns) for j in range(each.width)]
        X = graph("Gather", both, picks, axis=1)
    if scaling := preparation.features:
        X = graph("Where", graph("IsNaN", X), scaling.fill, X)
        X = graph("Mul", graph("Sub", X, scaling.centre), scaling.factor)
    return X


def _scores(graph: Graph, model: Any, X: str) -> str:
    coef = getattr(model, "normal", model.coef)
    if isinstance(model, KernelModel) and not len(model.support):
        coef = np.zeros((len(model.intercept), model.width))
    elif isinstance(model, KernelModel) and coef is None:
        if model.kernel.is_function:
            raise ValueError("The ONNX graph cannot hold a callable kernel.")
        if len(model.support) * (model.vectors.shape[1] + len(model.intercept)) > _MOST_NUMBERS:
            _refuse("more than 2 GB of dense support vectors and coefficients")
        coef = model.coef_by_score()
        if model.kernel.is_precomputed:
            X = graph("Gather", X, model.support, axis=1)
        else:
            X = kernel_matrix(graph, model.kernel, X, dense(model.vectors))
    return graph("Add", graph("MatMul", X, coef.T), model.intercept)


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


def _classifier_outputs(graph: Graph, estimator: Any, scores: str) -> dict[str, Any]:
    link, labels, outputs = estimator.link_, estimator.classes_, {}
    if not link.is_present.all():
        _refuse("a class that had no weight in training")
    if (
        link.file_order
        and link.has_probabilities
        and link.scheme == "one_vs_one"
        and labels.size > 2
    ):
        _refuse("the iteration by which an imported LIBSVM model finds its probabilities")
    ranked = _class_scores(graph, link, scores, estimator.break_ties)
    if link.has_probabilities:
        chances = graph("Identity", _probabilities(graph, link, scores), name="probabilities")
        outputs[chances] = DOUBLE, ["rows", len(labels)]
        ranked = chances if link.sigmoids is not None and not link.file_order else ranked
    order = np.array(link.file_order or range(len(labels)))
    codes = graph("ArgMax", graph("Gather", ranked, order, axis=1), axis=1, keepdims=0)
    if labels.dtype.kind in "Mm":
        _refuse("labels that are dates or durations")
    if labels.dtype.kind not in "biuf":
        labels = labels.astype(str).astype(object)
    kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
    return {graph("Gather", labels[order], codes, name="prediction"): (kind, ["rows"])} | outputs


def write_onnx(estimator: Any, preparation: Preparation | None, path: FilePath) -> None:
    """Write a graph from ``X`` to ``prediction``, and a classifier's probabilities and scores."""
    graph, names = Graph(), list(getattr(estimator, "feature_names_in_", []))
    if preparation is not None:
        names = [str(column.name) for column in preparation.table.columns if column.width]
    n_scores, width = len(estimator.model_.intercept), len(names) or estimator.n_features_in_
    scores = _scores(graph, estimator.model_, _prepared(graph, preparation) if preparation else "X")
    outputs: dict[str, Any]
    if is_regressor(estimator):
        if preparation and (targets := preparation.targets):
            units = 1 / np.where(targets.factor > 0, targets.factor, np.inf)
            scores = graph.affine(scores, units, targets.centre)
        if preparation and preparation.floor is not None:
            scores = graph("Max", scores, preparation.floor)
        shape = list(estimator._shaped(np.zeros((1, n_scores))).shape[1:])
        outputs = {
            graph("Reshape", scores, [-1, *shape], name="prediction"): (DOUBLE, ["rows", *shape])
        }
    else:
        if hasattr(estimator, "classes_"):
            outputs = _classifier_outputs(graph, estimator, scores)
        else:
            is_inside = graph("Greater", graph("Reshape", scores, [-1]), 0.0)
            outputs = {
                graph("Where", is_inside, 1, -1, name="prediction"): (TensorProto.INT64, ["rows"])
            }
        outputs[graph("Identity", scores, name="scores")] = DOUBLE, ["rows", n_scores]
    model = helper.make_model(
        graph.finish({"X": (DOUBLE, ["rows", width])}, outputs),
        producer_name="mercer",
        producer_version=mercer.__version__,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    classes = list(map(str, getattr(estimator, "classes_", [])))
    helper.set_model_props(model, {"columns": json.dumps(names), "classes": json.dumps(classes)})
    with writing(path) as stream:
        stream.write(model.SerializeToString())
