"""A fitted model as a float64 ONNX graph. ONNX's own SVM operators hold only float32."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer.io.files import FilePath, writing
from mercer.io.onnx import table as onnx_table
from mercer.io.onnx.categories import ML_DOMAIN
from mercer.io.onnx.classes import class_ranks, probabilities
from mercer.io.onnx.graph import DOUBLE, INT64, Graph, Kind, refuse
from mercer.io.onnx.intervals import Uncertainty, interval_ends
from mercer.io.onnx.scores import scores_of
from mercer.tables.preprocessor import Preprocessor

# The format's version and the operator sets. Only categories need the later ones.
_FOR_NUMBERS = 8, {"": 17}
_FOR_CATEGORIES = 9, {"": 20, ML_DOMAIN: 2}
_BATCH_ENTRIES = 2**21
_NARROW = 256


def _no_label(dtype: np.dtype[Any]) -> Any:
    """Return what stands for NaN among labels. Booleans have no value to spare."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return {"f": np.nan, "b": False}.get(dtype.kind, "")


@dataclass(frozen=True)
class _Outputs:
    """Builds the graph's outputs. Each is first a matrix, so that batches can be stacked."""

    estimator: Any
    preprocessor: Preprocessor | None
    uncertainty: Uncertainty | None

    @property
    def names(self) -> list[str]:
        if self.uncertainty is not None:
            return ["prediction", "lower", "upper"]
        if is_regressor(self.estimator):
            return ["prediction"]
        if is_classifier(self.estimator) and self.estimator.link_.has_probabilities:
            return ["prediction", "probabilities", "scores"]
        return ["prediction", "scores"]

    def _matrices(self, graph: Graph, X: str) -> list[str]:
        estimator = self.estimator
        preprocessor = self.preprocessor
        if preprocessor is not None:
            X = onnx_table.preprocessed_rows(graph, preprocessor, X)
        scores = scores_of(graph, estimator.model_, X)
        if is_regressor(estimator):
            if estimator.sorts_scores:
                scores = graph.sorted(scores, len(estimator.model_.intercept))
            if preprocessor is not None:
                scores = onnx_table.in_units(graph, preprocessor, scores)
            if self.uncertainty is None:
                return [scores]
            return [scores, *interval_ends(graph, self.uncertainty, estimator.model_, X, scores)]
        if not is_classifier(estimator):
            return [scores, scores]
        link = estimator.link_
        proba = probabilities(graph, link, scores) if link.has_probabilities else ""
        ranks = class_ranks(graph, link, scores, proba, estimator.break_ties)
        return [ranks, proba, scores] if proba else [ranks, scores]

    def _labels(self, graph: Graph, ranks: str, is_blank: str) -> tuple[str, int]:
        if not is_classifier(self.estimator):
            is_inside = graph("Greater", graph("Squeeze", ranks, [1]), 0.0)
            return graph("Where", is_inside, 1, -1), INT64
        labels = self.estimator.classes_
        if labels.dtype.kind in "Mm":
            refuse("labels that are dates or durations", "Fit the model to them as text")
        if labels.dtype.kind not in "biuf":
            labels = labels.astype(str).astype(object)
        order = np.array(self.estimator.link_.file_order or range(len(labels)))
        codes = graph("ArgMax", graph.columns(ranks, order), axis=1, keepdims=0)
        labels = labels[order]
        if is_blank:
            codes = graph("Where", graph("Squeeze", is_blank, [1]), len(labels), codes)
            labels = np.append(labels, np.array([_no_label(labels.dtype)], labels.dtype))
        return graph("Gather", labels, codes), helper.np_dtype_to_tensor_dtype(labels.dtype)

    def outputs(self, graph: Graph, X: str) -> dict[str, Kind]:
        """Add the nodes from one number for each entry to the outputs."""
        estimator = self.estimator
        n_scores = len(estimator.model_.intercept)
        n_features = 0 if self.preprocessor is None else self.preprocessor.schema.width
        # Many indicators, or pairs of classes, make a row much wider than it came.
        width = max(n_features, 2 * n_scores)
        if width > _NARROW:
            matrices = graph.in_batches(self._matrices, X, 1 + _BATCH_ENTRIES // width)
        else:
            matrices = self._matrices(graph, X)
        # The graph does not average over a blank cell's likely values, so it gives no answer.
        is_blank = ""
        if self.preprocessor is not None and self.preprocessor.imputer is not None:
            is_blank = onnx_table.has_blanks(graph, self.preprocessor, X)
            matrices = [graph("Where", is_blank, np.nan, each) for each in matrices]
        outputs: dict[str, Kind] = {}
        for name, value in zip(self.names, matrices, strict=True):
            if is_regressor(estimator):
                shape = estimator._shaped(np.zeros((1, n_scores))).shape[1:]
                value = value if shape else graph("Squeeze", value, [1])
                outputs[name] = DOUBLE, ["rows", *shape]
            elif name == "prediction":
                value, label_type = self._labels(graph, value, is_blank)
                outputs[name] = label_type, ["rows"]
            else:
                n_columns = n_scores if name == "scores" else len(estimator.classes_)
                outputs[name] = DOUBLE, ["rows", n_columns]
            graph("Identity", value, name=name)
        return outputs


def write_onnx(
    estimator: Any,
    preprocessor: Preprocessor | None,
    uncertainty: Uncertainty | None,
    path: FilePath,
) -> None:
    """Write a graph from ``X``, or from a table's columns, to the model's outputs."""
    builder = _Outputs(estimator, preprocessor, uncertainty)
    columns = onnx_table.input_columns(preprocessor)
    names = [str(column.name) for column in columns]
    names = names or list(getattr(estimator, "feature_names_in_", []))
    kinds = list(map(onnx_table.input_kind, columns)) or ["number"] * len(names)
    if set(kinds) <= {"number"}:
        inputs: dict[str, Kind] = {"X": (DOUBLE, ["rows", len(names) or estimator.n_features_in_])}
        graph = Graph()
        used = [position for position, column in enumerate(columns) if column.width]
        X = "X" if len(used) == len(columns) else graph.columns("X", used)
    else:
        inputs = onnx_table.column_inputs(columns, builder.names)
        graph = Graph(taken=list(inputs))
        assert preprocessor is not None
        X = onnx_table.read_columns(graph, preprocessor, inputs)
    outputs = builder.outputs(graph, X)
    ir_version, opsets = _FOR_CATEGORIES if "category" in kinds else _FOR_NUMBERS
    model = helper.make_model(
        graph.finish(inputs, outputs),
        producer_name="mercer",
        producer_version=mercer.__version__,
        ir_version=ir_version,
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
    )
    classes = list(map(str, getattr(estimator, "classes_", [])))
    lists = {"columns": names, "kinds": kinds, "classes": classes}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in lists.items()})
    with writing(path) as stream:
        stream.write(model.SerializeToString())
