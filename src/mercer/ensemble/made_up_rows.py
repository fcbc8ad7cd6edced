"""Makes up rows like an ensemble's training rows, by exchanging cells among them."""

import numpy as np

from mercer.ensemble.leaves import split_rows
from mercer.kernels.points import squared_norms
from mercer.model.ensemble import Ensemble
from mercer.runtime.arrays import Floats, Indices

_MAX_ROWS, _MAX_ENTRIES = 100_000, 10**7
_N_NEIGHBOURS, _LEAF_SIZE = 5, 2500
_NEAR_SHARE = 0.4
"""Of a row's cells, which come from one of its neighbours."""
_STRAY_SHARE, _MAX_FAR_SHARE = 0.6, 0.5
"""This share of the rows also takes up to that share of its cells from any other row."""


class RowMixer:
    """Draws the rows. Features with the same entry in ``sources`` stay together."""

    def __init__(self, ensemble: Ensemble, sources: Indices, random: np.random.Generator) -> None:
        count = min(_MAX_ROWS, _MAX_ENTRIES // ensemble.width)
        self.X = ensemble.vectors[random.permutation(len(ensemble.vectors))[:count], : len(sources)]
        self._sources, self._random = sources, random
        extended = ensemble.extended(self.X)
        self._neighbours = np.empty((len(self.X), min(_N_NEIGHBOURS, len(self.X) - 1)), np.int64)
        for rows in split_rows(ensemble.space, extended, _LEAF_SIZE, has_overlap=False)[1]:
            points = ensemble.space(extended[rows])
            points -= points.mean(axis=0)
            distances = squared_norms(points) - 2 * points @ points.T
            np.fill_diagonal(distances, np.inf)
            n_nearest = self._neighbours.shape[1]
            self._neighbours[rows] = rows[distances.argpartition(n_nearest - 1)[:, :n_nearest]]

    def _mixed(self, rows: Floats, donors: Indices, shares: Floats | float) -> Floats:
        is_taken = self._random.random((len(rows), self._sources.max() + 1)) < shares
        return np.where(is_taken[:, self._sources], self.X[donors], rows)

    def draw(self, count: int) -> Floats:
        """Return so many rows, without target encodings."""
        random = self._random
        own, any_other = random.integers(len(self.X), size=(2, count))
        near = self._neighbours[own, random.integers(self._neighbours.shape[1], size=count)]
        strays = random.random((count, 1)) < _STRAY_SHARE
        far_shares = strays * random.uniform(0, _MAX_FAR_SHARE, (count, 1))
        return self._mixed(self._mixed(self.X[own], near, _NEAR_SHARE), any_other, far_shares)
