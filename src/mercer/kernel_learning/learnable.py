"""A sum of kernels on mapped columns, as a function of one vector of parameters."""

import math
import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from mercer.kernel_learning.configs import KernelConfig, TermConfig
from mercer.kernel_learning.objectives import SquaredErrors
from mercer.kernel_learning.segments import Segments
from mercer.kernels import Kernel, Mapped
from mercer.kernels.column_maps import ColumnMaps, Mixing
from mercer.kernels.grams.operators import canonical
from mercer.kernels.row_gradients import row_gradient
from mercer.runtime.arrays import Floats, Indices, aligned_array
from mercer.runtime.lapack import invert_in_place
from mercer.runtime.resources import Resources

_INITIAL_NOISE = 0.1
_INITIAL_DISTANCE = 0.5
_MAX_MIXED_COLUMNS = 130
_MIN_FLOAT32_NOISE = 1e-5
_LOOSE_PRIOR = 3.0
# Adam's steps, in the parameters' own units.
_SCALE_RATE, _SEGMENT_RATE, _MIXING_RATE, _NOISE_RATE = 0.16, 0.08, 0.025, 0.24
_WHITENED_SLOWING = 0.3
"""Whitening magnifies small differences between columns, which long steps would swamp."""
_NEGLIGIBLE_SHARE = 0.01
"""Of a term's length scale, or its typical distance. Outputs that add up to less are dropped."""
_WEAK_SHARE = 0.05
"""A term is dropped if its variance is under this share of the noise's, and of the kernel's."""
_N_PROBES = 32


@dataclass(frozen=True)
class _LearnableTerm:
    """A term's place among the parameters."""

    config: TermConfig
    first_increments: Floats
    amplitude: int
    maps: slice
    mixing: slice | None
    whitening: Floats | None


def _significant(spreads: Floats, power: int, negligible: float) -> Indices:
    """Return the columns that matter to a distance. Each costs time in every prediction."""
    order = np.argsort(spreads)
    sums = (spreads[order] ** power).cumsum()
    return np.sort(order[sums >= negligible**power * min(sums[-1], 1.0)])


