"""Kernel objects, and below them the Gram operators and low-rank factors that solvers use."""

from mercer.kernels.catalogue import (
    RBF,
    AdditiveChi2,
    Chi2,
    Cosine,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
    Sigmoid,
    Tanimoto,
)
from mercer.kernels.given import Precomputed
from mercer.kernels.kernel import Constant, Kernel, Mapped, Product, Sum, White
from mercer.kernels.row_maps import RowMap

__all__ = [
    "RBF",
    "AdditiveChi2",
    "Chi2",
    "Constant",
    "Cosine",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mapped",
    "Matern",
    "Periodic",
    "Polynomial",
    "Precomputed",
    "Product",
    "RationalQuadratic",
    "RowMap",
    "Sigmoid",
    "Sum",
    "Tanimoto",
    "White",
]
