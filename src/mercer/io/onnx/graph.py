"""A small builder of float64 ONNX graphs, with loops."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NoReturn

import numpy as np
from onnx import TensorProto, helper, numpy_helper

DOUBLE = TensorProto.DOUBLE
INT64 = TensorProto.INT64
STRING = TensorProto.STRING

Kind = tuple[int, Sequence[int | str | None]]
"""A value's type and shape."""
MATRIX: Kind = DOUBLE, [None, None]
VECTOR: Kind = DOUBLE, [None]
_LARGEST_FILE = 2_000_000_000


def refuse(what: str, advice: str) -> NoReturn:
    """Raise a ValueError that says what cannot be exported, and what to do instead."""
    raise ValueError(f"The ONNX graph cannot hold {what}. {advice}.")


def check_size(n_bytes: int) -> None:
    """Refuse constants that pass the format's limit on a file."""
    if n_bytes > _LARGEST_FILE:
        refuse("more than 2 GB of dense vectors and coefficients", "Fit a model with fewer vectors")


class Graph:
    """A graph under construction. Call it with an operator and names of values, or constants.

    The body of a loop is another graph, which may use the values of those around it.
    """

    def __init__(self, taken: Sequence[str] = (), outer: "Graph | None" = None) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._root: Graph = self if outer is None else outer._root
        self._names: Iterator[str] = (f"v{k}" for k in count() if f"v{k}" not in taken)
        self._n_bytes = 0

    def _new_name(self) -> str:
        return next(self._root._names)

    def constant(self, value: Any) -> str:
        """Return the name of an array, which is stored once however often that is used."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        self._root._n_bytes += array.nbytes
        check_size(self._root._n_bytes)
        self._constants.append(numpy_helper.from_array(array, self._new_name()))
        return self._constants[-1].name

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or self._new_name()
        sources = list(map(self.constant, inputs))
        self._nodes.append(helper.make_node(operator, sources, [name], **attributes))
        return name

    def affine(self, value: str, scale: Any, offset: Any) -> str:
        """Return value * scale + offset."""
        return self("Add", self("Mul", value, np.float64(scale)), np.float64(offset))

    def clipped(self, value: str, lowest: Any, highest: Any) -> str:
        """Return the value within limits, which may differ by column."""
        return self("Min", self("Max", value, np.float64(lowest)), np.float64(highest))

    def normalised(self, value: str) -> str:
        """Return each row over its sum."""
        return self("Div", value, self("ReduceSum", value, [1]))

    def columns(self, matrix: str, positions: Any) -> str:
        """Return a matrix of the columns at these positions."""
        return self("Gather", matrix, np.asarray(positions, np.int64), axis=1)

    def sorted(self, matrix: str, width: int) -> str:
        """Return the matrix with each row in ascending order."""
        names = [self._new_name(), self._new_name()]
        sources = [matrix, self.constant([width])]
        self._nodes.append(helper.make_node("TopK", sources, names, axis=1, largest=0))
        return names[0]

    def n_rows(self, value: str) -> str:
        """Return the length of the first axis, as a shape."""
        return self("Shape", value, end=1)

    def filled(self, value: float, n_rows: Any, n_columns: Any) -> str:
        """Return a matrix of one value. Its sizes are shapes."""
        return self("Expand", float(value), self("Concat", n_rows, n_columns, axis=0))

    def _scan(
        self, step: Callable[..., list[str]], start: list[str], sequences: dict[str, Kind]
    ) -> list[str]:
        body = Graph(outer=self)
        inputs = {self._new_name(): kind for kind in [MATRIX] * len(start) + [*sequences.values()]}
        results = [body("Identity", result) for result in step(body, *inputs)]
        outputs = [self._new_name() for _ in results]
        node = helper.make_node(
            "Scan",
            [*start, *sequences],
            outputs,
            body=body.finish(inputs, dict.fromkeys(results, MATRIX)),
            num_scan_inputs=len(sequences),
        )
        self._nodes.append(node)
        return outputs

    def reduce(self, step: Callable[..., str], start: str, sequences: dict[str, Kind]) -> str:
        """Update a matrix by ``step(body, matrix, *items)``, along the sequences' first axes."""
        return self._scan(lambda *arguments: [step(*arguments)], [start], sequences)[0]

    def in_batches(
        self, step: Callable[["Graph", str], list[str]], X: str, max_rows: int
    ) -> list[str]:
        """Return the matrices ``step(body, X)``, in the memory that ``max_rows`` rows need."""
        n_rows = self.n_rows(X)
        n_batches = self("Max", self._divided_up(n_rows, [max_rows]), [1])
        size = self("Max", self._divided_up(n_rows, n_batches), [1])
        # A loop's batches have one size, so rows of zeros fill the last.
        n_added = self("Sub", self("Mul", n_batches, size), n_rows)
        padded = self("Pad", X, self("Concat", [0, 0], n_added, [0], axis=0))
        batches = self("Reshape", padded, self("Concat", n_batches, size, [-1], axis=0))
        stacks = self._scan(step, [], {batches: MATRIX})
        return [self("Slice", self("Flatten", stack, axis=2), [0], n_rows) for stack in stacks]

    def _divided_up(self, total: str, divisor: Any) -> str:
        return self("Div", self("Add", total, self("Sub", divisor, [1])), divisor)

    def finish(self, inputs: dict[str, Kind], outputs: dict[str, Kind]) -> Any:
        """Return the graph."""
        sources, results = (
            [helper.make_tensor_value_info(name, *kind) for name, kind in side.items()]
            for side in (inputs, outputs)
        )
        return helper.make_graph(self._nodes, "mercer", sources, results, self._constants)