class LearnableKernel:
    """K = sum_t amplitude_t kernel_t(map_t(x), map_t(x')), with noise. Parameters start at 0."""

    def __init__(self, config: KernelConfig, segments: Segments) -> None:
        self.config = config
        self._segments = segments
        self._transposed_design = segments.design.T.tocsr()
        self.dtype = np.float32 if config.min_noise >= _MIN_FLOAT32_NOISE else np.float64
        self.priors, self.rates = np.zeros(0), np.zeros(0)
        self.families = np.zeros(0, np.int64)
        # Noise that may vanish has far to go.
        is_free = self.dtype == np.float64
        self._add([10.0 if is_free else _LOOSE_PRIOR], [0.6 if is_free else _NOISE_RATE], [0])
        self._terms = [self._add_term(term) for term in config.terms]
        self.parameters = np.zeros(len(self.priors))
        self._storage = np.zeros(0, self.dtype)

    def _add(self, priors: object, rates: object, families: object) -> slice:
        start = len(self.priors)
        self.priors = np.append(self.priors, np.asarray(priors))
        self.rates = np.append(self.rates, np.asarray(rates))
        first_family = self.families.max(initial=-1) + 1
        self.families = np.append(self.families, first_family + np.asarray(families))
        return slice(start, len(self.priors))

    def _add_term(self, term: TermConfig) -> _LearnableTerm:
        config, segments = self.config, self._segments
        amplitude = self._add([_LOOSE_PRIOR], [_SCALE_RATE], [0]).start
        priors = [_LOOSE_PRIOR, config.column_prior, config.shape_prior, config.segment_prior]
        rates = [_SCALE_RATE, _SCALE_RATE, _SEGMENT_RATE, _SEGMENT_RATE]
        width = len(segments.start.columns)
        mixes = term.mixes and 1 < width <= _MAX_MIXED_COLUMNS
        whitening = segments.whitening() if mixes and term.whitens else None
        if whitening is not None:
            rates[1:] = [_WHITENED_SLOWING * rate for rate in rates[1:]]
        maps = self._add(
            np.take(priors, segments.kinds), np.take(rates, segments.kinds), segments.families
        )
        mixing = None
        if mixes:
            ones = np.ones(width**2, np.int64)
            mixing = self._add(config.mixing_prior * ones, _MIXING_RATE * ones, 0 * ones)
        distance = _INITIAL_DISTANCE * term.inverse_length_scale
        scale = distance / segments.n_sources ** (1 / term.kernel.distance_power)
        return _LearnableTerm(
            term, scale * segments.start.increments, amplitude, maps, mixing, whitening
        )

    def _amplitude(self, term: _LearnableTerm) -> float:
        return math.exp(self.parameters[term.amplitude])

    def _maps(self, term: _LearnableTerm) -> ColumnMaps:
        factors = np.exp(self._segments.design @ self.parameters[term.maps])
        return replace(self._segments.start, increments=term.first_increments * factors)

    def _mixing(self, term: _LearnableTerm) -> Floats | None:
        if term.mixing is None:
            return None
        width = len(self._segments.start.columns)
        learnt = np.eye(width) + self.parameters[term.mixing].reshape(width, width)
        return learnt if term.whitening is None else term.whitening @ learnt

    @property
    def size(self) -> float:
        """The sum of the amplitudes."""
        return sum(map(self._amplitude, self._terms))

    @property
    def noise(self) -> float:
        """The variance of the noise, in the kernel's units."""
        return _INITIAL_NOISE * math.exp(self.parameters[0]) + self.config.min_noise * self.size

    def _mapped_kernel(self, term: _LearnableTerm, negligible: float) -> Kernel:
        kernel: Kernel = replace(term.config.kernel)
        maps, mixing = self._maps(term), self._mixing(term)
        mapped = maps(self._segments.sample)
        if mixing is None:
            kept = _significant(mapped.std(axis=0), kernel.distance_power, negligible)
            return Mapped(kernel, maps.subset(kept))
        mixed = (mapped - mapped.mean(axis=0)) @ mixing
        if kernel.distance_power == 2:
            # Euclidean distances are the same along any axes, and the principal ones are fewest.
            axes = np.linalg.eigh(mixed.T @ mixed)[1]
            mixing, mixed = mixing @ axes, mixed @ axes
        kept = _significant(mixed.std(axis=0), kernel.distance_power, negligible)
        return Mapped(Mapped(kernel, Mixing(np.ascontiguousarray(mixing[:, kept]))), maps)

    def _variance(self, term: _LearnableTerm, kernel: Kernel) -> float:
        """Return an estimate of the variance among the rows of a decaying term's functions."""
        sample = canonical(self._segments.sample)
        probes = canonical(sample[:: 1 + len(sample) // _N_PROBES])
        gram = kernel.basis(probes, keeps_tiny_values=False).gram(sample, Resources(1))
        mean = gram.block(gram.everything, np.arange(len(probes))).mean()
        return self._amplitude(term) * max(1 - mean, 0.0)

    def kernel(self, factor: float = 1.0, negligible: float = _NEGLIGIBLE_SHARE) -> Kernel:
        """Return the kernel as it is now, times a factor. With ``negligible=0`` nothing is dropped.

        A term that has learnt to be almost constant would cost as much time as any other.
        """
        pairs = [(term, self._mapped_kernel(term, negligible)) for term in self._terms]
        if negligible and all(term.config.kernel.decays for term in self._terms):
            variances = [self._variance(*pair) for pair in pairs]
            least = _WEAK_SHARE * min(self.noise, sum(variances))
            pairs = [pair for pair, each in zip(pairs, variances, strict=True) if each >= least]
        return reduce(operator.add, (factor * self._amplitude(term) * k for term, k in pairs))

    def space(self) -> ColumnMaps:
        """Return one map, in which rows are about as far apart as they are for the kernel."""
        squares = np.zeros(len(self._segments.start.increments))
        for term in self._terms:
            increments = self._maps(term).increments
            if (mixing := self._mixing(term)) is not None:
                increments *= np.linalg.norm(mixing, axis=1)[self._segments.start.segment_outputs]
            # A linear term reaches everywhere, so it counts little toward who is a neighbour.
            share = 1.0 if term.config.kernel.decays else 1e-3
            squares += share * self._amplitude(term) * increments**2
        start = self._segments.start
        return replace(start, increments=np.copysign(np.sqrt(squares), start.increments))

    def _matrices(self, size: int) -> Floats:
        """Return a matrix for each term and one more. New ones would cost a page fault a row."""
        count = len(self._terms) + 1
        if len(self._storage) < count * size**2:
            largest = max(size, *self.config.batch_rows)
            self._storage = aligned_array(count * largest**2, self.dtype)
        return self._storage[: count * size**2].reshape(count, size, size)

    def gradient(
        self, X: Floats, objective: SquaredErrors, batch: Indices, is_local: bool
    ) -> Floats | None:
        """Return the objective's gradient on a batch, or None if rounding swamps the noise."""
        X = X[batch]
        resources = Resources(1)
        storage = self._matrices(len(batch))
        P, matrices = storage[0], storage[1:]
        stages = []
        for term, K in zip(self._terms, matrices, strict=True):
            maps, mixing = self._maps(term), self._mixing(term)
            mapped = maps(X)
            mapped -= mapped.mean(axis=0)
            Z = mapped if mixing is None else mapped @ mixing
            gram = term.config.kernel.gram(Z, resources)
            gram.fill(K, gram.everything, gram.everything)
            stages.append((maps, mixing, mapped, Z))
        amplitudes = np.array([self._amplitude(term) for term in self._terms], self.dtype)
        np.dot(amplitudes, matrices.reshape(len(matrices), -1), out=P.ravel())
        P += 1  # The intercept.
        shares = objective.noise_shares(batch)
        noise = shares * self.noise
        P.flat[:: len(P) + 1] += noise
        if not invert_in_place(P):
            return None

        by_own_noise = objective.freedom_weight / len(batch) * P.diagonal()
        G = objective.gradient(P, batch, is_local, noise)
        gradient = np.zeros(len(self.parameters))
        by_noise = float((G.diagonal() - by_own_noise) @ shares)
        gradient[0] = by_noise * _INITIAL_NOISE * math.exp(self.parameters[0])
        for term, K, (maps, mixing, mapped, Z) in zip(self._terms, matrices, stages, strict=True):
            amplitude = self._amplitude(term)
            by_amplitude = float(np.vdot(G, K)) + self.config.min_noise * by_noise
            gradient[term.amplitude] = amplitude * by_amplitude
            gradients = amplitude * row_gradient(term.config.kernel, Z, G, K, resources).astype(
                float
            )
            if mixing is not None:
                whitened = mapped if term.whitening is None else mapped @ term.whitening
                gradient[term.mixing] = (whitened.T @ gradients).ravel()
                gradients = gradients @ mixing.T
            by_increments = maps.increment_gradient(X, gradients - gradients.mean(axis=0))
            gradient[term.maps] = self._transposed_design @ (by_increments * maps.increments)
        return gradient if np.isfinite(gradient).all() else None

    def release(self) -> None:
        """Free the matrices of the batches."""
        self._storage = np.zeros(0, self.dtype)
