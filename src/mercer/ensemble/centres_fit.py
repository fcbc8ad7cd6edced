"""Learns a radial basis function network by Adam: its maps, mixing, centres and weights at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mercer.kernels.column_maps import ColumnMaps
from mercer.model.ensemble import CentresMember, InverseLink
from mercer.runtime.arrays import Floats, Indices

_N_AXES = 32
"""The dimension of the space that the centres lie in."""
_INITIAL_SPREAD, _INITIAL_NOISE = 2.0, 0.1
_MAX_DISTANCE = 30.0
"""Further kernel values would be denormal in float32's products, which is slow."""
_RATES = {"segments": 2.5, "outputs": 2.5, "mixing": 1.0, "centres": 1.0, "coef": 2.0}
"""Multiples of ``_RATE``, which is the other parameters' learning rate."""
_RATE, _MOMENTUM, _DECAY, _WARM_UP_STEPS = 0.02, 0.9, 0.99, 30


class CentresFit:
    """A ``CentresMember`` while it is fitted, from a kernel's ``maps`` and centres near X's rows.

    ``scales``, of shape (n_scores,), are the sizes that its scores are expected to have.

    The parameters are the member's arrays, for scores over ``scales`` and for maps that are 0 at
    the median row. "segments" and "outputs" are the logarithms of factors on the maps' increments,
    for each segment and for all of an output's.
    """

    def __init__(
        self,
        maps: ColumnMaps,
        X: Floats,
        n_centres: int,
        scales: Floats,
        random: np.random.Generator,
    ) -> None:
        # The kernel's weak columns may matter more to the whole ensemble.
        spreads = maps(X).std(axis=0)
        factors = 1 / np.sqrt(spreads + 1e-3 * spreads.max() + 1e-300)
        factors /= np.linalg.norm(factors * spreads) or 1
        self._maps = replace(maps, increments=maps.increments * factors[maps.segment_outputs])
        self._increments, self._owners = self._maps.increments, maps.segment_outputs
        self._middle, self.scales = np.median(X, axis=0, keepdims=True), scales[:, None]
        mapped = self._mapped(X)
        width = mapped.shape[1]
        # The mixing starts as the principal axes.
        mixing = _INITIAL_NOISE / _N_AXES**0.5 * random.standard_normal((width, _N_AXES))
        axes = np.linalg.eigh(np.atleast_2d(np.cov(mapped.T)))[1][:, ::-1][:, :_N_AXES]
        mixing[:, : axes.shape[1]] += _INITIAL_SPREAD * axes
        centres = mapped[:n_centres] @ mixing
        initial = {
            "segments": np.zeros(len(self._increments)),
            "outputs": np.zeros(width),
            "mixing": mixing,
            "centres": centres + _INITIAL_NOISE * random.standard_normal(centres.shape),
            "coef": np.zeros((len(scales), len(centres))),
            "slopes": np.zeros((len(scales), width)),
            "intercept": np.zeros((len(scales), 1)),
        }
        self._parameters = {name: value.astype(np.float32) for name, value in initial.items()}

    def _mapped(self, X: Floats) -> Floats:
        return (self._maps(X) - self._maps(self._middle)).astype(np.float32)

    def _gradients(self, X: Floats, by_scores: Callable[[Floats], Floats]) -> dict[str, Floats]:
        """Return a loss's gradient by each parameter, given that by the rows' scores.

        ``by_x`` is the gradient by x, found by backpropagation.
        """
        _, _, mixing, centres, coef, slopes, intercept = self._parameters.values()
        mapped = self._mapped(X)
        Z = mapped @ mixing
        K = Z @ (2 * centres.T)
        K -= (Z**2).sum(axis=1, keepdims=True)
        K -= (centres**2).sum(axis=1)
        np.exp(np.maximum(K, -_MAX_DISTANCE, out=K), out=K)
        scores = self.scales * (coef @ K.T + slopes @ mapped.T + intercept)
        G = (self.scales * by_scores(scores)).astype(np.float32)
        by_coef = G @ K
        K *= np.dot(G.T, coef)  # Now the gradient by the kernel's exponents.
        by_mixed = 2 * (K @ centres - K.sum(axis=1, keepdims=True) * Z)
        by_mapped = by_mixed @ mixing.T + np.dot(G.T, slopes)
        by_increments = self._maps.increment_gradient(X, by_mapped)
        by_increments -= self._maps.increment_gradient(self._middle, by_mapped.sum(axis=0)[None])
        by_segments = by_increments * self._maps.increments
        return {
            "segments": by_segments,
            "outputs": np.bincount(self._owners, by_segments),
            "mixing": mapped.T @ by_mixed,
            "centres": 2 * (K.T @ Z - K.sum(axis=0)[:, None] * centres),
            "coef": by_coef,
            "slopes": G @ mapped,
            "intercept": G.sum(axis=1, keepdims=True),
        }

    def learn(
        self, X: Floats, batches: Indices, by_scores: Callable[[Indices, Floats], Floats]
    ) -> None:
        """Take a step on each batch of rows. ``by_scores`` gives its loss's gradient."""
        parameters = self._parameters
        means = {name: np.zeros_like(value) for name, value in parameters.items()}
        squares = {name: np.zeros_like(value) for name, value in parameters.items()}
        for step, rows in enumerate(batches, start=1):
            # The rate rises, stays, and falls to 0 over the last two thirds.
            rate = _RATE * min(1, step / _WARM_UP_STEPS, 1.5 * (1 - step / len(batches)))
            rate *= (1 - _DECAY**step) ** 0.5 / (1 - _MOMENTUM**step)  # Adam's bias correction.
            gradients = self._gradients(X[rows], partial(by_scores, rows))
            for name, gradient in gradients.items():
                means[name] += (1 - _MOMENTUM) * (gradient - means[name])
                squares[name] += (1 - _DECAY) * (gradient**2 - squares[name])
                direction = means[name] / (np.sqrt(squares[name]) + 1e-10)
                parameters[name] -= rate * _RATES.get(name, 1.0) * direction
            logarithms = parameters["segments"] + parameters["outputs"][self._owners]
            self._maps.increments = self._increments * np.exp(logarithms, dtype=float)

    def member(self) -> CentresMember:
        """Return the network as it is now."""
        _, _, mixing, centres, coef, slopes, intercept = (
            value.astype(float) for value in self._parameters.values()
        )
        middle = self._maps(self._middle)
        return CentresMember(
            maps=replace(self._maps),
            mixing=mixing,
            centres=centres + middle @ mixing,
            coef=self.scales * coef,
            slopes=self.scales * slopes,
            intercept=(self.scales * (intercept - slopes @ middle.T))[:, 0],
            inverse_link=InverseLink.identity(len(coef)),
        )
