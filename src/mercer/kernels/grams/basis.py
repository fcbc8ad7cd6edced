"""From a kernel and some rows to Gram operators."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from mercer.kernels.grams.composite_gram import (
    ConstantGram,
    IdentityGram,
    Parts,
    product_of_sums,
    sum_of_parts,
)
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.operators import canonical, tiled_gram
from mercer.kernels.points import PointSet
from mercer.kernels.row_maps import RowMap
from mercer.kernels.terms import Term
from mercer.runtime.arrays import Rows
from mercer.runtime.resources import Resources

if TYPE_CHECKING:
    from mercer.kernels.kernel import Kernel


class Basis(ABC):
    """The functions K(., z) for some rows z. It caches their mapped and packed forms."""

    mapped_width = 0.0
    """The number of values that the kernel's row maps produce for one row."""

    @abstractmethod
    def gram(self, X: Rows, resources: Resources) -> Gram:
        """Return K(X, z), for ``canonical`` rows."""


class _FormulaPoints(NamedTuple):
    """A formula's mapped rows z, and their place among all the mapped rows."""

    points: PointSet
    place: int


class _Join(NamedTuple):
    operation: Callable[[Parts, Parts], Parts]
    first: "_Node"
    second: "_Node"


_Node: TypeAlias = _FormulaPoints | Term | _Join


class FormulaBasis(Basis):
    """The basis of a kernel made of formulas. Those with equal maps share the mapped rows."""

    def __init__(self, kernel: "Kernel", Z: Rows, keeps_tiny_values: bool) -> None:
        self._keeps_tiny_values = keeps_tiny_values
        self._rows = [Z]
        """Z, and the result of each step."""
        self._steps: list[tuple[int, RowMap]] = []
        """Each map, after the place of its input."""
        self._tree = kernel.fold(
            self._leaf,
            add=lambda first, second: _Join(operator.add, first, second),
            multiply=lambda first, second: _Join(product_of_sums, first, second),
        )
        self.mapped_width = sum(rows.size for rows in self._rows[1:]) / max(1, Z.shape[0])

    def _leaf(self, term: Term) -> _Node:
        if not term.factors:
            return term
        (factor,), place = term.factors, 0
        for row_map in factor.maps:
            step = (place, row_map)
            if step not in self._steps:
                self._steps.append(step)
                self._rows.append(canonical(row_map(self._rows[place])))
            place = 1 + self._steps.index(step)
        return _FormulaPoints(PointSet(self._rows[place], factor.kernel.formula), place)

    def gram(self, X: Rows, resources: Resources) -> Gram:
        mapped = [X]
        for place, row_map in self._steps:
            mapped.append(canonical(row_map(mapped[place])))
        return sum_of_parts(self._parts(self._tree, mapped, resources))

    def own_gram(self, resources: Resources) -> Gram:
        """Return K(z, z), with any white noise on its diagonal."""
        return sum_of_parts(self._parts(self._tree, None, resources))

    def _parts(self, node: _Node, mapped: list[Rows] | None, resources: Resources) -> Parts:
        if isinstance(node, _FormulaPoints):
            X = None if mapped is None else mapped[node.place]
            return [(1.0, tiled_gram(X, node.points, resources, self._keeps_tiny_values))]
        if isinstance(node, _Join):
            first = self._parts(node.first, mapped, resources)
            return node.operation(first, self._parts(node.second, mapped, resources))
        shape = (mapped or self._rows)[0].shape[0], self._rows[0].shape[0]
        if not node.is_white:
            return [(node.weight, ConstantGram(shape, resources))]
        return [(node.weight if mapped is None else 0.0, IdentityGram(shape, resources))]
