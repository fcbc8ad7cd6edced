"""A small builder of float64 ONNX graphs, and the kernels as its nodes."""

from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from mercer.kernels import tiles
from mercer.kernels.kernel import Kernel
from mercer.kernels.points import PointSet, unit_rows
from mercer.runtime.arrays import Floats

DOUBLE = TensorProto.DOUBLE


class Graph:
    """Call it with an operator and its inputs: the names of values, or constants."""

    def __init__(self, names: Any = None) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.names = names or (f"v{index}" for index in count())

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(np.asarray(value), next(self.names)))
        return self._constants[-1].name

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name, sources = name or next(self.names), list(map(self._name, inputs))
        self._nodes.append(helper.make_node(operator, sources, [name], **attributes))
        return name

    def affine(self, value: str, scale: Any, offset: Any) -> str:
        """Return value * scale + offset."""
        return self("Add", self("Mul", value, np.float64(scale)), np.float64(offset))

    def normalised(self, value: str) -> str:
        """Return each row over its sum."""
        return self("Div", value, self("ReduceSum", value, [1]))

    def finish(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
        """Return the graph. Each input and output has a type and a shape."""
        ends = (
            [helper.make_tensor_value_info(name, *kind) for name, kind in side.items()]
            for side in (inputs, outputs)
        )
        return helper.make_graph(self._nodes, "mercer", *ends, self._constants)  # type: ignore[arg-type,call-arg]


def _summed_differences(graph: Graph, metric: int, X: str, Z: Floats) -> str:
    """Loop over the features: exact far from the origin, in the memory of one kernel matrix."""
    body = Graph(graph.names)
    total, x, z = (next(graph.names) for _ in range(3))
    column = body("Unsqueeze", x, [1])
    difference = body("Sub", column, z)
    term = body("Abs", difference) if metric == tiles.MANHATTAN else body("Mul", *[difference] * 2)
    if metric == tiles.CHI_SQUARED:
        term = body("Div", term, body("Max", body("Add", column, z), 1e-300))
    matrix, row = (DOUBLE, [None, None]), (DOUBLE, [None])
    step = body.finish({total: matrix, x: row, z: row}, {body("Add", total, term): matrix})
    shape = graph("Concat", graph("Shape", X, end=1), [len(Z)], axis=0)
    return graph(
        "Scan",
        graph("Expand", 0.0, shape),
        graph("Transpose", X),
        Z.T,
        body=step,
        num_scan_inputs=2,
    )


def kernel_matrix(graph: Graph, kernel: Kernel, X: str, Z: Floats) -> str:
    """Return the kernel between the rows of X and the vectors Z."""
    metric, profile, scale, offset, order = kernel.formula
    if kernel.name == "cosine":
        lengths = graph("Sqrt", graph("ReduceSum", graph("Mul", X, X), [1]))
        X, Z = graph("Div", X, graph("Max", lengths, 1e-300)), unit_rows(Z)
    if metric == tiles.DOT:
        value = graph("MatMul", X, Z.T)
    elif (points := PointSet(Z, kernel)).prefers_norms:
        norms = graph("Add", graph("ReduceSum", graph("Mul", X, X), [1]), points.norms)
        value = graph("Max", graph("Add", graph("MatMul", X, -2 * Z.T), norms), 0.0)
    else:
        value = _summed_differences(graph, metric, X, Z)
    if profile == tiles.DECAY:
        return graph("Exp", graph("Mul", value, -scale))
    value = graph.affine(value, scale, offset)
    if profile == tiles.MATERN:
        radius = graph("Sqrt", value)
        inner = graph.affine(radius, (order > 2) / 3, order > 1)
        factor = graph("Add", graph("Mul", inner, radius), 1.0)
        return graph("Mul", factor, graph("Exp", graph("Neg", radius)))
    if profile == tiles.POWER:
        return graph("Pow", value, float(order))
    return graph("Tanh", value) if profile == tiles.TANH else value
