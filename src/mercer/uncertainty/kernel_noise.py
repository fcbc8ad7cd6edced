"""The noise model of files in formats 1 and 2: a kernel model of the size of the errors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mercer.model.kernel_model import KernelModel
from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.resources import Resources
from mercer.uncertainty.neighbours import Novelty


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
class KernelNoise:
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
