"""The kernel base class, and the kernels made of others: sums, products and maps of the rows."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from scipy import sparse

from mercer.kernels.grams.basis import Basis, FormulaBasis
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.operators import canonical
from mercer.kernels.parameters import Parameterised
from mercer.kernels.row_maps import Columns, RowMap
from mercer.kernels.terms import Term, multiplied_out
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.runtime.threads import computing

Bounds = Any
"""The range in which a parameter may be learnt, as in scikit-learn: (low, high), or "fixed"."""
BOUNDS = (1e-5, 1e5)

Value = TypeVar("Value")
Operation = Callable[[Value, Value], Value]


def _checked_rows(X: Any, name: str) -> Rows:
    rows = canonical(X)
    if rows.ndim != 2 or not min(rows.shape):
        raise ValueError(f"{name} must be a matrix with a row for each point. Got {rows.shape}.")
    if not np.isfinite(rows.data if sparse.issparse(rows) else rows).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return rows


class Kernel(Parameterised, ABC):
    """A function K(x, z) of two rows. Combine kernels with ``+``, ``*`` and positive numbers."""

    name: ClassVar[str] = ""
    """What an estimator's ``kernel`` parameter calls it, if anything."""
    takes: ClassVar[tuple[str, ...]] = ()
    """Which of the estimator's gamma, degree and coef0 it takes when it is asked for by name."""
    default_gamma: ClassVar[float | None] = None
    """What the estimator's ``gamma=None`` stands for, if not 1 / n_features."""
    is_precomputed: ClassVar[bool] = False
    """Whether the data are the kernel matrix itself."""
    is_function: ClassVar[bool] = False
    """Whether it is the user's code, which runs on one thread and cannot be saved."""
    is_learnt: ClassVar[bool] = False
    """Whether it is a placeholder for the kernel that a fit will learn from its rows."""
    decays: ClassVar[bool] = False
    """Whether it is 1 between equal rows and falls to 0 with their distance."""
    distance_power: ClassVar[int] = 2
    """Rows c times as large need a gamma that is c to this power times as small."""

    __array_ufunc__ = None  # A NumPy number on the left leaves the operation to the kernel.

    @abstractmethod
    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        """Evaluate the kernel as an expression. A leaf is a constant, noise or one factor."""

    def terms(self) -> list[Term]:
        """Return the kernel multiplied out, as a sum of products."""
        return self.fold(lambda term: [term], operator.add, multiplied_out)

    @property
    def is_linear(self) -> bool:
        """Whether it is x.z on all the columns, so that a model has a weight for each."""
        return False

    @property
    def needs_non_negative_rows(self) -> bool:
        """Whether it refuses negative features."""
        return False

    @property
    def named_parameters(self) -> dict[str, float] | None:
        """Its gamma, degree and coef0, as far as it has them. None if no name could ask for it."""
        return None

    @property
    def picked_columns(self) -> frozenset[int]:
        """The positions in the data that ``columns=`` names, in any part of the kernel."""

        def picked(term: Term) -> frozenset[int]:
            first_maps = (factor.maps[0] for factor in term.factors if factor.maps)
            picks = (each.columns for each in first_maps if isinstance(each, Columns))
            return frozenset(int(column) for columns in picks for column in columns)

        return self.fold(picked, operator.or_, operator.or_)

    def hyperparameters(self) -> dict[str, Bounds]:
        """Return the bounds of each positive parameter, by its name in ``get_params``."""
        parameters = self.get_params()
        names = (name for name in parameters if f"{name}_bounds" in parameters)
        return {name: parameters[f"{name}_bounds"] for name in names}

    def free_parameters(self) -> dict[str, Any]:
        """Return the values of the hyperparameters that are not fixed, in scikit-learn's order."""
        parameters = self.get_params()
        return {
            name: parameters[name]
            for name, bounds in sorted(self.hyperparameters().items())
            if not (isinstance(bounds, str) and bounds == "fixed")
        }

    @property
    def theta(self) -> Floats:
        """The logarithms of the free parameters, of shape (n_parameters,)."""
        with np.errstate(divide="ignore"):
            return np.log(np.hstack([np.zeros(0), *self.free_parameters().values()]))

    @property
    def bounds(self) -> Floats:
        """The lower and upper bound of each entry of ``theta``, of shape (n_parameters, 2)."""
        given, rows = self.hyperparameters(), [np.zeros((0, 2))]
        for name, value in self.free_parameters().items():
            try:
                pairs = np.broadcast_to(np.asarray(given[name], float), (np.size(value), 2))
                is_range = bool(((pairs[:, 0] >= 0) & (pairs[:, 0] <= pairs[:, 1])).all())
            except (TypeError, ValueError):
                is_range = False
            if not is_range:
                raise ValueError(
                    f"{name}_bounds must be 'fixed' or (low, high), with 0 <= low <= high. "
                    f"Got {given[name]!r}."
                )
            rows.append(pairs)
        with np.errstate(divide="ignore"):
            return np.log(np.vstack(rows))

    def clone_with_theta(self, theta: Floats) -> Self:
        """Return a copy whose free parameters are the exponentials of these numbers."""
        free, values = self.free_parameters(), np.exp(theta)
        size = sum(np.size(value) for value in free.values())
        if values.shape != (size,):
            raise ValueError(f"theta must have {size} entries. Got shape {values.shape}.")
        changes = {}
        for name, old in free.items():
            new, values = np.split(values, [np.size(old)])
            changes[name] = new if np.ndim(old) else float(new[0])
        return replace(self).set_params(**changes)

    def without_noise(self) -> "Kernel":
        """Return the kernel with its white parts at 0."""
        parts = self.get_params(deep=False).items()
        return replace(
            self, **{name: part.without_noise() for name, part in parts if isinstance(part, Kernel)}
        )

    def gram(self, X: Rows, resources: Resources) -> Gram:
        """Return the operator K(X, X) that a fit solves with. The rows are ``canonical``."""
        return FormulaBasis(self, X, keeps_tiny_values=False).own_gram(resources)

    def basis(self, Z: Rows, keeps_tiny_values: bool = True) -> Basis:
        """Return the functions K(., z) for the ``canonical`` rows of Z.

        Without ``keeps_tiny_values``, those under 1e-100 are 0: denormal products are slow.
        """
        return FormulaBasis(self, Z, keeps_tiny_values)

    def __call__(self, X: Any, Z: Any = None) -> Floats:
        """Return K(X, Z), of shape (len(X), len(Z)), or without Z return K(X, X)."""
        X = _checked_rows(X, "X")
        with computing():
            if Z is None:
                gram = self.gram(X, Resources())
            else:
                Z = _checked_rows(Z, "Z")
                if X.shape[1] != Z.shape[1]:
                    raise ValueError(f"X has {X.shape[1]} columns, but Z has {Z.shape[1]}.")
                gram = self.basis(Z).gram(X, Resources())
            return gram.block(gram.everything, np.arange(gram.shape[1]))

    def __add__(self, other: "Kernel | float") -> "Sum":
        return Sum(self, _as_kernel(other))

    def __radd__(self, other: float) -> "Sum":
        return Sum(_as_kernel(other), self)

    def __mul__(self, other: "Kernel | float") -> "Product":
        return Product(self, _as_factor(other))

    def __rmul__(self, other: float) -> "Product":
        return Product(_as_factor(other), self)

    def _check_part(self, name: str) -> None:
        part = getattr(self, name)
        is_accepted = isinstance(part, Kernel) and not (part.is_precomputed or part.is_function)
        self._require(name, is_accepted, "a kernel of mercer.kernels that has a formula")


