"""The kernels that have a formula. Their parameters are scikit-learn's, where it has the kernel."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mercer.kernels import tiles
from mercer.kernels.formula import Formula
from mercer.kernels.kernel import BOUNDS, Bounds, Kernel, Operation, Value
from mercer.kernels.row_maps import Columns, LengthScales, RowMap, UnitRows
from mercer.kernels.terms import Factor, Term

MATERN_ORDERS = (0.5, 1.5, 2.5, math.inf)


@dataclass(eq=False, repr=False)
class FormulaKernel(Kernel):
    """A formula that the compiled tiles evaluate. ``columns`` restricts it to some columns."""

    _: KW_ONLY
    columns: Any = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            Columns(self.columns)
        for name in self.takes:
            self._check_number(name, minimum=-math.inf if name == "coef0" else 0)

    @property
    @abstractmethod
    def formula(self) -> Formula:
        """The kernel, between rows that have passed through ``row_maps``."""

    def row_maps(self) -> tuple[RowMap, ...]:
        """Return the maps that the rows pass through before the formula, in order."""
        return () if self.columns is None else (Columns(self.columns),)

    def fold(
        self, leaf: Callable[[Term], Value], add: Operation[Value], multiply: Operation[Value]
    ) -> Value:
        if not all(map(math.isfinite, self.formula)):
            raise ValueError(f"The parameters of {self!r} leave float64's range.")
        return leaf(Term(1.0, (Factor(self, self.row_maps()),)))

    @property
    def is_linear(self) -> bool:
        return self.formula.is_dot_product and not self.row_maps()

    @property
    def needs_non_negative_rows(self) -> bool:
        return self.formula.metric == tiles.CHI_SQUARED

    @property
    def named_parameters(self) -> dict[str, float] | None:
        if not self.name or self.columns is not None:
            return None
        return {name: float(getattr(self, name)) for name in self.takes}


@dataclass(eq=False, repr=False)
class _Stationary(FormulaKernel):
    """A function of (x - z) / length_scale, where that is a number or one for each column."""

    length_scale: Any = 1.0

    decays = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("length_scale", may_be_vector=True)

    @property
    def _has_one_length(self) -> bool:
        return isinstance(self.length_scale, float) or np.ndim(self.length_scale) == 0

    def _per_length(self, scale: float) -> float:
        """Return ``scale`` divided by a scalar length scale. A vector is a row map instead."""
        if self._has_one_length:
            for _ in range(self.distance_power):
                scale = float(scale) / float(self.length_scale)
        return float(scale)

    def row_maps(self) -> tuple[RowMap, ...]:
        lengths = () if self._has_one_length else (LengthScales(self.length_scale),)
        return super().row_maps() + lengths

    @property
    def named_parameters(self) -> dict[str, float] | None:
        parameters = super().named_parameters
        if parameters is None or not self._has_one_length:
            return None
        return {"gamma": self._per_length(parameters["gamma"])}


@dataclass(eq=False, repr=False)
class RBF(_Stationary):
    """K = exp(-gamma r^2), with r = |(x - z) / length_scale|. Set either parameter."""

    length_scale_bounds: Bounds = BOUNDS
    _: KW_ONLY
    gamma: float = 0.5

    name = "rbf"
    takes = ("gamma",)

    @property
    def formula(self) -> Formula:
        return Formula(tiles.SQUARED_DISTANCE, tiles.DECAY, self._per_length(self.gamma))


@dataclass(eq=False, repr=False)
class Matern(_Stationary):
    """The Matern kernel of r = sqrt(2 gamma) |(x - z) / length_scale|.

    ``nu`` is 0.5 for exp(-r), 1.5, 2.5, or infinity for the RBF kernel.
    """

    length_scale_bounds: Bounds = BOUNDS
    nu: float = 1.5
    _: KW_ONLY
    gamma: float = 0.5

    name = "matern"
    takes = ("gamma",)

    def __post_init__(self) -> None:
        super().__post_init__()
        others = "(sklearn.gaussian_process.kernels.Matern takes any other, more slowly)"
        self._require("nu", self.nu in MATERN_ORDERS, f"one of {MATERN_ORDERS} {others}")

    @property
    def formula(self) -> Formula:
        gamma, nu = self._per_length(self.gamma), float(self.nu)
        if nu == math.inf:
            return Formula(tiles.SQUARED_DISTANCE, tiles.DECAY, gamma)
        return Formula(tiles.SQUARED_DISTANCE, tiles.MATERN, 4 * nu * gamma, order=nu)


@dataclass(eq=False, repr=False)
class Laplacian(_Stationary):
    """K = exp(-gamma sum |x - z| / length_scale). Set either parameter."""

    length_scale_bounds: Bounds = BOUNDS
    _: KW_ONLY
    gamma: float = 1.0

    name = "laplacian"
    takes = ("gamma",)
    distance_power = 1

    @property
    def formula(self) -> Formula:
        return Formula(tiles.MANHATTAN, tiles.DECAY, self._per_length(self.gamma))


@dataclass(eq=False, repr=False)
class RationalQuadratic(_Stationary):
    """K = (1 + r^2 / (2 alpha))^-alpha, with r = |(x - z) / length_scale|."""

    alpha: float = 1.0
    length_scale_bounds: Bounds = BOUNDS
    alpha_bounds: Bounds = BOUNDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("alpha")

    @property
    def formula(self) -> Formula:
        scale = self._per_length(0.5 / float(self.alpha))
        return Formula(tiles.SQUARED_DISTANCE, tiles.RATIONAL, scale, order=float(self.alpha))


@dataclass(eq=False, repr=False)
class Periodic(FormulaKernel):
    """K = exp(-2 sin^2(pi |x - z| / periodicity) / length_scale^2): ``ExpSineSquared``.

    It is positive semi-definite on one column. For several, multiply one for each.
    """

    length_scale: float = 1.0
    periodicity: float = 1.0
    length_scale_bounds: Bounds = BOUNDS
    periodicity_bounds: Bounds = BOUNDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("length_scale")
        self._check_positive("periodicity")

    @property
    def formula(self) -> Formula:
        period, length = float(self.periodicity), float(self.length_scale)
        scale, order = 1 / period / period, 2 / length / length
        return Formula(tiles.SQUARED_DISTANCE, tiles.PERIODIC, scale, order=order)


class Linear(FormulaKernel):
    """K = x.z."""

    name = "linear"

    @property
    def formula(self) -> Formula:
        return Formula(tiles.DOT, tiles.AFFINE)


class Cosine(Linear):
    """K = x.z / (|x| |z|), or 0 if either row is zero."""

    name = "cosine"

    def row_maps(self) -> tuple[RowMap, ...]:
        return (*super().row_maps(), UnitRows())


@dataclass(eq=False, repr=False)
class Polynomial(FormulaKernel):
    """K = (gamma x.z + coef0)^degree."""

    degree: float = 3
    gamma: float = 1.0
    coef0: float = 1.0

    name = "poly"
    takes = ("degree", "gamma", "coef0")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("degree", self.degree < 2**31, "under 2^31")

    @property
    def formula(self) -> Formula:
        gamma, coef0, degree = float(self.gamma), float(self.coef0), float(self.degree)
        return Formula(tiles.DOT, tiles.POWER, gamma, coef0, degree)


@dataclass(eq=False, repr=False)
class Sigmoid(FormulaKernel):
    """K = tanh(gamma x.z + coef0). It is not positive semi-definite."""

    gamma: float = 1.0
    coef0: float = 1.0

    name = "sigmoid"
    takes = ("gamma", "coef0")

    @property
    def formula(self) -> Formula:
        return Formula(tiles.DOT, tiles.TANH, float(self.gamma), float(self.coef0))


@dataclass(eq=False, repr=False)
class Chi2(FormulaKernel):
    """K = exp(-gamma sum (x - z)^2 / (x + z)), for features >= 0."""

    gamma: float = 1.0

    name = "chi2"
    takes = ("gamma",)
    decays = True
    distance_power = 1
    default_gamma = 1.0

    @property
    def formula(self) -> Formula:
        return Formula(tiles.CHI_SQUARED, tiles.DECAY, float(self.gamma))


class AdditiveChi2(FormulaKernel):
    """K = -sum (x - z)^2 / (x + z), for features >= 0."""

    name = "additive_chi2"

    @property
    def formula(self) -> Formula:
        return Formula(tiles.CHI_SQUARED, tiles.AFFINE, -1.0)


class Tanimoto(FormulaKernel):
    """K = x.z / (|x|^2 + |z|^2 - x.z), and 1 between zero rows. On 0/1 rows it is Jaccard's."""

    name = "tanimoto"

    @property
    def formula(self) -> Formula:
        return Formula(tiles.TANIMOTO, tiles.AFFINE)
