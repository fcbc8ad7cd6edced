"""Every kernel is a sum of products of formulas. From that form come its Gram operators."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mercer.kernels.composite_gram import ConstantGram, DiagonalGram, ProductGram, SumGram
from mercer.kernels.gram import Gram
from mercer.kernels.operators import canonical, tiled_gram
from mercer.kernels.points import PointSet
from mercer.kernels.row_maps import RowMap
from mercer.runtime.arrays import Rows
from mercer.runtime.resources import Resources

if TYPE_CHECKING:
    from mercer.kernels.catalogue import FormulaKernel


@dataclass(frozen=True)
class Factor:
    """A kernel's formula, on rows that have passed through ``maps`` in order.

    The maps end with the kernel's own, for its columns and its length scales.
    """

    kernel: "FormulaKernel"
    maps: tuple[RowMap, ...]


@dataclass(frozen=True)
class Term:
    """``weight`` times a product of factors. A white term is 0 but between a row and itself."""

    weight: float
    factors: tuple[Factor, ...] = ()
    is_white: bool = False

    def __mul__(self, other: "Term") -> "Term":
        is_white = self.is_white or other.is_white
        return Term(self.weight * other.weight, self.factors + other.factors, is_white)


class Basis(ABC):
    """The functions K(., z) for some rows z. It keeps what is learnt of them between uses."""

    mapped_width = 0.0
    """How many numbers the maps of the kernel make of one row."""

    @abstractmethod
    def gram(self, X: Rows, resources: Resources) -> Gram:
        """Return K(X, z), for ``canonical`` rows."""


class TermBasis(Basis):
    """The basis of a sum of terms. Factors with equal maps share the mapped rows."""

    def __init__(self, terms: list[Term], Z: Rows, keeps_tiny_values: bool) -> None:
        self._terms = [term for term in terms if term.weight]
        self._n_rows, self._keeps_tiny_values = Z.shape[0], keeps_tiny_values
        self._steps: list[tuple[int, RowMap]] = []
        """Each map, after the place of its input in the result of ``_mapped``."""
        places = [[self._place(factor.maps) for factor in term.factors] for term in self._terms]
        mapped = self._mapped(Z)
        self.mapped_width = sum(rows.size for rows in mapped[1:]) / max(1, Z.shape[0])
        self._factors = [
            [
                (place, PointSet(mapped[place], factor.kernel.formula))
                for place, factor in zip(own_places, term.factors, strict=True)
            ]
            for own_places, term in zip(places, self._terms, strict=True)
        ]

    def _place(self, maps: tuple[RowMap, ...]) -> int:
        place = 0
        for row_map in maps:
            if (place, row_map) not in self._steps:
                self._steps.append((place, row_map))
            place = 1 + self._steps.index((place, row_map))
        return place

    def _mapped(self, X: Rows) -> list[Rows]:
        """Return X, and the result of each step."""
        mapped = [X]
        for place, row_map in self._steps:
            mapped.append(canonical(row_map(mapped[place])))
        return mapped

    def gram(self, X: Rows, resources: Resources) -> Gram:
        mapped, keeps_tiny_values = self._mapped(X), self._keeps_tiny_values
        return self._assembled(
            lambda place, points: tiled_gram(mapped[place], points, resources, keeps_tiny_values),
            X.shape[0],
            resources,
            is_square=False,
        )

    def own_gram(self, resources: Resources) -> Gram:
        """Return K(z, z), with the white terms on its diagonal."""
        return self._assembled(
            lambda _, points: tiled_gram(None, points, resources, self._keeps_tiny_values),
            self._n_rows,
            resources,
            is_square=True,
        )

    def _assembled(
        self,
        gram_of: Callable[[int, PointSet], Gram],
        n_rows: int,
        resources: Resources,
        is_square: bool,
    ) -> Gram:
        shape, parts = (n_rows, self._n_rows), []
        for term, factors in zip(self._terms, self._factors, strict=True):
            if term.is_white and not is_square:
                continue
            grams = [gram_of(place, points) for place, points in factors]
            if len(grams) > 1:
                gram: Gram = ProductGram(grams, is_square)
            else:
                gram = grams[0] if grams else ConstantGram(shape, resources)
            parts.append((term.weight, DiagonalGram(gram) if term.is_white else gram))
        if len(parts) == 1 and parts[0][0] == 1:
            return parts[0][1]
        return SumGram(parts or [(0.0, ConstantGram(shape, resources))])