def _as_kernel(value: Any) -> Any:
    return Constant(float(value)) if isinstance(value, Real) else value


def _as_factor(value: Any) -> Any:
    if isinstance(value, Real) and not float(value) > 0:
        raise ValueError(f"A kernel's factor must be a number > 0. Got {value!r}.")
    return _as_kernel(value)


@dataclass(eq=False, repr=False)
class Constant(Kernel):
    """K(x, z) = constant_value. In a product it scales the other kernel."""

    constant_value: float = 1.0
    constant_value_bounds: Bounds = BOUNDS

    def __post_init__(self) -> None:
        self._check_number("constant_value", minimum=0)

    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        return leaf(Term(float(self.constant_value)))


@dataclass(eq=False, repr=False)
class White(Kernel):
    """Noise: K is noise_level between a training row and itself, and otherwise 0.

    So it adds to the diagonal of ``kernel(X)``, and nothing to ``kernel(X, Z)`` or to a prediction.
    """

    noise_level: float = 1.0
    noise_level_bounds: Bounds = BOUNDS

    def __post_init__(self) -> None:
        self._check_number("noise_level", minimum=0)

    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        return leaf(Term(float(self.noise_level), is_white=True))

    def without_noise(self) -> Kernel:
        return White(0.0, "fixed")


@dataclass(eq=False, repr=False)
class _Pair(Kernel):
    k1: Kernel
    k2: Kernel

    def __post_init__(self) -> None:
        self._check_part("k1")
        self._check_part("k2")

    @property
    def needs_non_negative_rows(self) -> bool:
        return self.k1.needs_non_negative_rows or self.k2.needs_non_negative_rows


class Sum(_Pair):
    """K(x, z) = k1(x, z) + k2(x, z). ``k1 + k2`` makes one."""

    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        return add(self.k1.fold(leaf, add, multiply), self.k2.fold(leaf, add, multiply))

    def __repr__(self) -> str:
        return f"{self.k1!r} + {self.k2!r}"


class Product(_Pair):
    """K(x, z) = k1(x, z) k2(x, z). ``k1 * k2`` makes one, and a number stands for a Constant."""

    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        return multiply(self.k1.fold(leaf, add, multiply), self.k2.fold(leaf, add, multiply))

    def __repr__(self) -> str:
        first, second = (
            f"({part!r})" if isinstance(part, Sum) else repr(part) for part in (self.k1, self.k2)
        )
        if isinstance(self.k1, Constant) and self.k1 == Constant(self.k1.constant_value):
            first = str(self.k1.constant_value)
        return f"{first} * {second}"


@dataclass(eq=False, repr=False)
class Mapped(Kernel):
    """K(x, z) = kernel(row_map(x), row_map(z))."""

    kernel: Kernel
    row_map: RowMap

    def __post_init__(self) -> None:
        self._check_part("kernel")
        self._require("row_map", isinstance(self.row_map, RowMap), "a RowMap")

    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        def mapped_leaf(term: Term) -> Value:
            factors = (replace(each, maps=(self.row_map, *each.maps)) for each in term.factors)
            return leaf(replace(term, factors=tuple(factors)))

        return self.kernel.fold(mapped_leaf, add, multiply)
