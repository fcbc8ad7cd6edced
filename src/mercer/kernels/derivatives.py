"""A kernel matrix's derivatives D_p by the logarithms of its parameters, a strip at a time.

A likelihood needs sum(G * D_p) for its gradient, and D_p times a few probe vectors for its
curvature. Neither needs D_p whole.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mercer.kernels import catalogue, tiles
from mercer.kernels.formula import Formula
from mercer.kernels.grams.composite_gram import SumGram
from mercer.kernels.grams.gram import Gram
from mercer.kernels.grams.operators import canonical
from mercer.kernels.kernel import Constant, Kernel, Mapped, Product, Sum, White
from mercer.kernels.row_gradients import column_terms, lower_matern
from mercer.kernels.row_maps import RowMap
from mercer.runtime.arrays import Floats, Indices, Rows, dense, spans
from mercer.runtime.resources import Resources
from mercer.runtime.simd import MAX_LANES

_STRIP_ENTRIES = 2**17
# Of the central difference by a parameter that has no formula here.
_STEP = 1e-5
_STATIONARY = (catalogue.RBF, catalogue.Matern, catalogue.Laplacian, catalogue.RationalQuadratic)


class Contraction(NamedTuple):
    """The products of each derivative D_p with a matrix G and with probe vectors."""

    totals: Floats
    """sum(G * D_p), of shape (n_parameters,)."""
    images: Floats
    """D_p times each probe, of shape (n_parameters, n_probes, n_rows)."""


class Family(ABC):
    """A family of kernels, indexed by the vector ``theta`` of their parameters' logarithms."""

    theta: Floats
    bounds: Floats
    powers: Floats
    """Where an entry hardly matters, K is linear in its parameter to this power. 0 if unknown."""

    @abstractmethod
    def kernel(self, theta: Floats) -> Kernel:
        """Return the kernel at ``theta``."""

    def as_given(self, theta: Floats) -> Any:
        """Return the kernel at ``theta``, in the classes that the user gave it in."""
        return self.kernel(theta)

    @abstractmethod
    def contract(
        self, theta: Floats, X: Rows, G: Floats, probes: Floats, resources: Resources
    ) -> Contraction:
        """Contract the derivatives on the ``canonical`` rows of X with a symmetric G."""


@dataclass(eq=False, repr=False)
class _Metric(catalogue.FormulaKernel):
    """The argument t of a formula's profile: its scaled metric."""

    original: Formula

    @property
    def formula(self) -> Formula:
        return Formula(self.original.metric, tiles.AFFINE, self.original.scale)


@dataclass(frozen=True)
class _Derivative:
    """``weight`` times ``gram``, times ``factor(metric)`` if there is a metric."""

    gram: Gram
    weight: float = 1.0
    metric: Gram | None = None
    factor: Callable[[Floats], Floats] = np.asarray

    def strip(self, rows: Indices) -> Floats:
        strip = np.empty((len(rows), self.gram.shape[1]))
        self.gram.fill_scaled(strip, rows, self.gram.everything, self.weight)
        if self.metric is not None:
            strip *= self.factor(self.metric.block(rows, self.gram.everything))
        return strip

    def contract(self, part: slice, G: Floats, probes: Floats) -> Contraction:
        strip = self.strip(self.gram.everything[part])
        return Contraction(np.array([np.vdot(strip, G[part])]), (probes @ strip.T)[None])


@dataclass(frozen=True)
class _ByNoise:
    diagonal: Floats

    def contract(self, part: slice, G: Floats, probes: Floats) -> Contraction:
        own = self.diagonal[part]
        return Contraction(np.array([G.diagonal()[part] @ own]), (probes[:, part] * own)[None])


class _ByColumns:
    """For each column's length scale, a derivative times the column's term of the metric."""

    def __init__(self, by_metric: _Derivative, Z: Floats, is_squared: bool) -> None:
        self._by_metric = by_metric
        self._is_squared = is_squared
        self._columns = np.zeros((Z.shape[1], MAX_LANES * math.ceil(len(Z) / MAX_LANES)))
        self._columns[:, : len(Z)] = Z.T

    def contract(self, part: slice, G: Floats, probes: Floats) -> Contraction:
        strip = self._by_metric.strip(self._by_metric.gram.everything[part])
        totals = np.empty((len(self._columns), len(strip)))
        images = np.empty((len(probes), *totals.shape))
        for probe, image in zip(probes, images, strict=True):
            column_terms(
                strip, G[part], probe, self._columns, part.start, self._is_squared, totals, image
            )
        return Contraction(totals.sum(axis=1), images.transpose(1, 0, 2))


