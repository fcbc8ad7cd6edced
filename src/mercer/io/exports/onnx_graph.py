"""A small builder of float64 ONNX graphs."""

from itertools import count
from typing import Any, NoReturn

import numpy as np
from onnx import TensorProto, helper, numpy_helper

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


def refuse(what: str) -> NoReturn:
    """Say what stands in the way of an export."""
    raise ValueError(f"The ONNX graph cannot hold {what}. Save the model as .mercer.")
