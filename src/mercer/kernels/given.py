"""Kernels with no formula: the user's matrix or function, and the one that is yet to be learnt."""

from collections.abc import Callable
from dataclasses import dataclass

from mercer.kernels.grams.basis import Basis
from mercer.kernels.grams.callable_gram import CallableGram
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.operators import densified
from mercer.kernels.grams.stored_gram import MatrixGram
from mercer.kernels.kernel import Kernel, Operation, Value
from mercer.kernels.terms import Term
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources


class _WithoutFormula(Kernel):
    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        raise ValueError(f"{self!r} has no formula.")

    @property
    def picked_columns(self) -> frozenset[int]:
        return frozenset()

    def gram(self, X: Rows, resources: Resources) -> Gram:
        return self.basis(X).gram(X, resources)


class _MatrixBasis(Basis):
    def gram(self, X: Rows, resources: Resources) -> Gram:
        return MatrixGram(densified(X, resources, "A sparse precomputed kernel"), resources)


class Precomputed(_WithoutFormula):
    """Each row of the data holds its kernel values with all the training rows, in any type."""

    name = "precomputed"
    is_precomputed = True

    @property
    def named_parameters(self) -> dict[str, float]:
        return {}

    def basis(self, Z: Rows, keeps_tiny_values: bool = True) -> Basis:
        return _MatrixBasis()


@dataclass
class _FunctionBasis(Basis):
    function: Callable[[Rows, Rows], Floats]
    Z: Rows

    def gram(self, X: Rows, resources: Resources) -> Gram:
        return CallableGram(self.function, X, self.Z, resources)


@dataclass(eq=False, repr=False)
class Function(_WithoutFormula):
    """A function of two matrices that returns the kernel between their rows."""

    function: Callable[[Rows, Rows], Floats]

    is_function = True

    def basis(self, Z: Rows, keeps_tiny_values: bool = True) -> Basis:
        return _FunctionBasis(self.function, Z)


class Learned(_WithoutFormula):
    """What ``kernel="learned"`` is until a fit has learnt it."""

    name = "learned"
    is_learnt = True