class _Parameter:
    """A kernel's parameter: the part that has it, and the kernels that multiply that part."""

    def __init__(self, kernel: Kernel, name: str) -> None:
        self.part: Any = kernel
        self._maps: tuple[RowMap, ...] = ()
        self._cofactors: list[Kernel] = []
        self.name = name
        while self.name.startswith(("k1__", "k2__", "kernel__")):
            if not isinstance(self.part, Sum | Product | Mapped):
                break
            side, _, self.name = self.name.partition("__")
            if isinstance(self.part, Mapped):
                self._maps += (self.part.row_map,)
            elif isinstance(self.part, Product):
                other = self.part.k2 if side == "k1" else self.part.k1
                self._cofactors.append(_mapped(other, self._maps))
            self.part = getattr(self.part, side)

    @property
    def power(self) -> float:
        if type(self.part) in (Constant, White):
            return 1.0
        is_length = type(self.part) in _STATIONARY and self.name == "length_scale"
        return -self.part.distance_power if is_length else 0.0

    def _gram(self, kernel: Kernel, X: Rows, resources: Resources) -> Gram:
        """Return the operator of a kernel in the part's place, times the cofactors."""
        kernel = _mapped(kernel, self._maps)
        for cofactor in self._cofactors:
            kernel = Product(cofactor, kernel)
        return kernel.gram(X, resources)

    def _metric(self, X: Rows, resources: Resources) -> Gram:
        return _mapped(_Metric(self.part.formula), self._row_maps).gram(X, resources)

    @property
    def _row_maps(self) -> tuple[RowMap, ...]:
        return (*self._maps, *self.part.row_maps())

    def derivatives(self, X: Rows, resources: Resources) -> list[Any]:
        kind = type(self.part)
        if kind is White:
            return [_ByNoise(self._gram(self.part, X, resources).diagonal)]
        if kind is Constant:
            return [_Derivative(self._gram(self.part, X, resources))]
        if kind in _STATIONARY and self.name == "length_scale":
            return [self._by_lengths(X, resources)]
        if kind in (catalogue.RationalQuadratic, catalogue.Periodic):
            factor = _log_derivative(self.name, self.part.formula.order)
            own = self._gram(self.part, X, resources)
            return [_Derivative(own, metric=self._metric(X, resources), factor=factor)]
        size = np.size(self.part.get_params()[self.name])
        return [self._by_differences(step, X, resources) for step in _STEP * np.eye(size)]

    def _by_lengths(self, X: Rows, resources: Resources) -> _Derivative | _ByColumns:
        part, formula = self.part, self.part.formula
        # -dK/dt is the weight, times the kernel, times the factor.
        kernel, weight = part, 1.0
        factor: Callable[[Floats], Floats] | None = None
        if formula.profile == tiles.RATIONAL:
            weight, factor = formula.order, lambda t: 1 / (1 + t)
        elif formula.profile == tiles.MATERN and formula.order < 1:
            weight, factor = 0.5, lambda t: np.where(t > 0, t**-0.5, 0.0)
        elif formula.profile == tiles.MATERN:
            lower = lower_matern(part)
            kernel, weight = _mapped(lower, part.row_maps()), lower.gamma / formula.scale
        gram, weight = self._gram(kernel, X, resources), weight * part.distance_power
        if np.size(part.length_scale) == 1:
            times_t = np.asarray if factor is None else lambda t: t * factor(t)
            return _Derivative(gram, weight, self._metric(X, resources), times_t)
        by_metric = _Derivative(gram, weight * formula.scale)
        if factor is not None:
            by_metric = replace(by_metric, metric=self._metric(X, resources), factor=factor)
        Z = X
        for row_map in self._row_maps:
            Z = canonical(row_map(Z))
        return _ByColumns(by_metric, dense(Z), is_squared=part.distance_power == 2)

    def _by_differences(self, step: Floats, X: Rows, resources: Resources) -> _Derivative:
        value = self.part.get_params()[self.name]
        sides = []
        for sign in (1, -1):
            moved = value * np.exp(sign * step).reshape(np.shape(value))
            kernel = replace(self.part).set_params(**{self.name: moved})
            sides.append((sign / (2 * _STEP), self._gram(kernel, X, resources)))
        return _Derivative(SumGram(sides))


def _mapped(kernel: Kernel, maps: tuple[RowMap, ...]) -> Kernel:
    for row_map in reversed(maps):
        kernel = Mapped(kernel, row_map)
    return kernel


def _log_derivative(name: str, order: float) -> Callable[[Floats], Floats]:
    """Return log K's derivative by a rational kernel's alpha, or a periodic one's parameter."""
    if name == "alpha":
        return lambda t: order * (t / (1 + t) - np.log1p(t))
    if name == "periodicity":
        return lambda t: order * np.pi * np.sqrt(t) * np.sin(2 * np.pi * np.sqrt(t))
    return lambda t: 2 * order * np.sin(np.pi * np.sqrt(t)) ** 2


class KernelFamily(Family):
    """One of Mercer's kernels, with any values of its free parameters."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._free = kernel.free_parameters()
        self.theta = kernel.theta
        self.bounds = kernel.bounds
        self._latest = self.theta, kernel
        """A kernel is asked for twice: for its likelihood, and then for the derivatives."""
        powers = [_Parameter(kernel, name).power for name in self._free]
        self.powers = np.repeat(powers, [np.size(value) for value in self._free.values()] or 0)

    def kernel(self, theta: Floats) -> Kernel:
        if np.array_equal(theta, self.theta):
            return self._kernel
        latest_theta, latest = self._latest
        if not np.array_equal(theta, latest_theta):
            latest = self._kernel.clone_with_theta(theta)
            self._latest = theta.copy(), latest
        return latest

    def contract(
        self, theta: Floats, X: Rows, G: Floats, probes: Floats, resources: Resources
    ) -> Contraction:
        kernel = self.kernel(theta)
        parameters = (_Parameter(kernel, name) for name in self._free)
        derivatives = [
            each for parameter in parameters for each in parameter.derivatives(X, resources)
        ]
        images = np.empty((len(theta), *probes.shape))

        def contract_strip(part: slice) -> Floats:
            parts = [each.contract(part, G, probes) for each in derivatives]
            images[:, :, part] = np.concatenate([each.images for each in parts])
            return np.concatenate([each.totals for each in parts])

        strips = spans(len(G), max(MAX_LANES, _STRIP_ENTRIES // len(G)))
        return Contraction(np.sum(resources.map(contract_strip, strips), axis=0), images)
