"""A small second model, which predicts the size of the first one's errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.kernels import RBF
from mercer.kernels.grams.operators import canonical
from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Indices, Rows
from mercer.runtime.resources import Resources
from mercer.tables.scaling import total_variance
from mercer.uncertainty.neighbours import Novelty

_MAX_CENTRES, _ROWS_PER_CENTRE = 150, 6
_ALPHAS = np.array([0.3, 1.0, 3.0, 10.0, 30.0])
_GAMMA = 0.25
_N_KNOTS = 17
# These are beside 1 for all the columns together.
_PREDICTION_WEIGHT, _DISTANCE_WEIGHT = 0.7, 0.5
_NEAR_SHARE = 0.3
"""Distances well under this share of the mean count as alike."""


@dataclass(frozen=True)
class NoiseFeatures:
    """The noise model's input: a row's point, its prediction p, and perhaps its distance d."""

    centre: float
    factor: float
    knots: Floats
    ranks: Floats
    """p becomes (p - centre) factor + interp(p, knots, ranks), which spreads out close values."""
    distance_scale: tuple[float, float] | None
    """With (a, b), d becomes b log(1 + d / a)."""

    @classmethod
    def fit(
        cls, novelty: Novelty, predictions: Floats, spread: float, has_distance: bool
    ) -> "NoiseFeatures":
        """Scale the further columns to go beside points that have this spread."""
        weight = _PREDICTION_WEIGHT * spread / 2
        knots = np.unique(np.quantile(predictions, np.linspace(0, 1, _N_KNOTS)))
        ranks = np.sort(predictions).searchsorted(knots) / len(predictions)
        distance_scale = None
        if has_distance and np.ptp(novelty.distances) > 1e-6 * spread:
            unit = _NEAR_SHARE * float(novelty.distances.mean())
            size = float(np.log1p(novelty.distances / unit).std())
            distance_scale = unit, _DISTANCE_WEIGHT * spread / size
        centre, factor = float(predictions.mean()), float(weight / predictions.std())
        return cls(centre, factor, knots, weight * np.sqrt(12) * ranks, distance_scale)

    def __call__(self, novelty: Novelty, predictions: Floats) -> Rows:
        straight = (predictions - self.centre) * self.factor
        columns = (straight + np.interp(predictions, self.knots, self.ranks))[:, None]
        if self.distance_scale is not None:
            unit, factor = self.distance_scale
            columns = np.column_stack([columns, factor * np.log1p(novelty.distances / unit)])
        if novelty.points is None:
            return columns
        if sparse.issparse(novelty.points):
            return sparse.hstack([novelty.points, columns], "csr")
        return np.hstack([novelty.points, columns])


@dataclass(frozen=True)
class Noise:
    """size(x) = max(model(features(x)), least)^power."""

    features: NoiseFeatures
    model: KernelModel
    """Predicts the root of the error's size, relative to its mean."""
    least: float
    power: float

    def sizes(self, novelty: Novelty, predictions: Floats, resources: Resources) -> Floats:
        """Return each row's relative size of error, of shape (n_rows,)."""
        roots = self.model.predict(self.features(novelty, predictions), resources)[:, 0]
        return np.maximum(roots, self.least) ** self.power


def spread_of(novelty: Novelty) -> float:
    """Return the standard deviation of all the points' columns together."""
    return 1.0 if novelty.points is None else float(np.sqrt(total_variance(novelty.points)))


def cross_fitted(
    X: Rows, targets: Floats, weights: Floats, folds: Indices, spread: float, resources: Resources
) -> Iterator[tuple[KernelModel, Floats]]:
    """Yield a Nystrom ridge model for each alpha, with its out-of-fold predictions."""
    X, kernel = canonical(X), RBF(gamma=_GAMMA / spread**2)
    n_centres = min(_MAX_CENTRES, len(targets) // _ROWS_PER_CENTRE)
    support = np.sort(np.random.default_rng(0).permutation(len(targets))[:n_centres])
    gram = kernel.basis(X[support]).gram(X, resources)
    cross = gram.block(gram.everything, np.arange(n_centres))
    # In these features the kernel's penalty is the plain one.
    values, vectors = np.linalg.eigh(cross[support])
    whitening = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])
    weights = weights / weights.mean()
    means, mean = np.average(cross, 0, weights), np.average(targets, weights=weights)
    features = (cross - means) @ whitening
    weighted = features * weights[:, None]
    products, moments = weighted.T @ features, weighted.T @ (targets - mean)

    def solve(matrix: Floats, right_side: Floats) -> Floats:
        shifted = matrix + _ALPHAS[:, None, None] * np.eye(len(matrix))
        return np.linalg.solve(shifted, right_side)

    held_out = np.empty((len(_ALPHAS), len(targets)))
    for fold in np.unique(folds):
        own = folds == fold
        own_moments = weighted[own].T @ (targets[own] - mean)
        coef = solve(products - weighted[own].T @ features[own], moments - own_moments)
        held_out[:, own] = mean + coef @ features[own].T
    for coef, predictions in zip(solve(products, moments) @ whitening.T, held_out, strict=True):
        intercept = np.array([mean - means @ coef])
        model = KernelModel(coef[None], intercept, kernel, X[support], support, len(targets))
        yield model, predictions
