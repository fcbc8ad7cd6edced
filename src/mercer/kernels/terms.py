"""A kernel as a sum of products of formulas."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mercer.kernels.row_maps import RowMap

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


def multiplied_out(first: list[Term], second: list[Term]) -> list[Term]:
    """Return the product of two sums."""
    return [one * other for one in first for other in second]
