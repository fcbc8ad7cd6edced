"""A fitted model as a float64 ONNX graph. ONNX's own SVM operators hold only float32."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from sklearn.base import is_regressor

import mercer
from mercer.io.exports.onnx_classes import classifier_outputs
from mercer.io.exports.onnx_graph import DOUBLE, Graph, refuse
from mercer.io.exports.onnx_kernels import kernel_matrix
from mercer.io.files import FilePath, writing
from mercer.model.kernel_model import KernelModel
from mercer.preparation.cells import numbers_among
from mercer.runtime.arrays import dense
from mercer.tuning.prepared import Preparation

_OPSET, _IR_VERSION, _MOST_NUMBERS = 17, 8, 250_000_000


def _prepared(graph: Graph, preparation: Preparation) -> str:
    X, columns = "X", [column for column in preparation.table.columns if column.width]
    for column in columns:
        if column.kind != "number":
            refuse(f"the {column.kind} column {column.name!r}, since its input is numbers")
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
        if scaling.knee is not None:
            within = graph("Max", graph("Min", X, scaling.knee), -scaling.knee)
            excess = graph("Log", graph("Add", graph("Abs", graph("Sub", X, within)), 1.0))
            X = graph("Add", within, graph("Mul", graph("Sign", X), excess))
    return X


def _scores(graph: Graph, model: Any, X: str) -> str:
    coef = getattr(model, "normal", model.coef)
    if isinstance(model, KernelModel) and not len(model.support):
        coef = np.zeros((len(model.intercept), model.width))
    elif isinstance(model, KernelModel) and coef is None:
        if model.kernel.is_function:
            raise ValueError("The ONNX graph cannot hold a callable kernel.")
        if len(model.support) * (model.vectors.shape[1] + len(model.intercept)) > _MOST_NUMBERS:
            refuse("more than 2 GB of dense support vectors and coefficients")
        coef = model.coef_by_score()
        if model.kernel.is_precomputed:
            X = graph("Gather", X, model.support, axis=1)
        else:
            X = kernel_matrix(graph, model.kernel, X, dense(model.vectors))
    return graph("Add", graph("MatMul", X, coef.T), model.intercept)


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
            outputs = classifier_outputs(graph, estimator, scores)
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
